//! Undoes jump threading.
//!
//! After `if (t < 16) a(); if (t < 8) b();` a compiler lets a thread that fails the first test skip
//! the second too. That leaves no place between them which every thread passes, as the source has.

use grace_ir::{Control, Dataflow, control, describe, flow};
use grace_ptx::{Function, Guard, Instruction, Label, Opcode, Operand, Reg, Statement, Type};

use crate::source::Span;

/// Rewrites `@p bra J; A; @q bra J` as `@p bra X; A; X: @(p | q) bra J`, wherever the source has
/// the second test after the first one's statement and not inside it.
pub fn unthread(
    function: &mut Function,
    spans: &[Span],
    line: impl Fn(&Instruction) -> Option<u32>,
) {
    let labels = flow::labels(function);
    let follows = |first: &Instruction, second: &Instruction| {
        let (start, later) = (line(first)?, line(second)?);
        let span = spans.iter().find(|span| *span.lines.start() == start)?;
        let is_copy = span.in_loop && first.location == second.location;
        Some(!span.jumps && (is_copy || is_sibling(spans, span, later)))
    };
    let body = std::mem::take(&mut function.body);
    let mut branches = (0..body.len()).filter(|&node| is_control(&body[node]));
    let mut threaded = vec![false; body.len()];
    let mut previous = branches.next();
    for node in branches {
        if let Some(before) = previous.replace(node)
            && let (Some(first), Some(second)) = (skip(&body[before]), skip(&body[node]))
            && first.targets() == second.targets()
            && first
                .targets()
                .iter()
                .all(|to| labels[to.index()] as usize > node)
            && stores_and_keeps_guard(&body[before + 1..node], first)
        {
            threaded[node] = follows(first, second) == Some(true);
        }
    }
    let mut last_branch = 0;
    for (mut statement, is_threaded) in body.into_iter().zip(threaded) {
        if let (true, Statement::Instruction(second)) = (is_threaded, &mut statement) {
            merge(function, last_branch, second);
        }
        if is_control(&statement) {
            last_branch = function.body.len();
        }
        function.body.push(statement);
    }
}

/// Whether `line` begins a statement after `span`, and is in no statement that `span` is not in.
fn is_sibling(spans: &[Span], span: &Span, line: u32) -> bool {
    let around = |line: u32| {
        let holds = move |outer: &&Span| *outer.lines.start() < line && outer.lines.contains(&line);
        spans.iter().filter(holds)
    };
    line > *span.lines.end() && around(line).eq(around(*span.lines.start()))
}

fn is_control(statement: &Statement) -> bool {
    match statement {
        Statement::Instruction(instruction) => {
            control(instruction).is_some_and(|to| to != Control::Trap)
        }
        other => matches!(
            other,
            Statement::Label(_) | Statement::Open | Statement::Close
        ),
    }
}

/// The statement, if it is a conditional `bra`.
fn skip(statement: &Statement) -> Option<&Instruction> {
    let instruction = statement.instruction()?;
    (control(instruction) == Some(Control::Branch) && instruction.guard.is_some())
        .then_some(instruction)
}

/// A store tells a statement's body from the second half of a condition.
fn stores_and_keeps_guard(between: &[Statement], first: &Instruction) -> bool {
    let (mut stores, mut keeps) = (false, true);
    for instruction in between.iter().filter_map(Statement::instruction) {
        stores |= describe(instruction).is_store();
        instruction.visit_written(&mut |reg| keeps &= first.guard.is_some_and(|g| g.reg != reg));
    }
    stores && keeps
}

/// Makes the branch at `first` go to the end of the body so far, where `second` is about to stand.
fn merge(function: &mut Function, first: usize, second: &mut Instruction) {
    let label = Label(function.labels);
    let either = Reg(function.registers.len() as u32);
    let Statement::Instruction(first) = &mut function.body[first] else {
        return;
    };
    let (Some(skipped), Some(own)) = (first.guard, second.guard) else {
        return;
    };
    first.operands = vec![Operand::Label(label)];
    function.labels += 1;
    function.registers.push(Type::Pred);
    let assign = |guard, from: Guard| {
        let opcode = if from.negated { "not.pred" } else { "mov.pred" };
        let copy = Instruction::new(opcode, [either.into(), from.reg.into()]);
        copy.under(guard).at(second).into()
    };
    function.body.extend([
        assign(None, own),
        Statement::Label(label),
        assign(Some(skipped), skipped),
    ]);
    second.opcode = Opcode::new("bra");
    second.guard = Some(Guard {
        reg: either,
        negated: false,
    });
}
