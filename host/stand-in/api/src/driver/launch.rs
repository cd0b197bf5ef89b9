//! Launches, and what programs ask about kernels.

use std::sync::Arc;

use grace_cuda::abi::*;
use grace_cuda::constants::function_state;
use grace_cuda::constants::launch_attribute::{
    LAUNCH_COMPLETION_EVENT, PROGRAMMATIC_EVENT, PROGRAMMATIC_STREAM_SERIALIZATION,
};
use grace_cuda::{Error, Grouping, Status, export, parameter_ranges};

use super::context::{initialised, ready, strictly_ready};
use super::event::cuEventRecord;
use super::graph::Step;
use super::kernel::{LoadedKernel, QueuedLaunch};
use super::module::{FUNCTIONS, KERNELS};
use super::stream;
use crate::embedder::{Refuser, embedder, enter};

/// The kernel of a `CUfunction`, or of a `CUkernel` that is given in the place of one.
pub fn callee(handle: FunctionHandle) -> Status<Arc<LoadedKernel>> {
    FUNCTIONS
        .get(handle)
        .or_else(|_| KERNELS.get(KernelHandle(handle.0)))
}

/// # Safety
/// The arguments must have been given for this function.
unsafe fn launch(
    function: FunctionHandle,
    dimensions: Dimensions,
    (grouping, is_dependent): (Grouping, bool),
    stream: StreamHandle,
    arguments: Arguments<'_>,
) -> Status {
    // SAFETY: the caller answers for the arguments.
    let launch = ready()
        .and_then(|()| unsafe { QueuedLaunch::read(function, dimensions, grouping, arguments) });
    let give = |mut launch: QueuedLaunch| {
        launch.is_dependent = is_dependent;
        embedder().launching(&mut || stream::give(stream, Step::Kernel(launch.clone())))
    };
    (launch.and_then(give)).inspect_err(|&error| note_refusal(function, error, Refuser::LaunchCall))
}

/// Tells the embedder that a launch gave an error.
pub fn note_refusal(function: FunctionHandle, error: Error, by: Refuser) {
    // A forked child must not wait for a lock that it inherited.
    let kernel = initialised().and_then(|()| callee(function)).ok();
    embedder().refused(kernel.as_deref().map(LoadedKernel::name), error, by);
}

fn give_name(kernel: &LoadedKernel, name: Out<'_, Text<'static>>) -> Status {
    // SAFETY: CUDA says that the name lasts only until its module is unloaded, and it does.
    name.set(unsafe { &*std::ptr::from_ref(kernel.c_name.as_c_str()) }.into())
}

export! { "driver", enter;
    unsafe fn cuLaunchKernel(
        function: FunctionHandle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint,
        bz: c_uint, shared: c_uint, stream: StreamHandle, pointers: Pointers, extra: Extra,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        let arguments = Arguments::new(pointers, extra);
        // SAFETY: the program gives the function's arguments.
        unsafe { launch(function, dimensions, (Grouping::default(), false), stream, arguments) }
    }

    unsafe fn cuLaunchCooperativeKernel(
        function: FunctionHandle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint,
        bz: c_uint, shared: c_uint, stream: StreamHandle, pointers: Pointers,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        let arguments = Arguments::new(pointers, Extra::NULL);
        // SAFETY: the program gives the function's arguments.
        unsafe { launch(function, dimensions, (Grouping::COOPERATIVE, false), stream, arguments) }
    }

    unsafe fn cuLaunchKernelEx(
        config: In<LaunchConfig>, function: FunctionHandle, pointers: Pointers, extra: Extra,
    ) {
        let config = config.get()?;
        let attributes = config.attributes()?;
        let is_dependent = (attributes.iter())
            .any(|it| it.id == PROGRAMMATIC_STREAM_SERIALIZATION && it.value.words[0] != 0);
        let how = (Grouping::of(attributes), is_dependent);
        let arguments = Arguments::new(pointers, extra);
        // SAFETY: the program gives the function's arguments.
        unsafe { launch(function, config.dimensions, how, config.stream, arguments) }?;
        // Such an event is taken to stand for the whole launch, and not only for its trigger.
        let mut events = (attributes.iter())
            .filter(|it| matches!(it.id, PROGRAMMATIC_EVENT | LAUNCH_COMPLETION_EVENT));
        events.try_for_each(|attribute| {
            let [low, high, ..] = attribute.value.words.map(|word| word as usize);
            cuEventRecord(EventHandle(high << 32 | low), config.stream)
        })
    }

    fn cuKernelGetFunction(function: Out<FunctionHandle>, kernel: KernelHandle) {
        ready().and_then(|()| function.set(KERNELS.get(kernel)?.as_function))
    }

    fn cuFuncGetModule(module: Out<ModuleHandle>, function: FunctionHandle) {
        module.set(FUNCTIONS.get(function)?.in_module)
    }

    fn cuKernelGetLibrary(library: Out<LibraryHandle>, kernel: KernelHandle) {
        library.set(KERNELS.get(kernel)?.in_library.ok_or(Error::INVALID_HANDLE)?)
    }

    fn cuFuncGetName(name: Out<Text<'static>>, function: FunctionHandle) {
        give_name(&*FUNCTIONS.get(function)?, name)
    }

    fn cuKernelGetName(name: Out<Text<'static>>, kernel: KernelHandle) {
        give_name(&*KERNELS.get(kernel)?, name)
    }

    fn cuFuncGetParamInfo(
        function: FunctionHandle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        let range = parameter_ranges(callee(function)?.ptx()).nth(index);
        let range = range.ok_or(Error::INVALID_VALUE)?;
        size.offer(range.len());
        offset.set(range.start)
    }

    fn cuKernelGetParamInfo(
        kernel: KernelHandle, index: usize, offset: Out<usize>, size: Out<usize>,
    ) {
        cuFuncGetParamInfo(kernel.into(), index, offset, size)
    }

    fn cuFuncGetAttribute(value: Out<c_int>, which: c_int, function: FunctionHandle) {
        strictly_ready()?;
        value.set(callee(function)?.compiled.attribute(which)?.cast_signed())
    }

    fn cuKernelGetAttribute(value: Out<c_int>, which: c_int, kernel: KernelHandle, ..) {
        cuFuncGetAttribute(value, which, kernel.into())
    }

    fn cuFuncSetAttribute(function: FunctionHandle, which: c_int, value: c_int) {
        strictly_ready()?;
        Ok(callee(function)?.compiled.set_attribute(which, value.cast_unsigned())?)
    }

    fn cuKernelSetAttribute(which: c_int, value: c_int, kernel: KernelHandle, ..) {
        cuFuncSetAttribute(kernel.into(), which, value)
    }

    /// These tune a real card, and change no result.
    fn cuFuncLoad | cuFuncSetCacheConfig | cuFuncSetSharedMemConfig(function: FunctionHandle, ..) {
        callee(function).map(drop)
    }

    fn cuFuncIsLoaded(state: Out<c_int>, function: FunctionHandle) {
        callee(function).and_then(|_| state.set(function_state::LOADED))
    }

    fn cuKernelSetCacheConfig(kernel: KernelHandle, ..) {
        cuFuncLoad(kernel.into())
    }
}
