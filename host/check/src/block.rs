//! Checks one block, an epoch at a time.
//!
//! An epoch's events are held until it closes. Then the screen picks the cells that matter, and
//! only accesses to those are replayed through the exact check. With a [`Known`], the sieve
//! narrows them further.

use rustc_hash::FxHashMap;

use crate::archive::Archive;
use crate::clocks::{Clocks, FOREVER, InEpoch, Stamp};
use crate::known::{Epoch, Known, Remainder, Signature};
use crate::screen::Screen;
use crate::shadow::{Context, Shadow, Touch};
use crate::sieve::Sieve;
use crate::{LANES, Race, Races, Rules, Witness, lanes};

/// The events that any block can hold back. An epoch with more goes through the exact check whole.
const MAX_HELD: usize = if cfg!(test) { 24 } else { 4096 };
/// A kernel that is known to race holds more, since the shortcuts need the whole epoch. Others do
/// not, since what is held goes unchecked if time runs out.
const MAX_HELD_RACY: usize = 8 * MAX_HELD;
/// A long kernel's block can hold this many for each site and warp. Rows take far less room than
/// the shadow does, as long as they do not repeat.
const HELD_PER_SITE: usize = if cfg!(test) { 0 } else { 2 };

/// Accesses of one site by some lanes of a warp. Each covers the site's piece, in bounds.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// Which site.
    pub site: u32,
    /// The warp's number in its block.
    pub warp: u32,
    /// Which lanes.
    pub lanes: u32,
    /// Each lane's offset in shared memory.
    pub offsets: [u32; LANES],
}

#[derive(Clone, Copy)]
pub(crate) enum Event {
    /// A row, and for a store its values, by their positions.
    Access {
        row: u32,
        values: Option<u32>,
    },
    WarpSync {
        warp: u32,
        lanes: u32,
    },
}

/// What is known of one block. Events must come in an order that agrees with happens-before.
#[derive(Default)]
pub struct Block {
    number: u64,
    events: Vec<Event>,
    rows: Vec<Row>,
    values: Vec<[u32; LANES]>,
    has_writes: bool,
    /// Whether part of this epoch has gone through the exact check unscreened.
    overflowed: bool,
    /// For each warp, the lanes that have exited.
    exited: Vec<u32>,
    clocks: Vec<Clocks>,
    shadow: Shadow,
    archive: Archive,
}

/// Checks blocks of one launch, and gathers their races.
pub struct Checker<'r> {
    rules: &'r Rules,
    screen: Screen,
    sieve: Sieve,
    max_held: usize,
    known: Option<&'r Known>,
    must_stop: &'r (dyn Fn() -> bool + Sync),
    /// Whether some events were dropped unchecked, because it had to stop.
    pub was_stopped: bool,
    /// The races so far.
    pub races: Races,
}

impl<'r> Checker<'r> {
    /// A checker that has found nothing yet.
    pub fn new(rules: &'r Rules) -> Self {
        Self {
            rules,
            screen: Screen::default(),
            sieve: Sieve::default(),
            max_held: MAX_HELD.max(HELD_PER_SITE * rules.sites.len() * rules.warps()),
            known: None,
            must_stop: &|| false,
            was_stopped: false,
            races: Races::default(),
        }
    }

    /// Has it use what is `known`, and add to that. It still finds every pair of sites that race,
    /// but may leave out a scope that `known` was given by another checker.
    pub fn knowing(self, known: &'r Known) -> Self {
        let max_held = match known.is_empty() {
            true => self.max_held,
            false => self.max_held.max(MAX_HELD_RACY),
        };
        Self {
            known: Some(known),
            max_held,
            ..self
        }
    }

    /// Has it give up the exact check once `must_stop` holds.
    pub fn until(self, must_stop: &'r (dyn Fn() -> bool + Sync)) -> Self {
        Self { must_stop, ..self }
    }

