//! Why a launch could not be checked.

use std::io;
use std::path::PathBuf;

use grace_launch::SourceError;

/// Why a launch could not be checked. A race, a hang or a fault is no error: it is a finding.
///
/// Each displays as the message that the command would print.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file cannot be read.
    #[error("{message}")]
    Read {
        /// What the system said.
        kind: io::ErrorKind,
        /// Which file, and what named it.
        message: String,
    },
    /// nvcc or cargo is missing, or refused the kernel's source. This holds its messages.
    #[error("{0}")]
    Compile(String),
    /// The text is not PTX.
    #[error("{}:{line}: {cause}", path.display())]
    Parse {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: u32,
        /// What is wrong there.
        cause: String,
    },
    /// A launch file is wrong, the kernel is absent, or the shape or the arguments do not fit it.
    #[error("{0}")]
    InvalidLaunch(String),
    /// [`Backend::Gpu`](crate::Backend::Gpu) was asked for, and there is none. This says why.
    #[error("{0}")]
    NoGpu(String),
    /// The backend refused the kernel, or has no room for the launch.
    #[error("{0}")]
    Backend(String),
}

impl Error {
    /// Sorts an error that came of reading or compiling a launch.
    pub(crate) fn of_input(error: anyhow::Error) -> Self {
        let message = format!("{error:#}");
        match (error.downcast_ref(), error.downcast_ref::<io::Error>()) {
            (Some(SourceError::Compile(_)), _) => Self::Compile(message),
            (Some(SourceError::Parse { path, line, cause }), _) => Self::Parse {
                path: path.clone(),
                line: *line,
                cause: cause.clone(),
            },
            (None, Some(cause)) => Self::Read {
                kind: cause.kind(),
                message,
            },
            (None, None) => Self::InvalidLaunch(message),
        }
    }
}
