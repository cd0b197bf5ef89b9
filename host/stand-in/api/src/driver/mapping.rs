//! Virtual memory management: ranges of addresses, and memory that is mapped into them.
//!
//! A range is one buffer of the emulator's, which lies in pages of the host's. Memory is a file in
//! the host's memory, mapped over those pages. A kernel does not fault on a part that has none.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::{access_flag, allocation_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};
use grace_process::pages::Pages;

use super::card::GPU;
use super::context::initialised;
use super::memory::{self, Kind};
use super::pool::{device_access, is_device};
use super::queue;
use super::table::Table;
use crate::embedder::enter;

/// Sizes and addresses are multiples of this, as on today's cards.
const GRANULE: usize = 2 << 20;
/// The largest buffer that the emulator has room for.
const LARGEST_RANGE: usize = 1 << 37;

struct Physical {
    file: File,
    bytes: usize,
    properties: PhysicalProperties,
}

struct Mapping {
    bytes: usize,
    physical: Arc<Physical>,
    access: c_int,
}

struct Range {
    pages: Arc<Pages>,
    /// By their offsets.
    mappings: BTreeMap<usize, Mapping>,
}

static PHYSICAL: Table<PhysicalHandle, Physical> = Table::new();
static RANGES: Mutex<BTreeMap<u64, Range>> = Mutex::new(BTreeMap::new());

impl Range {
    /// Puts a file's pages, or else blank ones, at an offset. The bytes must lie in the range.
    fn replace(&self, offset: usize, bytes: usize, file: Option<(&File, usize)>) -> Status {
        assert!(offset + bytes <= self.pages.size());
        let blank = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        let (flags, file, skip) = file.map_or((blank, -1, 0), |(file, skip)| {
            (libc::MAP_SHARED, file.as_raw_fd(), skip as i64)
        });
        let (start, access) = (
            self.pages.address() + offset,
            libc::PROT_READ | libc::PROT_WRITE,
        );
        // SAFETY: the pages are this range's own, are only used as atomics, and stay usable.
        let result = unsafe {
            libc::mmap(
                start as _,
                bytes,
                access,
                flags | libc::MAP_FIXED,
                file,
                skip,
            )
        };
        Error::OUT_OF_MEMORY.unless(result != libc::MAP_FAILED)
    }

    /// The offsets of the mappings that are exactly these bytes.
    fn covering(&self, offset: usize, bytes: usize) -> Status<Vec<usize>> {
        let (mut found, mut end) = (Vec::new(), offset);
        while end < offset + bytes {
            found.push(end);
            end += self.mappings.get(&end).ok_or(Error::INVALID_VALUE)?.bytes;
        }
        Error::INVALID_VALUE.unless(bytes > 0 && end == offset + bytes)?;
        Ok(found)
    }

    /// The last mapping that starts before `end`, if it reaches past `start`.
    fn overlapping(&self, start: usize, end: usize) -> Option<&Mapping> {
        let (offset, mapping) = self.mappings.range(..end).next_back()?;
        (offset + mapping.bytes > start).then_some(mapping)
    }
}

/// Calls `work` with the range that holds these bytes, and their offset in it.
fn with_range<T>(
    address: u64,
    bytes: usize,
    work: impl FnOnce(&mut Range, usize) -> Status<T>,
) -> Status<T> {
    let mut ranges = lock(&RANGES);
    let found = ranges.range_mut(..=address).next_back();
    let (start, range) = found.ok_or(Error::INVALID_VALUE)?;
    let offset = (address - start) as usize;
    Error::INVALID_VALUE.unless(offset.saturating_add(bytes) <= range.pages.size())?;
    work(range, offset)
}

fn with_mapping<T>(address: u64, read: impl FnOnce(&Mapping) -> T) -> Status<T> {
    with_range(address, 1, |range, offset| {
        let mapping = range.overlapping(offset, offset + 1);
        mapping.map(read).ok_or(Error::INVALID_VALUE)
    })
}

/// Drops a range that is being freed, if `address` starts one.
pub fn forget(address: u64) {
    lock(&RANGES).remove(&address);
}

fn check_properties(properties: PhysicalProperties) -> Status {
    is_device(properties.location)?;
    Error::INVALID_VALUE.unless(properties.kind == allocation_type::PINNED)
}

fn check_granules(numbers: &[usize]) -> Status {
    Error::INVALID_VALUE.unless(numbers.iter().all(|n| n.is_multiple_of(GRANULE)))
}

