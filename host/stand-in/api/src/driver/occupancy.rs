//! How many blocks and clusters of a kernel the card holds.

use grace_cuda::abi::*;
use grace_cuda::constants::function_attribute::*;
use grace_cuda::{Card, Error, Grouping, Status, export};

use super::card::GPU;
use super::kernel::LoadedKernel;
use super::launch::callee;
use crate::embedder::enter;

fn occupancy(kernel: &LoadedKernel, threads: c_int, shared: usize) -> c_int {
    let shared = shared.try_into().unwrap_or(u32::MAX);
    let blocks = kernel.compiled.occupancy(threads.cast_unsigned(), shared);
    blocks.cast_signed()
}

/// The blocks of this launch that the whole card holds.
fn resident(kernel: &LoadedKernel, dimensions: Dimensions) -> u32 {
    let threads = dimensions.block.into_iter().fold(1, u32::saturating_mul);
    kernel.compiled.occupancy(threads, dimensions.shared_bytes) * GPU.card().multiprocessors
}

/// The blocks in the cluster that the kernel requires, if it requires one.
fn required_cluster(kernel: &LoadedKernel) -> Status<Option<u32>> {
    let get = |which| kernel.compiled.attribute(which);
    let width = get(REQUIRED_CLUSTER_WIDTH)?;
    let rest = get(REQUIRED_CLUSTER_HEIGHT)?.max(1) * get(REQUIRED_CLUSTER_DEPTH)?.max(1);
    Ok((width > 0).then_some(width * rest))
}

export! { "driver", enter;
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor
    | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<c_int>, function: FunctionHandle, threads: c_int, shared: usize, ..
    ) {
        blocks.set(occupancy(&*callee(function)?, threads, shared))
    }

    unsafe fn cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<c_int>, block: Out<c_int>, function: FunctionHandle, shared_for: SharedForBlock,
        shared: usize, limit: c_int, ..
    ) {
        const MOST: c_int = Card::MAX_THREADS.cast_signed();
        const WARP: c_int = grace_ptx::WARP_SIZE.cast_signed();
        let kernel = callee(function)?;
        // SAFETY: the program gave the function to be called so.
        let shared = |threads| shared_for.map_or(shared, |bytes| unsafe { bytes(threads) });
        let blocks = |threads| occupancy(&kernel, threads, shared(threads));
        let most = if (1..MOST).contains(&limit) { limit } else { MOST };
        let sizes = (1..=most).filter(|&threads| threads % WARP == 0 || threads == most);
        let best = sizes.max_by_key(|&threads| blocks(threads) * threads).unwrap_or(most);
        grid.set(blocks(best) * GPU.card().multiprocessors.cast_signed())?;
        block.set(best)
    }

    fn cuOccupancyAvailableDynamicSMemPerBlock(
        bytes: Out<usize>, function: FunctionHandle, blocks: c_int, threads: c_int,
    ) {
        let kernel = callee(function)?;
        let most = kernel.compiled.attribute(MAX_DYNAMIC_SHARED_SIZE_BYTES)? as usize;
        let fits = |&shared: &usize| occupancy(&kernel, threads, shared) >= blocks;
        Error::INVALID_VALUE.unless(blocks > 0)?;
        bytes.set((0..=most).rfind(fits).ok_or(Error::INVALID_VALUE)?)
    }

    fn cuOccupancyMaxPotentialClusterSize(
        size: Out<c_int>, function: FunctionHandle, config: In<LaunchConfig>,
    ) {
        let kernel = callee(function)?;
        let most = match kernel.compiled.attribute(NON_PORTABLE_CLUSTER_SIZE_ALLOWED)? {
            0 => Card::PORTABLE_CLUSTER,
            _ => Card::MAX_CLUSTER,
        };
        let most = most.min(resident(&kernel, config.get()?.dimensions));
        size.set(required_cluster(&kernel)?.unwrap_or(most).cast_signed())
    }

    fn cuOccupancyMaxActiveClusters(
        count: Out<c_int>, function: FunctionHandle, config: In<LaunchConfig>,
    ) {
        let (kernel, config) = (callee(function)?, config.get()?);
        let grouping = Grouping::of(config.attributes()?);
        let asked = grouping.cluster.map(|_| grouping.cluster_size());
        let size = asked.or(required_cluster(&kernel)?).ok_or(Error::INVALID_VALUE)?;
        let clusters = resident(&kernel, config.dimensions).checked_div(size);
        count.set(clusters.ok_or(Error::INVALID_CLUSTER_SIZE)?.cast_signed())
    }
}
