//! A short way for the commonest access: a plain word of the block's shared memory, which nothing
//! watches. Whatever is unusual about it, such as a bad address, is left to the general step.
//!
//! Lanes go eight at a time, since those of a row of a tile mostly read one word or consecutive ones.

use std::array::from_fn;

use super::Context;
use super::access::{Access, Target};
use crate::lanes::{self, Row};
use crate::registers::Slot;
use crate::space::shared_base;
use crate::step::{Step, vectorized};

const GROUP: usize = 8;

impl Access {
    /// A step that does what `general` does, which loads or stores the register `slots`.
    pub(super) fn with_short_way(self, slots: &[Slot], is_store: bool, general: Step) -> Step {
        let is_plain = self.site.is_none() && !self.is_strong && !self.synchronizes;
        let (&[slot], Target::Shared, 4, true) = (slots, self.target, self.size, is_plain) else {
            return general;
        };
        let address = (self.base.low, self.offset as u32);
        match is_store {
            true => vectorized(
                #[inline(always)]
                move |cx, lanes| {
                    store(cx, address, lanes, slot).map_or_else(|| general(cx, lanes), Ok)
                },
            ),
            false => vectorized(
                #[inline(always)]
                move |cx, lanes| {
                    load(cx, address, lanes, slot).map_or_else(|| general(cx, lanes), Ok)
                },
            ),
        }
    }
}

/// Each lane's word in the block's shared memory, unless some of that memory is undefined. A
/// misaligned address gives a word far beyond the end.
#[inline(always)]
fn words(cx: &Context, (base, offset): (Slot, u32)) -> Option<Row> {
    if cx.launch.follows_undefined && !cx.cluster.undefined.bitmap.is_all_defined() {
        return None;
    }
    let (base, offset) = (
        cx.regs.row(base),
        offset.wrapping_sub(shared_base(cx.block.rank)),
    );
    Some(Row::from_fn(|lane| {
        base[lane].wrapping_add(offset).rotate_right(2)
    }))
}

/// Where the block's words lie in the cluster's shared memory.
#[inline(always)]
fn extent(cx: &Context) -> std::ops::Range<usize> {
    let start = cx.launch.program.shared_start(cx.block.rank);
    start..start + cx.launch.program.shared_bytes as usize / 4
}

#[inline(always)]
fn goes_up_by(words: &[u32; GROUP], step: u32) -> bool {
    *words == from_fn(|lane| words[0].wrapping_add(step * lane as u32))
}

#[inline(always)]
fn load(cx: &mut Context, address: (Slot, u32), lanes: u32, slot: Slot) -> Option<()> {
    let (words, shared) = (words(cx, address)?, cx.cluster.shared.get(extent(cx))?);
    if words.is_progression(words[0], 1) {
        let values = Row(*shared.get(words[0] as usize..)?.first_chunk()?);
        cx.regs.write(slot, lanes, &values);
        return Some(());
    }
    let mut values = Row::ZERO;
    let groups = words.0.as_chunks::<GROUP>().0.iter();
    for (words, values) in groups.zip(values.0.as_chunks_mut::<GROUP>().0) {
        if goes_up_by(words, 1) {
            *values = *shared.get(words[0] as usize..)?.first_chunk()?;
        } else if goes_up_by(words, 0) {
            *values = [*shared.get(words[0] as usize)?; GROUP];
        } else {
            for (&word, value) in words.iter().zip(values) {
                *value = *shared.get(word as usize)?;
            }
        }
    }
    cx.regs.write(slot, lanes, &values);
    Some(())
}

/// If it gives up, it may have made some of the writes, which does no harm to make again.
#[inline(always)]
fn store(cx: &mut Context, address: (Slot, u32), lanes: u32, slot: Slot) -> Option<()> {
    let (words, extent) = (words(cx, address)?, extent(cx));
    if !cx.activity.marks.is_empty() {
        return None;
    }
    cx.polls = 0;
    let (shared, values) = (cx.cluster.shared.get_mut(extent)?, cx.regs.row(slot));
    if words.is_progression(words[0], 1) {
        let cells = shared.get_mut(words[0] as usize..)?.first_chunk_mut()?;
        *cells = Row::select(lanes, values, &Row(*cells)).0;
        return Some(());
    }
    for lane in lanes::each(lanes) {
        *shared.get_mut(words[lane] as usize)? = values[lane];
    }
    Some(())
}
