//! A PTX emulator.
//!
//! [`Program::decode`] turns a kernel into closures, once. [`run`] executes them a warp at a time,
//! over rows of 32 lanes, with blocks in parallel. Every access is checked, so no pointer of a
//! kernel's can reach the host's memory. The crate knows nothing of races: an [`Observer`] can
//! watch memory and barriers, and draw its own conclusions.

mod config;
mod decode;
mod execute;
mod float;
mod im2col;
mod lanes;
mod memory;
mod objects;
mod observe;
mod observe_global;
mod program;
mod random;
mod regions;
mod registers;
mod schedule;
mod scratch;
mod space;
mod step;
mod stop;
mod tensor_map;
pub mod tensor_memory;
mod texture;
mod tile;
mod undefined;
mod wgmma;

pub use config::{Config, Hostile, Monitor};
pub use decode::{DecodeError, Variables};
pub use execute::device_runtime::{CallFailure, Caller, DeviceFunction, DeviceRuntime};
pub use execute::{Outcome, run};
pub use memory::{HostWords, Memory, MemoryError};
pub use objects::{Object, ObjectKind};
pub use observe::{Observer, SharedAccess, Watch};
pub use observe_global::{Effect, GlobalAccess, GlobalRange, GridEvent, Moments, Order, Shown};
pub use program::{Choices, Program};
pub use regions::{GlobalVariable, Region, region_of};
pub use schedule::Schedule;
pub use space::function_index;
pub use stop::{Fault, FaultKind, Hang, Stop, Stuck};
pub use tensor_map::{Element, Swizzle, TensorMap, TensorMapError, swizzle};
pub use texture::{AddressMode, Encoding, Filter, Layering, Level, Sampler, TexelFormat, Texture};
pub use undefined::{Sink, UndefinedSource, UndefinedUse, Visit};
pub use wgmma::{Factor, SharedFactor};
