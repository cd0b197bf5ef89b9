//! Textures and surfaces.

use grace_ir::{self as ir, Geometry, LevelOfDetail, Property, SurfaceAction, Update};
use grace_ptx::{Address, Base, Operand, Type};

use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder, Refusal};
use crate::execute::surface::{Operation, SurfaceAccess};
use crate::execute::texture::{Location, Method, Query, Sample};
use crate::float::{Format, Rounding};
use crate::registers::{Slot, Value};

impl Decoder<'_, '_> {
    pub fn texture(&mut self, texture: ir::Texture) -> Decoded {
        match texture {
            ir::Texture::Sample(geometry, level) => self.sample(geometry, level, None),
            ir::Texture::Gather(geometry, channel) => {
                self.sample(geometry, LevelOfDetail::Base, Some(channel as usize))
            }
            ir::Texture::Query {
                property,
                of_surface,
                has_level,
            } => self.query(property, of_surface, has_level),
            ir::Texture::Surface(access) => self.surface(access),
            ir::Texture::TestType => Err(self.unsupported()),
        }
    }

    /// `tex`, or `tld4` if it gathers a channel.
    fn sample(
        &mut self,
        geometry: Geometry,
        level: LevelOfDetail,
        gathered: Option<usize>,
    ) -> Decoded {
        use Type::{F16, F16x2, F32, S32, U32};
        let count = self.vector_length();
        let ty = self.ty(|ty| matches!(ty, U32 | S32 | F32 | F16 | F16x2))?;
        let takes_integers = gathered.is_none() && !geometry.is_cube();
        let coordinate = self.ty(|ty| ty == F32 || ty == S32 && takes_integers)?;
        let (destination, is_resident) = self.pair()?;
        let elements = destination.elements();
        if elements.len() != count || count != if ty == F16x2 { 2 } else { 4 } {
            return Err(malformed("needs four channels for its result"));
        }
        let location = self.location(geometry, coordinate)?;
        let axes = geometry.axes();
        let method = match (gathered, level, coordinate == S32) {
            (Some(channel), ..) => Method::Gather(channel),
            (None, LevelOfDetail::Base, true) => Method::Fetch(Slot::ZERO),
            (None, LevelOfDetail::Base, false) => Method::Base,
            (None, LevelOfDetail::Explicit, true) => Method::Fetch(self.source(S32)?.low),
            (None, LevelOfDetail::Explicit, false) => Method::Level(self.source(F32)?.low),
            (None, LevelOfDetail::Gradients, true) => return Err(self.unsupported()),
            (None, LevelOfDetail::Gradients, false) => {
                let (by_x, by_y) = (self.operand()?.elements(), self.operand()?.elements());
                Method::Gradients([self.axes(by_x, axes, F32)?, self.axes(by_y, axes, F32)?])
            }
        };
        let mut offsets = [Slot::ZERO; 3];
        if matches!(self.operands.first(), Some(Operand::Vector(_))) && !geometry.is_cube() {
            let given = self.operand()?.elements();
            offsets = self.axes(given, axes, S32)?;
        }
        if !self.operands.is_empty() {
            return Err(self.lacking("a comparison of depths"));
        }
        let is_half = matches!(ty, F16 | F16x2);
        let mut results = [Slot::ZERO; 4];
        for (channel, result) in results.iter_mut().enumerate() {
            let operand = if is_half {
                &Operand::Sink
            } else {
                &elements[channel]
            };
            *result = self.written(operand, Type::B32, Fit::Exact)?.low;
        }
        let sample = Sample {
            location,
            method,
            offsets,
            results,
            is_resident,
        };
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| sample.execute(cx, lanes),
        );
        if is_half {
            self.narrow_to_halves(elements, ty, results)?;
        }
        Ok(())
    }

    /// Rounds four floats to halves, one or two to each of `elements`.
    fn narrow_to_halves(&mut self, elements: &[Operand], ty: Type, floats: [Slot; 4]) -> Decoded {
        let half = |bits: u64| {
            Format::F16.round(f32::from_bits(bits as u32).into(), Rounding::NearestEven)
        };
        for (element, floats) in elements.iter().zip(floats.chunks(4 / elements.len())) {
            let result = self.written(element, ty, Fit::Exact)?;
            let sources = floats.iter().map(|&slot| (Value::narrow(slot), Type::B32));
            let pack = move |[low, high, ..]: [u64; 4]| half(high) << 16 | half(low);
            self.each_lane(result, sources.collect(), Box::new(pack));
        }
        Ok(())
    }

    fn query(&mut self, property: Property, of_surface: bool, has_level: bool) -> Decoded {
        let ty = self.ty(|ty| ty == Type::B32)?;
        let result = self.destination(ty)?.low;
        let handle = match *self.operand()? {
            Operand::Address(Address {
                base: Base::Reg(reg),
                offset: 0,
            }) => self.read(&Operand::Reg(reg), Type::B64, Fit::Exact)?,
            _ => return Err(self.lacking("a reference, and not an object")),
        };
        let level = if has_level {
            self.source(Type::S32)?.low
        } else {
            Slot::ZERO
        };
        let query = Query {
            handle,
            property,
            of_surface,
            level,
            result,
        };
        self.lane_step(move |cx, lane| query.execute(cx, lane));
        Ok(())
    }

    fn surface(&mut self, described: ir::SurfaceAccess) -> Decoded {
        self.ignore(&["ca", "cg", "cs", "cv", "wb", "wt"]);
        let (ty, count) = self.element_type()?;
        let size = ty.bytes() * count as u32;
        let operation = match described.action {
            _ if described.geometry.is_cube() => return Err(malformed("cannot address a cube")),
            SurfaceAction::Load if described.is_formatted => return Err(self.unsupported()),
            SurfaceAction::Load => Operation::Load,
            SurfaceAction::Store if !described.is_formatted => Operation::Store,
            SurfaceAction::Store if ty.bytes() == 4 => Operation::StoreTexel,
            SurfaceAction::Reduce(update) if count == 1 && matches!(size, 4 | 8) => {
                Operation::Reduce {
                    update: reduction(update)?,
                    is_signed: (!matches!(ty, Type::B32 | Type::B64)).then_some(ty.is_signed()),
                }
            }
            SurfaceAction::Store | SurfaceAction::Reduce(_) => {
                return Err(malformed(format!("cannot have the type .{}", ty.name())));
            }
        };
        let is_load = described.action == SurfaceAction::Load;
        let results = if is_load { self.elements(count)? } else { &[] };
        let location = self.location(described.geometry, Type::S32)?;
        let words = if is_load {
            self.scratch_words(size.div_ceil(4) as usize)?
        } else {
            let elements = self.elements(count)?;
            self.gather(elements, ty, Fit::AtLeast)?
        };
        let access = SurfaceAccess {
            location,
            operation,
            is_scaled: described.is_formatted,
            boundary: described.boundary,
            size,
            words: words.clone(),
        };
        self.lane_step(move |cx, lane| access.execute(cx, lane));
        self.scatter(results, ty, Fit::AtLeast, &words)
    }

    /// Takes `[handle, coordinates]`.
    fn location(&mut self, geometry: Geometry, ty: Type) -> Decoded<Location> {
        if geometry == Geometry::Multisample {
            return Err(self.unsupported());
        }
        let Operand::Indexed(parts) = self.operand()? else {
            return Err(malformed("needs a handle and coordinates in brackets"));
        };
        let (handle, mut coordinates) = match &parts[..] {
            [Operand::Symbol(..), ..] => return Err(self.lacking("a reference, and not an object")),
            [handle, coordinates] => (handle, coordinates.elements()),
            _ => return Err(self.lacking("a sampler of its own")),
        };
        let layer = match geometry.is_layered().then(|| coordinates.split_off_first()) {
            Some(Some(layer)) => self.read(layer, Type::U32, Fit::Exact)?.low,
            _ => Slot::ZERO,
        };
        Ok(Location {
            handle: self.read(handle, Type::B64, Fit::Exact)?,
            instruction: self.memory_instruction(),
            geometry,
            layer,
            coordinates: self.axes(coordinates, geometry.axes(), ty)?,
        })
    }

    /// The first `count` of `elements`, and zero for the other axes. Any more elements are padding.
    fn axes(&mut self, elements: &[Operand], count: usize, ty: Type) -> Decoded<[Slot; 3]> {
        let elements =
            (elements.get(..count)).ok_or_else(|| malformed("has too few coordinates"))?;
        let mut slots = [Slot::ZERO; 3];
        for (slot, element) in slots.iter_mut().zip(elements) {
            *slot = self.read(element, ty, Fit::Exact)?.low;
        }
        Ok(slots)
    }

    /// Refuses the instruction for having `what`.
    fn lacking(&self, what: &str) -> Refusal {
        Refusal::Unsupported(format!("`{}` with {what}", self.instruction.opcode))
    }
}

fn reduction(update: Update) -> Decoded<fn(i128, i128) -> i128> {
    Ok(match update {
        Update::Add => |a, b| a + b,
        Update::Min => i128::min,
        Update::Max => i128::max,
        Update::And => |a, b| a & b,
        Update::Or => |a, b| a | b,
        Update::Xor
        | Update::Increment
        | Update::Decrement
        | Update::Exchange
        | Update::CompareAndSwap => {
            return Err(malformed("needs one of .add, .min, .max, .and, .or"));
        }
    })
}
