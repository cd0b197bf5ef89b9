//! Gathers a footprint as the emulator runs.

use std::ops::Range;

use grace_check::lanes;
use grace_cuda::threads::lock;
use grace_emulate::{
    Effect, GlobalAccess, GlobalRange, GridEvent, Observer, Order, Region, SharedAccess, region_of,
};
use grace_ir::Scope;
use grace_streams::ByteSetBuilder;

use super::{Footprint, FootprintPart, Phase, Recording};
use crate::evidence::Evidence;
use crate::watch::Watcher;

/// A site has a part for each combination of these.
const WRITES: usize = 1;
const EARLY: usize = 2;
const TRIGGERED: usize = 4;
const LAUNCHED: usize = 8;
const PARTS_PER_SITE: usize = 16;

#[derive(Default)]
struct Part {
    /// Its site times [`PARTS_PER_SITE`], plus its bits.
    key: usize,
    bytes: ByteSetBuilder,
    updates: bool,
    /// [`Recorder::time`] at its latest access.
    time: u64,
    /// The same at its first access in that block.
    first_time: u64,
    /// Whether some block ran it before it read a flag, or after it wrote its last.
    precedes_flags: bool,
    follows_flags: bool,
    /// Whether some block ran it before its last write that reaches the host, or made no such write.
    precedes_signal: bool,
    /// Whether some block first ran it after that write.
    follows_signal: bool,
    /// Whether some warp ran it before any fence for the whole system.
    precedes_system_fence: bool,
    /// Whether some block went on to make a launch.
    precedes_launch: bool,
}

/// What one or more of the emulator's threads have seen.
#[derive(Default)]
pub(super) struct Gathered {
    /// By key: the position in `parts` plus 1, or 0.
    positions: Vec<u32>,
    parts: Vec<Part>,
    allocated: ByteSetBuilder,
    waits_before_trigger: bool,
    triggers: bool,
}

impl Gathered {
    #[inline(always)]
    fn part(&mut self, key: usize) -> &mut Part {
        if self.positions[key] == 0 {
            self.parts.push(Part {
                key,
                ..Part::default()
            });
            self.positions[key] = self.parts.len() as u32;
        }
        &mut self.parts[self.positions[key] as usize - 1]
    }

    fn absorb(&mut self, other: Self) {
        for theirs in other.parts {
            let ours = self.part(theirs.key);
            ours.bytes.absorb(theirs.bytes);
            ours.updates |= theirs.updates;
            ours.precedes_flags |= theirs.precedes_flags;
            ours.follows_flags |= theirs.follows_flags;
            ours.precedes_signal |= theirs.precedes_signal;
            ours.follows_signal |= theirs.follows_signal;
            ours.precedes_system_fence |= theirs.precedes_system_fence;
            ours.precedes_launch |= theirs.precedes_launch;
        }
        self.allocated.absorb(other.allocated);
        self.waits_before_trigger |= other.waits_before_trigger;
        self.triggers |= other.triggers;
    }

    pub fn finish(mut self) -> Footprint {
        // Reports must not depend on which thread met a site first.
        self.parts.sort_by_key(|part| part.key);
        let parts = self.parts.into_iter().map(|part| FootprintPart {
            site: part.key / PARTS_PER_SITE,
            phase: Phase {
                is_early: part.key & EARLY != 0,
                precedes_trigger: part.key & (WRITES | TRIGGERED) == 0,
                follows_children: part.key & LAUNCHED != 0 && !part.precedes_launch,
            },
            writes: part.key & WRITES != 0,
            updates: part.updates,
            follows_flag: !part.precedes_flags,
            precedes_flag: !part.follows_flags,
            follows_last_signal: part.follows_signal && !part.precedes_signal,
            follows_system_fence: !part.precedes_system_fence,
            bytes: part.bytes.finish(),
        });
        Footprint {
            parts: parts.collect(),
            allocated: self.allocated.finish(),
            waits_before_trigger: self.waits_before_trigger,
            triggers: self.triggers,
        }
    }
}

/// Follows one block at a time.
pub(super) struct Recorder<'a> {
    recording: &'a Recording<'a>,
    gathered: Gathered,
    /// Grows as a block starts, and as it writes a flag.
    time: u64,
    /// What that was when the block started.
    block_start: u64,
    /// [`TRIGGERED`] and [`LAUNCHED`], once the block has done so.
    stage: usize,
    has_read_flag: bool,
    /// What the time was just after the block's latest write that reaches the host.
    last_signal: Option<u64>,
    /// A bit for each warp that has run a fence for the whole system.
    fenced: [u32; MAX_WARPS / 32],
    /// By warp, the lanes that are ordered after a `griddepcontrol.wait`. It is empty until one is.
    waited: Vec<u32>,
}

