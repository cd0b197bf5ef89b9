//! A kernel, and a launch of it.

use std::any::Any;
use std::ffi::CString;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use grace_cuda::Usage;
use grace_emulate::{Config, Memory, Outcome, Program, Variables};
use grace_ptx::{Function, FunctionId, Module, Shape, SharedLayout, WARP_SIZE};

use super::card;
use super::launch::callee;
use super::module::Resident;
use super::table::new_handle;
use crate::abi::{Address, Arguments, Dimensions, Grouping, Handle, PORTABLE_CLUSTER, function};
use crate::embedder::{Execution, embedder};
use crate::error::{Error, Status};
use crate::image::Unit;
use crate::threads::lock;

/// The most blocks in a cluster of a kernel that has opted in to large ones.
const MAX_CLUSTER: u32 = 16;

pub struct Kernel {
    pub name: CString,
    resident: Arc<Resident>,
    entry: FunctionId,
    /// Its handles as a `CUfunction` and as a `CUkernel`, and those of its module and library.
    pub function: Handle,
    pub generic: Handle,
    pub owners: (Handle, Option<Handle>),
    /// By `CUfunction_attribute`.
    pub attributes: Mutex<[u32; function::COUNT]>,
    state: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl Kernel {
    pub fn new(
        name: CString,
        resident: Arc<Resident>,
        entry: FunctionId,
        registers: u32,
        owners: (Handle, Option<Handle>),
    ) -> Self {
        let (module, mut attributes) = (&resident.module, [0; function::COUNT]);
        let mut set = |which: i32, value| attributes[which as usize] = value;
        let kernel = module.function(entry);
        let bound = kernel.directive("maxntid").or(kernel.directive("reqntid"));
        let threads = bound.map_or(1024, |extents| {
            extents.iter().fold(1, |n: u32, &e| n.saturating_mul(e))
        });
        let shared = SharedLayout::new(module, entry, 0).size;
        let usage = Usage {
            registers: Some(registers),
            shared_bytes: 0,
        };
        let warps = card::machine().occupancy(1, usage);
        set(
            function::MAX_THREADS,
            threads.min(warps * WARP_SIZE).min(1024),
        );
        set(function::SHARED_BYTES, shared);
        set(function::REGISTERS, registers);
        set(function::PTX_VERSION, module.architecture().unwrap_or(0));
        set(function::BINARY_VERSION, card::ARCHITECTURE);
        set(
            function::MAX_DYNAMIC_SHARED,
            card::SHARED_PER_BLOCK.saturating_sub(shared),
        );
        set(function::CARVEOUT, u32::MAX);
        if kernel.directive("reqnctapercluster").is_some() {
            std::iter::zip(function::CLUSTER, kernel.cluster())
                .for_each(|(which, extent)| set(which, extent));
        }
        Self {
            name,
            entry,
            function: new_handle(),
            generic: new_handle(),
            owners,
            attributes: attributes.into(),
            state: OnceLock::new(),
            resident,
        }
    }

    pub fn ptx(&self) -> &Function {
        self.resident.module.function(self.entry)
    }

    pub fn attribute(&self, which: i32) -> u32 {
        lock(&self.attributes)[which as usize]
    }

    /// How many such blocks one multiprocessor holds.
    pub fn occupancy(&self, threads: u32, dynamic_shared: u32) -> u32 {
        let is_allowed = (1..=self.attribute(function::MAX_THREADS)).contains(&threads)
            && dynamic_shared <= self.attribute(function::MAX_DYNAMIC_SHARED);
        if !is_allowed {
            return 0;
        }
        let usage = Usage {
            registers: Some(self.attribute(function::REGISTERS)),
            shared_bytes: (self.attribute(function::SHARED_BYTES)).saturating_add(dynamic_shared),
        };
        card::machine().occupancy(threads.div_ceil(WARP_SIZE), usage)
    }

    /// Its name, as the PTX has it.
    pub fn name(&self) -> &str {
        &self.ptx().name
    }

    /// The PTX that the program gave.
    pub fn unit(&self) -> &Arc<Unit> {
        &self.resident.unit
    }

    /// The unit's module, with its managed variables where the host can reach them.
    pub fn module(&self) -> &Module {
        &self.resident.module
    }

    /// Which of the module's functions it is.
    pub fn entry(&self) -> FunctionId {
        self.entry
    }

    /// Where the module's variables are, for [`Program::decode_with`].
    pub fn variables(&self) -> &Variables {
        &self.resident.variables
    }

    /// The address of one of the module's variables.
    pub fn variable(&self, name: &str) -> Status<Address> {
        self.resident.find(name).map(|(address, _)| address)
    }

    /// What the embedder keeps for as long as this kernel lasts. It must always ask for one type.
    pub fn state<T: Any + Send + Sync>(&self, new: impl FnOnce() -> T) -> &T {
        let state = self.state.get_or_init(|| Box::new(new()));
        state
            .downcast_ref()
            .expect("an embedder has one type of state")
    }
}

/// A launch, with a copy of its arguments.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub shape: Shape,
    pub grouping: Grouping,
    pub arguments: Arc<[Vec<u8>]>,
}

