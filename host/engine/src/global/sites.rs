//! What each of a kernel's memory instructions is to the check of global memory.

use grace_check::global::{Agent, Atomicity, Reading, Rules, Site};
use grace_emulate::Program;
use grace_ir::{
    AccessKind, AsyncCopy, Cache, Completion, Dataflow, Description, Fence, Ordering, Scope,
    Semantics, SurfaceAction, Texture, describe,
};
use grace_ptx::{Function, Instruction, Operand, Place, Reg, Space, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::origins::{Origin, Origins, Source};
use crate::subject::Subject;

/// How a `.volatile` access orders, and among whom it is atomic.
const VOLATILE: (Ordering, Scope) = (Ordering::Relaxed, Scope::System);

/// One of [`Program::memory_instructions`].
#[derive(Clone, Copy)]
pub(crate) struct GlobalSite {
    pub place: Place,
    /// Whether what it does to global memory is checked.
    pub(super) is_checked: bool,
    pub is_volatile: bool,
    pub is_texture: bool,
    /// How it orders, as a flag or an mbarrier's operation.
    pub(super) order: (Ordering, Scope),
    /// Whether it gives its thread what a flag holds, as `red` does not.
    pub(super) observes: bool,
    /// What that is worth.
    pub(super) reading: Reading,
    /// Whether it modifies what it reads.
    pub(super) updates: bool,
}

/// A kernel's sites, and what they can do together.
pub(crate) struct GlobalSites {
    pub all: Vec<GlobalSite>,
    /// What of the checker's rules does not depend on the launch.
    pub rules: Rules,
    pub(super) sources: Vec<Source>,
    /// Each kind of site, with each origin that its addresses have.
    pub(super) uses: Vec<(Origin, Site)>,
    /// Whether any may write global memory.
    pub(super) writes: bool,
    pub(super) has_bulk_copies: bool,
    /// Whether a flag can order threads, and whether it can order those of different clusters.
    pub has_flags: bool,
    pub orders_grid: bool,
    /// Whether a thread uses what an atomic or a volatile load finds in global memory.
    pub polls: bool,
    /// Whether one of those changes nothing, so that the thread may be waiting.
    pub(super) may_wait: bool,
}

impl GlobalSites {
    pub fn of(subject: &Subject, program: &Program) -> Self {
        let module = &*subject.code.module;
        let (mut all, mut sites, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        let (mut uses, mut origins) = (FxHashSet::default(), FxHashMap::default());
        let (mut flags, mut used) = (Vec::new(), FxHashMap::default());
        let (mut reads_flags, mut may_wait, mut has_narrow_stores) = (false, false, false);
        for &place in program.memory_instructions() {
            let instruction = module.instruction(place).expect("it was decoded");
            let description = describe(instruction);
            let (mut site, mut about) = (checked_site(description), about(place, description));
            if instruction.is_fetch {
                (site, about.is_checked) = (None, false);
            }
            let is_flag = description
                .access()
                .is_some_and(|a| a.semantics != Semantics::Weak);
            if is_flag {
                let used = used
                    .entry(place.function)
                    .or_insert_with(|| used_registers(module.function(place.function)));
                about.reading = reading(instruction, used);
            }
            if let Some(site) = &mut site {
                site.observes = site.atomic.is_some() && about.reading != Reading::Unused;
                let origins = origins
                    .entry(place.function)
                    .or_insert_with(|| Origins::of(module, place.function, &mut sources));
                let operand = global_operand(instruction, description);
                let origin = operand.map(|operand| origins.of_memory(operand, &mut sources));
                uses.insert((origin.unwrap_or(Origin::UNKNOWN), *site));
                reads_flags |= site.atomic.is_some() && about.observes;
                may_wait |= about.reading == Reading::Poll;
                let ty = description.access().and_then(|access| access.ty);
                has_narrow_stores |= site.has_values && ty.is_none_or(|ty| ty.bytes() < 4);
            }
            flags.extend(is_flag.then_some(about));
            sites.push(site.unwrap_or_default());
            all.push(about);
        }
        let mut orders = Vec::from_iter(flags.iter().map(|flag| flag.order));
        for function in subject.functions() {
            for (_, instruction) in function.instructions() {
                if let Description::Fence(Fence::Memory(ordering, scope)) = describe(instruction) {
                    orders.push((ordering, scope));
                }
            }
        }
        let orders_within = |least: Scope| {
            let any = |test: fn(Ordering) -> bool| {
                (orders.iter()).any(|&(ordering, scope)| test(ordering) && scope >= least)
            };
            flags.iter().any(|flag| flag.observes)
                && any(Ordering::releases)
                && any(Ordering::acquires)
        };
        Self {
            writes: sites.iter().any(|site| site.writes),
            has_bulk_copies: sites.iter().any(Site::is_bulk),
            has_flags: orders_within(Scope::Block),
            polls: sites.iter().any(|site| site.observes),
            orders_grid: reads_flags && orders_within(Scope::Device),
            rules: Rules {
                sites: sites.into(),
                has_narrow_scopes: orders.iter().any(|&(_, scope)| scope < Scope::Device),
                has_acquires: flags.iter().any(|flag| flag.order.0.acquires()),
                has_stores: flags.iter().any(|flag| !flag.observes && !flag.updates),
                has_narrow_stores,
                ..Rules::default()
            },
            all,
            sources,
            uses: uses.into_iter().collect(),
            may_wait,
        }
    }
}

/// What a volatile or atomic instruction tells its thread, in a function that reads the `used` registers.
fn reading(instruction: &Instruction, used: &FxHashSet<Reg>) -> Reading {
    if !(grace_ir::written(instruction).iter()).any(|reg| used.contains(reg)) {
        Reading::Unused
    } else if grace_ir::only_reads(instruction) {
        Reading::Poll
    } else {
        Reading::Ticket
    }
}

fn used_registers(function: &Function) -> FxHashSet<Reg> {
    let mut used = FxHashSet::from_iter(function.returns.iter().filter_map(|it| it.register));
    for (_, instruction) in function.instructions() {
        for operand in instruction.sources() {
            operand.visit_registers(&mut |reg| _ = used.insert(reg));
        }
    }
    used
}

fn may_be_global(space: Option<Space>) -> bool {
    matches!(space, None | Some(Space::Global))
}

/// The operand by which an instruction may reach global memory. A texture's tells nothing.
fn global_operand<'i>(
    instruction: &'i Instruction,
    description: Description<'_>,
) -> Option<&'i Operand> {
    let is_memory =
        |operand: &&Operand| matches!(operand, Operand::Address(_) | Operand::Indexed(_));
    let mut operands = instruction.operands.iter().filter(is_memory);
    let position = description
        .footprints()
        .position(|at| at.space == Some(Space::Global));
    (operands.nth(position.unwrap_or(0)))
        .filter(|_| !matches!(description, Description::Texture(_)))
}

