//! `ldmatrix` and its kin, `mma`, `wmma` and `wgmma`.

use grace_ir::{self as ir, Group, Matrix, Role, Tiles, matrix_shape};
use grace_ptx::{self as ptx, Space, Type};

use super::instruction::malformed;
use super::operands::Fit;
use super::{Decoded, Decoder};
use crate::execute::access::Access;
use crate::execute::fragment::Fragment;
use crate::execute::matrix::{FragmentAccess, TileAccess, transpose};
use crate::execute::product::{BlockScales, Operand, Product, Sparsity};
use crate::execute::resolve::Use;
use crate::float::Format;
use crate::registers::{Predicate, Slot};
use crate::step::vectorized;
use crate::tile::Scalar;
use crate::wgmma::{Factor, ROWS_PER_WARP, SharedFactor};

const fn integer(bits: u32, signed: bool) -> Scalar {
    Scalar::Integer { bits, signed }
}

const SCALARS: [(&str, Scalar); 15] = [
    ("f16", Scalar::Float(Format::F16)),
    ("bf16", Scalar::Float(Format::BF16)),
    ("tf32", Scalar::Float(Format::TF32)),
    ("f32", Scalar::Float(Format::F32)),
    ("f64", Scalar::Float(Format::F64)),
    ("e4m3", Scalar::Float(Format::E4M3)),
    ("e5m2", Scalar::Float(Format::E5M2)),
    ("e3m2", Scalar::Padded(Format::E3M2)),
    ("e2m3", Scalar::Padded(Format::E2M3)),
    ("e2m1", Scalar::Padded(Format::E2M1)),
    ("s32", integer(32, true)),
    ("s8", integer(8, true)),
    ("u8", integer(8, false)),
    ("s4", integer(4, true)),
    ("u4", integer(4, false)),
];

impl Decoder<'_, '_> {
    pub fn matrix(&mut self, matrix: Matrix) -> Decoded {
        self.ignore(&["sync", "aligned"]);
        if self.modifiers.contains(&"b1") {
            return Err(self.unsupported());
        }
        match matrix {
            Matrix::Tiles(tiles) => self.tiles(tiles),
            Matrix::Fragment(fragment) => self.fragment_access(fragment),
            Matrix::Transpose => self.transpose_tile(),
            Matrix::Multiply => self.mma(),
            Matrix::MultiplyFragments => self.wmma(),
            Matrix::Product {
                shape, is_sparse, ..
            } => self.wgmma(shape, is_sparse),
            Matrix::ProductFence => {
                self.aligned(Box::new(|_, _| Ok(())));
                Ok(())
            }
        }
    }

    /// A product is done as it is issued, so a wait only brings the warp together.
    pub fn product_group(&mut self, group: Group) -> Decoded {
        self.ignore(&["sync", "aligned"]);
        match group {
            Group::Commit => self.wait_for_warpgroup(),
            Group::Wait | Group::WaitAll => {
                self.optional(Type::U32)?;
                self.aligned(Box::new(|_, _| Ok(())));
            }
        }
        Ok(())
    }

    fn transpose_tile(&mut self) -> Decoded {
        if !self.take("m8n8") || !self.take("b16") {
            return Err(self.unsupported());
        }
        self.ignore(&["trans"]);
        let (d, [a]) = self.signature(Type::B32, [Type::B32])?;
        self.aligned(Box::new(move |cx, lanes| {
            let tile = transpose(cx.regs.row(a.low));
            cx.regs.write(d.low, lanes, &tile);
            Ok(())
        }));
        Ok(())
    }

    fn tiles(&mut self, described: Tiles) -> Decoded {
        let (usage, count) = (usage(described.writes), described.count);
        let (tiles, rows) = self.words_and_memory(usage, described.space, Type::B32)?;
        if tiles.len() != count as usize {
            return Err(malformed(format!("needs {count} registers")));
        }
        let access = TileAccess {
            tiles,
            rows,
            transposes: described.transposes,
            element: described.element,
            usage,
        };
        self.aligned(vectorized(
            #[inline(always)]
            move |cx, lanes| access.execute(cx, lanes),
        ));
        Ok(())
    }

    /// Takes a vector and a memory operand, of which the destination comes first.
    fn words_and_memory(
        &mut self,
        usage: Use,
        space: Option<Space>,
        ty: Type,
    ) -> Decoded<(Vec<Slot>, Access)> {
        if usage == Use::Read {
            return Ok((self.words(ty, true)?, self.access(space, 16)?));
        }
        let memory = self.access(space, 16)?;
        Ok((self.words(ty, false)?, memory))
    }

