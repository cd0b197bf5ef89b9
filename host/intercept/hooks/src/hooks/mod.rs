//! Stands between the program and a driver.
//!
//! Images are passed on untouched, and remembered. At a kernel's first launch of some kind its PTX
//! is analysed. If sites are left to check, an instrumented *twin* is loaded as a module of its
//! own, and launched in the original's place with one more argument: the workspace of a *station*.
//! Threads of ours empty the stations' rings, so launches stay asynchronous. Whenever a twin
//! cannot run, the original does, and the journal says so.

mod context;
mod graph;
mod inbox;
mod launch;
mod lookup;
mod modules;
mod place;
mod registry;
mod station;
mod twin;
mod waits;

pub use context::finish;

use crate::abi::{Handle, PER_THREAD_STREAM};
use crate::monitor;

/// Whether the hooks should do more than pass calls on.
fn is_active() -> bool {
    !monitor::is_forked() && monitor::get().is_target()
}

/// A stream as given to a `_ptsz` function, in the terms of the plain one.
fn per_thread(stream: Handle) -> Handle {
    if stream == 0 {
        PER_THREAD_STREAM
    } else {
        stream
    }
}
