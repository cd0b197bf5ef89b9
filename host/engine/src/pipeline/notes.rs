//! Tells which of the checker's findings on a path are notes that a proof may report. Any other is
//! a doubt.

use std::collections::BTreeSet;

use grace_analyze::SiteId;
use grace_analyze::pipeline::{Doubt, Pipeline};
use grace_check::{Breach, Race, Value};
use grace_report::Severity;

use super::plain_options;
use crate::evidence::Evidence;
use crate::findings;
use crate::subject::Subject;
use crate::trace::Meaning;

/// What tells two notes apart, however they are then grouped into findings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    /// Two sites, a variable, and how far apart the threads are.
    Race([u32; 2], u32, usize),
    Breach(Breach, [u32; 2]),
    Outliving(SiteId),
}

/// The notes of a part of a path.
#[derive(Default)]
pub struct Notes {
    pub all: BTreeSet<Note>,
    /// Those that come before any flag is read. The proof's schedule agrees with happens-before, so
    /// no flag can order their accesses. A later note may not be there in a run.
    pub sure: BTreeSet<Note>,
    pub has_read_flag: bool,
}

impl Notes {
    /// Adds the part that follows.
    pub fn append(&mut self, later: &Self) -> Result<(), Doubt> {
        let is_breach = |note: &Note| matches!(note, Note::Breach(..));
        if !self.has_read_flag {
            self.sure.extend(&later.sure);
        } else if later.all.iter().any(is_breach) {
            // A phase has a note for only one of its waits, and more order could make that another.
            return Err(Doubt::new("which wait has a note depends on a flag", None));
        }
        self.all.extend(&later.all);
        self.has_read_flag |= later.has_read_flag;
        Ok(())
    }
}

/// What is needed to tell notes from doubts.
pub struct Sorter<'m> {
    pub subject: &'m Subject,
    pub meaning: &'m Meaning,
    pub pipeline: &'m Pipeline<'m>,
}

impl Sorter<'_> {
    /// The notes in some evidence, if it has nothing else.
    pub fn notes(&self, evidence: &Evidence) -> Result<BTreeSet<Note>, Doubt> {
        let races = evidence.races.sorted();
        let has_error = races.iter().any(|race| race.harmful)
            || evidence.breaches.has_error()
            || evidence.outliving.values().any(|late| !late.is_tolerated)
            || !(evidence.misuses.0.is_empty()
                && evidence.out_of_bounds.is_empty()
                && evidence.gaps.is_empty());
        if has_error {
            let may_stall = evidence.breaches.has_error() || !evidence.misuses.0.is_empty();
            return Err(Doubt {
                may_stall,
                ..self.describe(evidence)
            });
        }
        let mut named = evidence.breaches.0.keys().flat_map(|&(_, at)| at);
        named.try_for_each(|number| self.check_is_only_test(number))?;
        let breaches = evidence
            .breaches
            .0
            .keys()
            .map(|&(breach, at)| Note::Breach(breach, at));
        let mut notes: BTreeSet<Note> = breaches.collect();
        for race in races {
            self.check_is_sure(&race)?;
            let mut sites = race.accesses.map(|access| access.site);
            sites.sort_unstable();
            let scopes = [race.intra_warp, race.inter_warp, race.inter_block]
                .into_iter()
                .enumerate();
            notes.extend(
                scopes
                    .filter(|scope| scope.1)
                    .map(|(scope, _)| Note::Race(sites, race.variable, scope)),
            );
        }
        for &site in evidence.outliving.keys() {
            self.check_is_made(site.0)?;
            notes.insert(Note::Outliving(site));
        }
        Ok(notes)
    }

    /// A race may have been taken for a note only because the values that are stored are not followed.
    fn check_is_sure(&self, race: &Race) -> Result<(), Doubt> {
        let [a, b] = race
            .accesses
            .map(|access| self.meaning.rules.site(access.site));
        let is_followed = |site: grace_check::Site| site.role == grace_check::Role::Mbarrier;
        let [site, other] = race.accesses.map(|access| access.site);
        let agree = || {
            site == other
                && !race.inter_block
                && self.pipeline.stores_agree(SiteId(site), race.inter_warp)
        };
        if a.value == b.value
            && a.value != Value::Unknown
            && !(is_followed(a) && is_followed(b))
            && !agree()
        {
            let at = self.subject.survey.sites[race.accesses[1].site as usize].place;
            return Err(Doubt::new(
                "threads may write the same bytes here, and only a run can tell whether the values agree",
                Some(at),
            ));
        }
        race.accesses
            .iter()
            .try_for_each(|access| self.check_is_made(access.site))
    }

    fn check_is_made(&self, site: u32) -> Result<(), Doubt> {
        let place = self.subject.survey.sites[site as usize].place;
        match self.subject.method.traced.at(place) {
            Some((number, _)) if self.pipeline.record.uncertain.contains(&number) => {
                Err(Doubt::new(
                    "whether this access has a note depends on data",
                    Some(place),
                ))
            }
            Some((number, _)) => self.check_is_only_test(number),
            None => Ok(()),
        }
    }

    /// A note names the test that succeeds, and the schedule decides which of several that is.
    fn check_is_only_test(&self, number: u32) -> Result<(), Doubt> {
        match self.pipeline.record.retried.contains(&number) {
            true => Err(Doubt::new(
                "which test of this mbarrier has a note depends on the schedule",
                Some(self.subject.method.traced.all[number as usize].place),
            )),
            false => Ok(()),
        }
    }

    /// The first error, in the words of a report.
    fn describe(&self, evidence: &Evidence) -> Doubt {
        let report = findings::report(self.subject, evidence, &plain_options());
        let Some(error) = report
            .findings
            .iter()
            .find(|finding| finding.severity == Severity::Error)
        else {
            return Doubt::new(evidence.gaps.join("; "), None);
        };
        let lines = error
            .accesses
            .iter()
            .map(|access| format!("{}:{}", access.at.file, access.at.line));
        let mut what = format!(
            "a run may show `{}` at {}",
            error.kind.name(),
            Vec::from_iter(lines).join(" and ")
        );
        what.extend(error.detail.iter().flat_map(|detail| [": ", detail]));
        Doubt::new(what, None)
    }
}
