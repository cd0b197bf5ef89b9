//! Table layouts, the logging runtime and an API for kernel authors.
//!
//! On the host this crate holds the table layouts alone. Built for `nvptx64-nvidia-cuda` it adds the
//! authors' API and, with the feature `runtime`, the runtime.
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(asm_experimental_arch, link_llvm_intrinsics, stdarch_nvptx),
    allow(internal_features)
)]

#[cfg(target_arch = "nvptx64")]
mod api;
#[cfg(not(target_arch = "nvptx64"))]
pub mod host;
#[cfg(all(target_arch = "nvptx64", feature = "runtime"))]
pub mod runtime;
pub mod tables;

#[cfg(target_arch = "nvptx64")]
pub use api::{atomic, float, shared, thread, warp};
