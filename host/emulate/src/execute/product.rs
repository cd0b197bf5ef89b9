//! `mma`, `wmma.mma` and `wgmma.mma_async`.

use grace_ir::Pointer;

use super::Context;
use super::fragment::Fragment;
use super::resolve::Use;
use crate::Factor;
use crate::lanes;
use crate::registers::{Predicate, Registers, Slot, Value};
use crate::space::SHARED_BASE;
use crate::step::Flow;
use crate::tile::{Packed, Scalar, Scratch, Tile};
use crate::wgmma::SharedFactor;

/// A or B.
pub enum Operand {
    Registers(Fragment),
    Shared {
        layout: SharedFactor,
        scalar: Scalar,
        descriptor: Value,
    },
}

impl Operand {
    /// Decodes it into `tile`, whose rows are to run along K, or else across it.
    fn load(
        &self,
        (cx, lane): (&mut Context, usize),
        along_k: bool,
        (packed, tile): (&mut Packed, &mut Tile),
    ) -> Flow {
        let (scalar, is_along_k) = match *self {
            Self::Registers(ref fragment) => {
                fragment.read(&cx.regs, packed);
                (fragment.scalar, true)
            }
            Self::Shared {
                layout,
                scalar,
                descriptor,
            } => {
                let descriptor = cx.regs.get(descriptor, lane);
                packed.reshape(scalar.bits(), layout.shape_in_memory());
                let chunks = layout.chunks(descriptor, cx.warp);
                cx.read_chunks((lane, cx.block.rank), chunks, packed.bytes_mut())?;
                (scalar, !layout.is_transposed)
            }
        };
        if is_along_k != along_k {
            packed.transpose();
        }
        tile.decode(scalar, packed);
        Ok(())
    }
}

impl Context<'_> {
    /// Fills `bytes` from the 16-byte chunks at these shared addresses of the block of this rank.
    #[inline]
    pub fn read_chunks(
        &self,
        (lane, rank): (usize, u32),
        addresses: impl Iterator<Item = u32>,
        bytes: &mut [u8],
    ) -> Flow {
        let program = self.launch.program;
        let shared: &[u8] =
            bytemuck::cast_slice(&self.cluster.shared[program.shared_start(rank)..]);
        let shared = shared[..program.shared_bytes as usize].as_chunks::<16>().0;
        let (mut chunks, mut outside) = (bytes.as_chunks_mut::<16>().0.iter_mut(), None);
        addresses.for_each(|address| {
            let offset = address.wrapping_sub(SHARED_BASE);
            match (chunks.next(), shared.get(offset as usize / 16)) {
                (Some(to), Some(from)) => *to = *from,
                _ => outside = outside.or(Some(offset)),
            }
        });
        outside.map_or(Ok(()), |offset| {
            let at = Pointer::Shared { rank, offset };
            self.resolve(lane, at, (16, 16), Use::Read).map(drop)
        })
    }

    /// Lends `work` the room for a product.
    pub fn with_scratch<T>(&mut self, work: impl FnOnce(&mut Self, &mut Scratch) -> T) -> T {
        let mut scratch = self.cluster.scratch.take().unwrap_or_default();
        let result = work(self, &mut scratch);
        self.cluster.scratch = Some(scratch);
        result
    }
}

/// The scale factors of an `mma`.
pub struct BlockScales {
    /// How many each row of A and each column of B has.
    pub count: u32,
    pub scalar: Scalar,
    /// For each factor: the register that has them, its first byte, and which lanes of each four.
    pub a: [Slot; 3],
    pub b: [Slot; 3],
}

impl BlockScales {
    /// The register, the lane and the first bit of a scale factor of a row of A or a column of B.
    pub fn place(
        &self,
        (regs, lane): (&Registers, usize),
        factor: Factor,
        line: u32,
        block: u32,
    ) -> (Slot, usize, u32) {
        let selector = |slot: Slot| regs.row(slot)[lane] % 4;
        let ([data, byte, _], holder) = match factor {
            Factor::A => (self.a, line % 8 * 4 + selector(self.a[2]) * 2 + line / 8),
            Factor::B => (self.b, line * 4 + selector(self.b[2])),
        };
        (data, holder as usize % 32, (selector(byte) + block) % 4 * 8)
    }

