//! Writes a shared library for x86-64 in which each function is one jump to another library's.
//!
//! One Rust library cannot have several names, nor export one name with several meanings; and
//! writing the facades here needs no compiler on the user's machine.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::write::Result;
use object::write::elf::{
    FileHeader, ProgramHeader, Rel, SectionHeader, SinglePhaseWriter, Sym, Verdef,
};
use object::{Endianness, elf};

const PAGE: u64 = 4096;
/// The bytes of code that each function has.
const STUB: u64 = 16;
/// The bytes of the slot in which the loader puts a target's address.
const SLOT: u64 = 8;
const BUCKETS: u32 = 521;
/// Section indices, by the order in which the headers are written.
const TEXT: u32 = 2;
const DYNSYM: u32 = 4;

pub struct Export {
    pub name: String,
    /// The function that it jumps to.
    pub target: String,
    /// Whether the first argument is replaced by `name`.
    pub passes_name: bool,
    /// A function that it jumps to first, which finds the target's address in `r11`.
    pub by_way_of: Option<&'static str>,
}

pub struct Facade<'a> {
    /// Its `SONAME`.
    pub name: &'a str,
    /// Whether its symbols have a version, which is its name.
    pub is_versioned: bool,
    /// The libraries that it brings in, in the order in which they are searched.
    pub needed: Vec<PathBuf>,
    pub exports: Vec<Export>,
}

impl Facade<'_> {
    /// The file. It has a segment of names and code, then one of tables, and every address in it
    /// is an offset in the file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let detours = self.exports.iter().filter_map(|export| export.by_way_of);
        let targets = self.exports.iter().map(|export| export.target.as_str());
        let targets = BTreeSet::from_iter(targets.chain(detours));
        let targets = Vec::from_iter(targets);
        let exported = self.exports.iter().map(|export| export.name.as_str());
        let symbols: Vec<&str> = targets.iter().copied().chain(exported).collect();

        let mut bytes = Vec::new();
        let mut file = SinglePhaseWriter::new_single_phase(Endianness::Little, true, &mut bytes);
        file.write_file_header(&FileHeader {
            e_type: elf::ET_DYN,
            e_machine: elf::EM_X86_64,
            ..FileHeader::default()
        })?;
        file.write_program_headers_placeholder(4);
        let [text_name, got_name, rela_name] =
            [".text", ".got", ".rela.dyn"].map(|name| file.add_section_name(name.as_bytes()));
        let mut string = |text| file.add_dynamic_string(text);
        let own_name = string(self.name.as_bytes());
        let needed = Vec::from_iter(
            self.needed
                .iter()
                .map(|path| string(path.as_os_str().as_bytes())),
        );
        let names = Vec::from_iter(symbols.iter().map(|name| string(name.as_bytes())));
        let (dynstr, dynstr_size) = file.write_dynstr()?;

        let text = file.write_align(STUB);
        let text_size = self.exports.len() as u64 * STUB;
        let got = (text + text_size).next_multiple_of(PAGE);
        let got_size = targets.len() as u64 * SLOT;
        for (export, &name) in self.exports.iter().zip(&names[targets.len()..]) {
            let name = dynstr + u64::from(file.dynamic_string_offset(Some(name)));
            let slot = |name| got + targets.partition_point(|&it| it < name) as u64 * SLOT;
            file.write(&stub(
                file.offset(),
                export.passes_name.then_some(name),
                slot(export.target.as_str()),
                export.by_way_of.map(slot),
            ));
        }
        file.pad_until(got + got_size);

        let dynsym = file.write_null_dynamic_symbol();
        // The targets come first, and are undefined.
        let own = |symbol: usize| symbol.checked_sub(targets.len());
        for (symbol, &name) in names.iter().enumerate() {
            file.write_dynamic_symbol(&Sym {
                section: own(symbol).map(|_| TEXT),
                st_name: file.dynamic_string_offset(Some(name)),
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, elf::STT_FUNC),
                st_value: own(symbol).map_or(0, |index| text + index as u64 * STUB),
                st_size: own(symbol).map_or(0, |_| STUB),
                st_other: elf::SymbolOther::default(),
                st_shndx: elf::SHN_UNDEF,
            });
        }
        let hash = file.write_hash(BUCKETS, symbols.len() as u32 + 1, |index| {
            Some(elf::hash(
                symbols[index.checked_sub(1)? as usize].as_bytes(),
            ))
        });

        // Version 1 is the file itself, and stands for no version. Version 2 has the same name.
        let versym = file.write_null_gnu_versym();
        for symbol in 0..symbols.len() {
            let is_versioned = self.is_versioned && own(symbol).is_some();
            file.write_gnu_versym(elf::VersymIndex(1 + u16::from(is_versioned)));
        }
        let verdef = file.write_align_gnu_verdef(2);
        for (index, flags) in [(1, elf::VER_FLG_BASE), (2, elf::VersionFlags(0))] {
            file.write_gnu_verdef(&Verdef {
                version: elf::VER_DEF_CURRENT,
                flags,
                index: elf::VersionIndex(index),
                aux_count: 1,
                name: file.dynamic_string_offset(Some(own_name)),
                hash: elf::hash(self.name.as_bytes()),
            });
        }

        let rela = file.write_align_relocation();
        for target in 0..targets.len() as u32 {
            let relocation = Rel {
                r_offset: got + u64::from(target) * SLOT,
                r_sym: target + 1,
                r_type: elf::R_X86_64_GLOB_DAT,
                r_addend: 0,
            };
            file.write_relocation(true, &relocation);
        }
        let rela_size = file.offset() - rela;
        let rela_entry = size_of::<elf::Rela64<Endianness>>() as u64;

        let dynamic = file.write_align_dynamic();
        for library in needed {
            file.write_dynamic_string(elf::DT_NEEDED, library)?;
        }
        file.write_dynamic_string(elf::DT_SONAME, own_name)?;
        for (tag, value) in [
            (elf::DT_HASH, hash),
            (elf::DT_STRTAB, dynstr),
            (elf::DT_STRSZ, dynstr_size.into()),
            (elf::DT_SYMTAB, dynsym),
            (elf::DT_SYMENT, size_of::<elf::Sym64<Endianness>>() as u64),
            (elf::DT_RELA, rela),
            (elf::DT_RELASZ, rela_size),
            (elf::DT_RELAENT, rela_entry),
            (elf::DT_VERSYM, versym),
            (elf::DT_VERDEF, verdef),
            (elf::DT_VERDEFNUM, 2),
            (elf::DT_NULL, 0),
        ] {
            file.write_dynamic(tag, value)?;
        }
        let end = file.offset();

        // The loader needs no sections, but a linker does when a checked command builds a program.
        file.write_shstrtab()?;
        let section = |name, flags, start, size| SectionHeader {
            sh_name: file.section_name_offset(Some(name)),
            sh_type: elf::SHT_PROGBITS,
            sh_flags: elf::SHF_ALLOC | flags,
            sh_addr: start,
            sh_offset: start,
            sh_size: size,
            sh_addralign: 8,
            ..SectionHeader::default()
        };
        let text_header = section(text_name, elf::SHF_EXECINSTR, text, text_size);
        let got_header = section(got_name, elf::SHF_WRITE, got, got_size);
        let rela_header = SectionHeader {
            sh_type: elf::SHT_RELA,
            sh_link: DYNSYM,
            sh_entsize: rela_entry,
            ..section(rela_name, elf::SHF_ALLOC, rela, rela_size)
        };
        file.write_null_section_header();
        file.write_dynstr_section_header(dynstr);
        file.write_section_header(&text_header);
        file.write_section_header(&got_header);
        file.write_dynsym_section_header(dynsym, 1);
        file.write_hash_section_header(hash);
        file.write_gnu_versym_section_header(versym);
        file.write_gnu_verdef_section_header(verdef);
        file.write_section_header(&rela_header);
        file.write_dynamic_section_header(dynamic);
        file.write_shstrtab_section_header();

        let segment = |p_type, flags, start: u64, end: u64, p_align| ProgramHeader {
            p_type,
            p_flags: elf::PF_R | flags,
            p_offset: start,
            p_vaddr: start,
            p_paddr: start,
            p_filesz: end - start,
            p_memsz: end - start,
            p_align,
        };
        let segments = [
            segment(elf::PT_LOAD, elf::PF_X, 0, got, PAGE),
            segment(elf::PT_LOAD, elf::PF_W, got, end, PAGE),
            segment(elf::PT_DYNAMIC, elf::PF_W, dynamic, end, 8),
            // Without it the loader would make the stack executable.
            segment(elf::PT_GNU_STACK, elf::PF_W, 0, 0, 16),
        ];
        let mut headers = Vec::new();
        file.write_headers_to(&mut headers, &segments)?;
        bytes[..headers.len()].copy_from_slice(&headers);
        Ok(bytes)
    }
}

