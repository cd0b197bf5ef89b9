//! Follows undefined values from where they are read to where they are used.
//!
//! Memory has a [bit for each byte](bitmap), which says whether it is undefined. Loads and stores
//! test and clear those bits for a whole warp at once. A register that gets an undefined value is
//! [marked](marks), bit by bit, with the read that it comes from. Only while a warp has a mark does
//! each of its instructions apply its [rule](rule), which moves marks from sources to results and
//! reports the uses.
//!
//! Where it is not exact it errs in two ways. Arithmetic spreads an undefined bit further than it
//! must, as `x - x` does. Memory that the host can write directly, and local memory that was never
//! written, count as defined.

mod access;
mod atomic;
pub(crate) mod bitmap;
mod calls;
mod collective;
mod copies;
mod detour;
mod factors;
mod follow;
pub(crate) mod formula;
pub(crate) mod marks;
pub(crate) mod math_library;
pub(crate) mod matrix;
mod memory;
mod padding;
pub(crate) mod rule;
mod spans;
mod tensor_memory;
mod tensor_product;
mod textures;
pub(crate) mod tiles;
mod uses;
mod warpwide;

pub(crate) use memory::ClusterShadow;
pub(crate) use tensor_product::TensorProductRun;
pub(crate) use uses::Uses;
pub use uses::{Sink, UndefinedSource, UndefinedUse, Visit};
