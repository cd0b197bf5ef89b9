//! Decides where a thread must check that its column has room.
//!
//! Between two barriers most code can log only a few entries, and then needs no check at all.

use grace_analyze::{SurveyedKernel, Sync, sync};
use grace_ir::{Control, control};
use grace_ptx::{Function, FunctionId, Instruction, Place, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::probes::Probes;

/// How often a label's bound may grow before it is taken to be in a loop that has no barrier.
const PATIENCE: u8 = 8;

pub(crate) struct Reserves {
    /// How many rows to make room for, before the statement at each place.
    pub rows: FxHashMap<Place, u32>,
    /// The most entries that a column can hold at once.
    pub peak: u32,
}

/// What one statement does to a column.
#[derive(Clone, Copy)]
enum Step {
    Append(u32),
    Empty,
    /// It may do anything.
    Unknown,
}

impl Reserves {
    /// Places checks so that no column gets more than `capacity` entries.
    pub fn place(
        kernel: &SurveyedKernel<'_>,
        probes: &Probes<'_>,
        stateful: &FxHashSet<FunctionId>,
        capacity: u32,
    ) -> Self {
        let rows = |place: Place, i: &Instruction| probes.rows(kernel, place, i);
        Self::of(kernel, stateful, capacity, !probes.traces, rows)
    }

    /// The same, where `rows` tells how many entries an instruction may append. With `has_epochs`,
    /// a block's barrier empties the column.
    pub fn of(
        kernel: &SurveyedKernel<'_>,
        stateful: &FxHashSet<FunctionId>,
        capacity: u32,
        has_epochs: bool,
        rows: impl Fn(Place, &Instruction) -> u32,
    ) -> Self {
        let mut reserves = Self {
            rows: FxHashMap::default(),
            peak: 0,
        };
        for &id in stateful {
            let function = kernel.module.function(id);
            let step = |(statement, item): (u32, &Statement)| match item.instruction() {
                Some(i) if crate::calls::passes_state(kernel, stateful, i) => Step::Unknown,
                Some(i) if has_epochs && is_sure_barrier(kernel, i) => Step::Empty,
                Some(i) => Step::Append(rows(
                    Place {
                        function: id,
                        statement,
                    },
                    i,
                )),
                None => Step::Append(0),
            };
            let steps: Vec<Step> = (0..).zip(&function.body).map(step).collect();
            let start = if function.is_entry { 0 } else { capacity };
            let before = bounds(function, &steps, start, capacity);
            reserves.cover(id, function, &steps, &before, capacity);
        }
        reserves
    }

    /// Adds a check wherever the bound is too high. One check serves the rest of its basic block.
    fn cover(
        &mut self,
        id: FunctionId,
        function: &Function,
        steps: &[Step],
        before: &[u32],
        capacity: u32,
    ) {
        let mut latest: Option<Place> = None;
        for (index, item) in function.body.iter().enumerate() {
            let jumps = item
                .instruction()
                .and_then(control)
                .is_some_and(Control::is_jump);
            match steps[index] {
                _ if jumps || matches!(item, Statement::Label(_)) => latest = None,
                Step::Empty | Step::Unknown => latest = None,
                Step::Append(0) => {}
                Step::Append(rows) => {
                    self.peak = self.peak.max(capacity.min(before[index] + rows));
                    // A check for many rows would send tables that are far from full.
                    match latest.and_then(|place| self.rows.get_mut(&place)) {
                        Some(reserved) if *reserved + rows <= capacity / 4 => *reserved += rows,
                        _ if before[index] + rows <= capacity => {}
                        _ => {
                            let place = Place {
                                function: id,
                                statement: index as u32,
                            };
                            self.rows.insert(place, rows);
                            latest = Some(place);
                        }
                    }
                }
            }
        }
    }
}

fn is_sure_barrier(kernel: &SurveyedKernel<'_>, instruction: &Instruction) -> bool {
    instruction.guard.is_none()
        && matches!(sync(instruction, &kernel.shape), Some(Sync::Block { .. }))
}

/// The most entries that a column can hold before each statement.
fn bounds(function: &Function, steps: &[Step], start: u32, capacity: u32) -> Vec<u32> {
    let mut at_label = vec![0; function.labels as usize];
    let mut raises = vec![0_u8; function.labels as usize];
    let mut before = vec![0; steps.len()];
    loop {
        let mut passed = vec![false; at_label.len()];
        let (mut filled, mut settled) = (start, true);
        for (index, item) in function.body.iter().enumerate() {
            if let Statement::Label(label) = item {
                filled = filled.max(at_label[label.index()]);
                at_label[label.index()] = filled;
                passed[label.index()] = true;
            }
            before[index] = filled;
            filled = match steps[index] {
                Step::Append(rows) => capacity.min(filled + rows),
                Step::Empty => 0,
                Step::Unknown => capacity,
            };
            let Some(instruction) = item.instruction() else {
                continue;
            };
            let targets = instruction.targets();
            for label in targets.iter().map(|label| label.index()) {
                if filled > at_label[label] {
                    raises[label] += u8::from(passed[label]);
                    at_label[label] = if raises[label] < PATIENCE {
                        filled
                    } else {
                        capacity
                    };
                    settled &= !passed[label];
                }
            }
            if instruction.guard.is_none() && !targets.is_empty() {
                filled = 0;
            }
        }
        if settled {
            return before;
        }
    }
}
