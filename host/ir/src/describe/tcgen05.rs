//! `tcgen05`.

use super::modifiers::{Modifiers, Read};
use crate::{
    AccessShape, CtaGroup, Packing, ProductKind, Tcgen05, TensorAccess, TensorCopy, TensorProduct,
    Unknown, WarpMulticast,
};

pub(super) fn tcgen05(modifiers: &mut Modifiers<'_>) -> Read<Tcgen05> {
    let Some(&name) = modifiers.rest().first() else {
        return Err(Unknown::Malformed("names no operation"));
    };
    modifiers.take(name);
    let group = modifiers.require(CtaGroup::from_name, "needs .cta_group::1 or .cta_group::2");
    Ok(match name {
        "alloc" => Tcgen05::Allocate {
            group: group?,
            space: modifiers.space(),
        },
        "dealloc" => Tcgen05::Free(group?),
        "relinquish_alloc_permit" => Tcgen05::Relinquish,
        "ld" | "st" => Tcgen05::Access(access(name == "st", modifiers)?),
        "wait::ld" | "wait::st" => Tcgen05::Wait {
            for_stores: name == "wait::st",
        },
        "cp" => Tcgen05::Copy(copy(group?, modifiers)?),
        "shift" => Tcgen05::Shift(group?),
        "mma" => Tcgen05::Product(product(group?, modifiers)?),
        "commit" if modifiers.take("mbarrier::arrive::one") => Tcgen05::Commit {
            space: modifiers.space(),
            is_multicast: modifiers.take("multicast::cluster"),
        },
        "fence::before_thread_sync" => Tcgen05::Fence { is_before: true },
        "fence::after_thread_sync" => Tcgen05::Fence { is_before: false },
        _ => return Err(Unknown::FORM),
    })
}

fn access(writes: bool, modifiers: &mut Modifiers<'_>) -> Read<TensorAccess> {
    let repeats = |part: &str| {
        let count: u32 = part.strip_prefix('x')?.parse().ok()?;
        (count.is_power_of_two() && count <= 128).then_some(count)
    };
    Ok(TensorAccess {
        writes,
        shape: modifiers.require(AccessShape::from_name, "lacks a shape")?,
        repeats: modifiers.require(repeats, "needs one of .x1 to .x128")?,
        packs: modifiers.take(if writes { "unpack::16b" } else { "pack::16b" }),
        reduces: !writes && modifiers.take("red"),
    })
}

fn copy(group: CtaGroup, modifiers: &mut Modifiers<'_>) -> Read<TensorCopy> {
    let shapes = [
        ("128x256b", (128, 32)),
        ("128x128b", (128, 16)),
        ("64x128b", (64, 16)),
        ("32x128b", (32, 16)),
        ("4x256b", (4, 32)),
    ];
    let (rows, row_bytes) = modifiers.one_of(&shapes, "lacks a shape")?;
    let multicast = modifiers.take_with(WarpMulticast::from_name);
    let fits = match multicast {
        Some(WarpMulticast::All) => rows == 32,
        Some(WarpMulticast::Alternate | WarpMulticast::Neighbours) => rows == 64,
        None => !matches!(rows, 32 | 64),
    };
    if !fits {
        return Err(Unknown::Malformed("has a shape that its warps do not fit"));
    }
    modifiers.take("b8x16");
    Ok(TensorCopy {
        group,
        rows,
        row_bytes,
        multicast,
        source: modifiers.take_with(Packing::from_name),
    })
}

fn product(group: CtaGroup, modifiers: &mut Modifiers<'_>) -> Read<TensorProduct> {
    let kind = modifiers.require(ProductKind::from_name, "lacks a kind")?;
    let per_32_elements = match kind {
        ProductKind::F16 | ProductKind::Tf32 | ProductKind::F8F6F4 | ProductKind::I8 => 0,
        ProductKind::MxF8F6F4 => 1,
        ProductKind::MxF4 | ProductKind::MxF4NvF4 => 2,
    };
    let scales = modifiers.choose(&[
        ("scale_vec::1X", 1),
        ("scale_vec::2X", 2),
        ("scale_vec::4X", 4),
        ("block16", 4),
        ("block32", per_32_elements),
    ]);
    if per_32_elements == 0 && scales.is_some() {
        return Err(Unknown::FORM);
    }
    modifiers.take("block_scale");
    // A collector only saves reading a factor again, and the factor must stay as it is in any case.
    modifiers.take_with(|part| part.starts_with("collector::").then_some(()));
    Ok(TensorProduct {
        group,
        kind,
        is_sparse: modifiers.take("sp"),
        is_weight_stationary: modifiers.take("ws"),
        scales: scales.unwrap_or(per_32_elements),
        shifts_a: modifiers.take("ashift"),
    })
}
