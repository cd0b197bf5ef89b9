//! CUDA C++ programs as people build them, and the parts of the runtime that they use.
#![cfg(checks_programs)]

#[path = "../programs/labelled.rs"]
mod labelled;
#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/support.rs"]
mod support;

mod builds;
mod graphs;
mod kernels;
mod libraries;
mod origin;
mod textures;
