//! Three-dimensional memory, and copies in three dimensions or with arrays.

use grace_cuda::abi::*;
use grace_cuda::constants::memory_type::{ARRAY, DEVICE, HOST, UNIFIED};
use grace_cuda::{Error, Status, export};

use super::{DRIVER, enter};
use crate::driver::array;
use crate::driver::card::check_device;
use crate::driver::copy::{flat, in_array, in_memory};

/// The `CUmemorytype`s of the source and the destination, for each `cudaMemcpyKind`.
const DIRECTIONS: [(c_int, c_int); 5] = [
    (HOST, HOST),
    (HOST, DEVICE),
    (DEVICE, HOST),
    (DEVICE, DEVICE),
    (UNIFIED, UNIFIED),
];
/// `cudaMemcpyDeviceToDevice`.
const ON_DEVICE: c_int = 3;
/// `cudaMemcpyDefault`.
const BY_ADDRESS: c_int = 4;

/// The `CUmemorytype`s of the source and the destination of a `cudaMemcpyKind`.
pub fn memory_types(kind: c_int) -> Status<(c_int, c_int)> {
    (DIRECTIONS.get(kind as usize).copied()).ok_or(Error::INVALID_DIRECTION)
}

/// The bytes in an element of an array, if this names one.
fn element(array: ArrayHandle) -> Status<Option<usize>> {
    let bytes = || Ok(array::get(array)?.texels.bytes() as usize);
    (!array.is_null()).then(bytes).transpose()
}

/// A copy in the driver's terms.
pub fn volumes(copy: RuntimeVolumes) -> Status<Volumes> {
    let (source, destination) = memory_types(copy.kind)?;
    let side = |side: RuntimeVolume, kind| {
        let (array, [x, y, z]) = (side.array, side.position);
        let PitchedPointer {
            address,
            pitch,
            rows,
            ..
        } = side.memory;
        Error::INVALID_VALUE.unless(array.is_null() != address.is_null())?;
        let element = element(array)?;
        let volume = match element {
            Some(bytes) => in_array(array, x.saturating_mul(bytes), y),
            None => Volume {
                x,
                y,
                rows,
                ..in_memory(kind, address.0 as u64, pitch)
            },
        };
        Status::Ok((Volume { z, ..volume }, element))
    };
    let ((from, read), (to, written)) = (side(copy.from, source)?, side(copy.to, destination)?);
    Error::INVALID_VALUE.unless(read.zip(written).is_none_or(|(a, b)| a == b))?;
    Ok(Volumes {
        from,
        to,
        width: (copy.extent.width).saturating_mul(read.or(written).unwrap_or(1)),
        height: copy.extent.height,
        depth: copy.extent.depth,
    })
}

/// The inverse of [`volumes`].
pub fn runtime_volumes(copy: Volumes) -> Status<RuntimeVolumes> {
    let side = |side: Volume| {
        let array = if side.kind == ARRAY {
            side.array
        } else {
            ArrayHandle::NULL
        };
        let element = element(array)?;
        let pitched = |address| PitchedPointer {
            address,
            pitch: side.pitch,
            width: side.pitch,
            rows: side.rows,
        };
        let (kind, memory) = match side.kind {
            ARRAY => (DEVICE, PitchedPointer::default()),
            HOST => (HOST, pitched(side.host)),
            kind => (kind, pitched(HostAddress(side.device.0 as usize))),
        };
        let volume = RuntimeVolume {
            array,
            position: [side.x / element.unwrap_or(1), side.y, side.z],
            memory,
        };
        Status::Ok((volume, kind, element))
    };
    let ((from, source, read), (to, destination, written)) = (side(copy.from)?, side(copy.to)?);
    let kind = DIRECTIONS
        .iter()
        .position(|&own| own == (source, destination));
    Ok(RuntimeVolumes {
        from,
        to,
        extent: Extent {
            width: copy.width / read.or(written).unwrap_or(1),
            height: copy.height,
            depth: copy.depth,
        },
        kind: kind.map_or(BY_ADDRESS, |kind| kind as c_int),
    })
}

fn between_peers(copy: RuntimePeerVolumes) -> Status<Volumes> {
    check_device(copy.from_device).and(check_device(copy.to_device))?;
    volumes(RuntimeVolumes {
        from: copy.from,
        to: copy.to,
        extent: copy.extent,
        kind: ON_DEVICE,
    })
}

