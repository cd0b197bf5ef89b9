//! Finds whether the schedule can choose a kernel's path.
//!
//! Saying so of a kernel where it cannot only costs the time of some more runs.

use grace_ptx::Place;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::execute::access::Target;
use crate::program::state::{CARRY, GLOBAL, SHARED};
use crate::program::{Action, Choices, Control, Origin, Program};
use crate::registers::Predicate;

/// The most ops in a loop that [`only_retries`] looks at.
const LONGEST_RETRY: usize = 32;

impl Choices {
    pub(crate) fn of(program: &Program) -> Self {
        let (mut choices, mut results) = (Self::default(), Vec::new());
        let mut peeked = Vec::new();
        for (pc, origin) in program.origins.iter().enumerate() {
            choices.may_wait |= origin.polled.is_some() && !origin.takes_ticket;
            match origin.polled {
                // Even if its result is not used: what follows is ordered only if it succeeds.
                Some((_, true)) => choices.by_mbarriers |= !only_retries(program, pc),
                Some((access, false)) => {
                    let is_global = matches!(access.target, Target::Generic | Target::Global);
                    choices.polls_global |= is_global;
                    peeked.extend(
                        registers(&origin.writes).filter(|_| is_global && origin.only_reads),
                    );
                    results.extend(registers(&origin.writes));
                }
                None => {}
            }
        }
        choices.note(program, results);
        follow(program, peeked, |pc, value| {
            choices.by_global_addresses |= program.origins[pc].global_address == Some(value);
        });
        choices.by_cancelling = program.clusters_per_claim > 1;
        choices
    }

    pub(crate) fn of_result(program: &Program, place: Place) -> Self {
        let origins = program.origins.iter().filter(|it| it.place == place);
        let results = origins.flat_map(|it| registers(&it.writes)).collect();
        let mut choices = Self::default();
        choices.note(program, results);
        choices
    }

    /// Notes what these values may reach: a branch, a barrier, an access's guard, or its address.
    fn note(&mut self, program: &Program, values: Vec<u32>) {
        follow(program, values, |pc, value| {
            let origin = &program.origins[pc];
            self.by_flags |= decides(program, pc, value);
            self.by_addresses |= origin.shared_address == Some(value);
            self.by_any_address |= origin.address == Some(value);
        });
    }
}

/// Calls `visit` with each op that reads one of these values or what comes of them, and with that value.
fn follow(program: &Program, mut values: Vec<u32>, mut visit: impl FnMut(usize, u32)) {
    if values.is_empty() {
        return;
    }
    let mut readers: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
    for (pc, origin) in program.origins.iter().enumerate() {
        // What goes to global memory and comes back in time does so by a poll.
        for &value in origin.reads.iter().filter(|&&value| value != GLOBAL) {
            readers.entry(value).or_default().push(pc);
        }
    }
    while let Some(value) = values.pop() {
        for pc in readers.remove(&value).unwrap_or_default() {
            visit(pc, value);
            values.extend(&program.origins[pc].writes);
        }
    }
}

/// Whether an op takes `value` for a branch, a barrier or an access's guard.
fn decides(program: &Program, pc: usize, value: u32) -> bool {
    let (op, origin) = (&program.ops[pc], &program.origins[pc]);
    let is_guard = op.guard != Predicate::TRUE && origin.reads[0] == value;
    let jumps = matches!(&op.action, Action::Control(control)
        if matches!(**control, Control::Switch { .. } | Control::Call(_) | Control::Return(_)));
    jumps
        || (origin.synchronises && value >= CARRY)
        || (is_guard && (origin.steers || uses_memory(origin)))
}

fn registers(values: &[u32]) -> impl Iterator<Item = u32> {
    values.iter().copied().filter(|&value| value >= CARRY)
}

fn uses_memory(origin: &Origin) -> bool {
    let mut values = origin.reads.iter().chain(&origin.writes);
    values.any(|&value| value == SHARED || value == GLOBAL)
}

/// Whether the test of an mbarrier at `test` is in a loop that does nothing but repeat it.
fn only_retries(program: &Program, test: usize) -> bool {
    let mut body = vec![test];
    let Some(exit) = straight_run(program, test + 1, test, &mut body) else {
        return false;
    };
    let Action::Branch { taken, otherwise } = program.ops[exit].action else {
        return false;
    };
    body.push(exit);
    let repeats = |next: u32| {
        let mut body = body.clone();
        straight_run(program, next as usize, test, &mut body) == Some(test)
            && carries_nothing(program, &body)
    };
    repeats(taken) || repeats(otherwise)
}

/// Follows arithmetic and jumps from `pc`, and adds them to `body`. Gives the op that ends them:
/// a conditional branch, or `test`.
fn straight_run(
    program: &Program,
    mut pc: usize,
    test: usize,
    body: &mut Vec<usize>,
) -> Option<usize> {
    while body.len() < LONGEST_RETRY {
        let op = program.ops.get(pc)?;
        let next = match op.action {
            _ if pc == test => return Some(pc),
            Action::Branch { taken, .. } if op.guard == Predicate::TRUE => taken as usize,
            Action::Branch { .. } => return Some(pc),
            Action::Step(_) if !uses_memory(&program.origins[pc]) => pc + 1,
            _ => return None,
        };
        body.push(std::mem::replace(&mut pc, next));
    }
    None
}

/// Whether each turn of a loop is the same: it writes no register after reading it.
fn carries_nothing(program: &Program, body: &[usize]) -> bool {
    let (mut inputs, mut written) = (FxHashSet::default(), FxHashSet::default());
    for origin in body.iter().map(|&pc| &program.origins[pc]) {
        inputs.extend(registers(&origin.reads).filter(|value| !written.contains(value)));
        written.extend(registers(&origin.writes));
    }
    inputs.is_disjoint(&written)
}
