//! Copies and fills.

use std::slice;

use grace_cuda::abi::*;
use grace_cuda::constants::memory_type::{ARRAY, DEVICE, HOST, UNIFIED};
use grace_cuda::{Error, Status, export};

use super::card::GPU;
use super::catch_up::{Foreseen, HostRun};
use super::context::ready;
use super::graph::Step;
use super::memory::{self, Kind};
use super::queries;
use super::queue::Work;
use super::{array, queue, stream};
use crate::embedder::enter;
use crate::order::{self, Branch, Position, Return};

/// The most bytes that are moved at a time.
const PIECE: usize = 1 << 20;

/// The kinds of memory that CUDA's rules for waiting tell apart.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Device,
    Managed,
    Pinned,
    Pageable,
}

/// Does a copy or a fill before it returns, and lets the host know as much as CUDA would.
fn do_now(stream: Option<StreamHandle>, returns: Return, work: Work) -> Status {
    let (lane, start) = (stream::lane(stream.unwrap_or_default())?, Branch::default());
    let place = Position::from(lane);
    order::note_call();
    if returns == Return::Staged {
        queue::do_now(place.clone(), Work::Record(start.clone(), None))?;
    }
    queue::do_now(place, work)?;
    match returns {
        Return::AtOnce => queries::note_work(lane),
        Return::Staged => start.host_waited(),
        Return::Done => order::host_waited_for(lane),
    }
    Ok(())
}

/// Rows of bytes, in slices.
#[derive(Clone, Copy)]
struct Rows {
    is_on_device: bool,
    side: Side,
    /// What to add to an address to get the one that kernels use.
    shift: u64,
    address: u64,
    pitch: usize,
    /// How many rows there are from the start of one slice to the next.
    rows: usize,
}

impl Rows {
    /// `kind` is a `CUmemorytype` other than that of arrays.
    fn new(kind: c_int, address: u64, pitch: usize) -> Self {
        let allocation = memory::find(address);
        let is_on_device = match allocation {
            Some(allocation) => !matches!(allocation.kind, Kind::Registered(_)),
            None if kind == UNIFIED => {
                memory::is_in_arena(address) || GPU.memory().read(address, &mut [0]).is_ok()
            }
            None => kind == DEVICE,
        };
        Self {
            is_on_device,
            side: match allocation.map(|allocation| allocation.kind) {
                Some(Kind::Managed) => Side::Managed,
                Some(Kind::Pinned { .. } | Kind::Registered(_)) => Side::Pinned,
                None if !is_on_device => Side::Pageable,
                Some(Kind::Device | Kind::Reserved) | None => Side::Device,
            },
            shift: allocation.map_or(0, |it| it.seen_at().wrapping_sub(it.start)),
            address,
            pitch,
            rows: 0,
        }
    }

    /// The rows that a copy of `extent` bytes, rows and slices has on this side.
    fn of(side: Volume, extent: [usize; 3]) -> Status<Self> {
        let in_memory = |address| Self {
            rows: side.rows,
            ..Self::new(side.kind, address, side.pitch)
        };
        let whole = match side.kind {
            HOST => in_memory(side.host.0 as u64),
            DEVICE | UNIFIED => in_memory(side.device.0),
            ARRAY => {
                let array = array::get(side.array)?;
                let (start, size) = ([side.x, side.y, side.z], array.size());
                let fits = |axis: usize| start[axis].saturating_add(extent[axis]) <= size[axis];
                Error::INVALID_VALUE.unless((0..3).all(fits))?;
                Self {
                    rows: size[1],
                    ..Self::new(DEVICE, array.address, size[0])
                }
            }
            _ => return Err(Error::INVALID_VALUE),
        };
        Ok(Self {
            address: whole.at([side.x, side.y, side.z]),
            ..whole
        })
    }

    fn at(self, [column, row, slice]: [usize; 3]) -> u64 {
        let row = slice.wrapping_mul(self.rows).wrapping_add(row);
        self.address
            .wrapping_add(row.wrapping_mul(self.pitch).wrapping_add(column) as u64)
    }

    /// The managed or pinned memory of `extent`, if it has any. `None` if that has gaps.
    fn host_runs(self, extent: [usize; 3], writes: bool) -> Option<Vec<HostRun>> {
        if extent.contains(&0) || !memory::guardable_addresses().contains(&self.address) {
            return Some(Vec::new());
        }
        let run = self.address..self.at(extent.map(|length| length - 1)) + 1;
        let is_whole = run.end - run.start == extent.iter().product::<usize>() as u64;
        is_whole.then(|| vec![(run, writes)])
    }

