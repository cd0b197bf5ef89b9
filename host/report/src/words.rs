//! The sentences that every form of a report shares. All of them are safe to print.

use crate::{
    Access, Finding, Fix, Insertion, Kind, Op, Position, Report, Scope, Severity, Sources,
    Unchecked, printable, printable_lines,
};

/// Why a report of no launch is incomplete.
const NO_LAUNCH: &str = "no kernel was launched";

const NO_LINES: &str = "the PTX has no line information here; to see source lines, build with \
    `nvcc -lineinfo`, Numba's `lineinfo=True` or rustc's `-Cdebuginfo=line-directives-only`";

/// A count with its noun: `1 error`, `2 errors`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub(crate) fn kernel_name(mangled: &str) -> String {
    printable(&grace_demangle::function(mangled))
}

/// The accessed variable's name, in backquotes.
pub(crate) fn variable_name(access: &Access) -> Option<String> {
    let name = grace_demangle::variable(access.symbol.as_ref()?);
    Some(format!("`{}`", printable(&name)))
}

pub(crate) fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

/// `FILE:LINE`.
pub(crate) fn place(at: &Position) -> String {
    format!("{}:{}", printable(&at.file), at.line)
}

/// A path without its folders, whichever system wrote it.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

impl Kind {
    /// What a finding of this kind means, as a sentence.
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::ReadWrite => "A read of shared memory races with a write.",
            Self::WriteWrite => "Two writes to shared memory race.",
            Self::Hang => "The kernel cannot finish.",
            Self::OutOfBounds => "An access lies outside its memory, or is misaligned.",
            Self::Trap => "The kernel trapped or failed an assertion, or the GPU stopped it.",
            Self::DivergentBarrier => "Lanes of one warp wait at different aligned barriers.",
            Self::MismatchedBarrier => "Warps of a block meet at different block barriers.",
            Self::SyncwarpMask => "A lane calls a warp barrier with a mask that lacks it.",
            Self::AmbiguousBarrier => {
                "A barrier's arrivals could pair up differently in another schedule."
            }
            Self::BarrierCount => "A barrier's arrivals do not fit its count.",
            Self::InFlightAtExit => {
                "An access may still be in flight when the block that owns its memory exits."
            }
        }
    }

    /// The remedy for a misuse.
    pub(crate) fn advice(self) -> Option<&'static str> {
        match self {
            Self::DivergentBarrier | Self::MismatchedBarrier => {
                Some("move the barrier out of the branch, so that all threads reach the same one")
            }
            Self::SyncwarpMask => Some("add the lane to the mask, or keep it from making the call"),
            _ => None,
        }
    }
}

impl Finding {
    pub(crate) fn title(&self) -> String {
        let variable = self.accesses.iter().find_map(variable_name);
        let kernel = format!("kernel `{}`", kernel_name(&self.kernel));
        let what = match (self.kind, variable) {
            (Kind::Hang, _) => return format!("{kernel} does not finish"),
            (Kind::Trap, _) => return format!("{kernel} was stopped"),
            (Kind::ReadWrite | Kind::WriteWrite, Some(name)) => &format!("data race on {name}"),
            (Kind::ReadWrite | Kind::WriteWrite, None) => "data race on shared memory",
            (Kind::OutOfBounds, Some(name)) => &format!("invalid access to {name}"),
            (Kind::OutOfBounds, None) => "invalid memory access",
            (Kind::DivergentBarrier, _) => "lanes of one warp wait at different barriers",
            (Kind::MismatchedBarrier, _) => "warps meet at different barriers",
            (Kind::SyncwarpMask, _) => "a warp barrier's mask lacks the calling lane",
            (Kind::AmbiguousBarrier, _) => "a barrier's arrivals could pair up differently",
            (Kind::BarrierCount, _) => "a barrier's arrivals do not fit its count",
            (Kind::InFlightAtExit, Some(name)) => {
                &format!("an access to {name} is still in flight at exit")
            }
            (Kind::InFlightAtExit, None) => "an access is still in flight at exit",
        };
        format!("{what} in {kernel}")
    }

