//! The executable and the shared libraries that this process has loaded.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// One of them.
pub struct LoadedFile {
    /// The path by which the loader found it. The executable has none.
    library: Option<PathBuf>,
    /// What the loader adds to the file's addresses.
    pub bias: usize,
    /// Where its code lies in memory.
    pub code: Vec<Range<usize>>,
}

impl LoadedFile {
    /// The file whose code or data is at `address`.
    pub fn at(address: usize) -> Option<Self> {
        type Search = (usize, Option<LoadedFile>);
        unsafe extern "C" fn visit(
            info: *mut libc::dl_phdr_info,
            _size: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader describes one file, and passes on the pointer that it was given.
            let ((address, found), info, headers, name) = unsafe {
                let info = &*info;
                let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let name = CStr::from_ptr(info.dlpi_name).to_bytes();
                (&mut *search.cast::<Search>(), info, headers, name)
            };
            let bias = info.dlpi_addr as usize;
            let range = |segment: &libc::Elf64_Phdr| {
                let start = bias.wrapping_add(segment.p_vaddr as usize);
                start..start + segment.p_memsz as usize
            };
            let segments = headers.iter().filter(|s| s.p_type == libc::PT_LOAD);
            if segments.clone().any(|s| range(s).contains(address)) {
                let flags = libc::PF_R | libc::PF_X;
                let code = segments.filter(|s| s.p_flags & flags == flags);
                *found = Some(LoadedFile {
                    library: (!name.is_empty()).then(|| OsStr::from_bytes(name).into()),
                    bias,
                    code: code.map(range).collect(),
                });
            }
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: `visit` takes the pointer for what it is, and is not called after the return.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    /// The program's executable.
    pub fn executable() -> Option<Self> {
        // SAFETY: it only reads what the process was started with.
        Self::at(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize)
    }

    /// Whether it is a shared library.
    pub fn is_library(&self) -> bool {
        self.library.is_some()
    }

    /// A path that opens it.
    pub fn path(&self) -> PathBuf {
        if let Some(library) = &self.library {
            return library.clone();
        }
        // SAFETY: these only read what the process was started with, and its name ends in a NUL.
        unsafe {
            let name = libc::getauxval(libc::AT_EXECFN);
            // With no interpreter, the kernel's executable is the loader, run as `ld.so PROGRAM`.
            match libc::getauxval(libc::AT_BASE) == 0 && name != 0 {
                true => OsStr::from_bytes(CStr::from_ptr(name as _).to_bytes()).into(),
                false => "/proc/self/exe".into(),
            }
        }
    }

    /// Its absolute path, with no link in it, if the file is still there.
    pub fn real_path(&self) -> PathBuf {
        let path = self.path();
        path.canonicalize().unwrap_or(path)
    }
}
