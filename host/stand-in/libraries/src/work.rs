//! Puts a computation on a stream.

use std::sync::Arc;

use grace_cuda::StreamHandle;
use grace_stand_in_api::library::{self, CardMemory};

use crate::error::Result;
use crate::export::called;
use crate::matrix::View;

pub type Work = Box<dyn Fn(&CardMemory) -> Result + Send + Sync>;

/// Queues `work`, or captures it. The call fails if one of the `operands` is out of bounds. A fault
/// that shows only when the work runs ruins the context, as a kernel's does.
pub fn give(stream: StreamHandle, operands: Vec<View>, work: Work) -> Result {
    let check = move |memory: &CardMemory| {
        (operands.iter()).try_for_each(|operand| operand.checked(memory).map(drop))
    };
    library::start()?;
    // A graph may allocate its own memory when it runs.
    if !library::is_capturing(stream)? {
        check(&CardMemory::lock())?;
    }
    let function = called();
    let run = move || {
        let memory = CardMemory::lock();
        let result = check(&memory).and_then(|()| work(&memory));
        drop(memory);
        result.map_err(|error| {
            error.report(function);
            grace_cuda::Error::ILLEGAL_ADDRESS
        })
    };
    Ok(library::give(stream, function, Arc::new(run))?)
}
