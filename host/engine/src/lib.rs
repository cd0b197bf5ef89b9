//! Checks a kernel launch for shared-memory data races.
//!
//! A [`Session`] takes a launch through the stages: it surveys and analyses the kernel, runs it on
//! a GPU or on the emulator, gives the accesses to the checker, and returns a report.

mod analysis;
mod announcer;
mod arguments;
mod clusters;
mod cpu;
mod deadline;
mod decoder;
mod device;
mod drain;
mod evidence;
mod findings;
mod fit;
mod options;
mod places;
mod receiver;
mod rewriting;
mod ring;
mod schedules;
mod session;
mod trace;
mod watch;

pub use analysis::{Analysis, SiteSummary, analyze};
pub use arguments::bind_emulated;
pub use grace_analyze::Treatment;
pub use grace_emulate::Monitor;
pub use grace_instrument::Limits;
pub use options::{Backend, CopyBack, Options};
pub use rewriting::instrument;
pub use session::{Checked, Costs, Measured, Plain, Session};

/// The stages one by one, for a caller that has its own memory and launches.
pub mod parts {
    pub use crate::analysis::Subject;
    pub use crate::cpu::{Emulation, Run};
    pub use crate::decoder::{Decoder, Reader};
    pub use crate::evidence::{Evidence, Interruption, Stall, Stalled, Stray};
    pub use crate::findings::report;
    pub use crate::fit::Fit;
    pub use crate::receiver::Receiver;
    pub use crate::schedules::Trials;
    pub use crate::trace::TensorMaps;
    pub use grace_analyze::{Kernel, Plan, Proofs};
    pub use grace_check::Known;
    pub use grace_instrument::{Config, Geometry, Instrumented, Machine, Usage};
}
