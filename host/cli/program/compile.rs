//! Builds a program from one file of CUDA C++.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use grace_launch::Architecture;
use tempfile::TempDir;

/// A program, which is deleted with this.
pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Built {
    /// Builds it for the GPU of architecture `card`, or with none for the emulator, which needs the
    /// shared runtime and only PTX. The user's `arch`, written `sm_90` or `90`, comes first.
    pub fn new(source: &Path, arch: Option<&str>, card: Option<u32>) -> Result<Self> {
        let arch = match arch {
            Some(name) => Some(Architecture::named(name).context("--arch")?),
            None => Architecture::of_card(card),
        };
        let (name, folder) = (source.display(), grace_launcher::private_folder()?);
        // An absolute path cannot pass for an option.
        let absolute = std::path::absolute(source)?;
        for path in [&source.canonicalize()?, &absolute] {
            // nvcc pastes both paths into shell commands, between double quotes.
            ensure!(
                !path.to_string_lossy().contains(['$', '`', '"', '\\']),
                "nvcc cannot safely be given {}, as the path holds one of $ ` \" \\; rename it",
                path.display()
            );
        }
        let path = folder.path().join("program");
        let mut nvcc = Command::new("nvcc");
        nvcc.args(["-lineinfo", "-x", "cu"])
            .arg(absolute)
            .arg("-o")
            .arg(&path);
        nvcc.args(arch.map(|arch| match card {
            Some(_) => arch.machine_code_option(),
            None => arch.ptx_option(),
        }));
        nvcc.args(card.is_none().then_some("--cudart=shared"));
        nvcc.args(
            grace_launch::read_text(source)?
                .contains("cuda.h")
                .then_some("-lcuda"),
        );
        match nvcc.stdin(Stdio::null()).output() {
            Ok(output) if output.status.success() => Ok(Self {
                path,
                _folder: folder,
            }),
            Ok(output) => bail!(
                "nvcc cannot compile {name}:\n{}",
                String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end()
            ),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                bail!("{name} needs nvcc, which is not on PATH; install the CUDA toolkit")
            }
            Err(error) => Err(error).context("cannot run nvcc"),
        }
    }
}
