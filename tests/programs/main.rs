//! Whole programs, checked with no GPU.
#![cfg(checks_programs)]

mod card;
mod kernels;
mod options;
mod process;
mod proofs;
mod running_code;
mod schedules;
mod support;
mod threads;
