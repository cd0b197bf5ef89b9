//! Tells a block that will never finish from one that takes long.
//!
//! Now and then a block is watched for a small part of its age. The first phase records which ops
//! run. From those follows what can steer them: a counter that no branch depends on is left out.
//! Then each lane's share of that state is sampled at the end of a loop. The block hangs if, in
//! each of several further phases, no new op runs and every lane that can run comes back to its
//! sample. A poll with a limit never does, and neither does work that advances.

use rustc_hash::FxHashMap;

use super::Context;
use super::block::Block;
use super::context::Effects;
use super::dump::Wait;
use super::launch::LaunchState;
use super::paths::Path;
use super::warp::Trace;
use crate::lanes::{self, Row};
use crate::program::{Home, Program, state};
use crate::random::mix;

/// The age, in ops, at which a block is first watched.
const FIRST_WATCH: u64 = 1 << 14;
/// In how many phases running the lanes must come back to their samples.
const CONFIRMATIONS: u32 = 3;
/// A block that changes memory as it goes round, as by taking and freeing a lock, could be waiting
/// for a luckier schedule. It gets until this age.
const PATIENCE: u64 = 1 << 23;

pub enum Verdict {
    Running,
    /// It polls global memory, and may need another block to be started.
    Waiting,
    /// It goes round for as long as global memory stays at this version.
    Stalled(u64),
    Hung,
}

/// The watch over one block.
pub struct Watch {
    /// The ops that the block has run.
    age: u64,
    /// The age at which the next phase begins.
    due: u64,
    was_hastened: bool,
    window: Option<Box<Window>>,
    /// The lanes of the last window that found all of them going round.
    spinning: Vec<Samples>,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            age: 0,
            due: FIRST_WATCH,
            was_hastened: false,
            window: None,
            spinning: Vec::new(),
        }
    }
}

struct Window {
    record: Record,
    warps: Vec<Samples>,
    confirmed: u32,
    effects: Effects,
    /// The version of global memory when sampling began.
    version: u64,
}

/// What is known of the block as a whole.
#[derive(Default)]
struct Record {
    executed: Vec<bool>,
    /// Known after the first phase.
    steering: Option<Steering>,
    saw_new_op: bool,
    last_shared: Option<u64>,
    shared_varies: bool,
}

/// The state that can affect where lanes go, as long as only the recorded ops run.
struct Steering {
    /// By index into [`Program::homes`].
    matters: Vec<bool>,
    registers: Vec<Home>,
    /// By op: whether it is a poll whose result matters.
    polls: Vec<bool>,
}

/// What is known of the lanes of one warp.
#[derive(Clone)]
struct Samples {
    ran: u32,
    sampled: u32,
    /// Those that have come back to their sample in this phase.
    returned: u32,
    polled: u32,
    /// Where each lane was sampled, and a hash of its state there.
    loop_end: Row,
    hashes: [u64; 32],
    /// Where each lane last polled, and what.
    last_poll: Row,
    waits: [Wait; 32],
}

impl Watch {
    pub fn grow_older(&mut self, ops: u64) {
        self.age += ops;
    }

    /// Brings the next window forward, once in a block's life.
    pub fn hasten(&mut self) {
        if !self.is_active() && !std::mem::replace(&mut self.was_hastened, true) {
            self.due = self.age;
        }
    }

    pub fn is_active(&self) -> bool {
        self.window.is_some()
    }

