//! Runs the work of all streams, in order, on one thread.
//!
//! A wait for a value is the one exception: it is held back, with whatever CUDA orders after it, and
//! the work of other streams goes on.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status, StreamHandle};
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

/// A thread that gives more work than this waits, as it does on a GPU.
const DEPTH: usize = 1024;
/// What kernels print is held back until the program waits, or there is this much.
const PRINT_BUFFER: usize = 1 << 20;

/// How long work that waits for a value rests, if there is nothing else to do.
const REST: Duration = Duration::from_micros(200);

pub enum Work {
    Kernel(QueuedLaunch, Execution),
    Copy(Box<Transfer>),
    Fill(Fill),
    Host(Arc<dyn Fn() + Send + Sync>),
    Record(Arc<Event>),
    Write(Word),
    /// Holds back what follows it until a value is in memory.
    Until(Word),
    /// Holds back what follows it for as long as anything before the mark is held back.
    After(Mark),
}

/// The stream that work is on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// The default stream, as the thread with this number uses it.
    Default(usize),
    Blocking(StreamHandle),
    NonBlocking(StreamHandle),
    /// Every stream at once.
    All,
}

impl Lane {
    /// Whether work on the two keeps the order in which it was given.
    fn is_ordered_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::All, _) | (_, Self::All) => true,
            (Self::Default(_), Self::Default(_) | Self::Blocking(_)) => true,
            (Self::Blocking(_), Self::Default(_)) => true,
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
    lane: Lane,
    work: Work,
}

struct Queue {
    waiting: VecDeque<Item>,
    /// Waits whose value is not there, and what must follow them. All are older than the waiting.
    held: Vec<Item>,
    /// The number of the item that is being done.
    running: Option<u64>,
    given: u64,
    /// How many waits for a value are not over.
    waits: usize,
    has_thread: bool,
    /// What ruined the contexts. Later kernels and copies do not run.
    fault: Status,
}

impl Queue {
    fn holds_back(&self, Mark { given, lane }: Mark) -> bool {
        let is_related = |item: &Item| lane.is_some_and(|lane| lane.is_ordered_with(item.lane));
        (self.held.iter()).any(|item| item.number <= given && is_related(item))
    }

    fn has_reached(&self, mark: Mark) -> bool {
        let next = self
            .running
            .or(self.waiting.front().map(|item| item.number));
        next.is_none_or(|next| next > mark.given) && !self.holds_back(mark)
    }

    fn must_hold(&self, item: &Item) -> bool {
        let (given, lane) = (item.number, Some(item.lane));
        self.holds_back(Mark { given, lane })
            || matches!(item.work, Work::After(mark) if self.holds_back(mark))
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

pub fn give(lane: Lane, work: Work) -> Status {
    let mut queue = until(&DONE, |queue| queue.waiting.len() < DEPTH);
    match work {
        Work::After(_) if queue.waits == 0 => return Ok(()),
        Work::Until(_) => queue.waits += 1,
        _ => {}
    }
    if !queue.has_thread {
        spawn(serve, note_panic).or(Err(Error::OPERATING_SYSTEM))?;
        queue.has_thread = true;
    }
    queue.given += 1;
    let number = queue.given;
    queue.waiting.push_back(Item { number, lane, work });
    GIVEN.notify_one();
    Ok(())
}

/// Waits for an item that nothing holds back, and gives it with the queue's health.
fn take() -> (Item, Status) {
    let mut queue = lock(&QUEUE);
    loop {
        match queue.waiting.pop_front() {
            Some(item) if queue.must_hold(&item) => {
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
    loop {
        let (item, fault) = take();
        let (is_wait, must_wait) = match item.work {
            Work::Until(word) => (true, fault.is_ok() && word.is_met() == Ok(false)),
            _ => (false, false),
        };
        let mut queue = if must_wait {
            let mut queue = lock(&QUEUE);
            queue.held.push(item);
            queue
        } else {
            let run = || contain(|| execute(item.work), note_panic).unwrap_or(Err(Error::UNKNOWN));
            let (fault, mut queue) = (fault.and_then(|()| run()), lock(&QUEUE));
            queue.fault = queue.fault.and(fault);
            queue.waits -= usize::from(is_wait);
            queue.retry();
            queue
        };
        queue.running = None;
        DONE.notify_all();
    }
}

fn execute(work: Work) -> Status {
    match work {
        Work::Kernel(launch, execution) => run_kernel(&launch, execution)?,
        Work::Copy(copy) => copy.execute()?,
        Work::Fill(fill) => fill.execute()?,
        Work::Host(function) => function(),
        Work::Record(event) => event.stamp(),
        Work::Write(word) => word.write()?,
        // Its memory may have been freed.
        Work::Until(word) => _ = word.is_met()?,
        Work::After(_) => {}
    }
    Ok(())
}

fn run_kernel(launch: &QueuedLaunch, execution: Execution) -> Status {
    let memory = GPU.memory();
    memory::measure_arena(&memory);
    device_runtime::run_with_children(launch, execution, &memory)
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
    let fault = until(&DONE, |queue| queue.has_reached(mark)).fault;
    flush(&mut lock(&PRINTED));
    fault
}

pub fn wait() -> Status {
    wait_for(mark(Lane::All))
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
