//! Streams and events. A stream matters only while it is captured.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use grace_cuda::abi::*;
use grace_cuda::constants::{event_flag, stream_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export, fetch};

use super::context::{current, ready, strictly_ready};
use super::graph::{self, Step};
use super::lookup::uncovered;
use super::queue;
use super::table::Table;
use crate::embedder::enter;

struct Stream {
    context: ContextHandle,
    flags: c_uint,
}

/// A place in a graph that is being captured: the nodes that the next one must follow.
#[derive(Clone)]
struct Cursor {
    graph: GraphHandle,
    after: Vec<NodeHandle>,
}

#[derive(Default)]
struct Recording {
    /// The queue's mark.
    mark: u64,
    time: Option<Instant>,
    cursor: Option<Cursor>,
}

pub struct Event {
    is_timed: bool,
    recording: Mutex<Recording>,
}

impl Event {
    pub fn stamp(&self) {
        lock(&self.recording).time = Some(Instant::now());
    }

    /// Makes it stand for all the work that has been given so far.
    pub fn record(self: &Arc<Self>) -> Status {
        if self.is_timed {
            queue::give(queue::Work::Record(self.clone()))?;
        }
        let (mark, mut recording) = (queue::mark(), lock(&self.recording));
        (recording.mark, recording.cursor) = (mark, None);
        Ok(())
    }
}

static STREAMS: Table<StreamHandle, Stream> = Table::new();
static EVENTS: Table<EventHandle, Event> = Table::new();
/// By [`key`].
static CAPTURES: Mutex<BTreeMap<StreamHandle, Cursor>> = Mutex::new(BTreeMap::new());

/// A stream's handle, or for a default stream a number that is the calling thread's own.
fn key(stream: StreamHandle) -> Status<StreamHandle> {
    if stream <= StreamHandle::PER_THREAD {
        // SAFETY: it takes no argument.
        return current().map(|_| StreamHandle(unsafe { libc::pthread_self() } as usize | 1));
    }
    strictly_ready()?;
    STREAMS.get(stream).map(|_| stream)
}

/// A stream that the program does not know, and so does not capture.
pub fn own_stream() -> StreamHandle {
    static OWN: LazyLock<StreamHandle> = LazyLock::new(|| {
        STREAMS.add(Stream {
            context: ContextHandle::NULL,
            flags: 0,
        })
    });
    *OWN
}

pub fn is_capturing(stream: StreamHandle) -> Status<bool> {
    let key = key(stream)?;
    Ok(lock(&CAPTURES).contains_key(&key))
}

pub fn refuse_capture(stream: StreamHandle, function: &str) -> Status {
    match is_capturing(stream)? {
        true => uncovered(&format!("{function} while a stream is captured")),
        false => Ok(()),
    }
}

/// Puts a step on a stream, or in the graph that the stream is captured into.
pub fn give(stream: StreamHandle, step: Step) -> Status {
    let key = key(stream)?;
    if let Some(cursor) = lock(&CAPTURES).get_mut(&key) {
        cursor.after = vec![graph::add(cursor.graph, &cursor.after, step)?];
        return Ok(());
    }
    step.start()
}

fn mark_of(event: EventHandle) -> Status<u64> {
    Ok(lock(&EVENTS.get(event)?.recording).mark)
}

