//! Finds each copy of a source statement in a function's PTX.
//!
//! Only effects and the branches around them say where a statement is: the compiler moves
//! everything else freely, and a barrier among the rest makes no difference.

use std::collections::{BTreeMap, BTreeSet};

use grace_ir::flow::Node;
use grace_ir::{Control, Description, describe};
use grace_ptx::{Function, Instruction};

use super::Point;
use super::flow::{Branch, Flow};
use crate::source::Span;

/// A function, as one source file sees it.
pub struct View<'a> {
    pub function: &'a Function,
    pub flow: &'a Flow,
    /// The line of each statement of the body, unless it comes from another file.
    pub lines: &'a [Option<u32>],
}

/// Where control enters and leaves the copies of a statement.
pub struct Copies {
    pub entries: Vec<Point>,
    /// Empty if the end of some copy is not known.
    pub exits: Vec<Point>,
}

/// An effect, or a branch with all that it controls.
#[derive(Clone, Copy)]
enum Piece<'a> {
    Effect(Node),
    Region(&'a Branch),
}

impl Piece<'_> {
    fn node(self) -> Node {
        match self {
            Self::Effect(node) => node,
            Self::Region(branch) => branch.at,
        }
    }

    fn holds(self, node: Node) -> bool {
        node == self.node() || matches!(self, Self::Region(branch) if branch.controls(node))
    }

    /// The first statement after it.
    fn exit(self) -> Node {
        match self {
            Self::Effect(node) => node + 1,
            Self::Region(branch) => branch.join,
        }
    }
}

impl<'a> View<'a> {
    /// Whether the statement has an effect in this function.
    pub fn has(&self, span: &Span) -> bool {
        self.flow.effects.iter().any(|&node| self.is_in(node, span))
    }