/// An instruction as the checker sees it, if it may access global memory.
fn checked_site(description: Description<'_>) -> Option<Site> {
    let plain = |writes| Site {
        writes,
        has_values: writes,
        ..Site::default()
    };
    let reduction = Some(Atomicity {
        scope: Scope::Device,
        bytes: None,
    });
    if let Description::Access(access) = description {
        let scope = match access.semantics {
            Semantics::Weak => None,
            Semantics::Volatile => Some(VOLATILE.1),
            Semantics::Atomic(_, scope) => Some(scope),
        };
        // The halves of a pair are atomic each on its own, so a scalar atomic may share one.
        let ty = (access.ty).filter(|ty| !matches!(ty, Type::F16x2 | Type::Bf16x2));
        let bytes = ty.map(|ty| ty.bytes());
        may_be_global(access.space).then_some(Site {
            has_values: access.kind == AccessKind::Store && !access.is_atomic(),
            is_incoherent: access.cache == Cache::ReadOnly,
            atomic: scope.map(|scope| Atomicity { scope, bytes }),
            ..plain(access.writes())
        })
    } else if let Description::Copy(AsyncCopy::Small { .. }) = description {
        Some(Site {
            agent: Agent::Copies,
            ..plain(false)
        })
    } else if let Description::Copy(AsyncCopy::Bulk(bulk)) = description {
        [bulk.to, bulk.from]
            .contains(&Space::Global)
            .then_some(Site {
                writes: bulk.to == Space::Global,
                atomic: bulk.update.and(reduction),
                agent: match bulk.completion {
                    Completion::Group => Agent::BulkGroups,
                    Completion::Mbarrier => Agent::BulkSignals,
                },
                ..Site::default()
            })
    } else if let Description::Texture(Texture::Surface(access)) = description {
        let updates = matches!(access.action, SurfaceAction::Reduce(_));
        Some(Site {
            has_values: access.action == SurfaceAction::Store,
            atomic: reduction.filter(|_| updates),
            ..plain(access.action != SurfaceAction::Load)
        })
    } else if let Description::Texture(_) = description {
        Some(Site {
            is_incoherent: true,
            ..plain(false)
        })
    } else if matches!(
        description,
        Description::Matrix(_) | Description::TensorMap(_)
    ) {
        let at = description
            .footprints()
            .find(|at| may_be_global(at.space))?;
        Some(plain(at.writes))
    } else {
        None
    }
}

fn about(place: Place, description: Description<'_>) -> GlobalSite {
    let access = description.access();
    let kind = access.map(|access| access.kind);
    let order = match (description, access.map(|access| access.semantics)) {
        (Description::Mbarrier(mbarrier), _) => (mbarrier.ordering, mbarrier.scope),
        (_, Some(Semantics::Atomic(ordering, scope))) => (ordering, scope),
        (_, Some(Semantics::Volatile | Semantics::Weak) | None) => VOLATILE,
    };
    GlobalSite {
        place,
        is_checked: checked_site(description).is_some(),
        is_volatile: access.is_some_and(|access| access.is_volatile()),
        is_texture: matches!(description, Description::Texture(_)),
        order,
        observes: matches!(kind, Some(AccessKind::Load | AccessKind::Atom(_))),
        reading: Reading::Unused,
        updates: matches!(kind, Some(AccessKind::Atom(_) | AccessKind::Red(_))),
    }
}
