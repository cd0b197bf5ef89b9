//! Matrix instructions, element by element.
//!
//! An element of a product is undefined if one in its row of A or in its column of B is, or if the
//! one that it is added to is. So the unused rows and columns of a ragged tile spoil no others.

use grace_ir::{Pointer, Role};

use super::Sink;
use super::marks::{Cell, Mark, union};
use super::memory::Location;
use super::rule::{Effect, Input, Register};
use crate::execute::Context;
use crate::execute::access::{Access, Target};
use crate::execute::resolve::{Resolved, Use, advance};
use crate::lanes::{self, low_bits};
use crate::space::SHARED_BASE;
use crate::wgmma::SharedFactor;

/// A factor in shared memory: its layout, its descriptor, its block and the warp's share of it.
pub type FactorKey = (SharedFactor, u64, u32, u32);

/// The most rows or columns of a product.
const MAX_LINES: usize = 256;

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
    Tiles {
        rows: Access,
        address: Option<Register>,
        tiles: Vec<Option<Cell>>,
        transposes: bool,
        usage: Use,
    },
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
            MatrixRule::Tiles {
                ref rows,
                address,
                ref tiles,
                transposes,
                usage,
            } if usage == now => {
                let addressing = lanes & low_bits(8 * tiles.len() as u32) as u32;
                address.inspect(|&address| _ = self.check_use(address, addressing, Sink::Address));
                self.follow_tiles((rows, addressing), tiles, transposes, usage);
            }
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
            MatrixRule::Product {
                ref factors,
                ref c,
                adds_c,
                ref d,
            } if now == Use::Read => {
                let adds_c = adds_c.value(&self.regs, lanes::first(lanes)) != 0;
                self.follow_product(factors, Some(c).filter(|_| adds_c), d, lanes);
            }
            MatrixRule::Tiles { .. }
            | MatrixRule::Fragment { .. }
            | MatrixRule::Transpose { .. }
            | MatrixRule::Product { .. } => {}
        }
    }

    /// Each of `lanes` addresses a row of eight halves.
    fn follow_tiles(
        &mut self,
        (rows, lanes): (&Access, u32),
        tiles: &[Option<Cell>],
        transposes: bool,
        usage: Use,
    ) {
        let cells = || tiles.iter().flatten().copied();
        let mut left = lanes;
        if usage == Use::Read {
            if !self.activity.marks.is_empty() {
                cells().for_each(|cell| self.activity.marks.clear(cell, lanes::ALL));
            }
            if self.cluster.undefined.bitmap.is_all_defined() {
                return;
            } else if rows.target == Target::Shared {
                left = crate::step::run_vectorized(
                    #[inline(always)]
                    || self.undefined_lanes(&rows.part(self, lanes), lanes, 16),
                );
            }
        }
        let is_marked = self.activity.marks.lanes_of(cells()) != 0;
        for lane in lanes::each(left) {
            let Ok(row) = rows.resolve(self, lane, usage) else {
                return;
            };
            if usage == Use::Write {
                row.define(self.cluster, self.launch, 16);
            }
            let Some(cell) = tiles[lane / 8].filter(|_| usage == Use::Read || is_marked) else {
                continue;
            };
            for index in 0..8 {
                let (y, x) = if transposes {
                    (index, lane % 8)
                } else {
                    (lane % 8, index)
                };
                let (holder, shift) = (y * 4 + x / 2, x as u32 % 2 * 16);
                let (row, held) = (Location::Common(row), self.activity.marks.get(cell, holder));
                if usage == Use::Read {
                    let mark = self.mark_at(lane, (row, 16), 2 * index as u32, 2);
                    (self.activity.marks).set(cell, holder, held.or(mark.shifted(shift)));
                } else {
                    self.leave_mark(holder, row.plus(2 * index as u32), 2, held.field(shift, 16));
                }
            }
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

    fn follow_product(
        &mut self,
        factors: &[Factor; 2],
        c: Option<&Fragment>,
        d: &Fragment,
        lanes: u32,
    ) {
        let [rows, columns] = factors
            .each_ref()
            .map(|factor| self.lines_of(factor, lanes));
        let addends = c.map(|c| c.marked(self)).unwrap_or_default();
        d.clear(self, lanes);
        for (element, mark) in addends {
            d.add_mark(self, element, mark.spread(d.width));
        }
        if rows.is_none() && columns.is_none() {
            return;
        }
        for element in d.elements(lanes) {
            let lines = [(&rows, element.row), (&columns, element.column)];
            let marks = lines.map(|(all, line)| all.as_ref().map(|all| all[line as usize]));
            d.add_mark(
                self,
                element,
                union(marks.into_iter().flatten()).spread(d.width),
            );
        }
    }

    /// A mark for each row of A, or for each column of B, unless all are defined.
    fn lines_of(&mut self, factor: &Factor, lanes: u32) -> Option<Vec<Mark>> {
        let mut lines: Option<Vec<Mark>> = None;
        let mut add = |line: u32, mark: Mark| {
            let known =
                &mut lines.get_or_insert_with(|| vec![Mark::default(); MAX_LINES])[line as usize];
            *known = known.or(mark);
        };
        let (layout, descriptor, share) = match *factor {
            Factor::Registers(ref fragment) => {
                (fragment.marked(self).into_iter())
                    .for_each(|(element, mark)| add(element.row, mark));
                return lines;
            }
            Factor::Shared { .. } if self.cluster.undefined.bitmap.is_all_defined() => return None,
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
            return None;
        }
        // Each line of a factor has 32 bytes.
        let bytes = 32 / layout.depth;
        let start = self.launch.program.shared_start(rank) * 4;
        let [_, columns] = layout.shape_in_memory();
        for (chunk, address) in (0..).zip(layout.chunks(key.1, share)) {
            let at = Resolved::Shared(start + address.wrapping_sub(SHARED_BASE) as usize);
            for index in 0..if at.is_undefined(self, 16) {
                16 / bytes
            } else {
                0
            } {
                let mark = self.mark_at(lane, (Location::Common(at), 16), index * bytes, bytes);
                if mark.bits != 0 {
                    let element = chunk * 16 / bytes + index;
                    add(
                        if layout.is_transposed {
                            element % columns
                        } else {
                            element / columns
                        },
                        mark,
                    );
                }
            }
        }
        if lines.is_none() {
            self.cluster.undefined.defined_factors.insert(key);
        }
        lines
    }
}