    /// Makes `block` the state of the block with this number, at its start.
    pub fn begin(&self, block: &mut Block, number: u64) {
        block.number = number;
        block.exited.clear();
        block.exited.resize(self.rules.warps(), 0);
        block
            .clocks
            .resize_with(self.rules.warps(), Clocks::default);
        block.shadow.clear();
        block.start_epoch();
    }

    /// Adds accesses. A plain store comes with the value of each lane's piece.
    pub fn access(&mut self, block: &mut Block, row: &Row, values: Option<&[u32; LANES]>) {
        let position = values.map(|values| {
            block.values.push(*values);
            block.values.len() as u32 - 1
        });
        block.has_writes |= self.rules.site(row.site).writes;
        block.rows.push(*row);
        self.hold(
            block,
            Event::Access {
                row: block.rows.len() as u32 - 1,
                values: position,
            },
        );
    }

    /// Notes that `lanes` have met at a warp barrier.
    pub fn warp_sync(&mut self, block: &mut Block, warp: u32, lanes: u32) {
        self.hold(block, Event::WarpSync { warp, lanes });
    }

    /// Notes that `lanes` have exited.
    pub fn exit(&self, block: &mut Block, warp: u32, lanes: u32) {
        block.exited[warp as usize] |= lanes;
    }

    /// Closes an epoch at a barrier of all the threads that have not exited.
    pub fn barrier(&mut self, block: &mut Block) {
        self.close(block, true);
        let (rules, exited, clocks) = (self.rules, &block.exited, &block.clocks);
        // An exit orders nothing, so an exited thread's access stays unless a warp barrier has
        // handed it on to a lane that is still here.
        block.shadow.retire(|thread: u32, stamp: Stamp| {
            let (warp, lane) = (thread as usize / LANES, thread as usize % LANES);
            let mut heirs = lanes(rules.lanes_of(warp) & !exited[warp]);
            let inherits = |heir| rules.lockstep || clocks[warp].orders(lane, stamp, heir);
            exited[warp] >> lane & 1 == 1 && (stamp == FOREVER || !heirs.any(inherits))
        });
        block.start_epoch();
    }

    /// Closes the block's last epoch.
    pub fn finish(&mut self, block: &mut Block) {
        self.close(block, false);
        block.start_epoch();
    }

    fn hold(&mut self, block: &mut Block, event: Event) {
        block.events.push(event);
        if block.events.len() >= self.max_held {
            block.overflowed = true;
            self.replay(block, false, None, false);
        }
    }

    fn close(&mut self, block: &mut Block, more_follow: bool) {
        let has_left = |row: &Row| row.lanes & block.exited[row.warp as usize] != 0;
        let keeps_exited = more_follow && block.rows.iter().any(has_left);
        if block.overflowed {
            self.replay(block, keeps_exited, None, false);
            if let Some(known) = self.known.filter(|_| self.races.discoveries() > 0) {
                known.note_race();
            }
            if more_follow {
                (block.archive).close(&block.exited, &mut block.shadow, self.rules);
            }
        } else if let Some(known) = self.known
            && !keeps_exited
            && block.shadow.is_empty()
        {
            self.close_by_itself(block, known);
        } else {
            self.screen(block);
            if keeps_exited || self.screen.any_contested {
                self.replay(block, keeps_exited, None, false);
            }
        }
    }

    /// Finds the contested cells. Returns whether writes alone contest any.
    fn screen(&mut self, block: &Block) -> bool {
        let (rules, screen) = (self.rules, &mut self.screen);
        screen.begin(rules);
        block.shadow.cells().for_each(|cell| screen.contest(cell));
        let mut apply = |writes: bool| {
            let rows = block.rows.iter();
            let rows = rows.filter(|row| rules.site(row.site).writes == writes);
            rows.for_each(|row| screen.apply(rules, row));
            screen.any_contested
        };
        block.has_writes && {
            let writes_collide = apply(true);
            apply(false);
            writes_collide
        }
    }

