//! Reads the histories that a traced kernel sends, and replays each cluster that is new.
//!
//! A history has one thread's events, and nothing of the order between threads. The replay takes
//! any order that the kernel's barriers allow. If they pair up one way there, they do in every
//! schedule, the device's too; and if not, the checker reports that.

mod replay;
mod thread;

use std::sync::Mutex;

use grace_check::{Race, TableError};
use grace_cuda::threads::lock;
use grace_device::tables::history::{Answer, Bases, Item, NAMED};
use grace_device::tables::{Message, SIGNATURES};
use grace_instrument::{Detail, Field, Layout};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::deadline::Deadline;
use crate::evidence::Evidence;
use crate::trace::Meaning;
use thread::History;

/// The most words that are held for clusters that have not ended.
const MAX_HELD: usize = 1 << 27;

/// Segments and links, by their names.
type Definitions = FxHashMap<u64, Box<[u64]>>;

/// What lasts for as long as the device's set of names does, and is bounded by it.
pub(crate) struct Dictionary {
    layouts: Vec<Layout>,
    /// Whether the device has the values that its threads store.
    keeps_values: bool,
    shared: Mutex<Definitions>,
}

impl Dictionary {
    pub fn new(layouts: Vec<Layout>) -> Self {
        Self {
            keeps_values: !layouts
                .iter()
                .any(|layout| layout.0.contains(&Field::Dropped)),
            layouts,
            shared: Mutex::default(),
        }
    }

    pub fn clear(&self) {
        lock(&self.shared).clear();
    }
}

/// What has come of one cluster.
#[derive(Default)]
struct Received {
    private: Definitions,
    /// By rank and thread.
    values: FxHashMap<(u32, u32), Vec<u64>>,
    /// By rank: the name of each thread's history, and its base.
    threads: FxHashMap<u32, Vec<(u64, u32)>>,
    /// How many words all that came in.
    words: usize,
}

/// A cluster that has ended. A thread elsewhere may have claimed a name, and not yet have sent its words.
struct Ended {
    first_block: u64,
    received: Received,
    has_values: bool,
    /// Its signature's position in the device's set, if it has one.
    position: Option<usize>,
    /// The links and the segments that are not yet known to have come.
    unseen: Vec<(u64, bool)>,
    seen: FxHashSet<u64>,
}

impl Ended {
    fn is_defined(&mut self, shared: &Definitions) -> bool {
        while let Some(&(name, is_link)) = self.unseen.last() {
            let Some(words) = shared
                .get(&name)
                .or_else(|| self.received.private.get(&name))
            else {
                return false;
            };
            self.unseen.pop();
            if self.seen.insert(name) && is_link {
                let names = words.iter().zip(0..).filter(|(word, _)| **word >= NAMED);
                self.unseen
                    .extend(names.map(|(&name, index)| (name, index == 0)));
            }
        }
        true
    }
}

/// Reads all the messages of one kernel.
pub(crate) struct HistoryReader<'d> {
    meaning: &'d Meaning,
    dictionary: &'d Dictionary,
    deadline: &'d Deadline,
    /// By their first blocks.
    open: FxHashMap<u64, Received>,
    ended: Vec<Ended>,
    /// The words of those two.
    held: usize,
    /// What the device is to be told, by the positions of signatures.
    pub answers: Vec<(usize, Answer)>,
}

impl<'d> HistoryReader<'d> {
    pub fn new(meaning: &'d Meaning, dictionary: &'d Dictionary, deadline: &'d Deadline) -> Self {
        Self {
            meaning,
            dictionary,
            deadline,
            open: FxHashMap::default(),
            ended: Vec::new(),
            held: 0,
            answers: Vec::new(),
        }
    }

    pub fn is_complete(&self) -> bool {
        self.open.is_empty() && self.ended.is_empty()
    }

    /// Takes a message, given with the words that follow it, and checks the clusters that it completes.
    pub fn read(
        &mut self,
        message: &Message,
        words: &[u64],
        evidence: &mut Evidence,
    ) -> Result<(), TableError> {
        let mut rest = (words.get(..message.lanes as usize))
            .filter(|_| message.kind == Message::ITEMS)
            .ok_or(TableError::Damaged)?;
        let (first_block, _) = self.meaning.clusters.split(message.block);
        let mut shared = lock(&self.dictionary.shared);
        while let [item, name, after @ ..] = rest {
            let (item, words) = (Item(*item), after.get(..Item(*item).words() as usize));
            let words = words.ok_or(TableError::Damaged)?;
            rest = &after[words.len()..];
            match item.kind() {
                Item::SHARED if shared.len() < SIGNATURES => _ = shared.insert(*name, words.into()),
                _ => self.take(first_block, (item, *name), words)?,
            }
        }
        while let Some(index) = (self.ended.iter_mut()).position(|ended| ended.is_defined(&shared))
        {
            let ended = self.ended.remove(index);
            self.held -= ended.received.words;
            let answer = self.check(&ended, &shared, evidence);
            let told = *answer.as_ref().unwrap_or(&Answer::Settled);
            self.answers
                .extend(ended.position.map(|position| (position, told)));
            answer?;
        }
        if self.held > MAX_HELD {
            evidence.wants_detail = Some(Detail::Events);
            return Err(TableError::LongHistories);
        }
        Ok(())
    }

