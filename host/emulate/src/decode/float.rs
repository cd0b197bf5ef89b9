//! Floating-point arithmetic.
//!
//! Rounding to nearest in `f32` and `f64` is the processor's own. An `.approx` instruction gives the
//! correctly rounded result, or nearly, which is within the error that PTX allows.

use grace_ptx::Type;
use rustc_apfloat::ieee::Double;
use rustc_apfloat::{Float, Round};

use super::instruction::malformed;
use super::{Decoded, Decoder};
use crate::float::{self, Format, Rounding, sum_to_odd};
use crate::registers::Value;

pub const ROUNDINGS: [(&str, Rounding); 5] = [
    ("rn", Rounding::NearestEven),
    ("rna", Rounding::NearestAway),
    ("rz", Rounding::Zero),
    ("rm", Rounding::Down),
    ("rp", Rounding::Up),
];

/// What is done to a result's value before it is stored.
#[derive(Clone, Copy)]
pub struct Finish {
    pub rounding: Rounding,
    pub flushes: bool,
    pub saturates: bool,
    pub rectifies: bool,
}

impl Finish {
    pub const PLAIN: Self = Self {
        rounding: Rounding::NearestEven,
        flushes: false,
        saturates: false,
        rectifies: false,
    };

    /// The value of an operand.
    pub fn input(self, format: Format, bits: u64) -> f64 {
        format.value(format.flush_if(self.flushes, bits))
    }

    /// The bits of a result.
    pub fn output(self, format: Format, x: f64) -> u64 {
        let x = if self.saturates {
            float::saturate(x)
        } else {
            x
        };
        let x = if self.rectifies && x <= 0.0 { 0.0 } else { x };
        format.flush_if(self.flushes, format.round(x, self.rounding))
    }
}

/// A GPU's `f32` arithmetic has one NaN.
#[inline(always)]
pub fn canonical(x: f32) -> u32 {
    if x.is_nan() { 0x7FFF_FFFF } else { x.to_bits() }
}

fn is_arithmetic(ty: Type) -> bool {
    Format::of(ty).is_some_and(|(format, _)| format.bits() >= 16 && format != Format::TF32)
}

impl Decoder<'_, '_> {
    pub fn finish_modifiers(&mut self) -> Finish {
        Finish {
            rounding: self.choose(&ROUNDINGS).unwrap_or(Rounding::NearestEven),
            flushes: self.take("ftz"),
            saturates: self.take("sat"),
            rectifies: self.take("relu"),
        }
    }

    pub fn float(&mut self, name: &str) -> Decoded {
        let ty = self.ty(is_arithmetic)?;
        let finish = self.finish_modifiers();
        if ty == Type::F32
            && matches!(name, "add" | "sub" | "fma")
            && let Some(narrow) = self.choose(&[("f16", Format::F16), ("bf16", Format::BF16)])
        {
            return self.mixed_precision(name, narrow, finish);
        }
        self.no_more_types()?;
        let approximates = self.take("approx");
        let is_nearest = finish.rounding == Rounding::NearestEven;
        match (name, ty) {
            ("abs" | "neg" | "copysign", _) => self.change_sign(name, ty, finish),
            ("min" | "max", _) => self.float_extreme(name == "max", ty, finish),
            ("testp", _) => self.classify(ty),
            ("rcp" | "rsqrt", Type::F64) if approximates && finish.flushes => {
                self.coarse_reciprocal(name == "rsqrt")
            }
            ("div", Type::F32) if approximates => self.elementwise(ty, 2, finish, |[a, b, _]| {
                a * Format::F32.value(Format::F32.flush(canonical((1.0 / b) as f32).into()))
            }),
            ("add" | "sub" | "mul" | "mad" | "fma" | "div" | "rcp" | "sqrt", _) => {
                self.ignore(&["full"]);
                match ty {
                    Type::F32 | Type::F32x2 if is_nearest && !finish.rectifies => {
                        self.singles(name, ty, finish)
                    }
                    Type::F64 if finish.flushes || finish.saturates => Err(self.unsupported()),
                    Type::F64 if is_nearest => self.double(name),
                    Type::F64 => self.directed_double(name, finish.rounding),
                    _ => self.narrow(name, ty, finish),
                }
            }
            _ => {
                let function = match name {
                    "rsqrt" => |x: f64| 1.0 / x.sqrt(),
                    "sin" => f64::sin,
                    "cos" => f64::cos,
                    "lg2" => f64::log2,
                    "ex2" => f64::exp2,
                    _ => f64::tanh,
                };
                self.elementwise(ty, 1, finish, move |[a, ..]| function(a))
            }
        }
    }

