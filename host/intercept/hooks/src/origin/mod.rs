//! Notes where each launch comes from: its number, the test that is running, and the host's stack.
//!
//! This runs for every launch, so it only copies what is at hand. Names and lines of machine code
//! are looked up by the launcher, and only for findings.

mod ctest;
mod googletest;
mod in_flight;
mod native;
mod python;
mod site;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::threads::lock;
use grace_report::Origin;

pub(crate) use self::ctest::ctest_child;
pub(crate) use self::in_flight::InFlight;
pub use self::site::CallSite;

/// One call of the program's that launches a kernel or a graph.
#[derive(Default)]
struct Call {
    test: Option<String>,
    period: u64,
    site: CallSite,
}

/// One launch of one kernel.
#[derive(Clone)]
pub struct LaunchOrigin {
    call: Arc<Call>,
    /// Its number in this process, from 1.
    pub number: u64,
}

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
/// Grows whenever the test or the scope changes.
static PERIOD: AtomicU64 = AtomicU64::new(1);
/// The latest call on any thread.
static LATEST: Mutex<Option<Arc<Call>>> = Mutex::new(None);

thread_local! {
    static CALL: RefCell<Option<Arc<Call>>> = const { RefCell::new(None) };
    static NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// Notes the call that this thread is in. No lock may be held, since it may wait for Python's.
pub fn note_call() {
    note_call_from(CallSite::current());
}

/// The same for a call whose stack has been taken.
pub fn note_call_from(site: CallSite) {
    let may_ask = !site.native.is_in_exit && !crate::system::is_exiting();
    let test = match (pytest(), may_ask.then(googletest::running_test).flatten()) {
        (Some(outer), Some(inner)) => Some(format!("{outer}: {inner}")),
        (outer, inner) => outer.or(inner),
    };
    let mut latest = lock(&LATEST);
    if latest.as_ref().is_some_and(|latest| latest.test != test) {
        start_period();
    }
    let call = Arc::new(Call {
        test,
        period: PERIOD.load(Relaxed),
        site,
    });
    *latest = Some(call.clone());
    // A thread that is ending has no locals, and goes by `LATEST`.
    let _ = CALL.try_with(|own| own.replace(Some(call)));
}

/// Gives the next number to the launch that this thread is making.
pub(crate) fn count_launch() {
    NUMBER.set(LAUNCHES.fetch_add(1, Relaxed) + 1);
}

/// Makes a finding that shows again from now on count as new.
pub(crate) fn start_period() {
    PERIOD.fetch_add(1, Relaxed);
}

/// The test that pytest says is running, in this process or in the one that started it.
fn pytest() -> Option<String> {
    let value = std::env::var_os("PYTEST_CURRENT_TEST")?;
    let value = value.to_string_lossy();
    let phases = [" (setup)", " (call)", " (teardown)"];
    let test = phases.iter().find_map(|phase| value.strip_suffix(phase));
    Some(test.unwrap_or(&value).into())
}

impl LaunchOrigin {
    /// That of the launch that this thread is making.
    pub fn current() -> Self {
        let own = CALL.try_with(|own| own.borrow().clone()).ok().flatten();
        Self {
            call: own.or_else(|| lock(&LATEST).clone()).unwrap_or_default(),
            number: NUMBER.get(),
        }
    }

    /// Where the program made the call.
    pub fn site(&self) -> &CallSite {
        &self.call.site
    }

    /// Whether one call made both, as that of a graph may.
    pub fn is_same_call(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.call, &other.call)
    }

    /// Launches of one period belong to one test, and to the same scopes.
    pub(crate) fn period(&self) -> u64 {
        self.call.period
    }

    /// As a report has it. Frames of machine code have only their addresses.
    pub fn describe(&self) -> Origin {
        static COMMAND: LazyLock<String> = LazyLock::new(|| {
            let arguments = ctest::list_of("self", "cmdline");
            Vec::from_iter(arguments.iter().map(|argument| quoted(argument))).join(" ")
        });
        Origin {
            command: COMMAND.clone(),
            pid: std::process::id(),
            launch: self.number,
            test: self.call.test.clone(),
            host_stack: self.call.site.frames(),
            ..Origin::default()
        }
    }
}

/// An argument as a shell would read it.
fn quoted(argument: &str) -> Cow<'_, str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-+=@%:,./".contains(c);
    match !argument.is_empty() && argument.chars().all(is_plain) {
        true => argument.into(),
        false => format!("'{}'", argument.replace('\'', r"'\''")).into(),
    }
}
