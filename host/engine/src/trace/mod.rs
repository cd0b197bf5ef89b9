//! Turns the steps of a traced kernel into the checker's events, on any backend.

mod accesses;
mod stall;

use std::sync::{Arc, RwLock};

use grace_analyze::{Completion, Length, Moment, Op, Queue, Site, SiteId, Step, Taken};
use grace_check::{Cluster, Executions, Issue, Misuse, Outliving, Rules, Strength};
use grace_ptx::{Instruction, Pointer, WARP_SIZE, digest};
use rustc_hash::FxHashMap;

use crate::subject::Subject;
use crate::clusters::Clusters;
use crate::evidence::{Evidence, Late, ThreadAccess};
use stall::Latest;

/// The tensor maps that kernels may use. Their contents are opaque, so whoever encodes one says here
/// how many bytes it copies. Clones share the same set.
#[derive(Clone, Debug, Default)]
pub struct TensorMaps(Arc<RwLock<FxHashMap<u64, u32>>>);

impl TensorMaps {
    /// Notes the size of an encoded map's box.
    pub fn insert(&self, map: &[u8; 128], box_bytes: u32) {
        let mut known = self
            .0
            .write()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        known.insert(digest::<16>(&bytemuck::pod_read_unaligned(map)), box_bytes);
    }

    fn box_bytes(&self, digest: u64) -> Option<u32> {
        self.0.read().ok()?.get(&digest).copied()
    }
}

/// What is needed to understand a kernel's steps.
pub(crate) struct Meaning {
    pub rules: Rules,
    pub clusters: Clusters,
    steps: Vec<(Step, Instruction)>,
    sites: Vec<Site>,
    tensor_maps: TensorMaps,
}

impl Meaning {
    pub fn new(subject: &Subject, rules: Rules, tensor_maps: TensorMaps) -> Self {
        let with_instruction = |step: &Step| {
            Some((
                step.clone(),
                subject.code.module.instruction(step.place)?.clone(),
            ))
        };
        Self {
            rules,
            clusters: Clusters::of(subject),
            steps: subject
                .method
                .script
                .steps
                .iter()
                .filter_map(with_instruction)
                .collect(),
            sites: subject.survey.sites.clone(),
            tensor_maps,
        }
    }

    /// How many words follow a step's number in its record.
    pub fn arity(&self, step: u32) -> Option<usize> {
        Some(self.steps.get(step as usize)?.0.captures.len())
    }
}

/// One cluster that is being followed.
pub(crate) struct Follower<'m> {
    meaning: &'m Meaning,
    /// The number in the grid of its first block.
    block: u64,
    cluster: Cluster<'m>,
    latest: Vec<Latest>,
    /// Whether its events have stopped making sense, so that nothing more can be concluded.
    is_lost: bool,
    /// Whether a barrier's operations may have paired up otherwise than the checker takes them to.
    is_ambiguous: bool,
    exited: u32,
}

/// How a `.volatile` access orders.
const VOLATILE: Strength = Strength {
    acquire: false,
    release: false,
    wide: true,
};

fn strength(strength: grace_analyze::Strength) -> Strength {
    Strength {
        acquire: strength.acquire,
        release: strength.release,
        wide: strength.wide,
    }
}

fn queue(queue: Queue) -> usize {
    match queue {
        Queue::Copies => 0,
        Queue::Bulk => 1,
        Queue::Products => 2,
    }
}

