//! Reads what an instrumented kernel sends: tables by epoch, or the records of a trace.

use std::sync::Arc;

use grace_analyze::SiteId;
use grace_check::{Misuse, Probe, Races, TableError, TableReader, columns};
use grace_device::tables::{Entry, LANES, Message, OWNER_BITS, flags};
use grace_instrument::Instrumented;
use rustc_hash::FxHashMap;

use crate::Options;
use crate::announcer::Announcer;
use crate::deadline::Deadline;
use crate::evidence::{Evidence, ThreadAccess};
use crate::histories::{Dictionary, HistoryReader};
use crate::ring::{ROW_WORDS, Ring, WORD};
use crate::subject::Subject;
use crate::trace::{Follower, Meaning, TensorMaps};

/// What the host must know to read one instrumented kernel's messages.
pub(crate) struct Decoder {
    meaning: Meaning,
    /// The probes by number, unless the kernel is traced.
    probes: Option<Vec<Probe>>,
    /// Present if it is traced, and its threads keep histories.
    pub(crate) dictionary: Option<Dictionary>,
    records: Vec<Record>,
    pub(crate) announcer: Announcer,
    pub(crate) deadline: Arc<Deadline>,
    /// Whether `deadline` has passed, in the form that the checker takes.
    must_stop: Box<dyn Fn() -> bool + Send + Sync>,
}

/// What one of the mailbox's records stands for.
#[derive(Clone, Copy)]
enum Record {
    OutOfBounds(SiteId),
    Misuse(Misuse, u32),
    OutOfRange(grace_ptx::Place),
}

impl Decoder {
    /// The decoder for `instrumented`, which was made from `subject` with these options.
    pub fn new(
        subject: &Subject,
        instrumented: &Instrumented,
        options: &Options,
        maps: TensorMaps,
    ) -> Self {
        let probes = instrumented.probes.iter().map(|probe| Probe {
            sites: probe.sites.iter().map(|site| site.0).collect(),
            stride: probe.stride,
        });
        let method = &subject.method;
        let misuses = (0..)
            .zip(&method.traced.all)
            .filter(|_| !method.traces)
            .flat_map(|(number, traced)| {
                let in_warp = if traced.event.is_warp_sync() {
                    Misuse::Mask
                } else {
                    Misuse::Divergent
                };
                [in_warp, Misuse::Mismatched].map(|misuse| Record::Misuse(misuse, number))
            });
        let deadline = Arc::new(Deadline::new(options));
        Self {
            deadline: deadline.clone(),
            must_stop: Box::new(move || deadline.has_passed()),
            meaning: Meaning::new(subject, subject.rules(options), maps),
            announcer: Announcer::new(&subject.survey, instrumented),
            probes: (!method.traces).then(|| probes.collect()),
            dictionary: instrumented.histories.clone().map(Dictionary::new),
            records: instrumented
                .bounds_checked_sites
                .iter()
                .copied()
                .map(Record::OutOfBounds)
                .chain(misuses)
                .chain((subject.guards().iter()).map(|guard| Record::OutOfRange(guard.place)))
                .collect(),
        }
    }

    /// A reader that has read nothing yet.
    pub fn reader(&self) -> Reader<'_> {
        let tables = self
            .probes
            .as_ref()
            .map(|probes| TableReader::new(&self.meaning.rules, probes).until(&*self.must_stop));
        Reader {
            meaning: &self.meaning,
            tables,
            histories: (self.dictionary.as_ref())
                .map(|all| HistoryReader::new(&self.meaning, all, &self.deadline)),
            clusters: FxHashMap::default(),
            evidence: Evidence::default(),
            has_failed: false,
        }
    }

    /// Messages with the same number here must go to the same reader, in order.
    pub fn route(&self, message: &Message) -> u64 {
        if self.dictionary.is_some() {
            // Any cluster may use what another has sent.
            return 0;
        }
        let (first, _) = self.meaning.clusters.split(message.block);
        first.wrapping_mul(grace_ir::DIGEST_FACTOR) >> 32
    }

    /// Adds the mailbox's records to `evidence`.
    pub fn read_records(&self, ring: Ring<'_>, evidence: &mut Evidence) {
        for (index, meaning) in self.records.iter().enumerate() {
            let Some(record) = ring.record(index) else {
                continue;
            };
            // Threads count from 1 there, so that 0 means no record.
            let (block, offset, thread) = (record.block, record.offset, record.thread - 1);
            match *meaning {
                Record::OutOfBounds(site) => {
                    let access = ThreadAccess {
                        block,
                        thread,
                        offset,
                    };
                    evidence.add_out_of_bounds(site, access);
                }
                Record::OutOfRange(place) => evidence.out_of_range = Some(place),
                Record::Misuse(Misuse::Mask, number) => {
                    evidence.misuses.add(Misuse::Mask, number, block, thread)
                }
                Record::Misuse(misuse, number) => {
                    let other = (offset >> OWNER_BITS, offset % (1 << OWNER_BITS));
                    let pair = [(number, thread), other];
                    evidence.misuses.add_pair(misuse, block, pair)
                }
            }
        }
    }
}

