//! The shapes that no GPU can launch, and those that the kernel itself rules out.

use anyhow::{Result, ensure};
use grace_cuda::Card;
use grace_ptx::{Function, FunctionId, Module, SharedLayout};

/// No card gives a block more: sm_100 gives the same.
const MAX_SHARED_BYTES: u32 = Card::H100.shared_per_block;

pub fn check_block(block: [u32; 3], kernel: &Function) -> Result<()> {
    check_extent("block", block, Card::MAX_BLOCK)?;
    let threads = volume(block);
    ensure!(
        threads <= Card::MAX_THREADS.into(),
        "block {block:?} has {threads} threads, and a block can have {} at most",
        Card::MAX_THREADS
    );
    if let Some(required) = directive(kernel, "reqntid") {
        ensure!(
            block == required,
            "block {block:?} is not the {required:?} that the kernel requires (.reqntid)"
        );
    }
    if let Some(most) = directive(kernel, "maxntid").map(volume) {
        ensure!(
            threads <= most,
            "block {block:?} has {threads} threads, and the kernel allows {most} at most (.maxntid)"
        );
    }
    Ok(())
}

pub fn check_grid(grid: [u32; 3], kernel: &Function) -> Result<()> {
    check_extent("grid", grid, Card::MAX_GRID)?;
    let cluster = directive(kernel, "reqnctapercluster");
    ensure!(
        cluster.is_some() || kernel.directive("explicitcluster").is_none(),
        "the kernel must be launched in clusters; give `cluster = [2, 1, 1]` or --cluster 2"
    );
    if let Some(cluster) = cluster {
        check_cluster(cluster)?;
        ensure!(
            std::iter::zip(grid, cluster).all(|(blocks, n)| blocks.is_multiple_of(n)),
            "grid {grid:?} is not a multiple of the kernel's cluster, {cluster:?} (.reqnctapercluster)"
        );
    }
    Ok(())
}

pub fn check_cluster(cluster: [u32; 3]) -> Result<()> {
    ensure!(
        (1..=Card::MAX_CLUSTER.into()).contains(&volume(cluster)),
        "cluster {cluster:?} is impossible: a cluster has 1 to {} blocks",
        Card::MAX_CLUSTER
    );
    Ok(())
}

pub fn check_shared(dynamic: u32, module: &Module, entry: FunctionId) -> Result<()> {
    let size = |dynamic| SharedLayout::new(module, entry, dynamic).size;
    ensure!(
        size(dynamic) <= MAX_SHARED_BYTES,
        "{} static and {dynamic} dynamic bytes of shared memory are more than \
         any GPU gives a block ({MAX_SHARED_BYTES})",
        size(0)
    );
    Ok(())
}

/// The dimensions that a directive such as `.reqntid` gives.
pub fn directive(kernel: &Function, name: &str) -> Option<[u32; 3]> {
    let values = kernel.directive(name)?;
    Some([0, 1, 2].map(|axis| values.get(axis).copied().unwrap_or(1)))
}

fn check_extent(what: &str, extent: [u32; 3], limits: [u32; 3]) -> Result<()> {
    for ((n, most), axis) in extent.into_iter().zip(limits).zip(['x', 'y', 'z']) {
        ensure!(
            (1..=most).contains(&n),
            "{what} {extent:?} is impossible: {axis} must be from 1 to {most}"
        );
    }
    Ok(())
}

fn volume(extent: [u32; 3]) -> u64 {
    let extent = extent.into_iter().map(u64::from);
    extent.fold(1, u64::saturating_mul)
}
