//! Loads, stores, atomics and asynchronous copies.

use grace_ptx::Opcode;

use super::modifiers::{Modifiers, Read};
use crate::{
    Access, AccessKind, AsyncCopy, BulkCopy, Cache, Completion, CtaGroup, Description, Group, Hint,
    Ordering, Queue, Scope, Semantics, TensorMode, Unknown,
};

pub(super) fn access(name: &str, opcode: &Opcode, modifiers: &mut Modifiers<'_>) -> Read<Access> {
    let kind = match name {
        "st" => AccessKind::Store,
        "atom" => AccessKind::Atom(modifiers.update()?),
        "red" => AccessKind::Red(modifiers.update()?),
        _ => AccessKind::Load,
    };
    let implied = matches!(name, "atom" | "red").then_some(Ordering::Relaxed);
    let space = modifiers.space();
    let is_volatile = modifiers.choose(&[("weak", false), ("volatile", true), ("mmio", true)]);
    let semantics = match modifiers.ordering().or(implied) {
        Some(ordering) => Semantics::Atomic(ordering, modifiers.scope().unwrap_or(Scope::Device)),
        None if is_volatile == Some(true) => Semantics::Volatile,
        None => Semantics::Weak,
    };
    let cache = modifiers.choose(&[("nc", Cache::ReadOnly), ("cv", Cache::Refetch)]);
    Ok(Access {
        kind,
        space,
        semantics,
        cache: cache.unwrap_or(Cache::Coherent),
        ty: modifiers.types().next_back(),
        vector: opcode.vector(),
    })
}

pub(super) fn async_store(
    name: &str,
    opcode: &Opcode,
    modifiers: &mut Modifiers<'_>,
) -> Read<AsyncCopy> {
    if modifiers.take_with(Completion::from_name) != Some(Completion::Mbarrier) {
        return Err(Unknown::FORM);
    }
    // With an mbarrier these have one possible value each, so they say nothing.
    let _ = (modifiers.take("weak"), modifiers.take("relaxed"));
    modifiers.take("cluster");
    Ok(AsyncCopy::Store {
        space: modifiers.space(),
        update: (name == "red").then(|| modifiers.update()).transpose()?,
        bytes: (modifiers.types().next_back()).map(|ty| ty.bytes() * opcode.vector()),
    })
}

/// `clusterlaunchcontrol.try_cancel`
pub(super) fn cancel(modifiers: &mut Modifiers<'_>) -> Read<AsyncCopy> {
    let completion = modifiers.take_with(Completion::from_name);
    if !modifiers.take("async") || completion != Some(Completion::Mbarrier) {
        return Err(Unknown::FORM);
    }
    Ok(AsyncCopy::Cancel {
        space: modifiers.space(),
        is_multicast: modifiers.take("multicast::cluster::all"),
    })
}

/// `cp`
pub(super) fn copy(modifiers: &mut Modifiers<'_>) -> Read<Description<'static>> {
    modifiers.take("async");
    let is_bulk = modifiers.take("bulk");
    if let Some(group) = modifiers.take_with(Group::from_name) {
        let queue = if is_bulk { Queue::Bulk } else { Queue::Copies };
        return Ok(Description::Group(queue, group));
    }
    if modifiers.take("prefetch") {
        return Ok(Description::Hint(Hint::Prefetch));
    }
    Ok(Description::Copy(if is_bulk {
        AsyncCopy::Bulk(bulk(modifiers)?)
    } else if modifiers.take("mbarrier") {
        modifiers.take("arrive");
        AsyncCopy::Arrive {
            space: modifiers.space(),
            counts: modifiers.take("noinc"),
        }
    } else {
        AsyncCopy::Small {
            to: modifiers.space(),
            from: modifiers.space(),
            has_policy: modifiers.has("L2::cache_hint"),
        }
    }))
}

fn bulk(modifiers: &mut Modifiers<'_>) -> Read<BulkCopy> {
    let mode = modifiers.choose(&[
        ("tile::gather4", TensorMode::FourRows),
        ("tile::scatter4", TensorMode::FourRows),
        ("im2col", TensorMode::Im2col),
        ("im2col_no_offs", TensorMode::Im2col),
    ]);
    let is_other_mode = |part: &&str| {
        part.starts_with("im2col") || part.starts_with("tile::") || *part == "cp_mask"
    };
    if modifiers.rest().iter().any(is_other_mode) {
        return Err(Unknown::Unmodelled(
            "a bulk copy with a mask, or in a wide im2col mode",
        ));
    }
    let completion = modifiers.take_with(Completion::from_name);
    let reduces = modifiers.take("reduce");
    Ok(BulkCopy {
        update: reduces.then(|| modifiers.update()).transpose()?,
        to: modifiers.space().ok_or(Unknown::FORM)?,
        from: modifiers.space().ok_or(Unknown::FORM)?,
        is_tensor: modifiers.take("tensor"),
        completion: completion.ok_or(Unknown::FORM)?,
        is_multicast: modifiers.take("multicast::cluster"),
        group: (modifiers.take_with(CtaGroup::from_name)).unwrap_or(CtaGroup::One),
        mode: mode.unwrap_or(TensorMode::Tile),
    })
}
