//! Decides whether a suspect epoch can add a finding, and sends it if so.
//!
//! It cannot if another had the same signature, or if the host has every race that it may hold.

use super::block::Slot;
use super::group::ThreadGroup;
use super::{facts, pairs, ring, signature};

/// A suspect epoch, none of which has been sent. The board has its signature.
#[derive(Clone, Copy)]
pub struct Suspect<T> {
    pub group: T,
    pub slot: Slot,
    pub workspace: u64,
    /// Whether two writes have met in a cell.
    pub collided: bool,
}

impl<T: ThreadGroup> Suspect<T> {
    /// Tells whether the signature is new. `pattern` is the one without values.
    #[inline(always)]
    pub fn claim(self, pattern: u64) -> bool {
        let (group, board, workspace) = (self.group, self.slot.board(), self.workspace);
        if self.collided {
            if group.ask(|| signature::is_seen(workspace, pattern)) {
                return false;
            }
            // Colliding writes are a note if they agree and an error if not, so values count.
            group.each_column(|entries| signature::sign_values(board, entries));
            group.sync();
        }
        group.ask(|| signature::claim(workspace, signature::total(board)))
    }

    /// What to do about an epoch whose signature is new.
    #[inline(always)]
    pub fn judge(self, pattern: u64) -> Judgement {
        let (group, workspace) = (self.group, self.workspace);
        let mut turn = None;
        loop {
            let learnt = facts::learnt(workspace);
            if !pairs::any_unknown(group, self.slot.map(), workspace) {
                return Judgement::NOTHING_NEW;
            }
            let has_learnt_more = group.ask(|| {
                if facts::take_turn(workspace, learnt) {
                    turn = Some(learnt);
                    return false;
                }
                facts::await_turn(workspace, learnt);
                facts::learn(workspace) != learnt
            });
            if !has_learnt_more {
                let sends = !(self.collided && group.ask(|| is_settled(workspace, pattern)));
                let to_settle = if self.collided { pattern } else { 0 };
                return Judgement {
                    sends,
                    to_settle,
                    turn,
                };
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

/// What a block does about an epoch.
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

    /// For the epoch of the block that has taken the first turn. `leads` holds in one thread.
    #[inline(always)]
    pub fn first(leads: bool) -> Self {
        Self {
            turn: leads.then_some(0),
            ..Self::MUST_SEND
        }
    }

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
