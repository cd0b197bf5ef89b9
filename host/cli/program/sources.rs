//! Finds the files that a program's report names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use grace_launch::read_text;
use grace_report::Sources;

pub struct ProgramSources {
    /// The program, or the file that it was built from.
    pub subject: PathBuf,
    /// The text of each module that has no line information.
    pub ptx: BTreeMap<String, String>,
    /// The text of each source that was a string in the program.
    pub strings: BTreeMap<String, String>,
}

impl Sources for ProgramSources {
    fn text(&self, file: &str) -> Option<String> {
        // In PTX, a compiler's working directory may come before the name of a string.
        let mut strings = self.strings.iter();
        let string = strings.find(|(name, _)| Path::new(file).ends_with(name));
        let kept = self.ptx.get(file).or(string.map(|(_, text)| text));
        (kept.cloned()).or_else(|| read_text(&self.locate(file)?).ok())
    }

    fn is_ptx(&self, file: &str) -> bool {
        self.ptx.contains_key(file)
    }

    /// The program may have been built elsewhere, so the file's bare name is tried too.
    fn locate(&self, file: &str) -> Option<PathBuf> {
        let (file, beside) = (Path::new(file), self.subject.parent()?);
        let places = [
            file.into(),
            beside.join(file),
            beside.join(file.file_name()?),
        ];
        places
            .into_iter()
            .find(|path| path.is_file())?
            .canonicalize()
            .ok()
    }

    fn remedy(&self) -> &'static str {
        "put it beside the program"
    }

    fn subject(&self) -> Option<PathBuf> {
        Some(
            self.subject
                .canonicalize()
                .unwrap_or_else(|_| self.subject.clone()),
        )
    }
}
