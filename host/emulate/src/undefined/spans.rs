//! Undefined numbers that are known to lie between two others.
//!
//! An index that an undefined guard has advanced, or has not, is one of two neighbours. Its
//! undefined bits cannot say so, since 255 and 256 differ in nine. Its *span* can. A comparison that
//! all of the span answers alike is defined, and a load that is in bounds for all of it only gives
//! another undefined value.

use std::ops::Range;

use grace_ptx::Space;

use super::formula::{AND, Formula, OR, XOR};
use super::marks::{Bank, Cell};
use super::rule::{Assignment, Effect, Input, Load, Register, Rule, Sources};
use crate::execute::Context;
use crate::execute::access::{Access, Region};
use crate::lanes::{self, low_bits, sign_extend};
use crate::registers::{Slot, Value};

/// The unsigned numbers from one to another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    least: u64,
    greatest: u64,
}

impl Span {
    fn exactly(number: u64) -> Self {
        Self {
            least: number,
            greatest: number,
        }
    }

    /// From the low `width` bits of `least` on, unless that wraps around.
    fn starting_at(least: u64, extent: u64, width: u32) -> Option<Self> {
        let least = least & low_bits(width);
        let greatest = least.checked_add(extent)?;
        (greatest <= low_bits(width)).then_some(Self { least, greatest })
    }

    fn extent(self) -> u64 {
        self.greatest - self.least
    }

    fn number(self) -> Option<u64> {
        (self.extent() == 0).then_some(self.least)
    }

    /// The bits in which its numbers may differ.
    pub fn varying_bits(self) -> u64 {
        low_bits(64 - (self.least ^ self.greatest).leading_zeros())
    }

    /// What holds both. `None` stands for any number.
    pub fn either(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        Some(Self {
            least: one?.least.min(other?.least),
            greatest: one?.greatest.max(other?.greatest),
        })
    }

    fn plus(self, other: Self, width: u32) -> Option<Self> {
        let extent = self.extent().checked_add(other.extent())?;
        Self::starting_at(self.least.wrapping_add(other.least), extent, width)
    }

    fn minus(self, other: Self, width: u32) -> Option<Self> {
        let extent = self.extent().checked_add(other.extent())?;
        Self::starting_at(self.least.wrapping_sub(other.greatest), extent, width)
    }

    /// A product with zero does not discard.
    fn times(self, factor: u64, width: u32) -> Option<Self> {
        let extent = self.extent().checked_mul(factor.max(1))?;
        Self::starting_at(self.least.wrapping_mul(factor), extent, width)
    }

    fn extended(self, from: u32, to: u32, is_signed: bool) -> Option<Self> {
        let end = |number: u64| match is_signed {
            true => sign_extend(number, from) as u64,
            false => number,
        };
        let extent = end(self.greatest).wrapping_sub(end(self.least));
        Self::starting_at(end(self.least), extent, to).filter(|_| extent == self.extent())
    }

    /// Those of its two words.
    fn words(span: Option<Self>) -> [Option<Self>; 2] {
        let low = span.and_then(|span| Self::starting_at(span.least, span.extent(), 32));
        [low, low.and(span).map(|it| Self::exactly(it.least >> 32))]
    }
}

/// One lane's registers, now or at some place that it may reach.
#[derive(Clone)]
pub struct Outlook<'c, 'a> {
    cx: &'c Context<'a>,
    lane: usize,
    /// The cells that are written on the way there.
    pub written: Vec<(Cell, Option<Span>)>,
}

impl<'c, 'a> Outlook<'c, 'a> {
    pub fn new(cx: &'c Context<'a>, lane: usize) -> Self {
        let written = Vec::new();
        Self { cx, lane, written }
    }

    fn word(&self, first: Cell) -> Option<Span> {
        if let Some(&(_, span)) = self.written.iter().find(|(cell, _)| *cell == first) {
            return span;
        }
        let marks = &self.cx.activity.marks;
        if marks.lanes(first) >> self.lane & 1 != 0 {
            return marks.span(first, self.lane);
        }
        let register = Input::Register(Register { first, width: 32 });
        Some(Span::exactly(match first.bank {
            Bank::Rows | Bank::Predicates => register.value(&self.cx.regs, self.lane),
            Bank::Local => self.cx.stack.local[first.index as usize][self.lane].into(),
        }))
    }

    fn value(&self, Value { low, high }: Value) -> Option<Span> {
        let row = |slot: Slot| match slot.cell() {
            Some(cell) => self.word(cell),
            None => Some(Span::exactly(self.cx.regs.row(slot)[self.lane].into())),
        };
        row(low)?.plus(Span::exactly(row(high)?.number()? << 32), 64)
    }

