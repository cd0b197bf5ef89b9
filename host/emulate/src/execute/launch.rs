//! Sets up a launch, and gathers what it leaves behind.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use grace_ptx::{Place, Space};

use super::flag_history::FlagHistories;
use super::grid::Grid;
use super::heap::{HEAP_BYTES, Heap};
use super::rounds::Rounds;
use super::worker::{Observers, Output, Worker};
use crate::memory::{Buffer, FIRST_BUFFER_SLOT, SLOT_BITS, Segment, slot_address};
use crate::program::{Image, Program};
use crate::space::{
    CONST_SLOT, HEAP_SLOT, PARAM_SLOT, VARIABLE_SLOT, WORKSPACE_BYTES, WORKSPACE_SLOT,
    block_workspace, high_word,
};
use crate::texture::Textures;
use crate::undefined::Uses;
use crate::undefined::bitmap::Bitmap;
use crate::{Config, DeviceRuntime, Memory, MemoryError, Observer, Shown, Stop, UndefinedUse};

/// The most threads that one multiprocessor holds.
const THREADS_PER_MULTIPROCESSOR: u32 = 2048;

/// The result of a launch.
#[derive(Debug)]
pub struct Outcome<O> {
    /// Every observer that was made.
    pub observers: Vec<O>,
    /// Why the kernel ended early, if it did.
    pub stop: Option<Stop>,
    /// The cluster that stopped it, if higher ones ran only because other cores had started them.
    pub last_cluster: Option<u64>,
    /// Instructions executed, per active lane.
    pub thread_instructions: u64,
    /// A measure of the work: about one for each instruction that a warp executed.
    pub ops: u64,
    /// Whether it was left unfinished for no fault of its own: its budget ran out, or it kept
    /// polling a scratch copy of mapped memory.
    pub is_abandoned: bool,
    /// Whether it polled mapped memory, as a kernel does that waits for the host.
    pub polled_host: bool,
    /// Whether a block waited for one that had not started, as at a grid barrier.
    pub needed_room: bool,
    /// The instructions with a generic address that reached shared memory, other than those that
    /// were watched as [`Watch::Access`](crate::Watch::Access).
    pub reached_shared: Vec<Place>,
    /// The uses of undefined values, if the memory [follows](Memory::follow_undefined) those.
    pub undefined: Vec<UndefinedUse>,
    /// What the kernel printed, block after block.
    pub printed: Vec<u8>,
}

/// Runs a kernel to its end, or until it is stopped.
///
/// `params` are the bytes of each parameter; a short one is padded with zeros and a long one is
/// cut. An observer is made for each block that is resident, and used again for later blocks; `()`
/// watches nothing.
pub fn run<O: Observer + Send>(
    program: &Program,
    memory: &Memory,
    params: &[Vec<u8>],
    config: &Config,
    make_observer: impl Fn() -> O + Sync,
) -> Outcome<O> {
    let mut pools: Vec<_> = (0..workers(program, config))
        .map(|_| Pool {
            make: &make_observer,
            made: Vec::new(),
        })
        .collect();
    let lent = pools.iter_mut().map(|pool| pool as _).collect();
    let (stop, mut output) = run_workers(program, memory, params, config, lent);
    output.printed.sort_unstable();
    let printed = output.printed.into_iter().flat_map(|(_, text)| text);
    Outcome {
        observers: pools.into_iter().flat_map(|pool| pool.made).collect(),
        stop,
        last_cluster: output.last_cluster,
        thread_instructions: output.instructions,
        ops: output.ops,
        is_abandoned: output.is_abandoned,
        polled_host: output.polled_host,
        needed_room: output.needed_room,
        reached_shared: output.reached_shared,
        undefined: output.undefined,
        printed: printed.collect(),
    }
}

struct Pool<'a, F, O> {
    make: &'a F,
    made: Vec<O>,
}

impl<F: Fn() -> O, O: Observer> Observers for Pool<'_, F, O> {
    fn of_seat(&mut self, seat: usize) -> &mut dyn Observer {
        if seat == self.made.len() {
            self.made.push((self.make)());
        }
        &mut self.made[seat]
    }
}

