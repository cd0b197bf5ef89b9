//! `atom` and `red`. Lanes take their turns in order.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU16, AtomicU32};
use std::sync::{Mutex, PoisonError};

use super::Context;
use super::access::{Access, Part, Region, clear, insert};
use crate::Effect;
use crate::lanes::{self, Row, low_bits};
use crate::memory::Segment;
use crate::registers::{Registers, Slot};
use crate::step::Flow;

/// The new value of a location, given its old value and the instruction's two operands.
pub type Update = Box<dyn Fn(u128, u128, u128) -> u128 + Send + Sync>;

/// One `atom` or `red`.
pub struct Atomic {
    /// It synchronises unless it is known to commute and its result is never read.
    pub access: Access,
    pub update: Update,
    /// For `atom.add.f32`, which flushes subnormals in global memory only.
    pub global_update: Option<Update>,
    /// The words of each operand, and of the result, if anything reads it.
    pub operands: [Vec<Slot>; 2],
    pub result: Vec<Slot>,
    /// Whether the kernel reads the result.
    pub polls: bool,
    /// Whether it is a `cas`, which writes only if it finds its first operand.
    pub compares: bool,
}

impl Atomic {
    #[inline(always)]
    pub fn execute(&self, cx: &mut Context<'_>, mut lanes: u32) -> Flow {
        let access = &self.access;
        access.release(cx, lanes);
        let counts = &mut cx.activity.atomics;
        counts.assign(lanes, &Row::from_fn(|lane| counts[lane].saturating_add(1)));
        while lanes != 0 {
            let part = access.part(cx, lanes);
            lanes &= !part.lanes;
            let allowed = access.observe(cx, &part, &[]);
            access.check(cx, &part, allowed, true)?;
            if allowed != part.lanes {
                clear(cx, &self.result, part.lanes & !allowed);
            }
            cx.follow_atomic(&part, allowed, access.size);
            self.update_part(cx, &part, allowed);
        }
        if self.polls {
            cx.poll();
        }
        Ok(())
    }

    fn update_part(&self, cx: &mut Context<'_>, part: &Part, lanes: u32) {
        let size = self.access.size;
        let (mut update, mut locked, mut failed) = (&self.update, None, 0);
        if let Region::Buffer(segment) = part.region {
            self.access.before_read(cx, segment, &part.offsets, lanes);
            locked = self.access.lock_flags(cx, part, lanes);
            update = self.global_update.as_ref().unwrap_or(update);
        }
        for lane in lanes::each(lanes) {
            let offset = part.offsets[lane];
            let [a, b] = [0, 1].map(|i| gather(&cx.regs, &self.operands[i], lane));
            let update = |old| update(old, a, b);
            let word = offset as usize / 4;
            let old = match part.region {
                Region::Shared(rank) => {
                    let shared =
                        &mut cx.cluster.shared[cx.launch.program.shared_start(rank) + word..];
                    update_words(shared, |word| word, offset, size, update)
                }
                Region::Local => {
                    let local = &mut cx.stack.local[word..];
                    update_words(local, |row| &mut row[lane], offset, size, update)
                }
                Region::Buffer(segment) => {
                    let old = update_buffer(segment, offset as usize, size, update);
                    let changed = (update(old) ^ old) << (128 - size * 8) != 0;
                    cx.cluster.effects.changed_global |= changed;
                    old
                }
            };
            failed |= u32::from(self.compares && (old ^ a) << (128 - size * 8) != 0) << lane;
            if self.polls && cx.launch.config.schedule.is_some() {
                cx.cluster.has_updated |= (update(old) ^ old) << (128 - size * 8) != 0;
            }
            for (word, &slot) in self.result.iter().enumerate() {
                cx.regs.row_mut(slot)[lane] = (old >> (32 * word)) as u32;
            }
        }
        if let Region::Buffer(segment) = part.region {
            self.access
                .show(cx, Effect::Update, (segment, &part.offsets.0, lanes), &[]);
        }
        self.access
            .show_flags(cx, part, (lanes, lanes & !failed), locked.as_deref_mut());
    }
}

#[inline(always)]
pub(super) fn gather(regs: &Registers<'_>, slots: &[Slot], lane: usize) -> u128 {
    (slots.iter().rev()).fold(0, |bits, &slot| {
        bits << 32 | u128::from(regs.row(slot)[lane])
    })
}

/// Updates memory that only this host thread can see, and returns the old value.
#[inline(always)]
fn update_words<T>(
    cells: &mut [T],
    word: impl Fn(&mut T) -> &mut u32,
    offset: u32,
    size: u32,
    update: impl Fn(u128) -> u128,
) -> u128 {
    if size <= 4 {
        let word = word(&mut cells[0]);
        let old = u128::from(*word >> (offset % 4 * 8) & low_bits(size * 8) as u32);
        *word = insert(*word, offset, size, update(old) as u32);
        return old;
    }
    let cells = &mut cells[..size as usize / 4];
    let old = (cells.iter_mut().rev()).fold(0, |bits, cell| bits << 32 | u128::from(*word(cell)));
    let new = update(old);
    for (index, cell) in cells.iter_mut().enumerate() {
        *word(cell) = (new >> (32 * index)) as u32;
    }
    old
}

/// Updates global memory indivisibly, and returns the old value.
pub(super) fn update_buffer(
    to: Segment,
    offset: usize,
    size: u32,
    update: impl Fn(u128) -> u128,
) -> u128 {
    macro_rules! exchange {
        ($cell:expr) => {
            $cell
                .update(SeqCst, SeqCst, |old| update(old.into()) as _)
                .into()
        };
    }
    match size {
        2 => exchange!(to.cells::<AtomicU16>()[offset / 2]),
        4 => exchange!(to.cells::<AtomicU32>()[offset / 4]),
        8 => exchange!(to.words[offset / 8]),
        _ => {
            static WIDE: Mutex<()> = Mutex::new(());
            let _held = WIDE.lock().unwrap_or_else(PoisonError::into_inner);
            let (low, high) = (&to.words[offset / 8], &to.words[offset / 8 + 1]);
            let old = u128::from(high.load(SeqCst)) << 64 | u128::from(low.load(SeqCst));
            let new = update(old);
            low.store(new as u64, SeqCst);
            high.store((new >> 64) as u64, SeqCst);
            old
        }
    }
}
