//! Gives asynchronous launches their log buffers, one launch at a time, within a context's budget.
//!
//! Buffers stay in their [`Pool`] until all that they received is in the journal. So a process that
//! exits finds, and waits for, those that another thread is still freeing.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use grace_cuda::constants::event_flag;
use grace_cuda::threads::lock;
use grace_cuda::{Dimensions, Error, EventHandle, InArray, Status, StreamHandle, fetch};
use grace_engine::{BackgroundDrain, Evidence, LogBuffers, Spawn};
use grace_process::threads::spawn;

use crate::device::{ContextDevice, LoadedKernel};
use crate::driver_context::DriverContext;
use crate::export::note_panic;
use crate::handles::Live;
use crate::kernels::{Runnable, Substitute};
use crate::monitor::{self, TENSOR_MAPS};
use crate::origin::{InFlight, LaunchOrigin};
use crate::originals::{self, OriginalLaunch};
use crate::real::DRIVER;
use crate::system;

/// The least memory that buffers may take. They may have up to a quarter of what is free.
const MIN_BUDGET: usize = 256 << 20;
/// The most buffers that are kept for launches on streams.
const MAX_FOR_STREAMS: usize = 128;
/// How long a process that exits waits for a kernel that it has left running.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// Marks the end of the latest launch with some buffers.
pub struct Event {
    context: Arc<DriverContext>,
    handle: EventHandle,
    turn: Mutex<()>,
    /// Whether the thread whose turn it is waits for the GPU.
    is_awaited: AtomicBool,
}

/// The right to launch with an event's buffers, or to wait for them and check that nothing is lost.
pub struct Turn<'a> {
    event: &'a Event,
    _held: MutexGuard<'a, ()>,
}

impl Event {
    pub fn new(context: &Arc<DriverContext>) -> Status<Arc<Self>> {
        // SAFETY: the call only writes its result.
        let create =
            || fetch(|event| unsafe { DRIVER.cuEventCreate(event, event_flag::DISABLE_TIMING) });
        Ok(Arc::new(Self {
            handle: context.with(create)?,
            context: context.clone(),
            turn: Mutex::default(),
            is_awaited: AtomicBool::new(false),
        }))
    }

    pub fn take_turn(&self) -> Turn<'_> {
        Turn {
            event: self,
            _held: lock(&self.turn),
        }
    }

    pub fn query(&self) -> Status {
        // SAFETY: the event is ours, and its context is current.
        (self.context).with(|| unsafe { DRIVER.cuEventQuery(self.handle) })
    }

    fn wait(&self) -> Status {
        let start = Instant::now();
        loop {
            match self.query() {
                Err(Error::NOT_READY)
                    if !system::is_exiting() || start.elapsed() < GRACE_PERIOD => {}
                result => return result,
            }
            thread::sleep((start.elapsed() / 16).min(Duration::from_millis(5)));
        }
    }
}

impl Turn<'_> {
    /// Holds `stream` back until the latest launch, on whichever stream, has ended.
    pub fn follow_latest(&self, stream: Live<StreamHandle>) -> Status {
        // SAFETY: the stream is live, and is in the event's context.
        unsafe { DRIVER.cuStreamWaitEvent(stream.handle(), self.event.handle, 0) }
    }

    /// Marks the end of the launch that was just put on `stream`.
    pub fn finish(self, stream: Live<StreamHandle>) -> Status {
        // SAFETY: the stream is live, and the event is ours.
        unsafe { DRIVER.cuEventRecord(self.event.handle, stream.handle()) }
    }
}

/// The driver destroys an event without waiting for it.
impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again. Nothing can be done about one that stays.
        let _ = (self.context).with(|| unsafe { DRIVER.cuEventDestroy_v2(self.handle) });
    }
}

/// The log buffers of one launch class, with the memory that they lie in.
pub struct Buffers {
    pub runnable: Arc<Runnable>,
    pub event: Arc<Event>,
    /// The kernel that logs into them, and its dynamic shared memory.
    pub kernel: LoadedKernel,
    shared_bytes: u32,
    argument: [u8; 8],
    drain: Arc<BackgroundDrain>,
    pub in_flight: Arc<InFlight>,
    /// It is locked only in the event's turn, and is `None` once they are freed.
    memory: Mutex<Option<ContextDevice>>,
    bytes: usize,
    is_for_graph: bool,
    /// Whether there has been a launch since they were last settled.
    is_in_use: AtomicBool,
    /// Whether they are to get no more launches.
    is_retired: AtomicBool,
}

