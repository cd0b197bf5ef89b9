//! Holds one piece of an access against the earlier accesses to its line.

use std::cell::OnceCell;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use grace_model::Scope;
use rustc_hash::FxHashMap;

use super::group::{Group, Kind};
use super::harm::Harm;
use super::observations::Observations;
use super::pieces::{Form, Piece};
use super::races::{EARLY_CLUSTERS, Key, Lapse, Race, Races, Settled, Side};
use super::rules::{Agent, Site};
use super::run::{Run, ThreadId, Words, cluster_of, elements, highest, lowest, thread_of};
use super::shadow::{Shadow, lock};
use super::threads::{Threads, View};
use super::values::{Changes, Values};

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
    pub changes: OnceCell<Changes>,
    /// Its races within its cluster, of the kinds that order does not cure. They are reported last.
    pub despite_order: Vec<Race>,
    /// Whether it has found a place among the runs that its line already had.
    pub is_regular: bool,
}

impl<'a> Visit<'a> {
    fn warp(&self) -> u32 {
        let Piece { run, form, .. } = self.piece;
        thread_of(run.thread_at(lowest(run.words), form.shift)) / 32
    }

    /// What its lanes know, if they all know the same.
    fn view(&self) -> Option<&'a View> {
        let (warp, lanes) = (&self.threads.warps[self.warp() as usize], self.piece.lanes);
        let (sharing, view) = warp.views_of(lanes).next()?;
        (sharing == lanes).then_some(view)
    }

    /// Whether each of its threads is plainly the very thread of `run` at the same word.
    #[inline]
    fn repeats(&self, shift: u8, run: &Run) -> bool {
        let Piece {
            run: ours, form, ..
        } = self.piece;
        let agree_at = |word| ours.thread_at(word, shift) == run.thread_at(word, shift);
        form.shift == shift
            && (ours.pattern() == run.pattern()
                || ours.lanes == run.lanes && run.only_word(shift).is_some_and(agree_at))
    }

    /// Whether all its threads plainly follow all of `run`. If not, they still may.
    fn follows_all(&self, agent: Agent, shift: u8, run: &Run) -> bool {
        let [low, high] = run.ends(shift);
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

    /// The words of an earlier run of its own site and form at which it stands for that run: whatever
    /// races with the run races with this too, and within a cluster at the same distance.
    #[inline]
    pub fn superseded(&self, run: &Run) -> Words {
        match self.repeats(self.piece.form.shift, run) {
            true => run.words,
            false => self.superseded_by_order(run),
        }
    }

    fn superseded_by_order(&self, run: &Run) -> Words {
        let (ours, threads, agent) = (self.piece, self.threads, self.site.agent);
        let (shift, warp) = (ours.form.shift, self.warp());
        // An atomic of a narrow scope races with one in another block, but not with one in its own.
        let needs_same_block = self.site.atomic.is_some() && self.shadow.rules.has_narrow_scopes;
        let hides_no_scope = |other: ThreadId, lanes: u32| match cluster_of(other) {
            own if own == threads.number => {
                agent == Agent::Thread && run.time < threads.past
                    || threads.are_as_far([thread_of(other) / 32, warp], (agent, lanes, run.time))
            }
            cluster => cluster >= EARLY_CLUSTERS,
        };
        let [low, high] = run.ends(shift);
        if !needs_same_block
            && self.follows_all(agent, shift, run)
            && (low / 32..=high / 32).all(|warp| hides_no_scope(32 * warp, u32::MAX))
        {
            return run.words;
        }
        let mut superseded = 0;
        for (word, words) in elements(run.words, shift) {
            let (thread, first) = (ours.run.thread_at(word, shift), run.thread_at(word, shift));
            let follows = |other| {
                threads.knows(thread, agent, other, run.time)
                    && !(needs_same_block && threads.distance(thread, other) > Scope::Block)
            };
            if run.threads_at(word, shift).all(follows)
                && hides_no_scope(first, run.lanes << (first % 32))
            {
                superseded |= words;
            }
        }
        superseded
    }

    /// What it is about to change, if it writes.
    pub fn changes(&self) -> &Changes {
        let by_byte = self.shadow.rules.has_narrow_stores;
        (self.changes).get_or_init(|| self.values.changes(self.piece, self.memory, by_byte))
    }

    /// What a race with accesses of one kind to `words` would do.
    fn harm(&self, kind: Kind, words: Words) -> Harm {
        let bytes = kind.form.bytes & self.piece.form.bytes;
        let have_values = self.site.has_values && self.shadow.rules.site(kind.site).has_values;
        if !have_values || self.changes().of(bytes & !kind.lost) & words != 0 {
            Harm::Sure
        } else if bytes & kind.lost != 0 {
            Harm::Possible
        } else {
            Harm::None
        }
    }

    /// Reports the race of its own lanes, if some write one element. They store the same value.
    #[inline]
    pub fn compare_lanes(&mut self) {
        let Piece { run, form, .. } = *self.piece;
        if run.lanes == 1 || !self.site.conflicts_with(self.site, Scope::Block) {
            return;
        }
        let harm = match self.site.has_values {
            true => Harm::None,
            false => Harm::Sure,
        };
        for (word, _) in elements(run.words, form.shift) {
            let first = run.thread_at(word, form.shift);
            let second = first + 1 + u64::from((run.lanes >> 1).trailing_zeros());
            let earlier = (Kind::new(self.number, form), &run);
            self.report(&self.race(earlier, word, [first, second], harm));
        }
    }

    /// Whether it is safe from the accesses of a site that it follows. A load that goes through an
    /// incoherent cache may still miss a write, and so may a bulk copy.
    #[inline]
    fn order_suffices(&self, other: &Site) -> bool {
        !self.site.is_incoherent && !self.site.needs_proxy_fence_after(other)
    }

    /// Reports its races with a group, on the words that both have.
    #[inline]
    pub fn compare(&mut self, group: &mut Group, overlap: Words) {
        let (other, threads) = (self.shadow.rules.site(group.kind.site), self.threads);
        let is_past =
            || other.agent == Agent::Thread && group.is_before(threads.number, threads.past);
        if self.site.conflicts_with(other, Scope::Device)
            && !(self.order_suffices(other) && is_past())
        {
            self.compare_conflicting(group, other, overlap);
        }
    }

    /// Reports its race with an access from a table.
    #[inline]
    pub fn compare_cell(&mut self, kind: Kind, run: &Run) {
        let other = self.shadow.rules.site(kind.site);
        if self.site.conflicts_with(other, Scope::Device)
            && !self.is_own(other, kind.form.shift, run)
            && !self.is_settled(kind, run.words)
        {
            self.compare_run(kind, other, run);
        }
    }

    /// Whether a run is plainly by its own threads, and safe for that reason.
    #[inline]
    fn is_own(&self, other: &Site, shift: u8, run: &Run) -> bool {
        let is_by_one = other.agent == Agent::Thread && run.lanes == 1;
        is_by_one && self.repeats(shift, run) && self.order_suffices(other)
    }

    fn compare_conflicting(&mut self, group: &mut Group, other: &Site, overlap: Words) {
        let kind = group.kind;
        if self.is_settled(kind, overlap) {
            return;
        }
        group.for_each(overlap, |run| self.compare_run(kind, other, &run));
        let Some(crowd) = group.crowd().filter(|crowd| crowd.words & overlap != 0) else {
            return;
        };
        let key = self.key(kind.site, overlap);
        let settled = key.and_then(|key| lock(&self.shadow.settled).get(&key).copied());
        if settled.is_some_and(|settled| self.adds_nothing(settled, kind, overlap)) {
            return;
        }
        let view = self.view().filter(|_| !self.site.is_incoherent);
        let known = view.map(|view| match self.site.needs_proxy_fence_after(other) {
            true => view.known.fenced.clone(),
            false => view.known.others.clone(),
        });
        let known = known.unwrap_or_default();
        for run in crowd.beyond(&known, (kind.form.shift, other.agent), self.threads) {
            if run.words & overlap != 0 {
                self.compare_run(kind, other, &run.with_words(run.words & overlap));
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

    /// Whether lower clusters have shown all that its races with one kind of access could.
    fn adds_nothing(&self, settled: Settled, kind: Kind, words: Words) -> bool {
        settled.cluster < self.threads.number
            && (settled.is_harmful || self.harm(kind, words) == Harm::None)
    }

    /// The same, as far as its own checker knows.
    fn is_settled(&self, kind: Kind, words: Words) -> bool {
        let key = (!self.races.is_empty()).then(|| self.key(kind.site, words));
        let settled = key.flatten().and_then(|key| self.races.settled(key));
        settled.is_some_and(|settled| self.adds_nothing(settled, kind, words))
    }

    fn compare_run(&mut self, kind: Kind, other: &Site, run: &Run) {
        let (ours, threads, shift) = (self.piece, self.threads, kind.form.shift);
        let needs_fence = self.site.needs_proxy_fence_after(other);
        let order_suffices = self.order_suffices(other);
        if self.is_own(other, shift, run)
            || order_suffices && self.follows_all(other.agent, shift, run)
        {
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
            let pairs = run.threads_at(word, shift).flat_map(|theirs| {
                (ours.run.threads_at(word, ours.form.shift)).map(move |thread| [theirs, thread])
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
            let harm = unexcused.map_or(Harm::None, |_| self.harm(kind, words));
            let race = self.race((kind, run), word, unexcused.unwrap_or(first), harm);
            match order_suffices || race.is_between_clusters() {
                true => self.report(&race),
                false => self.despite_order.push(race),
            }
        }
    }

    /// Reports the races that order does not cure, with each site's latest access to each place. An
    /// earlier one is there only if it happens not to have been dropped, so it must not count.
    #[inline]
    pub fn finish_comparing(&mut self) {
        if self.despite_order.is_empty() {
            return;
        }
        let place = |&Race { sides: [a, b], .. }: &Race| (a.site, a.address, b.address);
        let mut races = std::mem::take(&mut self.despite_order);
        races.sort_by_key(|race| std::cmp::Reverse(race.sides[0].time));
        let mut latest = FxHashMap::default();
        for race in races {
            if *latest.entry(place(&race)).or_insert(race.sides[0].time) == race.sides[0].time {
                self.report(&race);
            }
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
    fn race(
        &self,
        (Kind { site, form, .. }, run): (Kind, &Run),
        word: u32,
        pair: [ThreadId; 2],
        harm: Harm,
    ) -> Race {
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
        let mut race = Race::new(sides, variable, distance, harm);
        let agent = self.shadow.rules.site(site).agent;
        // Of two accesses that are in order, only these two kinds race.
        race.lapse = match threads.knows(pair[1], agent, pair[0], run.time) {
            true if self.site.is_incoherent => Some(Lapse::StaleCache),
            true => Some(Lapse::NoProxyFence),
            false => (distance == Scope::Block
                && threads.missed_barrier(sides[0].thread, run.time))
            .then_some(Lapse::ExitBeforeBarrier),
        };
        race
    }

    fn report(&mut self, race: &Race) {
        if let Some((key, settled)) = self.races.add(race) {
            let mut all = lock(&self.shadow.settled);
            all.entry(key).or_insert(settled).absorb(settled);
        }
    }
}
