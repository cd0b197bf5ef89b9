//! One launch of one kernel, ready to run.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use grace_ptx::{Function, FunctionId, Module, Shape};

use crate::contents::Buffers;
use crate::request::{Located, Request};
use crate::source::{self, Source, has_extension, read_text};
use crate::{Architecture, Argument, Flags, argument, cluster, file, kernel, limits};

/// A kernel with its dimensions and arguments, checked against each other.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The PTX file, as messages should name it.
    pub path: PathBuf,
    /// The PTX text, as a driver can take it.
    pub ptx: String,
    /// The same, parsed, with the kernel's loads [trimmed](grace_trim) to the bytes that it uses.
    pub module: Module,
    /// The kernel.
    pub entry: FunctionId,
    /// The grid, the block and the dynamic shared memory.
    pub shape: Shape,
    /// One argument for each parameter of the kernel.
    pub arguments: Vec<Argument>,
    /// Allocations that a program had on the emulator, each with the address that it must keep, in
    /// ascending order. Arguments and other allocations may point into them.
    pub memory: std::sync::Arc<[(u64, Vec<u8>)]>,
    /// The files that it was read from; the one that the user named comes first.
    pub inputs: Vec<PathBuf>,
}

impl Launch {
    /// A launch of `kernel` in the PTX text `ptx`, which messages call `path`.
    pub fn new(
        path: impl Into<PathBuf>,
        ptx: &str,
        kernel: &str,
        shape: Shape,
        arguments: Vec<Argument>,
    ) -> Result<Self> {
        let source = Source::parse(path.into(), ptx)?;
        let entry = kernel::find(&source.module, &source.path, Some(kernel))?;
        declaration(&source, entry).check(|kernel| {
            limits::check_grid(shape.grid, kernel)?;
            limits::check_block(shape.block, kernel)?;
            limits::check_shared(shape.shared_bytes, &source.module, entry)?;
            argument::check_count(kernel, arguments.len())?;
            for (index, (argument, param)) in arguments.iter().zip(&kernel.params).enumerate() {
                if let Err(cause) = argument.check(param) {
                    bail!(argument::misfit(kernel, index, cause));
                }
            }
            Ok(())
        })?;
        Ok(Self::assemble(source, entry, shape, arguments, Vec::new()))
    }

    /// Reads a launch file.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::load(path, &Flags::default())
    }

    /// Reads a `.ptx` or `.cu` file that `flags` describe, or a launch file that they override.
    pub fn load(path: impl AsRef<Path>, flags: &Flags) -> Result<Self> {
        Self::read(path.as_ref(), None, flags)
    }

    /// Like [`Launch::load`], but a launch file with no `ptx` key takes its kernel from `ptx`.
    pub fn load_with_ptx(path: impl AsRef<Path>, ptx: &Path, flags: &Flags) -> Result<Self> {
        Self::read(path.as_ref(), Some(ptx), flags)
    }

    fn read(path: &Path, default_ptx: Option<&Path>, flags: &Flags) -> Result<Self> {
        let mut request = flags.request()?;
        let mut inputs = vec![path.to_owned()];
        if !has_extension(path, "ptx") && !has_extension(path, "cu") {
            request = request.or(read_launch_file(path)?);
            let default_ptx = default_ptx.map(|ptx| Located::new(ptx.to_owned(), path.display()));
            request.ptx = request.ptx.or(default_ptx);
            let Some(ptx) = &request.ptx else {
                let path = path.display();
                bail!("{path}: `ptx` is missing; name the kernel's file: ptx = \"kernel.ptx\"");
            };
            inputs.push(ptx.value.clone());
        }
        let mut source = read_source(path, &request, flags.card)?;
        let find = |name| kernel::find(&source.module, &source.path, name);
        let entry = match (&request.kernel, &request.ptx) {
            (Some(name), _) => name.check(|name| find(Some(name)))?,
            (None, Some(ptx)) => ptx.check(|_| find(None))?,
            (None, None) => find(None)?,
        };
        if let Some(extent) = &request.cluster {
            extent.check(|&extent| cluster::impose(&mut source, entry, extent))?;
        }
        let shape = shape(path, &request, &source, entry)?;
        let mut buffers = Buffers::new();
        let arguments = arguments(path, &request, source.module.function(entry), &mut buffers)?;
        inputs.extend(buffers.files);
        Ok(Self::assemble(source, entry, shape, arguments, inputs))
    }

    /// The kernel.
    pub fn kernel(&self) -> &Function {
        self.module.function(self.entry)
    }

    /// The architecture that the kernel was compiled for, such as `sm_90`.
    pub fn arch(&self) -> Option<String> {
        Some(format!("sm_{}", self.module.architecture()?))
    }

    fn assemble(
        mut source: Source,
        entry: FunctionId,
        shape: Shape,
        arguments: Vec<Argument>,
        inputs: Vec<PathBuf>,
    ) -> Self {
        grace_trim::trim(&mut source.module, entry);
        Self {
            path: source.path,
            ptx: source.text,
            module: source.module,
            entry,
            shape,
            arguments,
            memory: [].into(),
            inputs,
        }
    }
}

