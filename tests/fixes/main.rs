//! Verified fixes: what they cure, what they never suggest, and that they work in the source.

mod corpus;
mod generated;
#[path = "../generator/mod.rs"]
mod generator;
mod rules;

use std::fs;
use std::path::Path;
use std::time::Duration;

use grace_engine::{Backend, Options, Session};
use grace_launch::Launch;
use grace_report::{Check, Fix, Insertion, Report, Sources};

/// Ample on a busy machine. No search here takes a second on a quiet one.
const TIME: Duration = Duration::from_secs(120);

/// Gives the text of a source file by its name.
struct Files<F>(F);

impl<F: Fn(&str) -> Option<String>> Sources for Files<F> {
    fn text(&self, file: &str) -> Option<String> {
        self.0(file)
    }

    fn is_ptx(&self, file: &str) -> bool {
        file.ends_with(".ptx")
    }
}

fn beside(folder: &Path) -> impl Sources {
    Files(move |file: &str| fs::read_to_string(folder.join(file)).ok())
}

/// These kernels are written to race in shared memory. `tests/memory` has fixes for global memory.
fn options() -> Options {
    Options {
        checks: vec![Check::Shared],
        ..Options::default()
    }
}

fn check(launch: &Launch) -> Report {
    let mut session = Session::open(Backend::Cpu).unwrap();
    session.check(launch, &options()).unwrap().report
}

fn with_fixes(launch: &Launch, sources: &dyn Sources) -> Report {
    let mut report = check(launch);
    grace_fix::suggest(launch, &options(), sources, TIME, &mut report);
    report
}

fn fixes(report: &Report) -> impl Iterator<Item = &Fix> {
    report.findings.iter().filter_map(|f| f.fix.as_ref())
}

/// The insertions of every verified fix, each once, in order of line.
fn insertions(report: &Report) -> Vec<&Insertion> {
    let lists = fixes(report).map(|fix| match fix {
        Fix::Verified(insertions) => insertions.as_slice(),
        _ => &[],
    });
    let mut all: Vec<_> = lists.flatten().collect();
    all.sort_by_key(|new| (new.before.line, new.barrier));
    all.dedup();
    all
}

/// The distinct fixes of a report, in a line.
fn summary(report: &Report) -> String {
    let insertions = insertions(report).into_iter();
    let insertions = insertions.map(|new| format!("{}: {}", new.before.line, new.text));
    let mut parts: Vec<String> = insertions.collect();
    parts.extend(fixes(report).filter_map(|fix| match fix {
        Fix::Verified(_) => None,
        Fix::NoBarrier(_) => Some("no barrier".into()),
        Fix::NotFound(reason) => Some(format!("not found: {reason}")),
    }));
    parts.dedup();
    parts.join(" ")
}

/// `source` with barriers written in. Each shares the line that it precedes, or the one above if
/// that is the preprocessor's, so that lines keep their numbers.
fn apply(source: &str, insertions: &[&Insertion]) -> String {
    let mut lines: Vec<String> = source.lines().map(Into::into).collect();
    for new in insertions {
        let line = new.before.line as usize - 1;
        match lines[line].trim_start().starts_with('#') {
            true => lines[line - 1] += &new.text,
            false => lines[line].insert_str(0, &new.text),
        }
    }
    lines.join("\n") + "\n"
}
