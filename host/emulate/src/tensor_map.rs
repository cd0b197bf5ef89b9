//! Tensor maps: what `cuTensorMapEncodeTiled` describes, in a format of the emulator's own.

use grace_ptx::Type;

/// The type of a tensor's elements, in the order of their numbers in `tensormap.replace`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are those of the types")]
pub enum Element {
    U8,
    U16,
    U32,
    S32,
    U64,
    S64,
    F16,
    F32,
    F32Ftz,
    F64,
    Bf16,
    Tf32,
    Tf32Ftz,
    /// 4 bits, packed.
    B4,
    /// 4 bits. In shared memory each sixteen are padded to 16 bytes.
    B4Padded,
    /// 6 bits, likewise.
    B6Padded,
}

impl Element {
    /// Each type, by its number.
    pub const ALL: [Self; 16] = {
        use Element::*;
        [
            U8, U16, U32, S32, U64, S64, F16, F32, F32Ftz, F64, Bf16, Tf32, Tf32Ftz, B4, B4Padded,
            B6Padded,
        ]
    };

    /// The bits that one takes in global memory, and in shared memory.
    pub fn bits(self) -> [u32; 2] {
        match self {
            Self::B4 => [4, 4],
            Self::B4Padded => [4, 8],
            Self::B6Padded => [6, 8],
            _ => [8 * self.bytes(); 2],
        }
    }

    /// The size of one, rounded up.
    pub fn bytes(self) -> u32 {
        self.ty().bytes()
    }

    pub(crate) fn ty(self) -> Type {
        match self {
            Self::U8 | Self::B4 | Self::B4Padded | Self::B6Padded => Type::U8,
            Self::U16 => Type::U16,
            Self::U32 => Type::U32,
            Self::S32 => Type::S32,
            Self::U64 => Type::U64,
            Self::S64 => Type::S64,
            Self::F16 => Type::F16,
            Self::Bf16 => Type::Bf16,
            Self::F32 | Self::F32Ftz | Self::Tf32 | Self::Tf32Ftz => Type::F32,
            Self::F64 => Type::F64,
        }
    }
}

/// How the 16-byte chunks of a box are shuffled in shared memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Swizzle {
    /// They are not.
    #[default]
    None,
    /// Within spans of 32 bytes.
    Bytes32,
    /// Within spans of 64 bytes.
    Bytes64,
    /// Within spans of 128 bytes.
    Bytes128,
    /// Likewise, in pairs.
    Bytes128Atom32,
}

impl Swizzle {
    const ALL: [Self; 4] = [Self::None, Self::Bytes32, Self::Bytes64, Self::Bytes128];

    /// The bytes within which chunks trade places.
    pub fn span(self) -> u32 {
        16 << (self as u32).min(3)
    }

    /// Where the byte at a shared address really lies.
    #[inline]
    pub fn apply(self, address: u32) -> u32 {
        match self {
            Self::Bytes128Atom32 => swizzle_pairs(address, 0),
            _ => swizzle(address, self.span(), 0),
        }
    }
}

/// Where the byte at a shared address really lies. The pattern starts `phase` rows of 128 bytes late.
#[inline(always)]
pub fn swizzle(address: u32, span: u32, phase: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(phase) & (span / 16 - 1)) << 4
}

/// Like [`swizzle`], for spans of 128 bytes whose chunks move in pairs.
#[inline(always)]
pub(crate) fn swizzle_pairs(address: u32, phase: u32) -> u32 {
    address ^ ((address >> 7).wrapping_sub(phase) & 3) << 5
}

/// A tensor in global memory, and the box of it that one copy moves. Dimensions go innermost first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorMap {
    /// The address of its first element.
    pub address: u64,
    /// The type of its elements.
    pub element: Element,
    /// How many elements it has along each of 1 to 5 dimensions.
    pub dims: Vec<u64>,
    /// The bytes from one element to the next along each dimension but the first.
    pub strides: Vec<u64>,
    /// How many elements the box spans along each dimension.
    pub box_dims: Vec<u32>,
    /// A copy takes every so many elements along each dimension. The first is ignored.
    pub element_strides: Vec<u32>,
    /// How the box lies in shared memory.
    pub swizzle: Swizzle,
    /// Whether a load gives NaN, not zero, outside the tensor.
    pub fills_nan: bool,
    /// Empty unless it is for im2col copies. Then it has the bounding box's lower and upper corner
    /// for each spatial dimension, and `box_dims` has just the channels and the pixels.
    pub corners: Vec<[i16; 2]>,
}

