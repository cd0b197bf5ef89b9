//! The global address space.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use grace_ptx::Space;

use crate::DeviceRuntime;
use crate::execute::heap::Heap;
use crate::objects::{Object, ObjectKind, Objects};
use crate::scratch::Source;
use crate::space::HEAP_SLOT;
use crate::texture::Textures;
use crate::undefined::bitmap::Bitmap;

/// Each allocation owns a slot of `1 << SLOT_BITS` addresses and starts in the middle of it, so
/// an index of 32 bits, of either sign, cannot carry a pointer from one allocation to another.
pub(crate) const SLOT_BITS: u32 = 38;
/// Where in its slot an allocation starts, and the most bytes that it can have.
pub(crate) const SLOT_MIDDLE: u64 = 1 << (SLOT_BITS - 1);
/// The slots below this one hold the null pointer, the generic windows, and what a launch
/// allocates for itself.
pub(crate) const FIRST_BUFFER_SLOT: u64 = 9;

/// A slot is not used again until so many others have been freed, so that a late access is a
/// fault. Each slot costs every launch a little time, and the first 500 or so keep addresses within
/// the 47 bits that programs expect.
const VACANT_SLOTS: usize = 256;

/// What unwritten memory holds in a hostile run: a NaN, a huge index and a misaligned pointer.
pub(crate) const POISON: u64 = 0xFFDB_A5C3_FFDB_A5C3;

/// Host memory that a kernel and the host's threads can use at the same time.
pub type HostWords = Arc<dyn AsRef<[AtomicU64]> + Send + Sync>;

/// Why the host could not allocate or copy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MemoryError {
    /// The host has too little memory.
    #[error("cannot allocate {0} bytes of emulated device memory")]
    Exhausted(usize),
    /// No allocation starts at this address.
    #[error("no allocation starts at {0:#x}")]
    NotAllocated(u64),
    /// The bytes are not all in one allocation.
    #[error("{bytes} bytes at {address:#x} are not within one allocation")]
    OutOfBounds {
        /// The first byte.
        address: u64,
        /// How many bytes.
        bytes: usize,
    },
}

/// One allocation.
pub(crate) struct Buffer {
    pub words: HostWords,
    /// The size in bytes, at most eight times the number of words.
    pub len: usize,
    /// Whether the host may use it while a kernel runs.
    pub mapped: bool,
    /// How many of its bytes a scratch copy needs.
    pub used: AtomicUsize,
    /// What it is a scratch copy of.
    pub source: Option<Source>,
    /// Which bytes are undefined, if any can be.
    pub undefined: Option<Bitmap>,
    /// Its parts, if not every byte of it may be accessed.
    pub objects: Option<Objects>,
}

impl Buffer {
    pub fn new(words: HostWords, len: usize, mapped: bool) -> Self {
        Self {
            words,
            len,
            mapped,
            used: len.into(),
            source: None,
            undefined: None,
            objects: None,
        }
    }

    pub fn zeroed(len: usize) -> Result<Self, MemoryError> {
        if len as u64 > SLOT_MIDDLE {
            return Err(MemoryError::Exhausted(len));
        }
        let words = bytemuck::allocation::try_zeroed_slice_box::<AtomicU64>(len.div_ceil(8))
            .map_err(|()| MemoryError::Exhausted(len))?;
        Ok(Self::new(Arc::new(words), len, false))
    }

    /// Gives it a bitmap in which all of its bytes are undefined, or none is.
    pub fn followed(self, is_undefined: bool) -> Result<Self, MemoryError> {
        let bitmap = Bitmap::new(self.len, is_undefined).ok_or(MemoryError::Exhausted(self.len))?;
        Ok(Self {
            undefined: Some(bitmap),
            ..self
        })
    }

