//! The exact check: for each cell, the latest access of every thread at every site.
//!
//! A thread's latest access at a site stands for its earlier ones, since whatever is ordered after
//! it is ordered after them. So the size is bounded, however long the epoch.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::cell_index::{CellIndex, FEW};
use crate::clocks::{FOREVER, Stamp};
use crate::{Cause, LANES, Race, Races, Rules, Witness};

/// One thread's access to one cell.
#[derive(Clone, Copy)]
pub(crate) struct Touch {
    pub cell: u32,
    pub site: u32,
    pub thread: u32,
    /// What a plain store put in the cell.
    pub value: u32,
}

#[derive(Clone, Copy)]
struct Record {
    thread: u32,
    value: u32,
    stamp: Stamp,
    /// When this thread last stored something other than `value` here.
    differed: Option<Stamp>,
}

/// The accesses of one site to one cell.
#[derive(Clone)]
pub(crate) struct Group {
    site: u32,
    /// The one value that they have all stored, if there is one.
    agreed: Option<u32>,
    /// In order of thread.
    records: SmallVec<[Record; 1]>,
}

#[derive(Clone, Default)]
struct Cell {
    groups: SmallVec<[Group; 1]>,
    index: Option<Box<CellIndex>>,
}

#[derive(Clone, Default)]
pub(crate) struct Shadow {
    cells: FxHashMap<u32, Cell>,
}

/// Happens-before, as the thread that makes a touch sees it.
pub(crate) trait Order {
    /// The stamp of the touch.
    fn now(&self) -> Stamp;

    /// Whether whatever is ordered after the touch is also ordered after all that the touch is.
    /// That need not hold for an asynchronous one.
    fn stands_for_its_past(&self) -> bool {
        false
    }

    /// Whether `thread`'s access at `site` is not ordered before the touch.
    fn is_concurrent(&self, site: u32, thread: u32, stamp: Stamp) -> bool;

    /// Whether `thread`, after its access at `stamp`, exited before a barrier that precedes the touch.
    /// Between epochs, only such an access is kept.
    fn exited_before_barrier(&self, _thread: u32, stamp: Stamp) -> bool {
        stamp == FOREVER
    }

    /// What is missing between such an access and the touch.
    fn cause(&self, _site: u32, _thread: u32, _stamp: Stamp) -> Cause {
        Cause::Unordered
    }
}

/// What a touch is checked in.
pub(crate) struct Context<'a, O> {
    pub rules: &'a Rules,
    pub block: u64,
    pub order: O,
    pub races: &'a mut Races,
}

/// An earlier access that a touch races with.
#[derive(Clone, Copy)]
pub(crate) struct Conflict {
    pub site: u32,
    pub thread: u32,
    pub stamp: Stamp,
    /// A byte that both have.
    pub offset: u32,
    /// 0 within a warp, 1 between warps, and 2 between blocks.
    pub relation: usize,
    pub harmful: bool,
    pub cause: Cause,
}

impl<O: Order> Context<'_, O> {
    /// Adds the race between `earlier` and the touch that `thread` makes at `site`.
    pub fn report(&mut self, earlier: Conflict, site: u32, thread: u32) {
        let rules = self.rules;
        let sides = [(earlier.site, earlier.thread), (site, thread)];
        let [intra_warp, inter_warp, inter_block] = [0, 1, 2].map(|r| r == earlier.relation);
        let race = Race {
            intra_warp,
            inter_warp,
            inter_block,
            harmful: earlier.harmful,
            cause: earlier.cause,
            block: self.block,
            accesses: sides.map(|(site, thread)| Witness {
                site,
                thread,
                offset: earlier.offset & !(rules.site(site).size - 1),
            }),
            variable: rules.variable_at(earlier.offset),
            after_exit: (self.order).exited_before_barrier(earlier.thread, earlier.stamp),
        };
        self.races.add(&race, rules.keeps_scenes);
    }
}

impl Touch {
    /// The cells of one piece of a site's access, each with its part of `word`.
    #[inline(always)]
    pub fn of_piece(
        rules: &Rules,
        site: u32,
        thread: u32,
        offset: u32,
        word: u32,
    ) -> impl Iterator<Item = Self> {
        let (grain, info) = (rules.grain, rules.site(site));
        let bits = 8 << grain;
        (0..info.piece() >> grain).map(move |part| {
            let value = if info.stores() {
                word.unbounded_shr(part * bits) & u32::MAX >> (32 - bits)
            } else {
                word
            };
            Self {
                cell: (offset >> grain) + part,
                site,
                thread,
                value,
            }
        })
    }
}