    pub fn of_warp(&mut self, index: usize) -> Option<WarpWatch<'_>> {
        let window = self.window.as_mut()?;
        Some(WarpWatch {
            record: &mut window.record,
            samples: &mut window.warps[index],
        })
    }

    /// Moves on to the next phase if it is time. `effects` are those since the last call.
    pub fn review(&mut self, launch: &LaunchState, blocks: &[Block], effects: Effects) -> Verdict {
        if let Some(window) = &mut self.window {
            window.effects.add(effects);
        }
        if self.age < self.due {
            return Verdict::Running;
        }
        self.due = self.age + self.age / 64;
        let Some(window) = &mut self.window else {
            let warps = blocks.len() * blocks[0].warps.len();
            self.window = Some(Box::new(Window::new(launch.program, warps)));
            return Verdict::Running;
        };
        let Some(verdict) = window.end_phase(launch, blocks, self.age) else {
            return Verdict::Running;
        };
        if matches!(verdict, Verdict::Stalled(_) | Verdict::Hung) {
            self.spinning = std::mem::take(&mut window.warps);
            self.age /= 2;
        }
        self.window = None;
        self.due = self.age * 2;
        verdict
    }

    /// The lanes of a warp that were found going round, and what they wait for.
    pub fn describe(&self, warp: usize) -> Vec<(Path, Wait)> {
        let Some(samples) = self.spinning.get(warp) else {
            return Vec::new();
        };
        let polling = samples.last_poll.groups(samples.polled);
        let polling =
            polling.map(|(pc, lanes)| (Path { pc, lanes }, samples.waits[lanes::first(lanes)]));
        let looping = samples.loop_end.groups(samples.sampled & !samples.polled);
        polling
            .chain(looping.map(|(pc, lanes)| (Path { pc, lanes }, Wait::Loop)))
            .collect()
    }
}

impl Window {
    fn new(program: &Program, warps: usize) -> Self {
        let samples = Samples {
            ran: 0,
            sampled: 0,
            returned: 0,
            polled: 0,
            loop_end: Row::ZERO,
            hashes: [0; 32],
            last_poll: Row::ZERO,
            waits: [Wait::Loop; 32],
        };
        Self {
            record: Record {
                executed: vec![false; program.ops.len()],
                ..Record::default()
            },
            warps: vec![samples; warps],
            confirmed: 0,
            effects: Effects::default(),
            version: 0,
        }
    }

    /// Returns a verdict if the window is over.
    fn end_phase(&mut self, launch: &LaunchState, blocks: &[Block], age: u64) -> Option<Verdict> {
        let Some(steering) = &self.record.steering else {
            self.record.steering = Some(Steering::of(launch.program, &self.record.executed));
            self.version = launch.grid.memory_version();
            self.effects = Effects::default();
            return None;
        };
        let effects = self.effects;
        let needs_global = steering.matters(state::GLOBAL) && effects.read_global;
        let warps = blocks.iter().flat_map(|block| &block.warps);
        let all_returned = (self.warps.iter().zip(warps)).all(|(samples, warp)| {
            (samples.ran | warp.lanes.ready.lanes()) & !samples.returned == 0
        });
        let goes_round = all_returned
            && !self.record.saw_new_op
            && !steering.matters(state::TIME)
            && !(needs_global && (effects.read_host || effects.changed_global))
            && (!self.record.shared_varies || age > PATIENCE);
        if !goes_round {
            let polls = needs_global && effects.polled_global;
            return Some(match polls && (!effects.changed_global || age > PATIENCE) {
                true => Verdict::Waiting,
                false => Verdict::Running,
            });
        }
        self.confirmed += 1;
        (self.warps.iter_mut()).for_each(|samples| samples.returned = 0);
        (self.confirmed == CONFIRMATIONS).then_some(match needs_global {
            true => Verdict::Stalled(self.version),
            false => Verdict::Hung,
        })
    }
}

impl Steering {
    fn of(program: &Program, executed: &[bool]) -> Self {
        let ran = || (0..executed.len()).filter(|&pc| executed[pc]);
        let mut writers: FxHashMap<u32, Vec<usize>> = FxHashMap::default();
        for pc in ran() {
            for &value in &program.origins[pc].writes {
                writers.entry(value).or_default().push(pc);
            }
        }
        let mut steering = Self {
            matters: vec![false; program.homes.len()],
            registers: Vec::new(),
            polls: vec![false; executed.len()],
        };
        let mut pending: Vec<usize> = ran().filter(|&pc| program.origins[pc].steers).collect();
        while let Some(pc) = pending.pop() {
            let origin = &program.origins[pc];
            steering.polls[pc] = origin.polled.is_some();
            for &value in &origin.reads {
                steering.matters[value as usize] = true;
                if let Some(writers) = writers.remove(&value) {
                    steering
                        .registers
                        .push(program.homes[value as usize].clone());
                    pending.extend(writers);
                }
            }
        }
        steering
    }

