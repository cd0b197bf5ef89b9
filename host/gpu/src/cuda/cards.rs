//! Finds the driver and its cards.

use anyhow::{Context, Result, anyhow};
use cust::device::Device;
use cust::{CudaApiVersion, CudaFlags};
use grace_cuda::{Card, DeviceHandle, Error};

use super::driver::{self, Checked, DriverError, RAW};

/// The installed driver.
#[derive(Clone, Debug)]
pub struct Installation {
    /// The newest CUDA version that it supports, such as `13.0`.
    pub version: String,
    /// The cards that this process can see. Kernels run on the first.
    pub cards: Vec<Card>,
}

/// Reports the driver and its cards, without taking any card's memory. The error says what is
/// missing.
pub fn describe() -> Result<Installation> {
    start()?;
    let cards = Device::devices().checked()?;
    Ok(Installation {
        version: version()?,
        cards: cards
            .map(|device| card(device.checked()?))
            .collect::<Result<_>>()?,
    })
}

/// Loads and initialises the driver. It has a card if this succeeds.
pub(super) fn start() -> Result<()> {
    driver::load()?;
    match cust::init(CudaFlags::empty()).checked() {
        Ok(()) => Ok(()),
        Err(DriverError(Error::NO_DEVICE)) => {
            let hidden = std::env::var_os("CUDA_VISIBLE_DEVICES")
                .map(|value| format!(" (CUDA_VISIBLE_DEVICES is {value:?})"));
            Err(anyhow!(
                "the NVIDIA driver for CUDA {} is installed, but it finds no GPU{}",
                version()?,
                hidden.unwrap_or_default()
            ))
        }
        Err(DriverError(Error::STUB_LIBRARY)) => Err(anyhow!(
            "no NVIDIA driver was found: libcuda.so.1 is only the CUDA toolkit's stub"
        )),
        Err(error) => Err(error).context("the NVIDIA driver cannot start"),
    }
}

fn version() -> Result<String> {
    let version = CudaApiVersion::get().checked()?;
    Ok(format!("{}.{}", version.major(), version.minor()))
}

/// `cust`'s list of attributes ends before some that a card's description needs.
pub(super) fn card(device: Device) -> Result<Card> {
    let card = Card::read(&RAW, DeviceHandle(device.as_raw())).checked();
    card.context("the driver does not describe its card")
}
