//! Logic, shifts and bit fields.

use grace_ptx::Type::{self, B32, S32, U32};

use super::compare::{CONNECTIVES, Connective};
use super::instruction::{is_integer, is_word, width};
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::lanes::{low_bits, sign_extend};
use crate::registers::{Predicate, Value};

const CLAMPS: [(&str, bool); 2] = [("clamp", true), ("wrap", false)];

/// The selectors of `prmt`'s modes, for each value of the low two bits of its last operand.
pub const PERMUTATIONS: [(&str, [u64; 4]); 6] = [
    ("f4e", [0x3210, 0x4321, 0x5432, 0x6543]),
    ("b4e", [0x5670, 0x6701, 0x7012, 0x0123]),
    ("rc8", [0x0000, 0x1111, 0x2222, 0x3333]),
    ("ecl", [0x3210, 0x3211, 0x3222, 0x3333]),
    ("ecr", [0x0000, 0x1110, 0x2210, 0x3210]),
    ("rc16", [0x1010, 0x3232, 0x1010, 0x3232]),
];

impl Decoder<'_, '_> {
    pub fn bits(&mut self, name: &str) -> Decoded {
        match name {
            "and" => self.bitwise(Connective::And, false),
            "or" => self.bitwise(Connective::Or, false),
            "xor" => self.bitwise(Connective::Xor, false),
            "not" => self.bitwise(Connective::Xor, true),
            "shl" | "shr" => self.shift(name == "shl"),
            "shf" => self.funnel_shift(),
            "lop3" => self.lookup(),
            "prmt" => self.permute(),
            "bfe" => self.extract_field(),
            "bfi" | "bmsk" | "szext" => self.field(name),
            _ => self.count(name),
        }
    }

    /// `not` is `xor` with all ones.
    fn bitwise(&mut self, connective: Connective, with_ones: bool) -> Decoded {
        let ty = self.ty(|ty| is_integer(ty) || ty == Type::Pred)?;
        if ty == Type::Pred {
            let (d, a) = (self.flag()?, self.condition()?);
            let b = if with_ones {
                Predicate::TRUE
            } else {
                self.condition()?
            };
            self.connect(d, a, b, connective);
            return Ok(());
        }
        let (d, [a]) = self.signature(ty, [ty])?;
        let b = if with_ones {
            self.constant(!0)
        } else {
            self.source(ty)?
        };
        let rows = [[d.low, a.low, b.low], [d.high, a.high, b.high]];
        for rows in &rows[..ty.bytes().div_ceil(4) as usize] {
            let [d, a, b] = rows.map(Value::narrow);
            match connective {
                Connective::And => self.map2(d, [a, b], |a: u32, b: u32| a & b),
                Connective::Or => self.map2(d, [a, b], |a: u32, b: u32| a | b),
                Connective::Xor => self.map2(d, [a, b], |a: u32, b: u32| a ^ b),
            }
        }
        Ok(())
    }

    fn shift(&mut self, left: bool) -> Decoded {
        let ty = self.ty(is_integer)?;
        let (d, [a, amount]) = self.signature(ty, [ty, U32])?;
        let sources = [if left { a } else { self.widened(a, ty)? }, amount];
        match (d.is_wide(), left, ty.is_signed()) {
            (false, true, _) => self.map2(d, sources, u32::unbounded_shl),
            (false, false, false) => self.map2(d, sources, u32::unbounded_shr),
            (false, false, true) => self.map2(d, sources, |a: i32, n: u32| a >> n.min(31)),
            (true, true, _) => self.map2(d, sources, u64::unbounded_shl),
            (true, false, false) => self.map2(d, sources, u64::unbounded_shr),
            (true, false, true) => self.map2(d, sources, |a: i64, n: u32| a >> n.min(63)),
        }
        Ok(())
    }

    fn funnel_shift(&mut self) -> Decoded {
        let left = self.require(&[("l", true), ("r", false)])?;
        let mask = if self.require(&CLAMPS)? { !0 } else { 31 };
        let ty = self.ty(is_word)?;
        let (d, sources) = self.signature(ty, [ty; 3])?;
        self.map3(d, sources, move |low: u32, high: u32, amount: u32| {
            let amount = (amount & mask).min(32);
            let down = if left { 32 - amount } else { amount };
            low.unbounded_shr(down) | high.unbounded_shl(32 - down)
        });
        Ok(())
    }

    fn lookup(&mut self) -> Decoded {
        let connective = self.choose(&CONNECTIVES);
        let ty = self.ty(is_word)?;
        let (d, flag) = self.pair()?;
        let d = self.written(d, ty, Fit::Exact)?;
        let sources = [self.source(ty)?, self.source(ty)?, self.source(ty)?];
        let table = self.number()?;
        let row = [0, 1, 2, 3, 4, 5, 6, 7].map(|index| (table as u32 >> index & 1).wrapping_neg());
        self.map3(d, sources, move |a: u32, b: u32, c: u32| {
            let pick = |by: u32, clear: u32, set: u32| by & set | !by & clear;
            let [w, x, y, z] = [0, 2, 4, 6].map(|index| pick(c, row[index], row[index + 1]));
            pick(a, pick(b, w, x), pick(b, y, z))
        });
        if let Some(connective) = connective {
            let (other, [is_zero, _]) = (self.condition()?, Predicate::SCRATCH);
            self.test(is_zero, [d, Value::ZERO], false, |a: u32, b: u32| a == b);
            self.connect(flag, is_zero.negated_if(true), other, connective);
        }
        Ok(())
    }