    fn matters(&self, value: u32) -> bool {
        self.matters[value as usize]
    }

    /// Hashes each lane's own state, and charges the work to the warp's slice.
    fn hash_lanes(&self, cx: &mut Context, seed: u64) -> [u64; 32] {
        let mut hashes = [seed; 32];
        let mut add = |row: &Row| {
            cx.budget -= 4;
            (0..32).for_each(|lane| hashes[lane] = mix(hashes[lane] ^ u64::from(row[lane])));
        };
        for home in &self.registers {
            match home {
                Home::Rows(rows) => rows
                    .clone()
                    .for_each(|row| add(&cx.regs.rows[row as usize])),
                Home::Predicate(predicate) => {
                    let holds = cx.regs.test(*predicate);
                    add(&Row::from_fn(|lane| holds >> lane & 1));
                }
                Home::Nowhere => {}
            }
        }
        if self.matters(state::LOCAL) {
            cx.stack.local.iter().for_each(add);
        }
        for (hash, saved) in hashes.iter_mut().zip(&cx.stack.saved) {
            cx.budget -= saved.len() as i32 / 8;
            *hash = hash_words(*hash, saved);
        }
        hashes
    }
}

fn hash_words(seed: u64, words: &[u32]) -> u64 {
    (words.iter()).fold(seed, |hash, &word| mix(hash ^ u64::from(word)))
}

/// The watch over the warp that is running.
pub struct WarpWatch<'a> {
    record: &'a mut Record,
    samples: &'a mut Samples,
}

impl Trace for WarpWatch<'_> {
    fn op(&mut self, cx: &Context, pc: u32, lanes: u32) {
        let executed = &mut self.record.executed[pc as usize];
        let Some(steering) = &self.record.steering else {
            *executed = true;
            return;
        };
        self.record.saw_new_op |= !*executed;
        self.samples.ran |= lanes;
        if steering.polls[pc as usize]
            && let Some((access, is_mbarrier)) = &cx.launch.program.origins[pc as usize].polled
        {
            for lane in lanes::each(lanes) {
                self.samples.waits[lane] = Wait::Poll {
                    at: access.pointer(cx, lane),
                    size: access.size,
                    is_mbarrier: *is_mbarrier,
                };
            }
            self.samples.polled |= lanes;
            self.samples.last_poll.assign(lanes, &Row::splat(pc));
        }
    }

    fn loop_end(&mut self, cx: &mut Context, pc: u32, lanes: u32) {
        let (record, samples) = (&mut *self.record, &mut *self.samples);
        let Some(steering) = record.steering.as_ref().filter(|_| !record.saw_new_op) else {
            return;
        };
        let new = lanes & !samples.sampled;
        let back = lanes & samples.sampled & !samples.returned & samples.loop_end.equal_to(pc);
        if new | back == 0 {
            return;
        }
        let mut shared = 1;
        if steering.matters(state::SHARED) {
            cx.budget -= cx.cluster.shared.len() as i32 / 4;
            shared = hash_words(shared, &cx.cluster.shared);
            let last = record.last_shared.replace(shared);
            record.shared_varies |= last.is_some_and(|last| last != shared);
        }
        let hashes = steering.hash_lanes(cx, shared);
        for lane in lanes::each(new) {
            (samples.loop_end[lane], samples.hashes[lane]) = (pc, hashes[lane]);
        }
        samples.sampled |= new;
        samples.returned |= back & lanes::mask_where(|lane| hashes[lane] == samples.hashes[lane]);
    }
}
