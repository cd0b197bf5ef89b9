//! What runs launches.

use crate::{Backend, Error, Launch, Options, Run};

/// An open backend, which remembers the kernels that it has prepared. Use it from the thread that
/// opened it.
pub struct Session(grace_engine::Session);

impl Session {
    /// Opens a backend. Only [`Backend::Gpu`] can fail.
    pub fn open(backend: Backend) -> Result<Self, Error> {
        let session = grace_engine::Session::open(backend);
        session
            .map(Self)
            .map_err(|error| Error::NoGpu(format!("{error:#}")))
    }

    /// The backend in use. It is never [`Backend::Auto`].
    pub fn backend(&self) -> Backend {
        self.0.backend()
    }

    /// Runs a launch once and checks it, whatever the verdict. The launch is left as it was.
    pub fn check(&mut self, launch: &Launch, options: &Options) -> Result<Run, Error> {
        match self.0.check(&launch.0, options) {
            Ok(checked) => Ok(Run::new(launch, options, checked)),
            Err(error) => Err(Error::Backend(format!("{error:#}"))),
        }
    }
}
