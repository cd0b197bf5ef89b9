//! The quick way to close epochs, for a kernel whose threads all pass the same barriers.
//!
//! When all threads close an epoch at one instruction, the probes that can have run in it are known
//! from the control flow alone. Each barrier then gets only the code that those probes need.
//!
//! `divergence` proves the barriers uniform, `epochs` plans each barrier, and `code` writes it.

mod code;
mod divergence;
mod epochs;

pub(crate) use code::Keeper;
pub(crate) use divergence::Divergence;
pub(crate) use epochs::{Epochs, Keeping};
