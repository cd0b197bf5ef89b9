//! Events.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use grace_cuda::abi::*;
use grace_cuda::constants::{event_flag, event_record, event_wait};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::capture::{self, Cursor};
use super::context::ready;
use super::queue::{self, Lane, Mark, Work};
use super::step::Step;
use super::table::Table;
use super::{queries, stream};
use crate::embedder::enter;
use crate::order::{Branch, Position};

#[derive(Default)]
struct Recording {
    mark: Mark,
    branch: Branch,
    time: Option<Instant>,
    /// When the call that recorded it ended, until the first query.
    unasked: Option<Instant>,
    /// Whether its latest query was told "not ready" for that reason. The next one is not.
    was_put_off: bool,
    /// Where it was last recorded, if that was in a capture.
    cursor: Option<Cursor>,
}

#[derive(Default)]
pub struct Event {
    is_timed: bool,
    recording: Mutex<Recording>,
}

pub(super) static EVENTS: Table<EventHandle, Event> = Table::new();

impl Event {
    pub fn stamp(&self) {
        lock(&self.recording).time = Some(Instant::now());
    }

    /// Makes it stand for the work that has been given so far.
    pub fn record(self: &Arc<Self>, place: Position) -> Status {
        let (lane, branch) = (place.lane, Branch::default());
        queue::give(
            place,
            Work::Record(branch.clone(), self.is_timed.then(|| self.clone())),
        )?;
        let (mark, mut recording) = (queue::mark(lane), lock(&self.recording));
        (recording.mark, recording.branch, recording.cursor) = (mark, branch, None);
        recording.unasked = Some(Instant::now());
        Ok(())
    }

    /// Makes later work at this place wait for what the event stands for.
    pub fn hold_back(&self, place: Position) -> Status {
        let (mark, branch) = self.latest();
        queue::give(place, Work::After(mark, vec![(branch, false)]))
    }

    /// If `reach` succeeds for what the event stands for, the host has waited for that.
    fn tell_host(&self, reach: fn(Mark) -> Status) -> Status {
        let (mark, branch) = self.latest();
        reach(mark).inspect(|()| branch.host_waited())
    }

    fn query(&self) -> Status {
        let (mark, branch) = self.latest();
        let given = lock(&self.recording).unasked.take();
        queue::poll(mark)?;
        let given = given.filter(|_| !lock(&self.recording).was_put_off);
        let answer = queries::answer(given, || branch.has_host_waited());
        lock(&self.recording).was_put_off = answer.is_err();
        answer.inspect(|()| branch.host_waited())
    }

    fn latest(&self) -> (Mark, Branch) {
        let recording = lock(&self.recording);
        (recording.mark, recording.branch.clone())
    }
}

export! { "driver", enter;
    fn cuEventCreate(event: Out<EventHandle>, flags: c_uint) {
        ready()?;
        event.set(EVENTS.add(Event {
            is_timed: flags & event_flag::DISABLE_TIMING == 0,
            recording: Mutex::default(),
        }))
    }

    fn cuEventDestroy_v2(event: EventHandle) {
        EVENTS.remove(event).map(drop)
    }

    fn cuEventRecord(event: EventHandle, stream: StreamHandle) {
        cuEventRecordWithFlags(event, stream, 0)
    }

    /// In a capture an event only marks a place, unless the flag asks for a node.
    fn cuEventRecordWithFlags(handle: EventHandle, stream: StreamHandle, flags: c_uint) {
        let (lane, event) = (stream::lane(stream)?, EVENTS.get(handle)?);
        let Some(cursor) = capture::cursor(lane).filter(|_| flags != event_record::EXTERNAL) else {
            return stream::give(stream, Step::Record(handle, event));
        };
        lock(&event.recording).cursor = Some(cursor);
        Ok(())
    }

    fn cuStreamWaitEvent(stream: StreamHandle, handle: EventHandle, flags: c_uint) {
        let (lane, event) = (stream::lane(stream)?, EVENTS.get(handle)?);
        if flags == event_wait::EXTERNAL {
            return stream::give(stream, Step::Await(handle, event));
        }
        let cursor = lock(&event.recording).cursor.clone();
        match cursor.is_some_and(|cursor| capture::join(lane, cursor)) {
            true => Ok(()),
            false => event.hold_back(lane.into()),
        }
    }

    fn cuCtxRecordEvent(_context: ContextHandle, event: EventHandle) {
        EVENTS.get(event)?.record(Lane::All.into())
    }

    fn cuCtxWaitEvent(_context: ContextHandle, event: EventHandle) {
        EVENTS.get(event)?.hold_back(Lane::All.into())
    }

    fn cuEventQuery(event: EventHandle) {
        EVENTS.get(event)?.query()
    }

    fn cuEventSynchronize(event: EventHandle) {
        EVENTS.get(event)?.tell_host(queue::wait_for)
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(
        milliseconds: Out<f32>, start: EventHandle, end: EventHandle,
    ) {
        cuEventQuery(end)?;
        EVENTS.get(start)?.tell_host(queue::poll)?;
        let time = |event| lock(&EVENTS.get(event)?.recording).time.ok_or(Error::INVALID_HANDLE);
        milliseconds.set(time(end)?.duration_since(time(start)?).as_secs_f32() * 1000.0)
    }
}
