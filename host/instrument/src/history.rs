//! The code that appends a traced instruction's record to its thread's history, and where segments end.

use grace_analyze::{Moment, SurveyedKernel, TracedInstructions};
use grace_device::tables::history::{Memo, NO_BASE, SEGMENT_WORDS};
use grace_ir::flow::{Graph, Nested, Node};
use grace_ir::{Capture, Control, DIGEST_FACTOR, Event, Pointer, control};
use grace_ptx::{Base, FunctionId, Instruction, Operand, Place, Reg, Space, Type, Variable};
use rustc_hash::FxHashSet;

use crate::access::word;
use crate::emit::{Emitter, at_register};
use crate::layout::{Field, Layout};
use crate::reserve::Reserves;
use crate::trace::Tracer;

/// All that is decided about the histories of one kernel.
pub(crate) struct Histories {
    pub layouts: Vec<Layout>,
    /// Where a segment may be too full for the next records.
    room: Reserves,
    /// A segment ends before each of these statements: at the turns of the loops that synchronise.
    turns: FxHashSet<Place>,
}

impl Histories {
    pub fn plan(
        kernel: &SurveyedKernel<'_>,
        traced: &TracedInstructions,
        stateful: &FxHashSet<FunctionId>,
        layouts: Vec<Layout>,
    ) -> Self {
        let words = |place: Place, _: &Instruction| {
            let Some((number, traced)) = traced.at(place) else {
                return 0;
            };
            // A wait has one record for its attempt, and one for its success.
            layouts[number as usize].words() << u32::from(traced.event.is_mbarrier_wait())
        };
        Self {
            room: Reserves::of(kernel, stateful, SEGMENT_WORDS, false, words),
            turns: (stateful.iter())
                .flat_map(|&id| turns(kernel, traced, stateful, id))
                .collect(),
            layouts,
        }
    }

    /// Comes at the kernel's start, once the thread has its slot.
    pub fn begin(out: &mut Emitter<'_>, kernel: &SurveyedKernel<'_>) {
        if kernel.cluster_size() > 1 {
            // A block that ends keeps its slot until its cluster has. So none may end while another
            // still waits for a slot, or the pool could be all in such hands.
            out.emit("barrier.cluster.arrive", ());
            out.emit("barrier.cluster.wait", ());
        }
        let name = out.variable(&Variable {
            dims: vec![size_of::<Memo>() as u64 / 8],
            ..Variable::new("", Space::Local, Type::B64)
        });
        let memo = out.compute(Type::B32, "mov.u32", Operand::Symbol(name, 0));
        out.inline("grace_begin_history", memo);
    }

    /// Comes before each statement.
    pub fn before(&self, out: &mut Emitter<'_>, place: Place) {
        if self.turns.contains(&place) {
            out.inline("grace_end_segment", ());
        } else if let Some(words) = self.room.rows.get(&place) {
            out.inline("grace_limit_segment", (SEGMENT_WORDS - words) * 8);
        }
    }
}

/// The places at which a loop that synchronises goes round. A loop that only polls is not one, since
/// its turns depend on the schedule.
fn turns(
    kernel: &SurveyedKernel<'_>,
    traced: &TracedInstructions,
    stateful: &FxHashSet<FunctionId>,
    id: FunctionId,
) -> Vec<Place> {
    let function = kernel.module.function(id);
    let place = |statement| Place {
        function: id,
        statement,
    };
    let synchronises = |&node: &Node| match traced.at(place(node)) {
        Some((_, traced)) => {
            traced.moment == Moment::Before || matches!(traced.event, Event::Wait { .. })
        }
        None => (function.instruction(node))
            .is_some_and(|i| crate::calls::passes_state(kernel, stateful, i)),
    };
    let graph = Graph::new(function);
    // The nodes so far, and where each open loop starts among them.
    let (mut nodes, mut starts, mut turns) = (Vec::new(), Vec::new(), Vec::new());
    for item in graph.loop_order(0) {
        match item {
            Nested::Node(node) => nodes.push(node),
            Nested::Head(node) => {
                starts.push(nodes.len());
                nodes.push(node);
            }
            Nested::End(head) => {
                let mut has_synchronised = false;
                for node in &nodes[starts.pop().unwrap_or(0)..] {
                    has_synchronised |= synchronises(node);
                    if has_synchronised && graph.successors(*node).contains(&head) {
                        let jumps = function
                            .instruction(*node)
                            .and_then(control)
                            .is_some_and(Control::is_jump);
                        turns.push(place(if jumps { *node } else { head }));
                    }
                }
            }
        }
    }
    turns
}

