//! Matrix instructions, element by element.
//!
//! An element of a product is undefined if one in its row of A or in its column of B is, or if the
//! one that it is added to is. So the unused rows and columns of a ragged tile spoil no others.

use grace_ir::{Pointer, Role};

use super::factors::{Chunking, Lines};
use super::marks::{Cell, Mark};
use super::memory::Location;
use super::rule::{Effect, Input, Register};
use super::tiles::TileRule;
use crate::execute::Context;
use crate::execute::access::Access;
use crate::execute::product as execute;
use crate::execute::resolve::{Resolved, Use, advance};
use crate::lanes;
use crate::registers::Slot;
use crate::wgmma::SharedFactor;

/// A factor in shared memory: its layout, its descriptor, its block and the warp's share of it.
pub type FactorKey = (SharedFactor, u64, u32, u32);

/// A matrix in a warp's registers. B is transposed, so that a row of either factor runs along K.
pub struct Fragment {
    pub role: Role,
    pub rows: u32,
    pub columns: u32,
    /// The bits of an element.
    pub width: u32,
    /// `None` for a number.
    pub words: Vec<Option<Cell>>,
}

/// A or B.
pub enum Factor {
    Registers(Fragment),
    Shared {
        layout: SharedFactor,
        descriptor: Input,
        /// Whether each warp of the four reads rows of its own.
        is_shared_out: bool,
    },
}

/// What a matrix instruction moves or computes.
pub enum MatrixRule {
    /// `ldmatrix` or `stmatrix`.
    Tiles(TileRule),
    /// `wmma.load` or `wmma.store`.
    Fragment {
        memory: Access,
        stride: Input,
        fragment: Fragment,
        /// Whether a line of memory is a row of the fragment, not a column.
        by_rows: bool,
        usage: Use,
    },
    /// `movmatrix`
    Transpose { to: Cell, from: Option<Cell> },
    /// The product itself has this followed, as it knows where its scale factors are.
    Product {
        factors: [Factor; 2],
        c: Fragment,
        adds_c: Input,
        d: Fragment,
    },
}

/// Where one lane has one element of a [`Fragment`].
#[derive(Clone, Copy)]
struct Element {
    index: u32,
    lane: usize,
    row: u32,
    column: u32,
}

impl Fragment {
    /// The elements that `lanes` hold. Tiles of eight rows follow each other down A and the
    /// accumulator, and along B. Four lanes share a row of a tile, and each has `run` elements of it.
    fn elements(&self, lanes: u32) -> impl Iterator<Item = Element> {
        let run = match self.role {
            Role::Accumulator => 2,
            Role::A | Role::B => (32 / self.width).max(1),
        };
        let (down, across) = ((self.rows / 8).max(1), (self.columns / (4 * run)).max(1));
        (0..self.words.len() as u32 * 32 / self.width).flat_map(move |index| {
            let tile = index / run % (down * across);
            let (y, x) = match self.role {
                Role::B => (tile / across, tile % across),
                Role::A | Role::Accumulator => (tile % down, tile / down),
            };
            lanes::each(lanes).map(move |lane| Element {
                index,
                lane,
                row: y * 8 + lane as u32 / 4,
                column: (x * 4 + lane as u32 % 4) * run + index % run,
            })
        })
    }

    /// The register that holds an element, and its first bit there.
    fn locate(&self, element: Element) -> Option<(Register, u32)> {
        let start = element.index * self.width;
        let (first, width) = (self.words[start as usize / 32]?, self.width.max(32));
        Some((Register { first, width }, start % 32))
    }

    fn marked_lanes(&self, cx: &Context) -> u32 {
        (cx.activity.marks).lanes_of(self.words.iter().flatten().copied())
    }

    /// The elements that have a mark.
    fn marked(&self, cx: &Context) -> Vec<(Element, Mark)> {
        let mark = |element: Element| {
            let (register, start) = self.locate(element)?;
            let mark = (cx.activity.marks.of(register, element.lane)).field(start, self.width);
            (mark.bits != 0).then_some((element, mark))
        };
        match self.marked_lanes(cx) {
            0 => Vec::new(),
            lanes => self.elements(lanes).filter_map(mark).collect(),
        }
    }

    fn clear(&self, cx: &mut Context, lanes: u32) {
        if !cx.activity.marks.is_empty() {
            (self.words.iter().flatten()).for_each(|&cell| cx.activity.marks.clear(cell, lanes));
        }
    }

