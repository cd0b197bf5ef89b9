//! Tells which loads of global memory give the same value each time, and which give addresses.
//!
//! Each address is traced back to the arguments, variables and loaded pointers that it may derive
//! from. Two plain loads of one address may differ if the kernel writes through the same pointer.
//! A write through another may still reach it, unless the launch says that the two lie apart. That
//! helps only if each address is sure to be such a pointer plus offsets.

use std::collections::BTreeSet;

use grace_ir::{Capture, Description, Fence, describe};
use grace_ptx::Space;
use rustc_hash::FxHashMap;

use super::Draft;
use crate::prove::domain::{Operation, Origin};
use crate::prove::pipeline::Guard;
use crate::prove::program::{Action, Constant, Slot, Special, Step, Trust};

/// A pointer among the arguments: which parameter, and how many bytes from its start.
pub type Field = (u16, u32);

/// What an address may derive from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Root {
    Field(Field),
    Variable(u32),
    /// Any pointer that is loaded from memory.
    Loaded,
    /// The one that is loaded into this slot.
    LoadedInto(Slot),
    /// The one that is loaded from this field through a register. It is [`Root::Loaded`] as well.
    LoadedFrom(Field),
    /// Shared or local memory.
    Window,
    /// Anything: the address is not sure to stay with its other roots.
    Lost,
}

/// What a kernel writes in global memory.
pub struct Writes {
    /// Whether it may write over a tensor map that it uses.
    pub reach_maps: bool,
    /// Whether a map that it has published may be replaced in a way that a proof does not follow: by
    /// ordinary writes, or in an order that only a flag gives.
    pub replace_maps: bool,
    /// The arguments that it writes through. It is `None` if there may be others.
    pub through: Option<Vec<Field>>,
}

/// The arguments that an address in global memory derives from, if it has no other root.
fn fields(roots: &BTreeSet<Root>) -> Option<Vec<Field>> {
    let field = |root: &Root| match *root {
        Root::Field(field) => Some(field),
        Root::Variable(_)
        | Root::Loaded
        | Root::LoadedInto(_)
        | Root::LoadedFrom(_)
        | Root::Window
        | Root::Lost => None,
    };
    let global = roots.iter().filter(|&&root| root != Root::Window);
    global
        .map(field)
        .collect::<Option<_>>()
        .filter(|_| !roots.is_empty())
}

/// The roots that each name one pointer. Two of those are likely to differ, though not sure to.
fn named(roots: &BTreeSet<Root>) -> BTreeSet<Root> {
    let name = |&root: &Root| match root {
        Root::Field(_) | Root::Variable(_) | Root::LoadedInto(_) => Some(root),
        Root::LoadedFrom(field) => Some(Root::Field(field)),
        Root::Loaded | Root::Window | Root::Lost => None,
    };
    roots.iter().filter_map(name).collect()
}

/// For each slot, the roots of `work` that can reach it along `flows`.
fn spread(mut work: Vec<(Slot, Root)>, flows: &[Vec<Slot>]) -> Vec<BTreeSet<Root>> {
    let mut roots = vec![BTreeSet::new(); flows.len()];
    while let Some((slot, root)) = work.pop() {
        if roots[slot.index()].insert(root) {
            work.extend(flows[slot.index()].iter().map(|&to| (to, root)));
        }
    }
    roots
}

