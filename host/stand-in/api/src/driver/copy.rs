//! Copies and fills.

use std::ffi::c_int;
use std::slice;

use super::context::ready;
use super::graph::Step;
use super::memory::{self, Kind};
use super::{queue, stream};
use crate::abi::{Address, Handle};
use crate::embedder::enter;
use crate::error::{Error, Status};
use crate::pointer::In;

/// The most bytes that are moved at a time.
const PIECE: usize = 1 << 20;

/// Where one side of a copy is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
    /// As its address tells.
    Either,
}

/// Rows of bytes.
#[derive(Clone, Copy)]
pub struct Rows {
    is_on_device: bool,
    address: Address,
    pitch: usize,
}

impl Rows {
    pub fn new(side: Side, address: Address, pitch: usize) -> Self {
        let is_on_device = match memory::find(address) {
            Some(allocation) => !matches!(allocation.kind, Kind::Registered(_)),
            None if side == Side::Either => memory::shared().read(address, &mut [0]).is_ok(),
            None => side == Side::Device,
        };
        Self {
            is_on_device,
            address,
            pitch,
        }
    }

    fn at(self, row: usize, column: usize) -> Address {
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
                        .all(|&at| memory::shared().read(at, &mut [0]).is_ok())
            }
        })
    }

    fn read(self, address: Address, bytes: &mut [u8]) -> Status {
        if self.is_on_device {
            return memory::shared()
                .read(address, bytes)
                .or(Err(Error::ILLEGAL_ADDRESS));
        }
        // SAFETY: the program answers for its own memory.
        bytes.copy_from_slice(unsafe { slice::from_raw_parts(address as _, bytes.len()) });
        Ok(())
    }

    fn write(self, address: Address, bytes: &[u8]) -> Status {
        if self.is_on_device {
            return memory::shared()
                .write(address, bytes)
                .or(Err(Error::ILLEGAL_ADDRESS));
        }
        // SAFETY: the program answers for its own memory.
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
    pub to: Rows,
    pub from: Rows,
    pub width: usize,
    pub height: usize,
}

impl Transfer {
    pub fn linear(to: (Side, Address), from: (Side, Address), bytes: usize) -> Self {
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
    pub fn start(self, stream: Option<Handle>) -> Status {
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
        address: Address,
        pitch: usize,
        value: u32,
        size: usize,
        count: usize,
        height: usize,
    ) -> Status<Self> {
        ready()?;
        Error::INVALID_VALUE.unless(matches!(size, 1 | 2 | 4))?;
        let (to, width) = (
            Rows::new(Side::Device, address, pitch),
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
    pub fn start(self, stream: Option<Handle>) -> Status {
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

/// One side of a `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Plane {
    pub x: usize,
    pub y: usize,
    pub kind: c_int,
    pub host: Address,
    pub device: Address,
    pub array: Handle,
    pub pitch: usize,
}

impl Plane {
    pub const HOST: c_int = 1;
    pub const DEVICE: c_int = 2;
    pub const UNIFIED: c_int = 4;

    fn rows(self) -> Status<Rows> {
        let (side, start) = match self.kind {
            Self::HOST => (Side::Host, self.host),
            Self::DEVICE => (Side::Device, self.device),
            Self::UNIFIED => (Side::Either, self.device),
            _ => return Err(Error::INVALID_VALUE),
        };
        let rows = Rows::new(side, start, self.pitch);
        Ok(Rows {
            address: rows.at(self.y, self.x),
            ..rows
        })
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Planes {
    pub from: Plane,
    pub to: Plane,
    pub width: usize,
    pub height: usize,
}

impl Planes {
    pub fn transfer(self) -> Status<Transfer> {
        Ok(Transfer {
            to: self.to.rows()?,
            from: self.from.rows()?,
            width: self.width,
            height: self.height,
        })
    }
}

macro_rules! copies {
    ($($now:ident, $later:ident: $from:ident -> $to:ident;)*) => {$(
        export! { "driver", enter;
            fn $now(to: Address, from: Address, bytes: usize) {
                Transfer::linear((Side::$to, to), (Side::$from, from), bytes).start(None)
            }

            fn $later(to: Address, from: Address, bytes: usize, stream: Handle) {
                Transfer::linear((Side::$to, to), (Side::$from, from), bytes).start(Some(stream))
            }
        }
    )*};
}

copies! {
    cuMemcpy, cuMemcpyAsync: Either -> Either;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: Host -> Device;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: Device -> Host;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: Device -> Device;
}

macro_rules! fills {
    ($($ty:ty: $now:ident, $later:ident, $rows_now:ident, $rows_later:ident;)*) => {$(
        export! { "driver", enter;
            fn $now(address: Address, value: $ty, count: usize) {
                $rows_now(address, 0, value, count, 1)
            }

            fn $later(address: Address, value: $ty, count: usize, stream: Handle) {
                $rows_later(address, 0, value, count, 1, stream)
            }

            fn $rows_now(address: Address, pitch: usize, value: $ty, count: usize, height: usize) {
                Fill::new(address, pitch, value.into(), size_of::<$ty>(), count, height)?.start(None)
            }

            fn $rows_later(address: Address, pitch: usize, value: $ty, count: usize, height: usize, stream: Handle) {
                Fill::new(address, pitch, value.into(), size_of::<$ty>(), count, height)?.start(Some(stream))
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
    fn cuMemcpy2D_v2 | cuMemcpy2DUnaligned_v2(planes: In<Planes>) {
        planes.get()?.transfer()?.start(None)
    }

    fn cuMemcpy2DAsync_v2(planes: In<Planes>, stream: Handle) {
        planes.get()?.transfer()?.start(Some(stream))
    }
}
