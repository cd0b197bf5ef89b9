//! Describes a cluster that hangs.

use grace_ir::Pointer;

use super::cluster::Cluster;
use super::launch::LaunchState;
use super::mbarrier::{Handle, Mbarrier};
use super::paths::Path;
use super::tcgen05::Hold;
use super::warp::Warp;
use crate::lanes::{self, low_bits};
use crate::space::high_word;
use crate::{Hang, Stop, Stuck};

/// What some lanes wait for. The earlier kinds are the likelier to be the cause of the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    /// They poll `size` bytes.
    Poll {
        at: Pointer,
        size: u32,
        is_mbarrier: bool,
    },
    TensorMemory(Hold),
    Loop,
    /// Lanes of `members` have not reached an instruction of this name.
    Collective {
        name: &'static str,
        members: u32,
        missing: u32,
    },
    /// Some lanes of the warp are not at the same barrier.
    Warp {
        barrier: u32,
    },
    /// The counts are of threads, a warp counting as 32.
    Barrier {
        id: u32,
        arrived: u32,
        expected: u32,
    },
    ClusterBarrier,
    Warpgroup,
}

struct Dump<'a> {
    cluster: &'a Cluster,
    launch: &'a LaunchState<'a>,
}

pub fn hang(cluster: &Cluster, launch: &LaunchState) -> Stop {
    let dump = Dump { cluster, launch };
    let (mut rows, mut waits) = (Vec::<Stuck>::new(), Vec::new());
    for block in &cluster.blocks {
        for (index, warp) in block.warps.iter().enumerate() {
            let spinning = match cluster.ready() {
                0 => Vec::new(),
                _ => cluster
                    .watch
                    .describe(block.id.rank as usize * block.warps.len() + index),
            };
            let found = (spinning.into_iter().chain(warp.lanes.describe()))
                .chain(block.barriers.describe(warp));
            let (mut unlisted, mut states) = (warp.lanes.live, Vec::new());
            for (Path { pc, lanes }, wait) in found {
                let place = launch.program.place(pc);
                states.push((lanes & unlisted, Some(place), dump.state(wait)));
                waits.extend((lanes & unlisted != 0).then_some(wait));
                unlisted &= !lanes;
            }
            let existing = low_bits(launch.program.shape.threads() - 32 * index as u32) as u32;
            states.push((existing & !warp.lanes.live, None, "has exited".to_owned()));
            for (lanes, place, state) in merged(states) {
                let row = Stuck {
                    block: block.id.number,
                    warps: vec![index as u32],
                    lanes,
                    place,
                    state,
                    atomics: most(lanes, |lane| warp.activity.atomics[lane].into()),
                    pending_copies: most(lanes, |lane| warp.activity.copies.pending(lane)) as u32,
                };
                fold(&mut rows, row);
            }
        }
    }
    let cause = dump.cause(&waits);
    let polled = waits.iter().filter_map(|wait| match wait {
        Wait::Poll {
            at: Pointer::Shared { offset, .. },
            ..
        } => Some(*offset),
        _ => None,
    });
    Stop::Hang(Hang {
        rows,
        cause,
        polled: polled.collect(),
    })
}

fn most(lanes: u32, count: impl Fn(usize) -> u64) -> u64 {
    lanes::each(lanes).map(count).max().unwrap_or(0)
}

/// Joins the masks of equal states, and orders them by their first lanes.
fn merged<P: PartialEq>(states: Vec<(u32, P, String)>) -> Vec<(u32, P, String)> {
    let mut merged: Vec<(u32, P, String)> = Vec::new();
    for state in states.into_iter().filter(|state| state.0 != 0) {
        let mut known = merged.iter_mut();
        match known.find(|other| other.1 == state.1 && other.2 == state.2) {
            Some(other) => other.0 |= state.0,
            None => merged.push(state),
        }
    }
    merged.sort_by_key(|state| state.0.trailing_zeros());
    merged
}

fn fold(rows: &mut Vec<Stuck>, new: Stuck) {
    let key = |row: &Stuck| (row.block, row.lanes, row.place);
    let is_same = |row: &&mut Stuck| key(row) == key(&new) && row.state == new.state;
    match rows.iter_mut().find(is_same) {
        Some(row) => {
            row.warps.extend(new.warps);
            row.atomics = row.atomics.max(new.atomics);
            row.pending_copies = row.pending_copies.max(new.pending_copies);
        }
        None => rows.push(new),
    }
}

fn name_lanes(lanes: u32) -> String {
    match lanes.count_ones() {
        1 => format!("lane {}", lanes::first(lanes)),
        _ => format!("lanes {lanes:#010x}"),
    }
}

