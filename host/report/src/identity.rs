//! What tells one finding from another: its kernel, its kind, its variable and its call paths.
//!
//! A call path is the inlined frames of an access that are the user's. So two races behind one call
//! are two findings, while a library's internals, and the copies of an unrolled loop, are one.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::library::is_library;
use crate::{Access, Finding, Kind, Position};

/// A file and a line. Columns are left out, since compilers do not agree on them.
pub type Line<'r> = (&'r str, u32);

/// Two findings are the same if this is equal.
#[derive(PartialEq, Eq, Hash)]
struct Identity<'r> {
    kind: Kind,
    is_between_launches: bool,
    kernel: &'r str,
    variables: Vec<&'r str>,
    paths: Vec<Vec<Line<'r>>>,
}

impl Position {
    fn as_line(&self) -> Line<'_> {
        (&self.file, self.line)
    }
}

impl Access {
    /// Its frames, outermost first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = &Position> {
        std::iter::once(&self.at).chain(self.stack.iter().rev())
    }
}

fn sorted_set<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.collect();
    items.sort_unstable();
    items.dedup();
    items
}

impl Finding {
    /// The outermost files and lines of the witness, sorted and without repeats.
    pub fn lines(&self) -> Vec<Line<'_>> {
        sorted_set(self.accesses.iter().map(|access| access.at.as_line()))
    }

    /// The frames of one of its accesses that count, outermost first. There is at least one.
    ///
    /// Where the kernel itself is a library's, no frame may be the user's. The frames then count
    /// as far as the line at which the witness's accesses part.
    fn own_frames<'r>(&self, access: &'r Access) -> Vec<&'r Position> {
        let inner = access.stack.iter().rev();
        let mut frames = vec![&access.at];
        frames.extend(inner.filter(|frame| !is_library(&frame.file)));
        if frames.len() > 1 || access.stack.is_empty() || !is_library(&access.at.file) {
            return frames;
        }
        let parting = |other: &Access| {
            let mut pairs = std::iter::zip(access.frames(), other.frames());
            pairs.position(|(ours, theirs)| ours.as_line() != theirs.as_line())
        };
        let depth = self.accesses.iter().filter_map(parting).max();
        access.frames().take(depth.unwrap_or(0) + 1).collect()
    }

    /// The line that a report shows for one of its accesses: the innermost that is the user's.
    pub fn shown<'r>(&self, access: &'r Access) -> &'r Position {
        self.own_frames(access).pop().unwrap_or(&access.at)
    }

    /// The call path of one of its accesses, outermost first. A line is in it once, so that a loop
    /// which is unrolled by recursion has one path.
    pub fn call_path<'r>(&self, access: &'r Access) -> Vec<Line<'r>> {
        let mut path = Vec::new();
        for frame in self.own_frames(access) {
            if !path.contains(&frame.as_line()) {
                path.push(frame.as_line());
            }
        }
        path
    }

    /// The call paths of the witness, sorted and without repeats.
    pub fn call_paths(&self) -> Vec<Vec<Line<'_>>> {
        sorted_set(self.accesses.iter().map(|access| self.call_path(access)))
    }

    /// The variables of the witness, as mangled, sorted and without repeats.
    pub fn variables(&self) -> Vec<&str> {
        sorted_set(self.accesses.iter().filter_map(|a| a.symbol.as_deref()))
    }

    fn identity(&self) -> Identity<'_> {
        Identity {
            kind: self.kind,
            is_between_launches: self.is_between_launches(),
            kernel: &self.kernel,
            variables: self.variables(),
            paths: self.call_paths(),
        }
    }

    /// Whether both have one kernel, one kind, the same variables and the same call paths.
    pub fn is_same(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

/// Finds, in constant time, the finding of a list that [is the same](Finding::is_same) as another.
#[derive(Default)]
pub struct FindingIndex {
    hasher: RandomState,
    /// Positions in the list, by the hash of the identity. One whose hash is taken has the next.
    positions: HashMap<u64, usize>,
}

impl FindingIndex {
    /// The position in `list` of the finding that is the same as `finding`, if one has been noted.
    pub fn find(&self, list: &[Finding], finding: &Finding) -> Option<usize> {
        self.search(list, finding).ok()
    }

    /// The same. If there is none, it notes that `finding` is, or will be, at `position`.
    pub fn find_or_note(
        &mut self,
        list: &[Finding],
        finding: &Finding,
        position: usize,
    ) -> Option<usize> {
        match self.search(list, finding) {
            Ok(known) => Some(known),
            Err(free) => self.positions.insert(free, position),
        }
    }

    /// That position, or else the hash under which to note `finding`.
    fn search(&self, list: &[Finding], finding: &Finding) -> Result<usize, u64> {
        let identity = finding.identity();
        let mut hash = self.hasher.hash_one(&identity);
        while let Some(&known) = self.positions.get(&hash) {
            if list[known].identity() == identity {
                return Ok(known);
            }
            hash = hash.wrapping_add(1);
        }
        Err(hash)
    }
}
