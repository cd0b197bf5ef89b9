//! Whole matrices, as tensor cores take them.
//!
//! An operand is gathered from registers or shared memory into a [`Packed`] matrix, decoded into a
//! [`Tile`] of `f64`, multiplied, and rounded once. Each sum runs along K in order, so results are
//! the same with any vector unit. Tensor cores keep fewer bits, in an order that is not documented,
//! so their last bits can differ.

mod descriptor;
mod packed;
mod product;
mod scalar;
mod sparse;

pub use descriptor::Descriptor;
pub use packed::{Packed, widen};
pub use product::Tile;
pub use scalar::Scalar;

/// Room for one product, which is used again so that none allocates.
#[derive(Default)]
pub struct Scratch {
    pub packed: Packed,
    pub a: Tile,
    pub b: Tile,
    pub sums: Tile,
}
