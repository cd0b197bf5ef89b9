//! Picks the few accesses of a racy epoch that show all of its races.
//!
//! Two sites that race mostly do so on many cells, and the exact check learns nothing after the
//! first. The sieve keeps only a set of sites for each cell, as bits. From those it names the pairs
//! that an access may race in, and picks the cell unless each has surely raced already, on that
//! variable, in that scope and with that harm. So the exact check finds the same races, with the
//! same examples, in the picked accesses as in all.

use rustc_hash::FxHashMap;

use crate::block::Event;
use crate::screen::Screen;
use crate::shadow::Touch;
use crate::{LANES, Row, Rules, Value, lanes};

/// Sites of an epoch, each as the bit of its rank modulo [`WIDTH`].
type Sites = u64;

/// How many sites one pass over the epoch compares every access with.
const WIDTH: usize = if cfg!(test) { 4 } else { Sites::BITS as usize };
/// More passes would cost about as much as the exact check.
const MAX_PASSES: usize = 16;

#[derive(Default)]
pub(crate) struct Sieve {
    /// Each site of the epoch has a rank: its position in `sites`.
    ranks: FxHashMap<u32, usize>,
    sites: Vec<u32>,
    /// Where each cell is in `cells`. An entry is stale unless the cell there has its number.
    positions: Vec<u32>,
    cells: Vec<Cell>,
    /// For each variable and rank, in this pass.
    sure: Vec<Sure>,
}

#[derive(Default)]
struct Cell {
    number: u32,
    variable: u32,
    /// The exact check needs the accesses of these sites, in the events before `until`.
    picked: Sites,
    until: usize,
    past: Past,
}

/// The accesses to a cell so far.
#[derive(Default)]
struct Past {
    /// The latest one's warp and phase.
    warp: u32,
    phase: u32,
    by_earlier_warps: Sites,
    by_warp: Sites,
    in_phase: Sites,
    lanes_in_phase: u32,
    /// The first value that was stored, and whether any other was.
    value: Option<u32>,
    is_mixed: bool,
}

/// The sites that one site has surely raced with, on one variable.
#[derive(Clone, Copy, Default)]
struct Sure {
    intra_warp: Sites,
    inter_warp: Sites,
    /// Among stores that could have agreed.
    harmful: Sites,
}

/// A part of a warp's events that no barrier of the whole warp divides.
#[derive(Default)]
struct Phase {
    warp: u32,
    number: u32,
    /// Whether a barrier of some lanes may have ordered its accesses.
    has_order: bool,
}

/// How the site of a row stands to the sites of a pass.
#[derive(Clone, Copy, Default)]
struct Relations {
    /// Its own bit, if it is one of them.
    own: Sites,
    conflicting: Sites,
    can_agree: Sites,
}

fn bit(rank: usize) -> Sites {
    1 << (rank % WIDTH)
}

impl Sieve {
    /// Picks among the accesses to contested cells. The `events` are a whole epoch's, in order of
    /// their warps. Returns false, and picks nothing, if they have too many sites.
    pub fn pick(
        &mut self,
        rules: &Rules,
        screen: &Screen,
        events: &[Event],
        rows: &[Row],
        values: &[[u32; LANES]],
    ) -> bool {
        self.ranks.clear();
        self.sites.clear();
        self.cells.clear();
        for row in rows {
            self.ranks.entry(row.site).or_insert_with(|| {
                self.sites.push(row.site);
                self.sites.len() - 1
            });
        }
        if self.sites.len() > WIDTH * MAX_PASSES {
            return false;
        }
        self.positions.resize(rules.cells(), 0);
        for first in (0..self.sites.len()).step_by(WIDTH) {
            let relations = self.begin_pass(rules, first);
            let mut phase = Phase::default();
            for (time, &event) in events.iter().enumerate() {
                phase.advance(rules, event, rows);
                let Event::Access { row, values: words } = event else {
                    continue;
                };
                let row = &rows[row as usize];
                let words = words.map_or(&[0; LANES], |words| &values[words as usize]);
                let rank = self.ranks[&row.site];
                let access = Access {
                    rules,
                    phase: &phase,
                    time,
                    rank,
                    first,
                    relations: relations[rank],
                    has_value: rules.site(row.site).value != Value::Unknown,
                };
                for lane in lanes(row.lanes) {
                    let (thread, offset) =
                        (row.warp * LANES as u32 + lane as u32, row.offsets[lane]);
                    for touch in Touch::of_piece(rules, row.site, thread, offset, words[lane]) {
                        if screen.is_contested(touch.cell) {
                            self.touch(touch, &access);
                        }
                    }
                }
            }
        }
        true
    }

    /// Tells whether a cell was picked for this site's event at `time`.
    pub fn picked(&self, site: u32, time: usize) -> impl Fn(u32) -> bool {
        let site = bit(self.ranks[&site]);
        move |number| {
            let cell = self.position(number).map(|position| &self.cells[position]);
            cell.is_some_and(|cell| time < cell.until && cell.picked & site != 0)
        }
    }

    #[inline(always)]
    fn position(&self, number: u32) -> Option<usize> {
        let position = self.positions[number as usize] as usize;
        (self.cells.get(position)?.number == number).then_some(position)
    }

