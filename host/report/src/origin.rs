//! Where in a program a finding's launch came from.

use serde::{Deserialize, Serialize};

use crate::{plural, printable};

/// How many other tests, and how many frames, the forms for people list.
const LISTED_TESTS: usize = 10;
const LISTED_FRAMES: usize = 12;

/// The launch of a program that showed a finding's witness.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The command line of its process, quoted as for a shell.
    pub command: String,
    /// The id of that process.
    pub pid: u32,
    /// Its number among the process's launches of kernels that the filters admit, from 1.
    pub launch: u64,
    /// On a GPU, if later launches of the kernel were under way too: the number of the last. Any
    /// of them may be the one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_launch: Option<u64>,
    /// The test that was running.
    pub test: Option<String>,
    /// The other tests whose launches showed the same finding.
    pub other_tests: Vec<String>,
    /// The user's calls that led to it, innermost first.
    pub host_stack: Vec<HostFrame>,
}

/// One call on the host.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct HostFrame {
    /// The function that made it, unless its file is stripped.
    pub function: Option<String>,
    /// The source file, in Python or with debug information.
    pub file: Option<String>,
    /// The line in that file.
    pub line: Option<u32>,
    /// For machine code, the executable or library.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// The address of the call in that, as `addr2line` takes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<u64>,
}

impl HostFrame {
    fn describe(&self) -> String {
        let function = self.function.as_deref().unwrap_or("?");
        printable(&match (&self.file, self.line, &self.object) {
            (Some(file), Some(line), _) => format!("{function} at {file}:{line}"),
            (_, _, Some(object)) => {
                format!("{function} in {object}+{:#x}", self.address.unwrap_or(0))
            }
            _ => function.into(),
        })
    }
}

impl Origin {
    /// Every test that showed the finding.
    pub fn tests(&self) -> impl Iterator<Item = &str> {
        (self.test.iter().chain(&self.other_tests)).map(String::as_str)
    }

    /// Adds the tests of another launch that showed the same finding.
    pub(crate) fn absorb(&mut self, other: Self) {
        for test in other.test.into_iter().chain(other.other_tests) {
            if !self.tests().any(|known| known == test) {
                self.other_tests.push(test);
            }
        }
    }

    /// What people are told of it. A race between launches tells of each launch itself.
    pub(crate) fn notes(&self, with_launch: bool) -> Vec<String> {
        let test = self.test.as_deref().map(printable);
        let mut notes = Vec::from_iter(test.map(|test| format!("in test `{test}`")));
        let launch = match self.last_launch {
            Some(last) => format!("one of launches {} to {last}", self.launch),
            None => format!("launch {}", self.launch),
        };
        let (pid, command) = (self.pid, printable(&self.command));
        let frames = list_frames(&self.host_stack);
        notes.push(match with_launch {
            true => format!("{launch} of process {pid}, `{command}`{frames}"),
            false => format!("in process {pid}, `{command}`"),
        });
        if !self.other_tests.is_empty() {
            let count = plural(self.other_tests.len(), "other test");
            let names = self.other_tests.iter();
            let names = names.map(|name| format!("`{}`", printable(name)));
            let names = list(names, LISTED_TESTS, "more test");
            notes.push(format!("also in {count}:{names}"));
        }
        notes
    }
}

/// A stack, with each frame on an indented line.
pub(crate) fn list_frames(stack: &[HostFrame]) -> String {
    let frames = (stack.iter()).map(|frame| format!("from {}", frame.describe()));
    list(frames, LISTED_FRAMES, "more frame")
}

/// The first `limit` items, each on an indented line, and a count of the rest.
fn list(items: impl ExactSizeIterator<Item = String>, limit: usize, noun: &str) -> String {
    let rest = items.len().saturating_sub(limit);
    let rest = (rest > 0).then(|| format!("and {}, in the JSON report", plural(rest, noun)));
    let lines = items.take(limit).chain(rest);
    lines.map(|line| format!("\n  {line}")).collect()
}
