//! What the host learns from flags that a launch writes in managed or pinned memory.
//!
//! The host's polls cannot be seen in general, so it is taken to have read a flag once that is
//! written. Where the flag's page can be protected before the host has had a chance to read it,
//! the host learns only by its first use of that page.

use std::ops::Range;

use grace_engine::{FootprintPart, GlobalSites};
use grace_process::pages::PAGE;
use grace_stand_in_api::{guardable_addresses, has_always_caught_up};
use grace_streams::{ByteSet, Clock};

use super::{State, guard};
use crate::allocations;

/// The flags that a launch has written for the host.
pub struct Signal<'a> {
    flags: Vec<&'a ByteSet>,
    /// Whether they are plain stores that follow a fence, for want of any atomic or volatile one.
    are_plain: bool,
}

impl<'a> Signal<'a> {
    pub fn of(sites: &GlobalSites, parts: &'a [FootprintPart]) -> Option<Self> {
        [false, true].into_iter().find_map(|are_plain| {
            let is_flag = |part: &&FootprintPart| match are_plain {
                false => sites.all[part.site].reaches_host,
                true => part.follows_system_fence,
            };
            let writes = parts.iter().filter(|part| part.writes).filter(is_flag);
            let bytes = writes.map(|part| &part.bytes);
            let flags = Vec::from_iter(bytes.filter(|bytes| guard::is_in_host_memory(bytes)));
            (!flags.is_empty()).then_some(Self { flags, are_plain })
        })
    }

    /// Whether a launch that releases has made these accesses too late for its flags to tell of them.
    pub fn misses(&self, part: &FootprintPart) -> bool {
        part.follows_last_signal && !self.are_plain
    }

    /// The allocation of all the flags, if it has one page that can be protected.
    fn page(&self) -> Option<Range<u64>> {
        let mut extents = self.flags.iter().flat_map(|bytes| bytes.extents());
        let (allocation, _) = allocations::extent(extents.next()?.start)?;
        let page = guard::pages_around(&allocation);
        let fits = page.end - page.start == PAGE as u64
            && guardable_addresses().contains(&page.start)
            && extents.all(|extent| page.contains(&extent.start));
        fits.then_some(page)
    }
}

impl State {
    /// Like [`State::protect`], for a launch whose flags tell of all that is in `told`.
    pub(super) fn signal<'a>(
        &mut self,
        touched: impl IntoIterator<Item = &'a ByteSet>,
        (signal, told): (&Signal<'_>, &Clock),
        has_one_thread: bool,
    ) {
        // If so, the program's only thread is still in the call that gave the launch.
        let is_unread = |_: &_| has_always_caught_up() && has_one_thread;
        match signal.page().filter(is_unread) {
            Some(page) if !signal.are_plain => {
                self.guard.add_signal(page.start, told);
                self.protect(touched, None);
                if !has_always_caught_up() {
                    self.read_signals(page);
                }
            }
            _ => {
                self.protect(touched, Some(told));
                self.host_learns(told);
            }
        }
    }

    /// The host may have read the flags in the pages of these addresses.
    pub(super) fn read_signals(&mut self, addresses: Range<u64>) {
        for told in self.guard.take_signals(addresses) {
            self.host_learns(&told);
        }
    }
}
