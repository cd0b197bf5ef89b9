//! Finds the source files that a kernel's line information names.

use std::path::{Path, PathBuf};

use crate::{Launch, read_text};

impl Launch {
    /// Whether `file` is the PTX itself, which positions name when there is no line information.
    pub fn is_ptx(&self, file: &str) -> bool {
        self.path.to_string_lossy() == file
    }

    /// The text of a file that a position names.
    pub fn source_text(&self, file: &str) -> Option<String> {
        if self.is_ptx(file) {
            return Some(self.ptx.clone());
        }
        read_text(&self.find_source(file)?).ok()
    }

    /// Looks beside the PTX, beside the launch file and in the working directory. The PTX may have
    /// been built on another machine, so the file's bare name is tried after its whole path.
    pub fn find_source(&self, file: &str) -> Option<PathBuf> {
        let beside = [Some(&self.path), self.inputs.first()];
        let beside = beside
            .into_iter()
            .flatten()
            .filter_map(|path| path.parent());
        let bare_name = file.rsplit(['/', '\\']).next()?;
        let whole = beside
            .clone()
            .chain([Path::new("")])
            .map(|folder| folder.join(file));
        let bare = beside.map(|folder| folder.join(bare_name));
        whole.chain(bare).find(|path| path.is_file())
    }
}
