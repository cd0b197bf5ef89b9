//! Replaces the C library's `dlsym` and `_exit`.

mod compilers;
mod exit;
mod python;

use std::arch::naked_asm;
use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::Text;

pub use self::exit::{WAIT_FOR_DRIVER, launching};
pub(crate) use self::exit::{account_for_launches, finish_at_exit, is_exiting};
use crate::{monitor, real};

/// The C library's `dlsym`. This takes no lock and allocates nothing, since allocators call it.
extern "C" fn real_dlsym() -> usize {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    if ADDRESS.load(Relaxed) == 0 {
        // SAFETY: both names end in a NUL. The facade's `dlsym` lacks this version.
        let found = unsafe {
            libc::dlvsym(
                libc::RTLD_DEFAULT,
                c"dlsym".as_ptr(),
                c"GLIBC_2.2.5".as_ptr(),
            )
        };
        ADDRESS.store(found as usize, Relaxed);
    }
    ADDRESS.load(Relaxed)
}

/// `dlsym`, with no replacement.
pub(crate) fn lookup(library: usize, name: Text<'_>) -> usize {
    // SAFETY: that is its type, and `library` came from `dlopen`.
    unsafe {
        std::mem::transmute::<usize, extern "C" fn(usize, Text<'_>) -> usize>(real_dlsym())(
            library, name,
        )
    }
}

/// What to give for a name in place of the library's own function, or 0.
extern "C" fn replacement(library: usize, name: Text<'_>) -> usize {
    let Some(text) = name
        .get()
        .ok()
        .filter(|_| library != libc::RTLD_NEXT as usize)
    else {
        return 0;
    };
    match text.to_bytes() {
        // The default search finds the facade first.
        [b'c', b'u', b'A'..=b'Z', ..] if library != libc::RTLD_DEFAULT as usize => {
            driver_function(library, text)
        }
        bytes if bytes.starts_with(b"cublas") || bytes.starts_with(b"curand") => {
            library_function(library, text)
        }
        bytes => compilers::wrap(bytes, || lookup(library, name)),
    }
}

/// A program that opens NVIDIA's driver by its full path gets the hooks all the same.
fn driver_function(library: usize, name: &CStr) -> usize {
    let (hook, ours, drivers) = (real::hook(name), real::facade(name), real::symbol(name));
    // This comes last, since the program may ask `dlerror` about it.
    let found = lookup(library, name.into());
    let leads_to_launches = [&b"cuLaunchKernel"[..], b"cuGetProcAddress"]
        .iter()
        .any(|start| name.to_bytes().starts_with(start));
    if leads_to_launches && found != 0 && ![ours, drivers].contains(&Some(found)) {
        monitor::get().gap(
            "",
            "the program opens a second CUDA driver, whose launches grace-rs cannot see",
        );
    }
    hook.filter(|_| drivers == Some(found)).unwrap_or(0)
}

/// With no GPU, one that opens cuBLAS or cuRAND by its full path gets the stand-in all the same.
fn library_function(library: usize, name: &CStr) -> usize {
    let ours = real::facade(name);
    // This comes last, since the program may ask `dlerror` about it.
    ours.filter(|_| lookup(library, name.into()) != 0).unwrap_or(0)
}

/// `dlsym` finds its caller by the return address, so this must end in a jump.
#[unsafe(export_name = "grace_system_dlsym")]
#[unsafe(naked)]
extern "C" fn dlsym() {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
        "call {replacement}",
        "mov [rsp], rax",
        "call {real_dlsym}",
        "mov r11, rax",
        "pop rax",
        "pop rsi",
        "pop rdi",
        "test rax, rax",
        "jz 2f",
        "ret",
        "2:",
        "jmp r11",
        replacement = sym replacement,
        real_dlsym = sym real_dlsym,
    )
}
