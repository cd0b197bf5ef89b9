//! The library that a checked program loads on a GPU. `grace-emulated` puts it over the stand-in.
//!
//! | Module | What it is |
//! |---|---|
//! | `hooks` | Stands between the program and a driver, and launches instrumented kernels |
//! | `system` | Replaces `dlsym` and `_exit` |
//! | `monitor` | Chooses the launches to check, and keeps the process's journal |
//!
//! Invariant: a launch that succeeds is either checked, left out by the user's filter, or named in
//! the journal as unchecked.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's names and signatures.
#![allow(non_snake_case, clippy::too_many_arguments)]
#![allow(missing_docs)]

#[macro_use]
extern crate grace_process;

use grace_process::{abi, error, image, order, pages, pointer, threads};

pub mod export;
mod hooks;
pub mod monitor;
pub mod originals;
pub mod real;
pub mod recent;
pub mod system;
