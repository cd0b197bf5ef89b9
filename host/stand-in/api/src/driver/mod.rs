//! The driver's functions.
//!
//! There is one card. The work of all streams runs on one thread, in the order in which it was
//! given, which is one of the orders that CUDA allows. A function that is not here fails by name.

pub mod card;
pub mod context;
pub mod copy;
pub mod graph;
pub mod kernel;
pub mod launch;
mod link;
pub mod lookup;
pub mod memory;
mod module;
pub mod queue;
pub mod stream;
mod table;
mod tensor;
