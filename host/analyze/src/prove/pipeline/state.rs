//! A cluster between two steps of the run.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use grace_ir::MapField;
use grace_ptx::WARP_SIZE;
use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{Code, Position};
use super::numbers::{Evaluator, Knowledge, Linear, Memo, Question, Sums, Value};
use crate::Query;
use crate::prove::program::Slot;

pub const LANES: usize = WARP_SIZE as usize;
/// How many results of one operation are remembered round a loop, for warps that lag behind.
const MEMOS_PER_PLACE: usize = 2;

/// The lanes of a mask, lowest first.
pub fn each_lane(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lane)
    })
}

/// Something for each lane of a warp.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Row<T = Value> {
    /// All have this.
    Same(T),
    /// By lane.
    Each(Rc<[T; LANES]>),
}

impl Row {
    pub(super) const UNKNOWN: Self = Self::Same(Value::UNKNOWN);

    /// The same, but what depends on the answer to a peek is unknown.
    pub(super) fn without_peeks(&self, lanes: u32) -> Self {
        self.zip(self, lanes, |value, _| {
            value.outcomes().map_or(value, |_| Value::UNKNOWN)
        })
    }
}

impl<T: Copy + PartialEq> Row<T> {
    /// What one lane has.
    pub fn get(&self, lane: usize) -> T {
        match self {
            Self::Same(value) => *value,
            Self::Each(values) => values[lane],
        }
    }

    /// A row for some lanes, of which there is at least one. The others get the first one's value.
    pub(super) fn try_new<E>(
        lanes: u32,
        mut of: impl FnMut(usize) -> Result<T, E>,
    ) -> Result<Self, E> {
        let first = of(lanes.trailing_zeros() as usize)?;
        let (mut values, mut are_same) = ([first; LANES], true);
        for lane in each_lane(lanes & (lanes - 1)) {
            values[lane] = of(lane)?;
            are_same &= values[lane] == first;
        }
        Ok(if are_same {
            Self::Same(first)
        } else {
            Self::Each(Rc::new(values))
        })
    }

    pub(super) fn new(lanes: u32, mut of: impl FnMut(usize) -> T) -> Self {
        let Ok(row) = Self::try_new(lanes, |lane| Ok::<_, std::convert::Infallible>(of(lane)));
        row
    }

    pub(super) fn try_map<U: Copy + PartialEq, E>(
        &self,
        lanes: u32,
        mut map: impl FnMut(T) -> Result<U, E>,
    ) -> Result<Row<U>, E> {
        match self {
            Self::Same(value) => map(*value).map(Row::Same),
            Self::Each(values) => Row::try_new(lanes, |lane| map(values[lane])),
        }
    }

    /// The lanes whose value passes a test.
    pub(super) fn lanes_where(&self, lanes: u32, test: impl Fn(T) -> bool) -> u32 {
        match self {
            Self::Same(value) => lanes * u32::from(test(*value)),
            Self::Each(values) => each_lane(lanes).fold(0, |found, lane| {
                found | u32::from(test(values[lane])) << lane
            }),
        }
    }

    /// The value that these lanes all have.
    pub(super) fn common(&self, lanes: u32) -> Option<T> {
        let first = self.get(lanes.trailing_zeros() as usize);
        (self.lanes_where(lanes, |value| value == first) == lanes).then_some(first)
    }

    fn zip(&self, other: &Self, lanes: u32, mut both: impl FnMut(T, T) -> T) -> Self {
        match (self, other) {
            (Self::Same(a), Self::Same(b)) => Self::Same(both(*a, *b)),
            _ => Self::new(lanes, |lane| both(self.get(lane), other.get(lane))),
        }
    }
}

/// What holds some lanes, once they have executed an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Free,
    /// The other lanes of this mask.
    InWarp(u32),
    /// One of the block's barriers, until the rest of their warp has come, or with `is_counted`
    /// until it completes. A reduction leaves its result in a register.
    AtBarrier {
        id: u32,
        count: u32,
        waits: bool,
        is_counted: bool,
        result: Option<Slot>,
    },
    InCluster,
    /// The other warps of their warpgroup, whose products they wait for too.
    InWarpgroup,
}

/// Lanes of one warp that are at the same place.
#[derive(Clone, Debug)]
pub struct Path {
    pub lanes: u32,
    pub at: Position,
    pub status: Status,
    /// What their next operation cannot do without.
    pub question: Option<Rc<Question>>,
    pub registers: Vec<Row>,
    /// Local memory, by address and width. What is missing is unknown.
    pub locals: BTreeMap<(u32, u8), Row>,
}