    /// Takes a destination and as many sources as the basic operation `name` has. The rest are zero.
    fn basic_signature(&mut self, name: &str, ty: Type) -> Decoded<(Value, [Value; 3])> {
        let (d, mut sources) = (self.destination(ty)?, [Value::ZERO; 3]);
        for source in &mut sources[..arity(name)] {
            *source = self.source(ty)?;
        }
        Ok((d, sources))
    }

    /// A sum or a fused product in `f32`, whose operands but the last are of a `narrow` format.
    fn mixed_precision(&mut self, name: &str, narrow: Format, finish: Finish) -> Decoded {
        let types = &[Type::B16, Type::B16, Type::F32][3 - arity(name)..];
        let (is_fused, sign) = (name == "fma", if name == "sub" { -1.0 } else { 1.0 });
        self.rare(Type::F32, types, move |[a, b, c, _]| {
            let (first, second) = match is_fused {
                true => (narrow.value(a) * narrow.value(b), Format::F32.value(c)),
                false => (narrow.value(a), sign * Format::F32.value(b)),
            };
            finish.output(Format::F32, sum_to_odd(first, second, finish.rounding))
        })
    }

    /// One `f32`, or a pair of them.
    fn singles(&mut self, name: &str, ty: Type, finish: Finish) -> Decoded {
        let (d, sources) = self.basic_signature(name, ty)?;
        let low = |value: Value| Value::narrow(value.low);
        self.single(name, low(d), sources.map(low), finish)?;
        if ty == Type::F32x2 {
            let high = |value: Value| Value::narrow(value.high);
            self.single(name, high(d), sources.map(high), finish)?;
        }
        Ok(())
    }

    fn single(&mut self, name: &str, d: Value, mut all: [Value; 3], finish: Finish) -> Decoded {
        for source in &mut all[..arity(name)] {
            *source = self.flushed(*source, finish.flushes)?;
        }
        let [a, b, _] = all;
        match name {
            "add" => self.map2(d, [a, b], |a: f32, b: f32| canonical(a + b)),
            "sub" => self.map2(d, [a, b], |a: f32, b: f32| canonical(a - b)),
            "mul" => self.map2(d, [a, b], |a: f32, b: f32| canonical(a * b)),
            "div" => self.map2(d, [a, b], |a: f32, b: f32| canonical(a / b)),
            "rcp" => self.map1(d, a, |a: f32| canonical(1.0 / a)),
            "sqrt" => self.map1(d, a, |a: f32| canonical(a.sqrt())),
            _ => self.map3(d, all, |a: f32, b: f32, c: f32| canonical(a.mul_add(b, c))),
        }
        if finish.flushes {
            self.flush(d, d);
        }
        if finish.saturates {
            self.saturate_single(d, d);
        }
        Ok(())
    }

    pub fn saturate_single(&mut self, d: Value, a: Value) {
        self.map1(d, a, |a: f32| if a > 0.0 { a.min(1.0) } else { 0.0 });
    }

    fn flush(&mut self, d: Value, a: Value) {
        self.map1(
            d,
            a,
            |a: u32| if a & 0x7F80_0000 == 0 { a & 1 << 31 } else { a },
        );
    }

    /// An `f32`, with subnormals flushed to zero if `flushes`.
    pub fn flushed(&mut self, a: Value, flushes: bool) -> Decoded<Value> {
        if !flushes {
            return Ok(a);
        }
        let flushed = self.scratch(Type::F32)?;
        self.flush(flushed, a);
        Ok(flushed)
    }

