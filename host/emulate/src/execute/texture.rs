//! `tex`, `tld4`, `txq` and `suq`, and what they share with the accesses to surfaces.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use grace_ir::{Geometry, Property};
use grace_ptx::Space;

use super::launch::LaunchState;
use super::{Context, Halt};
use crate::FaultKind;
use crate::lanes::{self, Row};
use crate::memory::{SLOT_BITS, Segment, slot_address};
use crate::registers::{Predicate, Slot, Value};
use crate::space::high_word;
use crate::step::Flow;
use crate::texture::{Lookup, Sampler, Texel, TexelFormat, Texels, Texture};

/// The operand `[handle, coordinates]`. What an instruction lacks is zero.
#[derive(Clone, Copy)]
pub struct Location {
    pub handle: Value,
    pub geometry: Geometry,
    pub layer: Slot,
    pub coordinates: [Slot; 3],
}

/// The object that the first of `lanes` names, and the lanes that name the same.
#[inline(always)]
pub(super) fn first_object<'a>(
    cx: &Context<'a>,
    handle: Value,
    lanes: u32,
    is_surface: bool,
) -> Flow<(&'a Texture, u32)> {
    let (low, same) = cx.regs.row(handle.low).first_group(lanes);
    let (high, same) = cx.regs.row(handle.high).first_group(same);
    let handle = u64::from(high) << 32 | u64::from(low);
    let found = cx
        .launch
        .textures
        .and_then(|textures| textures.get(&handle));
    match found {
        Some(texture) if texture.sampler.is_none() == is_surface => Ok((texture, same)),
        _ => Err(no_object(cx, lanes::first(lanes), handle, is_surface)),
    }
}

#[cold]
fn no_object(cx: &Context, lane: usize, handle: u64, is_surface: bool) -> Box<Halt> {
    let kind = if is_surface { "surface" } else { "texture" };
    if cx.launch.textures.is_none() {
        let what = format!("an instruction on a {kind}, which only a whole program can make");
        return Box::new(Halt::Unsupported(what));
    }
    let why = "it was never made, or it or its array was destroyed";
    Halt::trap(
        lane,
        format!("the handle {handle:#x} is not a {kind} object: {why}"),
    )
}

/// Reads texels from global memory. The first that lies outside every allocation is remembered.
struct Reader<'a> {
    launch: &'a LaunchState<'a>,
    format: TexelFormat,
    /// The whole of the allocation that was last read.
    segment: Segment<'a>,
    read_host: bool,
    stray: Option<u64>,
}

impl Reader<'_> {
    /// Turns to the allocation that holds the texel at `address`, if there is one.
    #[inline(never)]
    fn turn_to(&mut self, address: u64) -> bool {
        self.segment = self
            .launch
            .segment(high_word(slot_address(address >> SLOT_BITS)));
        self.read_host |= self.segment.mapped;
        let is_found = self.holds(address);
        if !is_found {
            self.stray.get_or_insert(address);
        }
        is_found
    }

    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        let offset = address.wrapping_sub(self.segment.address);
        offset < self.segment.len && self.segment.len - offset >= self.format.bytes().into()
    }
}

impl Texels for Reader<'_> {
    #[inline(always)]
    fn read(&mut self, address: u64) -> Texel {
        if !self.holds(address) && !self.turn_to(address) {
            return [0; 4];
        }
        let Self {
            segment, format, ..
        } = *self;
        let offset = (address - segment.address) as usize;
        if let Some(source) = segment.source {
            source.fetch(offset, format.bytes() as usize);
        }
        format.decode(
            #[inline(always)]
            |channel| match format.channel_bytes {
                4 => segment.cells::<AtomicU32>()[offset / 4 + channel].load(Relaxed),
                2 => segment.cells::<AtomicU16>()[offset / 2 + channel]
                    .load(Relaxed)
                    .into(),
                _ => segment.cells::<AtomicU8>()[offset + channel]
                    .load(Relaxed)
                    .into(),
            },
        )
    }
}

/// What a [`Sample`] does with its coordinates.
#[derive(Clone, Copy)]
pub enum Method {
    /// They are integers, and so is this level.
    Fetch(Slot),
    /// It filters the largest level.
    Base,
    /// It filters at this level of detail.
    Level(Slot),
    /// It filters at the level of detail that these gradients call for.
    Gradients([[Slot; 3]; 2]),
    /// It takes this channel of four texels.
    Gather(usize),
}

/// One `tex` or `tld4`.
pub struct Sample {
    pub location: Location,
    pub method: Method,
    pub offsets: [Slot; 3],
    pub results: [Slot; 4],
    /// It is set to true, since no texture is sparse.
    pub is_resident: Predicate,
}

