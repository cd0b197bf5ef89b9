//! Which lanes of a warp run next.
//!
//! The lanes that are furthest behind in the program's order go first, and lanes that reach the
//! same op go on together. Lanes that have yielded stand aside until no others can run.

/// Lanes that are at the same op.
#[derive(Clone, Copy)]
pub struct Path {
    pub pc: u32,
    pub lanes: u32,
}

/// The lanes of a warp that could run.
#[derive(Default)]
pub struct Paths {
    /// By descending `pc`.
    paths: Vec<Path>,
    yielded: u32,
}

impl Paths {
    pub fn clear(&mut self) {
        self.paths.clear();
        self.yielded = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether some lanes that could run are not among the next to do so.
    pub fn is_diverged(&self) -> bool {
        self.paths.len() > 1 || self.lanes() & self.yielded != 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Path> {
        self.paths.iter().copied()
    }

    pub fn lanes(&self) -> u32 {
        self.paths.iter().fold(0, |lanes, path| lanes | path.lanes)
    }

    #[inline(always)]
    pub fn add(&mut self, pc: u32, lanes: u32) {
        match self.paths.last_mut() {
            _ if lanes == 0 => {}
            Some(last) if last.pc == pc => last.lanes |= lanes,
            Some(last) if last.pc < pc => self.insert(Path { pc, lanes }),
            _ => self.paths.push(Path { pc, lanes }),
        }
    }

    fn insert(&mut self, new: Path) {
        match self.paths.iter().position(|path| path.pc <= new.pc) {
            Some(index) if self.paths[index].pc == new.pc => self.paths[index].lanes |= new.lanes,
            index => self.paths.insert(index.unwrap_or(self.paths.len()), new),
        }
    }

    /// Removes the lanes that run next. They may go on until they reach or pass the op returned.
    #[inline(always)]
    pub fn take(&mut self) -> Option<(Path, u32)> {
        if self.yielded != 0
            && let Some(found) = self.take_unyielded()
        {
            return Some(found);
        }
        let path = self.paths.pop()?;
        Some((path, self.paths.last().map_or(u32::MAX, |next| next.pc)))
    }

    fn take_unyielded(&mut self) -> Option<(Path, u32)> {
        let Some(index) = self.next_unyielded() else {
            self.yielded = 0;
            return None;
        };
        let Path { pc, lanes } = self.paths[index];
        match lanes & self.yielded {
            0 => _ = self.paths.remove(index),
            left => self.paths[index].lanes = left,
        }
        let limit = (self.next_unyielded()).map_or(u32::MAX, |next| self.paths[next].pc);
        let lanes = lanes & !self.yielded;
        Some((Path { pc, lanes }, limit))
    }

    fn next_unyielded(&self) -> Option<usize> {
        (self.paths.iter()).rposition(|path| path.lanes & !self.yielded != 0)
    }

    /// Makes the lanes that would run next stand aside.
    pub fn yield_next(&mut self) {
        if let Some(index) = self.next_unyielded() {
            self.yielded |= self.paths[index].lanes;
        }
    }

    /// Makes these lanes stand aside too.
    pub fn stand_aside(&mut self, lanes: u32) {
        self.yielded |= lanes;
    }

    /// Makes exactly these lanes stand aside.
    pub fn set_yielded(&mut self, lanes: u32) {
        self.yielded = lanes;
    }
}
