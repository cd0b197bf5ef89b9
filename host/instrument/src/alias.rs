//! Makes a module use variables that live elsewhere.
//!
//! An instrumented kernel is in a module of its own, and must see the original's `__device__` and
//! `__constant__` variables. Copies would go wrong when a kernel also has a variable's address as a
//! pointer. So each name becomes the original's address, and constant memory is read as the global
//! memory that it is kept in.

use anyhow::{Result, ensure};
use grace_ir::{Computation, Description, Operation, Operator, describe};
use grace_ptx::{
    Address, Base, Function, Initial, Instruction, Module, Name, Operand, Reg, Space, Statement,
    Type, Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The device address of each variable, by name.
pub type Addresses = FxHashMap<Name, u64>;

/// The `.global` and `.const` variables that these functions name, or that those point to.
pub fn used<'m>(module: &'m Module, functions: &[&'m Function]) -> Vec<&'m Variable> {
    let mut names = FxHashSet::default();
    for (_, instruction) in functions
        .iter()
        .flat_map(|function| function.instructions())
    {
        instruction.visit_symbols(&mut |name| names.extend([name]));
    }
    let inner = functions.iter().flat_map(|function| function.variables());
    let all: Vec<_> = module.variables.iter().chain(inner).collect();
    let mut used = Vec::new();
    // An initialiser names only what was declared before it.
    for &variable in all.iter().rev() {
        if is_in_memory(variable) && names.contains(&variable.name) {
            names.extend(pointees(variable).map(|(name, _)| name));
            used.push(variable);
        }
    }
    used
}

fn is_in_memory(variable: &Variable) -> bool {
    matches!(variable.space, Space::Global | Space::Const)
}

/// The symbols in an initialiser, each with whether its address is generic.
fn pointees(variable: &Variable) -> impl Iterator<Item = (&Name, bool)> {
    variable.init.iter().filter_map(|initial| match initial {
        Initial::Address {
            symbol, generic, ..
        } => Some((symbol, *generic)),
        Initial::Number(_) => None,
    })
}

/// Replaces each use of these variables by its address.
pub fn redirect(module: &mut Module, addresses: &Addresses) {
    for function in &mut module.functions {
        let mut body = Vec::new();
        for mut statement in std::mem::take(&mut function.body) {
            if let Statement::Instruction(instruction) = &mut statement {
                let mut load = |address: u64| {
                    let register = Reg(function.registers.len() as u32);
                    function.registers.push(Type::B64);
                    let operands = [register.into(), Operand::int(address.cast_signed())];
                    body.push(Statement::Instruction(Instruction {
                        line: instruction.line,
                        location: instruction.location,
                        ..Instruction::new("mov.b64", operands)
                    }));
                    register
                };
                for operand in &mut instruction.operands {
                    operand.rewrite_leaves(&mut |leaf| redirect_leaf(leaf, addresses, &mut load));
                }
            }
            body.push(statement);
        }
        function.body = body;
    }
}

fn redirect_leaf(leaf: &mut Operand, addresses: &Addresses, load: &mut impl FnMut(u64) -> Reg) {
    match leaf {
        Operand::Symbol(name, offset) if let Some(address) = addresses.get(name) => {
            *leaf = load(address.wrapping_add_signed(*offset)).into();
        }
        Operand::Address(Address { base, .. }) => {
            if let Base::Symbol(name) = base
                && let Some(&address) = addresses.get(name)
            {
                *base = Base::Reg(load(address));
            }
        }
        _ => {}
    }
}

/// Makes `module` use the variables at these addresses. It keeps its own copy of the others.
pub fn share(module: &mut Module, addresses: &Addresses) -> Result<()> {
    let functions: Vec<_> = module.functions.iter().collect();
    let used = used(module, &functions);
    let is_constant = |name: &Name| {
        used.iter()
            .any(|v| v.name == *name && v.space == Space::Const)
    };
    for variable in &used {
        let is_shared = addresses.contains_key(&variable.name);
        for (pointee, is_generic) in pointees(variable) {
            ensure!(
                (is_generic || !is_constant(pointee))
                    && (is_shared || !addresses.contains_key(pointee)),
                "the variable `{}` points to `{pointee}` in a way that a copy of the kernel cannot follow",
                variable.name
            );
        }
    }
    let has_constants = addresses.keys().any(is_constant);
    let instructions = module.functions.iter().flat_map(Function::instructions);
    for (_, instruction) in instructions {
        let mut names_one = false;
        instruction.visit_symbols(&mut |name| names_one |= addresses.contains_key(name));
        let is_narrow = names_one
            && Operation::of(instruction).is_some_and(|operation| {
                matches!(operation.operator, Operator::Mov | Operator::Cvta)
                    && operation.ty.bytes() < 8
            });
        let asks_space = has_constants
            && matches!(describe(instruction), Description::Compute(Computation::IsInSpace(space))
                if !matches!(space, Space::Shared | Space::Local));
        ensure!(
            !is_narrow && !asks_space,
            "`{}` would see that its variables are not its own",
            instruction.opcode
        );
    }
    if has_constants {
        make_constants_global(module);
    }
    redirect(module, addresses);
    drop_unused(module, addresses);
    Ok(())
}

fn make_constants_global(module: &mut Module) {
    let convert = |variable: &mut Variable| {
        if variable.space == Space::Const {
            variable.space = Space::Global;
        }
    };
    module.variables.iter_mut().for_each(convert);
    for statement in module.functions.iter_mut().flat_map(|f| &mut f.body) {
        match statement {
            Statement::Variable(variable) => convert(variable),
            Statement::Instruction(instruction) => {
                let is_load = describe(instruction).is_load();
                let space = if is_load { "global.nc" } else { "global" };
                instruction.opcode = instruction.opcode.replace("const", space);
            }
            _ => {}
        }
    }
}

/// The original's variables may be large, and should not be allocated again. The
/// instrumenter's own, which nothing names, are those that hold only functions' addresses.
fn drop_unused(module: &mut Module, addresses: &Addresses) {
    let functions: Vec<_> = module.functions.iter().collect();
    let used: FxHashSet<Name> = used(module, &functions)
        .iter()
        .map(|v| v.name.clone())
        .collect();
    let is_function = |name: &Name| functions.iter().any(|function| function.name == *name);
    let is_table =
        |v: &Variable| v.name.starts_with("grace_") && pointees(v).all(|(n, _)| is_function(n));
    let is_kept = |v: &&Variable| {
        !is_in_memory(v)
            || is_table(v)
            || (used.contains(&v.name) && !addresses.contains_key(&v.name))
    };
    module.variables = module.variables.iter().filter(is_kept).cloned().collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(declarations: &str, body: &str) -> Result<String> {
        let mut module = grace_ptx::parse(&format!(
            ".version 8.0 .target sm_75 .address_size 64 {declarations}
             .entry k() {{ .reg .b64 %d; .reg .b32 %r; .reg .pred %p; {body} ret; }}"
        ))?;
        share(
            &mut module,
            &[("c".into(), 0x7000_0000_0000)].into_iter().collect(),
        )?;
        Ok(module.to_string())
    }

    #[test]
    fn constants_are_read_where_the_original_has_them() {
        let text = shared(
            ".const .b32 c[4]; .const .b32 own = 3; .global .b8 unused[1000000];",
            "ld.const.b32 %r, [c+4]; mov.u64 %d, c; cvta.const.u64 %d, %d; ld.const.b32 %r, [own];",
        );
        let text = text.unwrap();
        assert!(
            !text.contains(".const") && !text.contains("unused"),
            "{text}"
        );
        assert_eq!(
            text.matches(&0x7000_0000_0000_u64.to_string()).count(),
            2,
            "{text}"
        );
    }

    #[test]
    fn what_would_tell_the_difference_is_refused() {
        for (declarations, body) in [
            ("", "mov.u32 %r, c;"),
            ("", "cvta.const.u64 %d, c; isspacep.const %p, %d;"),
            (".global .u64 own = generic(c);", "ld.global.u64 %d, [own];"),
        ] {
            assert!(
                shared(&format!(".const .b32 c; {declarations}"), body).is_err(),
                "{body}"
            );
        }
    }
}