impl Buffers {
    /// The dimensions of the instrumented kernel's launch.
    pub fn dimensions(&self, original: Dimensions) -> Dimensions {
        Dimensions {
            shared_bytes: self.shared_bytes,
            ..original
        }
    }

    /// Its `kernelParams`.
    pub fn pointers<'a>(&'a self, arguments: &[&'a [u8]]) -> Vec<InArray<'a, u8>> {
        let all = arguments.iter().copied().chain([&self.argument[..]]);
        all.map(InArray::new).collect()
    }

    /// Notes a launch that is about to be made. Returns whether it would be checked.
    pub fn engage(&self, _turn: &Turn<'_>) -> bool {
        self.is_in_use.store(true, Relaxed);
        !self.drain.is_stopped()
    }

    /// Notes where the launch that is about to be made comes from.
    pub fn begin(&self, origin: &LaunchOrigin) {
        // Only a graph keeps buffers that have found something, and it repeats the same launches.
        let repeated = self.in_flight.begin(origin);
        self.runnable.analysed.record_again(repeated, origin);
    }

    /// Waits for their launches, and makes sure that all they sent is in the journal.
    fn settle(&self, _turn: &Turn<'_>) {
        let mut memory = lock(&self.memory);
        let Some(device) = memory
            .as_mut()
            .filter(|_| self.is_in_use.swap(false, Relaxed))
        else {
            return;
        };
        self.event.is_awaited.store(true, Relaxed);
        let newest = self.in_flight.newest();
        let ended = self.event.wait().map_err(anyhow::Error::from);
        self.drain.catch_up();
        let mut evidence = Evidence::default();
        if let Err(error) = ended.and_then(|()| self.drain.buffers.audit(device, &mut evidence)) {
            match error.downcast_ref::<Error>() {
                Some(&error) if error.is_fault() => self.event.context.fault(error),
                Some(&Error::NOT_READY) => {
                    evidence.gap("it was still running when the program ended");
                }
                _ => evidence.gap(format!("the driver does not say whether it ended: {error}")),
            }
        }
        self.runnable
            .analysed
            .record(&evidence, &self.in_flight, false);
        newest.inspect(|&number| self.in_flight.end(number));
        self.event.is_awaited.store(false, Relaxed);
    }

    fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    fn is_retired(&self) -> bool {
        self.is_retired.load(Relaxed) || !self.is_for_graph && self.drain.is_stopped()
    }
}

/// A graph's hold on some buffers. Dropping it leaves them to be freed by a later call.
pub struct Lease(pub Arc<Buffers>);

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.retire();
    }
}

/// All the log buffers of one context.
pub struct Pool {
    context: Arc<DriverContext>,
    /// The latest used are last.
    all: Mutex<Vec<Arc<Buffers>>>,
}

impl Pool {
    pub fn new(context: &Arc<DriverContext>) -> Self {
        Self {
            context: context.clone(),
            all: Mutex::default(),
        }
    }

    /// Buffers for a launch on a stream. Those that another thread is waiting for are passed over.
    ///
    /// A launch of a new `period` gets new ones, unless the old have ended and found nothing.
    pub fn for_stream(
        &self,
        runnable: &Arc<Runnable>,
        kernel: &Substitute,
        period: u64,
    ) -> Result<Arc<Buffers>> {
        let is_usable = |buffers: &Arc<Buffers>| {
            Arc::ptr_eq(&buffers.runnable, runnable)
                && !(buffers.is_for_graph || buffers.is_retired())
                && !buffers.event.is_awaited.load(Relaxed)
        };
        let mut all = lock(&self.all);
        let known = all.iter().rposition(is_usable).map(|position| {
            let buffers = all[position].clone();
            all[position..].rotate_left(1);
            buffers
        });
        drop(all);
        match known {
            Some(buffers) if buffers.in_flight.suits(period) => return Ok(buffers),
            Some(buffers) => buffers.retire(),
            None => {}
        }
        self.add(runnable, kernel, Event::new(&self.context)?, false)
    }

    /// Buffers for a graph, whose launches `event` follows.
    pub fn for_graph(
        &self,
        runnable: &Arc<Runnable>,
        kernel: &Substitute,
        event: &Arc<Event>,
    ) -> Result<Lease> {
        self.add(runnable, kernel, event.clone(), true).map(Lease)
    }

