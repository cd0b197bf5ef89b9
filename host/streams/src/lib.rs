//! Finds races between whole pieces of work, such as launches, copies and fills.
//!
//! The work runs one piece at a time. Each piece gets an [`Epoch`] from the [`Timeline`], and has a
//! [`Clock`] of all that must have ended before it starts. The [`History`] holds the bytes that
//! earlier pieces touched, and tells which of them conflict with a new one's [`ByteSet`]s.
//!
//! Guarantee: for every two accesses that overlap, that are not ordered, of which one writes and
//! which are not both atomic, a conflict between their two sites is reported, and no other is. The
//! crate knows nothing of CUDA, whose rules make the clocks.

mod bytes;
mod clock;
mod history;
#[cfg(test)]
mod tests;

pub use bytes::{ByteSet, ByteSetBuilder, CHUNK, Mask};
pub use clock::{Clock, Epoch, Timeline};
pub use history::{Conflict, History, Touch};
