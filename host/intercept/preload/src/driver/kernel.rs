//! A kernel, and a launch of it.

use std::ffi::CString;
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex};

use grace_emulate::Program;
use grace_engine::parts::{Known, Usage};
use grace_ptx::{Function, FunctionId, SharedLayout, WARP_SIZE};

use super::launch::callee;
use super::module::Resident;
use super::run::{FIRST_CREDIT, Run};
use super::table::new_handle;
use super::{card, stream, twins};
use crate::abi::{Arguments, Dimensions, Grouping, Handle, PORTABLE_CLUSTER, function};
use crate::error::{Error, Status};
use crate::monitor::capture::Moment;
use crate::monitor::manner::{Manner, Planner};
use crate::monitor::prepared::{self, Prepared};
use crate::monitor::{self, Named};
use crate::recent::Recent;
use crate::threads::{lock, with_deep_stack};

/// The most blocks in a cluster of a kernel that has opted in to large ones.
const MAX_CLUSTER: u32 = 16;

pub struct Kernel {
    pub name: CString,
    pub named: Named,
    resident: Arc<Resident>,
    entry: FunctionId,
    /// Its handles as a `CUfunction` and as a `CUkernel`, and those of its module and library.
    pub function: Handle,
    pub generic: Handle,
    pub owners: (Handle, Option<Handle>),
    /// By `CUfunction_attribute`.
    pub attributes: Mutex<[u32; function::COUNT]>,
    planner: Planner,
    /// By manner, and by whether it is checked here.
    decoded: Mutex<Recent<(Manner, bool), Arc<Decoded>>>,
    /// The ops that may still be spent on other schedules of its launches.
    pub credit: AtomicI64,
}

pub struct Decoded {
    pub program: Program,
    /// What it is checked against, unless hooks do the checking or the filters leave it out.
    pub prepared: Option<Prepared>,
    /// The races of its launches so far.
    pub known: Known,
}

impl Kernel {
    pub fn new(
        name: CString,
        named: Named,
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
            named,
            entry,
            function: new_handle(),
            generic: new_handle(),
            owners,
            attributes: attributes.into(),
            planner: Planner::default(),
            decoded: Mutex::default(),
            credit: FIRST_CREDIT.into(),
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

    /// The kernel, ready for a launch with these arguments.
    fn decoded(
        &self,
        mut manner: Manner,
        arguments: &[Vec<u8>],
        is_watched: bool,
    ) -> Result<Arc<Decoded>, String> {
        if is_watched {
            let planned = (self.planner).plan(&self.resident.module, self.entry, manner, arguments);
            manner = planned.map_err(|error| error.to_string())?;
        }
        let key = (manner, is_watched);
        if let Some(decoded) = lock(&self.decoded).get(&key) {
            return Ok(decoded);
        }
        let decoded = with_deep_stack(|| self.decode(&key.0, is_watched));
        let decoded = Arc::new(decoded.unwrap_or_else(|error| Err(error.to_string()))?);
        lock(&self.decoded).insert(key, decoded.clone());
        Ok(decoded)
    }

    fn decode(&self, manner: &Manner, is_watched: bool) -> Result<Decoded, String> {
        let Resident {
            unit,
            module,
            variables,
            ..
        } = &*self.resident;
        let prepared = is_watched.then(|| Prepared::new(unit, module, self.entry, manner));
        let program = match prepared.as_ref().map(Prepared::subject) {
            Some(subject) => Program::decode_with(
                &subject.launch.module,
                variables,
                self.entry,
                &manner.shape,
                |place| subject.watch(place),
            ),
            None => {
                let module = prepared::excerpt(module, self.entry, manner.grouping);
                Program::decode_with(&module, variables, self.entry, &manner.shape, |_| None)
            }
        };
        let program = program.map_err(|error| {
            format!(
                "the emulator cannot run line {} of its PTX: {}",
                error.line, error.cause
            )
        })?;
        Ok(Decoded {
            program,
            prepared,
            known: Known::default(),
        })
    }
}

/// A launch, with a copy of its arguments.
#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub dimensions: Dimensions,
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
            dimensions,
            grouping,
            arguments,
        };
        launch.manner()?;
        Ok(launch)
    }

    /// Refuses what a card would.
    fn manner(&self) -> Status<Manner> {
        let (kernel, shape, mut grouping) = (&self.kernel, self.dimensions.shape()?, self.grouping);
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
        Ok(Manner::unproved(shape, grouping))
    }

    /// Makes it ready to run. With no hooks above, this is where it is chosen for checking.
    pub fn prepare(&self) -> Status<Run> {
        let (monitor, kernel, manner) = (monitor::get(), &self.kernel, self.manner()?);
        let is_watched = !monitor.has_hooks() && monitor.admit(&kernel.named)?;
        let shape = manner.shape;
        let decoded = kernel.decoded(manner, &self.arguments, is_watched);
        let decoded = decoded.map_err(|reason| {
            monitor.gap(&kernel.named.name, reason);
            Error::INVALID_PTX
        })?;
        if let Some(prepared) = &decoded.prepared {
            let moment = Moment {
                prepared,
                arguments: &self.arguments.iter().map(Vec::as_slice).collect::<Vec<_>>(),
                stream: stream::own(),
                variable: &|name| kernel.resident.find(name).map(|(address, _)| address),
            };
            moment.offer();
            monitor.launched(&kernel.named, prepared.stats);
        }
        let original = monitor.has_hooks().then(|| self.original()).flatten();
        Ok(Run {
            launch: self.clone(),
            shape,
            decoded,
            original,
        })
    }

    /// The program's own launch, if this is the launch of an instrumented kernel.
    fn original(&self) -> Option<Self> {
        let original = twins::original(&self.arguments)?;
        Some(Self {
            kernel: callee(original.function).ok()?,
            dimensions: Dimensions {
                shared_bytes: original.shared_bytes,
                ..self.dimensions
            },
            grouping: self.grouping,
            arguments: self.arguments.split_last()?.1.into(),
        })
    }

    /// The kernel as `cpu` would check it in this launch.
    pub fn watched(&self) -> Option<Arc<Decoded>> {
        let decoded = (self.kernel).decoded(self.manner().ok()?, &self.arguments, true);
        decoded.ok()
    }
}
