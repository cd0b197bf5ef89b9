//! The driver's functions.
//!
//! There is one card. The work of all streams runs on one thread, in the order in which it was
//! given, which is one of the orders that CUDA allows. Only work that waits for a value or behind a
//! delayed host function is overtaken. A function that is not here fails by name.

mod advice;
pub mod array;
mod capture;
pub mod card;
pub mod catch_up;
pub mod context;
pub mod copy;
mod device_runtime;
pub mod event;
pub mod graph;
mod host_view;
pub mod kernel;
pub mod launch;
mod layout;
mod link;
pub mod lookup;
mod mapping;
pub mod memory;
mod module;
mod occupancy;
mod peer;
mod pool;
mod queries;
pub mod queue;
pub mod step;
pub mod stream;
mod table;
mod tensor;
pub mod texel;
pub mod texture;
mod values;
mod volume;
