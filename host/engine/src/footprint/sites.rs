//! Groups a kernel's accesses of global memory as a report tells them apart.

use std::hash::{DefaultHasher, Hash, Hasher};

use grace_emulate::Program;
use grace_ir::{AsyncCopy, Cache, Description, Fence, Ordering, Scope, Semantics, describe};
use grace_ptx::Instruction;
use grace_report::{Access, Op, Space};
use rustc_hash::FxHashMap;

use crate::places::Source;
use crate::subject::Subject;

/// The instructions of one line and call path that take the same part in the memory model.
pub struct GlobalSite {
    /// The same for the same line of the same kernel, in every class of its launches.
    pub id: u64,
    /// A read by one of them, with no bytes yet. It is atomic if it is so for the whole device.
    pub access: Access,
    /// Whether it is volatile, or atomic for the host too.
    pub reaches_host: bool,
    /// Whether it is an `ld.global.nc`, which `ptxas` may move to before any wait.
    pub is_read_only: bool,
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
    /// Whether one releases to the host.
    pub releases_to_host: bool,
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
        for &place in program.memory_instructions() {
            let instruction = subject.code.module.instruction(place);
            let traits = instruction.map(traits).unwrap_or_default();
            let source = Source::of(subject, instruction);
            let lines = std::iter::once(&source.at).chain(&source.stack);
            let mut hasher = DefaultHasher::new();
            lines.for_each(|at| (&at.file, at.line).hash(&mut hasher));
            (&subject.code.kernel().name, traits).hash(&mut hasher);
            let (id, [atomic, reaches_host, is_read_only]) = (hasher.finish(), traits);
            let index = *known.entry(id).or_insert_with(|| {
                sites.all.push(GlobalSite {
                    id,
                    access: Access {
                        atomic,
                        space: Some(Space::Global),
                        ..source.visited(subject, Op::Read, 0, 0)
                    },
                    reaches_host,
                    is_read_only,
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
            sites.releases_to_host |= ordering.releases() && scope == Scope::System;
        }
        sites
    }
}
