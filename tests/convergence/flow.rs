//! Finds the warp-wide instructions that a split warp can reach.
//!
//! `ptxas` brackets a divergent branch with `BSSY` and `BSYNC`, after which the warp is whole again,
//! and this analysis trusts it to. Code that may wait for another thread also gets a `YIELD`, which
//! lets the other lanes run on, even past a `BSYNC`. From there each warp-wide instruction needs a
//! guard: a `WARPSYNC`, or a `BRA.DIV` or `BRA.CONV` that takes a split warp to a slower copy.
//!
//! NVIDIA does not document these rules. They are read from what `ptxas` writes, and the tests hold
//! them against its code for kernels with no probes.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use crate::sass::{Instruction, Listing};
use crate::state::{Lanes, State, is_active_mask, is_predicate};

/// A line for each warp-wide instruction that a split warp can reach, and for each function of the
/// runtime that lanes can enter together and leave apart.
pub fn hazards(listing: &Listing) -> Vec<String> {
    let mut analysis = Analysis {
        listing,
        labelled: listing.labels.values().copied().collect(),
        returns: FxHashMap::default(),
        callers: Vec::new(),
        unguarded: BTreeSet::new(),
    };
    for &kernel in &listing.kernels {
        analysis.function(kernel, State::entry(Lanes::Together));
    }
    let describe = |&at: &usize| {
        let Instruction { opcode, offset, .. } = &listing.code[at];
        format!("a split warp can reach {opcode} at {offset}")
    };
    let mut hazards: Vec<String> = analysis.unguarded.iter().map(describe).collect();
    for (label, &start) in &listing.labels {
        // `ptxas` names a function `$kernel$function`.
        if let Some((_, name)) = label.rsplit_once('$')
            && name.starts_with("grace_")
            && let Some(end) = analysis.function(start, State::entry(Lanes::Together))
            && (end.lanes != Lanes::Together || end.is_left_behind)
        {
            hazards.push(format!("lanes can return apart from {name}"));
        }
    }
    hazards.sort();
    hazards
}

struct Analysis<'a> {
    listing: &'a Listing,
    labelled: BTreeSet<usize>,
    /// What [`Self::function`] has given so far.
    returns: FxHashMap<(usize, State), Option<State>>,
    /// The functions that are being analysed.
    callers: Vec<usize>,
    unguarded: BTreeSet<usize>,
}

