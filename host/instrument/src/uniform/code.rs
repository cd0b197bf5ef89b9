//! Writes the code that keeps a uniform kernel's entries, and that closes its epochs.

use std::collections::BTreeMap;

use grace_analyze::{Site, SurveyedKernel, Sync, sync};
use grace_device::tables::{Entry, FOREIGN, Settings};
use grace_ir::flow::Node;
use grace_ir::{Barrier, Description, describe};
use grace_ptx::{Instruction, Operand, Place, Reg, Space, Type, Variable};

use super::epochs::Close;
use super::{Epochs, Keeping};
use crate::emit::Emitter;
use crate::probes::{Class, Probe, Probes};

const ENTRY_BYTES: u32 = size_of::<Entry>() as u32;
/// What a held probe's address is until it has run. No access in bounds has it.
const NO_ADDRESS: u32 = u32::MAX;

/// One access of a probe, by its address in the shared window and the words that it stores.
#[derive(Clone)]
struct Logged<'a> {
    probe: &'a Probe,
    site: &'a Site,
    address: Reg,
    values: Vec<Operand>,
}

/// Which screening of an epoch's reads.
#[derive(Clone, Copy, PartialEq)]
enum Look {
    First,
    /// It leaves out the probes whose races are all known.
    Again,
}

/// Knows where each entry of the kernel's entry function is kept.
pub(crate) struct Keeper<'a> {
    kernel: &'a SurveyedKernel<'a>,
    probes: &'a Probes<'a>,
    epochs: &'a Epochs,
    settings: &'a Settings,
    /// The address of the thread's column.
    column: Reg,
    /// How many entries the column may get before its epoch closes.
    capacity: u32,
    held: BTreeMap<Node, Logged<'a>>,
}

impl<'a> Keeper<'a> {
    /// Emits the start of the first epoch. The column has room for `capacity` entries, and for
    /// those that are held.
    pub fn enter(
        out: &mut Emitter<'_>,
        kernel: &'a SurveyedKernel<'a>,
        probes: &'a Probes<'a>,
        epochs: &'a Epochs,
        settings: &'a Settings,
        capacity: u32,
    ) -> Self {
        let name = out.variable(&Variable {
            dims: vec![(capacity + epochs.held_rows).max(1).into()],
            ..Variable::new("", Space::Local, Type::B64)
        });
        let mut keeper = Self {
            kernel,
            probes,
            epochs,
            settings,
            column: out.compute(Type::B32, "mov.u32", Operand::Symbol(name, 0)),
            capacity,
            held: BTreeMap::new(),
        };
        for (&event, _) in epochs.keeping.iter().filter(|(_, k)| **k == Keeping::Held) {
            let Some((probe, site)) = keeper.probe(event) else {
                continue;
            };
            let words = Class::rows(site) * u32::from(Class::of(site).stores());
            let logged = Logged {
                probe,
                site,
                address: out.register(Type::B32),
                values: (0..words).map(|_| out.register(Type::B32).into()).collect(),
            };
            keeper.held.insert(event, logged);
        }
        out.inline("grace_uniform_enter", ());
        keeper.start(out, 0);
        keeper
    }

    fn probe(&self, statement: Node) -> Option<(&'a Probe, &'a Site)> {
        let function = self.kernel.entry;
        let probe = self.probes.at(Place {
            function,
            statement,
        })?;
        Some((probe, &self.kernel.sites[probe.sites[0].index()]))
    }

    /// Whether the event at this statement has entries.
    pub fn keeps(&self, event: Node) -> bool {
        self.epochs.keeping.contains_key(&event)
    }

    /// Empties what the epoch that starts at this node can fill.
    fn start(&self, out: &mut Emitter<'_>, node: Node) {
        let Some(events) = self.epochs.starts.get(&node) else {
            return;
        };
        for held in events.iter().filter_map(|event| self.held.get(event)) {
            out.emit("mov.b32", (held.address, NO_ADDRESS));
            // Unless it is written here, `ptxas` keeps a value alive from the epoch before.
            for value in &held.values {
                out.emit("mov.b32", (value, 0));
            }
        }
        if self.epochs.uses_column(events) {
            self.empty_column(out);
        }
    }

    fn empty_column(&self, out: &mut Emitter<'_>) {
        out.emit("mov.b32", (out.top(), self.column));
    }

    /// Makes room in the column for `rows` more entries.
    pub fn reserve(&self, out: &mut Emitter<'_>, rows: u32) {
        let limit = self.capacity - rows;
        let end = out.plus(self.column, limit * ENTRY_BYTES);
        out.inline("grace_uniform_reserve", (self.column, limit, end));
    }

