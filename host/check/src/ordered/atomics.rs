//! Release and acquire, by an atomic alone or by a fence beside it, and the proxy fence.

use grace_model::{Ordering, Scope};
use rustc_hash::FxHashMap;

use super::Cluster;
use super::clock::View;
use super::digest::Parts;
use super::groups::INITS;

/// 0 for the scope of a block, and 1 for the others: one cluster is checked at a time, so they all
/// include the same threads.
pub(super) fn level_of(scope: Scope) -> usize {
    usize::from(scope > Scope::Block)
}

/// What a thread's fences have to do with its atomics, by [`level_of`] their scope.
#[derive(Clone, Default)]
pub(super) struct Fences {
    /// What it knew at its latest fence of at least that scope.
    pub released: [View; 2],
    /// What its atomics have read there, which its next such fence acquires.
    observed: [View; 2],
    /// The copies whose bytes were counted in the phases that its relaxed waits have seen complete.
    pub counted: View,
}

/// What the release sequence at one address carries.
#[derive(Clone, Default)]
pub(super) struct Location {
    /// To the threads of each block, by rank.
    within: Vec<View>,
    /// To those of any block, if their scope goes beyond it.
    across: View,
    /// What each thread's own earlier operations on the address add to its later ones.
    patterns: FxHashMap<u32, Patterns>,
}

/// The first halves of one thread's release and acquire patterns on one address, by scope as in
/// [`Fences`]. They outlast any store to the address.
#[derive(Clone, Default)]
struct Patterns {
    /// What it has released there, which its later writes carry too.
    released: [View; 2],
    /// What its relaxed reads have found there, which its next acquire there takes too.
    observed: [View; 2],
}

impl Cluster<'_> {
    /// Takes what a read finds: at once if it `acquires`, else at the next fence.
    pub(super) fn observe(&mut self, thread: u32, view: &View, acquires: bool, level: usize) {
        if acquires {
            self.acquire(thread, view);
        } else {
            self.threads[thread as usize].fences.observed[level].join(view);
        }
    }

    /// The thread reads the atomic at `address`, in any space.
    pub fn atomic_read(&mut self, thread: u32, address: u64, (ordering, scope): (Ordering, Scope)) {
        let Some(mut location) = self.locations.remove(&address) else {
            return;
        };
        let within = location.within.get(self.rank(thread) as usize);
        let found = [within, Some(&location.across)];
        for (level, view) in found.into_iter().enumerate().take(1 + level_of(scope)) {
            let view = view.filter(|view| !view.is_empty());
            view.inspect(|view| self.observe(thread, view, ordering.acquires(), level));
            if ordering.acquires() {
                if let Some(own) = location.patterns.get_mut(&thread) {
                    self.view(thread)
                        .join(&std::mem::take(&mut own.observed[level]));
                }
            } else if let Some(view) = view {
                location.patterns.entry(thread).or_default().observed[level].join(view);
            }
        }
        self.locations.insert(address, location);
    }

    /// The thread writes the atomic at `address`. Unless that `updates` the value, it ends the
    /// release sequence there.
    pub fn atomic_write(
        &mut self,
        thread: u32,
        address: u64,
        updates: bool,
        (ordering, scope): (Ordering, Scope),
    ) {
        if ordering.releases() {
            self.fence_loads(thread);
        }
        let release = ordering.releases().then(|| self.release(thread));
        let rank = self.rank(thread) as usize;
        let fenced = &self.threads[thread as usize].fences.released;
        if release.is_none() && fenced[0].is_empty() && !self.locations.contains_key(&address) {
            return;
        }
        let location = self.locations.entry(address).or_default();
        if !updates {
            (location.within, location.across) = Default::default();
        }
        let levels = 1 + level_of(scope);
        if let Some(view) = release {
            location.patterns.entry(thread).or_default().released[..levels].fill(view);
        }
        let ranks = location.within.len().max(rank + 1);
        location.within.resize_with(ranks, View::default);
        let own = location.patterns.get(&thread);
        let carriers = [&mut location.within[rank], &mut location.across];
        for (level, carried) in carriers.into_iter().enumerate().take(levels) {
            carried.join(&fenced[level]);
            own.inspect(|own| carried.join(&own.released[level]));
        }
    }

    /// The thread executes a fence.
    pub fn fence(&mut self, thread: u32, (ordering, scope): (Ordering, Scope)) {
        self.fence_loads(thread);
        let levels = 0..=level_of(scope);
        for level in levels.clone().filter(|_| ordering.acquires()) {
            let observed =
                std::mem::take(&mut self.threads[thread as usize].fences.observed[level]);
            self.view(thread).join(&observed);
        }
        if ordering.releases() {
            let view = self.release(thread);
            self.threads[thread as usize].fences.released[levels].fill(view);
        }
    }

    /// The thread's later atomics tell what it has executed so far, but release no memory.
    pub(super) fn precede_flags(&mut self, thread: u32) {
        let view = self.release(thread);
        let released = &mut self.threads[thread as usize].fences.released;
        (released.iter_mut()).for_each(|level| level.join_elapsed(&view));
    }

    /// The thread comes after what its atomics have told it of, but acquires no memory.
    pub(super) fn follow_flags(&mut self, thread: u32) {
        for observed in self.threads[thread as usize].fences.observed.clone() {
            self.view(thread).join_elapsed(&observed);
        }
    }

    /// The thread executes a fence that releases only the mbarriers that it has set up.
    pub fn init_fence(&mut self, thread: u32) {
        let time = self.cut(thread, INITS);
        self.threads[thread as usize]
            .fences
            .released
            .iter_mut()
            .for_each(|view| view.known.learn(time));
    }

    /// The thread executes a proxy fence, which covers every access that it knows of.
    pub fn proxy_fence(&mut self, thread: u32) {
        self.fence_loads(thread);
        let view = self.view(thread);
        view.fenced = view.known.clone();
        self.advance(thread);
    }

    /// The same, for a proxy fence that covers what it acquires too, or releases what it covers.
    pub fn restricted_proxy_fence(&mut self, thread: u32, ordering: Ordering) {
        if ordering.acquires() {
            self.fence(thread, (Ordering::Acquire, Scope::Cluster));
        }
        self.proxy_fence(thread);
        if ordering.releases() {
            self.fence(thread, (Ordering::Release, Scope::Cluster));
        }
    }

    /// The thread is at a barrier, which acquires the bytes of copies that it has seen complete.
    pub(super) fn acquire_counted_bytes(&mut self, thread: u32) {
        let counted = &mut self.threads[thread as usize].fences.counted;
        if !counted.is_empty() {
            let counted = std::mem::take(counted);
            self.view(thread).join(&counted);
        }
    }
}

impl Fences {
    pub fn describe<'a>(&'a self, parts: &mut Parts<'a>) {
        let Self {
            released,
            observed,
            counted,
        } = self;
        released
            .iter()
            .chain(observed)
            .for_each(|view| parts.view(view));
        // Few kernels have a relaxed wait, and the others should not pay for it.
        parts.plain(counted.is_empty());
        if !counted.is_empty() {
            parts.view(counted);
        }
    }
}
