//! `cvt`.

use grace_ptx::Type::{self, B32, F32, F64, S32, U32};

use super::emit::{Formula, Inputs, extend, number, saturate};
use super::float::Finish;
use super::instruction::width;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::float::{self, Format, Rounding};
use crate::lanes::low_bits;
use crate::registers::Value;

const INTEGER_ROUNDINGS: [(&str, Rounding); 4] = [
    ("rni", Rounding::NearestEven),
    ("rzi", Rounding::Zero),
    ("rmi", Rounding::Down),
    ("rpi", Rounding::Up),
];

/// The operands and modifiers of a `cvt`.
#[derive(Clone, Copy)]
struct Conversion {
    d: Value,
    to: Type,
    a: Value,
    from: Type,
    finish: Finish,
    /// How the value is first made a whole number.
    to_integer: Option<Rounding>,
}

impl Conversion {
    /// The value of one element of the source. `.ftz` is for `f32` only.
    fn input(&self, format: Format, bits: u64) -> f64 {
        let flushes = self.finish.flushes && format == Format::F32;
        let x = format.value(format.flush_if(flushes, bits));
        self.to_integer.map_or(x, |rounding| rounding.to_integer(x))
    }

    fn output(&self, format: Format, x: f64) -> u64 {
        let flushes = self.finish.flushes && format == Format::F32;
        let finish = Finish {
            flushes,
            ..self.finish
        };
        finish.output(format, x) << if format == Format::TF32 { 13 } else { 0 }
    }
}

impl Decoder<'_, '_> {
    pub fn convert(&mut self) -> Decoded {
        if self.take("pack") {
            return self.pack_saturated();
        }
        let is_number = |ty: Type| ty.is_integer() || Format::of(ty).is_some();
        let (to, from) = (self.ty(is_number)?, self.ty(is_number)?);
        let (d, a) = (self.operand()?, self.operand()?);
        let cvt = Conversion {
            d: self.written(d, to, Fit::AtLeast)?,
            to,
            a: self.read(a, from, Fit::AtLeast)?,
            from,
            finish: self.finish_modifiers(),
            to_integer: self.choose(&INTEGER_ROUNDINGS),
        };
        if self.convert_natively(cvt) {
            return Ok(());
        }
        let convert: Formula = match (Format::of(to), Format::of(from)) {
            (None, None) if !cvt.finish.saturates => return self.resize(cvt),
            (None, None) => {
                Box::new(move |[a, ..]| saturate(number(a, from), width(to), to.is_signed()) as u64)
            }
            (None, Some((format, 1))) => {
                Box::new(move |[a, ..]| whole_number(cvt.input(format, a), to, from))
            }
            (Some((format, 1)), None) => Box::new(move |[a, ..]| {
                let x = float::from_integer(number(a, from), format, cvt.finish.rounding);
                cvt.output(format, x)
            }),
            (Some(to), Some(from)) => return self.convert_floats(cvt, to, from),
            _ => return Err(self.unsupported()),
        };
        self.each_lane(cvt.d, vec![(cvt.a, from)], convert);
        Ok(())
    }

    /// Returns whether it is one of the common conversions that the processor has too.
    fn convert_natively(&mut self, cvt: Conversion) -> bool {
        let Conversion { d, a, finish, .. } = cvt;
        if finish.rounding != Rounding::NearestEven
            || finish.flushes
            || finish.rectifies
            || d.is_wide() != (cvt.to.bytes() == 8)
        {
            return false;
        }
        match (cvt.to, cvt.from, cvt.to_integer, finish.saturates) {
            (F32, S32, None, false) => self.map1(d, a, |a: i32| a as f32),
            (F32, U32, None, false) => self.map1(d, a, |a: u32| a as f32),
            (F64, S32, None, false) => self.map1(d, a, |a: i32| f64::from(a)),
            (F64, F32, None, false) => self.map1(d, a, |a: f32| f64::from(a)),
            (F32, F64, None, false) => self.map1(d, a, |a: f64| a as f32),
            (F32, F32, None, true) => self.saturate_single(d, a),
            (S32, F32, Some(Rounding::Zero), _) => self.map1(d, a, |a: f32| a as i32),
            (U32, F32, Some(Rounding::Zero), _) => self.map1(d, a, |a: f32| a as u32),
            _ => return false,
        }
        true
    }

    /// The result fills its register, which may be wider than its type.
    fn resize(&mut self, Conversion { d, to, a, from, .. }: Conversion) -> Decoded {
        if to.bytes() <= from.bytes() {
            self.extract(d, a, 0, to);
            return Ok(());
        }
        self.extract(d, a, 0, from);
        let has_spare_bits = to.bytes() < if d.is_wide() { 8 } else { 4 };
        if has_spare_bits && from.is_signed() && !to.is_signed() {
            self.extract(d, d, 0, to);
        }
        Ok(())
    }

    /// A packed result comes from a packed source, or from two, of which the first is the upper.
    fn convert_floats(
        &mut self,
        cvt: Conversion,
        (to, count): (Format, u32),
        (from, sources): (Format, u32),
    ) -> Decoded {
        let limit = match self.take("satfinite") {
            true => to.limit(),
            false => f64::INFINITY,
        };
        let mut operands = vec![(cvt.a, cvt.from)];
        if sources > count || from == Format::TF32 {
            return Err(self.unsupported());
        } else if sources < count {
            operands.insert(0, (self.source(cvt.from)?, cvt.from));
        }
        let convert = move |inputs: Inputs| {
            (0..count).fold(0, |packed, index| {
                let bits = match sources {
                    1 => inputs[index as usize],
                    _ => from.element(inputs[0], index),
                };
                let x = cvt.input(from, bits).clamp(-limit, limit);
                packed | cvt.output(to, x) << (index * to.bits())
            })
        };
        self.each_lane(cvt.d, operands, Box::new(convert));
        Ok(())
    }

    fn pack_saturated(&mut self) -> Decoded {
        self.ignore(&["sat", "s32", "b32"]);
        let (bits, signed) = self.require(&[
            ("u16", (16, false)),
            ("s16", (16, true)),
            ("u8", (8, false)),
            ("s8", (8, true)),
            ("u4", (4, false)),
            ("s4", (4, true)),
            ("u2", (2, false)),
            ("s2", (2, true)),
        ])?;
        let sources = &[S32, S32, B32][..if bits == 16 { 2 } else { 3 }];
        self.rare(U32, sources, move |[a, b, c, _]| {
            let [a, b] = [a, b].map(|n| saturate(number(n, S32), bits, signed) as u64);
            (c << bits | a & low_bits(bits)) << bits | b & low_bits(bits)
        })
    }
}

/// Clamps to the range of `to`.
fn whole_number(x: f64, to: Type, from: Type) -> u64 {
    if !x.is_nan() {
        saturate(x as i128, width(to), to.is_signed()) as u64
    } else if from == F64 || to.bytes() == 8 {
        extend(1 << (width(to) - 1), to)
    } else {
        0
    }
}
