//! Streams.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::{launch_attribute, stream_flag};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, export};

use super::context::{current, ready, strictly_ready};
use super::lookup::uncovered;
use super::queue::{self, Lane, Purpose, Work};
use super::step::Step;
use super::table::Table;
use super::{capture, catch_up, queries};
use crate::embedder::enter;
use crate::order;

/// From the greatest priority to the least. They change no result, and the queue ignores them.
pub const PRIORITIES: RangeInclusive<c_int> = -5..=0;

struct Stream {
    context: ContextHandle,
    flags: c_uint,
    /// Its place among the program's streams, from 1.
    number: u64,
}

static STREAMS: Table<StreamHandle, Stream> = Table::new();
/// What has been set on each stream, by `CUlaunchAttributeID`.
static ATTRIBUTES: Mutex<BTreeMap<Lane, BTreeMap<c_int, AttributeValue>>> =
    Mutex::new(BTreeMap::new());

/// What the facades' `_ptsz` and `_ptds` functions jump to, with the plain function in `r11`. None
/// of them takes a floating-point argument.
#[unsafe(export_name = "grace_session_with_per_thread_stream")]
#[unsafe(naked)]
extern "C" fn with_per_thread_stream() {
    extern "C" fn note() {
        grace_process::export::set_per_thread();
    }
    std::arch::naked_asm!(
        "push rdi", "push rsi", "push rdx", "push rcx", "push r8", "push r9", "push r11",
        "call {note}",
        "pop r11", "pop r9", "pop r8", "pop rcx", "pop rdx", "pop rsi", "pop rdi",
        "jmp r11",
        note = sym note,
    )
}

/// This thread's place among those that have used a default stream of their own, from 1.
fn thread_number() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = THREADS.fetch_add(1, Relaxed) + 1);
    NUMBER.with(|&number| number)
}

/// The stream, in the queue's terms.
pub fn lane(stream: StreamHandle) -> Status<Lane> {
    if stream <= StreamHandle::PER_THREAD {
        let is_per_thread = stream == StreamHandle::PER_THREAD
            || stream.is_null() && grace_process::export::is_per_thread();
        return current().map(|_| match is_per_thread {
            true => Lane::PerThread(thread_number()),
            false => Lane::Legacy,
        });
    }
    strictly_ready()?;
    let Stream { flags, number, .. } = *STREAMS.get(stream)?;
    Ok(match flags {
        stream_flag::NON_BLOCKING => Lane::NonBlocking(number),
        _ => Lane::Blocking(number),
    })
}

/// A stream that the program does not know, and so does not capture.
pub fn own_stream() -> StreamHandle {
    static OWN: LazyLock<StreamHandle> = LazyLock::new(|| {
        STREAMS.add(Stream {
            context: ContextHandle::NULL,
            flags: 0,
            number: 0,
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
    let Some(step) = capture::take(lane, step)? else {
        return Ok(());
    };
    let place = lane.into();
    if !matches!(step, Step::Kernel(_) | Step::Record(..) | Step::Await(..)) {
        order::note_call();
    }
    step.start(place)?;
    if step.uses_memory() {
        catch_up::after_giving(lane, || step.foresee());
    }
    queries::note_work(lane);
    Ok(())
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
        static CREATED: AtomicU64 = AtomicU64::new(0);
        let (context, number) = (current()?, CREATED.fetch_add(1, Relaxed) + 1);
        let stream = STREAMS.add(Stream { context, flags, number });
        let mut value = AttributeValue::default();
        value.words[0] = priority.clamp(*PRIORITIES.start(), *PRIORITIES.end()).cast_unsigned();
        cuStreamSetAttribute(stream, launch_attribute::PRIORITY, (&value).into())?;
        result.set(stream)
    }

    fn cuStreamDestroy_v2(stream: StreamHandle) {
        let lane = lane(stream)?;
        STREAMS.remove(stream)?;
        lock(&ATTRIBUTES).remove(&lane);
        let forget = Work::Host(Purpose::Housekeeping, Arc::new(move || order::forget(lane)));
        order::watcher().map_or(Ok(()), |_| queue::give(lane, forget))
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
            Lane::Legacy => StreamHandle::LEGACY.0 as u64,
            // No handle is so high.
            Lane::PerThread(thread) => 1 << 62 | thread,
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
        let lane = lane(stream)?;
        queue::wait_for(queue::mark(lane)).inspect(|()| order::host_waited_for(lane))
    }

    fn cuStreamQuery(stream: StreamHandle) {
        Error::STREAM_CAPTURE_UNSUPPORTED.unless(!is_capturing(stream)?)?;
        let lane = lane(stream)?;
        queue::poll(queue::mark(lane))?;
        queries::answer_for_stream(lane).inspect(|()| order::host_waited_for(lane))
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
        let call = move || unsafe { function(stream, 0, data) };
        give(stream, Step::Host(Purpose::HostFunction, Arc::new(call)))
    }
}
