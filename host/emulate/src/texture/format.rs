//! Converts between a texel's bytes and the words that a kernel sees.

use std::sync::LazyLock;

use crate::float::{Format, Rounding};
use crate::lanes::{Row, low_bits, sign_extend};

/// A warp's texels: a row for each of red, green, blue and alpha. A word is an integer or an `f32`.
pub type Texels = [Row; 4];

const ALPHA: usize = 3;

/// How a texel is stored and read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TexelFormat {
    /// What a channel's bits mean.
    pub encoding: Encoding,
    /// 1, 2 or 4.
    pub channel_bytes: u32,
    /// 1, 2 or 4.
    pub channels: u32,
}

/// What the bits of a channel mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// An integer with no sign.
    Unsigned,
    /// An integer with a sign.
    Signed,
    /// A float of 16 or 32 bits.
    Float,
    /// An integer with no sign, read as a float from 0 to 1.
    UnsignedFraction,
    /// An integer with a sign, read as a float from -1 to 1.
    SignedFraction,
    /// Like [`Encoding::UnsignedFraction`] in 8 bits, with colours on the sRGB curve.
    Srgb,
}

/// The linear intensity of each byte of sRGB.
static INTENSITIES: LazyLock<[f32; 256]> = LazyLock::new(|| {
    std::array::from_fn(|byte| match byte as f64 / 255.0 {
        dark if dark <= 0.04045 => (dark / 12.92) as f32,
        bright => ((bright + 0.055) / 1.055).powf(2.4) as f32,
    })
});

#[inline(always)]
fn floats(row: &Row, convert: impl Fn(u32) -> f32) -> Row {
    Row::from_fn(|lane| convert(row[lane]).to_bits())
}

impl TexelFormat {
    /// The size of a texel.
    #[inline(always)]
    pub fn bytes(self) -> u32 {
        self.channel_bytes * self.channels
    }

    /// Whether a kernel gets floats, which can be filtered.
    #[inline(always)]
    pub fn is_read_as_float(self) -> bool {
        !matches!(self.encoding, Encoding::Unsigned | Encoding::Signed)
    }

    /// Turns the stored bits of each channel into what a kernel sees. A channel that the format
    /// lacks is 0, or 1 for alpha.
    #[inline(always)]
    pub(crate) fn decode(self, texels: &mut Texels) {
        if self.channels as usize <= ALPHA {
            let is_float = self.is_read_as_float();
            texels[ALPHA] = Row::splat(if is_float { 1f32.to_bits() } else { 1 });
        }
        let bits = self.channel_bytes * 8;
        let (highest, highest_signed) = (low_bits(bits) as f32, low_bits(bits - 1) as f32);
        let signed = |word: u32| sign_extend(word.into(), bits) as i32;
        for (channel, row) in texels[..self.channels as usize].iter_mut().enumerate() {
            *row = match self.encoding {
                _ if bits == 32 => return,
                Encoding::Unsigned => return,
                Encoding::Signed => Row::from_fn(|lane| signed(row[lane]) as u32),
                Encoding::Float => floats(row, |word| Format::F16.value(word.into()) as f32),
                Encoding::Srgb if channel != ALPHA => {
                    floats(row, |word| INTENSITIES[word as u8 as usize])
                }
                Encoding::Srgb | Encoding::UnsignedFraction => {
                    floats(row, |word| word as i32 as f32 / highest)
                }
                Encoding::SignedFraction => {
                    floats(row, |word| (signed(word) as f32 / highest_signed).max(-1.0))
                }
            };
        }
    }

    /// The bits that a formatted store leaves in a channel: the nearest value that it can hold.
    pub(crate) fn encode(self, word: u32) -> u32 {
        let bits = self.channel_bytes * 8;
        let (highest, highest_signed) = (low_bits(bits) as u32, low_bits(bits - 1) as i32);
        let float = f64::from(f32::from_bits(word));
        let scaled = |lowest: f64, scale: f64| (float.clamp(lowest, 1.0) * scale).round_ties_even();
        let stored = match self.encoding {
            _ if bits == 32 => word,
            Encoding::Unsigned => word.min(highest),
            Encoding::Signed => (word as i32).clamp(-highest_signed - 1, highest_signed) as u32,
            Encoding::Float => Format::F16.round(float, Rounding::NearestEven) as u32,
            Encoding::UnsignedFraction | Encoding::Srgb => scaled(0.0, highest.into()) as u32,
            Encoding::SignedFraction => scaled(-1.0, highest_signed.into()) as i32 as u32,
        };
        stored & highest
    }
}
