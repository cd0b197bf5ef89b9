//! The threads that close a suspect epoch together.

use super::block::{Entries, Slot};
use super::coalesced::CoalescedGroup;
use super::machine;
use crate::tables::linked;

/// Threads that hold all of an epoch's entries between them. Every member makes the same calls.
pub trait ThreadGroup: Copy {
    /// Whether the calling thread is the one that acts for all.
    fn leads(self) -> bool;

    /// Orders the members' earlier accesses before their later ones.
    fn sync(self);

    /// Like [`ThreadGroup::sync`], and tells whether any member passed `true`.
    fn any(self, mine: bool) -> bool;

    /// Calls `visit` with the calling member's share of the block's columns.
    fn each_column(self, visit: impl FnMut(Entries));

    /// The answer that the leader gets.
    #[inline(always)]
    fn ask(self, question: impl FnOnce() -> bool) -> bool {
        self.any(self.leads() && question())
    }
}

/// The greatest of some threads' values, which are all below `limit`, a power of two. `any` tells
/// whether any of those threads passed `true`.
#[inline(always)]
pub fn greatest(mine: u32, limit: u32, any: impl Fn(bool) -> bool) -> u32 {
    let (mut greatest, mut bit) = (0, limit / 2);
    while bit != 0 {
        if any(mine >= greatest | bit) {
            greatest |= bit;
        }
        bit /= 2;
    }
    greatest
}

/// Every thread that has not exited, each with its own column.
#[derive(Clone, Copy)]
pub struct WholeBlock {
    pub own: Entries,
    pub leads: bool,
}

impl ThreadGroup for WholeBlock {
    #[inline(always)]
    fn leads(self) -> bool {
        self.leads
    }

    #[inline(always)]
    fn sync(self) {
        machine::barrier();
    }

    #[inline(always)]
    fn any(self, mine: bool) -> bool {
        machine::barrier_any(mine)
    }

    #[inline(always)]
    fn each_column(self, mut visit: impl FnMut(Entries)) {
        visit(self.own);
    }
}

/// One coalesced group, which reads a slot's columns while all other threads wait or have exited.
#[derive(Clone, Copy)]
pub struct OneGroup {
    pub coalesced: CoalescedGroup,
    pub slot: Slot,
}

impl ThreadGroup for OneGroup {
    #[inline(always)]
    fn leads(self) -> bool {
        self.coalesced.leads()
    }

    #[inline(always)]
    fn sync(self) {
        self.coalesced.sync();
    }

    #[inline(always)]
    fn any(self, mine: bool) -> bool {
        self.coalesced.sync();
        self.coalesced.any(mine)
    }

    #[inline(always)]
    fn each_column(self, mut visit: impl FnMut(Entries)) {
        self.coalesced.share(linked::threads(), |thread| {
            let log = self.slot.log(thread);
            visit(Entries::new(log, log.column().rows(), thread));
        });
    }
}
