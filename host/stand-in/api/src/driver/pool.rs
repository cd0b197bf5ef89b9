//! Pools, and allocations in the order of a stream.
//!
//! A pool only keeps accounts. Each allocation is a buffer of its own, so an overrun still faults.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::pool_attribute::*;
use grace_cuda::constants::{access_flag, allocation_type, location_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};

use super::card::check_device;
use super::context::ready;
use super::graph::GraphMemory;
use super::memory::{self, Kind};
use super::step::Step;
use super::table::new_handle;
use super::{queue, stream};
use crate::embedder::enter;
use crate::order;

/// Bytes in use and bytes held for reuse, with the most that each has been.
#[derive(Clone, Copy)]
pub struct Accounts {
    pub used: u64,
    pub most_used: u64,
    pub reserved: u64,
    pub most_reserved: u64,
}

impl Accounts {
    pub const EMPTY: Self = Self {
        used: 0,
        most_used: 0,
        reserved: 0,
        most_reserved: 0,
    };

    pub fn take(&mut self, bytes: usize) {
        self.used += bytes as u64;
        self.most_used = self.most_used.max(self.used);
        self.reserved = self.reserved.max(self.used);
        self.most_reserved = self.most_reserved.max(self.reserved);
    }

    pub fn trim_to(&mut self, bytes: u64) {
        self.reserved = self.reserved.min(bytes).max(self.used);
    }
}

/// What a pool allocates.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Device,
    Host,
    Managed,
}

impl Place {
    fn of(location: Location, kind: c_int) -> Status<Self> {
        let is_on_device = is_device(location);
        match kind {
            allocation_type::PINNED if is_on_device? => Ok(Self::Device),
            allocation_type::PINNED => Ok(Self::Host),
            allocation_type::MANAGED => Ok(Self::Managed),
            _ => Err(Error::INVALID_VALUE),
        }
    }
}

struct Pool {
    place: Place,
    /// Zero if there is no limit.
    max_bytes: usize,
    accounts: Accounts,
    release_threshold: u64,
    /// The three attributes that say when memory may be reused.
    reuse: [c_int; 3],
    /// How the device may use its memory.
    access: c_int,
}

struct Pools {
    pools: BTreeMap<PoolHandle, Pool>,
    defaults: BTreeMap<Place, PoolHandle>,
    /// Those that the program has put in the defaults' place.
    chosen: BTreeMap<Place, PoolHandle>,
    /// The pool and the size of each allocation, by its address.
    owners: BTreeMap<u64, (PoolHandle, usize)>,
}

static POOLS: Mutex<Pools> = Mutex::new(Pools {
    pools: BTreeMap::new(),
    defaults: BTreeMap::new(),
    chosen: BTreeMap::new(),
    owners: BTreeMap::new(),
});

impl Pools {
    fn create(&mut self, place: Place, max_bytes: usize) -> PoolHandle {
        let pool = Pool {
            place,
            max_bytes,
            accounts: Accounts::EMPTY,
            release_threshold: 0,
            reuse: [1; 3],
            access: match place {
                Place::Host => access_flag::NONE,
                Place::Device | Place::Managed => access_flag::READWRITE,
            },
        };
        let handle = new_handle();
        self.pools.insert(handle, pool);
        handle
    }

    fn default(&mut self, place: Place) -> PoolHandle {
        let known = self.defaults.get(&place).copied();
        let handle = known.unwrap_or_else(|| self.create(place, 0));
        self.defaults.insert(place, handle);
        handle
    }

    fn current(&mut self, place: Place) -> PoolHandle {
        let chosen = self.chosen.get(&place).copied();
        chosen.unwrap_or_else(|| self.default(place))
    }

    fn choose(&mut self, place: Place, handle: PoolHandle) -> Status {
        Error::INVALID_VALUE.unless(self.get(handle)?.place == place)?;
        self.chosen.insert(place, handle);
        Ok(())
    }

    fn get(&mut self, handle: PoolHandle) -> Status<&mut Pool> {
        self.pools.get_mut(&handle).ok_or(Error::INVALID_VALUE)
    }
}

/// Whether a location is the card, and not the host.
pub fn is_device(Location { kind, id }: Location) -> Status<bool> {
    match kind {
        location_type::DEVICE => check_device(DeviceHandle(id)).map(|()| true),
        location_type::HOST..=location_type::HOST_NUMA_CURRENT => Ok(false),
        _ => Err(Error::INVALID_VALUE),
    }
}

