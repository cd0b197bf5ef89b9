//! Tells the device which races the host has found, so that it stops sending them.
//!
//! A fact names two probes and no variable. So it is given only once their race has been found on
//! every variable that both can reach.

use std::ops::Range;

use grace_check::Races;
use grace_device::tables::{Fact, Pair};
use grace_instrument::Instrumented;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::ring::Ring;
use crate::subject::Survey;

/// What a probe does, as far as that decides which races it could be part of.
struct Role {
    writes: bool,
    /// Whether it is a plain store, which can agree with another.
    stores: bool,
    /// How many sites it has.
    members: u32,
    bounds: Range<u32>,
}

/// Turns the races of one instrumented kernel into facts.
pub(crate) struct Announcer {
    /// By the probe's number.
    roles: FxHashMap<u32, Role>,
    /// For each logged site, its probe's number and which of that probe's sites it is.
    members: FxHashMap<u32, (u32, u32)>,
    /// Probes can run in one epoch only if one of these has both.
    epochs: Vec<Vec<u32>>,
    /// The bytes of each shared variable. Names for dynamic shared memory count as one.
    variables: Vec<Range<u32>>,
}

/// The facts that one ring has been given.
#[derive(Default)]
pub(crate) struct Announced(FxHashSet<Fact>);

impl Announcer {
    pub fn new(survey: &Survey, instrumented: &Instrumented) -> Self {
        let (mut roles, mut members) = (FxHashMap::default(), FxHashMap::default());
        for (number, probe) in (0..).zip(&instrumented.probes) {
            let Some(site) = probe.sites.first().map(|id| &survey.sites[id.index()]) else {
                continue;
            };
            let role = Role {
                writes: site.writes,
                stores: site.writes && !site.atomic,
                members: probe.sites.len() as u32,
                bounds: site.bounds.clone(),
            };
            roles.insert(number, role);
            members.extend((probe.sites.iter().zip(0..)).map(|(id, n)| (id.0, (number, n))));
        }
        let symbols = survey.layout.symbols.iter();
        let mut variables: Vec<_> = symbols.map(|symbol| symbol.bytes.clone()).collect();
        variables.dedup_by_key(|bytes| bytes.start);
        Self {
            roles,
            members,
            variables,
            epochs: instrumented.epochs.clone(),
        }
    }

    /// How many variables both probes can reach.
    fn shared_variables(&self, one: &Role, two: &Role) -> usize {
        let start = one.bounds.start.max(two.bounds.start);
        let end = one.bounds.end.min(two.bounds.end);
        let is_reached = |bytes: &&Range<u32>| bytes.start.max(start) < bytes.end.min(end);
        self.variables.iter().filter(is_reached).count()
    }

    /// Gives the device what `races` add to the facts that it has.
    pub fn announce(&self, races: &Races, announced: &mut Announced, ring: Ring<'_>) {
        let (known, mut news, mut readers) = (&mut announced.0, Vec::new(), FxHashSet::default());
        let mut found_on = FxHashMap::<Fact, FxHashSet<u32>>::default();
        for race in races.sorted() {
            let [Some(&one), Some(&two)] = race.accesses.map(|a| self.members.get(&a.site)) else {
                continue;
            };
            for ((writer, _), (other, member)) in [(one, two), (two, one)] {
                let (first, second) = (&self.roles[&writer], &self.roles[&other]);
                let pair = Pair {
                    writer,
                    other,
                    member,
                };
                let variables = self.shared_variables(first, second);
                let scopes = [(true, race.intra_warp), (false, race.inter_warp)];
                let harms = [(true, race.harmful), (false, first.stores && second.stores)];
                for (in_warp, _) in scopes.into_iter().filter(|&(_, has)| has && first.writes) {
                    for (harmful, _) in harms.into_iter().filter(|&(_, has)| has) {
                        let fact = Fact::race(pair, in_warp, harmful);
                        let is_whole = variables <= 1 || {
                            let found = found_on.entry(fact).or_default();
                            found.insert(race.variable);
                            found.len() >= variables
                        };
                        if is_whole && known.insert(fact) {
                            news.push(fact);
                            readers.extend((!second.writes).then_some(other));
                        }
                    }
                }
            }
        }
        readers.retain(|&reader| self.is_exhausted(reader, known));
        news.extend(readers.into_iter().map(Fact::exhausted));
        ring.announce(&news);
    }

    /// Whether each of a probe's reads is known to race, within warps and between them, with every
    /// write that can reach its bytes in its epoch.
    fn is_exhausted(&self, other: u32, known: &FxHashSet<Fact>) -> bool {
        let reader = &self.roles[&other];
        let can_conflict = |role: &Role| {
            role.writes
                && role.bounds.start < reader.bounds.end
                && reader.bounds.start < role.bounds.end
        };
        let beside = self.epochs.iter().filter(|epoch| epoch.contains(&other));
        let mut writers = beside
            .flatten()
            .filter(|&probe| can_conflict(&self.roles[probe]));
        writers.all(|&writer| {
            (0..reader.members).all(|member| {
                let pair = Pair {
                    writer,
                    other,
                    member,
                };
                let has = |in_warp| known.contains(&Fact::race(pair, in_warp, true));
                has(true) && has(false)
            })
        })
    }
}
