//! From JSON to the model.

use super::*;
use crate as model;

/// Why a text is not a report.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It is not JSON, or not of this form.
    #[error("not a JSON report of grace-rs: {0}")]
    Malformed(String),
    /// Its format has another version.
    #[error("the report has schema {0}, and this grace-rs reads schema {SCHEMA}")]
    Schema(u32),
}

type Stored = Report<Vec<Finding>>;

/// What a report and the tour's list of reports have in common.
#[derive(Deserialize)]
struct Envelope {
    schema: u32,
    reports: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Tour {
    reports: Vec<Stored>,
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ReadError> {
    serde_json::from_str(text).map_err(|error| ReadError::Malformed(error.to_string()))
}

impl model::Report {
    /// Reads a JSON report. The reports of a tour are merged.
    pub fn from_json(text: &str) -> Result<Self, ReadError> {
        let Envelope { schema, reports } = parse(text)?;
        if schema != SCHEMA {
            return Err(ReadError::Schema(schema));
        }
        if reports.is_none() {
            return Ok(parse::<Stored>(text)?.into());
        }
        let mut merged = Self::default();
        for report in parse::<Tour>(text)?.reports {
            merged.merge(report.into());
        }
        Ok(merged)
    }
}

fn each<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

impl KernelName {
    fn mangled(self) -> String {
        self.ptx_kernel.or(self.kernel).unwrap_or_default()
    }
}

impl Symbol {
    fn mangled(self) -> Option<String> {
        self.ptx_symbol.or(self.symbol)
    }
}

impl<'de> Deserialize<'de> for model::Report {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer).map(Into::into)
    }
}

impl From<Stored> for model::Report {
    fn from(report: Stored) -> Self {
        // A report that does not list its kernels is of one launch.
        let kernels = report.kernels.unwrap_or(vec![Launches {
            kernel: report.kernel,
            launches: 1,
        }]);
        let launches = |launches: Launches| model::Launches {
            kernel: launches.kernel.mangled(),
            count: launches.launches,
        };
        Self {
            backend: report.backend,
            device: report.device,
            checked: report.checked,
            arch: report.arch,
            kernels: kernels.into_iter().map(launches).collect(),
            allows_no_launch: report.allows_no_launch,
            findings: each(report.findings),
            unchecked: each(report.unchecked),
            without_ptx: report.without_ptx,
            traced: each(report.traced),
            warnings: report.warnings,
            stats: report.stats,
        }
    }
}

impl From<Finding> for model::Finding {
    fn from(finding: Finding) -> Self {
        Self {
            kind: finding.kind,
            severity: finding.severity,
            kernel: finding.kernel.mangled(),
            scopes: finding.scopes,
            accesses: each(finding.accesses),
            detail: finding.detail,
            warps: finding.warps,
            launches: finding.launches.unwrap_or(1),
            fix: finding.fix.map(Into::into),
            epoch: finding.epoch.map(Into::into),
            replay: finding.replay,
            origin: finding.origin,
            suppressed: finding.suppressed,
        }
    }
}

impl From<Access> for model::Access {
    fn from(access: Access) -> Self {
        Self {
            op: access.op,
            atomic: access.atomic,
            at: access.at,
            stack: access.stack,
            ptx_line: access.ptx_line,
            block: access.block,
            thread: access.thread,
            space: access.space,
            symbol: access.symbol.mangled().filter(|_| access.buffer.is_none()),
            buffer: access.buffer,
            work: access.work,
            offset: access.offset,
            size: access.size,
        }
    }
}

impl From<Fix> for model::Fix {
    fn from(fix: Fix) -> Self {
        match fix {
            Fix::Verified { insert } => Self::Verified(insert),
            Fix::NoBarrier { reason } => Self::NoBarrier(reason),
            Fix::NotFound { reason } => Self::NotFound(reason),
        }
    }
}

impl From<Epoch> for model::Epoch {
    fn from(epoch: Epoch) -> Self {
        let site = |site: EpochSite| model::EpochSite {
            at: site.at,
            op: site.op,
            symbol: site.symbol.mangled(),
            size: site.size,
        };
        let touch = |(site, thread, offset, collides)| model::Touch {
            site,
            thread,
            offset,
            collides,
        };
        Self {
            block_size: epoch.block_size,
            sites: epoch.sites.into_iter().map(site).collect(),
            touches: epoch.touches.into_iter().map(touch).collect(),
            omitted: epoch.omitted,
        }
    }
}

impl From<Unchecked> for model::Unchecked {
    fn from(unchecked: Unchecked) -> Self {
        Self {
            kernel: unchecked.kernel.mangled(),
            reason: unchecked.reason,
            at: unchecked.at,
        }
    }
}
