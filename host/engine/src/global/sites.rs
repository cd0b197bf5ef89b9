//! What each of a kernel's memory instructions is to the check of global memory.

use grace_check::global::{Agent, Atomicity, Rules, Site};
use grace_emulate::Program;
use grace_ir::{
    AccessKind, AsyncCopy, Cache, Completion, Dataflow, Description, Fence, Operation, Operator,
    Ordering, Scope, Semantics, SurfaceAction, Texture, Update, describe,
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
    pub(super) has_flags: bool,
    pub orders_grid: bool,
    /// Whether a thread reads global memory as it would a flag, by an atomic or a volatile load.
    pub polls: bool,
}

impl GlobalSites {
    pub fn of(subject: &Subject, program: &Program) -> Self {
        let module = &*subject.code.module;
        let (mut all, mut sites, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        let (mut uses, mut origins) = (FxHashSet::default(), FxHashMap::default());
        let (mut flags, mut polls, mut used) = (Vec::new(), false, FxHashMap::default());
        for &place in program.memory_instructions() {
            let instruction = module.instruction(place).expect("it was decoded");
            let description = describe(instruction);
            let (mut site, mut about) = (checked_site(description), about(place, description));
            if instruction.is_fetch {
                (site, about.is_checked) = (None, false);
            }
            if let Some(site) = &mut site {
                if site.atomic.is_some() {
                    let used = used
                        .entry(place.function)
                        .or_insert_with(|| used_registers(module.function(place.function)));
                    site.observes = grace_ir::written(instruction)
                        .iter()
                        .any(|reg| used.contains(reg));
                }
                let origins = origins
                    .entry(place.function)
                    .or_insert_with(|| Origins::of(module, place.function, &mut sources));
                let operand = global_operand(instruction, description);
                let origin = operand.map(|operand| origins.of_memory(operand, &mut sources));
                uses.insert((origin.unwrap_or(Origin::UNKNOWN), *site));
                polls |= site.atomic.is_some() && about.observes;
            }
            let is_flag = description
                .access()
                .is_some_and(|a| a.semantics != Semantics::Weak);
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
            orders_grid: polls && orders_within(Scope::Device),
            rules: Rules {
                sites: sites.into(),
                has_narrow_scopes: orders.iter().any(|&(_, scope)| scope < Scope::Device),
                has_acquires: flags.iter().any(|flag| flag.order.0.acquires()),
                has_stores: flags.iter().any(|flag| !flag.observes && !flag.updates),
                ..Rules::default()
            },
            all,
            sources,
            uses: uses.into_iter().collect(),
            polls,
        }
    }

    /// Whether a site is a load whose value is what a `cas` compares with, as at the head of a loop
    /// that builds an atomic from `cas`.
    pub fn seeds_cas(&self, subject: &Subject, site: u32) -> bool {
        let place = self.all[site as usize].place;
        let function = subject.code.module.function(place.function);
        let load = function.instruction(place.statement);
        let load = load.filter(|load| describe(load).is_load());
        load.is_some_and(|load| reaches_comparison(function, grace_ir::written(load)))
    }
}

fn used_registers(function: &Function) -> FxHashSet<Reg> {
    let mut used = FxHashSet::default();
    for (_, instruction) in function.instructions() {
        for operand in instruction.sources() {
            operand.visit_registers(&mut |reg| _ = used.insert(reg));
        }
    }
    used
}

/// Whether one of these registers, or a copy of it, is what a `cas` compares with.
fn reaches_comparison(function: &Function, mut copies: Vec<Reg>) -> bool {
    let mut next = 0;
    while let Some(&reg) = copies.get(next) {
        next += 1;
        for (_, instruction) in function.instructions() {
            let kind = describe(instruction).access().map(|access| access.kind);
            let compared = instruction.operands.get(2);
            if kind == Some(AccessKind::Atom(Update::CompareAndSwap)) {
                if compared == Some(&Operand::Reg(reg)) {
                    return true;
                }
            } else if instruction.sources() == [Operand::Reg(reg)]
                && Operation::of(instruction).is_some_and(|it| it.operator == Operator::Mov)
            {
                let new = grace_ir::written(instruction).into_iter();
                copies.extend(Vec::from_iter(new.filter(|reg| !copies.contains(reg))));
            }
        }
    }
    false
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
        updates: matches!(kind, Some(AccessKind::Atom(_) | AccessKind::Red(_))),
    }
}
