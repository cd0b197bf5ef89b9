//! Texture and surface objects. The emulator has a table of them, in the card's memory.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};

use grace_cuda::abi::*;
use grace_cuda::constants::{address_mode, filter_mode, resource_type, sampler_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};
use grace_emulate::{
    AddressMode, Encoding, Filter, Layering, Level, Sampler, TexelFormat, Texture,
};

use super::array::{self, Array, FACES};
use super::card::{GPU, check_device};
use super::context::{current, ready};
use super::{memory, queue, texel};
use crate::embedder::enter;

/// What the start of a texture's memory must be a multiple of.
const ALIGNMENT: u64 = 512;
/// Likewise for its pitch.
const PITCH_ALIGNMENT: usize = 32;
/// The most texels in linear memory.
const LINEAR_WIDTH: usize = 1 << 28;
/// The greatest width, height and pitch of pitched memory.
const PITCHED_SIZE: [usize; 3] = [131_072, 65_000, 2_097_120];

/// What the program gave to make an object.
#[derive(Clone, Copy)]
struct Recipe {
    resource: Resource,
    /// A surface has none.
    sampling: Option<Sampling>,
    view: Option<ResourceView>,
}

/// By handle. Textures and surfaces are numbered together, so that neither passes for the other.
static RECIPES: Mutex<BTreeMap<u64, Recipe>> = Mutex::new(BTreeMap::new());

/// Gives the card its table, so that a handle which is not in it is a kernel's fault.
pub fn initialise() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| GPU.memory_mut().textures().clear());
}

/// Forgets every object, when the card's memory is about to be cleared.
pub fn forget_all() {
    let handles = std::mem::take(&mut *lock(&RECIPES));
    let mut memory = GPU.memory_mut();
    (memory.textures()).retain(|handle, _| !handles.contains_key(handle));
}

/// Makes it a fault to use an object over these bytes, which are about to be freed.
pub fn invalidate(address: u64, bytes: usize) {
    let is_freed = |level: &Level| level.address.wrapping_sub(address) < bytes as u64;
    let mut memory = GPU.memory_mut();
    (memory.textures()).retain(|_, texture| !texture.levels.iter().any(is_freed));
}

/// The texels of linear or pitched memory.
fn over_memory(resource: &Resource) -> Status<Texture> {
    let format = texel::of_array(resource.format, resource.channels)?;
    let (bytes, address) = (format.bytes() as usize, resource.address.0);
    let Resource {
        width,
        height,
        pitch,
        ..
    } = *resource;
    let is_linear = resource.kind == resource_type::LINEAR;
    let (extent, pitch) = if is_linear {
        Error::INVALID_VALUE.unless(width / bytes <= LINEAR_WIDTH)?;
        ([width / bytes, 1, 1], 0)
    } else {
        let mut sizes = [width, height, pitch].into_iter().zip(PITCHED_SIZE);
        let fits = sizes.all(|(size, most)| (1..=most).contains(&size)) && width * bytes <= pitch;
        Error::INVALID_VALUE.unless(fits && pitch.is_multiple_of(PITCH_ALIGNMENT))?;
        ([width, height, 1], pitch)
    };
    Error::INVALID_VALUE.unless(address != 0 && address.is_multiple_of(ALIGNMENT))?;
    Ok(Texture {
        format,
        levels: vec![Level {
            address: memory::device_address(address).unwrap_or(address),
            extent: extent.map(|n| n as u32),
            pitch: pitch as u32,
        }],
        layering: Layering::NONE,
        is_mipmapped: false,
        sampler: None,
    })
}

/// The texels of an array, or of a mipmap's levels, as a view shows them.
fn over_arrays(levels: &[Arc<Array>], view: Option<View>, is_mipmapped: bool) -> Status<Texture> {
    let (mut format, mut layering) = (levels[0].texels, levels[0].layering());
    let (mut levels, mut first_layer) = (levels, 0);
    if let Some(view) = view {
        format = texel::of_view(view.format, format)?;
        let shown = view.first_level as usize..=view.last_level as usize;
        levels =
            (levels.get(shown).filter(|levels| !levels.is_empty())).ok_or(Error::INVALID_VALUE)?;
        if layering.is_layered {
            let (first, last) = (view.first_layer, view.last_layer);
            Error::INVALID_VALUE.unless(first <= last && last < layering.layers)?;
            (first_layer, layering.layers) = (first as usize, last - first + 1);
            let has_whole_cubes = (layering.layers as usize).is_multiple_of(FACES);
            Error::INVALID_VALUE.unless(has_whole_cubes || !layering.is_cubemap)?;
        }
    }
    Ok(Texture {
        format,
        levels: levels
            .iter()
            .map(|array| array.level(first_layer))
            .collect(),
        layering,
        is_mipmapped,
        sampler: None,
    })
}

