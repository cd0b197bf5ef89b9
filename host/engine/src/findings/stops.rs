//! Findings for a kernel that did not run to its end.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use grace_emulate::{Fault, Hang, Object, ObjectKind, Stop};
use grace_ptx::{Module, Place, Space, WARP_SIZE};
use grace_report::{Access, Finding, Kind, Op, Severity, WarpState, plural};

use super::{Builder, frame_lines};
use crate::Options;
use crate::evidence::{Interruption, Stall};
use crate::places::{self, Source};

/// Says what a faulty access was meant for.
fn overrun(fault: &Fault, object: &Object) -> String {
    let bytes = plural(object.bytes as usize, "byte");
    let what = match &object.kind {
        ObjectKind::Variable(name) => {
            format!("`{}`, which has {bytes}", grace_demangle::variable(name))
        }
        ObjectKind::StackArray { function, start } => format!(
            "the stack array at byte {start} of the frame of `{}`, which has at most {bytes}",
            grace_demangle::short_function(function)
        ),
        ObjectKind::Block => format!("a block of {bytes} from `malloc`"),
        ObjectKind::FreedBlock => format!("a block of {bytes} from `malloc`, which has been freed"),
        ObjectKind::Allocation => format!("an allocation of {bytes}"),
        ObjectKind::FreedAllocation => format!("an allocation of {bytes}, which has been freed"),
    };
    format!("{} at offset {} of {what}", fault.access(), object.offset)
}

