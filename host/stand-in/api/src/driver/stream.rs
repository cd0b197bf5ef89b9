//! Streams and events. A stream matters only while it is captured.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Instant;

use super::context::{current, ready};
use super::graph::{self, Step};
use super::lookup::uncovered;
use super::queue::{self, HostFunction};
use super::table::Table;
use crate::abi::{Handle, PER_THREAD_STREAM};
use crate::embedder::enter;
use crate::error::{Error, Status};
use crate::pointer::{Opaque, Out, fetch};
use crate::threads::lock;

struct Stream {
    context: Handle,
    flags: c_uint,
}

/// A place in a graph that is being captured: the nodes that the next one must follow.
#[derive(Clone)]
struct Cursor {
    graph: Handle,
    after: Vec<Handle>,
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
        let mut recording = lock(&self.recording);
        (recording.mark, recording.cursor) = (queue::mark(), None);
        Ok(())
    }
}

static STREAMS: Table<Stream> = Table::new();
static EVENTS: Table<Event> = Table::new();
/// By [`key`].
static CAPTURES: Mutex<BTreeMap<Handle, Cursor>> = Mutex::new(BTreeMap::new());

/// A stream's handle, or for a default stream a number that is the calling thread's own.
fn key(stream: Handle) -> Status<Handle> {
    if stream <= PER_THREAD_STREAM {
        // SAFETY: it takes no argument.
        return current().map(|_| unsafe { libc::pthread_self() } as Handle | 1);
    }
    STREAMS.get(stream).map(|_| stream)
}

/// A stream that the program does not know, and so does not capture.
pub fn own_stream() -> Handle {
    static OWN: LazyLock<Handle> = LazyLock::new(|| {
        STREAMS.add(Stream {
            context: 0,
            flags: 0,
        })
    });
    *OWN
}

pub fn is_capturing(stream: Handle) -> Status<bool> {
    let key = key(stream)?;
    Ok(lock(&CAPTURES).contains_key(&key))
}

pub fn refuse_capture(stream: Handle, function: &str) -> Status {
    match is_capturing(stream)? {
        true => uncovered(&format!("{function} while a stream is captured")),
        false => Ok(()),
    }
}

/// Puts a step on a stream, or in the graph that the stream is captured into.
pub fn give(stream: Handle, step: Step) -> Status {
    let key = key(stream)?;
    if let Some(cursor) = lock(&CAPTURES).get_mut(&key) {
        cursor.after = vec![graph::add(cursor.graph, &cursor.after, step)?];
        return Ok(());
    }
    step.start()
}

fn mark_of(event: Handle) -> Status<u64> {
    Ok(lock(&EVENTS.get(event)?.recording).mark)
}

export! { "driver", enter;
    fn cuStreamCreate | cuStreamCreateWithPriority(stream: Out<Handle>, flags: c_uint) {
        ready()?;
        stream.set(STREAMS.add(Stream {
            context: current()?,
            flags,
        }))
    }

    fn cuStreamDestroy_v2(stream: Handle) {
        STREAMS.remove(stream).map(drop)
    }

    fn cuStreamGetCtx(stream: Handle, context: Out<Handle>) {
        key(stream)?;
        context.set(
            STREAMS
                .get(stream)
                .map(|stream| stream.context)
                .or_else(|_| current())?,
        )
    }

    fn cuStreamGetFlags(stream: Handle, flags: Out<c_uint>) {
        key(stream)?;
        flags.set(STREAMS.get(stream).map_or(0, |stream| stream.flags))
    }

    fn cuStreamGetPriority | cuStreamGetDevice(stream: Handle, zero: Out<c_int>) {
        key(stream).and_then(|_| zero.set(0))
    }

    fn cuStreamGetId(stream: Handle, id: Out<usize>) {
        id.set(key(stream)?)
    }

    fn cuStreamSynchronize(stream: Handle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        queue::wait()
    }

    fn cuStreamQuery(stream: Handle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        queue::poll(queue::mark())
    }

    fn cuLaunchHostFunc(stream: Handle, function: Option<HostFunction>, data: usize) {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        give(stream, Step::Host(Arc::new(move || function(data))))
    }

    fn cuStreamAddCallback(
        stream: Handle,
        function: Option<extern "C" fn(Handle, c_int, usize)>,
        data: usize,
    ) {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        give(
            stream,
            Step::Host(Arc::new(move || function(stream, 0, data))),
        )
    }

    fn cuStreamBeginCapture | cuStreamBeginCapture_v2(stream: Handle) {
        ready()?;
        Error::ILLEGAL_STATE.unless(!is_capturing(stream)?)?;
        let graph = fetch(graph::cuGraphCreate)?;
        lock(&CAPTURES).insert(
            key(stream)?,
            Cursor {
                graph,
                after: Vec::new(),
            },
        );
        Ok(())
    }

    fn cuStreamEndCapture(stream: Handle, result: Out<Handle>) {
        let (key, mut captures) = (key(stream)?, lock(&CAPTURES));
        let graph = captures.get(&key).ok_or(Error::ILLEGAL_STATE)?.graph;
        captures.retain(|_, cursor| cursor.graph != graph);
        result.set(graph)
    }

    fn cuStreamIsCapturing(stream: Handle, status: Out<c_int>) {
        status.set(is_capturing(stream)?.into())
    }

    /// No call is forbidden while another stream is captured, so the mode is always the relaxed one.
    fn cuThreadExchangeStreamCaptureMode(_mode: Opaque) {
        Ok(())
    }

    /// Work runs in the order given, so only a capture has anything to do.
    fn cuStreamWaitEvent(stream: Handle, event: Handle) {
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

    fn cuEventCreate(event: Out<Handle>, flags: c_uint) {
        const NO_TIMING: c_uint = 2;
        ready()?;
        event.set(EVENTS.add(Event {
            is_timed: flags & NO_TIMING == 0,
            recording: Mutex::default(),
        }))
    }

    fn cuEventDestroy_v2(event: Handle) {
        EVENTS.remove(event).map(drop)
    }

    fn cuEventRecord | cuEventRecordWithFlags(event: Handle, stream: Handle) {
        let (key, event) = (key(stream)?, EVENTS.get(event)?);
        let Some(cursor) = lock(&CAPTURES).get(&key).cloned() else {
            return event.record();
        };
        lock(&event.recording).cursor = Some(cursor);
        Ok(())
    }

    fn cuEventQuery(event: Handle) {
        queue::poll(mark_of(event)?)
    }

    fn cuEventSynchronize(event: Handle) {
        queue::wait_for(mark_of(event)?)
    }

    fn cuEventElapsedTime | cuEventElapsedTime_v2(
        milliseconds: Out<f32>,
        start: Handle,
        end: Handle,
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
