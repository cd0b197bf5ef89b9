//! Global memory, streams, and values that were never written.
#![cfg(checks_programs)]

#[path = "../programs/labelled.rs"]
mod labelled;
#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/support.rs"]
mod support;

mod global;
mod streams;
mod undefined;
