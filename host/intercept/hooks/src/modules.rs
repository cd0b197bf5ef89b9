//! Watches images being linked and loaded, and kernels being looked up in them.

use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::constants::{jit_input, tensor_map};
use grace_cuda::threads::lock;
use grace_cuda::{Status, abi::*};
use grace_engine::{BoxShape, Recent};
use grace_process::image::{Image, digest};
use rustc_hash::FxHashMap;

use crate::export::is_active;
use crate::handles::{Live, current_context};
use crate::monitor::TENSOR_MAPS;
use crate::registry::{self, Container, LoadedImage, Owner};

type Parts = Vec<Result<Vec<u8>, grace_image::Error>>;

/// What has gone into each link. The driver's linker makes machine code, so the PTX that went in is
/// kept for what comes out.
static LINKS: LazyLock<Mutex<FxHashMap<LinkHandle, Parts>>> = LazyLock::new(Mutex::default);

/// The inputs of finished links, by the digest of the result, which a program may copy.
static LINKED: LazyLock<Recent<u64, Arc<Parts>>> = LazyLock::new(Recent::default);

/// Makes a call, and gives what it has put in `result`. That is `None` if the hooks are not active.
///
/// # Safety
/// `call` must set `result` if it succeeds.
unsafe fn outcome<T: Copy>(call: impl FnOnce() -> Status, result: Out<'_, T>) -> Status<Option<T>> {
    call()?;
    // SAFETY: the call has succeeded.
    is_active().then(|| unsafe { result.get() }).transpose()
}

impl From<Live<ModuleHandle>> for Container {
    fn from(module: Live<ModuleHandle>) -> Self {
        let context = current_context().map(Live::handle);
        Self::Module(module, context.unwrap_or_default())
    }
}

impl From<Live<LibraryHandle>> for Container {
    fn from(library: Live<LibraryHandle>) -> Self {
        Self::Library(library)
    }
}

/// # Safety
/// `load` must put a new module or library in `result` if it succeeds.
unsafe fn loading<H: Copy>(
    load: impl FnOnce() -> Status,
    result: Out<'_, H>,
    image: impl FnOnce() -> Image,
) -> Status
where
    Live<H>: Into<Container>,
{
    // SAFETY: by this function's contract. The registry forgets the handle as it is unloaded.
    let Some(handle) = (unsafe { outcome(load, result)?.map(|handle| Live::new(handle)) }) else {
        return Ok(());
    };
    let (container, mut image) = (handle.into(), image());
    if let [Ok(bytes)] = image.parts.as_slice()
        && grace_image::Format::of(bytes) == grace_image::Format::Cubin
        && let Some(inputs) = LINKED.get(&digest(bytes))
    {
        image.parts.splice(..0, inputs.iter().cloned());
    }
    let loaded = Arc::new(LoadedImage {
        container,
        unpacked_by: crate::without_ptx::unpacker(&image),
        image,
    });
    registry::get().loaded.insert(loaded.owner(), loaded);
    Ok(())
}

fn from_file(path: Text<'_>) -> Image {
    let gone = grace_image::Error::Damaged("its file cannot be read again");
    Image::from_file(path).unwrap_or_else(|_| Image::new(vec![Err(gone)]))
}

/// # Safety
/// `find` must put the kernel `name` of `owner` in `result` if it succeeds.
unsafe fn finding<H: Copy + Into<FunctionHandle>>(
    find: impl FnOnce() -> Status,
    result: Out<'_, H>,
    owner: Owner,
    name: Text<'_>,
) -> Status {
    // SAFETY: by this function's contract. The registry forgets the handle with its owner.
    let Some(handle) = (unsafe { outcome(find, result)?.map(|found| Live::new(found.into())) })
    else {
        return Ok(());
    };
    let mut registry = registry::get();
    // What comes from a module that was not seen may be traced to its library at its launch.
    if let Some(loaded) = registry.loaded.get(&owner).cloned() {
        let is_generic = matches!(owner, Owner::Library(_));
        registry.add_kernel(handle, is_generic, name.to_string()?, loaded);
    }
    Ok(())
}

fn unloading(unload: impl FnOnce() -> Status, owner: Owner) -> Status {
    if is_active() {
        registry::get().forget_loaded(owner);
    }
    unload()
}

fn note_input(link: LinkHandle, kind: c_int, parts: impl FnOnce() -> Parts) -> Status {
    if is_active() && kind <= jit_input::LIBRARY {
        let mut parts = parts();
        if kind >= jit_input::OBJECT {
            let fatbins = parts
                .iter()
                .flatten()
                .flat_map(|file| grace_image::fatbins_in(file));
            parts = fatbins.map(|fatbin| Ok(fatbin.to_vec())).collect();
        }
        lock(&LINKS).entry(link).or_default().extend(parts);
    }
    Ok(())
}

/// A copy through a map that is not noted makes the check incomplete.
fn note_map(map: Option<EncodedTensorMap>, shape: Option<BoxShape>) -> Status {
    if let Some((map, shape)) = map.zip(shape) {
        let mut bytes = map.to_bytes();
        TENSOR_MAPS.insert(&bytes, shape);
        // CUTLASS clears this bit in the map of a small tensor, with drivers up to 13.1.
        bytes[10] &= !(1 << 5);
        if TENSOR_MAPS.get(&bytes).is_none() {
            TENSOR_MAPS.insert(&bytes, shape);
        }
    }
    Ok(())
}

