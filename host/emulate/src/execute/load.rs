//! Loads.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, fence};

use super::Context;
use super::access::{Access, Region, Target, clear};
use crate::Effect;
use crate::lanes::{self, Row};
use crate::memory::Segment;
use crate::registers::Slot;
use crate::space::high_word;
use crate::step::{Flow, Step, vectorized};

impl Access {
    /// A step that loads one word into each of `slots`. A narrower value lands in the low bits.
    /// The commonest kinds get code of their own.
    pub fn load_step(self, slots: Vec<Slot>) -> Step {
        self.with_short_way(&slots, false, self.general_load_step(slots.clone()))
    }

    fn general_load_step(self, slots: Vec<Slot>) -> Step {
        let slot = [slots[0]];
        match (self.target, self.size) {
            (Target::Shared, 4) => vectorized(
                #[inline(always)]
                move |cx, lanes| {
                    self.known_as(Target::Shared, 4)
                        .load_inline(cx, lanes, &slot)
                },
            ),
            (_, 4) => vectorized(
                #[inline(always)]
                move |cx, lanes| self.known_as(self.target, 4).load_inline(cx, lanes, &slot),
            ),
            _ => vectorized(
                #[inline(always)]
                move |cx, lanes| self.load_inline(cx, lanes, &slots),
            ),
        }
    }

    #[inline(never)]
    pub(super) fn load(self, cx: &mut Context, lanes: u32, slots: &[Slot]) -> Flow {
        self.load_inline(cx, lanes, slots)
    }

    #[inline(always)]
    fn load_inline(self, cx: &mut Context, lanes: u32, slots: &[Slot]) -> Flow {
        let part = self.part(cx, lanes);
        let (offsets, allowed) = (&part.offsets, self.observe(cx, &part, &[]));
        if allowed != part.lanes {
            clear(cx, slots, part.lanes & !allowed);
        }
        self.check(cx, &part, allowed, false)?;
        match part.region {
            _ if allowed == 0 => {}
            Region::Shared(rank) => {
                load_shared(cx, rank, offsets, allowed, slots);
                self.show_flags(cx, &part, (allowed, 0), None);
            }
            Region::Local => load_local(cx, offsets, allowed, slots),
            Region::Buffer(segment) => {
                self.before_read(cx, segment, offsets, allowed);
                let mut locked = self.lock_flags(cx, &part, allowed);
                load_buffer(cx, segment, offsets, allowed, slots);
                self.show_flags(cx, &part, (allowed, 0), locked.as_deref_mut());
                self.show(cx, Effect::Read, (segment, &offsets.0, allowed), &[]);
            }
        }
        cx.follow_load(&part, allowed, self.size);
        if self.size < 4 {
            let words = cx.regs.row_mut(slots[0]);
            let shifted = Row::from_fn(|lane| words[lane] >> (offsets[lane] % 4 * 8));
            words.assign(allowed, &shifted);
        }
        if self.synchronizes {
            fence(Acquire);
            cx.poll();
        }
        match lanes & !part.lanes {
            0 => Ok(()),
            elsewhere => self.load(cx, elsewhere, slots),
        }
    }
}

#[inline(always)]
fn load_shared(cx: &mut Context, rank: u32, offsets: &Row, lanes: u32, slots: &[Slot]) {
    let shared = &cx.cluster.shared[cx.launch.program.shared_start(rank)..];
    let start = offsets[0] as usize / 4;
    if offsets.is_progression(offsets[0], 4)
        && let Some(words) = shared.get(start..).and_then(<[u32]>::first_chunk)
        && let [slot] = *slots
    {
        return cx.regs.write(slot, lanes, &Row(*words));
    }
    let is_uniform = offsets.is_progression(offsets[0], 0);
    for (word, &slot) in slots.iter().enumerate() {
        let (shared, row) = (&shared[word..], cx.regs.row_mut(slot));
        if is_uniform {
            row.assign(lanes, &Row::splat(shared[start]));
        } else {
            lanes::for_each(lanes, |lane| row[lane] = shared[offsets[lane] as usize / 4]);
        }
    }
}

#[inline(always)]
fn load_local(cx: &mut Context, offsets: &Row, lanes: u32, slots: &[Slot]) {
    let (offset, same) = offsets.first_group(lanes);
    for (word, &slot) in slots.iter().enumerate() {
        let (local, row) = (&cx.stack.local[word..], cx.regs.row_mut(slot));
        if same == lanes {
            row.assign(lanes, &local[offset as usize / 4]);
        } else {
            lanes::each(lanes).for_each(|lane| row[lane] = local[offsets[lane] as usize / 4][lane]);
        }
    }
}

/// An aligned pair of words is read at once, since another host thread may be writing it.
#[inline(always)]
fn load_buffer(cx: &mut Context, from: Segment, offsets: &Row, lanes: u32, slots: &[Slot]) {
    if let [slot] = *slots {
        let (cells, row) = (from.cells::<AtomicU32>(), cx.regs.row_mut(slot));
        return lanes::for_each(lanes, |lane| {
            row[lane] = cells[offsets[lane] as usize / 4].load(Relaxed);
        });
    }
    for (pair, &[low, high]) in slots.as_chunks().0.iter().enumerate() {
        let (cells, mut values) = (&from.words[pair..], [0; 32]);
        lanes::for_each(lanes, |lane| {
            values[lane] = cells[offsets[lane] as usize / 8].load(Relaxed)
        });
        (cx.regs).write(low, lanes, &Row::from_fn(|lane| values[lane] as u32));
        (cx.regs).write(high, lanes, &Row::from_fn(|lane| high_word(values[lane])));
    }
}
