//! Folds many notes of one kind into one, in the forms that people read.

use std::collections::{HashMap, HashSet};

use crate::words::kernel_name;
use crate::{Finding, Report, Severity, plural};

/// Fewer notes than this are each shown in full.
const MANY: usize = 3;
/// How many of the folded notes are listed.
const LISTED: usize = 5;

/// A finding that is shown in full, and the notes that it stands for besides.
pub(crate) struct Shown<'r> {
    pub finding: &'r Finding,
    pub folded: Vec<&'r Finding>,
}

impl Shown<'_> {
    /// Where the folded notes are, if there are any.
    pub fn others(&self) -> Option<String> {
        let place = |other: &&Finding| match other.kernel == self.finding.kernel {
            true => format!("\n  {}", other.places()),
            false => format!("\n  {} in `{}`", other.places(), kernel_name(&other.kernel)),
        };
        let mut seen = HashSet::new();
        let places = self.folded.iter().map(place);
        let mut places = places.filter(|place| seen.insert(place.clone()));
        let listed: String = places.by_ref().take(LISTED).collect();
        let rest = places
            .next()
            .map_or("", |_| "\n  and others, which the JSON report lists");
        let count = plural(self.folded.len(), "more note");
        (!self.folded.is_empty()).then(|| format!("{count} like this, at:{listed}{rest}"))
    }
}

impl Report {
    /// The findings in the order shown. Notes fold if they have one kind and one cause, whatever
    /// threads and lines its sentence names. What is suppressed has its own reason, and stays.
    pub(crate) fn folded(&self) -> Vec<Shown<'_>> {
        let cause = |finding: &Finding| {
            let is_plain_note = finding.severity == Severity::Note && finding.suppressed.is_none();
            let detail = finding.detail.as_deref().unwrap_or_default();
            is_plain_note.then(|| (finding.kind, detail.replace(char::is_numeric, "")))
        };
        let mut counts = HashMap::<_, usize>::new();
        for cause in self.findings.iter().filter_map(cause) {
            *counts.entry(cause).or_default() += 1;
        }
        let (mut shown, mut firsts) = (Vec::<Shown<'_>>::new(), HashMap::new());
        for finding in self.ranked() {
            let cause = cause(finding).filter(|cause| counts[cause] >= MANY);
            let first = cause.map(|cause| *firsts.entry(cause).or_insert(shown.len()));
            match first.and_then(|first| shown.get_mut(first)) {
                Some(first) => first.folded.push(finding),
                None => shown.push(Shown {
                    finding,
                    folded: Vec::new(),
                }),
            }
        }
        shown
    }
}
