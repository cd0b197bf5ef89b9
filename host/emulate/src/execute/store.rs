//! Stores. Where lanes collide, the highest wins.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use super::Context;
use super::access::{Access, MAX_WORDS, Part, Region, Target, insert};
use crate::Effect;
use crate::lanes::{self, Row, low_bits};
use crate::memory::Segment;
use crate::registers::{Slot, Value};
use crate::step::{Flow, Step, vectorized};

/// What some lanes store, and where in a region.
#[derive(Clone, Copy)]
struct Data<'a> {
    lanes: u32,
    offsets: &'a Row,
    size: u32,
    slots: &'a [Slot],
}

impl Access {
    /// A step that stores one word from each of `slots`, or the low bytes of one. The commonest
    /// kinds get code of their own.
    pub fn store_step(self, slots: Vec<Slot>) -> Step {
        self.with_short_way(&slots, true, self.general_store_step(slots.clone()))
    }

    fn general_store_step(self, slots: Vec<Slot>) -> Step {
        let slot = [slots[0]];
        match (self.target, self.size) {
            (Target::Shared, 4) => vectorized(
                #[inline(always)]
                move |cx, lanes| {
                    self.known_as(Target::Shared, 4)
                        .store_inline(cx, lanes, &slot)
                },
            ),
            (_, 4) => vectorized(
                #[inline(always)]
                move |cx, lanes| self.known_as(self.target, 4).store_inline(cx, lanes, &slot),
            ),
            _ => vectorized(
                #[inline(always)]
                move |cx, lanes| self.store_inline(cx, lanes, &slots),
            ),
        }
    }

    #[inline(never)]
    pub(super) fn store(self, cx: &mut Context, lanes: u32, slots: &[Slot]) -> Flow {
        self.store_inline(cx, lanes, slots)
    }

    #[inline(always)]
    fn store_inline(self, cx: &mut Context, lanes: u32, slots: &[Slot]) -> Flow {
        if self.synchronizes {
            self.release(cx, lanes);
        }
        let part = self.part(cx, lanes);
        let data = Data {
            lanes: self.observe_store(cx, &part, slots),
            offsets: &part.offsets,
            size: self.size,
            slots,
        };
        self.check(cx, &part, data.lanes, true)?;
        cx.follow_store(&part, data.lanes, self.size);
        match part.region {
            _ if data.lanes == 0 => {}
            Region::Shared(rank) => {
                data.store_shared(cx, rank);
                self.show_flags(cx, &part, (data.lanes, data.lanes), None);
            }
            Region::Local => data.store_local(cx),
            Region::Buffer(to) => {
                let mut locked = self.lock_flags(cx, &part, data.lanes);
                if !cx.cluster.effects.changed_global {
                    cx.cluster.effects.changed_global =
                        !cx.cluster.compares_stores || data.changes(cx, to);
                }
                self.show(cx, Effect::Write, (to, &part.offsets.0, data.lanes), slots);
                match to.mapped && cx.delayed.is_some() {
                    true => data.store_late(cx, to),
                    false => data.store_buffer(cx, to),
                }
                self.show_flags(cx, &part, (data.lanes, data.lanes), locked.as_deref_mut());
            }
        }
        match lanes & !part.lanes {
            0 => Ok(()),
            elsewhere => self.store(cx, elsewhere, slots),
        }
    }

    #[inline(always)]
    fn observe_store(&self, cx: &mut Context, part: &Part, slots: &[Slot]) -> u32 {
        if self.site.is_none() || !matches!(part.region, Region::Shared(_)) {
            return part.lanes;
        }
        if let [slot] = *slots {
            let (words, kept) = (cx.regs.row(slot), low_bits(self.size * 8) as u32);
            let words = Row::from_fn(|lane| words[lane] & kept);
            return self.observe(cx, part, std::slice::from_ref(&words.0));
        }
        let mut words = [[0; 32]; MAX_WORDS];
        for (words, &slot) in words.iter_mut().zip(slots) {
            *words = cx.regs.row(slot).0;
        }
        self.observe(cx, part, &words[..slots.len()])
    }
}

