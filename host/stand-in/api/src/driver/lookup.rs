//! Functions by name, the names of errors, and what is not covered.

use std::ffi::{CStr, CString};

use grace_cuda::abi::*;
use grace_cuda::constants::lookup_flag::PER_THREAD_DEFAULT_STREAM;
use grace_cuda::{Error, ErrorNames, Status, export};

use crate::embedder::{embedder, enter};

/// The version of CUDA from which a function's `_v2`, `_v3` and `_v4` are meant. For all others it
/// is older than any program that can ask.
const LATE_VERSIONS: [(&str, &[c_int]); 23] = [
    ("cuCtxCreate", &[3020, 11_040, 12_050]),
    ("cuCtxGetDevice", &[13_000]),
    ("cuCtxSynchronize", &[13_000]),
    ("cuEventElapsedTime", &[12_080]),
    ("cuGetProcAddress", &[12_000]),
    ("cuGraphAddDependencies", &[12_030]),
    ("cuGraphAddKernelNode", &[12_000]),
    ("cuGraphAddNode", &[12_030]),
    ("cuGraphExecKernelNodeSetParams", &[12_000]),
    ("cuGraphExecUpdate", &[12_000]),
    ("cuGraphGetEdges", &[12_030]),
    ("cuGraphKernelNodeGetParams", &[12_000]),
    ("cuGraphKernelNodeSetParams", &[12_000]),
    ("cuGraphNodeGetDependencies", &[12_030]),
    ("cuGraphNodeGetDependentNodes", &[12_030]),
    ("cuGraphRemoveDependencies", &[12_030]),
    ("cuMemAdvise", &[12_020]),
    ("cuMemPrefetchAsync", &[12_020]),
    ("cuMemcpy3DBatchAsync", &[13_000]),
    ("cuMemcpyBatchAsync", &[13_000]),
    ("cuStreamGetCaptureInfo", &[11_030, 12_030]),
    ("cuStreamGetCtx", &[12_050]),
    ("cuStreamUpdateCaptureDependencies", &[12_030]),
];

/// How the id starts of the private table without which NVIDIA's runtime gives up.
const RUNTIME_TABLE: [u8; 4] = [0x6b, 0xd5, 0xfb, 0x6c];

/// Fails a call, and says so in the report.
pub fn uncovered(what: &str) -> Status {
    let reason =
        format!("the program calls {what}, which the emulator does not cover; check it on a GPU");
    embedder().not_covered("", &reason);
    Err(Error::NOT_SUPPORTED)
}

#[unsafe(export_name = "grace_uncovered_driver")]
extern "C" fn uncovered_function(name: Text<'_>) -> c_int {
    enter(|| uncovered(&name.to_string()?))
}

/// The address that a program gets for a function of `libcuda.so.1`.
pub fn public_function(name: &CStr) -> Option<usize> {
    // SAFETY: both names end in a NUL, and no library is loaded, so no code of one runs.
    let address = unsafe {
        let library = libc::dlopen(
            c"libcuda.so.1".as_ptr(),
            libc::RTLD_LAZY | libc::RTLD_NOLOAD,
        );
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()) as usize)
    };
    address.filter(|&address| address != 0)
}

fn find(name: &str, version: c_int, is_per_thread: bool) -> Option<usize> {
    let since = LATE_VERSIONS
        .iter()
        .find(|(own, _)| *own == name)
        .map_or(&[0][..], |(_, since)| since);
    let newest = since.iter().filter(|&&since| since <= version).count();
    let ending = match is_per_thread {
        true if name.starts_with("cuMem") && !name.ends_with("Async") => "_ptds",
        true if name.starts_with("cuLaunch")
            || name.starts_with("cuMem")
            || name.starts_with("cuEventRecord")
            || name.starts_with("cuStream")
            || name == "cuGraphLaunch" =>
        {
            "_ptsz"
        }
        _ => "",
    };
    let names = ["", "_v2", "_v3", "_v4"][..=newest].iter().rev();
    let mut names = names.flat_map(|suffix| CString::new(format!("{name}{suffix}{ending}")));
    names.find_map(|name| embedder().driver_function(&name))
}

fn describe(
    code: c_int,
    text: Out<'_, Text<'static>>,
    pick: fn(ErrorNames) -> &'static CStr,
) -> Status {
    let names = ErrorNames::of(code);
    text.set(names.map(pick).map(Text::from).unwrap_or_default())?;
    Error::INVALID_VALUE.unless(names.is_some())
}

export! { "driver", enter;
    fn cuGetProcAddress(name: Text, function: Out<HostAddress>, version: c_int, flags: u64) {
        let mut is_missing = 0;
        cuGetProcAddress_v2(name, function, version, flags, (&mut is_missing).into())?;
        Error::NOT_FOUND.unless(is_missing == 0)
    }

    fn cuGetProcAddress_v2(
        name: Text, function: Out<HostAddress>, version: c_int, flags: u64, result: Out<c_int>,
    ) {
        let found = find(&name.to_string()?, version, flags & PER_THREAD_DEFAULT_STREAM != 0);
        result.offer(found.is_none().into());
        function.set(found.unwrap_or(0).into())
    }

    fn cuGetErrorName(code: c_int, text: Out<Text<'static>>) {
        describe(code, text, |names| names.in_driver)
    }

    fn cuGetErrorString(code: c_int, text: Out<Text<'static>>) {
        describe(code, text, |names| names.meaning)
    }

    /// These tables are not documented. NVIDIA's compilers ask for some, and do without.
    fn cuGetExportTable(_table: Out<HostAddress>, id: In<Uuid>) {
        if id.get()?.bytes.starts_with(&RUNTIME_TABLE) {
            embedder().nvidias_runtime_starts(id.address().0);
        }
        Err(Error::NOT_SUPPORTED)
    }
}
