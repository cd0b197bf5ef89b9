//! The definition of a race, written out plainly: a vector clock for each thread, and all pairs.

use std::collections::BTreeMap;

use super::trace::{Event, THREADS, Trace};
use crate::lanes;

/// For each pair of sites: whether it races within a warp, between warps, and harmfully.
pub type Verdicts = BTreeMap<(u32, u32), [bool; 3]>;

type Clock = [u32; THREADS as usize];

struct Access {
    event: usize,
    site: u32,
    thread: usize,
    start: u32,
    bytes: [u8; 16],
    clock: Clock,
}

pub fn races(trace: &Trace) -> Verdicts {
    let accesses = accesses(trace);
    let mut verdicts = Verdicts::new();
    for (index, b) in accesses.iter().enumerate() {
        for a in &accesses[..index] {
            let (site_a, site_b) = (trace.sites[a.site as usize], trace.sites[b.site as usize]);
            let mut overlap =
                a.start.max(b.start)..(a.start + site_a.size).min(b.start + site_b.size);
            let same_bytes = (a.start, site_a.size) == (b.start, site_b.size);
            let same_warp = a.thread / 32 == b.thread / 32;
            let ordered = a.clock[a.thread] <= b.clock[a.thread];
            let exempt = site_a.atomic && site_b.atomic && same_bytes;
            if a.thread == b.thread
                || ordered
                || overlap.is_empty()
                || exempt
                || !(site_a.writes || site_b.writes)
            {
                continue;
            }
            if trace.lockstep && same_warp && a.event != b.event {
                continue;
            }
            let differ = overlap
                .any(|at| a.bytes[(at - a.start) as usize] != b.bytes[(at - b.start) as usize]);
            let verdict = verdicts
                .entry((a.site.min(b.site), a.site.max(b.site)))
                .or_default();
            verdict[usize::from(!same_warp)] = true;
            verdict[2] |= differ || !site_a.stores() || !site_b.stores();
        }
    }
    verdicts
}

fn accesses(trace: &Trace) -> Vec<Access> {
    let mut clocks: Vec<Clock> = (0..THREADS as usize)
        .map(|t| std::array::from_fn(|u| u32::from(t == u)))
        .collect();
    let mut live = vec![true; THREADS as usize];
    let threads = |warp: u32, mask: u32| lanes(mask).map(move |lane| warp as usize * 32 + lane);
    let mut accesses = Vec::new();
    for (event, step) in trace.events.iter().enumerate() {
        let participants: Vec<usize> = match *step {
            Event::Access {
                site,
                warp,
                lanes,
                seed,
            } => {
                for thread in threads(warp, lanes) {
                    let (start, words) = trace.operands(site, seed, thread % 32);
                    let (bytes, clock) = (bytemuck::cast(words), clocks[thread]);
                    accesses.push(Access {
                        event,
                        site,
                        thread,
                        start,
                        bytes,
                        clock,
                    });
                }
                continue;
            }
            Event::Exit { warp, lanes } => {
                threads(warp, lanes).for_each(|thread| live[thread] = false);
                continue;
            }
            Event::WarpSync { warp, lanes } => threads(warp, lanes).collect(),
            // In lock-step a warp arrives as a whole, if any of it is left.
            Event::Barrier => (0..live.len())
                .filter(|&t| {
                    live[t]
                        || (trace.lockstep && live.chunks(32).nth(t / 32).unwrap().contains(&true))
                })
                .collect(),
        };
        let joined: Clock = std::array::from_fn(|u| {
            participants
                .iter()
                .map(|&t| clocks[t][u])
                .max()
                .unwrap_or(0)
        });
        for &thread in &participants {
            clocks[thread] = joined;
            clocks[thread][thread] += 1;
        }
    }
    accesses
}
