//! Copies in three dimensions, and copies with arrays.

use grace_cuda::abi::*;
use grace_cuda::constants::memory_type::{DEVICE, HOST, UNIFIED};
use grace_cuda::constants::operand_type;
use grace_cuda::{Error, Status, export};

use super::array;
use super::copy::{Transfer, in_array, in_memory};
use crate::embedder::enter;

/// One copy of a batch. The order of access that it allows makes no difference here.
fn of_batch(copy: &BatchCopy) -> Status<Volumes> {
    let array_of = |side: BatchSide| ArrayHandle(side.address.0 as usize);
    let element = |side: BatchSide| match side.kind {
        operand_type::ARRAY => Ok(Some(array::get(array_of(side))?.texels.bytes() as usize)),
        operand_type::POINTER => Ok(None),
        _ => Err(Error::INVALID_VALUE),
    };
    let (read, written) = (element(copy.from)?, element(copy.to)?);
    Error::INVALID_VALUE.unless(read.zip(written).is_none_or(|(a, b)| a == b))?;
    let in_bytes = |elements: usize| elements.saturating_mul(read.or(written).unwrap_or(1));
    let extent = copy.extent;
    let volume = |side: BatchSide| {
        if side.kind == operand_type::ARRAY {
            let [x, y, z] = side.numbers;
            return Volume {
                z,
                ..in_array(array_of(side), in_bytes(x), y)
            };
        }
        // Rows and slices have no gaps unless their lengths are given.
        let [row, rows, _] = side.numbers;
        let row = if row == 0 { extent.width } else { row };
        let rows = if rows == 0 { extent.height } else { rows };
        Volume {
            rows,
            ..in_memory(UNIFIED, side.address.0, in_bytes(row))
        }
    };
    Ok(Volumes {
        from: volume(copy.from),
        to: volume(copy.to),
        width: in_bytes(extent.width),
        height: extent.height,
        depth: extent.depth,
    })
}

export! { "driver", enter;
    unsafe fn cuMemcpy3DBatchAsync(
        count: usize, copies: InArray<BatchCopy>, failed: Out<usize>, flags: u64,
        stream: StreamHandle,
    ) {
        failed.offer(usize::MAX);
        Error::INVALID_VALUE.unless(flags == 0)?;
        // SAFETY: the count is the array's, and the program answers for its own memory.
        unsafe {
            let start = |copy| Transfer::new(of_batch(copy)?)?.start(Some(stream));
            let mut copies = copies.items(count)?.iter().enumerate();
            copies.try_for_each(|(index, copy)| start(copy).inspect_err(|_| failed.offer(index)))
        }
    }

    unsafe fn cuMemcpy3DBatchAsync_v2(
        count: usize, copies: InArray<BatchCopy>, flags: u64, stream: StreamHandle,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { cuMemcpy3DBatchAsync(count, copies, Out::NULL, flags, stream) }
    }

    unsafe fn cuMemcpy3D_v2(volumes: In<Volumes>) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::new(volumes.get()?) }?.start(None)
    }

    unsafe fn cuMemcpy3DAsync_v2(volumes: In<Volumes>, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::new(volumes.get()?) }?.start(Some(stream))
    }

    /// All contexts share one address space, so it does not matter which the copy names.
    unsafe fn cuMemcpy3DPeer(copy: In<PeerVolumes>) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::new(copy.get()?.volumes) }?.start(None)
    }

    unsafe fn cuMemcpy3DPeerAsync(copy: In<PeerVolumes>, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::new(copy.get()?.volumes) }?.start(Some(stream))
    }

    unsafe fn cuMemcpyHtoA_v2(to: ArrayHandle, offset: usize, from: HostAddress, bytes: usize) {
        let (to, from) = (in_array(to, offset, 0), in_memory(HOST, from.0 as u64, bytes));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(None)
    }

    unsafe fn cuMemcpyHtoAAsync_v2(
        to: ArrayHandle, offset: usize, from: HostAddress, bytes: usize, stream: StreamHandle,
    ) {
        let (to, from) = (in_array(to, offset, 0), in_memory(HOST, from.0 as u64, bytes));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(Some(stream))
    }

    unsafe fn cuMemcpyAtoH_v2(to: HostAddress, from: ArrayHandle, offset: usize, bytes: usize) {
        let (to, from) = (in_memory(HOST, to.0 as u64, bytes), in_array(from, offset, 0));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(None)
    }

    unsafe fn cuMemcpyAtoHAsync_v2(
        to: HostAddress, from: ArrayHandle, offset: usize, bytes: usize, stream: StreamHandle,
    ) {
        let (to, from) = (in_memory(HOST, to.0 as u64, bytes), in_array(from, offset, 0));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(Some(stream))
    }

    unsafe fn cuMemcpyDtoA_v2(to: ArrayHandle, offset: usize, from: DeviceAddress, bytes: usize) {
        let (to, from) = (in_array(to, offset, 0), in_memory(DEVICE, from.0, bytes));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(None)
    }

    unsafe fn cuMemcpyAtoD_v2(to: DeviceAddress, from: ArrayHandle, offset: usize, bytes: usize) {
        let (to, from) = (in_memory(DEVICE, to.0, bytes), in_array(from, offset, 0));
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(None)
    }

    fn cuMemcpyAtoA_v2(
        to: ArrayHandle, to_offset: usize, from: ArrayHandle, from_offset: usize, bytes: usize,
    ) {
        let (to, from) = (in_array(to, to_offset, 0), in_array(from, from_offset, 0));
        // SAFETY: neither side is in host memory.
        unsafe { Transfer::linear(to, from, bytes) }?.start(None)
    }
}
