//! Watches images being linked and loaded, and kernels being looked up in them.

use std::ffi::{c_int, c_uint};
use std::sync::{Arc, LazyLock, Mutex};

use rustc_hash::FxHashMap;

use super::is_active;
use super::registry::{self, Loaded};
use crate::abi::{Handle, TensorMap};
use crate::error::Status;
use crate::export::enter;
use crate::image::{Image, digest};
use crate::monitor::prepared::TENSOR_MAPS;
use crate::pointer::{In, Opaque, Out, Text, fetch};
use crate::real::{self, call};
use crate::recent::Recent;
use crate::threads::lock;

type Parts = Vec<Result<Vec<u8>, grace_image::Error>>;

/// `CUjitInputType`: a cubin, PTX and a fatbin come up to here.
const LAST_IMAGE_INPUT: c_int = 2;

/// The driver's linker makes machine code, so the PTX that went in is kept for what comes out.
#[derive(Default)]
struct Links {
    inputs: FxHashMap<Handle, Parts>,
    /// By the digest of the result, which the program may copy before it loads it.
    results: Recent<u64, Arc<Parts>>,
}

static LINKS: LazyLock<Mutex<Links>> = LazyLock::new(Mutex::default);

/// The box of each tensor map that was encoded lately, for when its address is replaced.
static BOXES: LazyLock<Mutex<Recent<TensorMap, u64>>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Module,
    Library,
}

fn note_loaded(kind: Kind, handle: Out<'_, Handle>, image: impl FnOnce() -> Image) -> Status {
    if !is_active() {
        return Ok(());
    }
    let (handle, mut image) = (handle.get()?, image());
    if let [Ok(bytes)] = image.parts.as_slice()
        && grace_image::Format::of(bytes) == grace_image::Format::Cubin
        && let Some(inputs) = lock(&LINKS).results.get(&digest(bytes))
    {
        image.parts.splice(..0, inputs.iter().cloned());
    }
    let context = (kind == Kind::Module).then(|| fetch(real::cuCtxGetCurrent).unwrap_or(0));
    registry::get().loaded.insert(
        handle,
        Arc::new(Loaded {
            handle,
            context,
            image,
        }),
    );
    Ok(())
}

fn from_file(path: Text<'_>) -> Image {
    let gone = grace_image::Error::Damaged("its file cannot be read again");
    Image::from_file(path).unwrap_or_else(|_| Image::new(vec![Err(gone)]))
}

fn note_kernel(kind: Kind, kernel: Out<'_, Handle>, owner: Handle, name: Text<'_>) -> Status {
    if is_active() {
        let mut registry = registry::get();
        let loaded = registry.loaded.get(&owner).cloned();
        // What comes from a module that was not seen may be traced to its library at its launch.
        if loaded.is_some() {
            registry.add_kernel(
                kernel.get()?,
                kind == Kind::Library,
                name.to_string()?,
                loaded,
            );
        }
    }
    Ok(())
}

fn note_unloaded(handle: Handle) {
    if is_active() {
        registry::get().forget_loaded(handle);
    }
}

fn note_input(link: Handle, kind: c_int, parts: impl FnOnce() -> Parts) -> Status {
    if is_active() && kind <= LAST_IMAGE_INPUT {
        lock(&LINKS).inputs.entry(link).or_default().extend(parts());
    }
    Ok(())
}

fn note_map(map: Out<'_, TensorMap>, box_bytes: u64) -> Status {
    if is_active() {
        TENSOR_MAPS.insert(&map.get()?, box_bytes as u32);
        lock(&BOXES).insert(map.get()?, box_bytes);
    }
    Ok(())
}

/// The bytes that one copy moves, by `CUtensorMapDataType`, unless its elements are packed.
fn box_bytes(element: c_int, extents: &[u32], strides: &[u32]) -> Option<u64> {
    let size = [1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4].get(usize::try_from(element).ok()?)?;
    // The innermost stride does not count unless the tensor is interleaved.
    let outer = extents
        .iter()
        .zip(strides)
        .skip(1)
        .map(|(n, stride)| n.div_ceil(*stride.max(&1)));
    Some(
        outer
            .chain([*extents.first()?, *size])
            .map(u64::from)
            .product(),
    )
}