impl Shadow {
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    pub fn has(&self, cell: u32) -> bool {
        self.cells.contains_key(&cell)
    }

    pub fn cells(&self) -> impl Iterator<Item = u32> {
        self.cells.keys().copied()
    }

    /// Each cell, with each site that it holds an access of.
    pub fn sites(&self) -> impl Iterator<Item = (u32, u32)> {
        let cells = self.cells.iter();
        cells.flat_map(|(&cell, Cell { groups, .. })| groups.iter().map(move |g| (cell, g.site)))
    }

    /// The accesses that are held, each once.
    pub fn accesses(&self, rules: &Rules) -> impl Iterator<Item = Witness> {
        self.stamped(rules).map(|(access, _)| access)
    }

    /// The same, each with its stamp.
    pub fn stamped(&self, rules: &Rules) -> impl Iterator<Item = (Witness, Stamp)> {
        self.cells
            .iter()
            .flat_map(move |(cell, Cell { groups, .. })| {
                let offset = cell << rules.grain;
                let starting = groups
                    .iter()
                    .filter(move |group| offset.is_multiple_of(rules.site(group.site).size));
                starting.flat_map(move |group| {
                    group.records.iter().map(move |record| {
                        (
                            Witness {
                                site: group.site,
                                thread: record.thread,
                                offset,
                            },
                            record.stamp,
                        )
                    })
                })
            })
    }

    pub fn clear(&mut self) {
        self.cells.clear();
    }

    /// Checks a touch against the earlier ones, and records it.
    pub fn touch(&mut self, touch: Touch, context: &mut Context<'_, impl Order>) {
        let (cell, rules) = (self.cells.entry(touch.cell).or_default(), context.rules);
        match &mut cell.index {
            Some(index) => index.check(&cell.groups, touch, context),
            None => cell.check(touch, context),
        }
        cell.record(touch, context.order.now(), rules);
    }

    /// Checks a touch that is recorded elsewhere.
    pub fn check(&self, touch: Touch, context: &mut Context<'_, impl Order>) {
        if let Some(cell) = self.cells.get(&touch.cell) {
            cell.check(touch, context);
        }
    }

    /// Records a touch that races with none of the earlier ones.
    pub fn insert(&mut self, touch: Touch, stamp: Stamp, rules: &Rules) {
        let cell = self.cells.entry(touch.cell).or_default();
        cell.record(touch, stamp, rules);
    }

    /// Forgets the accesses for which `is_past(site, stamp)` holds.
    pub fn forget(&mut self, is_past: impl Fn(u32, Stamp) -> bool) {
        self.retain(|site, record| !is_past(site, record.stamp));
    }

    fn retain(&mut self, mut keep: impl FnMut(u32, &mut Record) -> bool) {
        self.cells.retain(|_, Cell { groups, index }| {
            *index = None;
            groups.retain_mut(|group| {
                group.records.retain_mut(|record| keep(group.site, record));
                !group.records.is_empty()
            });
            !groups.is_empty()
        });
    }

    /// Keeps, for good, only the accesses for which `lingers(thread, stamp)` holds.
    pub fn retire(&mut self, lingers: impl Fn(u32, Stamp) -> bool) {
        self.retain(|_, record| {
            let stays = |stamp: Stamp| lingers(record.thread, stamp);
            let (kept, differed) = (stays(record.stamp), record.differed.is_some_and(stays));
            (record.stamp, record.differed) = (FOREVER, differed.then_some(FOREVER));
            kept
        });
    }
}

impl Cell {
    fn check(&self, touch: Touch, context: &mut Context<'_, impl Order>) {
        let (rules, site) = (context.rules, context.rules.site(touch.site));
        let conflicting =
            (self.groups.iter()).filter(|g| site.conflicts_with(rules.site(g.site), false));
        conflicting.for_each(|group| group.check(touch, context));
    }

    fn record(&mut self, touch: Touch, stamp: Stamp, rules: &Rules) {
        let groups = &mut self.groups;
        let known = match &self.index {
            Some(index) => index.positions.get(&touch.site).copied(),
            None => groups.iter().position(|group| group.site == touch.site),
        };
        let position = known.unwrap_or_else(|| {
            groups.push(Group {
                site: touch.site,
                agreed: Some(touch.value),
                records: SmallVec::new(),
            });
            groups.len() - 1
        });
        groups[position].record(touch, stamp);
        match &mut self.index {
            Some(index) => index.open(position, touch.site, rules.site(touch.site)),
            None if groups.len() > FEW => {
                let index = self.index.insert(Box::default());
                for (position, group) in groups.iter().enumerate() {
                    index.open(position, group.site, rules.site(group.site));
                }
            }
            None => {}
        }
    }
}

