//! The arithmetic through which passes follow addresses, bits and conditions.

use grace_ptx::{Instruction, Type};

use crate::named::named;

/// One instruction of a kind that an [`Operator`] names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    /// What it computes.
    pub operator: Operator,
    /// The first type that it names, which in a conversion is the result's.
    pub ty: Type,
    /// The last type that it names, which in a conversion is the source's.
    pub source_ty: Type,
    /// How its modifiers change the result.
    pub variant: Variant,
}

/// What an [`Operation`] computes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the manual's instruction of that name")]
pub enum Operator {
    Mov,
    Cvt,
    Cvta,
    Add,
    Sub,
    Mul,
    Mad,
    Neg,
    Min,
    Max,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    Bfe,
    Bfi,
    Prmt,
    Selp,
    Set,
    /// `setp`, with its relation if that is one of the six that hold for any type.
    Setp(Option<Relation>),
}

named! {
    /// The relation that a `setp` tests.
    pub enum Relation {
        Eq = "eq",
        Ne = "ne",
        Lt = "lt",
        Ge = "ge",
        Gt = "gt",
        Le = "le",
    }
}

/// How the modifiers of an [`Operation`] change its result. The last that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Variant {
    /// It has none but types and `.lo`.
    Plain,
    /// It has others, which leave the low bits of an integer result as they are.
    Other,
    /// `.hi` or `.sat`: the result is not the low bits of the exact one.
    Truncated,
    /// It names a rounding of a floating-point result.
    Rounded,
}

impl Relation {
    /// The one that holds of two integers whenever this does not.
    pub fn negated(self) -> Self {
        match self {
            Self::Eq => Self::Ne,
            Self::Ne => Self::Eq,
            Self::Lt => Self::Ge,
            Self::Ge => Self::Lt,
            Self::Gt => Self::Le,
            Self::Le => Self::Gt,
        }
    }
}

impl Operation {
    /// Gives `None` for any other instruction, and for one that names no type.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let operator = Operator::of(instruction)?;
        let (mut ty, mut source_ty, mut variant) = (None, None, Variant::Plain);
        for modifier in instruction.opcode.modifiers() {
            let named = Type::from_name(modifier);
            (ty, source_ty) = (ty.or(named), named.or(source_ty));
            variant = variant.max(match modifier {
                _ if named.is_some() => Variant::Plain,
                "lo" => Variant::Plain,
                "hi" | "sat" => Variant::Truncated,
                "rn" | "rz" | "rm" | "rp" => Variant::Rounded,
                _ => Variant::Other,
            });
        }
        Some(Self {
            operator,
            ty: ty?,
            source_ty: source_ty?,
            variant,
        })
    }

    /// Whether its types are scalar integers.
    pub fn is_integer(self) -> bool {
        self.ty.is_integer() && self.source_ty.is_integer()
    }
}

impl Operator {
    /// Gives `None` for any other instruction.
    pub fn of(instruction: &Instruction) -> Option<Self> {
        let opcode = &instruction.opcode;
        Some(match opcode.name() {
            "mov" => Self::Mov,
            "cvt" => Self::Cvt,
            "cvta" => Self::Cvta,
            "add" => Self::Add,
            "sub" => Self::Sub,
            "mul" => Self::Mul,
            "mad" => Self::Mad,
            "neg" => Self::Neg,
            "min" => Self::Min,
            "max" => Self::Max,
            "and" => Self::And,
            "or" => Self::Or,
            "xor" => Self::Xor,
            "not" => Self::Not,
            "shl" => Self::Shl,
            "shr" => Self::Shr,
            "bfe" => Self::Bfe,
            "bfi" => Self::Bfi,
            "prmt" => Self::Prmt,
            "selp" => Self::Selp,
            "set" => Self::Set,
            "setp" => Self::Setp(opcode.modifiers().next().and_then(Relation::from_name)),
            _ => return None,
        })
    }
}
