//! Finds a kernel's sites and events, and whatever in it is not modelled.

mod decode;
mod effects;
mod op;
mod origins;
mod script;
mod takers;

use grace_ptx::{FunctionId, Instruction, Module, Operand, Place, Shape, SharedLayout, Space};

use crate::{Event, Kernel, Plan, Site, SiteId, Treatment, Unmodelled};
use decode::{Decoded, Reach};
pub use effects::{Sync, sync};
pub use op::{Completion, Length, Op, Queue, Strength};
use origins::{Origin, Origins};
pub use script::{Method, Moment, Script, Step};
pub use takers::Taken;

impl<'m> Kernel<'m> {
    /// Surveys `entry` and everything that it may call.
    pub fn survey(module: &'m Module, entry: FunctionId, shape: Shape) -> Self {
        let mut functions = module.reachable(entry);
        functions.sort_unstable();
        let layout = SharedLayout::new(module, entry, shape.shared_bytes);
        let origins = Origins::new(module, &functions, &layout);
        let mut kernel = Self {
            module,
            entry,
            functions: functions.clone(),
            shape,
            layout,
            sites: Vec::new(),
            events: Vec::new(),
            unmodelled: Vec::new(),
            may_order: None,
        };
        let (mut has_atomic, mut has_volatile, mut reserved) = (false, false, None);
        for function in functions {
            for (statement, instruction) in module.function(function).instructions() {
                let place = Place {
                    function,
                    statement,
                };
                has_atomic |=
                    instruction.address().is_some() && effects::is_atomic(&instruction.opcode);
                has_volatile |= effects::is_volatile(&instruction.opcode);
                let is_reserved = |o: &Operand| matches!(o, Operand::Special(name) if name.starts_with("%reserved_smem"));
                reserved = reserved.or(instruction
                    .operands
                    .iter()
                    .any(is_reserved)
                    .then_some(place));
                if !grace_trim::is_fetch(instruction) {
                    kernel.note(place, instruction, &origins);
                }
            }
        }
        kernel.may_order.take_if(|_| !has_atomic && !has_volatile);
        // Cooperative groups keep the flags of tiles wider than a warp there.
        let what = "a sign of cooperative-groups tiles wider than a warp (or of `this_thread_block()` in a -G build)";
        kernel.unmodelled.extend(
            reserved
                .filter(|_| has_atomic)
                .map(|place| Unmodelled { place, what }),
        );
        kernel
    }

    /// The first site at `place`, if there is one.
    pub fn site_at(&self, place: Place) -> Option<SiteId> {
        let index = self.sites.partition_point(|site| site.place < place);
        (self.sites.get(index)?.place == place).then_some(SiteId(index as u32))
    }

    /// The `bar.warp.sync` instructions whose mask is not written as every lane.
    pub fn partial_warp_barriers(&self) -> Vec<Place> {
        let is_full = |mask: &Operand| [Operand::int(-1), Operand::int(u32::MAX)].contains(mask);
        let places = self.functions.iter().flat_map(|&function| {
            let instructions = self.module.function(function).instructions();
            let partial = instructions.filter(|(_, i)| matches!(sync(i, &self.shape), Some(Sync::Warp { mask }) if !is_full(&mask)));
            partial.map(move |(statement, _)| Place { function, statement })
        });
        places.collect()
    }

    /// Whether the instruction at `place` can be a flag that a fence orders by: an atomic, or a
    /// `.volatile` access. One that is proved free of races tells a thread nothing new.
    pub(crate) fn may_be_flag(&self, place: Place, plan: &Plan) -> bool {
        let is_settled =
            |id: SiteId| !self.sites[id.index()].generic && plan.treatment(id) != Treatment::Logged;
        match op_at(self, place) {
            Some(Op::Atomic { .. }) => true,
            Some(Op::Volatile { .. }) => !self.site_at(place).is_some_and(is_settled),
            _ => false,
        }
    }

