//! Gives reports the sources of an example or of a launch file.

use std::path::PathBuf;

use grace_report::Sources;

use crate::target::Target;

impl Sources for Target {
    fn text(&self, file: &str) -> Option<String> {
        match self {
            Self::Example(..) if !self.is_ptx(file) => grace_examples::source(file).map(Into::into),
            _ => self.launch().source_text(file),
        }
    }

    fn is_ptx(&self, file: &str) -> bool {
        self.launch().is_ptx(file)
    }

    fn locate(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Example(..) => None,
            Self::File(_) if self.is_ptx(file) => self.subject(),
            Self::File(_) => self.launch().find_source(file)?.canonicalize().ok(),
        }
    }

    fn subject(&self) -> Option<PathBuf> {
        let path = &self.launch().path;
        Some(path.canonicalize().unwrap_or_else(|_| path.clone()))
    }
}

impl Target {
    /// Every file that the launch or its report is made from.
    pub fn inputs(&self) -> Vec<PathBuf> {
        let launch = self.launch();
        let sources = launch.module.files.values();
        let sources = sources.filter_map(|file| launch.find_source(file));
        launch.inputs.iter().cloned().chain(sources).collect()
    }
}
