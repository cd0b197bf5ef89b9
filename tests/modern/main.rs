//! Kernels for today's cards: pipelines, tensor cores and tensor memory.
#![cfg(checks_programs)]

#[path = "../programs/labelled.rs"]
mod labelled;
#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/support.rs"]
mod support;

mod blackwell;
mod pipelines;
