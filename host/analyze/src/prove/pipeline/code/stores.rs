//! Tells which threads are sure to store the same value, without knowing the value.
//!
//! Triton has all threads store one constant, or all lanes that hold a copy of a row's sum. Such
//! writes race, and are only a note. Each slot gets the bits of the lane's number that its value
//! does not depend on. All start with every bit, and lose some until nothing changes.

use std::collections::BTreeMap;

use grace_ptx::{Space, WARP_SIZE};
use rustc_hash::FxHashMap;

use super::{Block, Draft, graph};
use crate::SiteId;
use crate::prove::domain::Operation;
use crate::prove::program::{Action, Constant, Exchange, Shuffle, Slot, Step};

/// A bit for each of a lane's number.
const LANE_BITS: u32 = WARP_SIZE - 1;
/// One more: the value is the same for all threads of a block, at all times.
const FIXED: u32 = WARP_SIZE;
const BUTTERFLY: Action = Action::Exchange(Exchange::Shuffle(Shuffle::Butterfly));

/// Which of a site's stores have the same value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// All those of one block.
    Block,
    /// Those of lanes of one warp whose numbers differ only in these bits.
    Lanes(u32),
}

impl Draft<'_> {
    pub(super) fn agreements(&mut self) -> BTreeMap<SiteId, Agreement> {
        self.sort();
        let slots = self.independence();
        let mut sites = BTreeMap::<SiteId, u32>::new();
        // For each site, how deep in loops each of its inlined copies is.
        let mut depths = FxHashMap::<SiteId, Vec<u32>>::default();
        for block in &self.blocks {
            for step in block.steps() {
                if let Action::Store {
                    site: Some(site), ..
                } = step.action
                {
                    *sites.entry(site).or_insert(u32::MAX) &= slots[step.from[1].index()];
                } else if let Action::Event(number) = step.action
                    && let Some(site) = self.traced.all[number as usize].site
                {
                    depths.entry(site).or_default().push(block.depth);
                }
            }
        }
        let agreement = |(site, bits): (SiteId, u32)| match depths.get(&site)?[..] {
            [_] if bits & FIXED != 0 => Some((site, Agreement::Block)),
            [0] => Some((site, Agreement::Lanes(bits))),
            _ => None,
        };
        sites.into_iter().filter_map(agreement).collect()
    }

    /// For each slot, what its value does not depend on.
    fn independence(&self) -> Vec<u32> {
        let of_constant = |constant: &Option<Constant>| match constant {
            None => LANE_BITS | FIXED,
            Some(Constant::Any(range)) if range.is_exact() => LANE_BITS | FIXED,
            Some(
                Constant::Any(_)
                | Constant::Lane
                | Constant::ThreadIndex(_)
                | Constant::BlockIndex(_)
                | Constant::GridSize(_),
            ) => 0,
        };
        let (mut slots, mut writers) = (
            Vec::from_iter(self.constants.iter().map(of_constant)),
            vec![0_u32; self.widths.len()],
        );
        let results = self
            .blocks
            .iter()
            .flat_map(Block::steps)
            .filter_map(|step| step.to);
        results.for_each(|slot| writers[slot.index()] += 1);
        for (slot, bits) in slots.iter_mut().enumerate() {
            match writers[slot] {
                0 | 1 => {}
                _ => *bits = LANE_BITS,
            }
        }
        // A register that may be read before it is written can hold anything.
        let flow = graph(&self.blocks);
        for (slot, nodes) in self.liveness(&flow).solve(&flow) {
            if nodes.contains(&0) {
                slots[slot] = 0;
            }
        }
        let deciders = self.deciders(&self.rejoins());
        let gains = Vec::from_iter(self.blocks.iter().map(|block| self.gains(block)));
        // What each block's running does not depend on.
        let mut control = vec![LANE_BITS; self.blocks.len()];
        // The same for all butterflies and their masks. Lanes that execute different ones could meet
        // at two instructions, and swap values that are not counterparts.
        let mut meetings = LANE_BITS;
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            let mut narrow = |bits: &mut u32, to: u32| {
                has_changed |= *bits & !to != 0;
                *bits &= to;
            };
            for (id, block) in self.blocks.iter().enumerate() {
                for &decider in &deciders[id] {
                    let condition = self.blocks[decider].condition();
                    let bits = control[decider] & condition.map_or(0, |slot| slots[slot.index()]);
                    narrow(&mut control[id], bits);
                }
                for (step, gain) in block.steps().zip(&gains[id]) {
                    if let (BUTTERFLY, [.., mask]) = (step.action, &step.from[..]) {
                        narrow(&mut meetings, control[id] & slots[mask.index()]);
                    }
                    let Some(to) = step.to else { continue };
                    let bits = match meetings {
                        LANE_BITS => inherited(step, &slots, self.butterfly(step).is_some()) | gain,
                        _ => inherited(step, &slots, false),
                    };
                    let is_fixed = bits & slots[to.index()] & FIXED != 0;
                    narrow(
                        &mut slots[to.index()],
                        if is_fixed { bits } else { bits & control[id] },
                    );
                }
            }
        }
        slots
    }

    /// For a shuffle in which every lane of a warp swaps with a partner, the one bit in which they differ.
    fn butterfly(&self, step: &Step) -> Option<u32> {
        let number = |slot: Slot| match self.constants[slot.index()] {
            Some(Constant::Any(range)) if range.is_exact() => Some(range.start as u32),
            _ => None,
        };
        let (BUTTERFLY, &[_, bit, clamp, mask]) = (step.action, &step.from[..]) else {
            return None;
        };
        let is_whole = self.kernel.shape.threads().is_multiple_of(WARP_SIZE)
            && [clamp, mask].map(number) == [Some(LANE_BITS), Some(u32::MAX)];
        number(bit).filter(|bit| is_whole && bit.is_power_of_two() && bit & LANE_BITS != 0)
    }

    /// For each step, the bit that its result loses its dependence on. That is where a lane combines
    /// its value with that of its partner in a butterfly, by an operation that commutes.
    fn gains(&self, block: &Block) -> Vec<u32> {
        // A value is known by the step that has made it, or by the slot that had it at the start.
        let (mut held, mut partners) = (FxHashMap::default(), FxHashMap::default());
        let is_unknown = |slot: &Slot| matches!(self.constants[slot.index()], Some(Constant::Any(range)) if !range.is_exact());
        let gain = |(index, step): (usize, &Step)| {
            let value = |slot: &Slot| held.get(slot).copied().unwrap_or(Err(*slot));
            let (mut result, mut gain) = (Ok(index), None);
            let commutes = matches!(step.action, Action::Opaque(opcode) if opcode.commutes)
                || matches!(
                    step.action,
                    Action::Compute(Operation::Add | Operation::Min { .. } | Operation::Max { .. })
                );
            match (step.action, &step.from[..]) {
                // All unknown values share one slot, so two reads of it are not one value.
                (_, from) if from.iter().any(is_unknown) => {}
                (Action::Compute(Operation::Copy), [from]) => result = value(from),
                (_, [from, ..]) if let Some(bit) = self.butterfly(step) => {
                    _ = partners.insert((value(from), result), bit)
                }
                (_, [a, b]) if commutes => {
                    let (a, b) = (value(a), value(b));
                    gain = partners.get(&(a, b)).or(partners.get(&(b, a))).copied();
                }
                _ => {}
            }
            held.extend(step.to.map(|to| (to, result)));
            gain.unwrap_or(0)
        };
        block.steps().enumerate().map(gain).collect()
    }
}

/// What a step's result does not depend on, because its operands do not.
fn inherited(step: &Step, slots: &[u32], is_butterfly: bool) -> u32 {
    let operands = step
        .from
        .iter()
        .fold(LANE_BITS | FIXED, |bits, slot| bits & slots[slot.index()]);
    match step.action {
        Action::Compute(_)
        | Action::Opaque(_)
        | Action::Special(_)
        | Action::ParamToGeneric
        | Action::MapAddress
        | Action::Load {
            space: Some(Space::Param),
            ..
        } => operands,
        Action::Exchange(_) if is_butterfly => operands & LANE_BITS,
        Action::Load { .. }
        | Action::Exchange(_)
        | Action::Event(_)
        | Action::Store { .. }
        | Action::WriteGlobal
        | Action::ReadFlag
        | Action::CopyArgument { .. }
        | Action::Forget(_)
        | Action::Decide
        | Action::Trap => 0,
    }
}
