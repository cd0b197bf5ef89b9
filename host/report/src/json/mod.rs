//! The JSON report. Scripts depend on these names: add fields, and never rename or remove one.
//! A new field needs a default, so that the reports that users have stored still open.

mod read;
mod write;

use serde::{Deserialize, Serialize};

use crate::{
    Check, Insertion, Kind, Op, Position, Scope, Severity, Space, Stats, Verdict, WarpState,
};

pub use read::ReadError;
pub use write::{to_string, write};

/// The version of the format.
pub const SCHEMA: u32 = 1;

/// A whole report. `F` holds its findings, in one way for writing and in another for reading.
#[derive(Serialize, Deserialize)]
struct Report<F> {
    schema: u32,
    verdict: Verdict,
    backend: String,
    device: Option<String>,
    #[serde(default = "first_checks")]
    checked: Vec<Check>,
    arch: Option<String>,
    #[serde(flatten)]
    kernel: KernelName,
    kernels: Option<Vec<Launches>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allows_no_launch: bool,
    findings: F,
    unchecked: Vec<Unchecked>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    without_ptx: Vec<crate::WithoutPtx>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    traced: Vec<Unchecked>,
    #[serde(default)]
    warnings: Vec<String>,
    stats: Stats,
}

/// What a report that does not name its checks has covered.
fn first_checks() -> Vec<Check> {
    vec![Check::Shared]
}

/// A kernel's name in the source and in the PTX, to be flattened into an object.
#[derive(Serialize, Deserialize)]
pub struct KernelName {
    kernel: Option<String>,
    ptx_kernel: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Launches {
    #[serde(flatten)]
    kernel: KernelName,
    launches: u64,
}

#[derive(Serialize, Deserialize)]
struct Finding {
    kind: Kind,
    severity: Severity,
    #[serde(flatten)]
    kernel: KernelName,
    scopes: Vec<Scope>,
    accesses: Vec<Access>,
    detail: Option<String>,
    launches: Option<u64>,
    #[serde(default)]
    warps: Vec<WarpState>,
    fix: Option<Fix>,
    suppressed: Option<String>,
    replay: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<crate::Origin>,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<Epoch>,
}

#[derive(Serialize, Deserialize)]
struct Access {
    op: Op,
    #[serde(default)]
    atomic: bool,
    #[serde(flatten)]
    at: Position,
    #[serde(default)]
    stack: Vec<Position>,
    #[serde(default)]
    ptx_line: u32,
    block: [u32; 3],
    thread: [u32; 3],
    #[serde(default, skip_serializing_if = "Option::is_none")]
    space: Option<Space>,
    #[serde(flatten)]
    symbol: Symbol,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    buffer: Option<Box<crate::Buffer>>,
    offset: i64,
    size: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    work: Option<Box<crate::Work>>,
}

#[derive(Serialize, Deserialize)]
struct Symbol {
    symbol: Option<String>,
    ptx_symbol: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
enum Fix {
    Verified { insert: Vec<Insertion> },
    NoBarrier { reason: String },
    NotFound { reason: String },
}

#[derive(Serialize, Deserialize)]
struct Epoch {
    block_size: [u32; 3],
    sites: Vec<EpochSite>,
    /// The site, the thread, the offset, and whether it collides.
    touches: Vec<(u32, u32, i64, bool)>,
    omitted: u64,
}

#[derive(Serialize, Deserialize)]
struct EpochSite {
    op: Op,
    #[serde(flatten)]
    at: Position,
    #[serde(flatten)]
    symbol: Symbol,
    size: u32,
}

/// Something that was not checked.
#[derive(Serialize, Deserialize)]
pub struct Unchecked {
    #[serde(flatten)]
    kernel: KernelName,
    reason: String,
    #[serde(flatten)]
    at: Option<Position>,
}
