//! Hands a program's launch to the engine, and keeps the kernel that comes back.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context as _, Result, anyhow, ensure};
use grace_cuda::constants::function_attribute::*;
use grace_cuda::threads::{lock, with_deep_stack};
use grace_cuda::{Arguments, Card, Error, FunctionHandle, Grouping, Status};
use grace_engine::{
    Costs, DeviceMemory, Evidence, InstrumentedKernel, KernelCache, KernelCode, Original, Policy,
    Subject, Trials,
};
use grace_image::Target;
use grace_journal::Mode;
use grace_process::image::Unit;
use grace_process::order;
use grace_ptx::{Call, Function, Operand, Shape};

use crate::device::{ContextDevice, LoadedKernel};
use crate::driver_context::DriverContext;
use crate::handles::Live;
use crate::monitor::{self, Analysed, KernelName};
use crate::origin::LaunchOrigin;
use crate::registry::KernelRecord;
use crate::without_ptx::Excuse;

const BEYOND_LIMITS: &str = "it was launched beyond its own limits";
const LAUNCHED_BY_KERNEL: &str = "a kernel may launch it, and it cannot be given probes then; \
                                  `--backend cpu` can check it";
const UNSEEN: &str = "it was loaded in a way that grace-rs does not see, as NVIDIA's libraries may do; \
                      leave it out with --kernel-name-exclude";

/// One of the program's kernels, in one context.
pub struct ContextKernel {
    context: Arc<DriverContext>,
    record: Arc<KernelRecord>,
    function: Live<FunctionHandle>,
    /// The error is why its PTX cannot be had.
    code: Result<(Arc<Unit>, KernelCache<Arc<Runnable>>), String>,
    /// Why it needs no check, if it has no PTX.
    excuse: Option<Arc<Excuse>>,
}

/// A kernel, ready for the launches of one class.
pub struct Runnable {
    pub analysed: Arc<Analysed>,
    /// `None` if the original needs no probe. The error is why it runs unchecked.
    pub substitute: Result<Option<Substitute>, String>,
    /// The latest period in which what the analysis alone says was recorded.
    recorded_in: AtomicU64,
}

/// The instrumented kernel that is launched in the original's place.
pub struct Substitute {
    pub kernel: InstrumentedKernel,
    pub loaded: LoadedKernel,
    /// The function that it stands for.
    pub original: FunctionHandle,
}

impl Runnable {
    /// Notes a launch that the driver took. `trouble` is why the original ran after all.
    pub fn launched(
        &self,
        kernel: &KernelRecord,
        context: &DriverContext,
        origin: &LaunchOrigin,
        trouble: Option<&str>,
    ) {
        let monitor = monitor::get();
        monitor.launched(&kernel.name, self.analysed.subject.stats());
        *lock(&context.latest) = Some((self.analysed.clone(), origin.clone()));
        if self.recorded_in.swap(origin.period(), Relaxed) != origin.period() {
            // With no evidence, its only findings are the notes of a proof.
            (self.analysed).record_run(&Evidence::default(), &Trials::default(), 1, origin);
        }
        if let Some(reason) = trouble.or(self.substitute.as_ref().err().map(String::as_str)) {
            let reason = format!("{reason}; `--backend cpu` can check it");
            monitor.gap(&kernel.name.text, reason);
        }
    }
}

impl ContextKernel {
    pub fn new(context: &Arc<DriverContext>, record: &Arc<KernelRecord>) -> Status<Self> {
        let (function, version) = context.with(|| {
            let function = record.function()?;
            Status::Ok((function, function.attribute(PTX_VERSION)?))
        })?;
        let target = Target {
            device: context.card.architecture,
            compiled_for: Some(version).filter(|&version| version != 0),
        };
        let loaded = record.loaded.as_ref().ok_or_else(|| UNSEEN.to_owned());
        let found = loaded.and_then(|loaded| loaded.image.code(target).find(&record.name.text));
        let code = found.and_then(|(unit, entry)| {
            unit.mismatch.clone().map_or(Ok(()), Err)?;
            let code = KernelCode {
                path: unit.name.clone().into(),
                module: unit.module.clone(),
                entry,
            };
            Ok((unit, KernelCache::new(code, Policy::Program)))
        });
        let excuse = || Status::Ok(Excuse::find(record, function, target));
        Ok(Self {
            excuse: code
                .is_err()
                .then(|| context.with(excuse))
                .transpose()?
                .flatten(),
            context: context.clone(),
            record: record.clone(),
            function,
            code,
        })
    }

