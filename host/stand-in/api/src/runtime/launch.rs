//! Launches, and what programs ask about kernels.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use grace_cuda::abi::*;
use grace_cuda::constants::function_attribute::*;
use grace_cuda::{Error, Status, export, fetch};

use super::{DRIVER, enter, enter_to_launch, register};
use crate::driver::launch::{callee, cuFuncGetAttribute, note_refusal};
use crate::embedder::{self, Refuser};

/// A grid, a block, the dynamic shared memory and a stream.
type Pushed = (Dim3, Dim3, usize, StreamHandle);

thread_local! {
    /// The `<<<...>>>` of launches whose arguments are being evaluated. It has no destructor, so
    /// it can be used while the process exits.
    static PUSHED: RefCell<ManuallyDrop<Vec<Pushed>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// The kernel that `host` stands for, and the launch's dimensions if any card allows them. The
/// embedder hears of a refusal here, as it does of the driver's.
fn for_driver(
    host: HostAddress,
    grid: Dim3,
    block: Dim3,
    shared: usize,
) -> Status<(FunctionHandle, Dimensions)> {
    let kernel = register::kernel(host)
        .inspect_err(|&error| register::note_refusal(host, error))?
        .into();
    let extents = |Dim3 { x, y, z }| [x, y, z];
    let dimensions = |shared| Dimensions::new(extents(grid), extents(block), shared);
    let shared = (dimensions(0).shape().or(Err(Error::INVALID_CONFIGURATION)))
        .and_then(|_| shared.try_into().or(Err(Error::INVALID_VALUE)))
        .inspect_err(|&error| note_refusal(kernel, error, Refuser::Runtime))?;
    Ok((kernel, dimensions(shared)))
}

/// The `CUkernel` of a host stub, or of either kind of handle.
fn kernel_of(host: HostAddress) -> Status<KernelHandle> {
    Ok(callee(register::kernel(host)?.into())?.as_kernel)
}

/// A launch that a program only asks about, in the driver's terms.
///
/// # Safety
/// It must have as many attributes as it says.
unsafe fn asked_about(config: RuntimeLaunchConfig<'_>) -> Status<LaunchConfig<'_>> {
    let [grid, block] = [config.grid, config.block].map(|Dim3 { x, y, z }| [x, y, z]);
    let shared = config.shared.try_into().or(Err(Error::INVALID_VALUE))?;
    // SAFETY: the caller answers for the count.
    let attributes = unsafe { config.attributes.items(config.attribute_count as usize) }?;
    Ok(LaunchConfig::new(Dimensions::new(grid, block, shared), config.stream, attributes))
}

export! { unlisted "runtime", embedder::enter;
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: usize, stream: StreamHandle) {
        PUSHED.with_borrow_mut(|pushed| pushed.push((grid, block, shared, stream)));
        Ok(())
    }

    fn __cudaPopCallConfiguration(
        grid: Out<Dim3>,
        block: Out<Dim3>,
        shared: Out<usize>,
        stream: Out<StreamHandle>,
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

export! { unlisted "runtime", enter_to_launch;
    unsafe fn cudaLaunchKernel | __cudaLaunchKernel(
        host: HostAddress, grid: Dim3, block: Dim3, pointers: Pointers, shared: usize,
        stream: StreamHandle,
    ) {
        let (kernel, dimensions) = for_driver(host, grid, block, shared)?;
        let ([gx, gy, gz], [bx, by, bz]) = (dimensions.grid, dimensions.block);
        let shared = dimensions.shared_bytes;
        // SAFETY: the program gives the kernel's arguments.
        unsafe {
            DRIVER.cuLaunchKernel(
                kernel, gx, gy, gz, bx, by, bz, shared, stream, pointers, Extra::NULL,
            )
        }
    }

    unsafe fn cudaLaunchCooperativeKernel(
        host: HostAddress, grid: Dim3, block: Dim3, pointers: Pointers, shared: usize,
        stream: StreamHandle,
    ) {
        let (kernel, dimensions) = for_driver(host, grid, block, shared)?;
        let ([gx, gy, gz], [bx, by, bz]) = (dimensions.grid, dimensions.block);
        let shared = dimensions.shared_bytes;
        // SAFETY: the program gives the kernel's arguments.
        unsafe {
            DRIVER.cuLaunchCooperativeKernel(
                kernel, gx, gy, gz, bx, by, bz, shared, stream, pointers,
            )
        }
    }

    unsafe fn cudaLaunchKernelExC(config: In<RuntimeLaunchConfig>, host: HostAddress, pointers: Pointers) {
        let config = config.get()?;
        let (kernel, dimensions) = for_driver(host, config.grid, config.block, config.shared)?;
        // SAFETY: the program gives the number of attributes, and the kernel's arguments.
        unsafe {
            let attributes = config.attributes.items(config.attribute_count as usize)?;
            let config = LaunchConfig::new(dimensions, config.stream, attributes);
            DRIVER.cuLaunchKernelEx((&config).into(), kernel, pointers, Extra::NULL)
        }
    }

    unsafe fn cudaGraphLaunch(executable: GraphExecHandle, stream: StreamHandle) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphLaunch(executable, stream) }
    }
}

export! { unlisted "runtime", enter;
    fn cudaGetKernel(kernel: Out<KernelHandle>, host: HostAddress) {
        kernel.set(register::kernel(host)?)
    }

    fn cudaGetFuncBySymbol(function: Out<FunctionHandle>, host: HostAddress) {
        // SAFETY: the handle is the driver's.
        unsafe { DRIVER.cuKernelGetFunction(function, register::kernel(host)?) }
    }

    fn cudaFuncGetAttributes(result: Out<FunctionAttributes>, host: HostAddress) {
        let kernel = register::kernel(host)?.into();
        let get = |which| fetch(|value| cuFuncGetAttribute(value, which, kernel)).unwrap_or(0);
        result.set(FunctionAttributes {
            shared_bytes: get(SHARED_SIZE_BYTES) as usize,
            constant_bytes: get(CONST_SIZE_BYTES) as usize,
            local_bytes: get(LOCAL_SIZE_BYTES) as usize,
            // By `CUfunction_attribute`.
            counts: [0, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 15].map(get),
            allows_large_clusters: get(NON_PORTABLE_CLUSTER_SIZE_ALLOWED),
        })
    }

    fn cudaFuncGetName(name: Out<Text<'static>>, host: HostAddress) {
        // SAFETY: the handle is the driver's.
        unsafe { DRIVER.cuKernelGetName(name, kernel_of(host)?) }
    }

    fn cudaFuncGetParamInfo(host: HostAddress, index: usize, offset: Out<usize>, size: Out<usize>) {
        // SAFETY: the handle is the driver's.
        unsafe { DRIVER.cuKernelGetParamInfo(kernel_of(host)?, index, offset, size) }
    }

    fn cudaOccupancyAvailableDynamicSMemPerBlock(
        bytes: Out<usize>, host: HostAddress, blocks: c_int, threads: c_int,
    ) {
        let kernel = register::kernel(host)?.into();
        // SAFETY: the handle is the driver's.
        unsafe { DRIVER.cuOccupancyAvailableDynamicSMemPerBlock(bytes, kernel, blocks, threads) }
    }

    unsafe fn cudaOccupancyMaxPotentialClusterSize(
        size: Out<c_int>, host: HostAddress, config: In<RuntimeLaunchConfig>,
    ) {
        let kernel = register::kernel(host)?.into();
        // SAFETY: the handle is the driver's, and the program gives the number of attributes.
        unsafe {
            let config = asked_about(config.get()?)?;
            DRIVER.cuOccupancyMaxPotentialClusterSize(size, kernel, (&config).into())
        }
    }

    unsafe fn cudaOccupancyMaxActiveClusters(
        count: Out<c_int>, host: HostAddress, config: In<RuntimeLaunchConfig>,
    ) {
        let kernel = register::kernel(host)?.into();
        // SAFETY: the handle is the driver's, and the program gives the number of attributes.
        unsafe {
            let config = asked_about(config.get()?)?;
            DRIVER.cuOccupancyMaxActiveClusters(count, kernel, (&config).into())
        }
    }

    fn cudaFuncSetAttribute(host: HostAddress, which: c_int, value: c_int) {
        // SAFETY: the handle is the driver's.
        unsafe { DRIVER.cuFuncSetAttribute(register::kernel(host)?.into(), which, value) }
    }

    /// These tune a real card, and change no result.
    fn cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig(host: HostAddress) {
        register::kernel(host).map(drop)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor
    | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<c_int>, host: HostAddress, threads: c_int, shared: usize,
    ) {
        let kernel = register::kernel(host)?.into();
        // SAFETY: the handle is the driver's.
        unsafe {
            DRIVER.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared)
        }
    }
}