    /// The witness's lines: `a.cu:3 and a.cu:5`.
    pub(crate) fn places(&self) -> String {
        let lines = self.lines().into_iter();
        let lines = lines.map(|(file, line)| format!("{}:{line}", printable(file)));
        lines.collect::<Vec<_>>().join(" and ")
    }

    /// Each access of the witness, with what its thread does.
    pub(crate) fn labels(&self) -> Vec<(&Access, String)> {
        match self.accesses.as_slice() {
            // A thread can race with itself through asynchronous copies.
            [first, second] if first.at == second.at && self.label(first) == self.label(second) => {
                vec![(first, self.label(first) + ", twice")]
            }
            accesses => accesses.iter().map(|a| (a, self.label(a))).collect(),
        }
    }

    fn label(&self, access: &Access) -> String {
        let memory = || {
            let atomically = if access.atomic { " atomically" } else { "" };
            let place = match variable_name(access) {
                Some(variable) => format!("offset {} of {variable}", access.offset),
                None => format!("address {:#x}", access.offset),
            };
            let bytes = plural(access.size as usize, "byte");
            format!("{bytes}{atomically} at {place}")
        };
        let action = match access.op {
            Op::Read => format!("reads {}", memory()),
            Op::Write => format!("writes {}", memory()),
            Op::Wait if self.kind == Kind::SyncwarpMask => "is not in this barrier's mask".into(),
            Op::Wait => "waits here".into(),
            Op::Trap => "traps here".into(),
        };
        let (thread, block) = (triple(access.thread), triple(access.block));
        if self.accesses.iter().all(|a| a.block == access.block) {
            format!("thread {thread} {action}")
        } else {
            format!("thread {thread} of block {block} {action}")
        }
    }

    /// What is said between the source and the table of warps.
    pub(crate) fn context(&self) -> Vec<String> {
        let launches = (self.launches > 1).then(|| format!("seen in {} launches", self.launches));
        let frames = self.accesses.iter().filter_map(inlined_frames);
        let relation = self.relation().into_iter();
        relation.chain(frames).chain(launches).collect()
    }

    /// What is said after the table of warps.
    pub(crate) fn conclusion(&self) -> Option<String> {
        let detail = printable_lines(self.detail.as_ref()?);
        Some(if self.kind == Kind::Hang && !self.warps.is_empty() {
            format!("likely cause: {detail}")
        } else {
            detail
        })
    }

    /// Which block the witness is in, and how the racing threads are related.
    fn relation(&self) -> Option<String> {
        let mut blocks: Vec<_> = self.accesses.iter().map(|a| triple(a.block)).collect();
        blocks.dedup();
        let place = match blocks.as_slice() {
            [] => return None,
            _ if !self.warps.is_empty() => return None,
            [block] => format!("in block {block}"),
            several => format!("in blocks {}", several.join(" and ")),
        };
        let scopes = self.scopes.iter().map(|scope| match scope {
            Scope::IntraWarp => "within a warp (intra-warp)",
            Scope::InterWarp => "between warps (inter-warp)",
            Scope::InterBlock => "between blocks of a cluster (inter-block)",
        });
        Some(match scopes.collect::<Vec<_>>().as_slice() {
            [] => place,
            scopes => format!("{place}; these lines race {}", scopes.join(" and ")),
        })
    }

    /// The barriers of a verified fix.
    pub(crate) fn insertions(&self) -> &[Insertion] {
        match &self.fix {
            Some(Fix::Verified(insertions)) => insertions,
            _ => &[],
        }
    }

    /// What to do about it.
    pub(crate) fn help(&self) -> Option<String> {
        let insertion = |insertion: &Insertion| {
            let text = printable(&insertion.text);
            format!("`{text}` before {}", place(&insertion.before))
        };
        Some(match &self.fix {
            None => self.kind.advice()?.into(),
            Some(Fix::Verified(insertions)) => {
                let insertions: Vec<_> = insertions.iter().map(insertion).collect();
                format!(
                    "add {} (verified for this launch)",
                    insertions.join(" and ")
                )
            }
            Some(Fix::NoBarrier(reason)) => format!("no barrier can help: {}", printable(reason)),
            Some(Fix::NotFound(reason)) => format!("no fix was verified: {}", printable(reason)),
        })
    }
}

