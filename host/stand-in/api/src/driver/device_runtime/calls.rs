//! Answers one grid's calls of the device runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_int};
use std::sync::{Arc, Mutex};

use grace_cuda::constants::function_attribute::*;
use grace_cuda::threads::lock;
use grace_cuda::{Error, ErrorNames, Grouping, Status, fetch, parameter_ranges};
use grace_emulate::{CallFailure, Caller, DeviceFunction, DeviceRuntime, function_index};
use grace_ptx::Shape;

use super::children::DeviceStream;
use super::transfers::{Rows, Source, Transfer};
use super::{Request, Requests};
use crate::driver::card::{GPU, cuDriverGetVersion};
use crate::driver::context::cuCtxGetLimit;
use crate::driver::kernel::{LoadedKernel, QueuedLaunch};
use crate::driver::module::child_kernel;
use crate::embedder::{Refuser, embedder};

/// `cudaStreamPerThread`
const PER_THREAD_STREAM: u64 = 2;
/// `cudaStreamTailLaunch`
const TAIL_STREAM: u64 = 3;
/// `cudaStreamFireAndForget`, the highest handle that stands for a stream without being created.
const FIRE_AND_FORGET: u64 = 4;
/// `cudaStreamNonBlocking` and `cudaEventDisableTiming`, which a kernel must give.
const NON_BLOCKING: u64 = 1;
const DISABLE_TIMING: u64 = 2;
/// The `int` fields that every `cudaFuncAttributes` starts with, after its three sizes.
const FUNCTION_NUMBERS: [c_int; 7] = [
    MAX_THREADS_PER_BLOCK,
    NUM_REGS,
    PTX_VERSION,
    BINARY_VERSION,
    7, // CU_FUNC_ATTRIBUTE_CACHE_MODE_CA
    MAX_DYNAMIC_SHARED_SIZE_BYTES,
    PREFERRED_SHARED_MEMORY_CARVEOUT,
];

/// The device runtime, as one grid sees it.
pub struct GridRuntime {
    kernel: Arc<LoadedKernel>,
    is_trial: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    requests: Requests,
    tail_requests: Requests,
    /// The kernel's address and the shape that each parameter buffer was taken for, by its address.
    configured: BTreeMap<u64, (u64, Shape)>,
    /// Each thread's last error, by its block and its number.
    errors: BTreeMap<(u64, u32), Error>,
    /// The streams and the events that exist. They belong to the grid that created them.
    handles: BTreeSet<u64>,
    created: u64,
    /// Where each name or meaning of an error has been put on the heap.
    texts: BTreeMap<&'static CStr, u64>,
}

impl GridRuntime {
    pub fn new(kernel: Arc<LoadedKernel>) -> Self {
        Self {
            kernel,
            is_trial: false,
            state: Mutex::default(),
        }
    }

    /// What the grid has asked for, in the order in which it is to run.
    pub fn take_requests(&self) -> Requests {
        let mut state = std::mem::take(&mut *lock(&self.state));
        state.requests.append(&mut state.tail_requests);
        state.requests
    }

    /// The kernel that has this address on the device.
    fn kernel_at(&self, address: u64) -> Status<Arc<LoadedKernel>> {
        let functions = &self.kernel.module().functions;
        let function = function_index(address).and_then(|index| functions.get(index));
        let function = function.filter(|function| function.is_entry);
        child_kernel(&self.kernel, &function.ok_or(Error::INVALID_FUNCTION)?.name)
    }
}

impl DeviceRuntime for GridRuntime {
    fn call(
        &self,
        function: DeviceFunction,
        arguments: &[Vec<u32>],
        caller: &mut Caller<'_, '_>,
    ) -> Result<u64, CallFailure> {
        let thread = caller.thread();
        let mut call = Call {
            grid: self,
            arguments,
            caller,
        };
        match call.answer(function) {
            Ok(value) => Ok(value),
            Err(Failure::Fatal(failure)) => Err(failure),
            Err(Failure::Error(error)) => {
                lock(&self.state).errors.insert(thread, error);
                Ok(error.0 as u64)
            }
        }
    }

