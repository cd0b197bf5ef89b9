//! Asks the `ptxas` on the path how many registers kernels use on an H100, or on the newer card
//! that they are for.
//!
//! The emulator allocates no registers. With these counts, a stand-in for the card can refuse what
//! the card would, and hold no more blocks than it does.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use grace_ptx::Module;

/// The registers that a thread of each kernel uses, by the kernel's name.
pub type Registers = BTreeMap<String, u32>;

/// What that card compiles `module` for, as `ptxas -arch` takes it.
pub fn architecture(module: &Module) -> &str {
    let own = module.target.iter().find(|word| word.starts_with("sm_"));
    own.filter(|_| module.architecture() >= Some(90))
        .map_or("sm_90", String::as_str)
}

/// Assembles `ptx`, which is the text of `module`. If `ptxas` refuses, the error is what it said.
pub fn registers(ptx: &str, module: &Module) -> Result<Registers> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("in.ptx"), ptx)?;
    let output = Command::new("ptxas")
        .args(["-v", "-arch", architecture(module), "in.ptx", "-o", "out"])
        .current_dir(&folder)
        // The caller may be inside a checked program, of which `ptxas` is no part.
        .env_remove("LD_PRELOAD")
        .output()
        .context("ptxas cannot be run")?;
    let log = String::from_utf8_lossy(&output.stderr);
    let complaints: Vec<&str> = (log.lines())
        .filter(|line| line.starts_with("ptxas") && !line.starts_with("ptxas info"))
        .collect();
    ensure!(output.status.success(), "{}", complaints.join("\n"));
    let kernels = log.split("Compiling entry function '").skip(1);
    kernels
        .map(|text| usage(text).with_context(|| format!("ptxas gives no count in: {text}")))
        .collect()
}

/// Reads `NAME' for 'sm_90' ... Used N registers ...`.
fn usage(text: &str) -> Option<(String, u32)> {
    let (name, rest) = text.split_once('\'')?;
    let (count, _) = rest.split_once(": Used ")?.1.split_once(" registers")?;
    Some((name.into(), count.parse().ok()?))
}
