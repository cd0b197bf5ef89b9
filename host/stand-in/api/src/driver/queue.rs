//! Runs the work of all streams, in order, on one thread.
//!
//! There are two exceptions: a wait for a value, and a host function that the watcher of the order
//! delays. Each is held back, with whatever CUDA orders after it, and the work of other streams
//! goes on.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status};
use grace_emulate::{FaultKind, Stop};
use grace_process::threads::{contain, spawn};
use grace_ptx::Shape;

use super::card::GPU;
use super::copy::{Fill, Transfer};
use super::event::Event;
use super::kernel::QueuedLaunch;
use super::values::Word;
use super::{device_runtime, memory};
use crate::embedder::{Execution, note_panic};
use crate::order::{self, Activity, Branch, Dependency, Position, Return};

/// A thread that gives more work than this waits, as it does on a GPU.
const DEPTH: usize = 1024;
/// What kernels print is held back until the program waits, or there is this much.
const PRINT_BUFFER: usize = 1 << 20;

/// How long work that waits for a value rests, if there is nothing else to do.
const REST: Duration = Duration::from_micros(200);
/// A host function is delayed no longer once so many items have been given after it.
const MOST_AHEAD: u64 = 64;

pub enum Work {
    Kernel(QueuedLaunch, Execution),
    Copy(Box<Transfer>, Return),
    Fill(Fill, Return),
    Host(Purpose, Arc<dyn Fn() + Send + Sync>),
    /// Makes the branch stand for the work before it, and gives the event its time.
    Record(Branch, Option<Arc<Event>>),
    Write(Word),
    /// Holds back what follows it until a value is in memory.
    Until(Word),
    /// What follows it comes after these, and is held back while anything before the mark is.
    After(Mark, Vec<Dependency>),
    /// These two only have a place in the order. Whoever gives them allocates or frees.
    Allocate(Range<u64>),
    Free(Range<u64>),
}

impl Work {
    fn is_host_function(&self) -> bool {
        matches!(self, Self::Host(Purpose::HostFunction, _))
    }
}

/// What a function that the queue calls on the host stands for.
#[derive(Clone)]
pub enum Purpose {
    /// A host function of the program's.
    HostFunction,
    /// The kernels of the library's function that has this name.
    Library(&'static str),
    /// Those of a framework's operator.
    Operator(Arc<str>),
    /// Nothing that orders other work.
    Housekeeping,
}

/// The stream that work is on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The legacy default stream.
    Legacy,
    /// The default stream of the thread with this number, from 1.
    PerThread(u64),
    /// A stream that was created, by its number from 1. It and the legacy stream wait for each other.
    Blocking(u64),
    /// One for which they do not.
    NonBlocking(u64),
    /// Every stream at once.
    All,
}

impl Lane {
    /// That of [`own_stream`](crate::own_stream), whose work has no part in the program's order.
    pub(crate) const OWN: Self = Self::Blocking(0);

    /// Whether work on the two keeps the order in which it was given.
    fn is_ordered_with(self, other: Self) -> bool {
        let is_blocking = |lane| matches!(lane, Self::PerThread(_) | Self::Blocking(_));
        match (self, other) {
            (Self::All, _) | (_, Self::All) => true,
            (Self::Legacy, lane) | (lane, Self::Legacy) if is_blocking(lane) => true,
            _ => self == other,
        }
    }
}

/// The work that had been given at some time, but for what is held back on unrelated lanes.
#[derive(Clone, Copy, Default)]
pub struct Mark {
    given: u64,
    lane: Option<Lane>,
}

struct Item {
    /// How many had been given, with it.
    number: u64,
    place: Position,
    work: Work,
    /// For a host function, see [`OrderWatcher::host_function_delay`](order::OrderWatcher::host_function_delay).
    delay: Duration,
    /// Whether it is held back for that delay alone.
    is_delayed: bool,
}