/// # Safety
/// A side in host memory must be valid.
unsafe fn start(copy: Volumes, stream: Option<StreamHandle>) -> Status {
    // SAFETY: the caller answers for the memory.
    unsafe {
        match stream {
            Some(stream) => DRIVER.cuMemcpy3DAsync_v2((&copy).into(), stream),
            None => DRIVER.cuMemcpy3D_v2((&copy).into()),
        }
    }
}

/// Copies a run of bytes, which in an array goes on from the end of one row to the start of the next.
///
/// # Safety
/// As for [`start`].
unsafe fn copy_run(to: Volume, from: Volume, bytes: usize, stream: Option<StreamHandle>) -> Status {
    // Each side, with the bytes in its rows if it is an array.
    let mut sides = [(to, None), (from, None)];
    for (side, row) in sides.iter_mut().filter(|(side, _)| side.kind == ARRAY) {
        let [width, height, _] = array::get(side.array)?.size();
        let is_inside = side.x < width && side.y < height;
        Error::INVALID_VALUE.unless(is_inside && bytes <= (height - side.y) * width - side.x)?;
        *row = Some(width);
    }
    let mut left = bytes;
    while left > 0 {
        let rests = sides
            .iter()
            .filter_map(|(side, row)| Some((*row)? - side.x));
        let width = rests.fold(left, usize::min);
        let are_whole_rows = sides
            .iter()
            .all(|(_, row)| row.is_none_or(|row| row == width));
        let height = if are_whole_rows { left / width } else { 1 };
        let [to, from] = sides.map(|(side, _)| Volume {
            pitch: width,
            ..side
        });
        // SAFETY: the caller answers for the memory.
        unsafe { start(flat(to, from, width, height), stream) }?;
        left -= width * height;
        for (side, row) in &mut sides {
            side.x += width * height;
            if let Some(row) = *row {
                (side.x, side.y) = (side.x % row, side.y + side.x / row);
            }
        }
    }
    Ok(())
}

/// The side in memory of a copy to an array.
fn source(address: u64, pitch: usize, kind: c_int) -> Status<Volume> {
    Ok(in_memory(memory_types(kind)?.0, address, pitch))
}

/// The side in memory of a copy from an array.
fn destination(address: u64, pitch: usize, kind: c_int) -> Status<Volume> {
    Ok(in_memory(memory_types(kind)?.1, address, pitch))
}

/// Calls `fill` with the address and the number of rows of each part that is one run of rows.
fn fill_slices(
    memory: PitchedPointer,
    Extent { height, depth, .. }: Extent,
    fill: impl Fn(DeviceAddress, usize) -> Status,
) -> Status {
    let start = memory.address.0 as u64;
    if depth == 1 || height == 0 || height == memory.rows {
        return fill(start.into(), height.saturating_mul(depth));
    }
    Error::INVALID_VALUE.unless(depth == 0 || height < memory.rows)?;
    let slice = memory.rows.saturating_mul(memory.pitch) as u64;
    (0..depth as u64)
        .try_for_each(|z| fill(start.saturating_add(z.saturating_mul(slice)).into(), height))
}

renamed! {
    cudaMemcpy3DBatchAsync = cuMemcpy3DBatchAsync_v2;
}

