//! Runs the commands of the README and the manual.
//!
//! Each page has a scratch folder, which starts with the corpus's `reduce_warp_tail_racy`.
//! - A fence with `title="NAME"` is written there as that file.
//! - The commands of `sh` fences run there in one bash, as do a `yaml` fence's `run: grace-rs` steps.
//! - A command must exit 0, unless its comment says `exits N`.
//! - Left out are those whose comment says `needs a GPU`, and those that build or install.
//! - One whose comment says `needs rust-src` runs only if `GRACE_RUST_SRC` is set, as it is in CI.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, thread};

use crate::{Folder, RACY, Run, repository};

/// How the commands start that build or install the project, which `.ci/run` does.
const BUILDERS: &[&str] = &["cargo ", "pip ", "maturin ", "git ", "rustup ", ".ci/"];

struct Fence {
    language: String,
    title: Option<String>,
    /// Each with its number in the page.
    lines: Vec<(usize, String)>,
}

fn fences(page: &str) -> Vec<Fence> {
    let mut fences = Vec::new();
    let mut lines = std::iter::zip(1.., page.lines());
    while let Some((_, line)) = lines.next() {
        let Some((indent, info)) = line.split_once("```").filter(|(a, _)| a.trim().is_empty())
        else {
            continue;
        };
        let body = lines.by_ref().take_while(|(_, line)| line.trim() != "```");
        let unindented = |line: &str| line.strip_prefix(indent).unwrap_or(line).to_owned();
        let title = info
            .split_once("title=\"")
            .and_then(|(_, rest)| rest.split('"').next());
        fences.push(Fence {
            language: info.split(' ').next().unwrap().into(),
            title: title.map(Into::into),
            lines: body
                .map(|(number, line)| (number, unindented(line)))
                .collect(),
        });
    }
    fences
}

impl Fence {
    /// Each command with its line. A backslash continues one.
    fn commands(&self) -> Vec<(usize, String)> {
        let mut commands: Vec<(usize, String)> = Vec::new();
        for (number, line) in &self.lines {
            match (self.language.as_str(), commands.last_mut()) {
                ("yaml", _) => {
                    let step = line.split_once("run: grace-rs");
                    commands.extend(step.map(|(_, rest)| (*number, format!("grace-rs{rest}"))));
                }
                (_, _) if self.title.is_some() => {}
                ("sh" | "bash", Some((_, last))) if last.ends_with('\\') => {
                    *last += &format!("\n{line}")
                }
                ("sh" | "bash", _) if line.trim().is_empty() || line.starts_with('#') => {}
                ("sh" | "bash", _) => commands.push((*number, line.clone())),
                ("" | "console" | "shell", _) => {
                    panic!("line {number}: make this fence `sh` or `text`")
                }
                _ => {}
            }
        }
        commands
    }
}

/// The command as it is run, with its exit code; none if it is left out.
fn runnable(command: &str) -> Option<(String, u8)> {
    let comment = command.split_once(" # ").map_or("", |(_, comment)| comment);
    let command = command
        .replace("cargo run --release -- ", "grace-rs ")
        .replace("cargo run -- ", "grace-rs ")
        .replace("target/release/grace-rs ", "grace-rs ");
    if comment.contains("needs a GPU") || BUILDERS.iter().any(|start| command.starts_with(start)) {
        return None;
    }
    let code = comment
        .split_once("exits ")
        .map(|(_, rest)| rest[..1].parse().unwrap());
    Some((command, code.unwrap_or(0)))
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A bash script that does what the page says, and stops at the first surprise.
fn script(fences: &[Fence]) -> String {
    let mut script = String::new();
    for fence in fences {
        if let Some(title) = &fence.title {
            let text: String = fence
                .lines
                .iter()
                .map(|(_, line)| line.clone() + "\n")
                .collect();
            let (path, text) = (quoted(title), quoted(&text));
            writeln!(
                script,
                "mkdir -p \"$(dirname {path})\"; printf %s {text} > {path}"
            )
            .unwrap();
        }
        for (number, command) in fence.commands() {
            if let Some((command, code)) = runnable(&command) {
                let complaint = format!("line {number} exits $status, not {code}");
                let check =
                    format!("[ $status = {code} ] || {{ echo \"{complaint}\" >&2; exit 1; }}");
                writeln!(script, "{command}\nstatus=$?; {check}").unwrap();
            }
        }
    }
    script
}

fn follow(folder: &Folder, script: &str) -> Run {
    let binary = Path::new(env!("CARGO_BIN_EXE_grace-rs"));
    let path = env::var_os("PATH").unwrap_or_default();
    let path = binary
        .parent()
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path));
    let mut bash = folder.tool("bash", "-o pipefail -c");
    Run::of(bash.arg(script).env("PATH", env::join_paths(path).unwrap()))
}

/// Follows a page, unless whether it needs tools differs from `with_tools`.
fn check(page: &Path, with_tools: bool) {
    let fences = fences(&fs::read_to_string(page).unwrap());
    let script = script(&fences);
    let commands = fences.iter().flat_map(Fence::commands);
    let commands: String = commands
        .filter_map(|(_, text)| Some(runnable(&text)?.0 + " "))
        .collect();
    let signs = ["nvcc ", ".cu ", "needs rust-src", ".github/workflows/"];
    if signs
        .iter()
        .any(|sign| (commands.clone() + &script).contains(sign))
        != with_tools
    {
        return;
    }
    let folder = Folder::case(RACY);
    for part in ["tests/corpus", "tests/bench", "tests/programs"] {
        if commands.contains(part) {
            folder.copy(part, part);
        }
    }
    follow(&folder, &script).exits(0);
    for title in fences.iter().flat_map(|fence| &fence.title) {
        if title.starts_with(".github/workflows/") {
            let words = format!("--builtin-schema vendor.github-workflows {title}");
            Run::of(&mut folder.tool("check-jsonschema", &words)).exits(0);
        }
    }
}

#[test]
fn every_page_that_needs_no_tool_runs() {
    check_all(false);
}

#[grace_needs::needs(nvcc, check-jsonschema, GRACE_RUST_SRC)]
#[test]
fn every_other_command_that_needs_no_gpu_runs() {
    check_all(true);
}

fn check_all(with_tools: bool) {
    let manual = fs::read_dir(repository().join("docs")).unwrap();
    let manual = manual.map(|entry| entry.unwrap().path());
    let manual = manual.filter(|path| path.extension().is_some_and(|end| end == "md"));
    thread::scope(|scope| {
        for page in manual.chain([repository().join("README.md")]) {
            // A failure is reported under the thread's name.
            let thread = thread::Builder::new().name(page.display().to_string());
            thread
                .spawn_scoped(scope, move || check(&page, with_tools))
                .unwrap();
        }
    });
}

#[test]
fn a_page_that_is_wrong_fails() {
    let run = |commands: &str| {
        let page = format!("```text title=\"a/b\"\nit's\n```\n```sh\n{commands}\n```\n");
        follow(&Folder::empty(), &script(&fences(&page)))
    };
    run("cd a\ncat \\\n  b\nfalse # exits 1\nfalse # needs a GPU")
        .exits(0)
        .prints("it's");
    run("true\ncargo run -- lsit")
        .exits(1)
        .mentions("line 6 exits 2, not 0");
    run("grace-rs list # exits 3").exits(1);
}
