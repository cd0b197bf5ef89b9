//! The HTML report: one page that runs no script and fetches nothing.

mod close_up;
mod listing;
mod overview;
mod picture;

use std::io::{self, Write};

use maud::{DOCTYPE, Markup, PreEscaped, html};

use self::listing::{Mark, listing};
use crate::fold::Shown;
use crate::snippet::Snippets;
use crate::warps::WarpTable;
use crate::words::{Gap, full_kernel_name};
use crate::{Report, Sources, printable_lines};

const STYLE: &str = include_str!("style.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// How many findings are shown with their source. A browser could not open a page of many more.
const MAX_IN_FULL: usize = 200;

impl Report {
    /// The report as a self-contained page.
    pub fn to_html(&self, sources: &dyn Sources) -> String {
        crate::written(|out| self.write_html(sources, out))
    }

    /// Writes [that page](Self::to_html), a finding at a time.
    pub fn write_html(&self, sources: &dyn Sources, out: &mut dyn Write) -> io::Result<()> {
        let mut snippets = Snippets::new(sources);
        let mut write = |markup: Markup| out.write_all(markup.0.as_bytes());
        let verdict = self.verdict().name();
        write(html! {
            (DOCTYPE)
            (PreEscaped("<html lang=\"en\">"))
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "grace-rs: " (verdict) }
                style { (PreEscaped(STYLE)) }
            }
            (PreEscaped("<body>"))
            header {
                h1 { "grace-rs " span class={ "verdict " (verdict) } { (verdict) } }
                p { (prose(&self.circumstances())) }
            }
        })?;
        for (index, shown) in self.folded().iter().enumerate() {
            write(match index < MAX_IN_FULL {
                true => finding(shown, &mut snippets),
                false => brief(shown),
            })?;
        }
        let gaps = self.gaps();
        write(html! {
            @for part in &gaps { (gap(part, &mut snippets)) }
            @for text in &self.warnings { (remark("warning", &printable_lines(text))) }
            @for text in self.hints(&snippets.missing, sources) { (remark("help", &text)) }
            @if self.findings.is_empty() && gaps.is_empty() {
                section {
                    "Nothing was found"
                    @if let Some(subjects) = self.subjects() { " in the checks of " (subjects) }
                    "."
                }
            }
            @if self.kernels.len() > 1 { (launches(self)) }
            footer { "The verdict holds for the launches and inputs that were checked." }
            (PreEscaped("</body></html>\n"))
        })
    }
}

/// A sentence, with what stands in backquotes set as code.
fn prose(text: &str) -> Markup {
    let is_balanced = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_balanced {
            @for (index, part) in text.split('`').enumerate() {
                @if index % 2 == 1 { code { (part) } } @else { (part) }
            }
        } @else { (text) }
    }
}

fn remark(level: &str, text: &str) -> Markup {
    html! { p class={ "remark " (level) } { b { (level) ": " } (prose(text)) } }
}

/// A finding in one line.
fn brief(shown: &Shown<'_>) -> Markup {
    let finding = shown.finding;
    let mut text = format!("{} at {}", finding.title(), finding.places());
    text.extend(
        finding
            .suppressed
            .iter()
            .map(|why| format!("; suppressed: {}", printable_lines(why))),
    );
    text.extend(
        finding
            .replay
            .iter()
            .map(|flags| format!("; replay with `{}`", printable_lines(flags))),
    );
    let test = finding.origin.as_ref().and_then(|o| o.tests().next());
    text.extend(test.map(|test| format!("; in test `{}`", printable_lines(test))));
    text.extend(shown.others().map(|others| format!("; {others}")));
    remark(finding.severity.name(), &text)
}

fn finding(shown: &Shown<'_>, snippets: &mut Snippets<'_>) -> Markup {
    let finding = shown.finding;
    let marks = finding.labels().into_iter().map(|(access, at, text)| Mark {
        at,
        class: access.op.name(),
        text,
    });
    let marks: Vec<_> = marks.collect();
    let level = finding.severity.name();
    let body = html! {
        (listing(&marks, finding.insertions(), snippets))
        @for text in finding.context() { (remark("note", &text)) }
        @if let Some(table) = WarpTable::new(&finding.warps) { (warps(&table)) }
        @if let Some(text) = finding.conclusion() { (remark("note", &text)) }
        @if let Some(text) = shown.others() { (remark("note", &text)) }
        @for text in finding.whence() { (remark("note", &text)) }
        @if let Some(text) = finding.help() { (remark("help", &text)) }
        (picture::draw(finding))
    };
    html! {
        section class={ "finding " (level) } {
            h2 { span.tag { (level) "[" (finding.kind.name()) "]" } " " (prose(&finding.title())) }
            @match &finding.suppressed {
                Some(reason) => details {
                    summary { "suppressed: " (printable_lines(reason)) }
                    (body)
                },
                None => (body),
            }
        }
    }
}

fn gap(gap: &Gap<'_>, snippets: &mut Snippets<'_>) -> Markup {
    let mark = gap.at.map(|at| Mark {
        at,
        class: "cause",
        text: Gap::LABEL.into(),
    });
    html! {
        section.finding.warning {
            h2 { span.tag { "warning[unchecked]" } " " (prose(&gap.title())) }
            (listing(mark.as_slice(), &[], snippets))
            @for reason in &gap.reasons { (remark("note", reason)) }
        }
    }
}

fn warps(table: &WarpTable) -> Markup {
    html! {
        div.scroll {
            table.plain.warps {
                caption { (table.caption) }
                tr { @for name in &table.header { th { (name) } } }
                @for row in &table.rows { tr { @for cell in row { td { (prose(cell)) } } } }
            }
        }
    }
}

fn launches(report: &Report) -> Markup {
    html! {
        section.scroll {
            table.plain {
                tr { th { "kernel" } th { "launches" } }
                @for launches in &report.kernels {
                    tr { td { code { (full_kernel_name(&launches.kernel)) } } td { (launches.count) } }
                }
            }
        }
    }
}