    fn add(
        &self,
        runnable: &Arc<Runnable>,
        substitute: &Substitute,
        event: Arc<Event>,
        is_for_graph: bool,
    ) -> Result<Arc<Buffers>> {
        const SPAWN: Spawn = |work| spawn(work, note_panic);
        let (kernel, analysed) = (&substitute.kernel, runnable.analysed.clone());
        self.make_room(kernel.buffer_bytes())?;
        let (subject, options) = (&runnable.analysed.subject, &monitor::get().options);
        let mut device = ContextDevice::new(&self.context, subject.code.kernel().cluster());
        let buffers = LogBuffers::new(&mut device, subject, kernel, options, TENSOR_MAPS.clone());
        let in_flight = Arc::new(InFlight::default());
        let senders = in_flight.clone();
        let record = move |evidence: &Evidence| analysed.record(evidence, &senders, true);
        let drain = buffers.and_then(|new| Ok(BackgroundDrain::start(new, record, SPAWN)?));
        let drain = drain.inspect_err(|_| device.release())?;
        let original = OriginalLaunch {
            function: substitute.original,
            shared_bytes: subject.shape.shared_bytes,
        };
        originals::register(original, &drain, &in_flight);
        let buffers = Arc::new(Buffers {
            runnable: runnable.clone(),
            event,
            kernel: substitute.loaded.clone(),
            shared_bytes: kernel.shared_bytes(),
            argument: drain.buffers.argument(),
            drain,
            in_flight,
            memory: Mutex::new(Some(device)),
            bytes: kernel.buffer_bytes(),
            is_for_graph,
            is_in_use: AtomicBool::new(false),
            is_retired: AtomicBool::new(false),
        });
        lock(&self.all).push(buffers.clone());
        Ok(buffers)
    }

    /// Frees buffers until `bytes` more are within the budget: retired ones, and then the oldest.
    fn make_room(&self, bytes: usize) -> Result<()> {
        let budget = (self.context.free_bytes / 4).max(MIN_BUDGET).max(bytes);
        self.free_finished();
        loop {
            let all = self.snapshot();
            let for_streams = || all.iter().filter(|buffers| !buffers.is_for_graph);
            let has_room = all.iter().map(|buffers| buffers.bytes).sum::<usize>() + bytes <= budget;
            if has_room && for_streams().count() < MAX_FOR_STREAMS {
                return Ok(());
            }
            let retired = all.iter().find(|buffers| !has_room && buffers.is_retired());
            self.free(retired.or(for_streams().next()).context(
                "the tables of the program's graphs fill the memory that grace-rs may take",
            )?);
        }
    }

    fn snapshot(&self) -> Vec<Arc<Buffers>> {
        lock(&self.all).clone()
    }

    /// Waits for their launches, accounts for them, and gives the memory back.
    fn free(&self, buffers: &Arc<Buffers>) {
        buffers.retire();
        let turn = buffers.event.take_turn();
        buffers.settle(&turn);
        buffers.drain.stop();
        if let Some(mut device) = lock(&buffers.memory).take() {
            originals::forget(buffers.argument);
            device.release();
        }
        drop(turn);
        lock(&self.all).retain(|other| !Arc::ptr_eq(other, buffers));
    }

    /// Returns whether there were any.
    fn free_where(&self, is_chosen: impl Fn(&Buffers) -> bool) -> bool {
        let mut chosen = self.snapshot();
        chosen.retain(|buffers| is_chosen(buffers));
        chosen.iter().for_each(|buffers| self.free(buffers));
        !chosen.is_empty()
    }

    /// Frees the retired buffers whose launches have ended.
    pub fn free_finished(&self) {
        self.free_where(|old| old.is_retired() && old.event.query() != Err(Error::NOT_READY));
    }

    /// Frees all that no graph needs. Returns whether there were any.
    pub fn shrink(&self) -> bool {
        self.free_where(|buffers| !buffers.is_for_graph || buffers.is_retired())
    }

    pub fn free_all(&self) {
        self.free_where(|_| true);
    }

    /// The launches in flight of each set of buffers whose latest has just ended, with its number.
    pub fn ended(&self) -> Vec<(Arc<InFlight>, u64)> {
        let ended = |buffers: Arc<Buffers>| {
            // In another thread's turn the event may not yet follow the latest launch.
            let _turn = buffers.event.turn.try_lock().ok()?;
            let number = buffers.in_flight.newest()?;
            (buffers.event.query().ok()).map(|()| (buffers.in_flight.clone(), number))
        };
        self.snapshot().into_iter().filter_map(ended).collect()
    }

    /// Waits for every launch so far, and accounts for it.
    pub fn settle(&self) {
        for buffers in self.snapshot() {
            buffers.settle(&buffers.event.take_turn());
        }
    }
}
