//! Builds steps from what they do in one lane.
//!
//! Common instructions get a loop of their own, which the compiler turns into vector code. The
//! others share one loop that calls a closure for each active lane.

use grace_ptx::Type;

use super::instruction::width;
use super::{Decoded, Decoder};
use crate::execute::Context;
use crate::lanes::{self, Row, low_bits, sign_extend};
use crate::program::{Action, Control};
use crate::registers::{Lane, Predicate, Slot, Value};
use crate::step::{Flow, Step, vectorized};

/// The inputs of a rare instruction, each extended to 64 bits as its type says.
pub type Inputs = [u64; 4];
/// What a rare instruction computes in one lane.
pub type Formula = Box<dyn Fn(Inputs) -> u64 + Send + Sync>;

impl Decoder<'_, '_> {
    pub fn step(&mut self, body: impl Fn(&mut Context, u32) -> Flow + Send + Sync + 'static) {
        self.actions.push(Action::Step(Box::new(body)));
    }

    /// A step that the active lanes take in turn.
    pub fn lane_step(
        &mut self,
        body: impl Fn(&mut Context, usize) -> Flow + Send + Sync + 'static,
    ) {
        self.step(move |cx, lanes| lanes::each(lanes).try_for_each(|lane| body(cx, lane)));
    }

    /// Like [`Decoder::step`], for an `#[inline(always)]` body that works on whole rows.
    pub fn vector_step(
        &mut self,
        body: impl Fn(&mut Context, u32) -> Flow + Send + Sync + 'static,
    ) {
        self.actions.push(Action::Step(vectorized(body)));
    }

    pub fn push_control(&mut self, control: Control) {
        self.actions.push(Action::Control(Box::new(control)));
    }

    /// A step that all live lanes of the warp take together.
    pub fn aligned(&mut self, step: Step) {
        self.push_control(Control::Aligned(step));
    }