    fn permute(&mut self) -> Decoded {
        let mode = self.choose(&PERMUTATIONS);
        let ty = self.ty(is_word)?;
        let (d, [a, b, mut selectors]) = self.signature(ty, [ty; 3])?;
        if let Some(mode) = mode {
            let chosen = self.scratch(B32)?;
            let choose = Box::new(move |[c, ..]: [u64; 4]| mode[c as usize % 4]);
            self.each_lane(chosen, vec![(selectors, B32)], choose);
            selectors = chosen;
        }
        self.map3(d, [a, b, selectors], |a: u32, b: u32, selectors: u32| {
            let byte = |index: u32| {
                let selector = selectors >> (4 * index);
                let byte = (if selector & 4 == 0 { a } else { b }) >> (selector % 4 * 8) & 0xFF;
                (if selector & 8 == 0 {
                    byte
                } else {
                    (byte >> 7) * 0xFF
                }) << (8 * index)
            };
            byte(0) | byte(1) | byte(2) | byte(3)
        });
        Ok(())
    }

    fn extract_field(&mut self) -> Decoded {
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        if ty == U32 {
            let (d, sources) = self.signature(ty, [ty; 3])?;
            self.map3(d, sources, |a: u32, start: u32, length: u32| {
                a.unbounded_shr(start & 0xFF) & !u32::MAX.unbounded_shl(length & 0xFF)
            });
            return Ok(());
        }
        self.rare(ty, &[ty, U32, U32], move |[a, start, length, _]| {
            let (start, length) = (start as u32 & 0xFF, (length as u32 & 0xFF).min(64));
            match ty.is_signed() && length > 0 {
                true => sign_extend((a as i64 >> start.min(63)) as u64, length) as u64,
                false => a.unbounded_shr(start) & low_bits(length),
            }
        })
    }

    fn field(&mut self, name: &str) -> Decoded {
        let ty = self.ty(|ty| is_word(ty) || (name == "bfi" && ty == Type::B64))?;
        if name == "bfi" {
            return self.rare(ty, &[ty, ty, U32, U32], |[a, b, start, length]| {
                let start = start as u32 & 0xFF;
                let field = low_bits(length as u32 & 0xFF).unbounded_shl(start);
                a.unbounded_shl(start) & field | b & !field
            });
        }
        let clamps = self.require(&CLAMPS)?;
        let limit = move |n: u64| (if clamps { n.min(32) } else { n % 32 }) as u32;
        match name {
            "bmsk" => self.rare(ty, &[U32; 2], move |[a, b, ..]| {
                low_bits(limit(b)) << limit(a)
            }),
            _ => self.rare(ty, &[ty, U32], move |[a, b, ..]| match limit(b) {
                bits @ 1.. if ty.is_signed() => sign_extend(a, bits) as u64,
                bits => a & low_bits(bits),
            }),
        }
    }

    fn count(&mut self, name: &str) -> Decoded {
        let ty = self.ty(|ty| is_integer(ty) && (ty.bytes() > 2 || name == "cnot"))?;
        let (bits, unused) = (width(ty), 64 - width(ty));
        match name {
            "cnot" => self.rare(ty, &[ty], |[a, ..]| (a == 0).into()),
            "popc" | "clz" if bits == 32 => {
                let (d, [a]) = self.signature(U32, [ty])?;
                match name {
                    "popc" => self.map1(d, a, u32::count_ones),
                    _ => self.map1(d, a, u32::leading_zeros),
                }
                Ok(())
            }
            "popc" => self.rare(U32, &[ty], |[a, ..]| a.count_ones().into()),
            "clz" => self.rare(U32, &[ty], |[a, ..]| a.leading_zeros().into()),
            "brev" => self.rare(ty, &[ty], move |[a, ..]| a.reverse_bits() >> unused),
            "bfind" => {
                let gives_shift = self.take("shiftamt");
                self.rare(U32, &[ty], move |[a, ..]| {
                    let a = if ty.is_signed() && (a as i64) < 0 {
                        !a
                    } else {
                        a
                    };
                    let found = a.checked_ilog2();
                    found.map_or(!0, |at| if gives_shift { bits - 1 - at } else { at }.into())
                })
            }
            _ => self.rare(B32, &[B32, U32, S32], |[mask, base, offset, _]| {
                nth_set_bit(mask, base, offset as i64).unwrap_or(!0)
            }),
        }
    }
}

/// The `offset`th set bit upwards from `base`, or downwards if it is negative.
fn nth_set_bit(mask: u64, base: u64, offset: i64) -> Option<u64> {
    let is_set = |&bit: &u64| bit < 32 && mask >> bit & 1 != 0;
    let skipped = (offset.unsigned_abs() as usize).saturating_sub(1);
    match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(skipped),
        _ => (0..=base.min(31)).rev().filter(is_set).nth(skipped),
    }
}
