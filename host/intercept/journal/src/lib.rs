//! What grace-rs and the processes of a checked program tell each other.
//!
//! They share a private folder. grace-rs puts the libraries and the [`Settings`] in it. Each process
//! keeps a [`Journal`] there, which is open from before its first launch until its last is checked.
//! So whatever stops a process, or keeps it from writing, leaves a sign.

mod counts;
mod ctest;
mod filter;
mod journal;
mod saved;
mod scope;
mod settings;
mod source;

pub use ctest::CtestChild;
pub use filter::{Filter, Pattern};
pub use journal::{Entry, Journal, read_all, read_ptx};
pub use saved::{SavedLaunch, saved_launches};
pub use scope::{SCOPES_VARIABLE, scope_folders};
pub use settings::{Invocation, Mode, Settings};
pub use source::{keep_source, read_source};

/// The file that holds the hooks and the stand-ins.
pub const LIBRARY: &str = "libgrace.so";
/// The driver that the hooks call: a link to NVIDIA's, or the stand-in.
pub const DRIVER: &str = "libgrace-driver.so";
/// The name by which programs ask for the driver.
pub const CUDA: &str = "libcuda.so.1";
/// The folder that goes first on `PYTHONPATH`.
pub const PYTHON: &str = "python";

/// The file, in the folder of the journals, that holds the id of the program's first process.
pub const FIRST_PROCESS: &str = "first-process";