    /// Its memory, as it appears in `slot`.
    pub fn segment(&self, slot: u64, space: Space) -> Segment<'_> {
        let words: &[AtomicU64] = (*self.words).as_ref();
        Segment {
            words,
            len: self.len.min(size_of_val(words)) as u64,
            address: slot_address(slot),
            space,
            mapped: self.mapped,
            source: self.source.as_ref(),
            undefined: self.undefined.as_ref(),
            objects: self.objects.as_ref(),
        }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        self.segment(0, Space::Global).write(offset, bytes);
    }

    pub fn poison(&self) {
        let words: &[AtomicU64] = (*self.words).as_ref();
        words.iter().for_each(|word| word.store(POISON, Relaxed));
    }
}

/// An atomic integer of at most eight bytes. Nothing else may implement this.
pub(crate) trait Cell {}

impl Cell for AtomicU8 {}
impl Cell for AtomicU16 {}
impl Cell for AtomicU32 {}

/// An allocation, or its tail.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub words: &'a [AtomicU64],
    /// How many of its bytes may be used.
    pub len: u64,
    /// The generic address of the first.
    pub address: u64,
    pub space: Space,
    pub mapped: bool,
    pub source: Option<&'a Source>,
    pub undefined: Option<&'a Bitmap>,
    pub objects: Option<&'a Objects>,
}

impl<'a> Segment<'a> {
    pub fn empty(address: u64) -> Self {
        Self {
            words: &[],
            len: 0,
            address,
            space: Space::Global,
            mapped: false,
            source: None,
            undefined: None,
            objects: None,
        }
    }

    /// The offset of its first byte in its allocation.
    #[inline(always)]
    pub fn start(self) -> u64 {
        slot_offset(self.address)
    }

    /// Its allocation's bitmap, and the offset there of its first byte.
    #[inline(always)]
    pub fn bitmap(self) -> Option<(&'a Bitmap, usize)> {
        Some((self.undefined?, self.start() as usize))
    }

    /// Says that the host writes these bytes of a whole allocation.
    fn define(self, offset: usize, len: usize) {
        (self.undefined).inspect(|bitmap| bitmap.define(offset..offset + len));
    }

    /// Makes these bytes, which are in bounds, ready to be used. Only a scratch copy needs that.
    pub fn fetch(self, offset: u32, len: u32) {
        if let Some(source) = self.source {
            let start = slot_offset(self.address) + u64::from(offset);
            source.fetch(start as usize, len as usize);
        }
    }

    /// What is left of it from `address` on, which is in the same slot and a multiple of eight.
    #[cold]
    pub fn starting_at(self, address: u64) -> Self {
        let skipped = address.wrapping_sub(self.address).min(self.len);
        Self {
            words: &self.words[skipped as usize / 8..],
            len: self.len - skipped,
            address,
            ..self
        }
    }

    /// The address of a byte, in the terms of [`Fault::address`](crate::Fault::address).
    pub fn locate(self, offset: u32) -> u64 {
        let address = self.address + u64::from(offset);
        match self.space {
            Space::Global => address,
            _ => slot_offset(address),
        }
    }

    /// The same memory in smaller pieces. The host must be little-endian, as a GPU is.
    #[inline(always)]
    pub fn cells<T: Cell>(self) -> &'a [T] {
        let len = size_of_val(self.words) / size_of::<T>();
        // SAFETY: the cells cover exactly the bytes of `words` and borrow from it. Each `Cell` is
        // an atomic integer that is no more aligned than `AtomicU64`, so any bits are valid and
        // may be changed through a shared reference.
        unsafe { std::slice::from_raw_parts(self.words.as_ptr().cast(), len) }
    }

    /// The `len` bytes from `offset` on: whole words for as long as possible, then single bytes.
    fn split(self, offset: usize, len: usize) -> (&'a [AtomicU64], &'a [AtomicU8]) {
        let words = if offset.is_multiple_of(8) { len / 8 } else { 0 };
        let bytes = &self.cells()[offset + words * 8..offset + len];
        (&self.words[offset / 8..][..words], bytes)
    }

    pub fn read(self, offset: usize, bytes: &mut [u8]) {
        let (words, rest) = self.split(offset, bytes.len());
        for (word, bytes) in words.iter().zip(bytes.as_chunks_mut().0) {
            *bytes = word.load(Relaxed).to_le_bytes();
        }
        for (cell, byte) in rest.iter().zip(&mut bytes[words.len() * 8..]) {
            *byte = cell.load(Relaxed);
        }
    }

    pub fn write(self, offset: usize, bytes: &[u8]) {
        let (words, rest) = self.split(offset, bytes.len());
        for (word, &bytes) in words.iter().zip(bytes.as_chunks().0) {
            word.store(u64::from_le_bytes(bytes), Relaxed);
        }
        for (cell, &byte) in rest.iter().zip(&bytes[words.len() * 8..]) {
            cell.store(byte, Relaxed);
        }
    }
}

