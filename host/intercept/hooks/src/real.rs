//! Calls the driver that lies under the hooks: NVIDIA's, or the stand-in.
//!
//! Each signature is that of `cuda.h` for the symbol of that name.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_ulonglong};
use std::os::unix::ffi::OsStringExt;
use std::sync::{LazyLock, OnceLock};

use crate::abi::*;
use crate::error::{Error, Status};
use crate::pointer::{In, Opaque, Out, Text};
use crate::{monitor, system};

fn open(file: &str) -> usize {
    let path = monitor::folder().join(file).into_os_string().into_vec();
    // SAFETY: the path ends in a NUL, and the library is loaded already.
    CString::new(path).map_or(
        0,
        |path| unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY) } as usize,
    )
}

fn find(library: usize, name: &CStr) -> Option<usize> {
    let address = (library != 0).then(|| system::lookup(library, name.into()));
    address.filter(|&address| address != 0)
}

/// The address of one of the driver's functions.
pub fn symbol(name: &CStr) -> Option<usize> {
    static DRIVER: LazyLock<usize> = LazyLock::new(|| open(grace_journal::DRIVER));
    find(*DRIVER, name)
}

/// The address that a program gets for a function of `libcuda.so.1`.
pub fn facade(name: &CStr) -> Option<usize> {
    static FACADE: LazyLock<usize> = LazyLock::new(|| open(grace_journal::CUDA));
    find(*FACADE, name)
}

/// The address of the hook on a function, if this run has hooks and there is one.
pub fn hook(name: &CStr) -> Option<usize> {
    static LIBRARY: LazyLock<usize> = LazyLock::new(|| open(grace_journal::LIBRARY));
    let name = CString::new([b"grace_hook_", name.to_bytes()].concat()).ok()?;
    find(*LIBRARY, &name).filter(|_| monitor::get().has_hooks())
}

/// The address of a function, looked up once. A driver that lacks it is too old for the caller.
pub fn cached(cache: &OnceLock<Option<usize>>, name: &str) -> Status<usize> {
    let address = cache.get_or_init(|| symbol(&CString::new(name).ok()?));
    address.ok_or(Error::NOT_SUPPORTED)
}

/// Calls the driver's function of this name, whose parameters have these types.
macro_rules! call {
    ($name:ident($($argument:ident: $ty:ty),*)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        $crate::real::cached(&ADDRESS, stringify!($name)).and_then(|address| {
            // SAFETY: the types are those of `cuda.h`. Each pointer is the program's own, or is
            // made from a reference, and the driver checks handles and device addresses.
            $crate::error::status(unsafe {
                std::mem::transmute::<usize, unsafe extern "C" fn($($ty),*) -> std::ffi::c_int>(address)($($argument),*)
            })
        })
    }};
}
pub(crate) use call;

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $ty:ty),* $(,)?);)*) => {$(
        pub fn $name($($argument: $ty),*) -> Status {
            call!($name($($argument: $ty),*))
        }
    )*};
}