/// The access that these leave the device with, if they name it.
pub fn device_access(grants: &[AccessGrant]) -> Status<Option<c_int>> {
    use access_flag::{NONE, READ, READWRITE};
    grants.iter().try_fold(None, |earlier, grant| {
        Error::INVALID_VALUE.unless(matches!(grant.flags, NONE | READ | READWRITE))?;
        Ok(is_device(grant.location)?
            .then_some(grant.flags)
            .or(earlier))
    })
}

/// The pool of the allocation that starts at `address`, or null.
pub fn owner(address: u64) -> PoolHandle {
    (lock(&POOLS).owners.get(&address)).map_or(PoolHandle::NULL, |owner| owner.0)
}

/// Takes an allocation that is being freed off its pool's accounts, if it has a pool.
pub fn forget(address: u64) {
    let mut pools = lock(&POOLS);
    if let Some((handle, bytes)) = pools.owners.remove(&address)
        && let Ok(pool) = pools.get(handle)
    {
        pool.accounts.used -= bytes as u64;
        pool.accounts.trim_to(pool.release_threshold);
    }
}

/// Reads the value of an attribute that takes `SIZE` bytes.
///
/// # Safety
/// The program must have given a value of that size.
pub unsafe fn read_value<const SIZE: usize>(value: InArray<'_, u8>) -> Status<[u8; SIZE]> {
    // SAFETY: the caller answers for the size.
    Ok(unsafe { value.items(SIZE) }?.as_chunks().0[0])
}

