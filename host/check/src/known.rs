//! Remembers what the exact check has found, so that a race that is known costs little.
//!
//! An epoch's races follow from its accesses, so an epoch that repeats an earlier one takes that
//! one's races. An epoch with other addresses is checked only where it can show more.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, PoisonError, RwLock};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::races::Key;
use crate::{LANES, Races, Row, Rules, lanes};

/// The most epochs and races that are remembered, together. Then they are all forgotten.
const CAPACITY: usize = 1 << 16;

/// What is known of one kernel's races, from any block or launch that has the same [`Rules`].
#[derive(Default)]
pub struct Known {
    has_any: AtomicBool,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    /// By signature.
    epochs: FxHashMap<u64, Arc<Epoch>>,
    size: usize,
    /// Those of every epoch, without their scenes.
    races: Races,
}

/// The result of one epoch's exact check.
pub(crate) struct Epoch {
    pub races: Races,
    /// The block that it was in, if its stores' values were what made a race harmful. Its examples
    /// are then true of that block alone.
    pub only_in: Option<u64>,
}

impl Known {
    pub(crate) fn is_empty(&self) -> bool {
        !self.has_any.load(Relaxed)
    }

    pub(crate) fn epoch(&self, signature: u64) -> Option<Arc<Epoch>> {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        state.epochs.get(&signature).cloned()
    }

    pub(crate) fn remember(&self, signature: u64, epoch: Epoch) {
        let state = &mut *self.state.write().unwrap_or_else(PoisonError::into_inner);
        if state.size > CAPACITY {
            (state.epochs, state.size) = Default::default();
        }
        let races = epoch.races.sorted();
        (races.iter()).for_each(|race| state.races.add(race, false));
        state.size += 1 + races.len();
        state.epochs.insert(signature, Arc::new(epoch));
        self.note_race();
    }

    /// Notes that the kernel may race.
    pub(crate) fn note_race(&self) {
        self.has_any.store(true, Relaxed);
    }

    /// Adds the races of an epoch that was checked only in part.
    pub(crate) fn learn(&self, races: &Races) {
        let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
        (races.sorted().iter()).for_each(|race| state.races.add(race, false));
    }

    /// What is left to find in `rows`, if that spares most of them. Two writes can race only if
    /// `writes_collide`.
    pub(crate) fn remainder(
        &self,
        rules: &Rules,
        rows: &[Row],
        writes_collide: bool,
    ) -> Option<Remainder> {
        let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
        if state.races.discoveries() == 0 {
            return None;
        }
        let mut spans: FxHashMap<u32, (u32, u32)> = FxHashMap::default();
        for row in rows {
            let span = spans.entry(row.site).or_insert((u32::MAX, 0));
            for offset in lanes(row.lanes).map(|lane| row.offsets[lane]) {
                *span = (
                    span.0.min(offset),
                    span.1.max(offset + rules.site(row.site).piece()),
                );
            }
        }
        // Going through the pairs must not cost more than the check that it saves.
        if spans.len().pow(2) > rows.len() * LANES * LANES {
            return None;
        }
        let mut remainder = Remainder::default();
        for (&a, ours) in spans.iter().filter(|&(&a, _)| rules.site(a).writes) {
            for (&b, theirs) in &spans {
                if rules.site(a).conflicts_with(rules.site(b), true)
                    && (writes_collide || !rules.site(b).writes)
                    && ours.0 < theirs.1
                    && theirs.0 < ours.1
                {
                    let first = rules.variable_at(ours.0.max(theirs.0));
                    for variable in first..=rules.variable_at(ours.1.min(theirs.1) - 1) {
                        let pair = (a.min(b), a.max(b), variable);
                        let is_exhausted = state.races.between(pair).is_some_and(|race| {
                            race.harmful
                                && race.intra_warp
                                && (race.inter_warp || rules.warps() == 1)
                        });
                        match is_exhausted {
                            true => remainder.unseen.push(pair),
                            false => remainder.sites.extend([a, b]),
                        }
                    }
                }
            }
        }
        let left = rows
            .iter()
            .filter(|row| remainder.sites.contains(&row.site));
        (4 * left.count() <= rows.len()).then_some(remainder)
    }
}

/// What an epoch can still show.
#[derive(Default)]
pub(crate) struct Remainder {
    /// Pairs of sites that are known to race harmfully in every scope. Each needs only an example.
    pub unseen: Vec<Key>,
    /// The sites of all other pairs that could race.
    sites: FxHashSet<u32>,
}

impl Remainder {
    pub fn is_empty(&self) -> bool {
        self.unseen.is_empty() && self.sites.is_empty()
    }

    /// Whether `races` has a harmful example of this pair.
    pub fn is_seen(races: &Races, pair: Key) -> bool {
        races.between(pair).is_some_and(|race| race.harmful)
    }

    /// Whether an access of this site must be checked, given the epoch's `races` so far.
    pub fn needs(&mut self, site: u32, races: &Races) -> bool {
        while (self.unseen.pop_if(|pair| Self::is_seen(races, *pair))).is_some() {}
        !self.unseen.is_empty() || self.sites.contains(&site)
    }
}

/// A 64-bit hash of a sequence, made with the full product of two words.
#[derive(Clone, Copy, Default)]
pub(crate) struct Signature(pub u64);

impl Signature {
    /// Unrelated odd numbers: SplitMix64's, which are no one's data.
    const KEYS: [u64; 2] = [0x9E37_79B9_7F4A_7C15, 0xBF58_476D_1CE4_E5B9];
    /// Each position in a row has keys of its own, so that the products do not wait for each other.
    const ROW_KEYS: [[u64; 2]; LANES / 4] = {
        let (mut keys, mut key, mut index) = ([[0; 2]; LANES / 4], Self::KEYS[0], 0);
        while index < LANES / 2 {
            key = Self::fold(key, Self::KEYS[1]);
            keys[index / 2][index % 2] = key;
            index += 1;
        }
        keys
    };

    #[inline(always)]
    const fn fold(a: u64, b: u64) -> u64 {
        let product = a as u128 * b as u128;
        product as u64 ^ (product >> 64) as u64
    }

    #[inline(always)]
    pub fn add(&mut self, word: u64) {
        let mixed = Self::fold(self.0 ^ word ^ Self::KEYS[0], Self::KEYS[1]);
        self.0 = mixed.wrapping_add(self.0.rotate_left(23));
    }

    /// Adds the words of the lanes that are `present`.
    #[inline(always)]
    pub fn add_row(&mut self, present: u32, words: &[u32; LANES]) {
        let mut words = *words;
        lanes(!present).for_each(|lane| words[lane] = 0);
        let pairs = bytemuck::cast::<_, [[u64; 2]; LANES / 4]>(words);
        let products = (pairs.iter().zip(&Self::ROW_KEYS))
            .map(|([a, b], keys)| Self::fold(a ^ keys[0], b ^ keys[1]));
        self.add(products.fold(0, u64::wrapping_add));
    }
}