impl<'m> Follower<'m> {
    pub fn new(meaning: &'m Meaning, block: u64) -> Self {
        let clusters = &meaning.clusters;
        let latest =
            vec![Latest::default(); (clusters.size() * clusters.threads_per_rank()) as usize];
        let cluster = Cluster::new(&meaning.rules, block, clusters.size());
        Self {
            meaning,
            block,
            cluster,
            latest,
            is_lost: false,
            is_ambiguous: false,
            exited: 0,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.exited == self.meaning.clusters.size() * self.meaning.rules.threads()
    }

    pub fn finish(&self, evidence: &mut Evidence) {
        self.cluster.finish_scenes(&mut evidence.races);
        for &Outliving {
            access,
            is_tolerated,
        } in self.cluster.outliving()
        {
            let (block, thread) = self.meaning.clusters.locate(self.block, access.thread);
            let offset = access.offset % self.meaning.rules.bytes_per_rank();
            evidence
                .outliving
                .entry(SiteId(access.site))
                .or_insert(Late {
                    is_tolerated,
                    at: ThreadAccess {
                        block,
                        thread,
                        offset,
                    },
                });
        }
    }

    /// Whether the thread's next event can be taken. If not, the cluster is given up.
    fn expects(&mut self, thread: u32, evidence: &mut Evidence) -> bool {
        // An error has been reported that explains it.
        self.is_lost |= self.is_ambiguous && !self.cluster.is_running(thread);
        if !self.is_lost && !self.cluster.is_running(thread) {
            self.give_up(
                "a thread passed a barrier that should have held it",
                evidence,
            );
        }
        !self.is_lost
    }

    fn give_up(&mut self, cause: &str, evidence: &mut Evidence) {
        self.is_lost = true;
        evidence.gap(format!("{cause}, so the rest of its block was not checked"));
    }

    pub fn exit(&mut self, thread: u32, evidence: &mut Evidence) {
        self.exited += 1;
        if self.expects(thread, evidence) {
            self.cluster.exit(thread);
            self.collect_breaches(evidence);
        }
    }

    fn collect_breaches(&mut self, evidence: &mut Evidence) {
        let breaches = self.cluster.take_breaches();
        if !breaches.0.is_empty() {
            self.is_ambiguous |= breaches.has_error();
            evidence.breaches.merge(&breaches);
        }
    }

    fn take_values<'t>(&mut self, thread: u32, loads: impl Iterator<Item = &'t Taken>) {
        for load in loads {
            let which = if load.is_latest {
                Executions::All
            } else {
                Executions::Earlier
            };
            self.cluster.take_value(thread, load.site.0, which);
        }
    }

    /// Ends what the thread's warp has just executed together.
    pub fn end_instruction(&mut self, thread: u32) {
        if (thread as usize) < self.latest.len() {
            self.cluster.end_instruction(thread);
        }
    }

    /// Takes one thread's execution of a step, with a word for each capture.
    pub fn step(&mut self, thread: u32, number: u32, words: &[u64], evidence: &mut Evidence) {
        if !self.expects(thread, evidence) {
            return;
        }
        let (step, instruction) = &self.meaning.steps[number as usize];
        self.latest[thread as usize] = Latest {
            step: Some(number),
            polled: None,
        };
        self.cluster.begin_step(thread, number);
        let is_own = |load: &&Taken| Some(load.site) == step.site;
        self.take_values(thread, step.takes.iter().filter(|load| !is_own(load)));
        if matches!(step.op, Op::Bulk { .. } | Op::MbarrierUpdate { .. }) {
            self.cluster.claim_products(thread);
        }
        let mut at = Execution {
            follower: self,
            evidence,
            thread,
            step,
            instruction,
            words,
        };
        at.accesses();
        at.synchronise(number);
        self.take_values(thread, step.takes.iter().filter(is_own));
        self.collect_breaches(evidence);
    }
}

/// One thread's execution of one step.
struct Execution<'a, 'm> {
    follower: &'a mut Follower<'m>,
    evidence: &'a mut Evidence,
    thread: u32,
    step: &'m Step,
    instruction: &'m Instruction,
    words: &'a [u64],
}

impl Execution<'_, '_> {
    /// Where a shared pointer is in the cluster's shared memory, taken as one range.
    fn flatten(&self, pointer: u64) -> Option<u32> {
        let meaning = self.follower.meaning;
        match Pointer::decode(pointer) {
            Pointer::Shared { rank, offset }
                if rank < meaning.clusters.size() && offset < meaning.rules.bytes_per_rank() =>
            {
                Some(rank * meaning.rules.bytes_per_rank() + offset)
            }
            _ => None,
        }
    }

    /// The bytes that a bulk copy moves.
    fn bulk_bytes(&mut self, length: Length) -> u32 {
        let bytes = match length {
            Length::Bytes => Some(self.words[0] as u32),
            Length::TensorMap => self.follower.meaning.tensor_maps.box_bytes(self.words[0]),
        };
        bytes.unwrap_or_else(|| {
            self.follower.give_up(
                "a copy used a tensor map whose shape is not known",
                self.evidence,
            );
            0
        })
    }

    /// `pointer` in each block that a bulk copy goes to.
    fn multicast(&self, pointer: u64) -> Vec<u64> {
        match (Pointer::decode(pointer), self.words[2] as u16) {
            (Pointer::Shared { offset, .. }, mask @ 1..) => grace_check::lanes(mask.into())
                .map(|rank| {
                    Pointer::Shared {
                        rank: rank as u32,
                        offset,
                    }
                    .encode()
                })
                .collect(),
            _ => vec![pointer],
        }
    }