export! { "driver", enter;
    fn cuDeviceGetDefaultMemPool(pool: Out<PoolHandle>, device: DeviceHandle) {
        check_device(device)?;
        pool.set(lock(&POOLS).default(Place::Device))
    }

    fn cuDeviceGetMemPool(pool: Out<PoolHandle>, device: DeviceHandle) {
        check_device(device)?;
        pool.set(lock(&POOLS).current(Place::Device))
    }

    fn cuDeviceSetMemPool(device: DeviceHandle, pool: PoolHandle) {
        check_device(device)?;
        lock(&POOLS).choose(Place::Device, pool)
    }

    fn cuMemGetDefaultMemPool(pool: Out<PoolHandle>, location: In<Location>, kind: c_int) {
        let place = Place::of(location.get()?, kind)?;
        pool.set(lock(&POOLS).default(place))
    }

    fn cuMemGetMemPool(pool: Out<PoolHandle>, location: In<Location>, kind: c_int) {
        let place = Place::of(location.get()?, kind)?;
        pool.set(lock(&POOLS).current(place))
    }

    fn cuMemSetMemPool(location: In<Location>, kind: c_int, pool: PoolHandle) {
        let place = Place::of(location.get()?, kind)?;
        lock(&POOLS).choose(place, pool)
    }

    fn cuMemPoolCreate(pool: Out<PoolHandle>, properties: In<PoolProperties>) {
        let PoolProperties { kind, location, max_bytes, .. } = properties.get()?;
        let place = Place::of(location, kind)?;
        pool.set(lock(&POOLS).create(place, max_bytes))
    }

    /// Its allocations last until they are freed.
    fn cuMemPoolDestroy(pool: PoolHandle) {
        let mut pools = lock(&POOLS);
        Error::INVALID_VALUE.unless(pools.defaults.values().all(|&default| default != pool))?;
        pools.chosen.retain(|_, chosen| *chosen != pool);
        pools.pools.remove(&pool).map(drop).ok_or(Error::INVALID_VALUE)
    }

    fn cuMemPoolTrimTo(pool: PoolHandle, bytes: usize) {
        lock(&POOLS).get(pool).map(|pool| pool.accounts.trim_to(bytes as u64))
    }

    unsafe fn cuMemPoolGetAttribute(pool: PoolHandle, which: c_int, value: OutArray<u8>) {
        let mut pools = lock(&POOLS);
        let pool = pools.get(pool)?;
        let (bits, size) = match which {
            REUSE_FOLLOW_EVENT_DEPENDENCIES..=REUSE_ALLOW_INTERNAL_DEPENDENCIES => {
                (pool.reuse[(which - REUSE_FOLLOW_EVENT_DEPENDENCIES) as usize] as u64, 4)
            }
            RELEASE_THRESHOLD => (pool.release_threshold, 8),
            RESERVED_MEM_CURRENT => (pool.accounts.reserved, 8),
            RESERVED_MEM_HIGH => (pool.accounts.most_reserved, 8),
            USED_MEM_CURRENT => (pool.accounts.used, 8),
            USED_MEM_HIGH => (pool.accounts.most_used, 8),
            _ => return Err(Error::INVALID_VALUE),
        };
        // SAFETY: there is room for a value of the attribute's type.
        unsafe { value.set_all(&bits.to_le_bytes()[..size]) }
    }

    unsafe fn cuMemPoolSetAttribute(pool: PoolHandle, which: c_int, value: InArray<u8>) {
        let mut pools = lock(&POOLS);
        let Pool { accounts, reuse, release_threshold, .. } = pools.get(pool)?;
        // SAFETY: each is called only for an attribute of its size.
        let (narrow, wide) = unsafe {
            (|| read_value(value).map(c_int::from_le_bytes), || read_value(value).map(u64::from_le_bytes))
        };
        match which {
            REUSE_FOLLOW_EVENT_DEPENDENCIES..=REUSE_ALLOW_INTERNAL_DEPENDENCIES => {
                reuse[(which - REUSE_FOLLOW_EVENT_DEPENDENCIES) as usize] = narrow()?;
            }
            RELEASE_THRESHOLD => *release_threshold = wide()?,
            RESERVED_MEM_HIGH if wide()? == 0 => accounts.most_reserved = accounts.reserved,
            USED_MEM_HIGH if wide()? == 0 => accounts.most_used = accounts.used,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    fn cuMemPoolGetAccess(flags: Out<c_int>, pool: PoolHandle, location: In<Location>) {
        let (is_device, mut pools) = (is_device(location.get()?)?, lock(&POOLS));
        let pool = pools.get(pool)?;
        flags.set(match pool.place {
            _ if is_device => pool.access,
            Place::Device => access_flag::NONE,
            Place::Host | Place::Managed => access_flag::READWRITE,
        })
    }

    /// A device cannot lose access to its own pool.
    unsafe fn cuMemPoolSetAccess(pool: PoolHandle, grants: InArray<AccessGrant>, count: usize) {
        // SAFETY: the count is the array's.
        let access = device_access(unsafe { grants.items(count) }?)?;
        let mut pools = lock(&POOLS);
        let pool = pools.get(pool)?;
        let access = access.unwrap_or(pool.access);
        Error::INVALID_DEVICE.unless(pool.place != Place::Device || access == pool.access)?;
        pool.access = access;
        Ok(())
    }

    fn cuMemAllocAsync(address: Out<DeviceAddress>, bytes: usize, stream: StreamHandle) {
        let pool = lock(&POOLS).current(Place::Device);
        cuMemAllocFromPoolAsync(address, bytes, pool, stream)
    }

    fn cuMemAllocFromPoolAsync(
        result: Out<DeviceAddress>, bytes: usize, handle: PoolHandle, stream: StreamHandle,
    ) {
        ready()?;
        let (is_captured, mut pools) = (stream::is_capturing(stream)?, lock(&POOLS));
        let &mut Pool { place, max_bytes, accounts, .. } = pools.get(handle)?;
        drop(pools);
        // This also refuses a null pointer before anything is allocated.
        result.set(DeviceAddress::NULL)?;
        if bytes == 0 {
            return Ok(());
        }
        if is_captured {
            Error::INVALID_VALUE.unless(place == Place::Device)?;
            let memory = GraphMemory::new(bytes)?;
            stream::give(stream, Step::Allocate(Arc::clone(&memory)))?;
            return result.set(memory.address);
        }
        let wanted = bytes.saturating_add(accounts.used as usize);
        Error::OUT_OF_MEMORY.unless(max_bytes == 0 || wanted <= max_bytes)?;
        let address = match place {
            Place::Device => fetch(|address| memory::cuMemAlloc_v2(address, bytes))?.0,
            Place::Host => memory::allocate_in_arena(bytes, Kind::Pinned { is_mapped: true })?,
            Place::Managed => memory::allocate_in_arena(bytes, Kind::Managed)?,
        };
        let mut pools = lock(&POOLS);
        pools.get(handle)?.accounts.take(bytes);
        pools.owners.insert(address, (handle, bytes));
        drop(pools);
        order::note_allocator_call();
        queue::give(stream::lane(stream)?, queue::Work::Allocate(address..address + bytes as u64))?;
        result.set(address.into())
    }

    fn cuMemFreeAsync(address: DeviceAddress, stream: StreamHandle) {
        let is_captured = stream::is_capturing(stream)?;
        if address.is_null() {
            return ready();
        }
        if is_captured {
            return stream::give(stream, Step::Free(GraphMemory::at(address)?));
        }
        let is_pooled = !owner(address.0).is_null();
        let lane = stream::lane(stream)?;
        order::note_allocator_call();
        memory::free_after(Some(lane), address.0, |kind| is_pooled || kind == Kind::Device)
    }
}
