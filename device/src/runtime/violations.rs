//! Records the first out-of-bounds access of each site, and the first misuse of each barrier.

use core::mem::offset_of;

use super::{block, machine};
use crate::tables::{AccessRun, Mailbox, Violation, Workspace};

/// Records each access of a run that is misaligned or not within `start..end`, if it is the first
/// of its site. The run's sites have consecutive records from `first_record`.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn grace_out_of_bounds(
    workspace: u64,
    first_record: u32,
    first: u32,
    run: u32,
    start: u32,
    end: u32,
) {
    let run = AccessRun(run);
    for member in 0..run.count() {
        let offset = first.wrapping_add(member * run.stride());
        let is_inside = offset >= start && offset < end && end - offset >= run.size();
        if is_inside && offset & (run.size() - 1) == 0 {
            continue;
        }
        note(
            workspace,
            first_record + member,
            block::thread_number(),
            offset,
        );
    }
}

/// Fills in a record, if no thread has yet.
#[inline(always)]
pub fn note(workspace: u64, record: u32, thread: u32, offset: u32) {
    let record = u64::from(record);
    if machine::claim(workspace + size_of::<Workspace>() as u64 + record * 4) == 0 {
        let records = block::mailbox(workspace) + size_of::<Mailbox>() as u64;
        let at = records + record * size_of::<Violation>() as u64;
        machine::store(
            at + offset_of!(Violation, block) as u64,
            block::block_number(),
        );
        let witness = u64::from(thread + 1) << 32 | u64::from(offset);
        machine::host_publish(at + offset_of!(Violation, offset) as u64, witness);
        machine::fence_system();
    }
}
