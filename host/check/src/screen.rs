//! Finds the cells that can hold a conflict, so that the exact check looks at no others.
//!
//! A cell is contested if it has two writers, or a writer and another reader. Atomic updates of one
//! size count as one writer.

use crate::{LANES, Row, Rules, lanes};

/// A cell is the epoch's tag above this many bits for its writer.
const WRITER_BITS: u32 = 11;
const ATOMIC: u32 = 1 << (WRITER_BITS - 1);
const CONTESTED: u32 = (1 << WRITER_BITS) - 1;

#[derive(Default)]
pub(crate) struct Screen {
    cells: Vec<u32>,
    /// The current tag, already shifted.
    tag: u32,
    pub any_contested: bool,
}

impl Screen {
    pub fn begin(&mut self, rules: &Rules) {
        self.tag = self.tag.wrapping_add(1 << WRITER_BITS);
        if self.cells.is_empty() || self.tag == 0 {
            self.cells = vec![0; rules.cells()];
            self.tag = 1 << WRITER_BITS;
        }
        self.any_contested = false;
    }

    pub fn contest(&mut self, cell: u32) {
        self.cells[cell as usize] = self.tag | CONTESTED;
        self.any_contested = true;
    }

    pub fn is_contested(&self, cell: u32) -> bool {
        self.cells[cell as usize] == self.tag | CONTESTED
    }

    /// Applies one row. All of an epoch's writes must come before its reads.
    pub fn apply(&mut self, rules: &Rules, row: &Row) {
        let site = rules.site(row.site);
        let first_thread = row.warp * LANES as u32;
        let (writer, per_lane) = if site.writes && site.atomic {
            (ATOMIC | site.size, 0)
        } else {
            (first_thread, 1)
        };
        let mut contested = false;
        for part in 0..site.piece() >> rules.grain {
            let mut visit = |lane: usize| {
                let me = self.tag | (writer + per_lane * lane as u32);
                let cell = &mut self.cells[((row.offsets[lane] >> rules.grain) + part) as usize];
                if (*cell ^ me).wrapping_sub(1) < CONTESTED {
                    *cell = self.tag | CONTESTED;
                    contested = true;
                } else if site.writes {
                    *cell = me;
                }
            };
            if row.lanes == u32::MAX {
                (0..LANES).for_each(&mut visit)
            } else {
                lanes(row.lanes).for_each(visit)
            }
        }
        self.any_contested |= contested;
    }
}