/// A device's global memory. Allocations lie far apart, so an overrun is a fault.
#[derive(Default)]
pub struct Memory {
    /// By slot, from [`FIRST_BUFFER_SLOT`] on.
    pub(crate) buffers: Vec<Option<Buffer>>,
    /// The indices of those that were freed, oldest first, with the bytes that each had.
    vacant: VecDeque<(usize, usize)>,
    /// Whether it comes from [`Memory::scratch`].
    pub(crate) is_scratch: bool,
    pub(crate) follows_undefined: bool,
    /// The texture and surface objects. There is no table until [`Memory::textures`] is called.
    pub(crate) textures: Option<Textures>,
    /// The heap of `malloc`, if it lasts from launch to launch.
    pub(crate) heap: OnceLock<Heap>,
    device_runtime: Mutex<Option<Arc<dyn DeviceRuntime>>>,
}

impl Memory {
    /// An address space with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes launches follow undefined values, and fills their fresh shared memory with garbage.
    /// What was allocated before stays defined.
    pub fn follow_undefined(&mut self) {
        self.follows_undefined = true;
    }

    /// Allocates zeroed memory, aligned to 256 bytes or more, and returns its address.
    pub fn allocate(&mut self, bytes: usize) -> Result<u64, MemoryError> {
        let buffer = self.buffer(bytes, false)?;
        Ok(self.add(buffer))
    }

    /// Like [`Memory::allocate`], but the bytes are undefined until they are written.
    pub fn allocate_undefined(&mut self, bytes: usize) -> Result<u64, MemoryError> {
        let buffer = self.buffer(bytes, true)?;
        Ok(self.add(buffer))
    }

    pub(crate) fn buffer(&self, bytes: usize, is_undefined: bool) -> Result<Buffer, MemoryError> {
        match self.follows_undefined {
            true => Buffer::zeroed(bytes)?.followed(is_undefined),
            false => Buffer::zeroed(bytes),
        }
    }

    /// Says that the allocation at `address` has a row every `pitch` bytes, and padding after the
    /// first `width` of those.
    pub fn set_rows(&mut self, address: u64, width: usize, pitch: usize) {
        let index = buffer_index(address);
        if let Some(Some(Buffer {
            undefined: Some(bitmap),
            ..
        })) = self.buffers.get_mut(index)
        {
            bitmap.rows = Some((width, pitch)).filter(|_| pitch > 0);
        }
    }

    /// The undefined bytes among `bytes` from `address` on, as ranges of distances from there. A
    /// copy takes them before it writes, and then gives them to [`Memory::undefine`].
    pub fn undefined_ranges(&self, address: u64, bytes: usize) -> Vec<Range<usize>> {
        let Ok((
            Segment {
                undefined: Some(bitmap),
                ..
            },
            offset,
        )) = self.find(address, bytes)
        else {
            return Vec::new();
        };
        let runs = bitmap.undefined_runs(offset..offset + bytes).into_iter();
        runs.map(|run| run.start - offset..run.end - offset)
            .collect()
    }

    /// Makes the bytes at these distances from `address` undefined, if their memory can be.
    pub fn undefine(&self, address: u64, ranges: &[Range<usize>]) {
        let end = ranges.iter().map(|range| range.end).max().unwrap_or(0);
        if let Ok((
            Segment {
                undefined: Some(bitmap),
                ..
            },
            offset,
        )) = self.find(address, end)
        {
            (ranges.iter()).for_each(|run| bitmap.undefine(offset + run.start..offset + run.end));
        }
    }