    /// Takes a vector.
    pub fn words(&mut self, ty: Type, are_written: bool) -> Decoded<Vec<Slot>> {
        let mut words = Vec::new();
        for element in self.operand()?.elements() {
            words.extend(match are_written {
                true => self.written_rows(element, ty, Fit::Exact)?,
                false => self.read_rows(element, ty, Fit::Exact)?,
            });
        }
        Ok(words)
    }

    fn matrix_shape(&mut self) -> Decoded<[u32; 3]> {
        (self.take_with(matrix_shape)).ok_or_else(|| malformed("lacks a shape"))
    }

    fn scalar(&mut self) -> Decoded<Scalar> {
        self.choose(&SCALARS).ok_or_else(|| self.unsupported())
    }

    fn fragment(
        &mut self,
        role: Role,
        scalar: Scalar,
        shape: [u32; 3],
        is_written: bool,
    ) -> Decoded<Fragment> {
        let words = self.words(register_type(scalar), is_written)?;
        fragment(role, scalar, shape, words)
    }

    fn mma(&mut self) -> Decoded {
        let shape = self.matrix_shape()?;
        let mut scalars = [
            self.scalar()?,
            self.scalar()?,
            self.scalar()?,
            self.scalar()?,
        ];
        let is_for_quad_pairs = shape == [8, 8, 4] && scalars[1].bits() == 16;
        if is_for_quad_pairs || !self.take("row") || !self.take("col") {
            return Err(self.unsupported());
        }
        // Each kind has so many scale factors for a row, unless a modifier says otherwise.
        let scales = self.choose(&[
            ("kind::f8f6f4", 0),
            ("kind::mxf8f6f4", 1),
            ("kind::mxf4", 2),
            ("kind::mxf4nvf4", 2),
        ]);
        if scales == Some(2) {
            scalars[1..3].fill(Scalar::Float(Format::E2M1));
        }
        self.product_of_fragments(shape, scalars, scales.unwrap_or(0))
    }

    /// Takes the metadata and the selector.
    fn sparsity(&mut self, a: Scalar, [m, n, k]: [u32; 3]) -> Decoded<Sparsity> {
        if [m, n] != [16, 8] || a.bits() > 32 || !matches!(k * a.bits(), 256 | 512) {
            return Err(malformed("has no sparse form of this shape"));
        }
        Ok(Sparsity {
            metadata: self.source(Type::B32)?.low,
            selector: self.number()? as u32 % 4,
            bits: a.bits(),
        })
    }

    /// Takes the modifiers and the operands of block scaling.
    fn block_scales(&mut self, count: u32) -> Decoded<BlockScales> {
        self.ignore(&["block_scale"]);
        let counts = [
            ("scale_vec::1X", 1),
            ("scale_vec::2X", 2),
            ("scale_vec::4X", 4),
        ];
        let types = [
            ("ue8m0", Scalar::Exponent),
            ("ue4m3", Scalar::Float(Format::E4M3)),
        ];
        let (count, scalar) = (self.choose(&counts).unwrap_or(count), self.require(&types)?);
        let mut factor = || {
            let data = self.source(Type::B32)?.low;
            match self.words(Type::B16, false)?[..] {
                [byte, thread] => Ok([data, byte, thread]),
                _ => Err(malformed("needs a byte and a thread for its scale factors")),
            }
        };
        Ok(BlockScales {
            count,
            scalar,
            a: factor()?,
            b: factor()?,
        })
    }

    /// A fragment is the same whichever way round it was in memory.
    fn wmma(&mut self) -> Decoded {
        self.ignore(&["row", "col"]);
        let (shape, half) = (self.matrix_shape()?, Scalar::Float(Format::F16));
        let scalars = match (self.scalar()?, self.scalar()?, self.choose(&SCALARS)) {
            (d, c, None) => [d, half, half, c],
            (d, a, Some(b)) => [d, a, b, self.scalar()?],
        };
        self.product_of_fragments(shape, scalars, 0)
    }

