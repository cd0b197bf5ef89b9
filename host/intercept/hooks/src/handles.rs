//! Safe calls on handles that the driver is known to accept.

use std::ffi::c_int;

use grace_cuda::constants::capture_status;
use grace_cuda::{Status, abi::*, fetch};

use crate::real::DRIVER;

/// A handle that may be given to the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Live<H>(H);

impl<H> Live<H> {
    /// # Safety
    /// The driver must have given `handle` out, or the program must have passed it to a CUDA
    /// function. The result must be used only while that object lasts.
    pub unsafe fn new(handle: H) -> Self {
        Self(handle)
    }

    /// The plain handle.
    pub fn handle(self) -> H {
        self.0
    }
}

/// The calling thread's context, which is null if it has none.
pub fn current_context() -> Status<Live<ContextHandle>> {
    // SAFETY: the call only writes its result.
    fetch(|context| unsafe { DRIVER.cuCtxGetCurrent(context) }).map(Live)
}

impl Live<StreamHandle> {
    pub(crate) fn is_capturing(self) -> bool {
        // SAFETY: the stream is live.
        let status = fetch(|status| unsafe { DRIVER.cuStreamIsCapturing(self.0, status) });
        status.is_ok_and(|status| status != capture_status::NONE)
    }

    pub(crate) fn context(self) -> Status<Live<ContextHandle>> {
        // SAFETY: the stream is live, and so its context is.
        fetch(|context| unsafe { DRIVER.cuStreamGetCtx(self.0, context) }).map(Live)
    }

    pub(crate) fn query(self) -> Status {
        // SAFETY: the stream is live.
        unsafe { DRIVER.cuStreamQuery(self.0) }
    }

    pub(crate) fn synchronize(self) -> Status {
        // SAFETY: the stream is live.
        unsafe { DRIVER.cuStreamSynchronize(self.0) }
    }

    /// Reads device memory, once the stream has done its work.
    pub(crate) fn read(self, address: u64, bytes: &mut [u8]) -> Status {
        let (to, from) = (HostAddress::of_mut(bytes), DeviceAddress(address));
        // SAFETY: the stream is live, the driver checks the source, and the copy is waited for
        // while `bytes` is borrowed.
        unsafe { DRIVER.cuMemcpyDtoHAsync_v2(to, from, bytes.len(), self.0) }?;
        self.synchronize()
    }
}

impl Live<FunctionHandle> {
    /// An attribute that is a count, if the driver knows it.
    pub(crate) fn attribute(self, which: c_int) -> Status<u32> {
        // SAFETY: the function is live.
        let value = fetch(|value| unsafe { DRIVER.cuFuncGetAttribute(value, which, self.0) });
        value.map(c_int::cast_unsigned)
    }

    /// Its module and its name. This fails if it is really a `CUkernel`.
    pub(crate) fn origin(self) -> Status<(ModuleHandle, String)> {
        // SAFETY: the handle is live, and the driver tells a function from a kernel.
        unsafe {
            let module = fetch(|module| DRIVER.cuFuncGetModule(module, self.0))?;
            let name = fetch(|name| DRIVER.cuFuncGetName(name, self.0))?;
            Ok((module, name.to_string()?))
        }
    }

    /// The same handle as a `CUkernel`, which launches take in a function's place.
    pub(crate) fn as_kernel(self) -> Live<KernelHandle> {
        Live(KernelHandle(self.0.0))
    }
}

impl Live<KernelHandle> {
    pub(crate) fn attribute(self, which: c_int, device: DeviceHandle) -> Status<u32> {
        // SAFETY: the kernel is live, and the driver checks the device's number.
        let value =
            fetch(|value| unsafe { DRIVER.cuKernelGetAttribute(value, which, self.0, device) });
        value.map(c_int::cast_unsigned)
    }

    /// Its function in the current context.
    pub(crate) fn function(self) -> Status<Live<FunctionHandle>> {
        // SAFETY: the kernel is live.
        fetch(|function| unsafe { DRIVER.cuKernelGetFunction(function, self.0) }).map(Live)
    }

    pub(crate) fn name(self) -> Status<String> {
        // SAFETY: the kernel is live.
        fetch(|name| unsafe { DRIVER.cuKernelGetName(name, self.0) })?.to_string()
    }

    pub(crate) fn library(self) -> Status<LibraryHandle> {
        // SAFETY: the kernel is live.
        fetch(|library| unsafe { DRIVER.cuKernelGetLibrary(library, self.0) })
    }
}

impl Live<ModuleHandle> {
    pub(crate) fn variable(self, name: Text<'_>) -> Status<DeviceAddress> {
        // SAFETY: the module is live.
        fetch(|address| unsafe { DRIVER.cuModuleGetGlobal_v2(address, Out::NULL, self.0, name) })
    }
}

impl Live<LibraryHandle> {
    /// A variable's address in the current context. Managed memory is the library's own, and is
    /// the same for every device.
    pub(crate) fn variable(self, name: Text<'_>) -> Status<DeviceAddress> {
        // SAFETY: the library is live, and so its module is.
        unsafe {
            let managed = fetch(|at| DRIVER.cuLibraryGetManaged(at, Out::NULL, self.0, name));
            let module = || fetch(|module| DRIVER.cuLibraryGetModule(module, self.0));
            managed.or_else(|_| Live(module()?).variable(name))
        }
    }
}

/// Calls a function that lists nodes twice: first for their number, and then with room for as many.
fn nodes(
    list: impl Fn(OutArray<'_, NodeHandle>, Out<'_, usize>) -> Status,
) -> Status<Vec<Live<NodeHandle>>> {
    let mut count = fetch(|count| list(OutArray::NULL, count))?;
    let mut nodes = vec![NodeHandle::NULL; count];
    if count > 0 {
        list(OutArray::new(&mut nodes), (&mut count).into())?;
    }
    Ok(nodes.into_iter().map(Live).collect())
}

impl Live<GraphHandle> {
    pub(crate) fn nodes(self) -> Status<Vec<Live<NodeHandle>>> {
        // SAFETY: the graph is live, and the list is null or has room for the count.
        nodes(|list, count| unsafe { DRIVER.cuGraphGetNodes(self.0, list, count) })
    }
}

impl Live<NodeHandle> {
    pub(crate) fn dependencies(self) -> Status<Vec<Self>> {
        // SAFETY: the node is live, and the list is null or has room for the count.
        nodes(|list, count| unsafe { DRIVER.cuGraphNodeGetDependencies(self.0, list, count) })
    }

    pub(crate) fn kind(self) -> Status<c_int> {
        // SAFETY: the node is live.
        fetch(|kind| unsafe { DRIVER.cuGraphNodeGetType(self.0, kind) })
    }

    pub(crate) fn child(self) -> Status<Live<GraphHandle>> {
        // SAFETY: the node is live, and owns its child.
        fetch(|child| unsafe { DRIVER.cuGraphChildGraphNodeGetGraph(self.0, child) }).map(Live)
    }

    /// A kernel node's attribute. A driver that does not know it has not set it.
    pub(crate) fn attribute(self, id: c_int) -> LaunchAttribute {
        // SAFETY: the node is live.
        let value =
            fetch(|value| unsafe { DRIVER.cuGraphKernelNodeGetAttribute(self.0, id, value) });
        let value = value.unwrap_or_default();
        LaunchAttribute { id, value }
    }
}
