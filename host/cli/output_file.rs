//! Output files. Each is replaced in one step, so a failure or a signal leaves the old one whole.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use crate::output::unless_closed;

/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

/// A path that is known to be writable. Nothing there changes until all its contents are ready.
pub struct OutputFile {
    path: PathBuf,
    destination: Destination,
}

enum Destination {
    /// A regular file, or none yet, by its path with every link followed.
    File(PathBuf),
    /// A pipe, a device, or an open descriptor such as `/dev/stdout`. It cannot be replaced.
    Stream(File),
}

impl OutputFile {
    /// Checks `path`, which must not be one of `inputs` under any name.
    pub fn open(path: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let failure = || format!("cannot write {}", path.display());
        let destination = Destination::open(path).with_context(failure)?;
        let is_same = |input: &Path| match &destination {
            // Another output that is not there yet.
            Destination::File(file) if !file.exists() => {
                follow_links(input).is_ok_and(|other| other.as_ref() == Some(file))
            }
            // Comparing opens both files, which would block on a pipe.
            _ => {
                input.is_file()
                    && path.is_file()
                    && same_file::is_same_file(path, input).unwrap_or(false)
            }
        };
        for input in inputs {
            ensure!(
                !is_same(input),
                "writing {} would overwrite {}, which this command uses; choose another path",
                path.display(),
                input.display()
            );
        }
        let path = path.to_owned();
        Ok(Self { path, destination })
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Replaces the contents.
    pub fn write(self, bytes: &[u8]) -> Result<()> {
        self.write_with(|out| out.write_all(bytes))
    }

    /// Replaces the contents by what `write` writes.
    pub fn write_with(self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        survive_size_limit();
        let fill = |file: &File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            write(&mut out).and_then(|()| out.flush())
        };
        let written = match &self.destination {
            Destination::Stream(stream) => unless_closed(fill(stream)),
            Destination::File(file) => replace(file, fill),
        };
        written.with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Destination {
    fn open(path: &Path) -> io::Result<Self> {
        let is_special = path.metadata().is_ok_and(|found| !found.is_file());
        match follow_links(path)?.filter(|_| !is_special) {
            None => File::options().append(true).open(path).map(Self::Stream),
            // A file that is read-only is refused, though a rename could replace it.
            Some(file) if file.exists() => {
                File::options().write(true).open(&file)?;
                Ok(Self::File(file))
            }
            // Only making it shows that both its folder and its name will do.
            Some(file) => {
                File::create_new(&file)?;
                fs::remove_file(&file)?;
                Ok(Self::File(file))
            }
        }
    }
}

/// The absolute path that `path` leads to, which need not exist. None if it names a descriptor.
fn follow_links(path: &Path) -> io::Result<Option<PathBuf>> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let names_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let (Some(folder), Some(name), false) = (path.parent(), path.file_name(), names_folder)
        else {
            return Err(ErrorKind::IsADirectory.into());
        };
        let folder = folder.canonicalize()?;
        if folder.starts_with("/proc") || folder == Path::new("/dev/fd") {
            return Ok(None);
        }
        match fs::read_link(folder.join(name)) {
            Ok(target) => path = folder.join(target),
            Err(_) => return Ok(Some(folder.join(name))),
        }
    }
    Err(io::Error::other("too many levels of symbolic links"))
}

/// Fills a draft beside `path`, and renames it to that.
fn replace(path: &Path, fill: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
    let old = path.metadata().ok();
    let mut drafts = tempfile::Builder::new();
    // The umask applies to a new file's permissions. An old file's may be private.
    let mode = if old.is_some() { 0o600 } else { 0o666 };
    drafts
        .prefix(".grace-rs-")
        .permissions(Permissions::from_mode(mode));
    let draft = match drafts.tempfile_in(path.parent().unwrap_or(path)) {
        Err(error) if old.is_some() && forbids_renaming(&error) => {
            let draft = drafts.tempfile()?;
            fill(draft.as_file())?;
            return overwrite(path, draft);
        }
        draft => draft?,
    };
    fill(draft.as_file())?;
    if let Some(old) = &old {
        // Only root may give a file away, and some file systems have no owners or permissions.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(draft.as_file(), None, Some(old.gid())));
        let _ = draft.as_file().set_permissions(old.permissions());
    }
    draft.as_file().sync_all()?;
    match draft.persist(path) {
        Ok(_) => Ok(()),
        Err(failure) if forbids_renaming(&failure.error) => overwrite(path, failure.file),
        Err(failure) => Err(failure.error),
    }
}

/// Whether a writable file cannot be replaced, as its folder is not writable or it is a mount point.
fn forbids_renaming(error: &io::Error) -> bool {
    use ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(
        error.kind(),
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy
    )
}

/// Copies a finished draft over such a file.
fn overwrite(path: &Path, mut draft: NamedTempFile) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    draft.rewind()?;
    let length = io::copy(&mut draft, &mut file)?;
    file.set_len(length)
}

/// Makes a write past `ulimit -f` an error, where it would end the process and leave the draft.
fn survive_size_limit() {
    static CAUGHT: Once = Once::new();
    // If this fails, the old file still stays whole.
    CAUGHT.call_once(|| {
        drop(signal_hook::flag::register(
            signal_hook::consts::SIGXFSZ,
            Arc::default(),
        ))
    });
}
