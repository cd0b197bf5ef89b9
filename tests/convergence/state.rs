//! What is known, at one instruction, of which lanes of a warp are there together.

use std::collections::BTreeSet;

use crate::sass::Instruction;

/// How much of the warp is known to be converged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lanes {
    /// Its lanes may arrive one at a time.
    Apart,
    /// The lanes of some mask are. That is enough for a shuffle or a vote, until the next branch.
    OfMask,
    /// Every lane is that took the same branches.
    Together,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct State {
    pub lanes: Lanes,
    /// The registers and stack slots that hold a mask of all the lanes that entered the function.
    pub full_masks: BTreeSet<String>,
    /// Whether there has been a conditional branch since all those lanes last met.
    pub has_branched: bool,
    /// Whether lanes that took another branch may have run ahead. The warp is then split from the
    /// next label, where their paths may join.
    pub is_left_behind: bool,
    /// Whether there has been a `YIELD` since the function was entered.
    pub has_yielded: bool,
    /// A guard under which the whole warp has met. Its predicate has not changed since.
    pub met_under: Option<String>,
}

impl State {
    /// The state at the entry of a function, for lanes that arrive as `lanes` says.
    pub fn entry(lanes: Lanes) -> Self {
        Self {
            lanes,
            full_masks: BTreeSet::new(),
            has_branched: false,
            is_left_behind: false,
            has_yielded: false,
            met_under: None,
        }
    }

    /// What holds on both of two paths.
    pub fn merged(&self, other: &Self) -> Self {
        Self {
            lanes: self.lanes.min(other.lanes),
            full_masks: &self.full_masks & &other.full_masks,
            has_branched: self.has_branched || other.has_branched,
            is_left_behind: self.is_left_behind || other.is_left_behind,
            has_yielded: self.has_yielded || other.has_yielded,
            met_under: (self.met_under.clone()).filter(|_| self.met_under == other.met_under),
        }
    }

    /// Notes a conditional branch.
    pub fn branch(&mut self) {
        self.has_branched = true;
        if self.lanes == Lanes::OfMask {
            self.lanes = Lanes::Apart;
        }
    }

    /// Notes a `YIELD`. The lanes that execute it stay together, but no others wait for them.
    pub fn give_way(&mut self) {
        self.has_yielded = true;
        self.is_left_behind |= self.has_branched;
    }

    /// Notes a place where paths may join.
    pub fn join(&mut self) {
        if std::mem::take(&mut self.is_left_behind) {
            self.lanes = Lanes::Apart;
        }
    }

    /// Notes that the lanes of `mask` have met. An instruction with no mask is for the whole warp.
    pub fn meet(&mut self, mask: Option<&String>) {
        if mask.is_none_or(|mask| self.is_full(mask)) {
            (self.lanes, self.has_branched, self.is_left_behind) = (Lanes::Together, false, false);
        } else {
            self.lanes = self.lanes.max(Lanes::OfMask);
        }
    }

    /// Follows a guard under which the warp meets. `self` is the state after `instruction`, for the
    /// lanes that go on to the next.
    pub fn track_guard(&mut self, instruction: &Instruction) {
        let predicate = |guard: &str| guard.trim_start_matches('!').to_owned();
        let leaves = matches!(instruction.name(), "BRA" | "EXIT") || instruction.is_far_branch();
        match self.met_under.take() {
            _ if instruction.name() == "WARPSYNC" && instruction.is_conditional => {
                let is_whole = instruction.operands.iter().all(|mask| self.is_full(mask));
                self.met_under = is_whole.then(|| instruction.guard.clone());
            }
            // The lanes that have not met leave here.
            Some(guard)
                if leaves
                    && guard != instruction.guard
                    && predicate(&guard) == predicate(&instruction.guard) =>
            {
                self.meet(None)
            }
            Some(guard) => {
                let may_change = instruction.operands.contains(&predicate(&guard))
                    || matches!(instruction.name(), "YIELD" | "CALL" | "R2P");
                self.met_under = (!may_change).then_some(guard);
            }
            None => {}
        }
    }

    fn is_full(&self, operand: &str) -> bool {
        matches!(operand, "0xffffffff" | "-0x1" | "~URZ") || self.full_masks.contains(operand)
    }

    /// Follows masks through the moves, spills and reloads that `ptxas` writes. Any other result
    /// is no full mask.
    pub fn track_masks(&mut self, instruction: &Instruction) {
        let operands = instruction.operands.as_slice();
        let (place, is_full) = match (instruction.name(), operands) {
            ("STL", [slot, source]) => (slot, self.is_full(source)),
            ("MOV" | "UMOV" | "R2UR" | "LDL", [to, from]) => (to, self.is_full(from)),
            ("IMAD", [to, a, b, from]) if a == "RZ" && b == "RZ" => (to, self.is_full(from)),
            (_, [to, ..]) if is_active_mask(instruction) => {
                (to, self.lanes == Lanes::Together && !self.has_branched)
            }
            ("WARPSYNC" | "BRA" | "RET" | "BAR" | "NANOSLEEP", _) => return,
            // The first operand that is no predicate is the result, if there is one.
            _ => match operands.iter().find(|operand| !is_predicate(operand)) {
                Some(to) if !instruction.name().ends_with("SETP") => (to, false),
                _ => return,
            },
        };
        if !is_full {
            self.full_masks.remove(place);
        } else if !instruction.is_conditional {
            self.full_masks.insert(place.clone());
        }
        // A wide result also fills the registers that follow.
        let is_pair = instruction.has("64") || instruction.has("WIDE");
        let more = if instruction.has("128") {
            3
        } else {
            u32::from(is_pair)
        };
        if let Some((file, number)) = place.rsplit_once('R')
            && let Ok(number) = number.parse::<u32>()
        {
            for next in number + 1..=number + more {
                self.full_masks.remove(&format!("{file}R{next}"));
            }
        }
    }
}

pub fn is_predicate(operand: &str) -> bool {
    operand.trim_start_matches(['!', 'U']).starts_with('P')
}

/// Whether this is `activemask`: a vote on a predicate that is always true.
pub fn is_active_mask(instruction: &Instruction) -> bool {
    matches!(instruction.name(), "VOTE" | "VOTEU")
        && matches!(instruction.operands.as_slice(), [_, _, vote] if vote == "PT")
}
