//! Devices that run PTX: an NVIDIA GPU, or a simulated one.
//!
//! This crate knows nothing of races or tables. It builds and starts with no CUDA installed: the
//! driver is opened when a GPU is first asked for.

#[cfg(feature = "cust")]
mod cuda;
mod device;
mod opt_in;
mod signature;
mod simulated;

#[cfg(feature = "cust")]
pub use cuda::{Cuda, Installation, describe};
pub use device::{Completion, Device, Ending, ExclusiveDevice, KernelId, Mapped};
pub use opt_in::opt_in;
pub use simulated::{SimConfig, Simulated};

/// Opens the NVIDIA GPU. The error says what is missing.
pub fn open() -> anyhow::Result<Box<dyn ExclusiveDevice>> {
    #[cfg(feature = "cust")]
    return Ok(Box::new(Cuda::open()?));
    #[cfg(not(feature = "cust"))]
    anyhow::bail!("this build has no GPU backend; turn on the `cust` feature")
}

/// The architecture of the first card that can be used, as the number in `sm_90`. It makes no context.
pub fn architecture() -> Option<u32> {
    #[cfg(feature = "cust")]
    return (describe().ok()?.cards.iter())
        .map(|card| card.architecture)
        .find(|&card| card >= grace_cuda::Card::OLDEST_ARCHITECTURE);
    #[cfg(not(feature = "cust"))]
    None
}
