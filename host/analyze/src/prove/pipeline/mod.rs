//! Finds every sequence of events that a pipeline can have, so that the checker can judge them
//! before the launch.
//!
//! [`code`] cuts the kernel down to what decides its events. [`run`] executes that for one cluster,
//! with real thread numbers and in one schedule. The cluster's index and what it loads are symbols
//! of [`numbers`], and [`explore`] follows each way that a comparison of those can go. A loop ends
//! once [`summary`] shows that its state repeats, and one whose end is known is leapt over.
//!
//! Invariant: whatever the block and the contents of memory, a cluster's events in that schedule
//! are those of a path of the graph. If the checker finds every path well-synchronised, all other
//! schedules pair the barriers alike, and so have the same order between accesses.

mod budget;
mod code;
mod explore;
mod guards;
mod numbers;
mod record;
mod run;
mod state;
mod summary;

use std::collections::BTreeSet;

use grace_ir::{Event, Length, Receivers};
use grace_ptx::Place;
use rustc_hash::FxHashMap;

use crate::{Inputs, Moment, SiteId, SurveyedKernel, TracedInstruction, TracedInstructions};
use budget::Budget;
pub use budget::MustStop;
use code::{Agreement, Code};
use explore::Explorer;
pub use guards::{Expected, Guard, Guards};
pub use record::{Edge, Record, RoundId, WarpEvent};
use run::Machine;
pub use state::{Replacement, Row};

/// The most steps of either kind in one proof. That takes seconds.
const MAX_WORK: u64 = 40_000_000;
/// What an optional attempt may take, however little the proof did.
const SPARE_WORK: u64 = 20_000;

/// What stands in the way of a proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    /// As a clause for the user.
    pub what: String,
    /// The instruction concerned, if there is one.
    pub at: Option<Place>,
    /// Whether it is that some path hangs or faults at a barrier.
    pub may_stall: bool,
}

impl Doubt {
    /// A doubt about the instruction `at`, or about the whole kernel.
    pub fn new(what: impl Into<String>, at: Option<Place>) -> Self {
        let what = what.into();
        Self {
            what,
            at,
            may_stall: false,
        }
    }

    /// One that [`may_stall`](Self::may_stall).
    pub fn stall(what: &str, at: Option<Place>) -> Self {
        Self {
            may_stall: true,
            ..Self::new(what, at)
        }
    }
}

/// A peek is a test of an mbarrier after which a thread goes on with other work, and later waits for
/// the same phase unless the test has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peeks {
    /// Every test must be a wait, which is quicker to follow.
    Refuse,
    /// They fail, which leaves the least order. That speaks for the errors of every schedule.
    Fail,
    /// They succeed, which leaves the most. It proves nothing, but its notes are in every schedule.
    Succeed,
}

/// How one exploration goes.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    /// The indices of the clusters to explore, one after another. `None` stands for all along its axis.
    pub clusters: &'a [[Option<u32>; 3]],
    /// What it makes of a test of an mbarrier that is not a wait.
    pub peeks: Peeks,
    /// How many of the latest turns two states must share to be summarised together. With `None`,
    /// no loop is summarised.
    pub context: Option<usize>,
    /// If not, the quotient of a symbol is unknown, unless the facts make it a number.
    pub follows_quotients: bool,
    /// The loads that are taken to give a value in [`Guard::RANGE`]. The run must then check that.
    pub guarded: &'a BTreeSet<Guard>,
    /// Whether loads give what memory holds before the launch, which the run must then check. Each
    /// cluster must have just one path.
    pub foresees_loads: bool,
    /// Whether it would only improve on a proof, and so may take little more work than that did.
    pub is_optional: bool,
}

/// What one exploration gave.
pub struct Explored {
    /// The edges from each node. Every run of a cluster follows a path from node 0.
    pub graph: Result<Vec<Vec<Edge>>, Doubt>,
    /// Whether it may have paths that no run takes, because loops were summarised.
    pub has_summarised: bool,
    /// Whether it has left a quotient unknown that it could have followed.
    pub has_dropped_quotients: bool,
}

/// The box of a tensor map that a kernel makes by these replacements, if they leave nothing open.
pub type BoxOf<'a> = &'a dyn Fn(&[Replacement]) -> Option<u64>;

/// A kernel that is ready to be explored.
pub struct Pipeline<'a> {
    kernel: &'a SurveyedKernel<'a>,
    traced: &'a TracedInstructions,
    inputs: &'a Inputs<'a>,
    box_of: BoxOf<'a>,
    must_stop: MustStop,
    code: Code,
    /// The events that its graphs are made of.
    pub record: Record,
    /// The steps that the attempts which were not optional have taken.
    pub work: u64,
}

impl TracedInstructions {
    /// Whether one of them copies a tensor map from shared to global memory.
    fn publish_maps(&self) -> bool {
        (self.all.iter()).any(|traced| matches!(traced.event, Event::PublishMap { .. }))
    }