    /// Blocks in a cluster.
    pub fn cluster_size(&self) -> u32 {
        let extents = self.module.function(self.entry).cluster();
        extents
            .iter()
            .fold(1, |blocks, &extent| blocks.saturating_mul(extent))
    }

    fn note(&mut self, place: Place, instruction: &Instruction, origins: &Origins<'_>) {
        let mut unmodelled = |what| self.unmodelled.push(Unmodelled { place, what });
        let Decoded { op, reaches, .. } = match decode::decode(instruction) {
            Ok(Some(decoded)) => decoded,
            Ok(None) => return self.note_call(place, instruction),
            Err(what) => return unmodelled(what),
        };
        let earlier = self.sites.len();
        for reach in &reaches {
            let Some(origin) = shared_origin(place, reach, origins) else {
                continue;
            };
            if reach.size > 16 {
                return unmodelled("a shared-memory access of more than 16 bytes");
            }
            self.sites
                .push(Self::site(&self.layout, place, reach, origin));
        }
        let is_remote = instruction.opcode.space() == Some(Space::SharedCluster);
        let is_event = match op {
            Op::Fence(_) => return self.note_ordering(place, "a fence"),
            Op::Atomic { strength, .. } if strength.acquire || strength.release => {
                self.note_ordering(place, "a release or an acquire");
                is_remote
            }
            Op::Access | Op::Volatile { .. } | Op::Atomic { .. } => is_remote,
            Op::Rows { .. } => self.sites.len() > earlier,
            Op::Barrier { .. } | Op::WarpSync => sync(instruction, &self.shape).is_none(),
            Op::Matrix { .. } | Op::Copy | Op::ProxyFence | Op::Collective => false,
            _ => true,
        };
        self.events.extend(is_event.then_some(Event { place, op }));
    }

    fn note_ordering(&mut self, place: Place, what: &'static str) {
        self.may_order.get_or_insert(Unmodelled { place, what });
    }

    fn note_call(&mut self, place: Place, instruction: &Instruction) {
        if self.calls_unknown(instruction) {
            self.unmodelled.push(Unmodelled {
                place,
                what: "a call to a function that is not in this module",
            });
        }
    }

    fn calls_unknown(&self, instruction: &Instruction) -> bool {
        let Some(Operand::Symbol(name, _)) = instruction.call().map(|call| call.callee) else {
            return false;
        };
        let callee = self
            .module
            .find_function(name)
            .map(|id| self.module.function(id));
        !callee.is_some_and(|callee| callee.is_defined) && !effects::is_system_call(name)
    }

    fn site(layout: &SharedLayout, place: Place, reach: &Reach<'_>, origin: Origin) -> Site {
        let symbol = match origin {
            Origin::Symbol(index) => Some(index),
            _ => None,
        };
        Site {
            place,
            form: reach.form,
            writes: reach.writes,
            atomic: reach.atomic,
            size: reach.size,
            generic: reach.space.is_none(),
            symbol,
            bounds: symbol.map_or(0..layout.size, |index| layout.symbols[index].bytes.clone()),
        }
    }
}

/// What the instruction at `place` means for the order of accesses, if anything.
pub(crate) fn op_at(kernel: &Kernel<'_>, place: Place) -> Option<Op> {
    Some(decode::decode(kernel.module.instruction(place)?).ok()??.op)
}

/// Where an address comes from; `None` if it cannot be in shared memory.
fn shared_origin(place: Place, reach: &Reach<'_>, origins: &Origins<'_>) -> Option<Origin> {
    let origin = reach.address.map_or(Origin::Several, |a| {
        origins.of_address(place.function, &a.base)
    });
    match reach.space {
        Some(Space::Shared | Space::SharedCluster) => Some(origin),
        // Only the generic accesses that have somewhere else to go can be ruled out.
        None if origin != Origin::Elsewhere || !reach.may_be_elsewhere => Some(origin),
        _ => None,
    }
}
