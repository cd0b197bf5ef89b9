//! Branches that only choose what some registers hold.
//!
//! A *detour* is all that lies between a branch and the place where its paths join, if it leaves
//! nothing behind but values in registers. Like a select, it makes no use of an undefined guard:
//! every register that either path writes is undefined after it. The functions of NVIDIA's math
//! library are full of these, whatever the optimiser does.

use std::collections::BTreeSet;

use super::marks::Mark;
use super::rule::{Input, Reach, Register, Rule};
use crate::execute::Context;
use crate::lanes;
use crate::program::{Action, Control, Program};
use crate::registers::Predicate;

/// The most ops in a detour.
const LONGEST: usize = 2048;

/// What the names of the math library's tables and of its inner functions start with.
const LIBRARY_PREFIXES: [&str; 2] = ["__cudart_", "__internal_"];

pub fn is_math_library(name: &str) -> bool {
    LIBRARY_PREFIXES.iter().any(|start| name.starts_with(start))
}

pub struct Detour {
    /// The op at which its paths join.
    end: u32,
    results: Vec<Register>,
}

impl Detour {
    /// That of the op at `branch`, if it has one.
    fn find(program: &Program, branch: u32) -> Option<Self> {
        let (mut frontier, mut visited) = (BTreeSet::from([branch]), BTreeSet::new());
        let (mut results, mut names_library) = (Vec::new(), false);
        let (mut uses_memory, mut ends_with_store) = (false, false);
        // Ops are in an order in which each follows all that lead to it, but for loops.
        while (visited.is_empty() || frontier.len() > 1) && visited.len() < LONGEST {
            let pc = frontier.pop_first()?;
            visited.insert(pc);
            if let Some(rule) = &program.origins[pc as usize].rule {
                match rule.reach {
                    Reach::Registers => {}
                    Reach::Load => (uses_memory, ends_with_store) = (true, false),
                    Reach::Frame => (uses_memory, ends_with_store) = (true, true),
                    Reach::Beyond => return None,
                }
                names_library |= rule.names_math_library;
                results.extend(&rule.results);
            }
            let op = &program.ops[pc as usize];
            let next = match &op.action {
                &Action::Branch { taken, .. } if op.guard == Predicate::TRUE => [taken; 2],
                &Action::Branch { taken, otherwise } => [taken, otherwise],
                Action::Step(_) => [pc + 1; 2],
                Action::Control(control) if matches!(**control, Control::Call(_)) => [pc + 1; 2],
                Action::Control(_) => return None,
            };
            frontier.extend(next.into_iter().filter(|next| !visited.contains(next)));
        }
        // The library reads its own tables, and keeps a few words in the frame for a moment.
        let is_harmless = !uses_memory || names_library && !ends_with_store;
        let end = frontier.pop_first()?;
        (is_harmless && frontier.is_empty()).then_some(Self { end, results })
    }
}

/// The lanes of a warp that an undefined guard has sent on a detour.
#[derive(Default)]
pub struct Detours {
    pub lanes: u32,
    /// For each of those lanes, the op of the branch and the mark of its guard.
    starts: Option<Box<[(u32, Mark); 32]>>,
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
        if !self.is_on_detour(lane) && self.detour(self.pc).is_some() {
            let detours = &mut self.activity.marks.detours;
            detours.lanes |= 1 << lane;
            detours.starts.get_or_insert_default()[lane] = (self.pc, guard);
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
            let starts = self.activity.marks.detours.starts.as_ref();
            let (branch, guard) = starts.expect("a lane is on a detour")[lane];
            if let Some(detour) = self.detour(branch).filter(|it| it.end == self.pc) {
                let marks = &mut self.activity.marks;
                marks.detours.lanes &= !(1 << lane);
                for &result in &detour.results {
                    marks.put(result, lane, guard.spread(result.width));
                }
            }
        }
    }

    /// Those of `lanes` in which a load looks up a table of the math library at an undefined index.
    /// That index is in bounds whatever its bits are, so the load is one more computation.
    pub(super) fn lookups(&self, rule: &Rule, lanes: u32) -> u32 {
        let (Reach::Load, &[(address, _)]) = (rule.reach, &rule.uses[..]) else {
            return 0;
        };
        let undefined = self.activity.marks.lanes_of(address.cells()) & lanes;
        let is_in_table = |&lane: &usize| {
            let address = Input::Register(address).value(&self.regs, lane);
            let mut variables = self.launch.program.variables.iter();
            variables.any(|it| it.bytes.contains(&address) && is_math_library(&it.name))
        };
        (lanes::each(undefined).filter(is_in_table)).fold(0, |all, lane| all | 1 << lane)
    }
}
