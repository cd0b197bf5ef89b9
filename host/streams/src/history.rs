//! The accesses that later work may yet race with, by address.
//!
//! An access is dropped when all work that is still to run comes after it, or when a later access
//! of the same site covers it: whatever races with the first then races with the second. So memory
//! follows the bytes and the sites in use, and not the number of launches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::bytes::Piece;
use crate::{ByteSet, CHUNK, Clock, Epoch, Mask};

/// What one site of one piece of work did to some bytes.
#[derive(Debug)]
pub struct Touch<T> {
    /// Tells the piece of work from every other. Its own accesses are not compared.
    pub work: u64,
    /// What knows of this epoch comes after the access.
    pub epoch: Epoch,
    /// Equal for accesses that a report would not tell apart.
    pub site: u64,
    /// Whether it writes.
    pub writes: bool,
    /// Whether it is atomic.
    pub is_atomic: bool,
    /// What the caller wants to know of it.
    pub about: T,
}

/// An earlier access that races with a new one.
#[derive(Debug)]
pub struct Conflict<T> {
    /// That access.
    pub earlier: Arc<Touch<T>>,
    /// Some bytes that both touch.
    pub bytes: Range<u64>,
    /// Whether both write, and have left the same values wherever they meet.
    pub is_same_value: bool,
}

struct Mark<T> {
    touch: Arc<Touch<T>>,
    /// `None` for all the bytes of its segment. A segment with any other mark is one chunk long.
    mask: Option<Box<Mask>>,
    /// Whether memory may differ from what this write left there, or one that it stands for.
    is_overwritten: bool,
}

impl<T> Clone for Mark<T> {
    fn clone(&self) -> Self {
        Self {
            touch: self.touch.clone(),
            mask: self.mask.clone(),
            ..*self
        }
    }
}

impl<T> Mark<T> {
    /// Takes some bytes away, and gives whether any are left.
    fn remove(&mut self, bytes: &Mask) -> bool {
        let rest = bits(&self.mask).without(bytes);
        self.mask = (!rest.is_empty()).then(|| rest.into());
        self.mask.is_some()
    }
}

/// Chunks that have the same marks.
struct Segment<T> {
    end: u64,
    marks: Vec<Mark<T>>,
}

/// What earlier work has touched.
pub struct History<T> {
    /// By their first chunk.
    segments: BTreeMap<u64, Segment<T>>,
    settled: Clock,
    /// The highest number of an epoch in it.
    newest: u64,
    /// How many marks the last sweep left, and how many have been added since.
    swept: usize,
    added: usize,
}

impl<T> Default for History<T> {
    fn default() -> Self {
        Self {
            segments: BTreeMap::new(),
            settled: Clock::default(),
            newest: 0,
            swept: 0,
            added: 0,
        }
    }
}

/// One call of [`History::add`].
struct Addition<'a, T> {
    touch: &'a Arc<Touch<T>>,
    after: &'a Clock,
    settled: &'a Clock,
    is_excused: &'a dyn Fn(&Touch<T>) -> bool,
    is_unchanged: &'a dyn Fn(u64, &Mask) -> bool,
    conflicts: Vec<Conflict<T>>,
}

impl<T> History<T> {
    /// Adds an access that comes after all of `after`, and gives one conflict for each site that
    /// it races with, but for accesses that are excused.
    ///
    /// For a write, `is_unchanged` says whether some bytes of a chunk are known to hold what they
    /// held before its piece of work.
    pub fn add(
        &mut self,
        (touch, bytes): (&Arc<Touch<T>>, &ByteSet),
        after: &Clock,
        is_excused: &dyn Fn(&Touch<T>) -> bool,
        is_unchanged: &dyn Fn(u64, &Mask) -> bool,
    ) -> Vec<Conflict<T>> {
        self.newest = self.newest.max(touch.epoch.number());
        let mut addition = Addition {
            touch,
            after,
            settled: &self.settled,
            is_excused,
            is_unchanged,
            conflicts: Vec::new(),
        };
        for piece in &bytes.pieces {
            let Range { mut start, end } = piece.chunks;
            split(&mut self.segments, start);
            split(&mut self.segments, end);
            while start < end {
                let next = self.segments.range(start..end).next();
                let gap_end = next.map_or(end, |(&first, _)| first);
                let segment = self.segments.entry(start).or_insert(Segment {
                    end: gap_end,
                    marks: Vec::new(),
                });
                addition.mark(start, segment, piece);
                self.added += 1;
                start = segment.end;
            }
        }
        addition.conflicts
    }

    /// Calls `visit` with each access that reaches the chunks of `addresses`, with the numbers of
    /// some of those chunks, and with the bytes that it touches in each of them.
    pub fn visit(
        &self,
        addresses: Range<u64>,
        mut visit: impl FnMut(&Arc<Touch<T>>, Range<u64>, &Mask),
    ) {
        let (start, end) = (addresses.start / CHUNK, addresses.end.div_ceil(CHUNK));
        let below = self.segments.range(..start).next_back();
        for (&first, segment) in below.into_iter().chain(self.segments.range(start..end)) {
            let chunks = first.max(start)..segment.end.min(end);
            for mark in segment.marks.iter().filter(|_| !chunks.is_empty()) {
                visit(&mark.touch, chunks.clone(), bits(&mark.mask));
            }
        }
    }