    /// Closes an epoch that has nothing to do with any other, so that its accesses decide its races.
    fn close_by_itself(&mut self, block: &mut Block, known: &Known) {
        if !block.has_writes {
            return;
        }
        let early = (!known.is_empty()).then(|| block.signature());
        if early.is_some_and(|signature| self.recall(known, signature, block.number)) {
            return;
        }
        let writes_collide = self.screen(block);
        if !self.screen.any_contested {
            return;
        }
        let signature = early.unwrap_or_else(|| block.signature());
        let with_values = writes_collide.then(|| self.with_values(block, signature));
        if with_values.is_some_and(|signature| self.recall(known, signature, block.number)) {
            return;
        }

        // The examples must not depend on which block was the first to have this signature.
        block.events.sort_by_key(|event| event.warp(&block.rows));
        let earlier = std::mem::take(&mut self.races);
        let mut remainder = known.remainder(self.rules, &block.rows, writes_collide);
        if let Some(remainder) = &mut remainder {
            (remainder.unseen).retain(|&pair| !Remainder::is_seen(&earlier, pair));
        }
        // A new example's scene has every collision of its epoch.
        remainder.take_if(|remainder| self.rules.keeps_scenes && !remainder.unseen.is_empty());
        // The sieve would leave collisions out of a scene.
        let is_sieved = !self.rules.keeps_scenes
            && !remainder.as_ref().is_some_and(Remainder::is_empty)
            && (self.sieve).pick(
                self.rules,
                &self.screen,
                &block.events,
                &block.rows,
                &block.values,
            );
        let is_whole = self.replay(block, false, remainder, is_sieved);
        let races = std::mem::replace(&mut self.races, earlier);
        self.races.merge(&races);
        if is_whole {
            let found = races.sorted();
            let are_stores = |race: &Race| {
                race.accesses
                    .iter()
                    .all(|a| self.rules.site(a.site).stores())
            };
            let (signature, only_in) = match with_values {
                Some(exact) if found.iter().any(|race| !race.harmful) => (exact, None),
                _ => (
                    signature,
                    found.iter().any(are_stores).then_some(block.number),
                ),
            };
            known.remember(signature, Epoch { races, only_in });
        } else {
            known.learn(&races);
        }
    }

    /// Takes the races of the epoch that had this signature, if they will do for `block`.
    fn recall(&mut self, known: &Known, signature: u64, block: u64) -> bool {
        let epoch = known.epoch(signature);
        let epoch = epoch.filter(|epoch| epoch.only_in.is_none_or(|other| other <= block));
        epoch
            .inspect(|epoch| {
                self.races
                    .merge_as(&epoch.races, epoch.only_in.unwrap_or(block))
            })
            .is_some()
    }

    /// Adds to a screened epoch's signature what decides whether its colliding stores agree. That
    /// is the same for all epochs in which they all do, whatever they store.
    fn with_values(&self, block: &Block, signature: u64) -> u64 {
        let (mut firsts, mut all_agree) = (FxHashMap::default(), true);
        let mut values = [Signature::default(); LANES];
        for event in &block.events {
            let Event::Access {
                row,
                values: Some(position),
            } = *event
            else {
                continue;
            };
            let (row, words) = (&block.rows[row as usize], &block.values[position as usize]);
            values[row.warp as usize].add_row(row.lanes, words);
            all_agree = all_agree
                && lanes(row.lanes)
                    .flat_map(|lane| {
                        Touch::of_piece(self.rules, row.site, 0, row.offsets[lane], words[lane])
                    })
                    .filter(|touch| self.screen.is_contested(touch.cell))
                    .all(|touch| *firsts.entry(touch.cell).or_insert(touch.value) == touch.value);
        }
        let mut signature = Signature(signature);
        signature.add(all_agree.into());
        (values.iter().filter(|_| !all_agree)).for_each(|warp| signature.add(warp.0));
        signature.0
    }