    /// That of the low `width` bits of a source. Only whole words have one.
    fn input(&self, input: Input, width: u32) -> Option<Span> {
        let register = match input {
            Input::Literal(number) => return Some(Span::exactly(number & low_bits(width))),
            Input::Register(register) if register.width >= width => register,
            Input::Register(_) | Input::Negated(_) => return None,
        };
        let low = self.word(register.first)?;
        match width {
            32 => Some(low),
            64 => {
                let high = self.word(register.cells().nth(1)?)?.number()?;
                low.plus(Span::exactly(high << 32), 64)
            }
            _ => None,
        }
    }

    /// That of a result that is a predicate, or one or two words.
    fn evaluate(&self, assignment: &Assignment, sources: Sources) -> Option<Span> {
        if assignment.to.width == 1 {
            return Some(Span::exactly(self.answer(assignment, sources)?.into()));
        }
        let bits = Some(assignment.to.width).filter(|bits| matches!(bits, 32 | 64))?;
        let input = |index: usize, width: u32| self.input(*assignment.inputs.get(index)?, width);
        match sources {
            Sources::Inputs => {}
            Sources::Address(base, offset) => {
                return self.value(base)?.plus(Span::exactly(offset), bits);
            }
            Sources::Opposite | Sources::Other => return None,
        }
        match assignment.formula {
            Formula::Field {
                start: 0,
                width: width @ (32 | 64),
                is_signed,
            } => input(0, width)?.extended(width, bits, is_signed),
            Formula::Add => input(0, bits)?.plus(input(1, bits)?, bits),
            Formula::Subtract => input(0, bits)?.minus(input(1, bits)?, bits),
            Formula::ShiftLeft => {
                let amount = input(1, 32)?.number().filter(|&it| it < bits.into())?;
                input(0, bits)?.times(1 << amount, bits)
            }
            Formula::MultiplyAdd { width, is_signed } => {
                let factor = |index| input(index, width)?.extended(width, bits, is_signed);
                let (a, b) = (factor(0)?, factor(1)?);
                let product = match b.number() {
                    Some(number) => a.times(number, bits)?,
                    None => b.times(a.number()?, bits)?,
                };
                match assignment.inputs.len() {
                    2 => Some(product),
                    _ => product.plus(input(2, bits)?, bits),
                }
            }
            Formula::Logic(table @ (AND | OR | XOR)) => {
                let (a, b) = (input(0, bits)?.number()?, input(1, bits)?.number()?);
                Some(Span::exactly(match table {
                    AND => a & b,
                    OR => a | b,
                    _ => a ^ b,
                }))
            }
            Formula::Select => match self.holds(*assignment.inputs.get(2)?) {
                Some(holds) => input(usize::from(!holds), bits),
                None => Span::either(input(0, bits), input(1, bits)),
            },
            _ => None,
        }
    }

    /// The value of a predicate, if it has just one.
    fn holds(&self, predicate: Input) -> Option<bool> {
        Some(match predicate {
            Input::Register(register) => self.word(register.first)?.number()? != 0,
            Input::Negated(register) => self.word(register.first)?.number()? == 0,
            Input::Literal(number) => number != 0,
        })
    }

    /// The same for the result of a comparison of integers, or of a predicate's move.
    fn answer(&self, assignment: &Assignment, sources: Sources) -> Option<bool> {
        let input = |index: usize, width: u32| self.input(*assignment.inputs.get(index)?, width);
        let is_negated = match sources {
            Sources::Inputs => false,
            Sources::Opposite => true,
            Sources::Address(..) | Sources::Other => return None,
        };
        let answer = match assignment.formula {
            Formula::Field { start: 0, .. } => self.holds(*assignment.inputs.first()?),
            Formula::Equal { width } => {
                let (a, b) = (input(0, width)?, input(1, width)?);
                match a.greatest < b.least || b.greatest < a.least {
                    true => Some(false),
                    false => a.number().and(b.number()).map(|_| true),
                }
            }
            Formula::Less {
                width,
                is_signed,
                or_equal,
            } => {
                let bias = Span::exactly(u64::from(is_signed) << (width - 1));
                let biased = |index| input(index, width)?.plus(bias, width);
                let (a, b) = (biased(0)?, biased(1)?);
                let holds = |x: u64, y: u64| x < y || or_equal && x == y;
                let may_hold = holds(a.least, b.greatest);
                (may_hold == holds(a.greatest, b.least)).then_some(may_hold)
            }
            _ => None,
        };
        answer.map(|answer| answer != is_negated)
    }

