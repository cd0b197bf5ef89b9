//! Lets an instruction's operands be written as a tuple of registers, numbers and operands.

use grace_ptx::{Operand, Reg};

/// A register, a number or an operand.
pub(crate) trait IntoOperand {
    fn operand(self) -> Operand;
}

/// One [`IntoOperand`], or a tuple of them.
pub(crate) trait Operands {
    fn list(self) -> Vec<Operand>;
}

macro_rules! operand {
    ($($ty:ty => $convert:path),*) => {$(
        impl IntoOperand for $ty {
            fn operand(self) -> Operand {
                $convert(self)
            }
        }
    )*};
}

operand!(Operand => Operand::from, &Operand => Operand::clone, Reg => Operand::Reg);
operand!(bool => Operand::int, i32 => Operand::int, u32 => Operand::int, i64 => Operand::int);

impl<T: IntoOperand> Operands for T {
    fn list(self) -> Vec<Operand> {
        vec![self.operand()]
    }
}

macro_rules! tuples {
    ($(($($item:ident),*))*) => {$(
        impl<$($item: IntoOperand),*> Operands for ($($item,)*) {
            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn list(self) -> Vec<Operand> {
                let ($($item,)*) = self;
                vec![$($item.operand()),*]
            }
        }
    )*};
}

tuples! { () (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E, F) }