export! { unlisted "runtime", enter;
    fn cudaMalloc3D(result: Out<PitchedPointer>, extent: Extent) {
        let Extent { width, height, depth } = extent;
        let (mut address, mut pitch) = (DeviceAddress::NULL, 0);
        let rows = height.saturating_mul(depth);
        if width != 0 && rows != 0 && !result.is_null() {
            let (address, pitch) = ((&mut address).into(), (&mut pitch).into());
            // SAFETY: it only writes the results.
            unsafe { DRIVER.cuMemAllocPitch_v2(address, pitch, width, rows, 4) }?;
        }
        let address = HostAddress(address.0 as usize);
        result.set(PitchedPointer { address, pitch, width, rows: height })
    }

    unsafe fn cudaMemset3D(memory: PitchedPointer, value: c_int, extent: Extent) {
        // SAFETY: the two functions have the same contract.
        fill_slices(memory, extent, |address, rows| unsafe {
            DRIVER.cuMemsetD2D8_v2(address, memory.pitch, value as u8, extent.width, rows)
        })
    }

    unsafe fn cudaMemset3DAsync(
        memory: PitchedPointer, value: c_int, extent: Extent, stream: StreamHandle,
    ) {
        // SAFETY: the two functions have the same contract.
        fill_slices(memory, extent, |address, rows| unsafe {
            DRIVER.cuMemsetD2D8Async(address, memory.pitch, value as u8, extent.width, rows, stream)
        })
    }

    unsafe fn cudaMemcpy3D(copy: In<RuntimeVolumes>) {
        // SAFETY: the program answers for its own memory.
        unsafe { start(volumes(copy.get()?)?, None) }
    }

    unsafe fn cudaMemcpy3DAsync(copy: In<RuntimeVolumes>, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { start(volumes(copy.get()?)?, Some(stream)) }
    }

    unsafe fn cudaMemcpy3DPeer(copy: In<RuntimePeerVolumes>) {
        // SAFETY: the program answers for its own memory.
        unsafe { start(between_peers(copy.get()?)?, None) }
    }

    unsafe fn cudaMemcpy3DPeerAsync(copy: In<RuntimePeerVolumes>, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { start(between_peers(copy.get()?)?, Some(stream)) }
    }

    unsafe fn cudaMemcpy2DToArray(
        to: ArrayHandle, x: usize, y: usize, from: u64, pitch: usize, width: usize, height: usize,
        kind: c_int,
    ) {
        let copy = flat(in_array(to, x, y), source(from, pitch, kind)?, width, height);
        // SAFETY: the program answers for its own memory.
        unsafe { start(copy, None) }
    }

    unsafe fn cudaMemcpy2DToArrayAsync(
        to: ArrayHandle, x: usize, y: usize, from: u64, pitch: usize, width: usize, height: usize,
        kind: c_int, stream: StreamHandle,
    ) {
        let copy = flat(in_array(to, x, y), source(from, pitch, kind)?, width, height);
        // SAFETY: the program answers for its own memory.
        unsafe { start(copy, Some(stream)) }
    }

    unsafe fn cudaMemcpy2DFromArray(
        to: u64, pitch: usize, from: ArrayHandle, x: usize, y: usize, width: usize, height: usize,
        kind: c_int,
    ) {
        let copy = flat(destination(to, pitch, kind)?, in_array(from, x, y), width, height);
        // SAFETY: the program answers for its own memory.
        unsafe { start(copy, None) }
    }

    unsafe fn cudaMemcpy2DFromArrayAsync(
        to: u64, pitch: usize, from: ArrayHandle, x: usize, y: usize, width: usize, height: usize,
        kind: c_int, stream: StreamHandle,
    ) {
        let copy = flat(destination(to, pitch, kind)?, in_array(from, x, y), width, height);
        // SAFETY: the program answers for its own memory.
        unsafe { start(copy, Some(stream)) }
    }

    fn cudaMemcpy2DArrayToArray(
        to: ArrayHandle, to_x: usize, to_y: usize, from: ArrayHandle, from_x: usize, from_y: usize,
        width: usize, height: usize, kind: c_int,
    ) {
        memory_types(kind)?;
        let copy = flat(in_array(to, to_x, to_y), in_array(from, from_x, from_y), width, height);
        // SAFETY: neither side is in host memory.
        unsafe { start(copy, None) }
    }

    unsafe fn cudaMemcpyToArray(
        to: ArrayHandle, x: usize, y: usize, from: u64, bytes: usize, kind: c_int,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { copy_run(in_array(to, x, y), source(from, 0, kind)?, bytes, None) }
    }

    unsafe fn cudaMemcpyToArrayAsync(
        to: ArrayHandle, x: usize, y: usize, from: u64, bytes: usize, kind: c_int,
        stream: StreamHandle,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { copy_run(in_array(to, x, y), source(from, 0, kind)?, bytes, Some(stream)) }
    }

    unsafe fn cudaMemcpyFromArray(
        to: u64, from: ArrayHandle, x: usize, y: usize, bytes: usize, kind: c_int,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { copy_run(destination(to, 0, kind)?, in_array(from, x, y), bytes, None) }
    }

    unsafe fn cudaMemcpyFromArrayAsync(
        to: u64, from: ArrayHandle, x: usize, y: usize, bytes: usize, kind: c_int,
        stream: StreamHandle,
    ) {
        // SAFETY: the program answers for its own memory.
        unsafe { copy_run(destination(to, 0, kind)?, in_array(from, x, y), bytes, Some(stream)) }
    }

    fn cudaMemcpyArrayToArray(
        to: ArrayHandle, to_x: usize, to_y: usize, from: ArrayHandle, from_x: usize, from_y: usize,
        bytes: usize, kind: c_int,
    ) {
        memory_types(kind)?;
        // SAFETY: neither side is in host memory.
        unsafe { copy_run(in_array(to, to_x, to_y), in_array(from, from_x, from_y), bytes, None) }
    }
}
