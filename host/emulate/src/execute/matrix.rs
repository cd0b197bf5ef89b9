//! Matrices whose elements are spread over a warp's registers, and their products.
//!
//! Products are summed in `f64` and rounded once. Tensor cores keep fewer bits, in an order that is
//! not documented, so the last bits can differ.

use grace_ir::{Pointer, Role};

use super::Context;
use super::access::Access;
use super::resolve::{Use, advance};
use crate::Effect;
use crate::float::{Format, Rounding};
use crate::lanes::{self, Row, low_bits, sign_extend};
use crate::registers::{Predicate, Registers, Slot, Value};
use crate::space::SHARED_BASE;
use crate::step::Flow;
use crate::wgmma::SharedFactor;

/// The type of a matrix's elements.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scalar {
    Float(Format),
    Integer { bits: u32, signed: bool },
}

impl Scalar {
    pub fn bits(self) -> u32 {
        match self {
            Self::Float(format) => format.bits().next_power_of_two(),
            Self::Integer { bits, .. } => bits,
        }
    }

    fn value(self, bits: u64) -> f64 {
        match self {
            Self::Float(format) => format.value(bits >> (self.bits() - format.bits())),
            Self::Integer { signed: true, .. } => sign_extend(bits, self.bits()) as f64,
            Self::Integer { .. } => bits as f64,
        }
    }

    fn round(self, x: f64, saturates: bool) -> u64 {
        match self {
            Self::Float(format) => format.round(x, Rounding::NearestEven),
            Self::Integer { .. } if saturates => x as i32 as u64,
            Self::Integer { .. } => x as i64 as u64,
        }
    }
}

/// A matrix in registers. B is kept transposed, so that a row of either factor runs along K.
pub struct Fragment {
    pub scalar: Scalar,
    pub rows: u32,
    pub columns: u32,
    words: Vec<Slot>,
    /// For each element that a lane holds, and each lane: `row * columns + column`.
    positions: Vec<Row>,
}

impl Fragment {
    /// `None` unless the words hold the matrix, once or several times over.
    pub fn new(
        role: Role,
        scalar: Scalar,
        [rows, columns]: [u32; 2],
        words: Vec<Slot>,
    ) -> Option<Self> {
        // Four lanes share a row of a tile that has eight rows. Each has `run` elements of it.
        let run = match role {
            Role::Accumulator => 2,
            Role::A | Role::B => (32 / scalar.bits()).max(1),
        };
        let (down, across) = (rows / 8, columns / (4 * run));
        let held = words.len() as u32 * 32 / scalar.bits();
        let tiles_exactly = down * 8 == rows && across * 4 * run == columns;
        if !tiles_exactly || held == 0 || !held.is_multiple_of(down * across * run) {
            return None;
        }
        let position = |element: u32| {
            let tile = element / run % (down * across);
            let (y, x) = match role {
                Role::B => (tile / across, tile % across),
                Role::A | Role::Accumulator => (tile % down, tile / down),
            };
            Row::from_fn(|lane| {
                (y * 8 + lane as u32 / 4) * columns
                    + (x * 4 + lane as u32 % 4) * run
                    + element % run
            })
        };
        Some(Self {
            scalar,
            rows,
            columns,
            words,
            positions: (0..held).map(position).collect(),
        })
    }

    /// The rows that hold an element, and its first bit in them.
    fn locate(&self, element: usize) -> (Value, u32) {
        let start = element * self.scalar.bits() as usize;
        let low = self.words[start / 32];
        let high = if self.scalar.bits() == 64 {
            self.words[start / 32 + 1]
        } else {
            Slot::ZERO
        };
        (Value { low, high }, start as u32 % 32)
    }

    /// The bits of each element, row after row.
    fn read(&self, regs: &Registers) -> Vec<u64> {
        let mut matrix = vec![0; (self.rows * self.columns) as usize];
        let kept = low_bits(self.scalar.bits());
        for (element, positions) in self.positions.iter().enumerate() {
            let (value, shift) = self.locate(element);
            let value = regs.view::<u64>(value);
            (0..32).for_each(|lane| {
                matrix[positions[lane] as usize] = value.get(lane) >> shift & kept
            });
        }
        matrix
    }

    fn write(&self, regs: &mut Registers, lanes: u32, matrix: &[u64]) {
        for (element, positions) in self.positions.iter().enumerate() {
            let (value, shift) = self.locate(element);
            for lane in lanes::each(lanes) {
                let below = regs.get(value, lane) & low_bits(shift);
                let bits = matrix[positions[lane] as usize] << shift;
                regs.set(value, lane, bits | below);
            }
        }
    }

    fn values(&self, regs: &Registers) -> Vec<f64> {
        self.read(regs)
            .into_iter()
            .map(|bits| self.scalar.value(bits))
            .collect()
    }
}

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
    fn values(&self, cx: &mut Context, lane: usize) -> Flow<Vec<f64>> {
        let (layout, scalar, descriptor) = match *self {
            Self::Registers(ref fragment) => return Ok(fragment.values(&cx.regs)),
            Self::Shared {
                layout,
                scalar,
                descriptor,
            } => (layout, scalar, cx.regs.get(descriptor, lane)),
        };
        let mut matrix = vec![0.0; (layout.lines * layout.depth) as usize];
        let bits = scalar.bits();
        for chunk in layout.chunks(descriptor, cx.warp % 4) {
            let (rank, offset) = (cx.block.rank, chunk.address.wrapping_sub(SHARED_BASE));
            let packed =
                u128::from_le_bytes(cx.fetch(lane, Pointer::Shared { rank, offset }, 16)?);
            for index in 0..128 / bits {
                let element = (packed >> (index * bits)) as u64 & low_bits(bits);
                matrix[(chunk.first + index * chunk.step) as usize] = scalar.value(element);
            }
        }
        Ok(matrix)
    }
}

