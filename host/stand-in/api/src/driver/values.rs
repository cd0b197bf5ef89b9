//! Values in memory that a stream writes, or waits for.

use std::sync::Arc;

use grace_cuda::abi::*;
use grace_cuda::constants::value_operation::*;
use grace_cuda::constants::wait_value;
use grace_cuda::{Error, Status, export};

use super::card::GPU;
use super::context::ready;
use super::queue::{self, Work};
use super::step::Step;
use super::{memory, stream};
use crate::embedder::enter;
use crate::order::{self, Position};

/// A write or a wait, of four or eight bytes.
#[derive(Clone, Copy)]
pub struct Word {
    /// Where kernels see it.
    address: u64,
    size: usize,
    value: u64,
    /// How a wait compares.
    test: c_uint,
}

impl Word {
    fn of(operation: &ValueOperation) -> Self {
        let is_wide = matches!(operation.kind, WAIT_VALUE_64 | WRITE_VALUE_64);
        Self {
            address: memory::device_address(operation.address.0).unwrap_or(operation.address.0),
            size: if is_wide { 8 } else { 4 },
            value: operation.value,
            test: operation.flags & !wait_value::FLUSH,
        }
    }

    fn read(self) -> Status<u64> {
        let mut bytes = [0; 8];
        let read = GPU.memory().read(self.address, &mut bytes[..self.size]);
        read.or(Err(Error::ILLEGAL_ADDRESS))?;
        Ok(u64::from_le_bytes(bytes))
    }

    pub fn write(self) -> Status {
        let bytes = &self.value.to_le_bytes()[..self.size];
        order::touch(self.address, self.size, true, None);
        (GPU.memory().write(self.address, bytes)).or(Err(Error::ILLEGAL_ADDRESS))
    }

    /// Ends a wait for it. That fails if its memory has been freed.
    pub fn end_wait(self) -> Status {
        order::touch(self.address, self.size, false, None);
        self.read().map(drop)
    }

    /// Whether a wait for it is over.
    pub fn is_met(self) -> Status<bool> {
        // With both at the top of a word, four bytes wrap and compare as eight do.
        let shift = 64 - 8 * self.size;
        let (found, value) = (self.read()? << shift, self.value << shift);
        Ok(match self.test {
            wait_value::GEQ => found.wrapping_sub(value).cast_signed() >= 0,
            wait_value::EQ => found == value,
            wait_value::AND => found & value != 0,
            _ => !(found | value) >> shift != 0,
        })
    }
}

/// The step that does these, if a driver would take them.
pub fn step(operations: &[ValueOperation]) -> Status<Step> {
    ready()?;
    for operation in operations {
        let word = Word::of(operation);
        let is_placed = || word.address.is_multiple_of(word.size as u64) && word.read().is_ok();
        Error::INVALID_VALUE.unless(match operation.kind {
            WAIT_VALUE_32 | WAIT_VALUE_64 => word.test <= wait_value::NOR && is_placed(),
            WRITE_VALUE_32 | WRITE_VALUE_64 => is_placed(),
            kind => matches!(kind, FLUSH_REMOTE_WRITES | BARRIER),
        })?;
    }
    Ok(Step::Values(Arc::from(operations)))
}

/// Queues the operations of a [`step`]. The queue already keeps the order that barriers ask for.
pub fn start(place: &Position, operations: &[ValueOperation]) -> Status {
    operations
        .iter()
        .try_for_each(|operation| match operation.kind {
            WAIT_VALUE_32 | WAIT_VALUE_64 => {
                queue::give(place.clone(), Work::Until(Word::of(operation)))
            }
            WRITE_VALUE_32 | WRITE_VALUE_64 => {
                queue::give(place.clone(), Work::Write(Word::of(operation)))
            }
            _ => Ok(()),
        })
}

macro_rules! single {
    ($($name:ident | $alias:ident: $ty:ty = $kind:ident;)*) => {
        export! { "driver", enter; $(
            fn $name | $alias(
                stream: StreamHandle, address: DeviceAddress, value: $ty, flags: c_uint,
            ) {
                let (kind, value) = ($kind, value.into());
                let operation = ValueOperation { kind, address, value, flags, rest: [0; 2] };
                stream::give(stream, step(&[operation])?)
            }
        )* }
    };
}

single! {
    cuStreamWaitValue32 | cuStreamWaitValue32_v2: u32 = WAIT_VALUE_32;
    cuStreamWaitValue64 | cuStreamWaitValue64_v2: u64 = WAIT_VALUE_64;
    cuStreamWriteValue32 | cuStreamWriteValue32_v2: u32 = WRITE_VALUE_32;
    cuStreamWriteValue64 | cuStreamWriteValue64_v2: u64 = WRITE_VALUE_64;
}

export! { "driver", enter;
    unsafe fn cuStreamBatchMemOp | cuStreamBatchMemOp_v2(
        stream: StreamHandle, count: c_uint, operations: InArray<ValueOperation>, ..
    ) {
        // SAFETY: the count is the array's.
        stream::give(stream, step(unsafe { operations.items(count as usize) }?)?)
    }
}