    fn product_of_fragments(
        &mut self,
        shape: [u32; 3],
        [d, a, b, c]: [Scalar; 4],
        scales: u32,
    ) -> Decoded {
        self.ignore(&["rn"]);
        let is_sparse = self.take("sp") || self.take("sp::ordered_metadata");
        let stored = [shape[0], shape[1], shape[2] >> u32::from(is_sparse)];
        let product = Product {
            d: self.fragment(Role::Accumulator, d, shape, true)?,
            a: Operand::Registers(self.fragment(Role::A, a, stored, false)?),
            b: Operand::Registers(self.fragment(Role::B, b, shape, false)?),
            c: self.fragment(Role::Accumulator, c, shape, false)?,
            adds_c: Predicate::TRUE,
            sparsity: is_sparse.then(|| self.sparsity(a, shape)).transpose()?,
            scales: (scales > 0)
                .then(|| self.block_scales(scales))
                .transpose()?,
            negates: false,
            saturates: self.take("satfinite"),
        };
        self.multiply_matrices(product);
        Ok(())
    }

    fn multiply_matrices(&mut self, product: Product) {
        self.aligned(Box::new(move |cx, lanes| product.execute(cx, lanes)));
    }

    fn fragment_access(&mut self, described: ir::Fragment) -> Decoded {
        let (usage, scalar) = (usage(described.writes), self.scalar()?);
        let by_rows = described.by_rows != (described.role == Role::B);
        let (words, memory) =
            self.words_and_memory(usage, described.space, register_type(scalar))?;
        let fragment = fragment(described.role, scalar, described.shape, words)?;
        let packed = self.constant(described.extents_in_memory()[1].into());
        let stride = self.optional(Type::U32)?.unwrap_or(packed).low;
        let access = FragmentAccess {
            fragment,
            memory,
            stride,
            by_rows,
            usage,
        };
        self.aligned(Box::new(move |cx, lanes| access.execute(cx, lanes)));
        Ok(())
    }

    fn wgmma(&mut self, [_, n, k]: [u32; 3], is_sparse: bool) -> Decoded {
        let shape = [ROWS_PER_WARP, n, k];
        let stored = [ROWS_PER_WARP, n, k >> u32::from(is_sparse)];
        let (d, a, b) = (self.scalar()?, self.scalar()?, self.scalar()?);
        if a.bits() != b.bits() {
            return Err(malformed("has factors of different sizes"));
        }
        let words = self.words(Type::B32, true)?;
        let mut product = Product {
            c: fragment(Role::Accumulator, d, shape, words.clone())?,
            d: fragment(Role::Accumulator, d, shape, words)?,
            a: match self.operands.first() {
                Some(ptx::Operand::Vector(_)) => {
                    Operand::Registers(self.fragment(Role::A, a, stored, false)?)
                }
                _ => self.described(Factor::A, a)?,
            },
            b: self.described(Factor::B, b)?,
            // Each warp has the metadata of its own rows, laid out as for `mma.sp`.
            sparsity: is_sparse
                .then(|| self.sparsity(a, [ROWS_PER_WARP, 8, k]))
                .transpose()?,
            adds_c: self.condition()?,
            scales: None,
            negates: false,
            saturates: self.take("satfinite"),
        };
        // Up to two signs, and then the transposes, which `SharedFactor` has read.
        for index in 0..self.operands.len().min(4) {
            if self.number()? < 0 && index < 2 {
                product.negates = !product.negates;
            }
        }
        self.multiply_matrices(product);
        Ok(())
    }

    /// Takes a descriptor.
    fn described(&mut self, factor: Factor, scalar: Scalar) -> Decoded<Operand> {
        let layout = SharedFactor::of(self.instruction, factor);
        Ok(Operand::Shared {
            layout: layout
                .filter(|layout| layout.element_bytes * 8 == scalar.bits())
                .ok_or_else(|| self.unsupported())?,
            scalar,
            descriptor: self.source(Type::B64)?,
        })
    }
}

fn usage(writes: bool) -> Use {
    if writes { Use::Write } else { Use::Read }
}

fn register_type(scalar: Scalar) -> Type {
    if scalar.bits() == 64 {
        Type::B64
    } else {
        Type::B32
    }
}

fn fragment(
    role: Role,
    scalar: Scalar,
    [m, n, k]: [u32; 3],
    words: Vec<Slot>,
) -> Decoded<Fragment> {
    let extents = match role {
        Role::A => [m, k],
        Role::B => [n, k],
        Role::Accumulator => [m, n],
    };
    Fragment::new(role, scalar, extents, words)
        .ok_or_else(|| malformed("has registers that do not fit its shape"))
}
