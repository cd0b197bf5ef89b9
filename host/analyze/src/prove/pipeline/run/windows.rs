//! Keeps a proof from depending on where the windows of the generic space lie.
//!
//! A proof gives shared, local and parameter memory windows of its own choosing. Two addresses in one
//! window compare as they do on a card, and none is null. Nothing else is known of them.

use super::Turn;
use super::memory::{LOCAL_WINDOW, PARAM_WINDOW, SHARED_WINDOW};
use crate::prove::domain::Operation;
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::state::{Path, Row, each_lane};

/// An offset is no larger than this.
const REACH: i128 = 1 << 32;

/// Where a 64-bit value lies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Region {
    Window(u64),
    NearZero,
    Anywhere,
}

impl Turn<'_, '_> {
    /// Whether the result of `operation` would tell where a window lies.
    pub(super) fn reveals_window(&self, path: &Path, op: &Operator, operation: Operation) -> bool {
        let relates = matches!(
            operation,
            Operation::Compare(_)
                | Operation::Subtract
                | Operation::Xor
                | Operation::Min { .. }
                | Operation::Max { .. }
                | Operation::ShiftRight { .. }
        );
        let (&[a, b], true) = (op.step.from.as_slice(), relates) else {
            return false;
        };
        if self.bits(a) != 64 {
            return false;
        }
        let (a, b) = (self.row(path, a), self.row(path, b));
        let is_revealing = |a: Value, b: Value| match (operation, self.region(a), self.region(b)) {
            (Operation::ShiftRight { .. }, Region::Window(_), _) => {
                b.number().is_none_or(|bits| bits >= 32)
            }
            (_, Region::Window(ours), Region::Window(theirs)) => ours != theirs,
            (Operation::Subtract, _, Region::Window(_)) => true,
            (_, Region::Window(_), other) | (_, other, Region::Window(_)) => {
                other != Region::NearZero
            }
            _ => false,
        };
        let varies = matches!(a, Row::Each(_)) || matches!(b, Row::Each(_));
        each_lane(if varies { path.lanes } else { 1 })
            .any(|lane| is_revealing(a.get(lane), b.get(lane)))
    }

    fn region(&self, value: Value) -> Region {
        let ends = match value.number() {
            Some(number) => Some((number.cast_signed().into(), number.cast_signed().into())),
            None => (self.machine.sums.linear(value, 64))
                .and_then(|sum| self.state.known.facts.bounds(&sum).ends()),
        };
        let is_near = |base: u64| {
            let base = i128::from(base);
            ends.is_some_and(|(low, high)| base - REACH <= low && high <= base + REACH)
        };
        let mut windows = [SHARED_WINDOW, LOCAL_WINDOW, PARAM_WINDOW].into_iter();
        match windows.find(|&window| is_near(window)) {
            Some(window) => Region::Window(window),
            None if is_near(0) => Region::NearZero,
            None => Region::Anywhere,
        }
    }
}