    /// Logs the warp barrier at this statement.
    pub fn log_sync(&self, out: &mut Emitter<'_>, event: Node, mask: Operand) {
        if self.keeps(event) {
            let head = Operand::int(Entry::head(Entry::WARP_SYNC, 0));
            out.inline("grace_uniform_append", (head, mask));
        }
    }

    /// Logs an access in bounds by the probe at this statement, given its address in the shared
    /// window and its distance from the site's first position. `values` are what a store writes.
    pub fn log(
        &self,
        out: &mut Emitter<'_>,
        event: Node,
        (address, distance): (Reg, Reg),
        values: Vec<Operand>,
    ) {
        let Some((probe, site)) = self.probe(event) else {
            return;
        };
        let logged = Logged {
            probe,
            site,
            address,
            values,
        };
        match self.held.get(&event) {
            Some(held) => {
                out.emit("mov.b32", (held.address, address));
                for (kept, value) in held.values.iter().zip(&logged.values) {
                    out.emit("mov.b32", (kept, value));
                }
            }
            None => append(out, &logged, distance),
        }
        match Class::of(site) {
            Class::Read => {}
            Class::Atomic => self.each_cell(out, &logged, |out, cell| {
                out.inline("grace_uniform_mark_atomic", (cell, site.size));
            }),
            _ => self.each_cell(out, &logged, |out, cell| {
                out.inline("grace_uniform_mark_store", cell);
            }),
        }
    }

    /// How far from an access's address each of its cells is.
    fn distances(&self, logged: &Logged<'_>) -> Vec<u32> {
        let (size, grain) = (logged.site.size, self.settings.grain);
        let members = (0..logged.probe.sites.len() as u32).map(|n| n * logged.probe.stride);
        let parts = move |member: u32| (member..member + size).step_by(1 << grain);
        members.flat_map(parts).collect()
    }

    /// Calls `visit` with the address of each cell of the map that an access covers.
    fn each_cell(
        &self,
        out: &mut Emitter<'_>,
        logged: &Logged<'_>,
        mut visit: impl FnMut(&mut Emitter<'_>, Reg),
    ) {
        let (grain, map) = (self.settings.grain, self.settings.map_offset);
        for distance in self.distances(logged) {
            let cell = if has_word_cells(self.settings, logged.site) {
                out.plus(logged.address, map + distance)
            } else {
                let first = out.distance_from(0, logged.address);
                let offset = out.plus(first, distance);
                let index = out.compute(Type::B32, "shr.u32", (offset, grain));
                let start = out.shared_address(map);
                out.compute(Type::B32, "mad.lo.u32", (index, 4, start))
            };
            visit(out, cell);
        }
    }

    /// Emits the kernel's barrier at this statement, between the epochs that it parts.
    pub fn barrier(&self, out: &mut Emitter<'_>, at: Node, barrier: &Instruction) {
        let close = &self.epochs.closes[&at];
        // A plain barrier can carry the verdict itself, unless reads are screened after it.
        let is_replaced = self.epochs.needs_barrier(close)
            && barrier.operands.len() == 1
            && !self.screens_reads(close);
        if !is_replaced {
            out.push(barrier.clone());
        }
        if let Some(Sync::Block { id }) = sync(barrier, &self.kernel.shape) {
            let is_aligned = matches!(
                describe(barrier),
                Description::Barrier(Barrier::Block { aligned: true, .. })
            );
            self.close(out, close, if is_aligned { "bar" } else { "barrier" }, id);
        }
        if close.writes {
            out.inline("grace_uniform_next", ());
        }
        self.start(out, at + 1);
    }

    /// Closes the last epoch, at the kernel's end.
    pub fn exit(&self, out: &mut Emitter<'_>) {
        let Some((_, close)) = self.epochs.closes.last_key_value() else {
            return;
        };
        let id = Operand::int(self.settings.barrier);
        if self.screens_reads(close) {
            out.emit("barrier.sync", &id);
        }
        self.close(out, close, "barrier", id);
    }

    fn screens_reads(&self, close: &Close) -> bool {
        let reads = |&event: &Node| self.probe(event).is_some_and(|(_, site)| !site.writes);
        close.writes && close.events.iter().any(reads)
    }

    /// Screens the reads, and has all threads agree on whether the epoch is suspect.
    fn close(&self, out: &mut Emitter<'_>, close: &Close, opcode: &str, id: Operand) {
        if !self.epochs.needs_barrier(close) {
            return;
        }
        let marked = out.compute(Type::B32, "mov.b32", out.nearest());
        let screens = self.screens_reads(close);
        let has_left_out_known = screens && self.screen(out, close, Look::First);
        let any_suspects = |out: &mut Emitter<'_>| {
            let suspects = out.predicate("setp.lt.u32", (out.nearest(), FOREIGN));
            let reduction = format!("{opcode}.red.or.pred");
            out.predicate(&reduction, (&id, suspects))
        };
        let (is_suspect, suspect, closed) = (any_suspects(out), out.label(), out.label());
        out.branch_if(is_suspect, true, suspect);
        out.place(closed);
        out.rarely(|out| {
            out.place(suspect);
            // A kernel that races in every block comes here every time, and mostly leaves by this.
            // With warp barriers a suspect epoch is seldom a race, and no block should wait for one.
            if screens && close.events.iter().all(|&e| self.probe(e).is_some()) {
                let (again, queue) = (out.label(), out.label());
                if has_left_out_known {
                    out.branch(None, queue);
                }
                out.place(again);
                out.emit("mov.b32", (out.nearest(), marked));
                self.screen(out, close, Look::Again);
                let is_still_suspect = any_suspects(out);
                out.branch_if(is_still_suspect, false, closed);
                out.place(queue);
                let waited = out.inline_for_result("grace_uniform_queue", ());
                let has_waited = out.predicate("setp.ne.u32", (waited, 0));
                out.branch_if(has_waited, true, again);
            }
            if !self.epochs.uses_column(&close.events) {
                self.empty_column(out);
            }
            for held in close.events.iter().filter_map(|event| self.held.get(event)) {
                if_it_ran(out, held, |out| {
                    let distance = out.distance_from(held.site.first_position(), held.address);
                    append(out, held, distance);
                });
            }
            out.inline("grace_uniform_suspect", (self.column, marked));
            out.branch(None, closed);
        });
    }

