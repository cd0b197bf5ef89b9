//! Calls and returns, and each lane's stack.

use super::paths::Paths;
use super::{Context, Halt};
use crate::lanes::{self, ALL, Row};
use crate::program::{Action, Call, Control, Home, Parcel, Routine};
use crate::registers::{Registers, Slot};
use crate::space::{STACK_BYTES, function_index};
use crate::step::Flow;

/// The local memory of a warp's lanes.
#[derive(Default)]
pub struct Stack {
    /// One row for each word, as far as any lane's stack has reached.
    pub local: Vec<Row>,
    /// For each lane, the registers of the outer calls of recursive functions.
    pub saved: [Vec<u32>; 32],
    /// What unwritten words hold.
    fresh: u32,
    /// Arguments or results on their way from one function to another.
    in_transit: Vec<Row>,
}

impl Stack {
    pub fn reset(&mut self, bytes: u32, fresh: u32) {
        self.fresh = fresh;
        self.local.clear();
        self.local
            .resize(bytes.div_ceil(4) as usize, Row::splat(fresh));
        self.saved.iter_mut().for_each(Vec::clear);
    }

    /// Makes `lane`'s stack reach up to the local address `top`.
    pub fn grow(&mut self, lane: usize, top: u64) -> Flow<u32> {
        if top > STACK_BYTES.into() || self.saved[lane].len() * 4 > STACK_BYTES as usize {
            let message = format!("the stack grew beyond {} KiB", STACK_BYTES >> 10);
            return Err(Halt::trap(lane, message));
        }
        let words = top.div_ceil(4) as usize;
        if words > self.local.len() {
            self.local.resize(words, Row::splat(self.fresh));
        }
        Ok(top as u32)
    }
}

pub fn begin_kernel(regs: &mut Registers, kernel: &Routine) {
    clear_unset(regs, kernel, ALL);
    regs.write(kernel.frame.base, ALL, &Row::ZERO);
    regs.write(kernel.frame.top, ALL, &Row::splat(kernel.frame.bytes));
}

fn clear_unset(regs: &mut Registers, routine: &Routine, lanes: u32) {
    for home in &routine.unset {
        match home {
            Home::Rows(rows) => {
                (rows.clone()).for_each(|row| regs.write(Slot::own(row), lanes, &Row::ZERO));
            }
            Home::Predicate(predicate) => regs.write_predicate(*predicate, lanes, 0),
            Home::Nowhere => {}
        }
    }
}

/// Sends `lanes` into the functions that the call at `pc` names.
pub fn enter(cx: &mut Context, call: &Call, pc: u32, mut lanes: u32, ready: &mut Paths) -> Flow {
    let program = cx.launch.program;
    let caller = program.routine(call.caller).expect("it holds this call");
    while lanes != 0 {
        let lane = lanes::first(lanes);
        let group = cx.regs.row(call.callee.low).first_group(lanes).1
            & cx.regs.row(call.callee.high).first_group(lanes).1;
        lanes &= !group;
        let address = cx.regs.get(call.callee, lane);
        let callee = function_index(address)
            .filter(|&index| index != program.entry)
            .and_then(|index| program.routine(index))
            .ok_or_else(|| Halt::trap(lane, format!("a call to {address:#x}, not a function")))?;
        if !fits(&call.arguments, &callee.params) || !fits(&call.results, &callee.returns) {
            return Err(Halt::trap(lane, "a call to a function of another type"));
        }
        pack(cx, &call.arguments, caller, group);
        let marks = cx.pack_marks(&call.arguments, caller, group);
        push_frame(cx, caller, callee, group)?;
        cx.regs.write(callee.frame.link, group, &Row::splat(pc));
        unpack(cx, &callee.params, callee, group);
        cx.unpack_marks(&callee.params, callee, group, &marks);
        ready.add(callee.start, group);
    }
    Ok(())
}

/// Sends `lanes` back to where they called `function`.
pub fn leave(cx: &mut Context, function: usize, lanes: u32, ready: &mut Paths) {
    let program = cx.launch.program;
    let callee = program.routine(function).expect("it holds this return");
    for (pc, group) in cx.regs.row(callee.frame.link).groups(lanes) {
        let Action::Control(control) = &program.ops[pc as usize].action else {
            unreachable!("a link names a call");
        };
        let Control::Call(call) = &**control else {
            unreachable!("a link names a call");
        };
        pack(cx, &callee.returns, callee, group);
        let marks = cx.pack_marks(&callee.returns, callee, group);
        cx.leave_marks_of(callee, group);
        if callee.is_recursive {
            lanes::each(group).for_each(|lane| restore(cx, callee, lane));
        }
        let caller = program.routine(call.caller).expect("it holds this call");
        unpack(cx, &call.results, caller, group);
        cx.unpack_marks(&call.results, caller, group, &marks);
        ready.add(pc + 1, group);
    }
}

