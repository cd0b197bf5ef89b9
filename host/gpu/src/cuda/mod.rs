//! An NVIDIA GPU.

mod cards;
mod driver;
mod module;
mod pinned;
mod tensor_map;

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use cust::context::{Context, CurrentContext};
use cust::memory::{CopyDestination, DeviceBuffer, DevicePointer, DeviceSlice};
use cust::stream::{Stream, StreamFlags};
use grace_cuda::{Card, Error, StreamHandle};
use grace_emulate::{Monitor, TensorMap};
use grace_ptx::Shape;

pub use self::cards::{Installation, describe};
use self::driver::{Checked, DriverError, RAW};
use self::module::{CompiledKernel, CompiledModule};
use self::pinned::Pinned;
use crate::{Completion, Device, Ending, ExclusiveDevice, KernelId, Mapped};

/// How many compiled modules are kept for their text to come again.
const CACHED_MODULES: usize = 64;

/// How long a launch that can be given up is polled without sleeping.
const BUSY_WAIT: Duration = Duration::from_millis(100);

/// Bounds how late an interrupt is seen.
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

/// Why the GPU can no longer be used. A process has one primary context, which a fault ruins for
/// good, and in which nearly every call waits for a kernel that is still running. So from then on
/// no call is made, and the process's exit frees everything.
static LOST: OnceLock<String> = OnceLock::new();

/// The first GPU that the driver lists.
pub struct Cuda {
    card: Card,
    cache: VecDeque<(String, Rc<CompiledModule>)>,
    kernels: Vec<CompiledKernel>,
    buffers: Vec<DeviceBuffer<u8>>,
    pinned: Vec<Arc<Pinned>>,
    monitor: Option<Arc<Monitor>>,
    stream: ManuallyDrop<Stream>,
    context: ManuallyDrop<Context>,
}

impl Cuda {
    /// Opens the GPU. The error says what is missing.
    pub fn open() -> Result<Self> {
        ensure_not_lost()?;
        cards::start()?;
        let device = cust::device::Device::get_device(0)
            .checked()
            .context("the NVIDIA driver finds no GPU")?;
        let card = cards::card(device)?;
        let (name, oldest) = (card.name, Card::OLDEST_ARCHITECTURE);
        ensure!(
            card.architecture >= oldest,
            "{name} is sm_{}, and sm_{oldest} or newer is needed",
            card.architecture
        );
        let failed = || format!("{name} cannot be opened");
        let context = Context::new(device).checked().with_context(failed)?;
        let stream = Stream::new(StreamFlags::DEFAULT, None)
            .checked()
            .with_context(failed)?;
        Ok(Self {
            card,
            cache: VecDeque::new(),
            kernels: Vec::new(),
            buffers: Vec::new(),
            pinned: Vec::new(),
            monitor: None,
            stream: ManuallyDrop::new(stream),
            context: ManuallyDrop::new(context),
        })
    }

    /// Makes the context current, unless the GPU is lost.
    fn enter(&self) -> Result<()> {
        ensure_not_lost()?;
        Ok(CurrentContext::set_current(&*self.context).checked()?)
    }

    fn module(&mut self, ptx: &str) -> Result<Rc<CompiledModule>> {
        if let Some((_, module)) = self.cache.iter().find(|(text, _)| text == ptx) {
            return Ok(Rc::clone(module));
        }
        let module = Rc::new(CompiledModule::compile(ptx)?);
        if !module.has_state() {
            self.cache.push_front((ptx.to_owned(), Rc::clone(&module)));
            self.cache.truncate(CACHED_MODULES);
        }
        Ok(module)
    }

    fn kernel(&self, id: KernelId) -> Result<&CompiledKernel> {
        self.kernels.get(id.0).context("the kernel was released")
    }

    /// Waits for the stream's work, and returns whether it ended in time.
    fn wait(&self, timeout: Option<Duration>) -> Result<bool, DriverError> {
        if timeout.is_none() && self.monitor.is_none() {
            return self.stream.synchronize().checked().map(|()| true);
        }
        let timeout = timeout.unwrap_or(Duration::MAX);
        let interrupted = || (self.monitor.as_ref()).is_some_and(|m| m.interrupted.load(Relaxed));
        let (start, stream) = (
            Instant::now(),
            StreamHandle(self.stream.as_inner().expose_provenance()),
        );
        loop {
            // `cust` cannot ask a stream whether it is done.
            // SAFETY: the stream is alive.
            match unsafe { RAW.cuStreamQuery(stream) } {
                Err(Error::NOT_READY) => {}
                result => return result.checked().map(|()| true),
            }
            match start.elapsed() {
                waited if waited >= timeout || interrupted() => return Ok(false),
                waited if waited < BUSY_WAIT => thread::yield_now(),
                // Sleeping in proportion keeps the error in a measured time near 0.1%.
                waited => thread::sleep((waited / 1000).min(LONGEST_SLEEP)),
            }
        }
    }
}

