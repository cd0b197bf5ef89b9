//! Shows labelled places in source files, which may be missing or may have changed.

use std::ops::Range;

use annotate_snippets::{AnnotationKind, Element, Level, Origin, Patch, Snippet};

use crate::sources::Files;
use crate::{Insertion, Position, Sources, printable};

/// Lines that are further apart than this get a snippet each, since the renderer reads all between.
const MAX_DISTANCE: u32 = 64;

/// A place, and what to say about it.
pub struct Label<'r> {
    pub at: &'r Position,
    pub text: String,
}

/// Makes snippets.
pub struct Snippets<'s> {
    pub files: Files<'s>,
    /// The files of which a line could not be shown, in the order met.
    pub missing: Vec<String>,
}

/// The files that `positions` name, each once, in the order met.
pub fn files_of<'r>(positions: impl Iterator<Item = &'r Position>) -> Vec<&'r str> {
    let mut files = Vec::new();
    for at in positions {
        if !files.contains(&at.file.as_str()) {
            files.push(at.file.as_str());
        }
    }
    files
}

impl<'s> Snippets<'s> {
    pub fn new(sources: &'s dyn Sources) -> Self {
        Self {
            files: Files::new(sources),
            missing: Vec::new(),
        }
    }

    /// Whether all of `positions` in `file` can be shown. If one line is gone, the file has
    /// changed, and the others may be wrong too.
    pub fn can_show<'r>(
        &mut self,
        file: &str,
        positions: impl Iterator<Item = &'r Position>,
    ) -> bool {
        let mut here = positions.filter(|at| at.file == file).peekable();
        // A call with no debug information has its program for a file.
        if here.peek().is_some_and(|at| at.line == 0) {
            return false;
        }
        let is_whole = here.all(|at| self.files.code(at).is_some());
        if !is_whole && !self.missing.iter().any(|known| known == file) {
            self.missing.push(file.to_owned());
        }
        is_whole
    }

    /// One snippet for each file that `labels` name. The first label is the primary one.
    pub fn show(&mut self, labels: &[Label<'_>]) -> Vec<Element<'static>> {
        let positions = || labels.iter().map(|label| label.at);
        let (mut snippets, mut bare) = (Vec::new(), Vec::new());
        for file in files_of(positions()) {
            let kinds = std::iter::once(AnnotationKind::Primary)
                .chain(std::iter::repeat(AnnotationKind::Context));
            let here: Vec<_> = std::iter::zip(labels, kinds)
                .filter(|(label, _)| label.at.file == file)
                .collect();
            if self.can_show(file, positions()) {
                let lines = self.files.lines(file);
                let is_near = |(a, _): &(&Label<'_>, _), (b, _): &(&Label<'_>, _)| {
                    a.at.line.abs_diff(b.at.line) <= MAX_DISTANCE
                };
                snippets.extend(
                    here.chunk_by(is_near)
                        .map(|near| snippet(file, &lines, near)),
                );
            } else {
                bare.extend(here.iter().flat_map(|(label, _)| without_code(label)));
            }
        }
        snippets.extend(bare);
        snippets
    }

    /// Each insertion as a new line above the one that it goes before, where that can be shown.
    pub fn patch(&mut self, insertions: &[Insertion]) -> Vec<Element<'static>> {
        let patch = |Insertion { before, text, .. }: &Insertion| {
            if self.missing.contains(&before.file) {
                return None;
            }
            let line = printable(&self.files.code(before)?);
            let added = printable(&self.files.indented(text, before));
            let snippet = Snippet::source(line + "\n")
                .path(printable(&before.file))
                .line_start(before.line as usize);
            Some(snippet.patch(Patch::new(0..0, added + "\n")).into())
        };
        insertions.iter().filter_map(patch).collect()
    }
}

fn snippet(
    file: &str,
    lines: &[String],
    labels: &[(&Label<'_>, AnnotationKind)],
) -> Element<'static> {
    let numbers = || labels.iter().map(|(label, _)| label.at.line as usize);
    let (first, last) = (numbers().min().unwrap_or(1), numbers().max().unwrap_or(1));
    let mut text = String::new();
    let mut starts = Vec::new();
    for line in &lines[first - 1..last] {
        starts.push(text.len());
        text += &printable(line);
        text.push('\n');
    }
    let annotations = labels.iter().map(|(label, kind)| {
        let number = label.at.line as usize;
        let line = &lines[number - 1];
        let shown = |offset: usize| starts[number - first] + printable(&line[..offset]).len();
        let span = underline(line, label.at.column);
        kind.span(shown(span.start)..shown(span.end))
            .label(label.text.clone())
    });
    Snippet::source(text)
        .path(printable(file))
        .line_start(first)
        .annotations(annotations)
        .into()
}

/// The bytes of `line` from `column` to the end of its code. Compilers count columns in different
/// ways, so one that does not fall at the start of an expression gives all of the code.
fn underline(line: &str, column: u32) -> Range<usize> {
    let indent = line.len() - line.trim_start().len();
    let comment = [" // ", "\t// ", " # "]
        .iter()
        .filter_map(|marker| line[indent..].find(marker))
        .min();
    let end = line[..comment.map_or(line.len(), |at| indent + at)]
        .trim_end()
        .len();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let starts_expression = |&(at, c): &(usize, char)| {
        let inside_word = is_word(c) && line[..at].ends_with(is_word);
        let is_filler = c.is_whitespace() || ")]};,".contains(c);
        (indent..end).contains(&at) && !is_filler && !inside_word
    };
    let pointed = line.char_indices().nth((column as usize).wrapping_sub(1));
    pointed
        .filter(starts_expression)
        .map_or(indent, |(at, _)| at)..end
}

fn without_code(label: &Label<'_>) -> [Element<'static>; 2] {
    let mut origin = Origin::path(printable(&label.at.file));
    if label.at.line > 0 {
        origin = origin.line(label.at.line as usize);
    }
    [
        origin.into(),
        Level::NOTE.message(label.text.clone()).into(),
    ]
}
