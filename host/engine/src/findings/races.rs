//! One finding for each kind of race and pair of source lines.

use std::collections::BTreeMap;

use grace_analyze::SiteId;
use grace_check::{Race, Races, Scene, Witness};
use grace_report::{Access, Epoch, EpochSite, Finding, Kind, Op, Scope, Severity, Touch};

use super::{Builder, line_of};
use crate::places::{self, Source};

impl Builder<'_> {
    /// The offset in its own block of a byte of the cluster's shared memory.
    fn in_block(&self, offset: u32) -> u32 {
        offset % grace_check::bytes_per_rank(self.subject.kernel.layout.size)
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
        sides.sort_by_key(|access| (access.op != Op::Write, line_of(access)));
        sides
    }

    pub(super) fn races(&mut self, races: &Races) {
        let mut by_lines: BTreeMap<_, Vec<Race>> = BTreeMap::new();
        for race in races.sorted() {
            let sides = self.sides(&race);
            let kind = if sides[1].op == Op::Write {
                Kind::WriteWrite
            } else {
                Kind::ReadWrite
            };
            let mut lines = sides.each_ref().map(line_of);
            lines.sort();
            by_lines.entry((lines, kind)).or_default().push(race);
        }
        for (([(file, first), (_, second)], kind), alike) in by_lines {
            let Some(ordering) = self.subject.unfollowed_ordering() else {
                self.findings.push(self.race(kind, &alike, races));
                continue;
            };
            let reason = format!(
                "no barrier orders the accesses at lines {first} and {second} of {file}; {} with an atomic in global \
                 memory may, and only a traced run can tell",
                ordering.what
            );
            let unchecked = self.subject.unchecked(
                reason,
                Some(Source::at(self.subject.launch, ordering.place).at),
            );
            if !self.unchecked.contains(&unchecked) {
                self.unchecked.push(unchecked);
            }
        }
    }

    /// The finding for races that are all at the same two lines.
    fn race(&self, kind: Kind, alike: &[Race], races: &Races) -> Finding {
        let mut race = alike[0];
        alike.iter().for_each(|other| race.absorb(other));
        let scopes = [
            (race.intra_warp, Scope::IntraWarp),
            (race.inter_warp, Scope::InterWarp),
            (race.inter_block, Scope::InterBlock),
        ];
        let detail = self.explanation(&race);
        let scenes = || alike.iter().filter_map(|other| races.scene(other));
        Finding {
            severity: if race.harmful {
                Severity::Error
            } else {
                Severity::Note
            },
            scopes: scopes
                .into_iter()
                .filter_map(|(seen, scope)| seen.then_some(scope))
                .collect(),
            epoch: races
                .scene(&race)
                .map(|scene| self.epoch(&race, scene, scenes())),
            ..self.finding(kind, self.sides(&race).into(), detail.map(Into::into))
        }
    }

    /// The picture of `scene`, for the block of the race's first thread. Those of `others` that show
    /// the same epoch add their collisions.
    fn epoch<'s>(
        &self,
        race: &Race,
        scene: &Scene,
        others: impl Iterator<Item = &'s Scene>,
    ) -> Epoch {
        let launch = self.subject.launch;
        let same_epoch: Vec<&Scene> = others
            .filter(|other| std::sync::Arc::ptr_eq(&other.accesses, &scene.accesses))
            .collect();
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
                    let site = &self.subject.kernel.sites[id.index()];
                    sites.push(EpochSite {
                        at: Source::at(launch, site.place).at,
                        op: places::op(site.writes),
                        symbol,
                        size: site.size,
                    });
                    sites.len() as u32 - 1
                });
                let collides = same_epoch
                    .iter()
                    .any(|scene| scene.collisions.contains(&(witness.site, witness.offset)));
                Touch {
                    site,
                    thread: self.clusters.locate(0, witness.thread).1,
                    offset,
                    collides,
                }
            });
        let touches = touches.collect();
        Epoch::new(launch.shape.block, sites, touches)
    }
}
