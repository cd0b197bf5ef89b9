//! The library that a checked program loads.
//!
//! | Module | What it is |
//! |---|---|
//! | `hooks` | Stands between the program and a driver, and launches instrumented twins |
//! | `driver`, `runtime` | Stand in for NVIDIA's libraries, on the emulator |
//! | `system` | Replaces `dlsym` and `_exit` |
//! | `monitor` | Chooses the launches to check, and keeps the process's journal |
//!
//! Invariant: a launch that succeeds is either checked, left out by the user's filter, or named in
//! the journal as unchecked.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's names and signatures.
#![allow(non_snake_case, clippy::too_many_arguments)]

#[macro_use]
mod export;

mod abi;
mod driver;
mod error;
mod hooks;
mod image;
mod monitor;
mod order;
mod pages;
mod pointer;
mod real;
mod recent;
mod runtime;
mod system;
mod threads;