struct Queue {
    waiting: VecDeque<Item>,
    /// Waits whose value is not there, delayed host functions, and what must follow them. All are
    /// older than the waiting.
    held: Vec<Item>,
    /// The number of the item that is being done.
    running: Option<u64>,
    given: u64,
    /// How many waits for a value are not over.
    waits: usize,
    /// The number of the latest item that may wait for something that the host has yet to do.
    latest_waiter: u64,
    /// No host function up to this number is delayed. A kernel that polls would never end if it
    /// overtook one that it waits for, and a call that catches up has little patience.
    latest_urgent: u64,
    /// The number of the latest host function that has a delay.
    latest_delayed: u64,
    /// For each thread in [`wait_for`], how many items had been given at its mark.
    awaited: Vec<u64>,
    /// When an item was last given, or ended.
    last_busy: Option<Instant>,
    /// How many threads are in [`preparing`].
    preparing: usize,
    has_thread: bool,
    /// What ruined the contexts. Later kernels and copies do not run.
    fault: Status,
}

impl Mark {
    /// Whether it waits for an item even if that is held back.
    fn covers(self, item: &Item) -> bool {
        let is_related = |lane: Lane| lane.is_ordered_with(item.place.lane);
        item.number <= self.given && self.lane.is_some_and(is_related)
    }
}

impl Item {
    /// Whether any of the marks that it must come after passes a test.
    fn follows(&self, test: impl Fn(Mark) -> bool) -> bool {
        let (given, lane) = (self.number, Some(self.place.lane));
        test(Mark { given, lane }) || matches!(self.work, Work::After(mark, _) if test(mark))
    }
}

impl Queue {
    fn holds_back(&self, mark: Mark) -> bool {
        self.held.iter().any(|item| mark.covers(item))
    }

    fn has_reached(&self, mark: Mark) -> bool {
        let next = self
            .running
            .or(self.waiting.front().map(|item| item.number));
        let is_only_delayed = |item: &Item| item.is_delayed && item.number <= mark.given;
        next.is_none_or(|next| next > mark.given)
            && !self.holds_back(mark)
            && (mark.lane.is_some() || !self.held.iter().any(is_only_delayed))
    }

    fn may_wait_for_host(&self) -> bool {
        let (given, lane) = (self.latest_waiter, None);
        self.waits > 0 || !self.has_reached(Mark { given, lane })
    }

    fn may_delay(&self, number: u64) -> bool {
        number > self.latest_urgent && self.given - number < MOST_AHEAD
    }

    /// Whether some of a mark's work is a host function that is still delayed, or must follow one.
    fn is_delayed(&self, mark: Mark) -> bool {
        if !self.may_delay(self.latest_delayed) {
            return false;
        }
        let mut delayed = Vec::<&Item>::new();
        for item in self.held.iter().chain(&self.waiting) {
            let follows = |mark: Mark| delayed.iter().any(|earlier| mark.covers(earlier));
            if !item.delay.is_zero() && self.may_delay(item.number) || item.follows(follows) {
                delayed.push(item);
            }
        }
        delayed.iter().any(|item| mark.covers(item))
    }

    fn must_delay(&self, item: &Item) -> bool {
        let is_recent = |time: Instant| self.preparing > 0 || time.elapsed() < item.delay;
        let is_early = !item.delay.is_zero()
            && self.may_delay(item.number)
            && self.last_busy.is_some_and(is_recent);
        // Host functions keep their order, in case one waits for another.
        is_early || item.work.is_host_function() && self.held.iter().any(|it| it.is_delayed)
    }

    fn must_hold(&self, item: &Item) -> bool {
        item.follows(|mark| self.holds_back(mark))
    }

    /// Gives what is held back another turn.
    fn retry(&mut self) {
        while let Some(item) = self.held.pop() {
            self.waiting.push_front(item);
        }
    }
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: VecDeque::new(),
    held: Vec::new(),
    running: None,
    given: 0,
    waits: 0,
    latest_waiter: 0,
    latest_urgent: 0,
    latest_delayed: 0,
    awaited: Vec::new(),
    last_busy: None,
    preparing: 0,
    has_thread: false,
    fault: Ok(()),
});
static PRINTED: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static GIVEN: Condvar = Condvar::new();
static DONE: Condvar = Condvar::new();

