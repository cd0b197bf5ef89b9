//! The intra-warp and inter-warp checks. Every backend's accesses end up here.
//!
//! Two accesses race if they overlap by a byte, come from different threads, at least one writes,
//! they are not both atomic on the same bytes, and no chain of barriers orders them. The check is
//! exact for the execution that it is given: it reports every pair of sites that race there, with
//! every relation between their threads, and no other.
//!
//! [`Checker`] takes blocks that synchronise by barriers alone, an epoch at a time. [`Cluster`]
//! takes any other, an event at a time. Both compare narrow accesses in the same shadow memory.
//!
//! [`global`] checks global memory, between blocks too.
//!
//! This crate knows sites and tables, and nothing of PTX or CUDA.

mod archive;
mod arrivals;
mod block;
mod cell_index;
mod chunks;
mod clocks;
pub mod global;
mod known;
mod lanes;
mod ordered;
mod races;
mod rules;
mod screen;
mod shadow;
mod sieve;
mod tables;

pub use arrivals::{Arrival, Arrivals, Misuse, Misuses};
pub use block::{Block, Checker, Row};
pub use known::Known;
pub use ordered::{
    Breach, Breaches, Cluster, Effect, Executions, Hazard, Hazards, Issue, Mbarrier, Operation,
    Outliving, Sighting, Status, TensorWitness, ThreadState, Threads, Turn, Unit,
};
pub use races::{Cause, Race, Races, Scene, Witness};
pub use rules::{Role, Rules, Site, Value, bytes_per_rank};
pub use tables::{Probe, TableError, TableReader, columns};

const LANES: usize = grace_device::tables::LANES as usize;

/// The lanes of a mask, lowest first.
#[inline]
pub fn lanes(mut mask: u32) -> impl Iterator<Item = usize> + Clone {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % LANES)?;
        mask &= mask - 1;
        Some(lane)
    })
}

#[cfg(test)]
mod tests;
