//! Chooses where in the arena each allocation of managed or pinned memory lies.
//!
//! While there is room, allocations lie apart, and the addresses of one that is freed are not used
//! again soon. An overrun or a late access is then a fault. Neither costs memory, only addresses.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use grace_process::pages::PAGE;

// After an allocation come as many unused bytes as it has, within these limits.
const SMALLEST_GAP: usize = 16 << 10;
const LARGEST_GAP: usize = 16 << 20;
// The oldest freed allocation is let go once the later ones pass either of these.
const MOST_FREED: usize = 256;
const MOST_FREED_BYTES: u64 = 1 << 30;

/// The bytes of an allocation of `size` with its gap.
pub fn span_of(size: usize) -> u64 {
    (size + size.clamp(SMALLEST_GAP, LARGEST_GAP)).next_multiple_of(PAGE) as u64
}

pub struct Layout {
    /// The end of each span that cannot be given out, by its start.
    taken: BTreeMap<u64, u64>,
    /// Those of them that have been freed, oldest first.
    freed: VecDeque<Range<u64>>,
}

impl Layout {
    pub const EMPTY: Self = Self {
        taken: BTreeMap::new(),
        freed: VecDeque::new(),
    };

    /// Takes the span of a new allocation, which starts with its `size` bytes.
    pub fn take(&mut self, arena: &Range<u64>, size: usize) -> Option<Range<u64>> {
        let span = self.first_fit(arena, span_of(size)).or_else(|| {
            while !self.freed.is_empty() {
                self.let_oldest_go();
            }
            let lengths = [span_of(size), size.next_multiple_of(PAGE) as u64];
            (lengths.into_iter()).find_map(|bytes| self.first_fit(arena, bytes))
        })?;
        self.taken.insert(span.start, span.end);
        Some(span)
    }

    pub fn free(&mut self, start: u64) {
        let is_freed = self.freed.iter().any(|span| span.start == start);
        if let Some(&end) = self.taken.get(&start).filter(|_| !is_freed) {
            self.freed.push_back(start..end);
        }
        let later_bytes = |freed: &VecDeque<Range<u64>>| -> u64 {
            freed.iter().skip(1).map(|span| span.end - span.start).sum()
        };
        while self.freed.len() > MOST_FREED || later_bytes(&self.freed) > MOST_FREED_BYTES {
            self.let_oldest_go();
        }
    }

    fn let_oldest_go(&mut self) {
        if let Some(span) = self.freed.pop_front() {
            self.taken.remove(&span.start);
        }
    }

    fn first_fit(&self, arena: &Range<u64>, bytes: u64) -> Option<Range<u64>> {
        let mut start = arena.start;
        for (&next, &end) in &self.taken {
            if start + bytes <= next {
                break;
            }
            start = end;
        }
        (start + bytes <= arena.end).then_some(start..start + bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_come_back_late_and_stay_bounded() {
        let mut layout = Layout::EMPTY;
        let mut churn = || {
            let span = layout.take(&(0..1 << 40), 1).unwrap();
            layout.free(span.start);
            span.start
        };
        let starts = Vec::from_iter((0..1000).map(|_| churn()));
        assert_eq!(starts.iter().max(), Some(&(MOST_FREED as u64 * span_of(1))));
    }

    #[test]
    fn gaps_and_freed_spans_give_way_when_room_is_short() {
        let (mut layout, arena) = (Layout::EMPTY, 0..1 << 20);
        assert_eq!(layout.take(&arena, 1 << 16), Some(0..1 << 17));
        layout.free(0);
        assert_eq!(layout.take(&arena, 1 << 20), Some(arena.clone()));
        assert_eq!(layout.take(&arena, 1), None);
    }
}