fn until(signal: &Condvar, is_met: impl Fn(&Queue) -> bool) -> MutexGuard<'static, Queue> {
    (signal.wait_while(lock(&QUEUE), |queue| !is_met(queue)))
        .unwrap_or_else(PoisonError::into_inner)
}

/// Makes a launch ready to be given. A GPU needs no such time, so it counts for no delay.
pub fn preparing<T>(prepare: impl FnOnce() -> T) -> T {
    struct Preparing;
    impl Drop for Preparing {
        fn drop(&mut self) {
            let mut queue = lock(&QUEUE);
            queue.preparing -= 1;
            queue.last_busy = Some(Instant::now());
        }
    }
    lock(&QUEUE).preparing += 1;
    let _until_done = Preparing;
    prepare()
}

pub fn give(place: impl Into<Position>, work: Work) -> Status {
    give_marked(place.into(), work).map(drop)
}

/// Gives work, and tells how to wait for it.
fn give_marked(mut place: Position, work: Work) -> Status<Mark> {
    let (lane, watcher) = (Some(place.lane), order::watcher());
    place.caller = watcher.map(|watcher| watcher.caller());
    let polls = matches!(&work, Work::Kernel(launch, _)
        if watcher.is_some_and(|it| it.may_wait_for_host(launch)));
    let is_host_function = work.is_host_function();
    let delay = (watcher.filter(|_| is_host_function)).map(|it| it.host_function_delay());
    let mut queue = until(&DONE, |queue| queue.waiting.len() < DEPTH);
    let only_orders = match work {
        Work::After(..) => queue.waits == 0,
        _ => matches!(
            work,
            Work::Record(_, None) | Work::Allocate(_) | Work::Free(_)
        ),
    };
    if only_orders && watcher.is_none() {
        let given = queue.given;
        return Ok(Mark { given, lane });
    }
    queue.waits += usize::from(matches!(work, Work::Until(_)));
    if !queue.has_thread {
        spawn(serve, note_panic).or(Err(Error::OPERATING_SYSTEM))?;
        queue.has_thread = true;
    }
    queue.given += 1;
    let number = queue.given;
    if polls || is_host_function {
        queue.latest_waiter = number;
    }
    if polls {
        queue.latest_urgent = number;
    }
    if delay.is_some_and(|delay| !delay.is_zero()) {
        queue.latest_delayed = number;
    }
    queue.last_busy = Some(Instant::now());
    queue.waiting.push_back(Item {
        number,
        place,
        work,
        delay: delay.unwrap_or_default(),
        is_delayed: false,
    });
    GIVEN.notify_one();
    let given = number;
    Ok(Mark { given, lane })
}

/// Gives work, and waits for it. If the queue is idle, this thread does it.
pub fn do_now(mut place: Position, work: Work) -> Status {
    place.caller = order::watcher().map(|watcher| watcher.caller());
    let mut queue = lock(&QUEUE);
    if queue.running.is_some() || !queue.waiting.is_empty() || !queue.held.is_empty() {
        drop(queue);
        return give_marked(place, work).and_then(wait_for);
    }
    queue.given += 1;
    let (number, fault) = (queue.given, queue.fault);
    queue.running = Some(number);
    drop(queue);
    flush(&mut lock(&PRINTED));
    let fault = run(place, work, fault);
    if !lock(&QUEUE).waiting.is_empty() {
        GIVEN.notify_one();
    }
    fault
}

/// Waits for an item that nothing holds back, and gives it with the queue's health.
fn take() -> (Item, Status) {
    let mut queue = lock(&QUEUE);
    loop {
        if queue.running.is_some() {
            queue = GIVEN.wait(queue).unwrap_or_else(PoisonError::into_inner);
            continue;
        }
        match queue.waiting.pop_front() {
            Some(mut item) if queue.must_hold(&item) || queue.must_delay(&item) => {
                item.is_delayed = !queue.must_hold(&item);
                queue.held.push(item);
                DONE.notify_all();
            }
            Some(item) => {
                queue.running = Some(item.number);
                return (item, queue.fault);
            }
            None if queue.held.is_empty() => {
                queue = GIVEN.wait(queue).unwrap_or_else(PoisonError::into_inner);
            }
            None => {
                let rested = GIVEN.wait_timeout(queue, REST);
                queue = rested.unwrap_or_else(PoisonError::into_inner).0;
                queue.retry();
            }
        }
    }
}

