//! Finds the sites of one epoch that may race, by laying every thread's writes over a map of
//! shared memory and looking up every access in it.

use std::ops::Range as Bytes;

use grace_ptx::WARP_SIZE;
use rustc_hash::FxHashSet;

use super::access::{Access, Accesses, Exit, Footprint, Log, Reach, Starts, overlap, runs};
use super::domain::{Range, Values};
use super::findings::{Findings, Gap};
use super::limits::GaveUp;
use super::program::LANE_GROUPS;
use crate::{Site, SurveyedKernel};

/// An access with more starts than this is taken as any thread's, anywhere in its footprint.
const MAX_STARTS: u64 = 1 << 14;
/// Stands for two threads or more.
const MANY: u16 = u16::MAX;
/// Ends a list of marks.
const NONE: u32 = u32::MAX;

/// An access of the epoch, with all that is known of it.
#[derive(Clone, Copy)]
struct Item<'a> {
    access: &'a Access,
    footprint: &'a Footprint,
    site: &'a Site,
}

/// Says that an item may write a cell of the map.
#[derive(Clone, Copy)]
struct Mark {
    item: u32,
    thread: u16,
    /// The mark of the previous item that may write the cell.
    previous: u32,
}

/// The search, with the memory that it keeps between epochs.
pub struct Conflicts<'k> {
    kernel: &'k SurveyedKernel<'k>,
    checked: FxHashSet<Log>,
    /// The latest mark of each cell.
    map: Vec<u32>,
    marks: Vec<Mark>,
}

impl<'k> Conflicts<'k> {
    pub fn new(kernel: &'k SurveyedKernel<'k>) -> Self {
        Self {
            kernel,
            checked: FxHashSet::default(),
            map: Vec::new(),
            marks: Vec::new(),
        }
    }

    /// Adds what an epoch shows to `findings`. Gives the work done, which `allowance` limits.
    pub fn check(
        &mut self,
        log: &Log,
        accesses: &Accesses,
        values: &Values,
        findings: &mut Findings,
        allowance: u64,
    ) -> Result<u64, GaveUp> {
        let mut work = (8 * log.accesses.len() + 32 * log.overtakings.len()) as u64;
        if !self.checked.insert(log.clone()) {
            return Ok(work);
        }
        for overtaking in &log.overtakings {
            work += 2 * overtaking.threads.len() as u64;
            if work > allowance {
                return Err(GaveUp::OutOfBudget);
            }
            if accesses.may_collide(overtaking, self.kernel, values) {
                let [(x, a), (y, b)] =
                    [overtaking.copy, overtaking.access].map(|id| accesses.get(id));
                findings.note_pair([x.site, y.site], a.is_exact && b.is_exact, Gap::OwnCopy);
            }
        }
        let items = log.accesses.iter().map(|&id| {
            let (access, footprint) = accesses.get(id);
            Item {
                access,
                footprint,
                site: &self.kernel.sites[access.site.index()],
            }
        });
        let items = select(items.collect(), findings);
        let Some(cell_size) = items.iter().map(|item| item.site.size).min() else {
            return Ok(work);
        };
        let first = items
            .iter()
            .map(|i| i.footprint.bytes.start)
            .min()
            .unwrap_or(0);
        let end = items
            .iter()
            .map(|i| i.footprint.bytes.end)
            .max()
            .unwrap_or(0);
        self.marks.clear();
        self.map.clear();
        self.map.resize(((end - first) / cell_size) as usize, NONE);
        let mut search = Search {
            kernel: self.kernel,
            log,
            items: &items,
            values,
            findings,
            first,
            cell_shift: cell_size.trailing_zeros(),
            work: work + self.map.len() as u64 / 16,
            map: &mut self.map,
            marks: &mut self.marks,
            judged: vec![usize::MAX; items.len()],
        };
        // Once every site here has a conflict, there is nothing more to learn.
        let mut open = 0;
        for index in 0..items.len() {
            while items
                .get(open)
                .is_some_and(|&item| search.has_conflict(item))
            {
                open += 1;
            }
            if open == items.len() {
                break;
            }
            search.lay(index, allowance)?;
        }
        Ok(search.work)
    }
}

/// Ranges of bytes, sorted and merged.
struct Cover(Vec<Bytes<u32>>);

