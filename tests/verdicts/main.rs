//! Labelled whole programs, on both backends that need no GPU. `README.md` says how to read a case.
#![cfg(checks_programs)]

#[allow(dead_code, reason = "it is shared with the tests of programs")]
#[path = "../programs/support.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};

use grace_report::{Finding, Severity};
use support::{BACKENDS, Run, build, check, source};

/// The cases, from the folder in which [`source`] looks.
const CASES: &str = "../../verdicts/cases";

struct Case {
    file: String,
    text: String,
}

impl Case {
    /// The value of a comment such as `// racy: race|hang`.
    fn label(&self, key: &str) -> Option<&str> {
        let prefix = format!("// {key}:");
        let mut lines = self.text.lines();
        lines.find_map(|line| Some(line.strip_prefix(&prefix)?.trim()))
    }

    /// For each error of the faulty form, the lines that it must name.
    fn marked_lines(&self) -> impl Iterator<Item = BTreeSet<u32>> {
        let mut marked = BTreeMap::<&str, BTreeSet<u32>>::new();
        for (number, line) in (1..).zip(self.text.lines()) {
            let comment = line.rsplit_once("// ").map_or("", |(_, comment)| comment);
            if let Some(error) = comment.strip_prefix(['A', 'B'])
                && error.chars().all(|c| c.is_ascii_digit())
            {
                marked.entry(error).or_default().insert(number);
            }
        }
        marked.into_values()
    }

    fn lines_of(&self, finding: &Finding) -> BTreeSet<u32> {
        let accesses = finding.accesses.iter();
        let frames = accesses.flat_map(|access| access.stack.iter().chain([&access.at]));
        let places = frames.chain(finding.warps.iter().flat_map(|warps| &warps.at));
        let own = places.filter(|at| at.file.ends_with(&format!("/{}", self.file)));
        own.map(|at| at.line).collect()
    }

    /// How a run of one form differs from its labels.
    fn judge(&self, run: &Run, is_racy: bool, verdicts: &str) -> Result<(), String> {
        let verdict = run.report.verdict();
        if !verdicts.split('|').any(|name| name == verdict.name()) {
            return Err(format!("{}, labelled {verdicts}", verdict.name()));
        }
        if !is_racy {
            let is_right = run.stdout.split_whitespace().any(|word| word == "ok");
            return match is_right && run.code == Some(verdict.exit_code().into()) {
                true => Ok(()),
                false => Err(format!("printed {:?}, exit {:?}", run.stdout, run.code)),
            };
        }
        let findings = run.report.findings.iter();
        let errors = findings.filter(|finding| finding.severity == Severity::Error);
        let named: Vec<_> = errors.map(|error| self.lines_of(error)).collect();
        let is_missed = |lines: &BTreeSet<u32>| !named.iter().any(|named| lines.is_subset(named));
        match self.marked_lines().find(is_missed) {
            Some(lines) => Err(format!("no error names lines {lines:?}")),
            None => Ok(()),
        }
    }
}

/// Holds both forms of a case to its labels.
fn verify(name: &str) {
    let (file, path) = (format!("{name}.cu"), format!("{CASES}/{name}.cu"));
    let text = std::fs::read_to_string(source(&path)).unwrap();
    let case = Case { file, text };
    let mut faults = Vec::new();
    let fixed = case.label("fixed").or(Some("clean"));
    for (define, verdicts) in [("", fixed), (" -DRACY", case.label("racy"))] {
        let Some(verdicts) = verdicts else { continue };
        // Machine code would only take time, unless a case has flags that are about it.
        let flags = match case.label("flags").unwrap() {
            flags if flags.contains(' ') => flags.to_owned(),
            flags => flags.replace("-arch=sm_", "-arch=compute_"),
        };
        let flags = format!("-w -lineinfo -cudart=shared {flags}{define}");
        let program = build(&path, &flags);
        for backend in BACKENDS {
            let run = check(&format!("--backend {backend} --timeout 120"), &[&program]);
            if let Err(fault) = case.judge(&run, !define.is_empty(), verdicts) {
                faults.push(format!("{name}{define} on {backend}: {fault}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

macro_rules! cases {
    ($($name:ident,)*) => {
        $(#[grace_needs::needs(nvcc)]
        #[test]
        fn $name() {
            verify(stringify!($name));
        })*

        #[test]
        fn every_case_has_a_test() {
            let files = std::fs::read_dir(source(CASES)).unwrap();
            let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
            let listed = [$(concat!(stringify!($name), ".cu").to_owned()),*];
            assert_eq!(BTreeSet::from_iter(names), listed.into());
        }
    };
}

cases! {
    barrier_id_shared,
    bool_param_over_read,
    counted_barrier_exit,
    cubin_newer_than_ptx,
    exit_during_bulk_store,
    hang_idle_job_arrives_twice,
    hoisted_guarded_load,
    inval_between_warps,
    lock_order,
    managed_grid_barrier,
    mbarrier_over_arrival,
    mbarrier_scope,
    mismatched_barriers_in_grid,
    printf_string,
    proxy_fence_after_read,
    rdc_inlined_frames,
    red_acquire,
    refused_launch,
    release_then_relaxed,
    ring_slow_path_wrong_barrier,
    stmatrix_same_value,
    try_wait_once,
    two_races_one_call,
    warpgroup_release,
    widened_load_past_dynamic,
    widened_load_past_static,
    widened_load_unused_field,
}
