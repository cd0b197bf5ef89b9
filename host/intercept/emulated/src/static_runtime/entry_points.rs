//! Finds the runtime's documented functions among the symbols of a file.
//!
//! Every library of every process comes through here, so one with no runtime is turned away after
//! a look at its headers and a search for one name.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind, SymbolScope};

use super::mapping::Mapping;

type Elf<'a> = ElfFile64<'a, LittleEndian>;
type Symbol<'a> = ElfSymbol64<'a, 'a, LittleEndian>;

/// Each copy of the runtime defines this once.
const ANCHOR: &str = "__cudaRegisterFatBinary";
/// CUDA 12 added this. Earlier versions have other structures.
const SINCE_12: &str = "cudaInitDevice";
/// CUDA 13 dropped this.
const UNTIL_12: &str = "cudaGetDeviceProperties_v2";
/// Functions start at multiples of this, with padding between them.
const ALIGNMENT: u64 = 16;
const DEBUG_FOLDER: &str = "/usr/lib/debug";

/// What a file's symbols show.
pub enum Runtime {
    /// It has no runtime, or its symbols are gone.
    Absent,
    TooOld,
    Found {
        /// CUDA's major version.
        version: u32,
        entries: Vec<EntryPoint>,
    },
}

/// One of the runtime's functions.
pub struct EntryPoint {
    pub name: String,
    /// Its address in the file.
    pub address: u64,
    /// Its first bytes in the file, as far as they are its own or padding.
    pub start: Vec<u8>,
}

pub fn find(path: &Path) -> Runtime {
    let search = || {
        let mapping = Mapping::open(path)?;
        let file = Elf::parse(mapping.bytes()).ok()?;
        // The runtime opens the driver, so a file that does not import this has none.
        mentions(&file, ".dynstr", "dlopen").then_some(())?;
        if file.section_by_name(".symtab").is_some() {
            return among(&file, ".strtab", file.symbols(), &file);
        }
        // NVIDIA's shared runtime is here too, if a program opens it by its path.
        among(&file, ".dynstr", file.dynamic_symbols(), &file).or_else(|| {
            file.section_by_name(".nv_fatbin")?;
            debug_files(&file, path).iter().find_map(|path| {
                let mapping = Mapping::open(path)?;
                let debug = Elf::parse(mapping.bytes()).ok()?;
                (debug.build_id().ok()?? == file.build_id().ok()??).then_some(())?;
                among(&debug, ".strtab", debug.symbols(), &file)
            })
        })
    };
    search().unwrap_or(Runtime::Absent)
}

/// Whether a name in a table of strings ends in `name`.
fn mentions(file: &Elf<'_>, table: &str, name: &str) -> bool {
    let table = file.section_by_name(table).and_then(|s| s.data().ok());
    let name = [name.as_bytes(), &[0]].concat();
    table.is_some_and(|table| {
        let (haystack, needle) = (table.as_ptr().cast(), name.as_ptr().cast());
        // SAFETY: each length is that of its slice.
        !unsafe { libc::memmem(haystack, table.len(), needle, name.len()) }.is_null()
    })
}

/// Where a debugger would look for the symbols that were stripped from `file`.
fn debug_files(file: &Elf<'_>, path: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let (Ok(Some((name, _))), Ok(path)) = (file.gnu_debuglink(), path.canonicalize()) {
        let beside = path.with_file_name(OsStr::from_bytes(name));
        let central = Path::new(DEBUG_FOLDER).join(beside.strip_prefix("/").unwrap_or(&beside));
        let hidden = path.with_file_name(".debug").join(OsStr::from_bytes(name));
        paths.extend([beside, hidden, central]);
    }
    if let Ok(Some([first, rest @ ..])) = file.build_id() {
        let rest = String::from_iter(rest.iter().map(|byte| format!("{byte:02x}")));
        paths.push(format!("{DEBUG_FOLDER}/.build-id/{first:02x}/{rest}.debug").into());
    }
    paths
}

/// The runtime in `file`, by `symbols`, whose names are in the section `table` of `holder`.
fn among<'a>(
    holder: &Elf<'a>,
    table: &str,
    symbols: impl Iterator<Item = Symbol<'a>>,
    file: &Elf<'_>,
) -> Option<Runtime> {
    mentions(holder, table, ANCHOR).then_some(())?;
    let documented = BTreeSet::from_iter(grace_cuda::names(grace_cuda::RUNTIME_NAMES));
    let (mut starts, mut by_name) = (Vec::new(), BTreeMap::<&str, Vec<Symbol<'a>>>::new());
    for symbol in symbols.filter(|s| s.kind() == SymbolKind::Text && s.is_definition()) {
        starts.push(symbol.address());
        let name = symbol.name_bytes().unwrap_or_default();
        if (name.starts_with(b"cuda") || name.starts_with(b"__cuda"))
            && let Ok(name) = str::from_utf8(name)
            && documented.contains(without_stream_ending(name))
        {
            by_name.entry(name).or_default().push(symbol);
        }
    }
    starts.sort_unstable();

    let text = file.section_by_name(".text")?;
    let (mut entries, mut names) = (Vec::new(), BTreeSet::new());
    for anchor in by_name.get(ANCHOR)? {
        for (&name, namesakes) in &by_name {
            // A program may have its own function of such a name. The runtime's all have one
            // visibility, and lie together.
            let is_alike = |symbol: &&Symbol<'a>| is_exported(symbol) == is_exported(anchor);
            let distance = |symbol: &&Symbol<'a>| symbol.address().abs_diff(anchor.address());
            let Some(symbol) = namesakes.iter().filter(is_alike).min_by_key(distance) else {
                continue;
            };
            let address = symbol.address();
            let next = starts.get(starts.partition_point(|&start| start <= address));
            let end = (address + symbol.size()).next_multiple_of(ALIGNMENT);
            let room = next.map_or(end, |&next| end.min(next)) - address;
            names.insert(name);
            if let Ok(Some(start)) = text.data_range(address, room.min(ALIGNMENT)) {
                entries.push(EntryPoint {
                    name: name.into(),
                    address,
                    start: start.into(),
                });
            }
        }
    }
    let version = if names.contains(UNTIL_12) { 12 } else { 13 };
    Some(match names.contains(SINCE_12) {
        true => Runtime::Found { version, entries },
        false => Runtime::TooOld,
    })
}

/// The name without the ending of the variants for a default stream per thread.
fn without_stream_ending(name: &str) -> &str {
    let plain = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
    plain.unwrap_or(name)
}

fn is_exported(symbol: &Symbol<'_>) -> bool {
    symbol.scope() == SymbolScope::Dynamic
}
