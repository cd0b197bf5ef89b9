//! One finding for each read whose undefined value is used.

use std::collections::BTreeSet;

use grace_emulate::{Sink, UndefinedSource, UndefinedUse, Visit};
use grace_ir::describe;
use grace_report::{Access, Finding, Kind, Op, Severity, Space};

use super::{Builder, frame_lines};
use crate::places::Source;

impl Builder<'_> {
    pub(super) fn undefined(&mut self, uses: &[UndefinedUse]) {
        let mut uses = Vec::from_iter(uses);
        uses.sort_by_key(|found| (found.sink == Sink::Copy, found.used.block, found.read.place));
        // The copies of an unrolled loop are one read, wherever their values go.
        let mut reads = BTreeSet::new();
        for found in uses {
            let read = self.undefined_read(found);
            if !reads.insert((frame_lines(&read), read.symbol.clone())) {
                continue;
            }
            let accesses = vec![read, self.visit(found.used, Op::Use)];
            self.push(Finding {
                severity: match found.sink {
                    Sink::Copy => Severity::Note,
                    Sink::Address | Sink::Branch | Sink::Global | Sink::Call => Severity::Error,
                },
                ..self.finding(Kind::UndefinedValue, accesses, Some(explanation(found)))
            });
        }
    }

    fn visit(&self, visit: Visit, op: Op) -> Access {
        Source::at(self.subject, visit.place).visited(self.subject, op, visit.block, visit.thread)
    }

    fn undefined_read(&self, found: &UndefinedUse) -> Access {
        let (space, symbol, offset) = match found.source {
            UndefinedSource::Shared(offset) => {
                let symbol = self.subject.survey.layout.symbol_at(offset);
                let within = offset - symbol.map_or(0, |symbol| symbol.bytes.start);
                (
                    Some(Space::Shared),
                    symbol.map(|symbol| symbol.name.to_string()),
                    within.into(),
                )
            }
            UndefinedSource::Global(address) => (Some(Space::Global), None, address.cast_signed()),
            UndefinedSource::Tensor(address) => (Some(Space::Tensor), None, address.into()),
            UndefinedSource::Lane(lane) => (None, None, lane.into()),
            UndefinedSource::Refusal => (None, None, 0),
        };
        let instruction = self.subject.code.module.instruction(found.read.place);
        let access = instruction.and_then(|instruction| describe(instruction).access());
        Access {
            atomic: access.is_some_and(|access| access.is_atomic()),
            space,
            symbol,
            offset,
            size: found.size,
            ..self.visit(found.read, Op::Read)
        }
    }
}

fn explanation(found: &UndefinedUse) -> String {
    let origin = match found.source {
        UndefinedSource::Shared(_) | UndefinedSource::Global(_) | UndefinedSource::Tensor(_) => {
            "not all of these bytes were given a value"
        }
        UndefinedSource::Lane(_) => "that lane takes no part in the shuffle",
        UndefinedSource::Refusal => "no cluster was cancelled, so the answer names no block",
    };
    let fate = match found.sink {
        Sink::Address => "what is read decides an address",
        Sink::Branch => "what is read decides a branch",
        Sink::Global => "what is read reaches global memory",
        Sink::Call => "what is read is passed to `printf`, `malloc` or `free`",
        Sink::Copy => {
            "they are copied to global memory as they are, which is harmless if they are padding"
        }
    };
    format!("{origin}, and {fate}")
}
