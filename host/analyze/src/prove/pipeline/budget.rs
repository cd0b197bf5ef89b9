//! Bounds the work of a proof. It counts steps and not time, so that every machine proves the same.

use std::cell::Cell;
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

/// The steps that one attempt has taken, and how many of each kind it may. Clones share the counts.
#[derive(Clone, Debug)]
pub struct Budget {
    spent: Rc<[Cell<u64>; 2]>,
    limit: u64,
}

impl Default for Budget {
    /// One with no limit.
    fn default() -> Self {
        Self::new(u64::MAX)
    }
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        let spent = Rc::default();
        Self { spent, limit }
    }

    pub fn spend(&self, work: Work, steps: usize) {
        self.spent[work as usize].update(|spent| spent + steps as u64);
    }

    /// The steps of the kind that has had more.
    pub fn spent(&self) -> u64 {
        self.spent[0].get().max(self.spent[1].get())
    }

    pub fn has_run_out(&self) -> bool {
        self.spent() > self.limit
    }

    /// Gives up if it has run out.
    pub fn check(&self) -> Result<(), Doubt> {
        match self.has_run_out() {
            true => Err(Doubt::new("the analysis ran out of its budget", None)),
            false => Ok(()),
        }
    }
}