    /// Lets go of every cluster that waits for an answer, or would after this message. It is for a
    /// check that has failed.
    pub fn dismiss(&mut self, words: &[u64]) {
        let asked = match *words {
            [item, name, ..] if Item(item).kind() == Item::PATTERN => position(name),
            _ => None,
        };
        let waiting = self.ended.drain(..).filter_map(|ended| ended.position);
        (self.answers).extend(
            waiting
                .chain(asked)
                .map(|position| (position, Answer::Settled)),
        );
        self.open.clear();
    }

    /// Takes an item that is one cluster's own.
    fn take(
        &mut self,
        first_block: u64,
        (item, name): (Item, u64),
        words: &[u64],
    ) -> Result<(), TableError> {
        let received = self.open.entry(first_block).or_default();
        let mut added = words.len();
        match item.kind() {
            Item::PRIVATE => {
                added *= usize::from(received.private.insert(name, words.into()).is_none())
            }
            Item::VALUES => (received
                .values
                .entry((item.rank(), item.thread()))
                .or_default())
            .extend(words),
            Item::THREADS | Item::PATTERN | Item::WHOLE => {
                let threads = received.threads.entry(item.rank()).or_default();
                let mut words = words.iter().copied();
                while let Some(bases) = words.next().map(Bases::decode) {
                    let name = match usize::from(bases.back) {
                        0 => words.next(),
                        back => threads.iter().nth_back(back - 1).map(|&(name, _)| name),
                    };
                    let name = name.ok_or(TableError::Damaged)?;
                    threads.extend((0..bases.count).map(|index| (name, bases.at(index))));
                }
            }
            _ => return Err(TableError::Damaged),
        }
        (received.words, self.held) = (received.words + added, self.held + added);
        if let Item::PATTERN | Item::WHOLE = item.kind()
            && let Some(received) = self.open.remove(&first_block)
        {
            let names = received.threads.values().flatten();
            self.ended.push(Ended {
                first_block,
                has_values: item.kind() == Item::WHOLE,
                position: position(name),
                unseen: names.map(|&(name, _)| (name, true)).collect(),
                seen: FxHashSet::default(),
                received,
            });
        }
        Ok(())
    }

    /// Replays a cluster, and adds its findings to `evidence` unless they depend on values that it lacks.
    fn check(
        &self,
        ended: &Ended,
        shared: &Definitions,
        evidence: &mut Evidence,
    ) -> Result<Answer, TableError> {
        let (meaning, received) = (self.meaning, &ended.received);
        let mut histories = Vec::new();
        for rank in 0..meaning.clusters.size() {
            let threads = received.threads.get(&rank);
            let threads =
                threads.filter(|threads| threads.len() == meaning.rules.threads() as usize);
            for (thread, &(name, base)) in (0..).zip(threads.ok_or(TableError::Damaged)?) {
                let values = received
                    .values
                    .get(&(rank, thread))
                    .map_or(&[][..], Vec::as_slice);
                let values = ended.has_values.then_some(values);
                let definitions = [shared, &received.private];
                let history = History::new(
                    &self.dictionary.layouts,
                    definitions,
                    name,
                    (rank, base),
                    values,
                )?;
                histories.push(history);
            }
        }
        let mut found = Evidence::default();
        let outcome = replay::run(
            meaning,
            ended.first_block,
            histories,
            self.deadline,
            &mut found,
        );
        let is_open = |race: &Race| {
            let [a, b] = race.accesses.map(|access| meaning.rules.site(access.site));
            let is_error = (ended.has_values && race.harmful)
                || evidence.races.like(race).is_some_and(|known| known.harmful);
            a.can_agree_with(b) && !is_error
        };
        let open = Vec::from_iter(found.races.sorted().into_iter().filter(is_open));
        let needs_values = !open.is_empty();
        if needs_values && !self.dictionary.keeps_values {
            found.wants_detail = Some(Detail::Values);
            found.undecided = open;
        }
        if found.breaches.has_error() {
            // The device may have paired the barriers otherwise. A stream shows what it did.
            found.wants_detail = Some(Detail::Events);
        }
        if ended.has_values || !needs_values {
            evidence.absorb(found);
        }
        outcome.map(|()| {
            if needs_values {
                Answer::SendValues
            } else {
                Answer::Settled
            }
        })
    }
}

/// The position that the name of a cluster's last item stands for.
fn position(name: u64) -> Option<usize> {
    (name as usize)
        .checked_sub(1)
        .filter(|&position| position < SIGNATURES)
}
