//! Findings; their text, JSON, HTML, SARIF and JUnit forms; and suppressions and baselines.

mod accept;
mod buffer;
mod epoch;
mod escape;
mod fold;
mod html;
mod identity;
pub mod json;
mod junit;
mod library;
mod merge;
mod model;
mod origin;
mod sarif;
mod snippet;
mod sources;
mod text;
mod undefined;
mod verdict;
mod warps;
mod without_ptx;
mod words;
mod work;

pub use accept::{Baseline, FileError, Suppressions};
pub use buffer::{Allocation, Buffer, MemoryKind, PointerArgument};
pub use epoch::{Epoch, EpochSite, Touch};
pub use escape::{printable, printable_lines};
pub use identity::{FindingIndex, Line};
pub use model::*;
pub use origin::{HostFrame, Origin};
pub use sources::Sources;
pub use verdict::Verdict;
pub use without_ptx::WithoutPtx;
pub use words::plural;
pub use work::{Work, WorkKind};

/// What `write` writes, which must be UTF-8.
fn written(write: impl FnOnce(&mut dyn std::io::Write) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("writing to memory cannot fail");
    String::from_utf8(bytes).expect("every form of a report is UTF-8")
}

#[cfg(test)]
mod tests;
