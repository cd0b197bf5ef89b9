//! From the model to JSON.

use super::*;
use crate as model;
use crate::escape::is_active;

/// `document` as indented JSON that ends in a line feed and is safe to show on a terminal.
pub fn to_string(document: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(document).expect("every key is a string");
    let mut safe = String::with_capacity(json.len() + 1);
    // JSON leaves DEL and the controls above it as they are. They can only be inside strings.
    for c in json.chars() {
        if is_active(c) && c != '\n' {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe + "\n"
}

impl model::Report {
    /// The report as JSON. [`Self::from_json`] reads all of it back.
    pub fn to_json(&self) -> String {
        to_string(&Report::from(self))
    }
}

fn each<'a, T, U: From<&'a T>>(items: &'a [T]) -> Vec<U> {
    items.iter().map(Into::into).collect()
}

impl From<&model::Report> for Report {
    fn from(report: &model::Report) -> Self {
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
            findings: each(&report.findings),
            unchecked: each(&report.unchecked),
            warnings: report.warnings.clone(),
            stats: report.stats.into(),
        }
    }
}

impl From<&str> for Kernel {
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
            warps: each(&finding.warps),
            fix: finding.fix.as_ref().map(Into::into),
            replay: finding.replay.clone(),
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
            at: (&access.at).into(),
            stack: each(&access.stack),
            ptx_line: access.ptx_line,
            block: access.block,
            thread: access.thread,
            symbol: (&access.symbol).into(),
            offset: access.offset,
            size: access.size,
        }
    }
}

impl From<&model::WarpState> for WarpState {
    fn from(row: &model::WarpState) -> Self {
        Self {
            block: row.block,
            warps: row.warps.clone(),
            lanes: row.lanes,
            at: row.at.as_ref().map(Into::into),
            state: row.state.clone(),
            atomics: row.atomics,
            pending_copies: row.pending_copies,
        }
    }
}

impl From<&model::Fix> for Fix {
    fn from(fix: &model::Fix) -> Self {
        let insertion = |insertion: model::Insertion| Insertion {
            barrier: insertion.barrier,
            before: (&insertion.before).into(),
            text: insertion.text,
        };
        match fix.clone() {
            model::Fix::Verified(barriers) => Self::Verified {
                insert: barriers.into_iter().map(insertion).collect(),
            },
            model::Fix::NoBarrier(reason) => Self::NoBarrier { reason },
            model::Fix::NotFound(reason) => Self::NotFound { reason },
        }
    }
}

impl From<&model::Epoch> for Epoch {
    fn from(epoch: &model::Epoch) -> Self {
        let site = |site: &model::EpochSite| EpochSite {
            op: site.op,
            at: (&site.at).into(),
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

impl From<&model::Position> for Position {
    fn from(position: &model::Position) -> Self {
        Self {
            file: position.file.clone(),
            line: position.line,
            column: position.column,
        }
    }
}

impl From<&model::Unchecked> for Unchecked {
    fn from(unchecked: &model::Unchecked) -> Self {
        Self {
            kernel: unchecked.kernel.as_str().into(),
            reason: unchecked.reason.clone(),
            at: unchecked.at.as_ref().map(Into::into),
        }
    }
}

impl From<model::Stats> for Stats {
    fn from(stats: model::Stats) -> Self {
        Self {
            sites: stats.sites,
            sites_instrumented: stats.sites_instrumented,
            thread_instructions: stats.thread_instructions,
            bytes_copied_back: stats.bytes_copied_back,
        }
    }
}
