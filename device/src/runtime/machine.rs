//! The instructions that the runtime is written in.

use core::arch::asm;

use crate::tables::{Column, Entry, Summary, linked};

/// Defines functions of one instruction each. A result is operand 0.
macro_rules! instructions {
    ($(fn $name:ident($($arg:ident: $ty:ty = $class:ident),*) $(-> $ret:ty = $out:ident)?: $text:expr;)*) => {$(
        #[inline(always)]
        pub fn $name($($arg: $ty),*) $(-> $ret)? {
            $(let result: $ret;)?
            // SAFETY: the runtime passes only addresses inside its own workspace, mailbox and
            // shared memory, and the registers named here are declared by the instrumenter.
            unsafe { asm!($text, $(out($out) result,)? $(in($class) $arg,)* options(nostack)) };
            $(<$ret>::from(result))?
        }
    )*};
}

// The thread's own state. The instrumenter keeps these in registers of the kernel.
instructions! {
    fn cursor() -> u64 = reg64: "mov.b64 {}, grace_cursor;";
    fn set_cursor(value: u64 = reg64): "mov.b64 grace_cursor, {};";
    fn owner() -> u32 = reg32: "mov.b32 {}, grace_owner;";
    fn set_owner(value: u32 = reg32): "mov.b32 grace_owner, {};";
    fn flags() -> u32 = reg32: "mov.b32 {}, grace_flags;";
    fn set_flags(value: u32 = reg32): "mov.b32 grace_flags, {};";
    fn board() -> u64 = reg64: "mov.b64 {}, grace_board;";
    fn set_board(value: u64 = reg64): "mov.b64 grace_board, {};";
    fn map() -> u64 = reg64: "mov.b64 {}, grace_map;";
    fn set_map(value: u64 = reg64): "mov.b64 grace_map, {};";
    fn nearest() -> u32 = reg32: "mov.b32 {}, grace_nearest;";
    fn set_nearest(value: u32 = reg32): "mov.b32 grace_nearest, {};";
    fn top() -> u32 = reg32: "mov.b32 {}, grace_top;";
    fn set_top(value: u32 = reg32): "mov.b32 grace_top, {};";
    fn workspace() -> u64 = reg64: "mov.b64 {}, grace_workspace;";
}

// A thread that keeps a history has no epochs, and uses their registers.
pub use {flags as memo, map as hash, nearest as base};
pub use {set_flags as set_memo, set_map as set_hash, set_nearest as set_base};

// The board and the map.
instructions! {
    fn board_load(at: u64 = reg64) -> u32 = reg32: "ld.relaxed.cta.grace_board.u32 {}, [{}];";
    fn board_store(at: u64 = reg64, value: u32 = reg32): "st.relaxed.cta.grace_board.u32 [{}], {};";
    fn board_add(at: u64 = reg64, value: u32 = reg32): "red.relaxed.cta.grace_board.add.u32 [{}], {};";
    fn board_or(at: u64 = reg64, value: u32 = reg32): "red.relaxed.cta.grace_board.or.b32 [{}], {};";
    fn board_count(at: u64 = reg64) -> u32 = reg32: "atom.relaxed.cta.grace_board.add.u32 {}, [{}], 1;";
    fn map_load(at: u64 = reg64) -> u32 = reg32: "ld.grace_map.u32 {}, [{}];";
    fn map_swap(at: u64 = reg64, value: u32 = reg32) -> u32 = reg32:
        "atom.relaxed.cta.grace_map.exch.b32 {}, [{}], {};";
    fn map_store(at: u64 = reg64, value: u32 = reg32): "st.relaxed.cta.grace_map.u32 [{}], {};";
    fn map_replace(at: u64 = reg64, old: u32 = reg32, new: u32 = reg32) -> u32 = reg32:
        "atom.relaxed.cta.grace_map.cas.b32 {}, [{}], {}, {};";
}

