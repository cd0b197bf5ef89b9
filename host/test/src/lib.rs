//! Checks a GPU kernel for data races inside an ordinary `#[test]`, with no GPU.
//!
//! ```no_run
//! use grace_test::Kernel;
//!
//! let data: Vec<u32> = (0..64).collect();
//! let run = Kernel::load("kernels", "reverse").block(64).buffer(&data).assert_clean();
//! assert_eq!(run.buffer::<u32>(0)[0], 63);
//! ```
//!
//! A test that fails shows the report, with the source lines and a verified fix.

mod kernel;

pub use grace_rs::{Backend, Check, CopyBack, Error, Options, Run, Verdict, report};
pub use kernel::{Dimensions, Kernel};
