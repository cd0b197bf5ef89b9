//! Decides which races between stores are harmless, in a way that their timing cannot change.
//!
//! A store's value is lost once it is overwritten, so whether a pair is seen to agree depends on when
//! a third write comes. But then one of the three pairs truly differs, and is found in any order. So
//! writes that race with each other are judged together: if two differ, all their races do harm.
//! Only two sites that write one constant throughout are known to agree in any case.

use rustc_hash::{FxHashMap, FxHashSet};

use super::races::Race;
use super::values::Values;

/// What one pair of accesses that race shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Harm {
    /// They are stores that agree, or a write and a read that was over.
    None,
    /// They are stores, and the value of the first is lost.
    Possible,
    Sure,
}

/// For each site that has written, the [constant](Values::constant) of all its writes, if they have one.
#[derive(Clone, Debug, Default)]
pub(super) struct Writers(FxHashMap<u32, Option<[u32; 2]>>);

impl Writers {
    #[inline]
    pub fn add(&mut self, site: u32, values: Values<'_>) {
        let known = self.0.entry(site).or_insert_with(|| values.constant());
        known.take_if(|known| Some(*known) != values.constant());
    }

    pub fn merge(&mut self, other: &Self) {
        for (&site, &theirs) in &other.0 {
            let ours = self.0.entry(site).or_insert(theirs);
            ours.take_if(|ours| Some(*ours) != theirs);
        }
    }

    /// Gives each race between writes its final [`Race::is_harmful`].
    pub fn judge(&self, races: &mut [Race]) {
        let constants = |race: &Race| race.sides.map(|side| self.0.get(&side.site).copied());
        let is_of_writes = |race: &&mut Race| constants(race).iter().all(Option::is_some);
        let mut races = Vec::from_iter(races.iter_mut().filter(is_of_writes));
        let (mut rivals, mut reached) = (FxHashMap::<_, Vec<_>>::default(), Vec::new());
        for race in &races {
            let [a, b] = race.sites();
            rivals.entry(a).or_default().push(b);
            rivals.entry(b).or_default().push(a);
            reached.extend(race.is_harmful.then_some(a));
        }
        let mut harmful = FxHashSet::default();
        while let Some(site) = reached.pop() {
            if harmful.insert(site) {
                reached.extend(&rivals[&site]);
            }
        }
        for race in &mut races {
            let [a, b] = constants(race).map(Option::flatten);
            race.is_harmful = harmful.contains(&race.sites()[0]) && (a.is_none() || a != b);
        }
    }
}
