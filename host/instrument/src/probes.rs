//! Groups the sites into probes, and numbers those.
//!
//! Reads that share a base register in straight-line code, at equal distances, get one probe: one
//! bounds check and one entry. Compilers unroll most inner loops into just that.

use std::collections::BTreeMap;

use grace_analyze::{
    Method, Plan, Site, SiteId, SurveyedKernel, Sync, TracedInstruction, TracedInstructions,
    Treatment, sync,
};
use grace_device::tables::{AccessRun, Entry};
use grace_ir::{Dataflow, describe};
use grace_ptx::{Address, Base, FunctionId, Guard, Instruction, Place, Statement};
use rustc_hash::FxHashMap;

use crate::Error;
use crate::history::Histories;
use crate::uniform::{Epochs, Keeping};

/// Invariant probes remember in the bits of one register whether they have logged.
const MAX_INVARIANT: u32 = u32::BITS;

/// One check of one site, or of a run of reads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// The sites, in order of address.
    pub sites: Vec<SiteId>,
    /// Bytes from one site's address to the next one's.
    pub stride: u32,
    /// The number in its entries; `None` if it only checks bounds.
    pub(crate) number: Option<u32>,
    /// The record for an out-of-bounds access of the first site.
    pub(crate) first_record: u32,
    /// If it logs only once between barriers, its bit.
    pub(crate) once: Option<u32>,
}

impl Probe {
    /// Its accesses, given its first site.
    pub(crate) fn run(&self, site: &Site) -> AccessRun {
        AccessRun::new(self.sites.len() as u32, site.size, self.stride)
    }
}

/// The classes of probes, in the order that the runtime expects their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    ByteStore,
    HalfStore,
    WordStore,
    Atomic,
    Read,
}

impl Class {
    pub fn of(site: &Site) -> Self {
        match (site.writes, site.atomic, site.size) {
            (false, ..) => Self::Read,
            (true, true, _) => Self::Atomic,
            (true, false, 1) => Self::ByteStore,
            (true, false, 2) => Self::HalfStore,
            (true, false, _) => Self::WordStore,
        }
    }

    /// Whether its entries hold the values that are stored.
    pub fn stores(self) -> bool {
        self < Self::Atomic
    }

    /// How many entries an access of this site has.
    pub fn rows(site: &Site) -> u32 {
        match Self::of(site) {
            Self::WordStore => site.size / 4,
            _ => 1,
        }
    }
}

/// All the probes of a kernel.
pub(crate) struct Probes<'s> {
    /// What a traced kernel records; it then has no probes. Otherwise, the barriers in doubt.
    pub traced: &'s TracedInstructions,
    pub traces: bool,
    /// How many sites the probes have.
    records: u32,
    probes: Vec<Probe>,
    /// Each probe, by the place of the site that runs first.
    by_place: FxHashMap<Place, usize>,
    /// The class of each probe that logs, in order of number.
    classes: Vec<Class>,
    pub lockstep: bool,
    /// Whether all threads are proved to pass the same barriers.
    pub has_uniform_barriers: bool,
    /// The plan for closing epochs the quick way, if the kernel allows that.
    pub epochs: Option<Epochs>,
    /// The plan for keeping a trace as histories, if the kernel allows that.
    pub histories: Option<Histories>,
}

impl<'s> Probes<'s> {
    pub fn choose(
        kernel: &SurveyedKernel<'_>,
        plan: &Plan,
        method: &'s Method,
        lockstep: bool,
    ) -> Result<Self, Error> {
        let (traced, traces) = (&method.traced, method.traces);
        let mut probes = Vec::new();
        for &function in kernel.functions.iter().filter(|_| !traces) {
            Grouper {
                kernel,
                plan,
                open: BTreeMap::new(),
                probes: &mut probes,
            }
            .scan(function);
        }
        probes.sort_by_key(|probe| {
            (
                Class::of(&kernel.sites[probe.sites[0].index()]),
                probe.sites[0],
            )
        });

        let (mut classes, mut by_place) = (Vec::new(), FxHashMap::default());
        let (mut records, mut invariant) = (0, 0);
        for (index, probe) in probes.iter_mut().enumerate() {
            let first = probe.sites.iter().min().unwrap_or(&probe.sites[0]).index();
            by_place.insert(kernel.sites[first].place, index);
            probe.first_record = records;
            records += probe.sites.len() as u32;
            let decision = &plan.decisions[first];
            if decision.treatment == Treatment::Logged {
                classes.push(Class::of(&kernel.sites[first]));
                probe.number = Some(classes.len() as u32);
                // In lock-step it matters with which lanes each execution runs.
                if decision.invariant && !lockstep && invariant < MAX_INVARIANT {
                    probe.once = Some(1 << invariant);
                    invariant += 1;
                }
            }
        }
        if classes.len() >= Entry::PROBES as usize {
            return Err(Error::TooManyProbes(classes.len()));
        }
        Ok(Self {
            traced,
            traces,
            records,
            probes,
            by_place,
            classes,
            lockstep,
            has_uniform_barriers: false,
            epochs: None,
            histories: None,
        })
    }

