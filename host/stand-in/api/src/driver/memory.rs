//! Device memory, and host memory that kernels can reach.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use grace_cuda::abi::*;
use grace_cuda::constants::{access_flag, host_alloc, memory_type, pointer_attribute};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};
use grace_emulate::Memory;
use grace_process::pages::{PAGE, Pages};

use super::card::GPU;
use super::context::{current, ready};
use super::graph::GraphMemory;
use super::layout::{self, Layout};
use super::queue::{self, Lane, Work};
use super::{advice, mapping, pool};
use crate::embedder::{embedder, enter};
use crate::order;

const PITCH: usize = 512;

/// What kind of memory an allocation is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The card's own.
    Device,
    /// In the arena, where the host and the device use the same addresses.
    Managed,
    /// Likewise. Only if it is mapped does the driver tell its address on the device.
    Pinned {
        /// Whether it is.
        is_mapped: bool,
    },
    /// The program's own memory, which the device sees at this other address.
    Registered(u64),
    /// A range of addresses that memory can be mapped into.
    Reserved,
}

/// Memory that the program has allocated or registered.
#[derive(Clone, Copy)]
pub struct Allocation {
    /// The address that the program holds.
    pub start: u64,
    /// Its bytes.
    pub size: usize,
    /// What it is.
    pub kind: Kind,
}

impl Allocation {
    /// The addresses at which kernels see it.
    pub fn seen_extent(self) -> Range<u64> {
        self.seen_at()..self.seen_at() + self.size as u64
    }

    /// The same, with the gap that follows it.
    pub fn seen_span(self) -> Range<u64> {
        self.seen_at()..self.seen_at() + layout::span_of(self.size)
    }

    /// The address at which kernels see its first byte.
    pub fn seen_at(self) -> u64 {
        match self.kind {
            Kind::Registered(mapped) => mapped + self.start % 8,
            Kind::Device | Kind::Managed | Kind::Pinned { .. } | Kind::Reserved => self.start,
        }
    }
}

/// Host memory that is mapped at the address at which the emulator shows it.
static ARENA: LazyLock<Option<Arc<Pages>>> = LazyLock::new(|| {
    // The first buffer of every address space has the same address.
    let address = Memory::new().allocate(0).ok()?;
    let sizes = || (20..=capacity().ilog2()).rev().map(|bits| 1 << bits);
    let twice = |_| sizes().find_map(|size| Pages::twice(size, address as usize).ok());
    let [arena, for_card] = match order::watcher().and_then(twice) {
        Some(both) => both.map(Arc::new),
        None => {
            let once = |size| Pages::new(size, Some(address as usize)).ok();
            let arena = Arc::new(sizes().find_map(once)?);
            [arena.clone(), arena]
        }
    };
    if !Arc::ptr_eq(&arena, &for_card) {
        GUARDABLE.get_or_init(|| address..address + arena.size() as u64);
    }
    (GPU.memory_mut().map_in_parts(for_card) == Ok(address)).then_some(arena)
});

static LAYOUT: Mutex<Layout> = Mutex::new(Layout::EMPTY);

/// The arena's addresses, if the card reaches it through a mapping of its own.
static GUARDABLE: OnceLock<Range<u64>> = OnceLock::new();

/// The addresses of managed and pinned memory, if protecting their pages stops only the program.
pub fn guardable_addresses() -> Range<u64> {
    GUARDABLE.get().cloned().unwrap_or_default()
}

/// Whether any of those are allocated.
pub fn has_guardable() -> bool {
    lock(&ALLOCATIONS)
        .range(guardable_addresses())
        .next()
        .is_some()
}

pub fn has_managed() -> bool {
    let allocations = lock(&ALLOCATIONS);
    (allocations.range(guardable_addresses())).any(|(_, it)| it.kind == Kind::Managed)
}

/// By the address that the program holds.
static ALLOCATIONS: Mutex<BTreeMap<u64, Allocation>> = Mutex::new(BTreeMap::new());

/// The flags that pinned memory was allocated with, by its address.
static HOST_FLAGS: Mutex<BTreeMap<u64, c_uint>> = Mutex::new(BTreeMap::new());

