//! Copies and fills.

use std::slice;

use grace_cuda::abi::*;
use grace_cuda::constants::memory_type;
use grace_cuda::{Error, Status, export};

use super::card::GPU;
use super::context::ready;
use super::graph::Step;
use super::memory::{self, Kind};
use super::{queue, stream};
use crate::embedder::enter;

/// The most bytes that are moved at a time.
const PIECE: usize = 1 << 20;

/// Where one side of a copy is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Host,
    Device,
    /// As its address tells.
    Either,
}

/// Rows of bytes.
#[derive(Clone, Copy)]
struct Rows {
    is_on_device: bool,
    address: u64,
    pitch: usize,
}

impl Rows {
    fn new(side: Side, address: u64, pitch: usize) -> Self {
        let is_on_device = match memory::find(address) {
            Some(allocation) => !matches!(allocation.kind, Kind::Registered(_)),
            None if side == Side::Either => GPU.memory().read(address, &mut [0]).is_ok(),
            None => side == Side::Device,
        };
        Self {
            is_on_device,
            address,
            pitch,
        }
    }

    fn of(plane: Plane) -> Status<Self> {
        let (side, start) = match plane.kind {
            memory_type::HOST => (Side::Host, plane.host.0 as u64),
            memory_type::DEVICE => (Side::Device, plane.device.0),
            memory_type::UNIFIED => (Side::Either, plane.device.0),
            _ => return Err(Error::INVALID_VALUE),
        };
        let rows = Self::new(side, start, plane.pitch);
        Ok(Self {
            address: rows.at(plane.y, plane.x),
            ..rows
        })
    }

    fn at(self, row: usize, column: usize) -> u64 {
        self.address
            .wrapping_add(row.wrapping_mul(self.pitch).wrapping_add(column) as u64)
    }

    fn check(self, width: usize, height: usize) -> Status {
        Error::INVALID_VALUE.unless(self.address != 0 && (height == 1 || width <= self.pitch))?;
        let extent = (height - 1)
            .checked_mul(self.pitch)
            .and_then(|n| n.checked_add(width));
        let end = extent
            .and_then(|n| self.address.checked_add(n as u64))
            .ok_or(Error::INVALID_VALUE)?;
        Error::INVALID_VALUE.unless(match memory::find(self.address) {
            Some(allocation) => end <= allocation.start + allocation.size as u64,
            // A module's variables are no allocation of the program's.
            None => {
                !self.is_on_device
                    || [self.address, end - 1]
                        .iter()
                        .all(|&at| GPU.memory().read(at, &mut [0]).is_ok())
            }
        })
    }

    fn read(self, address: u64, bytes: &mut [u8]) -> Status {
        if self.is_on_device {
            return GPU
                .memory()
                .read(address, bytes)
                .or(Err(Error::ILLEGAL_ADDRESS));
        }
        // SAFETY: whoever made the transfer answers for the host's memory.
        bytes.copy_from_slice(unsafe { slice::from_raw_parts(address as _, bytes.len()) });
        Ok(())
    }

    fn write(self, address: u64, bytes: &[u8]) -> Status {
        if self.is_on_device {
            return GPU
                .memory()
                .write(address, bytes)
                .or(Err(Error::ILLEGAL_ADDRESS));
        }
        // SAFETY: whoever made the transfer or the fill answers for the host's memory.
        unsafe { slice::from_raw_parts_mut(address as _, bytes.len()) }.copy_from_slice(bytes);
        Ok(())
    }
}

/// Calls `visit` with the row, the column and the length of each piece.
fn pieces(
    width: usize,
    height: usize,
    mut visit: impl FnMut(usize, usize, usize) -> Status,
) -> Status {
    let columns = || (0..width).step_by(PIECE);
    (0..height).try_for_each(|row| {
        columns().try_for_each(|column| visit(row, column, PIECE.min(width - column)))
    })
}

#[derive(Clone, Copy)]
pub struct Transfer {
    to: Rows,
    from: Rows,
    width: usize,
    height: usize,
}

impl Transfer {
    /// # Safety
    /// A side in host memory must be valid whenever the copy is executed.
    pub unsafe fn planar(
        Planes {
            from,
            to,
            width,
            height,
        }: Planes,
    ) -> Status<Self> {
        Ok(Self {
            to: Rows::of(to)?,
            from: Rows::of(from)?,
            width,
            height,
        })
    }

    /// # Safety
    /// As for [`Transfer::planar`].
    unsafe fn linear(to: (Side, u64), from: (Side, u64), bytes: usize) -> Self {
        Self {
            to: Rows::new(to.0, to.1, bytes),
            from: Rows::new(from.0, from.1, bytes),
            width: bytes,
            height: 1,
        }
    }

    pub fn check(&self) -> Status {
        ready()?;
        let mut sides = [self.to, self.from]
            .into_iter()
            .filter(|_| self.width != 0 && self.height != 0);
        sides.try_for_each(|side| side.check(self.width, self.height))
    }

