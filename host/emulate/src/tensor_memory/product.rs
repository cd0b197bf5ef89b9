//! The shape and the types of a `tcgen05.mma`, and where its matrices lie.

use std::ops::Range;

use grace_ir::{CtaGroup, Packing, ProductKind, Region, TensorProduct};

use super::{QUARTER, locate};
use crate::Factor;
use crate::float::Format;
use crate::tile::{Descriptor, Scalar};

/// Why an instruction descriptor cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The PTX manual rules it out.
    #[error("the instruction descriptor of a `tcgen05.mma` has {0}")]
    Invalid(&'static str),
    /// A card may have it.
    #[error("a `tcgen05.mma` with {0}")]
    Unmodelled(&'static str),
}

/// How one factor's elements are stored.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elements {
    /// Their type, once any packing is undone.
    pub scalar: Scalar,
    /// How they are packed in shared memory.
    pub packing: Option<Packing>,
    /// Whether neighbours in shared memory are along M or N, and not along K.
    pub is_transposed: bool,
    /// Which byte of a cell has the first of its scale factors.
    pub first_scale: u32,
}

/// What an opcode and an instruction descriptor say of a product.
#[derive(Clone, Copy, Debug)]
pub struct ProductLayout {
    pub(crate) product: TensorProduct,
    /// The rows of the result in one block.
    pub(crate) rows: u32,
    /// N
    pub(crate) columns: u32,
    /// Into how many parts the result's columns are cut, each for lanes of its own.
    pub(crate) parts: u32,
    /// The bytes of each row of A that it takes: 32, or 48 for a K of 96.
    pub(crate) row_bytes: u32,
    /// How many scale factors each row of A and each column of B has.
    pub(crate) blocks: u32,
    pub(crate) a: Elements,
    pub(crate) b: Elements,
    pub(crate) d: Scalar,
    pub(crate) scale: Scalar,
    pub(crate) negates: bool,
    pub(crate) saturates: bool,
    /// Which of several columns has a sparse A's metadata.
    selector: u32,
}

/// The type of a factor, by its field in the descriptor.
fn element(kind: ProductKind, field: u32) -> Option<(Scalar, Option<Packing>)> {
    use ProductKind::{F8F6F4, F16, I8, MxF4, MxF4NvF4, MxF8F6F4, Tf32};
    let whole = |format| (Scalar::Float(format), None);
    let padded = |format, packing| (Scalar::Padded(format), Some(packing));
    Some(match (kind, field) {
        (F16, 0) => whole(Format::F16),
        (F16, 1) => whole(Format::BF16),
        (Tf32, 2) => whole(Format::TF32),
        (F8F6F4 | MxF8F6F4, 0) => whole(Format::E4M3),
        (F8F6F4 | MxF8F6F4, 1) => whole(Format::E5M2),
        (F8F6F4 | MxF8F6F4, 3) => padded(Format::E2M3, Packing::Bits6),
        (F8F6F4 | MxF8F6F4, 4) => padded(Format::E3M2, Packing::Bits6),
        (F8F6F4 | MxF8F6F4, 5) => padded(Format::E2M1, Packing::Bits4),
        (MxF4 | MxF4NvF4, 1) => whole(Format::E2M1),
        (I8, 0 | 1) => (
            Scalar::Integer {
                bits: 8,
                signed: field == 1,
            },
            None,
        ),
        _ => return None,
    })
}

