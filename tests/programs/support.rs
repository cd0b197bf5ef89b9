//! Builds the test programs, and runs them under grace-rs.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::{Arc, Mutex, OnceLock};

use grace_report::{Kind, Report, Severity, Verdict};

pub const BINARY: &str = env!("CARGO_BIN_EXE_grace-rs");
pub const BACKENDS: [&str; 2] = ["cpu", "gpu-sim"];
/// Compiling to machine code as well would only take time.
pub const SHARED: &str = "-lineinfo -arch=compute_90 -cudart shared";

pub fn source(name: &str) -> String {
    format!(
        "{}/tests/programs/sources/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}

pub fn folder() -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join("programs");
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

/// Compiles a source once, however many tests ask, and not again while it is unchanged.
pub fn build(name: &str, flags: &str) -> String {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    // Flags can be longer than a file's name may be.
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one((name, flags));
    let stem = Path::new(name).file_stem().unwrap().display();
    let path = folder().join(format!("{stem}-{digest:016x}"));
    let once = BUILT
        .lock()
        .unwrap()
        .entry(path.clone())
        .or_default()
        .clone();
    once.get_or_init(|| {
        let time = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        if [name, "check.h"]
            .iter()
            .any(|input| time(source(input).as_ref()) > time(&path))
        {
            let draft = path.with_extension(std::process::id().to_string());
            let mut nvcc = Command::new("nvcc");
            nvcc.args(flags.split(' '))
                .arg(source(name))
                .arg("-o")
                .arg(&draft);
            assert!(nvcc.status().unwrap().success());
            std::fs::rename(draft, &path).unwrap();
        }
    });
    path.to_str().unwrap().into()
}

pub fn steps() -> String {
    build("steps.cu", SHARED)
}

pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    pub report: Report,
}

/// Runs `grace-rs run OPTIONS -- COMMAND`.
pub fn check(options: &str, command: &[&str]) -> Run {
    run(Command::new(BINARY), options, &[&["--"], command].concat())
}

/// Runs `grace-rs run OPTIONS ARGUMENTS`, in the environment that `grace` has been given.
pub fn run(mut grace: Command, options: &str, arguments: &[&str]) -> Run {
    let report = tempfile::NamedTempFile::new().unwrap();
    grace
        .args(["run", "--format", "json", "-o"])
        .arg(report.path());
    grace.args(options.split_whitespace()).args(arguments);
    Run::new(&grace.output().unwrap(), report.path())
}

impl Run {
    pub fn new(output: &Output, report: &Path) -> Self {
        let [stdout, stderr] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let report = Report::from_json(&std::fs::read_to_string(report).unwrap_or_default());
        Self {
            code: output.status.code(),
            report: report.unwrap_or_else(|error| panic!("{error}\n{stdout}\n{stderr}")),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn ends(&self, verdict: Verdict, code: i32) -> &Self {
        let context = format!(
            "{}\n{}\n{}",
            self.stdout,
            self.stderr,
            self.report.to_json()
        );
        assert_eq!(
            (self.report.verdict(), self.code),
            (verdict, Some(code)),
            "{context}"
        );
        self
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        assert_eq!(self.stdout, text, "{}", self.stderr);
        self
    }

    /// Asserts that something is listed as unchecked for a reason with these words.
    #[track_caller]
    pub fn misses(&self, words: &str) -> &Self {
        let unchecked = &self.report.unchecked;
        assert!(
            unchecked.iter().any(|gap| gap.reason.contains(words)),
            "{unchecked:?}"
        );
        self
    }

    /// Asserts that these kernels race, each between its lines marked `race: KERNEL`, and no other.
    #[track_caller]
    pub fn races(&self, file: &str, kernels: &[&str]) -> &Self {
        let text = std::fs::read_to_string(source(file)).unwrap();
        let marked = |kernel: &str| {
            let lines = (1..).zip(text.lines());
            let lines = lines.filter(|(_, line)| line.ends_with(&format!("// race: {kernel}")));
            (
                kernel.to_owned(),
                lines.map(|(number, _)| number).collect::<Vec<u32>>(),
            )
        };
        let errors = self
            .report
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error);
        let mut found = BTreeMap::<String, Vec<u32>>::new();
        for finding in errors {
            assert!(
                matches!(finding.kind, Kind::ReadWrite | Kind::WriteWrite),
                "{finding:?}"
            );
            assert!(
                finding.lines().iter().all(|(path, _)| path.ends_with(file)),
                "{finding:?}"
            );
            let name = grace_demangle::function(&finding.kernel);
            let lines = found
                .entry(name.split('<').next().unwrap().into())
                .or_default();
            lines.extend(finding.lines().iter().map(|(_, line)| line));
            lines.sort_unstable();
            lines.dedup();
        }
        assert_eq!(
            found,
            kernels.iter().copied().map(marked).collect(),
            "{}",
            self.stderr
        );
        self
    }
}
