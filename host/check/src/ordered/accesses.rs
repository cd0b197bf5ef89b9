//! Checks a cluster's accesses: narrow ones and stores a cell at a time, and wide ones as ranges.

use std::ops::Range;

use super::causes::InCluster;
use super::clock::Time;
use super::groups::INITS;
use super::{Cluster, Issue};
use crate::chunks::{CHUNK, ChunkShadow, ChunkTouch, Chunks, Touched};
use crate::clocks::Stamp;
use crate::shadow::{Context, Order, Shadow, Touch};
use crate::{Races, Role, Rules, Site, Witness};

/// Fewer touches than this are not worth a walk over the shadows to forget them.
const FEW_TOUCHES: usize = if cfg!(test) { 2 } else { 1 << 10 };

/// The accesses that later ones may race with. Each is held in one of two shadows, by its site, and
/// is checked against both.
#[derive(Clone, Default)]
pub(super) struct Shadows {
    pub cells: Shadow,
    pub chunks: ChunkShadow,
    /// For each page, the chunks that have a record in `cells`.
    in_cells: Vec<Touched>,
    /// How many more touches make it worth forgetting those that are past.
    credit: usize,
}

impl Shadows {
    fn touch_cell(&mut self, touch: Touch, context: &mut Context<'_, impl Order>) {
        let (rules, start) = (context.rules, touch.cell << context.rules.grain);
        let within = ChunkTouch {
            chunks: Chunks::at(start),
            start,
            site: touch.site,
            thread: touch.thread,
            value: touch.value,
        };
        self.chunks.check(within, context);
        self.cells.touch(touch, context);
        note(&mut self.in_cells, start, rules.site(touch.site).writes);
        self.credit = self.credit.saturating_sub(1);
    }

    #[inline]
    fn touch_chunks(&mut self, touch: ChunkTouch, context: &mut Context<'_, impl Order>) {
        let (rules, Chunks { page, mask }) = (context.rules, touch.chunks);
        let writes = rules.site(touch.site).writes;
        let in_cells = self.in_cells.get(page as usize);
        let mask = in_cells.map_or(0, |touched| mask & touched.against(writes));
        for offset in (Chunks { page, mask }).offsets() {
            for cell in offset >> rules.grain..(offset + CHUNK) >> rules.grain {
                let within = Touch {
                    cell,
                    site: touch.site,
                    thread: touch.thread,
                    value: touch.value,
                };
                self.cells.check(within, context);
            }
        }
        self.chunks.check(touch, context);
        self.chunks.record(touch, context.order.now(), writes);
        self.credit = self.credit.saturating_sub(1);
    }

    fn forget(&mut self, rules: &Rules, is_past: impl Fn(u32, Stamp) -> bool) {
        self.cells.forget(&is_past);
        let mut left = self.chunks.forget(rules, &is_past);
        self.in_cells.clear();
        for (cell, site) in self.cells.sites() {
            note(
                &mut self.in_cells,
                cell << rules.grain,
                rules.site(site).writes,
            );
            left += 1;
        }
        self.credit = FEW_TOUCHES.max(left / 2);
    }

    /// The accesses that are held to these bytes, each with its stamp. Of a range, only the start.
    pub fn stamped(
        &self,
        rules: &Rules,
        bytes: Range<u32>,
    ) -> impl Iterator<Item = (Witness, Stamp)> {
        let wide =
            (self.chunks.stamped(bytes.clone())).filter_map(|(site, thread, stamp, chunks)| {
                let offset = chunks.offsets().next()?;
                let access = Witness {
                    site,
                    thread,
                    offset,
                };
                Some((access, stamp))
            });
        let narrow = self.cells.stamped(rules);
        (narrow.filter(move |(access, _)| bytes.contains(&access.offset))).chain(wide)
    }
}

fn note(pages: &mut Vec<Touched>, offset: u32, writes: bool) {
    let Chunks { page, mask } = Chunks::at(offset);
    if pages.len() <= page as usize {
        pages.resize(page as usize + 1, Touched::default());
    }
    pages[page as usize].add(mask, writes);
}

/// Whether its accesses cover whole chunks, with one value for all their bytes.
fn is_wide(site: Site) -> bool {
    site.size >= CHUNK && !site.stores()
}