/// Why a [`TensorMap`] is not valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TensorMapError(&'static str);

impl TensorMapError {
    /// A card may take the map, but the emulator does not.
    pub(crate) const UNMODELLED: Self = Self(
        "a tensor map with interleaving, a swizzle of 96 bytes, or one with 64-byte atoms or flips",
    );
}

/// Where one field lies in the encoding. An array has an entry for each dimension.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub offset: usize,
    pub size: usize,
    pub entries: usize,
}

impl Field {
    pub const ADDRESS: Self = Self::new(0, 8, 1);
    pub const STRIDES: Self = Self::new(8, 8, 4);
    pub const DIMS: Self = Self::new(40, 4, 5);
    pub const BOX: Self = Self::new(60, 4, 5);
    pub const ELEMENT_STRIDES: Self = Self::new(80, 4, 5);
    /// One less than the number of dimensions.
    pub const RANK: Self = Self::new(100, 4, 1);
    pub const ELEMENT: Self = Self::new(104, 4, 1);
    pub const INTERLEAVE: Self = Self::new(108, 4, 1);
    pub const SWIZZLE: Self = Self::new(112, 4, 1);
    pub const FILL: Self = Self::new(116, 4, 1);
    /// 1 if chunks move in pairs.
    pub const ATOMICITY: Self = Self::new(120, 4, 1);
    /// 1 for im2col, whose corners follow the two entries of its box.
    const IM2COL: Self = Self::new(124, 4, 1);

    const fn new(offset: usize, size: usize, entries: usize) -> Self {
        Self {
            offset,
            size,
            entries,
        }
    }

    fn write(self, bytes: &mut [u8; 128], values: impl IntoIterator<Item = impl Into<u64>>) {
        for (entry, value) in bytes[self.offset..].chunks_mut(self.size).zip(values) {
            entry.copy_from_slice(&value.into().to_le_bytes()[..self.size]);
        }
    }

    fn read(self, bytes: &[u8; 128]) -> impl Iterator<Item = u64> {
        let number = |entry: &[u8]| entry.iter().rfold(0, |n, &byte| n << 8 | u64::from(byte));
        (bytes[self.offset..].chunks(self.size).take(self.entries)).map(number)
    }
}

/// Bytes of one row of a box that are all inside or all outside the tensor.
pub(crate) struct Run {
    /// From the start of the box, before any swizzle.
    pub offset: u32,
    pub len: u32,
    pub address: Option<u64>,
}

impl TensorMap {
    /// Checks the rules of `cuTensorMapEncodeTiled`.
    pub fn validate(&self) -> Result<(), TensorMapError> {
        let rank = self.dims.len();
        let require = |holds: bool, rule| holds.then_some(()).ok_or(TensorMapError(rule));
        require((1..=5).contains(&rank), "a tensor has 1 to 5 dimensions")?;
        require(
            [
                self.strides.len() + 1,
                self.box_dims.len() + self.corners.len(),
                self.element_strides.len(),
            ] == [rank; 3],
            "every dimension needs a box size and an element stride, and all but the first a stride",
        )?;
        require(
            self.address.is_multiple_of(16),
            "its address must be a multiple of 16",
        )?;
        require(
            self.dims.iter().all(|n| (1..=1 << 32).contains(n)),
            "a dimension has 1 to 2^32 elements",
        )?;
        require(
            self.strides
                .iter()
                .all(|&n| n.is_multiple_of(16) && n < 1 << 40),
            "a stride must be a multiple of 16 below 2^40",
        )?;
        require(
            !self.is_im2col() || self.has_valid_corners(),
            "its bounding box is empty, or has a corner out of range",
        )?;
        let most = |axis| {
            if self.is_im2col() && axis == 1 {
                1024
            } else {
                256
            }
        };
        require(
            (self.box_dims.iter().enumerate()).all(|(axis, n)| (1..=most(axis)).contains(n)),
            "a box spans 1 to 256 elements",
        )?;
        require(
            self.element_strides.iter().all(|n| (1..=8).contains(n)),
            "an element stride is 1 to 8",
        )?;
        require(
            self.row_bytes().is_multiple_of(16),
            "a row of the box must be a multiple of 16 bytes",
        )?;
        let [bits, in_image] = self.element.bits();
        require(
            bits == in_image || self.box_dims[0] == 128 && self.dims[0].is_multiple_of(128),
            "with padded elements a row of the box has 128, and one of the tensor a multiple of that",
        )?;
        require(
            bits >= 8 || self.dims[0].is_multiple_of(2) && self.box_dims[0].is_multiple_of(2),
            "a row of 4-bit elements must be whole bytes",
        )?;
        require(
            self.swizzle == Swizzle::None || self.row_bytes() <= self.swizzle.span(),
            "a row of the box must fit in the swizzle",
        )?;
        require(
            !self.fills_nan || !self.element.ty().is_integer(),
            "integers cannot be NaN",
        )
    }