impl Draft<'_> {
    /// Sets the [`Trust`] of each plain load, its pointers, and how a run can check it.
    pub(super) fn classify_loads(&mut self) -> Writes {
        let (mut roots, mut maps) = (self.roots(), BTreeSet::<Root>::new());
        self.mark_lost(&mut roots);
        let (mut written, mut used) = (BTreeSet::<Root>::new(), BTreeSet::<Root>::new());
        // A flag can order any write between two loads, and the proof's schedule ignores flags.
        let (has_flags, mut are_traced) = (self.kernel.may_order.is_some(), true);
        for step in self.blocks.iter().flat_map(|block| block.steps()) {
            let of = |index: usize| &roots[step.from[index].index()];
            if step.action == Action::WriteGlobal {
                are_traced &= !of(0).is_empty();
                written.extend(of(0).iter().filter(|&&root| root != Root::Window));
            } else if let Action::Load { .. } = step.action {
                used.extend(of(0));
            } else if let Action::Event(number) = step.action {
                let captures = self.traced.all[number as usize].captures.iter().enumerate();
                let named = captures.filter(|(_, c)| matches!(c, Capture::TensorMap(_)));
                maps.extend(named.flat_map(|(index, _)| of(index)));
            }
        }
        let named_written = named(&written);
        for op in self.blocks.iter_mut().flat_map(|block| &mut block.ops) {
            let Step {
                action,
                to,
                from,
                place,
            } = &mut op.step;
            if let (
                Action::Load {
                    space,
                    trust,
                    element,
                    is_integer,
                    ..
                },
                Some(to),
            ) = (action, *to)
            {
                let own = &roots[from[0].index()];
                let is_unwritten =
                    own.iter().any(|&root| root != Root::Lost) && own.is_disjoint(&written);
                if *trust == Trust::Plain && is_unwritten && !has_flags {
                    (*trust, op.pointers) = (Trust::Unwritten, fields(own));
                }
                let root = Root::LoadedInto(to);
                let is_pointer = [&used, &written, &maps]
                    .iter()
                    .any(|set| set.contains(&root));
                let bits = self.widths[to.index()];
                // Only the kernel itself has the parameter that a check reports through.
                let place = place.filter(|place| place.function == self.kernel.entry);
                let guard = place.filter(|_| bits >= 32).map(|place| Guard {
                    place,
                    element: *element,
                    bits,
                });
                op.guard = guard.filter(|_| *is_integer && !is_pointer);
                let is_kept = match *trust {
                    Trust::ReadOnly => true,
                    Trust::Unwritten | Trust::Plain => {
                        let own = named(own);
                        !own.is_empty() && own.is_disjoint(&named_written)
                    }
                    Trust::Volatile | Trust::Atomic => false,
                };
                let is_global = matches!(space, None | Some(Space::Global));
                op.foreseeable = guard.filter(|_| is_kept && is_global && !has_flags);
            }
        }
        let reach_maps = !maps.is_disjoint(&written)
            || [Root::Loaded, Root::Lost]
                .iter()
                .any(|root| written.contains(root));
        written.insert(Root::Window);
        let through = fields(&written).filter(|_| are_traced);
        Writes {
            reach_maps,
            replace_maps: self.traced.publish_maps()
                && (has_flags || self.may_store_over_maps(&roots, &maps)),
            through,
        }
    }

    /// Whether an ordinary write may change a map. It then goes through the map's own pointer, or
    /// else the kernel has the fence that the manual wants after it.
    fn may_store_over_maps(&self, roots: &[BTreeSet<Root>], maps: &BTreeSet<Root>) -> bool {
        let module = self.kernel.module;
        let is_maps = |root: &Root| {
            ![Root::Loaded, Root::Window, Root::Lost].contains(root) && maps.contains(root)
        };
        let stores_over_map = |step: &Step| {
            let instruction = step.place.and_then(|place| module.instruction(place));
            step.action == Action::WriteGlobal
                && !matches!(instruction.map(describe), Some(Description::TensorMap(_)))
                && roots[step.from[0].index()].iter().any(is_maps)
        };
        let functions = self.kernel.functions.iter().map(|&id| module.function(id));
        let mut instructions = functions.flat_map(|function| function.instructions());
        (self.blocks.iter().flat_map(|block| block.steps())).any(stores_over_map)
            || instructions
                .any(|(_, it)| matches!(describe(it), Description::Fence(Fence::MapRelease)))
    }

    /// The field of a parameter that lies `offset` beyond the address in `base`.
    fn field(&self, base: Slot, offset: Slot) -> Option<Field> {
        let [base, offset] = [base, offset].map(|slot| match self.constants[slot.index()]? {
            Constant::Any(range) => Some(range).filter(|range| range.is_exact()),
            Constant::Lane
            | Constant::ThreadIndex(_)
            | Constant::BlockIndex(_)
            | Constant::GridSize(_) => None,
        });
        let (base, offset) = base.zip(offset)?;
        let Origin::Param(index) = base.origin else {
            return None;
        };
        Some((index, base.start.wrapping_add(offset.start) as u32))
    }

    /// For each slot that is given an address among the parameters by copies and sums, that field.
    fn fields_in_registers(&self) -> FxHashMap<Slot, Field> {
        let mut fields = FxHashMap::default();
        let exact = |slot: Slot| match self.constants[slot.index()] {
            Some(Constant::Any(range)) if range.is_exact() => Some(range),
            _ => None,
        };
        for step in self.blocks.iter().flat_map(|block| block.steps()) {
            let field_in = |slot: Slot| match exact(slot).map(|range| (range.origin, range.start)) {
                Some((Origin::Param(index), offset)) => Some((index, offset as u32)),
                _ => fields.get(&slot).copied(),
            };
            let field = match (step.action, &step.from[..]) {
                (Action::Compute(Operation::Copy), &[from]) => field_in(from),
                (Action::Compute(Operation::Add), &[base, distance]) => {
                    (field_in(base).zip(exact(distance))).map(|((index, offset), distance)| {
                        (index, offset.wrapping_add(distance.start as u32))
                    })
                }
                _ => None,
            };
            fields.extend(step.to.zip(field));
        }
        fields
    }

    fn roots(&self) -> Vec<BTreeSet<Root>> {
        let (mut flows, mut sums) = (vec![Vec::new(); self.widths.len()], FxHashMap::default());
        let (mut work, in_registers) = (Vec::new(), self.fields_in_registers());
        for step in self.blocks.iter().flat_map(|block| block.steps()) {
            let Some(to) = step.to.filter(|to| self.widths[to.index()] == 64) else {
                continue;
            };
            match step.action {
                Action::Compute(Operation::ConvertAddress { .. }) | Action::ParamToGeneric => {
                    work.push((to, Root::Window))
                }
                // A product is an offset, whatever it is made of.
                Action::Compute(Operation::Multiply | Operation::ShiftLeft) => {}
                Action::Compute(_) | Action::Opaque(_) | Action::MapAddress => {
                    step.from
                        .iter()
                        .for_each(|from| flows[from.index()].push(to));
                    if let (Action::Compute(Operation::Add), &[base, offset]) =
                        (step.action, &step.from[..])
                    {
                        sums.extend(
                            self.field(base, offset)
                                .map(|field| (to, Root::Field(field))),
                        );
                    }
                }
                Action::Load {
                    space: Some(Space::Param),
                    ..
                } => {
                    let root = sums.get(&step.from[0]).copied().unwrap_or(Root::Loaded);
                    let field = in_registers
                        .get(&step.from[0])
                        .filter(|_| root == Root::Loaded);
                    work.push((to, root));
                    work.extend(field.map(|&field| (to, Root::LoadedFrom(field))));
                }
                Action::Load { .. } => {
                    work.extend([Root::Loaded, Root::LoadedInto(to)].map(|root| (to, root)))
                }
                Action::Special(Special::Variable(name)) => work.push((to, Root::Variable(name))),
                Action::Special(_)
                | Action::Store { .. }
                | Action::WriteGlobal
                | Action::ReadFlag
                | Action::CopyArgument { .. }
                | Action::Forget(_)
                | Action::Exchange(_)
                | Action::Event(_)
                | Action::Decide
                | Action::Trap => {}
            }
        }
        spread(work, &flows)
    }

    /// For each slot, the arguments that its value is computed from in any way, of those that are the
    /// root of some address.
    fn ingredients(&self, roots: &[BTreeSet<Root>]) -> Vec<BTreeSet<Root>> {
        let (mut flows, mut work) = (vec![Vec::new(); self.widths.len()], Vec::new());
        let mut pointers = BTreeSet::<Root>::new();
        for step in self.blocks.iter().flat_map(|block| block.steps()) {
            match (step.action, step.to) {
                (
                    Action::Load {
                        space: Some(Space::Param),
                        ..
                    },
                    Some(to),
                ) => {
                    work.extend(roots[to.index()].iter().map(|&root| (to, root)));
                }
                (Action::Load { .. } | Action::WriteGlobal, _) => {
                    pointers.extend(&roots[step.from[0].index()]);
                }
                (_, to) => {
                    let to = to.filter(|to| self.widths[to.index()] > 1);
                    step.from
                        .iter()
                        .for_each(|from| flows[from.index()].extend(to));
                }
            }
        }
        work.retain(|(_, root)| matches!(root, Root::Field(_)) && pointers.contains(root));
        spread(work, &flows)
    }

    /// Gives [`Root::Lost`] to each slot that is not sure to hold one of its roots plus offsets.
    fn mark_lost(&self, roots: &mut [BTreeSet<Root>]) {
        let ingredients = self.ingredients(roots);
        let mut is_held = Vec::from_iter(roots.iter().map(|roots| !roots.is_empty()));
        let only_aligns = |mask: Slot| {
            matches!(self.constants[mask.index()], Some(Constant::Any(range))
                if range.is_exact() && range.start >> 32 == u32::MAX.into())
        };
        let mut has_changed = true;
        while std::mem::take(&mut has_changed) {
            for step in self.blocks.iter().flat_map(|block| block.steps()) {
                let Some(to) = step.to.filter(|to| is_held[to.index()]) else {
                    continue;
                };
                let holds = |slot: Slot| is_held[slot.index()];
                // An offset that is made from the pointer itself can cancel it, as in `a + (b - a)`.
                let moves = |base: Slot, offset: Slot| {
                    holds(base) && ingredients[offset.index()].is_disjoint(&roots[base.index()])
                };
                let keeps = match (step.action, &step.from[..]) {
                    (Action::Compute(operation), from) => match (operation, from) {
                        (Operation::Copy | Operation::GlobalAddress, &[a]) => holds(a),
                        (Operation::Add, &[a, b]) => moves(a, b) || moves(b, a),
                        (Operation::Subtract, &[a, b]) => moves(a, b) && !holds(b),
                        (Operation::Select, &[a, b, _]) => holds(a) && holds(b),
                        (Operation::And, &[a, mask]) => holds(a) && only_aligns(mask),
                        (Operation::ConvertAddress { to_generic, .. }, _) => to_generic,
                        _ => false,
                    },
                    (Action::MapAddress, from) => holds(from[0]),
                    (action, _) => matches!(
                        action,
                        Action::Load { .. } | Action::ParamToGeneric | Action::Special(_)
                    ),
                };
                is_held[to.index()] = keeps;
                has_changed |= !keeps;
            }
        }
        for (slot, roots) in roots.iter_mut().enumerate() {
            roots.extend((!is_held[slot] && self.constants[slot].is_none()).then_some(Root::Lost));
        }
    }
}
