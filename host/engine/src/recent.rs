//! A map of bounded size that threads share.

use std::hash::Hash;
use std::sync::Mutex;

use grace_cuda::threads::lock;
use rustc_hash::FxHashMap;

/// Forgets what was not used while `CAPACITY` other keys were, and so holds at most twice as many.
/// Its lock is held only to look up and to insert.
pub struct Recent<K, V, const CAPACITY: usize = 256>(Mutex<Generations<K, V>>);

struct Generations<K, V> {
    young: FxHashMap<K, V>,
    old: FxHashMap<K, V>,
}

impl<K, V, const CAPACITY: usize> Default for Recent<K, V, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::new(Generations {
            young: FxHashMap::default(),
            old: FxHashMap::default(),
        }))
    }
}

impl<K: Eq + Hash, V: Clone> Generations<K, V> {
    fn get(&mut self, key: &K, capacity: usize) -> Option<V> {
        if let Some(value) = self.young.get(key) {
            return Some(value.clone());
        }
        let (key, value) = self.old.remove_entry(key)?;
        Some(self.insert(key, value, capacity))
    }

    fn insert(&mut self, key: K, value: V, capacity: usize) -> V {
        if self.young.len() == capacity {
            self.old = std::mem::take(&mut self.young);
        }
        self.young.insert(key, value.clone());
        value
    }
}

impl<K: Eq + Hash, V: Clone, const CAPACITY: usize> Recent<K, V, CAPACITY> {
    /// The value of `key`, if it is still there.
    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key, CAPACITY)
    }

    /// Sets the value of `key`.
    pub fn insert(&self, key: K, value: V) {
        lock(&self.0).insert(key, value, CAPACITY);
    }

    /// The value of `key`, made with no lock held if there is none. Threads that make one at the
    /// same time all get the one that was finished first.
    pub fn get_or_make<E>(&self, key: K, make: impl FnOnce(&K) -> Result<V, E>) -> Result<V, E> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let (made, mut all) = (make(&key)?, lock(&self.0));
        Ok((all.get(&key, CAPACITY)).unwrap_or_else(|| all.insert(key, made, CAPACITY)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_used_stays_and_the_rest_goes() {
        const CAPACITY: usize = 256;
        let cache = Recent::<_, _, CAPACITY>::default();
        for key in 0..10 * CAPACITY {
            cache.insert(key, key);
            assert_eq!(cache.get(&0), Some(0));
        }
        assert_eq!(cache.get(&1), None);
        let all = lock(&cache.0);
        assert!(all.young.len() + all.old.len() <= 2 * CAPACITY);
    }

    #[test]
    fn a_value_is_made_with_the_map_unlocked_and_the_first_one_stays() {
        let cache = Recent::<_, _>::default();
        let overtaken = |_: &_| cache.get_or_make(0, |_| Ok::<_, ()>(1)).map(|_| 2);
        assert_eq!(cache.get_or_make(0, overtaken), Ok(1));
    }
}
