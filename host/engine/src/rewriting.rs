//! Instruments a launch's kernel with the embedded runtime, and caches the result.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, bail};
use grace_analyze::{Method, Plan, Treatment};
use grace_cuda::Card;
use grace_instrument::{Budget, Config, Instrumented, Runtime};
use grace_launch::Launch;
use grace_ptx::{FunctionId, Module, Shape};

use crate::Options;
use crate::analysis::Subject;
use crate::fit::Fit;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let ptx = include_str!(concat!(env!("OUT_DIR"), "/runtime.ptx"));
    Runtime::parse(ptx).expect("the runtime that is built in is PTX")
});

/// The PTX that an sm_90 card would run for this launch.
pub fn instrument(launch: &Launch, options: &Options) -> Result<String> {
    let subject = Subject::new(launch, options);
    if let Some(unchecked) = subject.unmodelled().first() {
        let (file, line) = unchecked
            .at
            .as_ref()
            .map_or(("", 0), |at| (&at.file, at.line));
        bail!("{file}:{line}: {}", unchecked.reason);
    }
    let fit = Fit::new(&subject, options, Card::H100, options.registers, None);
    let rewritten = Cache::default().rewrite(&subject, fit.config(Budget::Tight))?;
    Ok(rewritten.map_or_else(|| launch.ptx.clone(), |rewritten| rewritten.ptx.clone()))
}

impl Subject<'_> {
    /// Instruments the kernel, with tables enough for `grid`, which has no fewer blocks than the
    /// launch's. Gives `None` if the original can run.
    pub fn rewrite(
        &self,
        grid: [u32; 3],
        config: &Config,
    ) -> Result<Option<Instrumented>, grace_instrument::Error> {
        let mut kernel = self.kernel.clone();
        kernel.shape.grid = grid;
        grace_instrument::instrument(&kernel, &self.plan, &self.method, &RUNTIME, config)
    }

    /// Traces from the start a kernel that [`Subject::escalate`] might ask to run a second time,
    /// for a caller that cannot.
    pub fn escalate_in_advance(&mut self) {
        let logs = self.is_checkable() && self.plan.count(Treatment::Logged) > 0;
        if logs && self.unfollowed_ordering().is_some() {
            self.method = Method::tracing(&self.kernel, &self.plan);
        }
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

/// Everything that the instrumenter's result depends on.
#[derive(PartialEq)]
struct Key {
    entry: FunctionId,
    shape: Shape,
    config: Config,
    plan: Plan,
    method: Method,
    ptx: String,
}

/// The kernels that were instrumented lately, the latest last.
#[derive(Default)]
pub(crate) struct Cache(Vec<(Key, Option<Arc<Rewritten>>)>);

impl Cache {
    const CAPACITY: usize = 64;

    /// Gives `None` if the original code can run.
    pub fn rewrite(
        &mut self,
        subject: &Subject<'_>,
        config: Config,
    ) -> Result<Option<Arc<Rewritten>>, grace_instrument::Error> {
        let Subject {
            launch,
            plan,
            method,
            ..
        } = subject;
        let key = Key {
            entry: launch.entry,
            shape: launch.shape,
            config,
            plan: plan.clone(),
            method: method.clone(),
            ptx: launch.ptx.clone(),
        };
        let rewritten = match self.0.iter().position(|(known, _)| *known == key) {
            Some(position) => self.0.remove(position).1,
            None => {
                let instrumented = subject.rewrite(launch.shape.grid, &config)?;
                instrumented.map(|instrumented| {
                    Arc::new(Rewritten {
                        ptx: instrumented.module.to_string(),
                        instrumented,
                    })
                })
            }
        };
        if self.0.len() == Self::CAPACITY {
            self.0.remove(0);
        }
        self.0.push((key, rewritten.clone()));
        Ok(rewritten)
    }
}
