//! What each operation does to the values of a state.

use grace_ptx::WARP_SIZE;

use super::{Epoch, Shared};
use crate::prove::access::{Access, AccessId, Overtaking, overlap};
use crate::prove::domain::{Operation, Range, Steps, Threads, ValueId};
use crate::prove::explore::copies::Copies;
use crate::prove::explore::locals::Reference;
use crate::prove::explore::state::State;
use crate::prove::program::{BlockId, Op, Slot};
use crate::{Form, SiteId};

impl Epoch<'_, '_> {
    /// Runs the operation at an index of a block.
    pub(super) fn step(&mut self, (block, index): (BlockId, usize), op: &Op, state: &mut State) {
        let State {
            threads,
            locals,
            copies,
            ..
        } = state;
        let subject = self.explorer.subject;
        let bits = |slot: Slot| subject.program.widths[slot.index()];
        let reference = |space, address, offset, data| Reference {
            space,
            address: self.value(address),
            offset,
            bits: bits(data),
        };
        let (to, result) = match *op {
            Op::Compute {
                to,
                operation: Operation::Copy,
                from,
            } => (to, self.value(from[0])),
            Op::Compute {
                to,
                operation,
                from,
            } => {
                let operands = from.map(|slot| self.value(slot));
                (to, self.explorer.values.apply(operation, operands))
            }
            Op::Shuffle { to, value, lane } => (to, self.shuffle(value, lane, threads)),
            Op::Fetch { to } => (to, self.fetch(bits(to))),
            Op::Publish { value } => return self.publish(self.value(value)),
            Op::Reduce { to } => (to, self.reduction(block, bits(to))),
            Op::Load {
                to,
                space,
                address,
                offset,
            } => {
                let from = reference(space, address, offset, to);
                (to, self.explorer.load(from, threads, locals))
            }
            Op::Store {
                value,
                space,
                address,
                offset,
            } => {
                let (to, value) = (reference(space, address, offset, value), self.value(value));
                return self.explorer.store(to, value, threads, locals);
            }
            Op::Forget(variable) => {
                return locals.retain(|cell| variable.is_some_and(|v| v != cell.place.variable));
            }
            Op::Access {
                site,
                address,
                offset,
            } => {
                let access =
                    self.access((block, index), site, self.value(address), offset, *threads);
                return self.record(access, copies);
            }
            Op::Step(_) => unreachable!("only a pipeline has steps"),
            Op::Commit => return copies.commit(),
            Op::Wait { pending } => return copies.wait(pending),
            Op::Resume => return self.resume((block, index), copies),
            Op::CheckMask { place, holds_lane } => {
                let [lacking, _] = self.explorer.values.truth(self.value(holds_lane));
                let is_doubtful = !(lacking & *threads).is_empty();
                let doubtful = &mut self.explorer.findings.doubtful_masks;
                return doubtful.extend(is_doubtful.then_some(place));
            }
        };
        self.explorer.slots[to.index()] = result;
    }

    fn access(
        &self,
        (block, index): (BlockId, usize),
        site: SiteId,
        address: ValueId,
        offset: i64,
        threads: Threads,
    ) -> Access {
        let notes = &self.explorer.subject.schedule.notes[block];
        Access {
            site,
            address,
            offset,
            threads,
            clocks: self.clocks(),
            reaches_exit: notes.reaches_exit,
            slips_away: notes.slips_away_from.is_some_and(|first| first <= index),
            is_left_behind: false,
        }
    }

    /// Logs an access, sets it against its threads' own copies, and issues it if it is one.
    fn record(&mut self, access: Access, copies: &mut Copies) {
        let parts = self
            .explorer
            .values
            .parts(access.address)
            .map(<[_]>::to_vec);
        let first = self.outcome.log.accesses.len();
        self.latest = parts.is_none().then(|| self.log(access));
        for address in parts.unwrap_or_default() {
            self.log(Access { address, ..access });
        }
        let ids = self.outcome.log.accesses[first..].iter().copied();
        let bytes = |id| &self.explorer.accesses.get(id).1.bytes;
        for id in ids.clone() {
            let near = copies
                .iter()
                .filter(|&(copy, _)| overlap(bytes(copy), bytes(id)));
            let overtakings = near.map(|(copy, &threads)| Overtaking {
                copy,
                access: id,
                threads,
            });
            self.outcome.log.overtakings.extend(overtakings);
        }
        self.explorer.values.work += 16 * copies.iter().len() as u64;
        let subject = self.explorer.subject;
        let site = &subject.kernel.sites[access.site.index()];
        if site.writes && subject.through_shared {
            let stores = ids.clone().map(|id| (id, None));
            self.outcome.traffic.stores.extend(stores);
        }
        if site.form == Form::Copy {
            ids.for_each(|id| copies.issue(id, access.threads));
        }
    }

    /// Gives the latest store its value, unless it was recorded in parts.
    fn publish(&mut self, value: ValueId) {
        if let Some((store, stored)) = self.outcome.traffic.stores.last_mut()
            && self.latest == Some(*store)
        {
            *stored = Some(value);
        }
    }

    /// Logs the copies in flight as writes in the stretch that begins here.
    fn resume(&mut self, at: (BlockId, usize), copies: &Copies) {
        for (copy, &threads) in copies.iter() {
            let (issued, _) = self.explorer.accesses.get(copy);
            self.log(self.access(at, issued.site, issued.address, issued.offset, threads));
        }
    }

    fn log(&mut self, mut access: Access) -> AccessId {
        let explorer = &mut *self.explorer;
        // A loop makes new symbols without end, and the accesses must come round.
        if explorer.values[access.address].is_symbol() {
            access.address = explorer.values.any(explorer.values[access.address].of(0));
        }
        let id = explorer
            .accesses
            .intern(access, explorer.subject.kernel, &mut explorer.values);
        self.outcome.log.accesses.push(id);
        id
    }

    fn reduction(&mut self, block: BlockId, bits: u8) -> ValueId {
        let count = Steps::between(0, self.explorer.subject.kernel.shape.threads().into());
        self.symbol(Shared::Reduction(block), Range::wrap(count, bits))
    }

    fn symbol(&mut self, name: Shared, range: Range) -> ValueId {
        let known = self.cases.symbols.entry(name);
        *known.or_insert_with(|| self.explorer.values.symbol(range))
    }

    fn fetch(&mut self, bits: u8) -> ValueId {
        let contents = &self.world.contents;
        let read = |load| Some((load, self.explorer.read_shared(contents, load, bits)?));
        let Some((load, (range, is_uniform))) = self.latest.and_then(read) else {
            return self.explorer.values.any(Range::unknown(bits));
        };
        self.outcome.traffic.trusting.push(load);
        let offset = self.explorer.accesses.get(load).1.bytes.start;
        match is_uniform {
            true => self.symbol(Shared::Number(offset, bits), range),
            false => self.explorer.values.any(range),
        }
    }

    fn shuffle(&mut self, value: Slot, lane: Slot, threads: &Threads) -> ValueId {
        const LANES: usize = WARP_SIZE as usize;
        let (value, lane) = (self.value(value), self.value(lane));
        self.explorer.values.by_thread(|values, thread| {
            let lane = values[lane].of(thread).number();
            match lane.map(|lane| thread / LANES * LANES + lane as usize % LANES) {
                Some(source) if threads.contains(source) => {
                    values[value].of(source).for_another_thread()
                }
                _ => Range::unknown(32),
            }
        })
    }
}
