//! DWARF line tables, with NVIDIA's extension for inlined calls.

use std::collections::BTreeMap;

use gimli::{
    AttributeValue, DebugLine, DebugLineOffset, DwLne, EndianSlice, LineInstruction,
    LineProgramHeader, LineRow, LittleEndian,
};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Says that the rows which follow are inlined into the row with this number, counted from 1 in
/// the sequence; 0 for none.
const INLINED_INTO: DwLne = DwLne(0x90);
const MAX_ROWS: usize = 1 << 22;
/// How many calls around a line are kept.
const MAX_CALLERS: usize = 256;
const MAX_FILES: usize = 1 << 12;
const MAX_PATH_BYTES: usize = 4096;

#[derive(Clone, Copy)]
pub struct Line {
    /// An index into [`Table::files`].
    pub file: u64,
    pub number: u64,
    /// The call that it is inlined into, as an index into [`Table::lines`]. That is an earlier one.
    caller: Option<usize>,
}

#[derive(Default)]
pub struct Table {
    pub files: Vec<String>,
    /// From each address on, the innermost line.
    pub rows: BTreeMap<u64, Line>,
    /// Every row's line, in the table's order.
    lines: Vec<Line>,
}

impl Table {
    pub fn read(section: &[u8]) -> Option<Self> {
        let (mut table, mut offset) = (Self::default(), 0);
        while offset < section.len() {
            let mut program = DebugLine::new(section, LittleEndian)
                .program(DebugLineOffset(offset), 8, None, None)
                .ok()?;
            let header = program.header().clone();
            offset += header.unit_length() + usize::from(header.format().initial_length_size());
            let first_file = table.files.len() as u64;
            table.add_files(&header)?;

            let (mut instructions, mut row) = (header.instructions(), LineRow::new(&header));
            let (mut sequence, mut caller) = (table.lines.len(), 0);
            while let Some(instruction) = instructions.next_instruction(&header).ok()? {
                if let LineInstruction::UnknownExtended(INLINED_INTO, mut operands) = instruction {
                    caller = gimli::leb128::read::unsigned(&mut operands).ok()? as usize;
                }
                if !row.execute(instruction, &mut program).ok()? {
                    continue;
                }
                if row.end_sequence() {
                    (sequence, caller) = (table.lines.len(), 0);
                } else {
                    let outer = caller
                        .checked_sub(1)
                        .and_then(|row| sequence.checked_add(row));
                    let line = Line {
                        file: first_file + row.file_index().saturating_sub(1).min(MAX_FILES as u64),
                        number: row.line().map_or(0, u64::from),
                        caller: outer.filter(|&outer| outer < table.lines.len()),
                    };
                    table.lines.push(line);
                    table.rows.insert(row.address(), line);
                }
                if table.lines.len() > MAX_ROWS {
                    return None;
                }
                row.reset(&header);
            }
        }
        Some(table)
    }

    fn add_files(&mut self, header: &LineProgramHeader<Bytes<'_>>) -> Option<()> {
        let text = |value: AttributeValue<Bytes<'_>>| match value {
            AttributeValue::String(bytes) if bytes.len() <= MAX_PATH_BYTES => {
                Some(bytes.to_string_lossy().into_owned())
            }
            _ => None,
        };
        for file in header.file_names() {
            let name = text(file.path_name()).filter(|_| self.files.len() < MAX_FILES)?;
            self.files
                .push(match file.directory(header).and_then(text) {
                    Some(folder) if !name.starts_with('/') => format!("{folder}/{name}"),
                    _ => name,
                });
        }
        Some(())
    }

    /// The line of the code at `address`, whose upper half names its function.
    pub fn line_at(&self, address: u64) -> Option<Line> {
        let (&start, &line) = self.rows.range(..=address).next_back()?;
        (start >> 32 == address >> 32 && self.is_known(line)).then_some(line)
    }

    fn is_known(&self, line: Line) -> bool {
        line.file < self.files.len() as u64 && u32::try_from(line.number).is_ok()
    }

    /// The `.loc` directive for a line that [`Table::line_at`] gave. It must fit on one line, so
    /// the calls that it is inlined into are in a comment, in the form that LLVM writes.
    pub fn directive(&self, line: Line) -> String {
        let outer = |line: &Line| line.caller.map(|index| self.lines[index]);
        let callers = std::iter::successors(outer(&line), outer).take(MAX_CALLERS);
        let callers = callers.filter(|&caller| self.is_known(caller));
        let frames: Vec<_> = callers
            .map(|caller| {
                let path = self.files[caller.file as usize].replace(['\n', '\r'], " ");
                format!(" @[ {path}:{}:0", caller.number)
            })
            .collect();
        let directive = format!(".loc {} {} 0", line.file + 1, line.number);
        match frames.len() {
            0 => directive,
            depth => format!(
                "{directive} // inlined{}{}",
                frames.concat(),
                " ]".repeat(depth)
            ),
        }
    }
}
