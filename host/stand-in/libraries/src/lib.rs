//! The documented functions of cuBLAS, cuBLASLt and cuRAND, computed on the host.
//!
//! A call checks its arguments, and puts its work on the stand-in's queue, where it runs in stream
//! order or is captured into a graph. The work reaches the card's memory only through
//! `matrix::View`, which checks bounds. No kernel runs, so there is nothing here to race.
//!
//! Each function is exported as `grace_cublas_NAME` or `grace_curand_NAME`, and the launcher's
//! facades give them NVIDIA's names. To cover another, add it to its library's `functions.rs`.
//!
//! | Modules | Job |
//! |---|---|
//! | `blas`, `lt`, `rand` | The three libraries |
//! | `export`, `constants`, `error` | The C boundary |
//! | `arguments`, `handles` | What programs pass |
//! | `number`, `dense`, `matrix` | Elements; matrices on the host; matrices on the card |
//! | `work` | Queues a computation |
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's signatures.
#![allow(clippy::too_many_arguments)]

#[macro_use]
mod export;

mod arguments;
mod blas;
mod constants;
mod dense;
mod error;
mod handles;
mod lt;
mod matrix;
mod number;
mod rand;
mod work;

pub use constants::CONSTANTS;
pub use export::{Family, Member};
pub use lt::Heuristic;

/// The signatures of the functions that return a status. A test holds them against the headers.
pub const FAMILIES: [&[Family]; 3] = [blas::FAMILIES, lt::FAMILIES, rand::FAMILIES];
