//! `.file` and `.loc`, with the chains of inlined calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::dwarf::Call;
use super::limits::{MAX_INLINING, cost};
use super::tokens::{Kind, Tokens};
use super::{ParseError, Result};
use crate::{Function, Location, LocationId, Statement};

/// File, line and column.
type Point = (u32, u32, u32);

#[derive(Default)]
pub(super) struct Locations<'a> {
    files: BTreeMap<u32, String>,
    table: Vec<Location>,
    /// How many calls each location is inlined in.
    depths: Vec<u32>,
    ids: FxHashMap<Location, LocationId>,
    /// `inlined_at` gives only a point, and means the latest `.loc` at that point.
    latest: FxHashMap<Point, LocationId>,
    /// Files that comments name. They are numbered down from `u32::MAX` until `.file` is known.
    named: FxHashMap<&'a str, u32>,
}

impl<'a> Locations<'a> {
    /// Reads what follows `.file`.
    pub fn file(&mut self, tokens: &mut Tokens<'a>) -> Result<()> {
        tokens.charge(cost::DECLARATION)?;
        let number = tokens.literal("a file number")?;
        let mut path = unquote(tokens.expect_kind(Kind::Text, "a file name")?.text);
        if tokens.peek().kind == Kind::Text {
            path = format!("{path}/{}", unquote(tokens.take().text));
        }
        while tokens.eat(",") {
            tokens.literal::<u64>("a time stamp or size")?;
        }
        self.files.insert(number, path);
        Ok(())
    }

    /// Reads what follows `.loc`. Code that belongs to no line gives `None`.
    pub fn loc(&mut self, tokens: &mut Tokens<'a>) -> Result<Option<LocationId>> {
        let here = point(tokens)?;
        let mut inlined_at = None;
        while tokens.eat(",") {
            tokens.charge(cost::ITEM)?;
            if tokens.eat("function_name") {
                tokens.take();
                tokens.displacement()?;
            } else {
                tokens.expect("inlined_at")?;
                let caller = point(tokens)?;
                let known = self.latest.get(&caller).copied();
                inlined_at = Some(known.unwrap_or_else(|| self.intern(caller, None)));
            }
        }
        if let (None, Some(comment)) = (inlined_at, tokens.trailing_comment()) {
            let known = self.table.len();
            inlined_at = self.commented_callers(comment);
            tokens.charge((self.table.len() - known) as u64 * cost::DECLARATION)?;
        }
        let id = self.intern(here, inlined_at);
        if self.depths[id.index()] > MAX_INLINING {
            return Err(tokens.reject(too_deep()));
        }
        self.latest.insert(here, id);
        Ok((here.1 != 0).then_some(id))
    }

    /// LLVM, and so Triton, names the callers only in a comment:
    /// `standard.py:263:15 @[ standard.py:293:36 @[ kernel.py:13:22 ] ]`.
    fn commented_callers(&mut self, comment: &'a str) -> Option<LocationId> {
        let (_, callers) = comment.split_once(" @[ ")?;
        let mut outer = None;
        let frames = callers.trim_end_matches([' ', ']', '\r']).rsplit(" @[ ");
        for frame in frames.take(MAX_INLINING as usize + 1) {
            let (rest, last) = split_number(frame)?;
            let (name, line, column) = match split_number(rest) {
                Some((name, line)) => (name, line, last),
                None => (rest, last, 0),
            };
            let unused = u32::MAX - self.named.len() as u32;
            let file = *self.named.entry(name).or_insert(unused);
            outer = Some(self.intern((file, line, column), outer));
        }
        outer
    }

