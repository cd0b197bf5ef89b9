//! Finds data races in GPU kernels.
//!
//! A [`Launch`] is a kernel with its dimensions and arguments. A [`Session`] runs it, on a GPU or on
//! the emulator, and gives a [`Run`]: the verdict, the findings and what the buffers then hold.
//!
//! ```
//! use grace_rs::{Argument, Backend, Launch, Options, Ptx, Session, Shape, Verdict};
//!
//! // Every thread stores its own index in one word of shared memory.
//! let ptx = Ptx::new("last.ptx", "
//!     .version 8.0
//!     .target sm_80
//!     .address_size 64
//!     .shared .u32 last;
//!     .entry store(.param .u32 offset) {
//!         .reg .u32 index;
//!         mov.u32 index, %tid.x;
//!         st.shared.u32 [last], index;
//!     }");
//! let shape = Shape { grid: [1, 1, 1], block: [64, 1, 1], shared_bytes: 0 };
//! let launch = Launch::new(&ptx, "store", shape, vec![Argument::value(0_u32)])?;
//! let run = Session::open(Backend::Cpu)?.check(&launch, &Options::default())?;
//! assert_eq!(run.verdict(), Verdict::Race);
//! println!("{run}");
//! # Ok::<(), grace_rs::Error>(())
//! ```
//!
//! | Feature | Adds | Default |
//! |---|---|---|
//! | `cli` | The `grace-rs` command | Yes |
//! | `cust` | [`Backend::Gpu`]. The crate `cust` needs the CUDA toolkit to build. | Yes |
//!
//! So depend on this crate with `default-features = false`, unless you need a GPU.

mod api {
    pub mod error;
    pub mod launch;
    pub mod run;
    pub mod session;
}

pub use api::error::Error;
pub use api::launch::{Argument, Launch, Ptx};
pub use api::run::Run;
pub use api::session::Session;
pub use grace_engine::{Backend, CopyBack, Limits, Monitor, Options};
pub use grace_ptx::Shape;
pub use grace_report::{self as report, Check, Verdict};

/// The PTX of the built-in examples, for the command and the tests.
#[doc(hidden)]
pub const EXAMPLES_PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/examples.ptx"));
