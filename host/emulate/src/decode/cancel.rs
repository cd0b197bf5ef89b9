//! Cluster launch control: a running cluster cancels one that has not started, and does its work.
//!
//! The answer's four words are the first block's `%ctaid`, and [`CANCELLED`] or [`REFUSED`].

use grace_ir::Pointer;
use grace_ptx::{Operand, Space, Type};

use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::Schedule;
use crate::execute::mbarrier::{Change, Handle};
use crate::execute::resolve::Use;
use crate::execute::transfer::{Completion, Piece, Source};
use crate::execute::{BlockId, Halt};
use crate::registers::Value;

/// How many clusters in a row are left to the first of them to cancel. It is fixed, so that which
/// cluster does which work does not depend on the number of cores.
const CLUSTERS_PER_CLAIM: u64 = 8;
const ANSWER_BYTES: u32 = 16;
const CANCELLED: u32 = 1;
/// It is not zero, so that cleared memory is not taken for an answer.
const REFUSED: u32 = 2;

impl Decoder<'_, '_> {
    pub fn try_cancel(&mut self, space: Option<Space>, is_multicast: bool) -> Decoded {
        self.ignore(&["b128"]);
        self.builder.program.clusters_per_claim = CLUSTERS_PER_CLAIM;
        let (answer, mbarrier) = (self.access(space, ANSWER_BYTES)?, self.access(space, 8)?);
        self.lane_step(move |cx, lane| {
            if cx.cluster.refused >> cx.block.rank & 1 != 0 {
                let cause = "the block tries to cancel a cluster after it has seen a try fail, which the PTX manual leaves undefined";
                return Err(Halt::trap(lane, cause));
            }
            let program = cx.launch.program;
            let may_cancel = cx.launch.config.schedule.is_none_or(Schedule::lets_cancel);
            let cancelled = may_cancel.then(|| cx.cluster.unstarted.next()).flatten();
            cx.cluster.cancelled += u64::from(cancelled.is_some());
            let words = cancelled.map_or([0, 0, 0, REFUSED], |cluster| {
                let [x, y, z] = BlockId::new(program, cluster, 0).index;
                [x, y, z, CANCELLED]
            });
            let own = cx.block.rank;
            for rank in if is_multicast {
                0..program.cluster_size()
            } else {
                own..own + 1
            } {
                let [answer, mbarrier] = [answer, mbarrier].map(|at| match at.pointer(cx, lane) {
                    Pointer::Shared { offset, .. } => Pointer::Shared { rank, offset },
                    other => other,
                });
                let piece = Piece {
                    to: cx.resolve(lane, answer, (ANSWER_BYTES, ANSWER_BYTES), Use::Write)?,
                    from: Source::Pattern(bytemuck::cast(words)),
                    len: ANSWER_BYTES,
                };
                let change = Change::bytes(-(ANSWER_BYTES as i32));
                let completion = Completion::Signal(Handle::at(cx, lane, mbarrier)?, change);
                cx.issue(lane, &[piece], None, completion);
            }
            Ok(())
        });
        Ok(())
    }

    pub fn query_cancel(&mut self) -> Decoded {
        self.ignore(&["query_cancel", "pred", "v4", "b32", "b128"]);
        let (result, answer) = (self.operand()?, self.operand()?);
        let answer = self.read_rows(answer, Type::B128, Fit::Exact)?;
        let outcome = answer[3];
        if self.take("is_canceled") {
            self.lane_step(move |cx, lane| {
                let is_refused = cx.regs.row(outcome)[lane] == REFUSED;
                cx.cluster.refused |= u32::from(is_refused) << cx.block.rank;
                Ok(())
            });
            let (flag, result) = (Value::narrow(outcome), self.written_predicate(result)?);
            self.test(result, [flag, Value::ZERO], false, |a: u32, _: u32| {
                a == CANCELLED
            });
            return Ok(());
        }
        let (first, count) = self.require(&[
            ("get_first_ctaid", (0, 4)),
            ("get_first_ctaid::x", (0, 1)),
            ("get_first_ctaid::y", (1, 1)),
            ("get_first_ctaid::z", (2, 1)),
        ])?;
        if result.elements().len() != count {
            return Err(malformed(format!("needs {count} registers")));
        }
        for (element, &word) in result.elements().iter().zip(&answer[first..]) {
            let is_kept = matches!(element, Operand::Reg(_));
            let element = self.written(element, Type::B32, Fit::Exact)?;
            if let Some(cell) = element.low.cell().filter(|_| is_kept) {
                self.lane_step(move |cx, lane| {
                    if cx.regs.row(outcome)[lane] == REFUSED {
                        cx.follow_refusal(cell, lane);
                    }
                    Ok(())
                });
            }
            self.copy(element, Value::narrow(word));
        }
        Ok(())
    }
}
