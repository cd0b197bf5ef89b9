//! `ldmatrix`, `stmatrix`, `wmma` and `wgmma`.

use super::modifiers::{Modifiers, Read};
use crate::{Description, Fragment, Group, Matrix, Queue, Role, Tiles, Unknown};

/// The M, N and K of a modifier such as `m16n8k16`.
pub fn matrix_shape(modifier: &str) -> Option<[u32; 3]> {
    let (m, rest) = modifier.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    let size = |text: &str| text.parse().ok().filter(|size| (4..=256).contains(size));
    Some([size(m)?, size(n)?, size(k)?])
}

pub(super) fn tiles(writes: bool, modifiers: &mut Modifiers<'_>) -> Read<Matrix> {
    if !modifiers.take("m8n8") || !modifiers.take("b16") {
        return Err(Unknown::FORM);
    }
    let counts = [("x1", 1), ("x2", 2), ("x4", 4)];
    Ok(Matrix::Tiles(Tiles {
        writes,
        space: modifiers.space(),
        count: modifiers.one_of(&counts, "needs one of .x1, .x2, .x4")?,
        transposes: modifiers.take("trans"),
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
    if modifiers.has("sp") {
        return Err(Unknown::Unmodelled("a sparse matrix product"));
    }
    if modifiers.take("mma_async") {
        return Ok(Description::Matrix(Matrix::Product {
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
