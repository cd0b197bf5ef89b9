//! The kernel's source: its language, and where its statements begin and end.
//!
//! This is no parser. It finds the statements that have their lines to themselves, and leaves out
//! whatever it does not recognise, which only costs a place for a barrier.

mod braces;
mod indented;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::path::Path;

use grace_report::Barrier;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Cuda,
    Rust,
    Numba,
    Triton,
    Ptx,
}

impl Language {
    /// The language of a source file that was compiled to `ptx`, in which the kernel has this name.
    pub fn of(file: &str, ptx: &str, kernel: &str) -> Self {
        // PTX that comes out of a cubin has no header. Numba mangles names, and Triton does not.
        let is_from_nvvm =
            || kernel.starts_with("_ZN") || ptx.lines().take(8).any(|line| line.contains("NVVM"));
        match Path::new(file).extension().and_then(|text| text.to_str()) {
            Some("rs") => Self::Rust,
            Some("py") if is_from_nvvm() => Self::Numba,
            Some("py") => Self::Triton,
            _ => Self::Cuda,
        }
    }

    /// The statement for a barrier, if the language has one.
    pub fn spell(self, barrier: Barrier) -> Option<&'static str> {
        Some(match (self, barrier) {
            (Self::Cuda, Barrier::Warp) => "__syncwarp();",
            (Self::Cuda, Barrier::Block) => "__syncthreads();",
            (Self::Cuda, Barrier::Cluster) => "cooperative_groups::this_cluster().sync();",
            (Self::Rust, Barrier::Warp) => "unsafe { grace_device::warp::sync_warp(u32::MAX) };",
            (Self::Rust, Barrier::Block) => "grace_device::thread::sync_threads();",
            (Self::Numba, Barrier::Warp) => "cuda.syncwarp()",
            (Self::Numba, Barrier::Block) => "cuda.syncthreads()",
            (Self::Triton, Barrier::Block) => "tl.debug_barrier()",
            (Self::Ptx, Barrier::Warp) => "bar.warp.sync 0xffffffff;",
            (Self::Ptx, Barrier::Block) => "bar.sync 0;",
            (Self::Ptx, Barrier::Cluster) => "barrier.cluster.arrive; barrier.cluster.wait;",
            _ => return None,
        })
    }

    /// The statements in the bodies of a file's functions.
    pub fn outline(self, text: &str) -> Vec<Span> {
        match self {
            Self::Cuda | Self::Rust => braces::outline(&code(text, self)),
            Self::Numba | Self::Triton => indented::outline(&code(text, self)),
            Self::Ptx => Vec::new(),
        }
    }
}

/// One statement, with all that is nested in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its lines, from 1.
    pub lines: RangeInclusive<u32>,
    /// The line before which a new statement would directly follow this one, if there is one.
    pub next: Option<u32>,
    /// Whether it is in a loop, so that the compiler may have copied it.
    pub in_loop: bool,
    /// Whether it is a loop, or holds one.
    pub has_loop: bool,
    /// Whether it may be left other than at its end.
    pub jumps: bool,
    /// Whether such a jump may skip the statements after it.
    pub escapes: bool,
    /// Whether it chooses, at run time, if the statements inside it run.
    pub is_conditional: bool,
}

impl Span {
    /// The statement whose code is `text`.
    fn new(lines: RangeInclusive<u32>, next: Option<u32>, in_loop: bool, text: &str) -> Self {
        let returns = words(text).any(|word| matches!(word, "return" | "goto"));
        let jumps = returns || words(text).any(|word| matches!(word, "break" | "continue"));
        let head = || words(text.split(['{', ':']).next().unwrap_or(text));
        let chooses = head().any(|word| matches!(word, "if" | "switch" | "match"));
        Self {
            lines,
            next: next.filter(|_| !jumps),
            in_loop,
            has_loop: has_loop(text),
            jumps,
            escapes: returns || jumps && !has_loop(text),
            is_conditional: chooses && !head().any(|word| word == "constexpr"),
        }
    }

    /// Whether `other` is nested in this statement.
    pub fn encloses(&self, other: &Self) -> bool {
        self.lines.start() < other.lines.start() && self.lines.contains(other.lines.end())
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| !word.is_empty())
}

fn has_loop(text: &str) -> bool {
    words(text).any(|word| matches!(word, "for" | "while" | "do" | "loop"))
}

/// `text` with its comments removed and each string cut down to `("")`. Lines keep their numbers.
fn code(text: &str, language: Language) -> String {
    let delimiters: &[(&str, &str)] = match language {
        Language::Numba | Language::Triton => &[
            ("#", "\n"),
            ("\"\"\"", "\"\"\""),
            ("'''", "'''"),
            ("\"", "\""),
            ("'", "'"),
        ],
        _ => &[("//", "\n"), ("/*", "*/"), ("\"", "\"")],
    };
    let mut code = String::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let length = match delimiters.iter().find(|(open, _)| rest.starts_with(open)) {
            Some(&(open, "\n")) => rest.find('\n').unwrap_or(rest.len()).max(open.len()),
            Some(&(open, close)) => {
                let length = open.len() + length_through(&rest[open.len()..], close);
                let breaks = rest[..length].matches('\n').count();
                let is_string = open == close;
                code += if is_string { "(\"" } else { " " };
                code += &"\n".repeat(breaks);
                code += if is_string { "\")" } else { "" };
                length
            }
            None => character_literal(rest).unwrap_or_else(|| {
                code.push(first);
                first.len_utf8()
            }),
        };
        rest = &rest[length..];
    }
    code
}

/// If this line of a Python file is inside a string, as the C++ of a CuPy kernel is: that string,
/// after as many empty lines as keep the numbers of its own.
pub fn string_around(python: &str, line: u32) -> Option<String> {
    let (mut at, mut first) = (0, 1);
    while let Some(skipped) = python[at..].find(['#', '"', '\'']) {
        let rest = &python[at + skipped..];
        let delimiters = ["\"\"\"", "'''", "\"", "'"];
        let quote = delimiters.into_iter().find(|quote| rest.starts_with(quote));
        let length = match quote {
            Some(quote) => quote.len() + length_through(&rest[quote.len()..], quote),
            None => rest.find('\n').unwrap_or(rest.len()),
        };
        first += python[at..at + skipped].matches('\n').count();
        let last = first + rest[..length].matches('\n').count();
        if let Some(quote) = quote.filter(|_| first < last)
            && (first..=last).contains(&(line as usize))
        {
            let string = rest[quote.len()..length].strip_suffix(quote)?;
            return Some("\n".repeat(first - 1) + string);
        }
        (at, first) = (at + skipped + length, last);
    }
    None
}

/// The length of `text` up to and including a `close` that is not escaped.
fn length_through(text: &str, close: &str) -> usize {
    let mut characters = text.char_indices();
    while let Some((at, character)) = characters.next() {
        if text[at..].starts_with(close) {
            return at + close.len();
        }
        if character == '\\' {
            characters.next();
        }
    }
    text.len()
}

/// The length of a leading `'{'` or `'\''`. Any other `'` is a lifetime or a digit separator.
fn character_literal(text: &str) -> Option<usize> {
    match text.as_bytes() {
        [b'\'', b'\\', _, b'\'', ..] => Some(4),
        [b'\'', _, b'\'', ..] => Some(3),
        _ => None,
    }
}
