//! Copies what a launch starts from, so that a fix can be verified if it turns out to race.
//!
//! Only a kernel that may race is copied for, and only what it can reach. Copying may
//! take a few percent of the time that kernels have run for, so a clean program is no slower.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicUsize};
use std::time::Instant;

use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_engine::Subject;
use grace_hooks::monitor;
use grace_instrument::alias;
use grace_journal::{SavedLaunch, saved_launches};
use grace_ptx::Initial;
use grace_report::Check;
use grace_stand_in_api::{QueuedLaunch, allocation_at};

/// The most that is copied for one launch. The search would have no time for more.
const MAX_BYTES: usize = 256 << 20;
/// The most that one process writes.
const MAX_WRITTEN: usize = 1 << 30;
/// What may be copied for each thread of a launch, which takes far longer to emulate.
const BYTES_PER_THREAD: u64 = 8;
/// A byte takes about a nanosecond to copy, and one more may be copied for this many.
const NANOSECONDS_PER_BYTE: u128 = 64;

/// How many bytes may still be copied.
static CREDIT: AtomicI64 = AtomicI64::new(32 << 20);
static WRITTEN: AtomicUsize = AtomicUsize::new(0);
/// The kernels that have raced in a launch that was not copied. Their next one is, at any cost.
static WANTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Runs the launch with this number, and saves its inputs if it is the first to show some race.
/// When `run` returns, all that it has found must be in the journal.
pub fn saving<T>(
    (launch, number): (&QueuedLaunch, u64),
    subject: &Subject,
    memory: &Memory,
    run: impl FnOnce() -> T,
) -> T {
    let monitor = monitor::get();
    let may_race = subject.needs_watching() || monitor.options.checks.contains(&Check::Global);
    if !monitor.settings.saves_races || !may_race {
        return run();
    }
    let is_wanted = lock(&WANTED).take(launch.kernel.name()).is_some();
    let threads = (launch.shape.blocks()).saturating_mul(launch.shape.threads().into());
    // A kernel that leaves shared memory alone may run faster than its buffers are copied.
    let threads = if subject.needs_watching() { threads } else { 0 };
    let free = threads.saturating_mul(BYTES_PER_THREAD) as usize;
    let mut copier = Copier {
        memory,
        room: match is_wanted {
            true => MAX_BYTES,
            false => MAX_BYTES.min(free.saturating_add(CREDIT.load(Relaxed).max(0) as usize)),
        },
        copied: 0,
        allocations: BTreeMap::new(),
        unread: BTreeMap::new(),
    };
    let inputs = copier.copy(launch, subject);
    let start = Instant::now();
    let result = run();
    let earned = start.elapsed().as_nanos() / NANOSECONDS_PER_BYTE;
    let spent = copier.copied.saturating_sub(free);
    CREDIT.fetch_add(earned as i64 - spent as i64, Relaxed);
    match (monitor.take_new_race(number), inputs) {
        (true, None) => _ = lock(&WANTED).insert(launch.kernel.name().into()),
        (is_first, Some(inputs)) if is_first || is_wanted => {
            write(inputs, launch, number, copier.copied);
        }
        _ => {}
    }
    result
}

fn write(inputs: SavedLaunch, launch: &QueuedLaunch, number: u64, bytes: usize) {
    let unit = launch.kernel.unit();
    if WRITTEN.fetch_add(bytes + unit.text.len(), Relaxed) > MAX_WRITTEN {
        return;
    }
    let saved = SavedLaunch {
        unit: unit.name.clone(),
        ptx: unit.text.clone(),
        kernel: launch.kernel.name().into(),
        grid: launch.shape.grid,
        block: launch.shape.block,
        shared_bytes: launch.shape.shared_bytes,
        arguments: launch.arguments.to_vec(),
        ..inputs
    };
    let folder = saved_launches(monitor::folder(), std::process::id());
    // The report then lacks a fix, and says so.
    let _ = saved.write(&folder.join(number.to_string()));
}

/// Follows pointers from a launch's arguments and variables. If it misses one, the saved launch
/// faults, and so verifies nothing.
struct Copier<'m> {
    memory: &'m Memory,
    room: usize,
    copied: usize,
    allocations: BTreeMap<u64, Vec<u8>>,
    /// The start and the size of those that were found, and are still to be copied.
    unread: BTreeMap<u64, usize>,
}

impl Copier<'_> {
    fn copy(&mut self, launch: &QueuedLaunch, subject: &Subject) -> Option<SavedLaunch> {
        launch.arguments.iter().for_each(|bytes| self.scan(bytes));
        if self.unread.values().sum::<usize>() > self.room {
            return None;
        }
        let (mut variables, mut homes) = (Vec::new(), Vec::new());
        // The unit's own module still names its managed variables.
        let declared = &launch.kernel.unit().module.variables;
        let used = LazyCell::new(|| alias::used(&subject.code.module, &subject.functions()));
        for variable in declared {
            let (name, size) = (&variable.name, variable.size() as usize);
            let Ok(address) = launch.kernel.variable(name).map(u64::from) else {
                continue;
            };
            // The emulator fills in such a table afresh, with the addresses of its own run.
            let is_table = (variable.init.iter()).any(|i| matches!(i, Initial::Address { .. }));
            let is_used = variable.attributes.contains("managed")
                || used.iter().any(|used| used.name == *name);
            if is_used && !is_table {
                let bytes = self.read(address, size)?;
                self.scan(&bytes);
                variables.push((name.to_string(), bytes));
                homes.push(address);
            }
        }
        while let Some((start, size)) = self.unread.pop_first() {
            // A variable gets a new address, at which the kernel's pointers would not find it.
            let extent = start..start + size as u64;
            if homes.iter().any(|home| extent.contains(home)) {
                return None;
            }
            let bytes = self.read(start, size)?;
            self.scan(&bytes);
            self.unread.remove(&start);
            self.allocations.insert(start, bytes);
        }
        Some(SavedLaunch {
            cluster: subject.code.kernel().cluster(),
            variables,
            memory: std::mem::take(&mut self.allocations).into_iter().collect(),
            ..SavedLaunch::default()
        })
    }

    fn read(&mut self, address: u64, size: usize) -> Option<Vec<u8>> {
        self.room = self.room.checked_sub(size)?;
        self.copied += size;
        let mut bytes = vec![0; size];
        self.memory.read(address, &mut bytes).ok().map(|()| bytes)
    }

    /// Notes the allocations that the words of `bytes` point into.
    fn scan(&mut self, bytes: &[u8]) {
        let mut latest = 0..0;
        for &word in bytes.as_chunks().0 {
            let address = u64::from_le_bytes(word);
            if !may_be_address(address) || latest.contains(&address) {
                continue;
            }
            // A pointer may be just past the end of its array.
            let found = allocation_at(address).or_else(|| allocation_at(address - 1));
            if let Some((start, size)) = found {
                latest = start..start + size as u64;
                if !self.allocations.contains_key(&start) {
                    self.unread.insert(start, size);
                }
            }
        }
    }
}

/// A quick test that passes every address of the emulator's, and few pairs of 32-bit numbers.
fn may_be_address(word: u64) -> bool {
    const SLOT_MIDDLE: u64 = 1 << 37;
    (1 << 41..1 << 56).contains(&word) && word & (2 * SLOT_MIDDLE - (1 << 33)) == SLOT_MIDDLE
}