impl<'a> Recorder<'a> {
    pub fn new(recording: &'a Recording<'a>) -> Self {
        Self {
            recording,
            gathered: Gathered {
                positions: vec![0; recording.sites.all.len() * PARTS_PER_SITE],
                ..Gathered::default()
            },
            time: 0,
            block_start: 0,
            stage: 0,
            has_read_flag: false,
            last_signal: None,
            fenced: Default::default(),
            waited: Vec::new(),
        }
    }

    fn waited(&self, warp: u32) -> u32 {
        self.waited.get(warp as usize).copied().unwrap_or(0)
    }

    fn add_waited(&mut self, warp: u32, lanes: u32) {
        let warp = warp as usize;
        self.waited.resize(self.waited.len().max(warp + 1), 0);
        self.waited[warp] |= lanes;
    }

    /// Those of a warp's lanes for which this instruction may run beside the launch before.
    #[inline(always)]
    fn early_lanes(&self, instruction: u32, warp: u32, lanes: u32) -> u32 {
        if !self.recording.may_start_early {
            return 0;
        }
        let sites = self.recording.sites;
        match sites.all[sites.of_instruction[instruction as usize] as usize].is_read_only {
            true => lanes,
            false => lanes & !self.waited(warp),
        }
    }

    /// Notes an access, and gives what adds its bytes.
    #[inline(always)]
    fn note(
        &mut self,
        (instruction, warp): (u32, u32),
        effect: Effect,
        is_early: bool,
    ) -> impl FnMut(Range<u64>) {
        let Recording {
            sites,
            before_write,
            ..
        } = self.recording;
        let site = sites.of_instruction[instruction as usize] as usize;
        let (writes, is_flag) = (effect != Effect::Read, sites.all[site].access.atomic);
        let bits = match writes {
            true => WRITES | self.stage & LAUNCHED,
            false => self.stage,
        };
        let key = site * PARTS_PER_SITE + bits + EARLY * usize::from(is_early);
        let part = self.gathered.part(key);
        if part.time < self.block_start {
            part.first_time = self.time;
        }
        part.time = self.time;
        part.precedes_system_fence |= self.fenced[warp as usize / 32] >> (warp % 32) & 1 == 0;
        part.updates |= effect == Effect::Update;
        part.precedes_flags |= !self.has_read_flag;
        self.has_read_flag |= is_flag && effect != Effect::Write;
        self.time += u64::from(is_flag && writes);
        if writes && sites.all[site].reaches_host {
            self.last_signal = Some(self.time);
        }
        move |bytes| {
            part.bytes.insert(bytes, |chunks| {
                if effect == Effect::Write {
                    before_write(chunks);
                }
            })
        }
    }

    /// Adds the lanes' bytes, as runs of neighbours.
    #[inline(always)]
    fn add_lanes(&mut self, access: &GlobalAccess<'_>, active: u32, is_early: bool) {
        let mut add = self.note((access.site, access.warp), access.effect, is_early);
        let (size, offsets) = (u64::from(access.size), access.offsets);
        let mut run = |start: u64, end: u64| add(access.base + start..access.base + end);
        let starts = active & (access.breaks() | !(active << 1));
        // Each run ends just before a break or a lane that takes no part.
        let ends = active & ((starts | !active) >> 1 | 1 << 31);
        let mut previous = (1, 0);
        for (first, last) in lanes(starts).zip(lanes(ends)) {
            let next = (u64::from(offsets[first]), u64::from(offsets[last]) + size);
            if std::mem::replace(&mut previous, next) != next {
                run(next.0, next.1);
            }
        }
    }

    /// The block lets a dependent launch start, unless it has done so.
    fn trigger(&mut self) {
        let is_first = self.stage & TRIGGERED == 0;
        self.gathered.waits_before_trigger |= is_first && !self.waited.is_empty();
        self.stage |= TRIGGERED;
    }

