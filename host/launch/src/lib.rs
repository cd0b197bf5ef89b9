//! Launch files and kernel arguments.
//!
//! A launch file and the command line's flags each become a `Request`, in which every value knows
//! where it was written. The request is then checked against the kernel and becomes a [`Launch`].
//! Every error reads `FILE:LINE: cause`, or `--flag value: cause`.

mod architecture;
mod argument;
mod cluster;
mod contents;
mod element;
mod file;
mod flags;
mod kernel;
mod launch;
mod limits;
mod npy;
mod request;
mod source;
mod source_files;
mod tensor;

pub use architecture::Architecture;
pub use argument::Argument;
pub use flags::Flags;
pub use launch::{Launch, read_kernels_for};
pub use source::{SourceError, nvcc, read_text};
pub use tensor::{TENSOR_MAP_BYTES, Tensor};

#[cfg(test)]
mod tests;
