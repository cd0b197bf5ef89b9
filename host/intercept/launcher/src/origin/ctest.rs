//! Finds the name of a test in ctest's own list, by its command, directory and environment.

use std::collections::HashMap;
use std::path::Path;
use std::process::{Command, Stdio};

use grace_journal::CtestChild;
use serde_json::Value;

const TEST_FILE: &str = "CTestTestfile.cmake";

/// The tests of each build tree and configuration.
#[derive(Default)]
pub struct Lists(HashMap<(String, Option<String>), Vec<Value>>);

/// One of ctest's tests.
pub struct Test {
    /// Tests that ctest runs in exactly the same way are all named.
    name: String,
    /// The one test of GoogleTest's that its command chooses.
    filter: Option<String>,
}

impl Test {
    /// The full name of a test that ran inside this one, or of this one.
    pub fn around(&self, inner: Option<&str>) -> String {
        match inner.filter(|&inner| self.filter.as_deref() != Some(inner) && self.name != inner) {
            Some(inner) => format!("{}: {inner}", self.name),
            None => self.name.clone(),
        }
    }
}

impl Lists {
    pub fn name(&mut self, child: &CtestChild) -> Option<Test> {
        let key = (child.build.clone(), child.configuration.clone());
        let tests = self.0.entry(key);
        let tests = tests.or_insert_with(|| list(child).unwrap_or_default());
        let best = tests
            .iter()
            .filter_map(|test| likeness(test, child))
            .max()?;
        let alike = tests.iter().filter(|t| likeness(t, child) == Some(best));
        let names = Vec::from_iter(alike.filter_map(|test| test["name"].as_str()));
        let mut arguments = child.arguments.iter();
        let filter = arguments.find_map(|argument| argument.strip_prefix("--gtest_filter="));
        Some(Test {
            name: names.join(" or "),
            filter: filter.map(Into::into),
        })
    }
}

/// Asks ctest. It is run in a folder of ours, since it would overwrite the log of the user's run.
fn list(child: &CtestChild) -> Option<Vec<Value>> {
    let above = Path::new(&child.build).ancestors();
    let tree = above.skip_while(|folder| !folder.join(TEST_FILE).exists());
    let top = tree.take_while(|f| f.join(TEST_FILE).exists()).last()?;
    let scratch = tempfile::tempdir().ok()?;

    let text = format!("subdirs([==[{}]==])\n", top.to_str()?);
    std::fs::write(scratch.path().join(TEST_FILE), text).ok()?;
    let mut ctest = Command::new(&child.ctest);
    ctest.arg("--show-only=json-v1").current_dir(&scratch);
    ctest.args(child.configuration.iter().flat_map(|name| ["-C", name]));
    let output = ctest.stdin(Stdio::null()).output().ok()?;
    let mut list: Value = serde_json::from_slice(&output.stdout).ok()?;
    serde_json::from_value(list.get_mut("tests")?.take()).ok()
}

fn strings(list: &Value) -> Vec<&str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(Value::as_str).collect()
}

/// How well a test fits the process, if it can be that one. Greater is better.
fn likeness(test: &Value, child: &CtestChild) -> Option<(u8, bool, usize)> {
    let property = |name: &str| {
        let mut all = test["properties"].as_array().into_iter().flatten();
        all.find(|p| p["name"] == name)
            .map_or(&Value::Null, |p| &p["value"])
    };
    let (command, seen) = (strings(&test["command"]), &child.arguments);
    let seen = Vec::from_iter(seen.iter().map(String::as_str));
    let fit = match (command.last()?, seen.is_empty()) {
        (_, true) => return None,
        _ if command == seen => 3,
        // The system has put a script's interpreter first.
        _ if seen.ends_with(&command) => 2,
        // A wrapper such as `env` or a shell has replaced itself with the rest of its command.
        (last, _) if command.ends_with(&seen) || last.ends_with(&seen.join(" ")) => 1,
        _ => return None,
    };
    let mut variables = strings(property("ENVIRONMENT"));
    let is_set = |variable: &&str| child.environment.contains(&CtestChild::digest(variable));
    variables.retain(is_set);
    let directory = property("WORKING_DIRECTORY").as_str().map(Path::new);
    let directory = directory.and_then(|path| path.canonicalize().ok());
    let is_there = directory.is_some_and(|path| path == Path::new(&child.directory));
    Some((fit, is_there, variables.len()))
}
