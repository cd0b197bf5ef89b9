//! Texture and surface objects.
//!
//! CUDA 13 pads the descriptions of resources and views, and CUDA 12 does not, so only the fields
//! that both have are read and written.

use grace_cuda::abi::*;
use grace_cuda::constants::sampler_flag::*;
use grace_cuda::constants::{filter_mode, resource_type};
use grace_cuda::{Error, Status, export, fetch};

use super::{DRIVER, enter};
use crate::driver::texel;
use crate::driver::texture::{as_read, stored_format};

fn is_memory(kind: c_int) -> bool {
    matches!(kind, resource_type::LINEAR | resource_type::PITCH2D)
}

fn for_driver(resource: RuntimeResource) -> Status<Resource> {
    let mut result = Resource {
        kind: resource.kind,
        address: DeviceAddress(resource.address.0 as u64),
        ..Resource::default()
    };
    if is_memory(resource.kind) {
        (result.format, result.channels) = texel::for_driver(resource.channels)?;
        result.width = resource.width;
    }
    if resource.kind == resource_type::PITCH2D {
        (result.height, result.pitch) = (resource.height, resource.pitch);
    }
    Ok(result)
}

fn for_runtime(resource: Resource) -> Status<RuntimeResource> {
    Ok(RuntimeResource {
        kind: resource.kind,
        address: HostAddress(resource.address.0 as usize),
        channels: match is_memory(resource.kind) {
            true => texel::for_runtime(resource.format, resource.channels)?,
            false => Channels::default(),
        },
        width: resource.width,
        height: resource.height,
        pitch: resource.pitch,
    })
}

fn sampling_for_driver(sampling: RuntimeSampling) -> Sampling {
    let flag = |flag, field| if field != 0 { flag } else { 0 };
    Sampling {
        address_modes: sampling.address_modes,
        filter: sampling.filter,
        flags: flag(READ_AS_INTEGER, (sampling.normalises_values == 0).into())
            | flag(NORMALIZED_COORDINATES, sampling.normalises_coordinates)
            | flag(SRGB, sampling.is_srgb)
            | flag(
                DISABLE_TRILINEAR_OPTIMIZATION,
                sampling.is_exactly_trilinear,
            )
            | flag(SEAMLESS_CUBEMAP, sampling.is_seamless),
        anisotropy: sampling.anisotropy,
        level_filter: sampling.level_filter,
        level_bias: sampling.level_bias,
        lowest_level: sampling.lowest_level,
        highest_level: sampling.highest_level,
        border: sampling.border,
        ..Sampling::default()
    }
}

fn sampling_for_runtime(sampling: Sampling) -> RuntimeSampling {
    let has = |flag| c_int::from(sampling.flags & flag != 0);
    RuntimeSampling {
        address_modes: sampling.address_modes,
        filter: sampling.filter,
        normalises_values: 1 - has(READ_AS_INTEGER),
        is_srgb: has(SRGB),
        border: sampling.border,
        normalises_coordinates: has(NORMALIZED_COORDINATES),
        anisotropy: sampling.anisotropy,
        level_filter: sampling.level_filter,
        level_bias: sampling.level_bias,
        lowest_level: sampling.lowest_level,
        highest_level: sampling.highest_level,
        is_exactly_trilinear: has(DISABLE_TRILINEAR_OPTIMIZATION),
        is_seamless: has(SEAMLESS_CUBEMAP),
    }
}

renamed! {
    cudaDestroyTextureObject = cuTexObjectDestroy;
    cudaDestroySurfaceObject = cuSurfObjectDestroy;
}

export! { unlisted "runtime", enter;
    fn cudaDeviceGetTexture1DLinearMaxWidth(
        width: Out<usize>, channels: In<Channels>, device: DeviceHandle,
    ) {
        let (format, channels) = texel::for_driver(channels.get()?)?;
        // SAFETY: it only writes the result.
        unsafe { DRIVER.cuDeviceGetTexture1DLinearMaxWidth(width, format, channels, device) }
    }

    fn cudaCreateTextureObject(
        texture: Out<TextureHandle>, resource: In<RuntimeResource>, sampling: In<RuntimeSampling>,
        view: In<View>,
    ) {
        let (resource, view) = (for_driver(resource.get()?)?, view.get().ok());
        let sampling = sampling_for_driver(sampling.get()?);
        if sampling.filter == filter_mode::LINEAR && resource.kind != resource_type::LINEAR {
            let format = as_read(stored_format(&resource, view)?, sampling.flags);
            Error::INVALID_FILTER.unless(format.is_read_as_float())?;
        }
        let view = view.map(|view| ResourceView { view, ..ResourceView::default() });
        let view = view.as_ref().map_or(In::NULL, In::from);
        // SAFETY: each pointer is null or to one value, as its type says.
        unsafe { DRIVER.cuTexObjectCreate(texture, (&resource).into(), (&sampling).into(), view) }
    }

    fn cudaGetTextureObjectResourceDesc(resource: Out<RuntimeResource>, texture: TextureHandle) {
        // SAFETY: the stand-in checks the handle, and only writes the result.
        let own = fetch(|own| unsafe { DRIVER.cuTexObjectGetResourceDesc(own, texture) })?;
        resource.set(for_runtime(own)?)
    }

    fn cudaGetTextureObjectTextureDesc(sampling: Out<RuntimeSampling>, texture: TextureHandle) {
        // SAFETY: the stand-in checks the handle, and only writes the result.
        let own = fetch(|own| unsafe { DRIVER.cuTexObjectGetTextureDesc(own, texture) })?;
        sampling.set(sampling_for_runtime(own))
    }

    fn cudaGetTextureObjectResourceViewDesc(view: Out<View>, texture: TextureHandle) {
        // SAFETY: the stand-in checks the handle, and only writes the result.
        view.set(fetch(|own| unsafe { DRIVER.cuTexObjectGetResourceViewDesc(own, texture) })?.view)
    }

    fn cudaCreateSurfaceObject(surface: Out<SurfaceHandle>, resource: In<RuntimeResource>) {
        let resource = for_driver(resource.get()?)?;
        // SAFETY: each pointer is to one value, as its type says.
        unsafe { DRIVER.cuSurfObjectCreate(surface, (&resource).into()) }
    }

    fn cudaGetSurfaceObjectResourceDesc(resource: Out<RuntimeResource>, surface: SurfaceHandle) {
        // SAFETY: the stand-in checks the handle, and only writes the result.
        let own = fetch(|own| unsafe { DRIVER.cuSurfObjectGetResourceDesc(own, surface) })?;
        resource.set(for_runtime(own)?)
    }
}
