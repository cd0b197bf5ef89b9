//! The values that a launch's flags in global memory have had, if it has a [`FlagTest`].
//!
//! They tell an observer how early a poll could have ended. The kernel itself always reads the
//! present value. A flag or a value for which there is no room only makes that answer later.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;

use super::Context;
use super::flag_test::FlagTest;
use crate::Moments;
use crate::lanes::{self, Row, low_bits};
use crate::memory::Segment;

/// How many flags may have a history before one that nothing has tested yet gets none.
const EARLY_FLAGS: usize = 1 << 12;
const MOST_FLAGS: usize = 1 << 16;
/// How many values any flag keeps.
const FEW_VALUES: usize = 32;
/// How many one keeps that has been tested: more than there can be blocks at a grid barrier.
const MANY_VALUES: usize = 1 << 13;
/// How many all may keep beyond their few.
const SPARE_VALUES: usize = 1 << 18;

/// A value, and the moment from which a flag had it.
#[derive(Clone, Copy)]
pub struct Change {
    pub moment: u64,
    pub value: u64,
}

#[derive(Default)]
struct History {
    size: u32,
    is_tested: bool,
    /// Oldest first, and never empty.
    changes: VecDeque<Change>,
}

/// See the module.
#[derive(Default)]
pub struct FlagHistories {
    now: u64,
    by_address: FxHashMap<u64, History>,
    spare_used: usize,
}

/// The flags that some lanes use in one allocation.
#[derive(Clone, Copy)]
pub struct Used<'a> {
    pub segment: Segment<'a>,
    pub offsets: &'a Row,
    pub lanes: u32,
    pub size: u32,
    pub test: Option<&'a FlagTest>,
}

impl Used<'_> {
    /// Each lane, with its flag's address and present value.
    fn each(self) -> impl Iterator<Item = (usize, u64, u64)> {
        let lanes = if self.size <= 8 { self.lanes } else { 0 };
        lanes::each(lanes).map(move |lane| {
            let offset = self.offsets[lane];
            let word = self.segment.words[offset as usize / 8].load(Relaxed);
            let value = word >> (offset % 8 * 8) & low_bits(self.size * 8);
            (lane, self.segment.address + u64::from(offset), value)
        })
    }
}

impl FlagHistories {
    /// These flags are about to be used. One that something else has written starts anew.
    pub fn before(&mut self, used: Used) {
        self.now += 1;
        let is_tested = used.test.is_some();
        let room = if is_tested { MOST_FLAGS } else { EARLY_FLAGS };
        for (_, address, value) in used.each() {
            if self.by_address.len() >= room && !self.by_address.contains_key(&address) {
                continue;
            }
            let history = self.by_address.entry(address).or_default();
            history.is_tested |= is_tested;
            let latest = history.changes.back().map(|change| change.value);
            if (history.size, latest) != (used.size, Some(value)) {
                let moment = self.now;
                history.size = used.size;
                history.changes.clear();
                history.changes.push_back(Change { moment, value });
            }
        }
    }

    /// They have been used, and the `written` lanes have written theirs.
    pub fn after(&mut self, cx: &mut Context, used: Used, written: u32) -> Moments {
        self.now += 1;
        let mut moments = Moments {
            now: self.now,
            ..Moments::default()
        };
        for (lane, address, value) in used.each() {
            let Some(History {
                changes, is_tested, ..
            }) = self.by_address.get_mut(&address)
            else {
                continue;
            };
            let latest = changes[changes.len() - 1];
            if let Some(test) = used.test {
                // The host, or a plain store, may have written since.
                if latest.value == value {
                    moments.backdated |= 1 << lane;
                    moments.of_lanes[lane] = test.alike_since(cx, (lane, address), changes);
                }
            } else if written >> lane & 1 != 0
                && (latest.value != value || latest.moment == self.now)
            {
                if latest.moment != self.now {
                    let moment = self.now;
                    changes.push_back(Change { moment, value });
                    let may_grow = *is_tested
                        && changes.len() <= MANY_VALUES
                        && self.spare_used < SPARE_VALUES;
                    match changes.len() > FEW_VALUES {
                        true if may_grow => self.spare_used += 1,
                        true => _ = changes.pop_front(),
                        false => {}
                    }
                }
                moments.changed |= 1 << lane;
                moments.of_lanes[lane] = changes[0].moment;
            }
        }
        moments
    }
}