impl ProductLayout {
    /// Reads an instruction descriptor.
    pub fn new(product: TensorProduct, descriptor: u32) -> Result<Self, LayoutError> {
        let field = |first: u32, bits: u32| descriptor >> first & ((1 << bits) - 1);
        let (is_scaled, is_pair) = (product.scales > 0, product.group == CtaGroup::Pair);
        if product.is_sparse != (field(2, 1) == 1) {
            return Err(LayoutError::Unmodelled(
                "an opcode and a descriptor that differ on sparsity",
            ));
        }
        let row_bytes = if is_scaled && field(31, 1) == 1 {
            48
        } else {
            32
        };
        let unknown_type = LayoutError::Invalid("a type that its kind lacks");
        let elements = |ty, transposed, first_scale| {
            let (scalar, packing) = element(product.kind, field(ty, 3)).ok_or(unknown_type)?;
            Ok(Elements {
                scalar,
                packing,
                is_transposed: field(transposed, 1) == 1,
                first_scale: field(first_scale, 2) * u32::from(is_scaled),
            })
        };
        let d = match (product.kind, field(4, 2)) {
            _ if is_scaled => Scalar::Float(Format::F32),
            (ProductKind::I8, 2) => Scalar::Integer {
                bits: 32,
                signed: true,
            },
            (ProductKind::F16 | ProductKind::F8F6F4, 0) => Scalar::Float(Format::F16),
            (ProductKind::F16 | ProductKind::F8F6F4 | ProductKind::Tf32, 1) => {
                Scalar::Float(Format::F32)
            }
            _ => return Err(unknown_type),
        };
        let rows = (field(24, 5) * 16) >> u32::from(is_pair);
        let parts = match (rows, product.is_weight_stationary) {
            (128, _) => 1,
            (64, true) => 2,
            (64, false) => 1 + u32::from(is_pair && !product.is_sparse),
            (32, true) => 4,
            _ => return Err(LayoutError::Invalid("an M that the tensor cores lack")),
        };
        let layout = Self {
            product,
            rows,
            columns: field(17, 6) * 8,
            parts,
            row_bytes,
            blocks: product.scales * row_bytes / 32,
            a: elements(7, 15, 29)?,
            b: elements(10, 16, 4)?,
            d,
            scale: if field(23, 1) == 1 {
                Scalar::Exponent
            } else {
                Scalar::Float(Format::E4M3)
            },
            negates: field(13, 1) != field(14, 1),
            saturates: field(3, 1) == 1,
            selector: field(0, 2),
        };
        layout
            .validate()
            .map(|()| layout)
            .map_err(LayoutError::Invalid)
    }

