//! A GPU that the emulator plays, which refuses what a driver would.
//!
//! A [`Gpu`] is an ordinary value, so a process can have several. It has two faces: the simulated
//! `Device` of `grace-gpu`, for launch files, and the C functions of `grace-stand-in-api`, for
//! programs. A rule that holds for both belongs here.
#![forbid(unsafe_code)]

mod gpu;
mod kernel;

use grace_cuda::Error;

pub use gpu::{Gpu, RunLimits};
pub use kernel::{AcceptedLaunch, CompiledKernel};

/// Why the card does not do something.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{reason}")]
pub struct Refusal {
    /// What a driver returns.
    pub error: Error,
    /// The same for a user.
    pub reason: String,
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        refusal.error
    }
}

/// Returns a [`Refusal`] with this error and this reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $error:ident, $($reason:tt)*) => {
        if !$condition {
            let (error, reason) = (grace_cuda::Error::$error, format!($($reason)*));
            return Err($crate::Refusal { error, reason });
        }
    };
}
use require;