impl Builder<'_> {
    pub(super) fn interruption(
        &mut self,
        interruption: &Interruption,
        stall: Option<&Stall>,
        options: &Options,
    ) {
        let subject = self.subject;
        let (stop, module) = match interruption {
            Interruption::Emulator(stop, module) => {
                (stop, module.as_deref().unwrap_or(&*subject.code.module))
            }
            Interruption::TimedOut => (&Stop::Timeout, &*subject.code.module),
            Interruption::Gpu(error) => {
                let detail =
                    format!("the GPU stopped the kernel: {error}; `--backend cpu` can show where");
                return self.add(Kind::Trap, Vec::new(), detail);
            }
        };
        let source = |place: Place| Source::of(subject, module.instruction(place));
        match stop {
            Stop::Fault(fault) => self.fault(fault, source(fault.place)),
            Stop::Hang(hang) => self.hang(hang, module),
            Stop::Trap {
                place,
                block,
                thread,
                ..
            } => {
                self.add(
                    Kind::Trap,
                    vec![source(*place).visited(subject, Op::Trap, *block, *thread)],
                    stop.to_string(),
                );
            }
            Stop::Unsupported { place, .. } => {
                self.unchecked.push(
                    self.subject
                        .unchecked(stop.to_string(), Some(source(*place).at)),
                );
            }
            Stop::Timeout => {
                let by_user = options
                    .monitor
                    .as_ref()
                    .is_some_and(|monitor| monitor.interrupted.load(Relaxed));
                let cause = if by_user {
                    "the run was interrupted"
                } else {
                    "the time limit ran out"
                };
                self.unchecked.push(
                    self.subject
                        .unchecked(format!("{cause} before the kernel ended"), None),
                );
                self.findings.extend(
                    stall
                        .filter(|stall| stall.is_deadlock || !by_user)
                        .map(|stall| self.stall(stall)),
                );
            }
        }
    }

    fn fault(&mut self, fault: &Fault, source: Source) {
        let visit = source.visited(
            self.subject,
            places::op(fault.write),
            fault.block,
            fault.thread,
        );
        let symbol = self
            .subject
            .survey
            .layout
            .symbol_at(fault.address as u32)
            .filter(|_| fault.space == Space::Shared);
        let access = Access {
            space: match fault.space {
                Space::Shared | Space::SharedCluster => Some(grace_report::Space::Shared),
                Space::Global => Some(grace_report::Space::Global),
                Space::Local | Space::Const | Space::Param | Space::Reg => None,
            },
            symbol: symbol.map(|symbol| symbol.name.to_string()),
            offset: (fault.address as i64)
                .wrapping_sub(symbol.map_or(0, |symbol| symbol.bytes.start.into())),
            size: fault.size,
            ..visit
        };
        let Some(object) = &fault.object else {
            return self.add(Kind::OutOfBounds, vec![access], fault.to_string());
        };
        let access = match &object.kind {
            ObjectKind::Variable(name) => Access {
                symbol: Some(name.to_string()),
                offset: object.offset,
                ..access
            },
            ObjectKind::StackArray { .. }
            | ObjectKind::Block
            | ObjectKind::FreedBlock
            | ObjectKind::Allocation
            | ObjectKind::FreedAllocation => access,
        };
        self.add(Kind::OutOfBounds, vec![access], overrun(fault, object));
    }

    fn hang(&mut self, hang: &Hang, module: &Module) {
        let subject = self.subject;
        let source = |place: Place| Source::of(subject, module.instruction(place));
        let waits = hang.rows.iter().filter_map(|row| {
            Some(source(row.place?).visited(subject, Op::Wait, row.block, row.thread()))
        });
        // The runtime's own atomics cannot be told from those of an instrumented kernel.
        let is_original = std::ptr::eq(module, &*subject.code.module);
        let names = hang.polled.iter().filter_map(|&offset| {
            let symbol = self.subject.survey.layout.symbol_at(offset)?;
            let (name, byte) = (
                grace_demangle::variable(&symbol.name),
                offset - symbol.bytes.start,
            );
            Some(format!(
                "; shared offset {offset} is byte {byte} of `{name}`"
            ))
        });
        let cause = std::iter::once(hang.cause.clone()).chain(names).collect();
        let warps = hang.rows.iter().map(|row| WarpState {
            block: subject.shape.block_index(row.block),
            warps: row.warps.clone(),
            lanes: row.lanes,
            at: row.place.map(|place| source(place).at),
            state: row.state.clone(),
            atomics: is_original.then_some(row.atomics),
            pending_copies: row.pending_copies,
        });
        self.findings
            .push(self.dump(waits.collect(), warps.collect(), cause));
    }

    fn dump(&self, mut waits: Vec<Access>, warps: Vec<WarpState>, cause: String) -> Finding {
        waits.sort_by_key(frame_lines);
        let mut hang = self.finding(Kind::Hang, waits, Some(cause));
        let mut paths = BTreeSet::new();
        let firsts = hang
            .accesses
            .iter()
            .filter(|wait| paths.insert(hang.call_path(wait)));
        hang.accesses = firsts.cloned().collect();
        Finding { warps, ..hang }
    }

    /// What the tables hold of a cluster that had not finished when the time ran out.
    fn stall(&self, stall: &Stall) -> Finding {
        let subject = self.subject;
        let (mut waits, mut warps) = (Vec::new(), Vec::<WarpState>::new());
        for (number, stalled) in (0..).zip(&stall.threads) {
            let (block, thread) = self.clusters.locate(stall.block, number);
            if thread >= subject.shape.threads() {
                continue;
            }
            let source = stalled.place.map(|place| Source::at(subject, place));
            let row = WarpState {
                block: subject.shape.block_index(block),
                warps: vec![thread / WARP_SIZE],
                lanes: 1 << (thread % WARP_SIZE),
                at: source.as_ref().map(|source| source.at.clone()),
                state: stalled.state.clone(),
                atomics: None,
                pending_copies: stalled.pending,
            };
            let is_like = |known: &&mut WarpState| {
                WarpState {
                    lanes: row.lanes,
                    ..(*known).clone()
                } == row
            };
            match warps
                .iter_mut()
                .rev()
                .take(WARP_SIZE as usize)
                .find(is_like)
            {
                Some(known) => known.lanes |= row.lanes,
                None => {
                    warps.push(row);
                    waits.extend(
                        source.map(|source| source.visited(subject, Op::Wait, block, thread)),
                    );
                }
            }
        }
        let (severity, cause) = match stall.is_deadlock {
            true => (
                Severity::Error,
                "every thread waits at a barrier that the others will not reach",
            ),
            false => (
                Severity::Note,
                "this is the last that was heard of the block, which may just be slow; `--backend cpu` can tell",
            ),
        };
        Finding {
            severity,
            ..self.dump(waits, warps, cause.into())
        }
    }
}
