//! The numbers that the instrumenter links into the runtime, so that `ptxas` can fold them.

macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The geometry of one instrumented launch. A switch is 0 or 1.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Settings {
            $($(#[$doc])* pub $name: u32,)*
        }

        impl Settings {
            /// Each value, with the symbol that stands for it in the runtime's PTX.
            pub fn symbols(&self) -> impl Iterator<Item = (&'static str, u32)> {
                [$((concat!("grace_", stringify!($name)), self.$name),)*].into_iter()
            }
        }

        #[cfg(all(target_arch = "nvptx64", feature = "runtime"))]
        pub(crate) mod linked {
            $(
                #[inline(always)]
                pub fn $name() -> u32 {
                    let value;
                    // SAFETY: the instrumenter replaces the symbol with a number.
                    unsafe {
                        core::arch::asm!(
                            concat!("mov.u32 {}, grace_", stringify!($name), ";"),
                            out(reg32) value,
                            options(pure, nomem, nostack),
                        );
                    }
                    value
                }
            )*
        }
    };
}

settings! {
    /// Threads in a block.
    threads,
    /// 65536 over the warps in a block, rounded up.
    warps_reciprocal,
    /// The block's extent along x.
    block_x,
    /// The block's extent along y.
    block_y,
    /// Whether the barriers are uniform, so that columns are in local memory and there are no slots.
    uniform,
    /// Rows in a warp's table, the row of columns included. A power of two.
    table_rows,
    /// Slots in the pool.
    slots,
    /// Slots for each multiprocessor, or 0 if every block of the grid has a slot of its own.
    slots_per_multiprocessor,
    /// Bytes from one slot to the next: a multiple of a table's size.
    slot_bytes,
    /// Where slot 0 starts in the workspace: a multiple of a table's size.
    slots_offset,
    /// Whether the board is in the slot, and not in shared memory.
    board_in_slot,
    /// Where the board starts in the slot or in shared memory.
    board_offset,
    /// Whether the map is in the slot, and not in shared memory.
    map_in_slot,
    /// Where the map starts in the slot or in shared memory.
    map_offset,
    /// log2 of the bytes that one cell of the map covers. No logged write is narrower.
    grain,
    /// Rows in the ring. A power of two.
    ring_rows,
    /// Where the stamps start in the mapped memory.
    stamps_offset,
    /// Where the ring starts in the mapped memory.
    ring_offset,
    /// The first probe that stores two bytes.
    first_half,
    /// The first probe that stores a word.
    first_word,
    /// The first probe of an atomic update.
    first_atomic,
    /// The first probe of a read.
    first_read,
    /// Whether any read is logged.
    has_reads,
    /// Whether every epoch goes to the host.
    every_epoch,
    /// Whether the kernel is traced, and has no epochs.
    traces,
    /// A cluster's extent along x.
    cluster_x,
    /// A cluster's extent along y.
    cluster_y,
    /// A cluster's extent along z.
    cluster_z,
    /// The id of the barriers that the runtime adds.
    barrier,
}
