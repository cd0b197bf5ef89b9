//! Example kernels, each with a racy twin, seeded inputs and a reference on the CPU.
//!
//! Built for the GPU, this crate is the kernels, which `build.rs` compiles to PTX. Built for the
//! host, it is their catalogue.
#![cfg_attr(
    target_arch = "nvptx64",
    no_std,
    feature(abi_ptx, asm_experimental_arch),
    // Nearly every line of a kernel is unsafe; each states what it needs under `# Safety`.
    allow(unsafe_op_in_unsafe_fn)
)]

#[cfg(target_arch = "nvptx64")]
mod api_test;
#[path = "co-clustering/mod.rs"]
mod co_clustering;
#[path = "em-clustering/mod.rs"]
mod em_clustering;
mod histogram;
mod matmul;
mod reduction;
mod scan;
mod transpose;

#[cfg(not(target_arch = "nvptx64"))]
mod catalogue;
#[cfg(not(target_arch = "nvptx64"))]
pub use catalogue::{Case, Example, Size, all, find, source};
