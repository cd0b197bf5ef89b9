//! The baseline: the findings of an earlier run, so that only new ones fail.
//!
//! An entry knows its lines by their code, so it survives edits elsewhere in the file. It excuses
//! one finding only, so a race that is copied is new.

use std::collections::{HashMap, HashSet, VecDeque};
use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::FileError;
use super::entry::{Entry, Key, Lookup};
use crate::sources::Files;
use crate::{Report, Severity, Sources, json, plural};

const VERSION: u32 = 1;

/// The findings that are accepted for now.
#[derive(Debug)]
pub struct Baseline {
    name: String,
    entries: Vec<Entry>,
}

/// What tells a baseline from a report.
#[derive(Deserialize)]
struct Header {
    baseline_version: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct File<Entries> {
    baseline_version: u32,
    findings: Entries,
}

impl Baseline {
    /// A baseline of no findings, which messages call `name`.
    pub fn empty(name: &str) -> Self {
        Self {
            name: name.into(),
            entries: Vec::new(),
        }
    }

    /// Reads the text of a file, which messages call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, FileError> {
        let malformed = |error: serde_json::Error| {
            FileError(format!(
                "{name}:{}: not a baseline: {error}",
                error.line().max(1)
            ))
        };
        let header: Header = serde_json::from_str(text).map_err(malformed)?;
        let cause = match header.baseline_version {
            Some(VERSION) => {
                let file: File<Vec<Entry>> = serde_json::from_str(text).map_err(malformed)?;
                return Ok(Self {
                    name: name.into(),
                    entries: file.findings.into_iter().map(Entry::respelled).collect(),
                });
            }
            Some(other) => {
                format!("this grace-rs reads baselines of version {VERSION}, not {other}")
            }
            None => "not a baseline; --update-baseline writes one to a new file".into(),
        };
        Err(FileError(format!("{name}: {cause}")))
    }

    /// The text of the file.
    pub fn to_json(&self) -> String {
        crate::written(|out| self.write(out))
    }

