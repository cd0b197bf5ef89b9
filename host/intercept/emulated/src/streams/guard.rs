//! Protects the pages of managed and pinned memory that the host must not use yet.
//!
//! A page is protected only if work that the host has not waited for touches every byte of it that
//! is allocated. Any access that faults is then a race. So a correct program never faults, and none
//! of its system calls fails on a protected page.
//!
//! There are three exceptions, for the few bytes in which results, parameters and flags travel. A fault on
//! a byte that does not race then only lifts the protection.
//!
//! - While all that work has used of an allocation fills no page, the rest of it counts as padding.
//! - Managed memory of one page at most is protected for any of its bytes, such as one field.
//! - An allocation of one page at most is protected while it holds a flag that the host has not read.

use std::collections::BTreeMap;
use std::ops::Range;

use grace_process::pages::PAGE;
use grace_process::threads::has_one_thread;
use grace_report::MemoryKind;
use grace_stand_in_api::{HostRun, foreseen_runs, guardable_addresses};
use grace_streams::{ByteSet, ByteSetBuilder, CHUNK, Clock, History, Mask};

use super::{Detail, host_access};
use crate::allocations;

/// The most runs of pages that are protected in one allocation at a time. Each costs the process
/// two of its mappings.
const MOST_RUNS: usize = 256;

/// Whether some of these bytes are managed or pinned.
pub fn is_in_host_memory(bytes: &ByteSet) -> bool {
    let mut known = 0..0;
    bytes.extents().any(|extent| {
        !known.contains(&extent.start)
            && allocations::extent(extent.start).is_some_and(|(extent, memory)| {
                known = extent;
                memory != MemoryKind::Device
            })
    })
}

/// Sets what the program may do with these pages, and gives whether that worked.
pub fn allow(pages: Range<u64>, access: libc::c_int) -> bool {
    // SAFETY: they are the program's view of the arena, which this library does not use.
    unsafe { libc::mprotect(pages.start as _, (pages.end - pages.start) as usize, access) == 0 }
}

/// The whole pages around some addresses.
pub fn pages_around(bytes: &Range<u64>) -> Range<u64> {
    let page = PAGE as u64;
    bytes.start / page * page..bytes.end.next_multiple_of(page)
}

fn hull(one: &Range<u64>, other: &Range<u64>) -> Range<u64> {
    one.start.min(other.start)..one.end.max(other.end)
}

/// The pages that lie wholly within some addresses. The range is empty if there are none.
fn pages_within(bytes: Range<u64>) -> Range<u64> {
    let page = PAGE as u64;
    bytes.start.next_multiple_of(page)..bytes.end / page * page
}

#[derive(Default)]
pub struct Guard {
    /// By the start of each allocation, addresses that take in all that work has used of it. They
    /// stop growing once they hold a whole page.
    used: BTreeMap<u64, Range<u64>>,
    /// By the start of each allocation, addresses that take in all its protected pages.
    protected: BTreeMap<u64, Range<u64>>,
    /// By the start of an allocation of one page, what the host learns when it next uses that.
    signals: BTreeMap<u64, Clock>,
    /// Whether a host function is running.
    pub(super) has_host_function: bool,
}

impl Guard {
    /// What copies and fills that are held back will use of some pages. It is protected as if they
    /// had run, but for the host functions in front of them.
    pub(super) fn foreseen(&self, pages: &Range<u64>) -> Vec<HostRun> {
        let within = |(run, writes): HostRun| {
            let run = run.start.max(pages.start)..run.end.min(pages.end);
            (!run.is_empty() && !self.has_host_function).then_some((run, writes))
        };
        let runs = Vec::from_iter(foreseen_runs().into_iter().filter_map(within));
        // Another thread may fill those bytes for the function, and its system calls must not fail.
        if runs.is_empty() || has_one_thread() {
            runs
        } else {
            Vec::new()
        }
    }

    /// Some work has written a flag in this page, which [`Guard::protect`] is then to protect.
    pub(super) fn add_signal(&mut self, page: u64, told: &Clock) {
        self.signals.entry(page).or_default().join(told);
    }

    /// What the flags in the pages of these addresses tell, unless they have been read before.
    pub(super) fn take_signals(&mut self, addresses: Range<u64>) -> Vec<Clock> {
        let taken = (self.signals).extract_if(pages_around(&addresses), |_, _| true);
        taken.map(|(_, told)| told).collect()
    }

