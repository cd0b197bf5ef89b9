//! Tests of mbarriers that only look ahead: the thread goes on with other work whatever the answer,
//! and later waits for the same phase unless the test has succeeded.
//!
//! Such a *peek* is taken to fail, which leaves the least order between threads. Its result is kept
//! for both answers. That speaks for a peek that succeeds too, if these hold:
//!
//! - A branch on the result only skips a wait for that phase. Any other use finds it unknown.
//! - The lanes have waited for the phase before, so the peek cannot take an older one for its own.
//! - The lanes do come to a wait for the phase. The checker finds that the next phase cannot complete
//!   before that wait, and so it cannot before the peek.

use grace_ptx::Place;

use super::waits::Phases;
use super::{Stop, Turn, doubt};
use crate::prove::pipeline::Peeks;
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::state::{Location, Path, Peek, Row, each_lane};

/// The doubt about a test that is neither a wait nor a peek.
pub fn goes_another_way<T>(at: Option<Place>) -> Result<T, Stop> {
    doubt(
        "a thread may go on in another way when a test of an mbarrier fails",
        at,
    )
}

impl Turn<'_, '_> {
    fn is_not_a_peek<T>(&self, peek: Peek) -> Result<T, Stop> {
        goes_another_way(Some(self.machine.traced.all[peek.test as usize].place))
    }

    /// Takes the traced instruction `test` for a peek.
    pub(super) fn peek(
        &mut self,
        path: &mut Path,
        op: &Operator,
        test: u32,
        phases: &Phases,
    ) -> Result<(), Stop> {
        let Row::Same((Some(mbarrier), parity)) = *phases else {
            return goes_another_way(op.step.place);
        };
        if mbarrier.0 != self.rank() || !self.state.mbarriers.contains_key(&mbarrier) {
            return Err(Stop::Waits);
        }
        self.end_peek(self.warp)?;
        for path in self.state.warps[self.warp]
            .paths
            .iter_mut()
            .chain([&mut *path])
        {
            for row in &mut path.registers {
                if row.lanes_where(path.lanes, |value| value.outcomes().is_some()) != 0 {
                    *row = row.without_peeks(path.lanes);
                }
            }
        }
        let (lanes, pending) = (path.lanes, path.lanes);
        self.state.warps[self.warp].peek = Some(Peek {
            test,
            mbarrier,
            parity,
            lanes,
            pending,
        });
        (op.step.to).inspect(|to| path.registers[to.index()] = Row::Same(Value::either([0, 1])));
        Ok(())
    }

    /// Forgets a warp's peek, whose lanes must have waited since.
    fn end_peek(&mut self, warp: usize) -> Result<(), Stop> {
        match self.state.warps[warp].peek.take() {
            Some(peek) if peek.pending != 0 => self.is_not_a_peek(peek),
            _ => Ok(()),
        }
    }

    /// These lanes exit.
    pub(super) fn check_have_waited(&self, lanes: u32) -> Result<(), Stop> {
        match self.state.warps[self.warp].peek {
            Some(peek) if peek.pending & lanes != 0 => self.is_not_a_peek(peek),
            _ => Ok(()),
        }
    }

    /// Where a branch on the result of a peek leads if that has failed. `targets` has that first.
    pub(super) fn branch_on_peek(
        &mut self,
        path: &Path,
        targets: [usize; 2],
    ) -> Result<usize, Stop> {
        let Some(peek) = self.state.warps[self.warp].peek else {
            return goes_another_way(self.machine.code.blocks[path.at.0].place);
        };
        let [failed, succeeded] = targets.map(|to| {
            self.run_privately(Path {
                at: (to, 0),
                ..path.clone()
            })
        });
        let phases = Row::Same((Some(peek.mbarrier), peek.parity));
        let Some(wait) = self.same_test_at(&failed, peek.test, &phases)? else {
            return self.is_not_a_peek(peek);
        };
        let waited = self.after_test(&failed, true);
        if !self.are_alike(&waited, &succeeded) || !self.always_waits(&failed, wait, &phases)? {
            return self.is_not_a_peek(peek);
        }
        self.machine.record.retried.extend([peek.test, wait]);
        let pending = peek.pending | path.lanes;
        self.state.warps[self.warp].peek = Some(Peek { pending, ..peek });
        Ok(targets[0])
    }

    /// These lanes have waited for the latest phases of their mbarriers.
    pub(super) fn note_wait(&mut self, lanes: u32, phases: &Phases) -> Result<(), Stop> {
        if self.machine.peeks != Peeks::Fail {
            return Ok(());
        }
        for lane in each_lane(lanes) {
            let (Some(at), parity) = phases.get(lane) else {
                continue;
            };
            let warp = &mut self.state.warps[self.warp];
            let [latest, previous] = warp.has_seen.entry(at).or_default();
            *latest |= 1 << lane;
            match &mut warp.peek {
                Some(peek) if peek.mbarrier != at || peek.lanes >> lane & 1 == 0 => {}
                // No wait for the other parity has come since the peek, so that one came before it.
                Some(peek) if peek.parity == parity && *previous >> lane & 1 == 1 => {
                    peek.pending &= !(1 << lane)
                }
                _ => self.end_peek(self.warp)?,
            }
        }
        Ok(())
    }

    /// An mbarrier has been set up. No phase is older than its first, so every lane has seen those.
    pub(super) fn note_init(&mut self, at: Location) -> Result<(), Stop> {
        if self.machine.peeks == Peeks::Fail {
            for warp in self.warps_of(at.0) {
                self.state.warps[warp].has_seen.insert(at, [u32::MAX; 2]);
                if self.state.warps[warp]
                    .peek
                    .is_some_and(|peek| peek.mbarrier == at)
                {
                    self.end_peek(warp)?;
                }
            }
        }
        Ok(())
    }

    /// An mbarrier has completed a phase.
    pub(super) fn note_phase(&mut self, at: Location) {
        for warp in self.warps_of(at.0) {
            if let Some(seen) = self.state.warps[warp].has_seen.get_mut(&at) {
                *seen = [0, seen[0]];
            }
        }
    }
}