    /// Writes that text.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let file = File {
            baseline_version: VERSION,
            findings: &self.entries,
        };
        json::write(&file, out)
    }

    /// Records the errors of `report`. Entries that match nothing are dropped, unless their kernel
    /// was not launched or the report has gaps in which they may lie.
    pub fn update(&mut self, report: &Report, sources: &dyn Sources) {
        let found = describe(report, sources);
        let (partners, launched) = (self.pair(report, &found), launched(report));
        let is_whole =
            report.unchecked.is_empty() && report.findings.iter().all(|f| f.kind.is_race());
        let old = std::mem::take(&mut self.entries);
        let kept = std::iter::zip(old, partners).filter(|(entry, partner)| match *partner {
            // An error is recorded afresh below. A note may be one only for this run.
            Some(index) => report.findings[index].severity == Severity::Note,
            None => !(is_whole && launched.contains(&entry.kernel)),
        });
        self.entries.extend(kept.map(|(entry, _)| entry));
        let errors = std::iter::zip(found, &report.findings);
        let errors = errors.filter(|(_, finding)| finding.severity == Severity::Error);
        self.entries.extend(errors.map(|(found, _)| found.entry));
        self.entries.sort();
    }

    /// Makes a note of each error that an entry matches, and warns of the entries that match nothing.
    pub fn apply(&self, report: &mut Report, sources: &dyn Sources) {
        let found = describe(report, sources);
        let (partners, launched) = (self.pair(report, &found), launched(report));
        let (name, mut elsewhere) = (&self.name, 0);
        for (entry, partner) in std::iter::zip(&self.entries, &partners) {
            match *partner {
                Some(index) => report.accept(index, &format!("in the baseline {name}")),
                None if launched.contains(&entry.kernel) => report.warnings.push(format!(
                    "{name}: {} matches no finding; --update-baseline removes it if the code was fixed",
                    entry.phrase()
                )),
                None => elsewhere += 1,
            }
        }
        if elsewhere > 0 {
            let findings = plural(elsewhere, "finding");
            let warning = format!("{name} has {findings} of kernels that were not launched");
            report.warnings.push(warning);
        }
        let coarse = std::iter::zip(&self.entries, partners).filter(|(entry, _)| entry.is_coarse());
        let excused = coarse.filter_map(|(entry, partner)| {
            found[partner?].forms().find(|form| entry.matches(form))
        });
        let outermost: HashSet<_> = excused.map(Entry::outermost).collect();
        let mut errors = std::iter::zip(&found, &report.findings);
        if errors.any(|(found, finding)| {
            finding.severity == Severity::Error
                && found
                    .forms()
                    .any(|form| outermost.contains(&form.outermost()))
        }) {
            report.warnings.push(format!(
                "{name} is from a release that did not tell races apart by their inlined calls; \
                 if none of these errors is new, record them with --update-baseline"
            ));
        }
    }

    /// For each entry, the index of the one finding that it stands for. Entries that know their
    /// inlined frames choose first, then those whose lines have not moved, and they choose errors first.
    fn pair(&self, report: &Report, found: &[Found]) -> Vec<Option<usize>> {
        let mut free: Vec<_> = (0..found.len()).collect();
        free.sort_by_key(|&index| report.findings[index].severity);
        let mut partners = vec![None; self.entries.len()];
        let all = self
            .entries
            .iter()
            .chain(found.iter().flat_map(Found::forms));
        let unread: HashSet<&str> = all.flat_map(Entry::unread_files).collect();
        let lookups = [Lookup::Unmoved, Lookup::ByCode, Lookup::ByNumberIn(&unread)];
        for (round, lookup) in [Round::Paths, Round::Outermost, Round::Innermost]
            .into_iter()
            .flat_map(|round| lookups.map(|lookup| (round, lookup)))
        {
            let is_coarse = round != Round::Paths;
            let mut seekers = std::iter::zip(&self.entries, &mut partners)
                .filter(|(entry, partner)| partner.is_none() && round.is_for(entry))
                .peekable();
            if seekers.peek().is_none() {
                continue;
            }
            let mut candidates = HashMap::<Key, VecDeque<(usize, &Entry)>>::new();
            for &index in &free {
                if let Some(form) = round.form(&found[index]) {
                    let key = form.key(lookup, is_coarse);
                    candidates.entry(key).or_default().push_back((index, form));
                }
            }
            for (entry, partner) in seekers {
                if let Some(alike) = candidates.get_mut(&entry.key(lookup, is_coarse)) {
                    let place = alike.iter().position(|(_, form)| entry.matches(form));
                    *partner = place.and_then(|place| Some(alike.remove(place)?.0));
                }
            }
            let taken: HashSet<_> = partners.iter().flatten().collect();
            free.retain(|index| !taken.contains(index));
        }
        partners
    }
}

/// A finding, in the forms that an entry may have for it.
struct Found {
    entry: Entry,
    without_calls: Option<Entry>,
}

impl Found {
    fn forms(&self) -> impl Iterator<Item = &Entry> {
        std::iter::once(&self.entry).chain(&self.without_calls)
    }
}

/// Which lines of a finding are compared with those of an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Paths,
    Outermost,
    Innermost,
}

impl Round {
    fn is_for(self, entry: &Entry) -> bool {
        match self {
            Self::Paths => !entry.is_coarse(),
            Self::Outermost => entry.is_coarse(),
            Self::Innermost => !entry.has_calls(),
        }
    }

    fn form(self, found: &Found) -> Option<&Entry> {
        match self {
            Self::Paths | Self::Outermost => Some(&found.entry),
            Self::Innermost => found.without_calls.as_ref(),
        }
    }
}

fn describe(report: &Report, sources: &dyn Sources) -> Vec<Found> {
    let mut files = Files::new(sources);
    let findings = report.findings.iter();
    findings
        .map(|finding| Found {
            entry: Entry::new(finding, &mut files),
            without_calls: Entry::without_calls(finding, &mut files),
        })
        .collect()
}

/// The kernels of a report, as entries name them.
fn launched(report: &Report) -> HashSet<String> {
    let kernels = report.kernels.iter();
    kernels
        .map(|launches| grace_demangle::signature(&launches.kernel))
        .collect()
}
