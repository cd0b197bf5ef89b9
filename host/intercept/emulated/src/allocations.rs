//! What the program has allocated, and where it did so.

use std::collections::BTreeMap;
use std::sync::Mutex;

use grace_cuda::threads::lock;
use grace_emulate::{Region, region_of};
use grace_engine::Allocated;
use grace_hooks::origin::CallSite;
use grace_report::MemoryKind;
use grace_stand_in_api::{Allocation, AllocationKind};

#[derive(Clone)]
struct Record {
    bytes: u64,
    memory: MemoryKind,
    variable: Option<String>,
    site: CallSite,
    /// If so, it is kept only to name a late access, until its addresses are used again.
    is_freed: bool,
}

/// By the address at which kernels see them.
static RECORDS: Mutex<BTreeMap<u64, Record>> = Mutex::new(BTreeMap::new());

/// Notes an allocation that this thread has just made.
pub fn note(allocation: Allocation, variable: Option<&str>) {
    let record = Record {
        bytes: allocation.size as u64,
        memory: match allocation.kind {
            AllocationKind::Device | AllocationKind::Reserved => MemoryKind::Device,
            AllocationKind::Managed => MemoryKind::Managed,
            AllocationKind::Pinned { .. } | AllocationKind::Registered(_) => MemoryKind::Pinned,
        },
        variable: variable.map(Into::into),
        site: CallSite::of_allocation(),
        is_freed: false,
    };
    let mut records = lock(&RECORDS);
    // Registered memory may have started a few bytes into the same word.
    let span = allocation.seen_at() & !7..allocation.seen_span().end;
    (records.extract_if(span, |_, old| old.is_freed)).for_each(drop);
    records.insert(allocation.seen_at(), record);
}

pub fn forget(allocation: Allocation) {
    if let Some(record) = lock(&RECORDS).get_mut(&allocation.seen_at()) {
        record.is_freed = true;
    }
}

/// The allocation that holds `address`, or else the nearest in its part of the address space.
fn nearest(records: &BTreeMap<u64, Record>, address: u64) -> Option<(&u64, &Record)> {
    let Region::Allocation(region) = region_of(address) else {
        return None;
    };
    let below = records.range(region.start..=address).next_back();
    let above = records.range(address..region.end).next();
    let distance = |&(&start, record): &(&u64, &Record)| match address < start {
        // As in the emulator, an index is taken to be too high rather than too low.
        true => (start - address) * 8,
        false => address.saturating_sub(start + record.bytes),
    };
    below.into_iter().chain(above).min_by_key(distance)
}

/// The addresses and the kind of that allocation, unless it has been freed.
pub fn extent(address: u64) -> Option<(std::ops::Range<u64>, MemoryKind)> {
    let records = lock(&RECORDS);
    let found = nearest(&records, address).filter(|(_, record)| !record.is_freed);
    found.map(|(&start, it)| (start..start + it.bytes, it.memory))
}

/// What a report says of it.
pub fn find(address: u64) -> Option<Allocated> {
    let records = lock(&RECORDS);
    let (&start, record) = nearest(&records, address)?;
    Some(Allocated {
        start,
        memory: record.memory,
        variable: record.variable.clone(),
        allocation: grace_report::Allocation {
            bytes: record.bytes,
            offset: 0,
            is_cached: record.site.is_in_caching_allocator(),
            host_stack: match record.site.is_in_caching_allocator() {
                true => Vec::new(),
                false => record.site.frames(),
            },
        },
    })
}