impl Group {
    /// Whether all its accesses are ordered before a touch.
    pub fn is_past(&self, order: &impl Order) -> bool {
        let mut records = self.records.iter();
        !records.any(|record| order.is_concurrent(self.site, record.thread, record.stamp))
    }

    fn record(&mut self, Touch { thread, value, .. }: Touch, stamp: Stamp) {
        self.agreed.take_if(|agreed| *agreed != value);
        // Threads mostly come in order, with none left out.
        let guess =
            thread.wrapping_sub(self.records.first().map_or(0, |first| first.thread)) as usize;
        let position = match self.records.get(guess) {
            Some(record) if record.thread == thread => Ok(guess),
            _ => (self.records).binary_search_by_key(&thread, |record| record.thread),
        };
        match position {
            Ok(position) => {
                let record = &mut self.records[position];
                let differed = if record.value == value {
                    record.differed
                } else {
                    Some(record.stamp)
                };
                *record = Record {
                    thread,
                    value,
                    stamp,
                    differed,
                };
            }
            Err(position) => self.records.insert(
                position,
                Record {
                    thread,
                    value,
                    stamp,
                    differed: None,
                },
            ),
        }
    }

    /// The positions of the records whose thread is in the same run of `span` threads as `thread`.
    fn around(&self, thread: u32, span: u32) -> Range<usize> {
        let first = thread / span * span;
        let position = |thread: u32| {
            self.records
                .partition_point(|record| record.thread < thread)
        };
        position(first)..position(first + span)
    }

    pub fn check(&self, touch: Touch, context: &mut Context<'_, impl Order>) {
        if self.is_past(&context.order) {
            return;
        }
        let (rules, records) = (context.rules, &self.records);
        let (warp, block) = (
            self.around(touch.thread, LANES as u32),
            self.around(touch.thread, rules.threads_per_rank()),
        );
        let same_warp = [&records[warp.clone()], &[]];
        let same_block = [
            &records[block.start..warp.start],
            &records[warp.end..block.end],
        ];
        let other_blocks = [&records[..block.start], &records[block.end..]];
        let in_block = rules
            .site(self.site)
            .conflicts_with(rules.site(touch.site), true);
        for (relation, records) in [same_warp, same_block, other_blocks]
            .into_iter()
            .enumerate()
        {
            let records = records.into_iter().flatten();
            let Some((Record { thread, stamp, .. }, harmful, cause)) = self
                .conflicting_record(touch, records, context)
                .filter(|_| in_block || relation == 2)
            else {
                continue;
            };
            let conflict = Conflict {
                site: self.site,
                thread,
                stamp,
                offset: touch.cell << rules.grain,
                relation,
                harmful,
                cause,
            };
            context.report(conflict, touch.site, touch.thread);
        }
    }

    /// A record that races with the touch, and whether harmfully. It is if any is.
    fn conflicting_record<'r>(
        &self,
        touch: Touch,
        records: impl Iterator<Item = &'r Record>,
        context: &Context<'_, impl Order>,
    ) -> Option<(Record, bool, Cause)> {
        let [ours, theirs] = [self.site, touch.site].map(|site| context.rules.site(site));
        let can_agree = ours.can_agree_with(theirs);
        let mut found = None;
        for record in records {
            let is_concurrent =
                |stamp| context.order.is_concurrent(self.site, record.thread, stamp);
            if !is_concurrent(record.stamp) {
                continue;
            }
            let cause = context.order.cause(self.site, record.thread, record.stamp);
            if cause.is_tolerated() {
                found = found.or(Some((*record, false, cause)));
                continue;
            }
            if !can_agree
                || record.value != touch.value
                || record.differed.is_some_and(is_concurrent)
            {
                return Some((*record, true, cause));
            }
            found = found.or(Some((*record, false, cause)));
            if self.agreed == Some(touch.value) {
                break;
            }
        }
        found
    }
}

impl Shadow {
    /// Calls `visit` with each record and its stamp, and then with the stamp at which its thread
    /// last stored another value, if it has.
    pub fn each_record(&self, mut visit: impl FnMut(Touch, Stamp, bool)) {
        for (&cell, Cell { groups, .. }) in &self.cells {
            for &Group {
                site, ref records, ..
            } in groups
            {
                for &Record {
                    thread,
                    value,
                    stamp,
                    differed,
                } in records
                {
                    let touch = Touch {
                        cell,
                        site,
                        thread,
                        value,
                    };
                    visit(touch, stamp, false);
                    differed.inspect(|&stamp| visit(touch, stamp, true));
                }
            }
        }
    }
}
