//! Decides whether a kernel that has no PTX makes the verdict `incomplete`.
//!
//! It does not if an installed library ships it, since the user can neither rebuild nor mend it;
//! nor if it has no shared memory and launches nothing, since it then has no race there. Both are
//! counted on the verdict line.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use grace_cuda::FunctionHandle;
use grace_cuda::constants::function_attribute::SHARED_SIZE_BYTES;
use grace_image::Target;
use grace_journal::Mode;
use grace_process::image::Image;
use grace_process::installed::{is_installed, is_nvidias};
use grace_process::loaded::LoadedFile;
use grace_report::{Report, Stats, WithoutPtx};

use crate::handles::Live;
use crate::monitor::{self, KernelName};
use crate::registry::KernelRecord;

/// Enough frames to get out of grace-rs.
const FRAMES: usize = 48;

/// Why a kernel needs no check.
#[derive(Debug)]
pub struct Excuse {
    /// With none, the kernel has no static shared memory.
    library: Option<String>,
    is_recorded: AtomicBool,
}

impl Excuse {
    /// That of a kernel whose PTX was not found, if it has one. Its context must be current, and
    /// the program must be launching it or putting it in a graph.
    pub fn find(
        kernel: &KernelRecord,
        function: Live<FunctionHandle>,
        target: Target,
    ) -> Option<Arc<Self>> {
        // The emulator cannot run such a kernel, so nothing excuses it there.
        (monitor::get().settings.mode == Mode::Gpu).then_some(())?;
        let library = match &kernel.loaded {
            None => Some(calling_library()?),
            Some(loaded) if loaded.image.code(target).is_unreadable => return None,
            Some(loaded) => {
                let holder = loaded.image.holder().filter(is_installed);
                let library = (holder.as_ref().map(file_name)).or(loaded.unpacked_by.clone());
                let is_harmless = || {
                    function.attribute(SHARED_SIZE_BYTES) == Ok(0)
                        && !loaded.image.may_launch(target.device)
                };
                (library.is_some() || is_harmless()).then_some(library)?
            }
        };
        Some(Arc::new(Self {
            library,
            is_recorded: AtomicBool::new(false),
        }))
    }

    /// Whether it holds for a launch with that much dynamic shared memory.
    pub fn holds_with(&self, shared_bytes: u32) -> bool {
        self.library.is_some() || shared_bytes == 0
    }
}

impl fmt::Display for Excuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("it has no PTX")
    }
}

impl std::error::Error for Excuse {}

/// Why a launch runs as it was compiled.
pub enum NotChecked {
    Excused(Arc<Excuse>),
    Gap(String),
}

impl From<anyhow::Error> for NotChecked {
    fn from(error: anyhow::Error) -> Self {
        let gap = |error| Self::Gap(format!("{error:#}"));
        error.downcast().map_or_else(gap, Self::Excused)
    }
}

impl NotChecked {
    /// Counts a launch that the driver took.
    pub fn record(&self, kernel: &KernelName) {
        let monitor = monitor::get();
        let excuse = match self {
            Self::Gap(reason) => return monitor.unchecked(kernel, reason),
            Self::Excused(excuse) => excuse,
        };
        if !excuse.is_recorded.swap(true, Relaxed) {
            let mut report = Report::default();
            report.without_ptx.push(WithoutPtx {
                ptx_kernel: kernel.text.clone(),
                library: excuse.library.clone(),
            });
            monitor.add(report, None);
        }
        monitor.launched(kernel, Stats::default());
    }
}

/// The library of NVIDIA's that is now loading `image`, if no file holds that. They unpack or
/// generate their own kernels. Any other caller may be loading the user's, as Triton does.
pub fn unpacker(image: &Image) -> Option<String> {
    let is_wanted = monitor::get().settings.mode == Mode::Gpu && image.holder().is_none();
    is_wanted.then(calling_library)?
}

/// The library of NVIDIA's that made the call which this thread is in, if one did.
fn calling_library() -> Option<String> {
    let mut frames = [std::ptr::null_mut::<c_void>(); FRAMES];
    // SAFETY: there is room for that many.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), FRAMES as _) };
    let frames = frames.iter().take(usize::try_from(count).ok()?);
    let mut files = frames.map(|&frame| LoadedFile::at(frame as usize));
    let own = files.next()??.bias;
    let caller = files.find(|file| file.as_ref().is_none_or(|file| file.bias != own))??;
    is_nvidias(&caller).then(|| file_name(&caller))
}

fn file_name(file: &LoadedFile) -> String {
    let path = file.path();
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