export! { "driver", enter;
    fn cuStreamCreate | cuStreamCreateWithPriority(stream: Out<StreamHandle>, flags: c_uint, ..) {
        ready()?;
        Error::INVALID_VALUE.unless(flags <= stream_flag::NON_BLOCKING)?;
        stream.set(STREAMS.add(Stream {
            context: current()?,
            flags,
        }))
    }

    fn cuStreamDestroy_v2(stream: StreamHandle) {
        strictly_ready().and_then(|()| STREAMS.remove(stream).map(drop))
    }

    fn cuStreamGetCtx(stream: StreamHandle, context: Out<ContextHandle>) {
        key(stream)?;
        context.set(
            STREAMS
                .get(stream)
                .map(|stream| stream.context)
                .or_else(|_| current())?,
        )
    }

    fn cuStreamGetFlags(stream: StreamHandle, flags: Out<c_uint>) {
        key(stream)?;
        flags.set(STREAMS.get(stream).map_or(0, |stream| stream.flags))
    }

    fn cuStreamGetPriority(stream: StreamHandle, priority: Out<c_int>) {
        key(stream).and_then(|_| priority.set(0))
    }

    fn cuStreamGetDevice(stream: StreamHandle, device: Out<DeviceHandle>) {
        key(stream).and_then(|_| device.set(DeviceHandle(0)))
    }

    fn cuStreamGetId(stream: StreamHandle, id: Out<u64>) {
        id.set(key(stream)?.0 as u64)
    }

    fn cuStreamSynchronize(stream: StreamHandle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        queue::wait()
    }

    fn cuStreamQuery(stream: StreamHandle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        queue::poll(queue::mark())
    }

    unsafe fn cuLaunchHostFunc(stream: StreamHandle, function: HostFunction, data: HostAddress) {
        // SAFETY: the program gave the function to be called with this data.
        give(stream, unsafe { Step::host(HostNode { function, data }) }?)
    }

    unsafe fn cuStreamAddCallback(
        stream: StreamHandle, function: StreamCallback, data: HostAddress, ..
    ) {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        // SAFETY: the program gave the function to be called with this data.
        give(stream, Step::Host(Arc::new(move || unsafe { function(stream, 0, data) })))
    }

    fn cuStreamBeginCapture | cuStreamBeginCapture_v2(stream: StreamHandle, ..) {
        ready()?;
        Error::ILLEGAL_STATE.unless(!is_capturing(stream)?)?;
        let graph = fetch(graph::cuGraphCreate)?;
        let (key, after) = (key(stream)?, Vec::new());
        lock(&CAPTURES).insert(key, Cursor { graph, after });
        Ok(())
    }

    fn cuStreamEndCapture(stream: StreamHandle, result: Out<GraphHandle>) {
        let (key, mut captures) = (key(stream)?, lock(&CAPTURES));
        let graph = captures.get(&key).ok_or(Error::ILLEGAL_STATE)?.graph;
        captures.retain(|_, cursor| cursor.graph != graph);
        result.set(graph)
    }

    fn cuStreamIsCapturing(stream: StreamHandle, status: Out<c_int>) {
        status.set(is_capturing(stream)?.into())
    }

    /// No call is forbidden while another stream is captured, so the mode is always the relaxed one.
    fn cuThreadExchangeStreamCaptureMode(..) {
        Ok(())
    }

    /// Work runs in the order given, so only a capture has anything to do.
    fn cuStreamWaitEvent(stream: StreamHandle, event: EventHandle, ..) {
        let (key, event) = (key(stream)?, EVENTS.get(event)?);
        let recorded = lock(&event.recording).cursor.clone();
        let mut captures = lock(&CAPTURES);
        if let Some(Cursor { graph, after }) =
            recorded.filter(|r| captures.values().any(|c| c.graph == r.graph))
        {
            let own = &mut captures
                .entry(key)
                .or_insert(Cursor {
                    graph,
                    after: Vec::new(),
                })
                .after;
            own.retain(|node| !after.contains(node));
            own.extend(after);
        }
        Ok(())
    }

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

    fn cuEventRecord | cuEventRecordWithFlags(event: EventHandle, stream: StreamHandle, ..) {
        let (key, event) = (key(stream)?, EVENTS.get(event)?);
        let Some(cursor) = lock(&CAPTURES).get(&key).cloned() else {
            return event.record();
        };
        lock(&event.recording).cursor = Some(cursor);
        Ok(())
    }

    fn cuEventQuery(event: EventHandle) {
        queue::poll(mark_of(event)?)
    }

    fn cuEventSynchronize(event: EventHandle) {
        queue::wait_for(mark_of(event)?)
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(
        milliseconds: Out<f32>,
        start: EventHandle,
        end: EventHandle,
    ) {
        let time = |event| {
            cuEventQuery(event)?;
            lock(&EVENTS.get(event)?.recording)
                .time
                .ok_or(Error::INVALID_HANDLE)
        };
        milliseconds.set(time(end)?.duration_since(time(start)?).as_secs_f32() * 1000.0)
    }
}
