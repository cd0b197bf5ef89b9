//! A stand-in for the documented part of NVIDIA's driver, on the emulator.
//!
//! It plays one sm_90 card. The work of all streams runs on one thread, in the order in which it
//! was given, which is one of the orders that CUDA allows. A function that is not here fails by
//! name.

mod card;
mod context;
mod copy;
mod graph;
mod kernel;
mod launch;
mod lookup;
mod memory;
mod module;
mod queue;
mod stream;
mod table;
mod tensor;

pub use card::*;
pub use context::*;
pub use copy::*;
pub use graph::*;
pub use kernel::{Kernel, Launch};
pub use launch::*;
pub use lookup::*;
pub use memory::*;
pub use module::*;
pub use queue::{HostFunction, finish};
pub use stream::*;
