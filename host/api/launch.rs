//! What is to be checked.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::NoUninit;
use grace_launch::Flags;
use grace_report::Sources;

use crate::{Backend, Error, Shape};

/// The text of a PTX module, with the name that reports give it.
#[derive(Clone, Debug)]
pub struct Ptx {
    path: PathBuf,
    text: String,
}

impl Ptx {
    /// PTX that is in memory. Source files are looked for beside `path`, which need not exist.
    pub fn new(path: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            text: text.into(),
        }
    }

    /// Reads a `.ptx` file, or compiles a `.cu` file or the folder of a crate of Rust kernels.
    /// A `.cu` file is compiled for the card that `backend` would run it on.
    pub fn load(path: impl AsRef<Path>, backend: Backend) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.is_dir() {
            let compiled = grace_kernel_crate::compile(path, None)
                .map_err(|error| Error::Compile(format!("{error:#}")))?;
            return Ok(Self::new(compiled.path, compiled.ptx));
        }
        let read = grace_launch::read_kernels_for(path, backend.card());
        let (path, text) = read.map_err(Error::of_input)?;
        Ok(Self { path, text })
    }
}

/// The value of one kernel parameter.
#[derive(Clone, Debug)]
pub struct Argument(grace_launch::Argument);

impl Argument {
    /// A number or a `#[repr(C)]` struct that is passed by value.
    pub fn value<T: NoUninit>(value: T) -> Self {
        Self(grace_launch::Argument::value(value))
    }

    /// A pointer to a copy of `elements`. [`Run::buffer`](crate::Run::buffer) reads it back.
    pub fn buffer<T: NoUninit>(elements: &[T]) -> Self {
        Self(grace_launch::Argument::buffer(elements))
    }
}

/// A kernel with dimensions and arguments that fit it. Cloning it copies nothing.
///
/// It is also where a [`Report`](crate::report::Report) gets its source lines, as in
/// `run.report().to_html(&launch)`.
#[derive(Clone, Debug)]
pub struct Launch(pub(crate) Arc<grace_launch::Launch>);

impl Launch {
    /// A launch of the kernel that `ptx` calls `kernel`, or whose source does.
    pub fn new(
        ptx: &Ptx,
        kernel: &str,
        shape: Shape,
        arguments: Vec<Argument>,
    ) -> Result<Self, Error> {
        let arguments = arguments.into_iter().map(|argument| argument.0).collect();
        let launch = grace_launch::Launch::new(&ptx.path, &ptx.text, kernel, shape, arguments);
        Ok(Self(launch.map_err(Error::of_input)?.into()))
    }

    /// Reads a launch file. If that names a `.cu` file, it is compiled as by [`Ptx::load`].
    pub fn from_file(path: impl AsRef<Path>, backend: Backend) -> Result<Self, Error> {
        let flags = Flags {
            card: backend.card(),
            ..Flags::default()
        };
        let launch = grace_launch::Launch::load(path, &flags);
        Ok(Self(launch.map_err(Error::of_input)?.into()))
    }
}

impl Sources for Launch {
    fn text(&self, file: &str) -> Option<String> {
        self.0.source_text(file)
    }

    fn is_ptx(&self, file: &str) -> bool {
        self.0.is_ptx(file)
    }

    fn locate(&self, file: &str) -> Option<PathBuf> {
        self.0.find_source(file)?.canonicalize().ok()
    }
}
