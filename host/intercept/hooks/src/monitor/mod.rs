//! Chooses the launches to check, and keeps this process's journal.

mod analysed;
mod capture;
mod journals;
mod writer;

use std::ffi::{CStr, OsStr};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, LazyLock, Mutex};

use grace_cuda::constants::device_attribute::MULTIPROCESSOR_COUNT;
use grace_cuda::threads::lock;
use grace_cuda::{DeviceHandle, Error, Status, fetch};
use grace_engine::{CopyBack, Options};
use grace_journal::{Mode, Settings};
use grace_process::image::Unit;
use grace_report::{Kind, Report, Stats, Unchecked};

pub use self::analysed::{Analysed, TENSOR_MAPS};
pub use self::capture::PendingLaunch;
pub(crate) use self::capture::allocation;
use self::journals::Journals;
use crate::real::DRIVER;

/// The process whose journal this memory holds, or 0. A child that is forked from it inherits the
/// memory, with locks that no thread will release, and with none of our threads.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// What this process is to check, and what it has found.
pub struct Monitor {
    /// What the user asked for.
    pub settings: Settings,
    /// The same, for the engine.
    pub options: Options,
    /// Whether the settings could be read. Without them nothing can be recorded.
    has_settings: bool,
    /// The id of the program's first process.
    first_process: Option<u32>,
    /// The launches that the filter has counted.
    counted: AtomicU64,
    writer: Mutex<Journals>,
}

/// A kernel's name, and what the filter makes of it.
pub struct KernelName {
    /// The name, as mangled.
    pub text: String,
    is_admitted: bool,
}

impl KernelName {
    /// Asks the filter about it.
    pub fn new(text: String) -> Self {
        let is_admitted = get().settings.filter.admits_kernel(&text);
        Self { text, is_admitted }
    }

    /// Whether its launches may be checked.
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }
}

/// The folder that this library was loaded from, which it shares with grace-rs.
pub fn folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: on success the loader fills it in, with a path that lasts as long as this library.
        let path = unsafe {
            match libc::dladdr(folder as *const _, info.as_mut_ptr()) {
                0 => c"",
                _ => CStr::from_ptr(info.assume_init().dli_fname),
            }
        };
        let library = Path::new(OsStr::from_bytes(path.to_bytes()));
        library.parent().unwrap_or(library).into()
    });
    &FOLDER
}

/// This process's monitor.
pub fn get() -> &'static Monitor {
    static MONITOR: LazyLock<Monitor> = LazyLock::new(|| {
        let settings = Settings::load(folder()).ok();
        let has_settings = settings.is_some();
        let settings = settings.unwrap_or_default();
        Monitor {
            options: options(&settings),
            settings,
            has_settings,
            first_process: first_process(),
            counted: AtomicU64::new(0),
            writer: Mutex::default(),
        }
    });
    &MONITOR
}

fn first_process() -> Option<u32> {
    let bytes = std::fs::read(folder().join(grace_journal::FIRST_PROCESS)).ok()?;
    bytes.try_into().ok().map(u32::from_le_bytes)
}

fn options(settings: &Settings) -> Options {
    let is_allowed = |kind: &Kind| settings.allow.iter().any(|name| name == kind.name());
    Options {
        checks: settings.checks.clone(),
        copy_back: match settings.every_epoch {
            true => CopyBack::EveryEpoch,
            false => CopyBack::Suspect,
        },
        prune: !settings.no_static,
        lockstep_warps: settings.lockstep_warps,
        allow: Kind::ALL.iter().copied().filter(is_allowed).collect(),
        seed: settings.seed,
        schedule: settings.schedule,
        timeout: settings.timeout,
        picture: settings.picture,
        ..Options::default()
    }
}

fn multiprocessors() -> Status<i32> {
    // SAFETY: the driver checks both numbers, and only writes the result.
    fetch(|count| unsafe {
        DRIVER.cuDeviceGetAttribute(count, MULTIPROCESSOR_COUNT, DeviceHandle(0))
    })
}

/// Whether this process has a journal.
pub fn is_owner() -> bool {
    OWNER.load(Relaxed) == std::process::id()
}

/// Whether this process was forked from one that has a journal.
pub fn is_forked() -> bool {
    OWNER.load(Relaxed) != 0 && !is_owner()
}

impl Monitor {
    /// Whether the program's calls come through the hooks, as on every backend but `cpu`.
    pub fn has_hooks(&self) -> bool {
        self.settings.mode != Mode::Cpu
    }

    /// Whether the user wants this process checked.
    pub fn is_target(&self) -> bool {
        let parent = self.settings.only_child_of;
        // An orphan becomes a child of grace-rs too.
        let is_first = || self.first_process.is_none_or(|id| id == std::process::id());
        parent.is_none_or(|parent| parent == std::os::unix::process::parent_id() && is_first())
    }

