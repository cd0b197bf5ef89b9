//! The code around a barrier: closing the epoch, and noticing its misuse.

use grace_analyze::{Sync, TracedInstruction};
use grace_ir::flow::Node;
use grace_ir::respell;
use grace_ptx::{Guard, Instruction, Operand, Statement, Type};

use crate::emit::Emitter;
use crate::probes::Probes;
use crate::uniform::Keeper;

/// The same barrier, for a warp that may not be converged. A lane that has left the kernel's code
/// may still be in the runtime's.
pub(crate) fn unaligned(barrier: &Instruction) -> Statement {
    Statement::Instruction(Instruction {
        guard: None,
        opcode: respell::unaligned(&barrier.opcode),
        ..barrier.clone()
    })
}

/// A guard that holds if `mask` has the calling lane.
pub(crate) fn holds_own_lane(out: &mut Emitter<'_>, mask: Operand) -> Guard {
    let own = out.special("%lanemask_eq");
    let common = out.compute(Type::B32, "and.b32", (own, mask));
    Guard {
        reg: out.predicate("setp.ne.u32", (common, 0)),
        negated: false,
    }
}

/// Emits `barrier` with what goes around it. `doubt` is given if its use is in doubt.
/// A uniform kernel has a `keeper`, which comes with the barrier's statement.
pub(crate) fn emit(
    out: &mut Emitter<'_>,
    probes: &Probes<'_>,
    barrier: &Instruction,
    sync: Sync,
    doubt: Option<(u32, &TracedInstruction)>,
    keeper: Option<(&Keeper<'_>, Node)>,
) {
    out.under(barrier.guard, |out| match sync {
        Sync::Warp { mask } => {
            let after = out.label();
            if let Some((number, _)) = doubt {
                let (guard, lacking) = (holds_own_lane(out, mask.clone()), out.label());
                out.branch_unless(Some(guard), lacking);
                out.rarely(|out| {
                    let record = probes.first_misuse_record() + 2 * number;
                    out.place(lacking);
                    out.call("grace_note_mask", (out.workspace(), record));
                    out.branch(None, after);
                });
            }
            if let Some((keeper, at)) = keeper {
                keeper.log_sync(out, at, mask);
            } else if probes.logs_warp_barriers() {
                out.inline("grace_log_sync", mask);
            }
            out.push(barrier.clone().under(None));
            out.place(after);
        }
        Sync::Block { .. } if let Some((keeper, at)) = keeper => keeper.barrier(out, at, barrier),
        Sync::Block { .. } if probes.has_tables() => {
            let doubt = doubt.filter(|_| probes.compares_barriers());
            if let Some((number, traced)) = doubt {
                out.inline("grace_name_barrier", (number, traced.is_for_all()));
            }
            out.inline("grace_arrive", ());
            out.push(unaligned(barrier));
            if let Some((number, traced)) = doubt {
                let arguments = (number, traced.is_for_all(), probes.first_misuse_record());
                out.inline("grace_compare_barrier", arguments);
            }
            out.inline("grace_depart", ());
        }
        Sync::Block { .. } => out.push(barrier.clone().under(None)),
    });
}
