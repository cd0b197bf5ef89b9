//! The documented functions of NVIDIA's driver and runtime, on an emulated GPU.
//!
//! Each is exported as `grace_driver_NAME` or `grace_runtime_NAME`, and the launcher's facades give
//! them NVIDIA's names. Nothing here knows whether hooks lie above it, or whether kernels are
//! checked: that is up to the [`Embedder`].
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's names and signatures.
#![allow(non_snake_case, clippy::too_many_arguments)]

#[macro_use]
extern crate grace_process;

use grace_process::{abi, error, image, order, pages, pointer, threads};

mod driver;
mod embedder;
mod runtime;

pub use driver::{Kernel, Launch, finish, own_stream};
pub use embedder::{Embedder, Execution, Refuser, embed};