    /// The bytes that an emulated kernel takes as this map. A GPU has another format.
    pub fn encode(&self) -> Result<[u8; 128], TensorMapError> {
        self.validate()?;
        let mut bytes = [0; 128];
        Field::ADDRESS.write(&mut bytes, [self.address]);
        Field::STRIDES.write(&mut bytes, self.strides.iter().copied());
        Field::DIMS.write(&mut bytes, self.dims.iter().copied());
        let corners = self
            .corners
            .iter()
            .map(|&pair| bytemuck::cast::<_, u32>(pair));
        Field::BOX.write(&mut bytes, self.box_dims.iter().copied().chain(corners));
        Field::IM2COL.write(&mut bytes, [self.is_im2col()]);
        Field::ELEMENT_STRIDES.write(&mut bytes, self.element_strides.iter().copied());
        Field::RANK.write(&mut bytes, [self.strides.len() as u64]);
        Field::ELEMENT.write(&mut bytes, [self.element as u64]);
        Field::SWIZZLE.write(&mut bytes, [(self.swizzle as u64).min(3)]);
        Field::ATOMICITY.write(&mut bytes, [self.swizzle == Swizzle::Bytes128Atom32]);
        Field::FILL.write(&mut bytes, [self.fills_nan]);
        Ok(bytes)
    }

    /// The inverse of [`TensorMap::encode`].
    pub fn decode(bytes: &[u8; 128]) -> Result<Self, TensorMapError> {
        let scalar = |field: Field| field.read(bytes).sum::<u64>();
        let rank = scalar(Field::RANK) as usize + 1;
        let words = |field: Field| field.read(bytes).take(rank).map(|n| n as u32);
        let unknown = TensorMapError("its rank, element type, interleave or swizzle is not known");
        if let [1 | 2, ..] | [_, 4, _] | [_, 3, 2 | 3] =
            [Field::INTERLEAVE, Field::SWIZZLE, Field::ATOMICITY].map(scalar)
        {
            return Err(TensorMapError::UNMODELLED);
        }
        if rank > 5 || scalar(Field::INTERLEAVE) != 0 {
            return Err(unknown);
        }
        let extents = if scalar(Field::IM2COL) == 1 { 2 } else { rank };
        let map = Self {
            address: scalar(Field::ADDRESS),
            element: *Element::ALL
                .get(scalar(Field::ELEMENT) as usize)
                .ok_or(unknown)?,
            dims: words(Field::DIMS)
                .map(|n| u64::from(n.wrapping_sub(1)) + 1)
                .collect(),
            strides: Field::STRIDES.read(bytes).take(rank - 1).collect(),
            box_dims: words(Field::BOX).take(extents).collect(),
            corners: words(Field::BOX)
                .skip(extents)
                .map(bytemuck::cast)
                .collect(),
            element_strides: words(Field::ELEMENT_STRIDES).collect(),
            swizzle: match [Field::SWIZZLE, Field::ATOMICITY].map(scalar) {
                [3, 1] => Swizzle::Bytes128Atom32,
                [mode, 0] => *Swizzle::ALL.get(mode as usize).ok_or(unknown)?,
                _ => return Err(unknown),
            },
            fills_nan: scalar(Field::FILL) != 0,
        };
        map.validate().map(|()| map)
    }

