//! Adds range checks to the loads that the proof of a pipeline rests on.
//!
//! Nothing else changes: there is no call and no table, and shared memory stays where it is. So
//! `ptxas` compiles the pipeline as it would have. A value that is out of range fills in a record.

use std::mem::offset_of;

use grace_analyze::SurveyedKernel;
use grace_analyze::pipeline::Guard;
use grace_device::tables::{Mailbox, Violation, Workspace};
use grace_ptx::{
    Address, Base, Function, FunctionId, Instruction, Module, Operand, Reg, Space, Statement, Type,
    Variable,
};

use crate::module::unreachable;
use crate::probes::Probes;
use crate::{Config, Geometry, Instrumented};

/// `guards` are in the kernel's own body, and each has the record with its index.
pub(crate) fn instrument(
    kernel: &SurveyedKernel<'_>,
    guards: &[Guard],
    probes: &Probes<'_>,
    config: &Config,
) -> Instrumented {
    let original = kernel.module;
    let address_taken = original.address_taken();
    let copy = |(id, function): (FunctionId, &Function)| match id {
        _ if id == kernel.entry => Some(guarded(original, function, guards)),
        _ if kernel.functions.contains(&id) => Some(function.clone()),
        _ => (address_taken.contains(&&function.name)).then(|| unreachable(function)),
    };
    let module = Module {
        version: original.version,
        target: original.target.clone(),
        variables: original.variables.clone(),
        functions: ((0..).map(FunctionId).zip(&original.functions))
            .filter_map(copy)
            .collect(),
        aliases: Vec::new(),
        files: original.files.clone(),
        locations: original.locations.clone(),
    };
    Instrumented {
        module,
        geometry: Geometry {
            shared_bytes: kernel.shape.shared_bytes,
            ..Geometry::new(kernel, probes, guards.len(), config, |_| 0)
        },
        probes: probes.by_number(),
        epochs: Vec::new(),
        bounds_checked_sites: Vec::new(),
        histories: None,
    }
}

fn guarded(module: &Module, kernel: &Function, guards: &[Guard]) -> Function {
    let mut function = kernel.clone();
    let workspace = Variable::new(
        &format!("{}_grace_workspace", kernel.name),
        Space::Param,
        Type::U64,
    );
    let [narrow, wide, is_outside] = [Type::B32, Type::B64, Type::Pred].map(|ty| {
        function.registers.push(ty);
        Reg(function.registers.len() as u32 - 1)
    });
    let at = |base, offset: usize| {
        Operand::Address(Address {
            base,
            offset: offset as i64,
        })
    };
    let if_outside = Some(grace_ptx::Guard {
        reg: is_outside,
        negated: false,
    });
    // From the last, so that the places of the others stay as they are.
    for (record, guard) in guards.iter().enumerate().rev() {
        let (Some(load), Some(&Operand::Reg(value))) =
            (module.instruction(guard.place), guard.register(module))
        else {
            continue;
        };
        let (bits, moved) = (
            guard.bits,
            Operand::Reg(if guard.bits == 32 { narrow } else { wide }),
        );
        let held = 8 * function.registers[value.index()].bytes();
        let copy = if held == u32::from(bits) {
            format!("mov.b{bits}")
        } else {
            format!("cvt.u{bits}.u{held}")
        };
        let range = [Guard::RANGE.start, Guard::RANGE.end - Guard::RANGE.start].map(Operand::int);
        let [start, length] = range;
        let thread =
            size_of::<Mailbox>() + record * size_of::<Violation>() + offset_of!(Violation, thread);
        let mut code = vec![
            Instruction::new(copy.as_str(), [moved.clone(), Operand::Reg(value)]),
            Instruction::new(
                format!("sub.s{bits}").as_str(),
                [moved.clone(), moved.clone(), start],
            ),
        ];
        let mut test = vec![Operand::Reg(is_outside), moved, length];
        // A load that has not run has given no value.
        test.extend(load.guard.map(|g| {
            if g.negated {
                Operand::Not(g.reg)
            } else {
                Operand::Reg(g.reg)
            }
        }));
        let logic = if load.guard.is_some() { ".and" } else { "" };
        code.push(Instruction::new(
            format!("setp.ge{logic}.u{bits}").as_str(),
            test,
        ));
        let report = [
            (
                "ld.param.u64",
                [
                    Operand::Reg(wide),
                    at(Base::Symbol(workspace.name.clone()), 0),
                ],
            ),
            (
                "ld.global.u64",
                [
                    Operand::Reg(wide),
                    at(Base::Reg(wide), offset_of!(Workspace, mailbox)),
                ],
            ),
            (
                "st.volatile.global.u32",
                [at(Base::Reg(wide), thread), Operand::int(1)],
            ),
        ];
        code.extend(
            report.map(|(opcode, operands)| Instruction::new(opcode, operands).under(if_outside)),
        );
        code.push(Instruction::new("membar.sys", []).under(if_outside));
        let after = guard.place.statement as usize + 1;
        (function.body).splice(after..after, code.into_iter().map(Statement::from));
    }
    function.params.push(workspace);
    function
}
