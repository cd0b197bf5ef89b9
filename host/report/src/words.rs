//! The sentences that every form of a report shares. All of them are safe to print.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::library::is_library;
use crate::{
    Access, Check, Finding, Fix, Insertion, Kind, Op, Position, Report, Scope, Severity, Sources,
    Space, Unchecked, printable, printable_lines,
};

/// Why a report of no launch is incomplete.
const NO_LAUNCH: &str = "no kernel was launched";

const NO_LINES: &str = "the PTX has no line information here; to see source lines, build with \
    `nvcc -lineinfo`, Numba's `lineinfo=True` or rustc's `-Cdebuginfo=line-directives-only`";

const NO_LINE_HERE: &str =
    "the compiler gave some of these instructions no source line, so their PTX is shown";

const NO_HOST_LINES: &str = "to see the host's lines, build the program with `-g`";

/// More frames of a library than this, one after another, are not all listed.
const MAX_LIBRARY_FRAMES: usize = 3;

/// A count with its noun: `1 error`, `2 errors`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A kernel's name for people, which may lack template arguments.
pub(crate) fn kernel_name(mangled: &str) -> String {
    printable(&grace_demangle::short_function(mangled))
}

/// A kernel's name for tools, which tells instances of a template apart.
pub(crate) fn full_kernel_name(mangled: &str) -> String {
    printable(&grace_demangle::function(mangled))
}

/// The accessed variable's or buffer's name, in backquotes if a source has it.
pub(crate) fn variable_name(access: &Access) -> Option<String> {
    if let Some(buffer) = &access.buffer {
        return Some(buffer.phrase());
    }
    let name = grace_demangle::variable(access.symbol.as_ref()?);
    // Triton packs all of a kernel's buffers into one array, whose name is in nobody's source.
    Some(match &*name {
        "global_smem" => "Triton's shared memory".into(),
        name => format!("`{}`", printable(name)),
    })
}

pub(crate) fn triple([x, y, z]: [u32; 3]) -> String {
    format!("({x},{y},{z})")
}

/// `FILE:LINE`.
pub(crate) fn place(at: &Position) -> String {
    match at.line {
        0 => printable(&at.file),
        line => format!("{}:{line}", printable(&at.file)),
    }
}

/// A path without its folders, whichever system wrote it.
pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

impl Kind {
    /// What a finding of this kind means, as a sentence.
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Self::ReadWrite => "A read races with a write.",
            Self::WriteWrite => "Two writes race.",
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
            Self::TensorMemory => "Tensor memory is not freed, or is used against its rules.",
            Self::UndefinedValue => "A value that was never written is used.",
        }
    }

    /// The remedy for a misuse.
    pub(crate) fn advice(self) -> Option<&'static str> {
        match self {
            Self::DivergentBarrier | Self::MismatchedBarrier => {
                Some("move the barrier out of the branch, so that all threads reach the same one")
            }
            Self::SyncwarpMask => Some("add the lane to the mask, or keep it from making the call"),
            Self::AmbiguousBarrier => Some(
                "keep each use of the barrier from starting before the last has ended: wait in \
                 between, or give each group of threads a barrier of its own",
            ),
            Self::BarrierCount => Some(
                "make the count equal the arrivals of one phase, and give every arrival at one \
                 barrier the same count",
            ),
            Self::InFlightAtExit => Some(
                "before the block exits, wait for each of its copies; if other blocks use its \
                 shared memory, meet them with `cluster.sync()`",
            ),
            Self::UndefinedValue => Some("write the value first, or keep the thread from using it"),
            Self::ReadWrite
            | Self::WriteWrite
            | Self::Hang
            | Self::OutOfBounds
            | Self::Trap
            | Self::TensorMemory => None,
        }
    }
}

impl Check {
    /// What it covers, as a noun.
    pub fn subject(self) -> &'static str {
        match self {
            Self::Shared => "shared memory",
            Self::Global => "global memory",
            Self::Streams => "streams",
            Self::Undefined => "undefined values",
        }
    }
}

impl Finding {
    pub(crate) fn title(&self) -> String {
        if let Some(title) = self.title_between_launches() {
            return title;
        }
        let variable = self.accesses.iter().find_map(variable_name);
        let kernel = format!("kernel `{}`", kernel_name(&self.kernel));
        let what = match (self.kind, variable) {
            (Kind::Hang, _) => return format!("{kernel} does not finish"),
            (Kind::Trap, _) => return format!("{kernel} was stopped"),
            (Kind::ReadWrite | Kind::WriteWrite, Some(name)) => &format!("data race on {name}"),
            (Kind::ReadWrite | Kind::WriteWrite, None) => {
                match self.accesses.iter().find_map(|access| access.space) {
                    None | Some(Space::Shared) => "data race on shared memory",
                    Some(Space::Global) => "data race on global memory",
                    Some(Space::Tensor) => "data race on tensor memory",
                }
            }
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
            (Kind::UndefinedValue, Some(name)) => &format!("undefined value from {name} is used"),
            (Kind::TensorMemory, _) => "tensor memory is used against its rules",
            (Kind::UndefinedValue, None) => "undefined value is used",
        };
        format!("{what} in {kernel}")
    }

