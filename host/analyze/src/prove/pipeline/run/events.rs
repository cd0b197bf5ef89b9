//! Records a traced instruction, and does what it does to barriers and to memory.

use grace_ir::{Bulk, Capture, Completion, Event, Length, MbarrierEvent, Pointer, Queue};

use super::memory::shared_base;
use super::tensor_maps::MAP_BYTES;
use super::{Stop, Turn, doubt};
use crate::TracedInstruction;
use crate::prove::pipeline::Doubt;
use crate::prove::pipeline::code::Operator;
use crate::prove::pipeline::numbers::Value;
use crate::prove::pipeline::record::WarpEvent;
use crate::prove::pipeline::state::{Location, Mbarrier, Name, Path, Row, Status, each_lane};

/// The place that an address's word names, if that is in shared memory.
pub fn location(word: u64) -> Option<Location> {
    match Pointer::decode(word) {
        Pointer::Shared { rank, offset } => Some((rank, offset)),
        Pointer::Other(_) => None,
    }
}

/// Each place that a bulk copy's address stands for.
fn receivers(bulk: &Bulk, words: &[u64], word: u64) -> Vec<Location> {
    match (location(word), words[bulk.blocks] as u16) {
        (Some((_, offset)), mask @ 1..) => each_lane(mask.into())
            .map(|rank| (rank as u32, offset))
            .collect(),
        (place, _) => place.into_iter().collect(),
    }
}

fn bulk_bytes(bulk: &Bulk, words: &[u64]) -> u32 {
    let (Length::Bytes(word) | Length::TensorMap(word) | Length::FourRows(word)) = bulk.length;
    words[word] as u32
}

/// Whether the whole warp executes it together, though that orders nothing.
fn is_aligned(event: Event) -> bool {
    matches!(
        event,
        Event::Tiles { .. }
            | Event::Rows(_)
            | Event::Product { .. }
            | Event::PublishMap { .. }
            | Event::Commit(Queue::Products)
            | Event::Wait {
                queue: Queue::Products,
                ..
            }
    )
}

impl Turn<'_, '_> {
    pub(super) fn event(
        &mut self,
        path: &mut Path,
        op: &Operator,
        number: u32,
    ) -> Result<(), Stop> {
        let traced = &self.machine.traced.all[number as usize];
        if is_aligned(traced.event) && path.lanes != self.state.warps[self.warp].live {
            return match self.is_uncertain {
                true => doubt(
                    "only some lanes may reach an instruction for a whole warp",
                    op.step.place,
                ),
                false => Err(Stop::Converges),
            };
        }
        if traced.event.is_mbarrier_wait() {
            return self.wait(path, op, number);
        }
        let words = self.words(path, op, traced)?;
        self.synchronise(path, op, traced, &words)?;
        self.write(path.lanes, traced, &words);
        self.record(path.lanes, number, words);
        Ok(())
    }

    pub(super) fn record(&mut self, lanes: u32, number: u32, words: Vec<Row<u64>>) {
        let record = &mut self.machine.record;
        record.uncertain.extend(self.is_uncertain.then_some(number));
        record.push(&WarpEvent {
            warp: self.warp as u32,
            lanes,
            instruction: Some(number),
            words,
        });
    }

    /// The value of each capture.
    pub(super) fn words(
        &mut self,
        path: &Path,
        op: &Operator,
        traced: &TracedInstruction,
    ) -> Result<Vec<Row<u64>>, Stop> {
        let at = op.step.place;
        let word = |(capture, &slot): (&Capture, _)| {
            let row = self.row(path, slot).clone();
            match *capture {
                Capture::Address(_, space) => {
                    let what = "an address in shared memory depends on data";
                    let targets = self.targets(path, &row, space)?;
                    let words = targets.try_map(path.lanes, |target| target.word().ok_or(()));
                    self.machine.record.wants_words |= words.is_err() && space.is_none();
                    words.or_else(|()| doubt(what, at))
                }
                Capture::SharedBase => Ok(Row::Same(shared_base(self.rank()).into())),
                Capture::TensorMap(_) => self.boxes(path, &row, at),
                // A wait is recorded only once it has succeeded.
                Capture::After(_) => Ok(Row::Same(1)),
                Capture::Before(_) => {
                    match row.try_map(path.lanes, |value| value.parity_of_token().ok_or(())) {
                        Ok(parities) => Ok(parities),
                        Err(()) => self.numbers(path, slot)?.map_or_else(
                            || doubt("a count, a size or a descriptor depends on data", at),
                            Ok,
                        ),
                    }
                }
                Capture::StoredWord(..)
                | Capture::EditedMap { .. }
                | Capture::Digest(_)
                | Capture::RowWord { .. } => Ok(Row::Same(0)),
            }
        };
        traced
            .captures
            .iter()
            .zip(&op.step.from)
            .map(word)
            .collect()
    }

