//! What the stand-in asks of the library that it is linked into.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use grace_cuda::{Card, Error, Status};
use grace_emulate::{Hostile, Memory, Stop, TensorMap};

use crate::{Allocation, QueuedLaunch};

static EMBEDDER: OnceLock<&dyn Embedder> = OnceLock::new();

/// Runs a launch when its turn comes. It gives what the kernel printed, and why it ended early.
pub type Execution = Box<dyn FnOnce(&Memory) -> (Vec<u8>, Option<Stop>) + Send>;

/// The call that refused a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refuser {
    /// `cuLaunchKernel`, `cuLaunchKernelEx` or `cuLaunchCooperativeKernel`.
    LaunchCall,
    /// A function of graphs.
    Graph,
    /// The runtime, before it called the driver.
    Runtime,
}

/// Decides how kernels run, and hears of what goes wrong. By default they run unwatched, and only
/// the program's error codes tell of trouble. A method may call the driver's
/// functions, but an [`Execution`] may not.
pub trait Embedder: Sync {
    /// The card, or `None` if `cuInit` is to find none. `GRACE_CARD` may give it another size.
    fn card(&self) -> Option<Card> {
        Some(Card::EMULATED)
    }

    /// Whether callers are held to documented rules that ordinary programs may get away with
    /// breaking: that nearly every call needs a sound current context, that host memory must be
    /// allocated as mapped, and that a tensor map is aligned.
    fn is_strict(&self) -> bool {
        false
    }

    /// How the card is to be as unhelpful as hardware may be. This is asked once.
    fn hostile(&self) -> Option<Hostile> {
        None
    }

    /// Whether the card's memory follows undefined values. This is asked once.
    fn follows_undefined(&self) -> bool {
        false
    }

    /// Readies a launch that the card accepts, on the thread that made it. An error refuses it.
    fn prepare(&self, launch: &QueuedLaunch) -> Status<Execution> {
        launch.plain()
    }

    /// Runs a launch that a kernel has made, now. Like an [`Execution`], it may not call the driver.
    fn run_child(&self, launch: &QueuedLaunch, memory: &Memory) -> Status<(Vec<u8>, Option<Stop>)> {
        Ok(launch.plain()?(memory))
    }

    /// Makes a call of the program's that launches kernels.
    fn launching(&self, call: &mut dyn FnMut() -> Status) -> Status {
        call()
    }

    /// The address under which the stand-in's own function of this name is exported, for
    /// `cuGetProcAddress` to give out.
    fn driver_function(&self, name: &CStr) -> Option<usize> {
        crate::driver::lookup::public_function(name)
    }

    /// Who is told what CUDA orders each piece of work after. The answer must never change.
    fn order_watcher(&self) -> Option<&'static dyn crate::order::OrderWatcher> {
        None
    }

    /// The program is loading a module or a library.
    fn loading(&self) {}

    /// This thread has made an allocation. If that is for a managed variable, a second call names it.
    fn allocated(&self, _allocation: Allocation, _variable: Option<&str>) {}

    /// An allocation is about to be freed. No work that uses it is left.
    fn freed(&self, _allocation: Allocation) {}

    /// A tensor map was encoded as these bytes.
    fn tensor_map_encoded(&self, _map: &TensorMap, _bytes: &[u8; 128]) {}

    /// The program needs what the stand-in lacks. `kernel` is empty if it concerns no one kernel.
    fn not_covered(&self, _kernel: &str, _reason: &str) {}

    /// NVIDIA's own runtime, which cannot run on the stand-in, tries to. It holds `address`.
    fn nvidias_runtime_starts(&self, _address: usize) {}

    /// A real card would run other code for this kernel than the PTX that the stand-in runs.
    fn runs_other_code(&self, _kernel: &str, _reason: &str) {}

    /// For the first time, a library such as cuBLAS has work, for which a card would run kernels.
    fn library_works(&self) {}

    /// `ptxas` rejected a module.
    fn not_compiled(&self, _reason: &str) {}

    /// A launch did not run. `kernel` is `None` if it is not known, or if the launch was a graph's.
    fn refused(&self, _kernel: Option<&str>, _error: Error, _by: Refuser) {}

    /// The stand-in, or an [`Execution`], panicked.
    fn panicked(&self) {}
}

/// Sets the embedder. It must be called before the program's first call, and only the first counts.
pub fn embed(embedder: &'static dyn Embedder) {
    EMBEDDER.get_or_init(|| embedder);
}

pub(crate) fn embedder() -> &'static dyn Embedder {
    struct Plain;
    impl Embedder for Plain {}
    EMBEDDER.get().copied().unwrap_or(&Plain)
}

pub(crate) fn note_panic() {
    embedder().panicked();
}

/// Runs a call of the program's. A panic becomes an error.
pub(crate) fn enter(call: impl FnOnce() -> Status) -> c_int {
    grace_process::export::run(call, note_panic)
}
