//! Looks at a program's device memory before a launch, for a proof that rests on what it holds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use grace_analyze::Look;
use grace_cuda::threads::lock;

use crate::queries::{Arguments, field};

/// How long a launch waits for the work before it, which may itself be waiting for the host.
const PATIENCE: Duration = Duration::from_secs(10);
/// After this many waits have been in vain, no more are made.
const MOST_IN_VAIN: u32 = 2;
/// So many bytes are read at once, since a copy from a card takes long however small it is.
const PAGE: u64 = 4096;

static IN_VAIN: AtomicU32 = AtomicU32::new(0);

/// The memory that a launch is about to use. An analysis may call it from a thread of its own.
pub trait DeviceMemory: Sync {
    /// Called on the launch's thread before an analysis starts.
    fn before_analysis(&self) {}

    /// Whether the work that the launch comes after has ended. It does not wait.
    fn is_settled(&self) -> bool;

    /// The allocation that holds an address.
    fn allocation(&self, address: u64) -> Option<Range<u64>>;

    /// Fills `bytes` from one allocation, if it can.
    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()>;
}

/// Takes the looks for one launch.
pub(crate) struct Looker<'a> {
    arguments: Arguments<'a>,
    is_settled: OnceLock<bool>,
    /// What has been read, by its address.
    pages: Mutex<BTreeMap<u64, Vec<u8>>>,
}

impl<'a> Looker<'a> {
    pub fn new(arguments: Arguments<'a>) -> Self {
        Self {
            arguments,
            is_settled: OnceLock::new(),
            pages: Mutex::default(),
        }
    }

    pub fn look(&self, look: Look) -> Option<u64> {
        let memory = self.arguments.memory()?;
        let is_settled = || *self.is_settled.get_or_init(|| wait_for(memory));
        match look {
            Look::Pointer(index, offset) => self.arguments.pointer(index, offset),
            Look::IsSettled => is_settled().then_some(1),
            Look::IsAllocated(address) => memory.allocation(address).map(|_| 1),
            Look::Word(address, bits) => is_settled().then(|| self.word(memory, address, bits))?,
        }
    }

    fn word(&self, memory: &dyn DeviceMemory, address: u64, bits: u8) -> Option<u64> {
        let find = |pages: &BTreeMap<u64, Vec<u8>>| {
            let (start, bytes) = pages.range(..=address).next_back()?;
            field(bytes, (address - start).try_into().ok()?, bits)
        };
        let pages = &mut *lock(&self.pages);
        find(pages).or_else(|| {
            let (whole, page) = (memory.allocation(address)?, address - address % PAGE);
            let (start, end) = (
                whole.start.max(page),
                whole.end.min(page.checked_add(PAGE)?),
            );
            let mut bytes = vec![0; end.checked_sub(start)? as usize];
            memory.read(start, &mut bytes)?;
            pages.insert(start, bytes);
            find(pages)
        })
    }
}

/// Tells whether memory has settled in time.
fn wait_for(memory: &dyn DeviceMemory) -> bool {
    let start = Instant::now();
    while !memory.is_settled() {
        if IN_VAIN.load(Relaxed) >= MOST_IN_VAIN {
            return false;
        } else if start.elapsed() > PATIENCE {
            IN_VAIN.fetch_add(1, Relaxed);
            return false;
        }
        std::thread::sleep((start.elapsed() / 16).min(Duration::from_millis(5)));
    }
    true
}
