//! The one word that sums up a report, and the names that scripts see.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Barrier, Check, Kind, Op, Report, Scope, Severity, Space};

/// What a check concludes. Where several apply, the greatest wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    /// Everything was checked, and nothing was found.
    Clean,
    /// Everything was checked, and there are only notes.
    Benign,
    /// No error was found, but something was not checked.
    Incomplete,
    /// Two accesses race.
    Race,
    /// The kernel cannot finish.
    Hang,
    /// An access is out of bounds, a barrier is misused, an undefined value is used, or the kernel trapped.
    Fault,
}

impl Verdict {
    /// The process's exit code.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Clean | Self::Benign => 0,
            Self::Race | Self::Hang | Self::Fault => 1,
            Self::Incomplete => 3,
        }
    }
}

impl Report {
    /// Whether it covers no launch, and should have.
    pub(crate) fn lacks_launch(&self) -> bool {
        self.kernels.is_empty() && !self.allows_no_launch
    }

    /// The gravest thing that the report holds.
    pub fn verdict(&self) -> Verdict {
        let found = self
            .findings
            .iter()
            .map(|finding| match (finding.severity, finding.kind) {
                (Severity::Note, _) => Verdict::Benign,
                (Severity::Error, Kind::ReadWrite | Kind::WriteWrite) => Verdict::Race,
                (Severity::Error, Kind::Hang) => Verdict::Hang,
                (Severity::Error, _) => Verdict::Fault,
            });
        let has_gaps = !self.unchecked.is_empty() || self.lacks_launch();
        let unchecked = has_gaps.then_some(Verdict::Incomplete);
        found.chain(unchecked).max().unwrap_or(Verdict::Clean)
    }
}

macro_rules! names {
    ($($ty:ident { $($variant:ident $name:literal),* })*) => {$(
        impl $ty {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word for it in reports and on the command line.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// The value that has this word.
            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| value.name() == name)
            }
        }

        impl Serialize for $ty {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> Deserialize<'de> for $ty {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let name = String::deserialize(deserializer)?;
                Self::from_name(&name).ok_or_else(|| Error::unknown_variant(&name, &[$($name),*]))
            }
        }
    )*};
}

names! {
    Verdict {
        Clean "clean", Benign "benign", Incomplete "incomplete",
        Race "race", Hang "hang", Fault "fault"
    }
    Kind {
        ReadWrite "read-write", WriteWrite "write-write",
        Hang "hang", OutOfBounds "out-of-bounds", Trap "trap",
        DivergentBarrier "divergent-barrier", MismatchedBarrier "mismatched-barrier",
        SyncwarpMask "syncwarp-mask", AmbiguousBarrier "ambiguous-barrier",
        BarrierCount "barrier-count", InFlightAtExit "in-flight-at-exit",
        UndefinedValue "undefined-value", TensorMemory "tensor-memory"
    }
    Check { Shared "shared", Global "global", Streams "streams", Undefined "undefined" }
    Space { Shared "shared", Global "global", Tensor "tensor" }
    Severity { Error "error", Note "note" }
    Scope {
        IntraWarp "intra-warp", InterWarp "inter-warp",
        InterBlock "inter-block", InterLaunch "inter-launch"
    }
    Barrier { Warp "warp", Block "block", Cluster "cluster" }
    Op { Read "read", Write "write", Wait "wait", Trap "trap", Use "use" }
}
