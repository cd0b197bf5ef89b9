//! Advice about managed memory, and prefetches. They change no result, but programs can ask for them.

use std::ops::Range;
use std::sync::Mutex;

use grace_cuda::abi::*;
use grace_cuda::constants::{advice, location_type, range_attribute, special_device};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};
use grace_process::pages::PAGE;

use super::context::ready;
use super::memory::{self, Kind};
use super::pool::is_device;
use super::stream;
use crate::embedder::enter;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Topic {
    ReadMostly,
    Preferred,
    AccessedBy(c_int),
    Prefetched,
}

/// What was last said of some pages: a device, or nothing.
struct Note {
    pages: Range<u64>,
    topic: Topic,
    device: Option<c_int>,
}

/// Notes on one topic do not overlap.
static NOTES: Mutex<Vec<Note>> = Mutex::new(Vec::new());

/// The pages that hold these bytes, if they are managed.
fn pages(address: DeviceAddress, bytes: usize) -> Option<Range<u64>> {
    let allocation = memory::find(address.0).filter(|own| own.kind == Kind::Managed)?;
    let end = address.0.checked_add(bytes as u64)?;
    let is_inside = bytes > 0 && end <= allocation.start + allocation.size as u64;
    is_inside.then(|| address.0 / PAGE as u64..end.div_ceil(PAGE as u64))
}

/// Advice on other memory is taken too, as on a system whose card can use all the host's.
fn note(address: DeviceAddress, bytes: usize, topic: Topic, device: Option<c_int>) -> Status {
    ready()?;
    let Some(new) = pages(address, bytes) else {
        return Ok(());
    };
    let mut notes = lock(&NOTES);
    let overlaps =
        |old: &mut Note| old.topic == topic && old.pages.start < new.end && new.start < old.pages.end;
    for old in Vec::from_iter(notes.extract_if(.., overlaps)) {
        let rests = [old.pages.start..new.start, new.end..old.pages.end].into_iter();
        let rests = rests.filter(|pages| !pages.is_empty());
        notes.extend(rests.map(|pages| Note { pages, ..old }));
    }
    notes.push(Note {
        pages: new,
        topic,
        device,
    });
    Ok(())
}

/// The device that all these pages have on a topic, if they agree.
fn common(pages: &Range<u64>, topic: Topic) -> Option<c_int> {
    let (notes, mut page, mut found) = (lock(&NOTES), pages.start, None);
    while page < pages.end {
        let holds = |note: &&Note| note.topic == topic && note.pages.contains(&page);
        let note = notes.iter().find(holds)?;
        let device = note.device.filter(|&own| found.is_none_or(|found| found == own))?;
        (page, found) = (note.pages.end, Some(device));
    }
    found
}

/// Drops the notes on an allocation that is being freed.
pub fn forget(start: u64, bytes: usize) {
    let pages = start / PAGE as u64..(start + bytes as u64).div_ceil(PAGE as u64);
    lock(&NOTES).retain(|note| !pages.contains(&note.pages.start));
}

fn device_of(location: Location) -> Status<c_int> {
    Ok(if is_device(location)? { 0 } else { special_device::CPU })
}

fn location_of(device: DeviceHandle) -> Location {
    let kind = match device.0 {
        special_device::CPU => location_type::HOST,
        _ => location_type::DEVICE,
    };
    Location { kind, id: device.0 }
}

fn attribute(which: c_int, pages: &Range<u64>) -> Status<Vec<c_int>> {
    use range_attribute::*;
    let device = |topic| common(pages, topic).unwrap_or(special_device::INVALID);
    let kind = |topic| {
        common(pages, topic).map_or(location_type::NONE, |own| location_of(own.into()).kind)
    };
    Ok(vec![match which {
        READ_MOSTLY => common(pages, Topic::ReadMostly).is_some().into(),
        PREFERRED_LOCATION | PREFERRED_LOCATION_ID => device(Topic::Preferred),
        PREFERRED_LOCATION_TYPE => kind(Topic::Preferred),
        LAST_PREFETCH_LOCATION | LAST_PREFETCH_LOCATION_ID => device(Topic::Prefetched),
        LAST_PREFETCH_LOCATION_TYPE => kind(Topic::Prefetched),
        ACCESSED_BY => {
            let users = [0, special_device::CPU].map(|own| common(pages, Topic::AccessedBy(own)));
            return Ok(users.into_iter().flatten().collect());
        }
        _ => return Err(Error::INVALID_VALUE),
    }])
}

