//! Kernels that ran on a GPU with no PTX to check, and that leave the verdict as it is.

use serde::{Deserialize, Serialize};

use crate::{Report, plural};

/// One of them. Its launches are counted with all others, in [`Report::kernels`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WithoutPtx {
    /// The kernel's name, as mangled.
    pub ptx_kernel: String,
    /// The name of the installed library that ships it. With none it is the user's own, and has no
    /// shared memory.
    pub library: Option<String>,
}

impl Report {
    /// What the verdict line says of them.
    pub(crate) fn kernels_without_ptx(&self) -> Option<String> {
        let all = self.without_ptx.iter();
        let shipped = all.filter(|kernel| kernel.library.is_some()).count();
        let kinds = [
            (shipped, "of installed libraries"),
            (self.without_ptx.len() - shipped, "with no shared memory"),
        ];
        let kinds = kinds.into_iter().filter(|&(count, _)| count > 0);
        let parts =
            Vec::from_iter(kinds.map(|(n, what)| format!("{} {what}", plural(n, "kernel"))));
        (!parts.is_empty()).then(|| format!("no PTX to check in {}", parts.join(" and ")))
    }
}
