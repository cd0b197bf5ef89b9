//! Gives the events of a traced kernel to the checker, on any backend.

#![warn(clippy::wildcard_enum_match_arm)]

mod accesses;
mod order;
mod sites;
mod stall;
mod tcgen05;
mod tensor_maps;
mod tiles;

use grace_analyze::{Consumed, Site, SiteId, TracedInstruction};
use grace_check::{Cluster, Executions, Outliving, Rules, Threads, lanes};
use grace_ir::{Bulk, Event, Length, Pointer, Receivers};
use grace_ptx::Instruction;

use crate::clusters::Clusters;
use crate::evidence::{Evidence, Late, ThreadAccess};
use crate::subject::Subject;
pub(crate) use sites::checked_site;
use stall::Latest;
use tensor_maps::Image;
pub use tensor_maps::{BoxShape, TensorMaps};
use tiles::{TileMemory, TileVariables};

/// What is needed to understand a kernel's events.
pub(crate) struct Meaning {
    pub rules: Rules,
    pub clusters: Clusters,
    instructions: Vec<(TracedInstruction, Instruction)>,
    sites: Vec<Site>,
    tensor_maps: TensorMaps,
    tile_variables: TileVariables,
}

impl Meaning {
    pub fn new(subject: &Subject, rules: Rules, tensor_maps: TensorMaps) -> Self {
        let with_instruction = |traced: &TracedInstruction| {
            Some((
                traced.clone(),
                subject.code.module.instruction(traced.place)?.clone(),
            ))
        };
        let mut events = subject.method.traced.all.iter().map(|traced| traced.event);
        if events.any(|event| matches!(event, Event::EditMap(_))) {
            tensor_maps.expect_edits();
        }
        Self {
            tile_variables: TileVariables::of(subject),
            rules,
            clusters: Clusters::of(subject),
            instructions: subject
                .method
                .traced
                .all
                .iter()
                .filter_map(with_instruction)
                .collect(),
            sites: subject.survey.sites.clone(),
            tensor_maps,
        }
    }

    /// The event of the traced instruction with this number.
    pub fn event(&self, number: u32) -> &Event {
        &self.instructions[number as usize].0.event
    }

    /// Where a shared pointer is in the cluster's shared memory, taken as one range.
    fn flatten(&self, pointer: u64) -> Option<u32> {
        let Pointer::Shared { rank, offset } = Pointer::decode(pointer) else {
            return None;
        };
        let per_rank = self.rules.bytes_per_rank();
        (rank < self.clusters.size() && offset < per_rank).then(|| rank * per_rank + offset)
    }

    /// How many words follow an instruction's number in its record.
    pub fn arity(&self, number: u32) -> Option<usize> {
        Some(self.instructions.get(number as usize)?.0.captures.len())
    }
}

/// One cluster that is being followed.
#[derive(Clone)]
pub(crate) struct Follower<'m> {
    meaning: &'m Meaning,
    /// The number in the grid of its first block.
    block: u64,
    pub cluster: Cluster<'m>,
    latest: Vec<Latest>,
    /// Whether its events have stopped making sense, so that nothing more can be concluded.
    is_lost: bool,
    /// Whether a barrier's operations may have paired up otherwise than the checker takes them to.
    is_ambiguous: bool,
    exited: u32,
    tile_memory: TileMemory,
    /// Room for one lane's captures.
    words: Vec<u64>,
    /// Room for the offsets of a matrix's chunks.
    chunks: Vec<u32>,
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
            tile_memory: TileMemory::default(),
            words: Vec::new(),
            chunks: Vec::new(),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.exited == self.meaning.clusters.size() * self.meaning.rules.threads()
    }

    /// Whether its events have stopped making sense.
    pub fn is_lost(&self) -> bool {
        self.is_lost
    }

    /// Whether a wait for this parity would fail now, on the mbarrier at `pointer`.
    pub fn lacks_phase(&self, pointer: u64, parity: u32) -> bool {
        let is_open = |at| (self.cluster.mbarrier(at)).is_none_or(|m| m.phases % 2 == parity % 2);
        self.meaning.flatten(pointer).is_some_and(is_open)
    }

    pub fn finish(&mut self, evidence: &mut Evidence) {
        self.cluster.finish_scenes(&mut evidence.races);
        evidence.hazards.merge(self.cluster.hazards());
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
        if self.cluster.has_breaches() {
            let breaches = self.cluster.take_breaches();
            self.is_ambiguous |= breaches.has_error();
            evidence.breaches.merge(&breaches);
        }
    }

    fn consume<'t>(&mut self, thread: u32, loads: impl Iterator<Item = &'t Consumed>) {
        for load in loads {
            self.cluster
                .take_value(thread, load.site.0, executions(load.is_latest));
        }
    }

    /// Ends what the thread's warp has just executed together.
    pub fn end_instruction(&mut self, thread: u32) {
        if (thread as usize) < self.latest.len() {
            self.cluster.end_instruction(thread);
        }
    }

    /// Takes a warp's execution of a traced instruction, with a row of words for each capture.
    pub fn warp_event(
        &mut self,
        threads: Threads,
        number: u32,
        rows: &[[u64; 32]],
        evidence: &mut Evidence,
    ) {
        let (traced, mut left) = (&self.meaning.instructions[number as usize].0, threads.lanes);
        let mut words = std::mem::take(&mut self.words);
        while let Some(lane) = lanes(left).next() {
            words.clear();
            words.extend(rows.iter().map(|row| row[lane]));
            let mut same = 1 << lane;
            if is_taken_together(traced.event) {
                let equal = |row: &[u64; 32]| {
                    (0..32).fold(0, |mask, other| {
                        mask | u32::from(row[other] == row[lane]) << other
                    })
                };
                same = rows.iter().fold(left, |same, row| same & equal(row));
            }
            left &= !same;
            self.take(
                Threads {
                    lanes: same,
                    ..threads
                },
                number,
                &words,
                evidence,
            );
        }
        self.words = words;
    }

    /// Takes the execution of a traced instruction by a thread, or by lanes that agree on the word for
    /// each capture.
    pub fn event(
        &mut self,
        threads: impl Into<Threads>,
        number: u32,
        words: &[u64],
        evidence: &mut Evidence,
    ) {
        let threads: Threads = threads.into();
        if is_taken_together(self.meaning.instructions[number as usize].0.event) {
            self.take(threads, number, words, evidence);
        } else {
            (threads.each()).for_each(|thread| self.take(thread.into(), number, words, evidence));
        }
    }

    fn take(&mut self, threads: Threads, number: u32, words: &[u64], evidence: &mut Evidence) {
        let (traced, instruction) = &self.meaning.instructions[number as usize];
        let is_own = |load: &&Consumed| Some(load.site) == traced.site;
        let frees = matches!(traced.event, Event::Bulk(_)) || traced.event.is_mbarrier_update();
        for thread in threads.each() {
            if !self.expects(thread, evidence) {
                return;
            }
            self.latest[thread as usize] = Latest {
                instruction: Some(number),
                polled: None,
            };
            self.cluster.begin_instruction(thread, number);
            self.consume(thread, traced.consumes.iter().filter(|load| !is_own(load)));
            for &(place, is_latest) in &traced.tensor_loads {
                let all = &self.meaning.instructions;
                if let Ok(load) = all.binary_search_by_key(&place, |(load, _)| load.place) {
                    (self.cluster).take_tensor_value(thread, load as u32, executions(is_latest));
                }
            }
            if frees {
                self.cluster.claim_products(thread);
            }
        }
        let mut at = Execution {
            follower: self,
            evidence,
            thread: threads.first(),
            threads,
            traced,
            instruction,
            words,
        };
        at.accesses();
        at.synchronise(number);
        for thread in threads.each().filter(|_| !traced.consumes.is_empty()) {
            self.consume(thread, traced.consumes.iter().filter(is_own));
        }
        self.collect_breaches(evidence);
    }
}