impl Tracer<'_> {
    /// A wait on an mbarrier. Its attempt is recorded as a failure whether or not it fails, so that
    /// the history does not depend on the schedule.
    pub(crate) fn wait_in_history(
        &self,
        out: &mut Emitter<'_>,
        layout: &Layout,
        instruction: Instruction,
    ) {
        let (attempted, done, result) = (out.label(), out.label(), instruction.operands[0].clone());
        let is_repeat = self.is_repeated_test(out, &instruction);
        out.branch_if(is_repeat, true, attempted);
        self.append(out, layout, false);
        let never = out.predicate("setp.ne.u32", (0, 0));
        self.note_poll(out, never);
        out.place(attempted);
        out.push(instruction);
        if let Operand::Reg(succeeded) = result {
            out.branch_if(succeeded, false, done);
            self.append(out, layout, true);
            out.emit("mov.b32", (self.polling, 0));
        }
        out.place(done);
    }

    /// Appends a record. `succeeded` is what a wait gives.
    pub(crate) fn append(&self, out: &mut Emitter<'_>, layout: &Layout, succeeded: bool) {
        let (mut record, mut values) = (vec![Operand::int(self.number)], Vec::new());
        for (&field, capture) in layout.0.iter().zip(&self.traced.captures) {
            let halves = self.halves(out, field, capture, succeeded);
            match field {
                Field::Value { .. } => values.extend(halves),
                _ => record.extend(halves),
            }
        }
        let (top, hash) = (out.top(), out.hash());
        for (index, halves) in (0..).zip(record.chunks(2)) {
            let word = join(out, halves);
            out.emit("st.local.b64", (at_register(top, index * 8), &word));
            // The shift brings the upper half back down, or it would never reach the lower.
            out.emit("mad.lo.u64", (hash, hash, DIGEST_FACTOR as i64, word));
            let upper = out.compute(Type::B64, "shr.u64", (hash, 32));
            out.emit("xor.b64", (hash, hash, upper));
        }
        out.emit("add.s32", (top, top, layout.words() * 8));
        for halves in values.chunks(2) {
            let word = join(out, halves);
            out.inline("grace_trace", word);
        }
    }

    /// The 32-bit parts of one field, lowest first.
    fn halves(
        &self,
        out: &mut Emitter<'_>,
        field: Field,
        capture: &Capture,
        succeeded: bool,
    ) -> Vec<Operand> {
        let split = |out: &mut Emitter<'_>| {
            let (whole, halves) = (
                self.capture_before(out, capture),
                [Type::B32; 2].map(|ty| out.register(ty)),
            );
            let whole = whole.map_or(Operand::int(0), Operand::from);
            out.emit(
                "mov.b64",
                (Operand::Vector(halves.map(Operand::from).into()), whole),
            );
            halves
        };
        match (field, capture) {
            (Field::Constant(_) | Field::Dropped, _) => Vec::new(),
            (Field::Narrow, Capture::After(_)) => vec![Operand::int(succeeded)],
            (
                Field::Narrow | Field::Value { is_wide: false },
                &Capture::Before(Operand::Reg(reg)),
            ) if matches!(out.type_of(reg), Type::B32 | Type::U32 | Type::S32) => {
                vec![reg.into()]
            }
            (Field::Narrow, Capture::SharedBase) => vec![out.shared_address(0).into()],
            (Field::Narrow | Field::Value { is_wide: false }, _) => vec![split(out)[0].into()],
            (Field::Wide | Field::Value { is_wide: true }, _) => {
                split(out).map(Operand::from).into()
            }
            (Field::Offset { is_relative }, _) => {
                let offset = match capture {
                    Capture::Address(address, _) if let Base::Reg(reg) = address.base => {
                        let start = word(out, reg);
                        out.distance_from((address.offset as u32).wrapping_neg(), start)
                    }
                    _ => split(out)[0],
                };
                vec![
                    if is_relative {
                        from_base(out, offset)
                    } else {
                        offset
                    }
                    .into(),
                ]
            }
            (Field::Relative, _) => {
                let ([low, high], elsewhere) = (split(out), out.label());
                let is_shared = out.predicate("setp.ge.u32", (high, Pointer::SHARED));
                let distance = out.compute(Type::B32, "mov.b32", 0);
                out.emit("selp.b32", (high, high, 0, is_shared));
                out.branch_if(is_shared, false, elsewhere);
                let relative = from_base(out, low);
                out.emit("mov.b32", (distance, relative));
                out.place(elsewhere);
                vec![distance.into(), high.into()]
            }
        }
    }
}

/// `offset` less the thread's base, which the first access sets. Threads that differ only in where
/// they start then have the same history.
fn from_base(out: &mut Emitter<'_>, offset: Reg) -> Reg {
    let (base, first) = (
        out.base(),
        out.compute(Type::B32, "and.b32", (offset, !NO_BASE)),
    );
    out.emit("slct.b32.s32", (base, base, first, base));
    out.compute(Type::B32, "sub.s32", (offset, base))
}

/// One or two halves as a word.
fn join(out: &mut Emitter<'_>, halves: &[Operand]) -> Operand {
    let high = halves.get(1).cloned().unwrap_or(Operand::int(0));
    let mut in_register = |half: &Operand| match half {
        Operand::Reg(_) => half.clone(),
        _ => out.compute(Type::B32, "mov.b32", half).into(),
    };
    if let (1, Operand::Immediate(_)) = (halves.len(), &halves[0]) {
        return halves[0].clone();
    }
    let pair = vec![in_register(&halves[0]), in_register(&high)];
    out.compute(Type::B64, "mov.b64", Operand::Vector(pair))
        .into()
}
