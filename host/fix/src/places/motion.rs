//! Finds where the compiler has moved code across the end of a statement, and moves some back.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use grace_ir::flow::Node;
use grace_ir::{Control, control, describe};
use grace_ptx::{Function, Guard, Instruction, Operand, Reg, Statement, Type};

use super::copies::{Copies, View};
use super::flow::Branch;
use crate::source::Span;

/// The end of one arm of an `if`, which holds code from after the `if`.
pub struct Hoisted {
    code: std::ops::Range<Node>,
    join: Node,
}

impl View<'_> {
    /// The effects that `branch` controls although they come after its statement.
    fn misplaced(&self, branch: &Branch, spans: &[Span]) -> Vec<Node> {
        let line = self.lines[branch.at as usize];
        let around = spans
            .iter()
            .filter(|span| line.is_some_and(|n| span.lines.contains(&n)));
        let innermost = around.max_by_key(|span| span.lines.start());
        let Some(span) = innermost.filter(|span| !span.jumps) else {
            return Vec::new();
        };
        // An earlier line comes from the next turn of an unrolled loop.
        let may_be_earlier = span.in_loop && !branch.controls(branch.at);
        let is_misplaced = |&node: &Node| {
            self.lines[node as usize].is_some_and(|line| {
                line > *span.lines.end() || may_be_earlier && line < *span.lines.start()
            })
        };
        branch
            .effects
            .iter()
            .copied()
            .filter(is_misplaced)
            .collect()
    }

    /// Whether the PTX nests some code more deeply than the source does.
    pub fn has_misplaced(&self, spans: &[Span]) -> bool {
        let mut branches = self.flow.branches.iter();
        branches.any(|branch| !self.misplaced(branch, spans).is_empty())
    }

    /// Whether each `if` around a statement, and each early exit before it, is still a branch around
    /// its copies. One that was merged with the statement's own test would hide that it is divergent.
    pub fn keeps_conditions(&self, copies: &Copies, span: &Span, spans: &[Span]) -> bool {
        let is_within =
            |line: &Option<u32>, span: &Span| line.is_some_and(|n| span.lines.contains(&n));
        let may_skip = |earlier: &Span| {
            let mut parents = spans.iter().filter(|outer| outer.encloses(earlier));
            earlier.escapes
                && earlier.lines.end() < span.lines.start()
                && parents.all(|outer| outer.encloses(span))
                && self.lines.iter().any(|line| is_within(line, earlier))
        };
        let decides =
            |other: &&Span| other.is_conditional && other.encloses(span) || may_skip(other);
        spans.iter().filter(decides).all(|condition| {
            copies.entries.iter().all(|entry| {
                let mut lines = self.flow.controls(entry).map(|at| self.lines[at as usize]);
                lines.any(|line| is_within(&line, condition) && !is_within(&line, span))
            })
        })
    }

    /// After `if (t == 0) s = a; x = s;` a compiler loads `s` only in the threads that did not store.
    pub fn hoisted(&self, spans: &[Span]) -> Option<Hoisted> {
        self.flow.branches.iter().find_map(|branch| {
            let misplaced = self.misplaced(branch, spans);
            let first = *misplaced.first()?;
            let is_plain = |node: &Node| {
                let instruction = self.function.body.get(*node as usize)?.instruction()?;
                let has_one_way = self.flow.graph.successors(*node) == [node + 1];
                Some(
                    has_one_way
                        && instruction.guard.is_none()
                        && control(instruction) != Some(Control::Branch),
                )
            };
            let end = (first..).find(|node| is_plain(node) != Some(true))?;
            let code = first..end;
            let ends_arm = end == branch.join || self.is_jump(end, branch.join);
            let mut ways = self.flow.graph.predecessors(branch.join).iter();
            let is_own_join = ways.all(|&way| way == branch.at || branch.controls(way));
            let moves_all = |node: &Node| code.contains(node) == misplaced.contains(node);
            let is_if = !branch.controls(branch.at) && first < end && end <= branch.join;
            let has_label = matches!(
                self.function.body.get(branch.join as usize),
                Some(Statement::Label(_))
            );
            (is_if && has_label && ends_arm && is_own_join && branch.effects.iter().all(moves_all))
                .then_some(Hoisted {
                    code,
                    join: branch.join,
                })
        })
    }

    fn is_jump(&self, node: Node, to: Node) -> bool {
        let instruction = self
            .function
            .body
            .get(node as usize)
            .and_then(Statement::instruction);
        instruction.and_then(control) == Some(Control::Branch)
            && self.flow.graph.successors(node) == [to]
    }

    /// The lines before which no barrier can go, since effects on either side have changed places.
    pub fn swapped(&self) -> Vec<RangeInclusive<u32>> {
        let mut swapped = Vec::new();
        let mut seen = BTreeSet::new();
        let mut highest = 0;
        for (node, statement) in (0..).zip(&self.function.body) {
            let description = statement.instruction().map(describe);
            // A label, a `bra`, a call or a barrier starts a new stretch of straight code.
            if description.is_none_or(|what| {
                what.ends_run() && what.control().is_none_or(|to| to == Control::Branch)
            }) {
                highest = 0;
            } else if let Some(line) =
                self.lines[node as usize].filter(|_| self.flow.is_effect(node))
            {
                // A line that comes again is a later turn of an unrolled loop.
                if seen.insert(line) && line < highest {
                    swapped.push(line + 1..=highest);
                }
                highest = highest.max(line);
            }
        }
        swapped
    }
}

impl Hoisted {
    /// Moves the code to after the join, where only the threads that took its arm execute it.
    pub fn sink(self, function: &mut Function) {
        let reg = Reg(function.registers.len() as u32);
        function.registers.push(Type::Pred);
        let set =
            |value: u8| Instruction::new("mov.pred", [reg.into(), Operand::int(value)]).into();
        let guard = Some(Guard {
            reg,
            negated: false,
        });
        let guarded = |s: &Statement| Some(s.instruction()?.clone().under(guard).into());
        let code = self.code.start as usize..self.code.end as usize;
        let body = &mut function.body;
        let sunk: Vec<Statement> = body[code.clone()].iter().filter_map(guarded).collect();
        let after_join = self.join as usize + 1;
        body.splice(after_join..after_join, sunk.into_iter().chain([set(0)]));
        body.splice(code, [set(1)]);
        body.insert(0, set(0));
    }
}
