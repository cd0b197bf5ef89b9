//! The `grace-rs` binary, run as users run it.

#[path = "cli/bad_input.rs"]
mod bad_input;
#[path = "cli/ci.rs"]
mod ci;
#[path = "cli/commands.rs"]
mod commands;
#[path = "cli/debug_builds.rs"]
mod debug_builds;
#[path = "cli/docs.rs"]
mod docs;
#[path = "cli/files.rs"]
mod files;
#[path = "cli/findings.rs"]
mod findings;
#[path = "cli/long_reports.rs"]
mod long_reports;
#[path = "cli/long_runs.rs"]
mod long_runs;
#[path = "cli/page.rs"]
mod page;
#[path = "cli/released.rs"]
mod released;
#[path = "cli/reports.rs"]
mod reports;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::TempDir;

const RACY: &str = "reduce_warp_tail_racy";
const FIXED: &str = "reduce_warp_tail_fixed";

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A scratch folder that commands run in. Its name has a space and an accent, as people's do.
struct Folder(TempDir);

impl Folder {
    fn empty() -> Self {
        Self(TempDir::with_prefix("mes données ").unwrap())
    }

    /// A copy of a corpus case.
    fn case(name: &str) -> Self {
        let folder = Self::empty();
        folder.copy(&format!("tests/corpus/{name}"), "");
        folder
    }

    /// Copies what a folder of the repository holds into the folder `to`.
    fn copy(&self, from: &str, to: &str) {
        fs::create_dir_all(self.path(to)).unwrap();
        for entry in fs::read_dir(repository().join(from)).unwrap() {
            let entry = entry.unwrap();
            let name = entry.file_name().into_string().unwrap();
            let copy = Path::new(to).join(&name);
            let copy = copy.to_str().unwrap();
            if entry.path().is_dir() {
                self.copy(&format!("{from}/{name}"), copy);
            } else {
                fs::write(self.path(copy), fs::read(entry.path()).unwrap()).unwrap();
            }
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn edit(&self, name: &str, change: impl FnOnce(&str) -> String) {
        let before = String::from_utf8(self.read(name)).unwrap();
        let after = change(&before);
        assert_ne!(before, after, "the edit changed nothing in {name}");
        fs::write(self.path(name), after).unwrap();
    }

    /// The command with these words as its arguments. It sees no GPU, whatever the machine has.
    fn command(&self, words: &str) -> Command {
        self.tool(env!("CARGO_BIN_EXE_grace-rs"), words)
    }

    /// The same for another program.
    fn tool(&self, program: &str, words: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(words.split_whitespace())
            .current_dir(self.0.path())
            .env("CUDA_VISIBLE_DEVICES", "-1")
            .env_remove("CLICOLOR_FORCE")
            .env_remove("NO_COLOR");
        command
    }

    fn grace(&self, words: &str) -> Run {
        Run::of(&mut self.command(words))
    }
}

#[derive(Debug)]
struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &mut Command) -> Self {
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        Self {
            code: status.code(),
            stdout: String::from_utf8(stdout).unwrap(),
            stderr: String::from_utf8(stderr).unwrap(),
        }
    }

    #[track_caller]
    fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn prints(self, part: &str) -> Self {
        assert!(
            self.stdout.contains(part),
            "no `{part}` in\n{}",
            self.stdout
        );
        self
    }

    #[track_caller]
    fn mentions(self, part: &str) -> Self {
        assert!(
            self.stderr.contains(part),
            "no `{part}` in\n{}",
            self.stderr
        );
        self
    }

    /// Asserts that the command was refused, with this in its message and no report.
    #[track_caller]
    fn refuses(self, part: &str) -> Self {
        assert_eq!(self.stdout, "");
        self.exits(2).mentions(part)
    }

    /// Standard output, all of which must be JSON.
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
