//! Adds `-lineinfo` when a program compiles with NVRTC or links with nvJitLink.
//!
//! CuPy and Numba load only machine code. With that option it keeps its PTX, and is otherwise the
//! same.

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use grace_cuda::{InArray, Text};

/// `nvrtcCompileProgram` and `nvJitLinkCreate`: an object, then the options.
type TakesOptions = extern "C" fn(usize, c_int, InArray<'_, Text<'_>>) -> c_int;

/// The functions that have been wrapped. A process may have several versions of each library.
static WRAPPED: [AtomicUsize; WRAPPERS.len()] = [const { AtomicUsize::new(0) }; WRAPPERS.len()];
const WRAPPERS: [TakesOptions; 8] = [
    wrapper::<0>,
    wrapper::<1>,
    wrapper::<2>,
    wrapper::<3>,
    wrapper::<4>,
    wrapper::<5>,
    wrapper::<6>,
    wrapper::<7>,
];

/// The wrapper of the function of this name, or 0 if it gets none.
pub fn wrap(name: &[u8], find: impl FnOnce() -> usize) -> usize {
    let is_linker = name == b"nvJitLinkCreate" || name.starts_with(b"__nvJitLinkCreate_");
    let real = if is_linker || name == b"nvrtcCompileProgram" {
        find()
    } else {
        0
    };
    if real == 0 {
        return 0;
    }
    let claim = |slot: &AtomicUsize| {
        (slot.compare_exchange(0, real, SeqCst, SeqCst)).map_or_else(|held| held == real, |_| true)
    };
    WRAPPED
        .iter()
        .position(claim)
        .map_or(0, |slot| WRAPPERS[slot] as usize)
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

extern "C" fn wrapper<const SLOT: usize>(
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