    fn double(&mut self, name: &str) -> Decoded {
        let (d, [a, b, c]) = self.basic_signature(name, Type::F64)?;
        match name {
            "add" => self.map2(d, [a, b], |a: f64, b: f64| a + b),
            "sub" => self.map2(d, [a, b], |a: f64, b: f64| a - b),
            "mul" => self.map2(d, [a, b], |a: f64, b: f64| a * b),
            "div" => self.map2(d, [a, b], |a: f64, b: f64| a / b),
            "rcp" => self.map1(d, a, f64::recip),
            "sqrt" => self.map1(d, a, f64::sqrt),
            _ => self.map3(d, [a, b, c], f64::mul_add),
        }
        Ok(())
    }

    fn directed_double(&mut self, name: &str, rounding: Rounding) -> Decoded {
        if name == "sqrt" {
            let root = move |[a, ..]: [f64; 3]| float::sqrt(a, rounding);
            return self.elementwise(Type::F64, 1, Finish::PLAIN, root);
        }
        let operation: fn([Double; 3], Round) -> Double = match name {
            "add" => |[a, b, _], round| a.add_r(b, round).value,
            "sub" => |[a, b, _], round| a.sub_r(b, round).value,
            "mul" => |[a, b, _], round| a.mul_r(b, round).value,
            "div" => |[a, b, _], round| a.div_r(b, round).value,
            "rcp" => |[a, ..], round| Double::from_u128(1).value.div_r(a, round).value,
            _ => |[a, b, c], round| a.mul_add_r(b, c, round).value,
        };
        let round = match rounding {
            Rounding::NearestEven => Round::NearestTiesToEven,
            Rounding::NearestAway => Round::NearestTiesToAway,
            Rounding::Zero => Round::TowardZero,
            Rounding::Down => Round::TowardNegative,
            Rounding::Up => Round::TowardPositive,
        };
        self.rare(
            Type::F64,
            &[Type::F64; 3][..arity(name)],
            move |[a, b, c, _]| {
                operation([a, b, c].map(|x| Double::from_bits(x.into())), round).to_bits() as u64
            },
        )
    }

    /// In `f64`, products of narrower numbers are exact, and their quotients and roots are too
    /// close to exact to round the wrong way.
    fn narrow(&mut self, name: &str, ty: Type, finish: Finish) -> Decoded {
        let operation: fn([f64; 3], Rounding) -> f64 = match name {
            "add" => |[a, b, _], mode| sum_to_odd(a, b, mode),
            "sub" => |[a, b, _], mode| sum_to_odd(a, -b, mode),
            "mul" => |[a, b, _], _| a * b,
            "div" => |[a, b, _], _| a / b,
            "rcp" => |[a, ..], _| 1.0 / a,
            "sqrt" => |[a, ..], _| a.sqrt(),
            _ => |[a, b, c], mode| sum_to_odd(a * b, c, mode),
        };
        self.elementwise(ty, arity(name), finish, move |x| {
            operation(x, finish.rounding)
        })
    }

    /// Applies `f` to each element of `arity` sources.
    fn elementwise(
        &mut self,
        ty: Type,
        arity: usize,
        finish: Finish,
        f: impl Fn([f64; 3]) -> f64 + Send + Sync + 'static,
    ) -> Decoded {
        let (format, count) = Format::of(ty).ok_or_else(|| self.unsupported())?;
        self.rare(ty, &[ty; 3][..arity], move |sources| {
            (0..count).fold(0, |packed, index| {
                let mut inputs = [0.0; 3];
                for (input, &bits) in inputs.iter_mut().zip(&sources[..arity]) {
                    *input = finish.input(format, format.element(bits, index));
                }
                packed | finish.output(format, f(inputs)) << (index * format.bits())
            })
        })
    }

    /// The approximations that use only the high word of an `f64`, and give only one.
    fn coarse_reciprocal(&mut self, of_root: bool) -> Decoded {
        const HIGH: u64 = !0 << 32;
        self.rare(Type::F64, &[Type::F64], move |[a, ..]| {
            let x = f64::from_bits(Format::F64.flush(a & HIGH));
            match 1.0 / if of_root { x.sqrt() } else { x } {
                y if y.is_nan() || f64::from_bits(a).is_nan() => Format::F64.nan() & HIGH,
                y => Format::F64.flush(y.to_bits() & HIGH),
            }
        })
    }

