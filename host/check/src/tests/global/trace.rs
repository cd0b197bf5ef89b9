//! Random executions of a small grid, and a way to give them to the checker.

use std::sync::atomic::AtomicU32;

use fastrand::Rng;
use grace_model::{Ordering, Queue, Scope};

use crate::global::{
    Agent, Atomicity, Checker, Flags, Races, Reading, Row, Rules, Shadow, Site, Span,
};
use crate::lanes;

/// Two warps, of which the second is short.
pub const THREADS: u32 = 36;
pub const BASE: u64 = 1 << 40;
/// Three lines.
const BYTES: u32 = 1536;

/// A site, with what the checker is not told of it.
#[derive(Clone, Copy, Debug)]
pub struct Instruction {
    pub site: Site,
    pub size: u32,
    /// How it orders, if it is atomic.
    pub ordering: Ordering,
    pub updates: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "most steps are accesses")]
pub enum Step {
    Access {
        site: u32,
        offsets: [u32; 32],
        values: [u32; 32],
    },
    /// The first of the lanes copies so many bytes from or to an offset.
    Range {
        site: u32,
        offset: u32,
        len: u32,
    },
    WarpBarrier,
    /// All of the warp's block meet.
    BlockBarrier,
    /// The warp arrives at a barrier at which the block's other warp waits.
    HandOver,
    ClusterBarrier,
    Fence(Ordering, Scope),
    ProxyFence,
    Commit,
    Wait(u32),
    Exit,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub cluster: u64,
    pub warp: u32,
    pub lanes: u32,
    pub step: Step,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub rules: Rules,
    pub instructions: Vec<Instruction>,
    pub events: Vec<Event>,
    /// The shadow is packed after each so many events.
    pub packs_every: usize,
    /// The checker is told of a grid that is larger by so many bits, which leaves cells less room.
    pub idle_bits: u32,
}

/// What kind of execution to make.
#[derive(Clone, Copy)]
pub struct Mix {
    /// Whether there are flags that order clusters.
    pub has_flags: bool,
    /// Whether few sites access the same words again and again, so that runs overflow.
    pub is_crowded: bool,
}

/// What the accesses of one execution are like.
#[derive(Clone, Copy)]
struct Style {
    /// How many bytes or elements they start in.
    window: u32,
    /// The least size of an element.
    least_size: u32,
    /// Whether lanes mostly go anywhere in the window, so that lines get tables.
    is_scattered: bool,
    stored: Stored,
}

