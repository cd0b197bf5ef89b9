//! Branches that only choose what some registers hold.
//!
//! A *detour* is all that lies between a branch and the place where its paths join, if it leaves
//! nothing behind but values in registers. Like a select, it makes no use of an undefined guard:
//! every register that either path writes is undefined after it, within a [span](super::spans) if
//! it has one. It may load, if no path can leave the bounds of shared, local or constant memory.
//! The functions of NVIDIA's math library are full of detours, whatever the optimiser does.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::marks::{Bank, Cell, Mark};
use super::math_library::{MemoryUse, is_math_library};
use super::memory::Location;
use super::rule::{Input, Load, Reach, Register, Rule};
use super::spans::{Outlook, Span};
use crate::execute::Context;
use crate::execute::access::Access;
use crate::lanes;
use crate::program::{Action, Control, Program};
use crate::registers::Predicate;

/// The most ops in a detour.
const LONGEST: usize = 2048;
/// The most in one whose paths are followed for their spans.
const LONGEST_FOLLOWED: usize = 256;

/// What is known of all the paths of a detour, for one lane.
#[derive(Default)]
struct Outcome {
    /// The spans of what they write in registers.
    spans: Vec<(Cell, Option<Span>)>,
    /// The bytes of local memory that they write. In a debug build those stand for registers.
    variables: Vec<Range<u32>>,
}

pub struct Detour {
    ops: BTreeSet<u32>,
    /// The op at which its paths join.
    end: u32,
    results: Vec<Register>,
    has_math_library: bool,
    /// Whether its paths are followed for their spans. It is then short, and has no loop.
    is_followed: bool,
    /// Whether it has loads or stores that are not the math library's.
    has_accesses: bool,
}

/// The ops that may come next, if that depends on no more than a guard.
fn successors(program: &Program, pc: u32) -> Option<[u32; 2]> {
    let op = &program.ops[pc as usize];
    match &op.action {
        &Action::Branch { taken, .. } if op.guard == Predicate::TRUE => Some([taken; 2]),
        &Action::Branch { taken, otherwise } => Some([taken, otherwise]),
        Action::Step(_) => Some([pc + 1; 2]),
        Action::Control(control) => matches!(**control, Control::Call(_)).then_some([pc + 1; 2]),
    }
}

impl Detour {
    /// That of the op at `branch`, if it has one.
    fn find(program: &Program, branch: u32) -> Option<Self> {
        let (mut frontier, mut ops) = (BTreeSet::from([branch]), BTreeSet::new());
        let (mut results, mut memory, mut has_loop) = (Vec::new(), MemoryUse::default(), false);
        // Ops are in an order in which each follows all that lead to it, but for loops.
        while (ops.is_empty() || frontier.len() > 1) && ops.len() < LONGEST {
            let pc = frontier.pop_first()?;
            ops.insert(pc);
            if let Some(rule) = &program.origins[pc as usize].rule {
                memory.add(rule)?;
                results.extend(&rule.results);
            }
            let next = successors(program, pc)?;
            has_loop |= next.iter().any(|&next| next <= pc);
            frontier.extend(next.into_iter().filter(|next| !ops.contains(next)));
        }
        let end = frontier.pop_first()?;
        if !memory.leaves_nothing() || !frontier.is_empty() {
            return None;
        }
        let mut detour = Self {
            ops,
            end,
            results,
            has_math_library: memory.names_library,
            is_followed: false,
            has_accesses: false,
        };
        let has_accesses = detour.rules(program).any(|rule| detour.is_doubtful(rule));
        // It takes time for each lane, which would be wasted on the many detours of floats.
        let is_promising = has_accesses || detour.rules(program).all(Rule::may_keep_spans);
        detour.has_accesses = has_accesses;
        detour.is_followed = is_promising && !has_loop && detour.ops.len() <= LONGEST_FOLLOWED;
        Some(detour)
    }