    /// `None` if the PTX does not show plainly where the copies begin and end.
    pub fn copies(&self, span: &Span) -> Option<Copies> {
        let pieces = self.pieces(span)?;
        let entries: Vec<Point> = pieces
            .iter()
            .map(|&p| self.entry(p))
            .collect::<Option<_>>()?;
        let by_entry: BTreeMap<Node, usize> = entries.iter().map(|e| e.to).zip(0..).collect();
        let mut next: Vec<Option<usize>> = pieces
            .iter()
            .map(|piece| self.next_piece(piece.exit(), &by_entry))
            .collect();
        if span.in_loop {
            self.separate_unrolled(&pieces, &mut next);
        }
        let continuations: BTreeSet<usize> = next.iter().flatten().copied().collect();
        let firsts = (0..pieces.len()).filter(|index| !continuations.contains(index));
        let entries: Vec<Point> = firsts.map(|index| entries[index].clone()).collect();
        let lasts: Vec<Piece<'_>> = std::iter::zip(&pieces, &next)
            .filter_map(|(&piece, next)| next.is_none().then_some(piece))
            .collect();
        // Outside a loop, a second copy on the same path is a part that the compiler moved.
        let repeats = |last: &Piece<'_>| {
            let graph = &self.flow.graph;
            let later: BTreeSet<Node> = graph.between(last.exit(), graph.end()).collect();
            entries.iter().any(|entry| later.contains(&entry.to))
        };
        if entries.is_empty() || !span.in_loop && lasts.iter().any(repeats) {
            return None;
        }
        let exits: Option<Vec<Point>> = lasts.iter().map(|&last| self.exit(last)).collect();
        let exits = exits.filter(|_| !pieces.iter().any(|&piece| self.overruns(piece, span)));
        Some(Copies {
            entries,
            exits: exits.unwrap_or_default(),
        })
    }

    fn line(&self, node: Node) -> Option<u32> {
        self.lines[node as usize]
    }

    fn is_in(&self, node: Node, span: &Span) -> bool {
        self.line(node).is_some_and(|n| span.lines.contains(&n))
    }

    fn instruction(&self, node: Node) -> Option<&'a Instruction> {
        self.function.body[node as usize].instruction()
    }

    /// The outermost pieces that belong to the statement, in order.
    fn pieces(&self, span: &Span) -> Option<Vec<Piece<'a>>> {
        let mut regions = Vec::new();
        for branch in &self.flow.branches {
            if !branch.effects.iter().any(|&node| self.is_in(node, span)) {
                continue;
            }
            let is_foreign = |node| self.line(node).is_none();
            let mut effects = branch.effects.iter();
            let is_enclosed = effects.all(|&node| self.is_in(node, span) || is_foreign(node));
            // A Rust loop's branch has a line of `core`, so it may be this loop's or an outer one's.
            let may_be_own = is_foreign(branch.at) && span.has_loop && is_enclosed;
            let is_own = self.is_in(branch.at, span);
            if may_be_own && span.in_loop || is_own && !is_enclosed && self.repeats(branch) {
                return None;
            }
            if is_own || may_be_own {
                regions.push(Piece::Region(branch));
            }
        }
        // Two branches of one loop hold each other, and the later one stands for both.
        let is_inner = |piece: Piece<'_>| {
            regions.iter().any(|&outer| {
                let (inner, at) = (piece.node(), outer.node());
                at != inner && outer.holds(inner) && (!piece.holds(at) || at > inner)
            })
        };
        let effects = self.flow.effects.iter().filter(|&&n| self.is_in(n, span));
        let all = effects.map(|&n| Piece::Effect(n)).chain(regions.clone());
        let mut pieces: Vec<Piece<'a>> = all.filter(|&piece| !is_inner(piece)).collect();
        pieces.sort_by_key(|piece| piece.node());
        Some(pieces)
    }

    /// Whether a branch controls itself, or a copy of itself.
    fn repeats(&self, branch: &Branch) -> bool {
        let location = |at: Node| self.instruction(at).map(|instruction| instruction.location);
        let mut inner = self
            .flow
            .branches
            .iter()
            .filter(|other| branch.controls(other.at));
        inner.any(|other| location(other.at) == location(branch.at))
    }

    /// Whether a piece goes on past the statement's end, as one that may return does.
    fn overruns(&self, piece: Piece<'_>, span: &Span) -> bool {
        let is_outside = |&node: &Node| self.line(node).is_some() && !self.is_in(node, span);
        matches!(piece, Piece::Region(branch) if branch.effects.iter().any(is_outside))
    }

    /// The way into a piece, if there is only one.
    fn entry(&self, piece: Piece<'_>) -> Option<Point> {
        let outside = |node: Node| {
            let from = self.flow.graph.predecessors(node).iter().copied();
            from.filter(move |&from| !piece.holds(from))
        };
        let to = match piece {
            Piece::Region(branch) if branch.controls(branch.at) => {
                let nodes = self.flow.graph.between(branch.at, branch.join);
                let mut headers = nodes.filter(|&n| outside(n).next().is_some());
                headers.next().filter(|_| headers.next().is_none())?
            }
            _ => piece.node(),
        };
        Some(Point {
            to,
            from: outside(to).collect(),
        })
    }

    fn exit(&self, piece: Piece<'_>) -> Option<Point> {
        let to = piece.exit();
        let from = self.flow.graph.predecessors(to).iter().copied();
        let from = from.filter(|&from| piece.holds(from)).collect();
        (to < self.flow.graph.end()).then_some(Point { to, from })
    }

    /// The piece that follows `node` with no effect before it.
    fn next_piece(&self, mut node: Node, by_entry: &BTreeMap<Node, usize>) -> Option<usize> {
        for _ in 0..self.flow.graph.end() {
            if let Some(&index) = by_entry.get(&node) {
                return Some(index);
            }
            node = match self.flow.branch(node) {
                _ if self.flow.is_effect(node) => return None,
                Some(branch) if branch.effects.is_empty() => branch.join,
                Some(_) => return None,
                None => *self.flow.graph.successors(node).first()?,
            };
        }
        None
    }

    /// Parts copies that follow each other directly. A new one begins where a load or a test comes
    /// from the same column as a store or a test before it.
    fn separate_unrolled(&self, pieces: &[Piece<'_>], next: &mut [Option<usize>]) {
        let facts = |index: usize| {
            let instruction = self.instruction(pieces[index].node())?;
            Some((instruction.location, describe(instruction)))
        };
        let branch = Description::Control(Control::Branch);
        let mut finished = BTreeSet::new();
        for (index, next) in next.iter_mut().enumerate() {
            if let Some((location, what)) = facts(index)
                && (what.is_store() || what == branch)
            {
                finished.insert(location);
            }
            let begins_again = next.is_some_and(|next| {
                next <= index
                    || matches!(facts(next), Some((at, what))
                        if (what.is_load() || what == branch) && finished.contains(&at))
            });
            if begins_again || next.is_none() {
                *next = None;
                finished.clear();
            }
        }
    }
}