fn serve() {
    // A host function may use memory that whoever watches the order has protected.
    grace_process::threads::take_own_faults();
    loop {
        let (item, fault) = take();
        match item.work {
            Work::Until(word) if fault.is_ok() && word.is_met() == Ok(false) => {
                let mut queue = lock(&QUEUE);
                queue.held.push(item);
                queue.running = None;
                DONE.notify_all();
            }
            _ => _ = run(item.place, item.work, fault),
        }
    }
}

/// Does the item that is running, unless there has been a fault, and gives the queue's health.
fn run(place: Position, work: Work, fault: Status) -> Status {
    let is_wait = matches!(work, Work::Until(_));
    let execute = move || execute(work, &place);
    let fault = fault.and_then(|()| contain(execute, note_panic).unwrap_or(Err(Error::UNKNOWN)));
    let mut queue = lock(&QUEUE);
    queue.fault = queue.fault.and(fault);
    queue.waits -= usize::from(is_wait);
    queue.retry();
    queue.last_busy = Some(Instant::now());
    queue.running = None;
    DONE.notify_all();
    queue.fault
}

fn execute(work: Work, place: &Position) -> Status {
    let claim = |bytes: Range<u64>| {
        order::touch(bytes.start, (bytes.end - bytes.start) as usize, true, None);
        Ok(())
    };
    match work {
        Work::Kernel(launch, execution) => {
            let memory = GPU.memory();
            memory::measure_arena(&memory);
            device_runtime::run_with_children((&launch, place), execution, &memory)?;
        }
        Work::Copy(copy, returns) => place.perform(Activity::Copy(returns), || copy.execute())?,
        Work::Fill(fill, returns) => place.perform(Activity::Fill(returns), || fill.execute())?,
        Work::Host(purpose, function) => {
            let call = || {
                function();
                Ok(())
            };
            match &purpose {
                Purpose::HostFunction => place.perform(Activity::HostFunction, call),
                Purpose::Library(name) => place.perform(Activity::Library(name), call),
                Purpose::Operator(name) => place.perform(Activity::Operator(name), call),
                Purpose::Housekeeping => call(),
            }?;
        }
        Work::Record(branch, event) => {
            place.record(&branch);
            event.inspect(|event| event.stamp());
        }
        Work::Write(word) => place.perform(Activity::WriteValue, || word.write())?,
        Work::Until(word) => place.perform(Activity::WaitValue, || word.end_wait())?,
        Work::After(_, dependencies) => place.join(&dependencies),
        Work::Allocate(bytes) => place.perform(Activity::Allocate, || claim(bytes))?,
        Work::Free(bytes) => place.perform(Activity::Free, || claim(bytes))?,
    }
    Ok(())
}

/// Takes what a grid has printed, and gives the error for its ending early, if it did.
pub fn conclude(shape: &Shape, (printed, stop): (Vec<u8>, Option<Stop>)) -> Status {
    print(&printed);
    stop.map_or(Ok(()), |stop| Err(error(shape, &stop)))
}

/// What a driver would tell the program.
fn error(shape: &Shape, stop: &Stop) -> Error {
    match stop {
        Stop::Fault(fault) if fault.kind == FaultKind::Misaligned => Error::MISALIGNED_ADDRESS,
        Stop::Fault(_) => Error::ILLEGAL_ADDRESS,
        Stop::Trap {
            message,
            block,
            thread,
            ..
        } if message.starts_with("assertion") => {
            let (block, thread) = (shape.block_index(*block), shape.thread_index(*thread));
            print_error(&format!("block {block:?}, thread {thread:?}: {message}"));
            Error::ASSERT
        }
        Stop::Trap { .. } => Error::LAUNCH_FAILED,
        Stop::Hang(_) => Error::LAUNCH_TIMEOUT,
        Stop::Unsupported { .. } | Stop::Timeout => Error::NOT_SUPPORTED,
    }
}