impl Analysis<'_> {
    /// Follows every path through the function at `start`. Gives the state in which it returns, if
    /// it ever does.
    fn function(&mut self, start: usize, entry: State) -> Option<State> {
        let key = (start, entry.clone());
        if let Some(known) = self.returns.get(&key) {
            return known.clone();
        }
        self.callers.push(start);
        let mut states = BTreeMap::from([(start, entry)]);
        let mut work = BTreeSet::from([start]);
        let mut returned: Option<State> = None;
        while let Some(at) = work.pop_first() {
            let mut state = states[&at].clone();
            if self.labelled.contains(&at) {
                state.join();
            }
            let is_guarded = state.met_under.as_ref() == Some(&self.listing.code[at].guard);
            if state.lanes < self.needs(at) && !is_guarded {
                self.unguarded.insert(at);
            }
            if self.listing.code[at].name() == "RET" {
                returned = Some(returned.map_or(state.clone(), |other| other.merged(&state)));
            }
            for (next, mut state) in self.successors(at, state) {
                if next == at + 1 {
                    state.track_guard(&self.listing.code[at]);
                }
                let known = states.get(&next);
                let merged = known.map_or(state.clone(), |known| known.merged(&state));
                if known != Some(&merged) {
                    states.insert(next, merged);
                    work.insert(next);
                }
            }
        }
        self.callers.pop();
        self.returns.insert(key, returned.clone());
        returned
    }

    /// The lanes that must execute an instruction together.
    fn needs(&self, at: usize) -> Lanes {
        let instruction = &self.listing.code[at];
        match instruction.name() {
            "BAR" | "LDSM" | "STSM" | "MOVM" | "WARPGROUP" => Lanes::Together,
            name if name.ends_with("MMA") || name.starts_with("UCGABAR") => Lanes::Together,
            "MATCH" | "REDUX" | "ELECT" if self.is_for_active_lanes(at) => Lanes::Apart,
            "VOTE" | "VOTEU" if is_active_mask(instruction) => Lanes::Apart,
            "SHFL" | "VOTE" | "VOTEU" | "MATCH" | "REDUX" | "ELECT" => Lanes::OfMask,
            _ => Lanes::Apart,
        }
    }

    /// Whether the instruction is one that `ptxas` itself writes for whichever lanes are active.
    /// Straight-line code leads from it to an `activemask`, where it combines their atomics; to a
    /// guard, where it compares their masks; or to `BRA.U.ANY`, where it takes them in turn.
    fn is_for_active_lanes(&self, at: usize) -> bool {
        let mut following = self.listing.code[at..].iter();
        let next = following.find(|i| is_jump(i) || is_active_mask(i));
        next.is_some_and(|i| !is_jump(i) || i.has("ANY") || i.has("DIV") || i.has("CONV"))
    }

    /// Whether the straight-line code before a branch compares the active mask with a full one.
    /// `ptxas` combines atomics by shuffles, with no other guard, if all 32 lanes are there.
    fn follows_test_for_full_warp(&self, at: usize) -> bool {
        let earlier = self.listing.code[..at].iter().rev();
        let mut earlier = earlier.take_while(|i| !is_jump(i));
        let is_test = |i: &Instruction| {
            i.name().ends_with("ISETP") && i.operands.iter().any(|operand| operand == "-0x1")
        };
        earlier.any(is_test) && earlier.any(is_active_mask)
    }

    /// The instructions that can follow the one at `at`, each with the state on the way there.
    fn successors(&mut self, at: usize, before: State) -> Vec<(usize, State)> {
        let listing = self.listing;
        let instruction = &listing.code[at];
        let target = || listing.labels[instruction.label.as_ref().expect("it names a label")];
        let mask = instruction.operands.iter().find(|o| !is_predicate(o));
        let mut after = before.clone();
        after.track_masks(instruction);
        match instruction.name() {
            "BRA" if instruction.has("DIV") || instruction.has("CONV") => {
                // The guard is tested after any split that its label would bring to light.
                if instruction.has("CONV") {
                    after.join();
                }
                after.meet(mask);
                return match instruction.has("DIV") {
                    true => vec![(target(), before), (at + 1, after)],
                    false => vec![(target(), after), (at + 1, before)],
                };
            }
            "BRA" if instruction.is_conditional || !instruction.operands.is_empty() => {
                after.branch();
                if self.follows_test_for_full_warp(at) {
                    after.lanes = after.lanes.max(before.lanes);
                }
                return vec![(target(), after.clone()), (at + 1, after)];
            }
            "BRA" => return vec![(target(), after)],
            "BRX" if !instruction.table.is_empty() => {
                after.branch();
                let targets = instruction.table.iter().map(|label| listing.labels[label]);
                let next = instruction.is_conditional.then_some(at + 1);
                return targets.chain(next).map(|to| (to, after.clone())).collect();
            }
            "BRX" | "BRXU" | "JMX" | "JMP" => panic!("cannot follow {}", instruction.opcode),
            "EXIT" | "RET" | "BPT" if instruction.is_conditional => {}
            "EXIT" | "RET" | "BPT" => return Vec::new(),
            "CALL" => match self.call(instruction, &before) {
                Some(returned) => after = returned,
                None if instruction.is_conditional => {}
                None => return Vec::new(),
            },
            "YIELD" => after.give_way(),
            "WARPSYNC" => after.meet(mask),
            _ if is_active_mask(instruction) => after.lanes = after.lanes.max(Lanes::OfMask),
            _ => {}
        }
        if instruction.is_conditional {
            after = after.merged(&before);
        }
        vec![(at + 1, after)]
    }

    /// The state after a call, unless that never returns.
    fn call(&mut self, instruction: &Instruction, before: &State) -> Option<State> {
        let mut after = before.clone();
        let name = instruction.label.as_deref().unwrap_or_default();
        let start = self.listing.labels.get(name).copied();
        let is_direct = instruction.operands.is_empty();
        let Some(start) = start.filter(|start| is_direct && !self.callers.contains(start)) else {
            // The callee is unknown, or recursive.
            after.give_way();
            after.lanes = Lanes::Apart;
            return Some(after);
        };
        // Before sm_90, a guard's slow path is in a helper that `ptxas` adds, and is passed a mask.
        if name.contains("__internal_") {
            return self.function(start, after);
        }
        let mut returned = self.function(start, State::entry(before.lanes))?;
        returned.join();
        if returned.has_yielded {
            after.has_branched |= instruction.is_conditional;
            after.give_way();
        }
        if returned.lanes != Lanes::Together {
            after.lanes = Lanes::Apart;
        }
        Some(after)
    }
}

fn is_jump(instruction: &Instruction) -> bool {
    matches!(instruction.name(), "BRA" | "CALL" | "RET" | "EXIT")
}
