//! Holds whole programs to the labels in their comments. `tests/verdicts/README.md` gives the format.

use std::collections::{BTreeMap, BTreeSet};

use grace_report::{Finding, Severity};

use crate::support::{Run, build, check, source};

struct Case {
    file: String,
    text: String,
    /// What starts a comment in its language.
    comment: &'static str,
    /// For nvcc, beside those of its label.
    more_flags: String,
}

impl Case {
    /// The command that runs one form of the case, which is at `path`.
    fn command(&self, path: &str, is_racy: bool) -> Vec<String> {
        if self.file.ends_with(".py") {
            let python = std::env::var("GRACE_PYTHON").expect("GRACE_PYTHON is not set");
            let form = is_racy.then(|| "racy".into());
            return [python, source(path)].into_iter().chain(form).collect();
        }
        // Machine code would only take time, unless a case has flags that are about it.
        let mut flags = match self.label("flags").unwrap() {
            flags if flags.contains(' ') => format!("-w {flags}"),
            flags => format!("-w {}", flags.replace("-arch=sm_", "-arch=compute_")),
        };
        for (flag, applies) in [
            (" -lineinfo", !flags.contains(" -G")),
            (" -cudart=shared", !flags.contains("-cudart")),
            (" -DRACY", is_racy),
        ] {
            flags.extend(applies.then_some(flag));
        }
        vec![build(path, format!("{flags} {}", self.more_flags).trim_end())]
    }

    /// The value of a comment such as `// racy: race|hang`.
    fn label(&self, key: &str) -> Option<&str> {
        let prefix = format!("{} {key}:", self.comment);
        let mut lines = self.text.lines();
        lines.find_map(|line| Some(line.strip_prefix(&prefix)?.trim()))
    }

    /// For each error of the faulty form, the lines that it must name.
    fn marked_lines(&self) -> impl Iterator<Item = BTreeSet<u32>> {
        let mut marked = BTreeMap::<&str, BTreeSet<u32>>::new();
        for (number, line) in (1..).zip(self.text.lines()) {
            let comment = line
                .rsplit_once(self.comment)
                .map_or("", |(_, text)| text.trim());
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

/// Holds both forms of a case to its labels. `path` starts from the folder `tests`.
pub fn verify(path: &str) {
    verify_with(path, "");
}

/// Likewise, for a case that needs more flags than its label can give.
pub fn verify_with(path: &str, more_flags: &str) {
    let (file, path) = (path.rsplit('/').next().unwrap(), format!("../../{path}"));
    let case = Case {
        file: file.into(),
        text: std::fs::read_to_string(source(&path)).unwrap(),
        comment: if file.ends_with(".py") { "#" } else { "//" },
        more_flags: more_flags.into(),
    };
    let mut faults = Vec::new();
    let fixed = case.label("fixed").or(Some("clean"));
    for (is_racy, verdicts) in [(false, fixed), (true, case.label("racy"))] {
        let Some(verdicts) = verdicts else { continue };
        let command = case.command(&path, is_racy);
        let command = Vec::from_iter(command.iter().map(String::as_str));
        for backend in case.label("backends").unwrap_or("cpu gpu-sim").split(' ') {
            let run = check(&format!("--backend {backend} --timeout 120"), &command);
            if let Err(fault) = case.judge(&run, is_racy, verdicts) {
                let form = if is_racy { "racy" } else { "fixed" };
                let (report, stderr) = (run.report.to_json(), run.stderr);
                faults.push(format!("{form} on {backend}: {fault}\n{stderr}\n{report}"));
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Makes a test of each case in `tests/FOLDER/cases`: `cases!("as_built", "cu", nvcc: a, b)`.
/// The test needs the tool that is named.
macro_rules! cases {
    ($folder:literal, $extension:literal, $tool:ident: $($name:ident),* $(,)?) => {
        $(#[grace_needs::needs($tool)]
        #[test]
        fn $name() {
            $crate::labelled::verify(concat!($folder, "/cases/", stringify!($name), ".", $extension));
        })*

        #[allow(dead_code, reason = "only some suites check that their list is whole")]
        const CASES: &[&str] = &[$(concat!(stringify!($name), ".", $extension)),*];
    };
}
pub(crate) use cases;
