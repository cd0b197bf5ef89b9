//! Turns the start of each of a runtime's functions into a jump to the stand-in.

use std::ffi::{CStr, CString};

use grace_process::loaded::LoadedFile;
use grace_process::pages::PAGE;

use super::entry_points::EntryPoint;

/// `mov rax, TARGET` and `jmp rax`. No argument is in that register.
fn jump(target: usize) -> Vec<u8> {
    [&[0x48, 0xb8], &target.to_le_bytes()[..], &[0xff, 0xe0]].concat()
}

/// The address of a function in the facade of that name, which is preloaded.
fn stand_in(facade: &CStr) -> Option<impl Fn(&str) -> Option<usize>> {
    // By its name alone it may be NVIDIA's, if Python loaded that before `import grace_rs`.
    let path = grace_hooks::monitor::folder().join(facade.to_str().ok()?);
    let path = CString::new(path.into_os_string().into_encoded_bytes()).ok()?;
    // SAFETY: the path ends in a NUL, and no library is loaded.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!library.is_null()).then_some(move |name: &str| {
        let name = CString::new(name).ok()?;
        // SAFETY: the library is open, and both names end in a NUL.
        let address = unsafe { libc::dlvsym(library, name.as_ptr(), facade.as_ptr()) };
        (!address.is_null()).then_some(address as usize)
    })
}

/// Redirects `entries`, which are of CUDA `version`. None of the file's code may have run yet.
///
/// Gives `None`, and changes nothing, if the memory does not hold the code that they describe or
/// cannot be written.
pub fn write(file: &LoadedFile, version: u32, entries: &[EntryPoint]) -> Option<()> {
    let facade = CString::new(format!("libcudart.so.{version}")).ok()?;
    write_to(file, entries, &stand_in(&facade)?)
}

/// Likewise, to the functions that `target` finds by their names.
pub fn write_to(
    file: &LoadedFile,
    entries: &[EntryPoint],
    target: &dyn Fn(&str) -> Option<usize>,
) -> Option<()> {
    let mut jumps = Vec::new();
    for entry in entries {
        let (at, code) = (
            file.bias.wrapping_add(entry.address as usize),
            jump(target(&entry.name)?),
        );
        // One that is too short stays NVIDIA's, and the report says so if it needs the driver.
        if let Some(original) = entry.start.get(..code.len()) {
            jumps.push((at, code, original));
        }
    }
    let start = jumps.iter().map(|(at, ..)| *at).min()?;
    let end = jumps.iter().map(|(at, code, _)| at + code.len()).max()?;
    (file.code.iter()).find(|code| code.start <= start && end <= code.end)?;
    let is_unchanged = |&(at, _, original): &(usize, _, &[u8])| {
        // SAFETY: the bytes lie in a readable segment of the file.
        unsafe { std::slice::from_raw_parts(at as *const u8, original.len()) == original }
    };
    jumps.iter().all(is_unchanged).then_some(())?;

    let first_page = start - start % PAGE;
    let protect = |more| {
        let access = libc::PROT_READ | libc::PROT_EXEC | more;
        // SAFETY: these pages are code, and stay readable and executable.
        unsafe { libc::mprotect(first_page as _, end - first_page, access) == 0 }
    };
    protect(libc::PROT_WRITE).then_some(())?;
    for (at, code, _) in &jumps {
        // SAFETY: the bytes are the function's own or padding, and no thread is running them.
        unsafe { (*at as *mut u8).copy_from(code.as_ptr(), code.len()) };
    }
    protect(0).then_some(())
}
