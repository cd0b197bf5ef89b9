//! Sets of 64-bit keys, none of which is 0. A full bucket forgets a key, which only costs time.

use super::machine;
use crate::tables::{WAYS, bucket};

/// A set, by its address.
#[derive(Clone, Copy)]
pub struct Set(pub u64);

impl Set {
    #[inline(always)]
    fn place(self, key: u64, way: usize) -> u64 {
        self.0 + ((bucket(key) + way) * size_of::<u64>()) as u64
    }

    /// Whether the set has `key`. `load` reads the memory that the set is in.
    #[inline(always)]
    pub fn has(self, key: u64, load: impl Fn(u64) -> u64) -> bool {
        let mut way = 0;
        loop {
            let held = load(self.place(key, way as usize));
            way = machine::opaque(way + 1);
            // A bucket fills from its start.
            if (held == key) | (held == 0) | (way == WAYS as u32) {
                return held == key;
            }
        }
    }

    /// Adds `key` to a set in device memory, and tells whether it is new. Of the threads that come
    /// with it at once, only one is told so.
    #[inline(always)]
    pub fn claim(self, key: u64) -> bool {
        let mut way = 0;
        while way < WAYS as u32 {
            let at = self.place(key, way as usize);
            let held = match machine::device_load(at) {
                0 => machine::device_fill(at, key),
                held => held,
            };
            if held == 0 || held == key {
                return held == 0;
            }
            way = machine::opaque(way + 1);
        }
        machine::device_store(self.place(key, (key >> 32) as usize % WAYS), key);
        true
    }
}
