//! Hands a kernel's calls of CUDA's device runtime to whoever plays the driver.

use std::sync::Arc;

pub use grace_ir::DeviceFunction;

use super::Halt;
use super::access::{Access, Target};
use super::system::SystemCall;
use crate::registers::Value;
use crate::step::Flow;

/// Answers the calls of one launch. See [`Memory::set_device_runtime`](crate::Memory::set_device_runtime).
pub trait DeviceRuntime: Send + Sync {
    /// Makes one thread's call, and gives what the function returns. Each argument is a list of
    /// 32-bit words. Lower blocks make their calls first, unless blocks wait for each other.
    fn call(
        &self,
        function: DeviceFunction,
        arguments: &[Vec<u32>],
        caller: &mut Caller<'_, '_>,
    ) -> Result<u64, CallFailure>;

    /// A new one for a run on scratch memory, whose calls must have no effect outside it.
    fn for_trial(&self) -> Arc<dyn DeviceRuntime>;
}

/// Why a call ends its kernel.
pub struct CallFailure(Box<Halt>);

impl CallFailure {
    /// The call needs something that is not emulated. `what` is a noun phrase.
    pub fn unsupported(what: String) -> Self {
        Self(Box::new(Halt::Unsupported(what)))
    }
}

/// The thread that calls, and the memory that it can reach by generic addresses.
pub struct Caller<'a, 'b>(SystemCall<'a, 'b>);

impl Caller<'_, '_> {
    /// Its block's number in the grid, and its own in the block.
    pub fn thread(&self) -> (u64, u32) {
        let SystemCall { cx, lane, .. } = &self.0;
        (cx.block.number, cx.warp * 32 + *lane as u32)
    }

    /// Reads `len` bytes.
    pub fn read(&mut self, address: u64, len: usize) -> Result<Vec<u8>, CallFailure> {
        let byte = |index| Ok(self.0.load(address.wrapping_add(index), 1)? as u8);
        let bytes: Flow<_> = (0..len as u64).map(byte).collect();
        bytes.map_err(CallFailure)
    }

    /// Writes bytes.
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), CallFailure> {
        let SystemCall { cx, lane, scratch } = &mut self.0;
        for (index, &byte) in (0..).zip(bytes) {
            cx.regs.set(*scratch, *lane, byte.into());
            let access =
                Access::plain(Target::Generic, Value::ZERO, address.wrapping_add(index), 1);
            (access.store(cx, 1 << *lane, &[scratch.low])).map_err(CallFailure)?;
        }
        Ok(())
    }

    /// Allocates on the heap of `malloc`, and gives the address.
    pub fn allocate(&mut self, bytes: u64) -> Option<u64> {
        self.0.allocate(bytes)
    }

    /// Tells the observer that the thread has given the device work.
    pub fn show_launch(&mut self) {
        let (lanes, event) = (1 << self.0.lane, crate::GridEvent::Launch);
        (self.0.cx).show_order(|warp| crate::Order::Grid { warp, lanes, event });
    }

    /// Frees what is on that heap. Returns whether it was allocated.
    pub fn free(&mut self, address: u64) -> bool {
        self.0.cx.launch.heap.free(address)
    }
}

impl SystemCall<'_, '_> {
    /// `name` is the function's name in the PTX.
    pub fn call_runtime(
        self,
        (function, name): (DeviceFunction, &str),
        arguments: &[Vec<u32>],
    ) -> Flow<u64> {
        let launch = self.cx.launch;
        let Some(runtime) = &launch.device_runtime else {
            let what = format!("a call to `{name}` outside a whole program");
            return Err(Box::new(Halt::Unsupported(what)));
        };
        launch.grid.wait_until_oldest(self.cx.cluster);
        (runtime.call(function, arguments, &mut Caller(self))).map_err(|failure| failure.0)
    }
}