    fn rules<'p>(&self, program: &'p Program) -> impl Iterator<Item = &'p Rule> {
        (self.ops.iter()).filter_map(|&pc| program.origins[pc as usize].rule.as_deref())
    }

    fn is_doubtful(&self, rule: &Rule) -> bool {
        self.doubtful_load(rule).is_some() || self.store(rule).is_some()
    }

    /// The load of one of its instructions, unless that is the math library's, which cannot fault.
    fn doubtful_load<'r>(&self, rule: &'r Rule) -> Option<&'r Load> {
        rule.load()
            .filter(|load| !(self.has_math_library && load.suits_math_library))
    }

    /// The store of one of its instructions, if that is a debug build's and not the math library's.
    fn store<'r>(&self, rule: &'r Rule) -> Option<Option<&'r Access>> {
        match &rule.reach {
            Reach::Variable(access) if !self.has_math_library => Some(access.as_deref()),
            Reach::Registers
            | Reach::Load(_)
            | Reach::Stack(_)
            | Reach::Variable(_)
            | Reach::Frame
            | Reach::Beyond => None,
        }
    }

    /// Follows all its paths for one lane. Gives `None` if one may fault, or store elsewhere.
    fn explore(&self, program: &Program, mut start: Outlook) -> Option<Outcome> {
        let mut variables = Vec::new();
        let mut admit = |rule: &Rule, before: &mut Outlook| {
            if let Some(access) = self.store(rule) {
                let bytes = before.local_bytes(access?)?;
                let words = bytes.start / 4..bytes.end.div_ceil(4);
                words.for_each(|word| before.set(Bank::Local.cell(word), None));
                variables.push(bytes);
            }
            let load = self.doubtful_load(rule);
            load.is_none_or(|load| before.is_in_bounds(load))
                .then_some(())
        };
        if !self.is_followed {
            if self.has_accesses {
                start.forget(&self.results);
                self.rules(program)
                    .try_for_each(|rule| admit(rule, &mut start))?;
            }
            let spans = Vec::new();
            return Some(Outcome { spans, variables });
        }
        let mut reached = BTreeMap::from([(*self.ops.first()?, start)]);
        for &pc in &self.ops {
            let mut outlook = reached.remove(&pc)?;
            if let Some(rule) = &program.origins[pc as usize].rule {
                admit(rule, &mut outlook)?;
                // The math library's stores are not followed.
                match outlook.reloaded(rule).filter(|_| !self.has_math_library) {
                    Some(cells) => cells
                        .into_iter()
                        .for_each(|(to, span)| outlook.set(to, span)),
                    None => outlook.pass(rule, rule.guard.is_some()),
                }
            }
            let [one, other] = successors(program, pc)?;
            let second = (one != other).then(|| (other, outlook.clone()));
            for (next, outlook) in second.into_iter().chain([(one, outlook)]) {
                match reached.entry(next) {
                    Entry::Occupied(mut known) => known.get_mut().join(&outlook),
                    Entry::Vacant(place) => _ = place.insert(outlook),
                }
            }
        }
        let spans = reached.remove(&self.end)?.written;
        Some(Outcome { spans, variables })
    }
}

/// The lanes of a warp that an undefined guard has sent on a detour.
#[derive(Default)]
pub struct Detours {
    pub lanes: u32,
    /// For each of those lanes, the op of the branch, the mark of its guard, and its outcome.
    starts: Option<Box<[(u32, Mark, Outcome); 32]>>,
}

impl Detours {
    fn start(&mut self, lane: usize) -> &mut (u32, Mark, Outcome) {
        &mut self.starts.get_or_insert_default()[lane]
    }
}

impl<'a> Context<'a> {
    fn detour(&self, branch: u32) -> Option<&'a Detour> {
        let program = self.launch.program;
        let rule = program.origins[branch as usize].rule.as_deref()?;
        let is_branch = matches!(program.ops[branch as usize].action, Action::Branch { .. });
        let find = || {
            is_branch
                .then(|| Detour::find(program, branch))?
                .map(Box::new)
        };
        rule.detour.get_or_init(find).as_deref()
    }

    /// The running op's guard has this mark in `lane`. Gives whether the lane is on a detour, as
    /// it may have been before.
    pub(super) fn take_detour(&mut self, lane: usize, guard: Mark) -> bool {
        if !self.is_on_detour(lane)
            && let Some(detour) = self.detour(self.pc)
            && let Some(outcome) = detour.explore(self.launch.program, Outlook::new(self, lane))
        {
            let detours = &mut self.activity.marks.detours;
            detours.lanes |= 1 << lane;
            *detours.start(lane) = (self.pc, guard, outcome);
        }
        self.is_on_detour(lane)
    }

    /// If so, all that the lane computes will be undefined, and so it makes no use of anything.
    pub(super) fn is_on_detour(&self, lane: usize) -> bool {
        self.activity.marks.detours.lanes >> lane & 1 != 0
    }

    /// Marks the results of those of `lanes` whose detours end at the running op.
    pub(super) fn end_detours(&mut self, lanes: u32) {
        for lane in lanes::each(lanes & self.activity.marks.detours.lanes) {
            let &mut (branch, guard, _) = self.activity.marks.detours.start(lane);
            if let Some(detour) = self.detour(branch).filter(|it| it.end == self.pc) {
                let marks = &mut self.activity.marks;
                marks.detours.lanes &= !(1 << lane);
                for &result in &detour.results {
                    marks.put(result, lane, guard.spread(result.width));
                }
                let outcome = std::mem::take(&mut marks.detours.start(lane).2);
                for (cell, span) in outcome.spans {
                    span.inspect(|&span| marks.narrow(cell, lane, span));
                }
                for byte in outcome.variables.into_iter().flatten() {
                    self.leave_mark(lane, Location::Local(byte), 1, guard.spread(8));
                }
            }
        }
    }

    /// Those of `lanes` in which a load's address is undefined, but is in bounds whatever it is: it
    /// has a span, or is in a table of the math library. Such a load is one more computation.
    pub(super) fn lookups(&self, rule: &Rule, lanes: u32) -> u32 {
        let (Some(load), &[(address, _)]) = (rule.load(), &rule.uses[..]) else {
            return 0;
        };
        let undefined = self.activity.marks.lanes_of(address.cells()) & lanes;
        let is_in_table = |lane: usize| {
            let address = Input::Register(address).value(&self.regs, lane);
            let mut variables = self.launch.program.variables.iter();
            variables.any(|it| it.bytes.contains(&address) && is_math_library(&it.name))
        };
        let is_safe = |&lane: &usize| {
            load.suits_math_library && is_in_table(lane)
                || Outlook::new(self, lane).is_in_bounds(load)
        };
        (lanes::each(undefined).filter(is_safe)).fold(0, |all, lane| all | 1 << lane)
    }
}
