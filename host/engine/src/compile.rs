//! Instruments a kernel with the embedded runtime, and has a device compile it.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use anyhow::{Result, bail};
use grace_cuda::Card;
use grace_gpu::{Device, KernelId};
use grace_instrument::alias::{self, Addresses};
use grace_instrument::{Budget, Config, Geometry, Instrumented, Runtime};
use grace_launch::Launch;
use grace_ptx::{Module, Shape};

use crate::cache::{LaunchClass, RewriteKey};
use crate::fit::Fit;
use crate::subject::Subject;
use crate::variables::{self, Locate};
use crate::{Costs, Options};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let ptx = include_str!(concat!(env!("OUT_DIR"), "/runtime.ptx"));
    Runtime::parse(ptx).expect("the runtime that is built in is PTX")
});

/// The PTX that an sm_90 card, or the newer one that the launch needs, would run for it.
pub fn instrument(launch: &Launch, options: &Options) -> Result<String> {
    let subject = Subject::of(launch, options);
    if let Some(unchecked) = subject.unmodelled().first() {
        let (file, line) = unchecked
            .at
            .as_ref()
            .map_or(("", 0), |at| (&at.file, at.line));
        bail!("{file}:{line}: {}", unchecked.reason);
    }
    let card = Card::H100.at_least(launch.module.architecture().unwrap_or(0));
    let fit = Fit::new(&subject, options, card, &Original::default());
    let rewritten = subject.rewrite(fit.grid(), fit.config(Budget::Tight), None)?;
    Ok(rewritten.map_or_else(|| launch.ptx.clone(), |rewritten| rewritten.ptx.clone()))
}

/// What a device says of the original kernel.
#[derive(Clone, Copy, Default)]
pub struct Original<'a> {
    /// The registers of each thread.
    pub registers: Option<u32>,
    /// The bytes of static shared memory of each block.
    pub static_shared: Option<u32>,
    /// Finds its module's variables, if a program uses them too. Otherwise the instrumented kernel
    /// has its own.
    pub locate: Option<Locate<'a>>,
}

/// An instrumented kernel that a device has compiled.
pub struct InstrumentedKernel {
    /// The device's name for it.
    pub id: KernelId,
    pub(crate) rewritten: Arc<Rewritten>,
}

impl InstrumentedKernel {
    pub(crate) fn geometry(&self) -> &Geometry {
        &self.rewritten.instrumented.geometry
    }

    /// The dynamic shared memory to launch it with.
    pub fn shared_bytes(&self) -> u32 {
        self.geometry().shared_bytes
    }
}

impl Subject {
    /// Instruments the kernel and loads it on `device`, under the tightest register budget that
    /// works. Gives `None` if the original can run. The error is why it must run unchecked.
    pub fn compile(
        &self,
        device: &mut dyn Device,
        original: &Original<'_>,
        options: &Options,
        costs: &mut Costs,
    ) -> Result<Option<InstrumentedKernel>> {
        if !self.needs_watching() {
            return Ok(None);
        }
        let locate = |locate| variables::addresses(self, locate);
        let addresses = original.locate.map(locate).transpose()?;
        let fit = Fit::new(self, options, *device.card(), original);
        fit.search(|config| {
            let start = Instant::now();
            let rewritten = self.rewrite(fit.grid(), config, addresses.as_ref());
            costs.instrumentation += start.elapsed();
            let Some(rewritten) = rewritten? else {
                return Ok(None);
            };
            let geometry = &rewritten.instrumented.geometry;
            let shape = Shape {
                shared_bytes: geometry.shared_bytes,
                ..self.shape
            };
            let start = Instant::now();
            let id = device.load(&rewritten.ptx, &self.name(), &shape);
            costs.compilation += start.elapsed();
            let id = id?;
            fit.check(geometry, device.registers(id)?)?;
            Ok(Some(InstrumentedKernel { id, rewritten }))
        })
    }

    /// The instrumented kernel, with tables enough for `grid`, and using the variables at
    /// `addresses`. Gives `None` if the original can run.
    fn rewrite(
        &self,
        grid: [u32; 3],
        config: Config,
        addresses: Option<&Addresses>,
    ) -> Result<Option<Arc<Rewritten>>> {
        let shape = Shape { grid, ..self.shape };
        let pass = || {
            let (kernel, plan) = (self.survey.kernel(&self.code, shape), &self.plan);
            let made = grace_instrument::instrument(&kernel, plan, &self.method, &RUNTIME, &config);
            let Some(mut instrumented) = made? else {
                return Ok(None);
            };
            if let Some(addresses) = addresses {
                alias::share(&mut instrumented.module, addresses)?;
            }
            let ptx = instrumented.module.to_string();
            // A program's device does not say where a kernel stops, so the text is enough.
            if addresses.is_some() {
                instrumented.module = Module::default();
            }
            Ok(Some(Arc::new(Rewritten { instrumented, ptx })))
        };
        let key = RewriteKey {
            class: LaunchClass {
                shape,
                ..self.class.clone()
            },
            traces: self.method.traces,
            config,
        };
        (self.shared.rewrites).get_or_make(key, |_| self.shared.policy.run_pass(pass)?)
    }
}

/// An instrumented kernel, ready to load.
pub(crate) struct Rewritten {
    pub instrumented: Instrumented,
    pub ptx: String,
}

impl Rewritten {
    /// The instrumented module, with its functions in the order that a device which parsed `ptx`
    /// has them, and each instruction still charged to its line of the original.
    pub fn as_loaded(&self) -> Option<Module> {
        let (ours, mut theirs) = (&self.instrumented.module, grace_ptx::parse(&self.ptx).ok()?);
        for function in &mut theirs.functions {
            *function = ours.function(ours.find_function(&function.name)?).clone();
        }
        Some(theirs)
    }
}
