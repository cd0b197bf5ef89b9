//! `cvt` to and from the floats of 4 and 6 bits and `ue8m0`, and with stochastic rounding.

use grace_ptx::Type;

use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::float::{Format, Rounding, exponent_value, round_to_exponent};
use crate::lanes::low_bits;

/// The elements of one side of a conversion.
#[derive(Clone, Copy)]
struct Side {
    /// `None` for `ue8m0`.
    format: Option<Format>,
    /// The bits from one element to the next.
    pitch: u32,
    /// The register that has two of them, or one `f32`.
    ty: Type,
}

const fn side(format: Option<Format>, pitch: u32, ty: Type) -> Side {
    Side { format, pitch, ty }
}

/// The first four have no [`Type`].
const SIDES: [(&str, Side); 7] = [
    ("e2m1x2", side(Some(Format::E2M1), 4, Type::B8)),
    ("e2m3x2", side(Some(Format::E2M3), 8, Type::B16)),
    ("e3m2x2", side(Some(Format::E3M2), 8, Type::B16)),
    ("ue8m0x2", side(None, 8, Type::B16)),
    ("f16x2", side(Some(Format::F16), 16, Type::B32)),
    ("bf16x2", side(Some(Format::BF16), 16, Type::B32)),
    ("f32", side(Some(Format::F32), 32, Type::B32)),
];

impl Decoder<'_, '_> {
    pub fn is_small_conversion(&self) -> bool {
        let is_small = |modifier: &&str| SIDES[..4].iter().any(|(name, _)| name == modifier);
        self.modifiers.contains(&"rs") || self.modifiers.iter().any(is_small)
    }

    pub fn convert_small(&mut self) -> Decoded {
        let (Some(to), Some(from)) = (self.choose(&SIDES), self.choose(&SIDES)) else {
            return Err(self.unsupported());
        };
        let (is_finite, is_stochastic) = (self.take("satfinite"), self.take("rs"));
        let finish = self.finish_modifiers();
        if to.pitch == 32 || is_stochastic && (to.pitch, from.pitch) != (16, 32) {
            return Err(self.unsupported());
        }
        let d = self.operand()?;
        let d = self.written(d, to.ty, Fit::AtLeast)?;
        let mut sources = Vec::new();
        for _ in 0..1 + usize::from(from.pitch == 32) + usize::from(is_stochastic) {
            let source = self.operand()?;
            sources.push((self.read(source, from.ty, Fit::AtLeast)?, from.ty));
        }
        let convert = move |bits: u64, random: u64| {
            let x = from
                .format
                .map_or_else(|| exponent_value(bits), |format| format.value(bits));
            let Some(format) = to.format else {
                return round_to_exponent(x, finish.rounding == Rounding::Up, is_finite);
            };
            let x = if is_stochastic {
                round_stochastically(format, x, random)
            } else {
                x
            };
            let limit = if is_finite {
                format.limit()
            } else {
                f64::INFINITY
            };
            finish.output(format, x.clamp(-limit, limit))
        };
        let formula = move |[a, b, random, _]: [u64; 4]| {
            let [low, high] = match from.pitch {
                32 => [b, a],
                pitch => [a & low_bits(pitch), a >> pitch],
            };
            convert(high, random >> 16) << to.pitch | convert(low, random & 0xFFFF)
        };
        self.each_lane(d, sources, Box::new(formula));
        Ok(())
    }
}

/// Rounds away from zero if adding `random` to the bits of an `f32` that `format` drops carries.
fn round_stochastically(format: Format, x: f64, random: u64) -> f64 {
    let dropped = if format == Format::F16 { 13 } else { 16 };
    let away = if x < 0.0 {
        Rounding::Down
    } else {
        Rounding::Up
    };
    let [near, far] = [Rounding::Zero, away].map(|mode| format.value(format.round(x, mode)));
    let chance = (random & low_bits(dropped)) as f64 / f64::from(1 << dropped);
    if (x - near) / (far - near) + chance >= 1.0 {
        far
    } else {
        near
    }
}
