//! `mbarrier`, and the addresses of other blocks of the cluster.

use grace_ir::{self as ir, MbarrierAction as Action};
use grace_ptx::{Operand, Type};

use super::operands::Fit;
use super::{Decoded, Decoder};

use crate::execute::mbarrier::{Mbarrier, Operation};
use crate::lanes::low_bits;
use crate::registers::Value;
use crate::space::RANK_SHIFT;

impl Decoder<'_, '_> {
    /// Its ordering and scope ask for no more than every access here has.
    pub fn mbarrier(&mut self, mbarrier: ir::Mbarrier) -> Decoded {
        let ir::Mbarrier { action, space, .. } = mbarrier;
        self.ignore(&["b64", "noComplete"]);
        let (access, operation) = match action {
            Action::PendingCount => {
                return self.rare(Type::U32, &[Type::B64], |[token, ..]| {
                    Mbarrier::from_bits(token).pending.into()
                });
            }
            Action::Init => {
                let (access, count) = (self.access(space, 8)?, self.source(Type::U32)?);
                (access, Operation::Init { count })
            }
            Action::Invalidate => (self.access(space, 8)?, Operation::Invalidate),
            Action::ExpectBytes | Action::CompleteBytes => {
                let (access, bytes) = (self.access(space, 8)?, self.source(Type::U32)?);
                let sign = if action == Action::ExpectBytes { 1 } else { -1 };
                (access, Operation::Expect { bytes, sign })
            }
            Action::Arrive {
                drops,
                expects_bytes,
            } => {
                let (token, access) = (self.operand()?, self.access(space, 8)?);
                (access, self.arrival(token, drops, expects_bytes)?)
            }
            Action::Wait { .. } => {
                let (result, access) = (self.operand()?, self.access(space, 8)?);
                let (done, phase) = (self.written_predicate(result)?, self.address_operand()?);
                self.optional(Type::U32)?;
                self.polled = Some((access, true));
                (access, Operation::Test { done, phase })
            }
        };
        self.step(move |cx, lanes| operation.execute(cx, &access, lanes));
        Ok(())
    }

    fn arrival(&mut self, token: &Operand, drops: bool, expects_bytes: bool) -> Decoded<Operation> {
        let one = self.constant(1);
        let (count, bytes) = match expects_bytes {
            true => (one, self.source(Type::U32)?),
            false => (self.optional(Type::U32)?.unwrap_or(one), Value::ZERO),
        };
        Ok(Operation::Arrive {
            token: self.written(token, Type::B64, Fit::Exact)?,
            count,
            bytes,
            drops,
        })
    }

    /// `mapa`. Shared and generic addresses have the rank in the same bits.
    pub fn map_address(&mut self) -> Decoded {
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        let (d, [a, rank]) = self.signature(ty, [ty, Type::U32])?;
        self.lane_step(move |cx, lane| {
            let rank = cx.regs.row(rank.low)[lane];
            cx.check_rank(lane, rank)?;
            let others = cx.regs.get(a, lane) & !(low_bits(32 - RANK_SHIFT) << RANK_SHIFT);
            cx.regs.set(d, lane, others | u64::from(rank) << RANK_SHIFT);
            Ok(())
        });
        Ok(())
    }

    /// `getctarank`
    pub fn rank_of_address(&mut self) -> Decoded {
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        let (d, [a]) = self.signature(Type::U32, [ty])?;
        self.map1(d, a, |address: u32| address >> RANK_SHIFT);
        Ok(())
    }
}
