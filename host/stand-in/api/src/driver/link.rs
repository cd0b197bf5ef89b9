//! The driver's linker. What it gives out is the PTX of its inputs, which is linked when it is loaded.

use std::sync::Mutex;

use grace_cuda::abi::*;
use grace_cuda::constants::jit_input;
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};
use grace_process::image::Image;

use super::context::ready;
use super::module::{from_file, target};
use super::table::Table;
use crate::embedder::{embedder, enter};

#[derive(Default)]
struct Link {
    /// Each is PTX, a cubin or a fatbin, with a NUL after it.
    inputs: Vec<Vec<u8>>,
    /// What it has given out, which must last until it is destroyed.
    results: Vec<Vec<u8>>,
}

static LINKS: Table<LinkHandle, Mutex<Link>> = Table::new();

fn add(link: LinkHandle, kind: c_int, bytes: &[u8]) -> Status {
    let images = match kind {
        jit_input::OBJECT | jit_input::LIBRARY => grace_image::fatbins_in(bytes),
        _ => vec![bytes],
    };
    let images = images.into_iter().map(|image| [image, &[0]].concat());
    lock(&*LINKS.get(link)?).inputs.extend(images);
    Ok(())
}

fn combine(mut inputs: Vec<Vec<u8>>) -> Status<Vec<u8>> {
    if inputs.len() <= 1 {
        return inputs.pop().ok_or(Error::INVALID_VALUE);
    }
    let code = Image::new(inputs.into_iter().map(Ok).collect()).code(target());
    // An input with no PTX, such as NVIDIA's device runtime, matters only to a kernel that calls it.
    let Some(unit) = code.units.first().filter(|_| !code.is_unreadable) else {
        let trouble = code.trouble.unwrap_or_default();
        embedder().not_covered("", &format!("a module could not be linked, as {trouble}"));
        return Err(Error::INVALID_PTX);
    };
    if let Some(mismatch) = &unit.mismatch {
        let reason = format!("a GPU would link other code than was checked: {mismatch}");
        embedder().not_covered("", &reason);
    }
    Ok([unit.text.as_bytes(), &[0]].concat())
}

export! { "driver", enter;
    fn cuLinkCreate_v2(
        _count: c_uint, _options: InArray<c_int>, _values: OutArray<HostAddress>,
        link: Out<LinkHandle>,
    ) {
        ready().and_then(|()| link.set(LINKS.add(Mutex::default())))
    }

    unsafe fn cuLinkAddData_v2(link: LinkHandle, kind: c_int, data: InArray<u8>, size: usize, ..) {
        // SAFETY: the size is the data's.
        add(link, kind, unsafe { data.items(size) }?)
    }

    fn cuLinkAddFile_v2(link: LinkHandle, kind: c_int, path: Text, ..) {
        let bytes = from_file(path)?.parts.pop().and_then(Result::ok);
        add(link, kind, &bytes.unwrap_or_default())
    }

    fn cuLinkComplete(link: LinkHandle, image: Out<HostAddress>, size: Out<usize>) {
        let link = LINKS.get(link)?;
        let inputs = lock(&link).inputs.clone();
        let result = combine(inputs)?;
        image.set(HostAddress::of(&result))?;
        size.offer(result.len());
        lock(&link).results.push(result);
        Ok(())
    }

    fn cuLinkDestroy(link: LinkHandle) {
        LINKS.remove(link).map(drop)
    }
}
