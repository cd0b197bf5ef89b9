//! A kernel, and a launch of it.

use std::any::Any;
use std::ffi::CString;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use grace_cuda::abi::*;
use grace_cuda::{Error, Grouping, Status};
use grace_emulate::{Memory, Outcome, Program, Variables};
use grace_process::image::Unit;
use grace_ptx::{Directive, Function, FunctionId, Module, Shape};
use grace_stand_in::{AcceptedLaunch, CompiledKernel, RunLimits};

use super::card::GPU;
use super::launch::callee;
use super::memory;
use super::module::Resident;
use crate::embedder::{Execution, embedder};

/// A kernel that the program has looked up in a module.
pub struct LoadedKernel {
    pub(super) c_name: CString,
    pub(super) resident: Arc<Resident>,
    pub(super) entry: FunctionId,
    pub(super) compiled: CompiledKernel,
    /// Its two handles, and those of what it lies in.
    pub(super) as_function: FunctionHandle,
    pub(crate) as_kernel: KernelHandle,
    pub(super) in_module: ModuleHandle,
    pub(super) in_library: Option<LibraryHandle>,
    pub(super) state: OnceLock<Box<dyn Any + Send + Sync>>,
}

impl LoadedKernel {
    /// Its code.
    pub fn ptx(&self) -> &Function {
        self.resident.module.function(self.entry)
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
    pub fn module(&self) -> &Arc<Module> {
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
    pub fn variable(&self, name: &str) -> Status<DeviceAddress> {
        self.resident.find(name).map(|(address, _)| address.into())
    }

    /// What the embedder keeps for as long as this kernel lasts. It must always ask for one type.
    pub fn state<T: Any + Send + Sync>(&self, new: impl FnOnce() -> T) -> &T {
        let state = self.state.get_or_init(|| Box::new(new()));
        state
            .downcast_ref()
            .expect("an embedder has one type of state")
    }
}

/// A launch that the card has accepted, with a copy of its arguments.
#[derive(Clone)]
pub struct QueuedLaunch {
    /// What it runs.
    pub kernel: Arc<LoadedKernel>,
    /// Its grid, its blocks and their dynamic shared memory.
    pub shape: Shape,
    /// How the card runs it.
    pub accepted: AcceptedLaunch,
    /// The bytes of each argument.
    pub arguments: Arc<[Vec<u8>]>,
    /// Whether it may start before the kernel in front of it has ended.
    pub is_dependent: bool,
}

impl QueuedLaunch {
    /// # Safety
    /// The arguments must have been given for this function.
    pub(super) unsafe fn read(
        function: FunctionHandle,
        dimensions: Dimensions,
        grouping: Grouping,
        arguments: Arguments<'_>,
    ) -> Status<Self> {
        let kernel = callee(function)?;
        // SAFETY: they were given for this kernel.
        let arguments = unsafe { arguments.split(kernel.ptx()) }?;
        let arguments = arguments.into_iter().map(<[u8]>::to_vec).collect();
        Self::new(kernel, dimensions.shape()?, grouping, arguments)
    }

    pub(super) fn new(
        kernel: Arc<LoadedKernel>,
        shape: Shape,
        grouping: Grouping,
        arguments: Arc<[Vec<u8>]>,
    ) -> Status<Self> {
        Ok(Self {
            accepted: kernel.compiled.accept(&shape, grouping)?,
            kernel,
            shape,
            arguments,
            is_dependent: false,
        })
    }

    /// Whether an argument points to pinned memory, or the program has managed memory, to which
    /// pointers are often kept elsewhere.
    pub(super) fn is_given_host_memory(&self) -> bool {
        let mut words = self.arguments.iter().flat_map(|it| it.as_chunks().0);
        words.any(|&word| memory::guardable_addresses().contains(&u64::from_le_bytes(word)))
            || memory::has_managed()
    }

    /// Asks the card again, since a kernel's attributes may change while a graph holds its launch.
    pub(super) fn accepted_again(&self) -> Status<Self> {
        let accepted = (self.kernel.compiled).accept(&self.shape, self.accepted.grouping)?;
        Ok(Self {
            accepted,
            ..self.clone()
        })
    }

    /// The same grid and blocks for another kernel, if the card would take that.
    pub fn of_other(
        &self,
        function: FunctionHandle,
        shared_bytes: u32,
        arguments: &[Vec<u8>],
    ) -> Status<Self> {
        let shape = Shape {
            shared_bytes,
            ..self.shape
        };
        Self::new(
            callee(function)?,
            shape,
            self.accepted.grouping,
            arguments.into(),
        )
    }

    /// Runs `program`, which is this kernel decoded for this shape, as the card would.
    pub fn run(
        &self,
        program: &Program,
        memory: &Memory,
        timeout: Option<Duration>,
    ) -> Outcome<()> {
        let limits = RunLimits {
            timeout,
            monitor: None,
        };
        GPU.run(memory, &self.accepted, program, &self.arguments, limits)
    }

    /// Readies it to run unwatched.
    pub fn plain(&self) -> Status<Execution> {
        let (launch, kernel) = (self.clone(), &self.kernel);
        let mut module = kernel.module().clone();
        // The emulator takes the cluster from the PTX.
        if let Some(cluster) = self.accepted.grouping.cluster
            && cluster != kernel.ptx().cluster()
        {
            let (name, values) = ("reqnctapercluster".into(), cluster.into());
            let function = &mut Arc::make_mut(&mut module).functions[kernel.entry.index()];
            function.directives.push(Directive { name, values });
        }
        let program = Program::decode_with(
            &module,
            kernel.variables(),
            kernel.entry,
            &self.shape,
            |_| None,
        );
        let program = program.map_err(|error| {
            embedder().not_covered(kernel.name(), &error.to_string());
            Error::INVALID_PTX
        })?;
        Ok(Box::new(move |memory| {
            let outcome = launch.run(&program, memory, None);
            (outcome.printed, outcome.stop)
        }))
    }
}