    /// Tells whether the code leaves out all the probes whose races are known.
    fn screen(&self, out: &mut Emitter<'_>, close: &Close, look: Look) -> bool {
        let (held, in_column): (Vec<Node>, Vec<Node>) =
            (close.events.iter()).partition(|event| self.held.contains_key(event));
        let held_reads = || {
            held.iter()
                .map(|e| &self.held[e])
                .filter(|h| !h.site.writes)
        };
        for read in held_reads() {
            if_it_ran(out, read, |out| {
                let probe = read.probe.number.unwrap_or(0);
                self.each_cell(out, read, |out, cell| match look {
                    Look::First => out.inline("grace_uniform_screen", cell),
                    Look::Again => out.inline("grace_uniform_screen_again", (cell, probe)),
                });
            });
        }

        let probes = || in_column.iter().map(|&event| self.probe(event));
        let is_one_word = |(probe, site): (&Probe, &Site)| {
            has_word_cells(self.settings, site)
                && (site.writes || (site.size == 4 && probe.sites.len() == 1))
                && Class::of(site) != Class::Atomic
        };
        if probes().flatten().all(|(_, site)| site.writes) {
            return look == Look::Again;
        }
        if look == Look::First && probes().all(|probe| probe.is_some_and(is_one_word)) {
            let map = out.shared_address(self.settings.map_offset);
            out.inline("grace_uniform_screen_words", (self.column, map));
            false
        } else {
            out.inline("grace_uniform_screen_column", self.column);
            look == Look::Again || held_reads().next().is_none()
        }
    }
}

/// Whether each word of a site's accesses has a cell to itself, at a fixed distance from it.
fn has_word_cells(settings: &Settings, site: &Site) -> bool {
    settings.grain == 2 && site.size >= 4
}

fn if_it_ran(out: &mut Emitter<'_>, held: &Logged<'_>, emit: impl FnOnce(&mut Emitter<'_>)) {
    let (is_empty, after) = (
        out.predicate("setp.eq.u32", (held.address, NO_ADDRESS)),
        out.label(),
    );
    out.branch_if(is_empty, true, after);
    emit(out);
    out.place(after);
}

/// Appends an access's entries to the column. `distance` is from its site's first position.
fn append(out: &mut Emitter<'_>, logged: &Logged<'_>, distance: Reg) {
    let first = Entry::head(
        logged.probe.number.unwrap_or(0),
        logged.site.first_position(),
    );
    let run = [Operand::int(logged.probe.run(logged.site).0)];
    let values = if logged.values.is_empty() {
        &run[..]
    } else {
        &logged.values
    };
    for (value, bytes) in values.iter().zip((0..).step_by(4)) {
        let head = out.plus(distance, first + bytes);
        out.inline("grace_uniform_append", (head, value));
    }
}
