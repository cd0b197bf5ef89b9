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
use super::stream;
use super::table::Table;
use crate::embedder::enter;

#[derive(Default)]
struct Recording {
    mark: Mark,
    time: Option<Instant>,
    /// Where it was last recorded, if that was in a capture.
    cursor: Option<Cursor>,
}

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
    pub fn record(self: &Arc<Self>, lane: Lane) -> Status {
        if self.is_timed {
            queue::give(lane, Work::Record(self.clone()))?;
        }
        let (mark, mut recording) = (queue::mark(lane), lock(&self.recording));
        (recording.mark, recording.cursor) = (mark, None);
        Ok(())
    }

    /// Makes the lane's later work wait for what the event stands for.
    pub fn hold_back(&self, lane: Lane) -> Status {
        queue::give(lane, Work::After(self.mark()))
    }

    fn mark(&self) -> Mark {
        lock(&self.recording).mark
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
            false => event.hold_back(lane),
        }
    }

    fn cuCtxRecordEvent(_context: ContextHandle, event: EventHandle) {
        EVENTS.get(event)?.record(Lane::All)
    }

    fn cuCtxWaitEvent(_context: ContextHandle, event: EventHandle) {
        EVENTS.get(event)?.hold_back(Lane::All)
    }

    fn cuEventQuery(event: EventHandle) {
        queue::poll(EVENTS.get(event)?.mark())
    }

    fn cuEventSynchronize(event: EventHandle) {
        queue::wait_for(EVENTS.get(event)?.mark())
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(
        milliseconds: Out<f32>, start: EventHandle, end: EventHandle,
    ) {
        let time = |event| {
            cuEventQuery(event)?;
            lock(&EVENTS.get(event)?.recording).time.ok_or(Error::INVALID_HANDLE)
        };
        milliseconds.set(time(end)?.duration_since(time(start)?).as_secs_f32() * 1000.0)
    }
}
