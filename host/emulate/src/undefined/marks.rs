//! The undefined bits of a warp's registers and local memory, and where each came from.

use std::cmp::Reverse;

use super::atomic::Swap;
use super::detour::Detours;
use super::padding::Padding;
use super::rule::Register;
use super::spans::Span;
use crate::lanes::{self, Row, low_bits};
use crate::registers::{Predicate, Slot};

/// One word, or one predicate, that each lane of a warp has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cell {
    pub bank: Bank,
    pub index: u32,
}

/// What a [`Cell`] is one of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bank {
    Rows,
    Predicates,
    Local,
}

impl Bank {
    pub fn cell(self, index: u32) -> Cell {
        Cell { bank: self, index }
    }
}

impl Slot {
    /// `None` for a constant.
    pub(crate) fn cell(self) -> Option<Cell> {
        self.index().map(|index| Bank::Rows.cell(index))
    }
}

impl Predicate {
    pub(crate) fn cell(self) -> Cell {
        Bank::Predicates.cell(self.index())
    }
}

/// What gave an undefined value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    #[default]
    Shared,
    Global,
    Tensor,
    /// A shuffle from a lane that takes no part in it.
    Lane,
    /// The block's index in the answer to a cancellation that failed.
    Refusal,
}

/// The most that has been done to a value since it was read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// Its bits are where they were, though others may have been set or cleared beside them.
    #[default]
    Kept,
    /// They have been shifted or packed.
    Moved,
    Computed,
}

/// The read that an undefined value comes from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cause {
    pub source: Source,
    /// An offset in a block's shared memory, a generic address, an address in tensor memory, or a lane.
    pub address: u64,
    pub size: u32,
    /// An op of the instruction.
    pub pc: u32,
    /// The thread's block in the cluster, and its number there.
    pub rank: u8,
    pub thread: u16,
    pub handling: Handling,
    pub padding: Padding,
}

impl Cause {
    pub fn handled(self, handling: Handling) -> Self {
        let handling = self.handling.max(handling);
        Self { handling, ..self }
    }

    /// Whether its bits are as they were read from among these bytes of global memory.
    pub fn is_kept_from(self, address: u64, len: u32) -> bool {
        (self.source, self.handling) == (Source::Global, Handling::Kept)
            && self.address < address + u64::from(len)
            && address < self.address + u64::from(self.size)
    }

    /// Of several causes, the least by this is to blame.
    pub fn mildness(self) -> (Padding, Reverse<Handling>) {
        (self.excuse(), Reverse(self.handling))
    }

    /// What storing it in global memory would be taken for.
    pub fn excuse(self) -> Padding {
        match self.handling {
            Handling::Kept | Handling::Moved => self.padding,
            Handling::Computed => Padding::No,
        }
    }
}

/// The undefined bits of one lane's value. If there are none, the cause means nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark {
    pub bits: u64,
    pub cause: Cause,
}

impl Mark {
    /// The bits of both, with the graver cause, or else this one's.
    pub fn or(self, other: Self) -> Self {
        let is_graver = other.bits != 0 && other.cause.mildness() < self.cause.mildness();
        Self {
            bits: self.bits | other.bits,
            cause: if self.bits == 0 || is_graver {
                other.cause
            } else {
                self.cause
            },
        }
    }

    pub fn with_bits(self, bits: u64) -> Self {
        Self { bits, ..self }
    }

    /// `len` bits from `start` on, moved to the bottom.
    pub fn field(self, start: u32, len: u32) -> Self {
        self.with_bits(self.bits >> start & low_bits(len))
    }

    pub fn shifted(self, up: u32) -> Self {
        self.with_bits(self.bits << up)
    }

    /// That of a result of `width` bits, each of which depends on all of this value.
    pub fn spread(self, width: u32) -> Self {
        Self {
            bits: if self.bits == 0 { 0 } else { low_bits(width) },
            cause: self.cause.handled(Handling::Computed),
        }
    }
}

/// The marks of all of `marks` together.
pub fn union(marks: impl IntoIterator<Item = Mark>) -> Mark {
    marks.into_iter().fold(Mark::default(), Mark::or)
}

/// A mark of an outer call of a recursive function.
pub struct Saved {
    pub lane: usize,
    /// How many words of registers the lane had saved by then.
    pub depth: usize,
    pub cell: Cell,
    pub mark: Mark,
}

#[derive(Default)]
struct Entry {
    /// The lanes that have a mark. What the others have in `marks` is stale.
    lanes: u32,
    marks: Option<Box<LaneMarks>>,
}

/// Each lane's mark of one cell.
#[derive(Clone)]
struct LaneMarks {
    bits: Row,
    /// The lanes whose value has been computed with, whatever their cause says.
    computed: u32,
    causes: [Cause; 32],
    /// The lanes whose value has a span.
    spanned: u32,
    spans: Option<Box<[Span; 32]>>,
}