    /// Begins the pass for the sites from rank `first` on. Gives each rank's relations to them.
    fn begin_pass(&mut self, rules: &Rules, first: usize) -> Vec<Relations> {
        (self.cells.iter_mut()).for_each(|cell| cell.past = Past::default());
        self.sure.clear();
        let variables = rules.variable_starts.len() + 1;
        (self.sure).resize(variables * self.sites.len(), Sure::default());
        let relate = |&id: &u32| {
            let (ours, mut relations) = (rules.site(id), Relations::default());
            for (rank, &other) in self.sites[first..].iter().take(WIDTH).enumerate() {
                let (theirs, bit_if) = (rules.site(other), |holds| Sites::from(holds) << rank);
                relations.own |= bit_if(other == id);
                relations.conflicting |= bit_if(ours.conflicts_with(theirs, true));
                relations.can_agree |= bit_if(ours.can_agree_with(theirs));
            }
            relations
        };
        self.sites.iter().map(relate).collect()
    }

    #[inline(always)]
    fn touch(&mut self, touch: Touch, access: &Access<'_>) {
        let (rules, relations) = (access.rules, access.relations);
        let position = self.position(touch.cell).unwrap_or_else(|| {
            self.positions[touch.cell as usize] = self.cells.len() as u32;
            self.cells.push(Cell {
                number: touch.cell,
                variable: rules.variable_at(touch.cell << rules.grain),
                ..Cell::default()
            });
            self.cells.len() - 1
        });
        let cell = &mut self.cells[position];
        let (past, lane) = (&mut cell.past, 1 << (touch.thread % LANES as u32));
        past.enter(access.phase);

        let inter_warp = past.by_earlier_warps & relations.conflicting;
        let intra_warp = match past.lanes_in_phase & !lane {
            0 => 0,
            _ if rules.lockstep => past.in_phase & relations.conflicting & relations.own,
            _ => past.in_phase & relations.conflicting,
        };
        let differs = access.has_value && *past.value.get_or_insert(touch.value) != touch.value;
        let harmful = match differs || past.is_mixed {
            true => (inter_warp | intra_warp) & relations.can_agree,
            false => 0,
        };
        let all_sure = &mut self.sure[cell.variable as usize * self.sites.len()..];
        let sure = all_sure[access.rank];
        let new =
            inter_warp & !sure.inter_warp | intra_warp & !sure.intra_warp | harmful & !sure.harmful;
        if new != 0 {
            cell.picked |= new | bit(access.rank);
            cell.until = cell.until.max(access.time + 1);
            // If this lane has accessed the cell in this phase, the conflicting access may be its own.
            let may_be_ordered =
                rules.lockstep || access.phase.has_order || past.lanes_in_phase & lane != 0;
            let intra_warp = if may_be_ordered { 0 } else { intra_warp };
            // Once values are mixed, the one that differs may be another site's.
            let harmful = if past.is_mixed { 0 } else { harmful };
            let found = Sure {
                intra_warp,
                inter_warp,
                harmful: harmful & (inter_warp | intra_warp),
            };
            found.add_to(all_sure, access);
        }
        past.is_mixed |= differs;
        past.by_warp |= relations.own;
        past.in_phase |= relations.own;
        past.lanes_in_phase |= lane;
    }
}

/// What the touches of one row share.
struct Access<'a> {
    rules: &'a Rules,
    phase: &'a Phase,
    /// The position of its event.
    time: usize,
    rank: usize,
    /// The rank of the pass's first site.
    first: usize,
    relations: Relations,
    has_value: bool,
}

impl Sure {
    /// Notes these races of `access` with both of their sites, in a variable's entries by rank.
    fn add_to(self, all: &mut [Self], access: &Access<'_>) {
        let mut add = |sites: Sites, field: fn(&mut Self) -> &mut Sites| {
            let mut new = sites & !*field(&mut all[access.rank]);
            *field(&mut all[access.rank]) |= new;
            while new != 0 {
                let other = access.first + new.trailing_zeros() as usize;
                *field(&mut all[other]) |= access.relations.own;
                new &= new - 1;
            }
        };
        add(self.intra_warp, |sure| &mut sure.intra_warp);
        add(self.inter_warp, |sure| &mut sure.inter_warp);
        add(self.harmful, |sure| &mut sure.harmful);
    }
}

impl Past {
    #[inline(always)]
    fn enter(&mut self, phase: &Phase) {
        if self.phase != phase.number {
            (self.phase, self.in_phase, self.lanes_in_phase) = (phase.number, 0, 0);
            if self.warp != phase.warp {
                self.warp = phase.warp;
                self.by_earlier_warps |= std::mem::take(&mut self.by_warp);
            }
        }
    }
}

impl Phase {
    fn advance(&mut self, rules: &Rules, event: Event, rows: &[Row]) {
        let warp = event.warp(rows);
        let participants = match event {
            Event::WarpSync { lanes, .. } => Some(lanes),
            Event::Access { .. } => None,
        };
        let is_whole = participants == Some(rules.lanes_of(warp as usize));
        if warp != self.warp || is_whole {
            (self.warp, self.number, self.has_order) = (warp, self.number + 1, false);
        }
        self.has_order |= participants.is_some() && !is_whole;
    }
}
