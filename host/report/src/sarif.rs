//! The report in SARIF 2.1.0, which code-scanning services and editors read.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::sources::Files;
use crate::warps::WarpTable;
use crate::words::{Gap, full_kernel_name, place};
use crate::{
    Access, Finding, HostFrame, Insertion, Kind, Position, Report, Severity, Sources,
    printable_lines,
};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// The rule of what was not checked.
const UNCHECKED: &str = "unchecked";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

impl Report {
    /// The report as SARIF. Files inside `root` are named relative to it.
    pub fn to_sarif(&self, sources: &dyn Sources, root: &Path) -> String {
        crate::written(|out| self.write_sarif(sources, root, out))
    }

    /// Writes [that SARIF](Self::to_sarif), a result at a time.
    pub fn write_sarif(
        &self,
        sources: &dyn Sources,
        root: &Path,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (files, artifacts) = (Files::new(sources), HashMap::new());
        let warning =
            |text: &String| json!({"level": "warning", "message": message(&printable_lines(text))});
        let about = json!({
            "tool": {"driver": {
                "name": "grace-rs",
                "semanticVersion": env!("CARGO_PKG_VERSION"),
                "rules": rules(),
            }},
            "invocations": [{
                // A service takes a successful run with no results to mean that all is well.
                "executionSuccessful": self.gaps().is_empty(),
                "toolExecutionNotifications": self.warnings.iter().map(warning).collect::<Value>(),
            }],
            "columnKind": "unicodeCodePoints",
            "properties": {
                "verdict": self.verdict(),
                "backend": self.backend,
                "checked": self.checked,
                "arch": self.arch,
            },
        });
        let results = Results {
            report: self,
            writer: RefCell::new(Writer {
                files,
                artifacts,
                root,
            }),
        };
        let log = Log {
            schema: SCHEMA,
            version: "2.1.0",
            runs: [Run { about, results }],
        };
        crate::json::write(&log, out)
    }
}

#[derive(Serialize)]
struct Log<'a> {
    #[serde(rename = "$schema")]
    schema: &'static str,
    version: &'static str,
    runs: [Run<'a>; 1],
}

#[derive(Serialize)]
struct Run<'a> {
    #[serde(flatten)]
    about: Value,
    results: Results<'a>,
}

/// The results of a report. Each is made as it is written, since they take far more room than findings.
struct Results<'a> {
    report: &'a Report,
    writer: RefCell<Writer<'a>>,
}

impl Serialize for Results<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (findings, gaps) = (self.report.ranked(), self.report.gaps());
        let findings = findings
            .iter()
            .map(|found| self.writer.borrow_mut().finding(found));
        let gaps = gaps.iter().map(|gap| self.writer.borrow_mut().gap(gap));
        serializer.collect_seq(findings.chain(gaps))
    }
}

fn rules() -> Value {
    let kinds = Kind::ALL.iter();
    let kinds = kinds.map(|kind| (kind.name(), kind.meaning(), "error"));
    let unchecked = (UNCHECKED, "Something was not checked.", "warning");
    let rule = |(id, meaning, level)| {
        json!({
            "id": id,
            "shortDescription": {"text": meaning},
            "fullDescription": {"text": meaning},
            "help": {"text": meaning},
            "defaultConfiguration": {"level": level},
        })
    };
    kinds.chain([unchecked]).map(rule).collect()
}

/// A message in which nothing reads as one of SARIF's links or placeholders.
fn message(text: &str) -> Value {
    let text = text.replace("](", "] (");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

struct Writer<'a> {
    files: Files<'a>,
    /// The location of each source file, which takes a search on disk.
    artifacts: HashMap<String, Value>,
    root: &'a Path,
}

