//! What came of a launch.

use std::fmt;
use std::time::Duration;

use anstream::adapter::strip_str;
use bytemuck::Pod;
use grace_engine::Checked;
use grace_report::{Report, Verdict};

use crate::{Launch, Options};

/// A launch that has been checked. It displays as the text report.
pub struct Run {
    launch: Launch,
    options: Options,
    checked: Checked,
}

impl Run {
    /// How long the command searches for fixes, unless it is told otherwise.
    pub const FIX_TIME: Duration = grace_fix::DEFAULT_TIME;

    pub(crate) fn new(launch: &Launch, options: &Options, checked: Checked) -> Self {
        Self {
            launch: launch.clone(),
            options: options.clone(),
            checked,
        }
    }

    /// Searches on the emulator, for about `time` at most, for barriers that cure each race. Each
    /// such finding then has its [`fix`](crate::report::Finding::fix).
    pub fn suggest_fixes(&mut self, time: Duration) {
        let (launch, report) = (&self.launch, &mut self.checked.report);
        grace_fix::suggest(&launch.0, &self.options, launch, time, report);
    }

    /// What an emulated kernel printed. A GPU prints to standard output itself.
    pub fn printed(&self) -> &[u8] {
        &self.checked.printed
    }

    /// The verdict, which holds for this launch and these inputs.
    pub fn verdict(&self) -> Verdict {
        self.checked.report.verdict()
    }

    /// The findings, and what was not checked.
    pub fn report(&self) -> &Report {
        &self.checked.report
    }

    /// What an argument holds after the launch. `index` counts all the arguments, from 0.
    ///
    /// # Panics
    /// If that argument is not a buffer of whole `T`s, or a GPU stopped the kernel.
    #[track_caller]
    pub fn buffer<T: Pod>(&self, index: usize) -> Vec<T> {
        let Some(Some(bytes)) = self.checked.buffers.get(index) else {
            panic!("argument {index} is not a buffer, or was not read back");
        };
        assert!(
            bytes.len().is_multiple_of(size_of::<T>()),
            "argument {index} has {} bytes, which is no whole number of {}",
            bytes.len(),
            std::any::type_name::<T>()
        );
        let elements = bytes.chunks_exact(size_of::<T>());
        elements.map(bytemuck::pod_read_unaligned).collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        strip_str(&self.checked.report.to_text(&self.launch)).fmt(f)
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