    fn check(self, extent: [usize; 3]) -> Status {
        if extent.contains(&0) {
            return Ok(());
        }
        let [width, height, depth] = extent;
        let last_row = (depth - 1)
            .saturating_mul(self.rows)
            .saturating_add(height - 1);
        let is_apart =
            (last_row == 0 || width <= self.pitch) && (depth == 1 || height <= self.rows);
        Error::INVALID_VALUE.unless(self.address != 0 && is_apart)?;
        let end = last_row
            .checked_mul(self.pitch)
            .and_then(|n| n.checked_add(width))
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

    /// Tells whoever watches the order of an access. The program's calls wait for pageable memory.
    fn touch(self, address: u64, bytes: usize, writes: bool) {
        if self.side != Side::Pageable {
            let address = address.wrapping_add(self.shift);
            order::touch(address, bytes, writes, Some(&GPU.memory()));
        }
    }

    fn read(self, address: u64, bytes: &mut [u8]) -> Status {
        self.touch(address, bytes.len(), false);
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
        self.touch(address, bytes.len(), true);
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

/// Calls `visit` with the place and the length of each piece.
fn pieces(
    [width, height, depth]: [usize; 3],
    mut visit: impl FnMut([usize; 3], usize) -> Status,
) -> Status {
    if width == 0 || height == 0 {
        return Ok(());
    }
    for slice in 0..depth {
        for row in 0..height {
            for column in (0..width).step_by(PIECE) {
                visit([column, row, slice], PIECE.min(width - column))?;
            }
        }
    }
    Ok(())
}

/// One side of a copy that starts at `address`. `kind` is a `CUmemorytype`.
pub fn in_memory(kind: c_int, address: u64, pitch: usize) -> Volume {
    let (host, device) = match kind {
        HOST => (HostAddress(address as usize), DeviceAddress::NULL),
        _ => (HostAddress::NULL, address.into()),
    };
    Volume {
        kind,
        host,
        device,
        pitch,
        ..Volume::default()
    }
}

/// One side of a copy that starts at byte `x` of an array's row `y`.
pub fn in_array(array: ArrayHandle, x: usize, y: usize) -> Volume {
    Volume {
        kind: ARRAY,
        array,
        x,
        y,
        ..Volume::default()
    }
}

/// A copy of one slice.
pub fn flat(to: Volume, from: Volume, width: usize, height: usize) -> Volumes {
    Volumes {
        from,
        to,
        width,
        height,
        depth: 1,
    }
}

/// A copy of any shape, between memory or arrays.
#[derive(Clone, Copy)]
pub struct Transfer {
    /// What the program asked for.
    pub volumes: Volumes,
    to: Rows,
    from: Rows,
}

impl Transfer {
    /// # Safety
    /// A side in host memory must be valid whenever the copy is executed.
    pub unsafe fn new(volumes: Volumes) -> Status<Self> {
        let extent = [volumes.width, volumes.height, volumes.depth];
        Ok(Self {
            volumes,
            to: Rows::of(volumes.to, extent)?,
            from: Rows::of(volumes.from, extent)?,
        })
    }

    /// # Safety
    /// As for [`Transfer::new`].
    pub unsafe fn planar(planes: Planes) -> Status<Self> {
        // SAFETY: the caller answers for the memory.
        unsafe { Self::new(planes.into()) }
    }

    /// # Safety
    /// As for [`Transfer::new`].
    pub unsafe fn linear(to: Volume, from: Volume, bytes: usize) -> Status<Self> {
        // SAFETY: the caller answers for the memory.
        unsafe { Self::new(flat(to, from, bytes, 1)) }
    }

    fn extent(&self) -> [usize; 3] {
        [self.volumes.width, self.volumes.height, self.volumes.depth]
    }

    pub fn check(&self) -> Status {
        ready()?;
        self.to.check(self.extent())?;
        self.from.check(self.extent())
    }

    pub fn foresee(&self) -> Option<Foreseen> {
        let read = self.from.host_runs(self.extent(), false)?;
        let written = self.to.host_runs(self.extent(), true)?;
        Some(Foreseen::Runs([read, written].concat()))
    }

    /// The step of a node that does it.
    pub fn step(self) -> Status<Step> {
        self.check().map(|()| Step::Copy(self.into()))
    }

    /// It is done on return, so the host's memory need not be pinned. But a capture takes it, and one
    /// whose memory is pinned is queued if a stream waits for a value that the host may yet write, or
    /// if its own is behind a delayed host function.
    pub fn start(self, stream: Option<StreamHandle>) -> Status {
        self.check()?;
        let is_pinned = |side: Rows| side.is_on_device || memory::find(side.address).is_some();
        let is_delayed = |stream| {
            self.returns(true) == Return::AtOnce
                && stream::lane(stream).is_ok_and(|lane| queue::is_delayed(queue::mark(lane)))
        };
        let is_queued = |stream| {
            (queue::has_waits() || is_delayed(stream)) && is_pinned(self.to) && is_pinned(self.from)
        };
        match stream {
            Some(stream) if stream::is_capturing(stream)? || is_queued(stream) => {
                stream::give(stream, Step::Copy(self.into()))
            }
            _ => {
                let returns = self.returns(stream.is_some());
                do_now(stream, returns, Work::Copy(self.into(), returns))
            }
        }
    }

    /// When a GPU's call would return. Where CUDA's rules are silent, as for managed memory, a
    /// synchronous call is taken to wait.
    fn returns(&self, is_asynchronous: bool) -> Return {
        use Side::{Device, Managed, Pageable, Pinned};
        match (self.from.side, self.to.side) {
            (_, Pageable) | (Pinned | Pageable, Pinned) => Return::Done,
            _ if is_asynchronous => Return::AtOnce,
            (Device, Device) => Return::AtOnce,
            (Pageable, Device) => Return::Staged,
            (Managed | Pinned, _) | (_, Managed | Pinned) => Return::Done,
        }
    }

    pub fn execute(&self) -> Status {
        let mut buffer = vec![0; self.volumes.width.min(PIECE)];
        pieces(self.extent(), |place, length| {
            let (from, to) = (self.from.at(place), self.to.at(place));
            let undefined = match self.from.is_on_device && self.to.is_on_device {
                true => GPU.memory().undefined_ranges(from, length),
                false => Vec::new(),
            };
            self.from.read(from, &mut buffer[..length])?;
            self.to.write(to, &buffer[..length])?;
            if !undefined.is_empty() {
                GPU.memory().undefine(to, &undefined);
            }
            Ok(())
        })
    }
}

#[derive(Clone, Copy)]
pub struct Fill {
    to: Rows,
    /// The value, repeated to fill four bytes.
    pattern: [u8; 4],
    /// The bytes in an element.
    size: usize,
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
            Rows::new(DEVICE, address.0, pitch),
            count.saturating_mul(size),
        );
        to.check([width, height, 1])?;
        let pattern = std::array::from_fn(|index| value.to_le_bytes()[index % size]);
        Ok(Self {
            to,
            pattern,
            size,
            width,
            height,
        })
    }

    /// What a node that does it was given.
    pub fn params(&self) -> FillNode {
        FillNode {
            address: self.to.address.into(),
            pitch: self.to.pitch,
            value: u32::from_le_bytes(self.pattern) >> (32 - 8 * self.size),
            size: self.size as c_uint,
            width: self.width / self.size,
            height: self.height,
        }
    }

    pub fn foresee(&self) -> Option<Foreseen> {
        let written = self.to.host_runs([self.width, self.height, 1], true);
        written.map(Foreseen::Runs)
    }

    /// With no stream it is done on return, since the host may see the memory.
    pub fn start(self, stream: Option<StreamHandle>) -> Status {
        match stream {
            Some(stream) => stream::give(stream, Step::Fill(self)),
            None => {
                let returns = match self.to.side {
                    Side::Device => Return::AtOnce,
                    Side::Managed | Side::Pinned | Side::Pageable => Return::Done,
                };
                do_now(None, returns, Work::Fill(self, returns))
            }
        }
    }

    pub fn execute(&self) -> Status {
        let buffer = self.pattern.repeat(self.width.min(PIECE).div_ceil(4));
        pieces([self.width, self.height, 1], |place, length| {
            self.to.write(self.to.at(place), &buffer[..length])
        })
    }
}

macro_rules! copies {
    ($($now:ident, $later:ident: $from:ident $from_type:ty => $to:ident $to_type:ty;)*) => {$(
        export! { "driver", enter;
            unsafe fn $now(to: $to_type, from: $from_type, bytes: usize) {
                let to = in_memory($to, to.0 as u64, bytes);
                let from = in_memory($from, from.0 as u64, bytes);
                // SAFETY: the program answers for its own memory.
                unsafe { Transfer::linear(to, from, bytes) }?.start(None)
            }

            unsafe fn $later(to: $to_type, from: $from_type, bytes: usize, stream: StreamHandle) {
                let to = in_memory($to, to.0 as u64, bytes);
                let from = in_memory($from, from.0 as u64, bytes);
                // SAFETY: the program answers for its own memory.
                unsafe { Transfer::linear(to, from, bytes) }?.start(Some(stream))
            }
        }
    )*};
}

copies! {
    cuMemcpy, cuMemcpyAsync: UNIFIED DeviceAddress => UNIFIED DeviceAddress;
    cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2: HOST HostAddress => DEVICE DeviceAddress;
    cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2: DEVICE DeviceAddress => HOST HostAddress;
    cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2: DEVICE DeviceAddress => DEVICE DeviceAddress;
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
