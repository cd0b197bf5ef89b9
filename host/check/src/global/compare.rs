//! Holds one piece of an access against the earlier accesses to its line.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use grace_model::Scope;

use super::group::{Group, Held};
use super::observations::Observations;
use super::pieces::{Form, Piece, Values};
use super::races::{Key, Lapse, Race, Races, Settled, Side};
use super::rules::{Agent, Site};
use super::run::{Run, ThreadId, Words, cluster_of, elements, highest, lowest, thread_of};
use super::shadow::{Shadow, lock};
use super::threads::{Threads, View};

/// A piece of an access that is being checked, under its line's lock.
pub(super) struct Visit<'a> {
    pub shadow: &'a Shadow,
    pub threads: &'a Threads<'a>,
    pub races: &'a mut Races,
    pub observations: &'a mut Observations,
    /// Its site's number.
    pub number: u32,
    pub site: &'a Site,
    /// The address of the line, and the memory from there on.
    pub address: u64,
    pub memory: &'a [AtomicU32],
    pub piece: &'a Piece,
    pub values: Values<'a>,
}

impl<'a> Visit<'a> {
    /// What its lanes know, if they all know the same.
    fn view(&self) -> Option<&'a View> {
        let Piece {
            run, form, lanes, ..
        } = self.piece;
        let warp = thread_of(run.thread_at(lowest(run.words), form.shift)) / 32;
        let (sharing, view) = self.threads.warps[warp as usize].views_of(*lanes).next()?;
        (sharing == *lanes).then_some(view)
    }

    /// Whether each of its threads is plainly the very thread of `run` at the same word.
    fn repeats(&self, shift: u8, run: &Run) -> bool {
        self.piece.form.shift == shift && self.piece.run.pattern() == run.pattern()
    }

    /// Whether all its threads plainly follow all of `run`. If not, they still may.
    fn follows_all(&self, agent: Agent, shift: u8, run: &Run) -> bool {
        let [a, b] = [lowest(run.words), highest(run.words)].map(|word| run.thread_at(word, shift));
        let (low, high) = (a.min(b), a.max(b));
        let clock = self
            .view()
            .and_then(|view| self.threads.clock_of(&view.known, low));
        let warps = thread_of(low) / 32..=thread_of(high) / 32;
        clock
            .filter(|_| cluster_of(low) == cluster_of(high))
            .is_some_and(|clock| {
                let entry = |warp| self.threads.entry(agent as usize, warp);
                warps
                    .into_iter()
                    .all(|warp| clock.knows(entry(warp), u32::MAX, run.time))
            })
    }

    /// The words of an earlier run of a site at which whatever races with the run races with this too.
    pub fn superseded(&self, site: u32, shift: u8, run: &Run) -> Words {
        let (ours, threads) = (self.piece, self.threads);
        if site == self.number && self.repeats(shift, run) {
            return run.words;
        }
        let site = self.shadow.rules.site(site);
        // An atomic of a narrow scope races with one in another block, but not with one in its own.
        let needs_same_block = site.atomic.is_some() && self.shadow.rules.has_narrow_scopes;
        if !needs_same_block && self.follows_all(site.agent, shift, run) {
            return run.words;
        }
        let mut superseded = 0;
        for (word, words) in elements(run.words, shift.min(ours.form.shift)) {
            let thread = ours.run.thread_at(word, ours.form.shift);
            let follows = |other| {
                threads.knows(thread, site.agent, other, run.time)
                    && !(needs_same_block && threads.distance(thread, other) > Scope::Block)
            };
            if run.threads_at(word, shift).all(follows) {
                superseded |= words;
            }
        }
        superseded
    }

    /// Those of `words` in which it may not store what a group did.
    pub fn differing(&self, group: &Group, words: Words) -> Words {
        if group.held == Held::Nothing || !self.site.has_values {
            return words;
        }
        let bits = Form::bits(group.form.bytes & self.piece.form.bytes);
        let differs = |&(word, _): &(u32, Words)| {
            let old = match group.held {
                Held::Was(value) => value,
                Held::InMemory | Held::Nothing => self.memory[word as usize].load(Relaxed),
            };
            (self.values.at(self.piece, word)).is_none_or(|new| (old ^ new) & bits != 0)
        };
        elements(words, 0)
            .filter(differs)
            .fold(0, |all, (_, word)| all | word)
    }

    /// Reports the race of its own lanes, if some write one element. They store the same value.
    #[inline]
    pub fn compare_lanes(&mut self) {
        let Piece { run, form, .. } = *self.piece;
        if run.lanes == 1 || !self.site.conflicts_with(self.site, Scope::Block) {
            return;
        }
        for (word, _) in elements(run.words, form.shift) {
            let first = run.thread_at(word, form.shift);
            let second = first + 1 + u64::from((run.lanes >> 1).trailing_zeros());
            self.report(
                (self.number, form, &run),
                word,
                [first, second],
                !self.site.has_values,
            );
        }
    }

    /// Reports its races with a group, on the words that both have.
    #[inline]
    pub fn compare(&mut self, group: &mut Group, overlap: Words) {
        let other = self.shadow.rules.site(group.site);
        if self.site.conflicts_with(other, Scope::Device) {
            self.compare_conflicting(group, other, overlap);
        }
    }

    fn compare_conflicting(&mut self, group: &mut Group, other: &Site, overlap: Words) {
        let key = self.key(group.site, overlap);
        let settled = key.and_then(|key| self.races.settled(key));
        if settled.is_some_and(|settled| self.adds_nothing(settled, group, overlap)) {
            return;
        }
        let whole = &*group;
        whole.for_each(overlap, |run| self.compare_run(whole, other, &run));
        if group.crowd().is_none_or(|crowd| crowd.words & overlap == 0) {
            return;
        }
        let settled = key.and_then(|key| lock(&self.shadow.settled).get(&key).copied());
        if settled.is_some_and(|settled| self.adds_nothing(settled, group, overlap)) {
            return;
        }
        let view = self.view().filter(|_| !self.site.is_incoherent);
        let known = view.map(|view| match self.site.needs_proxy_fence_after(other) {
            true => view.known.fenced.clone(),
            false => view.known.others.clone(),
        });
        let known = known.unwrap_or_default();
        let outline = group.outline();
        let Some(crowd) = group.crowd() else {
            return;
        };
        for run in crowd.beyond(&known, (outline.form.shift, other.agent), self.threads) {
            if run.words & overlap != 0 {
                self.compare_run(&outline, other, &run.with_words(run.words & overlap));
            }
        }
    }

    /// What its races with a site on `words` are filed under, if that is one key.
    fn key(&self, site: u32, words: Words) -> Option<Key> {
        let variable = |byte: u32| {
            self.shadow
                .rules
                .variable_at(self.address + u64::from(byte))
        };
        let [first, last] = [4 * lowest(words), 4 * highest(words) + 3].map(variable);
        (first == last).then_some((site.min(self.number), site.max(self.number), first))
    }

    /// Whether lower clusters have shown all that its races with a group could.
    fn adds_nothing(&self, settled: Settled, group: &Group, overlap: Words) -> bool {
        settled.cluster < self.threads.number
            && (settled.is_harmful || self.differing(group, overlap) == 0)
    }

    fn compare_run(&mut self, group: &Group, other: &Site, run: &Run) {
        let (ours, threads, shift) = (self.piece, self.threads, group.form.shift);
        let needs_fence = self.site.needs_proxy_fence_after(other);
        // Order does not help a load that goes through an incoherent cache to see a write.
        let order_suffices = !self.site.is_incoherent && !needs_fence;
        let is_own = other.agent == Agent::Thread && run.lanes == 1 && self.repeats(shift, run);
        if order_suffices && (is_own || self.follows_all(other.agent, shift, run)) {
            return;
        }
        for (word, words) in elements(run.words, shift.min(ours.form.shift)) {
            let race = |&[theirs, thread]: &[ThreadId; 2]| {
                !(order_suffices && threads.knows(thread, other.agent, theirs, run.time)
                    || needs_fence && threads.knows_fenced(thread, theirs, run.time))
                    && self
                        .site
                        .conflicts_with(other, threads.distance(thread, theirs))
                    && !(order_suffices && self.has_observed(word, (other, theirs), thread))
            };
            let pairs = (ours.run.threads_at(word, ours.form.shift)).flat_map(|thread| {
                run.threads_at(word, shift)
                    .map(move |theirs| [theirs, thread])
            });
            let is_excused = |&[theirs, thread]: &[ThreadId; 2]| {
                !other.writes && threads.knows_finished(thread, other.agent, theirs, run.time)
            };
            let mut pairs = pairs.filter(race);
            let Some(first) = pairs.next() else {
                continue;
            };
            let unexcused = std::iter::once(first)
                .chain(pairs)
                .find(|pair| !is_excused(pair));
            let is_harmful = unexcused.is_some() && self.differing(group, words) != 0;
            let pair = unexcused.unwrap_or(first);
            self.report((group.site, group.form, run), word, pair, is_harmful);
        }
    }

    /// Whether `thread` follows a read that has observed a write to a word, if that is atomic.
    fn has_observed(&self, word: u32, (site, writer): (&Site, ThreadId), thread: ThreadId) -> bool {
        let at = (
            self.address + u64::from(4 * word),
            self.memory[word as usize].load(Relaxed),
        );
        let is_observable = site.writes && site.atomic.is_some() && site.agent == Agent::Thread;
        is_observable
            && self
                .observations
                .covers(at, (site, writer), thread, self.threads)
    }

    /// Makes its writes, if it has values. `atomic` has the words that atomics have accessed.
    #[inline]
    pub fn store(&mut self, atomic: Words) {
        if self.site.atomic.is_none() && !self.observations.is_empty() {
            let bits = Form::bits(self.piece.form.bytes);
            for (word, _) in elements(atomic, 0) {
                let old = self.memory[word as usize].load(Relaxed);
                let new = self
                    .values
                    .at(self.piece, word)
                    .map_or(old, |new| old & !bits | new & bits);
                self.observations
                    .stored(self.address + u64::from(4 * word), [old, new]);
            }
        }
        self.values.store(self.piece, self.memory);
    }

    /// `pair` has the thread of the earlier access first.
    fn report(
        &mut self,
        (site, form, run): (u32, Form, &Run),
        word: u32,
        pair: [ThreadId; 2],
        is_harmful: bool,
    ) {
        let side = |site, Form { bytes, shift }, id, time| Side {
            cluster: cluster_of(id),
            thread: thread_of(id),
            site,
            address: self.address
                + u64::from(4 * (word >> shift << shift) + bytes.trailing_zeros()),
            size: bytes.count_ones() << shift,
            time,
        };
        let (ours, threads) = (self.piece, self.threads);
        let sides = [
            side(site, form, pair[0], run.time),
            side(self.number, ours.form, pair[1], ours.run.time),
        ];
        let variable = self
            .shadow
            .rules
            .variable_at(sides[0].address.max(sides[1].address));
        let distance = threads.distance(pair[0], pair[1]);
        let mut race = Race::new(sides, variable, distance, is_harmful);
        let agent = self.shadow.rules.site(site).agent;
        // Of two accesses that are in order, only these two kinds race.
        race.lapse = match threads.knows(pair[1], agent, pair[0], run.time) {
            true if self.site.is_incoherent => Some(Lapse::StaleCache),
            true => Some(Lapse::NoProxyFence),
            false => (distance == Scope::Block
                && threads.missed_barrier(sides[0].thread, run.time))
            .then_some(Lapse::ExitBeforeBarrier),
        };
        if let Some((key, settled)) = self.races.add(&race) {
            let mut all = lock(&self.shadow.settled);
            all.entry(key).or_insert(settled).absorb(settled);
        }
    }
}
