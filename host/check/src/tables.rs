//! Reads the messages that the device sends, and feeds their tables to the checker.

use grace_device::tables::{Column, Entry, Message, flags};
use rustc_hash::FxHashMap;

use crate::lanes::{Backlog, Step};
use crate::{Block, Checker, LANES, Races, Row, Rules, lanes};

/// The most entries that may wait for other lanes' tables, over all of a reader's blocks.
const MAX_WAITING: usize = 1 << 25;

/// What a probe's number stands for: sites at equal distances from the entry's offset.
#[derive(Clone, Debug, Default)]
pub struct Probe {
    /// The sites, in order of address.
    pub sites: Vec<u32>,
    /// Bytes from one to the next.
    pub stride: u32,
}

/// Why tables could not be checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableError {
    /// The message is not what the runtime writes.
    #[error("a table arrived damaged, perhaps by an out-of-bounds write of the kernel's")]
    Damaged,
    /// Too much is waiting to be put in order.
    #[error(
        "some lanes logged more than {MAX_WAITING} events while others of their warp logged none"
    )]
    Backlog,
    /// Too much is held for blocks that have not ended.
    #[error(
        "blocks that had not ended logged over 1 GiB that did not repeat; `--copy-back every-epoch` checks it as it comes"
    )]
    LongHistories,
    /// The check had to stop.
    #[error("the check was stopped before it had read every table")]
    Stopped,
}

/// Rows of a message.
type Rows<'m> = &'m [[Entry; LANES]];

/// Splits one warp's section off `rows`. Gives each of `present` with its state and its entries,
/// and the rows that follow.
pub fn columns(
    rows: Rows<'_>,
    present: u32,
) -> Result<
    (
        impl Iterator<Item = (usize, Column, impl Iterator<Item = Entry>)>,
        Rows<'_>,
    ),
    TableError,
> {
    let (columns, rows) = rows.split_first().ok_or(TableError::Damaged)?;
    let columns: &[Column; LANES] = bytemuck::cast_ref(columns);
    let longest = lanes(present)
        .map(|lane| columns[lane].rows())
        .max()
        .unwrap_or(0);
    let (filled, rest) = rows
        .split_at_checked(longest as usize)
        .ok_or(TableError::Damaged)?;
    let column = move |lane: usize| {
        let entries = filled[..columns[lane].rows() as usize]
            .iter()
            .map(move |row| row[lane]);
        (lane, columns[lane], entries)
    };
    Ok((lanes(present).map(column), rest))
}

#[derive(Default)]
struct Open {
    block: Block,
    warps: Vec<Backlog>,
    /// Whether it has had a race that is not known to be harmful.
    saw_benign: bool,
}

/// Checks the messages of some blocks. All of one block's must come to one reader, in order.
pub struct TableReader<'r> {
    rules: &'r Rules,
    probes: &'r [Probe],
    checker: Checker<'r>,
    /// The blocks of which more will come.
    open: FxHashMap<u64, Open>,
    spare: Option<Open>,
    waiting: usize,
}

impl<'r> TableReader<'r> {
    /// A reader for a kernel whose probes have these numbers.
    pub fn new(rules: &'r Rules, probes: &'r [Probe]) -> Self {
        let checker = Checker::new(rules);
        Self {
            rules,
            probes,
            checker,
            open: FxHashMap::default(),
            spare: None,
            waiting: 0,
        }
    }

    /// Has it give up once `must_stop` holds.
    pub fn until(self, must_stop: &'r (dyn Fn() -> bool + Sync)) -> Self {
        let checker = self.checker.until(must_stop);
        Self { checker, ..self }
    }

