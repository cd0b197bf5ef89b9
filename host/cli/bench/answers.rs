//! racecheck's recorded answers, as in `tests/hardware/racecheck.tsv`.
//!
//! A line has a case's name, its answer, and columns for the reader, with tabs between them.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

const ANSWERS: [&str; 3] = ["nothing", "warnings", "errors"];

/// The worst that racecheck reported. Its counts can vary with the schedule, so they are not kept.
pub fn answer(errors: u64, warnings: u64) -> &'static str {
    let [nothing, only_warnings, some_errors] = ANSWERS;
    match (errors, warnings) {
        (0, 0) => nothing,
        (0, _) => only_warnings,
        _ => some_errors,
    }
}

/// The answer that `file` has for the case `name`, if it has one.
pub fn recorded(file: &Path, name: &str) -> Result<Option<&'static str>> {
    let text = fs::read_to_string(file);
    let text = text.with_context(|| format!("cannot read {}", file.display()))?;
    let mut rows = text.lines().map(|line| line.split('\t'));
    let Some(mut row) = rows.find_map(|mut row| (row.next() == Some(name)).then_some(row)) else {
        return Ok(None);
    };
    let word = row.next().unwrap_or_default();
    let answer = ANSWERS.into_iter().find(|&answer| answer == word);
    answer.map(Some).with_context(|| {
        let (file, choices) = (file.display(), ANSWERS.join(", "));
        format!("{file}: the answer for {name} is `{word}`, and must be one of {choices}")
    })
}
