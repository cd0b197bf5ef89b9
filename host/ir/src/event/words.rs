//! Names for the words that are captured of each execution of an instruction.

use std::fmt;
use std::ops::Index;

use crate::Capture;

/// One captured value. It indexes the list of captures, and each record of their values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Word(u8);

/// Any number of values that are captured one after another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Words {
    start: u8,
    end: u8,
}

impl Words {
    /// Whether there are none.
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }
}

impl fmt::Debug for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}

impl fmt::Debug for Words {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries((self.start..self.end).map(Word))
            .finish()
    }
}

impl<T> Index<Word> for [T] {
    type Output = T;

    #[inline]
    fn index(&self, word: Word) -> &T {
        &self[usize::from(word.0)]
    }
}

impl<T> Index<Words> for [T] {
    type Output = [T];

    #[inline]
    fn index(&self, words: Words) -> &[T] {
        &self[usize::from(words.start)..usize::from(words.end)]
    }
}

/// The captures of one instruction. Only this makes a [`Word`], so whoever writes a record and
/// whoever reads it agree on its order.
#[derive(Default)]
pub(super) struct Captures(pub Vec<Capture>);

impl Captures {
    pub fn one(&mut self, capture: Capture) -> Word {
        Word(self.many([capture]).start)
    }

    /// No instruction has more than sixteen.
    pub fn many(&mut self, captures: impl IntoIterator<Item = Capture>) -> Words {
        let start = self.0.len() as u8;
        self.0.extend(captures);
        let end = self.0.len() as u8;
        Words { start, end }
    }
}