    fn order(&mut self, order: &Order<'_>) {
        match *order {
            Order::Grid { warp, lanes, event } => match event {
                GridEvent::Wait => self.add_waited(warp, lanes),
                GridEvent::Trigger => {
                    self.gathered.triggers = true;
                    self.trigger();
                }
                GridEvent::Launch => {
                    let parts = self.gathered.parts.iter_mut();
                    parts.for_each(|part| part.precedes_launch |= part.time >= self.block_start);
                    self.stage |= LAUNCHED;
                    self.time += 1;
                }
            },
            Order::Allocated(ref bytes) => self.gathered.allocated.insert(bytes.clone(), |_| ()),
            Order::Fence {
                warp,
                ordering,
                scope: Scope::System,
                ..
            } if ordering.releases() => self.fenced[warp as usize / 32] |= 1 << (warp % 32),
            _ if self.waited.is_empty() => {}
            // Whoever passes a barrier after a wait is taken to be ordered after that wait.
            Order::BarrierOpen { .. } => self.waited = vec![u32::MAX; MAX_WARPS],
            Order::ClusterPass { warp, lanes } | Order::MbarrierPass { warp, lanes, .. } => {
                self.add_waited(warp, lanes);
            }
            Order::BarrierArrive { .. }
            | Order::ClusterArrive { .. }
            | Order::ClusterComplete
            | Order::Fence { .. }
            | Order::ProxyFence { .. }
            | Order::Flag { .. }
            | Order::MbarrierInit { .. }
            | Order::MbarrierArrive { .. }
            | Order::CopySignal { .. }
            | Order::Commit { .. }
            | Order::Wait { .. } => {}
        }
    }
}

/// The most warps in a cluster.
const MAX_WARPS: usize = 16 * 32;

/// Whether memory outlasts the launch, unlike what the driver sets aside for cooperative groups.
#[inline(always)]
fn is_lasting(base: u64) -> bool {
    region_of(base) != Region::Other
}

/// A watcher with a recorder in front of it.
pub(crate) struct Recorded<'a, W> {
    inner: W,
    recorder: Recorder<'a>,
}

impl<'a, W> Recorded<'a, W> {
    pub(super) fn new(inner: W, recorder: Recorder<'a>) -> Self {
        Self { inner, recorder }
    }
}

impl<W: Watcher> Watcher for Recorded<'_, W> {
    fn into_evidence(self) -> Evidence {
        let mut all = lock(&self.recorder.recording.gathered);
        match &mut *all {
            Some(all) => all.absorb(self.recorder.gathered),
            None => *all = Some(self.recorder.gathered),
        }
        self.inner.into_evidence()
    }
}

impl<W: Observer> Observer for Recorded<'_, W> {
    fn begin_block(&mut self, block: u64) {
        let recorder = &mut self.recorder;
        recorder.time += 1;
        (recorder.block_start, recorder.stage) = (recorder.time, 0);
        (recorder.has_read_flag, recorder.last_signal) = (false, None);
        recorder.fenced.fill(0);
        recorder.waited.clear();
        self.inner.begin_block(block);
    }

    fn global_access(&mut self, access: &GlobalAccess<'_>) {
        if is_lasting(access.base) {
            let early = (self.recorder).early_lanes(access.site, access.warp, access.lanes);
            for (lanes, is_early) in [(early, true), (access.lanes & !early, false)] {
                if lanes != 0 {
                    self.recorder.add_lanes(access, lanes, is_early);
                }
            }
        }
        self.inner.global_access(access);
    }

    fn global_range(&mut self, range: &GlobalRange<'_>) {
        if is_lasting(range.base) {
            let early = (self.recorder).early_lanes(range.site, range.warp, 1 << range.lane);
            let start = range.base + u64::from(range.offset);
            let mut add = self
                .recorder
                .note((range.site, range.warp), range.effect, early != 0);
            add(start..start + u64::from(range.len));
        }
        self.inner.global_range(range);
    }

    fn order(&mut self, order: Order<'_>) {
        self.recorder.order(&order);
        self.inner.order(order);
    }

    fn warp_sync(&mut self, warp: u32, lanes: u32) {
        if self.recorder.waited(warp) & lanes != 0 {
            self.recorder.add_waited(warp, lanes);
        }
        self.inner.warp_sync(warp, lanes);
    }

    fn end_block(&mut self) {
        let recorder = &mut self.recorder;
        recorder.trigger();
        if recorder.recording.sites.releases {
            let parts = recorder.gathered.parts.iter_mut();
            for part in parts.filter(|part| part.time >= recorder.block_start) {
                part.follows_flags |= part.time == recorder.time;
                let is_late = (recorder.last_signal).is_some_and(|time| part.first_time >= time);
                part.follows_signal |= is_late;
                part.precedes_signal |= !is_late;
            }
        }
        self.inner.end_block();
    }

    fn access(&mut self, access: &SharedAccess<'_>) -> u32 {
        self.inner.access(access)
    }

    fn trace(&mut self, id: u32, warp: u32, lanes: u32, values: &[[u64; 32]]) {
        self.inner.trace(id, warp, lanes, values);
    }

    fn block_barrier(&mut self) {
        self.inner.block_barrier();
    }

    fn exit(&mut self, warp: u32, lanes: u32) {
        self.inner.exit(warp, lanes);
    }
}
