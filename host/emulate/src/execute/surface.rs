//! `suld`, `sust` and `sured`. Lanes take their turns in order.

use grace_ir::{Boundary, Pointer};

use super::access::MAX_WORDS;
use super::atomic::{gather, update_buffer};
use super::resolve::Use;
use super::texture::{Location, first_object};
use super::{Context, Halt};
use crate::Effect;
use crate::registers::Slot;
use crate::space::high_word;
use crate::step::Flow;
use crate::texture::{Encoding, Texture};

/// What a [`SurfaceAccess`] does with its words.
#[derive(Clone, Copy)]
pub enum Operation {
    Load,
    Store,
    /// Each word is converted to a channel of the surface's format.
    StoreTexel,
    Reduce {
        /// The new value, given the old one and the operand, both extended as their sign says.
        update: fn(i128, i128) -> i128,
        /// `None` if the surface's format decides.
        is_signed: Option<bool>,
    },
}

/// One access to a surface.
pub struct SurfaceAccess {
    pub location: Location,
    pub operation: Operation,
    /// Whether x counts elements, and not bytes.
    pub is_scaled: bool,
    pub boundary: Boundary,
    /// The bytes of the value, a power of two.
    pub size: u32,
    pub words: Vec<Slot>,
}

impl SurfaceAccess {
    pub fn execute(&self, cx: &mut Context<'_>, lane: usize) -> Flow {
        let (surface, _) = first_object(cx, self.location.handle, 1 << lane, true)?;
        let format = surface.format;
        let (size, usage) = match self.operation {
            Operation::Load => (self.size, Use::Read),
            Operation::StoreTexel => (format.bytes(), Use::Write),
            Operation::Store | Operation::Reduce { .. } => (self.size, Use::Write),
        };
        let address = self.locate(cx, lane, surface, size, usage)?;
        // Rows have no gaps, so one whose length is odd may leave a wide access unaligned in memory.
        let alignment = if matches!(self.operation, Operation::Reduce { .. }) {
            size
        } else {
            1
        };
        let resolve = |address| cx.resolve(lane, Pointer::Other(address), (size, alignment), usage);
        let place = address.map(resolve).transpose()?;
        let mut words = [0u32; MAX_WORDS];
        for (word, &slot) in words.iter_mut().zip(&self.words) {
            *word = if usage == Use::Write {
                cx.regs.row(slot)[lane]
            } else {
                0
            };
        }
        let by = (self.location.instruction, lane);
        match (self.operation, place.zip(address)) {
            (Operation::Load, _) => {
                if let Some(place) = place {
                    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..size as usize];
                    place.read(cx.cluster, cx.launch, bytes);
                    cx.follow_surface_load(lane, place, size);
                    cx.show_range(by, Effect::Read, (place, size), &[]);
                }
                for (&slot, word) in self.words.iter().zip(words) {
                    cx.regs.row_mut(slot)[lane] = word;
                }
            }
            (_, None) => {}
            (Operation::Store, Some((place, _))) => {
                let bytes = &bytemuck::cast_slice(&words)[..size as usize];
                cx.show_range(by, Effect::Write, (place, size), bytes);
                place.write(cx.cluster, cx.launch, bytes);
            }
            (Operation::StoreTexel, Some((place, _))) => {
                let channels = words[..format.channels as usize].iter().rev();
                let texel = channels.fold(0u128, |texel, &word| {
                    texel << (8 * format.channel_bytes) | u128::from(format.encode(word))
                });
                let bytes = &texel.to_le_bytes()[..size as usize];
                cx.show_range(by, Effect::Write, (place, size), bytes);
                place.write(cx.cluster, cx.launch, bytes);
            }
            (Operation::Reduce { update, is_signed }, Some((place, address))) => {
                cx.show_range(by, Effect::Update, (place, size), &[]);
                let unused = 128 - 8 * size;
                let extend =
                    |bits: u128| match is_signed.unwrap_or(format.encoding == Encoding::Signed) {
                        true => (bits as i128) << unused >> unused,
                        false => bits as i128,
                    };
                let operand = extend(gather(&cx.regs, &self.words, lane));
                let segment = cx.launch.segment(high_word(address));
                let offset = address as u32 as usize;
                update_buffer(segment, offset, size, |old| {
                    update(extend(old), operand) as u128
                });
                cx.cluster.effects.changed_global = true;
            }
        }
        Ok(())
    }

    /// The address of a lane's bytes, or `None` if they lie outside and are to be ignored.
    fn locate(
        &self,
        cx: &Context<'_>,
        lane: usize,
        surface: &Texture,
        size: u32,
        usage: Use,
    ) -> Flow<Option<u64>> {
        let (level, size) = (&surface.levels[0], i64::from(size));
        let [x, y, z] = self
            .location
            .coordinates
            .map(|slot| i64::from(cx.regs.row(slot)[lane] as i32));
        let x = if self.is_scaled { x * size } else { x };
        let index = [x, y, z, cx.regs.row(self.location.layer)[lane].into()];
        let [width, height, depth] = level.extent.map(i64::from);
        let row = width * i64::from(surface.format.bytes());
        let extent = [row, height, depth, surface.layering.layers.into()];
        let last = [
            (row / size - 1) * size,
            height - 1,
            depth - 1,
            extent[3] - 1,
        ];
        let trap = |what: &str| {
            let verb = if usage == Use::Write { "write" } else { "read" };
            let (place, size_of_surface) = (self.describe(index), self.describe(extent));
            let message = format!(
                "{what} {verb} of {size} bytes at {place} of a surface of {size_of_surface}, where x counts bytes"
            );
            Err(Halt::trap(lane, message))
        };
        if x % size != 0 {
            return trap("misaligned");
        }
        let nearest: [i64; 4] = std::array::from_fn(|axis| index[axis].min(last[axis]).max(0));
        let fits = size <= row;
        match self.boundary {
            _ if nearest == index && fits => {}
            Boundary::Clamp if fits => {}
            Boundary::Clamp | Boundary::Zero => return Ok(None),
            Boundary::Trap => return trap("out-of-bounds"),
        }
        let [x, y, z, layer] = nearest.map(|index| index as u32);
        Ok(Some(level.address + level.row(layer, y, z) + u64::from(x)))
    }

    /// Those of x, y, z and the layer that the instruction has, in brackets.
    fn describe(&self, numbers: [i64; 4]) -> String {
        let geometry = self.location.geometry;
        let layer = geometry.is_layered().then_some(&numbers[3]);
        let numbers = numbers[..geometry.axes()].iter().chain(layer);
        format!(
            "({})",
            numbers.map(i64::to_string).collect::<Vec<_>>().join(", ")
        )
    }
}