/// How many clusters can be resident: at least one.
fn seats(program: &Program, config: &Config) -> u64 {
    let fit = THREADS_PER_MULTIPROCESSOR / (program.shape.warps() * 32);
    let each = config.blocks_per_multiprocessor.clamp(1, fit);
    (u64::from(config.multiprocessors) * u64::from(each) / u64::from(program.cluster_size())).max(1)
}

/// A hostile or scheduled run has one worker, so that a number alone decides its order.
fn workers(program: &Program, config: &Config) -> usize {
    let wanted = if config.is_fair() {
        config.workers.max(1)
    } else {
        1
    };
    let claims = (program.cluster_shape().blocks()).div_ceil(program.clusters_per_claim);
    let useful = seats(program, config).min(claims);
    useful.min(wanted as u64) as usize
}

fn run_workers(
    program: &Program,
    memory: &Memory,
    params: &[Vec<u8>],
    config: &Config,
    pools: Vec<&mut (dyn Observers + Send)>,
) -> (Option<Stop>, Output) {
    let own = match OwnMemory::new(program, memory, params, config) {
        Ok(own) => own,
        Err(error) => {
            let stop = Stop::Unsupported {
                place: program.place(program.kernel().start),
                what: format!("this module: {error}"),
            };
            return (Some(stop), Output::default());
        }
    };
    if let Some(monitor) = &config.monitor {
        monitor.done.store(0, Relaxed);
        monitor.total.store(program.shape.blocks(), Relaxed);
    }
    let launch = &LaunchState::new(program, memory, &own, config, pools.len());
    let mut total = Output::default();
    std::thread::scope(|scope| {
        let mut pools = pools.into_iter().enumerate();
        let first = pools.next();
        let others: Vec<_> = pools
            .map(|(index, pool)| scope.spawn(move || Worker::new(launch, index, pool).run()))
            .collect();
        if let Some((index, pool)) = first {
            total = Worker::new(launch, index, pool).run();
        }
        for other in others {
            let output = (other.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            total.instructions += output.instructions;
            total.ops += output.ops;
            total.polled_host |= output.polled_host;
            total.needed_room |= output.needed_room;
            total.is_abandoned |= output.is_abandoned;
            total.printed.extend(output.printed);
        }
    });
    let flags = program.generic_accesses.iter().zip(&launch.reached_shared);
    (total.reached_shared).extend(flags.filter_map(|(&at, flag)| flag.load(Relaxed).then_some(at)));
    total.undefined = launch.undefined_uses.take(launch.grid.last_finished());
    total.last_cluster = launch.grid.stopped_in_order();
    (launch.grid.take_stop(), total)
}

/// What a launch allocates for itself.
struct OwnMemory {
    params: Buffer,
    constants: Buffer,
    variables: Buffer,
    /// Empty if the memory has a heap that outlasts launches.
    heap: Heap,
    workspace: Buffer,
}

impl OwnMemory {
    fn new(
        program: &Program,
        memory: &Memory,
        values: &[Vec<u8>],
        config: &Config,
    ) -> Result<Self, MemoryError> {
        let params = Image {
            size: program.params.last().map_or(0, |last| last.end as u64),
            pieces: (program.params.iter().zip(values))
                .map(|(at, value)| (at.start as u64, value[..value.len().min(at.len())].to_vec()))
                .collect(),
            objects: None,
        };
        let needs_heap = program.uses_heap && memory.heap.get().is_none();
        let heap_bytes = if needs_heap { HEAP_BYTES } else { 0 };
        let heap = Heap::new(
            heap_bytes,
            config.hostile.is_some(),
            memory.follows_undefined,
        )?;
        let seats = seats(program, config).min(program.cluster_shape().blocks());
        let areas = seats
            .saturating_mul(workers(program, config) as u64 * u64::from(program.cluster_size()))
            .saturating_add(1);
        let areas = if program.uses_workspace { areas } else { 0 };
        Ok(Self {
            workspace: Buffer::zeroed(areas.saturating_mul(WORKSPACE_BYTES) as usize)?,
            params: instantiate(&params)?,
            constants: instantiate(&program.const_image)?,
            variables: instantiate(&program.global_image)?,
            heap,
        })
    }
}

fn instantiate(image: &Image) -> Result<Buffer, MemoryError> {
    let mut buffer = Buffer::zeroed(image.size as usize)?;
    buffer.objects = image.objects.clone();
    for (offset, bytes) in &image.pieces {
        buffer.write(*offset as usize, bytes);
    }
    Ok(buffer)
}

/// What all blocks of a launch share.
pub struct LaunchState<'a> {
    pub program: &'a Program,
    pub config: &'a Config,
    pub workers: usize,
    pub shown: Shown,
    /// Held while a flag in global memory is used and shown.
    pub flags: Mutex<FlagHistories>,
    pub is_on_scratch: bool,
    pub textures: Option<&'a Textures>,
    pub deadline: Option<Instant>,
    pub grid: Grid,
    pub rounds: Rounds,
    pub memory: &'a Memory,
    pub heap: &'a Heap,
    pub device_runtime: Option<Arc<dyn DeviceRuntime>>,
    /// How many bytes the kernel has printed.
    pub printed: AtomicUsize,
    /// Whether each of the program's `generic_accesses` has reached shared memory.
    pub reached_shared: Vec<AtomicBool>,
    pub follows_undefined: bool,
    pub undefined_uses: Uses,
    /// Each slot's allocation.
    segments: Vec<Segment<'a>>,
}