    /// The bytes that one copy moves, if the map is valid.
    pub fn box_bytes(&self) -> u64 {
        (self.rows()).saturating_mul(self.unpadded(self.row_bytes().into()) as u64)
    }

    fn rows(&self) -> u64 {
        (self.row_counts()).fold(1, |n, rows| n.saturating_mul(rows.into()))
    }

    /// The bytes of global memory that so many of a row in shared memory stand for.
    #[inline]
    pub(crate) fn unpadded(&self, bytes: i64) -> i64 {
        match self.element.bits() {
            [bits @ ..8, 8] => bytes * i64::from(bits) / 8,
            _ => bytes,
        }
    }

    /// The bytes from one row of the box to the next in shared memory. A short row is padded to the
    /// span of its swizzle.
    fn row_pitch(&self) -> u32 {
        self.row_bytes().max(self.swizzle.span())
    }

    /// The bytes of shared memory that the box spans.
    pub(crate) fn image_bytes(&self) -> u64 {
        self.rows().saturating_mul(self.row_pitch().into())
    }

    fn row_bytes(&self) -> u32 {
        self.box_dims
            .first()
            .map_or(0, |n| n.saturating_mul(self.element.bits()[1]) / 8)
    }

    /// How many elements a copy takes along each dimension but the first.
    fn row_counts(&self) -> impl Iterator<Item = u32> {
        let outer = self.box_dims.iter().zip(self.box_strides()).skip(1);
        outer.map(|(span, &stride)| span.div_ceil(stride.max(1)))
    }

    /// The element strides that thin out the box. An im2col copy takes all its pixels in any case.
    pub fn box_strides(&self) -> &[u32] {
        if self.is_im2col() {
            &[1, 1]
        } else {
            &self.element_strides
        }
    }

    /// What a load gives outside the tensor.
    pub(crate) fn filler(&self) -> u128 {
        // This is NaN in each of the floating-point formats.
        if self.fills_nan {
            u128::MAX / 0xFFFF * 0x7FF7
        } else {
            0
        }
    }

    /// The box whose first element is at `origin`. It must fit in shared memory.
    pub(crate) fn runs(&self, origin: &[i32]) -> impl Iterator<Item = Run> {
        let (bits, row_bytes) = (i64::from(self.element.bits()[1]), self.row_bytes());
        let skipped = i64::from(origin[0]) * bits / 8;
        let cuts = [
            0,
            -skipped,
            self.dims[0] as i64 * bits / 8 - skipped,
            i64::MAX,
        ];
        let cuts = cuts.map(|cut| cut.clamp(0, row_bytes.into()) as u32);
        let pitch = self.row_pitch();
        (0..self.rows() as u32).flat_map(move |row| {
            let start = self.row_address(origin, row);
            let parts = (0..3).filter(move |&part| cuts[part] < cuts[part + 1]);
            parts.map(move |part| Run {
                offset: row * pitch + cuts[part],
                len: cuts[part + 1] - cuts[part],
                address: (start.filter(|_| part == 1)).map(|at| {
                    at.wrapping_add_signed(self.unpadded(skipped + i64::from(cuts[part])))
                }),
            })
        })
    }

    /// The address of the tensor's row that a row of the box lies in, if there is one.
    fn row_address(&self, origin: &[i32], mut row: u32) -> Option<u64> {
        if self.is_im2col() {
            return self.pixel_address(origin, row);
        }
        let mut address = self.address;
        for (axis, count) in (1..).zip(self.row_counts()) {
            let step = row % count * self.element_strides[axis];
            let index = u64::try_from(i64::from(origin[axis]) + i64::from(step)).ok();
            let index = index.filter(|&index| index < self.dims[axis])?;
            address = address.wrapping_add(index.wrapping_mul(self.strides[axis - 1]));
            row /= count;
        }
        Some(address)
    }
}
