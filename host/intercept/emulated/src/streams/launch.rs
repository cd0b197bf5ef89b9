//! Adds a launch's footprint to the history.
//!
//! A launch has up to three epochs: the reads that are over when a dependent launch may start; all
//! that comes before its children; and its end.

use std::ops::Range;
use std::sync::Arc;

use grace_cuda::threads::lock;
use grace_emulate::Memory;
use grace_engine::{BufferNames, Emulation, Evidence, Footprint, FootprintPart, Recording};
use grace_process::image::Unit;
use grace_report::WorkKind;
use grace_stand_in_api::order::{Ending, Turn};
use grace_streams::{Clock, Touch};

use super::findings::{Early, Race};
use super::{Comparison, Detail, Piece, RUNNING, Record, State, guard};
use crate::allocations;
use crate::watch::WatchedClass;

/// What is kept of a launch, for a report.
pub struct Launched {
    pub class: Arc<WatchedClass>,
    pub unit: Arc<Unit>,
    pub names: BufferNames,
    /// See [`Footprint::triggers`].
    pub triggers: bool,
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
    let mut evidence = emulation.run(memory);
    evidence.names.allocations = Some(allocations::find);
    if let (Some(recording), Some(running)) = (recording, &mut *lock(&RUNNING)) {
        let footprint = recording.finish();
        let launched = Launched {
            class: class.clone(),
            unit: unit.clone(),
            names: evidence.names.clone(),
            triggers: footprint.triggers,
        };
        running.launch = Some((launched, footprint));
    }
    evidence
}

/// What a launch has learnt from flags that other work wrote.
#[derive(Default)]
struct Acquired {
    /// All that the writers came after.
    before_writers: Clock,
    /// The same, with those of the writers that released their own accesses.
    with_writers: Clock,
    /// The writers.
    writers: Vec<u64>,
}

impl State {
    pub(super) fn add_launch(
        &mut self,
        (launched, footprint): (Launched, Footprint),
        turn: &Turn<'_>,
        is_unchanged: Comparison<'_>,
        races: &mut Vec<Race>,
    ) -> Ending {
        let (class, parts) = (launched.class.clone(), &footprint.parts);
        let (sites, after) = (class.global_sites(), &turn.before.done);
        let start = turn.before.early.as_ref().unwrap_or(after);
        let acquired = self.acquired(&class, parts, after);

        let mut early = if footprint.waits_before_trigger {
            after
        } else {
            start
        }
        .clone();
        let trigger = self.timeline.tick(&mut early, turn.before.epoch);
        let mut done = after.clone();
        done.join(&early);
        done.join(&acquired.with_writers);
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
        let mut signals_host = false;
        for part in parts {
            let site = &sites.all[part.site];
            let is_signal = site.reaches_host || sites.releases_to_host;
            signals_host |= part.writes && is_signal && guard::is_in_host_memory(&part.bytes);
            let touch = Arc::new(Touch {
                work: end.number(),
                epoch: match part.phase {
                    phase if phase.follows_children => end,
                    phase if phase.precedes_trigger => trigger,
                    _ => body,
                },
                site: site.id,
                writes: part.writes,
                is_atomic: site.access.atomic,
                about: Detail {
                    piece: piece.clone(),
                    site: part.site,
                    updates: part.updates,
                    is_released: sites.releases && part.precedes_flag,
                    is_shared_with_host: site.reaches_host,
                },
            });
            let is_excused = |earlier: &Record| {
                let is_released =
                    earlier.about.is_released && acquired.writers.contains(&earlier.work);
                let is_behind_flag = is_released || acquired.before_writers.knows(earlier.epoch);
                sites.acquires && part.follows_flag && is_behind_flag
            };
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
        self.protect(all, signals_host.then_some(&done));
        if signals_host {
            // The host may be polling, and cannot be seen to.
            self.host_learns(&done);
        }
        Ending {
            done,
            early: Some(early),
            for_children,
            epoch: Some(end),
        }
    }

    /// What a launch learns by polling flags that work which is not ordered before it has written.
    fn acquired(&self, class: &WatchedClass, parts: &[FootprintPart], after: &Clock) -> Acquired {
        let (sites, mut acquired) = (class.global_sites(), Acquired::default());
        let polls = parts.iter().filter(|part| {
            class.polls() && sites.all[part.site].access.atomic && (!part.writes || part.updates)
        });
        for poll in polls {
            if sites.all[poll.site].reaches_host && guard::is_in_host_memory(&poll.bytes) {
                acquired.before_writers.join(self.timeline.host());
            }
            let writers = self.history.writers(&poll.bytes).into_iter();
            for writer in writers.filter(|it| it.is_atomic && !after.knows(it.epoch)) {
                let piece = &writer.about.piece;
                acquired.before_writers.join(&piece.after);
                acquired.writers.push(writer.work);
                if (piece.launch.iter()).any(|launch| launch.class.global_sites().releases) {
                    acquired.with_writers.join(&piece.done);
                }
            }
        }
        acquired.with_writers.join(&acquired.before_writers);
        acquired
    }
}
