//! Whole programs, checked with no GPU.
#![cfg(checks_programs)]

mod card;
#[path = "../hardware/install.rs"]
mod install;
mod kernels;
mod options;
mod process;
mod proofs;
mod running_code;
mod schedules;
mod support;
mod threads;
