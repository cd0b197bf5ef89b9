//! Runs a decoded kernel: a grid of clusters, of blocks, of warps, of lanes.

pub mod access;
pub mod atomic;
mod barrier;
mod block;
mod call;
mod cluster;
mod collective;
mod context;
pub mod copy;
mod delayed;
pub mod device_runtime;
mod dump;
mod grid;
pub mod heap;
mod launch;
mod load;
pub mod matrix;
pub mod mbarrier;
mod pace;
mod paths;
mod printf;
pub mod resolve;
mod show;
mod store;
pub mod surface;
pub mod system;
pub mod texture;
pub mod transfer;
mod warp;
mod watch;
mod worker;

pub use barrier::{Arrival, Barrier, Tally};
pub use collective::{Collective, Exchange, Fold, Shuffle, Vote};
pub use context::{Context, Halt};
pub use launch::{Outcome, run};