functions! {
    fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int, device: c_int);
    fn cuDeviceGetName(name: Out<c_char>, length: c_int, device: c_int);
    fn cuDevicePrimaryCtxGetState(device: c_int, flags: Out<c_uint>, is_active: Out<c_int>);
    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int);
    fn cuDevicePrimaryCtxRelease_v2(device: c_int);
    fn cuCtxGetCurrent(context: Out<Handle>);
    fn cuCtxGetDevice(device: Out<c_int>);
    fn cuCtxGetId(context: Handle, id: Out<c_ulonglong>);
    fn cuCtxGetLimit(value: Out<usize>, limit: c_int);
    fn cuCtxSetLimit(limit: c_int, value: usize);
    fn cuCtxPushCurrent_v2(context: Handle);
    fn cuCtxPopCurrent_v2(context: Out<Handle>);
    fn cuThreadExchangeStreamCaptureMode(mode: Out<c_int>);

    fn cuModuleLoadDataEx(module: Out<Handle>, image: usize, count: c_uint, options: In<c_int>, values: Out<usize>);
    fn cuModuleUnload(module: Handle);
    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text);
    fn cuModuleGetGlobal_v2(address: Out<Address>, bytes: Out<usize>, module: Handle, name: Text);
    fn cuLibraryGetModule(module: Out<Handle>, library: Handle);
    fn cuLibraryGetManaged(address: Out<Address>, bytes: Out<usize>, library: Handle, name: Text);
    fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle);
    fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle);
    fn cuKernelGetName(name: Out<Text<'static>>, kernel: Handle);
    fn cuKernelGetAttribute(value: Out<c_int>, attribute: c_int, kernel: Handle, device: c_int);
    fn cuFuncGetModule(module: Out<Handle>, function: Handle);
    fn cuFuncGetName(name: Out<Text<'static>>, function: Handle);
    fn cuFuncGetAttribute(value: Out<c_int>, attribute: c_int, function: Handle);
    fn cuFuncSetAttribute(function: Handle, attribute: c_int, value: c_int);

    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>);
    fn cuMemAlloc_v2(address: Out<Address>, bytes: usize);
    fn cuMemFree_v2(address: Address);
    fn cuMemGetAddressRange_v2(start: Out<Address>, bytes: Out<usize>, address: Address);
    fn cuMemHostRegister_v2(host: usize, bytes: usize, flags: c_uint);
    fn cuMemHostUnregister(host: usize);
    fn cuMemHostGetDevicePointer_v2(address: Out<Address>, host: usize, flags: c_uint);
    fn cuMemcpyHtoDAsync_v2(to: Address, from: In<u8>, bytes: usize, stream: Handle);
    fn cuMemcpyDtoHAsync_v2(to: Out<u8>, from: Address, bytes: usize, stream: Handle);

    fn cuStreamCreate(stream: Out<Handle>, flags: c_uint);
    fn cuStreamGetCtx(stream: Handle, context: Out<Handle>);
    fn cuStreamIsCapturing(stream: Handle, status: Out<c_int>);
    fn cuStreamQuery(stream: Handle);
    fn cuStreamSynchronize(stream: Handle);
    fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint);
    fn cuEventCreate(event: Out<Handle>, flags: c_uint);
    fn cuEventDestroy_v2(event: Handle);
    fn cuEventRecord(event: Handle, stream: Handle);
    fn cuEventQuery(event: Handle);

    fn cuLaunchKernel(
        function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: Handle, pointers: Pointers, extra: Extra,
    );
    fn cuLaunchCooperativeKernel(
        function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
        shared: c_uint, stream: Handle, pointers: Pointers,
    );
    fn cuLaunchKernelEx(config: In<LaunchConfig>, function: Handle, pointers: Pointers, extra: Extra);

    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>);
    fn cuGraphNodeGetType(node: Handle, kind: Out<c_int>);
    fn cuGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Out<usize>);
    fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>);
    fn cuGraphKernelNodeGetParams_v2(node: Handle, params: Out<KernelNode<'static>>);
    fn cuGraphKernelNodeSetParams_v2(node: Handle, params: In<KernelNode>);
    fn cuGraphKernelNodeGetAttribute(node: Handle, attribute: c_int, value: Out<AttributeValue>);
    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, params: In<KernelNode>);
    fn cuGraphLaunch(executable: Handle, stream: Handle);

    fn cuGetProcAddress(name: Text, function: Out<usize>, version: c_int, flags: u64);
    fn cuGetProcAddress_v2(name: Text, function: Out<usize>, version: c_int, flags: u64, result: Opaque);
}

/// Reads device memory, once `stream` has done its work.
pub fn read(address: Address, bytes: usize, stream: Handle) -> Status<Vec<u8>> {
    let mut contents = Vec::new();
    contents
        .try_reserve_exact(bytes)
        .or(Err(Error::OUT_OF_MEMORY))?;
    contents.resize(bytes, 0);
    cuMemcpyDtoHAsync_v2(Out::array(&mut contents), address, bytes, stream)?;
    cuStreamSynchronize(stream)?;
    Ok(contents)
}