    /// The value that the path's first lane has. The others must agree, or go separately.
    fn agreed(path: &Path, row: &Row<u64>) -> Result<u32, Stop> {
        let first = row.get(path.lanes.trailing_zeros() as usize);
        match row.lanes_where(path.lanes, |value| value == first) {
            lanes if lanes == path.lanes => Ok(first as u32),
            lanes => Err(Stop::Splits(lanes)),
        }
    }

    fn synchronise(
        &mut self,
        path: &mut Path,
        op: &Operator,
        traced: &TracedInstruction,
        words: &[Row<u64>],
    ) -> Result<(), Stop> {
        let (at, lanes) = (op.step.place, path.lanes);
        let warp = &mut self.state.warps[self.warp];
        let of_lane = |lane| Vec::from_iter(words.iter().map(|row| row.get(lane)));
        match traced.event {
            Event::WarpSync { mask } | Event::Collective { mask } => {
                let mask = Self::agreed(path, &words[mask])?;
                if lanes & !mask != 0 {
                    return doubt("a lane may not be in the mask that it gives", at);
                }
                path.status = Status::InWarp(mask);
            }
            Event::Barrier {
                id, threads, waits, ..
            } => {
                let (Some(id), Some(count)) =
                    (words[id].common(lanes), words[threads].common(lanes))
                else {
                    return doubt("the lanes of a warp may name different barriers", at);
                };
                path.status = Status::AtBarrier {
                    id: id as u32 % 16,
                    count: count as u32,
                    waits,
                    is_counted: false,
                    result: op.step.to,
                };
            }
            Event::ClusterArrive(_) if warp.must_wait & lanes == 0 => {
                (warp.arrived, warp.must_wait) = (warp.arrived | lanes, warp.must_wait | lanes);
                self.complete_cluster_barrier();
            }
            Event::ClusterWait if warp.must_wait & lanes == lanes => {
                warp.must_wait &= !lanes;
                path.status = Status::InCluster;
            }
            Event::ClusterArrive(_) | Event::ClusterWait => {
                return doubt(
                    "arrivals and waits at the cluster's barrier may not take turns",
                    at,
                );
            }
            Event::Wait {
                queue: Queue::Products,
                ..
            } => path.status = Status::InWarpgroup,
            Event::Mbarrier { address, action } => {
                let tokens = Row::try_new(lanes, |lane| {
                    let words = of_lane(lane);
                    self.operate(location(words[..][address]), action, &words, at)
                })?;
                op.step
                    .to
                    .inspect(|to| path.registers[to.index()] = tokens.clone());
            }
            Event::Bulk(bulk) => {
                for words in each_lane(lanes).map(of_lane) {
                    self.copy(&bulk, &words, at)?;
                }
            }
            Event::EditMap(edit) => {
                each_lane(lanes).try_for_each(|lane| self.edit_map(&edit, &of_lane(lane), at))?;
            }
            Event::PublishMap { address } => self.publish_map(path, op, &words[address])?,
            Event::Tcgen05(_) => return doubt("proofs do not follow tensor memory", at),
            Event::Access { .. }
            | Event::Atomic(_)
            | Event::Fill { .. }
            | Event::Fence(..)
            | Event::InitFence
            | Event::ProxyFence
            | Event::RestrictedProxyFence(_)
            | Event::Copy { .. }
            | Event::Commit(_)
            | Event::Wait { .. }
            | Event::Tiles { .. }
            | Event::Rows(_)
            | Event::Product { .. }
            | Event::Use => {}
        }
        Ok(())
    }

    /// One thread's operation on an mbarrier, other than a wait. Gives its token.
    fn operate(
        &mut self,
        mbarrier: Option<Location>,
        action: MbarrierEvent,
        words: &[u64],
        at: Option<grace_ptx::Place>,
    ) -> Result<Value, Stop> {
        let Some(mbarrier) = mbarrier else {
            return doubt("an mbarrier may lie outside shared memory", at);
        };
        let number = |word: grace_ir::Word| i64::from(words[word] as u32);
        let mbarriers = &mut self.state.mbarriers;
        match action {
            MbarrierEvent::Init { count } => {
                let count = number(count);
                let (pending, bytes, parity) = (count, 0, false);
                mbarriers.insert(
                    mbarrier,
                    Mbarrier {
                        count,
                        pending,
                        bytes,
                        parity,
                    },
                );
                self.note_init(mbarrier)?;
                Ok(Value::UNKNOWN)
            }
            MbarrierEvent::Invalidate | MbarrierEvent::Wait { .. } => {
                mbarriers.remove(&mbarrier);
                Ok(Value::UNKNOWN)
            }
            MbarrierEvent::Update {
                arrivals,
                bytes,
                drops,
                completes,
                ..
            } => {
                let bytes = if completes {
                    -number(bytes)
                } else {
                    number(bytes)
                };
                self.count(mbarrier, (number(arrivals), drops), bytes, at)
            }
            MbarrierEvent::CopyArrive { counts } => {
                self.count(mbarrier, (counts.into(), false), 0, at)
            }
        }
    }

