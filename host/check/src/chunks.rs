//! The shadow of wide accesses: copies, matrices and vector loads, which cover chunks of 16 bytes.
//!
//! One record has a thread's chunks in a page of 1 KiB as a mask, so a tile of any layout costs a
//! few comparisons for each page. Records are appended, and those that later ones stand for are
//! dropped now and then. Until then they can add no finding, since whatever is concurrent with a
//! thread's earlier access at a site is concurrent with its later one.

use std::cmp::Reverse;
use std::ops::Range;

use crate::clocks::Stamp;
use crate::shadow::{Conflict, Context, Order};
use crate::{LANES, Rules, Witness};

/// Bytes in a chunk.
pub(crate) const CHUNK: u32 = 16;
/// Bytes in a page.
pub(crate) const PAGE: u32 = CHUNK * u64::BITS;
/// A group is thinned once it has this many records more than twice what it then kept.
const SLACK: usize = if cfg!(test) { 1 } else { 24 };

/// Some chunks of one page.
#[derive(Clone, Copy)]
pub(crate) struct Chunks {
    pub page: u32,
    pub mask: u64,
}

impl Chunks {
    /// The chunk that holds the byte at `offset`.
    pub fn at(offset: u32) -> Self {
        Self {
            page: offset / PAGE,
            mask: 1 << (offset % PAGE / CHUNK),
        }
    }

    /// Those that hold these bytes, page by page.
    pub fn of(bytes: Range<u32>) -> impl Iterator<Item = Self> {
        (bytes.start / PAGE..bytes.end.div_ceil(PAGE)).map(move |page| Self::within(page, &bytes))
    }

    fn within(page: u32, bytes: &Range<u32>) -> Self {
        let from = |chunk: u32| u64::MAX.unbounded_shl(chunk.saturating_sub(page * u64::BITS));
        let mask = from(bytes.start / CHUNK) & !from(bytes.end.div_ceil(CHUNK));
        Self { page, mask }
    }

    /// Where each starts, lowest first.
    pub fn offsets(self) -> impl Iterator<Item = u32> {
        bits(self.mask).map(move |chunk| self.page * PAGE + chunk * CHUNK)
    }
}

fn bits(mut mask: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let bit = (mask != 0).then(|| mask.trailing_zeros())?;
        mask &= mask - 1;
        Some(bit)
    })
}

/// One thread's access to some chunks of a page, or to part of one.
#[derive(Clone, Copy)]
pub(crate) struct ChunkTouch {
    pub chunks: Chunks,
    /// It has no byte below this offset.
    pub start: u32,
    pub site: u32,
    pub thread: u32,
    /// What tells whether two writes agree.
    pub value: u32,
}

#[derive(Clone, Copy)]
struct Record {
    mask: u64,
    stamp: Stamp,
    thread: u32,
    value: u32,
}

/// The accesses of one site to one page.
#[derive(Clone)]
struct Group {
    site: u32,
    /// The union of their masks.
    mask: u64,
    records: Vec<Record>,
    /// How many were left when they were last thinned.
    kept: usize,
}

/// The chunks of a page that have been read, and those that have been written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Touched([u64; 2]);

impl Touched {
    pub fn add(&mut self, mask: u64, writes: bool) {
        self.0[usize::from(writes)] |= mask;
    }

    /// The chunks in which an access may meet a conflict.
    pub fn against(self, writes: bool) -> u64 {
        let [read, written] = self.0;
        if writes { read | written } else { written }
    }
}

#[derive(Clone, Default)]
struct Page {
    touched: Touched,
    groups: Vec<Group>,
}

#[derive(Clone, Default)]
pub(crate) struct ChunkShadow {
    pages: Vec<Page>,
}

impl ChunkShadow {
    /// Checks a touch against the earlier ones.
    #[inline]
    pub fn check(&self, touch: ChunkTouch, context: &mut Context<'_, impl Order>) {
        let (rules, Chunks { page, mask }) = (context.rules, touch.chunks);
        let (site, page) = (rules.site(touch.site), self.pages.get(page as usize));
        let Some(page) = page.filter(|page| page.touched.against(site.writes) & mask != 0) else {
            return;
        };
        for group in page.groups.iter().filter(|group| group.mask & mask != 0) {
            if site.conflicts_with(rules.site(group.site), false)
                && group.concurrent(mask, &context.order).next().is_some()
            {
                group.report(touch, context);
            }
        }
    }

