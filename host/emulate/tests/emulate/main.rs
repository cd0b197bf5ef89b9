//! Runs kernels on the emulator.

mod arithmetic;
mod calls;
mod clusters;
mod compiled;
mod copies;
mod corpus;
mod garbled;
mod hangs;
mod hostile;
mod matrices;
mod memory;
mod overruns;
mod scheduling;
mod support;
mod tracing;
mod undefined;
mod undefined_bits;
mod undefined_matrices;
mod undefined_spans;
