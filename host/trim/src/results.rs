//! Spells out the writes that the device runtime makes through its callers' pointers.
//!
//! `cudaMalloc(&shared_pointer, n)` writes to shared memory where nothing can watch. After each
//! such call, this stores the same bytes again, at the call's line.

use grace_ir::DeviceFunction;
use grace_ptx::{
    Address, Base, Function, FunctionId, Guard, Instruction, Module, Operand, Reg, Statement, Type,
};

use crate::calls::{end_of_call, passed};

/// Adds those stores to `entry`, and to every function that it may call.
pub(crate) fn spell_out(module: &mut Module, entry: FunctionId) {
    let functions = module.reachable(entry);
    let is_runtimes = |function: &Function| {
        !function.is_defined && DeviceFunction::from_symbol(&function.name).is_some()
    };
    if !functions.iter().any(|&id| is_runtimes(module.function(id))) {
        return;
    }
    for id in functions {
        let function = &mut module.functions[id.index()];
        for at in (0..function.body.len()).rev() {
            repeat_result(function, at);
        }
    }
}

/// Gives `None` unless the statement at `at` is such a call.
fn repeat_result(function: &mut Function, at: usize) -> Option<()> {
    let instruction = function.body[at].instruction()?;
    let call = instruction.call()?;
    let Operand::Symbol(name, _) = call.callee else {
        return None;
    };
    let ty = match DeviceFunction::from_symbol(name)?.result_bytes()? {
        4 => Type::B32,
        _ => Type::B64,
    };
    // Compilers do not reuse the argument's register before the call has ended.
    let (_, given) = passed(&function.body, at, call.arguments.first()?)?;
    let first = function.registers.len() as u32;
    let [pointer, is_given, value] = [0, 1, 2].map(|index| Reg(first + index));
    let result = Operand::Address(Address {
        base: Base::Reg(pointer),
        offset: 0,
    });
    let if_given = Some(Guard {
        reg: is_given,
        negated: false,
    });
    let (load, store) = (format!("ld.{}", ty.name()), format!("st.{}", ty.name()));
    let added = [
        Instruction::new("mov.b64", [pointer.into(), Operand::int(0)]),
        Instruction::new("mov.b64", [pointer.into(), given]).under(instruction.guard),
        Instruction::new("setp.ne.u64", [is_given.into(), pointer.into(), Operand::int(0)]),
        Instruction::new(&*load, [value.into(), result.clone()]).under(if_given),
        Instruction::new(&*store, [result, value.into()]).under(if_given),
    ];
    let added = added.map(|added| Statement::from(added.at(instruction)));
    let end = end_of_call(&function.body, at);
    function.registers.extend([Type::B64, Type::Pred, ty]);
    function.body.splice(end..end, added);
    Some(())
}