    /// Records a touch of whole chunks.
    #[inline]
    pub fn record(&mut self, touch: ChunkTouch, stamp: Stamp, writes: bool) {
        let (index, mask) = (touch.chunks.page as usize, touch.chunks.mask);
        if self.pages.len() <= index {
            self.pages.resize_with(index + 1, Page::default);
        }
        let Page { touched, groups } = &mut self.pages[index];
        touched.add(mask, writes);
        let known = groups.iter().position(|group| group.site == touch.site);
        let position = known.unwrap_or_else(|| {
            groups.push(Group {
                site: touch.site,
                mask: 0,
                records: Vec::new(),
                kept: 0,
            });
            groups.len() - 1
        });
        groups[position].add(Record {
            mask,
            stamp,
            thread: touch.thread,
            value: touch.value,
        });
    }

    /// Forgets the accesses for which `is_past(site, stamp)` holds, and tells how many records are left.
    pub fn forget(&mut self, rules: &Rules, is_past: impl Fn(u32, Stamp) -> bool) -> usize {
        let mut left = 0;
        for Page { touched, groups } in &mut self.pages {
            *touched = Touched::default();
            for group in groups.iter_mut().filter(|group| group.mask != 0) {
                (group.records).retain(|record| !is_past(group.site, record.stamp));
                group.mask = (group.records.iter()).fold(0, |all, record| all | record.mask);
                group.kept = group.records.len();
                touched.add(group.mask, rules.site(group.site).writes);
                left += group.kept;
            }
        }
        left
    }

    /// The accesses that are held to these bytes: each record's site, thread, stamp and chunks.
    pub fn stamped(&self, bytes: Range<u32>) -> impl Iterator<Item = (u32, u32, Stamp, Chunks)> {
        let held = self.pages.len() as u32 * PAGE;
        Chunks::of(bytes.start..bytes.end.min(held)).flat_map(|within| {
            let groups = self.pages[within.page as usize].groups.iter();
            groups.flat_map(move |group| {
                group.records.iter().filter_map(move |record| {
                    let mask = record.mask & within.mask;
                    let chunks = Chunks { mask, ..within };
                    (mask != 0).then_some((group.site, record.thread, record.stamp, chunks))
                })
            })
        })
    }

    /// The accesses that are held, each once.
    pub fn accesses(&mut self, rules: &Rules) -> impl Iterator<Item = Witness> {
        let groups = self.pages.iter_mut().flat_map(|page| &mut page.groups);
        groups.for_each(Group::thin);
        (self.stamped(0..u32::MAX)).flat_map(|(site, thread, _, chunks)| {
            let size = rules.site(site).size;
            let starts = (chunks.offsets()).filter(move |offset| offset.is_multiple_of(size));
            starts.map(move |offset| Witness {
                site,
                thread,
                offset,
            })
        })
    }
}

impl Group {
    #[inline]
    fn add(&mut self, new: Record) {
        self.mask |= new.mask;
        let key = |record: &Record| (record.stamp, record.thread, record.value);
        match self.records.last_mut() {
            Some(last) if key(last) == key(&new) => last.mask |= new.mask,
            _ => self.records.push(new),
        }
        if self.records.len() > 2 * self.kept + SLACK {
            self.thin();
        }
    }

    /// Keeps, for each chunk and each thread's agent, the latest record and the latest with another
    /// value. A write that differs from any that is dropped differs from one of those.
    fn thin(&mut self) {
        let author = |record: &Record| (record.thread, record.stamp >> 32);
        (self.records).sort_unstable_by_key(|record| (record.thread, Reverse(record.stamp)));
        let mut latest = [0; u64::BITS as usize];
        for records in self.records.chunk_by_mut(|a, b| author(a) == author(b)) {
            let all_agree = records.iter().all(|r| r.value == records[0].value);
            let (mut once, mut twice) = (0, 0);
            for record in records {
                let (new, mut differing) = (record.mask & !once, 0);
                if !all_agree {
                    for chunk in bits(record.mask & once & !twice) {
                        differing |= u64::from(latest[chunk as usize] != record.value) << chunk;
                    }
                    bits(new).for_each(|chunk| latest[chunk as usize] = record.value);
                }
                (once, twice, record.mask) = (once | new, twice | differing, new | differing);
            }
        }
        self.records.retain(|record| record.mask != 0);
        self.kept = self.records.len();
    }

