//! Where a block's tables are, worked out from one thread's registers.

use core::mem::offset_of;

use super::machine;
pub use crate::tables::OWNER_BITS;
use crate::tables::{Board, Column, Entry, LANES, ROW_BYTES, Summary, Workspace, linked};
use crate::thread;

/// The address of a field of the board.
macro_rules! on_board {
    ($board:expr, $field:ident) => {
        $board + core::mem::offset_of!(crate::tables::Board, $field) as u64
    };
}
pub(super) use on_board;

#[inline(always)]
pub fn table_bytes() -> u32 {
    linked::table_rows() * ROW_BYTES
}

#[inline(always)]
pub fn warps() -> u32 {
    linked::threads().div_ceil(LANES)
}

/// The calling thread's number in its block.
#[inline(always)]
pub fn thread_number() -> u32 {
    if linked::block_x() == linked::threads() {
        return thread::thread_idx_x();
    }
    let row = thread::thread_idx_z() * linked::block_y() + thread::thread_idx_y();
    row * linked::block_x() + thread::thread_idx_x()
}

/// The calling block's number in the grid.
#[inline(always)]
pub fn block_number() -> u64 {
    let row = thread::block_idx_z() * thread::grid_dim_y() + thread::block_idx_y();
    u64::from(row) * u64::from(thread::grid_dim_x()) + u64::from(thread::block_idx_x())
}

#[inline(always)]
pub fn cluster_size() -> u32 {
    linked::cluster_x() * linked::cluster_y() * linked::cluster_z()
}

/// The calling block's rank in its cluster.
#[inline(always)]
pub fn rank() -> u32 {
    let within = |index: u32, extent: u32| index.checked_rem(extent).unwrap_or(0);
    let z = within(thread::block_idx_z(), linked::cluster_z());
    let row = z * linked::cluster_y() + within(thread::block_idx_y(), linked::cluster_y());
    row * linked::cluster_x() + within(thread::block_idx_x(), linked::cluster_x())
}

/// The number in the grid of the calling block's cluster.
#[inline(always)]
pub fn cluster_number() -> u64 {
    let along = |index: u32, extent: u32| u64::from(index.checked_div(extent).unwrap_or(0));
    let (x, y) = (linked::cluster_x(), linked::cluster_y());
    let z = along(thread::block_idx_z(), linked::cluster_z());
    let row = z * along(thread::grid_dim_y(), y) + along(thread::block_idx_y(), y);
    row * along(thread::grid_dim_x(), x) + along(thread::block_idx_x(), x)
}

#[inline(always)]
pub fn mailbox(workspace: u64) -> u64 {
    machine::load(workspace + offset_of!(Workspace, mailbox) as u64)
}

/// The address of the summary of the epoch with this tag.
#[inline(always)]
pub fn summary(board: u64, tag: u32) -> u64 {
    board + u64::from(offset_of!(Board, summaries) as u32 + tag % 2 * size_of::<Summary>() as u32)
}

/// The owner of the calling thread's first epoch. Blocks start from scattered tags, so that what
/// one leaves in the map rarely alarms the next.
#[inline(always)]
pub fn first_owner() -> u32 {
    let scatter = |index: u32, factor: u32| (index + 1).wrapping_mul(factor);
    let tag = scatter(thread::block_idx_x(), 0x9e37_79b9)
        .wrapping_add(scatter(thread::block_idx_y(), 0xc13f_a9a9))
        .wrapping_add(scatter(thread::block_idx_z(), 0x91e1_0da5));
    tag >> OWNER_BITS << OWNER_BITS | thread_number()
}

/// The thread that an owner names.
#[inline(always)]
pub fn thread_of(owner: u32) -> u32 {
    owner % (1 << OWNER_BITS)
}

/// Bytes from one entry of a column to the next.
#[inline(always)]
fn entry_stride() -> u32 {
    if linked::uniform() != 0 {
        size_of::<Entry>() as u32
    } else {
        ROW_BYTES
    }
}

/// One thread's column of its warp's table, by the address of its first entry.
#[derive(Clone, Copy)]
pub struct Log(pub u64);

impl Log {
    /// The column of a slot that `cursor` points into. Tables are aligned to their size.
    #[inline(always)]
    pub fn of(cursor: u64) -> Self {
        Self(cursor & !u64::from(table_bytes() - ROW_BYTES))
    }

    /// How many entries of a slot's column lie before `cursor`.
    #[inline(always)]
    pub fn filled(cursor: u64) -> u32 {
        (cursor as u32 & (table_bytes() - 1)) / ROW_BYTES
    }

    #[inline(always)]
    pub fn row(self, row: u32) -> u64 {
        self.0 + u64::from(row * entry_stride())
    }

    #[inline(always)]
    pub fn entry(self, row: u32) -> Entry {
        machine::load_entry(self.row(row))
    }

    #[inline(always)]
    pub fn column(self) -> Column {
        machine::load_column(self.row(linked::table_rows() - 1))
    }

    #[inline(always)]
    pub fn set_column(self, column: Column) {
        machine::store_column(self.row(linked::table_rows() - 1), column);
    }
}

/// What one thread has logged in an epoch.
#[derive(Clone, Copy)]
pub struct Entries {
    pub log: Log,
    pub rows: u32,
    pub thread: u32,
}

impl Entries {
    #[inline(always)]
    pub fn new(log: Log, rows: u32, owner: u32) -> Self {
        let thread = thread_of(owner);
        Self { log, rows, thread }
    }

    /// The entries of a slot's column that lie before `cursor`.
    #[inline(always)]
    pub fn before(cursor: u64, owner: u32) -> Self {
        Self::new(Log::of(cursor), Log::filled(cursor), owner)
    }

    #[inline(always)]
    pub fn each(self, mut visit: impl FnMut(Entry)) {
        for row in 0..self.rows {
            visit(self.log.entry(row));
        }
    }
}

/// A block's slot, by its address.
#[derive(Clone, Copy)]
pub struct Slot(pub u64);

impl Slot {
    /// Stands in where the board and the map are both in shared memory.
    pub const NONE: Self = Self(0);

    #[inline(always)]
    pub fn numbered(workspace: u64, number: u32) -> Self {
        Self(workspace + u64::from(linked::slots_offset() + number * linked::slot_bytes()))
    }

    /// The slot of the thread with this cursor and owner.
    #[inline(always)]
    pub fn of(cursor: u64, owner: u32) -> Self {
        let warp = owner % (1 << OWNER_BITS) / LANES;
        Self((cursor & !u64::from(table_bytes() - 1)) - u64::from(warp * table_bytes()))
    }

    #[inline(always)]
    pub fn log(self, thread: u32) -> Log {
        let lane = thread % LANES * size_of::<Entry>() as u32;
        Log(self.0 + u64::from(thread / LANES * table_bytes() + lane))
    }

    #[inline(always)]
    pub fn board(self) -> u64 {
        self.place(linked::board_in_slot(), linked::board_offset())
    }

    #[inline(always)]
    pub fn map(self) -> u64 {
        self.place(linked::map_in_slot(), linked::map_offset())
    }

    #[inline(always)]
    fn place(self, in_slot: u32, offset: u32) -> u64 {
        let shared = machine::shared_base();
        (if in_slot != 0 { self.0 } else { shared }) + u64::from(offset)
    }
}