    /// Like [`Memory::allocate`], but the memory holds garbage.
    pub fn allocate_poisoned(&mut self, bytes: usize) -> Result<u64, MemoryError> {
        let buffer = Buffer::zeroed(bytes)?;
        buffer.poison();
        Ok(self.add(buffer))
    }

    /// Lets kernels reach host memory, and returns the address that they use.
    pub fn map(&mut self, words: HostWords) -> u64 {
        let len = size_of_val((*words).as_ref());
        self.add(Buffer::new(words, len, true))
    }

    /// Like [`Memory::map`], but only the parts that [`Memory::add_part`] names may be accessed.
    pub fn map_in_parts(&mut self, words: HostWords) -> Result<u64, MemoryError> {
        let len = size_of_val((*words).as_ref());
        Ok(self.add(Buffer {
            objects: Some(Objects::of_mapping(len).ok_or(MemoryError::Exhausted(len))?),
            ..Buffer::new(words, len, true)
        }))
    }

    /// The parts of that mapping, if `address` is in its slot.
    fn parts(&self, address: u64) -> Option<&Objects> {
        let index = buffer_index(address);
        let objects = self.buffers.get(index)?.as_ref()?.objects.as_ref();
        objects.filter(|objects| objects.is_of_mapping())
    }

    /// Adds a part of `bytes` at the start of `span`, which is a multiple of 4 KiB. The rest of
    /// `span` is the gap after it.
    pub fn add_part(&self, span: Range<u64>, bytes: usize) {
        if let Some(parts) = self.parts(span.start) {
            let offset = slot_offset(span.start);
            parts.forget(offset..offset + (span.end - span.start));
            parts.insert(offset, bytes as u64, ObjectKind::Allocation);
        }
    }

    /// Frees the part that starts at `address`.
    pub fn free_part(&self, address: u64) {
        if let Some(parts) = self.parts(address) {
            parts.free(slot_offset(address), ObjectKind::FreedAllocation);
        }
    }

    /// The allocation that had the slot of `address` until it was freed, if none has it now.
    pub(crate) fn freed_around(&self, address: u64) -> Option<Object> {
        let index = buffer_index(address);
        let &(_, bytes) = self.vacant.iter().find(|&&(vacant, _)| vacant == index)?;
        Some(Object {
            kind: ObjectKind::FreedAllocation,
            bytes: bytes as u64,
            offset: slot_offset(address).cast_signed(),
        })
    }

    /// Says that only the first `bytes` of the mapping at `address` are in use, so that a scratch
    /// copy can do without the rest.
    pub fn set_used(&self, address: u64, bytes: usize) {
        let index = buffer_index(address);
        if let Some(Some(buffer)) = self.buffers.get(index) {
            buffer.used.store(bytes.min(buffer.len), Relaxed);
        }
    }

