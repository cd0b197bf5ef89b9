//! One finding for each kind of race, variable and pair of call paths.

use std::collections::{BTreeMap, BTreeSet};

use grace_analyze::SiteId;
use grace_check::{Race, Races, Witness};
use grace_report::{
    Access, Epoch, EpochSite, Finding, FindingIndex, Kind, Op, Scope, Severity, Touch,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Builder, frame_lines};
use crate::places::Source;

/// How many races of a launch get a picture. Each takes up to 200 kB.
const MAX_PICTURES: usize = 32;

impl Builder<'_> {
    /// The offset in its own block of a byte of the cluster's shared memory.
    fn in_block(&self, offset: u32) -> u32 {
        offset % grace_check::bytes_per_rank(self.subject.survey.layout.size)
    }

    /// The two sides of a race: a write first, and then the earlier line.
    fn sides(&self, race: &Race) -> [Access; 2] {
        let mut sides = race.accesses.map(|witness| {
            let (block, thread) = self.clusters.locate(race.block, witness.thread);
            self.access(
                SiteId(witness.site),
                block,
                thread,
                self.in_block(witness.offset),
            )
        });
        let rank = |access: &Access| (access.op != Op::Write, frame_lines(access));
        if rank(&sides[1]) < rank(&sides[0]) {
            sides.swap(0, 1);
        }
        sides
    }

    pub(super) fn races(&mut self, races: &Races) {
        let (mut findings, groups) = self.group(races);
        if let Some(ordering) = self.subject.unfollowed_ordering() {
            let at = Source::at(self.subject, ordering.place).at;
            let reasons = findings.iter().map(|finding| {
                let [one, two] = [0, 1].map(|side| finding.shown(&finding.accesses[side]));
                let (first, second) = (one.min(two), one.max(two));
                format!(
                    "no barrier orders the accesses at lines {} and {} of {}; {} with an atomic in global \
                     memory may, and only a traced run can tell",
                    first.line, second.line, first.file, ordering.what
                )
            });
            let reasons: BTreeSet<String> = reasons.collect();
            let gaps = reasons
                .into_iter()
                .map(|reason| self.subject.unchecked(reason, Some(at.clone())));
            return self.unchecked.extend(gaps);
        }
        for (finding, alike) in std::iter::zip(&mut findings, &groups) {
            self.describe(finding, alike);
        }
        let mut order: Vec<usize> = (0..findings.len()).collect();
        order.sort_by_key(|&index| rank(&findings[index]));
        for &index in order.iter().take(MAX_PICTURES) {
            findings[index].epoch = self.epoch(&findings[index], &groups[index], races);
        }
        findings.sort_by(|one, two| rank(one).cmp(&rank(two)));
        // Races may be very many, so the other findings move to their list.
        findings.splice(..0, std::mem::take(&mut self.findings));
        self.findings = findings;
    }

    /// The distinct findings that `races` make, with only a witness, and the races of each.
    fn group(&self, races: &Races) -> (Vec<Finding>, Vec<Vec<Race>>) {
        let (mut findings, mut groups) = (Vec::new(), Vec::<Vec<Race>>::new());
        let (classes, mut index) = (self.site_classes(), FindingIndex::default());
        let mut by_classes = FxHashMap::default();
        for race in races.sorted() {
            let key = (
                race.accesses.map(|side| classes[side.site as usize]),
                race.variable,
            );
            let position = *by_classes.entry(key).or_insert_with(|| {
                let sides = self.sides(&race);
                let kind = match sides[1].op {
                    Op::Write => Kind::WriteWrite,
                    _ => Kind::ReadWrite,
                };
                let (finding, next) = (self.finding(kind, sides.into(), None), findings.len());
                index
                    .find_or_note(&findings, &finding, next)
                    .unwrap_or_else(|| {
                        findings.push(finding);
                        groups.push(Vec::with_capacity(1));
                        next
                    })
            });
            groups[position].push(race);
        }
        (findings, groups)
    }

    /// For each site, the first that reports cannot tell from it, as the copies of an unrolled loop.
    fn site_classes(&self) -> Vec<u32> {
        let (subject, mut firsts) = (self.subject, FxHashMap::default());
        let classes = (0..).zip(&self.subject.survey.sites).map(|(id, site)| {
            let Source { at, stack, .. } = Source::at(subject, site.place);
            *firsts
                .entry((at, stack, site.symbol, site.writes))
                .or_insert(id)
        });
        classes.collect()
    }

    /// Fills in the finding that all of `alike` make, with the best of their witnesses.
    fn describe(&self, finding: &mut Finding, alike: &[Race]) {
        let race = combined(alike);
        let scopes = [
            (race.intra_warp, Scope::IntraWarp),
            (race.inter_warp, Scope::InterWarp),
            (race.inter_block, Scope::InterBlock),
        ];
        finding.scopes = scopes
            .into_iter()
            .filter_map(|(seen, scope)| seen.then_some(scope))
            .collect();
        finding.accesses = self.sides(&race).into();
        let explanation = self.explanation(&race).map(String::from);
        finding.detail = explanation.or_else(|| self.early_exit(&race));
        if !race.harmful {
            finding.severity = Severity::Note;
        }
    }

    /// Why a barrier that stands between the two lines does not order them, if a thread missed it.
    fn early_exit(&self, race: &Race) -> Option<String> {
        let threads = race
            .accesses
            .map(|side| self.clusters.locate(race.block, side.thread).1);
        race.after_exit.then(|| self.exit_before_barrier(threads))
    }

    /// Says that the first of two threads of a block missed a barrier.
    pub(super) fn exit_before_barrier(&self, threads: [u32; 2]) -> String {
        let [gone, other] = threads.map(|thread| {
            let [x, y, z] = self.subject.shape.thread_index(thread);
            format!("thread ({x},{y},{z})")
        });
        format!(
            "{gone} exited before the barrier that {other} passed, and a barrier orders only the \
                 threads that reach it"
        )
    }

    /// The picture of the epoch of a finding's witness, for the block of its first thread, if the
    /// scene was kept. Those of `alike` that show the same epoch add their collisions.
    fn epoch(&self, finding: &Finding, alike: &[Race], races: &Races) -> Option<Epoch> {
        let race = combined(alike);
        let is_example = |other: &&Race| other.accesses == race.accesses;
        let scene = races.scene(alike.iter().find(is_example)?)?;
        let same_epoch = (alike.iter().filter_map(|other| races.scene(other)))
            .filter(|other| std::sync::Arc::ptr_eq(&other.accesses, &scene.accesses));
        let collisions: FxHashSet<_> = same_epoch.flat_map(|other| &other.collisions).collect();
        let memory = |witness: &Witness| witness.offset - self.in_block(witness.offset);
        let mut sites: Vec<EpochSite> = Vec::new();
        let mut numbers = BTreeMap::new();
        let touches = scene
            .accesses
            .iter()
            .filter(|w| memory(w) == memory(&race.accesses[0]))
            .map(|witness| {
                let id = SiteId(witness.site);
                let (symbol, offset) = self.variable(id, self.in_block(witness.offset));
                let site = *numbers.entry((id, symbol.clone())).or_insert_with(|| {
                    let access = self.access(id, race.block, 0, 0);
                    sites.push(EpochSite {
                        at: finding.shown(&access).clone(),
                        op: access.op,
                        symbol,
                        size: access.size,
                    });
                    sites.len() as u32 - 1
                });
                let collides = collisions.contains(&(witness.site, witness.offset));
                Touch {
                    site,
                    thread: self.clusters.locate(0, witness.thread).1,
                    offset,
                    collides,
                }
            });
        let touches = touches.collect();
        Some(Epoch::new(self.subject.shape.block, sites, touches))
    }
}

/// Everything that was seen of some races, of which there is at least one.
fn combined(alike: &[Race]) -> Race {
    let mut race = alike[0];
    alike.iter().for_each(|other| race.absorb(other));
    race
}

/// The order of races in a report: errors first, then by their lines and their kind.
fn rank(finding: &Finding) -> impl Ord {
    let lines = || {
        finding
            .accesses
            .iter()
            .map(|access| (&access.at.file, access.at.line))
    };
    (finding.severity, lines().min(), lines().max(), finding.kind)
}
