//! What a driver would refuse to load or launch on an sm_90 card.

use anyhow::{Result, ensure};
use grace_ptx::{Function, FunctionId, Module, Shape, SharedLayout};

const ARCHITECTURE: u32 = 90;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const SHARED_PER_MULTIPROCESSOR: u32 = 228 << 10;
/// What the system keeps of each block's shared memory.
pub const RESERVED_SHARED: u32 = 1 << 10;
/// A block gets shared memory in multiples of this.
pub const SHARED_GRANULE: u32 = 128;
pub const SHARED_PER_BLOCK: u32 = SHARED_PER_MULTIPROCESSOR - RESERVED_SHARED;

const STATIC_SHARED: u32 = 48 << 10;
const THREADS_PER_BLOCK: u32 = 1024;
/// For a kernel that opts in to more than 8, as a real device's `load` has it do.
const BLOCKS_PER_CLUSTER: u32 = 16;
const BLOCK: [u32; 3] = [1024, 1024, 64];
const GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

/// Checks a kernel and its shape, and returns the bytes of shared memory that a block has.
pub fn check(module: &Module, entry: FunctionId, shape: &Shape) -> Result<u32> {
    let target = module.architecture().unwrap_or(0);
    ensure!(
        target <= ARCHITECTURE,
        "the PTX is for sm_{target}, and the simulated GPU is sm_{ARCHITECTURE}"
    );
    check_shape(module.function(entry), shape)?;
    check_params(module.function(entry), module.version)?;

    let layout = SharedLayout::new(module, entry, shape.shared_bytes);
    let fixed = layout.symbols.iter().filter(|symbol| !symbol.is_dynamic);
    let fixed = fixed.map(|symbol| symbol.bytes.end).max().unwrap_or(0);
    ensure!(
        fixed <= STATIC_SHARED,
        "the kernel declares {fixed} bytes of shared memory, and the most is {STATIC_SHARED}"
    );
    ensure!(
        layout.size <= SHARED_PER_BLOCK,
        "a block needs {} bytes of shared memory, and the most is {SHARED_PER_BLOCK}",
        layout.size
    );
    Ok(layout.size)
}

fn check_shape(kernel: &Function, shape: &Shape) -> Result<()> {
    let Shape { grid, block, .. } = *shape;
    let within = |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
    ensure!(within(grid, GRID), "no GPU takes a grid of {grid:?}");
    ensure!(
        within(block, BLOCK) && shape.threads() <= THREADS_PER_BLOCK,
        "no GPU takes a block of {block:?}"
    );
    let cluster = kernel.cluster();
    ensure!(
        cluster.into_iter().fold(1, u32::saturating_mul) <= BLOCKS_PER_CLUSTER,
        "no GPU takes a cluster of {cluster:?}"
    );
    let (required, most) = (kernel.directive("reqntid"), kernel.directive("maxntid"));
    ensure!(
        required.is_none() || most.is_none(),
        "the kernel has both .reqntid and .maxntid"
    );
    if let Some(required) = required {
        ensure!(
            (0..3).all(|i| block[i] == required.get(i).copied().unwrap_or(1)),
            "the kernel requires a block of {required:?}, not {block:?}"
        );
    }
    if let Some(most) = most {
        let most = most.iter().copied().fold(1, u32::saturating_mul);
        ensure!(
            shape.threads() <= most,
            "the kernel takes at most {most} threads in a block, not {block:?}"
        );
    }
    Ok(())
}

fn check_params(kernel: &Function, version: (u32, u32)) -> Result<()> {
    let most = if version >= (8, 1) { 32_764 } else { 4352 };
    let mut bytes = 0u64;
    for param in &kernel.params {
        let start = bytes.next_multiple_of(param.alignment().max(1).into());
        bytes = start.saturating_add(param.size());
        ensure!(
            bytes <= most,
            "the kernel's parameters take more than {most} bytes"
        );
    }
    Ok(())
}