    fn validate(&self) -> Result<(), &'static str> {
        let require = |holds: bool, cause| holds.then_some(()).ok_or(cause);
        let whole_chunks = !self.b.is_transposed
            || (self.own_columns() * self.b.scalar.bits()).is_multiple_of(128);
        require(
            (8..=256).contains(&self.columns)
                && self.own_columns().is_multiple_of(8)
                && self.part_columns().is_multiple_of(8)
                && whole_chunks,
            "an N that the tensor cores lack",
        )?;
        let factors = [self.a, self.b];
        require(
            !factors
                .iter()
                .any(|factor| factor.is_transposed && factor.scalar.bits() < 8),
            "a transposed factor of 4-bit elements",
        )?;
        if self.row_bytes > 32 {
            let is_dense_fp4 = self.a.scalar.bits() == 4 && !self.product.is_sparse;
            return require(
                is_dense_fp4,
                "a K of 96 with factors that are not dense 4-bit ones",
            );
        }
        require(
            factors
                .iter()
                .all(|factor| factor.first_scale + self.blocks <= 4),
            "scale factors that do not fit their cell",
        )
    }

    /// The columns of B in each block's shared memory.
    pub(crate) fn own_columns(&self) -> u32 {
        self.columns >> u32::from(self.product.group == CtaGroup::Pair)
    }

    /// The columns of the result in each lane.
    pub(crate) fn part_columns(&self) -> u32 {
        self.columns / self.parts
    }

    pub(crate) fn elements(&self, factor: Factor) -> Elements {
        match factor {
            Factor::A => self.a,
            Factor::B => self.b,
        }
    }

    /// The elements along K that are stored of a factor.
    pub(crate) fn depth(&self, factor: Factor) -> u32 {
        let is_doubled = factor == Factor::B && self.product.is_sparse;
        (self.row_bytes * 8 / self.elements(factor).scalar.bits()) << u32::from(is_doubled)
    }

    /// The lanes of each quarter that the result has rows in.
    pub(crate) fn lanes_per_quarter(&self) -> u32 {
        self.rows * self.parts / 4
    }

    /// The first of those in `quarter`, for a matrix at `address`.
    pub(crate) fn first_lane(&self, address: u32, quarter: u32) -> u32 {
        let count = self.lanes_per_quarter();
        quarter * QUARTER + locate(address).0 % QUARTER / count * count
    }

    fn region(&self, address: u32, columns: u32) -> Region {
        let each = u128::MAX >> (u128::BITS - self.lanes_per_quarter());
        Region {
            lanes: (0..4).fold(0, |lanes, quarter| {
                lanes | each << self.first_lane(address, quarter)
            }),
            start: locate(address).1,
            columns,
        }
    }

    /// The result's cells in each block.
    pub fn accumulator(&self, address: u32) -> Region {
        self.region(address, self.part_columns())
    }

    /// The cells of an A that is in tensor memory. Each row is in the lanes that have it of the result.
    pub fn left_factor(&self, address: u32) -> Region {
        self.region(address, self.row_bytes / 4)
    }

    /// The cells of a sparse A's metadata.
    pub fn metadata(&self, address: u32) -> Region {
        match self.a.scalar.bits() {
            16.. => self.region(address.wrapping_add(self.selector), 1),
            _ => self.region(address, 2),
        }
    }

    /// The columns that have one cell of scale factors for each row of A, or each column of B. Each
    /// quarter has its own copy, 32 lines to a column.
    fn scale_columns(&self, factor: Factor) -> u32 {
        let lines = match factor {
            Factor::A => self.rows,
            Factor::B => self.part_columns(),
        };
        lines.div_ceil(QUARTER)
    }

    /// The column, from the operand's, and the byte that have the first line's scale factor for
    /// `block`. With a K of 96 they run on into the cells that follow those of all the lines.
    pub(crate) fn scale_place(&self, factor: Factor, block: u32) -> (u32, u32) {
        let index = self.elements(factor).first_scale + block;
        (
            index / 4 * self.scale_columns(factor).next_multiple_of(4),
            index % 4,
        )
    }

    /// The cells of a factor's scale factors.
    pub fn scales(&self, factor: Factor, address: u32) -> Region {
        let (last, _) = self.scale_place(factor, self.blocks.saturating_sub(1));
        Region {
            lanes: u128::MAX,
            start: locate(address).1,
            columns: last + self.scale_columns(factor),
        }
    }

    /// The columns of B that a zero-column mask descriptor skips.
    pub fn column_shift(&self, mask: u64) -> u32 {
        (mask >> 56) as u32 % 64
    }

    /// Whether a zero-column mask descriptor has a column of this part count as zero.
    pub(crate) fn is_zeroed(mask: u64, part: u32, column: u32) -> bool {
        let byte = |first: u32| u32::from((mask >> first) as u8);
        let (zeros, used) = (byte(40) + 1, byte(48) + 1);
        let starts_with_zeros = mask >> (32 + part) & 1 == 1;
        let position = (column + byte(8 * part)) % (zeros + used);
        mask >> 39 & 1 == 1
            && if starts_with_zeros {
                position < zeros
            } else {
                position >= used
            }
    }

    /// The shared addresses of the 16-byte chunks of a factor in one block, past `skipped` lines.
    pub fn chunks(
        &self,
        factor: Factor,
        descriptor: u64,
        skipped: u32,
    ) -> impl Iterator<Item = u32> + use<> {
        self.chunks_of(factor, descriptor, self.lines(factor, skipped))
    }

    /// The rows of A, or the columns of B, that are read in one block. In memory that has them side
    /// by side, they are whole chunks.
    pub(crate) fn lines(&self, factor: Factor, skipped: u32) -> Range<u32> {
        let end = match factor {
            Factor::A => self.rows,
            Factor::B => skipped + self.own_columns(),
        };
        let elements = self.elements(factor);
        let unit = if elements.is_transposed {
            128 / elements.scalar.bits()
        } else {
            1
        };
        skipped / unit * unit..end.next_multiple_of(unit)
    }

    pub(crate) fn chunks_of(
        &self,
        factor: Factor,
        descriptor: u64,
        lines: Range<u32>,
    ) -> impl Iterator<Item = u32> + use<> {
        let (elements, depth) = (self.elements(factor), self.depth(factor));
        let bytes = |count: u32| count * elements.scalar.bits() / 8;
        let (rows, bytes) = match elements.is_transposed {
            true => (0..depth, bytes(lines.start)..bytes(lines.end)),
            false => (lines, 0..bytes(depth)),
        };
        Descriptor::of_tcgen05(descriptor).chunks(rows, bytes, elements.is_transposed)
    }
}
