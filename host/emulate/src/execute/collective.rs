//! Instructions at which lanes of a warp meet: `shfl`, `vote`, `match`, `redux`, `elect` and
//! `bar.warp.sync`.
//!
//! Lanes meet when every live lane of their mask has reached an instruction of the same kind with
//! the same mask. It need not be the same instruction. A lane that is not in the mask of its own
//! `bar.warp.sync` passes at once.

use super::Context;
use super::dump::Wait;
use super::paths::{Path, Paths};
use crate::lanes::{self, ALL, Row, mask_where};
use crate::program::{Action, Control, Program};
use crate::registers::{Predicate, Registers, Slot};

/// One such instruction.
pub struct Collective {
    pub exchange: Exchange,
    /// The lanes to meet. The forms from before sm_70 have none, and take those that are active.
    pub members: Option<Slot>,
    pub inputs: [Slot; 3],
    pub condition: Predicate,
    pub result: Option<Slot>,
    pub flag: Predicate,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exchange {
    Sync,
    Shuffle(Shuffle),
    Vote(Vote),
    MatchAny,
    MatchAll,
    Reduce(Fold),
    Elect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shuffle {
    Up,
    Down,
    Butterfly,
    Index,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vote {
    All,
    Any,
    Uniform,
    Ballot,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Add,
    And,
    Or,
    Xor,
    Min { signed: bool },
    Max { signed: bool },
    Float(crate::float::Extreme),
}

impl Exchange {
    fn name(self) -> &'static str {
        match self {
            Self::Sync => "bar.warp.sync",
            Self::Shuffle(_) => "shfl.sync",
            Self::Vote(_) => "vote.sync",
            Self::MatchAny | Self::MatchAll => "match.sync",
            Self::Reduce(_) => "redux.sync",
            Self::Elect => "elect.sync",
        }
    }

    /// The result and the flag of each of `lanes`.
    #[inline(always)]
    fn apply(self, lanes: u32, [a, b, c]: [&Row; 3], condition: u32) -> (Row, u32) {
        let same_as = |lane: usize| a.equal_to(a[lane]) & b.equal_to(b[lane]) & lanes;
        let everywhere = |holds: bool| if holds { ALL } else { 0 };
        match self {
            Self::Sync => (Row::ZERO, 0),
            Self::Shuffle(mode) => mode.apply(lanes, a, b, c),
            Self::Vote(vote) => {
                let ballot = condition & lanes;
                let holds = match vote {
                    Vote::All => ballot == lanes,
                    Vote::Any | Vote::Ballot => ballot != 0,
                    Vote::Uniform => ballot == lanes || ballot == 0,
                };
                (Row::splat(ballot), everywhere(holds))
            }
            Self::MatchAny => (Row::from_fn(same_as), 0),
            Self::MatchAll => {
                let agree = everywhere(same_as(lanes::first(lanes)) == lanes);
                (Row::splat(lanes & agree), agree)
            }
            Self::Reduce(fold) => {
                let values = lanes::each(lanes).map(|lane| a[lane]);
                let total = values.reduce(|x, y| fold.apply(x, y));
                let total = total.map_or(0, |total| match fold {
                    // One lane's value alone is made a size, or the usual NaN, too.
                    Fold::Float(extreme) => extreme.of(total, total),
                    _ => total,
                });
                (Row::splat(total), 0)
            }
            Self::Elect => {
                let leader = lanes.trailing_zeros();
                (Row::splat(leader), 1 << leader)
            }
        }
    }
}

impl Shuffle {
    /// The lane that each takes from, and the lanes whose source is in range.
    #[inline(always)]
    pub fn sources(self, operand: &Row, clamp: &Row) -> (Row, u32) {
        let segment = |lane: usize| clamp[lane] >> 8 & 31;
        let first = |lane: usize| lane as u32 & segment(lane);
        let bound = |lane: usize| (first(lane) | clamp[lane] & 31 & !segment(lane)) as i32;
        let operand = |lane: usize| operand[lane] & 31;
        let sources = match self {
            Self::Up => Row::from_fn(|lane| (lane as u32).wrapping_sub(operand(lane))),
            Self::Down => Row::from_fn(|lane| lane as u32 + operand(lane)),
            Self::Butterfly => Row::from_fn(|lane| lane as u32 ^ operand(lane)),
            Self::Index => Row::from_fn(|lane| first(lane) | operand(lane) & !segment(lane)),
        };
        let in_range = match self {
            Self::Up => mask_where(|lane| sources[lane] as i32 >= bound(lane)),
            _ => mask_where(|lane| sources[lane] as i32 <= bound(lane)),
        };
        (sources, in_range)
    }

    /// A lane whose source does not take part gets an undefined value: here, its own.
    #[inline(always)]
    fn apply(self, lanes: u32, values: &Row, operand: &Row, clamp: &Row) -> (Row, u32) {
        let (sources, in_range) = self.sources(operand, clamp);
        let present = match lanes {
            ALL => ALL,
            _ => mask_where(|lane| lanes >> (sources[lane] % 32) & 1 != 0),
        };
        let fetched = Row::from_fn(|lane| values[sources[lane] as usize % 32]);
        (Row::select(in_range & present, &fetched, values), in_range)
    }
}

impl Fold {
    fn apply(self, a: u32, b: u32) -> u32 {
        match self {
            Self::Add => a.wrapping_add(b),
            Self::Float(extreme) => extreme.of(a, b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::Min { signed: false } => a.min(b),
            Self::Max { signed: false } => a.max(b),
            Self::Min { signed: true } => (a as i32).min(b as i32) as u32,
            Self::Max { signed: true } => (a as i32).max(b as i32) as u32,
        }
    }
}

impl Collective {
    fn at(program: &Program, pc: u32) -> &Self {
        match &program.ops[pc as usize].action {
            Action::Control(control) if let Control::Collective(found) = &**control => found,
            _ => unreachable!("lanes meet only at collectives"),
        }
    }

    /// Executes it for lanes that are all at this instruction.
    #[inline(always)]
    fn execute(&self, cx: &mut Context, lanes: u32) {
        if self.exchange == Exchange::Sync {
            return cx.observer.warp_sync(cx.warp_in_cluster, lanes);
        }
        if cx.must_follow(self.exchange, lanes) {
            cx.follow_exchange(&[(cx.pc, self, lanes)]);
        }
        let inputs = self.inputs.map(|slot| cx.regs.row(slot));
        let (result, flag) = (self.exchange).apply(lanes, inputs, cx.regs.test(self.condition));
        self.deliver(&mut cx.regs, lanes, &result, flag);
    }

    #[inline(always)]
    fn deliver(&self, regs: &mut Registers, lanes: u32, result: &Row, flag: u32) {
        if let Some(slot) = self.result {
            regs.write(slot, lanes, result);
        }
        regs.write_predicate(self.flag, lanes, flag);
    }
}

/// Lanes that wait at one instruction with one mask.
#[derive(Clone, Copy)]
struct Waiting {
    path: Path,
    exchange: Exchange,
    members: u32,
}

impl Waiting {
    fn meets(&self, other: &Self) -> bool {
        self.exchange == other.exchange && self.members == other.members
    }
}

/// The lanes of a warp that wait for others.
#[derive(Default)]
pub struct Arrivals(Vec<Waiting>);

impl Arrivals {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The lanes of `path` have reached `op`.
    #[inline(always)]
    pub fn join(&mut self, cx: &mut Context, op: &Collective, at: Path, live: u32, to: &mut Paths) {
        let mut left = at.lanes;
        while left != 0 {
            let (members, lanes) = match op.members {
                Some(slot) => cx.regs.row(slot).first_group(left),
                None => (left, left),
            };
            left &= !lanes;
            let outsiders = if op.exchange == Exchange::Sync {
                lanes & !members
            } else {
                0
            };
            to.add(at.pc + 1, outsiders);
            let lanes = lanes & !outsiders;
            if lanes == 0 {
                continue;
            }
            if members & live & !lanes == 0 {
                op.execute(cx, lanes);
                to.add(at.pc + 1, lanes);
            } else {
                self.0.push(Waiting {
                    path: Path { lanes, ..at },
                    exchange: op.exchange,
                    members,
                });
                self.settle(cx, live, to);
            }
        }
    }

    /// Executes each instruction at which all lanes have arrived.
    pub fn settle(&mut self, cx: &mut Context, live: u32, ready: &mut Paths) {
        while let Some(&party) = self.0.iter().find(|party| self.missing(party, live) == 0) {
            self.hold(cx, &party, ready);
        }
    }

    fn attending(&self, party: &Waiting) -> impl Iterator<Item = Path> {
        let parties = self.0.iter().filter(|other| other.meets(party));
        parties.map(|other| other.path)
    }

    fn missing(&self, party: &Waiting, live: u32) -> u32 {
        (self.attending(party)).fold(party.members & live, |missing, path| missing & !path.lanes)
    }

    fn hold(&mut self, cx: &mut Context, party: &Waiting, ready: &mut Paths) {
        let program = cx.launch.program;
        let (mut inputs, mut condition, mut present) = ([Row::ZERO; 3], 0, 0);
        for Path { pc, lanes } in self.attending(party) {
            let op = Collective::at(program, pc);
            for (input, slot) in inputs.iter_mut().zip(op.inputs) {
                input.assign(lanes, cx.regs.row(slot));
            }
            condition |= cx.regs.test(op.condition) & lanes;
            present |= lanes;
        }
        if party.exchange == Exchange::Sync {
            cx.observer.warp_sync(cx.warp_in_cluster, present);
        }
        if cx.must_follow(party.exchange, present) {
            let with_op = |Path { pc, lanes }| (pc, Collective::at(program, pc), lanes);
            cx.follow_exchange(&Vec::from_iter(self.attending(party).map(with_op)));
        }
        let (result, flag) = party.exchange.apply(present, inputs.each_ref(), condition);
        for Path { pc, lanes } in self.attending(party) {
            Collective::at(program, pc).deliver(&mut cx.regs, lanes, &result, flag);
            ready.add(pc + 1, lanes);
        }
        self.0.retain(|other| !other.meets(party));
    }

    /// The lanes that wait, and what for.
    pub fn describe(&self, live: u32) -> impl Iterator<Item = (Path, Wait)> {
        self.0.iter().map(move |party| {
            let wait = Wait::Collective {
                name: party.exchange.name(),
                members: party.members,
                missing: self.missing(party, live),
            };
            (party.path, wait)
        })
    }
}
