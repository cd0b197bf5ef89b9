//! Carries the runtime's state across calls.
//!
//! The kernel keeps a frame in local memory. A function that needs the state takes the frame's
//! address as one more parameter, and both sides of such a call save and reload their registers.

use grace_analyze::{SurveyedKernel, sync};
use grace_ir::{Control, control};
use grace_ptx::{FunctionId, Instruction, Operand, Place, Reg, Space, Type, Variable};
use rustc_hash::FxHashSet;

use crate::emit::{Emitter, at_register, at_symbol};
use crate::probes::Probes;
use crate::runtime::STATE;

/// Bytes for each register in the frame.
const FRAME_STRIDE: i64 = 8;

/// The kernel, and the functions that need the state for themselves or for a callee. Pointers must
/// all take the same parameters, so once any call is indirect every possible target is among them.
pub(crate) fn stateful_functions(
    kernel: &SurveyedKernel<'_>,
    probes: &Probes<'_>,
) -> FxHashSet<FunctionId> {
    let module = kernel.module;
    let mut stateful = FxHashSet::from_iter([kernel.entry]);
    let mut instructions = kernel
        .functions
        .iter()
        .flat_map(|&id| module.function(id).instructions());
    if instructions.any(|(_, instruction)| instruction.is_indirect_call()) {
        let targets = module
            .address_taken()
            .into_iter()
            .filter_map(|name| module.find_function(name));
        stateful.extend(
            targets.filter(|&id| module.function(id).is_defined && kernel.functions.contains(&id)),
        );
    }
    loop {
        let needs_state = |&function: &FunctionId| {
            module
                .function(function)
                .instructions()
                .any(|(statement, instruction)| {
                    let is_event = control(instruction) == Some(Control::Exit)
                        || sync(instruction, &kernel.shape).is_some();
                    (is_event && probes.has_tables())
                        || probes.is_at(Place {
                            function,
                            statement,
                        })
                        || passes_state(kernel, &stateful, instruction)
                })
        };
        let others = kernel
            .functions
            .iter()
            .copied()
            .filter(|id| !stateful.contains(id));
        let more: Vec<FunctionId> = others.filter(needs_state).collect();
        if more.is_empty() {
            return stateful;
        }
        stateful.extend(more);
    }
}

/// Whether `instruction` calls a function that takes the frame.
pub(crate) fn passes_state(
    kernel: &SurveyedKernel<'_>,
    stateful: &FxHashSet<FunctionId>,
    instruction: &Instruction,
) -> bool {
    instruction.call().is_some_and(|call| match call.callee {
        Operand::Symbol(name, _) => kernel
            .module
            .find_function(name)
            .is_some_and(|id| stateful.contains(&id)),
        _ => true,
    })
}

/// The last parameter of a function that takes the frame.
pub(crate) fn frame_parameter(function: &str) -> Variable {
    Variable::new(&format!("{function}_grace_frame"), Space::Param, Type::B64)
}

/// The register that holds the frame's address.
#[derive(Clone, Copy)]
pub(crate) struct Frame(Reg);

impl Frame {
    /// Declares the frame, in the kernel.
    pub fn declare(out: &mut Emitter<'_>) -> Self {
        let dims = vec![STATE.len() as u64];
        let name = out.variable(&Variable {
            dims,
            ..Variable::new("", Space::Local, Type::B64)
        });
        Self(out.compute(Type::B64, "mov.u64", Operand::Symbol(name, 0)))
    }

    /// Adds the parameter to a device function, and loads the state.
    pub fn receive(out: &mut Emitter<'_>) -> Self {
        let parameter = frame_parameter(&out.function.name);
        let frame = Self(out.compute(
            Type::B64,
            "ld.param.b64",
            at_symbol(parameter.name.clone(), 0),
        ));
        out.function.params.push(parameter);
        frame.load(out);
        frame
    }

    fn slots(
        self,
        out: &Emitter<'_>,
    ) -> impl Iterator<Item = (&'static str, Operand, Operand)> + use<> {
        let slot = move |((reg, (_, ty)), index): ((Reg, (&str, Type)), i64)| {
            (
                ty.name(),
                reg.into(),
                at_register(self.0, index * FRAME_STRIDE),
            )
        };
        out.state.into_iter().zip(STATE).zip(0..).map(slot)
    }

    pub fn save(self, out: &mut Emitter<'_>) {
        for (ty, reg, address) in self.slots(out) {
            out.emit(&format!("st.local.{ty}"), (address, reg));
        }
    }

    pub fn load(self, out: &mut Emitter<'_>) {
        for (ty, reg, address) in self.slots(out) {
            out.emit(&format!("ld.local.{ty}"), (reg, address));
        }
    }

    /// Adds the frame to a call's arguments.
    pub fn pass(self, call: &mut Instruction) {
        let callee = usize::from(matches!(call.operands.first(), Some(Operand::List(_))));
        match call.operands.get_mut(callee + 1) {
            Some(Operand::List(arguments)) => arguments.push(self.0.into()),
            _ => call
                .operands
                .insert(callee + 1, Operand::List(vec![self.0.into()])),
        }
    }
}
