//! Launches, and what programs ask about kernels.

use std::ffi::{c_int, c_uint};
use std::sync::Arc;

use super::context::{initialised, ready};
use super::graph::Step;
use super::kernel::{Kernel, Launch};
use super::module::{FUNCTIONS, KERNELS};
use super::{card, stream};
use crate::abi::*;
use crate::embedder::{Refuser, embedder, enter};
use crate::error::{Error, Status};
use crate::pointer::{In, Out};
use crate::threads::lock;

/// The dynamic shared memory for a size of block.
type SharedFor = extern "C" fn(c_int) -> usize;

/// The kernel of a `CUfunction` or a `CUkernel`.
pub fn callee(handle: Handle) -> Status<Arc<Kernel>> {
    FUNCTIONS.get(handle).or_else(|_| KERNELS.get(handle))
}

fn launch(
    function: Handle,
    dimensions: Dimensions,
    grouping: Grouping,
    stream: Handle,
    arguments: Arguments<'_>,
) -> Status {
    let launch =
        ready().and_then(|()| Launch::new(callee(function)?, dimensions, grouping, arguments));
    let give = |launch: Launch| {
        embedder().launching(&mut || stream::give(stream, Step::Kernel(launch.clone())))
    };
    (launch.and_then(give)).inspect_err(|&error| note_refusal(function, error, Refuser::LaunchCall))
}

/// Tells the embedder that a launch of a `CUfunction` or a `CUkernel` gave an error.
pub fn note_refusal(function: Handle, error: Error, by: Refuser) {
    // A forked child must not wait for a lock that it inherited.
    let kernel = initialised().and_then(|()| callee(function)).ok();
    embedder().refused(kernel.as_deref().map(Kernel::name), error, by);
}

fn known(which: c_int) -> Status<usize> {
    usize::try_from(which)
        .ok()
        .filter(|&which| which < function::COUNT)
        .ok_or(Error::INVALID_VALUE)
}

fn parameter(
    kernel: &Kernel,
    index: usize,
    offset: Out<'_, usize>,
    size: Out<'_, usize>,
) -> Status {
    let place = parameter_places(kernel.ptx())
        .nth(index)
        .ok_or(Error::INVALID_VALUE)?;
    size.offer(place.len());
    offset.set(place.start)
}

fn narrow(bytes: usize) -> u32 {
    bytes.try_into().unwrap_or(u32::MAX)
}

export! { "driver", enter;
    fn cuLaunchKernel(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        launch(
            function,
            dimensions,
            Grouping::default(),
            stream,
            Arguments::new(pointers, extra),
        )
    }

    fn cuLaunchCooperativeKernel(
        function: Handle,
        gx: c_uint,
        gy: c_uint,
        gz: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        shared: c_uint,
        stream: Handle,
        pointers: Pointers,
    ) {
        let dimensions = Dimensions::new([gx, gy, gz], [bx, by, bz], shared);
        launch(
            function,
            dimensions,
            Grouping::COOPERATIVE,
            stream,
            Arguments::new(pointers, In::default()),
        )
    }

    fn cuLaunchKernelEx(
        config: In<LaunchConfig>,
        function: Handle,
        pointers: Pointers,
        extra: Extra,
    ) {
        let config = config.get()?;
        let grouping = Grouping::of(config.attributes()?);
        launch(
            function,
            config.dimensions,
            grouping,
            config.stream,
            Arguments::new(pointers, extra),
        )
    }

    fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) {
        ready().and_then(|()| function.set(KERNELS.get(kernel)?.function))
    }

    fn cuFuncGetModule(module: Out<Handle>, function: Handle) {
        module.set(FUNCTIONS.get(function)?.owners.0)
    }

    fn cuKernelGetLibrary(library: Out<Handle>, kernel: Handle) {
        library.set(KERNELS.get(kernel)?.owners.1.ok_or(Error::INVALID_HANDLE)?)
    }

    fn cuFuncGetName(name: Out<usize>, function: Handle) {
        name.set(FUNCTIONS.get(function)?.name.as_ptr() as usize)
    }

    fn cuKernelGetName(name: Out<usize>, kernel: Handle) {
        name.set(KERNELS.get(kernel)?.name.as_ptr() as usize)
    }

    fn cuFuncGetParamInfo | cuKernelGetParamInfo(
        function: Handle,
        index: usize,
        offset: Out<usize>,
        size: Out<usize>,
    ) {
        parameter(&*callee(function)?, index, offset, size)
    }

    fn cuFuncGetAttribute | cuKernelGetAttribute(value: Out<u32>, which: c_int, function: Handle) {
        value.set(lock(&callee(function)?.attributes)[known(which)?])
    }

    fn cuFuncSetAttribute(function: Handle, which: c_int, value: u32) {
        let kernel = callee(function)?;
        let room = card::machine().shared_per_block.saturating_sub(kernel.attribute(function::SHARED_BYTES));
        Error::INVALID_VALUE.unless(
            which > function::MAX_DYNAMIC_SHARED
                || (which == function::MAX_DYNAMIC_SHARED && value <= room),
        )?;
        lock(&kernel.attributes)[known(which)?] = value;
        Ok(())
    }

    fn cuKernelSetAttribute(which: c_int, value: u32, kernel: Handle) {
        cuFuncSetAttribute(kernel, which, value)
    }

    /// These tune a real card, and change no result.
    fn cuFuncSetCacheConfig | cuKernelSetCacheConfig | cuFuncSetSharedMemConfig | cuFuncLoad(
        function: Handle,
    ) {
        callee(function).map(drop)
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor
    | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<u32>,
        function: Handle,
        threads: u32,
        shared: usize,
    ) {
        blocks.set(callee(function)?.occupancy(threads, narrow(shared)))
    }

    fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>,
        block: Out<u32>,
        function: Handle,
        shared_for: Option<SharedFor>,
        shared: usize,
        limit: u32,
    ) {
        let kernel = callee(function)?;
        let blocks = |threads: u32| {
            kernel.occupancy(
                threads,
                narrow(shared_for.map_or(shared, |f| f(threads.cast_signed()))),
            )
        };
        let most = if limit == 0 { 1024 } else { limit.min(1024) };
        let sizes =
            (1..=most).filter(|&threads| threads % grace_ptx::WARP_SIZE == 0 || threads == most);
        let best = sizes
            .max_by_key(|&threads| blocks(threads) * threads)
            .unwrap_or(most);
        grid.set(blocks(best) * card::machine().multiprocessors)
            .and(block.set(best))
    }
}
