//! The inlined calls that the debug sections describe.
//!
//! `nvcc -G` writes no `inlined_at`. Its `.debug_info` section has an entry for each inlined call,
//! with the line of the call and the two labels between which its code lies.

use std::ops::Range;

use gimli::{AttributeValue, DebugAbbrev, DebugInfo, LittleEndian};
use rustc_hash::FxHashMap;

use super::Result;
use super::constant::integer_literal;
use super::limits::cost;
use super::tokens::{Kind, Tokens};

/// One inlined call.
pub(super) struct Call {
    /// The lines of PTX that hold its code.
    pub code: Range<u32>,
    /// Where the call is in the source.
    pub file: u32,
    pub line: u32,
    /// The position in the list of the call that this one lies in, which comes earlier.
    pub outer: Option<usize>,
}

/// The two sections that describe calls, assembled. The address of a label is its line of PTX.
#[derive(Default)]
pub(super) struct Dwarf<'a> {
    /// A name that several functions define has the line 0, as has one that none defines.
    labels: FxHashMap<&'a str, u32>,
    abbreviations: Vec<u8>,
    info: Vec<u8>,
}

impl<'a> Dwarf<'a> {
    /// Notes a label of a function.
    pub fn label(&mut self, name: &'a str, line: u32) {
        let known = self.labels.entry(name);
        known.and_modify(|line| *line = 0).or_insert(line);
    }

    /// Reads the section `name`, whose `{` has been taken.
    pub fn section(&mut self, name: &str, tokens: &mut Tokens<'a>) -> Result<()> {
        let bytes = match name {
            ".debug_abbrev" => &mut self.abbreviations,
            ".debug_info" => &mut self.info,
            _ => return tokens.skip_group("{", "}"),
        };
        let (before, mut width, mut starts_value) = (bytes.len(), 0, false);
        // Only the first token of a value is read: the fields of a call have no arithmetic.
        tokens.visit_group("{", "}", |token| {
            if starts_value {
                let value = match token.kind {
                    Kind::Integer => integer_literal(token.text),
                    _ => self.labels.get(token.text).map(|&line| line.into()),
                };
                bytes.extend(&value.unwrap_or(0).to_le_bytes()[..width]);
            }
            starts_value = true;
            match token.text {
                ".b8" => width = 1,
                ".b16" => width = 2,
                ".b32" => width = 4,
                ".b64" => width = 8,
                other => starts_value = other == ",",
            }
        })?;
        tokens.charge((bytes.len() - before) as u64)
    }

    /// The calls, each before those inside it. Sections that are not DWARF give none, since the
    /// kernel runs the same without them.
    pub fn calls(&self, tokens: &mut Tokens<'_>) -> Result<Vec<Call>> {
        let calls = self.read_calls().unwrap_or_default();
        tokens.charge(calls.len() as u64 * cost::STATEMENT)?;
        Ok(calls)
    }

    fn read_calls(&self) -> gimli::Result<Vec<Call>> {
        let mut calls = Vec::new();
        // A module is one compilation unit.
        let Some(unit) = DebugInfo::new(&self.info, LittleEndian).units().next()? else {
            return Ok(calls);
        };
        let abbreviations = DebugAbbrev::new(&self.abbreviations, LittleEndian);
        let abbreviations = unit.abbreviations(&abbreviations)?;
        // An attribute may take no bytes, so without this a small section could take long to read.
        let mut attributes_left = self.info.len() * 4;
        // The calls around the current entry, each with its depth in the tree of entries.
        let mut open: Vec<(isize, usize)> = Vec::new();
        let mut entries = unit.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            let depth = entries.next_depth();
            let Some(entry) = entries.read_abbreviation()? else {
                continue;
            };
            let Some(left) = attributes_left.checked_sub(entry.attributes().len()) else {
                break;
            };
            attributes_left = left;
            while open.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
            if entry.tag() != gimli::DW_TAG_inlined_subroutine {
                entries.skip_attributes(entry.attributes())?;
                continue;
            }
            let (mut start, mut end, mut file, mut line) = (0, 0, 0, 0);
            for &specification in entry.attributes() {
                let attribute = entries.read_attribute(specification)?;
                let value = match attribute.raw_value() {
                    AttributeValue::Addr(address) => Some(address),
                    other => other.udata_value(),
                };
                let value = value.and_then(|n| n.try_into().ok()).unwrap_or(0);
                match attribute.name() {
                    gimli::DW_AT_low_pc => start = value,
                    gimli::DW_AT_high_pc => end = value,
                    gimli::DW_AT_call_file => file = value,
                    gimli::DW_AT_call_line => line = value,
                    _ => {}
                }
            }
            let outer = open.last().map(|&(_, position)| position);
            open.push((depth, calls.len()));
            calls.push(Call {
                code: if start == 0 { 0..0 } else { start..end },
                file,
                line,
                outer,
            });
        }
        Ok(calls)
    }
}