fn fits(given: &[Parcel], wanted: &[Parcel]) -> bool {
    (given.iter().map(Parcel::words)).eq(wanted.iter().map(Parcel::words))
}

fn push_frame(cx: &mut Context, caller: &Routine, callee: &Routine, lanes: u32) -> Flow {
    let tops = *cx.regs.row(caller.frame.top);
    if callee.is_recursive {
        lanes::each(lanes).for_each(|lane| save(cx, callee, lane));
        cx.save_marks(callee, lanes);
    }
    clear_unset(&mut cx.regs, callee, lanes);
    let frame = callee.frame;
    for (top, lanes) in tops.groups(lanes) {
        let base = u64::from(top).next_multiple_of(frame.alignment.into());
        let top = (cx.stack).grow(lanes::first(lanes), base + u64::from(frame.bytes))?;
        cx.regs.write(frame.base, lanes, &Row::splat(base as u32));
        cx.regs.write(frame.top, lanes, &Row::splat(top));
    }
    Ok(())
}

fn save(cx: &mut Context, routine: &Routine, lane: usize) {
    let saved = &mut cx.stack.saved[lane];
    let (rows, predicates) = (routine.rows.clone(), routine.predicates.clone());
    saved.extend(rows.map(|row| cx.regs.rows[row as usize][lane]));
    saved.extend(predicates.map(|index| cx.regs.predicates[index as usize] & 1 << lane));
}

fn restore(cx: &mut Context, routine: &Routine, lane: usize) {
    let saved = &mut cx.stack.saved[lane];
    let start = saved.len() - routine.rows.len() - routine.predicates.len();
    let mut words = saved.drain(start..);
    for (row, word) in routine.rows.clone().zip(&mut words) {
        cx.regs.rows[row as usize][lane] = word;
    }
    for (index, bit) in routine.predicates.clone().zip(words) {
        let mask = &mut cx.regs.predicates[index as usize];
        *mask = *mask & !(1 << lane) | bit;
    }
}

/// Copies parcels of `owner` to [`Stack::in_transit`].
fn pack(cx: &mut Context, parcels: &[Parcel], owner: &Routine, lanes: u32) {
    let Stack {
        local, in_transit, ..
    } = cx.stack;
    in_transit.clear();
    for parcel in parcels {
        match parcel {
            Parcel::Rows(slots) => in_transit.extend(slots.iter().map(|&slot| *cx.regs.row(slot))),
            Parcel::Predicate(predicate) => {
                let holds = cx.regs.test(*predicate);
                in_transit.push(Row::from_fn(|lane| holds >> lane & 1));
            }
            Parcel::Frame(words) => {
                let start = in_transit.len();
                in_transit.resize(start + words.len(), Row::ZERO);
                for (base, lanes) in cx.regs.row(owner.frame.base).groups(lanes) {
                    let frame = &local[(base / 4 + words.start) as usize..];
                    for (to, from) in in_transit[start..].iter_mut().zip(frame) {
                        to.assign(lanes, from);
                    }
                }
            }
        }
    }
}

/// Fills parcels of `owner` from [`Stack::in_transit`].
fn unpack(cx: &mut Context, parcels: &[Parcel], owner: &Routine, lanes: u32) {
    let mut in_transit = cx.stack.in_transit.as_slice();
    for parcel in parcels {
        let rows;
        (rows, in_transit) = in_transit.split_at(parcel.words());
        match parcel {
            Parcel::Rows(slots) => {
                (slots.iter().zip(rows)).for_each(|(&slot, row)| cx.regs.write(slot, lanes, row));
            }
            Parcel::Predicate(predicate) => {
                (cx.regs).write_predicate(*predicate, lanes, !rows[0].equal_to(0));
            }
            Parcel::Frame(words) => {
                for (base, lanes) in cx.regs.row(owner.frame.base).groups(lanes) {
                    let frame = &mut cx.stack.local[(base / 4 + words.start) as usize..];
                    (frame.iter_mut().zip(rows)).for_each(|(to, from)| to.assign(lanes, from));
                }
            }
        }
    }
}
