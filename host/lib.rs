//! Finds shared-memory data races in GPU kernels.

pub use grace_engine::*;

/// The PTX of the built-in examples.
pub const EXAMPLES_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/examples.ptx"));
