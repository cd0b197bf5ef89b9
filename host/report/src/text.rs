//! The text report, in the style of rustc.

use std::io::{self, Write};

use annotate_snippets::renderer::{
    DEFAULT_ERROR_STYLE, DEFAULT_NOTE_STYLE, DEFAULT_WARNING_STYLE, Style,
};
use annotate_snippets::{Element, Group, Level, Renderer};

use crate::snippet::{Label, Snippets};
use crate::warps::WarpTable;
use crate::words::Gap;
use crate::{Finding, Report, Severity, Sources, Verdict, plural, printable_lines};

impl Report {
    /// The report as text. Colours are ANSI escape codes, which the caller strips if it must.
    pub fn to_text(&self, sources: &dyn Sources) -> String {
        self.to_text_limited(sources, usize::MAX)
    }

    /// The same with at most `limit` findings, errors first. The verdict still counts them all.
    pub fn to_text_limited(&self, sources: &dyn Sources, limit: usize) -> String {
        crate::written(|out| self.write_text(sources, limit, out))
    }

    /// Writes [that text](Self::to_text_limited), a finding at a time.
    pub fn write_text(
        &self,
        sources: &dyn Sources,
        limit: usize,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (mut snippets, renderer) = (Snippets::new(sources), Renderer::styled());
        let mut write = |part: Vec<Group<'_>>| write!(out, "{}\n\n", renderer.render(&part));
        let mut hidden = self.findings.len();
        for shown in self.folded().iter().take(limit) {
            write(finding(shown.finding, shown.others(), &mut snippets))?;
            hidden -= 1 + shown.folded.len();
        }
        if hidden > 0 {
            let hidden = plural(hidden, "more finding");
            let hidden = format!("not shown: {hidden}; --print-limit 0 shows all");
            write(remark(Level::NOTE, hidden))?;
        }
        for part in self.gaps() {
            write(gap(&part, &mut snippets))?;
        }
        for text in &self.warnings {
            write(remark(Level::WARNING, printable_lines(text)))?;
        }
        for text in self.hints(&snippets.missing, sources) {
            write(remark(Level::HELP, text))?;
        }
        out.write_all(self.summary().as_bytes())
    }

    /// The line that closes the text report: the verdict, and what it covers.
    pub fn summary(&self) -> String {
        let verdict = self.verdict();
        let (style, name) = (colour(verdict), verdict.name());
        format!(
            "{style}verdict: {name}{style:#} ({})\n",
            self.circumstances()
        )
    }
}

/// One part of the report, with no colour.
pub(crate) fn plain(part: &[Group<'_>]) -> String {
    Renderer::plain().render(part)
}

fn colour(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Clean | Verdict::Benign => DEFAULT_NOTE_STYLE,
        Verdict::Incomplete => DEFAULT_WARNING_STYLE.bold(),
        Verdict::Race | Verdict::Hang | Verdict::Fault => DEFAULT_ERROR_STYLE,
    }
}

/// `others` tells of the notes that are folded into this one.
pub(crate) fn finding(
    finding: &Finding,
    others: Option<String>,
    snippets: &mut Snippets<'_>,
) -> Vec<Group<'static>> {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Note => Level::NOTE,
    };
    let title = level.primary_title(finding.title());
    let group = Group::with_title(title.id(finding.kind.name()));
    if let Some(reason) = &finding.suppressed {
        let places = Some(finding.places()).filter(|places| !places.is_empty());
        let places = places.map(|places| note(format!("at {places}")));
        let reason = note(format!("suppressed: {}", printable_lines(reason)));
        return vec![group.elements(places).element(reason)];
    }
    let labels = finding
        .labels()
        .into_iter()
        .map(|(_, at, text)| Label { at, text });
    let table = WarpTable::new(&finding.warps).map(|table| table.to_text());
    let notes = finding.context().into_iter().chain(table);
    let group = group
        .elements(snippets.show(&labels.collect::<Vec<_>>()))
        .elements(notes.chain(finding.conclusion()).chain(others).map(note))
        .elements(finding.whence().into_iter().map(note));
    match (finding.help(), snippets.patch(finding.insertions())) {
        (Some(help), patches) if !patches.is_empty() => {
            let fix = Group::with_title(Level::HELP.secondary_title(help));
            vec![group, fix.elements(patches)]
        }
        (help, _) => vec![group.elements(help.map(|text| Level::HELP.message(text)))],
    }
}

pub(crate) fn gap(gap: &Gap<'_>, snippets: &mut Snippets<'_>) -> Vec<Group<'static>> {
    let label = gap.at.map(|at| Label {
        at,
        text: Gap::LABEL.into(),
    });
    let title = Level::WARNING.primary_title(gap.title()).id("unchecked");
    let group = Group::with_title(title).elements(snippets.show(label.as_slice()));
    vec![group.elements(gap.reasons.iter().cloned().map(note))]
}

fn note(text: String) -> Element<'static> {
    Level::NOTE.message(text).into()
}

fn remark(level: Level<'static>, text: String) -> Vec<Group<'static>> {
    vec![Group::with_title(level.secondary_title(text))]
}
