//! Arguments and results, and the registers of recursive functions.

use super::marks::{Bank, Cell, Mark, Saved};
use crate::execute::Context;
use crate::lanes;
use crate::program::{Parcel, Routine};

/// The marks of arguments or results on their way: each with its lane and its word among them all.
pub type InTransit = Vec<(usize, usize, Mark)>;

impl Context<'_> {
    /// The cell of each word of these parcels of `owner`, in one lane.
    fn cells_of(&self, parcels: &[Parcel], owner: &Routine, lane: usize) -> Vec<Option<Cell>> {
        let (mut cells, base) = (Vec::new(), self.regs.row(owner.frame.base)[lane] / 4);
        for parcel in parcels {
            match parcel {
                Parcel::Frame(words) => {
                    cells.extend((words.clone()).map(|word| Some(Bank::Local.cell(base + word))));
                }
                Parcel::Rows(slots) => cells.extend(slots.iter().map(|slot| slot.cell())),
                Parcel::Predicate(predicate) => cells.push(Some(predicate.cell())),
            }
        }
        cells
    }

    /// Takes the marks of what `lanes` hand to another function.
    pub(crate) fn pack_marks(
        &mut self,
        parcels: &[Parcel],
        owner: &Routine,
        lanes: u32,
    ) -> InTransit {
        let mut in_transit = Vec::new();
        if self.activity.marks.is_empty() {
            return in_transit;
        }
        for (_, lanes) in self.regs.row(owner.frame.base).groups(lanes) {
            let cells = self.cells_of(parcels, owner, lanes::first(lanes));
            let marks = &mut self.activity.marks;
            for (word, cell) in cells.into_iter().enumerate() {
                let Some(cell) = cell else { continue };
                let marked = lanes::each(marks.lanes(cell) & lanes);
                in_transit.extend(marked.map(|lane| (lane, word, marks.get(cell, lane))));
                // The next call uses the same words, and may not write them all.
                if cell.bank == Bank::Local {
                    marks.clear(cell, lanes);
                }
            }
        }
        in_transit
    }

    /// Gives these parcels of `owner` the marks that [`Context::pack_marks`] took.
    pub(crate) fn unpack_marks(
        &mut self,
        parcels: &[Parcel],
        owner: &Routine,
        lanes: u32,
        in_transit: &InTransit,
    ) {
        if self.activity.marks.is_empty() && in_transit.is_empty() {
            return;
        }
        for (_, lanes) in self.regs.row(owner.frame.base).groups(lanes) {
            let cells = self.cells_of(parcels, owner, lanes::first(lanes));
            let marks = &mut self.activity.marks;
            (cells.iter().flatten()).for_each(|&cell| marks.clear(cell, lanes));
            for &(lane, word, mark) in in_transit {
                if let Some(cell) = cells[word].filter(|_| lanes >> lane & 1 != 0) {
                    marks.set(cell, lane, mark);
                }
            }
        }
    }

    fn marked_registers(&self, routine: &Routine, lanes: u32) -> Vec<Cell> {
        let marks = &self.activity.marks;
        let mut cells = marks.marked(Bank::Rows, routine.rows.clone(), lanes);
        cells.extend(marks.marked(Bank::Predicates, routine.predicates.clone(), lanes));
        cells
    }

    /// `lanes` have saved the registers of a recursive function.
    pub(crate) fn save_marks(&mut self, routine: &Routine, lanes: u32) {
        for cell in self.marked_registers(routine, lanes) {
            let marks = &mut self.activity.marks;
            for lane in lanes::each(marks.lanes(cell) & lanes) {
                let (depth, mark) = (self.stack.saved[lane].len(), marks.get(cell, lane));
                marks.saved.push(Saved {
                    lane,
                    depth,
                    cell,
                    mark,
                });
            }
            marks.clear(cell, lanes);
        }
    }

    /// `lanes` are about to leave a function, and to restore the registers that they saved for it.
    pub(crate) fn leave_marks_of(&mut self, routine: &Routine, lanes: u32) {
        if !self.activity.marks.is_empty() {
            for cell in self.marked_registers(routine, lanes) {
                self.activity.marks.clear(cell, lanes);
            }
            let marks = &mut self.activity.marks;
            for (base, lanes) in self.regs.row(routine.frame.base).groups(lanes) {
                let frame = marks.marked(Bank::Local, base / 4..u32::MAX, lanes);
                frame.into_iter().for_each(|cell| marks.clear(cell, lanes));
            }
        }
        if routine.is_recursive {
            let (marks, stack) = (&mut self.activity.marks, &self.stack);
            let is_due = |saved: &mut Saved| {
                lanes >> saved.lane & 1 != 0 && saved.depth == stack.saved[saved.lane].len()
            };
            for saved in Vec::from_iter(marks.saved.extract_if(.., is_due)) {
                marks.set(saved.cell, saved.lane, saved.mark);
            }
        }
    }
}
