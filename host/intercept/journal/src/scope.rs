//! Parts of a run that are judged on their own: a test under pytest, or a `with check():` block.
//!
//! A scope is a folder inside the shared one. What a process finds while it is in the scope goes
//! to a journal there, as well as to its main one.

use std::path::{Path, PathBuf};

/// The variable in which a new process is told its scopes, with commas between their names.
pub const SCOPES_VARIABLE: &str = "GRACE_SCOPES";

/// The folders of the scopes in `list`. A name has only letters, digits and hyphens.
pub fn scope_folders(folder: &Path, list: &str) -> Vec<PathBuf> {
    let is_name = |name: &&str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
    };
    let names = list.split(',').filter(is_name);
    names.map(|name| folder.join("scopes").join(name)).collect()
}