    pub fn all(&self) -> &[Probe] {
        &self.probes
    }

    /// The probe that goes before the statement at `place`.
    pub fn at(&self, place: Place) -> Option<&Probe> {
        self.by_place.get(&place).map(|&index| &self.probes[index])
    }

    pub fn logged(&self) -> impl Iterator<Item = &Probe> {
        self.probes.iter().filter(|probe| probe.number.is_some())
    }

    /// Whether the kernel is left as it is.
    pub fn is_empty(&self) -> bool {
        self.probes.is_empty() && self.traced.all.is_empty()
    }

    /// Whether the statement at `place` gets code of its own.
    pub fn is_at(&self, place: Place) -> bool {
        self.at(place).is_some() || self.traced.at(place).is_some()
    }

    /// Whether blocks have tables and a board, which bounds checks alone do not need.
    pub fn has_tables(&self) -> bool {
        self.traces || !self.classes.is_empty() || self.compares_barriers()
    }

    /// Whether those are in a slot.
    pub fn has_slots(&self) -> bool {
        self.has_tables() && self.epochs.is_none()
    }

    pub fn compares_barriers(&self) -> bool {
        let is_for_block = |traced: &TracedInstruction| !traced.event.is_warp_sync();
        !self.traces && !self.has_uniform_barriers && self.traced.all.iter().any(is_for_block)
    }

    pub fn logs_warp_barriers(&self) -> bool {
        !self.classes.is_empty() && !self.lockstep
    }

    /// The record after those of the sites. From here each barrier in doubt has two.
    pub fn first_misuse_record(&self) -> u32 {
        self.records
    }

    pub fn records(&self) -> usize {
        self.records as usize
            + if self.traces {
                0
            } else {
                2 * self.traced.all.len()
            }
    }

    /// The number that the first probe of `class` has, or would have.
    pub fn first_number(&self, class: Class) -> u32 {
        1 + self.classes.partition_point(|&earlier| earlier < class) as u32
    }

    pub fn by_number(&self) -> Vec<Probe> {
        std::iter::once(Probe::default())
            .chain(self.logged().cloned())
            .collect()
    }

    /// How many entries the instruction at `place` may append.
    pub fn rows(
        &self,
        kernel: &SurveyedKernel<'_>,
        place: Place,
        instruction: &Instruction,
    ) -> u32 {
        if self.traces {
            return self
                .traced
                .at(place)
                .map_or(0, |(number, traced)| match &self.histories {
                    Some(histories) => histories.layouts[number as usize].value_words(),
                    None => 1 + traced.captures.len() as u32,
                });
        }
        let is_in_column = |epochs: &Epochs| {
            place.function == kernel.entry
                && epochs.keeping.get(&place.statement) == Some(&Keeping::Column)
        };
        if !self.epochs.as_ref().is_none_or(is_in_column) {
            return 0;
        }
        let Some(probe) = self.at(place).filter(|probe| probe.number.is_some()) else {
            let is_warp_sync = matches!(sync(instruction, &kernel.shape), Some(Sync::Warp { .. }));
            return u32::from(is_warp_sync && self.logs_warp_barriers());
        };
        let site = &kernel.sites[probe.sites[0].index()];
        Class::rows(site) + u32::from(self.lockstep && site.writes)
    }
}

