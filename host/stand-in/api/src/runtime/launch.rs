//! Launches, and what programs ask about kernels.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;

use super::{enter, enter_to_launch, register};
use crate::abi::*;
use crate::error::{Error, Status};
use crate::pointer::{In, Out, fetch};
use crate::{driver, embedder};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Dim3(u32, u32, u32);

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Config<'a> {
    grid: Dim3,
    block: Dim3,
    shared: usize,
    stream: Handle,
    attributes: In<'a, Attribute>,
    attribute_count: u32,
}

/// `cudaFuncAttributes`, as far as CUDA 12 and 13 agree: three sizes, then the driver's attributes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Attributes([usize; 3], [u32; 13]);

/// A grid, a block, the dynamic shared memory and a stream.
type Pushed = (Dim3, Dim3, usize, Handle);

thread_local! {
    /// The `<<<...>>>` of launches whose arguments are being evaluated. It has no destructor, so
    /// it can be used while the process exits.
    static PUSHED: RefCell<ManuallyDrop<Vec<Pushed>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Launches the kernel that `host` stands for, if any card allows its dimensions. A refusal here is
/// recorded, as the driver records its own.
fn launch(
    host: usize,
    (grid, block, shared): (Dim3, Dim3, usize),
    call: impl FnOnce(Handle, Dimensions) -> Status,
) -> Status {
    let kernel =
        register::kernel(host).inspect_err(|&error| register::note_refusal(host, error))?;
    let extents = |Dim3(x, y, z)| [x, y, z];
    let dimensions = |shared| Dimensions::new(extents(grid), extents(block), shared);
    let shared = (dimensions(0).shape().or(Err(Error::INVALID_CONFIGURATION)))
        .and_then(|_| shared.try_into().or(Err(Error::INVALID_VALUE)))
        .inspect_err(|&error| driver::note_refusal(kernel, error, embedder::Refuser::Runtime))?;
    call(kernel, dimensions(shared))
}

export! { "runtime", embedder::enter;
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: usize, stream: Handle) {
        PUSHED.with_borrow_mut(|pushed| pushed.push((grid, block, shared, stream)));
        Ok(())
    }

    fn __cudaPopCallConfiguration(
        grid: Out<Dim3>,
        block: Out<Dim3>,
        shared: Out<usize>,
        stream: Out<Handle>,
    ) {
        let pushed = PUSHED
            .with_borrow_mut(|pushed| pushed.pop())
            .ok_or(Error::MISSING_CONFIGURATION)?;
        grid.set(pushed.0)
            .and(block.set(pushed.1))
            .and(shared.set(pushed.2))
            .and(stream.set(pushed.3))
    }
}

export! { "runtime", enter_to_launch;
    fn cudaLaunchKernel | __cudaLaunchKernel(
        host: usize,
        grid: Dim3,
        block: Dim3,
        pointers: Pointers,
        shared: usize,
        stream: Handle,
    ) {
        launch(host, (grid, block, shared), |kernel, dimensions| {
            let ([gx, gy, gz], [bx, by, bz]) = (dimensions.grid, dimensions.block);
            let (shared, extra) = (dimensions.shared_bytes, Extra::default());
            public!(cuLaunchKernel(kernel, gx, gy, gz, bx, by, bz, shared, stream, pointers, extra))
        })
    }

    fn cudaLaunchCooperativeKernel(
        host: usize,
        grid: Dim3,
        block: Dim3,
        pointers: Pointers,
        shared: usize,
        stream: Handle,
    ) {
        launch(host, (grid, block, shared), |kernel, dimensions| {
            let ([gx, gy, gz], [bx, by, bz]) = (dimensions.grid, dimensions.block);
            let shared = dimensions.shared_bytes;
            public!(cuLaunchCooperativeKernel(
                kernel, gx, gy, gz, bx, by, bz, shared, stream, pointers
            ))
        })
    }

    fn cudaGraphLaunch(executable: Handle, stream: Handle) {
        public!(cuGraphLaunch(executable, stream))
    }

    fn cudaLaunchKernelExC(config: In<Config>, host: usize, pointers: Pointers) {
        let config = config.get()?;
        launch(host, (config.grid, config.block, config.shared), |kernel, dimensions| {
            let config = LaunchConfig {
                dimensions,
                stream: config.stream,
                attributes: config.attributes,
                attribute_count: config.attribute_count,
            };
            public!(cuLaunchKernelEx(&config, kernel, pointers, Extra::default()))
        })
    }
}

export! { "runtime", enter;
    fn cudaGetKernel(kernel: Out<Handle>, host: usize) {
        kernel.set(register::kernel(host)?)
    }

    fn cudaGetFuncBySymbol(function: Out<Handle>, host: usize) {
        let kernel = register::kernel(host)?;
        public!(cuKernelGetFunction(function, kernel))
    }

    fn cudaFuncGetAttributes(result: Out<Attributes>, host: usize) {
        let kernel = register::kernel(host)?;
        let get =
            |which| fetch(|value| driver::cuFuncGetAttribute(value, which, kernel)).unwrap_or(0);
        let sizes = [1, 2, 3].map(|which| get(which) as usize);
        result.set(Attributes(
            sizes,
            [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15, 14].map(get),
        ))
    }

    fn cudaFuncSetAttribute(host: usize, which: c_int, value: u32) {
        driver::cuFuncSetAttribute(register::kernel(host)?, which, value)
    }

    fn cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig(host: usize) {
        driver::cuFuncSetCacheConfig(register::kernel(host)?)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor
    | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<u32>,
        host: usize,
        threads: u32,
        shared: usize,
    ) {
        driver::cuOccupancyMaxActiveBlocksPerMultiprocessor(
            blocks,
            register::kernel(host)?,
            threads,
            shared,
        )
    }
}