fn inlined_frames(access: &Access) -> Option<String> {
    let (innermost, callers) = access.stack.split_first()?;
    let callers = callers.iter().chain([&access.at]);
    let callers: String = callers
        .map(|at| format!("\n  inlined into {}", place(at)))
        .collect();
    Some(format!(
        "thread {}'s {} is at {}{callers}",
        triple(access.thread),
        access.op.name(),
        place(innermost)
    ))
}

/// The unchecked parts that have one kernel and one place.
pub(crate) struct Gap<'r> {
    /// As mangled; empty for the run as a whole.
    pub kernel: &'r str,
    pub at: Option<&'r Position>,
    pub reasons: Vec<String>,
}

impl Gap<'_> {
    pub const LABEL: &'static str = "because of this";

    pub fn title(&self) -> String {
        match self.kernel {
            "" => "the run was not fully checked".into(),
            kernel => format!("`{}` was not fully checked", kernel_name(kernel)),
        }
    }
}

impl Report {
    /// The findings in the order shown: errors, then notes, then what is suppressed.
    pub(crate) fn ranked(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| (finding.severity, finding.suppressed.is_some()));
        findings
    }

    /// Everything that makes the report incomplete.
    pub(crate) fn gaps(&self) -> Vec<Gap<'_>> {
        let mut gaps: Vec<Gap<'_>> = Vec::new();
        for Unchecked { kernel, reason, at } in &self.unchecked {
            let (at, reason) = (at.as_ref(), printable_lines(reason));
            match gaps.iter_mut().find(|g| g.kernel == kernel && g.at == at) {
                Some(gap) => gap.reasons.push(reason),
                None => gaps.push(Gap {
                    kernel,
                    at,
                    reasons: vec![reason],
                }),
            }
        }
        if gaps.is_empty() && self.kernels.is_empty() {
            gaps.push(Gap {
                kernel: "",
                at: None,
                reasons: vec![NO_LAUNCH.into()],
            });
        }
        gaps
    }

    /// What follows the verdict: the counts, what was launched, and where.
    pub(crate) fn circumstances(&self) -> String {
        let count = |test: fn(&&Finding) -> bool| self.findings.iter().filter(test).count();
        let suppressed = count(|f| f.suppressed.is_some());
        let counts = [
            (count(|f| f.severity == Severity::Error), "error"),
            (
                count(|f| f.severity == Severity::Note && f.suppressed.is_none()),
                "note",
            ),
            (self.gaps().len() + self.warnings.len(), "warning"),
        ];
        let counts = counts.into_iter().filter(|&(n, _)| n > 0);
        let mut parts: Vec<_> = counts.map(|(n, noun)| plural(n, noun)).collect();
        parts.extend((suppressed > 0).then(|| format!("{suppressed} suppressed")));
        parts.push(self.coverage());
        parts.push(match &self.device {
            Some(device) => format!("backend {} on {device}", self.backend),
            None => format!("backend {}", self.backend),
        });
        printable(&parts.join(", "))
    }

    /// What was launched: "kernel `k`", "3 launches of kernel `k`" or "7 launches of 2 kernels".
    fn coverage(&self) -> String {
        let kernels = match self.kernels.as_slice() {
            [] => return "no launch".into(),
            [only] => format!("kernel `{}`", kernel_name(&only.kernel)),
            several => plural(several.len(), "kernel"),
        };
        match self.launches() {
            1 => kernels,
            launches => format!("{launches} launches of {kernels}"),
        }
    }

    /// How to get source lines, if some could not be shown. `missing` names the files not found.
    pub(crate) fn hints(&self, missing: &[String], sources: &dyn Sources) -> Vec<String> {
        let not_found = missing.iter().map(|file| {
            let file = printable(file);
            format!("{file} was not found, or has changed; to see its lines, put it beside the PTX")
        });
        let accesses = self.findings.iter().flat_map(|finding| &finding.accesses);
        let unchecked = self.unchecked.iter().flat_map(|unchecked| &unchecked.at);
        let mut positions = accesses.map(|access| &access.at).chain(unchecked);
        let lacks_lines = positions.any(|at| sources.is_ptx(&at.file));
        not_found
            .chain(lacks_lines.then(|| NO_LINES.into()))
            .collect()
    }
}
