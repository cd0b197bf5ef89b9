//! Which bytes a copy through a tensor map moves.
//!
//! A map's 128 bytes are opaque, so it is known by their digest, wherever it is copied to. Whoever
//! encodes one on the host says what its box is. A kernel's edit gives the digests before and
//! after, so the new map has the old one's box but for the field that was replaced.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use grace_cuda::threads::lock;
use grace_emulate::{Element, TensorMap, swizzle};
use grace_ir::{MapEdit, MapField, digest};
use rustc_hash::FxHashMap;

/// The size of a tensor map.
pub(super) const MAP_BYTES: u32 = 128;
const MAX_RANK: usize = 5;
/// Other threads check other blocks and launches, so an edit may be heard of after its map's use.
/// This is how long a use waits for it.
const PATIENCE: Duration = Duration::from_secs(5);

/// What is known of the fields that decide the size of a map's box.
#[derive(Clone, Copy, Debug, Default)]
pub struct BoxShape {
    rank: Option<u32>,
    /// See [`Element::bits`].
    element_bits: Option<[u32; 2]>,
    extents: [Option<u32>; MAX_RANK],
    element_strides: [Option<u32>; MAX_RANK],
    interleave: Option<u32>,
    /// Its `CUtensorMapSwizzle`.
    swizzle: Option<u32>,
}

/// The shared memory that a bulk copy reads or writes.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Image {
    pub bytes: u32,
    /// How many of them its mbarrier counts. It leaves out the padding of narrow elements.
    pub counted: u32,
    /// The bytes in a row and the span of the swizzle, if a row is shorter and so is padded.
    padding: Option<(u32, u32)>,
}

impl Image {
    pub fn whole(bytes: u32) -> Self {
        let (counted, padding) = (bytes, None);
        Self {
            bytes,
            counted,
            padding,
        }
    }

    /// The number by which a proof knows it: its bytes, and above them its padding.
    fn number(self) -> u64 {
        let (row, span) = self.padding.unwrap_or_default();
        u64::from(span << 16 | row) << 32 | u64::from(self.bytes)
    }

    fn numbered(number: u64) -> Self {
        let (row, span) = (u32::from((number >> 32) as u16), (number >> 48) as u32);
        Self {
            padding: (span != 0).then_some((row, span)),
            ..Self::whole(number as u32)
        }
    }

    /// That of `count` such boxes, one after another.
    pub fn times(self, count: u32) -> Option<Self> {
        let bytes = self.bytes.checked_mul(count)?;
        Some(Self {
            bytes,
            counted: self.counted * count,
            ..self
        })
    }

    /// The distance from its start and the length of each part, if it starts at this offset. Shared
    /// memory starts where a swizzle's pattern does.
    pub fn parts(self, start: u32) -> impl Iterator<Item = (u32, u32)> {
        let len = self.padding.map_or(self.bytes, |_| 16);
        (0..self.bytes.checked_div(len).unwrap_or(0)).map(move |index| {
            let Some((row, span)) = self.padding else {
                return (0, len);
            };
            let plain = start.wrapping_add(index * len / row * span + index * len % row);
            (swizzle(plain, span, 0).wrapping_sub(start), len)
        })
    }
}

impl BoxShape {
    /// The box of a map that is not interleaved. Both lists have an entry for each dimension.
    pub fn new(element_bits: [u32; 2], extents: &[u32], element_strides: &[u32]) -> Self {
        let known = |values: &[u32]| std::array::from_fn(|index| values.get(index).copied());
        Self {
            rank: Some(extents.len() as u32),
            element_bits: Some(element_bits),
            extents: known(extents),
            element_strides: known(element_strides),
            interleave: Some(0),
            swizzle: None,
        }
    }

    /// The same box, with this `CUtensorMapSwizzle`.
    pub fn swizzled(self, mode: u32) -> Self {
        let swizzle = Some(mode);
        Self { swizzle, ..self }
    }

    /// The box of one of the emulator's maps.
    pub fn of(map: &TensorMap) -> Self {
        Self::new(map.element.bits(), &map.box_dims, map.box_strides()).swizzled(map.swizzle as u32)
    }

    /// `None` if a field that matters is not known, or if the map is interleaved.
    fn image(&self) -> Option<Image> {
        self.interleave.filter(|&layout| layout == 0)?;
        // The innermost stride does not count.
        let [bits, in_image] = self.element_bits?;
        let row = self.extents[0]?.checked_mul(in_image)? / 8;
        let bytes = (1..self.rank? as usize).try_fold(row, |bytes, dimension| {
            let extent = (*self.extents.get(dimension)?)?;
            bytes.checked_mul(extent.div_ceil(self.element_strides[dimension]?.max(1)))
        })?;
        let padding = match self.swizzle.unwrap_or(0) {
            mode @ 1..=3 => Some((row, 16 << mode)).filter(|&(row, span)| row < span),
            // The later modes span 128 bytes, and move larger chunks.
            4.. if row < 128 => return None,
            _ => None,
        };
        let counted = (u64::from(bytes) * u64::from(bits) / u64::from(in_image)) as u32;
        Some(Image {
            bytes,
            counted,
            padding,
        })
    }

