//! Finds the statements that pass a call's arguments, and that take its result.

use grace_ir::describe;
use grace_ptx::{Base, Operand, Space, Statement};

/// The value of an argument of the call at `at`, with the statement that passes it.
pub(crate) fn passed(body: &[Statement], at: usize, argument: &Operand) -> Option<(usize, Operand)> {
    let Operand::Symbol(name, _) = argument else {
        return Some((at, argument.clone()));
    };
    (0..at).rev().find_map(|index| {
        let store = body[index].instruction().filter(|i| describe(i).is_store())?;
        let is_it = matches!(&store.address()?.base, Base::Symbol(other) if other == name);
        Some((index, store.operands.get(1).filter(|_| is_it)?.clone()))
    })
}

/// The first statement after the call at `at` and its result.
pub(crate) fn end_of_call(body: &[Statement], at: usize) -> usize {
    let takes_result = |statement: &&Statement| {
        let access = statement.instruction().and_then(|i| describe(i).access());
        access.is_some_and(|access| !access.writes() && access.space == Some(Space::Param))
    };
    at + 1 + body[at + 1..].iter().take_while(takes_result).count()
}
