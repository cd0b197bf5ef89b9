//! `ldmatrix`, `stmatrix`, `wmma` and `wgmma`.

use super::modifiers::{Modifiers, Read};
use crate::{
    Description, Fragment, Group, Matrix, Packing, Queue, Role, TileElement, Tiles, Unknown,
};

/// The M, N and K of a modifier such as `m16n8k16`.
pub fn matrix_shape(modifier: &str) -> Option<[u32; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let size = |text: &str| text.parse().ok().filter(|size| (4..=256).contains(size));
    Some([size(m)?, size(n)?, size(k)?])
}

pub(super) fn tiles(writes: bool, modifiers: &mut Modifiers<'_>) -> Read<Matrix> {
    use TileElement::{Byte, Half, Packed};
    let shapes = [
        ("m8n8", [8, 8]),
        ("m8n16", [8, 16]),
        ("m16n8", [16, 8]),
        ("m16n16", [16, 16]),
    ];
    let (shape, transposes) = (modifiers.choose(&shapes), modifiers.take("trans"));
    let element = match modifiers.take("b8x16") {
        true => modifiers.take_with(Packing::from_name).map(Packed),
        false => modifiers.choose(&[("b16", Half), ("b8", Byte)]),
    };
    let (element, per_matrix) = match (shape, element, writes, transposes) {
        (Some([8, 8]), Some(element @ Half), ..)
        | (Some([8, 16]), Some(element @ Packed(_)), false, false)
        | (Some([16, 8]), Some(element @ Byte), true, true) => (element, 1),
        (Some([16, 16]), Some(element @ (Byte | Packed(_))), false, true) => (element, 2),
        _ => return Err(Unknown::FORM),
    };
    let counts = [("x1", 1), ("x2", 2), ("x4", 4)];
    let count = per_matrix * modifiers.one_of(&counts, "needs one of .x1, .x2, .x4")?;
    if count > 4 {
        return Err(Unknown::Malformed("has more rows than a warp has lanes"));
    }
    Ok(Matrix::Tiles(Tiles {
        writes,
        space: modifiers.space(),
        count,
        transposes,
        element,
    }))
}

pub(super) fn wmma(modifiers: &mut Modifiers<'_>) -> Read<Matrix> {
    if modifiers.take("mma") {
        return Ok(Matrix::MultiplyFragments);
    }
    let directions = [("load", false), ("store", true)];

    let layouts = [("row", true), ("col", false)];
    let ty = modifiers.types().next_back();
    Ok(Matrix::Fragment(Fragment {
        writes: modifiers.one_of(&directions, "needs one of .load, .store")?,
        space: modifiers.space(),
        role: modifiers.require(Role::from_name, "needs one of .a, .b, .c, .d")?,
        by_rows: modifiers.one_of(&layouts, "needs one of .row, .col")?,
        shape: modifiers.require(matrix_shape, "lacks a shape")?,
        ty,
        bits: match ty {
            Some(ty) => ty.bytes() * 8,
            None if modifiers.has("b1") => 1,
            None if modifiers.has("s4") || modifiers.has("u4") => 4,
            None => return Err(Unknown::FORM),
        },
    }))
}

pub(super) fn wgmma(modifiers: &mut Modifiers<'_>) -> Read<Description<'static>> {
    if modifiers.take("mma_async") {
        return Ok(Description::Matrix(Matrix::Product {
            is_sparse: modifiers.take("sp"),
            shape: modifiers.require(matrix_shape, "lacks a shape")?,
            factor: modifiers.types().nth(1),
        }));
    }
    if modifiers.take("fence") {
        return Ok(Description::Matrix(Matrix::ProductFence));
    }
    let group = modifiers
        .take_with(Group::from_name)
        .filter(|&g| g != Group::WaitAll);
    let group = group.ok_or(Unknown::Malformed("needs one of .fence, .wait_group"))?;
    Ok(Description::Group(Queue::Products, group))
}