    /// Checks one message, given as its rows after the first. Returns whether its epoch's races are
    /// all known to be harmful, so that the same accesses with other values could add nothing.
    pub fn read(
        &mut self,
        message: &Message,
        mut rows: &[[Entry; LANES]],
    ) -> Result<bool, TableError> {
        let mut open = self.open.remove(&message.block).unwrap_or_else(|| {
            let mut open = self.spare.take().unwrap_or_default();
            self.checker.begin(&mut open.block, message.block);
            open.warps.resize_with(self.rules.warps(), Backlog::default);
            open.saw_benign = false;
            open
        });
        let warps = match message.kind {
            Message::SPILL if (message.warp as usize) < open.warps.len() => {
                message.warp..message.warp + 1
            }
            Message::EPOCH | Message::FOLLOWED | Message::END => 0..open.warps.len() as u32,
            _ => return Err(TableError::Damaged),
        };
        for warp in warps {
            rows = self.read_warp(&mut open, message, warp, rows)?;
        }
        if !rows.is_empty() {
            return Err(TableError::Damaged);
        }
        let is_last = matches!(message.kind, Message::EPOCH | Message::END);
        if is_last {
            self.checker.finish(&mut open.block);
        } else if message.kind == Message::FOLLOWED {
            self.checker.barrier(&mut open.block);
        }
        if self.checker.was_stopped {
            return Err(TableError::Stopped);
        }
        open.saw_benign |= self.checker.races.take_saw_benign();
        let are_all_harmful = !open.saw_benign;
        if is_last {
            self.spare = Some(open);
        } else {
            self.open.insert(message.block, open);
        }
        Ok(are_all_harmful)
    }

    /// Whether every block that was begun has been closed.
    pub fn is_complete(&self) -> bool {
        self.open.is_empty()
    }

    /// The races found so far.
    pub fn races(&self) -> &Races {
        &self.checker.races
    }

    /// The races found. A block that has not closed is checked on the entries that have arrived.
    pub fn into_races(mut self) -> Races {
        self.open
            .values_mut()
            .for_each(|open| self.checker.finish(&mut open.block));
        self.checker.races
    }

    /// Reads one warp's section, and returns the rows after it.
    fn read_warp<'m>(
        &mut self,
        open: &mut Open,
        message: &Message,
        warp: u32,
        mut rows: &'m [[Entry; LANES]],
    ) -> Result<&'m [[Entry; LANES]], TableError> {
        let (backlog, existing) = (
            &mut open.warps[warp as usize],
            self.rules.lanes_of(warp as usize),
        );
        self.waiting -= backlog.len();
        if message.kind != Message::END {
            let (columns, rest) = columns(rows, message.lanes & existing)?;
            for (lane, column, entries) in columns {
                backlog.extend(lane, entries);
                if column.has(flags::EXITED) {
                    self.checker.exit(&mut open.block, warp, 1 << lane);
                }
            }
            rows = rest;
        }
        backlog.complete = if message.kind == Message::SPILL {
            message.gone | !existing
        } else {
            u32::MAX
        };
        backlog.drain(|step| self.take(&mut open.block, warp, step))?;
        backlog.thin();
        self.waiting += backlog.len();
        if self.waiting > MAX_WAITING {
            return Err(TableError::Backlog);
        }
        Ok(rows)
    }

    fn take(&mut self, block: &mut Block, warp: u32, step: Step<'_>) -> Result<(), TableError> {
        let (present, probe, entries) = match step {
            Step::Access {
                lanes,
                probe,
                entries,
            } => (lanes, probe, entries),
            Step::Sync { lanes } => {
                self.checker.warp_sync(block, warp, lanes);
                return Ok(());
            }
        };
        let probe = self.probes.get(probe as usize).ok_or(TableError::Damaged)?;
        let site = self
            .rules
            .site(*probe.sites.first().ok_or(TableError::Damaged)?);
        let span = (probe.sites.len() as u32 - 1) * probe.stride + site.piece();
        let mut row = Row {
            site: 0,
            warp,
            lanes: present,
            offsets: entries.map(Entry::offset),
        };
        if lanes(present).any(|lane| row.offsets[lane] + span > self.rules.shared_bytes) {
            return Err(TableError::Damaged);
        }
        let values = site.stores().then(|| entries.map(|entry| entry.value));
        for &site in &probe.sites {
            row.site = site;
            self.checker.access(block, &row, values.as_ref());
            row.offsets = row.offsets.map(|offset| offset.wrapping_add(probe.stride));
        }
        Ok(())
    }
}
