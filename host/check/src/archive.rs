//! Keeps the accesses of a long epoch to cells that are only read, or only updated atomically.
//!
//! Those cannot race with each other, so they need no check, and a bit for each thread records
//! them. If a conflicting access comes after all, the cell moves to the shadow.

use rustc_hash::FxHashMap;

use crate::clocks::{Clocks, Stamp};
use crate::shadow::{Shadow, Touch};
use crate::{LANES, Rules, Site, lanes};

/// Lanes of one warp whose latest access has one stamp.
#[derive(Clone, Copy)]
struct Visitors {
    warp: u32,
    lanes: u32,
    stamp: u32,
}

/// The sites that have accessed a cell. No two of them conflict.
#[derive(Default)]
struct Cell {
    sites: Vec<u32>,
    /// What they are like, without repeats.
    kinds: Vec<Site>,
}

/// No cell is both here and in the shadow.
#[derive(Default)]
pub(crate) struct Archive {
    cells: FxHashMap<u32, Cell>,
    /// By cell and site, in order of warp.
    visitors: FxHashMap<(u32, u32), Vec<Visitors>>,
}

impl Archive {
    pub fn clear(&mut self) {
        if !self.cells.is_empty() {
            *self = Self::default();
        }
    }

    /// Takes a touch if it can. If not, all that is known of its cell is then in the shadow.
    pub fn take(
        &mut self,
        touch: Touch,
        clocks: &Clocks,
        shadow: &mut Shadow,
        rules: &Rules,
    ) -> bool {
        let (key, site) = ((touch.cell, touch.site), rules.site(touch.site));
        let lane = touch.thread as usize % LANES;
        // In lock-step a stamp matters only between the lanes of one store.
        let (stamp, whole) = match rules.lockstep {
            true => (0, 0),
            false => (clocks.now(lane), clocks.whole),
        };
        let Ok(stamp) = u32::try_from(stamp) else {
            self.hand_over(touch.cell, shadow, rules);
            return false;
        };
        let visitor = Visitors {
            warp: touch.thread / LANES as u32,
            lanes: 1 << lane,
            stamp,
        };
        if let Some(visitors) = self.visitors.get_mut(&key) {
            add(visitors, visitor, whole);
            return true;
        }
        let kinds = self
            .cells
            .get(&touch.cell)
            .into_iter()
            .flat_map(|cell| &cell.kinds);
        let conflicts = kinds
            .chain([&site])
            .any(|&other| site.conflicts_with(other, false));
        if conflicts || shadow.has(touch.cell) {
            self.hand_over(touch.cell, shadow, rules);
            return false;
        }
        let cell = self.cells.entry(touch.cell).or_default();
        cell.sites.push(touch.site);
        if !cell.kinds.contains(&site) {
            cell.kinds.push(site);
        }
        self.visitors.insert(key, vec![visitor]);
        true
    }

    fn hand_over(&mut self, cell: u32, shadow: &mut Shadow, rules: &Rules) {
        for site in self.cells.remove(&cell).unwrap_or_default().sites {
            for visitors in self.visitors.remove(&(cell, site)).unwrap_or_default() {
                visitors.insert((cell, site), shadow, rules);
            }
        }
    }

    /// Ends the epoch. The accesses of the lanes that have `exited` outlast it, in the shadow.
    pub fn close(&mut self, exited: &[u32], shadow: &mut Shadow, rules: &Rules) {
        for (key, all) in std::mem::take(self).visitors {
            for mut visitors in all {
                visitors.lanes &= exited[visitors.warp as usize];
                visitors.insert(key, shadow, rules);
            }
        }
    }
}

impl Visitors {
    fn insert(self, (cell, site): (u32, u32), shadow: &mut Shadow, rules: &Rules) {
        for lane in lanes(self.lanes) {
            let touch = Touch {
                cell,
                site,
                thread: self.warp * LANES as u32 + lane as u32,
                value: 0,
            };
            shadow.insert(touch, self.stamp.into(), rules);
        }
    }
}

/// Adds a visitor, in place of its own earlier access. It also stands for those that its warp made
/// before the barrier `whole`: only another warp can race with them, and then it does with this.
fn add(all: &mut Vec<Visitors>, new: Visitors, whole: Stamp) {
    let mut position = all.partition_point(|other| other.warp < new.warp);
    let mut has_joined = false;
    while let Some(other) = all.get_mut(position).filter(|other| other.warp == new.warp) {
        if other.stamp == new.stamp {
            other.lanes |= new.lanes;
            has_joined = true;
        } else {
            other.lanes &= !new.lanes;
        }
        if other.lanes == 0 || Stamp::from(other.stamp) < whole.min(new.stamp.into()) {
            all.remove(position);
        } else {
            position += 1;
        }
    }
    if !has_joined {
        all.insert(position, new);
    }
}