impl Launch {
    pub fn new(
        kernel: Arc<Kernel>,
        dimensions: Dimensions,
        grouping: Grouping,
        arguments: Arguments<'_>,
    ) -> Status<Self> {
        let arguments = arguments
            .split(kernel.ptx())?
            .into_iter()
            .map(<[u8]>::to_vec)
            .collect();
        let launch = Self {
            kernel,
            shape: dimensions.shape()?,
            grouping,
            arguments,
        };
        launch.revalidated()
    }

    pub(crate) fn dimensions(&self) -> Dimensions {
        Dimensions::new(self.shape.grid, self.shape.block, self.shape.shared_bytes)
    }

    /// Refuses what a card would.
    pub(crate) fn revalidated(&self) -> Status<Self> {
        let (kernel, shape, mut grouping) = (&self.kernel, self.shape, self.grouping);
        let required = kernel.ptx().directive("reqntid");
        let is_as_required = |extents: &[u32]| {
            (0..3).all(|i| shape.block[i] == extents.get(i).copied().unwrap_or(1))
        };
        let occupancy = kernel.occupancy(shape.threads(), shape.shared_bytes);
        Error::INVALID_VALUE.unless(occupancy > 0 && required.is_none_or(is_as_required))?;
        let resident = u64::from(occupancy * card::machine().multiprocessors);
        Error::COOPERATIVE_LAUNCH_TOO_LARGE
            .unless(!grouping.is_cooperative || shape.blocks() <= resident)?;

        let own =
            Some(function::CLUSTER.map(|which| kernel.attribute(which))).filter(|own| own[0] != 0);
        let own = own.map(|extents| extents.map(|extent| extent.max(1)));
        grouping.cluster = grouping.cluster.or(own);
        if let Some(cluster) = grouping.cluster {
            let most = match kernel.attribute(function::NON_PORTABLE_CLUSTER) {
                0 => PORTABLE_CLUSTER,
                _ => MAX_CLUSTER,
            };
            let divides = |i: usize| shape.grid[i].checked_rem(cluster[i]) == Some(0);
            let is_possible = (0..3).all(divides) && grouping.cluster_size() <= most;
            Error::INVALID_CLUSTER_SIZE
                .unless(is_possible && own.is_none_or(|own| own == cluster))?;
        }
        Ok(Self {
            grouping,
            ..self.clone()
        })
    }

    /// The same grid and blocks for another `CUfunction` or `CUkernel`, if the card would take that.
    pub fn of_other(
        &self,
        function: Handle,
        shared_bytes: u32,
        arguments: &[Vec<u8>],
    ) -> Status<Self> {
        let other = Self {
            kernel: callee(function)?,
            shape: Shape {
                shared_bytes,
                ..self.shape
            },
            grouping: self.grouping,
            arguments: arguments.into(),
        };
        other.revalidated()
    }

    /// Runs `program`, which is this kernel decoded for this shape, as the card would.
    pub fn run(
        &self,
        program: &Program,
        memory: &Memory,
        timeout: Option<Duration>,
    ) -> Outcome<()> {
        let config = Config {
            multiprocessors: card::machine().multiprocessors,
            blocks_per_multiprocessor: (self.kernel)
                .occupancy(self.shape.threads(), self.shape.shared_bytes),
            timeout,
            hostile: embedder().hostile(),
            ..Config::default()
        };
        grace_emulate::run(program, memory, &self.arguments, &config, || ())
    }

    /// Readies it to run unwatched.
    pub fn plain(&self) -> Status<Execution> {
        let (launch, kernel) = (self.clone(), &self.kernel);
        let program = Program::decode_with(
            kernel.module(),
            kernel.variables(),
            kernel.entry,
            &self.shape,
            |_| None,
        );
        let program = program.or(Err(Error::INVALID_PTX))?;
        Ok(Box::new(move |memory| {
            let outcome = launch.run(&program, memory, None);
            (outcome.printed, outcome.stop)
        }))
    }
}