    /// The witness's lines, as they are shown: `a.cu:3 and a.cu:5`.
    pub(crate) fn places(&self) -> String {
        let shown = self.accesses.iter().map(|access| self.shown(access));
        let lines: BTreeMap<_, _> = shown.map(|at| ((&at.file, at.line), place(at))).collect();
        Vec::from_iter(lines.into_values()).join(" and ")
    }

    /// Each access of the witness, with the line that is shown for it and what its thread does.
    pub(crate) fn labels(&self) -> Vec<(&Access, &Position, String)> {
        let labels = self.accesses.iter();
        let mut labels: Vec<_> = labels.map(|a| (a, self.shown(a), self.label(a))).collect();
        // A thread can race with itself through asynchronous copies.
        if let [first, second] = labels.as_mut_slice()
            && (first.1, &first.2) == (second.1, &second.2)
        {
            first.2 += ", twice";
            labels.pop();
        }
        labels
    }

    fn label(&self, access: &Access) -> String {
        if let Some(work) = &access.work {
            return self.label_of_work(access, work);
        }
        let memory = || {
            if access.space == Some(Space::Tensor) {
                let (lane, column) = (access.offset >> 16, access.offset & 0xFFFF);
                let columns = plural(access.size as usize / 4, "column");
                return format!("{columns} of tensor memory, from column {column} of lane {lane}");
            }
            let atomically = if access.atomic { " atomically" } else { "" };
            let place = match variable_name(access) {
                Some(variable) => format!("offset {} of {variable}", access.offset),
                None => format!("address {:#x}", access.offset),
            };
            let bytes = plural(access.size as usize, "byte");
            format!("{bytes}{atomically} at {place}")
        };
        let action = match access.op {
            Op::Read if self.kind == Kind::UndefinedValue && access.space.is_none() => {
                match access.size {
                    0 => "takes a block's index from the answer here".into(),
                    _ => format!("shuffles from lane {}", access.offset),
                }
            }
            Op::Read => format!("reads {}", memory()),
            Op::Write => format!("writes {}", memory()),
            Op::Wait if self.kind == Kind::SyncwarpMask => "is not in this barrier's mask".into(),
            Op::Wait if matches!(self.kind, Kind::AmbiguousBarrier | Kind::BarrierCount) => {
                "uses the barrier here".into()
            }
            Op::Wait => "waits here".into(),
            Op::Trap => "traps here".into(),
            Op::Use => "uses the value here".into(),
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
        let launches = (self.launches > 1).then(|| match self.is_between_launches() {
            true => format!("seen {} times", self.launches),
            false => format!("seen in {} launches", self.launches),
        });
        let frames = self.accesses.iter().filter_map(|a| self.inlined_frames(a));
        let relation = self.relation().into_iter();
        let replay = self.replay.as_deref().map(printable);
        let replay =
            replay.map(|flags| format!("only some schedules show this; replay one with `{flags}`"));
        relation
            .chain(frames)
            .chain(launches)
            .chain(replay)
            .collect()
    }

    /// What is said of the program's launch, after all that is said of the kernel.
    pub(crate) fn whence(&self) -> Vec<String> {
        let mut buffers = self.accesses.iter().flat_map(|access| &access.buffer);
        let allocation = buffers.find_map(|buffer| buffer.note());
        let works = self.works().map(|work| work.note());
        let origin = (self.origin.iter()).flat_map(|it| it.notes(!self.is_between_launches()));
        works.chain(allocation).chain(origin).collect()
    }

    /// The calls that led to an access, innermost first, if it is inlined.
    fn inlined_frames(&self, access: &Access) -> Option<String> {
        let (innermost, _) = access.stack.split_first()?;
        let shown = self.shown(access);
        let callers: Vec<_> = access.frames().rev().skip(1).collect();
        let is_inner = |at: &Position| !std::ptr::eq(at, shown) && is_library(&at.file);
        let owner = match &access.work {
            Some(work) => work.noun(),
            None => format!("thread {}", triple(access.thread)),
        };
        let mut text = format!("{owner}'s {} is at {}", access.op.name(), place(innermost));
        for mut run in callers.chunk_by(|a, b| is_inner(a) && is_inner(b)) {
            if run.len() > MAX_LIBRARY_FRAMES {
                text += &format!("\n  inlined through {} frames of libraries", run.len() - 1);
                run = &run[run.len() - 1..];
            }
            text.extend(
                run.iter()
                    .map(|at| format!("\n  inlined into {}", place(at))),
            );
        }
        Some(text)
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
        if self.is_between_launches() {
            return Some("no stream, event or wait orders the two (inter-launch)".into());
        }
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
            Scope::InterBlock => "between blocks (inter-block)",
            Scope::InterLaunch => "between launches (inter-launch)",
        });
        Some(match scopes.collect::<Vec<_>>().as_slice() {
            [] => place,
            scopes => format!("{place}; these lines race {}", scopes.join(" and ")),
        })
    }

    /// Whether it is an error for which barriers are still to be tried. A race between blocks in
    /// global memory may have advice already, which stands if none is verified.
    pub fn awaits_fix(&self) -> bool {
        let is_open = match self.fix {
            None => true,
            Some(Fix::NotFound(_)) => self.is_global() && self.scopes.contains(&Scope::InterBlock),
            Some(Fix::Verified(_) | Fix::NoBarrier(_)) => false,
        };
        self.kind.is_race() && self.severity == Severity::Error && is_open
    }

    /// Takes what a search for barriers gave, but keeps any advice that it has.
    pub fn settle_fix(&mut self, found: Fix) {
        self.fix = Some(match (self.fix.take(), found) {
            (Some(Fix::NotFound(advice)), Fix::NoBarrier(_)) => Fix::NoBarrier(advice),
            (Some(Fix::NotFound(advice)), Fix::NotFound(_)) => Fix::NotFound(advice),
            (_, found) => found,
        });
    }

    /// Whether it is about global memory.
    pub fn is_global(&self) -> bool {
        (self.accesses.iter()).any(|access| access.space == Some(crate::Space::Global))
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
            Some(Fix::NoBarrier(remedy)) if self.is_between_launches() => printable(remedy),
            Some(Fix::NoBarrier(reason)) => format!("no barrier can help: {}", printable(reason)),
            Some(Fix::NotFound(reason)) => format!("no fix was verified: {}", printable(reason)),
        })
    }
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
        let mut positions = HashMap::new();
        for Unchecked { kernel, reason, at } in &self.unchecked {
            let (at, reason) = (at.as_ref(), printable_lines(reason));
            let position = *positions.entry((kernel, at)).or_insert(gaps.len());
            match gaps.get_mut(position) {
                Some(gap) => gap.reasons.push(reason),
                None => gaps.push(Gap {
                    kernel,
                    at,
                    reasons: vec![reason],
                }),
            }
        }
        if gaps.is_empty() && self.lacks_launch() {
            gaps.push(Gap {
                kernel: "",
                at: None,
                reasons: vec![NO_LAUNCH.into()],
            });
        }
        gaps
    }

    /// What follows the verdict: the counts, what was launched, where, and what was looked for.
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
        parts.extend(self.kernels_without_ptx());
        parts.push(match &self.device {
            Some(device) => format!("backend {} on {device}", self.backend),
            None => format!("backend {}", self.backend),
        });
        parts.extend(self.arch.iter().map(|arch| format!("arch {arch}")));
        let is_all = Check::ALL.iter().all(|check| self.checked.contains(check));
        let only = if is_all { "" } else { " only" };
        parts.extend(
            self.subjects()
                .map(|checks| format!("checked: {checks}{only}")),
        );
        printable(&parts.join(", "))
    }

    /// What was looked for: "shared memory, streams and undefined values".
    pub(crate) fn subjects(&self) -> Option<String> {
        let mut checks = Vec::from_iter(self.checked.iter().map(|check| check.subject()));
        let last = checks.pop()?;
        Some(match checks.is_empty() {
            true => last.into(),
            false => format!("{} and {last}", checks.join(", ")),
        })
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
        let not_found = missing
            .iter()
            .filter(|file| !sources.is_ptx(file))
            .map(|file| {
                let (file, remedy) = (printable(file), sources.remedy());
                format!("{file} was not found, or has changed; to see its lines, {remedy}")
            });
        let accesses = self.findings.iter().flat_map(|finding| &finding.accesses);
        let unchecked = self.unchecked.iter().flat_map(|unchecked| &unchecked.at);
        let positions = accesses.map(|access| &access.at).chain(unchecked);
        let files: BTreeSet<&str> = positions.map(|at| at.file.as_str()).collect();
        // A module with any source line was built with line information already.
        let advice = files
            .into_iter()
            .filter(|file| sources.is_ptx(file))
            .map(|file| {
                let ptx = sources.text(file).unwrap_or_default();
                match ptx
                    .lines()
                    .any(|line| line.split_whitespace().next() == Some(".loc"))
                {
                    true => NO_LINE_HERE,
                    false => NO_LINES,
                }
            });
        let mut advice: BTreeSet<_> = advice.collect();
        let mut accesses = self.findings.iter().flat_map(|finding| &finding.accesses);
        advice.extend(
            accesses
                .any(Access::lacks_host_line)
                .then_some(NO_HOST_LINES),
        );
        not_found
            .chain(advice.into_iter().map(Into::into))
            .collect()
    }
}
