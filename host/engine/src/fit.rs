//! Finds a register budget under which an instrumented kernel compiles, and still fits the card.
//!
//! Invariant: a kernel is launched with its probes only if one block fits a multiprocessor, and if
//! a grid that was resident all at once still is. The blocks of such a grid may wait for each other,
//! whether or not the launch is cooperative, and would hang if some could not start.

use anyhow::{Result, ensure};
use grace_cuda::{Card, Usage};
use grace_instrument::{Budget, Config, Detail, Geometry, Limits};
use grace_ptx::Shape;

use crate::compile::Original;
use crate::subject::Subject;
use crate::{CopyBack, Options, Policy};

/// How a launch of the original kernel fits a device.
pub(crate) struct Fit<'a> {
    options: &'a Options,
    policy: Policy,
    detail: Detail,
    card: Card,
    shape: Shape,
    original: Usage,
    /// The blocks that each multiprocessor must hold, if the whole grid is resident at once.
    needed: Option<u32>,
}

impl<'a> Fit<'a> {
    pub fn new(
        subject: &Subject,
        options: &'a Options,
        card: Card,
        original: &Original<'_>,
    ) -> Self {
        let (shape, static_shared) = (subject.shape, original.static_shared);
        // `ptxas` may have dropped variables, or packed them more tightly than the layout does.
        let compiled = static_shared.map_or(u32::MAX, |n| n.saturating_add(shape.shared_bytes));
        let original = Usage {
            registers: options.registers.or(original.registers),
            shared_bytes: compiled.min(subject.survey.layout.size),
        };
        Self {
            options,
            policy: subject.shared.policy,
            // A cluster that never ends sends no history.
            detail: match subject.may_stall() {
                true => Detail::Events,
                false => subject.detail,
            },
            card,
            shape,
            original,
            needed: card.blocks_to_keep(&shape, subject.cluster_size(), original),
        }
    }

    /// How to instrument the kernel under `budget`.
    pub fn config(&self, budget: Budget) -> Config {
        Config {
            card: self.card,
            registers: self.original.registers,
            budget,
            limits: Limits {
                ring_rows: self.policy.ring_rows(self.options.limits.ring_rows),
                ..self.options.limits
            },
            every_epoch: self.options.copy_back == CopyBack::EveryEpoch,
            detail: self.detail,
            lockstep: self.options.lockstep_warps,
        }
    }

    /// The grid to instrument for. Pooled launches of about one size share it.
    pub fn grid(&self) -> [u32; 3] {
        if !self.policy.pools_launches() {
            return self.shape.grid;
        }
        let blocks = (self.card).round_up(&self.shape, self.original.shared_bytes);
        [blocks, 1, 1]
    }

    /// Calls `attempt` with ever looser budgets, until it succeeds. It is to instrument the kernel,
    /// compile it and [`Fit::check`] the result. If it never succeeds, its last error is given.
    pub fn search<T>(&self, mut attempt: impl FnMut(Config) -> Result<T>) -> Result<T> {
        let mut under = |budget| attempt(self.config(budget));
        under(Budget::Tight)
            .or_else(|error| match self.needed {
                Some(_) => under(Budget::OneWave),
                None => Err(error),
            })
            .or_else(|_| under(Budget::Unlimited))
    }

    /// Refuses an instrumented kernel, compiled to `registers`, that breaks the invariant.
    pub fn check(&self, geometry: &Geometry, registers: Option<u32>) -> Result<()> {
        let shared_bytes = geometry.shared_bytes;
        let usage = Usage {
            registers,
            shared_bytes,
        };
        let held = self.card.occupancy(self.shape.warps(), usage);
        let takes = match registers {
            Some(n) => format!("{n} registers a thread and {shared_bytes} bytes of shared memory"),
            None => format!("{shared_bytes} bytes of shared memory"),
        };
        ensure!(
            held > 0,
            "with probes a block takes {takes}, which is more than a multiprocessor has"
        );
        let Some(needed) = self.needed else {
            return Ok(());
        };
        let blocks = self.shape.blocks();
        let premise = format!("its {blocks} blocks all run at once and may wait for each other");
        ensure!(
            held >= needed,
            "{premise}, but with probes each takes {takes}, so that a multiprocessor holds {held} \
             and not {needed}"
        );
        // A caller that caps the pool wants blocks to take turns.
        let wanted = blocks.min(self.options.limits.slots.into());
        let slots = u64::from(geometry.settings.slots);
        ensure!(
            slots == 0 || slots >= wanted,
            "{premise}, but there are tables for only {slots}"
        );
        Ok(())
    }
}
