//! The PTX that `-lineinfo` leaves in a cubin.
//!
//! It has a NUL for each newline, and an empty line for each `.loc`. One line table leads from an
//! address to a line of that PTX, and another to a line of the source.

use std::collections::BTreeMap;
use std::fmt::Write;

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationTarget};

use crate::lines::{Line, Table};
use crate::{Error, MAX_PAYLOAD_BYTES, bounded, field, text};

type Cubin<'a> = ElfFile64<'a, LittleEndian>;

const PTX_SECTION: &str = ".nv_debug_ptx_txt";
const INFO_SECTION: &str = ".note.nv.cuinfo";

/// A cubin ends with its tables of sections and of segments.
pub fn length(header: &[u8]) -> Result<u64, Error> {
    let end = |start, entry_size, count| {
        let number = |at| field(header, at).map(|n| u64::from(u16::from_le_bytes(n)));
        let start = u64::from_le_bytes(field(header, start)?);
        Ok(start.saturating_add(number(entry_size)? * number(count)?))
    };
    Ok(end(0x20, 0x36, 0x38)?.max(end(0x28, 0x3a, 0x3c)?))
}

/// The architecture of the PTX that a cubin was compiled from, if it says.
pub fn compiled_for(image: &[u8]) -> Option<u32> {
    let cubin = Cubin::parse(image).ok()?;
    let number = match cubin.section_by_name(INFO_SECTION) {
        Some(section) => {
            // The note has a header of 12 bytes, its owner's name, a version, and then the number.
            let note = section.data().ok()?;
            let owner = u32::from_le_bytes(field(note, 0).ok()?) as usize;
            u16::from_le_bytes(field(note, 14 + owner.next_multiple_of(4)).ok()?).into()
        }
        // Before version 8 of the ELF ABI, it is the third byte of the header's flags.
        None => (*image.get(0x32).filter(|_| image[8] < 8)?).into(),
    };
    (number != 0).then_some(number)
}

pub fn may_launch(image: &[u8]) -> bool {
    let Ok(cubin) = Cubin::parse(image) else {
        return true;
    };
    let is_launcher = |name: &str| name.contains("LaunchDevice") || name.contains("GraphLaunch");
    (cubin.symbols()).any(|symbol| symbol.name().is_ok_and(is_launcher))
}

pub fn recover(image: &[u8]) -> Result<Vec<String>, Error> {
    let damaged = |_| Error::Damaged("the cubin is not a whole ELF file");
    let cubin = Cubin::parse(image).map_err(damaged)?;
    let (mut units, mut total) = (Vec::new(), 0);
    for section in cubin.sections() {
        if let Some(name) = section.name().ok().filter(|n| n.starts_with(PTX_SECTION)) {
            let data = section.data().map_err(damaged)?;
            total = bounded(total as u64 + data.len() as u64, MAX_PAYLOAD_BYTES)?;
            let restore = |&byte| if byte == 0 { b'\n' } else { byte };
            units.push((name, text(&data.iter().map(restore).collect::<Vec<_>>())?));
        }
    }
    // Without line tables that can be read, the PTX stays as it is.
    let _ = add_source_lines(&cubin, &mut units, MAX_PAYLOAD_BYTES - total);
    Ok(units.into_iter().map(|(_, ptx)| ptx).collect())
}

/// A line table's bytes, with each function's addresses in a range of their own.
fn relocated(cubin: &Cubin<'_>, name: &str) -> Option<Vec<u8>> {
    let section = cubin.section_by_name(name)?;
    let mut data = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else {
            continue;
        };
        let symbol = cubin.symbol_by_index(index).ok()?;
        let start = ((symbol.section_index()?.0 as u64) << 32).wrapping_add(symbol.address());
        let place = data.get_mut(offset as usize..)?.first_chunk_mut()?;
        let addend = match relocation.has_implicit_addend() {
            true => i64::from_le_bytes(*place),
            false => relocation.addend(),
        };
        *place = start.wrapping_add_signed(addend).to_le_bytes();
    }
    Some(data)
}

/// Gives each unit, which comes after the name of its section, its source lines. They may take
/// `room` bytes in all.
fn add_source_lines(
    cubin: &Cubin<'_>,
    units: &mut [(&str, String)],
    mut room: usize,
) -> Option<()> {
    let source = Table::read(&relocated(cubin, ".debug_line")?)?;
    let machine = Table::read(&relocated(cubin, ".nv_debug_line_sass")?)?;
    // The files of the machine code's table are the sections of PTX.
    let mut by_unit = BTreeMap::<&str, BTreeMap<u64, Line>>::new();
    for (&address, in_ptx) in &machine.rows {
        let section = match &*units {
            [(only, _)] => Some(*only),
            _ => machine.files.get(in_ptx.file as usize).map(String::as_str),
        };
        if let Some((section, line)) = section.zip(source.line_at(address)) {
            let by_ptx_line = by_unit.entry(section).or_default();
            by_ptx_line.entry(in_ptx.number).or_insert(line);
        }
    }
    for (section, ptx) in units {
        let by_ptx_line = by_unit.remove(section).unwrap_or_default();
        *ptx = with_source_lines(ptx, &by_ptx_line, &source, &mut room)?;
    }
    Some(())
}

/// `ptx` with `.loc` and `.file` directives, unless they exceed `room`. Its lines keep their numbers.
fn with_source_lines(
    ptx: &str,
    by_ptx_line: &BTreeMap<u64, Line>,
    source: &Table,
    room: &mut usize,
) -> Option<String> {
    // The instructions between two empty lines had one `.loc`. The first that became machine code
    // speaks for all, unless one is an access, whose line is what a report shows.
    let mut lines: Vec<String> = ptx.lines().map(Into::into).collect();
    let (mut gap, mut is_settled) = (None, false);
    // A `.loc` cannot stand outside a body, and a comment before one leaves an empty line too.
    let mut is_in_header = false;
    for index in 0..lines.len() {
        let starts_function = lines[index].contains(".entry") || lines[index].contains(".func");
        is_in_header = (is_in_header || starts_function) && !lines[index].contains('{');
        if lines[index].is_empty() && !is_in_header {
            (gap, is_settled) = (Some(index), false);
        } else if starts_function {
            gap = None;
        } else if let (Some(gap), Some(line)) = (gap, by_ptx_line.get(&(index as u64 + 1))) {
            let is_access = lines[index].contains(".shared");
            if !is_settled && (is_access || lines[gap].is_empty()) {
                lines[gap] = source.directive(*line);
                *room = room.checked_sub(lines[gap].len())?;
                is_settled = is_access;
            }
        }
    }
    let mut located = lines.join("\n") + "\n";
    for (number, path) in (1..).zip(&source.files) {
        let path = path.replace('\\', "\\\\").replace('"', "\\\"");
        *room = room.checked_sub(path.len())?;
        writeln!(
            located,
            ".file {number} \"{}\"",
            path.replace('\n', "\\012")
        )
        .ok()?;
    }
    Some(located)
}