/// The code at `start` that jumps through `slot`, with `name` as the first argument if it is given.
/// With no name, it may go by way of the function in the slot `detour`.
fn stub(start: u64, name: Option<u64>, mut slot: u64, detour: Option<u64>) -> Vec<u8> {
    let mut code = Vec::new();
    let mut instruction = |opcode: &[u8], address: u64| {
        code.extend(opcode);
        let next = start + code.len() as u64 + 4;
        code.extend((address.wrapping_sub(next) as u32).to_le_bytes());
    };
    if let Some(name) = name {
        instruction(&[0x48, 0x8d, 0x3d], name); // lea rdi, [rip + name]
    } else if let Some(detour) = detour {
        instruction(&[0x4c, 0x8b, 0x1d], slot); // mov r11, [rip + slot]
        slot = detour;
    }
    instruction(&[0xff, 0x25], slot); // jmp [rip + slot]
    code.resize(STUB as usize, 0xcc); // int3
    code
}

#[cfg(test)]
mod tests {
    use std::ffi::{CString, c_char, c_void};

    use super::*;

    #[test]
    fn the_loader_takes_a_facade_and_its_functions_arrive() {
        let export = |name: &str, passes_name| Export {
            name: name.into(),
            target: "strlen".into(),
            passes_name,
            by_way_of: None,
        };
        let facade = Facade {
            name: "libtest.so.1",
            is_versioned: true,
            needed: vec!["libc.so.6".into()],
            exports: vec![export("forward", false), export("by_name", true)],
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, facade.to_bytes().unwrap()).unwrap();
        let path = CString::new(file.path().as_os_str().as_bytes()).unwrap();
        // SAFETY: both functions are `strlen`, and get a C string.
        let lengths = [c"forward", c"by_name"].map(|name| unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
            assert!(!library.is_null());
            let function = libc::dlvsym(library, name.as_ptr(), c"libtest.so.1".as_ptr());
            let function: Option<extern "C" fn(*const c_char) -> usize> =
                std::mem::transmute::<*mut c_void, _>(function);
            function.unwrap()(c"abc".as_ptr())
        });
        assert_eq!(lengths, [3, "by_name".len()]);
    }
}