impl Default for LaneMarks {
    fn default() -> Self {
        Self {
            bits: Row::ZERO,
            computed: 0,
            causes: Default::default(),
            spanned: 0,
            spans: None,
        }
    }
}

/// A warp's marks.
#[derive(Default)]
pub struct Marks {
    /// How many cells have one.
    count: u32,
    /// By bank and index, as far as any cell has had one.
    banks: [Vec<Entry>; 3],
    pub saved: Vec<Saved>,
    pub detours: Detours,
    /// The latest of each lane, once one has had any.
    pub swaps: Option<Box<[Option<Swap>; 32]>>,
    /// If not, no cell has a span.
    pub may_have_spans: bool,
}

impl Marks {
    /// If so, no instruction's rule can have anything to do.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count | self.detours.lanes == 0
    }

    /// The lanes in which `cell` has a mark.
    #[inline]
    pub fn lanes(&self, cell: Cell) -> u32 {
        (self.banks[cell.bank as usize].get(cell.index as usize)).map_or(0, |entry| entry.lanes)
    }

    pub fn lanes_of(&self, cells: impl IntoIterator<Item = Cell>) -> u32 {
        (cells.into_iter()).fold(0, |lanes, cell| lanes | self.lanes(cell))
    }

    #[inline]
    pub fn get(&self, cell: Cell, lane: usize) -> Mark {
        match self.banks[cell.bank as usize].get(cell.index as usize) {
            Some(Entry {
                lanes,
                marks: Some(marks),
            }) if lanes >> lane & 1 != 0 => Mark {
                bits: marks.bits[lane].into(),
                cause: match marks.computed >> lane & 1 {
                    0 => marks.causes[lane],
                    _ => marks.causes[lane].handled(Handling::Computed),
                },
            },
            _ => Mark::default(),
        }
    }

    /// Only the low 32 bits of `mark` count.
    #[inline]
    pub fn set(&mut self, cell: Cell, lane: usize, mark: Mark) {
        let mark = mark.field(0, 32);
        if mark.bits == 0 {
            return self.clear(cell, 1 << lane);
        }
        let marks = self.open(cell, 1 << lane);
        (marks.bits[lane], marks.causes[lane]) = (mark.bits as u32, mark.cause);
        marks.computed &= !(1 << lane);
    }

    /// Says that `lanes`, of which there must be one, have a mark. The caller fills those in.
    #[inline]
    fn open(&mut self, cell: Cell, lanes: u32) -> &mut LaneMarks {
        let (bank, index) = (&mut self.banks[cell.bank as usize], cell.index as usize);
        if index >= bank.len() {
            bank.resize_with(index + 1, Entry::default);
        }
        let entry = &mut bank[index];
        self.count += u32::from(entry.lanes == 0);
        entry.lanes |= lanes;
        let marks = entry.marks.get_or_insert_with(Box::default);
        marks.spanned &= !lanes;
        marks
    }

    /// The lanes in which `cell` has a mark and a span.
    pub fn lanes_with_span(&self, cell: Cell) -> u32 {
        let entry = self.banks[cell.bank as usize].get(cell.index as usize);
        let spanned = entry.and_then(|it| Some(it.lanes & it.marks.as_ref()?.spanned));
        spanned.unwrap_or(0)
    }

    pub fn span(&self, cell: Cell, lane: usize) -> Option<Span> {
        let entry = self.banks[cell.bank as usize].get(cell.index as usize)?;
        let spans = entry.marks.as_ref()?.spans.as_ref()?;
        (self.lanes_with_span(cell) >> lane & 1 != 0).then(|| spans[lane])
    }

    /// Says that a word lies in a span, until it gets another mark. One number makes it defined.
    pub fn narrow(&mut self, cell: Cell, lane: usize, span: Span) {
        let mark = self.get(cell, lane);
        let mark = mark.with_bits(mark.bits & span.varying_bits());
        self.set(cell, lane, mark);
        if mark.bits != 0 {
            self.may_have_spans = true;
            let marks = self.open(cell, 1 << lane);
            marks.spanned |= 1 << lane;
            marks.spans.get_or_insert_default()[lane] = span;
        }
    }

    /// The lanes in which `cell` has a mark whose bits pass a test.
    #[inline]
    fn lanes_where(&self, cell: Cell, test: impl Fn(u32) -> bool) -> u32 {
        match self.banks[cell.bank as usize].get(cell.index as usize) {
            Some(Entry {
                lanes: lanes @ 1..,
                marks: Some(marks),
            }) => lanes & lanes::mask_where(|lane| test(marks.bits[lane])),
            _ => 0,
        }
    }

    /// The lanes in which any of these bits of `cell` is undefined.
    #[inline]
    pub fn lanes_with(&self, cell: Cell, bits: u32) -> u32 {
        match bits {
            u32::MAX => self.lanes(cell),
            _ => self.lanes_where(cell, |undefined| undefined & bits != 0),
        }
    }

    /// The lanes in which some bits of `cell` are undefined, but not all.
    pub fn lanes_with_part(&self, cell: Cell) -> u32 {
        self.lanes_where(cell, |undefined| undefined != u32::MAX)
    }

    /// Each of `lanes` gets the mark that it has on `from`, or none.
    pub fn copy(&mut self, to: Cell, from: Cell, lanes: u32) {
        if to == from {
            return;
        }
        let marked = self.lanes(from) & lanes;
        self.clear(to, lanes);
        if marked != 0 {
            let source = self.banks[from.bank as usize][from.index as usize]
                .marks
                .take();
            let (source, marks) = (source.expect("it has marks"), self.open(to, marked));
            marks.bits.assign(marked, &source.bits);
            marks.computed = marks.computed & !marked | source.computed & marked;
            lanes::for_each(marked, |lane| marks.causes[lane] = source.causes[lane]);
            self.banks[from.bank as usize][from.index as usize].marks = Some(source);
        }
    }

    /// Each of `lanes` gets the mark that its source, a lane among them, has on `from`, or none.
    pub fn shuffle(&mut self, to: Cell, from: Cell, lanes: u32, sources: &Row) {
        let has_mark = self.lanes(from) & lanes;
        let marked = lanes & lanes::mask_where(|lane| has_mark >> (sources[lane] % 32) & 1 != 0);
        let entry = self.banks[from.bank as usize].get(from.index as usize);
        let old = (entry.filter(|_| marked != 0)).and_then(|entry| entry.marks.as_deref().cloned());
        self.clear(to, lanes);
        let Some(old) = old else { return };
        let marks = self.open(to, marked);
        marks.computed &= !marked;
        lanes::for_each(marked, |lane| {
            let source = sources[lane] as usize % 32;
            (marks.bits[lane], marks.causes[lane]) = (old.bits[source], old.causes[source]);
            marks.computed |= (old.computed >> source & 1) << lane;
        });
    }

    /// The marks that `lanes` have on `cell` become those of a result with these undefined bits.
    pub fn spread(&mut self, cell: Cell, lanes: u32, bits: u32) {
        if lanes != 0 {
            let marks = self.open(cell, lanes);
            marks.bits.assign(lanes, &Row::splat(bits));
            marks.computed |= lanes;
        }
    }

    #[inline]
    pub fn clear(&mut self, cell: Cell, lanes: u32) {
        if let Some(entry) = self.banks[cell.bank as usize].get_mut(cell.index as usize) {
            self.count -= u32::from(entry.lanes != 0 && entry.lanes & !lanes == 0);
            entry.lanes &= !lanes;
        }
    }

    /// The mark of a register of up to 64 bits.
    #[inline]
    pub fn of(&self, register: Register, lane: usize) -> Mark {
        let low = self.get(register.first, lane);
        match register.cells().nth(1) {
            Some(high) => low.or(self.get(high, lane).shifted(32)),
            None => low,
        }
        .field(0, register.width)
    }

    /// Marks a register of up to 64 bits.
    pub fn put(&mut self, register: Register, lane: usize, mark: Mark) {
        let mark = mark.field(0, register.width);
        for (word, cell) in (0..).zip(register.cells()) {
            self.set(cell, lane, mark.field(32 * word, 32));
        }
    }

    /// The cells of a bank, among these, that have a mark in any of `lanes`.
    pub fn marked(&self, bank: Bank, among: std::ops::Range<u32>, lanes: u32) -> Vec<Cell> {
        let end = among.end.min(self.banks[bank as usize].len() as u32);
        let cells = (among.start..end).map(|index| bank.cell(index));
        Vec::from_iter(cells.filter(|&cell| self.lanes(cell) & lanes != 0))
    }

    /// Drops all that `lanes` have.
    pub fn forget(&mut self, lanes: u32) {
        self.detours.lanes &= !lanes;
        self.saved.retain(|saved| lanes >> saved.lane & 1 == 0);
        for bank in [Bank::Rows, Bank::Predicates, Bank::Local] {
            if !self.is_empty() {
                let cells = self.marked(bank, 0..u32::MAX, lanes);
                cells.into_iter().for_each(|cell| self.clear(cell, lanes));
            }
        }
        self.may_have_spans &= !self.is_empty();
    }

    /// The first of `lanes` in which a register has a mark, and that mark.
    pub fn first(&self, register: Register, lanes: u32) -> Option<(usize, Mark)> {
        let marked = lanes::each(self.lanes_of(register.cells()) & lanes);
        let mut marks = marked.map(|lane| (lane, self.of(register, lane)));
        marks.find(|(_, mark)| mark.bits != 0)
    }
}
