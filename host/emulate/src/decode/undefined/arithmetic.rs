//! Chooses the [`Formula`] of each result of a computation. Any that it does not know gets
//! [`Formula::Mix`].

use grace_ir::{Computation, Dataflow, Operation, Operator, Relation, Variant};
use grace_ptx::{Immediate, Operand, Type};

use crate::decode::Decoder;
use crate::decode::bits::PERMUTATIONS;
use crate::decode::instruction::width;
use crate::registers::Predicate;
use crate::undefined::formula::{AND, Formula, MAX_INPUTS, NOT, OR, XOR};
use crate::undefined::rule::{Assignment, Input, Register};

impl Decoder<'_, '_> {
    pub(super) fn assignments(&self, computation: Computation<'_>) -> Vec<Assignment> {
        let (name, reads_carry, writes_carry) = match computation {
            Computation::Move => return self.moves(),
            Computation::Arithmetic {
                name,
                reads_carry,
                writes_carry,
            } => (name, reads_carry, writes_carry),
            _ => ("", false, false),
        };
        let (sources, mut results) = (
            self.instruction.sources(),
            self.registers(self.instruction.results()),
        );
        let operation = Operation::of(self.instruction);
        // A conversion may take its source from a wider register, and a predicate may be a number.
        let bits = match operation {
            Some(Operation { ty: Type::Pred, .. }) => 1,
            Some(operation)
                if operation.operator == Operator::Cvt
                    && sources.len() == 1
                    && self.instruction.opcode.types().count() == 2 =>
            {
                width(operation.source_ty)
            }
            _ => 64,
        };
        let is_scalar = |operand: &Operand| {
            operand.elements().len() == 1 && self.registers([operand]).len() < 2
        };
        let is_plain = !reads_carry && sources.len() <= MAX_INPUTS && sources.iter().all(is_scalar);
        let mut inputs = match is_plain {
            true => self.chunks(sources, bits),
            false => Vec::from_iter(self.registers(sources).into_iter().map(Input::Register)),
        };
        let formula = (results.first().filter(|_| is_plain))
            .and_then(|&first| self.formula(name, operation, first, &inputs));
        let carry = Register {
            first: Predicate::CARRY.cell(),
            width: 1,
        };
        inputs.extend(reads_carry.then_some(Input::Register(carry)));
        results.extend(writes_carry.then_some(carry));
        let assignment = |(index, to): (u32, Register)| Assignment {
            to,
            inputs: inputs.clone(),
            formula: match formula {
                // Each result of a `setp` on pairs is for one half.
                Some(Formula::Elementwise { .. }) if name == "setp" => Formula::MixField {
                    start: 16 * index,
                    width: 16,
                },
                Some(formula) if index == 0 || name == "setp" => formula,
                _ => Formula::Mix,
            },
        };
        (0..).zip(results).map(assignment).collect()
    }

    /// `mov` copies, packs or unpacks.
    fn moves(&self) -> Vec<Assignment> {
        let [to, from] = [0, 1].map(|index| self.instruction.operands[index].elements());
        let opcode = &self.instruction.opcode;
        let total = opcode.types().next().map_or(32, width) * opcode.vector();
        let [to_width, from_width] = [to, from].map(|parts| total / parts.len() as u32);
        let (to, from) = (self.chunks(to, to_width), self.chunks(from, from_width));
        let [to_width, from_width] = [to_width, from_width].map(|width| width.min(64));
        let assignment = |(index, to): (u32, Input)| {
            let first = (index * to_width / from_width) as usize;
            let count = (to_width / from_width).max(1) as usize;
            Some(Assignment {
                to: to.register()?,
                inputs: from[first..first + count].into(),
                formula: match count {
                    1 => Formula::Field {
                        start: index * to_width % from_width,
                        width: to_width,
                        is_signed: false,
                    },
                    ..=MAX_INPUTS => Formula::Pack { width: from_width },
                    _ => Formula::Mix,
                },
            })
        };
        (0..).zip(to).filter_map(assignment).collect()
    }