    /// Unless it is captured, it is done on return, so the host's memory need not be pinned.
    pub fn start(self, stream: Option<StreamHandle>) -> Status {
        self.check()?;
        match stream {
            Some(stream) if stream::is_capturing(stream)? => stream::give(stream, Step::Copy(self)),
            _ => queue::wait().and_then(|()| self.execute()),
        }
    }

    pub fn execute(&self) -> Status {
        let mut buffer = vec![0; self.width.min(PIECE)];
        pieces(self.width, self.height, |row, column, length| {
            self.from
                .read(self.from.at(row, column), &mut buffer[..length])?;
            self.to.write(self.to.at(row, column), &buffer[..length])
        })
    }
}

#[derive(Clone, Copy)]
pub struct Fill {
    to: Rows,
    /// The value, repeated to fill four bytes.
    pattern: [u8; 4],
    width: usize,
    height: usize,
}

impl Fill {
    /// `count` elements of `size` bytes in each row.
    pub fn new(
        address: DeviceAddress,
        pitch: usize,
        value: u32,
        size: usize,
        count: usize,
        height: usize,
    ) -> Status<Self> {
        ready()?;
        Error::INVALID_VALUE.unless(matches!(size, 1 | 2 | 4))?;
        let (to, width) = (
            Rows::new(Side::Device, address.0, pitch),
            count.saturating_mul(size),
        );
        if width != 0 && height != 0 {
            to.check(width, height)?;
        }
        let pattern = std::array::from_fn(|index| value.to_le_bytes()[index % size]);
        Ok(Self {
            to,
            pattern,
            width,
            height,
        })
    }

    /// With no stream it is done on return, since the host may see the memory.
    pub fn start(self, stream: Option<StreamHandle>) -> Status {
        match stream {
            Some(stream) => stream::give(stream, Step::Fill(self)),
            None => queue::wait().and_then(|()| self.execute()),
        }
    }

    pub fn execute(&self) -> Status {
        let buffer = self.pattern.repeat(self.width.min(PIECE).div_ceil(4));
        pieces(self.width, self.height, |row, column, length| {
            self.to.write(self.to.at(row, column), &buffer[..length])
        })
    }
}

macro_rules! copies {
    ($($now:ident, $later:ident: $from:ident $from_type:ty => $to:ident $to_type:ty;)*) => {$(
        export! { "driver", enter;
            unsafe fn $now(to: $to_type, from: $from_type, bytes: usize) {
                let (to, from) = ((Side::$to, to.0 as u64), (Side::$from, from.0 as u64));
                // SAFETY: the program answers for its own memory.
                unsafe { Transfer::linear(to, from, bytes) }.start(None)
            }

            unsafe fn $later(to: $to_type, from: $from_type, bytes: usize, stream: StreamHandle) {
                let (to, from) = ((Side::$to, to.0 as u64), (Side::$from, from.0 as u64));
                // SAFETY: the program answers for its own memory.
                unsafe { Transfer::linear(to, from, bytes) }.start(Some(stream))
            }
        }
    )*};
}

copies! {
    cuMemcpy, cuMemcpyAsync: Either DeviceAddress => Either DeviceAddress;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: Host HostAddress => Device DeviceAddress;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: Device DeviceAddress => Host HostAddress;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: Device DeviceAddress => Device DeviceAddress;
}

macro_rules! fills {
    ($($ty:ty: $now:ident, $later:ident, $rows_now:ident, $rows_later:ident;)*) => {$(
        export! { "driver", enter;
            fn $now(address: DeviceAddress, value: $ty, count: usize) {
                $rows_now(address, 0, value, count, 1)
            }

            fn $later(address: DeviceAddress, value: $ty, count: usize, stream: StreamHandle) {
                $rows_later(address, 0, value, count, 1, stream)
            }

            fn $rows_now(
                address: DeviceAddress, pitch: usize, value: $ty, count: usize, height: usize,
            ) {
                let (value, size) = (value.into(), size_of::<$ty>());
                Fill::new(address, pitch, value, size, count, height)?.start(None)
            }

            fn $rows_later(
                address: DeviceAddress, pitch: usize, value: $ty, count: usize, height: usize,
                stream: StreamHandle,
            ) {
                let (value, size) = (value.into(), size_of::<$ty>());
                Fill::new(address, pitch, value, size, count, height)?.start(Some(stream))
            }
        }
    )*};
}

fills! {
    u8: cuMemsetD8_v2, cuMemsetD8Async, cuMemsetD2D8_v2, cuMemsetD2D8Async;
    u16: cuMemsetD16_v2, cuMemsetD16Async, cuMemsetD2D16_v2, cuMemsetD2D16Async;
    u32: cuMemsetD32_v2, cuMemsetD32Async, cuMemsetD2D32_v2, cuMemsetD2D32Async;
}

export! { "driver", enter;
    unsafe fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2(planes: In<Planes>) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::planar(planes.get()?) }?.start(None)
    }

    unsafe fn cuMemcpy2DAsync_v2(planes: In<Planes>, stream: StreamHandle) {
        // SAFETY: the program answers for its own memory.
        unsafe { Transfer::planar(planes.get()?) }?.start(Some(stream))
    }
}