    /// Sends the held events through the exact check: all of an overflowed epoch's, else accesses
    /// to contested cells and, if `keeps_exited`, those of exited threads.
    ///
    /// Returns whether it took them all. It leaves out what a `remainder` does not need. If
    /// `is_sieved`, it takes only the sieve's picks, which stand for all.
    fn replay(
        &mut self,
        block: &mut Block,
        keeps_exited: bool,
        mut remainder: Option<Remainder>,
        is_sieved: bool,
    ) -> bool {
        let (rules, mut is_whole, mut taken) = (self.rules, true, 0_usize);
        for (time, event) in block.events.drain(..).enumerate() {
            if let (Event::Access { row, .. }, Some(remainder)) = (event, &mut remainder)
                && !remainder.needs(block.rows[row as usize].site, &self.races)
            {
                is_whole = false;
                continue;
            }
            taken += 1;
            self.was_stopped |= taken % 16 == 0 && (self.must_stop)();
            if self.was_stopped {
                is_whole = false;
                break;
            }
            let (row, values) = match event {
                Event::WarpSync { warp, lanes } => {
                    block.clocks[warp as usize].meet(lanes, rules.lanes_of(warp as usize));
                    continue;
                }
                Event::Access { row, values } => (&block.rows[row as usize], values),
            };
            let warp = row.warp as usize;
            let exited = if keeps_exited { block.exited[warp] } else { 0 };
            let picked = is_sieved.then(|| self.sieve.picked(row.site, time));
            for lane in lanes(row.lanes) {
                let thread = (warp * LANES + lane) as u32;
                let word = values.map_or(0, |position| block.values[position as usize][lane]);
                let order = InEpoch {
                    clocks: &block.clocks[warp],
                    site: row.site,
                    thread,
                    lockstep: rules.lockstep,
                };
                let mut context = Context {
                    rules,
                    block: block.number,
                    order,
                    races: &mut self.races,
                };
                for touch in Touch::of_piece(rules, row.site, thread, row.offsets[lane], word) {
                    let is_due = match &picked {
                        Some(is_picked) => is_picked(touch.cell),
                        None if block.overflowed => !(block.archive).take(
                            touch,
                            &block.clocks[warp],
                            &mut block.shadow,
                            rules,
                        ),
                        None => exited >> lane & 1 == 1 || self.screen.is_contested(touch.cell),
                    };
                    if is_due {
                        block.shadow.touch(touch, &mut context);
                    }
                }
            }
        }
        let held = block.rows.iter().flat_map(|row| {
            let offset = move |lane: usize| row.offsets[lane] & !(rules.site(row.site).size - 1);
            lanes(row.lanes).map(move |lane| Witness {
                site: row.site,
                thread: row.warp * LANES as u32 + lane as u32,
                offset: offset(lane),
            })
        });
        self.races
            .finish_scenes(block.number, block.shadow.accesses(rules).chain(held));
        block.rows.clear();
        block.values.clear();
        is_whole
    }
}

impl Event {
    pub fn warp(self, rows: &[Row]) -> u32 {
        match self {
            Self::Access { row, .. } => rows[row as usize].warp,
            Self::WarpSync { warp, .. } => warp,
        }
    }
}

impl Block {
    /// A hash of each warp's events, without the values. How warps were interleaved changes no race.
    fn signature(&self) -> u64 {
        let mut warps = [Signature::default(); LANES];
        for event in &self.events {
            match *event {
                Event::Access { row, .. } => {
                    let row = &self.rows[row as usize];
                    let warp = &mut warps[row.warp as usize];
                    warp.add((u64::from(row.site) + 1) << 32 | u64::from(row.lanes));
                    warp.add_row(row.lanes, &row.offsets);
                }
                Event::WarpSync { warp, lanes } => warps[warp as usize].add(lanes.into()),
            }
        }
        let mut all = Signature::default();
        (warps.iter().take(self.clocks.len())).for_each(|warp| all.add(warp.0));
        all.0
    }

    fn start_epoch(&mut self) {
        self.events.clear();
        self.rows.clear();
        self.values.clear();
        self.archive.clear();
        self.clocks.iter_mut().for_each(Clocks::reset);
        (self.has_writes, self.overflowed) = (false, false);
    }
}