// A uniform kernel's map is in shared memory and its columns in local memory, where an address
// takes one register.
instructions! {
    fn local_load(at: u32 = reg32) -> u32 = reg32: "ld.local.u32 {}, [{}];";
    fn local_store(at: u32 = reg32, head: u32 = reg32, value: u32 = reg32):
        "st.local.v2.u32 [{}], {{{}, {}}};";
    fn local_store_half(at: u32 = reg32, value: u32 = reg32): "st.local.u32 [{}], {};";
    fn local_load_word(at: u32 = reg32) -> u64 = reg64: "ld.local.u64 {}, [{}];";
    fn local_store_word(at: u32 = reg32, value: u64 = reg64): "st.local.u64 [{}], {};";
    fn cell_load(at: u32 = reg32) -> u32 = reg32: "ld.shared.u32 {}, [{}];";
    fn cell_swap(at: u32 = reg32, value: u32 = reg32) -> u32 = reg32:
        "atom.relaxed.cta.shared.exch.b32 {}, [{}], {};";
}

// A column's entries.
instructions! {
    fn column_load(at: u64 = reg64) -> u64 = reg64: "ld.grace_column.u64 {}, [{}];";
    fn column_store(at: u64 = reg64, head: u32 = reg32, value: u32 = reg32):
        "st.grace_column.v2.u32 [{}], {{{}, {}}};";
}

// The kernel's shared memory.
instructions! {
    fn shared_base() -> u64 = reg64: "mov.u64 {}, grace_shared;";
    fn shared_load(at: u64 = reg64) -> u32 = reg32: "ld.shared.u32 {}, [{}];";
    fn shared_load_u16(at: u64 = reg64) -> u32 = reg32: "ld.shared.u16 {}, [{}];";
    fn shared_load_u8(at: u64 = reg64) -> u32 = reg32: "ld.shared.u8 {}, [{}];";
    fn shared_store(at: u64 = reg64, value: u32 = reg32): "st.shared.u32 [{}], {};";
}

// Device memory, and mapped host memory.
instructions! {
    fn load(at: u64 = reg64) -> u64 = reg64: "ld.global.u64 {}, [{}];";
    fn store(at: u64 = reg64, value: u64 = reg64): "st.global.u64 [{}], {};";
    fn store_pair(at: u64 = reg64, low: u32 = reg32, high: u32 = reg32):
        "st.global.v2.u32 [{}], {{{}, {}}};";
    fn block_load(at: u64 = reg64) -> u64 = reg64: "ld.relaxed.cta.global.u64 {}, [{}];";
    fn block_store(at: u64 = reg64, value: u64 = reg64): "st.relaxed.cta.global.u64 [{}], {};";
    fn device_load(at: u64 = reg64) -> u64 = reg64: "ld.relaxed.gpu.global.u64 {}, [{}];";
    fn device_load_u8(at: u64 = reg64) -> u32 = reg32: "ld.relaxed.gpu.global.u8 {}, [{}];";
    fn device_store_u8(at: u64 = reg64, value: u32 = reg32): "st.relaxed.gpu.global.u8 [{}], {};";
    fn device_acquire(at: u64 = reg64) -> u64 = reg64: "ld.acquire.gpu.global.u64 {}, [{}];";
    fn device_raise(at: u64 = reg64, value: u64 = reg64) -> u64 = reg64:
        "atom.acq_rel.gpu.global.max.u64 {}, [{}], {};";
    fn device_store(at: u64 = reg64, value: u64 = reg64): "st.relaxed.gpu.global.u64 [{}], {};";
    fn device_add(at: u64 = reg64, value: u64 = reg64) -> u64 = reg64:
        "atom.relaxed.gpu.global.add.u64 {}, [{}], {};";
    fn device_fill(at: u64 = reg64, value: u64 = reg64) -> u64 = reg64:
        "atom.relaxed.gpu.global.cas.b64 {}, [{}], 0, {};";
    fn device_replace(at: u64 = reg64, old: u64 = reg64, new: u64 = reg64) -> u64 = reg64:
        "atom.acq_rel.gpu.global.cas.b64 {}, [{}], {}, {};";
    fn claim(at: u64 = reg64) -> u32 = reg32: "atom.acquire.gpu.global.exch.b32 {}, [{}], 1;";
    fn release(at: u64 = reg64): "st.release.gpu.global.u32 [{}], 0;";
    fn host_load(at: u64 = reg64) -> u64 = reg64: "ld.relaxed.sys.global.u64 {}, [{}];";
    fn host_acquire(at: u64 = reg64) -> u64 = reg64: "ld.acquire.sys.global.u64 {}, [{}];";
    fn host_publish(at: u64 = reg64, value: u64 = reg64): "st.release.sys.global.u64 [{}], {};";
}

