//! Compares a check's results with the labels of the race corpus.
//!
//! `tests/corpus/README.md` defines the labels. Each comparison returns one sentence for each
//! disagreement, so an empty list means that all is well.

mod outputs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use grace_report::{Finding, Kind, Report, Severity};
use serde::Deserialize;

/// One kernel, with its label.
#[derive(Clone, Debug, Deserialize)]
pub struct Case {
    /// The name of its folder.
    #[serde(skip)]
    pub name: String,
    /// Its folder.
    #[serde(skip)]
    pub folder: PathBuf,
    /// `core`, `async`, `hopper`, `blackwell`, `hang`, `fault` or `misuse`.
    pub tier: String,
    /// `clean`, `benign`, `race`, `hang` or `fault`.
    pub verdict: String,
    races: Vec<Race>,
    #[serde(default)]
    misuses: Vec<Misuse>,
    outputs: Option<BTreeMap<usize, PathBuf>>,
    cpu_outputs: Option<BTreeMap<usize, PathBuf>>,
    exact: Option<bool>,
}

#[derive(Clone, Debug, Deserialize)]
struct Race {
    kind: String,
    scopes: BTreeSet<String>,
    lines: [u32; 2],
}

#[derive(Clone, Debug, Deserialize)]
struct Misuse {
    kind: String,
    lines: BTreeSet<u32>,
}

/// Reads every case in the folder `corpus`, in order of name.
pub fn cases(corpus: &Path) -> Result<Vec<Case>> {
    let unreadable = || format!("cannot read {}", corpus.display());
    let mut cases = Vec::new();
    for entry in fs::read_dir(corpus).with_context(unreadable)? {
        let folder = entry.with_context(unreadable)?.path();
        if folder.is_dir() {
            cases.push(Case::read(&folder)?);
        }
    }
    ensure!(!cases.is_empty(), "{} holds no case", corpus.display());
    cases.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(cases)
}

impl Case {
    /// Reads the label of the case in `folder`.
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join("expect.json");
        let read = || -> Result<Self> { Ok(serde_json::from_slice(&fs::read(&path)?)?) };
        let case = read().with_context(|| format!("cannot read {}", path.display()))?;
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        Ok(Self {
            name: name.into_owned(),
            folder: folder.to_owned(),
            ..case
        })
    }

    /// The path of its launch file.
    pub fn launch_file(&self) -> PathBuf {
        self.folder.join("launch.toml")
    }

    /// Whether the kernel ends, stays in bounds and uses its barriers rightly.
    /// No other may be launched on a GPU.
    pub fn is_safe_on_gpu(&self) -> bool {
        matches!(&*self.tier, "core" | "async" | "hopper")
            && matches!(&*self.verdict, "clean" | "benign" | "race")
    }

    /// Whether the kernel leaves the same outputs under every schedule.
    pub fn has_outputs(&self) -> bool {
        matches!(&*self.verdict, "clean" | "benign")
    }

    /// Compares the verdict, and each labelled race's kind, lines, scopes and severity. A racy
    /// case may have more findings than its label lists. A misused barrier must be one finding
    /// of its kind, with its lines, and no other kind of misuse may be reported.
    pub fn compare_report(&self, report: &Report) -> Vec<String> {
        let mut problems = Vec::new();
        let verdict = report.verdict().name();
        if verdict != self.verdict {
            let unchecked = report.unchecked.iter().map(|u| format!("; {}", u.reason));
            let findings = report.findings.iter();
            let findings = findings.map(|f| format!("; {} at {:?}", f.kind.name(), lines(f)));
            let details: String = unchecked.chain(findings).collect();
            let expected = &self.verdict;
            problems.push(format!("the verdict is {verdict}, not {expected}{details}"));
        }
        let races = self.races.iter();
        problems.extend(races.filter_map(|race| self.compare_race(race, &report.findings)));
        problems.extend(self.compare_misuses(&report.findings));
        problems
    }

    fn compare_misuses(&self, findings: &[Finding]) -> Option<String> {
        use Kind::{DivergentBarrier, MismatchedBarrier, SyncwarpMask};
        // A kernel that hangs may well misuse a barrier too, and its label does not say.
        if self.verdict == "hang" {
            return None;
        }
        let is_misuse =
            |f: &&Finding| matches!(f.kind, DivergentBarrier | MismatchedBarrier | SyncwarpMask);
        let found = findings.iter().filter(is_misuse);
        let mut found: Vec<_> = found
            .map(|f| (f.kind.name(), BTreeSet::from_iter(lines(f))))
            .collect();
        let labelled = self.misuses.iter();
        let mut labelled: Vec<_> = labelled.map(|m| (&*m.kind, m.lines.clone())).collect();
        found.sort();
        labelled.sort();
        (found != labelled).then(|| format!("the misused barriers are {found:?}, not {labelled:?}"))
    }

    fn compare_race(&self, race: &Race, findings: &[Finding]) -> Option<String> {
        // Findings that differ only in their columns are one race here.
        let same: Vec<_> = findings.iter().filter(|found| race.is(found)).collect();
        let scopes = same.iter().flat_map(|found| &found.scopes);
        let scopes: BTreeSet<_> = scopes.map(|scope| scope.name().to_owned()).collect();
        let is_error = same.iter().any(|found| found.severity == Severity::Error);
        let problem = if same.is_empty() {
            "was not found".to_owned()
        } else if scopes != race.scopes {
            format!("has the scopes {scopes:?}, not {:?}", race.scopes)
        } else if self.verdict == "race" && !is_error {
            "is only a note".to_owned()
        } else {
            return None;
        };
        let Race { kind, lines, .. } = race;
        Some(format!("the {kind} race of lines {lines:?} {problem}"))
    }
}

/// Whether racecheck's counts agree with a labelled verdict. Its lines are not compared.
pub fn racecheck_agrees(verdict: &str, errors: u64, warnings: u64) -> bool {
    match verdict {
        "race" => errors > 0 || warnings > 0,
        "benign" => errors == 0,
        _ => errors == 0 && warnings == 0,
    }
}

impl Race {
    fn is(&self, finding: &Finding) -> bool {
        let own = |file: &str| Path::new(file).file_stem().is_some_and(|s| s == "kernel");
        finding.kind.name() == self.kind
            && lines(finding) == self.lines
            && finding.accesses.iter().all(|access| own(&access.at.file))
    }
}

fn lines(finding: &Finding) -> Vec<u32> {
    let mut lines: Vec<_> = finding.accesses.iter().map(|a| a.at.line).collect();
    lines.sort_unstable();
    lines
}