/// A range of device memory. `cust` would let some calls on a null one pass.
fn device_bytes(address: u64, bytes: usize) -> Result<DeviceSlice<u8>> {
    ensure!(address != 0, DriverError(Error::INVALID_VALUE));
    // SAFETY: only the driver goes to the address, and it checks the range.
    Ok(unsafe { DeviceSlice::from_raw_parts(DevicePointer::from_raw(address), bytes) })
}

fn ensure_not_lost() -> Result<()> {
    match LOST.get() {
        Some(why) => bail!("the GPU cannot be used again by this process: {why}"),
        None => Ok(()),
    }
}

impl Device for Cuda {
    fn card(&self) -> &Card {
        &self.card
    }

    fn load(&mut self, ptx: &str, entry: &str, shape: &Shape) -> Result<KernelId> {
        self.enter()?;
        let kernel = CompiledKernel::find(self.module(ptx)?, entry, shape)?;
        self.kernels.push(kernel);
        Ok(KernelId(self.kernels.len() - 1))
    }

    fn registers(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.enter()?;
        self.kernel(kernel)?.registers().map(Some)
    }

    fn allocate(&mut self, bytes: usize) -> Result<u64> {
        self.enter()?;
        // SAFETY: the buffer is used only by its address, and any bytes are valid `u8`s.
        let buffer = unsafe { DeviceBuffer::uninitialized(bytes.max(1)) }
            .checked()
            .with_context(|| format!("cannot allocate {bytes} bytes on the GPU"))?;
        let address = buffer.as_device_ptr().as_raw();
        self.buffers.push(buffer);
        Ok(address)
    }

    fn map(&mut self, bytes: usize) -> Result<Mapped> {
        self.enter()?;
        let failed = || format!("cannot map {bytes} bytes of host memory to the GPU");
        let words = Arc::new(Pinned::zeroed(bytes).with_context(failed)?);
        self.pinned.push(Arc::clone(&words));
        let address = words.device_address().with_context(failed)?;
        Ok(Mapped { address, words })
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.enter()?;
        if bytes.is_empty() {
            return Ok(());
        }
        (device_bytes(address, bytes.len())?.copy_from(bytes))
            // The copy may return while its last piece is on its way, which a launch would
            // then wait for, and be timed with.
            .and_then(|()| CurrentContext::synchronize())
            .checked()
            .context("cannot copy to the GPU")
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.enter()?;
        if bytes.is_empty() {
            return Ok(());
        }
        (device_bytes(address, bytes.len())?.copy_to(bytes))
            .checked()
            .context("cannot copy from the GPU")
    }
}

impl ExclusiveDevice for Cuda {
    fn static_shared(&self, kernel: KernelId) -> Result<Option<u32>> {
        self.enter()?;
        self.kernel(kernel)?.static_shared().map(Some)
    }

    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; 128]> {
        self.enter()?;
        tensor_map::encode(map)
    }

    fn monitor(&mut self, monitor: Option<Arc<Monitor>>) {
        self.monitor = monitor;
    }

    fn launch(
        &mut self,
        kernel: KernelId,
        params: &[Vec<u8>],
        timeout: Option<Duration>,
    ) -> Result<Completion> {
        self.enter()?;
        let finished = match self.kernel(kernel)?.start(&self.stream, params)? {
            Ok(()) => self.wait(timeout),
            // Where launches are made to block, the launch itself reports a fault.
            Err(error) if error.0.is_fault() => Err(error),
            Err(error) => return Err(error).context("the driver refuses the launch"),
        };
        let ending = match finished {
            Ok(true) => Ending::Finished,
            Ok(false) => {
                LOST.get_or_init(|| "a kernel ran out of time and is still running".into());
                Ending::TimedOut
            }
            Err(error) => {
                LOST.get_or_init(|| format!("a kernel ended with: {error}"));
                // Such as a failure of the card's memory, for which the kernel is not to blame.
                ensure!(error.0.is_fault(), "the GPU failed: {error}");
                Ending::Faulted(error.to_string())
            }
        };
        Ok(Completion {
            ending,
            thread_instructions: 0,
            printed: Vec::new(),
        })
    }

    fn release(&mut self) {
        if self.enter().is_err() {
            return;
        }
        self.kernels.clear();
        self.buffers.clear();
        for memory in mem::take(&mut self.pinned) {
            match Arc::try_unwrap(memory) {
                Ok(memory) => memory.free(),
                Err(still_held) => self.pinned.push(still_held),
            }
        }
    }
}

/// This never waits for a kernel: `launch` has seen each one end, or else the GPU is lost and
/// nothing is freed.
impl Drop for Cuda {
    fn drop(&mut self) {
        if self.enter().is_err() {
            mem::forget(mem::take(&mut self.cache));
            mem::forget(mem::take(&mut self.kernels));
            mem::forget(mem::take(&mut self.buffers));
            return;
        }
        self.release();
        self.cache.clear();
        // SAFETY: the stream is not used again.
        unsafe { ManuallyDrop::drop(&mut self.stream) };
        // The context's end would free pinned memory under those who still hold it.
        if self.pinned.is_empty() {
            // SAFETY: the context is not used again.
            unsafe { ManuallyDrop::drop(&mut self.context) };
        }
    }
}
