//! Learns from the host which races it has already.
//!
//! When a kernel races, all its resident blocks tend to find the same race at once. So only the
//! first sends its epoch and waits for the host to check it, which is called its turn. The others wait
//! for that answer before they send anything.

use core::mem::offset_of;

use super::sets::Set;
use super::{block, machine, ring};
use crate::tables::{Fact, Mailbox, Workspace};

#[inline(always)]
fn known(workspace: u64) -> Set {
    Set(workspace + offset_of!(Workspace, known) as u64)
}

#[inline(always)]
fn exhausted(workspace: u64, reader: u32) -> u64 {
    workspace + offset_of!(Workspace, exhausted) as u64 + u64::from(reader)
}

/// Whether the device has learnt every race that this probe's reads could be part of.
#[inline(always)]
pub fn is_exhausted(workspace: u64, reader: u32) -> bool {
    machine::device_load_u8(exhausted(workspace, reader)) != 0
}

/// Whether the device has learnt of this race.
#[inline(always)]
pub fn is_known(workspace: u64, fact: Fact) -> bool {
    known(workspace).has(fact.key(), machine::device_load)
}

/// How many facts the device has learnt.
#[inline(always)]
pub fn learnt(workspace: u64) -> u64 {
    machine::device_acquire(workspace + offset_of!(Workspace, learnt) as u64)
}

/// Copies the host's latest facts, and returns how many it has announced.
#[inline(always)]
pub fn learn(workspace: u64) -> u64 {
    let mailbox = block::mailbox(workspace);
    let announced = machine::host_acquire(mailbox + offset_of!(Mailbox, announced) as u64);
    for number in learnt(workspace)..announced {
        let at = mailbox + offset_of!(Mailbox, facts) as u64 + number * size_of::<u64>() as u64;
        let fact = Fact(machine::host_load(at));
        match fact.exhausted_reader() {
            Some(reader) => machine::device_store_u8(exhausted(workspace, reader), 1),
            None => _ = known(workspace).claim(fact.key()),
        }
    }
    machine::device_raise(workspace + offset_of!(Workspace, learnt) as u64, announced);
    announced
}

#[inline(always)]
fn turn(workspace: u64) -> u64 {
    workspace + offset_of!(Workspace, turn) as u64
}

/// Whether some turn has ended.
#[inline(always)]
pub fn has_had_answer(workspace: u64) -> bool {
    machine::device_load(turn(workspace)) >= 2
}

/// Tells whether the caller is the first to find a race that `learnt` facts leave unknown. If so,
/// its block must call [`end_turn`], and wait for no other block until then.
#[inline(always)]
pub fn take_turn(workspace: u64, learnt: u64) -> bool {
    let taken = 2 * learnt + 1;
    machine::device_raise(turn(workspace), taken) < taken
}

/// Waits for the end of a turn that another block has taken.
#[inline(always)]
pub fn await_turn(workspace: u64, learnt: u64) {
    while machine::device_load(turn(workspace)) == 2 * learnt + 1 {
        ring::pause(block::mailbox(workspace), 2_000);
    }
}

/// Waits for the host to check what has been sent, and lets the other blocks know what it found.
#[inline(always)]
pub fn end_turn(workspace: u64, learnt: u64) {
    ring::await_answers(workspace);
    learn(workspace);
    machine::device_raise(turn(workspace), 2 * learnt + 2);
}
