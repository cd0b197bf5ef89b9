//! Adds `-lineinfo` when a program compiles with NVRTC or links with nvJitLink.
//!
//! CuPy and Numba load only machine code. With that option it keeps its PTX, and is otherwise the
//! same. A source that is only a string is kept, so that the report can show its lines.

use std::ffi::{CStr, CString, OsStr, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use grace_cuda::{InArray, Text};

/// `nvrtcCompileProgram` and `nvJitLinkCreate`: an object, then the options.
type TakesOptions = extern "C" fn(usize, c_int, InArray<'_, Text<'_>>) -> c_int;

/// `nvrtcCreateProgram`: the result, the source, its name, and three arguments about headers.
type TakesSource = extern "C" fn(usize, Text<'_>, Text<'_>, c_int, usize, usize) -> c_int;

/// The functions that have been wrapped. A process may have several versions of each library.
static WRAPPED: [AtomicUsize; 12] = [const { AtomicUsize::new(0) }; 12];

/// A wrapper's instance for each slot of [`WRAPPED`].
macro_rules! for_each_slot {
    ($wrapper:ident as $type:ty) => {
        for_each_slot!($wrapper as $type: 0 1 2 3 4 5 6 7 8 9 10 11)
    };
    ($wrapper:ident as $type:ty: $($slot:literal)*) => {
        [$($wrapper::<$slot> as $type as usize),*]
    };
}

/// The wrapper of the function of this name, or 0 if it gets none.
pub fn wrap(name: &[u8], find: impl FnOnce() -> usize) -> usize {
    let is_linker = name == b"nvJitLinkCreate" || name.starts_with(b"__nvJitLinkCreate_");
    let wrappers = if is_linker || name == b"nvrtcCompileProgram" {
        for_each_slot!(with_lines as TakesOptions)
    } else if name == b"nvrtcCreateProgram" {
        for_each_slot!(with_kept_source as TakesSource)
    } else {
        return 0;
    };
    let real = find();
    if real == 0 {
        return 0;
    }
    let claim = |slot: &AtomicUsize| {
        (slot.compare_exchange(0, real, SeqCst, SeqCst)).map_or_else(|held| held == real, |_| true)
    };
    (WRAPPED.iter().position(claim)).map_or(0, |slot| wrappers[slot])
}

fn gives_lines(option: &CStr) -> bool {
    let names = [
        c"-lineinfo",
        c"--generate-line-info",
        c"-g",
        c"-G",
        c"--device-debug",
    ];
    names.contains(&option)
}

extern "C" fn with_lines<const SLOT: usize>(
    object: usize,
    count: c_int,
    options: InArray<'_, Text<'_>>,
) -> c_int {
    // SAFETY: the slot holds a function of this type, and the count is the array's.
    let (real, given) = unsafe {
        let real = std::mem::transmute::<usize, TakesOptions>(WRAPPED[SLOT].load(SeqCst));
        (
            real,
            usize::try_from(count)
                .ok()
                .and_then(|count| options.items(count).ok()),
        )
    };
    match given.filter(|given| !given.iter().flat_map(|o| o.get()).any(gives_lines)) {
        Some(given) => real(
            object,
            count + 1,
            InArray::new(&[given, &[c"-lineinfo".into()]].concat()),
        ),
        None => real(object, count, options),
    }
}

extern "C" fn with_kept_source<const SLOT: usize>(
    program: usize,
    source: Text<'_>,
    name: Text<'_>,
    header_count: c_int,
    headers: usize,
    header_names: usize,
) -> c_int {
    // SAFETY: the slot holds a function of this type.
    let real = unsafe { std::mem::transmute::<usize, TakesSource>(WRAPPED[SLOT].load(SeqCst)) };
    let path = Path::new(OsStr::from_bytes(name.get().map_or(b"", CStr::to_bytes)));
    let located = (source.get().ok()).and_then(|text| located(text.to_bytes(), path));
    let source = located.as_deref().map_or(source, Text::from);
    real(program, source, name, header_count, headers, header_names)
}

/// `source` after a `#line` directive that names a copy of it, unless it can be found without.
fn located(source: &[u8], name: &Path) -> Option<CString> {
    // NVRTC takes a byte order mark only at the very start.
    let source = source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source);
    let is_file = || name.is_file() && std::fs::read(name).is_ok_and(|text| text == source);
    if source.starts_with(b"#line ") || is_file() {
        return None;
    }
    let digest = grace_process::image::digest(&source);
    let kept = grace_journal::keep_source(crate::monitor::folder(), digest, source);
    let file = name.file_name().and_then(OsStr::to_str);
    let file = file.filter(|file| !file.contains(['"', '\\', '\n']));
    let directive = format!("#line 1 \"{kept}/{}\"\n", file.unwrap_or("default_program"));
    CString::new([directive.as_bytes(), source].concat()).ok()
}
