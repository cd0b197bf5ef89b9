//! A read that races is reported as a race alone. It may find its bytes undefined only because
//! the write that it races with came later in this run.
//!
//! Likewise, where two threads write one place in a variable, one of them has usually missed
//! another. The race is then the cause of the hole, and is reported alone. And a copy that races
//! with the write of its source hands undefined bytes on to the kernels that read its destination.
//!
//! A race that the checks themselves take for harmless explains nothing.

use crate::{Access, Finding, Kind, Op, Report, Scope, Severity, Space, WorkKind};

/// How the detail of a finding ends that would be an error if its kind were not allowed.
const ALLOWED: &str = "this kind of finding is allowed";

impl Report {
    /// Drops each `undefined-value` that a race explains.
    pub fn drop_racing_reads(&mut self) {
        let is_undefined = |finding: &Finding| finding.kind == Kind::UndefinedValue;
        if !self.findings.iter().any(is_undefined) {
            return;
        }
        let races = Vec::from_iter(self.findings.iter().filter(|f| f.is_harmful_race()));
        let is_racing = |finding: &Finding| {
            is_undefined(finding) && races.iter().any(|race| race.explains(finding))
        };
        let mut dropped = Vec::from_iter(self.findings.iter().map(is_racing)).into_iter();
        self.findings.retain(|_| dropped.next() == Some(false));
    }
}

impl Finding {
    /// Makes it a note, because the user allows its kind.
    pub fn allow(&mut self) {
        let cause = self.detail.take().map(|cause| cause + "; ");
        (self.severity, self.detail) = (Severity::Note, Some(cause.unwrap_or_default() + ALLOWED));
    }

    fn is_harmful_race(&self) -> bool {
        let is_allowed = (self.detail.as_ref()).is_some_and(|detail| detail.contains(ALLOWED));
        self.kind.is_race()
            && (self.severity == Severity::Error || is_allowed || self.suppressed.is_some())
    }

    /// Whether this race has the read of `undefined` as a side, is a collision in its variable, or has
    /// a copy read too early.
    fn explains(&self, undefined: &Self) -> bool {
        let Some(read) = undefined.accesses.first() else {
            return false;
        };
        let is_among_frames = |&(file, line): &(&str, u32)| {
            (read.frames()).any(|frame| (frame.file.as_str(), frame.line) == (file, line))
        };
        let is_the_read = |side: &Access| {
            (side.op == Op::Read || side.atomic)
                && (side.space, &side.symbol) == (read.space, &read.symbol)
                && self.call_path(side).iter().all(is_among_frames)
        };
        let is_collision = (self.kind, self.severity) == (Kind::WriteWrite, Severity::Error);
        let is_in_its_variable =
            |side: &Access| side.symbol.is_some() && side.symbol == read.symbol;
        let is_copied = |side: &Access| {
            side.op == Op::Read
                && (side.work.as_ref()).is_some_and(|work| work.kind == WorkKind::Copy)
        };
        if read.space == Some(Space::Global) && self.accesses.iter().any(is_copied) {
            return true;
        }
        (self.kernel == undefined.kernel || self.scopes.contains(&Scope::InterLaunch))
            && (self.accesses.iter())
                .any(|side| is_the_read(side) || is_collision && is_in_its_variable(side))
    }
}