    fn change_sign(&mut self, name: &str, ty: Type, finish: Finish) -> Decoded {
        if finish.flushes && name != "copysign" {
            let change = if name == "abs" { f64::abs } else { |x: f64| -x };
            return self.elementwise(ty, 1, finish, move |[a, ..]| change(a));
        }
        let (format, count) = Format::of(ty).ok_or_else(|| self.unsupported())?;
        let signs = (0..count).fold(0, |signs, i| signs | format.sign() << (i * format.bits()));
        let (d, [a]) = self.signature(ty, [ty])?;
        let (sign_from, flip, rest_from) = match name {
            "abs" => (Value::ZERO, 0, a),
            "neg" => (a, signs, a),
            _ => (a, 0, self.source(ty)?),
        };
        let sources = [sign_from, rest_from];
        if d.is_wide() {
            self.map2(d, sources, move |a: u64, b: u64| {
                (a ^ flip) & signs | b & !signs
            });
        } else {
            let (flip, signs) = (flip as u32, signs as u32);
            self.map2(d, sources, move |a: u32, b: u32| {
                (a ^ flip) & signs | b & !signs
            });
        }
        Ok(())
    }

    fn float_extreme(&mut self, greatest: bool, ty: Type, finish: Finish) -> Decoded {
        let (extreme, xors_signs) = (self.float_order(greatest), self.take("xorsign"));
        let (keeps_nan, of_sizes) = (extreme.keeps_nan, extreme.of_sizes);
        let arity = self.operands.len().clamp(3, 4) - 1;
        if ty == Type::F32 && arity == 2 && !(keeps_nan || of_sizes || finish.flushes) {
            let (d, sources) = self.signature(ty, [ty; 2])?;
            let flip = u32::from(greatest) << 31;
            self.map2(d, sources, move |a: f32, b: f32| {
                let [x, y] = [a, b].map(|n| f32::from_bits(n.to_bits() ^ flip));
                let is_first = (x < y) | ((x == y) & x.is_sign_negative()) | y.is_nan();
                canonical(if is_first { a } else { b })
            });
            return Ok(());
        }
        if ty == Type::F32 && arity == 3 && !(xors_signs || finish.flushes) {
            let (d, sources) = self.signature(ty, [ty; 3])?;
            self.map3(d, sources, move |a: u32, b: u32, c: u32| {
                extreme.of(extreme.of(a, b), c)
            });
            return Ok(());
        }
        let pick = if greatest {
            float::maximum
        } else {
            float::minimum
        };
        self.elementwise(ty, arity, finish, move |inputs| {
            let inputs = &inputs[..arity];
            let sizes = inputs.iter().map(|&x| if of_sizes { x.abs() } else { x });
            let picked = sizes.reduce(pick).unwrap_or(f64::NAN);
            let signs_differ = inputs[0].is_sign_negative() != inputs[1].is_sign_negative();
            match keeps_nan && inputs.iter().any(|x| x.is_nan()) {
                true => f64::NAN,
                false if xors_signs && signs_differ => -picked,
                false => picked,
            }
        })
    }

    fn classify(&mut self, ty: Type) -> Decoded {
        // One bit for each of: NaN, infinite, subnormal, and normal, which includes zero.
        let classes: u32 = self.require(&[
            ("notanumber", 0b0001),
            ("infinite", 0b0010),
            ("subnormal", 0b0100),
            ("normal", 0b1000),
            ("finite", 0b1100),
            ("number", 0b1110),
        ])?;
        let Some((format, 1)) = Format::of(ty) else {
            return Err(malformed("needs a scalar type"));
        };
        let (d, a, class) = (self.flag()?, self.source(ty)?, self.scratch(Type::B32)?);
        let classify = move |[a, ..]: [u64; 4]| match format.value(a) {
            x if x.is_nan() => 0b0001,
            x if x.is_infinite() => 0b0010,
            _ if format.flush(a) != a => 0b0100,
            _ => 0b1000,
        };
        self.each_lane(class, vec![(a, ty)], Box::new(classify));
        let classes = self.constant(classes.into());
        self.test(d, [class, classes], false, |a: u32, b: u32| a & b != 0);
        Ok(())
    }
}

fn arity(name: &str) -> usize {
    match name {
        "rcp" | "sqrt" => 1,
        "mad" | "fma" => 3,
        _ => 2,
    }
}