/// The texels of a resource, with no sampler yet.
fn texels(resource: &Resource, view: Option<View>) -> Status<Texture> {
    let handle = resource.address.0 as usize;
    match resource.kind {
        resource_type::ARRAY => over_arrays(&[array::get(handle.into())?], view, false),
        resource_type::MIPMAPPED_ARRAY => over_arrays(&array::levels(handle.into())?, view, true),
        resource_type::LINEAR | resource_type::PITCH2D if view.is_none() => over_memory(resource),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// The format in which a resource stores its texels.
pub fn stored_format(resource: &Resource, view: Option<View>) -> Status<TexelFormat> {
    Ok(texels(resource, view)?.format)
}

/// How texels of this format are read under a `CUDA_TEXTURE_DESC`'s flags.
pub fn as_read(stored: TexelFormat, flags: c_uint) -> TexelFormat {
    let promotes = flags & sampler_flag::READ_AS_INTEGER == 0 && stored.channel_bytes < 4;
    let encoding = match stored.encoding {
        Encoding::Unsigned if promotes => Encoding::UnsignedFraction,
        Encoding::Signed if promotes => Encoding::SignedFraction,
        other => other,
    };
    let is_srgb = flags & sampler_flag::SRGB != 0
        && (encoding, stored.channel_bytes) == (Encoding::UnsignedFraction, 1);
    TexelFormat {
        encoding: if is_srgb { Encoding::Srgb } else { encoding },
        ..stored
    }
}

fn sampler(sampling: &Sampling, texture: &Texture, is_linear: bool) -> Status<Sampler> {
    if is_linear {
        return Ok(Sampler::LINEAR_MEMORY);
    }
    let is_cubemap = texture.layering.is_cubemap;
    let is_seamless = sampling.flags & sampler_flag::SEAMLESS_CUBEMAP != 0;
    Error::INVALID_VALUE.unless(is_cubemap || !is_seamless)?;
    // A mipmap's levels differ in size, so only normalised coordinates suit them all.
    let is_normalised =
        sampling.flags & sampler_flag::NORMALIZED_COORDINATES != 0 || texture.is_mipmapped;
    let mode = |axis: usize| match sampling.address_modes[axis] {
        _ if is_seamless => Ok(AddressMode::Clamp),
        address_mode::WRAP if is_normalised => Ok(AddressMode::Wrap),
        address_mode::MIRROR if is_normalised => Ok(AddressMode::Mirror),
        address_mode::WRAP | address_mode::MIRROR | address_mode::CLAMP => Ok(AddressMode::Clamp),
        address_mode::BORDER => Ok(AddressMode::Border),
        _ => Err(Error::INVALID_VALUE),
    };
    let filter = |mode| match mode {
        filter_mode::LINEAR if texture.format.is_read_as_float() => Ok(Filter::Linear),
        filter_mode::LINEAR | filter_mode::POINT => Ok(Filter::Point),
        _ => Err(Error::INVALID_VALUE),
    };
    Ok(Sampler {
        address_modes: [mode(0)?, mode(1)?, mode(2)?],
        border: sampling.border.map(f32::to_bits),
        is_normalised,
        is_seamless,
        filter: filter(sampling.filter)?,
        level_filter: filter(sampling.level_filter)?,
        level_bias: sampling.level_bias,
        level_range: [sampling.lowest_level, sampling.highest_level],
    })
}

fn create(recipe: Recipe) -> Status<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    ready()?;
    let mut texture = texels(&recipe.resource, recipe.view.map(|view| view.view))?;
    if let Some(sampling) = &recipe.sampling {
        texture.format = as_read(texture.format, sampling.flags);
        let is_linear = recipe.resource.kind == resource_type::LINEAR;
        texture.sampler = Some(sampler(sampling, &texture, is_linear)?);
    }
    let handle = NEXT.fetch_add(1, Relaxed);
    GPU.memory_mut().textures().insert(handle, texture.into());
    lock(&RECIPES).insert(handle, recipe);
    Ok(handle)
}

fn recipe(handle: u64, is_texture: bool) -> Status<Recipe> {
    let recipe = lock(&RECIPES).get(&handle).copied();
    (recipe.filter(|recipe| recipe.sampling.is_some() == is_texture)).ok_or(Error::INVALID_VALUE)
}

fn destroy(handle: u64, is_texture: bool) -> Status {
    current()?;
    if handle == 0 {
        return queue::health();
    }
    recipe(handle, is_texture)?;
    // Kernels that are queued may still use it.
    let result = queue::wait();
    lock(&RECIPES).remove(&handle);
    GPU.memory_mut().textures().remove(&handle);
    result
}

export! { "driver", enter;
    fn cuDeviceGetTexture1DLinearMaxWidth(
        width: Out<usize>, format: c_int, channels: c_uint, device: DeviceHandle,
    ) {
        check_device(device)?;
        texel::of_array(format, channels).and_then(|_| width.set(LINEAR_WIDTH))
    }

    fn cuTexObjectCreate(
        texture: Out<TextureHandle>, resource: In<Resource>, sampling: In<Sampling>,
        view: In<ResourceView>,
    ) {
        Error::INVALID_VALUE.unless(!texture.is_null())?;
        let (resource, sampling) = (resource.get()?, Some(sampling.get()?));
        texture.set(create(Recipe { resource, sampling, view: view.get().ok() })?.into())
    }

    fn cuTexObjectGetResourceDesc(resource: Out<Resource>, texture: TextureHandle) {
        resource.set(recipe(texture.0, true)?.resource)
    }

    fn cuTexObjectGetTextureDesc(sampling: Out<Sampling>, texture: TextureHandle) {
        sampling.set(recipe(texture.0, true)?.sampling.ok_or(Error::INVALID_VALUE)?)
    }

    fn cuTexObjectGetResourceViewDesc(view: Out<ResourceView>, texture: TextureHandle) {
        view.set(recipe(texture.0, true)?.view.ok_or(Error::INVALID_VALUE)?)
    }

    fn cuTexObjectDestroy(texture: TextureHandle) {
        destroy(texture.0, true)
    }

    fn cuSurfObjectCreate(surface: Out<SurfaceHandle>, resource: In<Resource>) {
        let resource = resource.get()?;
        Error::INVALID_VALUE.unless(!surface.is_null() && resource.kind == resource_type::ARRAY)?;
        surface.set(create(Recipe { resource, sampling: None, view: None })?.into())
    }

    fn cuSurfObjectGetResourceDesc(resource: Out<Resource>, surface: SurfaceHandle) {
        resource.set(recipe(surface.0, false)?.resource)
    }

    fn cuSurfObjectDestroy(surface: SurfaceHandle) {
        destroy(surface.0, false)
    }
}
