//! Adds a launch's footprint to the history.
//!
//! A launch has up to four epochs: the reads that are over when a dependent launch may start; what
//! its flags tell the host of; all that comes before its children; and its end.

use std::ops::Range;
use std::sync::Arc;

use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_engine::{BufferNames, Emulation, Evidence, Footprint, Recording};
use grace_process::image::Unit;
use grace_process::threads::has_one_thread;
use grace_report::WorkKind;
use grace_stand_in_api::has_guardable;
use grace_stand_in_api::order::{Ending, Turn};
use grace_streams::Touch;

use super::findings::{Early, Race};
use super::signals::Signal;
use super::{Comparison, Detail, Piece, RUNNING, Record, State, flags};
use crate::allocations;
use crate::watch::WatchedClass;

/// What is kept of a launch, for a report.
pub struct Launched {
    pub class: Arc<WatchedClass>,
    pub unit: Arc<Unit>,
    pub names: BufferNames,
    /// See [`Footprint::triggers`].
    pub triggers: bool,
    /// Whether it may write a flag for the host, and the program had one thread when it started.
    /// That cannot be asked afterwards, since a thread that polls the flag may then have ended.
    signals_one_thread: bool,
}

/// Runs a launch, and notes what it touches if streams are being checked.
pub fn run_recorded(
    emulation: Emulation<'_>,
    (class, unit): (&Arc<WatchedClass>, &Arc<Unit>),
    memory: &Memory,
) -> Evidence {
    let snapshots = lock(&RUNNING).as_ref().map(|it| it.snapshots.clone());
    let may_start_early = lock(&RUNNING).iter().any(|it| it.may_start_early);
    let before_write = |chunks: Range<u64>| {
        if let Some(snapshots) = &snapshots {
            snapshots.take(chunks, memory);
        }
    };
    let recording = (snapshots.as_ref())
        .map(|_| Recording::new(class.global_sites(), may_start_early, &before_write));
    let emulation = Emulation {
        recording: recording.as_ref(),
        ..emulation
    };
    let signals_one_thread = recording.is_some()
        && (class.global_sites().all.iter()).any(|site| site.reaches_host)
        && has_guardable()
        && has_one_thread();
    let mut evidence = emulation.run(memory);
    evidence.names.allocations = Some(allocations::find);
    if let (Some(recording), Some(running)) = (recording, &mut *lock(&RUNNING)) {
        let footprint = recording.finish();
        let launched = Launched {
            class: class.clone(),
            unit: unit.clone(),
            names: evidence.names.clone(),
            triggers: footprint.triggers,
            signals_one_thread,
        };
        running.launch = Some((launched, footprint));
    }
    evidence
}

impl State {
    pub(super) fn add_launch(
        &mut self,
        (launched, footprint): (Launched, Footprint),
        turn: &Turn<'_>,
        (memory, is_unchanged): (&Memory, Comparison<'_>),
        races: &mut Vec<Race>,
    ) -> Ending {
        let (class, parts) = (launched.class.clone(), &footprint.parts);
        let (sites, after) = (class.global_sites(), &turn.before.done);
        let start = turn.before.early.as_ref().unwrap_or(after);
        let takes_lock = |part| flags::takes_lock(&class, part, memory);
        let locks = Vec::from_iter(parts.iter().map(takes_lock));
        let acquired = self.acquired(&class, (parts, locks.contains(&true)), after);
        let signal = Signal::of(sites, parts);
        let is_alone = launched.signals_one_thread;

        let mut early = if footprint.waits_before_trigger {
            after
        } else {
            start
        }
        .clone();
        let trigger = self.timeline.tick(&mut early, turn.before.epoch);
        let mut done = after.clone();
        acquired.ended().inspect(|ended| done.join(ended));
        // A flag with no release tells only that the launch has started.
        let mut told = signal.as_ref().map(|_| done.clone());
        done.join(&early);
        let released = (signal.is_some() && sites.releases).then(|| {
            let epoch = self.timeline.tick(&mut done, turn.before.epoch);
            told = Some(done.clone());
            epoch
        });
        let body = self.timeline.tick(&mut done, turn.before.epoch);
        let goes_on = parts.iter().any(|part| part.phase.follows_children);
        let for_children = goes_on.then(|| done.clone());
        let end = match goes_on {
            true => self.timeline.tick(&mut done, Some(body)),
            false => body,
        };

        let piece = Arc::new(Piece {
            launch: Some(launched),
            ..Piece::new(WorkKind::Launch, turn, after.clone(), done.clone())
        });
        self.history.forget(&footprint.allocated);
        for (part, takes_lock) in parts.iter().zip(locks) {
            let site = &sites.all[part.site];
            let is_told = signal.iter().any(|signal| !signal.misses(part));
            let touch = Arc::new(Touch {
                work: end.number(),
                epoch: match part.phase {
                    phase if phase.follows_children => end,
                    phase if phase.precedes_trigger => trigger,
                    _ => released.filter(|_| is_told).unwrap_or(body),
                },
                site: site.id,
                writes: part.writes,
                is_atomic: site.access.atomic,
                about: Detail {
                    piece: piece.clone(),
                    site: part.site,
                    updates: part.updates,
                    is_released: sites.releases && part.precedes_flag,
                    follows_flag: part.follows_flag,
                    takes_lock,
                    is_shared_with_host: site.reaches_host,
                },
            });
            let is_excused = |earlier: &Record| sites.acquires && acquired.orders(earlier, part);
            let order = if part.phase.is_early { start } else { after };
            let conflicts =
                (self.history).add((&touch, &part.bytes), order, &is_excused, is_unchanged);
            races.extend(conflicts.into_iter().map(|conflict| {
                Race {
                    early: after
                        .knows(conflict.earlier.epoch)
                        .then_some(match site.is_read_only {
                            true => Early::ReadOnlyLoad,
                            false => Early::NoWait,
                        }),
                    ..Race::new(conflict, &touch)
                }
            }));
        }
        let all = parts.iter().map(|part| &part.bytes);
        match signal.as_ref().zip(told.as_ref()) {
            Some(signal) => self.signal(all, signal, is_alone),
            None => self.protect(all, None),
        }
        Ending {
            done,
            early: Some(early),
            for_children,
            epoch: Some(end),
        }
    }
}