    pub fn set(&mut self, cell: Cell, span: Option<Span>) {
        match self.written.iter_mut().find(|(own, _)| *own == cell) {
            Some((_, own)) => *own = span,
            None => self.written.push((cell, span)),
        }
    }

    /// These registers get any value.
    pub fn forget(&mut self, registers: &[Register]) {
        let cells = registers.iter().flat_map(|register| register.cells());
        cells.for_each(|cell| self.set(cell, None));
    }

    /// Goes past an instruction. If it `may_be_skipped`, its results may also stay as they are.
    pub fn pass(&mut self, rule: &Rule, may_be_skipped: bool) {
        let Some(assignment) = rule.only_assignment() else {
            return self.forget(&rule.results);
        };
        let words = Span::words(self.evaluate(assignment, rule.sources));
        for (cell, span) in assignment.to.cells().zip(words) {
            let other = may_be_skipped.then(|| self.word(cell));
            self.set(cell, Span::either(span, other.unwrap_or(span)));
        }
    }

    /// The cells that an instruction fills with whole words of local memory, if those are known.
    /// A debug build keeps its pointers there.
    pub fn reloaded(&self, rule: &Rule) -> Option<Vec<(Cell, Option<Span>)>> {
        let (Effect::Load(elements), None) = (&rule.effect, rule.guard) else {
            return None;
        };
        let [Some(to)] = elements.registers[..] else {
            return None;
        };
        let bytes = self.local_bytes(&rule.load()?.access?)?;
        let words = (bytes.start / 4..).map(|word| self.word(Bank::Local.cell(word)));
        let is_whole = to.width >= 32 && to.width == 8 * elements.bytes;
        is_whole.then(|| to.cells().zip(words).collect())
    }

    /// Takes in another way to the same place.
    pub fn join(&mut self, other: &Self) {
        let all = [&self.written[..], &other.written].concat();
        for (cell, _) in all {
            self.set(cell, Span::either(self.word(cell), other.word(cell)));
        }
    }

    /// Whether a load stays within shared, local or constant memory, whatever its address is.
    pub fn is_in_bounds(&self, load: &Load) -> bool {
        let is_global = |region| matches!(region, Region::Buffer(it) if it.space == Space::Global);
        load.access.is_some_and(|access| {
            let part = |base| access.part_at(self.cx, self.lane, base);
            let fits = |base| part(base).is_some_and(|part| !is_global(part.region));
            (self.value(access.base)).is_some_and(|base| fits(base.least) && fits(base.greatest))
        })
    }

    /// The bytes of local memory that an access reaches, if they are known.
    pub fn local_bytes(&self, access: &Access) -> Option<Range<u32>> {
        let part = access.part_at(self.cx, self.lane, self.value(access.base)?.number()?)?;
        let start = part.offsets[self.lane];
        matches!(part.region, Region::Local).then_some(start..start + access.size)
    }
}

impl Context<'_> {
    /// What spans say of the results of the instruction that `lanes` are at, and whose guard holds
    /// in `enabled`. Each is for a lane, and is to [narrow](super::marks::Marks::narrow) its mark.
    #[inline]
    pub(super) fn spans_of_results(
        &self,
        rule: &Rule,
        lanes: u32,
        enabled: u32,
    ) -> Vec<(usize, Cell, Span)> {
        let (marks, mut found) = (&self.activity.marks, Vec::new());
        let Some(assignment) = rule.only_assignment() else {
            return found;
        };
        let unsure = rule.guard.map_or(0, |guard| marks.lanes(guard.first)) & lanes;
        let is_select = matches!(assignment.formula, Formula::Select);
        if unsure == 0 && !marks.may_have_spans && !is_select {
            return found;
        }
        let (mut promising, mut unbounded) = (unsure, 0);
        let registers = assignment.inputs.iter().filter_map(|it| it.register());
        for cell in registers.flat_map(Register::cells) {
            let bounded = match cell.bank {
                Bank::Predicates if is_select => marks.lanes(cell),
                Bank::Predicates | Bank::Rows | Bank::Local => marks.lanes_with_span(cell),
            };
            promising |= bounded & enabled;
            unbounded |= marks.lanes(cell) & !bounded;
        }
        for lane in lanes::each(promising & !unbounded & !marks.detours.lanes) {
            let mut outlook = Outlook::new(self, lane);
            outlook.pass(rule, unsure >> lane & 1 != 0);
            let written = outlook.written.into_iter();
            found.extend(written.filter_map(|(cell, span)| Some((lane, cell, span?))));
        }
        found
    }
}
