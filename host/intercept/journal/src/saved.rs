//! The inputs of launches that raced, from which grace-rs verifies fixes.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

const DESCRIPTION: &str = "launch.json";
const MEMORY: &str = "memory.bin";

/// The folder in which the launches of one process are saved, each in a folder of its own.
pub fn saved_launches(folder: &Path, pid: u32) -> PathBuf {
    folder.join("launches").join(pid.to_string())
}

/// A launch on the emulator, as it was about to start. Its memory keeps its addresses, so
/// pointers need no translation.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SavedLaunch {
    /// What reports call its module.
    pub unit: String,
    /// The module's text.
    pub ptx: String,
    /// The kernel's name, as mangled.
    pub kernel: String,
    /// The blocks of the grid.
    pub grid: [u32; 3],
    /// The threads of a block.
    pub block: [u32; 3],
    /// The blocks of a cluster.
    pub cluster: [u32; 3],
    /// The dynamic shared memory.
    pub shared_bytes: u32,
    /// The bytes of each argument.
    pub arguments: Vec<Vec<u8>>,
    /// The name and the bytes of each of the module's variables that the kernel uses.
    pub variables: Vec<(String, Vec<u8>)>,
    /// The address and the bytes of each allocation that it can reach.
    #[serde(skip)]
    pub memory: Vec<(u64, Vec<u8>)>,
}

impl SavedLaunch {
    /// Writes it in a new folder.
    pub fn write(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let mut memory = File::create(folder.join(MEMORY))?;
        let mut extents = Vec::new();
        for (address, bytes) in &self.memory {
            memory.write_all(bytes)?;
            extents.push((address, bytes.len()));
        }
        let description = serde_json::to_vec(&(self, extents))?;
        Ok(fs::write(folder.join(DESCRIPTION), description)?)
    }

    /// Reads it back. One that was written only in part is an error.
    pub fn read(folder: &Path) -> Result<Self> {
        let (mut launch, extents): (Self, Vec<(u64, usize)>) =
            serde_json::from_slice(&fs::read(folder.join(DESCRIPTION))?)?;
        let mut memory = File::open(folder.join(MEMORY))?;
        for (address, size) in extents {
            let mut bytes = vec![0; size];
            memory.read_exact(&mut bytes)?;
            launch.memory.push((address, bytes));
        }
        Ok(launch)
    }
}
