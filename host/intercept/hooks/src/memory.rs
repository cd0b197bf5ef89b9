//! The card's memory, as the proof of a launch looks at it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use grace_cuda::{Status, StreamHandle};
use grace_engine::DeviceMemory;

use crate::buffers::Event;
use crate::driver_context::DriverContext;
use crate::handles::Live;
use crate::monitor;

/// What a launch that is about to be put on a stream will find.
pub struct MemoryBefore<'a> {
    context: &'a Arc<DriverContext>,
    stream: Live<StreamHandle>,
    /// Stands where the launch will. Unlike a query of the stream, it waits for the default stream too.
    mark: OnceLock<Status<Arc<Event>>>,
}

impl<'a> MemoryBefore<'a> {
    pub fn new(context: &'a Arc<DriverContext>, stream: Live<StreamHandle>) -> Self {
        Self {
            context,
            stream,
            mark: OnceLock::new(),
        }
    }

    fn mark(&self) -> &Status<Arc<Event>> {
        self.mark.get_or_init(|| {
            let event = Event::new(self.context)?;
            self.context
                .with(|| event.take_turn().finish(self.stream))?;
            Ok(event)
        })
    }
}

impl DeviceMemory for MemoryBefore<'_> {
    /// On another thread, this handle would name another stream.
    fn before_analysis(&self) {
        if self.stream.handle() == StreamHandle::PER_THREAD {
            self.mark();
        }
    }

    fn is_settled(&self) -> bool {
        self.mark()
            .as_ref()
            .is_ok_and(|event| event.query().is_ok())
    }

    fn allocation(&self, address: u64) -> Option<Range<u64>> {
        let found = self
            .context
            .with(|| Status::Ok(monitor::allocation(address)));
        found.ok()?.map(|(start, size)| start..start + size as u64)
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        let context = self.context;
        context.with(|| context.stream.read(address, bytes)).ok()
    }
}
