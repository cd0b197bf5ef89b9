//! From the model to JSON.

use std::io::{self, Write};

use serde::Serializer;

use super::*;
use crate as model;
use crate::escape::is_active;

/// `document` as indented JSON that ends in a line feed and is safe to show on a terminal.
pub fn to_string(document: &impl Serialize) -> String {
    crate::written(|out| write(document, out))
}

/// Writes [that JSON](to_string) as it is made.
pub fn write(document: &impl Serialize, out: &mut dyn Write) -> io::Result<()> {
    let mut out = io::BufWriter::new(Escaping(out));
    serde_json::to_writer_pretty(&mut out, document)?;
    out.write_all(b"\n")?;
    out.flush()
}

/// Escapes DEL and the controls above it, which JSON leaves as they are. They can only be inside
/// strings. Each write must hold whole characters, as those of `serde_json` do.
struct Escaping<'w>(&'w mut dyn Write);

impl Write for Escaping<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut text = std::str::from_utf8(bytes).map_err(io::Error::other)?;
        let is_raw = |&(_, c): &(usize, char)| c >= '\x7f' && is_active(c);
        while let Some((at, c)) = text.char_indices().find(is_raw) {
            write!(self.0, "{}\\u{:04x}", &text[..at], u32::from(c))?;
            text = &text[at + c.len_utf8()..];
        }
        self.0.write_all(text.as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl model::Report {
    /// The report as JSON. [`Self::from_json`] reads all of it back.
    pub fn to_json(&self) -> String {
        to_string(self)
    }
}

impl Serialize for model::Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Report::from(self).serialize(serializer)
    }
}

/// A report's findings. Each is converted as it is written, so that they are not held twice.
struct Findings<'r>(&'r [model::Finding]);

impl Serialize for Findings<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.iter().map(Finding::from))
    }
}

fn each<'a, T, U: From<&'a T>>(items: &'a [T]) -> Vec<U> {
    items.iter().map(Into::into).collect()
}

impl<'r> From<&'r model::Report> for Report<Findings<'r>> {
    fn from(report: &'r model::Report) -> Self {
        let only_kernel = match report.kernels.as_slice() {
            [only] => only.kernel.as_str(),
            _ => "",
        };
        let launches = report.kernels.iter().map(|launches| Launches {
            kernel: launches.kernel.as_str().into(),
            launches: launches.count,
        });
        Self {
            schema: SCHEMA,
            verdict: report.verdict(),
            backend: report.backend.clone(),
            device: report.device.clone(),
            checked: report.checked.clone(),
            arch: report.arch.clone(),
            kernel: only_kernel.into(),
            kernels: Some(launches.collect()),
            allows_no_launch: report.allows_no_launch,
            findings: Findings(&report.findings),
            unchecked: each(&report.unchecked),
            without_ptx: report.without_ptx.clone(),
            traced: each(&report.traced),
            warnings: report.warnings.clone(),
            stats: report.stats,
        }
    }
}

impl From<&str> for KernelName {
    fn from(mangled: &str) -> Self {
        let mangled = Some(mangled).filter(|name| !name.is_empty());
        Self {
            kernel: mangled.map(grace_demangle::function),
            ptx_kernel: mangled.map(Into::into),
        }
    }
}

impl From<&Option<String>> for Symbol {
    fn from(mangled: &Option<String>) -> Self {
        Self {
            symbol: mangled.as_deref().map(grace_demangle::variable),
            ptx_symbol: mangled.clone(),
        }
    }
}

impl From<&model::Finding> for Finding {
    fn from(finding: &model::Finding) -> Self {
        Self {
            kind: finding.kind,
            severity: finding.severity,
            kernel: finding.kernel.as_str().into(),
            scopes: finding.scopes.clone(),
            accesses: each(&finding.accesses),
            detail: finding.detail.clone(),
            launches: Some(finding.launches),
            warps: finding.warps.clone(),
            fix: finding.fix.as_ref().map(Into::into),
            replay: finding.replay.clone(),
            origin: finding.origin.clone(),
            suppressed: finding.suppressed.clone(),
            epoch: finding.epoch.as_ref().map(Into::into),
        }
    }
}

impl From<&model::Access> for Access {
    fn from(access: &model::Access) -> Self {
        Self {
            op: access.op,
            atomic: access.atomic,
            at: access.at.clone(),
            stack: access.stack.clone(),
            ptx_line: access.ptx_line,
            block: access.block,
            thread: access.thread,
            space: access.space,
            symbol: match &access.buffer {
                Some(buffer) => Symbol {
                    symbol: Some(buffer.name()),
                    ptx_symbol: None,
                },
                None => (&access.symbol).into(),
            },
            buffer: access.buffer.clone(),
            work: access.work.clone(),
            offset: access.offset,
            size: access.size,
        }
    }
}

impl From<&model::Fix> for Fix {
    fn from(fix: &model::Fix) -> Self {
        match fix.clone() {
            model::Fix::Verified(insert) => Self::Verified { insert },
            model::Fix::NoBarrier(reason) => Self::NoBarrier { reason },
            model::Fix::NotFound(reason) => Self::NotFound { reason },
        }
    }
}

impl From<&model::Epoch> for Epoch {
    fn from(epoch: &model::Epoch) -> Self {
        let site = |site: &model::EpochSite| EpochSite {
            op: site.op,
            at: site.at.clone(),
            symbol: (&site.symbol).into(),
            size: site.size,
        };
        let touch = |t: &model::Touch| (t.site, t.thread, t.offset, t.collides);
        Self {
            block_size: epoch.block_size,
            sites: epoch.sites.iter().map(site).collect(),
            touches: epoch.touches.iter().map(touch).collect(),
            omitted: epoch.omitted,
        }
    }
}

impl From<&model::Unchecked> for Unchecked {
    fn from(unchecked: &model::Unchecked) -> Self {
        Self {
            kernel: unchecked.kernel.as_str().into(),
            reason: unchecked.reason.clone(),
            at: unchecked.at.clone(),
        }
    }
}
