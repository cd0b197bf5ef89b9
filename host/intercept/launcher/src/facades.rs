//! Decides which libraries a program sees, and what each exports.
//!
//! The library behind them exports a function `NAME` as `grace_PART_NAME`, where the part is `hook`,
//! `system`, `driver`, `runtime`, `cublas` or `curand`. Those of the part `session` have no facade:
//! grace-rs's Python files and the facades' own code call them.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr, c_char};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use grace_journal::{CUDA, DRIVER, LIBRARY, Mode};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol};

use crate::elf::{Export, Facade};
use crate::libraries::{LIBRARIES, Library};

const RUNTIMES: [&str; 2] = ["libcudart.so.13", "libcudart.so.12"];
/// The endings of the variants for a default stream per thread.
const PER_THREAD: [&str; 3] = ["", "_ptsz", "_ptds"];

/// Writes the libraries, and returns those to preload.
pub fn write(folder: &Path, library: &[u8], mode: Mode) -> Result<Vec<PathBuf>> {
    fs::write(folder.join(LIBRARY), library)?;
    crate::python::write(folder)?;
    let parts = Parts::of(library)?;
    let put = |name: &str, is_versioned, needed: &[&str], exports: Vec<Export>| {
        let facade = Facade {
            name,
            is_versioned,
            needed: needed.iter().map(|name| folder.join(name)).collect(),
            exports,
        };
        let path = folder.join(name);
        fs::write(&path, facade.to_bytes()?)?;
        anyhow::Ok(path)
    };
    let driver = || parts.stand_in("driver", grace_cuda::DRIVER_NAMES);
    let (needed, mut exports): (&[&str], _) = match mode {
        Mode::Cpu => (&[LIBRARY], driver()),
        Mode::Gpu | Mode::GpuSim => (&[DRIVER, LIBRARY], parts.exports("hook")),
    };
    exports.extend(parts.exports("system"));
    let libraries = LIBRARIES.iter().filter(|l| parts.stands_in_for(l.part));
    exports.extend(libraries.clone().flat_map(|library| parts.library(library)));
    let mut preloads = vec![put(CUDA, false, needed, exports)?];
    symlink(CUDA, folder.join("libcuda.so"))?;
    match mode {
        Mode::Gpu => {
            symlink(real_driver()?, folder.join(DRIVER))?;
            return Ok(preloads);
        }
        Mode::GpuSim => drop(put(DRIVER, false, &[LIBRARY], driver())?),
        Mode::Cpu => symlink(CUDA, folder.join(DRIVER))?,
    }
    for name in RUNTIMES {
        let mut exports = parts.stand_in("runtime", grace_cuda::RUNTIME_NAMES);
        if name.ends_with(".12") {
            parts.prefer("runtime12", &mut exports);
        }
        preloads.push(put(name, true, &[CUDA, LIBRARY], exports)?);
    }
    symlink(RUNTIMES[0], folder.join("libcudart.so"))?;
    for library in libraries {
        for (version, name) in library.files.iter().enumerate() {
            let needed = Vec::from_iter(
                library
                    .needs
                    .get(version)
                    .copied()
                    .into_iter()
                    .chain([LIBRARY]),
            );
            put(name, true, &needed, parts.library(library))?;
        }
        let unversioned = Path::new(library.files[0]).with_extension("");
        symlink(library.files[0], folder.join(unversioned))?;
    }
    Ok(preloads)
}

/// What the real library exports.
struct Parts<'a>(BTreeSet<&'a str>);

impl<'a> Parts<'a> {
    fn of(library: &'a [u8]) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(library).context("the library is damaged")?;
        let defined = file.dynamic_symbols().filter(ObjectSymbol::is_definition);
        Ok(Self(defined.flat_map(|symbol| symbol.name()).collect()))
    }

    fn stands_in_for(&self, part: &str) -> bool {
        self.0.contains(format!("grace_uncovered_{part}").as_str())
    }

    /// Leads each export to this part's function of the same name, if there is one.
    fn prefer(&self, part: &str, exports: &mut [Export]) {
        for export in exports {
            let name = export.name.trim_end_matches(PER_THREAD[1]);
            if let Some(&own) = self.0.get(format!("grace_{part}_{name}").as_str()) {
                (export.target, export.passes_name) = (own.into(), false);
            }
        }
    }

    fn exports(&self, part: &str) -> Vec<Export> {
        let prefix = format!("grace_{part}_");
        let export = |&target: &&str| {
            Some(Export {
                name: target.strip_prefix(&prefix)?.into(),
                target: target.into(),
                passes_name: false,
                by_way_of: None,
            })
        };
        self.0.iter().filter_map(export).collect()
    }

    /// One function of an API. If the stand-in lacks it, it tells the stand-in its name.
    fn function(&self, part: &str, name: &str) -> Export {
        let own = format!("grace_{part}_{name}");
        let is_covered = self.0.contains(own.as_str());
        Export {
            name: name.into(),
            target: match is_covered {
                true => own,
                false => format!("grace_uncovered_{part}"),
            },
            passes_name: !is_covered,
            by_way_of: None,
        }
    }

    /// Every function of the driver or the runtime, with its variants.
    fn stand_in(&self, part: &str, list: &str) -> Vec<Export> {
        let variants = |name| {
            let plain = self.function(part, name);
            PER_THREAD.map(|ending| Export {
                name: format!("{name}{ending}"),
                target: plain.target.clone(),
                by_way_of: (!ending.is_empty()).then_some("grace_session_with_per_thread_stream"),
                ..plain
            })
        };
        grace_cuda::names(list).flat_map(variants).collect()
    }

    fn library(&self, library: &Library) -> Vec<Export> {
        let names = grace_cuda::names(library.names);
        names
            .map(|name| self.function(library.part, name))
            .collect()
    }
}

/// The file that the loader takes for NVIDIA's driver.
fn real_driver() -> Result<PathBuf> {
    /// The start of glibc's `link_map`.
    #[repr(C)]
    struct Loaded {
        _base: usize,
        path: *const c_char,
    }
    let mut loaded: *const Loaded = std::ptr::null();
    // SAFETY: the driver is made to be opened at run time. It is never closed, so what `dlinfo`
    // points to stays valid, and it is read only after success.
    let path = unsafe {
        let handle = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        let is_found = !handle.is_null()
            && libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut loaded).cast()) == 0;
        ensure!(is_found, "no NVIDIA driver was found");
        CStr::from_ptr((*loaded).path)
    };
    Ok(Path::new(OsStr::from_bytes(path.to_bytes())).canonicalize()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_that_is_not_covered_passes_its_name() {
        let parts = Parts(["grace_driver_cuInit", "grace_hook_cuInit"].into());
        let exports = parts.stand_in("driver", "# cuNothing\ncuInit cuOther\n");
        let find = |name| exports.iter().find(|export| export.name == name).unwrap();
        assert_eq!(exports.len(), 6);
        assert_eq!(find("cuInit_ptsz").target, "grace_driver_cuInit");
        assert_eq!(find("cuOther").target, "grace_uncovered_driver");
        assert!(find("cuOther").passes_name && !find("cuInit").passes_name);
    }

    #[test]
    fn an_older_runtime_has_its_own_form_of_a_function() {
        let parts = Parts(["grace_new_a", "grace_new_b", "grace_old_a"].into());
        let mut exports = parts.stand_in("new", "a b");
        parts.prefer("old", &mut exports);
        let find = |name| exports.iter().find(|export| export.name == name).unwrap();
        assert_eq!(find("a_ptsz").target, "grace_old_a");
        assert_eq!(find("b").target, "grace_new_b");
    }
}
