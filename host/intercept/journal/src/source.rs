//! Sources that a program compiles from strings. The Python side, in `sources.py`, writes them too.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

const PREFIX: &str = "nvrtc-";

/// Leaves a source in the shared folder, and gives its name there. `digest` is a hash of it.
pub fn keep_source(folder: &Path, digest: u64, text: &[u8]) -> String {
    let name = format!("{PREFIX}{:012x}", digest >> 16);
    // Either another process has kept it, or the report has line numbers without their text.
    let _ = File::create_new(folder.join(format!("{name}.source")))
        .and_then(|mut file| file.write_all(text));
    name
}

/// The source that was kept under `name`, which has no slash.
pub fn read_source(folder: &Path, name: &str) -> Option<String> {
    let path = (name.starts_with(PREFIX)).then(|| folder.join(format!("{name}.source")))?;
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
