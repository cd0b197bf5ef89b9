//! Describes a launch, and checks it.

use std::path::{Path, PathBuf};

use bytemuck::NoUninit;
use grace_rs::{Argument, Backend, Check, Error, Launch, Options, Ptx, Run, Session, Shape};

/// The size of a grid or a block: `256`, `(16, 16)` or `(8, 8, 4)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions([u32; 3]);

impl From<u32> for Dimensions {
    fn from(x: u32) -> Self {
        Self([x, 1, 1])
    }
}

impl From<(u32, u32)> for Dimensions {
    fn from((x, y): (u32, u32)) -> Self {
        Self([x, y, 1])
    }
}

impl From<(u32, u32, u32)> for Dimensions {
    fn from((x, y, z): (u32, u32, u32)) -> Self {
        Self([x, y, z])
    }
}

#[derive(Clone, Debug)]
enum Code {
    Path(PathBuf),
    Text(String),
}

/// A launch of a kernel. The grid has one block unless [`Kernel::grid`] says otherwise.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `assert_clean` or `check` is called"]
pub struct Kernel {
    code: Code,
    name: String,
    grid: Dimensions,
    block: Option<Dimensions>,
    shared_bytes: u32,
    arguments: Vec<Argument>,
    backend: Backend,
    options: Options,
}

impl Kernel {
    /// The kernel `name` of a `.ptx` file, a `.cu` file, or the folder of a crate of Rust kernels.
    /// `cargo test` runs in the package's folder, so `path` is relative to that.
    pub fn load(path: impl AsRef<Path>, name: &str) -> Self {
        Self::new(Code::Path(path.as_ref().into()), name)
    }

    /// The kernel `name` of a PTX text, such as one from `include_str!`.
    pub fn from_ptx(ptx: &str, name: &str) -> Self {
        Self::new(Code::Text(ptx.into()), name)
    }

    fn new(code: Code, name: &str) -> Self {
        Self {
            code,
            name: name.into(),
            grid: 1.into(),
            block: None,
            shared_bytes: 0,
            arguments: Vec::new(),
            backend: Backend::Auto,
            options: Options::default(),
        }
    }

    /// Sets the blocks in the grid.
    pub fn grid(mut self, blocks: impl Into<Dimensions>) -> Self {
        self.grid = blocks.into();
        self
    }

    /// Sets the threads in a block. There is no default, since one thread would never race.
    pub fn block(mut self, threads: impl Into<Dimensions>) -> Self {
        self.block = Some(threads.into());
        self
    }

    /// Sets the dynamic shared memory of a block.
    pub fn shared_bytes(mut self, bytes: u32) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// Adds an argument: a pointer to a copy of `elements`. [`Run::buffer`] reads it back.
    pub fn buffer<T: NoUninit>(mut self, elements: &[T]) -> Self {
        self.arguments.push(Argument::buffer(elements));
        self
    }

    /// Adds an argument that is passed by value: a number, or a `#[repr(C)]` struct.
    pub fn value<T: NoUninit>(mut self, value: T) -> Self {
        self.arguments.push(Argument::value(value));
        self
    }

    /// Chooses what runs it. The default is the emulator or, with the feature `cust`, a GPU if
    /// there is one.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = backend;
        self
    }

    /// Chooses what to look for. The default is all that the backend can do. [`Kernel::options`]
    /// replaces this choice, so call that first.
    pub fn checks(mut self, checks: &[Check]) -> Self {
        self.options.checks = checks.into();
        self
    }

    /// Sets a time limit, the kinds of finding to allow, and so on.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Runs and checks the launch.
    ///
    /// # Panics
    /// With the report, unless the verdict is `clean` or `benign`; an incomplete check fails too.
    /// With the cause, if the kernel cannot be built or launched.
    #[track_caller]
    pub fn assert_clean(self) -> Run {
        match self.check() {
            Ok(run) if run.verdict().exit_code() == 0 => run,
            Ok(run) => panic!("\n{run}"),
            Err(error) => panic!("{error}"),
        }
    }

    /// Runs and checks the launch, whatever the verdict. An error means that it could not be run.
    pub fn check(self) -> Result<Run, Error> {
        let Some(block) = self.block else {
            let cause = format!(
                "the block of `{}` is missing; call `.block(256)`",
                self.name
            );
            return Err(Error::InvalidLaunch(cause));
        };
        let shape = Shape {
            grid: self.grid.0,
            block: block.0,
            shared_bytes: self.shared_bytes,
        };
        let ptx = match self.code {
            Code::Text(ptx) => Ptx::new(format!("{}.ptx", self.name), ptx),
            Code::Path(path) => Ptx::load(path, self.backend)?,
        };
        let launch = Launch::new(&ptx, &self.name, shape, self.arguments)?;
        let mut run = Session::open(self.backend)?.check(&launch, &self.options)?;
        run.suggest_fixes(Run::FIX_TIME);
        Ok(run)
    }
}
