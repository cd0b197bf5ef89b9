//! The opcodes of instructions that passes derive from others.

use grace_ptx::{Opcode, Type};

use crate::{Access, Scope, Semantics};

/// The same barrier, for a warp that may not be converged.
pub fn unaligned(barrier: &Opcode) -> Opcode {
    let kept = (barrier.modifiers()).filter(|&modifier| modifier != "aligned" && modifier != "cta");
    join(["barrier"].into_iter().chain(kept))
}

/// The same floating-point operation, with its default rounding written out.
pub fn rounded(operation: &Opcode) -> Opcode {
    join(
        [operation.name(), "rn"]
            .into_iter()
            .chain(operation.modifiers()),
    )
}

/// The same load, of `count` elements of type `ty`, which are fewer bytes than before.
pub fn narrowed(load: &Opcode, count: usize, ty: Type) -> Opcode {
    // Only loads of 32 bytes may name an eviction priority for L2.
    let is_kept = |modifier: &&str| {
        !matches!(*modifier, "v2" | "v4" | "v8")
            && !modifier.starts_with("L2::evict")
            && Type::from_name(modifier).is_none()
    };
    let vector = format!("v{count}");
    let kept = [load.name()]
        .into_iter()
        .chain(load.modifiers().filter(is_kept));
    join(
        kept.chain((count > 1).then_some(&*vector))
            .chain([ty.name()]),
    )
}

/// A load of a `ty` that acquires, in the space and at the scope of `access`.
pub fn acquiring(access: Access, ty: Type) -> Opcode {
    let scope = match access.semantics {
        Semantics::Atomic(_, Scope::Block) => "cta",
        Semantics::Atomic(_, Scope::Cluster) => "cluster",
        Semantics::Atomic(_, Scope::Device) | Semantics::Volatile | Semantics::Weak => "gpu",
        Semantics::Atomic(_, Scope::System) => "sys",
    };
    let space = access.space.map(|space| space.name());
    join(
        ["ld", "acquire", scope]
            .into_iter()
            .chain(space)
            .chain([ty.name()]),
    )
}

fn join<'a>(parts: impl Iterator<Item = &'a str>) -> Opcode {
    Opcode::new(&Vec::from_iter(parts).join("."))
}