    /// Puts each instruction inside the `calls` that hold it, unless `.loc` has named callers.
    pub fn add_calls(&mut self, calls: &[Call], functions: &mut [Function]) -> Result<()> {
        if calls.is_empty() || self.depths.iter().any(|&depth| depth > 0) {
            return Ok(());
        }
        // A call has no column of its own, so it takes that of the first `.loc` on its line.
        let mut columns = FxHashMap::default();
        for at in &self.table {
            columns.entry((at.file, at.line)).or_insert(at.column);
        }
        let mut sites: Vec<LocationId> = Vec::new();
        for call in calls {
            let column = columns.get(&(call.file, call.line)).copied().unwrap_or(0);
            let outer = call.outer.map(|outer| sites[outer]);
            let site = self.intern((call.file, call.line, column), outer);
            if self.depths[site.index()] >= MAX_INLINING {
                return Err(ParseError::new(call.code.start.max(1), too_deep()));
            }
            sites.push(site);
        }
        // Of calls that start together, the outer one stays first.
        let mut ahead: Vec<_> = calls.iter().map(|call| &call.code).zip(sites).collect();
        ahead.sort_by_key(|(code, _)| code.start);
        let (mut ahead, mut open) = (ahead.into_iter().peekable(), Vec::new());
        let mut functions: Vec<_> = functions.iter_mut().collect();
        functions.sort_by_key(|function| function.line);
        for statement in functions.into_iter().flat_map(|f| &mut f.body) {
            let Statement::Instruction(instruction) = statement else {
                continue;
            };
            let line = instruction.line;
            open.extend(std::iter::from_fn(|| {
                ahead.next_if(|(code, _)| code.start <= line)
            }));
            while open.pop_if(|(code, _)| code.end <= line).is_some() {}
            if let (Some(&(_, site)), Some(id)) = (open.last(), &mut instruction.location) {
                let at = &self.table[id.index()];
                *id = self.intern((at.file, at.line, at.column), Some(site));
            }
        }
        Ok(())
    }

    fn intern(
        &mut self,
        (file, line, column): Point,
        inlined_at: Option<LocationId>,
    ) -> LocationId {
        let location = Location {
            file,
            line,
            column,
            inlined_at,
        };
        *self.ids.entry(location).or_insert_with_key(|location| {
            let depth = inlined_at.map_or(0, |caller| self.depths[caller.index()] + 1);
            self.depths.push(depth);
            self.table.push(location.clone());
            LocationId(self.table.len() as u32 - 1)
        })
    }

    /// The files and the locations, with each file that a comment named given its number.
    pub fn finish(mut self) -> (BTreeMap<u32, String>, Vec<Location>) {
        // A comment gives a file's bare name, or else the whole path.
        let mut known = FxHashMap::default();
        for (&number, path) in self.files.iter().rev() {
            known.insert(path.rsplit(['/', '\\']).next().unwrap_or(path), number);
            known.insert(path, number);
        }
        let mut named: Vec<_> = self.named.into_iter().collect();
        named.sort_by_key(|&(_, provisional)| Reverse(provisional));
        let mut unused = (1..).filter(|number| !self.files.contains_key(number));
        let mut number = |name| known.get(name).copied().or_else(|| unused.next());
        let numbers: Vec<u32> = named.iter().filter_map(|&(name, _)| number(name)).collect();
        for (&(name, _), &number) in named.iter().zip(&numbers) {
            self.files.entry(number).or_insert_with(|| name.into());
        }
        for location in &mut self.table {
            if let Some(&number) = numbers.get((u32::MAX - location.file) as usize) {
                location.file = number;
            }
        }
        (self.files, self.table)
    }
}

fn too_deep() -> String {
    format!("inlined more than {MAX_INLINING} calls deep")
}

fn point(tokens: &mut Tokens<'_>) -> Result<Point> {
    let file = tokens.literal("a file number")?;
    Ok((
        file,
        tokens.literal("a line number")?,
        tokens.literal("a column number")?,
    ))
}

fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((rest, digits.parse().ok()?))
}

/// Undoes the escapes that compilers put in a path: `\\`, `\"` and three octal digits.
fn unquote(quoted: &str) -> String {
    let mut rest = &quoted.as_bytes()[1..quoted.len() - 1];
    let mut bytes = Vec::new();
    while let Some(&first) = rest.first() {
        let (byte, length) = match *rest {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', ..] => {
                ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), 4)
            }
            [b'\\', escaped @ (b'\\' | b'"'), ..] => (escaped, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