    /// Whether a launch that is about to be made is to be checked. If that could not be recorded,
    /// the error refuses the launch.
    pub fn admit(&self, kernel: &KernelName) -> Status<bool> {
        if !self.is_target() {
            return Ok(false);
        }
        if kernel.is_admitted {
            crate::origin::count_launch();
        }
        let is_admitted = kernel.is_admitted
            && (self.settings.filter).admits_launch(self.counted.fetch_add(1, Relaxed));
        self.open()?;
        if !is_admitted {
            self.leave_out(1);
        }
        Ok(is_admitted)
    }

    /// Makes sure that the journal says that something is under way.
    pub fn open(&self) -> Status {
        if OWNER
            .compare_exchange(0, std::process::id(), Relaxed, Relaxed)
            .is_ok()
        {
            crate::system::finish_at_exit();
        }
        lock(&self.writer).open(self.has_settings)
    }

    pub(crate) fn leave_out(&self, launches: u64) {
        lock(&self.writer).main.entry.left_out += launches;
    }

    /// Counts a launch that was admitted, and that the driver took.
    pub fn launched(&self, kernel: &KernelName, stats: Stats) {
        lock(&self.writer).count(&kernel.text, stats);
    }

    /// Counts a launch that was admitted, and that could not be checked.
    pub fn unchecked(&self, kernel: &KernelName, reason: impl Into<String>) {
        self.launched(kernel, Stats::default());
        self.gap(&kernel.text, reason);
    }

    /// Adds what was found in a kernel of `unit`. The launch is counted apart.
    pub fn add(&self, report: Report, unit: Option<&Arc<Unit>>) {
        self.add_unless_late(report, unit, || false);
    }

    /// The same. If `is_late` says that its launches are accounted for, the scopes that this
    /// process is now in may be later ones, and do not get it.
    fn add_unless_late(
        &self,
        mut report: Report,
        unit: Option<&Arc<Unit>>,
        is_late: impl FnOnce() -> bool,
    ) {
        if !self.is_target() {
            return;
        }
        if is_forked() {
            return writer::write_alone(report);
        }
        // Nothing would close the journal again for what comes as the process exits.
        if crate::system::is_exiting() || self.open().is_ok() {
            report.kernels.clear();
            (report.stats.sites, report.stats.sites_instrumented) = (0, 0);
            let mut journals = lock(&self.writer);
            match is_late() {
                true => journals.main.add(report, unit),
                false => journals.add(report, unit),
            }
        }
    }

    /// Records that something was not checked. `kernel` is empty if it concerns no one kernel.
    pub fn gap(&self, kernel: &str, reason: impl Into<String>) {
        let unchecked = Unchecked {
            kernel: kernel.into(),
            reason: reason.into(),
            at: None,
        };
        let report = Report {
            unchecked: vec![unchecked],
            ..Report::default()
        };
        self.add(report, None);
    }

    /// The same for what holds of every launch of a kernel, in whichever scope it is made.
    pub fn lasting_gap(&self, kernel: &str, reason: &str) {
        lock(&self.writer).keep_gap(kernel, reason);
        self.gap(kernel, reason);
    }

    /// Puts what is found from now on in the journals of these scopes too, and in no other's.
    pub(crate) fn enter_scopes(&self, list: &str) {
        lock(&self.writer).enter(list);
    }

    /// Whether the launch with this number has shown a race that one of the journals lacked.
    pub fn take_new_race(&self, launch: u64) -> bool {
        lock(&self.writer).take_new_race(launch)
    }

    /// Says that the program's work was seen, even if it launches no kernel of its own.
    pub fn allow_no_launch(&self) {
        let report = Report {
            allows_no_launch: true,
            ..Report::default()
        };
        self.add(report, None);
    }

    /// Adds a warning to the report.
    pub fn warn(&self, warning: String) {
        let report = Report {
            warnings: vec![warning],
            ..Report::default()
        };
        self.add(report, None);
    }

    /// Records a launch that was refused or that failed. Many programs never look at the error.
    /// `kernel` is `None` if it is not known, or if the launch was a graph's.
    pub fn refused(&self, kernel: Option<&KernelName>, error: Error) {
        if kernel.is_some_and(|kernel| !kernel.is_admitted) {
            return;
        }
        let is_emulated = self.settings.mode != Mode::Gpu;
        let reason = match error {
            Error::COOPERATIVE_LAUNCH_TOO_LARGE if is_emulated => format!(
                "its cooperative launch did not run, since the emulated card has only {} \
                 multiprocessors; size the grid by the device's attributes",
                multiprocessors().unwrap_or(0)
            ),
            Error::NOT_INITIALIZED if is_forked() => {
                "a launch was refused, and did not run: its process was forked from one that had \
                 used CUDA"
                    .into()
            }
            _ if error.is_fault() => format!("a launch failed, or followed one that had: {error}"),
            _ => format!("a launch was refused, and did not run: {error}"),
        };
        self.gap(kernel.map_or("", |kernel| &kernel.text), reason);
    }

    /// Says that every launch so far is accounted for, if `is_settled` agrees. A launch that
    /// begins after it was asked opens the journal again.
    pub fn close_if(&self, is_settled: impl FnOnce() -> bool) {
        let mut writer = lock(&self.writer);
        if is_settled() {
            writer.close();
        }
    }
}