/// What stores write.
#[derive(Clone, Copy, PartialEq)]
enum Stored {
    Anything,
    /// Nearly always what follows from the address, so that most races between them are harmless.
    ByAddress,
    /// Nearly always the site's own constant.
    BySite,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

const SCOPES: [Scope; 5] = [
    Scope::Block,
    Scope::Cluster,
    Scope::Device,
    Scope::Device,
    Scope::System,
];
/// The first sites, if there are flags: a load, a store and an update, relaxed and then not.
const FLAG_SITES: usize = 6;

fn instruction(rng: &mut Rng, index: usize, mix: Mix, style: Style) -> Instruction {
    let is_flag = mix.has_flags && index < FLAG_SITES;
    let (size, kind) = (pick(rng, &[1, 2, 4, 4, 4, 4, 8, 16]), rng.u32(..12));
    // A write with no value would make every race of the stores around it harmful.
    let kind = match style.stored {
        Stored::Anything => kind,
        Stored::ByAddress | Stored::BySite => kind.max(2),
    };
    let (writes, updates) = match is_flag {
        true => (!index.is_multiple_of(3), index % 3 == 2),
        false => (rng.u32(..3) == 0, true),
    };
    let size = if is_flag {
        4
    } else {
        size.max(style.least_size)
    };
    let atomic = (is_flag || kind == 0 && !mix.has_flags).then(|| Atomicity {
        scope: pick(rng, &SCOPES),
        bytes: Some(size),
    });
    let is_copy = kind == 1 && !is_flag;
    Instruction {
        site: Site {
            writes,
            has_values: writes && atomic.is_none() && !is_copy,
            is_incoherent: kind == 2 && !writes && !is_flag && !mix.has_flags,
            atomic,
            observes: false,
            agent: if is_copy {
                Agent::BulkGroups
            } else {
                Agent::Thread
            },
        },
        size,
        ordering: match index {
            3 if is_flag => Ordering::Acquire,
            4 if is_flag => Ordering::Release,
            5 if is_flag => Ordering::AcqRel,
            _ => Ordering::Relaxed,
        },
        updates,
    }
}

fn access(rng: &mut Rng, site: u32, instruction: &Instruction, style: Style) -> Step {
    let (size, window) = (instruction.size, style.window);
    if instruction.site.agent != Agent::Thread {
        let (offset, len) = (480 + rng.u32(..window), 1 + rng.u32(..60));
        return Step::Range { site, offset, len };
    }
    let (start, room) = (480 / size + rng.u32(..window.div_ceil(size)), BYTES / size);
    let (pattern, value) = (rng.u32(..8), 0x0101_0101 * rng.u32(..2));
    let pattern = if style.is_scattered && rng.u32(..4) != 0 {
        4
    } else {
        pattern
    };
    let offsets: [u32; 32] = std::array::from_fn(|lane| {
        let lane = lane as u32;
        let index = match pattern {
            0 => 0,
            1 => lane / 16,
            2 => 31 - lane,
            3 => 3 * lane,
            4 => rng.u32(..window),
            5 => 2 * (31 - lane),
            _ => lane,
        };
        (start + index) % room * size
    });
    let is_uniform = rng.u32(..8) != 0;
    let flaw = u32::from(rng.u32(..16) == 0) << (8 * rng.u32(..4));
    let values = offsets.map(|offset| match style.stored {
        Stored::Anything if is_uniform => value,
        Stored::Anything => rng.u32(..2),
        Stored::ByAddress => (0x0101_0101 * (offset / 16)) ^ flaw,
        Stored::BySite => (0x0101_0101 * (site % 3 / 2)) ^ flaw,
    });
    Step::Access {
        site,
        offsets,
        values,
    }
}

impl Trace {
    pub fn random(seed: u64, mix: Mix) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let flags = if mix.has_flags { FLAG_SITES } else { 0 };
        let data = if mix.is_crowded { 6 } else { 24 };
        let style = Style {
            window: pick(rng, &[4, 16, 200]),
            least_size: pick(rng, &[1, 1, 4]),
            is_scattered: rng.u32(..4) == 0,
            stored: pick(
                rng,
                &[
                    Stored::Anything,
                    Stored::Anything,
                    Stored::ByAddress,
                    Stored::BySite,
                ],
            ),
        };
        let instructions =
            Vec::from_iter((0..flags + data).map(|at| instruction(rng, at, mix, style)));
        let rules = Rules {
            sites: instructions.iter().map(|it| it.site).collect(),
            threads: THREADS,
            blocks: pick(rng, &[1, 1, 2]),
            clusters: pick(rng, &[1, 2, 2, 3, 10]),
            orders_clusters: mix.has_flags,
            has_narrow_scopes: true,
            has_acquires: true,
            has_stores: true,
            has_narrow_stores: (instructions.iter()).any(|it| it.site.has_values && it.size < 4),
            ..Rules::default()
        };
        let length = if mix.is_crowded { 400 } else { 70 };
        let mut live = vec![[u32::MAX, 0xF]; (rules.clusters * u64::from(rules.blocks)) as usize];
        // Long chains of order need few threads that each do much.
        let (is_narrow, barriers) = (rng.bool(), pick(rng, &[2, 10, 30]));
        let (mut events, mut at) = (Vec::new(), (0, 0, 1));
        for index in 0..length {
            if index == 0 || rng.u32(..3) == 0 {
                let (few, some) = (1 << rng.u32(..2), rng.u32(..));
                let lanes = pick(rng, &[1, 1, few, 3, 0xFF00, some, u32::MAX]);
                let lanes = if is_narrow { few } else { lanes };
                at = (
                    rng.u64(..rules.clusters),
                    rng.u32(..2 * rules.blocks),
                    lanes,
                );
            }
            let (cluster, warp, lanes) = at;
            let block = &mut live[(cluster * u64::from(rules.blocks)) as usize + warp as usize / 2];
            let lanes = lanes & block[warp as usize % 2];
            // Where there is a crowd, most sites come late or seldom, so that one miss shows.
            let known = if mix.is_crowded && index < length - 12 {
                2
            } else {
                data
            };
            let step = match rng.u32(..100) {
                _ if lanes == 0 => continue,
                roll if roll < barriers => match rng.u32(..6) {
                    0 | 1 => Step::WarpBarrier,
                    2 => Step::HandOver,
                    3 => Step::ClusterBarrier,
                    _ => Step::BlockBarrier,
                },
                30..=32 => Step::Commit,
                33..=35 => Step::Wait(rng.u32(..2)),
                // The last lane of each warp stays, so that every warp comes to the barriers.
                36 if lanes & 0x8000_0008 == 0 => {
                    block[warp as usize % 2] &= !lanes;
                    Step::Exit
                }
                37..=39 => Step::ProxyFence,
                40..=52 if mix.has_flags => {
                    let orderings = [
                        Ordering::AcqRel,
                        Ordering::SeqCst,
                        Ordering::Acquire,
                        Ordering::Release,
                    ];
                    Step::Fence(pick(rng, &orderings), pick(rng, &SCOPES))
                }
                53..=80 if mix.has_flags => {
                    let (first, spread) = (rng.u32(..2), rng.u32(..2));
                    Step::Access {
                        site: rng.u32(..FLAG_SITES as u32),
                        offsets: std::array::from_fn(|lane| 4 * (first + spread * lane as u32)),
                        values: [0; 32],
                    }
                }
                _ => {
                    let site = flags + rng.usize(..known);
                    access(rng, site as u32, &instructions[site], style)
                }
            };
            events.push(Event {
                cluster,
                warp,
                lanes,
                step,
            });
        }
        Self {
            rules,
            instructions,
            events,
            packs_every: pick(rng, &[1, 7, usize::MAX]),
            idle_bits: pick(rng, &[0, 0, 0, 38, 44]),
        }
    }