/// What [`wait_for`] and [`poll`] take, for the work that has been given so far.
pub fn mark(lane: Lane) -> Mark {
    let (given, lane) = (lock(&QUEUE).given, Some(lane));
    Mark { given, lane }
}

pub fn wait_for(mark: Mark) -> Status {
    lock(&QUEUE).awaited.push(mark.given);
    let mut queue = until(&DONE, |queue| queue.has_reached(mark));
    let own = queue.awaited.iter().position(|&given| given == mark.given);
    queue.awaited.swap_remove(own.expect("it was added above"));
    let fault = queue.fault;
    drop(queue);
    flush(&mut lock(&PRINTED));
    fault
}

pub fn wait() -> Status {
    wait_for(mark(Lane::All))
}

/// Waits for all work, as the program has asked.
pub fn synchronize() -> Status {
    let result = wait();
    order::host_waited_for(Lane::All);
    result
}

/// Whether a thread is in a wait that cannot end before the running work has.
pub fn is_awaited() -> bool {
    let queue = lock(&QUEUE);
    (queue.running).is_some_and(|number| queue.awaited.iter().any(|&given| number <= given))
}

pub fn has_reached(mark: Mark) -> bool {
    lock(&QUEUE).has_reached(mark)
}

/// See [`Queue::is_delayed`].
pub fn is_delayed(mark: Mark) -> bool {
    lock(&QUEUE).is_delayed(mark)
}

/// Waits for a mark, with no delay, and gives whether that ended within the limit. The limit is
/// told whether some of that work may itself be waiting for the host.
pub fn wait_within(mark: Mark, limit: impl FnOnce(bool) -> Duration) -> bool {
    let mut queue = lock(&QUEUE);
    if queue.is_delayed(mark) {
        queue.latest_urgent = queue.latest_urgent.max(mark.given);
    }
    let limit = limit(queue.may_wait_for_host());
    let waited = DONE.wait_timeout_while(queue, limit, |queue| !queue.has_reached(mark));
    !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
}

pub fn poll(mark: Mark) -> Status {
    let queue = lock(&QUEUE);
    queue
        .fault
        .and(Error::NOT_READY.unless(queue.has_reached(mark)))
}

/// Waits for the work that has been given, and that no wait for a value holds back. The embedder
/// knows of any fault already.
pub fn finish() {
    let given = lock(&QUEUE).given;
    let _ = wait_for(Mark { given, lane: None });
}

/// Whether some stream is waiting for a value, which the calling thread may be about to write.
pub fn has_waits() -> bool {
    lock(&QUEUE).waits > 0
}

pub fn health() -> Status {
    lock(&QUEUE).fault
}

/// Ruins the contexts, as a kernel's fault does.
pub fn ruin(error: Error) {
    lock(&QUEUE).fault = Err(error);
}

/// Forgets a fault, so that later work runs again.
pub fn recover() {
    lock(&QUEUE).fault = Ok(());
}

/// Takes what a kernel printed.
fn print(text: &[u8]) {
    let mut printed = lock(&PRINTED);
    printed.extend(text);
    if printed.len() > PRINT_BUFFER {
        flush(&mut printed);
    }
}

/// Takes the message of an assertion that failed.
fn print_error(message: &str) {
    // The program learns of the failure from its next call all the same.
    let _ = writeln!(std::io::stderr(), "{message}");
}

/// It goes through the C library's buffer, to keep its place among what the host prints.
fn flush(printed: &mut Vec<u8>) {
    unsafe extern "C" {
        static mut stdout: *mut libc::FILE;
    }
    let text = std::mem::take(printed);
    if !text.is_empty() {
        // SAFETY: the length is the text's, and `stdout` is the C library's own stream.
        unsafe {
            libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout);
            libc::fflush(stdout);
        }
    }
}
