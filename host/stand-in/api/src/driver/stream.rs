//! Streams.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::{launch_attribute, stream_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::context::{current, ready, strictly_ready};
use super::lookup::uncovered;
use super::queue::{self, Lane};
use super::step::Step;
use super::table::Table;
use super::capture;
use crate::embedder::enter;

/// From the greatest priority to the least. They change no result, and the queue ignores them.
pub const PRIORITIES: RangeInclusive<c_int> = -5..=0;

struct Stream {
    context: ContextHandle,
    flags: c_uint,
}

static STREAMS: Table<StreamHandle, Stream> = Table::new();
/// What has been set on each stream, by `CUlaunchAttributeID`.
static ATTRIBUTES: Mutex<BTreeMap<Lane, BTreeMap<c_int, AttributeValue>>> =
    Mutex::new(BTreeMap::new());

/// The stream, in the queue's terms.
pub fn lane(stream: StreamHandle) -> Status<Lane> {
    if stream <= StreamHandle::PER_THREAD {
        // SAFETY: it takes no argument.
        return current().map(|_| Lane::Default(unsafe { libc::pthread_self() } as usize | 1));
    }
    strictly_ready()?;
    Ok(match STREAMS.get(stream)?.flags {
        stream_flag::NON_BLOCKING => Lane::NonBlocking(stream),
        _ => Lane::Blocking(stream),
    })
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
    Ok(capture::cursor(lane(stream)?).is_some())
}

pub fn refuse_capture(stream: StreamHandle, function: &str) -> Status {
    match is_capturing(stream)? {
        true => uncovered(&format!("{function} while a stream is captured")),
        false => Ok(()),
    }
}

/// Puts a step on a stream, or in the graph that the stream is captured into.
pub fn give(stream: StreamHandle, step: Step) -> Status {
    let lane = lane(stream)?;
    capture::take(lane, step)?.map_or(Ok(()), |step| step.start(lane))
}

/// Waits for the work that a stream has been given.
pub fn wait(stream: StreamHandle) -> Status {
    queue::wait_for(queue::mark(lane(stream)?))
}

fn attribute(stream: StreamHandle, id: c_int) -> Status<AttributeValue> {
    let (lane, all) = (lane(stream)?, lock(&ATTRIBUTES));
    let value = all.get(&lane).and_then(|own| own.get(&id));
    Ok(value.copied().unwrap_or_default())
}

export! { "driver", enter;
    fn cuStreamCreate(stream: Out<StreamHandle>, flags: c_uint) {
        cuStreamCreateWithPriority(stream, flags, 0)
    }

    fn cuStreamCreateWithPriority(result: Out<StreamHandle>, flags: c_uint, priority: c_int) {
        ready()?;
        Error::INVALID_VALUE.unless(flags <= stream_flag::NON_BLOCKING)?;
        let stream = STREAMS.add(Stream { context: current()?, flags });
        let mut value = AttributeValue::default();
        value.words[0] = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end()).cast_unsigned();
        cuStreamSetAttribute(stream, launch_attribute::PRIORITY, (&value).into())?;
        result.set(stream)
    }

    fn cuStreamDestroy_v2(stream: StreamHandle) {
        let lane = lane(stream)?;
        STREAMS.remove(stream)?;
        lock(&ATTRIBUTES).remove(&lane);
        Ok(())
    }

    fn cuStreamGetCtx(stream: StreamHandle, context: Out<ContextHandle>) {
        lane(stream)?;
        context.set(STREAMS.get(stream).map(|stream| stream.context).or_else(|_| current())?)
    }

    fn cuStreamGetFlags(stream: StreamHandle, flags: Out<c_uint>) {
        lane(stream)?;
        flags.set(STREAMS.get(stream).map_or(0, |stream| stream.flags))
    }

    fn cuStreamGetPriority(stream: StreamHandle, priority: Out<c_int>) {
        priority.set(attribute(stream, launch_attribute::PRIORITY)?.words[0].cast_signed())
    }

    fn cuStreamGetDevice(stream: StreamHandle, device: Out<DeviceHandle>) {
        lane(stream).and_then(|_| device.set(DeviceHandle(0)))
    }

    fn cuStreamGetId(stream: StreamHandle, id: Out<u64>) {
        id.set(match lane(stream)? {
            Lane::Default(thread) => thread as u64,
            _ => stream.0 as u64,
        })
    }

    fn cuStreamGetAttribute(stream: StreamHandle, id: c_int, value: Out<AttributeValue>) {
        value.set(attribute(stream, id)?)
    }

    /// A stream's attributes tune a real card, and change no result.
    fn cuStreamSetAttribute(stream: StreamHandle, id: c_int, value: In<AttributeValue>) {
        let (lane, value) = (lane(stream)?, value.get()?);
        lock(&ATTRIBUTES).entry(lane).or_default().insert(id, value);
        Ok(())
    }

    fn cuStreamCopyAttributes(to: StreamHandle, from: StreamHandle) {
        let (to, from, mut all) = (lane(to)?, lane(from)?, lock(&ATTRIBUTES));
        let copy = all.get(&from).cloned().unwrap_or_default();
        all.insert(to, copy);
        Ok(())
    }

    fn cuStreamSynchronize(stream: StreamHandle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        wait(stream)
    }

    fn cuStreamQuery(stream: StreamHandle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        queue::poll(queue::mark(lane(stream)?))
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
}