    /// What the checker finds, with a checker for each cluster.
    pub fn check(&self) -> Races {
        let shadow = Shadow::new(Rules {
            clusters: self.rules.clusters << self.idle_bits,
            ..self.rules.clone()
        });
        let memory = Vec::from_iter((0..BYTES / 4).map(|_| AtomicU32::new(0)));
        let mut checkers = Vec::from_iter((0..self.rules.clusters).map(|number| {
            let mut checker = Checker::new(&shadow);
            checker.begin(number);
            checker
        }));
        let mut gone = vec![[0; 4]; checkers.len()];
        for (count, event) in (1_usize..).zip(&self.events) {
            let cluster = event.cluster as usize;
            self.give(event, &mut checkers[cluster], &mut gone[cluster], &memory);
            if count.is_multiple_of(self.packs_every) {
                shadow.pack();
            }
        }
        let mut races = Races::default();
        checkers
            .iter()
            .for_each(|checker| races.merge(&checker.races));
        races
    }

    fn give(
        &self,
        event: &Event,
        checker: &mut Checker,
        gone: &mut [u32; 4],
        memory: &[AtomicU32],
    ) {
        let Event {
            warp,
            lanes: present,
            ..
        } = *event;
        let threads = &mut checker.threads;
        match event.step {
            Step::Access {
                site,
                ref offsets,
                ref values,
            } => {
                let it = &self.instructions[site as usize];
                let words = vec![values; it.size.div_ceil(4) as usize];
                let (lanes, base, size, words) = (present, BASE, it.size, &words[..]);
                checker.access(&Row {
                    site,
                    warp,
                    lanes,
                    base,
                    offsets,
                    size,
                    words,
                    memory,
                });
                if let Some(atomic) = it.site.atomic.filter(|_| self.rules.orders_clusters) {
                    checker.threads.use_flags(&Flags {
                        warp,
                        readers: if it.updates || !it.site.writes {
                            lanes
                        } else {
                            0
                        },
                        reading: Reading::Poll,
                        moments: None,
                        writers: if it.site.writes { lanes } else { 0 },
                        updates: it.updates,
                        order: (it.ordering, atomic.scope),
                        is_shared: false,
                        base,
                        offsets,
                    });
                }
            }
            Step::Range { site, offset, len } => {
                let (lane, base, bytes) = (lanes(present).next().unwrap() as u32, BASE, &[][..]);
                checker.access_span(&Span {
                    site,
                    warp,
                    lane,
                    base,
                    offset,
                    len,
                    bytes,
                    memory,
                });
            }
            Step::WarpBarrier => threads.warp_barrier(warp, present),
            Step::BlockBarrier => threads.barrier_open(warp / 2, 0, 0b11),
            Step::HandOver => {
                threads.barrier_arrive(warp, 1);
                threads.barrier_open(warp / 2, 1, 0b10 >> (warp % 2));
            }
            Step::ClusterBarrier => {
                let live = |warp: u32| [u32::MAX, 0xF][warp as usize % 2] & !gone[warp as usize];
                let warps = 0..2 * self.rules.blocks;
                (warps.clone())
                    .for_each(|warp| threads.cluster_arrive(warp, live(warp), Ordering::Release));
                threads.cluster_complete();
                warps.for_each(|warp| threads.cluster_pass(warp, live(warp)));
            }
            Step::Fence(ordering, scope) => threads.fence(warp, present, (ordering, scope)),
            Step::ProxyFence => threads.proxy_fence(warp, present),
            Step::Commit => threads.commit(warp, present, Queue::Bulk),
            Step::Wait(spared) => threads.wait(warp, present, Queue::Bulk, spared),
            Step::Exit => {
                gone[warp as usize] |= present;
                threads.exit(warp, present);
            }
        }
    }
}