impl Writer<'_> {
    fn finding(&mut self, finding: &Finding) -> Value {
        let mut lines = vec![finding.title()];
        let labels = finding.labels();
        lines.extend(
            labels
                .iter()
                .map(|(_, at, label)| format!("{}: {label}", place(at))),
        );
        lines.extend(finding.context());
        lines.extend(WarpTable::new(&finding.warps).map(|table| table.to_text()));
        lines.extend(finding.conclusion().into_iter().chain(finding.whence()));
        lines.extend(finding.help());
        let related = labels.iter().enumerate().map(|(id, (_, at, label))| {
            json!({
                "id": id,
                "physicalLocation": self.physical(at),
                "message": message(label),
            })
        });
        let related: Value = related.collect();
        let at = labels
            .iter()
            .map(|&(_, at, _)| at)
            .min_by_key(|at| at.line == 0);
        let mut result = json!({
            "ruleId": finding.kind,
            "level": if finding.severity == Severity::Error { "error" } else { "note" },
            "message": message(&lines.join("\n")),
            "locations": [self.location(at, &finding.kernel)],
            "relatedLocations": related,
            "occurrenceCount": finding.launches.max(1),
        });
        let inlined = labels
            .iter()
            .filter(|(access, ..)| !access.stack.is_empty());
        let mut stacks: Vec<_> = inlined
            .map(|(access, _, label)| self.stack(access, label))
            .collect();
        let works = finding
            .works()
            .map(|work| (&work.host_stack, format!("of {}", work.noun())));
        let origin = finding
            .origin
            .iter()
            .filter(|_| !finding.is_between_launches());
        let origin = origin.map(|origin| (&origin.host_stack, "that launched it".into()));
        let calls = works.chain(origin).filter(|(stack, _)| !stack.is_empty());
        stacks.extend(calls.map(|(stack, whose)| self.host_stack(stack, &whose)));
        if !stacks.is_empty() {
            result["stacks"] = stacks.into();
        }
        if let Some(flags) = &finding.replay {
            result["properties"] = json!({"replay": flags});
        }
        if let Some(origin) = &finding.origin {
            result["properties"]["origin"] = json!(origin);
        }
        if let Some(reason) = &finding.suppressed {
            result["suppressions"] = json!([{"kind": "external", "justification": reason}]);
        }
        if let (Some(help), insertions @ [_, ..]) = (finding.help(), finding.insertions()) {
            let changes = self.changes(insertions);
            result["fixes"] = json!([{"description": message(&help), "artifactChanges": changes}]);
        }
        result
    }

    /// The inlined frames of an access, innermost first.
    fn stack(&mut self, access: &Access, label: &str) -> Value {
        let frame = |at| json!({"location": {"physicalLocation": self.physical(at)}});
        let frames: Value = access.frames().rev().map(frame).collect();
        json!({"message": message(label), "frames": frames})
    }

    /// Some of the host's calls, innermost first. `whose` goes on from "the host's calls".
    fn host_stack(&mut self, stack: &[HostFrame], whose: &str) -> Value {
        let frame = |frame: &HostFrame| {
            let mut location = json!({});
            if let Some((file, line)) = frame.file.clone().zip(frame.line) {
                let column = 0;
                location["physicalLocation"] = self.physical(&Position { file, line, column });
            }
            if let Some(name) = &frame.function {
                location["logicalLocations"] =
                    json!([{"kind": "function", "fullyQualifiedName": name}]);
            }
            json!({"location": location})
        };
        let frames: Value = stack.iter().map(frame).collect();
        json!({"message": message(&format!("the host's calls {whose}")), "frames": frames})
    }

    fn gap(&mut self, gap: &Gap<'_>) -> Value {
        json!({
            "ruleId": UNCHECKED,
            "level": "warning",
            "message": message(&format!("{}\n{}", gap.title(), gap.reasons.join("\n"))),
            "locations": [self.location(gap.at, gap.kernel)],
        })
    }

    /// One change for each file, as the standard asks.
    fn changes(&mut self, insertions: &[Insertion]) -> Value {
        let files = crate::snippet::files_of(insertions.iter().map(|i| &i.before));
        let change = |file| {
            let here = insertions.iter().filter(|i| i.before.file == file);
            let replacements = here.map(|Insertion { before, text, .. }| {
                json!({
                    "deletedRegion": {"startLine": before.line.max(1), "startColumn": 1, "endColumn": 1},
                    "insertedContent": {"text": self.files.indented(text, before) + "\n"},
                })
            });
            let replacements: Value = replacements.collect();
            json!({"artifactLocation": self.source(file), "replacements": replacements})
        };
        files.into_iter().map(change).collect()
    }

    fn location(&mut self, at: Option<&Position>, kernel: &str) -> Value {
        let mut location = json!({});
        if let Some(at) = at {
            location["physicalLocation"] = self.physical(at);
        } else if let Some(subject) = self.files.sources.subject() {
            location["physicalLocation"] = json!({"artifactLocation": self.artifact(&subject)});
        }
        if !kernel.is_empty() {
            location["logicalLocations"] = json!([{
                "kind": "function",
                "fullyQualifiedName": full_kernel_name(kernel),
                "decoratedName": kernel,
            }]);
        }
        location
    }

    fn physical(&mut self, at: &Position) -> Value {
        let mut location = json!({"artifactLocation": self.source(&at.file)});
        if at.line > 0 {
            location["region"] = json!({"startLine": at.line});
        }
        if let Some(code) = self.files.code(at) {
            location["region"]["snippet"] = json!({"text": code});
        }
        location
    }

    fn source(&mut self, file: &str) -> Value {
        if let Some(known) = self.artifacts.get(file) {
            return known.clone();
        }
        let path = self.files.sources.locate(file);
        let artifact =
            self.artifact(&path.unwrap_or_else(|| PathBuf::from(file.replace('\\', "/"))));
        self.artifacts.insert(file.into(), artifact.clone());
        artifact
    }

    fn artifact(&self, path: &Path) -> Value {
        let path = path.strip_prefix(self.root).unwrap_or(path);
        let uri = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED);
        if path.has_root() {
            json!({"uri": format!("file://{uri}")})
        } else {
            json!({"uri": uri.to_string(), "uriBaseId": "%SRCROOT%"})
        }
    }
}
