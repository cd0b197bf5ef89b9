//! Lets an instrumented kernel, which is a module of its own, run among a program's other kernels.

use anyhow::{Result, bail, ensure};
use grace_instrument::alias::{self, Addresses};
use grace_ptx::{Function, Module, Space, Variable};

use crate::subject::Subject;

/// Gives the address of a variable of the original's module, or `None` if the driver finds none.
pub type Locate<'a> = &'a dyn Fn(&str) -> Result<Option<u64>>;

/// How the names of the tables and strings that compilers make begin. Nothing writes to those.
const COMPILERS_CONSTANTS: [&str; 6] = [
    "$str",
    "_$_",
    "__unnamed",
    "__cudart_",
    "__const_$_",
    "anon_$_",
];

/// Where the original has the variables that the kernel uses. The error says what the kernel uses
/// that a second module cannot share with the first.
pub(crate) fn addresses(subject: &Subject, locate: Locate<'_>) -> Result<Addresses> {
    let (module, functions) = (&subject.code.module, subject.functions());
    refuse_function_pointers(module, &functions)?;
    let mut addresses = Addresses::default();
    for variable in alias::used(module, &functions) {
        let name = &variable.name;
        let is_outer = (module.variables.iter()).any(|outer| std::ptr::eq(outer, variable));
        let unknown = || format!("the driver does not say where its variable `{name}` is");
        match if is_outer { locate(name) } else { Ok(None) } {
            Ok(Some(address)) => _ = addresses.insert(name.clone(), address),
            _ if is_compilers_constant(variable) => {}
            // A constant that the host cannot find still has its first value.
            Ok(None) if variable.space == Space::Const && !variable.init.is_empty() => {}
            Ok(None) => bail!(
                "{}: named symbol not found (CUDA_ERROR_NOT_FOUND)",
                unknown()
            ),
            Err(error) => return Err(error.context(unknown())),
        }
    }
    Ok(addresses)
}

/// Whether an instrumented kernel may have its own copy of a variable that is not found.
fn is_compilers_constant(variable: &Variable) -> bool {
    let name = &variable.name;
    let is_hash = |text: &str| text.len() == 32 && text.bytes().all(|b| b.is_ascii_hexdigit());
    let is_rustcs = name.strip_prefix("alloc_").is_some_and(is_hash);
    !variable.init.is_empty()
        && (is_rustcs || COMPILERS_CONSTANTS.iter().any(|s| name.starts_with(s)))
}

/// A function's address is an offset in its own module's code, so it means nothing in another.
fn refuse_function_pointers(module: &Module, functions: &[&Function]) -> Result<()> {
    for (_, instruction) in functions.iter().flat_map(|f| f.instructions()) {
        let mut takes_address = false;
        if instruction.call().is_none() {
            instruction
                .visit_symbols(&mut |name| takes_address |= module.find_function(name).is_some());
        }
        ensure!(
            !takes_address && !instruction.is_indirect_call(),
            "it uses function pointers or virtual calls, which an instrumented copy cannot share with the program"
        );
    }
    Ok(())
}