    /// The records that have a chunk of `mask`, and are not ordered before the touch.
    #[inline]
    fn concurrent(&self, mask: u64, order: &impl Order) -> impl Iterator<Item = &Record> {
        // Most batches have no such chunk, which takes no branch to tell.
        let overlaps =
            move |batch: &&[Record]| batch.iter().fold(0, |all, r| all | r.mask) & mask != 0;
        (self.records.chunks(8).filter(overlaps).flatten()).filter(move |record| {
            record.mask & mask != 0 && order.is_concurrent(self.site, record.thread, record.stamp)
        })
    }

    /// Reports the races on each variable, or on each chunk if a scene is to show them all.
    #[cold]
    fn report(&self, touch: ChunkTouch, context: &mut Context<'_, impl Order>) {
        let (rules, page) = (context.rules, touch.chunks.page);
        let variable = |chunk: u32| rules.variable_at(page * PAGE + chunk * CHUNK);
        let mut left = touch.chunks.mask & self.mask;
        while left != 0 {
            let (first, last) = (left.trailing_zeros(), left.ilog2());
            let is_whole = !rules.keeps_scenes && variable(first) == variable(last);
            let mask = if is_whole { left } else { 1 << first };
            self.report_in(mask, touch, context);
            left &= !mask;
        }
    }

    /// Reports one race for each relation between the threads: a harmful one if there is any, in the
    /// lowest chunk, with the lowest thread.
    fn report_in(&self, mask: u64, touch: ChunkTouch, context: &mut Context<'_, impl Order>) {
        let (rules, order) = (context.rules, &context.order);
        let [ours, theirs] = [self.site, touch.site].map(|site| rules.site(site));
        let (in_block, can_agree) = (
            ours.conflicts_with(theirs, true),
            ours.can_agree_with(theirs),
        );
        let are_apart = |thread: u32, span: u32| thread / span != touch.thread / span;
        let rank = |c: &Conflict| (!c.harmful, c.offset, c.thread, Reverse(c.stamp));
        let mut found: [Option<Conflict>; 3] = [None; 3];
        for record in self.concurrent(mask, order) {
            let relation = usize::from(are_apart(record.thread, LANES as u32))
                + usize::from(are_apart(record.thread, rules.threads_per_rank()));
            let cause = order.cause(self.site, record.thread, record.stamp);
            let chunk = (record.mask & mask).trailing_zeros();
            let conflict = Conflict {
                site: self.site,
                thread: record.thread,
                stamp: record.stamp,
                offset: touch.start.max(touch.chunks.page * PAGE + chunk * CHUNK),
                relation,
                harmful: !cause.is_tolerated() && (!can_agree || record.value != touch.value),
                cause,
            };
            if (in_block || relation == 2)
                && found[relation].is_none_or(|best| rank(&conflict) < rank(&best))
            {
                found[relation] = Some(conflict);
            }
        }
        found.sort_by_key(|conflict| conflict.map(|conflict| conflict.offset));
        for conflict in found.into_iter().flatten() {
            context.report(conflict, touch.site, touch.thread);
        }
    }
}

impl ChunkShadow {
    /// Drops every record that a later one stands for.
    pub fn thin(&mut self) {
        self.pages
            .iter_mut()
            .flat_map(|page| &mut page.groups)
            .for_each(Group::thin);
    }

    /// Calls `visit` with each record and its stamp.
    pub fn each_record(&self, mut visit: impl FnMut(ChunkTouch, Stamp)) {
        for (page, Page { groups, .. }) in (0..).zip(&self.pages) {
            for &Group {
                site, ref records, ..
            } in groups
            {
                for &Record {
                    mask,
                    stamp,
                    thread,
                    value,
                } in records
                {
                    let (chunks, start) = (Chunks { page, mask }, 0);
                    visit(
                        ChunkTouch {
                            chunks,
                            start,
                            site,
                            thread,
                            value,
                        },
                        stamp,
                    );
                }
            }
        }
    }
}
