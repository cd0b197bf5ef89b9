//! The host's view of the memory that it shares with an instrumented kernel.

use std::mem::offset_of;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use grace_device::tables::history::Answer;
use grace_device::tables::{FACTS, Fact, LANES, Mailbox, Settings, Violation, WAYS, bucket};

pub(crate) const WORD: usize = size_of::<u64>();
pub(crate) const ROW_WORDS: usize = LANES as usize;

#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    pub words: &'a [AtomicU64],
    pub settings: &'a Settings,
}

impl Ring<'_> {
    fn field(&self, offset: usize) -> &AtomicU64 {
        &self.words[offset / WORD]
    }

    /// Makes the memory ready for a launch.
    pub fn reset(&self) {
        let header = &self.words[..self.settings.ring_offset as usize / WORD];
        header.iter().for_each(|word| word.store(0, Relaxed));
    }

    /// Makes every thread of the kernel that waits for the host trap.
    pub fn abort(&self) {
        self.field(offset_of!(Mailbox, abort)).store(1, Release);
    }

    pub fn is_aborted(&self) -> bool {
        self.field(offset_of!(Mailbox, abort)).load(Relaxed) != 0
    }

    pub fn consumed(&self) -> &AtomicU64 {
        self.field(offset_of!(Mailbox, consumed))
    }

    /// The record of an out-of-bounds access or a misused barrier, if it has been written.
    pub fn record(&self, record: usize) -> Option<Violation> {
        let at = size_of::<Mailbox>() + record * size_of::<Violation>();
        let witness = self.field(at + WORD).load(Acquire);
        let record: Violation = bytemuck::cast([self.field(at).load(Relaxed), witness]);
        (record.thread != 0).then_some(record)
    }

    /// Every record, written or not.
    pub fn records(&self) -> impl Iterator<Item = Option<Violation>> {
        let bytes = self.settings.stamps_offset as usize - size_of::<Mailbox>();
        (0..bytes / size_of::<Violation>()).map(|record| self.record(record))
    }

    /// Whether a message waits for the host. A kernel that only checks bounds has no ring.
    pub fn has_message(&self) -> bool {
        self.settings.ring_rows != 0 && self.is_published(self.consumed().load(Acquire))
    }

    fn position(&self, ticket: u64) -> usize {
        (ticket % u64::from(self.settings.ring_rows)) as usize
    }

    pub fn is_published(&self, ticket: u64) -> bool {
        let stamp = self.settings.stamps_offset as usize + self.position(ticket) * WORD;
        self.field(stamp).load(Acquire) == ticket + 1
    }

    pub fn row<const WORDS: usize>(&self, ticket: u64) -> [u64; WORDS] {
        let start = self.settings.ring_offset as usize / WORD + self.position(ticket) * ROW_WORDS;
        let row = &self.words[start..start + WORDS];
        std::array::from_fn(|index| row[index].load(Relaxed))
    }

    /// Appends as many of `facts` as there is room for. One thread at a time may call this.
    pub fn announce(&self, facts: &[Fact]) {
        let count = self.field(offset_of!(Mailbox, announced));
        let earlier = count.load(Relaxed) as usize;
        let free = &self.words[offset_of!(Mailbox, facts) / WORD..][earlier..FACTS];
        for (place, fact) in free.iter().zip(facts) {
            place.store(fact.0, Relaxed);
        }
        count.store((earlier + facts.len().min(free.len())) as u64, Release);
    }

    /// Answers the clusters whose signature is at this position of the device's set.
    pub fn answer(&self, position: usize, answer: Answer) {
        let at = offset_of!(Mailbox, settled) + position * WORD;
        self.field(at).store(answer as u64, Release);
    }

    pub fn settle(&self, signature: u64) {
        let start = offset_of!(Mailbox, settled) / WORD + bucket(signature);
        let ways = &self.words[start..start + WAYS];
        let free = ways
            .iter()
            .find(|way| [0, signature].contains(&way.load(Relaxed)));
        free.unwrap_or(&ways[(signature >> 32) as usize % WAYS])
            .store(signature, Relaxed);
    }
}
