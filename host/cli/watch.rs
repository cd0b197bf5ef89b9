//! Follows a run from another thread: shows its progress, and lets Ctrl-C end it with a report.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use grace_engine::Monitor;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::output;

const TICK: Duration = Duration::from_millis(50);

/// A shorter run shows no bar.
const BAR_AFTER: Duration = Duration::from_secs(1);

/// Where there is no terminal, as in a CI log, there is a line this often.
const LINE_EVERY: Duration = Duration::from_secs(30);

/// A signal that follows the first within this time is its echo: `timeout` sends each twice.
const ECHO: Duration = Duration::from_millis(500);

/// While this lives, the first SIGINT or SIGTERM ends the run, and a later one the process.
pub struct Watch {
    monitor: Arc<Monitor>,
    signals: Signals,
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone, Default)]
struct Signals {
    has_come: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
}

impl Watch {
    /// Starts to follow the runs that are given [`Self::monitor`].
    pub fn start() -> Result<Self> {
        let (monitor, signals) = (Arc::<Monitor>::default(), Signals::default());
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, signals.is_fatal.clone())
                .and_then(|_| flag::register(signal, signals.has_come.clone()))
                .context("cannot catch Ctrl-C")?;
        }
        let (sender, ended) = mpsc::channel();
        let follower = (monitor.clone(), signals.clone());
        let thread = thread::spawn(move || follow(&follower.0, &follower.1, &ended));
        Ok(Self {
            monitor,
            signals,
            thread: Some((sender, thread)),
        })
    }

    /// What the engine's options need.
    pub fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.thread.take() {
            drop(sender);
            // It only draws, so the report matters more than its panic would.
            let _ = thread.join();
        }
        self.signals.is_fatal.store(true, Relaxed);
    }
}

fn follow(monitor: &Monitor, signals: &Signals, ended: &Receiver<()>) {
    let is_over = |wait| ended.recv_timeout(wait) != Err(RecvTimeoutError::Timeout);
    let mut progress = Progress::new();
    while !signals.has_come.load(Relaxed) {
        if is_over(TICK) {
            return;
        }
        progress.show(monitor.done.load(Relaxed), monitor.total.load(Relaxed));
    }
    monitor.interrupted.store(true, Relaxed);
    drop(progress);
    output::note("stopping, to report what was found so far; Ctrl-C again quits at once");
    if !is_over(ECHO) {
        signals.is_fatal.store(true, Relaxed);
    }
}

/// A bar on a terminal, which is cleared when this is dropped; elsewhere, a line now and then.
struct Progress {
    start: Instant,
    bar: ProgressBar,
    lines: u32,
}

impl Progress {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            bar: ProgressBar::no_length().with_style(style("")),
            lines: 0,
        }
    }

    fn show(&mut self, done: u64, total: u64) {
        let elapsed = self.start.elapsed();
        if elapsed < BAR_AFTER {
            return;
        }
        // A GPU does not count its blocks.
        let (blocks, template) = match total {
            0 => (String::new(), "checking {msg}"),
            _ => (
                format!("{done} of {total} blocks, "),
                "checking [{bar:24}] {msg}",
            ),
        };
        let state = format!("{blocks}{} s", elapsed.as_secs());
        if !self.bar.is_hidden() {
            self.bar.set_message(state);
            self.bar.set_style(style(template));
            self.bar.update(|bar| {
                bar.set_len(total);
                bar.set_pos(done);
            });
        } else if elapsed >= LINE_EVERY * (self.lines + 1) {
            self.lines += 1;
            output::note(&format!("still checking: {state}"));
        }
    }
}

fn style(template: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    style.progress_chars("=> ")
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.start.elapsed() >= BAR_AFTER {
            self.bar.finish_and_clear();
        }
    }
}