/// What reads must have in common to share a probe.
#[derive(PartialEq)]
struct RunKey<'m> {
    base: &'m Base,
    guard: Option<Guard>,
    size: u32,
    generic: bool,
    symbol: Option<usize>,
    treatment: Treatment,
    invariant: bool,
}

/// Reads that could share probes so far, each with its offset.
struct ReadGroup<'m> {
    key: RunKey<'m>,
    reads: Vec<(i64, SiteId)>,
}

struct Grouper<'a, 'm> {
    kernel: &'a SurveyedKernel<'m>,
    plan: &'a Plan,
    /// The groups that can still grow, by their first site.
    open: BTreeMap<SiteId, ReadGroup<'m>>,
    probes: &'a mut Vec<Probe>,
}

impl<'m> Grouper<'_, 'm> {
    /// More open groups than this are closed, to keep the scan linear.
    const MAX_OPEN: usize = 64;

    fn scan(&mut self, function: FunctionId) {
        for (statement, item) in (0..).zip(&self.kernel.module.function(function).body) {
            match item {
                Statement::Label(_) => self.close(|_| true),
                Statement::Instruction(instruction) => {
                    if let Some(id) = self.kernel.site_at(Place {
                        function,
                        statement,
                    }) {
                        self.add(id, instruction);
                    }
                    if describe(instruction).ends_run() || self.open.len() > Self::MAX_OPEN {
                        self.close(|_| true);
                    }
                    instruction.visit_written(&mut |reg| {
                        self.close(|k| {
                            *k.base == Base::Reg(reg) || k.guard.is_some_and(|g| g.reg == reg)
                        });
                    });
                }
                _ => {}
            }
        }
        self.close(|_| true);
    }

    fn add(&mut self, id: SiteId, instruction: &'m Instruction) {
        let (site, decision) = (
            &self.kernel.sites[id.index()],
            &self.plan.decisions[id.index()],
        );
        let Some(Address { base, offset }) = instruction.address() else {
            return;
        };
        if decision.treatment == Treatment::Pruned {
            return;
        }
        if site.writes || site.atomic {
            return self.probes.push(Probe {
                sites: vec![id],
                ..Probe::default()
            });
        }
        let key = RunKey {
            base,
            guard: instruction.guard,
            size: site.size,
            generic: site.generic,
            symbol: site.symbol,
            treatment: decision.treatment,
            invariant: decision.invariant,
        };
        match self.open.values_mut().find(|group| group.key == key) {
            Some(group) => group.reads.push((*offset, id)),
            None => drop(self.open.insert(
                id,
                ReadGroup {
                    key,
                    reads: vec![(*offset, id)],
                },
            )),
        }
    }

    fn close(&mut self, ends: impl Fn(&RunKey<'m>) -> bool) {
        for (first, mut group) in self.open.extract_if(.., |_, group| ends(&group.key)) {
            group.reads.sort_unstable();
            let mut rest = group.reads.as_slice();
            while !rest.is_empty() {
                let (count, stride) = longest_run(rest, &self.kernel.sites[first.index()]);
                let sites = rest[..count].iter().map(|&(_, id)| id).collect();
                self.probes.push(Probe {
                    sites,
                    stride,
                    ..Probe::default()
                });
                rest = &rest[count..];
            }
        }
    }
}

/// The length and stride of the run that starts `reads`. A run is aligned and fits in its bounds.
fn longest_run(reads: &[(i64, SiteId)], site: &Site) -> (usize, u32) {
    let room = site
        .bounds
        .end
        .saturating_sub(site.bounds.start.next_multiple_of(site.size));
    let gap = |pair: &[(i64, SiteId)]| pair[1].0.abs_diff(pair[0].0);
    let stride = reads
        .get(..2)
        .and_then(|pair| u32::try_from(gap(pair)).ok());
    let Some(stride) = stride.filter(|stride| stride % site.size == 0) else {
        return (1, 0);
    };
    let steps = reads
        .windows(2)
        .take_while(|pair| gap(pair) == u64::from(stride))
        .count();
    let fitting = room
        .saturating_sub(site.size)
        .checked_div(stride)
        .unwrap_or(u32::MAX);
    match steps.min(fitting.min(AccessRun::MAX_COUNT - 1) as usize) {
        0 => (1, 0),
        steps => (steps + 1, stride),
    }
}