    /// The number by which a proof knows it, unless a field that matters is not known, or its
    /// elements are padded.
    pub(crate) fn number(&self) -> Option<u64> {
        // A map that is copied and then edited keeps its swizzle, which may pad its rows.
        self.swizzle?;
        (self.image().filter(|image| image.counted == image.bytes)).map(Image::number)
    }

    pub(crate) fn replace(&mut self, field: MapField, dimension: usize, value: u32) {
        match field {
            MapField::Rank => self.rank = value.checked_add(1),
            MapField::Element => {
                let element = Element::ALL.get(value as usize);
                self.element_bits = element.map(|element| element.bits());
            }
            MapField::Interleave => self.interleave = Some(value),
            MapField::Swizzle => self.swizzle = Some(value),
            MapField::BoxExtent | MapField::ElementStride if dimension >= MAX_RANK => {}
            MapField::BoxExtent => self.extents[dimension] = Some(value),
            MapField::ElementStride => self.element_strides[dimension] = Some(value),
        }
    }

    /// Adds what else is known of the same bytes.
    fn or(self, other: Self) -> Self {
        let each = |a: [Option<u32>; MAX_RANK], b: [Option<u32>; MAX_RANK]| {
            std::array::from_fn(|index| a[index].or(b[index]))
        };
        Self {
            rank: self.rank.or(other.rank),
            element_bits: self.element_bits.or(other.element_bits),
            extents: each(self.extents, other.extents),
            element_strides: each(self.element_strides, other.element_strides),
            interleave: self.interleave.or(other.interleave),
            swizzle: self.swizzle.or(other.swizzle),
        }
    }
}

/// The tensor maps that kernels may use. Clones share the same set.
#[derive(Clone, Debug, Default)]
pub struct TensorMaps(Arc<Known>);

#[derive(Debug, Default)]
struct Known {
    /// By the digest of the map.
    boxes: Mutex<FxHashMap<u64, BoxShape>>,
    edited: Condvar,
    /// Whether a copy gives the number of its box in place of a digest, as in a proof.
    is_by_number: bool,
    has_edits: AtomicBool,
    /// Whether a use has waited in vain. The check is then incomplete, and no other waits.
    has_waited: AtomicBool,
}

fn digest_of(map: &[u8; 128]) -> u64 {
    digest::<16>(&bytemuck::pod_read_unaligned(map))
}

impl TensorMaps {
    /// For the events of a proof, which name each box by [`BoxShape::number`].
    pub(crate) fn by_number() -> Self {
        Self(Arc::new(Known {
            is_by_number: true,
            ..Known::default()
        }))
    }

    /// Notes the box of a map that the host has encoded.
    pub fn insert(&self, map: &[u8; 128], shape: BoxShape) {
        lock(&self.0.boxes).insert(digest_of(map), shape);
    }

    /// The box of a map, if it has been noted.
    pub fn get(&self, map: &[u8; 128]) -> Option<BoxShape> {
        lock(&self.0.boxes).get(&digest_of(map)).copied()
    }

    /// Notes that a kernel which edits maps is being checked.
    pub(super) fn expect_edits(&self) {
        self.0.has_edits.store(true, Relaxed);
    }

    /// Notes a kernel's edit, of which `words` were captured.
    pub(super) fn edit(&self, edit: &MapEdit, words: &[u64]) {
        let mut boxes = lock(&self.0.boxes);
        let mut shape = boxes.get(&words[edit.before]).copied().unwrap_or_default();
        if let Some(field) = edit.field {
            shape.replace(field, edit.dimension as usize, words[edit.value] as u32);
        }
        let known = boxes.entry(words[edit.after]).or_default();
        *known = shape.or(*known);
        self.0.edited.notify_all();
    }

    pub(super) fn image(&self, digest: u64) -> Option<Image> {
        let known = &self.0;
        if known.is_by_number {
            return Some(Image::numbered(digest));
        }
        let find = |boxes: &FxHashMap<u64, BoxShape>| boxes.get(&digest)?.image();
        let may_come = known.has_edits.load(Relaxed) && !known.has_waited.load(Relaxed);
        let is_awaited = |boxes: &mut _| may_come && find(boxes).is_none();
        let (boxes, wait) = (known.edited)
            .wait_timeout_while(lock(&known.boxes), PATIENCE, is_awaited)
            .unwrap_or_else(PoisonError::into_inner);
        known.has_waited.fetch_or(wait.timed_out(), Relaxed);
        find(&boxes)
    }
}
