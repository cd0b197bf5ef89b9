//! The memory whose contents are followed: each thread's local variables, and the parameters.

use super::Explorer;
use crate::prove::domain::{Operation, Origin, Range, Threads, ValueId};
use crate::prove::inputs::{Input, Value};
use crate::prove::program::Private;

/// The most pieces of local memory that are known at once.
const MAX_CELLS: usize = 512;

/// Some bytes of a local variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LocalPlace {
    pub variable: u16,
    offset: u64,
    bits: u8,
}

/// A piece of local memory that is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cell {
    pub place: LocalPlace,
    pub value: ValueId,
}

/// Where an address leads.
enum Target {
    /// To offsets that all lie inside one local variable.
    Local(u16, Range),
    Param(u16, Range),
    /// Not to local memory.
    Elsewhere,
    Anywhere,
}

/// An access that may be to followed memory.
#[derive(Clone, Copy)]
pub struct Reference {
    pub space: Private,
    pub address: ValueId,
    pub offset: i64,
    pub bits: u8,
}

impl Explorer<'_> {
    fn target(&mut self, reference: Reference, threads: &Threads) -> Target {
        let base = self.values.hull(reference.address, threads);
        let offset = Range::exact(reference.offset as u64, base.bits);
        let address = Operation::Add.apply([base, offset, offset]);
        let size = i128::from(reference.bits.div_ceil(8));
        match (reference.space, address.origin) {
            (Private::Param, Origin::Param(index)) => Target::Param(index, address),
            (Private::Param, _) => Target::Anywhere,
            (
                space,
                Origin::Local {
                    variable, generic, ..
                },
            ) => {
                let end = i128::from(self.subject.program.locals[usize::from(variable)]);
                let fits = address.lies_within(0, end - size + 1);
                match fits && generic == (space == Private::Generic) {
                    true => Target::Local(variable, address),
                    false => Target::Anywhere,
                }
            }
            (Private::Generic, origin) if origin.is_generic() && address.is_near_origin() => {
                Target::Elsewhere
            }
            _ => Target::Anywhere,
        }
    }

    pub(super) fn load(&mut self, from: Reference, threads: &Threads, cells: &[Cell]) -> ValueId {
        let bits = from.bits;
        let known = match self.target(from, threads) {
            Target::Local(variable, address) if address.is_exact() => {
                let offset = address.start;
                let place = LocalPlace {
                    variable,
                    offset,
                    bits,
                };
                let found = cells.binary_search_by_key(&place, |cell| cell.place);
                found.ok().map(|index| cells[index].value)
            }
            Target::Param(index, address) if address.is_exact() => {
                Some(match self.parameter(index, address.start, bits) {
                    Some(range) => self.values.any(range),
                    None => *self
                        .unknown_params
                        .entry((index, address.start, bits))
                        .or_insert_with(|| self.values.symbol(Range::unknown(bits))),
                })
            }
            _ => None,
        };
        known.unwrap_or_else(|| self.values.any(Range::unknown(bits)))
    }

    fn parameter(&self, index: u16, offset: u64, bits: u8) -> Option<Range> {
        let input = Input::Param {
            index,
            offset,
            bits,
        };
        match self.subject.inputs.read(input)? {
            Value::Number(number) => Some(Range::exact(number, bits)),
            Value::Address => {
                let kernel = self.subject.kernel;
                let param = &kernel.module.function(kernel.entry).params[usize::from(index)];
                let address = Range::exact(0, 64).from(Origin::Buffer(index));
                param.dims.is_empty().then_some(address)
            }
        }
    }

    pub(super) fn store(
        &mut self,
        to: Reference,
        value: ValueId,
        threads: &Threads,
        cells: &mut Vec<Cell>,
    ) {
        self.values.work += cells.len() as u64;
        let (variable, address) = match self.target(to, threads) {
            Target::Local(variable, address) => (variable, address),
            Target::Elsewhere => return,
            Target::Param(..) | Target::Anywhere => return cells.clear(),
        };
        let end = |offset: u64, bits: u8| offset + u64::from(bits.div_ceil(8));
        cells.retain(|Cell { place, .. }| {
            place.variable != variable
                || end(place.offset, place.bits) <= address.start
                || end(address.start + address.span, to.bits) <= place.offset
        });
        if address.is_exact() && cells.len() < MAX_CELLS {
            let place = LocalPlace {
                variable,
                offset: address.start,
                bits: to.bits,
            };
            let index = cells.partition_point(|cell| cell.place < place);
            cells.insert(index, Cell { place, value });
        }
    }
}