impl Data<'_> {
    #[inline(always)]
    fn store_shared(self, cx: &mut Context, rank: u32) {
        let shared = &mut cx.cluster.shared[cx.launch.program.shared_start(rank)..];
        let Self { lanes, offsets, .. } = self;
        cx.polls = 0;
        if self.size == 4
            && offsets.is_progression(offsets[0], 4)
            && let Some(words) = shared.get_mut(offsets[0] as usize / 4..)
            && let Some(words) = words.first_chunk_mut()
        {
            *words = Row::select(lanes, cx.regs.row(self.slots[0]), &Row(*words)).0;
            return;
        }
        for (word, &slot) in self.slots.iter().enumerate() {
            let (shared, values) = (&mut shared[word..], cx.regs.row(slot));
            if self.size < 4 {
                for lane in lanes::each(lanes) {
                    let cell = &mut shared[offsets[lane] as usize / 4];
                    *cell = insert(*cell, offsets[lane], self.size, values[lane]);
                }
            } else {
                lanes::for_each(lanes, |lane| {
                    shared[offsets[lane] as usize / 4] = values[lane]
                });
            }
        }
    }

    #[inline(always)]
    fn store_local(self, cx: &mut Context) {
        let Self { lanes, offsets, .. } = self;
        let (offset, same) = offsets.first_group(lanes);
        for (word, &slot) in self.slots.iter().enumerate() {
            let (local, values) = (&mut cx.stack.local[word..], cx.regs.row(slot));
            if same == lanes && self.size >= 4 {
                local[offset as usize / 4].assign(lanes, values);
                continue;
            }
            for lane in lanes::each(lanes) {
                let cell = &mut local[offsets[lane] as usize / 4][lane];
                *cell = insert(*cell, offsets[lane], self.size.min(4), values[lane]);
            }
        }
    }

    /// An aligned pair of words is written at once, since another host thread may be reading it.
    #[inline(always)]
    fn store_buffer(self, cx: &mut Context, to: Segment) {
        let (lanes, values) = (self.lanes, cx.regs.row(self.slots[0]));
        let at = |lane| self.offsets[lane] as usize;
        match self.size {
            1 => lanes::each(lanes).for_each(|lane| {
                to.cells::<AtomicU8>()[at(lane)].store(values[lane] as u8, Relaxed);
            }),
            2 => lanes::each(lanes).for_each(|lane| {
                to.cells::<AtomicU16>()[at(lane) / 2].store(values[lane] as u16, Relaxed);
            }),
            4 => lanes::for_each(lanes, |lane| {
                to.cells::<AtomicU32>()[at(lane) / 4].store(values[lane], Relaxed);
            }),
            _ => {
                for (pair, &[low, high]) in self.slots.as_chunks().0.iter().enumerate() {
                    let (cells, values) = (&to.words[pair..], cx.regs.view(Value { low, high }));
                    for lane in lanes::each(lanes) {
                        cells[at(lane) / 8].store(values.get(lane), Relaxed);
                    }
                }
            }
        }
    }

    #[inline(never)]
    fn changes(self, cx: &Context, to: Segment) -> bool {
        let cells = to.cells::<AtomicU32>();
        lanes::each(self.lanes).any(|lane| {
            let offset = self.offsets[lane];
            (self.slots.iter().zip(&cells[offset as usize / 4..])).any(|(&slot, cell)| {
                let old = cell.load(Relaxed);
                insert(old, offset, self.size.min(4), cx.regs.row(slot)[lane]) != old
            })
        })
    }

    #[inline(never)]
    fn store_late(self, cx: &mut Context, to: Segment) {
        let warp = cx.resident_warp();
        let Some(delayed) = &mut cx.delayed else {
            return;
        };
        cx.cluster.effects.changed_global = true;
        for (pair, slots) in (0..).zip(self.slots.chunks(2)) {
            let (low, high) = (slots[0], slots.get(1).copied().unwrap_or(Slot::ZERO));
            for lane in lanes::each(self.lanes) {
                let address = to.locate(self.offsets[lane]) + pair * 8;
                let bits = cx.regs.get(Value { low, high }, lane);
                delayed.store(cx.launch, (warp, lane), address, self.size.min(8), bits);
            }
        }
    }
}
