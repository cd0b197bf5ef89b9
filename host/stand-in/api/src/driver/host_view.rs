//! Lets grace-rs's Python files compute on device memory in place. This is no part of CUDA's API.

use std::sync::Arc;

use grace_cuda::abi::{InArray, StreamHandle, Text, c_int};

use super::card::GPU;
use super::memory::device_address;
use super::queue::{self, Purpose, Work};
use super::{queries, stream};
use crate::embedder::enter;
use crate::order;

/// Where the host has `size` bytes of the card's memory, or 0 if they are not in one allocation.
/// The caller waits for the work that uses them, and keeps them allocated.
#[unsafe(no_mangle)]
extern "C" fn grace_session_host_address(address: u64, size: usize) -> usize {
    let address = device_address(address).unwrap_or(address);
    let pointer = GPU.memory().host_pointer(address, size);
    pointer.map_or(0, <*mut u8>::expose_provenance)
}

/// Waits for a stream's work, which the program has not done: an operator that is computed on the
/// host needs its inputs now. The result is a `CUresult`.
#[unsafe(no_mangle)]
extern "C" fn grace_session_reach_operator(stream: StreamHandle) -> c_int {
    enter(|| {
        crate::runtime::start()?;
        queue::wait_for(queue::mark(stream::lane(stream)?))
    })
}

/// Says that an operator has been computed which a GPU would run on this stream.
///
/// Each array that it used is a run of `words`: its address, 1 if it is written, the bytes of an
/// element, the number of its dimensions, and the length and the stride in elements of each.
///
/// # Safety
/// `count` must be the number of words.
#[unsafe(no_mangle)]
unsafe extern "C" fn grace_session_ran_operator(
    stream: StreamHandle,
    name: Text<'_>,
    words: InArray<'_, u64>,
    count: usize,
    host_waits: bool,
) -> c_int {
    enter(|| {
        if order::watcher().is_none() {
            return Ok(());
        }
        // SAFETY: the caller answers for the count.
        let (lane, words) = (
            stream::lane(stream)?,
            unsafe { words.items(count) }?.to_vec(),
        );
        let place = lane.into();
        order::note_call();
        let purpose = Purpose::Operator(name.to_string()?.into());
        queue::do_now(
            place,
            Work::Host(purpose, Arc::new(move || touch_arrays(&words))),
        )?;
        if host_waits {
            order::host_waited_for(lane);
        }
        queries::note_work(lane);
        Ok(())
    })
}

fn touch_arrays(mut words: &[u64]) {
    while let [address, writes, element, rank, rest @ ..] = words
        && let Some((dimensions, later)) = rest.split_at_checked(2 * *rank as usize)
    {
        let mut dimensions = dimensions.as_chunks().0.to_vec();
        words = later;
        if dimensions.iter().any(|&[length, _]| length == 0) {
            continue;
        }
        // Dimensions that leave no gaps make one run.
        dimensions.sort_unstable_by_key(|&[_, stride]| std::cmp::Reverse(stride));
        let mut run = 1;
        while let Some([length, stride]) = dimensions.pop_if(|it| it[1] <= run || it[0] == 1) {
            run += (length - 1) * stride;
        }
        let start = device_address(*address).unwrap_or(*address);
        for mut index in 0..dimensions.iter().map(|&[length, _]| length).product() {
            let offsets = dimensions.iter().rev().map(|&[length, stride]| {
                let offset = index % length * stride;
                index /= length;
                offset
            });
            let address = start + offsets.sum::<u64>() * element;
            order::touch(address, (run * element) as usize, *writes != 0, None);
        }
    }
}

/// Says that an allocator has taken back pinned memory, and will not hand it out again while it is
/// in use.
#[unsafe(no_mangle)]
extern "C" fn grace_session_pinned_returned(address: u64, size: usize) {
    if let Some(start) = device_address(address) {
        order::watcher().inspect(|watcher| watcher.forget(start..start + size as u64));
    }
}
