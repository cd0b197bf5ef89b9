//! Adds instructions to a module.

use std::collections::BTreeMap;

use grace_ir::flow::{Node, falls_through};
use grace_ptx::{Function, FunctionId, Instruction, Label, Module, Operand, Shape, Statement};
use grace_report::Barrier;

use crate::places::Point;

/// What goes on the edges of one function.
pub type Additions = BTreeMap<Point, Barrier>;

/// Puts barriers on edges. Gives the new index of each old statement.
pub fn insert_barriers(function: &mut Function, additions: &Additions) -> Vec<Node> {
    insert(function, additions, instructions)
}

/// Puts on each point's edges what `code_for` makes of its value. Gives the new index of each old
/// statement.
pub fn insert<T: Copy>(
    function: &mut Function,
    additions: &BTreeMap<Point, T>,
    code_for: impl Fn(T) -> Vec<Statement>,
) -> Vec<Node> {
    let mut body = std::mem::take(&mut function.body);
    let mut new_label = || {
        function.labels += 1;
        Label(function.labels - 1)
    };
    // A point with more edges encloses one with fewer, so it comes later and takes over its way out.
    let mut ordered: Vec<_> = additions.iter().collect();
    ordered.sort_by_key(|(point, _)| (point.to, point.from.len()));
    let mut before: BTreeMap<Node, Vec<Statement>> = BTreeMap::new();
    for group in ordered.chunk_by(|(a, _), (b, _)| a.to == b.to) {
        let to = group[0].0.to;
        let starts: Vec<Label> = (0..=group.len()).map(|_| new_label()).collect();
        let first_with = |from: Node, after: usize| {
            let mut later = (after..group.len()).filter(|&i| group[i].0.from.contains(&from));
            later.next().unwrap_or(group.len())
        };
        let mut code = Vec::new();
        let go_to = |index: usize, next: usize| {
            (index != next).then(|| Instruction::new("bra", [Operand::Label(starts[index])]).into())
        };
        if to > 0 && falls_through(&body[to as usize - 1]) {
            code.extend(go_to(first_with(to - 1, 0), 0));
        }
        for (index, (point, value)) in group.iter().enumerate() {
            code.push(Statement::Label(starts[index]));
            code.extend(code_for(**value));
            let next = point.from.first().map(|&from| first_with(from, index + 1));
            code.extend(go_to(next.unwrap_or(index + 1), index + 1));
            for &from in &point.from {
                redirect(&mut body, from, to, starts[index]);
            }
        }
        code.push(Statement::Label(starts[group.len()]));
        before.insert(to, code);
    }
    let mut moved = Vec::new();
    for (node, statement) in (0..).zip(body) {
        function
            .body
            .extend(before.remove(&node).unwrap_or_default());
        moved.push(function.body.len() as Node);
        function.body.push(statement);
    }
    moved
}

fn instructions(barrier: Barrier) -> Vec<Statement> {
    match barrier {
        Barrier::Warp => vec![Instruction::new("bar.warp.sync", [Operand::int(u32::MAX)]).into()],
        Barrier::Block => vec![Instruction::new("bar.sync", [Operand::int(0)]).into()],
        Barrier::Cluster => vec![
            Instruction::new("barrier.cluster.arrive", []).into(),
            Instruction::new("barrier.cluster.wait", []).into(),
        ],
    }
}

/// If `from` still jumps to `to`, makes it jump to `new`.
fn redirect(body: &mut [Statement], from: Node, to: Node, new: Label) {
    let Statement::Label(old) = body[to as usize] else {
        return;
    };
    let Statement::Instruction(jump) = &mut body[from as usize] else {
        return;
    };
    let targets = match jump.operands.last_mut() {
        Some(Operand::Label(label)) => std::slice::from_mut(label),
        Some(Operand::Targets(labels)) => labels,
        _ => return,
    };
    for target in targets.iter_mut().filter(|target| **target == old) {
        *target = new;
    }
}

/// Makes a launch of one block do what `block` does in the grid of `shape`.
pub fn pin_block(module: &mut Module, entry: FunctionId, shape: &Shape, block: [u32; 3]) {
    let pin = |operand: &mut Operand| {
        let Operand::Special(name) = operand else {
            return;
        };
        let (values, axis) = match name.split_once('.') {
            Some(("%ctaid", axis)) => (block, axis),
            Some(("%nctaid", axis)) => (shape.grid, axis),
            _ => return,
        };
        if let Some(index) = ["x", "y", "z"].iter().position(|&name| name == axis) {
            *operand = Operand::int(values[index]);
        }
    };
    for id in module.reachable(entry) {
        for statement in &mut module.functions[id.index()].body {
            if let Statement::Instruction(instruction) = statement {
                instruction.operands.iter_mut().for_each(pin);
            }
        }
    }
}
