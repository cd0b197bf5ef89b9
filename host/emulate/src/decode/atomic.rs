//! `atom` and `red`.

use grace_ir::{self as ir, AccessKind, Update as Operation};
use grace_ptx::{Operand, Type};

use super::emit::{extend, number};
use super::float::{Finish, canonical};
use super::instruction::{malformed, width};
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::access::Access;
use crate::execute::atomic::{Atomic, Update};
use crate::float::{self, Format, Rounding, sum_to_odd};

impl Decoder<'_, '_> {
    pub fn atomic(&mut self, described: ir::Access, operation: Operation) -> Decoded {
        self.ignore(&["noftz"]);
        let (ty, count) = self.element_type()?;
        let has_result = described.kind == AccessKind::Atom(operation);
        let results = if has_result {
            self.elements(count)?
        } else {
            &[]
        };
        let access = self.ordered_access(described, ty, count)?;
        let mut operands = [Vec::new(), Vec::new()];
        let given = 1 + usize::from(operation == Operation::CompareAndSwap);
        for operand in &mut operands[..given] {
            let elements = self.elements(count)?;
            *operand = self.gather(elements, ty, Fit::Exact)?;
        }
        self.cache_policy()?;
        let is_read = results.iter().any(|result| self.is_read(result));
        self.polled = is_read.then_some((access, false));
        let result = match results {
            [only] => self.written_rows(only, ty, Fit::Exact)?,
            [] => Vec::new(),
            _ => self.scratch_words(operands[0].len())?,
        };
        let commutes = ty.is_integer()
            && !matches!(operation, Operation::Exchange | Operation::CompareAndSwap);
        let update = |flushes| update(operation, ty, access.size, flushes);
        let atomic = Atomic {
            access: Access {
                synchronizes: is_read || !commutes,
                ..access
            },
            update: update(false).ok_or_else(|| malformed("cannot have this type"))?,
            global_update: update(true).filter(|_| ty == Type::F32),
            operands,
            polls: is_read,
            compares: operation == Operation::CompareAndSwap,
            result: if is_read || self.is_traced {
                result.clone()
            } else {
                Vec::new()
            },
        };
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| atomic.execute(cx, lanes),
        );
        match results.len() {
            0 | 1 => Ok(()),
            _ => self.scatter(results, ty, Fit::Exact, &result),
        }
    }

    fn is_read(&self, result: &Operand) -> bool {
        matches!(result, Operand::Reg(reg) if self.scope.registers[reg.index()].is_read)
    }
}

/// `size` is that of the whole vector.
pub fn update(operation: Operation, ty: Type, size: u32, flushes: bool) -> Option<Update> {
    let kept = u128::MAX >> 128_u32.checked_sub(size * 8).filter(|_| size >= 2)?;
    let value = move |bits: u128| number(extend(bits as u64, ty), ty);
    Some(match operation {
        Operation::Exchange => Box::new(|_, a, _| a),
        Operation::CompareAndSwap => {
            Box::new(move |old, a, b| if old == a & kept { b } else { old })
        }
        _ if Format::of(ty).is_some() => return update_floats(operation, ty, size, flushes),
        _ if !ty.is_integer() || size * 8 != width(ty) => return None,
        Operation::And => Box::new(|old, a, _| old & a),
        Operation::Or => Box::new(|old, a, _| old | a),
        Operation::Xor => Box::new(|old, a, _| old ^ a),
        Operation::Add => Box::new(|old, a, _| old + a),
        Operation::Min => Box::new(move |old, a, _| if value(a) < value(old) { a } else { old }),
        Operation::Max => Box::new(move |old, a, _| if value(a) > value(old) { a } else { old }),
        Operation::Increment => Box::new(|old, a, _| if old >= a { 0 } else { old + 1 }),
        Operation::Decrement => Box::new(|old, a, _| if old == 0 || old > a { a } else { old - 1 }),
    })
}

fn update_floats(operation: Operation, ty: Type, size: u32, flushes: bool) -> Option<Update> {
    let (format, _) = Format::of(ty).filter(|(format, _)| format.bits() % 16 == 0)?;
    let combine: fn(f64, f64) -> f64 = match operation {
        Operation::Add if ty == Type::F32 && size == 4 && !flushes => {
            let single = |bits: u128| f32::from_bits(bits as u32);
            return Some(Box::new(move |old, a, _| {
                canonical(single(old) + single(a)).into()
            }));
        }
        Operation::Add if format == Format::F64 => |a, b| a + b,
        Operation::Add => |a, b| sum_to_odd(a, b, Rounding::NearestEven),
        Operation::Min => float::minimum,
        Operation::Max => float::maximum,
        _ => return None,
    };
    let finish = Finish {
        flushes,
        ..Finish::PLAIN
    };
    Some(Box::new(move |old, a, _| {
        let element = |shift: u32| {
            let [old, a] = [old, a].map(|bits| format.element((bits >> shift) as u64, 0));
            let new = combine(finish.input(format, old), finish.input(format, a));
            u128::from(finish.output(format, new)) << shift
        };
        (0..size * 8)
            .step_by(format.bits() as usize)
            .map(element)
            .sum()
    }))
}
