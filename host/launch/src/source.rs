//! Gets a kernel's PTX, from a file or from nvcc.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use grace_ptx::Module;

use crate::Architecture;

/// The largest text file that is read.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// The causes that a caller can tell apart, by downcasting an error.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    /// nvcc is missing, or refused the file.
    #[error("{0}")]
    Compile(String),
    /// The text is not PTX.
    #[error("{}:{line}: {cause}", path.display())]
    Parse {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: u32,
        /// What is wrong there.
        cause: String,
    },
}

/// A parsed module, with its text and the name that messages give it.
pub struct Source {
    pub path: PathBuf,
    pub text: String,
    pub module: Module,
}

impl Source {
    pub fn parse(path: PathBuf, text: &str) -> Result<Self> {
        ensure!(
            !text.starts_with("\x7fELF"),
            "{} is machine code, not PTX; `cuobjdump -ptx` extracts any PTX that it holds",
            path.display()
        );
        // NVRTC ends its PTX with a NUL, and people save that too.
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(|c: char| c == '\0' || c.is_whitespace())
            .replace("\r\n", "\n")
            .replace('\r', "\n")
            + "\n";
        let mut module = grace_ptx::parse(&text).map_err(|error| SourceError::Parse {
            path: path.clone(),
            line: error.line,
            cause: error.message,
        })?;
        grace_trim::spell_out_printed_strings(&mut module);
        Ok(Self { path, text, module })
    }
}

/// Reads a text file as UTF-8, or as its byte-order mark says.
pub fn read_text(path: &Path) -> Result<String> {
    let failure = || format!("cannot read {}", path.display());
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes))
        .with_context(failure)?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        "{}: it is larger than {} MiB",
        failure(),
        MAX_TEXT_BYTES >> 20
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

pub fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension()
        .is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

/// Compiles CUDA C++ to PTX with line information.
pub fn compile(path: &Path, arch: Option<Architecture>) -> Result<String> {
    let folder = tempfile::tempdir().context("cannot make a folder for nvcc's output")?;
    let ptx = folder.path().join("kernel.ptx");
    let options = ["-ptx".into()]
        .into_iter()
        .chain(arch.map(|arch| arch.ptx_option()));
    let otherwise = ", or give the output of `nvcc -ptx -lineinfo`";
    nvcc(path, options, &ptx, otherwise)?;
    read_text(&ptx)
}

/// Compiles the CUDA C++ at `path` to `output`, with line information. If there is no nvcc,
/// `otherwise` follows the advice to install it.
pub fn nvcc(
    path: &Path,
    options: impl IntoIterator<Item = String>,
    output: &Path,
    otherwise: &str,
) -> Result<()> {
    let name = path.display();
    let real = path
        .canonicalize()
        .with_context(|| format!("cannot read {name}"))?;
    // An absolute path cannot pass for an option.
    let absolute = std::path::absolute(path)?;
    // nvcc pastes both paths into shell commands, between double quotes.
    let is_special = |c| matches!(c, '$' | '`' | '"') || (cfg!(unix) && c == '\\');
    for path in [&real, &absolute] {
        ensure!(
            !path.to_string_lossy().contains(is_special),
            "nvcc cannot safely be given {}, as the path holds one of $ ` \" \\; rename it",
            path.display()
        );
    }
    let output = Command::new("nvcc")
        .args(["-lineinfo", "-x", "cu"])
        .arg(absolute)
        .arg("-o")
        .arg(output)
        .args(options)
        .stdin(Stdio::null())
        .output();
    let cause = match output {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => format!(
            "nvcc cannot compile {name}:\n{}",
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim_end()
        ),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            format!("{name} needs nvcc, which is not on PATH; install the CUDA toolkit{otherwise}")
        }
        Err(error) => format!("cannot run nvcc: {error}"),
    };
    bail!(SourceError::Compile(cause))
}