/// The box of a map, by its `CUtensorMapDataType`.
fn box_shape(element: c_int, extents: &[u32], strides: &[u32]) -> Option<BoxShape> {
    let whole = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4].map(|bytes| [8 * bytes; 2]);
    let mut bits = whole.into_iter().chain([[4, 4], [4, 8], [6, 8]]);
    Some(BoxShape::new(
        bits.nth(usize::try_from(element).ok()?)?,
        extents,
        strides,
    ))
}

hooks! {
    cuModuleLoad | cuLibraryLoadFromFile(result, path, ..) => |forward| {
        // SAFETY: the driver puts what it has loaded there.
        unsafe { loading(forward, result, || from_file(path)) }
    };
    cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary
    | cuLibraryLoadData(result, image, ..) => |forward| {
        // SAFETY: the driver puts what it has loaded there.
        unsafe { loading(forward, result, || Image::at(image.0)) }
    };
    cuModuleUnload(module,) => |forward| unloading(forward, Owner::Module(module));
    cuLibraryUnload(library,) => |forward| unloading(forward, Owner::Library(library));

    cuModuleGetFunction(result, module, name) => |forward| {
        // SAFETY: the driver puts the function there.
        unsafe { finding(forward, result, Owner::Module(module), name) }
    };
    cuLibraryGetKernel(result, library, name) => |forward| {
        // SAFETY: the driver puts the kernel there.
        unsafe { finding(forward, result, Owner::Library(library), name) }
    };
    cuLibraryGetModule(result, library) => |forward| {
        // SAFETY: the driver puts the module there.
        if let Some(module) = unsafe { outcome(forward, result) }? {
            let loaded = &mut registry::get().loaded;
            if let Some(image) = loaded.get(&Owner::Library(library)).cloned() {
                loaded.insert(Owner::Module(module), image);
            }
        }
        Ok(())
    };
    cuKernelGetFunction(result, kernel) => |forward| {
        // SAFETY: the driver puts the function there.
        if let Some(function) = unsafe { outcome(forward, result) }? {
            // SAFETY: the driver has just taken the one, and given the other.
            let (kernel, function) = unsafe { (Live::new(kernel.into()), Live::new(function)) };
            let kernel = registry::resolve(kernel);
            if let Some(loaded) = kernel.loaded.clone() {
                registry::get().add_kernel(function, false, kernel.name.text.clone(), loaded);
            }
        }
        Ok(())
    };

    cuLinkAddData_v2(link, kind, data, size, ..) => |forward| {
        forward()?;
        // SAFETY: the size is the data's.
        let bytes = unsafe { data.items(size) }?;
        note_input(link, kind, || vec![Ok(bytes.to_vec())])
    };
    cuLinkAddFile_v2(link, kind, path, ..) => |forward| {
        forward().and_then(|()| note_input(link, kind, || from_file(path).parts))
    };
    cuLinkComplete(link, image, _) => |forward| {
        forward()?;
        if is_active()
            // SAFETY: the driver has set it, unless it is null.
            && let Ok(address) = unsafe { image.get() }
            && let [Ok(result)] = Image::at(address.0).parts.as_slice()
        {
            let inputs = lock(&LINKS).get(&link).cloned().unwrap_or_default();
            LINKED.insert(digest(result), Arc::new(inputs));
        }
        Ok(())
    };
    cuLinkDestroy(link,) => |forward| {
        if is_active() {
            lock(&LINKS).remove(&link);
        }
        forward()
    };

    cuTensorMapEncodeTiled(map, element, rank, _, _, _, extents, steps, interleave, swizzle, ..) => |forward| {
        let rank = rank as usize;
        // SAFETY: the driver sets the map, and both arrays have an element for each dimension.
        let (map, extents, steps) =
            unsafe { (outcome(forward, map)?, extents.items(rank)?, steps.items(rank)?) };
        let is_plain = interleave == tensor_map::INTERLEAVE_NONE;
        let shape = box_shape(element, extents, steps).filter(|_| is_plain);
        note_map(map, shape.map(|shape| shape.swizzled(swizzle as u32)))
    };
    cuTensorMapEncodeIm2col(map, element, _, _, _, _, _, _, channels, pixels, _, interleave, swizzle, ..) => |forward| {
        let is_plain = interleave == tensor_map::INTERLEAVE_NONE;
        let shape = box_shape(element, &[channels, pixels], &[1, 1]).filter(|_| is_plain);
        // SAFETY: the driver sets the map.
        note_map(unsafe { outcome(forward, map) }?, shape.map(|shape| shape.swizzled(swizzle as u32)))
    };
    cuTensorMapReplaceAddress(map, _) => |forward| {
        // SAFETY: the map is an input too.
        let old = unsafe { map.get() }.ok().filter(|_| is_active());
        let known = old.and_then(|old| TENSOR_MAPS.get(&old.to_bytes()));
        // SAFETY: the driver sets the map.
        note_map(unsafe { outcome(forward, map) }?, known)
    };
}
