//! Fences, and the functions that the driver provides.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::access::{Access, Target};
use super::printf::{self, Arguments};
use super::{Context, Halt};
use crate::Order;
use crate::lanes::low_bits;
use crate::registers::{Slot, Value};
use crate::step::Flow;

/// The most that a launch prints. The rest is dropped, as when a GPU's buffer is full.
const PRINT_LIMIT: usize = 16 << 20;

/// A fence at `.sys` scope.
pub fn fence_system(cx: &mut Context, lanes: u32) {
    let warp = cx.resident_warp();
    if let Some(delayed) = &mut cx.delayed {
        delayed.fence(cx.launch, warp, lanes);
    }
    fence(SeqCst);
}

/// A function that PTX declares `.extern`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Builtin {
    Printf,
    AssertFail,
    Malloc,
    Free,
}

/// One lane's call to a [`Builtin`].
pub struct SystemCall<'a, 'b> {
    pub cx: &'a mut Context<'b>,
    pub lane: usize,
    /// Two rows that it may overwrite.
    pub scratch: Value,
}

impl Builtin {
    /// The function of this name, and how many arguments it has.
    pub fn find(name: &str) -> Option<(Self, usize)> {
        Some(match name {
            "vprintf" => (Self::Printf, 2),
            "__assertfail" => (Self::AssertFail, 5),
            "malloc" => (Self::Malloc, 1),
            "free" => (Self::Free, 1),
            _ => return None,
        })
    }
}

impl SystemCall<'_, '_> {
    pub fn call(&mut self, builtin: Builtin, arguments: &[u64]) -> Flow<u64> {
        let heap = self.cx.launch.heap;
        match builtin {
            Builtin::Printf => self.print(arguments[0], arguments[1]),
            Builtin::AssertFail => {
                let mut text = |index: usize| {
                    (self.string(arguments[index], usize::MAX))
                        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                };
                let (condition, file, line) = (text(0)?, text(1)?, arguments[2] as u32);
                let message = format!("assertion `{condition}` failed at {file}:{line}");
                Err(Halt::trap(self.lane, message))
            }
            Builtin::Malloc => {
                self.cx.launch.grid.wait_until_oldest(self.cx.cluster);
                Ok(self.allocate(arguments[0]).unwrap_or(0))
            }
            Builtin::Free => match arguments[0] {
                0 => Ok(0),
                address if heap.free(address) => Ok(0),
                address => {
                    let message = format!("free of {address:#x}, which is not from malloc");
                    Err(Halt::trap(self.lane, message))
                }
            },
        }
    }

    /// Allocates on the heap, and gives the address.
    pub(super) fn allocate(&mut self, bytes: u64) -> Option<u64> {
        let address = self.cx.launch.heap.allocate(bytes)?;
        self.cx
            .show_order(|_| Order::Allocated(address..address + bytes));
        Some(address)
    }

    /// Returns how many arguments the format took.
    fn print(&mut self, format: u64, arguments: u64) -> Flow<u64> {
        if format == 0 {
            return Ok(u64::MAX);
        }
        let format = self.string(format, usize::MAX)?;
        let mut list = ArgumentList {
            call: self,
            next: arguments,
            taken: 0,
        };
        let text = printf::format(&format, &mut list)?;
        let taken = list.taken;
        if self.cx.launch.printed.fetch_add(text.len(), Relaxed) < PRINT_LIMIT {
            self.cx.cluster.printed.extend(text);
        }
        Ok(taken)
    }

    /// Loads from a generic address.
    pub(super) fn load(&mut self, address: u64, size: u32) -> Flow<u64> {
        let slots: &[Slot] = &[self.scratch.low, self.scratch.high];
        let access = Access::plain(Target::Generic, Value::ZERO, address, size);
        access.load(self.cx, 1 << self.lane, &slots[..size.div_ceil(4) as usize])?;
        Ok(self.cx.regs.get(self.scratch, self.lane) & low_bits(size * 8))
    }

    fn string(&mut self, address: u64, limit: usize) -> Flow<Vec<u8>> {
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            match self.load(address.wrapping_add(bytes.len() as u64), 1)? {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(bytes)
    }
}

/// The arguments of `vprintf`, each aligned to its size.
struct ArgumentList<'a, 'b, 'c> {
    call: &'a mut SystemCall<'b, 'c>,
    next: u64,
    taken: u64,
}

impl Arguments for ArgumentList<'_, '_, '_> {
    fn next(&mut self, size: u32) -> Flow<u64> {
        let address = self.next.wrapping_add(u64::from(size) - 1) & !(u64::from(size) - 1);
        self.next = address.wrapping_add(size.into());
        self.taken += 1;
        self.call.load(address, size)
    }

    fn string(&mut self, address: u64, limit: usize) -> Flow<Vec<u8>> {
        self.call.string(address, limit)
    }
}
