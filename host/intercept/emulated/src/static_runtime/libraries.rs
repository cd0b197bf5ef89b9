//! Does the same for cuBLAS, cuBLASLt and cuRAND, where their static forms are linked into a file.

use std::ffi::CString;

use grace_process::loaded::LoadedFile;
use object::{Object, ObjectSymbol, SymbolKind};

use super::entry_points::{Elf, EntryPoint, mentions};
use super::jumps;
use super::mapping::Mapping;

/// Whoever uses one of the libraries calls one of these. In a file that only imports them, their
/// names end in a version.
const ANCHORS: [&str; 5] = [
    "cublasCreate_v2",
    "cublasLtCreate",
    "curandCreateGenerator",
    "curandCreateGeneratorHost",
    "curandGetDirectionVectors32",
];

/// The stand-in's function of this name, if it is one of those libraries'.
fn stand_in(name: &str) -> Option<usize> {
    let is_candidate = name.starts_with("cublas") || name.starts_with("curand");
    grace_hooks::facade_function(&is_candidate.then(|| CString::new(name).ok())??)
}

pub fn redirect(file: &LoadedFile) -> Option<()> {
    let mapping = Mapping::open(&file.path())?;
    let elf = Elf::parse(mapping.bytes()).ok()?;
    elf.section_by_name(".nv_fatbin")?;
    ANCHORS
        .iter()
        .find(|name| mentions(&elf, ".strtab", name))?;
    // A library that does not depend on this one may start before it.
    crate::join();
    let functions =
        || (elf.symbols()).filter(|s| s.kind() == SymbolKind::Text && s.is_definition());
    let mut starts = Vec::from_iter(functions().map(|symbol| symbol.address()));
    starts.sort_unstable();
    let known = functions().filter(|symbol| symbol.name().ok().and_then(stand_in).is_some());
    let entries = Vec::from_iter(known.filter_map(|symbol| EntryPoint::of(&symbol, &starts, &elf)));
    jumps::write_to(file, &entries, &stand_in)
}