/// Maps the arena, which must come before any other buffer.
pub fn initialise() {
    LazyLock::force(&ARENA);
}

fn capacity() -> usize {
    GPU.card().memory_bytes as usize
}

/// The allocation that holds `address`.
pub fn find(address: u64) -> Option<Allocation> {
    let (_, &allocation) = lock(&ALLOCATIONS).range(..=address).next_back()?;
    (address - allocation.start < allocation.size as u64).then_some(allocation)
}

/// The start and the size of that allocation.
pub fn allocation_at(address: u64) -> Option<(u64, usize)> {
    find(address).map(|allocation| (allocation.start, allocation.size))
}

/// Whether an allocation holds it that only the card can reach.
pub fn is_own_memory(address: u64) -> bool {
    find(address).is_some_and(|allocation| matches!(allocation.kind, Kind::Device | Kind::Reserved))
}

pub fn free_bytes() -> usize {
    let allocations = lock(&ALLOCATIONS);
    let on_device = allocations
        .values()
        .filter(|allocation| allocation.kind == Kind::Device);
    capacity().saturating_sub(on_device.map(|allocation| allocation.size).sum())
}

pub fn note(start: u64, size: usize, kind: Kind) -> u64 {
    let allocation = Allocation { start, size, kind };
    lock(&ALLOCATIONS).insert(start, allocation);
    embedder().allocated(allocation, None);
    start
}

/// The caller must not hold the card's memory.
pub fn allocate_in_arena(size: usize, kind: Kind) -> Status<u64> {
    Error::INVALID_VALUE.unless(size > 0)?;
    let arena = ARENA
        .as_ref()
        .filter(|arena| size <= arena.size())
        .ok_or(Error::OUT_OF_MEMORY)?;
    let addresses = arena.address() as u64..(arena.address() + arena.size()) as u64;
    let span = (lock(&LAYOUT).take(&addresses, size)).ok_or(Error::OUT_OF_MEMORY)?;
    GPU.memory().add_part(span.clone(), size);
    Ok(note(span.start, size, kind))
}

pub fn is_in_arena(address: u64) -> bool {
    (ARENA.iter()).any(|arena| (address as usize).wrapping_sub(arena.address()) < arena.size())
}