export! { "driver", enter;
    fn cuMemGetAllocationGranularity(bytes: Out<usize>, properties: In<PhysicalProperties>, ..) {
        is_device(properties.get()?.location).and_then(|_| bytes.set(GRANULE))
    }

    /// Every range is aligned to its largest size. The address that is asked for is only a hint.
    fn cuMemAddressReserve(result: Out<DeviceAddress>, bytes: usize, alignment: usize, ..) {
        initialised().and_then(|()| check_granules(&[bytes]))?;
        Error::INVALID_VALUE.unless(bytes > 0 && alignment.count_ones() <= 1 && !result.is_null())?;
        Error::OUT_OF_MEMORY.unless(bytes.max(alignment) <= LARGEST_RANGE)?;
        let pages = Arc::new(Pages::sparse(bytes).or(Err(Error::OUT_OF_MEMORY))?);
        let start = GPU.memory_mut().map(pages.clone());
        GPU.memory().set_used(start, 0);
        lock(&RANGES).insert(start, Range { pages, mappings: BTreeMap::new() });
        result.set(memory::note(start, bytes, Kind::Reserved).into())
    }

    fn cuMemAddressFree(address: DeviceAddress, bytes: usize) {
        with_range(address.0, bytes, |range, _| {
            Error::INVALID_VALUE.unless(bytes == range.pages.size() && range.mappings.is_empty())
        })?;
        memory::find(address.0).map(memory::release).ok_or(Error::INVALID_VALUE)
    }

    fn cuMemCreate(
        result: Out<PhysicalHandle>, bytes: usize, properties: In<PhysicalProperties>, ..
    ) {
        // No memory is compressed, and a program can ask whether its own is.
        let properties = PhysicalProperties { compression: 0, ..properties.get()? };
        check_properties(properties).and_then(|()| check_granules(&[bytes]))?;
        Error::INVALID_VALUE.unless(bytes > 0)?;
        Error::OUT_OF_MEMORY.unless(bytes <= memory::free_bytes())?;
        // SAFETY: the name ends in a NUL, and a new descriptor has no other owner.
        let file = unsafe {
            let descriptor = libc::memfd_create(c"grace-rs".as_ptr(), libc::MFD_CLOEXEC);
            Error::OUT_OF_MEMORY.unless(descriptor >= 0)?;
            File::from_raw_fd(descriptor)
        };
        file.set_len(bytes as u64).or(Err(Error::OUT_OF_MEMORY))?;
        result.set(PHYSICAL.add(Physical { file, bytes, properties }))
    }

    /// The memory lasts while it is mapped.
    fn cuMemRelease(memory: PhysicalHandle) {
        PHYSICAL.remove(memory).map(drop).or(Err(Error::INVALID_VALUE))
    }

    fn cuMemRetainAllocationHandle(result: Out<PhysicalHandle>, address: HostAddress) {
        let physical = with_mapping(address.0 as u64, |mapping| mapping.physical.clone())?;
        let handle = super::table::new_handle();
        PHYSICAL.insert(handle, physical);
        result.set(handle)
    }

    fn cuMemGetAllocationPropertiesFromHandle(
        properties: Out<PhysicalProperties>, memory: PhysicalHandle,
    ) {
        properties.set(PHYSICAL.get(memory).or(Err(Error::INVALID_VALUE))?.properties)
    }

    fn cuMemMap(address: DeviceAddress, bytes: usize, skip: usize, memory: PhysicalHandle, ..) {
        let physical = PHYSICAL.get(memory).or(Err(Error::INVALID_VALUE))?;
        check_granules(&[address.0 as usize, bytes, skip])?;
        Error::INVALID_VALUE.unless(bytes > 0 && skip.saturating_add(bytes) <= physical.bytes)?;
        let used = with_range(address.0, bytes, |range, offset| {
            Error::INVALID_VALUE.unless(range.overlapping(offset, offset + bytes).is_none())?;
            range.replace(offset, bytes, Some((&physical.file, skip)))?;
            range.mappings.insert(offset, Mapping { bytes, physical, access: access_flag::NONE });
            Ok(range.mappings.last_key_value().map_or(0, |(offset, last)| offset + last.bytes))
        })?;
        GPU.memory().set_used(address.0, used);
        Ok(())
    }

    fn cuMemUnmap(address: DeviceAddress, bytes: usize) {
        initialised()?;
        queue::finish();
        crate::order::host_waited_for(queue::Lane::All);
        with_range(address.0, bytes, |range, offset| {
            for mapping in range.covering(offset, bytes)? {
                range.mappings.remove(&mapping);
            }
            range.replace(offset, bytes, None)
        })
    }

    unsafe fn cuMemSetAccess(
        address: DeviceAddress, bytes: usize, grants: InArray<AccessGrant>, count: usize,
    ) {
        // SAFETY: the count is the array's.
        let access = device_access(unsafe { grants.items(count) }?)?;
        with_range(address.0, bytes, |range, offset| {
            for offset in range.covering(offset, bytes)? {
                let entry = range.mappings.entry(offset);
                entry.and_modify(|mapping| mapping.access = access.unwrap_or(mapping.access));
            }
            Ok(())
        })
    }

    fn cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: DeviceAddress) {
        let access = with_mapping(address.0, |mapping| mapping.access)?;
        flags.set(if is_device(location.get()?)? { access } else { access_flag::NONE } as u64)
    }
}