impl Cover {
    fn new(items: &[Item<'_>], wanted: impl Fn(&Site) -> bool) -> Self {
        let items = items.iter().filter(|item| wanted(item.site));
        Self(runs(
            items.map(|item| item.footprint.bytes.clone()).collect(),
        ))
    }

    fn meets(&self, bytes: &Bytes<u32>) -> bool {
        let next = self.0.partition_point(|range| range.end <= bytes.start);
        self.0
            .get(next)
            .is_some_and(|range| range.start < bytes.end)
    }
}

/// Notes what each item shows alone, and keeps those that are near one they could race with:
/// the writes, then the reads.
fn select<'a>(mut items: Vec<Item<'a>>, findings: &mut Findings) -> Vec<Item<'a>> {
    for item in &items {
        let site = &mut findings.sites[item.access.site.index()];
        site.is_reached = true;
        site.may_overrun |= !item.footprint.is_safe;
        site.is_inexact |= !item.footprint.is_exact;
    }
    items.retain(|item| !item.footprint.bytes.is_empty());
    let mut atomic_sizes = items.iter().filter(|i| i.site.atomic).map(|i| i.site.size);
    let first_size = atomic_sizes.next();
    let atomics_agree = atomic_sizes.all(|size| Some(size) == first_size);
    let is_exempt = |site: &Site| site.atomic && atomics_agree;
    let writes = Cover::new(&items, |site| site.writes);
    let plain = Cover::new(&items, |site| !is_exempt(site));
    let plain_writes = Cover::new(&items, |site| site.writes && !is_exempt(site));
    items.retain(|item| {
        let conflicting = match (is_exempt(item.site), item.site.writes) {
            (false, _) => &writes,
            (true, true) => &plain,
            (true, false) => &plain_writes,
        };
        let is_near = conflicting.meets(&item.footprint.bytes);
        findings.sites[item.access.site.index()].has_neighbours |= is_near;
        is_near
    });
    items.sort_by_key(|item| (!item.site.writes, !item.footprint.is_exact));
    items
}

fn share_a_warp(a: usize, b: usize) -> bool {
    a != MANY.into() && a ^ b < WARP_SIZE as usize
}

/// The search in one epoch.
struct Search<'a> {
    kernel: &'a SurveyedKernel<'a>,
    log: &'a Log,
    items: &'a [Item<'a>],
    values: &'a Values,
    findings: &'a mut Findings,
    /// The byte at which the map starts.
    first: u32,
    cell_shift: u32,
    map: &'a mut [u32],
    marks: &'a mut Vec<Mark>,
    /// For each item, the latest one that it need not be compared with again.
    judged: Vec<usize>,
    work: u64,
}