impl Sample {
    #[inline(always)]
    pub fn execute(&self, cx: &mut Context<'_>, lanes: u32) -> Flow {
        let (mut values, mut left) = ([Row::ZERO; 4], lanes);
        while left != 0 {
            let (texture, same) = first_object(cx, self.location.handle, left, false)?;
            left &= !same;
            self.sample(cx, texture, same, &mut values)?;
        }
        for (&slot, words) in self.results.iter().zip(&values) {
            cx.regs.write(slot, lanes, words);
        }
        cx.regs.write_predicate(self.is_resident, lanes, lanes);
        Ok(())
    }

    #[inline(always)]
    fn sample(
        &self,
        cx: &mut Context<'_>,
        texture: &Texture,
        lanes: u32,
        values: &mut [Row; 4],
    ) -> Flow {
        let Location { geometry, .. } = self.location;
        if geometry.is_cube() && !texture.layering.is_cubemap {
            let message = "a cubemap is read from a texture that is not one";
            return Err(Halt::trap(lanes::first(lanes), message));
        }
        let mut memory = Reader {
            launch: cx.launch,
            format: texture.format,
            segment: Segment::empty(0),
            read_host: false,
            stray: None,
        };
        let rows = |slots: [Slot; 3]| slots.map(|slot| cx.regs.row(slot));
        let (coordinates, offsets) = (rows(self.location.coordinates), rows(self.offsets));
        let layers = cx.regs.row(self.location.layer);
        let sampler = texture.sampler.as_ref().unwrap_or(&Sampler::LINEAR_MEMORY);
        for lane in lanes::each(lanes) {
            let integers = |[x, y, z]: [&Row; 3]| [x[lane] as i32, y[lane] as i32, z[lane] as i32];
            let float = |row: &Row| f32::from_bits(row[lane]);
            let floats = |[x, y, z]: [&Row; 3]| [float(x), float(y), float(z)];
            let lookup = Lookup {
                texture,
                sampler,
                geometry,
                layer: layers[lane],
                offsets: integers(offsets),
            };
            let point = floats(coordinates);
            let texel = match self.method {
                Method::Fetch(level) => {
                    lookup.fetch(&mut memory, integers(coordinates), cx.regs.row(level)[lane])
                }
                Method::Base => lookup.sample(&mut memory, point),
                Method::Level(level) => {
                    lookup.sample_at(&mut memory, point, float(cx.regs.row(level)))
                }
                Method::Gradients(gradients) => {
                    let detail = lookup.detail(point, gradients.map(|slots| floats(rows(slots))));
                    lookup.sample_at(&mut memory, point, detail)
                }
                Method::Gather(channel) => lookup.gather(&mut memory, point, channel),
            };
            if let Some(address) = memory.stray {
                return Err(Box::new(Halt::Fault {
                    lane,
                    kind: FaultKind::OutOfBounds,
                    space: Space::Global,
                    address,
                    size: texture.format.bytes(),
                    write: false,
                }));
            }
            for (row, word) in values.iter_mut().zip(texel) {
                row[lane] = word;
            }
        }
        cx.cluster.effects.read_global = true;
        cx.cluster.effects.read_host |= memory.read_host;
        Ok(())
    }
}

/// One `txq` or `suq`.
pub struct Query {
    pub handle: Value,
    pub property: Property,
    pub of_surface: bool,
    pub level: Slot,
    pub result: Slot,
}

impl Query {
    pub fn execute(&self, cx: &mut Context<'_>, lane: usize) -> Flow {
        let (texture, _) = first_object(cx, self.handle, 1 << lane, self.of_surface)?;
        let level = texture.levels.get(cx.regs.row(self.level)[lane] as usize);
        let [width, height, depth] = level.map_or([0; 3], |level| level.extent);
        let sampler = texture.sampler.unwrap_or(Sampler::LINEAR_MEMORY);
        cx.regs.row_mut(self.result)[lane] = match self.property {
            Property::Width => width,
            Property::Height => height,
            Property::Depth => depth,
            Property::Layers if texture.layering.is_layered => texture.layering.choices(),
            Property::Levels if texture.is_mipmapped => texture.levels.len() as u32,
            Property::Layers | Property::Levels | Property::Samples | Property::IsLinearMemory => 0,
            Property::IsNormalised => sampler.is_normalised.into(),
            Property::Filter => sampler.filter as u32,
            Property::AddressModeX => sampler.address_modes[0] as u32,
            Property::AddressModeY => sampler.address_modes[1] as u32,
            Property::AddressModeZ => sampler.address_modes[2] as u32,
            Property::ForOpenCl => {
                let what = "a query of a texture's or a surface's format in OpenCL's terms";
                return Err(Box::new(Halt::Unsupported(what.into())));
            }
        };
        Ok(())
    }
}