export! { "hook", enter;
    fn cuModuleLoad(module: Out<Handle>, path: Text) {
        call!(cuModuleLoad(module: Out<Handle>, path: Text))?;
        note_loaded(Kind::Module, module, || from_file(path))
    }

    fn cuModuleLoadData(module: Out<Handle>, image: usize) {
        call!(cuModuleLoadData(module: Out<Handle>, image: usize))?;
        note_loaded(Kind::Module, module, || Image::at(image))
    }

    fn cuModuleLoadFatBinary(module: Out<Handle>, image: usize) {
        call!(cuModuleLoadFatBinary(module: Out<Handle>, image: usize))?;
        note_loaded(Kind::Module, module, || Image::at(image))
    }

    fn cuModuleLoadDataEx(
        module: Out<Handle>,
        image: usize,
        count: c_uint,
        options: In<c_int>,
        values: Out<usize>,
    ) {
        real::cuModuleLoadDataEx(module, image, count, options, values)?;
        note_loaded(Kind::Module, module, || Image::at(image))
    }

    fn cuLibraryLoadData(
        library: Out<Handle>,
        image: usize,
        a: Opaque,
        b: Opaque,
        c: c_uint,
        d: Opaque,
        e: Opaque,
        f: c_uint,
    ) {
        call!(cuLibraryLoadData(
            library: Out<Handle>, image: usize, a: Opaque, b: Opaque, c: c_uint, d: Opaque, e: Opaque, f: c_uint
        ))?;
        note_loaded(Kind::Library, library, || Image::at(image))
    }

    fn cuLibraryLoadFromFile(
        library: Out<Handle>,
        path: Text,
        a: Opaque,
        b: Opaque,
        c: c_uint,
        d: Opaque,
        e: Opaque,
        f: c_uint,
    ) {
        call!(cuLibraryLoadFromFile(
            library: Out<Handle>, path: Text, a: Opaque, b: Opaque, c: c_uint, d: Opaque, e: Opaque, f: c_uint
        ))?;
        note_loaded(Kind::Library, library, || from_file(path))
    }

    fn cuModuleUnload(module: Handle) {
        note_unloaded(module);
        real::cuModuleUnload(module)
    }

    fn cuLibraryUnload(library: Handle) {
        note_unloaded(library);
        call!(cuLibraryUnload(library: Handle))
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: Text) {
        real::cuModuleGetFunction(function, module, name)?;
        note_kernel(Kind::Module, function, module, name)
    }

    fn cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text) {
        call!(cuLibraryGetKernel(kernel: Out<Handle>, library: Handle, name: Text))?;
        note_kernel(Kind::Library, kernel, library, name)
    }

    fn cuLibraryGetModule(module: Out<Handle>, library: Handle) {
        real::cuLibraryGetModule(module, library)?;
        if is_active() {
            let loaded = &mut registry::get().loaded;
            if let Some(library) = loaded.get(&library).cloned() {
                loaded.insert(module.get()?, library);
            }
        }
        Ok(())
    }

    fn cuKernelGetFunction(function: Out<Handle>, kernel: Handle) {
        real::cuKernelGetFunction(function, kernel)?;
        if is_active() {
            let kernel = registry::resolve(kernel);
            if kernel.loaded.is_some() {
                registry::get().add_kernel(
                    function.get()?,
                    false,
                    kernel.named.name.clone(),
                    kernel.loaded.clone(),
                );
            }
        }
        Ok(())
    }

    fn cuLinkAddData_v2(
        link: Handle,
        kind: c_int,
        data: In<u8>,
        size: usize,
        name: Text,
        a: c_uint,
        b: Opaque,
        c: Opaque,
    ) {
        call!(cuLinkAddData_v2(
            link: Handle, kind: c_int, data: In<u8>, size: usize, name: Text, a: c_uint, b: Opaque, c: Opaque
        ))?;
        // SAFETY: the size is the data's.
        let bytes = unsafe { data.items(size) }?;
        note_input(link, kind, || vec![Ok(bytes.to_vec())])
    }

    fn cuLinkAddFile_v2(link: Handle, kind: c_int, path: Text, a: c_uint, b: Opaque, c: Opaque) {
        call!(cuLinkAddFile_v2(
            link: Handle,
            kind: c_int,
            path: Text,
            a: c_uint,
            b: Opaque,
            c: Opaque
        ))?;
        note_input(link, kind, || from_file(path).parts)
    }

    fn cuLinkComplete(link: Handle, image: Out<usize>, size: Out<usize>) {
        call!(cuLinkComplete(link: Handle, image: Out<usize>, size: Out<usize>))?;
        if is_active()
            && let Ok(address) = image.get()
            && let [Ok(result)] = Image::at(address).parts.as_slice()
        {
            let mut links = lock(&LINKS);
            let inputs = links.inputs.get(&link).cloned().unwrap_or_default();
            links.results.insert(digest(result), Arc::new(inputs));
        }
        Ok(())
    }

    fn cuLinkDestroy(link: Handle) {
        if is_active() {
            lock(&LINKS).inputs.remove(&link);
        }
        call!(cuLinkDestroy(link: Handle))
    }

    fn cuTensorMapEncodeTiled(
        map: Out<TensorMap>,
        element: c_int,
        rank: u32,
        address: u64,
        dims: In<u64>,
        strides: In<u64>,
        extents: In<u32>,
        steps: In<u32>,
        interleave: c_int,
        swizzle: c_int,
        promotion: c_int,
        fill: c_int,
    ) {
        call!(cuTensorMapEncodeTiled(
            map: Out<TensorMap>, element: c_int, rank: u32, address: u64, dims: In<u64>, strides: In<u64>,
            extents: In<u32>, steps: In<u32>, interleave: c_int, swizzle: c_int, promotion: c_int, fill: c_int
        ))?;
        // SAFETY: both arrays have an element for each dimension.
        let bytes = unsafe {
            box_bytes(
                element,
                extents.items(rank as usize)?,
                steps.items(rank as usize)?,
            )
        };
        // A copy through a map that is not known makes the check incomplete.
        bytes
            .filter(|_| interleave == 0)
            .map_or(Ok(()), |bytes| note_map(map, bytes))
    }

    fn cuTensorMapReplaceAddress(map: Out<TensorMap>, address: u64) {
        let known = map
            .get()
            .ok()
            .filter(|_| is_active())
            .and_then(|old| lock(&BOXES).get(&old));
        call!(cuTensorMapReplaceAddress(map: Out<TensorMap>, address: u64))?;
        known.map_or(Ok(()), |bytes| note_map(map, bytes))
    }
}
