//! Arrays, mipmapped arrays, and descriptions of their channels.

use grace_cuda::abi::*;
use grace_cuda::{Status, export, fetch};

use super::{DRIVER, enter};
use crate::driver::context::ready;
use crate::driver::texel;

/// The runtime's flags are the driver's.
fn shape(channels: In<'_, Channels>, extent: Extent, flags: c_uint) -> Status<ArrayShape> {
    let (format, channels) = texel::for_driver(channels.get()?)?;
    Ok(ArrayShape {
        width: extent.width,
        height: extent.height,
        depth: extent.depth,
        format,
        channels,
        flags,
    })
}

/// It cannot fail, and programs call it before `main`, so it needs no context.
#[unsafe(export_name = "grace_runtime_cudaCreateChannelDesc")]
extern "C" fn create_channels(x: c_int, y: c_int, z: c_int, w: c_int, kind: c_int) -> Channels {
    let bits = [x, y, z, w];
    Channels { bits, kind }
}

renamed! {
    cudaGetMipmappedArrayLevel = cuMipmappedArrayGetLevel;
}

export! { unlisted "runtime", enter;
    fn cudaMallocArray(
        array: Out<ArrayHandle>, channels: In<Channels>, width: usize, height: usize, flags: c_uint,
    ) {
        cudaMalloc3DArray(array, channels, Extent { width, height, depth: 0 }, flags)
    }

    fn cudaMalloc3DArray(
        array: Out<ArrayHandle>, channels: In<Channels>, extent: Extent, flags: c_uint,
    ) {
        let shape = shape(channels, extent, flags)?;
        // SAFETY: each pointer is to one value, as its type says.
        unsafe { DRIVER.cuArray3DCreate_v2(array, (&shape).into()) }
    }

    fn cudaMallocMipmappedArray(
        mipmap: Out<MipmapHandle>, channels: In<Channels>, extent: Extent, levels: c_uint,
        flags: c_uint,
    ) {
        let shape = shape(channels, extent, flags)?;
        // SAFETY: each pointer is to one value, as its type says.
        unsafe { DRIVER.cuMipmappedArrayCreate(mipmap, (&shape).into(), levels) }
    }

    fn cudaFreeArray(array: ArrayHandle) {
        // SAFETY: the stand-in checks the handle.
        if array.is_null() { ready() } else { unsafe { DRIVER.cuArrayDestroy(array) } }
    }

    fn cudaFreeMipmappedArray(mipmap: MipmapHandle) {
        // SAFETY: the stand-in checks the handle.
        if mipmap.is_null() { ready() } else { unsafe { DRIVER.cuMipmappedArrayDestroy(mipmap) } }
    }

    fn cudaArrayGetInfo(
        channels: Out<Channels>, extent: Out<Extent>, flags: Out<c_uint>, array: ArrayHandle,
    ) {
        // SAFETY: the stand-in checks the handle, and only writes the result.
        let shape = fetch(|shape| unsafe { DRIVER.cuArray3DGetDescriptor_v2(shape, array) })?;
        channels.offer(texel::for_runtime(shape.format, shape.channels)?);
        extent.offer(Extent { width: shape.width, height: shape.height, depth: shape.depth });
        flags.offer(shape.flags);
        Ok(())
    }

    fn cudaGetChannelDesc(channels: Out<Channels>, array: ArrayHandle) {
        channels.set(fetch(|channels| cudaArrayGetInfo(channels, Out::NULL, Out::NULL, array))?)
    }
}
