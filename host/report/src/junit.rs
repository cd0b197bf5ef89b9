//! The JUnit report: a test for each finding and each unchecked part, or for a kernel with neither.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use crate::snippet::Snippets;
use crate::words::{Gap, full_kernel_name, place};
use crate::{Finding, Report, Severity, Sources, printable, printable_lines, text};

const SUITE: &str = "grace-rs";

type Xml<'w> = Writer<&'w mut dyn Write>;

/// One test.
struct Case<'r> {
    /// As mangled; empty for the run as a whole.
    kernel: &'r str,
    name: String,
    /// Unless it passes: the element that says so, its message and its type.
    outcome: Option<(&'static str, String, &'static str)>,
    /// What the text report says of it.
    text: String,
}

impl Report {
    /// The report as JUnit XML. An error fails, what was not checked is an error, and what is
    /// suppressed is skipped.
    pub fn to_junit(&self, sources: &dyn Sources) -> String {
        crate::written(|out| self.write_junit(sources, out))
    }

    /// Writes [that XML](Self::to_junit), a test at a time.
    pub fn write_junit(&self, sources: &dyn Sources, out: &mut dyn Write) -> io::Result<()> {
        let (gaps, clean) = (self.gaps(), self.clean_kernels());
        let count = |test: fn(&&Finding) -> bool| self.findings.iter().filter(test).count();
        let counts = [
            ("tests", self.findings.len() + gaps.len() + clean.len()),
            (
                "skipped",
                count(|f| f.severity == Severity::Note && f.suppressed.is_some()),
            ),
            ("failures", count(|f| f.severity == Severity::Error)),
            ("errors", gaps.len()),
        ];
        let counts = counts.map(|(name, count)| (name, count.to_string()));
        let attributes = || {
            let counts = counts.iter().map(|(name, count)| (*name, count.as_str()));
            std::iter::once(("name", SUITE)).chain(counts)
        };
        let suite = |xml: &mut Xml<'_>| {
            self.write_properties(xml)?;
            let (mut snippets, mut names) = (Snippets::new(sources), Names::default());
            for finding in self.ranked() {
                names
                    .make_unique(Case::of_finding(finding, &mut snippets))
                    .write(xml)?;
            }
            for gap in &gaps {
                Case::of_gap(gap, &mut snippets).write(xml)?;
            }
            for kernel in &clean {
                Case::of_clean(kernel).write(xml)?;
            }
            write_text(
                xml,
                "system-err",
                &printable_lines(&self.warnings.join("\n")),
            )
        };
        let mut xml = Writer::new_with_indent(out, b' ', 4);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        let suites = xml
            .create_element("testsuites")
            .with_attributes(attributes());
        suites.write_inner_content(|xml| {
            let element = xml
                .create_element("testsuite")
                .with_attributes(attributes());
            element.write_inner_content(suite).map(drop)
        })?;
        xml.into_inner().write_all(b"\n")
    }

    /// The kernels that have no finding and no unchecked part.
    fn clean_kernels(&self) -> Vec<&str> {
        let found = self.findings.iter().flat_map(Finding::kernels);
        let named: HashSet<_> = found
            .chain(self.unchecked.iter().map(|part| part.kernel.as_str()))
            .collect();
        let kernels = self.kernels.iter().map(|launches| &launches.kernel);
        kernels
            .filter(|kernel| !named.contains(kernel.as_str()))
            .map(String::as_str)
            .collect()
    }

    fn write_properties(&self, xml: &mut Xml<'_>) -> io::Result<()> {
        let checked: Vec<_> = self.checked.iter().map(|check| check.name()).collect();
        let properties = [
            ("verdict", self.verdict().name()),
            ("backend", &self.backend),
            ("checked", &checked.join(",")),
            ("arch", self.arch.as_deref().unwrap_or_default()),
        ];
        let write = |xml: &mut Xml<'_>| {
            for (name, value) in properties.iter().filter(|(_, value)| !value.is_empty()) {
                let attributes = [("name", *name), ("value", &legal(&printable(value)))];
                xml.create_element("property")
                    .with_attributes(attributes)
                    .write_empty()?;
            }
            Ok(())
        };
        xml.create_element("properties")
            .write_inner_content(write)
            .map(drop)
    }
}

/// How many tests have had each name, by its hash. A CI shows tests of one name as one.
#[derive(Default)]
struct Names(RandomState, HashMap<u64, u32>);

impl Names {
    fn make_unique<'r>(&mut self, mut case: Case<'r>) -> Case<'r> {
        let count = self
            .1
            .entry(self.0.hash_one((case.kernel, &case.name)))
            .or_default();
        *count += 1;
        if *count > 1 {
            case.name += &format!(" ({count})");
        }
        case
    }
}

impl<'r> Case<'r> {
    fn of_finding(finding: &'r Finding, snippets: &mut Snippets<'_>) -> Self {
        let kind = finding.kind.name();
        let test = finding.origin.as_ref().and_then(|o| o.tests().next());
        let test = test.map_or(String::new(), |test| {
            format!(", in test `{}`", printable(test))
        });
        Self {
            kernel: &finding.kernel,
            name: match finding.places().as_str() {
                "" => kind.into(),
                places => format!("{kind} at {places}"),
            },
            outcome: match (finding.severity, &finding.suppressed) {
                (Severity::Error, _) => Some(("failure", finding.title() + &test, kind)),
                (Severity::Note, Some(reason)) => Some(("skipped", printable(reason), kind)),
                (Severity::Note, None) => None,
            },
            text: text::plain(&text::finding(finding, None, snippets)),
        }
    }

    fn of_gap(gap: &Gap<'r>, snippets: &mut Snippets<'_>) -> Self {
        let name = gap.at.map(|at| format!("unchecked at {}", place(at)));
        Self {
            kernel: gap.kernel,
            name: name.unwrap_or_else(|| "unchecked".into()),
            outcome: Some(("error", gap.title(), "unchecked")),
            text: text::plain(&text::gap(gap, snippets)),
        }
    }

    fn of_clean(kernel: &'r str) -> Self {
        Self {
            kernel,
            name: "no finding".into(),
            outcome: None,
            text: String::new(),
        }
    }

    fn write(&self, xml: &mut Xml<'_>) -> io::Result<()> {
        let class = match self.kernel {
            "" => SUITE.into(),
            kernel => legal(&full_kernel_name(kernel)),
        };
        let attributes = [("name", &*legal(&self.name)), ("classname", &class)];
        let case = xml.create_element("testcase").with_attributes(attributes);
        let content = |xml: &mut Xml<'_>| match &self.outcome {
            None => write_text(xml, "system-out", &self.text),
            Some((element, message, kind)) => xml
                .create_element(*element)
                .with_attributes([("message", &*legal(message)), ("type", kind)])
                .write_text_content(BytesText::new(&legal(&self.text)))
                .map(drop),
        };
        case.write_inner_content(content).map(drop)
    }
}

/// Writes an element that holds `text`, unless that is empty.
fn write_text(xml: &mut Xml<'_>, element: &str, text: &str) -> io::Result<()> {
    if !text.is_empty() {
        let element = xml.create_element(element);
        element.write_text_content(BytesText::new(&legal(text)))?;
    }
    Ok(())
}

/// Printable text without the two characters that XML has no way to write.
fn legal(text: &str) -> String {
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