impl Path {
    /// Takes in other lanes that are at the same place.
    pub fn absorb(&mut self, other: &Self, code: &Code) {
        let (ours, all) = (self.lanes, self.lanes | other.lanes);
        let merge = |a: &mut Row, b: &Row| {
            if a != b {
                *a = Row::new(all, |lane| {
                    if ours >> lane & 1 == 1 { &*a } else { b }.get(lane)
                });
            }
        };
        for slot in code.live_at(self.at).iter() {
            merge(
                &mut self.registers[slot.index()],
                &other.registers[slot.index()],
            );
        }
        for key in other.locals.keys() {
            self.locals.entry(*key).or_insert(Row::UNKNOWN);
        }
        for (key, row) in &mut self.locals {
            merge(row, other.locals.get(key).unwrap_or(&Row::UNKNOWN));
        }
        (self.lanes, self.question) = (all, None);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Warp {
    /// In order of place. Lanes that have exited are in none.
    pub paths: Vec<Path>,
    pub live: u32,
    /// The lanes that have arrived at the cluster's barrier in its current phase.
    pub arrived: u32,
    /// The lanes that have arrived there, and not yet waited.
    pub must_wait: u32,
    /// Its latest, as long as its result can be of use.
    pub peek: Option<Peek>,
    /// If peeks are taken to fail: for each mbarrier of its block, the lanes that have waited for the
    /// latest phase, and those that have for the one before.
    pub has_seen: BTreeMap<Location, [u32; 2]>,
}

/// A test of an mbarrier after which lanes go on with other work, whatever its answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Peek {
    /// The number of its traced instruction.
    pub test: u32,
    pub mbarrier: Location,
    pub parity: u64,
    pub lanes: u32,
    /// Those of them that have yet to wait for that phase.
    pub pending: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mbarrier {
    pub count: i64,
    pub pending: i64,
    pub bytes: i64,
    /// That of the current phase.
    pub parity: bool,
}

/// A `tensormap.replace` that matters to the box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Replacement {
    /// What is replaced.
    pub field: MapField,
    /// Along which dimension, or 0.
    pub dimension: u32,
    /// By what.
    pub value: u32,
}

/// A tensor map that is being made in shared memory.
#[derive(Clone, Debug, Default)]
pub struct MapDraft {
    /// The box of the argument that it is a copy of, until a field of the box is replaced.
    pub copied: Option<u64>,
    pub replacements: Vec<Replacement>,
}

/// A place in the cluster's shared memory, as a rank and an offset.
pub type Location = (u32, u32);

/// A value that is not in a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    ClusterIndex(usize),
    GridSize(usize),
    Argument(Query),
    Variable(u32),
    /// The contents of so many bits of shared memory.
    Shared(Location, u8),
    /// Where among the arguments so many bits of shared memory were copied from: the parameter's
    /// index, and below that 32 bits of offset.
    Copied(Location, u8),
    /// The sum that the latest question at this place was about. It is kept so that the answer is
    /// still known once the loop has been summarised.
    Asked(Position),
    /// How many events there have been.
    Events,
}