    fn formula(
        &self,
        name: &str,
        operation: Option<Operation>,
        to: Register,
        inputs: &[Input],
    ) -> Option<Formula> {
        let opcode = &self.instruction.opcode;
        let has_pairs = opcode.modifiers().any(|modifier| modifier.ends_with("x2"));
        let source_width = (inputs.iter().find_map(|input| input.register())).map(|r| r.width);
        let ty = opcode.types().last()?;
        let (bits, is_signed) = (width(ty), ty.is_signed());
        Some(match name {
            "cvt" if opcode.has("pack") => {
                let mut sizes =
                    (opcode.modifiers()).filter_map(|m| m.strip_prefix(['u', 's'])?.parse().ok());
                Formula::ConvertEach {
                    width: sizes.next()?,
                }
            }
            "cvt"
                if has_pairs && opcode.types().count() == 2 && width(operation?.ty) != to.width =>
            {
                return None;
            }
            "cvt" if has_pairs && inputs.len() > 1 => Formula::ConvertEach {
                width: to.width / 2,
            },
            _ if has_pairs => Formula::Elementwise {
                count: 2,
                source_width: source_width?,
            },
            "lop3" => match self.instruction.sources().get(3)? {
                &Operand::Immediate(Immediate::Int(table)) => Formula::Logic(table as u8),
                _ => return None,
            },
            "shf" => Formula::Funnel {
                is_left: opcode.has("l"),
                clamps: opcode.has("clamp"),
            },
            "slct" if !opcode.has("ftz") => Formula::SelectBySign {
                is_float: ty == Type::F32,
            },
            "brev" => Formula::Reverse,
            "clz" | "bfind" if !is_signed => Formula::HighestBit { width: bits },
            _ => self.operator_formula(operation?)?,
        })
    }

    #[warn(clippy::wildcard_enum_match_arm)]
    fn operator_formula(&self, operation: Operation) -> Option<Formula> {
        let (opcode, Operation { ty, source_ty, .. }) = (&self.instruction.opcode, operation);
        let (bits, is_signed) = (width(ty), ty.is_signed());
        let is_exact = operation.is_integer() && operation.variant < Variant::Truncated;
        let less = |or_equal| Formula::Less {
            width: bits,
            is_signed,
            or_equal,
        };
        Some(match operation.operator {
            Operator::And => Formula::Logic(AND),
            Operator::Or => Formula::Logic(OR),
            Operator::Xor => Formula::Logic(XOR),
            Operator::Not => Formula::Logic(NOT),
            Operator::Shl => Formula::ShiftLeft,
            Operator::Shr => Formula::ShiftRight { is_signed },
            Operator::Bfe => Formula::Extract { is_signed },
            Operator::Bfi => Formula::Insert,
            Operator::Prmt => {
                let mode = PERMUTATIONS.iter().find(|(name, _)| opcode.has(name));
                Formula::Permute(mode.map(|(_, selectors)| selectors.map(|each| each as u16)))
            }
            Operator::Selp => Formula::Select,
            Operator::Setp(_) if opcode.has("and") || opcode.has("or") => Formula::CompareThen {
                absorbing: opcode.has("or"),
            },
            _ if !is_exact || opcode.has("xor") => return None,
            Operator::Cvt => {
                let narrower = if ty.bytes() <= source_ty.bytes() {
                    ty
                } else {
                    source_ty
                };
                Formula::Field {
                    start: 0,
                    width: width(narrower),
                    is_signed: narrower.is_signed(),
                }
            }
            Operator::Add => Formula::Add,
            Operator::Sub => Formula::Subtract,
            Operator::Mul | Operator::Mad => Formula::MultiplyAdd {
                width: bits,
                is_signed,
            },
            Operator::Setp(Some(Relation::Eq | Relation::Ne)) => Formula::Equal { width: bits },
            Operator::Setp(Some(Relation::Lt | Relation::Ge)) => less(false),
            Operator::Setp(Some(Relation::Le | Relation::Gt)) => less(true),
            Operator::Setp(None)
            | Operator::Mov
            | Operator::Cvta
            | Operator::Neg
            | Operator::Min
            | Operator::Max
            | Operator::Set => return None,
        })
    }
}