    /// `d = f(a, b, c)`. `f` sees inactive lanes too, so it must accept any values.
    pub fn map3<A: Lane, B: Lane, C: Lane, D: Lane>(
        &mut self,
        d: Value,
        [a, b, c]: [Value; 3],
        f: impl Fn(A, B, C) -> D + Send + Sync + 'static,
    ) {
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| {
                let (a, b, c) = (cx.regs.view(a), cx.regs.view(b), cx.regs.view(c));
                let (mut low, mut high) = (Row::ZERO, Row::ZERO);
                for lane in 0..32 {
                    let bits = f(a.get(lane), b.get(lane), c.get(lane)).to_bits();
                    (low[lane], high[lane]) = (bits as u32, (bits >> 32) as u32);
                }
                cx.regs.write(d.low, lanes, &low);
                if D::ROWS > 1 {
                    cx.regs.write(d.high, lanes, &high);
                }
                Ok(())
            },
        );
    }

    pub fn map2<A: Lane, B: Lane, D: Lane>(
        &mut self,
        d: Value,
        [a, b]: [Value; 2],
        f: impl Fn(A, B) -> D + Send + Sync + 'static,
    ) {
        self.map3(d, [a, b, Value::ZERO], move |a, b, ()| f(a, b));
    }

    pub fn map1<A: Lane, D: Lane>(
        &mut self,
        d: Value,
        a: Value,
        f: impl Fn(A) -> D + Send + Sync + 'static,
    ) {
        self.map3(d, [a, Value::ZERO, Value::ZERO], move |a, (), ()| f(a));
    }

    /// Takes a destination and `N` sources.
    pub fn signature<const N: usize>(
        &mut self,
        result: Type,
        types: [Type; N],
    ) -> Decoded<(Value, [Value; N])> {
        let destination = self.destination(result)?;
        let mut sources = [Value::ZERO; N];
        for (source, ty) in sources.iter_mut().zip(types) {
            *source = self.source(ty)?;
        }
        Ok((destination, sources))
    }

    /// A rare instruction that has a destination and then sources of these types.
    pub fn rare(
        &mut self,
        result: Type,
        types: &[Type],
        f: impl Fn(Inputs) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let destination = self.destination(result)?;
        let sources = types.iter().map(|&ty| Ok((self.source(ty)?, ty)));
        let sources = sources.collect::<Decoded<_>>()?;
        self.each_lane(destination, sources, Box::new(f));
        Ok(())
    }

    /// `d = f(sources)`, for the active lanes only.
    pub fn each_lane(&mut self, d: Value, sources: Vec<(Value, Type)>, f: Formula) {
        self.step(move |cx, lanes| {
            let mut inputs = [[0; 4]; 32];
            for (index, &(source, ty)) in sources.iter().enumerate() {
                let source = cx.regs.view(source);
                for lane in lanes::each(lanes) {
                    inputs[lane][index] = extend(source.get(lane), ty);
                }
            }
            for lane in lanes::each(lanes) {
                cx.regs.set(d, lane, f(inputs[lane]));
            }
            Ok(())
        });
    }

    /// Writes two predicates, given the masks of three.
    pub fn logic(
        &mut self,
        results: [Predicate; 2],
        inputs: [Predicate; 3],
        f: impl Fn([u32; 3]) -> [u32; 2] + Send + Sync + 'static,
    ) {
        self.step(move |cx, lanes| {
            let masks = f(inputs.map(|input| cx.regs.test(input)));
            cx.regs.write_predicate(results[0], lanes, masks[0]);
            cx.regs.write_predicate(results[1], lanes, masks[1]);
            Ok(())
        });
    }

    /// Copies as many rows as `d` has.
    pub fn copy(&mut self, d: Value, a: Value) {
        match d.is_wide() {
            true => self.vector_step(
                #[inline(always)]
                move |cx, lanes| {
                    let (low, high) = (*cx.regs.row(a.low), *cx.regs.row(a.high));
                    cx.regs.write(d.low, lanes, &low);
                    cx.regs.write(d.high, lanes, &high);
                    Ok(())
                },
            ),
            false => self.map1(d, a, |a: u32| a),
        }
    }

    pub fn copy_rows(&mut self, to: &[Slot], from: &[Slot]) {
        for (&to, &from) in to.iter().zip(from) {
            self.copy(Value::narrow(to), Value::narrow(from));
        }
    }

    /// `d = a + b`, in as many rows as `d` has.
    pub fn add(&mut self, d: Value, a: Value, b: Value) {
        if !d.is_wide() {
            return self.map2(d, [a, b], u32::wrapping_add);
        }
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| {
                let (a_low, a_high) = (cx.regs.row(a.low), cx.regs.row(a.high));
                let (b_low, b_high) = (cx.regs.row(b.low), cx.regs.row(b.high));
                let low = Row::from_fn(|lane| a_low[lane].wrapping_add(b_low[lane]));
                let high = Row::from_fn(|lane| {
                    let carry = u32::from(low[lane] < a_low[lane]);
                    a_high[lane].wrapping_add(b_high[lane]).wrapping_add(carry)
                });
                cx.regs.write(d.low, lanes, &low);
                cx.regs.write(d.high, lanes, &high);
                Ok(())
            },
        );
    }

    /// Fills `d` from the `ty` that starts at bit `shift` of `a`, extended as its sign says.
    pub fn extract(&mut self, d: Value, a: Value, shift: u32, ty: Type) {
        if ty.bytes() == 8 {
            return self.copy(d, a);
        }
        let (up, down) = (32 - width(ty) - shift, 32 - width(ty));
        match (ty.is_signed(), d.is_wide()) {
            (false, false) => self.map1(d, a, move |a: u32| a << up >> down),
            (false, true) => self.map1(d, a, move |a: u32| u64::from(a << up >> down)),
            (true, false) => self.map1(d, a, move |a: i32| a << up >> down),
            (true, true) => self.map1(d, a, move |a: i32| i64::from(a << up >> down)),
        }
    }

    /// `a` with the unused bits of its row cleared.
    pub fn widened(&mut self, a: Value, ty: Type) -> Decoded<Value> {
        if ty.bytes() >= 4 {
            return Ok(a);
        }
        let clean = self.scratch(Type::B32)?;
        self.extract(clean, a, 0, ty);
        Ok(clean)
    }

    /// `d = if condition { a } else { b }`
    pub fn choose_between(&mut self, d: Value, a: Value, b: Value, condition: Predicate) {
        self.vector_step(
            #[inline(always)]
            move |cx, lanes| {
                let holds = cx.regs.test(condition);
                let low = Row::select(holds, cx.regs.row(a.low), cx.regs.row(b.low));
                cx.regs.write(d.low, lanes, &low);
                if d.is_wide() {
                    let high = Row::select(holds, cx.regs.row(a.high), cx.regs.row(b.high));
                    cx.regs.write(d.high, lanes, &high);
                }
                Ok(())
            },
        );
    }
}

/// Extends a `ty` to 64 bits as its sign says.
#[inline]
pub fn extend(bits: u64, ty: Type) -> u64 {
    match ty.is_signed() {
        true => sign_extend(bits, width(ty)) as u64,
        false => bits & low_bits(width(ty)),
    }
}

/// The number that an extended `ty` stands for.
#[inline]
pub fn number(bits: u64, ty: Type) -> i128 {
    match ty.is_signed() {
        true => (bits as i64).into(),
        false => bits.into(),
    }
}

/// Clamps to the range of an integer of `bits` bits.
pub fn saturate(n: i128, bits: u32, signed: bool) -> i128 {
    match signed {
        true => n.clamp(-1 << (bits - 1), (1 << (bits - 1)) - 1),
        false => n.clamp(0, (1 << bits) - 1),
    }
}