    fn apply(&self, regs: &Registers, lane: usize, a: &mut Tile, b: &mut Tile) {
        let scale = |factor, line, block| {
            let (data, holder, start) = self.place((regs, lane), factor, line, block);
            (self.scalar).value((regs.row(data)[holder] >> start & 0xFF).into())
        };
        a.scale_rows(self.count, |row, block| scale(Factor::A, row, block));
        b.scale_columns(self.count, |column, block| scale(Factor::B, column, block));
    }
}

/// The operands that say where a sparse A has its elements.
pub struct Sparsity {
    pub metadata: Slot,
    /// Which of each four lanes have the metadata, if not all of them do.
    pub selector: u32,
    /// Of one element.
    pub bits: u32,
}

impl Sparsity {
    /// The lane, the first bit and the width of each part of a row's indices, from the lowest on.
    /// Four lanes have those of two rows that are eight apart. A row stores `depth` elements.
    pub fn fields(&self, row: u32, depth: u32) -> impl Iterator<Item = (usize, u32, u32)> {
        let (parts, is_narrow) = (1 + u32::from(depth * self.bits > 128), self.bits < 16);
        let first = self.selector * (parts << u32::from(is_narrow));
        (0..parts).map(move |part| {
            let (holder, start, width) = match is_narrow {
                true => (row / 8 + 2 * part, 0, 32),
                false => (part, row / 8 * 16, 16),
            };
            ((row % 8 * 4 + (first + holder) % 4) as usize, start, width)
        })
    }

    fn spread(&self, regs: &Registers, stored: &Tile, a: &mut Tile) {
        let metadata = regs.row(self.metadata);
        a.spread(stored, self.bits, |row| {
            let fields = (0..).zip(self.fields(row, stored.shape()[1]));
            fields.fold(0, |indices, (part, (lane, start, width))| {
                indices
                    | (u64::from(metadata[lane] >> start) & lanes::low_bits(width))
                        << (part * width)
            })
        });
    }
}

/// An `mma`, a `wmma.mma`, or one warp's share of a `wgmma.mma_async`, which is done at once.
pub struct Product {
    pub a: Operand,
    pub b: Operand,
    pub c: Fragment,
    pub d: Fragment,
    pub adds_c: Predicate,
    pub sparsity: Option<Sparsity>,
    pub scales: Option<BlockScales>,
    /// Whether the product is subtracted.
    pub negates: bool,
    pub saturates: bool,
}

impl Product {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        if cx.launch.follows_undefined {
            cx.follow_product(self, lanes);
        }
        cx.with_scratch(|cx, Scratch { packed, a, b, sums }| {
            let lane = lanes::first(lanes);
            self.a.load((cx, lane), true, (packed, a))?;
            if let Some(sparsity) = &self.sparsity {
                std::mem::swap(a, b);
                sparsity.spread(&cx.regs, b, a);
            }
            self.b.load((cx, lane), false, (packed, b))?;
            if let Some(scales) = &self.scales {
                scales.apply(&cx.regs, lane, a, b);
            }
            if self.negates {
                a.values_mut().iter_mut().for_each(|x| *x = -*x);
            }
            if cx.regs.test(self.adds_c) & lanes == 0 {
                sums.reshape([self.c.rows, self.c.columns]);
                sums.values_mut().fill(0.0);
            } else {
                self.c.read(&cx.regs, packed);
                sums.decode(self.c.scalar, packed);
            }
            sums.add_product(a, b);
            sums.encode(self.d.scalar, self.saturates, packed);
            self.d.write(&mut cx.regs, lanes, packed);
            Ok(())
        })
    }
}