export! { "driver", enter;
    fn cuMemAdvise(address: DeviceAddress, bytes: usize, which: c_int, device: DeviceHandle) {
        cuMemAdvise_v2(address, bytes, which, location_of(device))
    }

    fn cuMemAdvise_v2(address: DeviceAddress, bytes: usize, which: c_int, location: Location) {
        let device = device_of(location);
        let (topic, device) = match which {
            advice::SET_READ_MOSTLY => (Topic::ReadMostly, Some(0)),
            advice::UNSET_READ_MOSTLY => (Topic::ReadMostly, None),
            advice::SET_PREFERRED_LOCATION => (Topic::Preferred, Some(device?)),
            advice::UNSET_PREFERRED_LOCATION => (Topic::Preferred, None),
            advice::SET_ACCESSED_BY => (Topic::AccessedBy(device?), Some(device?)),
            advice::UNSET_ACCESSED_BY => (Topic::AccessedBy(device?), None),
            _ => return Err(Error::INVALID_VALUE),
        };
        note(address, bytes, topic, device)
    }

    fn cuMemPrefetchAsync(
        address: DeviceAddress, bytes: usize, device: DeviceHandle, stream: StreamHandle,
    ) {
        cuMemPrefetchAsync_v2(address, bytes, location_of(device), 0, stream)
    }

    fn cuMemPrefetchAsync_v2(
        address: DeviceAddress, bytes: usize, location: Location, _flags: c_uint,
        stream: StreamHandle,
    ) {
        stream::lane(stream)?;
        note(address, bytes, Topic::Prefetched, Some(device_of(location)?))
    }

    /// Each location holds from the index that `starts` has for it.
    unsafe fn cuMemPrefetchBatchAsync | cuMemDiscardAndPrefetchBatchAsync(
        addresses: InArray<DeviceAddress>, sizes: InArray<usize>, count: usize,
        locations: InArray<Location>, starts: InArray<usize>, location_count: usize, _flags: u64,
        stream: StreamHandle,
    ) {
        // SAFETY: each count is that of the two arrays before it.
        let (addresses, sizes, locations, starts) = unsafe {
            let (addresses, sizes) = (addresses.items(count)?, sizes.items(count)?);
            (addresses, sizes, locations.items(location_count)?, starts.items(location_count)?)
        };
        (0..count).try_for_each(|index| {
            let own = starts.iter().rposition(|&start| start <= index);
            let location = locations[own.ok_or(Error::INVALID_VALUE)?];
            cuMemPrefetchAsync_v2(addresses[index], sizes[index], location, 0, stream)
        })
    }

    /// Discarded memory may hold anything, so it can keep what it has.
    fn cuMemDiscardBatchAsync | cuStreamAttachMemAsync(..) {
        ready()
    }

    unsafe fn cuMemRangeGetAttribute(
        value: OutArray<u8>, room: usize, which: c_int, address: DeviceAddress, bytes: usize,
    ) {
        let mut numbers = attribute(which, &pages(address, bytes).ok_or(Error::INVALID_VALUE)?)?;
        let is_list = which == range_attribute::ACCESSED_BY && room > 0 && room.is_multiple_of(4);
        Error::INVALID_VALUE.unless(room == 4 || is_list)?;
        numbers.resize(room / 4, special_device::INVALID);
        // SAFETY: it takes exactly the room that the program gives.
        unsafe { value.set_all(&Vec::from_iter(numbers.iter().flat_map(|n| n.to_le_bytes()))) }
    }

    unsafe fn cuMemRangeGetAttributes(
        values: InArray<OutArray<u8>>, rooms: InArray<usize>, attributes: InArray<c_int>,
        count: usize, address: DeviceAddress, bytes: usize,
    ) {
        // SAFETY: the count is that of all three arrays, and each value has its room.
        unsafe {
            let (values, rooms) = (values.items(count)?, rooms.items(count)?);
            (attributes.items(count)?.iter().enumerate()).try_for_each(|(index, &which)| {
                cuMemRangeGetAttribute(values[index], rooms[index], which, address, bytes)
            })
        }
    }
}
