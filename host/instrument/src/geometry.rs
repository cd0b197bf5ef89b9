//! Sizes the tables, the pool of slots and the ring, and places the board and the map.

use grace_analyze::{SurveyedKernel, Sync, sync};
use grace_device::tables::history::{CLOSING_ROWS, SEGMENT_WORDS};
use grace_device::tables::{
    ArrivalWords, Board, LOCAL_ROWS_LIMIT, MAX_SLOTS, Mailbox, ROW_BYTES, Settings, Violation,
    Workspace,
};
use grace_ptx::{Immediate, Operand};

use crate::Config;
use crate::probes::{Class, Probes};

/// The most device memory that the slots may take, whatever the grid.
const POOL_BYTES: u32 = 240 << 20;
/// Enough for the widest store, its lock-step mask, and the row of columns.
const MIN_TABLE_ROWS: u32 = 8;
/// The most entries in a column in local memory. The driver reserves a stack for every thread
/// that the card can hold, and with the runtime's own frames this makes it 1.2 KiB.
const LOCAL_ROWS: u32 = 96;
/// Enough for the longest record of a traced kernel: a store of eight elements.
const MIN_TRACE_ROWS: u32 = 16;

/// Caps on what the runtime uses. Small ones change no finding, and exercise the rare paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limits {
    /// The most rows in a warp's table.
    pub table_rows: u32,
    /// Rows in the ring. It is made larger if one epoch would not fit.
    pub ring_rows: u32,
    /// The most slots in the pool.
    pub slots: u32,
    /// The most shared memory that the board and the map may take, in bytes.
    pub spare_shared: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            table_rows: 512,
            ring_rows: 1 << 16,
            slots: MAX_SLOTS as u32,
            spare_shared: u32::MAX,
        }
    }
}

/// The memory of one instrumented launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// The numbers that were linked into the runtime.
    pub settings: Settings,
    /// The dynamic shared memory to launch with.
    pub shared_bytes: u32,
    /// The size of the workspace.
    pub workspace_bytes: usize,
    /// The alignment of the workspace.
    pub workspace_alignment: usize,
    /// How much of its start must be zero at launch.
    pub zeroed_bytes: usize,
    /// The size of the mapped host memory.
    pub mapped_bytes: usize,
}

impl Geometry {
    /// `records` counts those of the mailbox. `peak` gives the most entries that a column of a given
    /// capacity can come to hold.
    pub(crate) fn new(
        kernel: &SurveyedKernel<'_>,
        probes: &Probes<'_>,
        records: usize,
        config: &Config,
        peak: impl Fn(u32) -> u32,
    ) -> Self {
        let (shape, limits) = (kernel.shape, &config.limits);
        let logged = || {
            probes
                .logged()
                .map(|probe| &kernel.sites[probe.sites[0].index()])
        };
        let [cluster_x, cluster_y, cluster_z] = kernel.module.function(kernel.entry).cluster();
        let least_rows = if probes.traces {
            MIN_TRACE_ROWS
        } else {
            MIN_TABLE_ROWS
        };
        let mut settings = Settings {
            threads: shape.threads(),
            warps_reciprocal: (1_u32 << 16).div_ceil(shape.warps()),
            block_x: shape.block[0],
            block_y: shape.block[1],
            table_rows: least_rows,
            uniform: probes.epochs.is_some().into(),
            grain: grain(kernel, probes),
            first_half: probes.first_number(Class::HalfStore),
            first_word: probes.first_number(Class::WordStore),
            first_atomic: probes.first_number(Class::Atomic),
            first_read: probes.first_number(Class::Read),
            has_reads: logged().any(|site| !site.writes).into(),
            every_epoch: config.every_epoch.into(),
            traces: probes.traces.into(),
            cluster_x,
            cluster_y,
            cluster_z,
            barrier: barrier_id(kernel),
            ..Settings::default()
        };
        let mut shared_bytes = kernel.layout.size;
        if probes.epochs.is_some() {
            (shared_bytes, _) = place_board_and_map(&mut settings, kernel, probes, config);
            settings.table_rows =
                (limits.table_rows.next_power_of_two()).clamp(least_rows, LOCAL_ROWS_LIMIT);
            settings.ring_rows = (limits.ring_rows.max(2 * LOCAL_ROWS_LIMIT)).next_power_of_two();
        } else if probes.has_tables() {
            let in_slot;
            (shared_bytes, in_slot) = place_board_and_map(&mut settings, kernel, probes, config);
            size_pool(&mut settings, kernel, config, shared_bytes, in_slot);
            let needed =
                (peak(capacity(&settings, probes)) + closing_rows(probes)).next_power_of_two();
            settings.table_rows = needed.clamp(least_rows, settings.table_rows);

            let tables = shape.warps() * settings.table_rows * ROW_BYTES;
            settings.board_offset += settings.board_in_slot * tables;
            settings.map_offset += settings.map_in_slot * tables;
            settings.slot_bytes =
                (tables + in_slot).next_multiple_of(settings.table_rows * ROW_BYTES);
            let largest_message = match probes.histories {
                // Each lane's item has two words before its own.
                Some(_) => 3 + settings.table_rows.max(SEGMENT_WORDS),
                None => 1 + shape.warps() * settings.table_rows,
            };
            settings.ring_rows = limits.ring_rows.max(largest_message).next_power_of_two();
        }

        let table_bytes = settings.table_rows * ROW_BYTES;
        let zeroed_bytes = size_of::<Workspace>() + records * size_of::<u32>();
        settings.slots_offset = (zeroed_bytes as u32).next_multiple_of(table_bytes);
        settings.stamps_offset = (size_of::<Mailbox>() + records * size_of::<Violation>()) as u32;
        let stamps_end = settings.stamps_offset + settings.ring_rows * size_of::<u64>() as u32;
        settings.ring_offset = stamps_end.next_multiple_of(ROW_BYTES);
        Self {
            settings,
            shared_bytes,
            workspace_bytes: (settings.slots_offset + settings.slots * settings.slot_bytes)
                as usize,
            workspace_alignment: table_bytes as usize,
            zeroed_bytes,
            mapped_bytes: (settings.ring_offset + settings.ring_rows * ROW_BYTES) as usize,
        }
    }
}

