//! Finds a kernel's sites and events, and whatever in it is not modelled.

#![warn(clippy::wildcard_enum_match_arm)]

mod barriers;
mod consumers;
mod method;
#[expect(clippy::wildcard_enum_match_arm, reason = "it matches only operands")]
mod origins;

use grace_ir::{
    Access, AccessKind, DeviceFunction, Event, Observation, Tcgen05Event, Update, describe, observe,
};
use grace_ptx::{
    Base, FunctionId, Instruction, Module, Operand, Place, Shape, SharedLayout, Space,
};

use crate::{Form, Plan, Site, SiteId, SurveyedKernel, Treatment, Unmodelled};
pub use barriers::{Sync, sync};
pub use consumers::Consumed;
pub use method::{Method, Moment, TracedInstruction, TracedInstructions};
use origins::{Origin, Origins};

/// Which generic accesses are sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generic {
    /// Those whose address may derive from a shared one.
    FromShared,
    /// All of them, unless one names a variable of another space or is too wide to be a site.
    All,
}

/// The most bytes that a site accesses at once.
const MAX_SITE_SIZE: u32 = 16;

impl<'m> SurveyedKernel<'m> {
    /// Surveys `entry` and everything that it may call.
    pub fn survey(module: &'m Module, entry: FunctionId, shape: Shape, generic: Generic) -> Self {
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
            assumed_elsewhere: Vec::new(),
            events: Vec::new(),
            unmodelled: Vec::new(),
            may_order: None,
        };
        let (mut has_atomic, mut has_volatile, mut reserved) = (false, false, None);
        let mut sets_bits = false;
        let is_reserved =
            |o: &Operand| matches!(o, Operand::Special(name) if name.starts_with("%reserved_smem"));
        for (place, instruction) in module.instructions(&functions) {
            let access = describe(instruction).access();
            has_atomic |= access.is_some_and(Access::is_atomic);
            has_volatile |= access.is_some_and(Access::is_volatile);
            sets_bits |= access.is_some_and(|access| access.kind == AccessKind::Atom(Update::Or));
            if instruction.operands.iter().any(is_reserved) {
                reserved.get_or_insert(place);
            }
            if !instruction.is_fetch {
                kernel.note(place, instruction, &origins, generic);
            }
        }
        kernel.may_order.take_if(|_| !has_atomic && !has_volatile);
        // `grace_trim::supply_groups` has given a variable to the tiles that it knows. Older headers
        // may set their barriers' bits in other ways.
        let what =
            "a sign of cooperative-groups tiles wider than a warp, from a toolkit before CUDA 13";
        if let Some(place) = reserved
            && sets_bits
            && module.version < (9, 0)
        {
            kernel.unmodelled.push(Unmodelled { place, what });
        }
        let counts_clusters = module
            .function(entry)
            .directive("blocksareclusters")
            .is_some();
        if counts_clusters && let Some((place, _)) = module.instructions(&[entry]).next() {
            let what = "in a kernel with `.blocksareclusters`";
            kernel.unmodelled.push(Unmodelled { place, what });
        }
        kernel
    }

    /// The instructions of the kernel and of all that it may call, in order of place.
    pub(crate) fn instructions(&self) -> impl Iterator<Item = (Place, &Instruction)> {
        self.module.instructions(&self.functions)
    }

    /// The first site at `place`, if there is one.
    pub fn site_at(&self, place: Place) -> Option<SiteId> {
        let index = self.sites.partition_point(|site| site.place < place);
        (self.sites.get(index)?.place == place).then_some(SiteId(index as u32))
    }

    /// The `bar.warp.sync` instructions whose mask is not written as every lane.
    pub fn partial_warp_barriers(&self) -> Vec<Place> {
        let is_full = |mask: &Operand| [Operand::int(-1), Operand::int(u32::MAX)].contains(mask);
        let is_partial =
            |i| matches!(sync(i, &self.shape), Some(Sync::Warp { mask }) if !is_full(&mask));
        let partial = self.instructions().filter(|&(_, i)| is_partial(i));
        partial.map(|(place, _)| place).collect()
    }

    /// Whether the instruction at `place` can be a flag that a fence orders by: an atomic, or a
    /// `.volatile` access. One that is proved free of races tells a thread nothing new.
    pub(crate) fn may_be_flag(&self, place: Place, plan: &Plan) -> bool {
        let is_settled =
            |id: SiteId| !self.sites[id.index()].generic && plan.treatment(id) != Treatment::Logged;
        let instruction = self.module.instruction(place);
        let access = instruction.and_then(|instruction| describe(instruction).access());
        access.is_some_and(|access| {
            access.is_atomic()
                || access.is_volatile() && !self.site_at(place).is_some_and(is_settled)
        })
    }

    /// Blocks in a cluster.
    pub fn cluster_size(&self) -> u32 {
        let extents = self.module.function(self.entry).cluster();
        extents.into_iter().fold(1, u32::saturating_mul)
    }

    fn note(
        &mut self,
        place: Place,
        instruction: &Instruction,
        origins: &Origins<'_>,
        generic: Generic,
    ) {
        let mut unmodelled = |what| self.unmodelled.push(Unmodelled { place, what });
        let Observation { event, reaches, .. } = match observe(instruction) {
            Ok(Some(observation)) => observation,
            Ok(None) if calls_unknown(self.module, instruction) => {
                return unmodelled("a call to a function that is not in this module");
            }
            Ok(None) => return,
            Err(what) => return unmodelled(what),
        };
        let earlier = self.sites.len();
        for reach in &reaches {
            let base = reach.address.map(|address| &address.base);
            let origin = base.map_or(Origin::Several, |base| {
                origins.of_address(place.function, base)
            });
            // Any other generic address is valid only if it is a shared one.
            let may_be_elsewhere = matches!(
                event,
                Event::Access { .. } | Event::Atomic(_) | Event::Rows(_)
            );
            match reach.space {
                Some(Space::Shared | Space::SharedCluster) => {}
                Some(_) => continue,
                None if origin != Origin::Elsewhere || !may_be_elsewhere => {}
                None if matches!(base, Some(Base::Symbol(_))) => continue,
                None if generic == Generic::All && reach.size <= MAX_SITE_SIZE => {}
                None => {
                    self.assumed_elsewhere.push(place);
                    continue;
                }
            }
            if reach.size > MAX_SITE_SIZE {
                return unmodelled("a shared-memory access of more than 16 bytes");
            }
            let (symbol, bounds) = match origin {
                Origin::Symbol(index) => (Some(index), self.layout.symbols[index].bytes.clone()),
                Origin::Elsewhere | Origin::Several => (None, 0..self.layout.size),
            };
            self.sites.push(Site {
                place,
                form: form(event),
                writes: reach.writes,
                atomic: reach.atomic,
                size: reach.size,
                generic: reach.space.is_none(),
                symbol,
                bounds,
            });
        }
        let is_remote = (reaches.iter()).any(|reach| reach.space == Some(Space::SharedCluster));
        let is_event = match event {
            Event::Fence(..) | Event::RestrictedProxyFence(_) => {
                return self.note_ordering(place, "a fence");
            }
            Event::Atomic(atomic) if atomic.ordering.acquires() || atomic.ordering.releases() => {
                self.note_ordering(place, "a release or an acquire");
                is_remote
            }
            Event::Tcgen05(Tcgen05Event::Fence { .. }) => {
                self.note_ordering(place, "a fence");
                true
            }
            Event::Access { .. } | Event::Atomic(_) => is_remote,
            Event::Rows(_) => self.sites.len() > earlier,
            Event::Barrier { .. } | Event::WarpSync { .. } => {
                sync(instruction, &self.shape).is_none()
            }
            Event::Tiles { .. }
            | Event::Copy { .. }
            | Event::ProxyFence
            | Event::Collective { .. } => false,
            Event::InitFence
            | Event::ClusterArrive(_)
            | Event::ClusterWait
            | Event::Mbarrier { .. }
            | Event::Commit(_)
            | Event::Wait { .. }
            | Event::Bulk(_)
            | Event::Product { .. }
            | Event::EditMap(_)
            | Event::Fill { .. }
            | Event::Tcgen05(_)
            | Event::PublishMap { .. }
            | Event::Use => true,
        };
        self.events.extend(is_event.then_some((place, event)));
    }

    fn note_ordering(&mut self, place: Place, what: &'static str) {
        self.may_order.get_or_insert(Unmodelled { place, what });
    }
}

/// Whether it calls an external function other than the driver's, which touch no shared memory.
fn calls_unknown(module: &Module, instruction: &Instruction) -> bool {
    let Some(Operand::Symbol(name, _)) = instruction.call().map(|call| call.callee) else {
        return false;
    };
    let is_defined = |id| module.function(id).is_defined;
    !module.find_function(name).is_some_and(is_defined)
        && !matches!(&**name, "vprintf" | "malloc" | "free" | "__assertfail")
        && DeviceFunction::from_symbol(name).is_none()
}

/// What the instruction at `place` means for the order of accesses, if anything.
pub(crate) fn event_at(kernel: &SurveyedKernel<'_>, place: Place) -> Option<Event> {
    Some(observe(kernel.module.instruction(place)?).ok()??.event)
}

/// The form of an event's sites.
fn form(event: Event) -> Form {
    if let Event::Tiles { lanes, .. } = event {
        Form::Matrix { lanes }
    } else if let Event::Copy { .. } = event {
        Form::Copy
    } else if let Event::Access { .. } | Event::Atomic(_) = event {
        Form::Plain
    } else {
        Form::Event
    }
}