/// An `mma`, a `wmma.mma`, or one warp's share of a `wgmma.mma_async`, which is done at once.
pub struct Product {
    pub a: Operand,
    pub b: Operand,
    pub c: Fragment,
    pub d: Fragment,
    pub adds_c: Predicate,
    /// Multiplies A: 1 or -1.
    pub sign: f64,
    pub saturates: bool,
}

impl Product {
    #[inline(always)]
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let (lane, width) = (lanes::first(lanes), self.d.columns as usize);
        let (a, b) = (self.a.values(cx, lane)?, self.b.values(cx, lane)?);
        let depth = b.len() / width;
        let b: Vec<_> = (0..b.len())
            .map(|at| b[at % width * depth + at / width])
            .collect();
        let mut sums = self.c.values(&cx.regs);
        if cx.regs.test(self.adds_c) & lanes == 0 {
            sums.fill(0.0);
        }
        for (sums, a) in sums.chunks_mut(width).zip(a.chunks(depth)) {
            for (a, b) in a.iter().zip(b.chunks(width)) {
                for (sum, b) in sums.iter_mut().zip(b) {
                    *sum = (a * self.sign).mul_add(*b, *sum);
                }
            }
        }
        let results: Vec<_> = sums
            .iter()
            .map(|&x| self.d.scalar.round(x, self.saturates))
            .collect();
        self.d.write(&mut cx.regs, lanes, &results);
        Ok(())
    }
}

/// A `wmma.load` or `wmma.store`.
pub struct FragmentAccess {
    pub fragment: Fragment,
    pub memory: Access,
    /// Elements from one line of memory to the next.
    pub stride: Slot,
    /// Whether a line of memory is a row of the fragment, not a column.
    pub by_rows: bool,
    pub usage: Use,
}

impl FragmentAccess {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let Fragment {
            rows,
            columns,
            scalar,
            ..
        } = self.fragment;
        let (lines, length, line_step, step) = match self.by_rows {
            true => (rows, columns, columns, 1),
            false => (columns, rows, 1, columns),
        };
        let (lane, bits) = (lanes::first(lanes), scalar.bits() as usize);
        let start = self.memory.pointer(cx, lane);
        let stride = u64::from(cx.regs.row(self.stride)[lane]) * bits as u64 / 8;
        let mut matrix = self.fragment.read(&cx.regs);
        let mut words = vec![0_u64; (length as usize * bits).div_ceil(64)];
        for line in 0..lines {
            let size = length * scalar.bits() / 8;
            let at = advance(start, u64::from(line) * stride);
            let resolved = cx.resolve(lane, at, (size, size.min(16)), self.usage)?;
            let elements = matrix[(line * line_step) as usize..]
                .iter_mut()
                .step_by(step as usize);
            let elements = (0..length as usize).map(|index| index * bits).zip(elements);
            if self.usage == Use::Read {
                let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..size as usize];
                resolved.read(cx.cluster, cx.launch, bytes);
                cx.show_range(
                    (self.memory.instruction, lane),
                    Effect::Read,
                    (resolved, size),
                    &[],
                );
                elements.for_each(|(at, element)| *element = words[at / 64] >> (at % 64));
            } else {
                words.fill(0);
                elements.for_each(|(at, element)| words[at / 64] |= *element << (at % 64));
                let bytes = &bytemuck::cast_slice(&words)[..size as usize];
                cx.show_range(
                    (self.memory.instruction, lane),
                    Effect::Write,
                    (resolved, size),
                    bytes,
                );
                resolved.write(cx.cluster, cx.launch, bytes);
            }
        }
        if self.usage == Use::Read {
            self.fragment.write(&mut cx.regs, lanes, &matrix);
        }
        Ok(())
    }
}

/// An `ldmatrix` or `stmatrix`: tiles of eight rows of eight halves, each row addressed by one lane.
pub struct TileAccess {
    pub tiles: Vec<Slot>,
    pub rows: Access,
    pub transposes: bool,
    pub usage: Use,
}

impl TileAccess {
    pub fn execute(&self, cx: &mut Context, lanes: u32) -> Flow {
        let mut tiles = [Row::ZERO; 4];
        let arranged = |tile: &Row| {
            if self.transposes {
                transpose(tile)
            } else {
                *tile
            }
        };
        for (index, (tile, &slot)) in tiles.iter_mut().zip(&self.tiles).enumerate() {
            if self.usage == Use::Write {
                *tile = arranged(cx.regs.row(slot));
            }
            let rows = bytemuck::cast_slice_mut(&mut tile.0).chunks_mut(16);
            for (lane, row) in (8 * index..)
                .zip(rows)
                .filter(|(lane, _)| lanes >> lane & 1 != 0)
            {
                let resolved = self.rows.resolve(cx, lane, self.usage)?;
                match self.usage {
                    Use::Read => resolved.read(cx.cluster, cx.launch, row),
                    Use::Write => resolved.write(cx.cluster, cx.launch, row),
                }
            }
        }
        if self.usage == Use::Read {
            (self.tiles.iter().zip(&tiles))
                .for_each(|(&slot, tile)| cx.regs.write(slot, lanes, &arranged(tile)));
        }
        Ok(())
    }
}

/// Transposes a tile of eight by eight halves.
pub fn transpose(tile: &Row) -> Row {
    let half = |row: usize, column: usize| tile[row * 4 + column / 2] >> (column % 2 * 16) & 0xFFFF;
    Row::from_fn(|lane| half(lane % 4 * 2, lane / 4) | half(lane % 4 * 2 + 1, lane / 4) << 16)
}
