//! What the stand-ins for NVIDIA's libraries need of the card: its streams and its memory.

use std::sync::{Arc, Once, RwLockReadGuard};

use grace_cuda::constants::memory_type::{DEVICE, UNIFIED};
use grace_cuda::{Error, Plane, Planes, Status, StreamHandle};
use grace_emulate::Memory;

use crate::driver::card::GPU;
use crate::driver::memory::{self, Kind};
use crate::driver::step::Step;
use crate::driver::{context, copy, lookup, queue, stream};
use crate::embedder::{self, embedder};
use crate::order;

/// Runs a call of the program's. If it panics, the embedder is told.
pub fn enter(call: &mut dyn FnMut()) {
    embedder::enter(|| {
        call();
        Ok(())
    });
}

/// Gives the thread a context, as a call of the runtime would, and checks that it is sound.
pub fn start() -> Status {
    crate::runtime::start().and_then(|()| context::ready())
}

/// Says in the report that the program calls `what`, which is not covered.
pub fn uncovered(what: &str) {
    let _ = lookup::uncovered(what);
}

/// Says in the report why a call's work was not done.
pub fn failed(reason: &str) {
    embedder().not_covered("", reason);
}

/// Whether work that is given to the stream goes into a graph.
pub fn is_capturing(stream: StreamHandle) -> Status<bool> {
    stream::is_capturing(stream)
}

/// Puts a function's work on a stream, or in the graph that it is captured into. An error ruins
/// the context.
pub fn give(
    stream: StreamHandle,
    function: &'static str,
    work: Arc<dyn Fn() -> Status + Send + Sync>,
) -> Status {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| embedder().library_works());
    let run = move || work().unwrap_or_else(queue::ruin);
    stream::give(
        stream,
        Step::Host(queue::Purpose::Library(function), Arc::new(run)),
    )
}

/// Waits for a stream's work.
pub fn wait(stream: StreamHandle) -> Status {
    stream::cuStreamSynchronize(stream)
}

/// Whether the host cannot use this address, since it is that of device memory.
pub fn is_only_on_card(address: u64) -> bool {
    memory::find(address).is_some_and(|allocation| allocation.kind == Kind::Device)
}

/// One side of a copy.
#[derive(Clone, Copy)]
pub struct Side {
    /// Its first byte.
    pub address: u64,
    /// The bytes from one row to the next.
    pub pitch: usize,
    /// If not, its address tells where it is.
    pub must_be_on_card: bool,
}

/// Copies `height` rows of `width` bytes. With no stream it is done on return.
///
/// # Safety
/// A side in the host's memory must be valid whenever the copy is executed.
pub unsafe fn copy(
    [from, to]: [Side; 2],
    width: usize,
    height: usize,
    stream: Option<StreamHandle>,
) -> Status {
    let [from, to] = [from, to].map(|side| Plane {
        kind: if side.must_be_on_card {
            DEVICE
        } else {
            UNIFIED
        },
        device: side.address.into(),
        pitch: side.pitch,
        ..Plane::default()
    });
    // SAFETY: the caller answers for the host's memory.
    unsafe {
        copy::Transfer::planar(Planes {
            from,
            to,
            width,
            height,
        })
    }?
    .start(stream)
}

/// The card's memory. Nothing is freed while this is held, and its holder must not wait.
pub struct CardMemory(RwLockReadGuard<'static, Memory>);

impl CardMemory {
    /// Takes the lock that kernels run under.
    pub fn lock() -> Self {
        Self(GPU.memory())
    }

    /// The address for [`read`](Self::read) and [`write`](Self::write) of what the program has at
    /// `address`, if those `bytes` lie within one allocation or one variable.
    pub fn reach(&self, address: u64, bytes: u64) -> Option<u64> {
        let last = address.checked_add(bytes.saturating_sub(1))?;
        let is_readable = |&address: &u64| self.0.read(address, &mut [0]).is_ok();
        let Some(allocation) = memory::find(address) else {
            let is_variable = [address, last].iter().all(is_readable);
            return is_variable.then_some(address);
        };
        let seen_at = memory::device_address(address).unwrap_or(address);
        (last - allocation.start < allocation.size as u64).then_some(seen_at)
    }

    /// Fills `bytes`.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Status {
        order::touch(address, bytes.len(), false, None);
        self.0.read(address, bytes).or(Err(Error::ILLEGAL_ADDRESS))
    }

    /// Stores `bytes`.
    pub fn write(&self, address: u64, bytes: &[u8]) -> Status {
        order::touch(address, bytes.len(), true, Some(&self.0));
        self.0.write(address, bytes).or(Err(Error::ILLEGAL_ADDRESS))
    }
}