impl Cluster<'_> {
    /// Checks one piece of an access, which must be aligned and in bounds. `word` is its value.
    pub fn access(
        &mut self,
        thread: u32,
        site: u32,
        offset: u32,
        word: u32,
        issue: Issue,
        races: &mut Races,
    ) {
        let bytes = offset..offset + self.rules.site(site).piece();
        self.access_range(thread, site, bytes, |_| word, issue, races);
    }

    /// Checks whole pieces of one block's memory. `word` gives the value of each, by its index; only
    /// a store's may differ from piece to piece.
    #[inline]
    pub fn access_range(
        &mut self,
        thread: u32,
        site: u32,
        bytes: Range<u32>,
        word: impl Fn(u32) -> u32,
        issue: Issue,
        races: &mut Races,
    ) {
        let (rules, info, start) = (self.rules, self.rules.site(site), bytes.start);
        self.with_shadows((thread, site, start), issue, races, |shadows, context| {
            if is_wide(info) {
                for chunks in Chunks::of(bytes) {
                    let touch = ChunkTouch {
                        chunks,
                        start,
                        site,
                        thread,
                        value: word(0),
                    };
                    shadows.touch_chunks(touch, context);
                }
                return;
            }
            for (index, offset) in (0..).zip(bytes.step_by(info.piece() as usize)) {
                for touch in Touch::of_piece(rules, site, thread, offset, word(index)) {
                    shadows.touch_cell(touch, context);
                }
            }
        });
    }

    /// Checks the 16 bytes at each of `offsets`, in one block's memory, as one access with no value.
    /// It is quickest if those of one KiB come together.
    pub fn access_chunks(
        &mut self,
        thread: u32,
        site: u32,
        offsets: &[u32],
        issue: Issue,
        races: &mut Races,
    ) {
        let Some(&first) = offsets.first().filter(|_| is_wide(self.rules.site(site))) else {
            for &offset in offsets {
                self.access_range(thread, site, offset..offset + CHUNK, |_| 0, issue, races);
            }
            return;
        };
        self.with_shadows((thread, site, first), issue, races, |shadows, context| {
            let mut each = offsets.iter().map(|&offset| Chunks::at(offset)).peekable();
            while let Some(mut chunks) = each.next() {
                while let Some(next) = each.next_if(|next| next.page == chunks.page) {
                    chunks.mask |= next.mask;
                }
                let touch = ChunkTouch {
                    chunks,
                    start: 0,
                    site,
                    thread,
                    value: 0,
                };
                shadows.touch_chunks(touch, context);
            }
        });
    }

    /// A tensor map has been copied out of these bytes, so the stores that made it have landed.
    pub fn publish_map(&mut self, bytes: Range<u32>) {
        for (Witness { site, thread, .. }, stamp) in self.shadows.stamped(self.rules, bytes) {
            if self.rules.site(site).writes {
                self.map_stores.insert((site, thread), Time::of(stamp));
            }
        }
    }

    /// Lets `touch` check an access, which is given by its thread, its site and its first byte.
    #[inline(always)]
    fn with_shadows(
        &mut self,
        (thread, site, offset): (u32, u32, u32),
        issue: Issue,
        races: &mut Races,
        touch: impl FnOnce(&mut Shadows, &mut Context<'_, InCluster<'_>>),
    ) {
        if self.common.is_some() {
            self.forget(races);
        }
        self.check_alive(Witness {
            site,
            thread,
            offset,
        });
        let (rules, owner) = (self.rules, self.owner(thread));
        let now = match issue {
            Issue::Now => self.now(thread),
            Issue::Init => self.cut(thread, INITS),
            Issue::Queue(queue) => self.queue_time(thread, queue as usize),
            Issue::Mbarrier(offset) => self.mbarrier_time(offset),
            Issue::Tensor(unit) => self.tensor_time(thread, unit),
        };
        let info = rules.site(site);
        if self.follows_loads && issue == Issue::Now && !info.writes && info.role == Role::Data {
            self.threads[thread as usize].loads.issue(site, now.tick);
        }
        let order = InCluster {
            rules,
            threads: &self.threads,
            map_stores: &self.map_stores,
            issue,
            view: &self.threads[owner].view,
            invalidation: (issue == Issue::Init)
                .then(|| self.tensor.invalidation(offset))
                .flatten(),
            site,
            thread,
            now,
        };
        let mut context = Context {
            rules,
            block: self.block,
            order,
            races,
        };
        touch(&mut self.shadows, &mut context);
        if issue == Issue::Init {
            self.view(thread).known.learn(now);
        }
    }

    /// Gives the races that were found since this was last called the accesses that are held now.
    pub fn finish_scenes(&mut self, races: &mut Races) {
        let (rules, Shadows { cells, chunks, .. }) = (self.rules, &mut self.shadows);
        if races.awaits_scene(self.block) {
            races.finish_scenes(
                self.block,
                cells.accesses(rules).chain(chunks.accesses(rules)),
            );
        }
    }

    /// Drops what no later access can race with, after a barrier that every thread has passed. That
    /// changes no finding, so it waits until it is worth its cost, unless scenes are kept.
    fn forget(&mut self, races: &mut Races) {
        let is_due = self.shadows.credit == 0 || self.rules.keeps_scenes;
        let Some(view) = self.common.take().filter(|_| is_due) else {
            return;
        };
        self.finish_scenes(races);
        self.forget_known(|is_fenced, time| {
            if is_fenced { &view.fenced } else { &view.known }.knows(time)
        });
    }

    /// Drops the accesses that `is_common` says all threads know of. It is told whether they must know
    /// of a proxy fence after the access.
    pub(super) fn forget_known(&mut self, is_common: impl Fn(bool, Time) -> bool) {
        let rules = self.rules;
        // A write conflicts with all that a read does, so one of the former stands for every site.
        let proxied = rules.sites.iter().filter(|site| site.proxy);
        let proxied: Option<&Site> = proxied.max_by_key(|site| site.writes);
        self.shadows.forget(rules, |site, stamp| {
            let needs_fence =
                proxied.is_some_and(|&later| rules.site(site).needs_proxy_fence_before(later));
            is_common(needs_fence, Time::of(stamp))
        });
    }
}
