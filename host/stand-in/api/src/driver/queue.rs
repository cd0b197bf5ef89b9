//! Runs the work of all streams, in order, on one thread.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use grace_cuda::threads::lock;
use grace_cuda::{Error, Status};
use grace_emulate::{FaultKind, Stop};
use grace_process::threads::{contain, spawn};
use grace_ptx::Shape;

use super::card::GPU;
use super::copy::{Fill, Transfer};
use super::kernel::QueuedLaunch;
use super::stream::Event;
use super::{device_runtime, memory};
use crate::embedder::{Execution, note_panic};

/// A thread that gives more work than this waits, as it does on a GPU.
const DEPTH: usize = 1024;
/// What kernels print is held back until the program waits, or there is this much.
const PRINT_BUFFER: usize = 1 << 20;

pub enum Work {
    Kernel(QueuedLaunch, Execution),
    Copy(Transfer),
    Fill(Fill),
    Host(Arc<dyn Fn() + Send + Sync>),
    Record(Arc<Event>),
}

struct Queue {
    waiting: VecDeque<Work>,
    given: u64,
    done: u64,
    has_thread: bool,
    /// What ruined the contexts. Later kernels and copies do not run.
    fault: Status,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    waiting: VecDeque::new(),
    given: 0,
    done: 0,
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

pub fn give(work: Work) -> Status {
    let mut queue = until(&DONE, |queue| queue.waiting.len() < DEPTH);
    if !queue.has_thread {
        spawn(serve, note_panic).or(Err(Error::OPERATING_SYSTEM))?;
        queue.has_thread = true;
    }
    queue.waiting.push_back(work);
    queue.given += 1;
    GIVEN.notify_one();
    Ok(())
}

fn serve() {
    loop {
        let mut queue = until(&GIVEN, |queue| !queue.waiting.is_empty());
        let (work, fault) = (queue.waiting.pop_front(), queue.fault);
        drop(queue);
        let run = || match work {
            Some(Work::Kernel(launch, execution)) => run_kernel(&launch, execution),
            Some(Work::Copy(copy)) => copy.execute(),
            Some(Work::Fill(fill)) => fill.execute(),
            Some(Work::Host(function)) => {
                function();
                Ok(())
            }
            Some(Work::Record(event)) => {
                event.stamp();
                Ok(())
            }
            None => Ok(()),
        };
        let fault = fault.and_then(|()| contain(run, note_panic).unwrap_or(Err(Error::UNKNOWN)));
        let mut queue = lock(&QUEUE);
        (queue.fault, queue.done) = (fault, queue.done + 1);
        DONE.notify_all();
    }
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

/// A number that [`wait_for`] and [`poll`] take, for all the work that has been given so far.
pub fn mark() -> u64 {
    lock(&QUEUE).given
}

pub fn wait_for(mark: u64) -> Status {
    let fault = until(&DONE, |queue| queue.done >= mark).fault;
    flush(&mut lock(&PRINTED));
    fault
}

pub fn wait() -> Status {
    wait_for(mark())
}

pub fn poll(mark: u64) -> Status {
    let queue = lock(&QUEUE);
    queue.fault.and(Error::NOT_READY.unless(queue.done >= mark))
}

/// Waits for the work that has been given. The embedder knows of any fault already.
pub fn finish() {
    let _ = wait();
}

pub fn health() -> Status {
    lock(&QUEUE).fault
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
