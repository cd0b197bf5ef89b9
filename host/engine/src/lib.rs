//! Checks a kernel launch for data races.
//!
//! Launch files, the library and programs all take one pipeline, and differ only by a [`Policy`]:
//!
//! 1. A [`KernelCache`] holds a kernel of a parsed module. Given a shape and the arguments' values,
//!    it finds or makes a [`Subject`]: the analysis of that class of launches.
//! 2. An [`Emulation`] runs the original kernel and watches it. Or else [`Subject::compile`] loads
//!    an instrumented kernel on a device, where it logs into [`LogBuffers`] that are drained
//!    meanwhile.
//! 3. [`Subject::report`] turns the [`Evidence`] into findings.
//!
//! A [`Session`] does all that for a launch that it makes and waits for. The hooks in a program make
//! their own launches, and leave the buffers to a [`BackgroundDrain`].

mod analysis;
mod announcer;
mod arguments;
mod background;
mod buffers;
mod cache;
mod children;
mod clusters;
mod code;
mod compile;
mod cpu;
mod deadline;
mod decoder;
mod device;
mod drain;
mod evidence;
mod findings;
mod fit;
mod footprint;
mod global;
mod histories;
mod names;
mod options;
mod pipeline;
mod places;
mod policy;
mod queries;
mod recent;
mod ring;
mod schedules;
mod session;
mod subject;
mod trace;
mod variables;
mod watch;

pub use analysis::{Analysis, SiteSummary, analyze};
pub use arguments::bind_emulated;
pub use background::{BackgroundDrain, Spawn};
pub use buffers::LogBuffers;
pub use cache::{KernelCache, Prepared};
pub use code::KernelCode;
pub use compile::{InstrumentedKernel, Original, instrument};
pub use cpu::Emulation;
pub use evidence::{Evidence, Interruption};
pub use footprint::{Footprint, FootprintPart, GlobalSite, GlobalSites, Phase, Recording};
pub use grace_analyze::Treatment;
pub use grace_emulate::Monitor;
pub use grace_instrument::Limits;
pub use names::{Allocated, BufferNames};
pub use options::{Backend, CopyBack, Options};
pub use pipeline::DeviceMemory;
pub use policy::Policy;
pub use queries::{AllocationOf, Arguments};
pub use recent::Recent;
pub use schedules::Trials;
pub use session::{Checked, Costs, Measured, Plain, Session};
pub use subject::Subject;
pub use trace::{BoxShape, TensorMaps};
pub use variables::Locate;
