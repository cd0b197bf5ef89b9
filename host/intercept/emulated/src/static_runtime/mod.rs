//! Sends the calls of a CUDA runtime that is linked into a file to the stand-in.
//!
//! That is nvcc's default, and CMake's. NVIDIA's runtime needs the driver's private tables, so it
//! cannot run here. Each of its documented functions is found by name in the file's symbols, and
//! its first bytes become a jump to the stand-in's function of that name. The file on disk does not
//! change.
//!
//! This must happen before the file's constructors register its kernels. The start-up code of
//! every executable and shared library calls `__gmon_start__`, the hook for profilers, if anything
//! defines it: after the file is relocated, before its constructors, and again if it is closed and
//! opened anew. So the program's `dlopen` is not wrapped, and searches as it always does.
//!
//! A runtime that is missed cannot start, and [`why_unreached`] is then in the report.

mod entry_points;
mod jumps;
mod libraries;
mod mapping;

use std::arch::naked_asm;

use grace_process::loaded::LoadedFile;
use grace_process::threads::contain;

use self::entry_points::Runtime;

/// Passes on the address that it was called from, which lies in the file that is starting.
#[unsafe(export_name = "grace_system___gmon_start__")]
#[unsafe(naked)]
extern "C" fn gmon_start() {
    naked_asm!("mov rdi, [rsp]", "jmp {starting}", starting = sym starting)
}

/// Python calls this too, for a runtime that was loaded before `import grace_rs`, and is idle.
#[unsafe(export_name = "grace_session_redirect_runtime")]
extern "C" fn starting(caller: usize) {
    // The executable has had its turn.
    if let Some(file) = LoadedFile::at(caller).filter(LoadedFile::is_library) {
        redirect(&file);
    }
}

/// Does the same for the executable, which has a `__gmon_start__` of its own if it is profiled.
pub fn redirect_executable() {
    LoadedFile::executable().inspect(redirect);
}

fn redirect(file: &LoadedFile) {
    let work = || {
        if let Runtime::Found { version, entries } = entry_points::find(&file.path()) {
            // A library that does not depend on this one may start before it.
            crate::join();
            jumps::write(file, version, &entries);
        }
        libraries::redirect(file);
    };
    contain(work, grace_hooks::note_panic);
}

/// Why NVIDIA's own runtime is running in the file that holds `address`, and what to do.
pub fn why_unreached(address: usize) -> String {
    let Some(file) = LoadedFile::at(address) else {
        return "the program has NVIDIA's runtime linked in where grace-rs cannot reach it; \
                rebuild it with `nvcc -cudart shared`, or check it on a GPU"
            .into();
    };
    let path = file.real_path();
    let shared = "link it with `-cudart shared` (in CMake, -DCMAKE_CUDA_RUNTIME_LIBRARY=Shared)";
    let reason = match entry_points::find(&file.path()) {
        _ if grace_process::installed::is_installed(&file) => {
            "is an installed library with NVIDIA's runtime linked in, and runs only on a GPU".into()
        }
        Runtime::Absent => format!(
            "has the static CUDA runtime and is stripped, so the emulator cannot find the \
             runtime's functions; build it without `-s` or `strip`, or {shared}"
        ),
        Runtime::TooOld => "has the runtime of CUDA 11 or earlier; rebuild it with 12 or 13".into(),
        Runtime::Found { .. } => format!(
            "has the static CUDA runtime, and not all of its functions could be sent to the \
             emulator, as when it is partly stripped or the program is built with -pg; {shared}"
        ),
    };
    format!("{} {reason}", path.display())
}