    /// The kernel for a launch, and the bytes of each argument. The error is why it is not checked.
    ///
    /// # Safety
    /// `arguments` must have been given for a launch of this kernel.
    pub unsafe fn prepare<'a>(
        &self,
        shape: Shape,
        mut grouping: Grouping,
        arguments: Arguments<'a>,
        memory: Option<&dyn DeviceMemory>,
    ) -> Result<(Arc<Runnable>, Vec<&'a [u8]>)> {
        if let Some(excuse) = &self.excuse
            && excuse.holds_with(shape.shared_bytes)
        {
            return Err(excuse.clone().into());
        }
        let (unit, cache) = self.code.as_ref().map_err(|reason| anyhow!("{reason}"))?;
        // SAFETY: the PTX is that of the kernel that they were given for.
        let arguments = unsafe { arguments.split(cache.code().kernel()) };
        let arguments = arguments
            .ok()
            .context("its arguments do not match its PTX")?;
        grouping.cluster = self.required_cluster().or(grouping.cluster);
        // The program may opt in, or out again, between two launches.
        let is_portable = grouping.cluster_size() <= Card::PORTABLE_CLUSTER;
        ensure!(
            is_portable || self.setting(NON_PORTABLE_CLUSTER_SIZE_ALLOWED) != Some(0),
            BEYOND_LIMITS
        );
        let values = grace_engine::Arguments::OfProgram {
            bytes: &arguments,
            maps: &monitor::TENSOR_MAPS,
            allocation_of: |address| Some(monitor::allocation(address)?.0),
            memory,
        };
        let class = cache.prepare(shape, grouping.cluster, values, &monitor::get().options)?;
        if let Some(runnable) = class.runnable.get() {
            return Ok((runnable.clone(), arguments));
        }
        let is_launchable = self.context.with(|| Status::Ok(self.is_launchable(shape)));
        ensure!(
            is_launchable.context("the driver does not describe it")?,
            BEYOND_LIMITS
        );
        let runnable = class.runnable.get_or_init(|| {
            Arc::new(Runnable {
                analysed: Analysed::new(unit, &class.subject),
                substitute: (self.compile(&class.subject)).map_err(|error| format!("{error:#}")),
                recorded_in: AtomicU64::new(u64::MAX),
            })
        });
        self.context.unload_unused();
        Ok((runnable.clone(), arguments))
    }

    /// Gives `None` if the original can run.
    fn compile(&self, subject: &Subject) -> Result<Option<Substitute>> {
        if subject.uses_device_runtime() {
            return self.without_probes(subject).map(|()| None);
        }
        let locate = |name: &str| match self.context.with(|| self.record.variable(name)) {
            Err(Error::NOT_FOUND) => Ok(None),
            result => Ok(Some(result?)),
        };
        let count = |which| self.context.with(|| self.function.attribute(which)).ok();
        let original = Original {
            registers: count(NUM_REGS),
            static_shared: count(SHARED_SIZE_BYTES),
            locate: Some(&locate),
        };
        let mut device = ContextDevice::new(&self.context, subject.code.kernel().cluster());
        let (options, mut costs) = (&monitor::get().options, Costs::default());
        let Some(kernel) = subject.compile(&mut device, &original, options, &mut costs)? else {
            return Ok(None);
        };
        if is_recursive(&subject.functions()) {
            let failed = "it is recursive, and cannot have the stack that it needs with probes";
            self.context.deepen_stack().context(failed)?;
        }
        Ok(Some(Substitute {
            loaded: device.kernel(kernel.id).clone(),
            kernel,
            original: self.function.handle(),
        }))
    }

    /// Accounts for a kernel that calls the device runtime, and for those that it may launch. None
    /// of them can have probes. On `gpu-sim` the emulator watches them directly.
    fn without_probes(&self, subject: &Subject) -> Result<()> {
        let monitor = monitor::get();
        if monitor.settings.mode != Mode::Gpu {
            return Ok(());
        }
        if let (true, Ok((_, cache))) = (subject.launches_kernels(), &self.code) {
            for child in with_deep_stack(|| cache.code().unproved_children())? {
                if KernelName::new(child.name.to_string()).is_admitted() {
                    monitor.gap(&child.name, LAUNCHED_BY_KERNEL);
                }
            }
        }
        ensure!(
            !subject.needs_watching(),
            "it needs probes, and calls the device runtime, which an instrumented copy cannot"
        );
        Ok(())
    }

    /// Whether the driver would launch the original. A substitute must not succeed where that fails.
    fn is_launchable(&self, shape: Shape) -> bool {
        let allows = |which, wanted| self.setting(which).is_none_or(|most| wanted <= most);
        allows(MAX_THREADS_PER_BLOCK, shape.threads())
            && allows(MAX_DYNAMIC_SHARED_SIZE_BYTES, shape.shared_bytes)
    }

    /// An attribute that the program may have raised on the `CUfunction` or on its `CUkernel`.
    fn setting(&self, which: c_int) -> Option<u32> {
        let generic = self.record.generic();
        let of_kernel =
            generic.and_then(|kernel| kernel.attribute(which, self.context.device).ok());
        self.function.attribute(which).ok().max(of_kernel)
    }

    /// A cluster that was set on the function, which may change between launches.
    fn required_cluster(&self) -> Option<[u32; 3]> {
        let get = |which| self.function.attribute(which).unwrap_or(0);
        let is_set = self.context.card.architecture >= 90 && get(REQUIRED_CLUSTER_WIDTH) > 0;
        let axes = [
            REQUIRED_CLUSTER_WIDTH,
            REQUIRED_CLUSTER_HEIGHT,
            REQUIRED_CLUSTER_DEPTH,
        ];
        is_set.then(|| axes.map(|which| get(which).max(1)))
    }
}

fn is_recursive(functions: &[&Function]) -> bool {
    let callees = |function: &&Function| {
        let calls = function.instructions().filter_map(|(_, i)| i.call());
        let position = |call: Call<'_>| match call.callee {
            Operand::Symbol(name, _) => functions.iter().position(|f| f.name == *name),
            _ => None,
        };
        calls.filter_map(position).collect()
    };
    order::topological(&functions.iter().map(callees).collect::<Vec<_>>()).is_none()
}