/// Checks the messages of some blocks.
pub(crate) struct Reader<'d> {
    meaning: &'d Meaning,
    tables: Option<TableReader<'d>>,
    histories: Option<HistoryReader<'d>>,
    clusters: FxHashMap<u64, Follower<'d>>,
    evidence: Evidence,
    has_failed: bool,
}

impl Reader<'_> {
    /// Checks a message, given with all its rows, and tells the device what it need not send again.
    /// A message that cannot be read is a gap, and later ones are then passed over.
    pub fn read(&mut self, message: &Message, rows: &[[u64; ROW_WORDS]], ring: Ring<'_>) {
        let items = &rows.as_flattened()[size_of::<Message>() / WORD..];
        let rows = bytemuck::cast_slice(&rows[1..]);
        let outcome = match (&mut self.tables, &mut self.histories) {
            _ if self.has_failed => Ok(()),
            (Some(tables), _) => tables.read(message, rows).map(|is_settled| {
                if is_settled && message.signature != 0 {
                    ring.settle(message.signature);
                }
            }),
            (None, Some(histories)) => histories.read(message, items, &mut self.evidence),
            (None, None) => self.follow(message, rows),
        };
        if let Err(error) = outcome {
            self.has_failed = true;
            self.evidence.gap(error.to_string());
        }
        if let Some(histories) = &mut self.histories {
            if self.has_failed {
                histories.dismiss(items);
            }
            (histories.answers.drain(..))
                .for_each(|(position, answer)| ring.answer(position, answer));
        }
    }

    fn follow(
        &mut self,
        message: &Message,
        rows: &[[Entry; LANES as usize]],
    ) -> Result<(), TableError> {
        let (meaning, evidence) = (self.meaning, &mut self.evidence);
        let (first, rank) = meaning.clusters.split(message.block);
        let per_rank = meaning.clusters.threads_per_rank();
        if message.kind != Message::SPILL || message.warp >= per_rank / LANES {
            return Err(TableError::Damaged);
        }
        let follower = self
            .clusters
            .entry(first)
            .or_insert_with(|| Follower::new(meaning, first));
        let first_thread = rank * per_rank + message.warp * LANES;
        let mut words: Vec<u64> = Vec::new();
        for (lane, column, entries) in columns(rows, message.lanes)?.0 {
            let thread = first_thread + lane as u32;
            words.clear();
            words.extend(entries.map(bytemuck::cast::<Entry, u64>));
            let mut rest = words.as_slice();
            while let [number, after @ ..] = rest {
                let record = meaning
                    .arity(*number as u32)
                    .and_then(|arity| after.split_at_checked(arity));
                let captured;
                (captured, rest) = record.ok_or(TableError::Damaged)?;
                follower.event(thread, *number as u32, captured, evidence);
            }
            if column.has(flags::EXITED) {
                follower.exit(thread, evidence);
            }
        }
        follower.end_instruction(first_thread);
        if follower.is_finished() {
            follower.finish(evidence);
            self.clusters.remove(&first);
        }
        Ok(())
    }

    /// Whether every block that was begun has been closed.
    pub fn is_complete(&self) -> bool {
        self.clusters.is_empty()
            && self
                .histories
                .as_ref()
                .is_none_or(HistoryReader::is_complete)
            && self.tables.as_ref().is_none_or(TableReader::is_complete)
    }

    /// The races that tables have shown so far. A trace has none here.
    pub(crate) fn races(&self) -> Option<&Races> {
        self.tables.as_ref().map(TableReader::races)
    }

    /// What has been found so far.
    pub fn so_far(&self) -> Evidence {
        let mut evidence = self.evidence.clone();
        self.tables
            .as_ref()
            .inspect(|tables| evidence.races.merge(tables.races()));
        evidence
    }

    /// All that was found. Blocks that are still open are checked as far as their tables came.
    pub fn finish(self) -> Evidence {
        let mut evidence = self.evidence;
        if let Some(tables) = self.tables {
            evidence.races = tables.into_races();
        }
        for mut follower in self.clusters.into_values() {
            follower.finish(&mut evidence);
            evidence.stalled(follower.stall());
        }
        evidence
    }
}