    fn for_trial(&self) -> Arc<dyn DeviceRuntime> {
        Arc::new(Self {
            is_trial: true,
            ..Self::new(self.kernel.clone())
        })
    }
}

enum Failure {
    /// The function returns this code, and the thread remembers it.
    Error(Error),
    /// The kernel ends.
    Fatal(CallFailure),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<CallFailure> for Failure {
    fn from(failure: CallFailure) -> Self {
        Self::Fatal(failure)
    }
}

/// What a function returns. For most that is `cudaSuccess`, which is 0.
type Answer = Result<u64, Failure>;

/// One thread's call.
struct Call<'a, 'b, 'c> {
    grid: &'a GridRuntime,
    arguments: &'a [Vec<u32>],
    caller: &'a mut Caller<'b, 'c>,
}

impl Call<'_, '_, '_> {
    fn answer(&mut self, function: DeviceFunction) -> Answer {
        use DeviceFunction::*;
        let [a, b, c, d, e, f, _, h] = std::array::from_fn(|index| self.field(index, 0));
        let (state, thread) = (|| lock(&self.grid.state), self.caller.thread());
        let code = |error: Option<Error>| Ok(error.map_or(0, |error| error.0 as u64));
        match function {
            GetParameterBuffer => Ok(self.parameter_buffer(None, b)),
            GetParameterBufferV2 => {
                let kernel = self.grid.kernel_at(a).ok();
                let bytes = kernel.and_then(|kernel| parameter_ranges(kernel.ptx()).last());
                let buffer =
                    self.parameter_buffer(Some(a), bytes.map_or(0, |last| last.end as u64));
                state().configured.insert(buffer, (a, self.shape(1)));
                Ok(buffer)
            }
            LaunchDevice => self.launch(a, b, self.shape(2), f),
            LaunchDeviceV2 => {
                let configured = state().configured.remove(&a).filter(|_| a != 0);
                let (kernel, shape) = configured.ok_or(Error::MISSING_CONFIGURATION)?;
                self.launch(kernel, a, shape, b)
            }
            GetLastError => code(state().errors.remove(&thread)),
            PeekAtLastError => code(state().errors.get(&thread).copied()),
            GetErrorString => self.text(a, |names| names.meaning),
            GetErrorName => self.text(a, |names| names.in_runtime),
            GetDevice | DeviceGetConfig => self.give_number(0),
            GetDeviceCount => self.give_number(1),
            RuntimeGetVersion => self.give_number(fetch(cuDriverGetVersion)?.cast_unsigned()),
            DeviceGetAttribute => {
                Error::INVALID_DEVICE.unless(c == 0)?;
                self.give_number(GPU.card().attribute(b as c_int))
            }
            DeviceGetLimit => {
                self.give(&fetch(|value| cuCtxGetLimit(value, b as c_int))?.to_le_bytes())
            }
            FuncGetAttributes => self.function_attributes(b),
            Occupancy => {
                let shared = d.try_into().unwrap_or(u32::MAX);
                self.give_number(self.grid.kernel_at(b)?.compiled.occupancy(c as u32, shared))
            }
            StreamCreate => self.create(b == NON_BLOCKING),
            EventCreate => self.create(b & DISABLE_TIMING != 0),
            StreamDestroy | EventDestroy => {
                Error::INVALID_HANDLE.unless(state().handles.remove(&a))?;
                Ok(0)
            }
            StreamWaitEvent => self.order(Request::Await, b, a),
            EventRecord => self.order(Request::Record, a, b),
            Malloc => {
                let address = self.caller.allocate(b).ok_or(Error::OUT_OF_MEMORY)?;
                self.give(&address.to_le_bytes())
            }
            Free => {
                Error::INVALID_VALUE.unless(a == 0 || self.caller.free(a))?;
                Ok(0)
            }
            Memcpy => self.transfer(
                Rows::flat(a, c),
                Source::Rows(Rows::flat(b, c)),
                [c, 1, 1],
                e,
            ),
            Memcpy2D => self.transfer(
                Rows::flat(a, b),
                Source::Rows(Rows::flat(c, d)),
                [e, f, 1],
                h,
            ),
            Memcpy3D => self.copy_3d(a, b),
            Memset => self.transfer(Rows::flat(a, c), Source::Byte(b as u8), [c, 1, 1], d),
            Memset2D => self.transfer(Rows::flat(a, b), Source::Byte(c as u8), [d, e, 1], f),
            Memset3D => {
                let to = pitched(std::array::from_fn(|field| self.field(0, field)));
                let extent = std::array::from_fn(|field| self.field(2, field));
                self.transfer(to, Source::Byte(b as u8), extent, d)
            }
            // A condition's handle is the address of its value.
            GraphSetConditional => self.give_number(b as u32),
        }
    }

    /// One word of an argument, or 0 past its end.
    fn word(&self, argument: usize, word: usize) -> u32 {
        let words = self.arguments.get(argument);
        words.and_then(|words| words.get(word)).map_or(0, |&n| n)
    }

    /// One 64-bit field of an argument. Field 0 is also the whole of a number or a pointer.
    fn field(&self, argument: usize, field: usize) -> u64 {
        let [low, high] = [0, 1].map(|half| u64::from(self.word(argument, 2 * field + half)));
        high << 32 | low
    }

    /// The grid, the block and the dynamic shared memory, which start at argument `first`.
    fn shape(&self, first: usize) -> Shape {
        Shape {
            grid: std::array::from_fn(|axis| self.word(first, axis)),
            block: std::array::from_fn(|axis| self.word(first + 1, axis)),
            shared_bytes: self.word(first + 2, 0),
        }
    }

    /// Writes a result where the first argument points.
    fn give(&mut self, bytes: &[u8]) -> Answer {
        let address = self.field(0, 0);
        Error::INVALID_VALUE.unless(address != 0)?;
        self.caller.write(address, bytes)?;
        Ok(0)
    }

    fn give_number(&mut self, number: u32) -> Answer {
        self.give(&number.to_le_bytes())
    }

    /// Gives null if the heap is full. Compiled code then skips the launch.
    fn parameter_buffer(&mut self, kernel: Option<u64>, bytes: u64) -> u64 {
        self.caller.allocate(bytes).unwrap_or_else(|| {
            let (thread, error) = (self.caller.thread(), Error::OUT_OF_MEMORY);
            lock(&self.grid.state).errors.insert(thread, error);
            self.note_refusal(kernel, error);
            0
        })
    }

    fn launch(&mut self, kernel: u64, buffer: u64, shape: Shape, stream: u64) -> Answer {
        let child = self.child(kernel, buffer, shape);
        self.caller.free(buffer);
        let answer = child.and_then(|child| self.request(Request::Launch(child), stream));
        if let Err(Failure::Error(error)) = answer {
            self.note_refusal(Some(kernel), error);
        }
        answer
    }

    fn child(&mut self, kernel: u64, buffer: u64, shape: Shape) -> Result<QueuedLaunch, Failure> {
        let kernel = self.grid.kernel_at(kernel)?;
        let arguments = parameter_ranges(kernel.ptx())
            .map(|range| (self.caller).read(buffer.wrapping_add(range.start as u64), range.len()));
        let arguments = arguments.collect::<Result<_, _>>()?;
        let child = QueuedLaunch::new(kernel, shape, Grouping::default(), arguments);
        Ok(child.map_err(|error| match error {
            Error::INVALID_VALUE => Error::INVALID_CONFIGURATION,
            error => error,
        })?)
    }

    /// Few kernels look at a launch's error, so the embedder is told.
    fn note_refusal(&self, kernel: Option<u64>, error: Error) {
        if !self.grid.is_trial {
            let kernel = kernel.and_then(|address| self.grid.kernel_at(address).ok());
            let name = kernel.as_deref().map(LoadedKernel::name);
            embedder().refused(name, error, Refuser::Runtime);
        }
    }

    fn request(&mut self, request: Request, stream: u64) -> Answer {
        let mut state = lock(&self.grid.state);
        Error::INVALID_HANDLE.unless(state.has_stream(stream))?;
        let (block, thread) = self.caller.thread();
        let stream = match stream {
            ..PER_THREAD_STREAM => DeviceStream::OfBlock(block),
            PER_THREAD_STREAM => DeviceStream::OfThread(block, thread),
            TAIL_STREAM => DeviceStream::Tail,
            FIRE_AND_FORGET => DeviceStream::FireAndForget,
            handle => DeviceStream::Created(handle),
        };
        if stream == DeviceStream::Tail {
            state.tail_requests.push((stream, request));
            return Ok(0);
        }
        if matches!(request, Request::Launch(_) | Request::Transfer(_)) {
            self.caller.show_launch();
        }
        state.requests.push((stream, request));
        Ok(0)
    }

    fn transfer(&mut self, to: Rows, from: Source, extent: [u64; 3], stream: u64) -> Answer {
        let transfer = Transfer { to, from, extent };
        Error::INVALID_VALUE.unless(transfer.fits_pitches())?;
        self.request(Request::Transfer(transfer), stream)
    }

    /// `parameters` points to a `cudaMemcpy3DParms`: an array, a position and a `cudaPitchedPtr`
    /// for the source, the same for the destination, and the extent.
    fn copy_3d(&mut self, parameters: u64, stream: u64) -> Answer {
        let bytes = self.caller.read(parameters, 19 * size_of::<u64>())?;
        let field = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        let end = |first: usize| {
            // A kernel cannot copy to or from an array.
            Error::INVALID_VALUE.unless(field(first) == 0)?;
            let rows = pitched(std::array::from_fn(|index| field(first + 4 + index)));
            let start = rows.at(std::array::from_fn(|axis| field(first + 1 + axis)));
            Status::Ok(Rows { start, ..rows })
        };
        let extent = std::array::from_fn(|axis| field(16 + axis));
        self.transfer(end(8)?, Source::Rows(end(0)?), extent, stream)
    }

    /// Creates a stream or an event.
    fn create(&mut self, has_valid_flags: bool) -> Answer {
        Error::INVALID_VALUE.unless(has_valid_flags)?;
        let mut state = lock(&self.grid.state);
        state.created += 1;
        let handle = FIRE_AND_FORGET + state.created;
        state.handles.insert(handle);
        drop(state);
        self.give(&handle.to_le_bytes())
    }

    /// Records or waits for an event.
    fn order(&mut self, request: fn(u64) -> Request, event: u64, stream: u64) -> Answer {
        Error::INVALID_VALUE.unless(!matches!(stream, TAIL_STREAM | FIRE_AND_FORGET))?;
        Error::INVALID_HANDLE.unless(lock(&self.grid.state).handles.contains(&event))?;
        self.request(request(event), stream)
    }

    fn function_attributes(&mut self, kernel: u64) -> Answer {
        let kernel = self.grid.kernel_at(kernel)?;
        let get = |which| kernel.compiled.attribute(which).unwrap_or(0);
        let sizes = [SHARED_SIZE_BYTES, CONST_SIZE_BYTES, LOCAL_SIZE_BYTES];
        let sizes = sizes.map(|which| u64::from(get(which)).to_le_bytes());
        let numbers = FUNCTION_NUMBERS.map(|which| get(which).to_le_bytes());
        self.give(&[sizes.as_flattened(), numbers.as_flattened()].concat())
    }

    /// The address of an error's name or meaning, or null if the heap is full.
    fn text(&mut self, code: u64, choose: fn(ErrorNames) -> &'static CStr) -> Answer {
        let text = ErrorNames::of(code as c_int).map_or(c"unrecognized error code", choose);
        if let Some(&address) = lock(&self.grid.state).texts.get(text) {
            return Ok(address);
        }
        let bytes = text.to_bytes_with_nul();
        let Some(address) = self.caller.allocate(bytes.len() as u64) else {
            return Ok(0);
        };
        self.caller.write(address, bytes)?;
        lock(&self.grid.state).texts.insert(text, address);
        Ok(address)
    }
}

impl State {
    fn has_stream(&self, stream: u64) -> bool {
        stream <= FIRE_AND_FORGET || self.handles.contains(&stream)
    }
}

/// The rows of a `cudaPitchedPtr`.
fn pitched([start, pitch, _width, slice_rows]: [u64; 4]) -> Rows {
    Rows {
        start,
        pitch,
        slice_rows,
    }
}