    /// Protects what it can of the pages that some work has just touched.
    pub(super) fn protect<'a>(
        &mut self,
        history: &History<Detail>,
        host: &Clock,
        touched: impl IntoIterator<Item = &'a ByteSet>,
    ) {
        let (arena, mut hulls) = (guardable_addresses(), BTreeMap::<u64, Range<u64>>::new());
        let mut allocation = 0..0;
        for extent in touched.into_iter().flat_map(ByteSet::extents) {
            // A run of chunks may cover neighbouring allocations.
            let mut start = extent.start;
            while start < extent.end && arena.contains(&start) {
                if !allocation.contains(&start) {
                    let found = allocations::extent(start).map(|(bytes, _)| pages_around(&bytes));
                    let Some(found) = found.filter(|found| found.contains(&start)) else {
                        break;
                    };
                    allocation = found;
                }
                let part = start..extent.end.min(allocation.end);
                start = part.end;
                let known = hulls.entry(allocation.start).or_insert(part.clone());
                *known = hull(known, &part);
            }
        }
        (hulls.into_values()).for_each(|bytes| self.refresh(history, host, bytes));
    }

    /// Lifts the protection that the host's latest wait has made needless.
    pub(super) fn relax(&mut self, history: &History<Detail>, host: &Clock) {
        self.signals.retain(|_, told| !host.includes(told));
        for bytes in self.protected.clone().into_values() {
            self.refresh(history, host, bytes);
        }
    }

    /// Lifts the protection of memory that has been freed, whose next owner may use other parts.
    pub(super) fn forget(&mut self, history: &History<Detail>, host: &Clock, bytes: Range<u64>) {
        self.used.remove(&bytes.start);
        self.signals.remove(&bytes.start);
        self.refresh(history, host, bytes);
    }

    /// Gives the pages of `bytes`, which are in one allocation, the protection that they need.
    fn refresh(&mut self, history: &History<Detail>, host: &Clock, bytes: Range<u64>) {
        let is_in_arena = guardable_addresses().contains(&bytes.start);
        let Some((allocation, memory)) = is_in_arena
            .then(|| allocations::extent(bytes.start))
            .flatten()
        else {
            return;
        };
        let pages = pages_around(&bytes);
        if let Some(known) = self.protected.get(&allocation.start) {
            allow(pages.clone(), libc::PROT_READ | libc::PROT_WRITE);
            if hull(known, &pages) == pages {
                self.protected.remove(&allocation.start);
            }
        }
        let [mut touched, mut written] = <[ByteSetBuilder; 2]>::default();
        let is_small =
            memory == MemoryKind::Managed && allocation.end - allocation.start <= PAGE as u64;
        let mut used = self.used.remove(&allocation.start);
        let is_short = |used: &Range<u64>| pages_within(used.clone()).is_empty();
        history.visit(pages.clone(), |touch, chunks, mask| {
            if used.as_ref().is_none_or(is_short) {
                let own = mask.hull_in(&chunks);
                used = Some(hull(used.as_ref().unwrap_or(&own), &own));
            }
            let (chunks, mask) = match is_small {
                true => (pages.start / CHUNK..pages.end / CHUNK, &Mask::FULL),
                false => (chunks, mask),
            };
            if !host.knows(touch.epoch) && !touch.about.is_shared_with_host {
                touched.insert_chunks(chunks.clone(), mask);
                if touch.writes {
                    written.insert_chunks(chunks, mask);
                }
            }
        });
        for (run, writes) in self.foreseen(&pages) {
            used = Some(hull(used.as_ref().unwrap_or(&run), &run));
            let run = if is_small { pages.clone() } else { run };
            touched.insert(run.clone(), |_| ());
            if writes {
                written.insert(run, |_| ());
            }
        }
        if (self.signals.get(&allocation.start)).is_some_and(|told| !host.includes(told)) {
            written.insert(pages.clone(), |_| ());
        }
        let meant = used.clone().filter(is_short).unwrap_or(allocation.clone());
        self.used.extend(used.map(|used| (allocation.start, used)));
        for (mut bytes, access) in [(touched, libc::PROT_READ), (written, libc::PROT_NONE)] {
            let around = pages_around(&meant);
            bytes.insert(around.start..meant.start, |_| ());
            bytes.insert(meant.end..around.end, |_| ());
            let bytes = bytes.finish();
            let runs = (bytes.whole_runs().map(pages_within)).filter(|run| !run.is_empty());
            for run in runs.take(MOST_RUNS) {
                if host_access::catch_faults() && allow(run.clone(), access) {
                    let known = self
                        .protected
                        .entry(allocation.start)
                        .or_insert(run.clone());
                    *known = hull(known, &run);
                }
            }
        }
    }
}