fn executions(is_latest: bool) -> Executions {
    if is_latest {
        Executions::All
    } else {
        Executions::Earlier
    }
}

/// Whether one [`Execution`] may stand for all the lanes that agree on its words.
fn is_taken_together(event: Event) -> bool {
    event.is_mbarrier_wait()
        || matches!(
            event,
            Event::WarpSync { .. }
                | Event::Collective { .. }
                | Event::Barrier { .. }
                | Event::ClusterArrive(_)
                | Event::ClusterWait
                | Event::Commit(_)
                | Event::Wait { .. }
                | Event::Product { .. }
                | Event::Use
        )
}

/// One execution of one traced instruction.
struct Execution<'a, 'm> {
    follower: &'a mut Follower<'m>,
    evidence: &'a mut Evidence,
    /// The lowest of `threads`.
    thread: u32,
    /// Just one, unless the event [`is_taken_together`].
    threads: Threads,
    traced: &'m TracedInstruction,
    instruction: &'m Instruction,
    words: &'a [u64],
}

impl Execution<'_, '_> {
    fn flatten(&self, pointer: u64) -> Option<u32> {
        self.follower.meaning.flatten(pointer)
    }

    /// The bytes that a bulk copy moves.
    fn bulk_image(&mut self, length: Length) -> Image {
        let maps = &self.follower.meaning.tensor_maps;
        let image = match length {
            Length::Bytes(bytes) => Some(Image::whole(self.words[bytes] as u32)),
            Length::FourRows(map) => maps.image(self.words[map]).and_then(|row| row.times(4)),
            Length::TensorMap(map) => maps.image(self.words[map]),
        };
        image.unwrap_or_else(|| {
            self.follower.give_up(
                "a copy used a tensor map whose shape is not known",
                self.evidence,
            );
            Image::default()
        })
    }

    /// `pointer` in each block that a bulk copy goes to.
    fn multicast(&self, bulk: &Bulk, pointer: u64) -> Vec<u64> {
        let mask = match bulk.receivers {
            Receivers::Named | Receivers::Pairs => self.words[bulk.blocks] as u16,
            Receivers::All => !u16::MAX.unbounded_shl(self.follower.meaning.clusters.size()),
        };
        Self::in_blocks(pointer, mask)
    }

    /// For each of those blocks, the mbarrier that counts its bytes.
    fn signalled(&self, bulk: &Bulk) -> Vec<u64> {
        let named = self.words[bulk.mbarrier];
        let mut mbarriers = self.multicast(bulk, named);
        if bulk.receivers == Receivers::Pairs {
            // This is the lowest bit of a shared pointer's rank.
            const PARITY: u64 = 1 << 32;
            (mbarriers.iter_mut())
                .for_each(|mbarrier| *mbarrier = *mbarrier & !PARITY | named & PARITY);
        }
        mbarriers
    }

    /// `pointer` in each block of `mask`, or with none as it is.
    fn in_blocks(pointer: u64, mask: u16) -> Vec<u64> {
        match (Pointer::decode(pointer), mask) {
            (Pointer::Shared { offset, .. }, mask @ 1..) => lanes(mask.into())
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
}
