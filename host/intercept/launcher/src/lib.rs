//! Runs a program with the libraries that check its kernels, and gathers one report.
//!
//! ```text
//! gpu       program ─ libcuda.so.1: hooks ─ libgrace-driver.so: NVIDIA's driver
//! gpu-sim   program ─ libcudart: stand-in ─ libcuda.so.1: hooks ─ libgrace-driver.so: stand-in
//! cpu       program ─ libcudart: stand-in ─ libcuda.so.1: stand-in, which watches the kernels
//! ```
//!
//! The code is in one of two [`Libraries`]. The files with those names are facades, written here for
//! each run, whose functions jump into it.
#![cfg(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))]

mod child;
mod descendants;
mod elf;
mod facades;
mod folder;
mod gather;
pub mod libraries;
mod origin;
mod python;
mod scopes;
mod strings;

use std::collections::BTreeMap;
use std::fs::File;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result};
use grace_journal::{Mode, Settings};
use grace_report::Report;

pub use crate::child::release_ctrl_c;
use crate::descendants::Descendants;
pub use crate::facades::write as write_libraries;
pub use crate::folder::private_folder;
pub use crate::scopes::{report_on_scopes, report_so_far};
pub use crate::strings::gather as gather_strings;

/// How a checked program went.
pub struct Outcome {
    /// How its first process ended.
    pub status: ExitStatus,
    /// What all its processes found. The backend is not filled in.
    pub report: Report,
    /// The text of each module that the report names for lack of source lines.
    pub ptx: BTreeMap<String, String>,
    /// The shared folder, with the launches that were saved for fixes. Dropping it removes it.
    pub folder: tempfile::TempDir,
    /// The text of each source that the report names, and that was a string in the program.
    pub strings: BTreeMap<String, String>,
}

/// The shared libraries that a program may be given. It loads only one.
#[derive(Clone, Copy)]
pub struct Libraries<'a> {
    /// That of `grace-hooks`, for a real GPU.
    pub hooks: &'a [u8],
    /// That of `grace-emulated`, which has the stand-in too, for `cpu` and `gpu-sim`.
    pub emulated: &'a [u8],
    /// More files for Python's path: the name and the text of each.
    pub python: &'a [(&'a str, &'a str)],
}

/// Runs `command` to its end.
///
/// This process must have no other child that it means to wait for.
pub fn run(libraries: Libraries<'_>, settings: &Settings, mut command: Command) -> Result<Outcome> {
    let library = match settings.mode {
        Mode::Gpu => libraries.hooks,
        Mode::Cpu | Mode::GpuSim => libraries.emulated,
    };
    let mut folder = private_folder()?;
    let path = &folder.path().to_owned();
    let failed = || format!("cannot unpack the libraries into {}", path.display());
    settings.save(path).with_context(failed)?;
    let preloads = facades::write(path, library, settings.mode).with_context(failed)?;
    python::write_files(path, libraries.python).with_context(failed)?;
    folder::put_first(&mut command, path, &preloads);
    let id_file = File::create_new(path.join(grace_journal::FIRST_PROCESS)).with_context(failed)?;
    let descendants = Descendants::adopt().context("cannot follow the program's processes")?;
    let status = child::run(command, id_file, &descendants)?;
    let has_survivors = !descendants.have_ended();
    // They still load libraries from it, so its name must not become free for another user to take.
    folder.disable_cleanup(has_survivors);
    let is_cut_short = has_survivors && settings.only_child_of.is_none();
    let mut report = gather::report(path, settings, status, is_cut_short);
    Ok(Outcome {
        status,
        strings: strings::gather(path, &mut report),
        report,
        // A report that lacks a listing is better than none.
        ptx: BTreeMap::from_iter(grace_journal::read_ptx(path).unwrap_or_default()),
        folder,
    })
}
