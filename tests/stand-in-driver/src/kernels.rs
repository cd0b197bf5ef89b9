//! Modules, functions and launches.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::{env, slice, thread};

use grace_emulate::{Config, Hostile, Memory, Program, Stop};
use grace_ptx::{FunctionId, Module, Shape, SharedLayout};
use grace_ptxas::Registers;

use crate::card;
use crate::context::{Context, Handle, in_context, new_handle, when_idle};
use crate::errors::{self, Error, require};

const JIT_ERROR_LOG_BUFFER: c_int = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;
const SHARED_SIZE_BYTES: c_int = 1;
const NUM_REGS: c_int = 4;
const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_int = 8;
const NON_PORTABLE_CLUSTER_SIZE_ALLOWED: c_int = 14;

/// What a kernel is said to use unless `ptxas` is asked. So few never limit the resident blocks.
const REGISTERS: u32 = 32;

pub struct Compiled {
    module: Arc<Module>,
    registers: Registers,
}

impl Compiled {
    /// The error is the compiler's log.
    fn new(text: &str) -> Result<Self, String> {
        let module = grace_ptx::parse(text).map_err(|error| error.to_string())?;
        let registers = match card::is_h100() {
            true => grace_ptxas::registers(text, &module).map_err(|error| format!("{error:#}"))?,
            false => Registers::new(),
        };
        Ok(Self {
            module: Arc::new(module),
            registers,
        })
    }
}

#[derive(Clone)]
pub struct Kernel {
    owner: Handle,
    module: Arc<Module>,
    entry: FunctionId,
    registers: u32,
    static_shared: u32,
    dynamic_limit: u32,
    cluster_limit: u32,
}

impl Kernel {
    fn occupancy(&self, threads: u32, dynamic_shared: u32) -> u32 {
        if threads == 0 || threads > 1024 || dynamic_shared > self.dynamic_limit {
            return 0;
        }
        let reserved = card::SHARED_PER_MULTIPROCESSOR - card::SHARED_ON_REQUEST;
        let shared = (self.static_shared + dynamic_shared + reserved).next_multiple_of(128);
        card::blocks_per_multiprocessor()
            .min(card::THREADS_PER_MULTIPROCESSOR / threads.next_multiple_of(32))
            .min(card::SHARED_PER_MULTIPROCESSOR / shared)
            .min(self.most_warps() / threads.div_ceil(32))
    }

    /// Each quarter of a multiprocessor has 512 registers for each lane, given out in eights.
    fn most_warps(&self) -> u32 {
        4 * (512 / self.registers.max(1).next_multiple_of(8))
    }

    fn run(&self, shape: &Shape, memory: &Memory, params: &[Vec<u8>]) -> Result<(), Error> {
        let program = Program::decode(&self.module, self.entry, shape, |_| None);
        let program = program.or(Err(errors::ILLEGAL_INSTRUCTION))?;
        let config = Config {
            multiprocessors: card::multiprocessors(),
            blocks_per_multiprocessor: self.occupancy(shape.threads(), shape.shared_bytes),
            hostile: Some(Hostile {
                seed: 0,
                split_warps: false,
            }),
            ..Config::default()
        };
        match grace_emulate::run(&program, memory, params, &config, || ()).stop {
            None => Ok(()),
            Some(Stop::Fault(_)) => Err(errors::ILLEGAL_ADDRESS),
            Some(Stop::Trap { .. }) => Err(errors::LAUNCH_FAILED),
            Some(Stop::Unsupported { .. }) => Err(errors::ILLEGAL_INSTRUCTION),
            Some(Stop::Hang(_) | Stop::Timeout) => loop {
                thread::park();
            },
        }
    }
}

impl Context {
    fn kernel(&mut self, function: Handle) -> Result<&mut Kernel, Error> {
        let kernel = self.kernels.get_mut(&function);
        kernel.ok_or(errors::INVALID_HANDLE)
    }
}

