//! The GPU backend, the benchmark and the hardware script, on the stand-in driver.
//!
//! Nothing here touches a GPU, even where there is one.
#![cfg(checks_programs)]

mod bench;
mod devices;
mod install;
mod labelled;
mod libraries;
mod rules;
mod script;

use std::env;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const GRACE: &str = env!("CARGO_BIN_EXE_grace-rs");
const STAND_IN_NAME: &str = "Stand-in driver on the emulator (not hardware)";

fn tests_folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

/// A working folder, whose commands find the stand-in as `libcuda.so.1` and the mock sanitizer.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("a gpu ").tempdir().unwrap();
        install::install_driver(folder.path());
        Self(folder)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The text of a file in the folder.
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = env::var_os("PATH").unwrap_or_default();
        let mock = tests_folder().join("hardware/mock");
        let path = env::join_paths([mock].into_iter().chain(env::split_paths(&path)));
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("PATH", path.unwrap())
            .env("LD_LIBRARY_PATH", self.0.path())
            .env("STAND_IN_LOG", self.path("driver.log"))
            .env_remove("CUDA_VISIBLE_DEVICES");
        command
    }
}

/// Runs a command that must exit with `code`, and returns its standard output and error.
#[track_caller]
fn expect(command: &mut Command, code: i32) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert_eq!(output.status.code(), Some(code), "{command:?}\n{text}");
    text
}

#[track_caller]
fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
