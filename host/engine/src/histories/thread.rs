//! Unpacks one thread's history, a record at a time.

use grace_check::TableError;
use grace_device::tables::history::{NAMED, REMEMBERED};
use grace_instrument::{Field, Layout};
use grace_ir::Pointer;

use super::Definitions;

/// The rest of one thread's history.
pub(super) struct History<'a> {
    layouts: &'a [Layout],
    definitions: [&'a Definitions; 2],
    rank: u32,
    base: u32,
    /// Without them, every value is taken to be 0.
    values: Option<&'a [u64]>,
    /// What is left of each link, the next last.
    links: Vec<&'a [u64]>,
    /// The segments that the thread remembered, each with its name and the one that followed it last.
    remembered: Vec<(u64, &'a [u64], usize)>,
    current: usize,
    /// How many of the next segments the thread predicted.
    predicted: u64,
    segment: &'a [u64],
}

impl<'a> History<'a> {
    /// The history with this name, of a thread with this rank and this base.
    pub fn new(
        layouts: &'a [Layout],
        definitions: [&'a Definitions; 2],
        mut name: u64,
        (rank, base): (u32, u32),
        values: Option<&'a [u64]>,
    ) -> Result<Self, TableError> {
        let mut history = Self {
            layouts,
            definitions,
            rank,
            base,
            values,
            links: Vec::new(),
            remembered: Vec::new(),
            current: 0,
            predicted: 0,
            segment: &[],
        };
        while name != 0 {
            let is_cycle = history.links.len() > definitions.iter().map(|d| d.len()).sum();
            let link = history.look_up(name)?.split_first().filter(|_| !is_cycle);
            let (earlier, rest) = link.ok_or(TableError::Damaged)?;
            history.links.push(rest);
            name = *earlier;
        }
        Ok(history)
    }

    fn look_up(&self, name: u64) -> Result<&'a [u64], TableError> {
        let mut found = self.definitions.iter().filter_map(|all| all.get(&name));
        found
            .next()
            .map(|words| &**words)
            .ok_or(TableError::Damaged)
    }

    /// Moves on to the next segment, as the device's prediction did. Tells whether there is one.
    fn next_segment(&mut self) -> Result<bool, TableError> {
        while self.predicted == 0 {
            let Some(link) = self.links.last_mut() else {
                return Ok(false);
            };
            match link.split_off_first() {
                None => _ = self.links.pop(),
                Some(&count) if count < NAMED => self.predicted = count,
                Some(&name) => return self.remember(name).map(|()| true),
            }
        }
        self.predicted -= 1;
        self.current = self
            .remembered
            .get(self.current)
            .ok_or(TableError::Damaged)?
            .2;
        self.segment = self.remembered[self.current].1;
        Ok(true)
    }

    fn remember(&mut self, name: u64) -> Result<(), TableError> {
        let known = self.remembered.iter().position(|entry| entry.0 == name);
        if known.is_none() && self.remembered.len() == REMEMBERED as usize {
            self.remembered.clear();
        }
        let index = known.unwrap_or(self.remembered.len());
        if let Some(last) = self.remembered.get_mut(self.current) {
            last.2 = index;
        }
        if known.is_none() {
            self.remembered.push((name, self.look_up(name)?, index));
        }
        (self.current, self.segment) = (index, self.remembered[index].1);
        Ok(())
    }

    /// Gives the number of the next record's instruction, and puts a word for each capture in `words`.
    pub fn next(&mut self, words: &mut Vec<u64>) -> Result<Option<u32>, TableError> {
        while self.segment.is_empty() {
            if !self.next_segment()? {
                return Ok(None);
            }
        }
        let number = self.segment[0] as u32;
        let layout = self
            .layouts
            .get(number as usize)
            .ok_or(TableError::Damaged)?;
        let take = |from: &mut &'a [u64], words: u32| {
            let taken = from
                .split_off(..words as usize)
                .ok_or(TableError::Damaged)?;
            Ok(bytemuck::cast_slice::<u64, u32>(taken).iter())
        };
        let mut record = take(&mut self.segment, layout.words())?;
        let mut values = match &mut self.values {
            Some(values) => take(values, layout.value_words())?,
            None => [].iter(),
        };
        let half = |from: &mut std::slice::Iter<'_, u32>| from.next().copied().unwrap_or(0);
        let whole = |from: &mut _| u64::from(half(from)) | u64::from(half(from)) << 32;
        record.next();
        words.clear();
        words.extend(layout.0.iter().map(|field| match *field {
            Field::Constant(word) => word,
            Field::Dropped => 0,
            Field::Narrow => half(&mut record).into(),
            Field::Wide => whole(&mut record),
            Field::Offset { is_relative } => {
                let offset =
                    half(&mut record).wrapping_add(if is_relative { self.base } else { 0 });
                let rank = self.rank;
                Pointer::Shared { rank, offset }.encode()
            }
            Field::Relative => match Pointer::decode(whole(&mut record)) {
                Pointer::Shared { rank, offset } => {
                    let offset = offset.wrapping_add(self.base);
                    Pointer::Shared { rank, offset }.encode()
                }
                other @ Pointer::Other(_) => other.encode(),
            },
            Field::Value { is_wide: true } => whole(&mut values),
            Field::Value { is_wide: false } => half(&mut values).into(),
        }));
        Ok(Some(number))
    }
}