    /// Gets the marks of a sum of `addends` and defined values.
    fn take_addends(&self, cx: &mut Context, addends: &Self, lanes: u32) {
        if cx.activity.marks.is_empty() {
            return;
        } else if self.width == 32 && self.words == addends.words {
            let marks = &mut cx.activity.marks;
            let cells = self.words.iter().flatten();
            return cells.for_each(|&cell| marks.spread(cell, marks.lanes(cell) & lanes, u32::MAX));
        }
        let marked = addends.marked(cx);
        self.clear(cx, lanes);
        for (element, mark) in marked {
            self.add_mark(cx, element, mark.spread(self.width));
        }
    }

    fn add_mark(&self, cx: &mut Context, element: Element, mark: Mark) {
        if let Some((register, start)) = self.locate(element).filter(|_| mark.bits != 0) {
            let others = cx.activity.marks.of(register, element.lane);
            (cx.activity.marks).put(register, element.lane, others.or(mark.shifted(start)));
        }
    }
}

impl Context<'_> {
    /// A whole warp is about to run an aligned op, or has just run it. Reads are followed before,
    /// while the address is still there, and writes after, since writing defines.
    #[inline(always)]
    pub(crate) fn follow_aligned(&mut self, lanes: u32, now: Use) {
        if self.launch.follows_undefined
            && let Some(Effect::Matrix(matrix)) = self.rule().map(|rule| &rule.effect)
        {
            self.follow_matrix(matrix, lanes, now);
        }
    }

    #[inline(never)]
    fn follow_matrix(&mut self, matrix: &MatrixRule, lanes: u32, now: Use) {
        match *matrix {
            MatrixRule::Tiles(ref tiles) if tiles.usage == now => tiles.follow(self, lanes),
            MatrixRule::Fragment {
                ref memory,
                stride,
                ref fragment,
                by_rows,
                usage,
            } if usage == now => {
                let lane = lanes::first(lanes);
                let stride = u64::from(stride.value(&self.regs, lane) as u32 * fragment.width / 8);
                let lines = (memory.pointer(self, lane), stride, by_rows);
                self.follow_fragment(fragment, lanes, lines, usage);
            }
            MatrixRule::Transpose { to, from } if now == Use::Read => {
                let marks = &mut self.activity.marks;
                let old: [Mark; 32] = std::array::from_fn(|lane| {
                    from.map(|from| marks.get(from, lane)).unwrap_or_default()
                });
                for lane in lanes::each(lanes) {
                    let half = |index: usize| {
                        let (row, column) = (lane % 4 * 2 + index, lane / 4);
                        old[row * 4 + column / 2].field(column as u32 % 2 * 16, 16)
                    };
                    marks.set(to, lane, half(0).or(half(1).shifted(16)));
                }
            }
            MatrixRule::Tiles(_)
            | MatrixRule::Fragment { .. }
            | MatrixRule::Transpose { .. }
            | MatrixRule::Product { .. } => {}
        }
    }

    /// The lines of memory start at a pointer, lie some bytes apart, and are rows or else columns.
    fn follow_fragment(
        &mut self,
        fragment: &Fragment,
        lanes: u32,
        (start, stride, by_rows): (Pointer, u64, bool),
        usage: Use,
    ) {
        let (count, length) = match by_rows {
            true => (fragment.rows, fragment.columns),
            false => (fragment.columns, fragment.rows),
        };
        let size = length * fragment.width / 8;
        let line = |index| {
            self.resolve(
                0,
                advance(start, u64::from(index) * stride),
                (size, 1),
                usage,
            )
        };
        let Ok(lines) = (0..count).map(line).collect::<Result<Vec<Resolved>, _>>() else {
            return;
        };
        // An element's first byte, and its first bit in that.
        let locate = |Element { row, column, .. }| {
            let (line, index) = if by_rows {
                (row, column)
            } else {
                (column, row)
            };
            let bit = index * fragment.width;
            (
                Location::Common(lines[line as usize]).plus(bit / 8),
                bit % 8,
            )
        };
        let bytes = fragment.width.div_ceil(8);
        if usage == Use::Write {
            (lines.iter()).for_each(|line| line.define(self.cluster, self.launch, size as usize));
            for (element, mark) in fragment.marked(self) {
                self.leave_element(element.lane, locate(element).0, bytes, mark);
            }
            return;
        }
        fragment.clear(self, lanes);
        if lines
            .iter()
            .any(|line| line.is_undefined(self, size as usize))
        {
            for element in fragment.elements(lanes) {
                let (at, bit) = locate(element);
                let mark = self.mark_of_element(element.lane, (at, bytes), 0, bytes);
                fragment.add_mark(self, element, mark.field(bit, fragment.width));
            }
        }
    }

    /// `lanes` are about to compute `product`.
    #[inline(never)]
    pub(crate) fn follow_product(&mut self, product: &execute::Product, lanes: u32) {
        let Some(Effect::Matrix(matrix)) = self.rule().map(|rule| &rule.effect) else {
            return;
        };
        let MatrixRule::Product {
            factors,
            c,
            adds_c,
            d,
        } = &**matrix
        else {
            return;
        };
        let lane = lanes::first(lanes);
        let [mut rows, mut columns] = factors
            .each_ref()
            .map(|factor| self.lines_of(factor, lanes));
        if !self.activity.marks.is_empty() {
            self.add_scales_and_metadata(product, lane, [&mut rows, &mut columns]);
        }
        match adds_c.value(&self.regs, lane) {
            0 => d.clear(self, lanes),
            _ => d.take_addends(self, c, lanes),
        }
        if rows.is_empty() && columns.is_empty() {
            return;
        }
        for element in d.elements(lanes) {
            let mark = rows.get(element.row).or(columns.get(element.column));
            d.add_mark(self, element, mark.spread(d.width));
        }
    }

    /// A line is also undefined if one of its scale factors is, or the metadata of a sparse row.
    fn add_scales_and_metadata(
        &self,
        product: &execute::Product,
        lane: usize,
        [rows, columns]: [&mut Lines; 2],
    ) {
        let mark = |slot: Slot, lane| {
            (slot.cell()).map_or_else(Mark::default, |cell| self.activity.marks.get(cell, lane))
        };
        if let Some(sparsity) = &product.sparsity {
            let depth = match &product.a {
                execute::Operand::Registers(fragment) => fragment.columns,
                execute::Operand::Shared { layout, .. } => layout.depth,
            };
            for row in 0..product.d.rows {
                for (holder, start, width) in sparsity.fields(row, depth) {
                    rows.add(row, mark(sparsity.metadata, holder).field(start, width));
                }
            }
        }
        let Some(scales) = &product.scales else {
            return;
        };
        for (factor, [_, byte, thread], count, lines) in [
            (crate::Factor::A, scales.a, product.d.rows, rows),
            (crate::Factor::B, scales.b, product.d.columns, columns),
        ] {
            let selectors = mark(byte, lane).or(mark(thread, lane)).field(0, 2);
            for (line, block) in
                (0..count).flat_map(|line| (0..scales.count).map(move |block| (line, block)))
            {
                let (data, holder, start) = scales.place((&self.regs, lane), factor, line, block);
                lines.add(line, mark(data, holder).field(start, 8).or(selectors));
            }
        }
    }

    fn lines_of(&mut self, factor: &Factor, lanes: u32) -> Lines {
        let mut lines = Lines::default();
        let (layout, descriptor, share) = match *factor {
            Factor::Registers(ref fragment) => {
                (fragment.marked(self).into_iter())
                    .for_each(|(element, mark)| lines.add(element.row, mark));
                return lines;
            }
            Factor::Shared {
                layout,
                descriptor,
                is_shared_out,
            } => (
                layout,
                descriptor,
                if is_shared_out { self.warp % 4 } else { 0 },
            ),
        };
        let (lane, rank) = (lanes::first(lanes), self.block.rank);
        let key = (layout, descriptor.value(&self.regs, lane), rank, share);
        if self.cluster.undefined.defined_factors.contains(&key) {
            return lines;
        }
        let chunking = Chunking {
            per_chunk: 16 / layout.element_bytes,
            bits: 8 * layout.element_bytes,
            per_row: layout.shape_in_memory()[1],
            is_transposed: layout.is_transposed,
        };
        lines = self.shared_lines((lane, rank), layout.chunks(key.1, share), chunking);
        if lines.is_empty() {
            self.cluster.undefined.defined_factors.insert(key);
        }
        lines
    }
}
