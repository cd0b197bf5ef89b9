//! An index of a cell that many sites access, so that a touch need not look at them all.
//!
//! The index remembers the cell's last write. Happens-before is transitive, so a touch that is ordered
//! after that write can race only with the groups that the write was not ordered after, or that have
//! changed since. Those are the *open* ones.

use rustc_hash::FxHashMap;

use crate::clocks::Stamp;
use crate::shadow::{Context, Group, Order, Touch};
use crate::{Role, Site};

/// A cell with no more groups than this has no index.
pub(crate) const FEW: usize = if cfg!(test) { 1 } else { 8 };

#[derive(Clone, Default)]
pub(crate) struct CellIndex {
    /// Each site's position among the cell's groups.
    pub positions: FxHashMap<u32, usize>,
    kinds: Vec<Kind>,
    /// By position.
    is_open: Vec<bool>,
    last_write: Option<(Touch, Stamp)>,
}

/// The positions of the groups whose sites are alike, and so conflict with the same others.
#[derive(Clone)]
struct Kind {
    site: Site,
    all: Vec<usize>,
    open: Vec<usize>,
}

impl CellIndex {
    /// Notes that the group at `position`, which may be the next new one, has a new access.
    pub fn open(&mut self, position: usize, id: u32, site: Site) {
        if self.is_open.get(position) == Some(&true) {
            return;
        }
        let known = self.kinds.iter().position(|kind| kind.site == site);
        let index = known.unwrap_or_else(|| {
            let (all, open) = Default::default();
            self.kinds.push(Kind { site, all, open });
            self.kinds.len() - 1
        });
        if position == self.is_open.len() {
            self.is_open.push(true);
            self.positions.insert(id, position);
            self.kinds[index].all.push(position);
        }
        self.is_open[position] = true;
        self.kinds[index].open.push(position);
    }

    /// Checks a touch against every group that it may race with. A write may become the last write.
    pub fn check(&mut self, groups: &[Group], touch: Touch, context: &mut Context<'_, impl Order>) {
        let site = context.rules.site(touch.site);
        // The asynchronous proxy and mbarriers have rules of their own, which are not transitive.
        let is_ordinary = !site.proxy
            && site.role == Role::Data
            && self.kinds.iter().all(|kind| kind.site.role == Role::Data);
        let follows_last_write = is_ordinary
            && self.last_write.is_some_and(|(write, stamp)| {
                !context.order.is_concurrent(write.site, write.thread, stamp)
            });
        // An atomic that took the place of a concurrent last write would have to look at every other.
        let becomes_last_write = site.writes
            && is_ordinary
            && context.order.stands_for_its_past()
            && (!site.atomic || follows_last_write || self.last_write.is_none());
        for kind in &mut self.kinds {
            let conflicts = site.conflicts_with(kind.site, false);
            if conflicts {
                let conflicting = if follows_last_write {
                    &kind.open
                } else {
                    &kind.all
                };
                (conflicting.iter()).for_each(|&position| groups[position].check(touch, context));
            }
            if becomes_last_write && (conflicts || kind.open.len() <= FEW) {
                if conflicts && !follows_last_write {
                    kind.open.clone_from(&kind.all);
                }
                kind.open.retain(|&position| {
                    self.is_open[position] = !groups[position].is_past(&context.order);
                    self.is_open[position]
                });
            }
        }
        if becomes_last_write {
            self.last_write = Some((touch, context.order.now()));
        }
    }
}