impl<'a> LaunchState<'a> {
    fn new(
        program: &'a Program,
        memory: &'a Memory,
        own: &'a OwnMemory,
        config: &'a Config,
        workers: usize,
    ) -> Self {
        let heap = memory.heap.get().unwrap_or(&own.heap);
        let mut segments: Vec<_> = (0..FIRST_BUFFER_SLOT)
            .map(|slot| Segment::empty(slot_address(slot)))
            .collect();
        for (slot, buffer, space) in [
            (PARAM_SLOT, &own.params, Space::Param),
            (CONST_SLOT, &own.constants, Space::Const),
            (VARIABLE_SLOT, &own.variables, Space::Global),
            (HEAP_SLOT, &heap.buffer, Space::Global),
            (WORKSPACE_SLOT, &own.workspace, Space::Global),
        ] {
            segments[slot as usize] = buffer.segment(slot, space);
        }
        let buffers = (FIRST_BUFFER_SLOT..).zip(&memory.buffers);
        segments.extend(buffers.map(|(slot, buffer)| match buffer {
            Some(buffer) => buffer.segment(slot, Space::Global),
            None => Segment::empty(slot_address(slot)),
        }));
        (segments.iter().filter_map(|segment| segment.undefined)).for_each(Bitmap::catch_up);
        Self {
            program,
            config,
            workers,
            shown: config.shown,
            flags: Mutex::default(),
            memory,
            is_on_scratch: memory.is_scratch,
            textures: memory.textures.as_ref(),
            deadline: (config.timeout).and_then(|limit| Instant::now().checked_add(limit)),
            grid: Grid::new(
                (program.cluster_shape().blocks(), program.clusters_per_claim),
                workers,
                seats(program, config),
                config.is_fair(),
            ),
            rounds: Rounds::new(workers),
            heap,
            device_runtime: memory.device_runtime(),
            printed: AtomicUsize::new(0),
            reached_shared: (program.generic_accesses.iter().map(|_| false.into())).collect(),
            follows_undefined: memory.follows_undefined && config.hostile.is_none(),
            undefined_uses: Uses::default(),
            segments,
        }
    }

    /// The memory from the address with this high word on.
    #[inline(always)]
    pub fn segment(&self, high: u32) -> Segment<'a> {
        let address = u64::from(high) << 32;
        match self.segments.get((address >> SLOT_BITS) as usize) {
            Some(segment) if segment.address == address => *segment,
            Some(segment) => segment.starting_at(address),
            None => Segment::empty(address),
        }
    }

    /// The whole allocation in the slot of `address`, wherever in that slot this lies.
    pub fn allocation(&self, address: u64) -> Option<Segment<'a>> {
        self.segments.get((address >> SLOT_BITS) as usize).copied()
    }

    /// Zeroes the workspace of the block in `seat`.
    pub fn clear_workspace(&self, seat: u32) {
        if self.program.uses_workspace {
            let address = block_workspace(seat);
            let words = &self.segment(high_word(address)).words[address as u32 as usize / 8..];
            (words[..WORKSPACE_BYTES as usize / 8].iter()).for_each(|word| word.store(0, Relaxed));
        }
    }

    /// The kernel's parameters.
    #[inline(always)]
    pub fn params(&self) -> Segment<'a> {
        self.segments[PARAM_SLOT as usize]
    }
}