    /// A copy's bytes count when it is issued, as they do for the checker.
    fn count(
        &mut self,
        mbarrier: Location,
        (arrivals, drops): (i64, bool),
        bytes: i64,
        at: Option<grace_ptx::Place>,
    ) -> Result<Value, Stop> {
        let Some(state) = self.state.mbarriers.get_mut(&mbarrier) else {
            return Err(Stop::Doubts(Doubt::stall(
                "an mbarrier may be used before it is set up",
                at,
            )));
        };
        if arrivals > state.pending {
            return Err(Stop::Doubts(Doubt::stall(
                "an mbarrier may get more arrivals than it has pending",
                at,
            )));
        }
        let token = Value::token(state.parity);
        state.count -= arrivals * i64::from(drops);
        (state.pending, state.bytes) = (state.pending - arrivals, state.bytes + bytes);
        if (state.pending, state.bytes) == (0, 0) {
            (state.pending, state.parity) = (state.count, !state.parity);
            self.note_phase(mbarrier);
        }
        Ok(token)
    }

    fn copy(
        &mut self,
        bulk: &Bulk,
        words: &[u64],
        at: Option<grace_ptx::Place>,
    ) -> Result<(), Stop> {
        let bytes = bulk_bytes(bulk, words);
        if bulk.proxy && matches!(bulk.length, Length::Bytes(_)) && !bytes.is_multiple_of(16) {
            return doubt("the size of a bulk copy may not be a multiple of 16", at);
        }
        if bulk.completion == Completion::Mbarrier {
            for mbarrier in receivers(bulk, words, words[bulk.mbarrier]) {
                self.count(mbarrier, (0, false), -i64::from(bytes), at)?;
            }
        }
        Ok(())
    }

    /// Forgets the values and the tensor maps that an event writes over.
    fn write(&mut self, lanes: u32, traced: &TracedInstruction, words: &[Row<u64>]) {
        let Some(site) = traced.site.map(|id| &self.machine.kernel.sites[id.index()]) else {
            return;
        };
        let mut shared = self
            .state
            .values
            .range(Name::Shared((0, 0), 0)..Name::Asked((0, 0)));
        if !site.writes || shared.next().is_none() && self.state.drafts.is_empty() {
            return;
        }
        for lane in each_lane(lanes) {
            let words = Vec::from_iter(words.iter().map(|row| row.get(lane)));
            // The destination is every event's first address, except for a bulk copy.
            let (places, bytes) = match traced.event {
                Event::Bulk(bulk) => {
                    let places = receivers(&bulk, &words, words[..][bulk.addresses][0]);
                    // A box's short rows are padded, by up to the span of a swizzle.
                    let is_padded =
                        matches!(bulk.length, Length::TensorMap(map) if words[..][map] >> 32 != 0);
                    (
                        places,
                        bulk_bytes(&bulk, &words).saturating_mul(if is_padded { 8 } else { 1 }),
                    )
                }
                event => {
                    let is_address = |capture: &Capture| matches!(capture, Capture::Address(..));
                    let first = traced.captures.iter().position(is_address);
                    let bytes = match event {
                        Event::EditMap(_) => MAP_BYTES,
                        Event::Fill { bytes, .. } => words[..][bytes] as u32,
                        Event::Rows(_) => u32::MAX,
                        _ => site.size,
                    };
                    (
                        Vec::from_iter(first.and_then(|index| location(words[index]))),
                        bytes,
                    )
                }
            };
            for place @ (rank, offset) in places {
                self.overwrite(place, bytes);
                self.state.drafts.retain(|&(other, start), _| {
                    let is_own_edit = matches!(traced.event, Event::EditMap(_)) && start == offset;
                    let is_apart = start >= offset.saturating_add(bytes)
                        || start.saturating_add(MAP_BYTES) <= offset;
                    other != rank || is_own_edit || is_apart
                });
            }
        }
    }
}
