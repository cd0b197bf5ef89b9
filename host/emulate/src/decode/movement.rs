//! `mov`, and conversions between kinds of address.

use grace_ptx::{Operand, Space, Type};

use super::compare::Connective;
use super::instruction::{malformed, width};
use super::operands::{Fit, value};
use super::{Decoded, Decoder};
use crate::lanes::low_bits;
use crate::memory::{FIRST_BUFFER_SLOT, SLOT_BITS};
use crate::registers::{Predicate, Slot, Value};
use crate::space::{
    HEAP_SLOT, PARAM_SLOT, PARAM_WINDOW, RANK_SHIFT, RESERVED_SHARED, SHARED_WINDOW, VARIABLE_SLOT,
    block_workspace, high_word, param_to_generic,
};

impl Decoder<'_, '_> {
    pub fn mov(&mut self) -> Decoded {
        let count = self.vector_length();
        let ty = self.ty(|_| true)?;
        if ty == Type::Pred {
            let (d, a) = (self.flag()?, self.condition()?);
            self.connect(d, a, Predicate::TRUE, Connective::And);
            return Ok(());
        }
        let (to, from) = (self.operand()?, self.operand()?);
        match (to.elements(), from.elements()) {
            (to, from) if count > 1 => self.move_vector(to, from, ty, count),
            ([_], [Operand::Special(name)]) if ty.bytes() <= 8 => {
                let d = self.written(to, ty, Fit::Exact)?;
                self.move_special(d, name)
            }
            ([_], [_]) => {
                let to = self.written_rows(to, ty, Fit::Exact)?;
                let from = self.read_rows(from, ty, Fit::Exact)?;
                for (to, from) in to.chunks(2).zip(from.chunks(2)) {
                    self.copy(value(to)?, value(from)?);
                }
                Ok(())
            }
            ([_], parts) => {
                let part = part_type(ty, parts.len())?;
                let rows = self.written_rows(to, ty, Fit::Exact)?;
                let words = self.gather(parts, part, Fit::Exact)?;
                self.copy_rows(&rows, &words);
                Ok(())
            }
            (parts, _) => {
                let part = part_type(ty, parts.len())?;
                let words = self.read_rows(from, ty, Fit::Exact)?;
                self.scatter(parts, part, Fit::Exact, &words)
            }
        }
    }

    /// Takes a `.vN`.
    pub fn vector_length(&mut self) -> usize {
        self.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
    }

    /// Goes by way of scratch rows, since the two vectors may share registers.
    fn move_vector(&mut self, to: &[Operand], from: &[Operand], ty: Type, count: usize) -> Decoded {
        if to.len() != count || from.len() != count {
            return Err(malformed(format!("needs vectors of {count} elements")));
        }
        let words = self.gather(from, ty, Fit::Exact)?;
        let saved = self.scratch_words(words.len())?;
        self.copy_rows(&saved, &words);
        self.scatter(to, ty, Fit::Exact, &saved)
    }

    /// The words of `elements` side by side.
    pub fn gather(&mut self, elements: &[Operand], ty: Type, fit: Fit) -> Decoded<Vec<Slot>> {
        let mut rows = Vec::new();
        for element in elements {
            rows.extend(self.read_rows(element, ty, fit)?);
        }
        if ty.bytes() >= 4 {
            return Ok(rows);
        }
        let pack = |parts: &[Slot]| {
            let mut word = Value::narrow(parts[0]);
            for (index, &part) in (1..).zip(&parts[1..]) {
                let (joined, shift) = (self.scratch(Type::B32)?, index * width(ty));
                let kept = low_bits(shift) as u32;
                let join = move |low: u32, high: u32| low & kept | high << shift;
                self.map2(joined, [word, Value::narrow(part)], join);
                word = joined;
            }
            Ok(word.low)
        };
        rows.chunks(4 / ty.bytes() as usize).map(pack).collect()
    }

    /// Fills `elements` from `words`, in which they lie side by side.
    pub fn scatter(&mut self, elements: &[Operand], ty: Type, fit: Fit, words: &[Slot]) -> Decoded {
        for (index, element) in (0..).zip(elements) {
            let (rows, start) = (self.written_rows(element, ty, fit)?, index * width(ty));
            let words = &words[start as usize / 32..][..ty.bytes().div_ceil(4) as usize];
            match ty.bytes() {
                16 => self.copy_rows(&rows, words),
                _ => self.extract(value(&rows)?, value(words)?, start % 32, ty),
            }
        }
        Ok(())
    }

    pub fn convert_address(&mut self, space: Space, to_generic: bool) -> Decoded {
        let ty = self.ty(Type::is_integer)?;
        let window = self.builder.program.window(space);
        if ty.bytes() != 8 {
            return Err(self.unsupported());
        }
        let (d, [a]) = self.signature(ty, [ty])?;
        match (space, to_generic) {
            (Space::Global, _) => self.copy(d, a),
            (Space::Shared, true) if self.scope.names_reserved_shared => {
                self.lane_step(move |cx, lane| {
                    let generic = match cx.regs.get(a, lane) {
                        shared if shared == RESERVED_SHARED.into() => {
                            block_workspace(cx.block_seat())
                        }
                        shared => shared.wrapping_add(window),
                    };
                    cx.regs.set(d, lane, generic);
                    Ok(())
                })
            }
            (Space::Param, true) => self.map1(d, a, param_to_generic),
            _ => {
                let distance = match to_generic {
                    true => window,
                    false => window.wrapping_neg(),
                };
                self.shifted = self.actions.is_empty().then_some((a, distance));
                let distance = self.constant(distance);
                self.add(d, a, distance);
            }
        }
        Ok(())
    }

    /// The kernel's parameters lie within the global window too.
    pub fn is_in_space(&mut self, space: Space) -> Decoded {
        let (d, address) = (self.flag()?, self.address_operand()?);
        let sources = [Value::narrow(address.high), Value::ZERO];
        if space == Space::Global {
            self.test(d, sources, false, |high: u32, _| {
                let slot = u64::from(high) >> (SLOT_BITS - 32);
                matches!(
                    slot,
                    0 | PARAM_SLOT | VARIABLE_SLOT | HEAP_SLOT | FIRST_BUFFER_SLOT..
                )
            });
        } else {
            if space == Space::Shared && self.builder.program.cluster_size() > 1 {
                let is_own = |address: u64, origin: u64| {
                    address >> RANK_SHIFT == (SHARED_WINDOW + origin) >> RANK_SHIFT
                };
                self.test(d, [address, self.origin_of(space)], false, is_own);
                return Ok(());
            }
            let start = match space {
                Space::Param => PARAM_WINDOW,
                _ => self.builder.program.window(space),
            };
            let sources = [sources[0], self.constant(high_word(start).into())];
            self.test(d, sources, false, |a: u32, b: u32| a == b);
        }
        Ok(())
    }

    /// The next operand, as an integer of 32 or 64 bits.
    pub fn address_operand(&mut self) -> Decoded<Value> {
        match self.operands.first() {
            Some(&Operand::Reg(reg)) if self.register_type(reg).bytes() == 4 => {
                self.source(Type::B32)
            }
            _ => self.source(Type::B64),
        }
    }
}

/// The type of each of `count` equal parts of a `whole`.
fn part_type(whole: Type, count: usize) -> Decoded<Type> {
    [Type::B8, Type::B16, Type::B32, Type::B64]
        .into_iter()
        .find(|part| part.bytes() as usize * count == whole.bytes() as usize)
        .ok_or_else(|| malformed(format!("cannot be split into {count} parts")))
}
