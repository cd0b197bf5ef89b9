//! `tex`, `tld4`, `txq` and `suq`, and what they share with the accesses to surfaces.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32};

use grace_ir::{Geometry, Property};
use grace_ptx::Space;

use super::launch::LaunchState;
use super::{Context, Halt};
use crate::lanes::{self, Row, mask_where};
use crate::memory::{SLOT_BITS, slot_address};
use crate::registers::{Predicate, Slot, Value};
use crate::space::high_word;
use crate::step::{Flow, run_vectorized};
use crate::texture::{Lookup, Sampler, TexelFormat, TexelMemory, Texels, Texture, assign};
use crate::{FaultKind, Shown};

/// The operand `[handle, coordinates]`. What an instruction lacks is zero.
#[derive(Clone, Copy)]
pub struct Location {
    pub handle: Value,
    /// See [`Access::instruction`](super::access::Access::instruction).
    pub instruction: Option<u32>,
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

/// Reads texels from global memory.
struct Reader<'a> {
    launch: &'a LaunchState<'a>,
    format: TexelFormat,
    read_host: bool,
    /// The first lane whose texel lay outside its allocation, and the texel's address.
    overrun: Option<(usize, u64)>,
    /// Each read's start, and its lanes with their offsets, if the observer is to be shown them.
    shown: Option<Vec<(u64, u32, [u64; 32])>>,
    /// For each read, the lanes whose texels are not all defined, and the addresses.
    undefined: Vec<(u32, [u64; 32])>,
}

impl TexelMemory for Reader<'_> {
    fn read(&mut self, start: u64, offsets: &[u64; 32], lanes: u32) -> Texels {
        let segment = (self.launch).segment(high_word(slot_address(start >> SLOT_BITS)));
        let (format, first) = (self.format, start.wrapping_sub(segment.address));
        let (room, bytes) = (segment.len.saturating_sub(first), u64::from(format.bytes()));
        self.read_host |= segment.mapped;
        run_vectorized(
            #[inline(always)]
            || {
                let mut texels = [Row::ZERO; 4];
                let outside = lanes & mask_where(|lane| offsets[lane].wrapping_add(bytes) > room);
                if outside != 0 {
                    let lane = lanes::first(outside);
                    (self.overrun).get_or_insert((lane, start.wrapping_add(offsets[lane])));
                    return texels;
                }
                if let Some(shown) = &mut self.shown {
                    shown.push((start, lanes, *offsets));
                }
                let at = |lane: usize| first.wrapping_add(offsets[lane]) as usize;
                if let Some(bitmap) = segment.undefined.filter(|all| !all.is_all_defined()) {
                    let is_undefined =
                        |&lane: &usize| bitmap.any(at(lane)..at(lane) + bytes as usize);
                    let found = lanes::each(lanes)
                        .filter(is_undefined)
                        .map(|lane| 1 << lane)
                        .sum();
                    if found != 0 {
                        self.undefined
                            .push((found, offsets.map(|offset| start.wrapping_add(offset))));
                    }
                }
                if let Some(source) = segment.source {
                    lanes::each(lanes).for_each(|lane| source.fetch(at(lane), bytes as usize));
                }
                for (channel, row) in texels[..format.channels as usize].iter_mut().enumerate() {
                    macro_rules! load {
                        ($cell:ty) => {{
                            let cells = segment.cells::<$cell>();
                            lanes::for_each(lanes, |lane| {
                                let cell = &cells[at(lane) / size_of::<$cell>() + channel];
                                row[lane] = cell.load(Relaxed).into();
                            })
                        }};
                    }
                    match format.channel_bytes {
                        1 => load!(AtomicU8),
                        2 => load!(AtomicU16),
                        _ => load!(AtomicU32),
                    }
                }
                format.decode(&mut texels);
                texels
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
        let (mut values, mut left) = self.sample_first(cx, lanes)?;
        while left != 0 {
            let (more, rest) = self.sample_first(cx, left)?;
            assign(&mut values, left & !rest, &more);
            left = rest;
        }
        for (&slot, words) in self.results.iter().zip(&values) {
            cx.regs.write(slot, lanes, words);
        }
        cx.regs.write_predicate(self.is_resident, lanes, lanes);
        Ok(())
    }

    /// The values of those of `all` lanes that name the same texture as the first, and the other lanes.
    #[inline(always)]
    fn sample_first(&self, cx: &mut Context<'_>, all: u32) -> Flow<(Texels, u32)> {
        let (texture, lanes) = first_object(cx, self.location.handle, all, false)?;
        let geometry = self.location.geometry;
        if geometry.is_cube() && !texture.layering.is_cubemap {
            let message = "a cubemap is read from a texture that is not one";
            return Err(Halt::trap(lanes::first(lanes), message));
        }
        let mut memory = Reader {
            launch: cx.launch,
            format: texture.format,
            read_host: false,
            overrun: None,
            undefined: Vec::new(),
            shown: (cx.launch.shown >= Shown::Accesses).then(Vec::new),
        };
        let rows = |[x, y, z]: [Slot; 3]| [cx.regs.row(x), cx.regs.row(y), cx.regs.row(z)];
        let mut lookup = Lookup {
            memory: &mut memory,
            texture,
            sampler: texture.sampler.as_ref().unwrap_or(&Sampler::LINEAR_MEMORY),
            geometry,
            layers: cx.regs.row(self.location.layer),
            coordinates: rows(self.location.coordinates),
            offsets: rows(self.offsets),
        };
        let values = match self.method {
            Method::Fetch(level) => lookup.fetch(cx.regs.row(level), lanes),
            Method::Base => lookup.sample(lanes),
            Method::Level(level) => lookup.sample_at(cx.regs.row(level), lanes),
            Method::Gradients(slots) => lookup.sample_at(&lookup.details(slots.map(rows)), lanes),
            Method::Gather(channel) => lookup.gather(channel, lanes),
        };
        if let Some((lane, address)) = memory.overrun {
            return Err(Box::new(Halt::Fault {
                lane,
                kind: FaultKind::OutOfBounds,
                space: Space::Global,
                address,
                size: texture.format.bytes(),
                write: false,
            }));
        }
        for (start, lanes, offsets) in memory.shown.iter().flatten() {
            let addresses = offsets.map(|offset| start.wrapping_add(offset));
            cx.show_reads(
                self.location.instruction,
                *lanes,
                &addresses,
                texture.format.bytes(),
            );
        }
        for (lanes, addresses) in &memory.undefined {
            let gathered = match self.method {
                Method::Gather(channel) => Some(channel),
                Method::Fetch(_) | Method::Base | Method::Level(_) | Method::Gradients(_) => None,
            };
            cx.follow_texels(*lanes, addresses, texture.format, gathered);
        }
        cx.cluster.effects.read_global = true;
        cx.cluster.effects.read_host |= memory.read_host;
        Ok((values, all & !lanes))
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