    /// Applies what the step does to the order of accesses.
    fn synchronise(&mut self, number: u32) {
        let (thread, words) = (self.thread, self.words);
        let mbarrier = words.first().and_then(|&pointer| self.flatten(pointer));
        let cluster = &mut self.follower.cluster;
        match (self.step.op, mbarrier) {
            (
                Op::Atomic {
                    reads,
                    updates,
                    writes,
                    bytes,
                    strength: how,
                },
                _,
            ) if self.step.moment == Moment::Together => {
                let unused_bits = 64_u32.saturating_sub(8 * bytes);
                let failed =
                    matches!(words, [_, compared, found] if (compared ^ found) << unused_bits != 0);
                if reads {
                    cluster.atomic_read(thread, words[0], strength(how));
                    self.follower.latest[thread as usize].polled = Some(words[0]);
                }
                if writes && !failed {
                    cluster.atomic_write(thread, words[0], updates, strength(how));
                }
            }
            (Op::Volatile { writes }, _) if self.step.moment == Moment::Together => {
                if writes {
                    cluster.atomic_write(thread, words[0], false, VOLATILE);
                } else {
                    cluster.atomic_read(thread, words[0], VOLATILE);
                    self.follower.latest[thread as usize].polled = Some(words[0]);
                }
            }
            (Op::Fence(how), _) => cluster.fence(thread, strength(how)),
            (Op::InitFence, _) => cluster.init_fence(thread),
            (Op::ProxyFence, _) => cluster.proxy_fence(thread),
            (Op::WarpSync, _) if words[0] >> (thread % WARP_SIZE) & 1 == 0 => {
                self.evidence
                    .misuses
                    .add(Misuse::Mask, number, self.follower.block, thread);
            }
            (Op::WarpSync, _) => cluster.warp_sync(thread, words[0] as u32),
            (Op::Collective, _) if words[0] >> (thread % WARP_SIZE) & 1 == 1 => {
                cluster.warp_collective(thread, words[0] as u32)
            }
            (Op::Product, _) => cluster.issue_product(thread),
            (Op::Barrier { waits, aligned }, _) => {
                let (id, count) = (words[0] as u32 % 16, words[1] as u32);
                cluster.barrier(
                    thread,
                    (id, count),
                    waits,
                    aligned.then_some(number),
                    &mut self.evidence.misuses,
                );
            }
            (Op::ClusterArrive(how), _) => cluster.cluster_arrive(thread, how.release),
            (Op::ClusterWait, _) => cluster.cluster_wait(thread),
            (Op::MbarrierInit, Some(at)) => cluster.mbarrier_init(at, words[1] as u32),
            (
                Op::MbarrierUpdate {
                    drops,
                    completes,
                    strength: how,
                },
                Some(at),
            ) => {
                if self.step.keeps_token {
                    cluster.mbarrier_meet(thread, at);
                }
                let bytes = i64::from(words[2] as u32) * if completes { -1 } else { 1 };
                cluster.mbarrier_update(thread, at, (words[1] as u32, drops), bytes, strength(how));
            }
            (Op::MbarrierWait(_), Some(_)) if words[1] == 0 => {
                self.follower.latest[thread as usize].polled = Some(words[0])
            }
            (Op::MbarrierWait(how), Some(at)) => {
                cluster.mbarrier_wait(thread, at, words.get(2).map(|&p| p as u32), strength(how))
            }
            (Op::CopyArrive { counts }, Some(at)) => cluster.copy_arrive(thread, at, counts),
            (Op::Copy, _) => cluster.issue(thread, queue(Queue::Copies)),
            (Op::Commit(which), _) => cluster.commit(thread, queue(which)),
            (
                Op::Wait {
                    queue: which,
                    pending,
                    commits,
                },
                _,
            ) => {
                if commits {
                    cluster.commit(thread, queue(which));
                }
                cluster.wait(thread, queue(which), pending);
            }
            (
                Op::Bulk {
                    completion: Completion::Group,
                    ..
                },
                _,
            ) => cluster.issue(thread, queue(Queue::Bulk)),
            (Op::Bulk { length, .. }, _) => {
                let bytes = self.bulk_bytes(length);
                for pointer in self.multicast(words[1]) {
                    if let Some(at) = self.flatten(pointer) {
                        self.follower.cluster.count_bytes(thread, at, bytes);
                    }
                }
            }
            _ => {}
        }
    }
}

/// How an asynchronous access of `op` completes, given the mbarrier that it names.
fn issue(op: Op, mbarrier: Option<u32>) -> Issue {
    match (op, mbarrier) {
        (Op::Copy, _) => Issue::Queue(queue(Queue::Copies)),
        (Op::Product, _) => Issue::Queue(queue(Queue::Products)),
        (
            Op::Bulk {
                completion: Completion::Mbarrier,
                ..
            },
            at,
        ) => Issue::Mbarrier(at.unwrap_or(u32::MAX)),
        (Op::Bulk { .. }, _) => Issue::Queue(queue(Queue::Bulk)),
        _ => Issue::Now,
    }
}
