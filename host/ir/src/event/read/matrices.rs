//! Instructions that read or write matrices in memory.

use grace_ptx::Operand;

use super::{Reach, Reader, before};
use crate::{Capture, Event, Fragment, Rows, Space, TileElement, Tiles};

impl Reader<'_> {
    pub(super) fn tiles(&mut self, tiles: Tiles) -> Option<Event> {
        let stored = self.stored_registers(tiles.writes && tiles.element == TileElement::Half);
        let stored = stored.filter(|stored| stored.len() == tiles.count as usize);
        let words = stored.iter().flat_map(|matrices| {
            (0..4).map(|word| Capture::RowWord {
                matrices: matrices.clone(),
                transposes: tiles.transposes,
                word,
            })
        });
        let at = self.first_address()?.1;
        Some(Event::Tiles {
            address: self.reach(Reach::new(at, tiles.space, tiles.writes, 16))?,
            stored: self.captures.many(words),
            lanes: 8 * tiles.count,
        })
    }

    pub(super) fn rows(&mut self, fragment: Fragment) -> Option<Event> {
        let [rows, elements] = fragment.extents_in_memory();
        let row_bits = elements * fragment.bits;
        if !(16..=1 << 10).contains(&row_bits) || rows > 32 {
            return None;
        }
        let (at, row_bytes) = (self.first_address()?.1, row_bits / 8);
        let size = 1 << (row_bytes / 2).trailing_zeros().min(4);
        let stored = self.stored_registers(fragment.writes);
        Some(Event::Rows(Rows {
            address: self.reach(Reach::new(at, fragment.space, fragment.writes, size))?,
            stride: self.value_or(self.operands.get(2), elements)?,
            stored: stored.map(|registers| self.captures.one(Capture::Digest(registers))),
            rows,
            row_bytes,
            fragment,
        }))
    }

    pub(super) fn product(&mut self) -> Option<Event> {
        let [_, a, b, ..] = self.operands else {
            return None;
        };
        let shared_base = self.captures.one(Capture::SharedBase);
        let (a, b) = (self.value(a), self.value(b)?);
        let factor = Reach {
            address: None,
            space: Some(Space::Shared),
            writes: false,
            atomic: false,
            size: 16,
        };
        self.reaches = vec![factor; 1 + usize::from(a.is_some())];
        Some(Event::Product { shared_base, a, b })
    }

    /// The elements of the vector that a store gives, if each is a register or an integer.
    fn stored_registers(&self, writes: bool) -> Option<Vec<Operand>> {
        let elements = self.operands.get(1).filter(|_| writes)?.elements();
        let is_simple = elements.iter().all(|element| before(element).is_some());
        is_simple.then(|| elements.to_vec())
    }
}