    /// The accesses that write any of `bytes`, each once.
    pub fn writers(&self, bytes: &ByteSet) -> Vec<Arc<Touch<T>>> {
        let mut writers = Vec::new();
        for (piece, addresses) in bytes.pieces.iter().zip(bytes.extents()) {
            self.visit(addresses, |touch, _, mask| {
                if touch.writes && !mask.both(bits(&piece.mask)).is_empty() {
                    writers.push(touch.clone());
                }
            });
        }
        writers.sort_unstable_by_key(Arc::as_ptr);
        writers.dedup_by(|one, other| Arc::ptr_eq(one, other));
        writers
    }

    /// Forgets all accesses of memory that has been freed.
    pub fn forget(&mut self, bytes: &ByteSet) {
        for Piece { chunks, mask } in &bytes.pieces {
            split(&mut self.segments, chunks.start);
            split(&mut self.segments, chunks.end);
            let emptied = self.segments.extract_if(chunks.clone(), |_, segment| {
                segment.marks.retain_mut(|mark| mark.remove(bits(mask)));
                segment.marks.is_empty()
            });
            emptied.for_each(drop);
        }
    }

    /// All work that is still to be added comes after all of `settled`.
    pub fn settle(&mut self, settled: &Clock) {
        self.settled.join(settled);
        if self.settled.knows_all_until(self.newest) {
            self.segments.clear();
            (self.swept, self.added) = (0, 0);
        } else if self.added > self.swept {
            self.segments.retain(|_, segment| {
                (segment.marks).retain(|mark| !self.settled.knows(mark.touch.epoch));
                !segment.marks.is_empty()
            });
            (self.swept, self.added) = (self.size(), 0);
        }
    }

    /// How many marks it holds.
    pub fn size(&self) -> usize {
        self.segments.values().map(|it| it.marks.len()).sum()
    }
}

fn bits(mask: &Option<Box<Mask>>) -> &Mask {
    mask.as_deref().unwrap_or(&Mask::FULL)
}

/// Makes sure that no segment runs across the start of `chunk`.
fn split<T>(segments: &mut BTreeMap<u64, Segment<T>>, chunk: u64) {
    if let Some((_, below)) = segments.range_mut(..chunk).next_back()
        && below.end > chunk
    {
        let (end, marks) = (
            std::mem::replace(&mut below.end, chunk),
            below.marks.clone(),
        );
        segments.insert(chunk, Segment { end, marks });
    }
}

impl<T> Addition<'_, T> {
    /// Compares the access with those of a segment that lies within `piece`, and adds it there.
    fn mark(&mut self, first: u64, segment: &mut Segment<T>, piece: &Piece) {
        let (new, own, chunks) = (self.touch, bits(&piece.mask), first..segment.end);
        let mut is_overwritten = false;
        segment.marks.retain_mut(|mark| {
            let old = &*mark.touch;
            if self.settled.knows(old.epoch) {
                return false;
            }
            let is_alike =
                (old.site, old.writes, old.is_atomic) == (new.site, new.writes, new.is_atomic);
            if old.work == new.work || !(old.writes || new.writes || is_alike) {
                return true;
            }
            let common = bits(&mark.mask).both(own);
            if common.is_empty() {
                return true;
            }
            if old.writes && new.writes && !mark.is_overwritten {
                let is_unchanged = |chunk| (self.is_unchanged)(chunk, &common);
                mark.is_overwritten = !chunks.clone().all(is_unchanged);
            }
            if !self.after.knows(old.epoch) {
                self.compare(mark, &chunks, &common);
            } else if is_alike {
                is_overwritten |= mark.is_overwritten;
                return mark.remove(own);
            }
            true
        });
        segment.marks.push(Mark {
            touch: new.clone(),
            mask: piece.mask.clone(),
            is_overwritten,
        });
    }

    /// Notes the conflict, if it is one, with an access that has these bytes in common and no order.
    fn compare(&mut self, mark: &Mark<T>, chunks: &Range<u64>, common: &Mask) {
        let (old, new) = (&mark.touch, self.touch);
        let conflicts = (old.writes || new.writes) && !(old.is_atomic && new.is_atomic);
        if !conflicts || (self.is_excused)(old) {
            return;
        }
        let is_same_value = old.writes && new.writes && !mark.is_overwritten;
        let is_alike = |known: &Conflict<T>| {
            (known.earlier.site, known.earlier.writes) == (old.site, old.writes)
        };
        match self.conflicts.iter().position(is_alike) {
            Some(known) if self.conflicts[known].is_same_value && !is_same_value => {
                self.conflicts.swap_remove(known);
            }
            Some(_) => return,
            None => {}
        }
        let (run, last) = (common.first_run(), chunks.end - 1);
        self.conflicts.push(Conflict {
            earlier: old.clone(),
            bytes: chunks.start * CHUNK + run.start..last * CHUNK + run.end,
            is_same_value,
        });
    }
}