    /// Copies `bytes` to `address`.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryError> {
        let (segment, offset) = self.find(address, bytes.len())?;
        segment.define(offset, bytes.len());
        segment.write(offset, bytes);
        Ok(())
    }

    /// Zeroes `bytes` bytes from `address` on.
    pub fn zero(&self, address: u64, bytes: usize) -> Result<(), MemoryError> {
        let (segment, offset) = self.find(address, bytes)?;
        segment.define(offset, bytes);
        let (words, rest) = segment.split(offset, bytes);
        words.iter().for_each(|word| word.store(0, Relaxed));
        rest.iter().for_each(|cell| cell.store(0, Relaxed));
        Ok(())
    }

    /// Fills `bytes` from `address`.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryError> {
        let (segment, offset) = self.find(address, bytes.len())?;
        segment.read(offset, bytes);
        Ok(())
    }

    /// Where the host has `bytes` bytes from `address` on, until their allocation is freed. They
    /// may be written through it, since they are atomic cells, and so they count as defined.
    pub fn host_pointer(&self, address: u64, bytes: usize) -> Result<*mut u8, MemoryError> {
        let (segment, offset) = self.find(address, bytes)?;
        segment.define(offset, bytes);
        (segment.undefined).inspect(|bitmap| bitmap.is_exposed.store(true, Relaxed));
        let start = segment.words.as_ptr().cast::<u8>().cast_mut();
        Ok(start.wrapping_add(offset))
    }

    /// Frees the allocation, or forgets the mapping, that starts at `address`. Only a much later
    /// one gets the same address.
    pub fn free(&mut self, address: u64) -> Result<(), MemoryError> {
        let index = buffer_index(address);
        let buffer = self.buffers.get_mut(index);
        let freed = buffer.and_then(|buffer| buffer.take_if(|_| slot_offset(address) == 0));
        let freed = freed.ok_or(MemoryError::NotAllocated(address))?;
        self.vacant.push_back((index, freed.len));
        Ok(())
    }

    /// Makes a heap for `malloc` that lasts from launch to launch, unless there is one. Without it,
    /// each launch has its own.
    pub fn keep_heap(&self, bytes: usize, is_poisoned: bool) -> Result<(), MemoryError> {
        if self.heap.get().is_none() {
            let heap = Heap::new(bytes, is_poisoned, self.follows_undefined)?;
            self.heap.get_or_init(|| heap);
        }
        Ok(())
    }

    /// Says who answers the next launches' calls of the device runtime. With none, a call stops its
    /// kernel as unsupported.
    pub fn set_device_runtime(&self, runtime: Option<Arc<dyn DeviceRuntime>>) {
        *(self.device_runtime.lock()).unwrap_or_else(PoisonError::into_inner) = runtime;
    }

    pub(crate) fn device_runtime(&self) -> Option<Arc<dyn DeviceRuntime>> {
        let runtime = self.device_runtime.lock();
        runtime.unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(crate) fn add(&mut self, buffer: Buffer) -> u64 {
        let is_due = self.vacant.len() > VACANT_SLOTS;
        let oldest = self.vacant.pop_front_if(|_| is_due);
        let index = oldest.map(|(index, _)| index).unwrap_or_else(|| {
            self.buffers.push(None);
            self.buffers.len() - 1
        });
        self.buffers[index] = Some(buffer);
        slot_address(FIRST_BUFFER_SLOT + index as u64)
    }

    /// The allocation that holds these bytes, and their offset in it.
    fn find(&self, address: u64, bytes: usize) -> Result<(Segment<'_>, usize), MemoryError> {
        let (slot, offset) = (address >> SLOT_BITS, slot_offset(address));
        (slot.checked_sub(FIRST_BUFFER_SLOT))
            .and_then(|index| self.buffers.get(index as usize)?.as_ref())
            .or_else(|| Some(&self.heap.get().filter(|_| slot == HEAP_SLOT)?.buffer))
            .map(|buffer| (buffer.segment(slot, Space::Global), offset as usize))
            .filter(|(segment, _)| offset.saturating_add(bytes as u64) <= segment.len)
            .filter(|_| (self.parts(address)).is_none_or(|parts| parts.hold(offset, bytes as u64)))
            .ok_or(MemoryError::OutOfBounds { address, bytes })
    }
}

/// The address of the first byte of the allocation in `slot`.
pub(crate) const fn slot_address(slot: u64) -> u64 {
    (slot << SLOT_BITS) + SLOT_MIDDLE
}

/// The index of the buffer whose slot has `address`. For a slot below theirs it is beyond them all.
const fn buffer_index(address: u64) -> usize {
    (address >> SLOT_BITS).wrapping_sub(FIRST_BUFFER_SLOT) as usize
}

/// The distance of `address` from the start of its slot's allocation, wrapping.
const fn slot_offset(address: u64) -> u64 {
    (address & ((1 << SLOT_BITS) - 1)).wrapping_sub(SLOT_MIDDLE)
}
