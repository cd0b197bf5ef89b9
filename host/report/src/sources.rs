//! The source files that positions name, which may be missing or may have changed.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use crate::{Access, Fix, Position, Report};

/// Where a report gets source code.
pub trait Sources {
    /// The text of a file that a [`Position`] names, if it can be found.
    fn text(&self, file: &str) -> Option<String>;

    /// Whether this is the PTX itself, which positions name when there is no line information.
    fn is_ptx(&self, file: &str) -> bool;

    /// Where that file lies on this machine, if that is known.
    fn locate(&self, _file: &str) -> Option<PathBuf> {
        None
    }

    /// How to make a source file found, as a command.
    fn remedy(&self) -> &'static str {
        "put it beside the PTX"
    }

    /// The file that was checked, which stands for the place of a finding that has none.
    fn subject(&self) -> Option<PathBuf> {
        None
    }
}

/// Reads each file once.
pub(crate) struct Files<'s> {
    pub sources: &'s dyn Sources,
    read: HashMap<String, Rc<[String]>>,
}

impl<'s> Files<'s> {
    pub fn new(sources: &'s dyn Sources) -> Self {
        Self {
            sources,
            read: HashMap::new(),
        }
    }

    /// The lines of `file`; none if it is missing.
    pub fn lines(&mut self, file: &str) -> Rc<[String]> {
        let lines = self.read.entry(file.to_owned()).or_insert_with(|| {
            let text = self.sources.text(file).unwrap_or_default();
            text.lines().map(str::to_owned).collect()
        });
        lines.clone()
    }

    /// The line at a position, unless it is missing or blank.
    pub fn code(&mut self, at: &Position) -> Option<String> {
        let index = at.line.checked_sub(1)? as usize;
        let lines = self.lines(&at.file);
        let line = lines.get(index)?;
        (!line.trim().is_empty()).then(|| line.clone())
    }

    /// `statement`, indented to go before the line at a position.
    pub fn indented(&mut self, statement: &str, at: &Position) -> String {
        let lines = self.lines(&at.file);
        let above = lines.iter().take(at.line as usize).rev();
        let mut code = above.filter(|line| !line.trim().is_empty());
        let line = match code.next() {
            // It is the last statement of the block that this line closes.
            Some(line) if line.trim_start().starts_with('}') => code.next(),
            line => line,
        };
        let line = line.map_or("", String::as_str);
        let indent = line.chars().take_while(|c| matches!(c, ' ' | '\t'));
        indent.chain(statement.chars()).collect()
    }
}

impl Report {
    /// The files that the report's positions name.
    pub fn files(&self) -> BTreeSet<&str> {
        let mut files = BTreeSet::new();
        for finding in &self.findings {
            let frames = finding.accesses.iter().flat_map(Access::frames);
            let warps = finding.warps.iter().flat_map(|row| &row.at);
            let fix = finding.insertions().iter().map(|new| &new.before);
            let sites = finding.epoch.iter().flat_map(|epoch| &epoch.sites);
            let positions = frames
                .chain(warps)
                .chain(fix)
                .chain(sites.map(|site| &site.at));
            let positions = positions.filter(|at| at.line > 0);
            files.extend(positions.map(|at| at.file.as_str()));
        }
        let unchecked = self.unchecked.iter().flat_map(|part| &part.at);
        files.extend(unchecked.map(|at| at.file.as_str()));
        files
    }

    /// Every position in the report, so that a caller can say where its file lies.
    pub fn positions_mut(&mut self) -> Vec<&mut Position> {
        let mut positions = Vec::new();
        for finding in &mut self.findings {
            for access in &mut finding.accesses {
                positions.push(&mut access.at);
                positions.extend(&mut access.stack);
            }
            positions.extend(finding.warps.iter_mut().flat_map(|row| &mut row.at));
            if let Some(Fix::Verified(insertions)) = &mut finding.fix {
                positions.extend(insertions.iter_mut().map(|insertion| &mut insertion.before));
            }
            let sites = finding.epoch.iter_mut().flat_map(|epoch| &mut epoch.sites);
            positions.extend(sites.map(|site| &mut site.at));
        }
        positions.extend(self.unchecked.iter_mut().flat_map(|part| &mut part.at));
        positions
    }
}