impl Dump<'_> {
    fn state(&self, wait: Wait) -> String {
        match wait {
            Wait::Poll {
                at,
                is_mbarrier: true,
                ..
            } if let Some(state) = self.mbarrier(at) => format!(
                "waits for the phase of parity {} of the mbarrier at {}, which lacks {} of {} arrivals and {} bytes",
                u32::from(state.parity),
                self.name(at),
                state.pending,
                state.expected,
                state.bytes,
            ),
            Wait::Poll { at, size, .. } => match self.value(at, size) {
                Some(value) => format!("spins on {}, which holds {value}", self.name(at)),
                None => format!("spins on {}", self.name(at)),
            },
            Wait::TensorMemory(hold) => {
                let [state, _] = hold.describe();
                state
            }
            Wait::Loop => "repeats a loop for ever".to_owned(),
            Wait::Collective {
                name,
                members,
                missing,
            } => {
                format!(
                    "waits for {} to reach a {name} with the mask {members:#010x}",
                    name_lanes(missing)
                )
            }
            Wait::Warp { barrier } => {
                format!("waits at barrier {barrier} for the rest of its warp")
            }
            Wait::Barrier {
                id,
                arrived,
                expected,
            } => {
                format!("waits at barrier {id}, where {arrived} of {expected} threads have arrived")
            }
            Wait::Warpgroup => "waits for the rest of its warpgroup".to_owned(),
            Wait::ClusterBarrier => {
                let count = |mask: fn(&Warp) -> u32| {
                    self.cluster
                        .warps()
                        .map(|warp| mask(warp).count_ones())
                        .sum::<u32>()
                };
                let arrived = count(|warp| warp.lanes.live & warp.lanes.cluster_barrier.arrived);
                let live = count(|warp| warp.lanes.live);
                format!(
                    "waits at the cluster's barrier, where {arrived} of {live} threads have arrived"
                )
            }
        }
    }

    fn cause(&self, waits: &[Wait]) -> String {
        let unlikeliness = |wait: &&Wait| match **wait {
            Wait::TensorMemory(Hold::Columns { .. } | Hold::Lanes) => -1,
            Wait::Poll { .. } => 0,
            Wait::Loop | Wait::TensorMemory(_) => 1,
            Wait::Collective { .. } => 2,
            Wait::Warp { .. } => 3,
            Wait::Barrier { id: 1.., .. } => 4,
            Wait::Barrier { .. } | Wait::ClusterBarrier | Wait::Warpgroup => 5,
        };
        let threads = self.launch.program.shape.warps() * 32;
        let likeliest = waits.iter().min_by_key(unlikeliness);
        match *likeliest.unwrap_or(&Wait::Loop) {
            Wait::Poll {
                at,
                is_mbarrier: true,
                ..
            } if let Some(state) = self.mbarrier(at) => mbarrier_cause(&self.name(at), state),
            Wait::Poll {
                at: at @ Pointer::Other(_),
                ..
            } if self.launch.grid.has_unstarted() => format!(
                "threads wait for {} to change, and the grid has more blocks than can be resident at once",
                self.name(at)
            ),
            Wait::Poll { at, .. } => format!(
                "threads wait for {} to change, and no thread is left to change it",
                self.name(at)
            ),
            Wait::TensorMemory(hold) => {
                let [_, cause] = hold.describe();
                cause
            }
            Wait::Loop => "nothing that a loop's exit depends on changes any more".to_owned(),
            Wait::Collective { name, missing, .. } => {
                format!(
                    "the mask of a {name} has {}, which will not reach it",
                    name_lanes(missing)
                )
            }
            Wait::Warp { barrier } => format!("only some lanes of a warp reach barrier {barrier}"),
            Wait::Barrier { id, expected, .. } if expected > threads => {
                format!("barrier {id} expects {expected} threads, and the block has {threads}")
            }
            Wait::Barrier {
                id,
                arrived,
                expected,
            } => {
                let other = waits.iter().find_map(|wait| match *wait {
                    Wait::Barrier { id: other, .. } if other != id => {
                        Some(format!("barrier {other}"))
                    }
                    Wait::ClusterBarrier => Some("the cluster's barrier".to_owned()),
                    _ => None,
                });
                let others = other.map_or(String::new(), |at| format!("; others wait at {at}"));
                format!(
                    "barrier {id} expects {expected} threads, and only {arrived} come to it{others}"
                )
            }
            Wait::Warpgroup => "only part of a warpgroup reaches `wgmma.commit_group`".to_owned(),
            Wait::ClusterBarrier => {
                "some threads of the cluster never arrive at its barrier".to_owned()
            }
        }
    }

    fn name(&self, at: Pointer) -> String {
        match at {
            Pointer::Shared { offset, .. } if self.cluster.blocks.len() == 1 => {
                format!("shared offset {offset}")
            }
            Pointer::Shared { rank, offset } => format!("shared offset {offset} of rank {rank}"),
            Pointer::Other(address) => format!("global address {address:#x}"),
        }
    }

    fn mbarrier(&self, at: Pointer) -> Option<Mbarrier> {
        let Pointer::Shared { rank, offset } = at else {
            return None;
        };
        let word = self.launch.program.shared_start(rank) + offset as usize / 4;
        let shared = &self.cluster.state.shared;
        (word + 1 < shared.len()).then(|| Handle(word).get(shared))
    }

    fn value(&self, at: Pointer, size: u32) -> Option<u64> {
        let (mut bytes, size) = ([0; 8], size.min(8) as usize);
        match at {
            Pointer::Shared { rank, offset } => {
                let shared = &self.cluster.state.shared[self.launch.program.shared_start(rank)..];
                let found = bytemuck::cast_slice(shared)
                    .get(offset as usize..)?
                    .get(..size)?;
                bytes[..size].copy_from_slice(found);
            }
            Pointer::Other(address) => {
                let segment = self.launch.segment(high_word(address));
                let offset = address as u32 as usize;
                (offset + size <= segment.len as usize)
                    .then(|| segment.read(offset, &mut bytes[..size]))?;
            }
        }
        Some(u64::from_le_bytes(bytes))
    }
}

fn mbarrier_cause(at: &str, state: Mbarrier) -> String {
    let (pending, expected, bytes) = (state.pending, state.expected, state.bytes);
    let problem = match bytes {
        _ if expected == 0 => "was never initialised".to_owned(),
        _ if pending > expected => format!("got more arrivals than the {expected} that it expects"),
        1.. if pending == 0 => format!("expects {bytes} more bytes than are copied"),
        ..=-1 => format!("got {} more bytes than it was told to expect", -bytes),
        _ if pending == expected => {
            "gets no arrival in this phase, which may be the wrong one to wait for".to_owned()
        }
        _ => format!(
            "expects {expected} arrivals, and only {} are made",
            expected - pending
        ),
    };
    format!("the mbarrier at {at} {problem}")
}