/// The most entries that a column may get while its epoch is open.
pub(crate) fn capacity(settings: &Settings, probes: &Probes<'_>) -> u32 {
    let most = settings.table_rows - closing_rows(probes);
    match settings.uniform {
        0 => most,
        _ => most.min(LOCAL_ROWS),
    }
}

/// The rows at the end of a table that hold no entries.
fn closing_rows(probes: &Probes<'_>) -> u32 {
    probes.histories.as_ref().map_or(1, |_| CLOSING_ROWS)
}

/// log2 of the bytes in a cell of the map: those of the narrowest write that is logged.
fn grain(kernel: &SurveyedKernel<'_>, probes: &Probes<'_>) -> u32 {
    let sites = (probes.logged()).map(|probe| &kernel.sites[probe.sites[0].index()]);
    let sizes = sites.filter(|site| site.writes).map(|site| site.size);
    sizes.min().unwrap_or(16).ilog2()
}

/// Whether there is room in shared memory for both the board and the map.
pub(crate) fn map_fits_in_shared(
    kernel: &SurveyedKernel<'_>,
    probes: &Probes<'_>,
    config: &Config,
) -> bool {
    let mut settings = Settings {
        grain: grain(kernel, probes),
        ..Settings::default()
    };
    place_board_and_map(&mut settings, kernel, probes, config).1 == 0
}

/// Puts the board, then the map, in shared memory if there is room. Returns the shared memory that
/// a block then needs, and the bytes that go in its slot instead.
fn place_board_and_map(
    settings: &mut Settings,
    kernel: &SurveyedKernel<'_>,
    probes: &Probes<'_>,
    config: &Config,
) -> (u32, u32) {
    let (card, own) = (&config.card, kernel.layout.size);
    let residency = |shared| card.residency(kernel.shape.warps(), shared);
    // A map in shared memory is worth up to half the resident blocks.
    let least = card
        .one_wave(&kernel.shape, residency(own))
        .unwrap_or(residency(own).div_ceil(2));
    let fits = |total: u32| {
        let allowed = card
            .shared_per_block
            .min(own.saturating_add(config.limits.spare_shared));
        // A traced kernel's accesses are not held to their bounds, so nothing may lie beyond those.
        !probes.traces && total <= allowed && residency(total) >= least
    };
    let (mut shared, mut in_slot) = (own.max(size_of::<u32>() as u32), 0);
    let board_bytes =
        size_of::<Board>() + usize::from(probes.compares_barriers()) * size_of::<ArrivalWords>();
    let cells = probes
        .logged()
        .next()
        .map_or(0, |_| own.div_ceil(1 << settings.grain));
    let mut place = |bytes: u32| {
        let start = shared.next_multiple_of(align_of::<Board>() as u32);
        if fits(start + bytes) {
            shared = start + bytes;
            (0, start)
        } else {
            in_slot += bytes;
            (1, in_slot - bytes)
        }
    };
    (settings.board_in_slot, settings.board_offset) = place(board_bytes as u32);
    (settings.map_in_slot, settings.map_offset) = place(cells * 4);
    (shared, in_slot)
}

/// Chooses how many slots there are, and the largest tables that the pool then has room for.
fn size_pool(
    settings: &mut Settings,
    kernel: &SurveyedKernel<'_>,
    config: &Config,
    shared: u32,
    in_slot: u32,
) {
    let (warps, limits) = (kernel.shape.warps(), &config.limits);
    let residency = config.card.residency(warps, shared);
    let slot_bytes =
        |rows: u32| (warps * rows * ROW_BYTES + in_slot).next_multiple_of(rows * ROW_BYTES);
    let most = (POOL_BYTES / slot_bytes(settings.table_rows))
        .min(limits.slots)
        .clamp(1, MAX_SLOTS as u32);
    // A cluster's blocks wait for each other, so they must all have a slot.
    let most = if kernel.cluster_size() > 1 {
        MAX_SLOTS as u32
    } else {
        most
    };
    settings.slots = most.min(residency * config.card.multiprocessors);
    settings.slots_per_multiprocessor = residency;
    if kernel.shape.blocks() <= settings.slots.into() {
        settings.slots = kernel.shape.blocks() as u32;
        settings.slots_per_multiprocessor = 0;
    }
    while settings.table_rows * 2 <= limits.table_rows.min(1 << 15)
        && slot_bytes(settings.table_rows * 2) <= POOL_BYTES / settings.slots
    {
        settings.table_rows *= 2;
    }
}

/// An id that the kernel's own barriers use, so that the runtime's take up no other.
fn barrier_id(kernel: &SurveyedKernel<'_>) -> u32 {
    let functions = kernel
        .functions
        .iter()
        .map(|&id| kernel.module.function(id));
    let mut instructions = functions.flat_map(|function| function.instructions());
    let id = instructions.find_map(|(_, instruction)| match sync(instruction, &kernel.shape)? {
        Sync::Block {
            id: Operand::Immediate(Immediate::Int(id @ 0..16)),
        } => Some(id as u32),
        _ => None,
    });
    id.unwrap_or(0)
}
