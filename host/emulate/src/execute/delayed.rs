//! Holds back stores to mapped host memory, as the link to the host may.
//!
//! A store lands when its thread fences at `.sys` scope, when any thread of the device uses its
//! word, or when it is swept out or displaced, in an order that has nothing to do with the program's.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::launch::LaunchState;
use crate::lanes::low_bits;
use crate::random::mix;
use crate::space::high_word;

const CAPACITY: usize = 512;
/// How many entries each sweep looks at.
const SWEEP: usize = 2;

/// Some bytes of an aligned 64-bit word.
#[derive(Clone, Copy)]
struct Store {
    /// The resident warp and the lane.
    thread: (u32, usize),
    address: u64,
    bits: u64,
    mask: u64,
}

/// The stores that are on their way.
pub struct DelayedStores {
    /// By a hash of the address.
    entries: Vec<Option<Store>>,
    held: usize,
    cursor: usize,
    seed: u64,
}

impl DelayedStores {
    pub fn new(seed: u64) -> Self {
        Self {
            entries: vec![None; CAPACITY],
            held: 0,
            cursor: 0,
            seed,
        }
    }

    /// Holds back an aligned store of up to 8 bytes.
    pub fn store(
        &mut self,
        launch: &LaunchState,
        thread: (u32, usize),
        at: u64,
        size: u32,
        bits: u64,
    ) {
        let (address, shift) = (at & !7, at % 8 * 8);
        let mask = low_bits(size * 8) << shift;
        let bits = bits << shift & mask;
        let index = self.index(address);
        match &mut self.entries[index] {
            Some(store) if store.address == address && store.thread == thread => {
                store.bits = store.bits & !mask | bits;
                store.mask |= mask;
            }
            _ => {
                self.land_if(launch, index, |_| true);
                self.held += 1;
                self.entries[index] = Some(Store {
                    thread,
                    address,
                    bits,
                    mask,
                });
            }
        }
    }

    /// Lands the stores to the words of an aligned access.
    pub fn land_range(&mut self, launch: &LaunchState, address: u64, size: u32) {
        for word in (address & !7..address + u64::from(size)).step_by(8) {
            self.land_if(launch, self.index(word), |store| store.address == word);
        }
    }

    /// Lands the stores of some lanes of a resident warp.
    pub fn fence(&mut self, launch: &LaunchState, warp: u32, lanes: u32) {
        self.land_where(launch, |store| {
            store.thread.0 == warp && lanes >> store.thread.1 & 1 != 0
        });
    }

    pub fn land_all(&mut self, launch: &LaunchState) {
        self.land_where(launch, |_| true);
    }

    /// Lands a few stores, so that all do in the end.
    pub fn sweep(&mut self, launch: &LaunchState) {
        for _ in 0..SWEEP {
            self.cursor = (self.cursor + 1) % CAPACITY;
            self.land_if(launch, self.cursor, |_| true);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    fn index(&self, address: u64) -> usize {
        mix(address ^ self.seed) as usize % CAPACITY
    }

    fn land_where(&mut self, launch: &LaunchState, test: impl Fn(&Store) -> bool) {
        for index in 0..CAPACITY {
            if self.is_empty() {
                break;
            }
            self.land_if(launch, index, &test);
        }
    }

    #[inline(always)]
    fn land_if(&mut self, launch: &LaunchState, index: usize, test: impl Fn(&Store) -> bool) {
        if let Some(store) = self.entries[index].take_if(|store| test(store)) {
            self.held -= 1;
            let words = launch.segment(high_word(store.address)).words;
            let word = &words[store.address as u32 as usize / 8];
            match store.mask {
                u64::MAX => word.store(store.bits, Release),
                mask => _ = word.update(Release, Relaxed, |old| old & !mask | store.bits),
            }
        }
    }
}