    /// The same instructions, as a [`Pipeline`] takes them: flags order nothing. That can only
    /// add races, since no two plain loads of global memory are taken to agree in a kernel with flags.
    pub fn without_flags(&self) -> Self {
        let mut all = self.all.clone();
        for traced in all
            .iter_mut()
            .filter(|traced| traced.moment == Moment::Together)
        {
            traced.moment = Moment::Whenever;
            if traced.site.is_none() {
                (traced.event, traced.captures) = (Event::Use, Vec::new());
            }
        }
        Self { all }
    }
}

impl<'a> Pipeline<'a> {
    /// Slices a kernel. `traced` must have every site, and be [`TracedInstructions::without_flags`].
    pub fn new(
        kernel: &'a SurveyedKernel<'a>,
        traced: &'a TracedInstructions,
        inputs: &'a Inputs<'a>,
        box_of: BoxOf<'a>,
        must_stop: MustStop,
    ) -> Result<Self, Doubt> {
        for traced in &traced.all {
            let is_followed = match traced.event {
                Event::Tcgen05(_) => false,
                Event::Bulk(bulk) => {
                    bulk.receivers == Receivers::Named
                        && !matches!(bulk.length, Length::FourRows(_))
                }
                _ => true,
            };
            if let Some(instruction) = kernel
                .module
                .instruction(traced.place)
                .filter(|_| !is_followed)
            {
                let what = format!("proofs do not follow `{}`", instruction.opcode);
                return Err(Doubt::new(what, Some(traced.place)));
            }
        }
        Ok(Self {
            code: Code::new(kernel, traced, true)?,
            record: Record::default(),
            work: 0,
            kernel,
            traced,
            inputs,
            box_of,
            must_stop,
        })
    }

    /// Gives up if the user's time has run out, or they have interrupted the run.
    pub fn check_time(&self) -> Result<(), Doubt> {
        budget::check_time(&self.must_stop)
    }

    /// Whether the stores that a site makes to one address are sure to have one value, in each warp
    /// or else in each block. That holds for the events that have been found so far.
    pub fn stores_agree(&self, site: SiteId, between_warps: bool) -> bool {
        let bits = match self.code.agreements.get(&site) {
            Some(Agreement::Block) => return true,
            Some(&Agreement::Lanes(bits)) if !between_warps => bits as usize,
            Some(Agreement::Lanes(_)) | None => return false,
        };
        let Some((
            number,
            &TracedInstruction {
                event: Event::Access { address, .. },
                ..
            },
        )) = self.traced.at(self.kernel.sites[site.index()].place)
        else {
            return false;
        };
        let mut classes = FxHashMap::default();
        self.record.all_of(number).all(|event| {
            state::each_lane(event.lanes).all(|lane| {
                let place = (event.warp, event.words[..][address].get(lane));
                *classes.entry(place).or_insert(lane & !bits) == lane & !bits
            })
        })
    }

    /// The loads whose range a run could check.
    pub fn guards(&self) -> BTreeSet<Guard> {
        let ops = self.code.blocks.iter().flat_map(|block| &block.ops);
        ops.filter_map(|op| op.guard).collect()
    }

    /// Whether an attempt could [foresee](Attempt::foresees_loads) some load.
    pub fn can_foresee_loads(&self) -> bool {
        let mut ops = self.code.blocks.iter().flat_map(|block| &block.ops);
        ops.any(|op| op.is_exact && op.foreseeable.is_some())
    }

    /// Makes later attempts work out whether each access is made, instead of taking it to be.
    pub fn decide_every_access(&mut self) -> Result<(), Doubt> {
        self.code = Code::new(self.kernel, self.traced, false)?;
        Ok(())
    }

    /// Forgets the attempts so far, and gives their record and their work.
    pub fn start_afresh(&mut self) -> (Record, u64) {
        (
            std::mem::take(&mut self.record),
            std::mem::take(&mut self.work),
        )
    }

    /// Finds the paths of a cluster. The attempts that are not optional share one budget of work.
    pub fn explore(&mut self, attempt: Attempt<'_>) -> Explored {
        let limit = match attempt.is_optional {
            true => 2 * self.work + SPARE_WORK,
            false => MAX_WORK.saturating_sub(self.work),
        };
        let budget = Budget::new(limit, self.must_stop.clone());
        let record = std::mem::take(&mut self.record);
        let mut explorer = Explorer::new(Machine::new(self, record, attempt, budget), attempt);
        let (graph, has_summarised) = (explorer.explore(), explorer.has_summarised);
        let Machine {
            mut record,
            budget,
            sums,
            ..
        } = explorer.into_machine();
        record.end_round();
        self.record = record;
        self.work += budget.spent() * u64::from(!attempt.is_optional);
        Explored {
            // Any other doubt may then come only from the work that was cut short.
            graph: budget.check().and(graph),
            has_summarised,
            has_dropped_quotients: sums.has_dropped_quotients,
        }
    }
}
