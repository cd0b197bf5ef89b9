//! What the engine needs of anything that runs PTX.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use anyhow::Result;
use grace_cuda::Card;
use grace_emulate::{Monitor, TensorMap};
use grace_ptx::{Module, Shape};

/// A kernel that a device has compiled, by that device's own number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelId(pub usize);

/// Host memory that a running kernel can read and write.
#[derive(Clone)]
pub struct Mapped {
    /// The address that a kernel uses.
    pub address: u64,
    /// The same memory, for any host thread. It stays valid for as long as this is held.
    pub words: Arc<dyn AsRef<[AtomicU64]> + Send + Sync>,
}

/// How a launch ended.
#[derive(Debug)]
pub enum Ending {
    /// Every thread exited.
    Finished,
    /// The simulated device stopped the kernel, and knows where and why.
    Stopped(grace_emulate::Stop),
    /// The GPU stopped the kernel with this error, such as an illegal address.
    Faulted(String),
    /// The kernel was still running when the time ran out. The device cannot be used again.
    TimedOut,
}

/// The result of a launch.
#[derive(Debug)]
pub struct Completion {
    /// How it ended.
    pub ending: Ending,
    /// Instructions executed, per active lane. A real GPU gives 0.
    pub thread_instructions: u64,
    /// What a simulated kernel printed. A real GPU's driver writes that to standard output itself.
    pub printed: Vec<u8>,
}

/// Where instrumented kernels are compiled and their log buffers lie: a real or simulated GPU, or
/// a running program's context on one.
pub trait Device {
    /// The fixed facts about it.
    fn card(&self) -> &Card;

    /// Compiles `ptx` and finds the kernel named `entry`, to be launched with `shape`.
    fn load(&mut self, ptx: &str, entry: &str, shape: &Shape) -> Result<KernelId>;

    /// The registers that each thread of this kernel uses. A simulated device has no such figure.
    fn registers(&self, kernel: KernelId) -> Result<Option<u32>>;

    /// Allocates device memory, with unknown contents, aligned to 256 bytes.
    fn allocate(&mut self, bytes: usize) -> Result<u64>;

    /// Allocates zeroed host memory that kernels can reach.
    fn map(&mut self, bytes: usize) -> Result<Mapped>;

    /// Copies `bytes` to the device.
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()>;

    /// Fills `bytes` from the device.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()>;
}

/// A device that grace-rs has to itself, so that it makes the launches and waits for them.
pub trait ExclusiveDevice: Device {
    /// Like [`Device::load`], where `module` computes what `ptx` does. A simulated device runs `module`, so the
    /// places at which it stops are that module's.
    fn load_parsed(
        &mut self,
        ptx: &str,
        _module: &Module,
        entry: &str,
        shape: &Shape,
    ) -> Result<KernelId> {
        self.load(ptx, entry, shape)
    }

    /// The bytes of static shared memory that the compiler gave it. A simulated device does not say.
    fn static_shared(&self, kernel: KernelId) -> Result<Option<u32>>;

    /// The 128 bytes that this device's kernels take as `map`.
    fn encode_tensor_map(&self, map: &TensorMap) -> Result<[u8; 128]>;

    /// Has later launches end as [`Ending::TimedOut`] once `monitor` is interrupted. Only a
    /// simulated device shows its progress there.
    fn monitor(&mut self, monitor: Option<Arc<Monitor>>);

    /// Runs a kernel, with the bytes of each parameter, and waits for it to end.
    fn launch(
        &mut self,
        kernel: KernelId,
        params: &[Vec<u8>],
        timeout: Option<Duration>,
    ) -> Result<Completion>;

    /// Frees every kernel and allocation.
    fn release(&mut self);
}
