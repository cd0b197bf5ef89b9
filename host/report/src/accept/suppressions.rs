//! The suppression file: patterns that people write, each with a reason.

use serde::Deserialize;
use toml::Spanned;
use wildmatch::WildMatch;

use super::FileError;
use crate::{Access, Finding, Kind, Position, Report};

const VERSION: i64 = 1;

/// The entries of one suppression file.
#[derive(Debug)]
pub struct Suppressions {
    name: String,
    /// Each with the line on which it starts.
    entries: Vec<(usize, Entry)>,
}

#[derive(Deserialize)]
struct Header {
    version: Option<Spanned<i64>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: i64,
    #[serde(default)]
    suppress: Vec<Spanned<Entry>>,
}

/// A finding must match every field that is given.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    #[serde(default)]
    reason: String,
    kind: Option<Kind>,
    kernel: Option<String>,
    variable: Option<String>,
    file: Option<String>,
    lines: Option<Vec<u32>>,
}

impl Suppressions {
    /// Reads the text of a file, which messages call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self, FileError> {
        let line_at = |offset| 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count();
        let error = |offset, cause: &str| FileError(format!("{name}:{}: {cause}", line_at(offset)));
        let malformed = |e: toml::de::Error| error(e.span().map_or(0, |s| s.start), e.message());
        match toml::from_str::<Header>(text).map_err(malformed)?.version {
            None => return Err(error(0, "the file must start with `version = 1`")),
            Some(version) if *version.get_ref() != VERSION => {
                let cause = format!("this grace-rs reads version {VERSION}, not {version}");
                return Err(error(version.span().start, &cause));
            }
            Some(_) => {}
        }
        let file: File = toml::from_str(text).map_err(malformed)?;
        let entries = file.suppress.into_iter().map(|entry| {
            let start = entry.span().start;
            match entry.get_ref().flaw() {
                Some(flaw) => Err(error(start, flaw)),
                None => Ok((line_at(start), entry.into_inner())),
            }
        });
        Ok(Self {
            name: name.into(),
            entries: entries.collect::<Result<_, _>>()?,
        })
    }

    /// Makes a note of each error that an entry matches, and warns of the entries that match nothing.
    pub fn apply(&self, report: &mut Report) {
        let mut elsewhere = Vec::new();
        for (line, entry) in &self.entries {
            let findings = 0..report.findings.len();
            let matched: Vec<_> = findings
                .filter(|&i| entry.matches(&report.findings[i]))
                .collect();
            for &index in &matched {
                report.accept(index, entry.reason.trim());
            }
            if !matched.is_empty() {
                continue;
            }
            let mut launched = report.kernels.iter();
            if entry.kernel.is_none() || launched.any(|l| entry.matches_kernel(&l.kernel)) {
                report.warnings.push(format!(
                    "{}:{line}: this suppression matches no finding; remove it if the code was fixed",
                    self.name
                ));
            } else {
                elsewhere.push(line.to_string());
            }
        }
        // One file may serve many runs, so these share a warning.
        report.warnings.extend(match elsewhere.as_slice() {
            [] => None,
            [line] => Some(format!(
                "{}:{line}: this suppression matches no finding, as its kernel was not launched",
                self.name
            )),
            lines => Some(format!(
                "{}: the suppressions at lines {} match no finding, as their kernels were not launched",
                self.name,
                lines.join(", ")
            )),
        });
    }
}

/// Whether `pattern`, if there is one, matches one of `names`.
fn allows(pattern: Option<&str>, names: &[&str]) -> bool {
    let pattern = pattern.map(WildMatch::new);
    pattern.is_none_or(|pattern| names.iter().any(|name| pattern.matches(name)))
}

impl Entry {
    fn flaw(&self) -> Option<&'static str> {
        if self.reason.trim().is_empty() {
            Some("each suppression needs a `reason`")
        } else if self.kernel.is_none() && self.variable.is_none() && self.file.is_none() {
            Some(
                "a suppression needs a `kernel`, a `variable` or a `file`; --allow takes a whole kind",
            )
        } else {
            None
        }
    }

    fn matches(&self, finding: &Finding) -> bool {
        let is_about_accesses =
            self.variable.is_some() || self.file.is_some() || self.lines.is_some();
        self.kind.is_none_or(|kind| kind.covers(finding.kind))
            && finding.kernels().any(|kernel| self.matches_kernel(kernel))
            && !(is_about_accesses && finding.accesses.is_empty())
            && finding.accesses.iter().all(|a| self.matches_access(a))
    }

    fn matches_kernel(&self, mangled: &str) -> bool {
        let name = grace_demangle::function(mangled);
        let names = [mangled, &name, grace_demangle::unqualified(&name)];
        allows(self.kernel.as_deref(), &names)
    }

    fn matches_access(&self, access: &Access) -> bool {
        let name = access.symbol.as_deref().map(grace_demangle::variable);
        let name = name.or_else(|| access.buffer.as_ref().map(|buffer| buffer.name()));
        let names = Vec::from_iter(access.symbol.iter().chain(&name).map(String::as_str));
        let mut frames = std::iter::once(&access.at).chain(&access.stack);
        allows(self.variable.as_deref(), &names) && frames.any(|at| self.matches_position(at))
    }

    /// The PTX may have been built in any folder, so a pattern need only match the end of a path.
    fn matches_position(&self, at: &Position) -> bool {
        let path = at.file.replace('\\', "/");
        let tails = path.match_indices('/').map(|(slash, _)| &path[slash + 1..]);
        let tails: Vec<_> = tails.chain([path.as_str()]).collect();
        let pattern = self.file.as_ref().map(|file| file.replace('\\', "/"));
        let pattern = pattern.as_deref().map(|file| file.trim_start_matches("./"));
        allows(pattern, &tails) && self.lines.as_ref().is_none_or(|l| l.contains(&at.line))
    }
}
