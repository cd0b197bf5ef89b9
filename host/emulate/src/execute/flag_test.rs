//! Tells for how long a flag has passed the test that a thread now makes of it.
//!
//! A thread that only compares what it reads cannot tell apart the values that compare alike. So
//! the test's own instructions are run again on the flag's earlier values, one in each lane.

use std::collections::VecDeque;
use std::ops::Range;

use grace_ptx::Type;

use super::Context;
use super::flag_history::Change;
use crate::decode::SCRATCH_ROWS;
use crate::lanes::{ALL, Row, sign_extend};
use crate::program::{Action, Home};
use crate::random::mix;
use crate::registers::{Predicate, Slot};

/// What is done with the value of a read, if it only decides some predicates.
pub struct FlagTest {
    /// The type that is read.
    pub ty: Type,
    /// The rows that get the value.
    pub value: Range<u32>,
    /// The other registers that `ops` read, and those that they write.
    pub inputs: Vec<Home>,
    pub results: Vec<Home>,
    /// The steps from the value to the predicates, in order.
    pub ops: Vec<usize>,
    /// Each predicate, with the op after which it holds its result.
    pub outcomes: Vec<(usize, Predicate)>,
}

/// A cluster's latest answer. A spin asks the same again and again.
#[derive(Clone, Copy, Default)]
pub struct LatestTest {
    /// A hash of the instruction, the flag and the inputs.
    question: u64,
    /// The moments of the flag's latest change then, and of the answer.
    latest: u64,
    since: u64,
}

impl FlagTest {
    /// The moment since which the flag at `address` has compared for `lane` as it does now.
    pub fn alike_since(
        &self,
        cx: &mut Context,
        (lane, address): (usize, u64),
        changes: &VecDeque<Change>,
    ) -> u64 {
        let (oldest, present) = (changes[0], changes[changes.len() - 1]);
        if changes.len() == 1 {
            return present.moment;
        }
        let inputs = self.inputs_of(cx, lane);
        let start = mix(address) ^ (u64::from(cx.block.rank) << 32 | self.ops[0] as u64);
        let question = (inputs.iter()).fold(mix(start), |hash, &word| mix(hash ^ u64::from(word)));
        let known = Some(cx.cluster.latest_test).filter(|known| known.question == question);
        let checked = known.map_or(0, |known| known.latest);
        let first = changes.partition_point(|change| change.moment < checked);
        let earliest = match first + 1 == changes.len() {
            true => first,
            false => self.keeping_registers(cx, |cx| self.first_alike(cx, &inputs, changes, first)),
        };
        let since = match known {
            Some(known) if changes[earliest].moment == checked => known.since.max(oldest.moment),
            _ => changes[earliest].moment,
        };
        cx.cluster.latest_test = LatestTest {
            question,
            latest: present.moment,
            since,
        };
        since
    }

    /// The least index, from `first` on, after which all of `changes` compare as the last does.
    fn first_alike(
        &self,
        cx: &mut Context,
        inputs: &[u32],
        changes: &VecDeque<Change>,
        first: usize,
    ) -> usize {
        let mut earliest = changes.len() - 1;
        while earliest > first {
            // Lane 0 has a value that is known to be alike, and each other lane the one before.
            let values = std::array::from_fn(|lane| {
                let bits = changes[earliest.saturating_sub(lane).max(first)].value;
                match self.ty.is_signed() {
                    true => sign_extend(bits, self.ty.bytes() * 8).cast_unsigned(),
                    false => bits,
                }
            });
            let alike = self.like_first_lane(cx, inputs, &values).trailing_ones() as usize;
            earliest = earliest.saturating_sub(alike - 1).max(first);
            if alike < values.len() {
                break;
            }
        }
        earliest
    }

    /// The lanes whose value gives the predicates that lane 0's does.
    fn like_first_lane(&self, cx: &mut Context, inputs: &[u32], values: &[u64; 32]) -> u32 {
        let mut inputs = inputs.iter();
        for home in &self.inputs {
            match home {
                Home::Rows(rows) => (rows.clone().zip(&mut inputs))
                    .for_each(|(row, &word)| cx.regs.rows[row as usize] = Row::splat(word)),
                Home::Predicate(predicate) => {
                    let holds = inputs.next().map_or(0, |bit| bit.wrapping_neg());
                    cx.regs.write_predicate(*predicate, ALL, holds);
                }
                Home::Nowhere => {}
            }
        }
        for (row, shift) in self.value.clone().zip([0, 32]) {
            cx.regs.rows[row as usize] = Row::from_fn(|lane| (values[lane] >> shift) as u32);
        }
        let mut alike = ALL;
        for &op in &self.ops {
            if let Action::Step(step) = &cx.launch.program.ops[op].action
                && step(cx, ALL).is_err()
            {
                return 1;
            }
            for &(_, predicate) in self.outcomes.iter().filter(|(after, _)| *after == op) {
                let holds = cx.regs.test(predicate);
                alike &= if holds & 1 == 1 { holds } else { !holds };
            }
        }
        alike
    }

    /// A lane's word of each row of the inputs, and its bit of each predicate.
    fn inputs_of(&self, cx: &Context, lane: usize) -> Vec<u32> {
        let mut words = Vec::new();
        for home in &self.inputs {
            match home {
                Home::Rows(rows) => {
                    words.extend(rows.clone().map(|row| cx.regs.row(Slot::own(row))[lane]));
                }
                Home::Predicate(predicate) => words.push(cx.regs.test(*predicate) >> lane & 1),
                Home::Nowhere => {}
            }
        }
        words
    }

    /// Calls `work`, and then puts back every register that a test may write.
    fn keeping_registers<T>(&self, cx: &mut Context, work: impl FnOnce(&mut Context) -> T) -> T {
        let homes = (self.inputs.iter().chain(&self.results)).filter_map(|home| match home {
            Home::Rows(rows) => Some(rows.clone()),
            Home::Predicate(_) | Home::Nowhere => None,
        });
        let rows = homes.chain([self.value.clone(), 1..1 + SCRATCH_ROWS]);
        // Plain arrays, since many short-lived aligned allocations fragment the heap.
        let rows = Vec::from_iter((rows.flatten()).map(|row| (row, cx.regs.rows[row as usize].0)));
        let predicates = cx.regs.predicates.to_vec();
        let result = work(cx);
        (rows.into_iter()).for_each(|(row, words)| cx.regs.rows[row as usize] = Row(words));
        cx.regs.predicates.copy_from_slice(&predicates);
        result
    }
}