fn read_launch_file(path: &Path) -> Result<Request> {
    match file::parse(path, &read_text(path)?) {
        Err(cause) if !has_extension(path, "toml") => {
            bail!("{cause:#}\nexpected a launch file, a .ptx file or a .cu file")
        }
        request => request,
    }
}

/// Reads a `.ptx` file or compiles a `.cu` file. Returns the name that messages give the PTX, and
/// its text. `card` is as in [`Flags`].
pub fn read_kernels_for(path: impl AsRef<Path>, card: Option<u32>) -> Result<(PathBuf, String)> {
    let source = read_source(path.as_ref(), &Request::default(), card)?;
    Ok((source.path, source.text))
}

/// Reads or compiles the file that the request names, or else `target` itself.
fn read_source(target: &Path, request: &Request, card: Option<u32>) -> Result<Source> {
    let path = request.ptx.as_ref().map_or(target, |ptx| &ptx.value);
    let (name, text) = if has_extension(path, "cu") {
        let arch = match &request.arch {
            Some(arch) => Some(arch.check(|name| Architecture::named(name))?),
            None => Architecture::of_card(card),
        };
        (
            path.with_added_extension("ptx"),
            source::compile(path, arch),
        )
    } else if let Some(arch) = &request.arch {
        return Err(arch.error("`arch` is for compiling a .cu file, and this kernel is PTX"));
    } else {
        (path.to_owned(), read_text(path))
    };
    let text = match &request.ptx {
        Some(ptx) => ptx.check(|_| text)?,
        None => text?,
    };
    Source::parse(name, &text)
}

/// The kernel, at its line in the PTX. It is blamed for what no line of the user's can be.
fn declaration(source: &Source, entry: FunctionId) -> Located<&Function> {
    let kernel = source.module.function(entry);
    Located::new(kernel, format!("{}:{}", source.path.display(), kernel.line))
}

fn shape(target: &Path, request: &Request, source: &Source, entry: FunctionId) -> Result<Shape> {
    let Located {
        value: kernel,
        origin,
    } = declaration(source, entry);
    let required = limits::directive(kernel, "reqntid").map(|block| Located::new(block, &origin));
    let target = target.display();
    let Some(grid) = &request.grid else {
        bail!("{target}: the grid is missing; give it as `grid = [4, 1, 1]` or --grid 4");
    };
    let Some(block) = request.block.as_ref().or(required.as_ref()) else {
        bail!("{target}: the block is missing; give it as `block = [256, 1, 1]` or --block 256");
    };
    let none = Located::new(0, origin);
    let shared_bytes = request.shared_bytes.as_ref().unwrap_or(&none);
    grid.check(|&grid| limits::check_grid(grid, kernel))?;
    block.check(|&block| limits::check_block(block, kernel))?;
    shared_bytes.check(|&bytes| limits::check_shared(bytes, &source.module, entry))?;
    Ok(Shape {
        grid: grid.value,
        block: block.value,
        shared_bytes: shared_bytes.value,
    })
}

fn arguments(
    target: &Path,
    request: &Request,
    kernel: &Function,
    buffers: &mut Buffers,
) -> Result<Vec<Argument>> {
    let none = Located::new(Vec::new(), target.display());
    let specs = request.args.as_ref().unwrap_or(&none);
    specs.check(|specs| argument::check_count(kernel, specs.len()))?;
    let build = |(index, spec)| argument::build(spec, kernel, index, buffers);
    specs.value.iter().enumerate().map(build).collect()
}
