//! Why a call fails. Each library has its own status for each reason.

use grace_stand_in_api::library;

pub type Result<T = ()> = std::result::Result<T, Error>;

#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    /// The handle was never made, or has been destroyed.
    NoHandle,
    /// An argument breaks a documented rule.
    Invalid,
    /// This kind of generator has no such operation.
    WrongGenerator,
    /// A count is not the multiple that the generator needs.
    NotMultiple,
    /// The stand-in lacks the function, or if this is not empty, the feature that it names.
    NotCovered(String),
    /// An operand is not where the call needs it. This says what is wrong with it.
    BadMemory(String),
    OutOfMemory,
    /// The driver refused: the stream is unknown, or a kernel has ruined the context.
    Driver,
    /// The stand-in panicked.
    Internal,
}

impl Error {
    pub fn unless(self, is_right: bool) -> Result {
        if is_right { Ok(()) } else { Err(self) }
    }

    /// Makes the verdict `incomplete` if a card would not have returned this error from `function`.
    pub fn report(&self, function: &str) {
        match self {
            Self::NotCovered(feature) if feature.is_empty() => library::uncovered(function),
            Self::NotCovered(feature) => library::uncovered(&format!("{function} with {feature}")),
            Self::BadMemory(fault) => library::failed(&format!("{function} did not run: {fault}")),
            Self::OutOfMemory => library::failed(&format!("{function} ran out of host memory")),
            Self::NoHandle
            | Self::Invalid
            | Self::WrongGenerator
            | Self::NotMultiple
            | Self::Driver
            | Self::Internal => {}
        }
    }
}

impl From<grace_cuda::Error> for Error {
    fn from(error: grace_cuda::Error) -> Self {
        match error {
            grace_cuda::Error::INVALID_VALUE => Self::Invalid,
            _ => Self::Driver,
        }
    }
}

/// A count, which may not be negative.
pub fn size(count: i64) -> Result<usize> {
    usize::try_from(count).or(Err(Error::Invalid))
}
