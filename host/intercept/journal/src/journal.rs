//! What one process has found so far.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use grace_report::Report;
use serde::{Deserialize, Serialize};

use crate::counts::{self, Counts};

const EXTENSION: &str = "journal";
const COUNTS_EXTENSION: &str = "counts";

/// The state of one process.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// The name of its program.
    pub program: String,
    /// Its id.
    pub pid: u32,
    /// Its place under ctest, once it has found something.
    pub ctest: Option<crate::CtestChild>,
    /// Whether every launch that it made has been accounted for.
    pub is_closed: bool,
    /// How many launches the filter left out.
    pub left_out: u64,
    /// What it has found.
    pub report: Report,
}

/// One process's file. No descriptor is held, since a program may close those that it does not know.
pub struct Journal {
    path: PathBuf,
    /// It is made when a kernel is first launched again.
    counts: Option<io::Result<Counts>>,
}

impl Journal {
    /// Makes an empty file, which reads as an entry that was lost.
    pub fn create(folder: &Path) -> io::Result<Self> {
        let mut attempt = 0;
        loop {
            let path = folder.join(format!("{:010}-{attempt}.{EXTENSION}", std::process::id()));
            match File::create_new(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => attempt += 1,
                result => return result.map(|_| Self { path, counts: None }),
            }
        }
    }

    /// Replaces the entry, wholly or not at all.
    pub fn write(&self, entry: &Entry) -> io::Result<()> {
        self.replace(&self.path, |out| Ok(serde_json::to_writer(out, entry)?))
    }

    /// Raises the count of the kernel at this index of the entry's report, at almost no cost.
    pub fn count(&mut self, kernel: usize, count: u64) {
        let create = || Counts::create(&self.path.with_extension(COUNTS_EXTENSION));
        // Without the file, the count is that of the entry's next write.
        if let Ok(counts) = self.counts.get_or_insert_with(create) {
            counts.set(kernel, count);
        }
    }

    /// Keeps the text of a module that reports call `name`, for [`read_ptx`].
    pub fn keep_ptx(&self, name: &str, text: &str) -> io::Result<()> {
        let path = self.path.with_file_name(name);
        self.replace(&path, |out| out.write_all(text.as_bytes()))
    }

    fn replace(
        &self,
        path: &Path,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> io::Result<()> {
        let draft = self.path.with_extension("draft");
        let mut out = BufWriter::new(File::create(&draft)?);
        write(&mut out)?;
        out.flush()?;
        fs::rename(draft, path)
    }
}

/// The entry of every process that made a journal, or why it cannot be read.
pub fn read_all(folder: &Path) -> Result<Vec<Result<Entry>>> {
    let read = |path: PathBuf| {
        let mut entry: Entry = serde_json::from_slice(&fs::read(&path)?)?;
        let counts = path.with_extension(COUNTS_EXTENSION);
        counts::update(&mut entry.report.kernels, &counts);
        Ok(entry)
    };
    Ok(files(folder, EXTENSION)?.into_iter().map(read).collect())
}

/// The name and the text of every module that was kept.
pub fn read_ptx(folder: &Path) -> Result<Vec<(String, String)>> {
    let read = |path: PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok((name.into_owned(), fs::read_to_string(&path)?))
    };
    files(folder, "ptx")?.into_iter().map(read).collect()
}

fn files(folder: &Path, extension: &str) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|file| Ok(file?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_journal_that_was_never_written_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry {
            report: Report::of_launch("k"),
            ..Entry::default()
        };
        let journals = [(); 2].map(|()| Journal::create(folder.path()).unwrap());
        journals[0].write(&entry).unwrap();
        let entries = read_all(folder.path()).unwrap();
        assert_eq!(entries[0].as_ref().unwrap(), &entry);
        assert!(entries[1].is_err());
    }

    #[test]
    fn a_count_needs_no_write_of_the_entry() {
        let folder = tempfile::tempdir().unwrap();
        let entry = Entry {
            report: Report::of_launch("k"),
            ..Entry::default()
        };
        let mut journal = Journal::create(folder.path()).unwrap();
        journal.write(&entry).unwrap();
        journal.count(0, 7);
        let read = read_all(folder.path()).unwrap().remove(0).unwrap();
        assert_eq!(read.report.kernels[0].count, 7);
    }
}
