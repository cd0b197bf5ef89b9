//! Bounds the work of a proof. It counts steps and not time, so that every machine proves the same.
//! Only the user can stop it sooner.

use std::cell::Cell;
use std::fmt;
use std::rc::Rc;

use super::Doubt;

/// A kind of step.
#[derive(Clone, Copy)]
pub enum Work {
    /// One operation of a warp.
    Operation,
    /// One use of a fact about the symbols. A single operation can take millions.
    Deduction,
}

/// Tells whether the user's time has run out, or they have interrupted the run.
pub type MustStop = Rc<dyn Fn() -> bool>;

/// [`MustStop`] is asked once in so many steps.
const STEPS_PER_POLL: u64 = 1 << 16;

/// The steps that one attempt has taken, and how many of each kind it may. Clones share the counts.
#[derive(Clone)]
pub struct Budget(Rc<Account>);

struct Account {
    spent: [Cell<u64>; 2],
    /// It drops to 0 when the attempt must stop.
    limit: Cell<u64>,
    must_stop: MustStop,
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.spent(), self.0.limit.get())
    }
}

/// Gives up if the proof must stop.
pub fn check_time(must_stop: &MustStop) -> Result<(), Doubt> {
    match must_stop() {
        true => Err(Doubt::new("the analysis was stopped early", None)),
        false => Ok(()),
    }
}

impl Default for Budget {
    /// One with no limit.
    fn default() -> Self {
        Self::new(u64::MAX, Rc::new(|| false))
    }
}

impl Budget {
    pub fn new(limit: u64, must_stop: MustStop) -> Self {
        Self(Rc::new(Account {
            spent: Default::default(),
            limit: limit.into(),
            must_stop,
        }))
    }

    pub fn spend(&self, work: Work, steps: usize) {
        let Account {
            spent,
            limit,
            must_stop,
        } = &*self.0;
        let before = spent[work as usize].get();
        let after = before + steps as u64;
        spent[work as usize].set(after);
        if before / STEPS_PER_POLL != after / STEPS_PER_POLL && must_stop() {
            limit.set(0);
        }
    }

    pub fn set_limit(&self, limit: u64) {
        self.0.limit.set(limit);
    }

    pub fn operations(&self) -> u64 {
        self.0.spent[Work::Operation as usize].get()
    }

    /// The steps of the kind that has had more.
    pub fn spent(&self) -> u64 {
        self.0.spent[0].get().max(self.0.spent[1].get())
    }

    pub fn has_run_out(&self) -> bool {
        self.spent() > self.0.limit.get()
    }

    /// Gives up if it has run out.
    pub fn check(&self) -> Result<(), Doubt> {
        if !self.has_run_out() {
            return Ok(());
        }
        check_time(&self.0.must_stop)?;
        Err(Doubt::new("the analysis ran out of its budget", None))
    }
}
