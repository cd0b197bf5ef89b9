//! One finding as a baseline records it, and the findings that it matches.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::sources::Files;
use crate::words::file_name;
use crate::{Finding, Kind, Position};

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Entry {
    /// Demangled, since a Rust name holds a hash that changes from build to build.
    pub kernel: String,
    kind: Kind,
    variable: Option<String>,
    /// The outermost lines.
    lines: Vec<Line>,
    /// The call paths, outermost first; empty if they hold only `lines`. Earlier releases did not
    /// record them, and such an entry is coarse: it matches a finding with any.
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined: Option<Vec<Vec<Line>>>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Line {
    /// Without its folders, which differ from machine to machine.
    file: String,
    line: u32,
    /// Unknown if the source was not found.
    code: Option<String>,
}

/// What a [`Key`] takes from each line, besides its file.
#[derive(Clone, Copy)]
pub(super) enum Lookup<'a> {
    /// Its number and its code.
    Unmoved,
    /// Its code, or its number if that is unknown.
    ByCode,
    /// Its number in these files, and its code in the others.
    ByNumberIn(&'a HashSet<&'a str>),
}

/// A hash under which to look for the entries that another may match.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key(u64);

impl Entry {
    pub fn new(finding: &Finding, files: &mut Files<'_>) -> Self {
        let mut describe = |lines: Vec<crate::Line<'_>>| -> Vec<Line> {
            lines
                .into_iter()
                .map(|line| Line::new(line, files))
                .collect()
        };
        let mut lines = describe(finding.lines());
        lines.sort();
        let paths = Some(finding.call_paths());
        let paths = paths.filter(|paths| paths.iter().any(|path| path.len() > 1));
        let mut inlined: Vec<_> = paths.into_iter().flatten().map(describe).collect();
        inlined.sort();
        let variable = finding.accesses.iter().find_map(|a| a.symbol.as_deref());
        Self {
            kernel: grace_demangle::signature(&finding.kernel),
            kind: finding.kind,
            variable: variable.map(grace_demangle::variable),
            lines,
            inlined: Some(inlined),
        }
    }

    /// The finding as it is described when its inlined calls are unknown, as earlier releases had it
    /// for `nvcc -G`: by its innermost lines. None if it has no inlined frames.
    pub fn without_calls(finding: &Finding, files: &mut Files<'_>) -> Option<Self> {
        if finding.accesses.iter().all(|a| a.stack.is_empty()) {
            return None;
        }
        let mut finding = finding.clone();
        for access in &mut finding.accesses {
            if let Some(innermost) = access.stack.drain(..).next() {
                access.at = innermost;
            }
        }
        Some(Self::new(&finding, files))
    }

    /// Whether it records a call path.
    pub fn has_calls(&self) -> bool {
        self.inlined.iter().flatten().next().is_some()
    }

    /// The same with today's names. Earlier releases left those with nvcc's prefix mangled.
    pub fn respelled(mut self) -> Self {
        if let Some(name) = grace_demangle::without_unit_prefix(&self.kernel) {
            self.kernel = grace_demangle::signature(name);
        }
        if let Some(name) = self
            .variable
            .as_deref()
            .and_then(grace_demangle::without_unit_prefix)
        {
            self.variable = Some(grace_demangle::variable(name));
        }
        self
    }

    /// Whether it knows nothing of inlined frames.
    pub fn is_coarse(&self) -> bool {
        self.inlined.is_none()
    }

    /// Its outermost lines and then, unless they are to be left out, each call path.
    fn lists(&self, is_coarse: bool) -> impl Iterator<Item = &Vec<Line>> {
        let paths = self.inlined.iter().flatten().filter(move |_| !is_coarse);
        std::iter::once(&self.lines).chain(paths)
    }

    /// The files of which it lacks some code.
    pub fn unread_files(&self) -> impl Iterator<Item = &str> {
        let lines = self.lists(false).flatten();
        lines
            .filter(|line| line.code.is_none())
            .map(|line| line.file.as_str())
    }

    /// What earlier releases told findings apart by.
    pub fn outermost(&self) -> impl Eq + Hash {
        (&self.kernel, self.kind, &self.lines)
    }

    /// With `is_coarse`, the key has only what a coarse entry knows.
    pub fn key(&self, lookup: Lookup<'_>, is_coarse: bool) -> Key {
        let mut hasher = DefaultHasher::new();
        (&self.kernel, self.kind.former(), &self.variable).hash(&mut hasher);
        for Line { file, line, code } in self.lists(is_coarse).flatten() {
            let (has_number, has_code) = match lookup {
                Lookup::Unmoved => (true, true),
                Lookup::ByCode => (code.is_none(), true),
                Lookup::ByNumberIn(files) => {
                    let is_unread = files.contains(file.as_str());
                    (is_unread, !is_unread)
                }
            };
            (file, has_number.then_some(line), has_code.then_some(code)).hash(&mut hasher);
        }
        Key(hasher.finish())
    }

    /// Whether it stands for the finding that `found` describes.
    pub fn matches(&self, found: &Self) -> bool {
        let is_coarse = self.is_coarse();
        let lengths = |entry: &Self| -> Vec<_> { entry.lists(is_coarse).map(Vec::len).collect() };
        let [ours, theirs] = [self, found].map(|entry| entry.lists(is_coarse).flatten());
        (self.kind == found.kind || (is_coarse && self.kind.covers(found.kind)))
            && (&self.kernel, &self.variable) == (&found.kernel, &found.variable)
            && lengths(self) == lengths(found)
            && std::iter::zip(ours, theirs).all(|(a, b)| a.matches(b))
    }

    /// Names it by its innermost lines.
    pub fn phrase(&self) -> String {
        let paths = self.inlined.iter().flatten();
        let mut lines: Vec<_> = paths.filter_map(|path| path.last()).collect();
        if lines.is_empty() {
            lines.extend(&self.lines);
        }
        let lines: Vec<_> = lines
            .iter()
            .map(|l| format!(" {}:{}", l.file, l.line))
            .collect();
        let at = if lines.is_empty() { "" } else { " at" };
        let (kind, kernel) = (self.kind.name(), &self.kernel);
        format!("the {kind} of `{kernel}`{at}{}", lines.join(" and"))
    }
}

impl Line {
    fn new((file, line): crate::Line<'_>, files: &mut Files<'_>) -> Self {
        let at = Position {
            file: file.into(),
            line,
            column: 0,
        };
        let words = |code: String| code.split_whitespace().collect::<Vec<_>>().join(" ");
        Self {
            file: file_name(file).into(),
            line,
            code: files.code(&at).map(words),
        }
    }

    fn matches(&self, other: &Self) -> bool {
        self.file == other.file
            && match (&self.code, &other.code) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => self.line == other.line,
            }
    }
}
