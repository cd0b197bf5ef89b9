//! Shuffles, votes, matches and reductions.

use super::marks::{Mark, Source, union};
use crate::execute::{Collective, Context, Exchange, Fold, Vote};
use crate::lanes::{self, ALL, Row};
use crate::registers::{Predicate, Slot};

/// What the lanes that have met bring along.
struct Gathered {
    present: u32,
    values: [Row; 3],
    marks: [[Mark; 32]; 3],
    condition: u32,
    condition_marks: [Mark; 32],
}

impl Context<'_> {
    /// Whether lanes that meet can get an undefined value.
    #[inline(always)]
    pub(crate) fn must_follow(&self, exchange: Exchange, present: u32) -> bool {
        let lacks_lanes = present != ALL && matches!(exchange, Exchange::Shuffle(_));
        !self.activity.marks.is_empty() || lacks_lanes && self.launch.follows_undefined
    }

    /// Marks the results of lanes that have met, before they exchange their values. Each party is
    /// an op, its instruction and its lanes.
    #[inline(never)]
    pub(crate) fn follow_exchange(&mut self, parties: &[(u32, &Collective, u32)]) {
        let present = parties.iter().fold(0, |all, party| all | party.2);
        let mut marked = 0;
        let (mut values, mut condition) = ([Row::ZERO; 3], 0);
        for &(_, op, lanes) in parties {
            let cells =
                (op.inputs.iter().filter_map(|slot| slot.cell())).chain([op.condition.cell()]);
            marked |= self.activity.marks.lanes_of(cells) & lanes;
            for (values, slot) in values.iter_mut().zip(op.inputs) {
                values.assign(lanes, self.regs.row(slot));
            }
            condition |= self.regs.test(op.condition) & lanes;
        }
        // A shuffle at one instruction, of which only the values have marks, just moves those.
        let moved = match parties {
            [(_, op, _)] if matches!(op.exchange, Exchange::Shuffle(_)) => {
                let choices = op.inputs[1..].iter().filter_map(|slot| slot.cell());
                op.inputs[0]
                    .cell()
                    .filter(|_| self.activity.marks.lanes_of(choices) & present == 0)
            }
            _ => None,
        };
        let marked = if moved.is_some() { 0 } else { marked };
        let gathered = (marked != 0).then(|| self.gather(parties, marked, values, condition));
        for &(pc, op, lanes) in parties {
            let (sources, in_range) = match op.exchange {
                Exchange::Shuffle(mode) => mode.sources(&values[1], &values[2]),
                _ => (Row::ZERO, 0),
            };
            let absent =
                in_range & lanes::mask_where(|lane| present >> (sources[lane] % 32) & 1 == 0);
            let result = op.result.and_then(Slot::cell);
            let flag = (op.flag != Predicate::SINK).then(|| op.flag.cell());
            let marks = &mut self.activity.marks;
            if let Some((to, from)) = result.zip(moved) {
                let own = Row::from_fn(|lane| lane as u32);
                marks.shuffle(to, from, lanes, &Row::select(in_range, &sources, &own));
            }
            (result.filter(|_| moved.is_none()).into_iter().chain(flag))
                .for_each(|cell| marks.clear(cell, lanes));
            for lane in lanes::each(lanes & if marked == 0 { absent } else { ALL }) {
                let source = (in_range >> lane & 1 != 0).then(|| sources[lane] as usize % 32);
                let (mut of_result, of_flag) = (gathered.as_ref())
                    .map(|gathered| gathered.results(op.exchange, lane, source))
                    .unwrap_or_default();
                if absent >> lane & 1 != 0 {
                    let mut cause = self.cause(lane, Source::Lane, (sources[lane] % 32).into(), 4);
                    cause.pc = pc;
                    of_result = Mark { bits: !0, cause };
                }
                result.inspect(|&cell| self.activity.marks.set(cell, lane, of_result));
                flag.inspect(|&cell| self.activity.marks.set(cell, lane, of_flag.spread(1)));
            }
        }
    }

    fn gather(
        &self,
        parties: &[(u32, &Collective, u32)],
        marked: u32,
        values: [Row; 3],
        condition: u32,
    ) -> Box<Gathered> {
        let mut gathered = Box::new(Gathered {
            present: 0,
            values,
            marks: Default::default(),
            condition,
            condition_marks: Default::default(),
        });
        for &(_, op, lanes) in parties {
            gathered.present |= lanes;
            for lane in lanes::each(lanes & marked) {
                let mark = |cell| self.activity.marks.get(cell, lane);
                for (marks, slot) in gathered.marks.iter_mut().zip(op.inputs) {
                    marks[lane] = slot.cell().map(mark).unwrap_or_default();
                }
                gathered.condition_marks[lane] = mark(op.condition.cell());
            }
        }
        gathered
    }
}

impl Gathered {
    /// The marks of one lane's result and flag. In a shuffle it takes from `source`, if that is in range.
    fn results(&self, exchange: Exchange, lane: usize, source: Option<usize>) -> (Mark, Mark) {
        let ([a, b, c], none) = (&self.marks, Mark::default());
        let by_lane = |mark: &dyn Fn(usize) -> Mark| {
            union(lanes::each(self.present).map(|lane| mark(lane).spread(1).shifted(lane as u32)))
        };
        match exchange {
            Exchange::Sync | Exchange::Elect => (none, none),
            Exchange::Shuffle(_) => {
                let choice = b[lane].field(0, 5).or(c[lane]).spread(32);
                (a[source.unwrap_or(lane)].or(choice), choice)
            }
            Exchange::Vote(vote) => {
                let ballot = by_lane(&|lane| self.condition_marks[lane]);
                let certain = self.present & !ballot.bits as u32;
                let (some, not_all) = (
                    certain & self.condition != 0,
                    certain & !self.condition != 0,
                );
                let is_settled = match vote {
                    Vote::All => not_all,
                    Vote::Any | Vote::Ballot => some,
                    Vote::Uniform => some && not_all || self.present.count_ones() == 1,
                };
                (ballot, if is_settled { none } else { ballot })
            }
            Exchange::MatchAny => (by_lane(&|other| self.doubt(lane, other)), none),
            Exchange::MatchAll => {
                let doubt = by_lane(&|other| self.doubt(lane, other)).spread(32);
                (doubt, doubt)
            }
            Exchange::Reduce(fold) => {
                let all = union(lanes::each(self.present).map(|lane| a[lane]));
                // The bits that some lane certainly has set, or certainly has clear.
                let forced = |flip: u32| {
                    let certain =
                        |lane: usize| u64::from(self.values[0][lane] ^ flip) & !a[lane].bits;
                    lanes::each(self.present).fold(0, |bits, lane| bits | certain(lane))
                };
                let bits = match fold {
                    Fold::And => all.bits & !forced(!0),
                    Fold::Or => all.bits & !forced(0),
                    Fold::Xor => all.bits,
                    Fold::Add | Fold::Min { .. } | Fold::Max { .. } | Fold::Float(_) => {
                        all.spread(32).bits
                    }
                };
                (all.spread(32).with_bits(bits), none)
            }
        }
    }

    /// What leaves it open whether two lanes hold the same value.
    fn doubt(&self, one: usize, other: usize) -> Mark {
        let marks = [0, 1].map(|word| self.marks[word][one].or(self.marks[word][other]));
        let differs = |word: usize| {
            u64::from(self.values[word][one] ^ self.values[word][other]) & !marks[word].bits != 0
        };
        match one == other || differs(0) || differs(1) {
            true => Mark::default(),
            false => union(marks),
        }
    }
}
