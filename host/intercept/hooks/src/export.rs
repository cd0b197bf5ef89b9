//! The boundary at which a program's calls enter.

use std::ffi::c_int;

use grace_cuda::{Status, StreamHandle};

use crate::monitor;

/// Defines and exports hooks, with their signatures from the list in `grace-cuda`.
///
/// In `names (pattern) => |forward| body`, the pattern takes the arguments apart as a tuple, and
/// `forward()` passes the call on to the driver as it came.
macro_rules! hooks {
    (@one $name:ident $pattern:tt $forward:tt [$body:expr] ($($argument:ident: $ty:ty),* $(,)?)) => {
        grace_cuda::export! { "hook", crate::export::enter;
            unsafe fn $name($($argument: $ty),*) {
                #[allow(unused_variables)]
                // SAFETY: these are the program's own arguments for this very function.
                let $forward = || unsafe { crate::real::DRIVER.$name($($argument),*) };
                let $pattern = ($($argument,)*);
                $body
            }
        }
    };
    (@row [$($name:ident)+] $pattern:tt $forward:tt $body:tt) => {$(
        grace_cuda::signature! { $name, hooks, @one $name $pattern $forward $body }
    )+};
    ($($($name:ident)|+ ($($pattern:tt)*) => |$forward:tt| $body:expr;)*) => {$(
        hooks! { @row [$($name)+] ($($pattern)*) $forward [$body] }
    )*};
}

/// Runs a call of the program's. A panic becomes an error, and makes the check incomplete.
pub fn enter(call: impl FnOnce() -> Status) -> c_int {
    grace_process::export::run(call, note_panic)
}

/// Says in the journal that our own code has panicked.
pub fn note_panic() {
    let reason = "grace-rs failed inside the program; this is a bug in grace-rs";
    monitor::get().gap("", reason);
}

/// Whether the hooks should do more than pass calls on.
pub fn is_active() -> bool {
    !monitor::is_forked() && monitor::get().is_target()
}

/// A stream as given to a `_ptsz` function, in the terms of the plain one.
pub fn per_thread(stream: StreamHandle) -> StreamHandle {
    match stream {
        StreamHandle::NULL => StreamHandle::PER_THREAD,
        stream => stream,
    }
}