/// Tells `memory` how far the arena is in use, which is all that a scratch copy of it needs.
pub fn measure_arena(memory: &Memory) {
    let Some(arena) = &*ARENA else {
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

/// Frees an allocation. Its address becomes free last, since another thread may then be given it.
pub fn release(allocation: Allocation) {
    let Allocation { start, size, kind } = allocation;
    order::watcher().inspect(|watcher| watcher.forget(allocation.seen_extent()));
    embedder().freed(allocation);
    let buffer = match kind {
        Kind::Device | Kind::Reserved => Some(start),
        Kind::Registered(address) => Some(address),
        Kind::Managed | Kind::Pinned { .. } => {
            let advice = GUARDABLE
                .get()
                .map_or(libc::MADV_DONTNEED, |_| libc::MADV_REMOVE);
            // SAFETY: the pages are the arena's, and are this allocation's alone.
            unsafe { libc::madvise(start as _, size, advice) };
            GPU.memory().free_part(start);
            None
        }
    };
    pool::forget(start);
    GraphMemory::forget(start);
    mapping::forget(start);
    advice::forget(start, size);
    lock(&HOST_FLAGS).remove(&start);
    lock(&ALLOCATIONS).remove(&start);
    match buffer {
        // It fails only if another thread has freed it meanwhile.
        Some(buffer) => _ = GPU.memory_mut().free(buffer),
        None => lock(&LAYOUT).free(start),
    }
}

fn free(start: u64, is_right: impl Fn(Kind) -> bool) -> Status {
    current()?;
    free_after(None, start, is_right)
}

/// Frees the allocation at `start` if it is of the right kind: in the order of a stream, or else
/// after all work.
pub fn free_after(lane: Option<Lane>, start: u64, is_right: impl Fn(Kind) -> bool) -> Status {
    if start == 0 {
        return queue::health();
    }
    let found = || find(start).filter(|it| it.start == start && is_right(it.kind));
    let result = match lane.zip(found()) {
        Some((lane, allocation)) => {
            queue::do_now(lane.into(), Work::Free(allocation.seen_extent()))
        }
        None if lane.is_some() => queue::health(),
        None => queue::synchronize(),
    };
    if let Ok(memory) = GraphMemory::at(start.into()) {
        return memory.free_outside().and(result);
    }
    release(found().ok_or(Error::INVALID_VALUE)?);
    result
}

pub fn allocations() -> Vec<Allocation> {
    lock(&ALLOCATIONS).values().copied().collect()
}

fn allocate_pinned(result: Out<'_, HostAddress>, size: usize, flags: c_uint) -> Status {
    const GARBAGE: u8 = 0xde;
    ready()?;
    // With unified addressing all pinned memory is mapped, whatever was asked for.
    let is_mapped = flags & host_alloc::DEVICEMAP != 0 || !embedder().is_strict();
    let start = HostAddress(allocate_in_arena(size, Kind::Pinned { is_mapped })? as usize);
    if GPU.is_hostile() {
        // SAFETY: these bytes of the arena were just allocated, and nothing else has their address.
        unsafe { start.pointer::<u8>().write_bytes(GARBAGE, size) };
    }
    lock(&HOST_FLAGS).insert(start.0 as u64, flags);
    result.set(start)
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
pub fn device_address(address: u64) -> Option<u64> {
    let allocation = find(address)?;
    match allocation.kind {
        Kind::Device | Kind::Managed | Kind::Reserved => Some(address),
        Kind::Pinned { is_mapped } => is_mapped.then_some(address),
        Kind::Registered(mapped) => Some(mapped + address - (allocation.start & !7)),
    }
}

/// A `CUpointer_attribute`, and its size.
fn attribute(which: c_int, address: u64) -> Status<(u64, usize)> {
    use pointer_attribute::*;
    let Allocation { start, size, kind } = find(address).ok_or(Error::INVALID_VALUE)?;
    Ok(match which {
        CONTEXT => (current()?.0 as u64, 8),
        MEMORY_TYPE if matches!(kind, Kind::Device | Kind::Managed | Kind::Reserved) => {
            (memory_type::DEVICE as u64, 4)
        }
        MEMORY_TYPE => (memory_type::HOST as u64, 4),
        DEVICE_POINTER => (device_address(address).unwrap_or(0), 8),
        HOST_POINTER if !matches!(kind, Kind::Device | Kind::Reserved) => (address, 8),
        BUFFER_ID | RANGE_START_ADDR => (start, 8),
        IS_MANAGED => ((kind == Kind::Managed).into(), 4),
        DEVICE_ORDINAL => (0, 4),
        RANGE_SIZE => (size as u64, 8),
        MAPPED | SYNC_MEMOPS => (1, 1),
        ACCESS_FLAGS => (access_flag::READWRITE as u64, 4),
        MEMPOOL_HANDLE => (pool::owner(start).0 as u64, 8),
        _ => return Err(Error::INVALID_VALUE),
    })
}

export! { "driver", enter;
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        ready()?;
        free.offer(free_bytes());
        total.offer(capacity());
        Ok(())
    }

    fn cuMemAlloc_v2(address: Out<DeviceAddress>, size: usize) {
        ready()?;
        Error::INVALID_VALUE.unless(size > 0 && !address.is_null())?;
        Error::OUT_OF_MEMORY.unless(size < 1 << 20 || size <= free_bytes())?;
        let start = GPU.allocate(size).or(Err(Error::OUT_OF_MEMORY))?;
        address.set(note(start, size, Kind::Device).into())
    }

    fn cuMemAllocPitch_v2(
        address: Out<DeviceAddress>, pitch: Out<usize>, width: usize, height: usize, ..
    ) {
        let padded = width.checked_next_multiple_of(PITCH).ok_or(Error::OUT_OF_MEMORY)?;
        pitch.set(padded)?;
        Error::INVALID_VALUE.unless(!address.is_null())?;
        let start = fetch(|start| cuMemAlloc_v2(start, padded.saturating_mul(height)))?;
        GPU.memory_mut().set_rows(start.0, width, padded);
        address.set(start)
    }

    fn cuMemAllocManaged(address: Out<DeviceAddress>, size: usize, ..) {
        ready().and_then(|()| address.set(allocate_in_arena(size, Kind::Managed)?.into()))
    }

    fn cuMemAllocHost_v2(host: Out<HostAddress>, size: usize) {
        allocate_pinned(host, size, 0)
    }

    fn cuMemHostAlloc(host: Out<HostAddress>, size: usize, flags: c_uint) {
        allocate_pinned(host, size, flags)
    }

    fn cuMemHostGetFlags(result: Out<c_uint>, host: HostAddress) {
        let allocation = find(host.0 as u64).ok_or(Error::INVALID_VALUE)?;
        let is_pinned = matches!(allocation.kind, Kind::Pinned { .. } | Kind::Registered(_));
        Error::INVALID_VALUE.unless(is_pinned)?;
        result.set(lock(&HOST_FLAGS).get(&allocation.start).copied().unwrap_or(0))
    }

    fn cuMemFree_v2(address: DeviceAddress) {
        free(address.0, |kind| matches!(kind, Kind::Device | Kind::Managed))
    }

    fn cuMemFreeHost(host: HostAddress) {
        free(host.0 as u64, |kind| matches!(kind, Kind::Pinned { .. }))
    }

    unsafe fn cuMemHostRegister_v2(host: HostAddress, size: usize, ..) {
        ready()?;
        Error::INVALID_VALUE.unless(!host.is_null() && (1..=capacity()).contains(&size))?;
        Error::HOST_MEMORY_ALREADY_REGISTERED.unless(find(host.0 as u64).is_none())?;
        let (start, words) = (host.0 & !7, (host.0 % 8 + size).div_ceil(8));
        let mapped = GPU.memory_mut().map(Arc::new(Borrowed { start, words }));
        note(host.0 as u64, size, Kind::Registered(mapped));
        Ok(())
    }

    fn cuMemHostUnregister(host: HostAddress) {
        find(host.0 as u64).ok_or(Error::HOST_MEMORY_NOT_REGISTERED)?;
        free(host.0 as u64, |kind| matches!(kind, Kind::Registered(_)))
    }

    fn cuMemHostGetDevicePointer_v2(result: Out<DeviceAddress>, host: HostAddress, flags: c_uint) {
        ready()?;
        let address = device_address(host.0 as u64).filter(|_| flags == 0);
        result.set(address.ok_or(Error::INVALID_VALUE)?.into())
    }

    fn cuMemGetAddressRange_v2(
        start: Out<DeviceAddress>, size: Out<usize>, address: DeviceAddress,
    ) {
        let allocation = find(address.0).ok_or(Error::NOT_FOUND)?;
        start.offer(allocation.start.into());
        size.offer(allocation.size);
        Ok(())
    }

    unsafe fn cuPointerGetAttribute(value: OutArray<u8>, which: c_int, address: DeviceAddress) {
        let (bits, size) = attribute(which, address.0)?;
        // SAFETY: there is room for a value of the attribute's type.
        unsafe { value.set_all(&bits.to_le_bytes()[..size]) }
    }

    /// What is not known is left as it is.
    unsafe fn cuPointerGetAttributes(
        count: c_uint, attributes: InArray<c_int>, values: InArray<OutArray<u8>>,
        address: DeviceAddress,
    ) {
        // SAFETY: the count is that of both arrays, and each value has room for its attribute.
        unsafe {
            let count = count as usize;
            for (&which, &value) in attributes.items(count)?.iter().zip(values.items(count)?) {
                let _ = cuPointerGetAttribute(value, which, address);
            }
        }
        Ok(())
    }

    /// The one attribute that can be set makes copies synchronous, which they already are.
    fn cuPointerSetAttribute(_value: InArray<u8>, which: c_int, address: DeviceAddress) {
        let is_known = which == pointer_attribute::SYNC_MEMOPS && find(address.0).is_some();
        Error::INVALID_VALUE.unless(is_known)
    }
}
