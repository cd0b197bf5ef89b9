//! Raises a compiled kernel's limits, on a GPU of our own and in a program's context alike.

use std::ffi::c_int;

use anyhow::{Context, Result};
use grace_cuda::constants::function_attribute::{
    MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED_LIMIT, NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
};
use grace_cuda::{Card, Driver, FunctionHandle, fetch};

/// Lets the kernel `entry` have `shared` bytes of dynamic shared memory, and clusters of this
/// shape. It gets more than 48 KiB or 8 blocks only by asking. No limit is lowered, since launches
/// of other shapes may use the same function.
///
/// # Safety
/// `function` must be of a module that `driver` has loaded.
pub unsafe fn opt_in(
    driver: &Driver,
    function: FunctionHandle,
    entry: &str,
    shared: u32,
    cluster: [u32; 3],
) -> Result<()> {
    // SAFETY: the function's module is loaded.
    let set = |which, value| unsafe { driver.cuFuncSetAttribute(function, which, value) };
    // SAFETY: likewise.
    let limit = fetch(|limit| unsafe { driver.cuFuncGetAttribute(limit, SHARED_LIMIT, function) });
    let wanted = shared.try_into().unwrap_or(c_int::MAX);
    let raised = limit.and_then(|limit| match limit < wanted {
        true => set(SHARED_LIMIT, wanted),
        false => Ok(()),
    });
    raised.with_context(|| {
        format!("the GPU cannot give `{entry}` {shared} bytes of dynamic shared memory")
    })?;
    if cluster.into_iter().fold(1, u32::saturating_mul) > Card::PORTABLE_CLUSTER {
        let failed = || format!("the GPU cannot give `{entry}` a cluster of {cluster:?}");
        set(NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1).with_context(failed)?;
    }
    Ok(())
}