fn log(event: &str) {
    if let Some(path) = env::var_os("STAND_IN_LOG") {
        let file = File::options().create(true).append(true).open(path);
        file.and_then(|mut file| file.write_all(format!("{event}\n").as_bytes()))
            .expect("STAND_IN_LOG can be written");
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    handle: &mut Handle,
    image: *const c_char,
    option_count: c_uint,
    options: *const c_int,
    values: *const *mut u8,
) -> c_int {
    let option = |name| {
        // SAFETY: the caller gives `option_count` options, and as many values.
        let mut given =
            (0..option_count as usize).map(|i| unsafe { (*options.add(i), *values.add(i)) });
        given.find_map(|(option, value)| (option == name).then_some(value))
    };
    // SAFETY: PTX text ends in a NUL.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    when_idle(|context| {
        log("compile");
        let module = Compiled::new(&text).map_err(|error| {
            if let Some(buffer) = option(JIT_ERROR_LOG_BUFFER)
                && let Some(size) = option(JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
                && let Some(room) = size.addr().checked_sub(1)
            {
                let mut message = format!("stand-in compiler: {error}").into_bytes();
                message.truncate(room);
                message.push(0);
                // SAFETY: the message is no longer than the caller says that its buffer is.
                unsafe { buffer.copy_from(message.as_ptr(), message.len()) };
            }
            errors::INVALID_PTX
        })?;
        *handle = new_handle();
        context.modules.insert(*handle, Arc::new(module));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> c_int {
    when_idle(|context| {
        context.kernels.retain(|_, kernel| kernel.owner != module);
        let known = context.modules.remove(&module).is_some();
        require(known, errors::INVALID_HANDLE)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: &mut Handle,
    owner: Handle,
    name: *const c_char,
) -> c_int {
    // SAFETY: the name ends in a NUL.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    when_idle(|context| {
        let compiled = context.modules.get(&owner).ok_or(errors::INVALID_HANDLE)?;
        let Compiled { module, registers } = &**compiled;
        let found = module.entries().find(|(_, kernel)| *kernel.name == *name);
        let (entry, _) = found.ok_or(errors::NOT_FOUND)?;
        // A kernel has one handle, and one set of attributes, however often it is asked for.
        let mut known = context.kernels.iter();
        let known = known.find(|(_, kernel)| (kernel.owner, kernel.entry) == (owner, entry));
        *function = known.map_or_else(new_handle, |(&handle, _)| handle);
        let static_shared = SharedLayout::new(module, entry, 0).size;
        let spare = card::SHARED_BY_DEFAULT.checked_sub(static_shared);
        context.kernels.entry(*function).or_insert(Kernel {
            owner,
            module: Arc::clone(module),
            entry,
            registers: registers.get(&*name).copied().unwrap_or(REGISTERS),
            static_shared,
            cluster_limit: 8,
            dynamic_limit: spare.ok_or(errors::INVALID_PTX)?,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncGetAttribute(value: &mut u32, which: c_int, function: Handle) -> c_int {
    in_context(|context| {
        let kernel = context.kernel(function)?;
        *value = match which {
            SHARED_SIZE_BYTES => kernel.static_shared,
            NUM_REGS => kernel.registers,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => kernel.dynamic_limit,
            _ => return Err(errors::INVALID_VALUE),
        };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuFuncSetAttribute(function: Handle, which: c_int, value: u32) -> c_int {
    in_context(|context| {
        let kernel = context.kernel(function)?;
        let spare = card::SHARED_ON_REQUEST - kernel.static_shared;
        match which {
            MAX_DYNAMIC_SHARED_SIZE_BYTES if value <= spare => kernel.dynamic_limit = value,
            NON_PORTABLE_CLUSTER_SIZE_ALLOWED if value <= 1 => kernel.cluster_limit = 8 << value,
            _ => return Err(errors::INVALID_VALUE),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    grid_x: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    block_x: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    pointers: *const *const u8,
    extra: usize,
) -> c_int {
    let shape = Shape {
        grid: [grid_x, grid_y, grid_z],
        block: [block_x, block_y, block_z],
        shared_bytes,
    };
    when_idle(|context| {
        context.check_stream(stream)?;
        let kernel = context.kernel(function)?.clone();
        let entry = kernel.module.function(kernel.entry);
        let threads = block_x.saturating_mul(block_y).saturating_mul(block_z);
        let has_registers = threads > 1024 || threads.div_ceil(32) <= kernel.most_warps();
        require(has_registers, errors::LAUNCH_OUT_OF_RESOURCES)?;
        let runs = shape.blocks() > 0 && kernel.occupancy(threads, shared_bytes) > 0;
        let has_params = extra == 0 && (entry.params.is_empty() || !pointers.is_null());
        require(runs && has_params, errors::INVALID_VALUE)?;
        let cluster = entry.cluster();
        let divides = (0..3).all(|axis| shape.grid[axis].is_multiple_of(cluster[axis]));
        let fits = cluster.into_iter().fold(1, u32::saturating_mul) <= kernel.cluster_limit;
        require(divides && fits, errors::INVALID_CLUSTER_SIZE)?;
        let params = entry.params.iter().enumerate().map(|(i, param)| {
            // SAFETY: the caller gives a pointer to the bytes of each of the kernel's parameters.
            unsafe { slice::from_raw_parts(*pointers.add(i), param.size() as usize) }.to_vec()
        });
        let params: Vec<_> = params.collect();
        log(&format!("launch {}", entry.name));
        let memory = Arc::clone(&context.memory);
        context.running = Some(thread::spawn(move || kernel.run(&shape, &memory, &params)));
        Ok(())
    })
}