instructions! {
    fn fence_block(): "fence.acq_rel.cta;";
    fn fence_system(): "fence.acq_rel.sys;";
    fn sleep(nanoseconds: u32 = reg32): "nanosleep.u32 {};";
    fn trap(): "trap;";
    fn multiprocessor_hint() -> u32 = reg32: "mov.u32 {}, %smid;";
    fn warp_hint() -> u32 = reg32: "mov.u32 {}, %warpid;";
}

// As intrinsics, these are not copied into the arms of a branch.
unsafe extern "C" {
    #[link_name = "llvm.nvvm.activemask"]
    pub safe fn active_lanes() -> u32;
    #[link_name = "llvm.nvvm.barrier.cta.sync.all"]
    safe fn unaligned_barrier(id: u32);
}

/// Waits for every thread that has not exited. The warp need not be converged.
#[inline(always)]
pub fn barrier() {
    unaligned_barrier(linked::barrier());
}

/// Like [`barrier`], and tells whether any thread passed `true`.
#[inline(always)]
pub fn barrier_any(mine: bool) -> bool {
    let any: u32;
    // SAFETY: the barrier is not `.aligned`, so threads may reach it on different paths.
    unsafe {
        asm!(
            "{{ .reg .pred %mine, %any;",
            "setp.ne.u32 %mine, {mine}, 0;",
            "barrier.red.or.pred %any, grace_barrier, %mine;",
            "selp.u32 {any}, 1, 0, %any; }}",
            mine = in(reg32) u32::from(mine),
            any = out(reg32) any,
            options(nostack),
        );
    }
    any != 0
}

/// Reads a summary that no thread is writing.
#[inline(always)]
pub fn load_summary(at: u64) -> Summary {
    let (wrote, read, trouble, left);
    // SAFETY: `at` is the address of a summary on the block's board.
    unsafe {
        asm!(
            "ld.grace_board.v4.u32 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) wrote, out(reg32) read, out(reg32) trouble, out(reg32) left, in(reg64) at,
            options(nostack),
        );
    }
    Summary {
        wrote,
        read,
        trouble,
        left,
    }
}

#[inline(always)]
pub fn load_entry(at: u64) -> Entry {
    let bits = column_load(at);
    Entry {
        head: bits as u32,
        value: (bits >> 32) as u32,
    }
}

#[inline(always)]
pub fn load_column(at: u64) -> Column {
    let bits = block_load(at);
    Column {
        tag: bits as u32,
        state: (bits >> 32) as u32,
    }
}

#[inline(always)]
pub fn store_column(at: u64, column: Column) {
    block_store(at, u64::from(column.state) << 32 | u64::from(column.tag));
}

/// `value`, hidden from LLVM. As a loop's counter it keeps the loop from being unrolled, which
/// would cost every kernel registers.
#[inline(always)]
pub fn opaque(mut value: u32) -> u32 {
    // SAFETY: the template is empty.
    unsafe { asm!("// {}", inout(reg32) value, options(pure, nomem, nostack)) };
    value
}
