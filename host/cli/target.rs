//! Turns a command's TARGET into a launch.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use grace_examples::{Case, Example, Size};
use grace_launch::{Flags, Launch};

const EXAMPLES_PTX: &str = grace_rs::EXAMPLES_PTX;

/// What a TARGET can be, for `--help`.
pub const HELP: &str =
    "A launch file, a .ptx or .cu file, a Rust kernel crate, or the name of a built-in example";

/// A kernel that is ready to launch.
pub enum Target {
    /// A built-in example, which has a CPU reference.
    Example(Example, Case),
    /// The user's own.
    File(Launch),
}

impl Target {
    /// Resolves an example's name, a file, a kernel crate, or a folder that holds a `launch.toml`.
    pub fn resolve(target: &Path, flags: &Flags, size: Size) -> Result<Self> {
        if let Some(example) = target.to_str().and_then(grace_examples::find) {
            refuse_flags(flags)?;
            return Self::example(example, size);
        }
        let is_bare_word = target.extension().is_none() && target.components().count() <= 1;
        if is_bare_word && !target.exists() {
            let names: Vec<_> = grace_examples::all().map(|e| e.name()).collect();
            bail!(
                "`{}` is neither a file nor an example; the examples are {}",
                target.display(),
                names.join(", ")
            );
        }
        let launch = if let Some(folder) = crate::kernel_crate::folder(target) {
            crate::kernel_crate::launch(folder, flags)
        } else if target.is_dir() {
            Launch::load(target.join("launch.toml"), flags)
        } else {
            Launch::load(target, flags)
        };
        launch.map(Self::File)
    }

    /// Makes an example's inputs.
    pub fn example(example: Example, size: Size) -> Result<Self> {
        Ok(Self::Example(example, example.prepare(EXAMPLES_PTX, size)?))
    }

    /// The kernel with its dimensions and arguments.
    pub fn launch(&self) -> &Launch {
        match self {
            Self::Example(_, case) => &case.launch,
            Self::File(launch) => launch,
        }
    }

    /// For an example, compares the buffers that a run left with the CPU reference.
    pub fn verify(&self, buffers: &[Option<Vec<u8>>]) -> Option<Result<()>> {
        match self {
            Self::Example(_, case) => Some(case.verify(buffers)),
            Self::File(_) => None,
        }
    }
}

/// An example's CPU reference holds only for its own launch.
pub fn refuse_flags(flags: &Flags) -> Result<()> {
    let none = Flags {
        card: flags.card,
        ..Flags::default()
    };
    ensure!(
        *flags == none,
        "an example brings its own launch; \
         --kernel, --grid, --block, --cluster, --shared-bytes, --arg and --arch are for files"
    );
    Ok(())
}