impl Name {
    pub fn bits(self) -> u8 {
        match self {
            Self::Shared(_, bits) => bits,
            _ => 64,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct State {
    /// Numbered across the cluster.
    pub warps: Vec<Warp>,
    pub mbarriers: BTreeMap<Location, Mbarrier>,
    /// By rank and id: how many warps have arrived, and the count of threads that they gave.
    pub barriers: BTreeMap<(u32, u32), (u32, u32)>,
    /// The tensor maps that are being made in shared memory.
    pub drafts: BTreeMap<Location, MapDraft>,
    /// The addresses that such maps have been copied to, each with its box.
    pub published: Vec<(Value, u64)>,
    /// To forget one of these loses only precision.
    pub values: BTreeMap<Name, Value>,
    pub known: Knowledge,
}

impl State {
    /// See [`Name::Events`].
    pub fn events(&self, sums: &Sums) -> Option<Linear> {
        sums.linear(*self.values.get(&Name::Events)?, 64)
    }

    /// Drops what cannot matter any more, so that it does not tell two states apart.
    pub fn tidy(&mut self, code: &Code, sums: &mut Sums) {
        let mut counts = FxHashMap::<Position, usize>::default();
        self.known.memos.reverse();
        self.known.memos.retain(|memo| {
            let count = counts.entry(memo.at).or_default();
            *count += 1;
            *count <= MEMOS_PER_PLACE
        });
        self.known.memos.reverse();
        for path in self.warps.iter_mut().flat_map(|warp| &mut warp.paths) {
            let live = code.live_at(path.at);
            for (slot, row) in (0..).map(Slot).zip(&mut path.registers) {
                if live.binary_search(&slot).is_err() {
                    *row = Row::UNKNOWN;
                }
            }
            path.question = None;
        }
        let (mut known, mut symbols) = (self.known.clone(), FxHashSet::default());
        let evaluator = Evaluator {
            sums,
            known: &mut known,
            at: (0, 0),
            is_exact: false,
            follows_quotients: false,
        };
        let (settled, _) = self.zip(self, code, |value, _, bits| {
            // Only a point of the register's own range is the very number, and not just congruent.
            let settled = evaluator.settle(value, bits);
            let sum = evaluator.sums.linear(value, bits);
            let point = sum.and_then(|sum| evaluator.known.facts.bounds(&sum).point());
            let is_exact = point.map(Linear::number) == evaluator.sums.linear(settled, bits);
            let value = if is_exact || bits < 64 {
                settled
            } else {
                value
            };
            symbols.extend(evaluator.sums.symbols_of(value));
            value
        });
        *self = settled;
        known.facts.keep(|symbol| symbols.contains(&symbol));
        self.known.facts = known.facts;
    }

    /// A digest of all that two states must share for one to stand for the other.
    pub fn outline(&self, code: &Code, context: u64) -> u128 {
        let mut hashers = [0_u8, 1].map(|seed| {
            let mut hasher = DefaultHasher::new();
            (seed, context).hash(&mut hasher);
            hasher
        });
        for hasher in &mut hashers {
            for warp in &self.warps {
                (warp.live, warp.arrived, warp.must_wait, warp.paths.len()).hash(hasher);
                (warp.peek, &warp.has_seen).hash(hasher);
                for path in &warp.paths {
                    (path.lanes, path.at, path.status).hash(hasher);
                    // No sum lies between true and false.
                    for slot in code
                        .live_at(path.at)
                        .iter()
                        .filter(|s| code.widths[s.index()] == 1)
                    {
                        let is =
                            |n| path.registers[slot.index()].lanes_where(path.lanes, |v| v == n);
                        [Value::of(0), Value::of(1)].map(is).hash(hasher);
                    }
                }
            }
            (&self.mbarriers, &self.barriers).hash(hasher);
            for (
                at,
                MapDraft {
                    copied,
                    replacements,
                },
            ) in &self.drafts
            {
                (at, copied, replacements.len()).hash(hasher);
                (replacements.iter())
                    .for_each(|r| (r.field as u8, r.dimension, r.value).hash(hasher));
            }
            self.published.len().hash(hasher);
            self.published
                .iter()
                .for_each(|(_, shape)| shape.hash(hasher));
        }
        let [high, low] = hashers.map(|hasher| u128::from(hasher.finish()));
        high << 64 | low
    }

    /// Combines each value with its counterpart in a state of the same outline. `both` is given
    /// their width, and only values that are known. The result has no facts.
    ///
    /// Also tells whether this state has a value for which the other has no counterpart.
    pub fn zip(
        &self,
        other: &Self,
        code: &Code,
        mut both: impl FnMut(Value, Value, u8) -> Value,
    ) -> (Self, bool) {
        let (mut is_unmatched, mut is_lost) = (false, false);
        let mut both = |a: Value, b: Value, bits| {
            if a.is_known() && b.is_known() {
                return both(a, b, bits);
            }
            is_unmatched |= a != b && a != Value::UNKNOWN;
            if a == b { a } else { Value::UNKNOWN }
        };
        let mut result = Self {
            known: Knowledge::new(self.known.facts.budget.clone()),
            ..self.clone()
        };
        let paths = result.warps.iter_mut().flat_map(|warp| &mut warp.paths);
        for (ours, theirs) in paths.zip(other.warps.iter().flat_map(|warp| &warp.paths)) {
            let lanes = ours.lanes;
            for slot in code.live_at(ours.at).iter().map(|slot| slot.index()) {
                let (row, bits) = (&mut ours.registers[slot], code.widths[slot]);
                *row = row.zip(&theirs.registers[slot], lanes, |a, b| both(a, b, bits));
            }
            for (key @ &(_, bits), row) in &mut ours.locals {
                let counterpart = theirs.locals.get(key).unwrap_or(&Row::UNKNOWN);
                *row = row.zip(counterpart, lanes, |a, b| both(a, b, bits));
            }
        }
        for (ours, theirs) in result.published.iter_mut().zip(&other.published) {
            ours.0 = both(ours.0, theirs.0, 64);
        }
        result.values.retain(|name, value| {
            let counterpart = other.values.get(name).copied().unwrap_or(Value::UNKNOWN);
            *value = both(*value, counterpart, name.bits());
            *value != Value::UNKNOWN
        });
        let mut unpaired: Vec<&Memo> = other.known.memos.iter().collect();
        for ours in self.known.memos.iter().rev() {
            let is_alike =
                |theirs: &&Memo| (theirs.at, theirs.function) == (ours.at, ours.function);
            let Some(theirs) = unpaired
                .iter()
                .rposition(is_alike)
                .map(|at| unpaired.remove(at))
            else {
                is_lost = true;
                continue;
            };
            let arguments = ours.arguments.iter().zip(&theirs.arguments);
            result.known.memos.push(Memo {
                arguments: arguments.map(|(a, b)| (both(a.0, b.0, a.1), a.1)).collect(),
                result: both(ours.result, theirs.result, 64),
                ..*ours
            });
        }
        result.known.memos.reverse();
        (result, is_unmatched || is_lost)
    }
}
