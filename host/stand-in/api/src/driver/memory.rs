//! Device memory, and host memory that kernels can reach.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use grace_emulate::Memory;

use super::card::MEMORY_BYTES;
use super::context::{current, ready};
use super::{queue, stream};
use crate::abi::{Address, Handle};
use crate::embedder::{embedder, enter};
use crate::error::{Error, Status};
use crate::pages::{PAGE, Pages};
use crate::pointer::{In, Out};
use crate::threads::lock;

const PITCH: usize = 512;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    /// In the arena, where the host and the device use the same addresses.
    Managed,
    Pinned,
    /// The program's own memory, which the device sees at this other address.
    Registered(Address),
}

#[derive(Clone, Copy)]
pub struct Allocation {
    pub start: Address,
    pub size: usize,
    pub kind: Kind,
}

struct Card {
    memory: RwLock<Memory>,
    /// Host memory that is mapped at the address at which the emulator shows it.
    arena: Option<Arc<Pages>>,
}

static CARD: LazyLock<Card> = LazyLock::new(|| {
    // The first buffer of every address space has the same address.
    let place = Memory::new()
        .allocate(0)
        .ok()
        .map(|address| address as usize);
    let sizes = (20..=MEMORY_BYTES.ilog2()).rev().map(|bits| 1 << bits);
    let arena = sizes
        .filter_map(|size| Pages::new(size, Some(place?)).ok())
        .next()
        .map(Arc::new);
    let mut memory = Memory::new();
    let arena = arena.filter(|arena| memory.map(arena.clone()) == arena.address() as u64);
    Card {
        memory: memory.into(),
        arena,
    }
});

/// By the address that the program holds.
static ALLOCATIONS: Mutex<BTreeMap<Address, Allocation>> = Mutex::new(BTreeMap::new());

pub fn shared() -> RwLockReadGuard<'static, Memory> {
    CARD.memory.read().unwrap_or_else(PoisonError::into_inner)
}

/// This waits for the kernel that is running.
pub fn exclusive() -> RwLockWriteGuard<'static, Memory> {
    CARD.memory.write().unwrap_or_else(PoisonError::into_inner)
}

/// The allocation that holds `address`.
pub fn find(address: Address) -> Option<Allocation> {
    let (_, &allocation) = lock(&ALLOCATIONS).range(..=address).next_back()?;
    (address - allocation.start < allocation.size as u64).then_some(allocation)
}

fn free_bytes() -> usize {
    let allocations = lock(&ALLOCATIONS);
    let on_device = allocations
        .values()
        .filter(|allocation| allocation.kind == Kind::Device);
    MEMORY_BYTES.saturating_sub(on_device.map(|allocation| allocation.size).sum())
}

fn note(start: Address, size: usize, kind: Kind) -> Address {
    lock(&ALLOCATIONS).insert(start, Allocation { start, size, kind });
    start
}

/// Takes the first gap in the arena that is large enough.
pub fn allocate_in_arena(size: usize, kind: Kind) -> Status<Address> {
    Error::INVALID_VALUE.unless(size > 0)?;
    let arena = CARD
        .arena
        .as_ref()
        .filter(|arena| size <= arena.size())
        .ok_or(Error::OUT_OF_MEMORY)?;
    let (mut start, end) = (
        arena.address() as u64,
        (arena.address() + arena.size()) as u64,
    );
    let mut allocations = lock(&ALLOCATIONS);
    for (_, next) in allocations.range(start..end) {
        if start + size as u64 <= next.start {
            break;
        }
        start = next.start + next.size.next_multiple_of(PAGE) as u64;
    }
    Error::OUT_OF_MEMORY.unless(start + size as u64 <= end)?;
    allocations.insert(start, Allocation { start, size, kind });
    Ok(start)
}

/// Tells `memory` how far the arena is in use, which is all that a scratch copy of it needs.
pub fn measure_arena(memory: &Memory) {
    let Some(arena) = &CARD.arena else {
        return;
    };
    let start = arena.address() as u64;
    let allocations = lock(&ALLOCATIONS);
    let last = allocations
        .range(start..start + arena.size() as u64)
        .next_back();
    let used = last.map_or(0, |(_, last)| (last.start - start) as usize + last.size);
    memory.set_used(start, used.next_multiple_of(PAGE));
}

fn release(allocation: Allocation) {
    let Allocation { start, size, kind } = allocation;
    match kind {
        Kind::Device => _ = exclusive().free(start),
        Kind::Registered(address) => _ = exclusive().free(address),
        Kind::Managed | Kind::Pinned => {
            // SAFETY: the pages are the arena's, and are this allocation's alone.
            _ = unsafe { libc::madvise(start as _, size, libc::MADV_DONTNEED) }
        }
    }
    lock(&ALLOCATIONS).remove(&start);
}

fn free(start: Address, is_right: impl Fn(Kind) -> bool) -> Status {
    current()?;
    if start == 0 {
        return queue::health();
    }
    let result = queue::wait();
    release(
        find(start)
            .filter(|a| a.start == start && is_right(a.kind))
            .ok_or(Error::INVALID_VALUE)?,
    );
    result
}

pub fn free_all() {
    let all: Vec<_> = lock(&ALLOCATIONS).values().copied().collect();
    all.into_iter().for_each(release);
}

/// Memory that the program has registered.
struct Borrowed {
    start: usize,
    words: usize,
}

impl AsRef<[AtomicU64]> for Borrowed {
    fn as_ref(&self) -> &[AtomicU64] {
        // SAFETY: the program keeps the memory until it unregisters it. Rounding to whole words
        // stays within its pages.
        unsafe { std::slice::from_raw_parts(self.start as _, self.words) }
    }
}

