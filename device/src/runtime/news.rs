//! Decides whether a suspect epoch can add a finding, and sends it if so.
//!
//! It cannot if another had the same signature, or if the host has every race that it may hold.

use super::block::Slot;
use super::team::Team;
use super::{facts, pairs, ring, screen, signature};

/// A suspect epoch, none of which has been sent. The board has its signature.
#[derive(Clone, Copy)]
pub struct Suspect<T> {
    pub team: T,
    pub slot: Slot,
    pub workspace: u64,
    pub tag: u32,
    /// Whether two writes have met in a cell.
    pub collided: bool,
}

impl<T: Team> Suspect<T> {
    /// Tells whether the signature is new. `pattern` is the one without values.
    #[inline(always)]
    pub fn claim(self, pattern: u64) -> bool {
        let (team, board, workspace) = (self.team, self.slot.board(), self.workspace);
        if self.collided {
            if team.ask(|| signature::is_seen(workspace, pattern)) {
                return false;
            }
            // Colliding writes are a note if they agree and an error if not, so values count.
            team.each_column(|entries| signature::sign_values(board, entries));
            team.sync();
        }
        team.ask(|| signature::claim(workspace, signature::total(board)))
    }

    /// Whether a read conflicts in a way that may be new. The map must still hold the epoch's marks.
    #[inline(always)]
    pub fn reads_conflict(self) -> bool {
        let (map, mut conflict) = (self.slot.map(), false);
        self.team.each_column(|entries| {
            conflict |= screen::reads_conflict(map, entries, self.tag, self.workspace);
        });
        self.team.any(conflict)
    }

    /// What to do about an epoch whose signature is new.
    #[inline(always)]
    pub fn judge(self, pattern: u64) -> Judgement {
        let (team, workspace) = (self.team, self.workspace);
        let mut turn = None;
        // Until the host has answered once, no pair is known, and there is no use in naming them.
        let mut is_early = team.ask(|| !facts::has_had_answer(workspace));
        loop {
            let learnt = if is_early {
                0
            } else {
                facts::learnt(workspace)
            };
            if !is_early && !pairs::any_unknown(team, self.slot.map(), workspace) {
                return Judgement::NOTHING_NEW;
            }
            let has_learnt_more = team.ask(|| {
                turn = facts::take_turn(workspace, learnt).then_some(learnt);
                turn.is_none() && facts::learn(workspace) != learnt
            });
            if !has_learnt_more {
                let sends = !(self.collided && team.ask(|| is_settled(workspace, pattern)));
                let to_settle = if self.collided { pattern } else { 0 };
                return Judgement {
                    sends,
                    to_settle,
                    turn,
                };
            }
            if core::mem::take(&mut is_early) && !self.collided && !self.reads_conflict() {
                return Judgement::NOTHING_NEW;
            }
        }
    }
}

/// Whether the host has said that no values can add a finding to this pattern.
#[inline(always)]
fn is_settled(workspace: u64, pattern: u64) -> bool {
    // If the pattern has gone with other values, the host may be about to settle it.
    if !signature::claim(workspace, (!pattern).max(1)) {
        ring::await_answers(workspace);
    }
    let is_settled = signature::is_settled(workspace, pattern);
    if is_settled {
        signature::claim(workspace, pattern);
    }
    is_settled
}

/// What a team does about an epoch.
#[derive(Clone, Copy)]
pub struct Judgement {
    sends: bool,
    /// The signature that the host may settle, or 0.
    to_settle: u64,
    /// In the leader, if it has a turn with the host: how many facts were learnt before.
    turn: Option<u64>,
}

impl Judgement {
    pub const NOTHING_NEW: Self = Self {
        sends: false,
        to_settle: 0,
        turn: None,
    };
    /// For an epoch of which the host has a part already.
    pub const MUST_SEND: Self = Self {
        sends: true,
        ..Self::NOTHING_NEW
    };

    /// `send` sends the epoch, with the signature that it is given.
    #[inline(always)]
    pub fn carry_out(self, workspace: u64, send: impl FnOnce(u64)) {
        if self.sends {
            send(self.to_settle);
        }
        if let Some(learnt) = self.turn {
            facts::end_turn(workspace, learnt);
        }
    }
}
