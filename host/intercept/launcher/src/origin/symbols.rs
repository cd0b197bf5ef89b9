//! Names addresses of machine code, from an object's symbols and its debug information.

use std::fs::File;

use addr2line::gimli::{Dwarf, EndianSlice, LittleEndian, SectionId};
use grace_report::HostFrame;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Object, ObjectSection, ObjectSymbol};

/// For each address, the function that it is in and those inlined there, innermost first.
pub fn name(object: &str, addresses: &[u64]) -> Option<Vec<(u64, Vec<HostFrame>)>> {
    // SAFETY: the file is only read. Linkers replace a file, and do not change it in place.
    let bytes = unsafe { Mmap::map(&File::open(object).ok()?) }.ok()?;
    let file = ElfFile64::<object::LittleEndian>::parse(&*bytes).ok()?;
    // A section that is compressed counts as absent.
    let section = |id: SectionId| {
        let data = file.section_by_name(id.name()).and_then(|section| {
            let data = section.compressed_data().ok()?;
            (data.format == object::CompressionFormat::None).then_some(data.data)
        });
        Ok::<_, ()>(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
    };
    let lines = addr2line::Context::from_dwarf(Dwarf::load(section).ok()?).ok();

    let mut symbols = vec![None; addresses.len()];
    for symbol in file.dynamic_symbols().chain(file.symbols()) {
        let (start, end) = (symbol.address(), symbol.address() + symbol.size());
        let [first, last] = [start, end].map(|bound| addresses.partition_point(|&a| a < bound));
        if first < last && symbol.kind() == object::SymbolKind::Text {
            symbols[first..last].fill(symbol.name().ok());
        }
    }
    let named = |(&address, symbol): (&u64, Option<&str>)| {
        let bare = HostFrame {
            object: Some(object.into()),
            address: Some(address),
            ..HostFrame::default()
        };
        let mut frames = Vec::new();
        let found = lines.as_ref().map(|lines| lines.find_frames(address));
        if let Some(Ok(mut found)) = found.map(|found| found.skip_all_loads()) {
            while let Ok(Some(frame)) = found.next() {
                let name = frame.function.as_ref().and_then(|f| f.raw_name().ok());
                let at = frame.location.as_ref();
                frames.push(HostFrame {
                    function: name.as_deref().map(readable),
                    file: at.and_then(|at| at.file).map(Into::into),
                    line: at.and_then(|at| at.line),
                    ..bare.clone()
                });
            }
        }
        let mut outermost = frames.pop().unwrap_or(bare);
        // Debug information may give a local function only the last part of its name.
        outermost.function = symbol.map(readable).or(outermost.function);
        frames.push(outermost);
        (address, frames)
    };
    Some(addresses.iter().zip(symbols).map(named).collect())
}

/// A symbol as the source names it. GCC adds endings such as `.cold` to the parts of a function.
fn readable(symbol: &str) -> String {
    grace_demangle::function(symbol.split('.').next().unwrap_or(symbol))
}