/// The address at which kernels see what the program has at `address`.
pub fn device_address(address: Address) -> Option<Address> {
    find(address).map(|allocation| match allocation.kind {
        Kind::Registered(mapped) => mapped + address - (allocation.start & !7),
        _ => address,
    })
}

/// A `CUpointer_attribute`, and its size.
fn pointer_attribute(which: c_int, address: Address) -> Status<(u64, usize)> {
    let Allocation { start, size, kind } = find(address).ok_or(Error::INVALID_VALUE)?;
    Ok(match which {
        1 => (current()? as u64, 8),
        2 => (
            1 + u64::from(matches!(kind, Kind::Device | Kind::Managed)),
            4,
        ),
        3 => (device_address(address).unwrap_or(0), 8),
        4 if kind != Kind::Device => (address, 8),
        7 | 11 => (start, 8),
        8 => ((kind == Kind::Managed).into(), 4),
        9 => (0, 4),
        12 => (size as u64, 8),
        _ => return Err(Error::INVALID_VALUE),
    })
}

export! { "driver", enter;
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        ready()?;
        free.offer(free_bytes());
        total.offer(MEMORY_BYTES);
        Ok(())
    }

    fn cuMemAlloc_v2(address: Out<Address>, size: usize) {
        ready()?;
        Error::INVALID_VALUE.unless(size > 0 && !address.is_null())?;
        Error::OUT_OF_MEMORY.unless(size < 1 << 20 || size <= free_bytes())?;
        let start = match embedder().hostile() {
            Some(_) => exclusive().allocate_poisoned(size),
            None => exclusive().allocate(size),
        };
        address.set(note(
            start.or(Err(Error::OUT_OF_MEMORY))?,
            size,
            Kind::Device,
        ))
    }

    fn cuMemAllocAsync(address: Out<Address>, size: usize, stream: Handle) {
        stream::refuse_capture(stream, "cuMemAllocAsync")?;
        if size == 0 {
            address.set(0)
        } else {
            cuMemAlloc_v2(address, size)
        }
    }

    fn cuMemAllocPitch_v2(address: Out<Address>, pitch: Out<usize>, width: usize, height: usize) {
        let padded = width
            .checked_next_multiple_of(PITCH)
            .ok_or(Error::OUT_OF_MEMORY)?;
        pitch
            .set(padded)
            .and_then(|()| cuMemAlloc_v2(address, padded.saturating_mul(height)))
    }

    fn cuMemAllocManaged(address: Out<Address>, size: usize) {
        ready().and_then(|()| address.set(allocate_in_arena(size, Kind::Managed)?))
    }

    fn cuMemHostAlloc | cuMemAllocHost_v2(address: Out<Address>, size: usize) {
        ready().and_then(|()| address.set(allocate_in_arena(size, Kind::Pinned)?))
    }

    fn cuMemFree_v2(address: Address) {
        free(address, |kind| matches!(kind, Kind::Device | Kind::Managed))
    }

    fn cuMemFreeAsync(address: Address, stream: Handle) {
        stream::refuse_capture(stream, "cuMemFreeAsync").and_then(|()| cuMemFree_v2(address))
    }

    fn cuMemFreeHost(address: Address) {
        free(address, |kind| kind == Kind::Pinned)
    }

    fn cuMemHostRegister_v2(start: Address, size: usize) {
        ready()?;
        Error::INVALID_VALUE.unless(start != 0 && (1..=MEMORY_BYTES).contains(&size))?;
        Error::HOST_MEMORY_ALREADY_REGISTERED.unless(find(start).is_none())?;
        let words = (start as usize % 8 + size).div_ceil(8);
        let mapped = exclusive().map(Arc::new(Borrowed {
            start: start as usize & !7,
            words,
        }));
        note(start, size, Kind::Registered(mapped));
        Ok(())
    }

    fn cuMemHostUnregister(address: Address) {
        find(address).ok_or(Error::HOST_MEMORY_NOT_REGISTERED)?;
        free(address, |kind| matches!(kind, Kind::Registered(_)))
    }

    fn cuMemHostGetDevicePointer_v2(result: Out<Address>, host: Address) {
        ready().and_then(|()| result.set(device_address(host).ok_or(Error::INVALID_VALUE)?))
    }

    fn cuMemGetAddressRange_v2(start: Out<Address>, size: Out<usize>, address: Address) {
        let allocation = find(address).ok_or(Error::NOT_FOUND)?;
        start.offer(allocation.start);
        size.offer(allocation.size);
        Ok(())
    }

    fn cuPointerGetAttribute(value: Out<u8>, which: c_int, address: Address) {
        let (bits, size) = pointer_attribute(which, address)?;
        // SAFETY: there is room for a value of the attribute's type.
        unsafe { value.set_all(&bits.to_le_bytes()[..size]) }
    }

    /// What is not known is left as it is.
    fn cuPointerGetAttributes(
        count: c_uint,
        attributes: In<c_int>,
        values: In<Out<u8>>,
        address: Address,
    ) {
        // SAFETY: the count is that of both arrays.
        let (attributes, values) = unsafe {
            (
                attributes.items(count as usize)?,
                values.items(count as usize)?,
            )
        };
        for (&which, &value) in attributes.iter().zip(values) {
            let _ = cuPointerGetAttribute(value, which, address);
        }
        Ok(())
    }

    /// These say where managed memory should be, which changes no result.
    fn cuMemPrefetchAsync
    | cuMemPrefetchAsync_v2
    | cuMemAdvise
    | cuMemAdvise_v2
    | cuStreamAttachMemAsync()
     {
        ready()
    }
}
