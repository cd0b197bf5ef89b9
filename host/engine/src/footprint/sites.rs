//! Groups a kernel's accesses of global memory as a report tells them apart.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::OnceLock;

use grace_emulate::{Choices, Program};
use grace_ir::{AsyncCopy, Cache, Description, Fence, Ordering, Scope, Semantics, describe};
use grace_ptx::Instruction;
use grace_report::{Access, Op, Space};
use rustc_hash::FxHashMap;

use crate::places::Source;
use crate::subject::Subject;

/// The instructions of one line and call path that take the same part in the memory model. In a
/// kernel that polls, each column and each atomic has its own, since one line may hold a poll, a
/// ticket, and accesses on both sides of them.
pub struct GlobalSite {
    /// The same for the same line of the same kernel, in every class of its launches.
    pub id: u64,
    /// A read by one of them, with no bytes yet. It is atomic if it is so for the whole device.
    pub access: Access,
    /// Whether it is volatile, or atomic for the host too.
    pub reaches_host: bool,
    /// Whether it is an `ld.global.nc`, which `ptxas` may move to before any wait.
    pub is_read_only: bool,
    /// See [`GlobalSites::choices_by`].
    choices: OnceLock<Choices>,
}

/// Those of one kernel, and how it may synchronise with other work.
#[derive(Default)]
pub struct GlobalSites {
    /// Each of them.
    pub all: Vec<GlobalSite>,
    /// The site of each of [`Program::memory_instructions`].
    pub(super) of_instruction: Vec<u32>,
    /// Whether a fence or an atomic of the kernel's releases to other blocks.
    pub releases: bool,
    /// Whether one acquires from them.
    pub acquires: bool,
}

/// What tells sites of one line apart: whether it is atomic, reaches the host and is read-only.
fn traits(instruction: &Instruction) -> [bool; 3] {
    let description = describe(instruction);
    if let Description::Access(access) = description {
        let (is_atomic, reaches_host) = match access.semantics {
            Semantics::Weak => (false, false),
            Semantics::Volatile => (true, true),
            Semantics::Atomic(_, scope) => (scope >= Scope::Device, scope == Scope::System),
        };
        return [is_atomic, reaches_host, access.cache == Cache::ReadOnly];
    }
    let reduces =
        matches!(description, Description::Copy(AsyncCopy::Bulk(copy)) if copy.update.is_some());
    [reduces, false, false]
}

/// The ordering and the scope of a fence or an atomic access.
fn ordering(instruction: &Instruction) -> Option<(Ordering, Scope)> {
    let description = describe(instruction);
    if let Description::Fence(Fence::Memory(ordering, scope)) = description {
        return Some((ordering, scope));
    }
    let Description::Access(access) = description else {
        return None;
    };
    match access.semantics {
        Semantics::Atomic(ordering, scope) => Some((ordering, scope)),
        Semantics::Weak | Semantics::Volatile => None,
    }
}

impl GlobalSites {
    /// Those of `program`, which is the subject's kernel as it was decoded.
    pub fn new(subject: &Subject, program: &Program) -> Self {
        let (mut sites, mut known) = (Self::default(), FxHashMap::default());
        let polls = program.choices().polls_global && program.choices().by_flags;
        for &place in program.memory_instructions() {
            let instruction = subject.code.module.instruction(place);
            let traits = instruction.map(traits).unwrap_or_default();
            let source = Source::of(subject, instruction);
            let lines = std::iter::once(&source.at).chain(&source.stack);
            let columns = Vec::from_iter(lines.clone().filter(|_| polls).map(|at| at.column));
            let mut hasher = DefaultHasher::new();
            lines.for_each(|at| (&at.file, at.line).hash(&mut hasher));
            (&subject.code.kernel().name, traits).hash(&mut hasher);
            let (id, [atomic, reaches_host, is_read_only]) = (hasher.finish(), traits);
            let index = *known
                .entry((id, columns, (polls && atomic).then_some(place)))
                .or_insert_with(|| {
                    sites.all.push(GlobalSite {
                        id,
                        access: Access {
                            atomic,
                            space: Some(Space::Global),
                            ..source.visited(subject, Op::Read, 0, 0)
                        },
                        reaches_host,
                        is_read_only,
                        choices: OnceLock::new(),
                    });
                    sites.all.len() as u32 - 1
                });
            sites.of_instruction.push(index);
        }
        let functions = subject.functions().into_iter();
        let instructions = functions.flat_map(|function| function.instructions());
        for (ordering, scope) in instructions.filter_map(|(_, it)| ordering(it)) {
            sites.releases |= ordering.releases() && scope >= Scope::Device;
            sites.acquires |= ordering.acquires() && scope >= Scope::Device;
        }
        sites
    }

    /// What the values that a site of `program` reads may decide: a path, or an address.
    pub fn choices_by(&self, program: &Program, site: usize) -> Choices {
        *self.all[site].choices.get_or_init(|| {
            let mut all = Choices::default();
            let places = std::iter::zip(program.memory_instructions(), &self.of_instruction);
            for (&place, _) in places.filter(|&(_, &own)| own as usize == site) {
                let choices = program.choices_by(place);
                all.by_flags |= choices.by_flags;
                all.by_any_address |= choices.by_any_address;
            }
            all
        })
    }
}