impl Search<'_> {
    fn has_conflict(&self, item: Item<'_>) -> bool {
        self.findings.sites[item.access.site.index()]
            .conflict
            .is_some()
    }

    /// Whether every item that may touch `bytes` has a conflict.
    fn is_settled(&mut self, bytes: &Bytes<u32>) -> bool {
        self.work += self.items.len() as u64;
        let mut near = self
            .items
            .iter()
            .filter(|item| overlap(&item.footprint.bytes, bytes));
        near.all(|&item| self.has_conflict(item))
    }

    /// Compares an item with the writes before it, and marks it if it writes.
    fn lay(&mut self, index: usize, allowance: u64) -> Result<(), GaveUp> {
        let Item {
            access,
            footprint,
            site,
        } = self.items[index];
        let address = &self.values[access.address];
        let starts = |range| Reach::new(self.kernel, site, range, access.offset).starts;
        let keeps_lanes = access.clocks.is_some() && footprint.starts <= MAX_STARTS;
        let for_all = match address.common() {
            _ if access.threads.len() == 1 => None,
            Some(range) if !keeps_lanes => starts(range),
            _ if footprint.is_exact || footprint.starts <= MAX_STARTS => None,
            _ => Some(Starts {
                first: footprint.bytes.start,
                last: footprint.bytes.end - site.size,
                step: site.size,
            }),
        };
        if let Some(starts) = for_all {
            return self.touch(index, MANY, starts, allowance);
        }
        let mut may_settle = !footprint.is_exact;
        for thread in access.threads.iter() {
            if may_settle && self.has_conflict(self.items[index]) {
                if self.is_settled(&footprint.bytes) {
                    break;
                }
                may_settle = false;
            }
            let reach = Reach::new(self.kernel, site, address.of(thread), access.offset);
            if let Some(starts) = reach.starts {
                self.touch(index, thread as u16, starts, allowance)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn touch(
        &mut self,
        item: usize,
        thread: u16,
        at: Starts,
        allowance: u64,
    ) -> Result<(), GaveUp> {
        let size = self.items[item].site.size;
        let mut start = at.first;
        while start <= at.last {
            let cell = |byte: u32| ((byte - self.first) >> self.cell_shift) as usize;
            for cell in cell(start)..cell(start + size) {
                self.touch_cell(item, thread, cell);
            }
            if self.work > allowance {
                return Err(GaveUp::OutOfBudget);
            }
            start += at.step;
        }
        Ok(())
    }

    #[inline]
    fn touch_cell(&mut self, item: usize, thread: u16, cell: usize) {
        let latest = self.map[cell];
        let mut next = latest;
        self.work += 2;
        while let Some(&mark) = self.marks.get(next as usize) {
            // One comparison settles a pair of items, unless it depends on the lanes.
            if (mark.thread != thread || thread == MANY) && self.judged[mark.item as usize] != item
            {
                self.compare((item, thread), (mark.item as usize, mark.thread));
            }
            self.work += 1;
            next = mark.previous;
        }
        if !self.items[item].site.writes {
            return;
        }
        if thread == MANY && self.judged[item] != item {
            self.compare((item, MANY), (item, MANY));
        }
        match self.marks.get_mut(latest as usize) {
            Some(mark) if mark.item as usize == item => mark.thread = MANY,
            _ => {
                self.map[cell] = self.marks.len() as u32;
                self.marks.push(Mark {
                    item: item as u32,
                    thread,
                    previous: latest,
                });
            }
        }
    }

    /// Judges two items that may meet at a cell in different threads. One of them writes.
    fn compare(&mut self, (one, a): (usize, u16), (other, b): (usize, u16)) {
        let (x, y) = (self.items[one], self.items[other]);
        let is_exact = x.footprint.is_exact && y.footprint.is_exact;
        let is_known = |item: Item<'_>| {
            let conflict = self.findings.sites[item.access.site.index()].conflict;
            conflict.is_some_and(|conflict| conflict.is_exact || !is_exact)
        };
        // Atomics are aligned, so those of one size that overlap are on identical bytes.
        let is_exempt = x.site.atomic && y.site.atomic && x.site.size == y.site.size;
        let are_both_past = x.access.is_left_behind && y.access.is_left_behind;
        if is_exempt || are_both_past || (is_known(x) && is_known(y)) {
            self.judged[other] = one;
            return;
        }
        if self.are_ordered((x.access, a.into()), (y.access, b.into())) {
            for access in [x.access, y.access] {
                self.findings.sites[access.site.index()].needs_warp_barrier = true;
            }
            return;
        }
        let is_exact = is_exact && !self.may_be_ordered((x.access, a.into()), (y.access, b.into()));
        let gap = match x.access.is_left_behind || y.access.is_left_behind {
            true => Gap::Exit,
            false => Gap::NoBarrier,
        };
        self.findings
            .note_pair([x.access.site, y.access.site], is_exact, gap);
    }

    /// Whether warp barriers of other shapes than aligned groups may order two accesses.
    fn may_be_ordered(&self, (x, a): (&Access, usize), (y, b): (&Access, usize)) -> bool {
        let has_passed_partial = |access: &Access, thread| {
            access.clocks.is_some_and(|[pairs, .., warps]| {
                let (all, full) = (self.values[pairs].of(thread), self.values[warps].of(thread));
                all != full || !all.is_exact()
            })
        };
        share_a_warp(a, b) && (has_passed_partial(x, a) || has_passed_partial(y, b))
    }

    /// Whether a warp barrier of both threads lies between their accesses.
    ///
    /// Two lanes of one aligned group meet at every barrier that holds the whole group, so they
    /// count those alike, until one exits. Accesses that are ordered so are not one execution of one
    /// instruction either, which is all that a check in lock-step looks for.
    fn are_ordered(&mut self, (x, a): (&Access, usize), (y, b): (&Access, usize)) -> bool {
        let (Some(first), Some(second)) = (x.clocks, y.clocks) else {
            return false;
        };

        let group = LANE_GROUPS.iter().position(|&size| a ^ b < size);
        let Some(group) = group.filter(|_| share_a_warp(a, b)) else {
            return false;
        };
        self.work += 16 * (1 + self.log.exits.len() as u64);
        let (p, q) = (
            self.values[first[group]].of(a),
            self.values[second[group]].of(b),
        );
        // Whether a thread may come first and then exit, so that the next barrier goes without it.
        let slips_away = |access: &Access, thread, own: Range, other: Range| {
            let exits_then = |exit: &Exit| {
                let clock = exit
                    .clocks
                    .map(|clocks| self.values[clocks[group]].of(thread));
                exit.threads.contains(thread) && clock.is_none_or(|clock| clock.may_equal(own))
            };
            access.slips_away
                && own.view(false).low < other.view(false).high
                && self.log.exits.iter().any(exits_then)
        };
        !p.may_equal(q) && !slips_away(x, a, p, q) && !slips_away(y, b, q, p)
    }
}
