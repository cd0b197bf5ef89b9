//! The documented functions of NVIDIA's driver and runtime, on an emulated GPU.
//!
//! Each is exported as `grace_driver_NAME` or `grace_runtime_NAME`, and the launcher's facades give
//! them NVIDIA's names. Nothing here knows whether hooks lie above it, or whether kernels are
//! checked: that is up to the [`Embedder`].
//!
//! To cover another function, define it with `export!` in the file for its kind of object. Work
//! that a stream or a graph does is a variant of `Step`.
//!
//! # Locks
//!
//! A thread takes them in this order, and at most one from each row.
//!
//! | Lock | Held while |
//! |---|---|
//! | An executable graph's turn | Its steps are queued. Only launches of that graph wait for it, as CUDA orders them. |
//! | The card's memory | A kernel runs or bytes are copied (shared); a buffer is added or removed (exclusive) |
//! | The captures, an executable's plan, a module's kernels, the primary context's users | They are read or changed |
//! | All graphs and their nodes | They are read or changed |
//! | The work that calls have left behind | It is read or changed |
//! | Tables of handles, allocations, the arena's layout, pools, ranges, the queue, events, unasked streams, printed text, unloaded variables, the runtime's registry, the streams' clocks | One of them is read or changed |
//!
//! Under the last four rows nothing compiles, waits for a kernel or calls the embedder. No `Drop`
//! does so either. A module is parsed and assembled once, and only calls that need it wait for that.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]
// The functions keep NVIDIA's names and signatures.
#![allow(non_snake_case, clippy::too_many_arguments)]

mod driver;
mod embedder;
pub mod library;
pub mod order;
mod runtime;

pub use driver::catch_up::{HostRun, catch_up_now, foreseen_runs, has_always_caught_up};
pub use driver::kernel::{LoadedKernel, QueuedLaunch};
pub use driver::memory::{
    Allocation, Kind as AllocationKind, allocation_at, guardable_addresses, has_guardable,
    is_own_memory,
};
pub use driver::queue::{Lane, finish, is_awaited, recover};
pub use driver::stream::own_stream;
pub use embedder::{Embedder, Execution, Refuser, embed};
pub use runtime::architecture::suitable_architecture;
