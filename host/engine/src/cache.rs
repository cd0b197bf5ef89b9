//! Sorts a kernel's launches into classes that are checked in the same way, and keeps what has
//! been worked out for each.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::Result;
use grace_analyze::{Given, Proofs};
use grace_cuda::threads::lock;
use grace_instrument::Config;
use grace_ptx::Shape;

use crate::code::KernelCode;
use crate::compile::Rewritten;
use crate::pipeline::{Looker, Proof};
use crate::recent::Recent;
use crate::schedules::FIRST_CREDIT;
use crate::subject::{Subject, Survey};
use crate::{Arguments, Options, Policy};

/// The blocks of a cluster, where the launch or the driver sets them and not the PTX.
type Cluster = Option<[u32; 3]>;
/// The block, the dynamic shared memory, the cluster, and whether warps run in lock-step.
type Setup = ([u32; 3], u32, Cluster, bool);

/// All that the checking of a kernel's launch depends on. Arguments count only through the plan.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct LaunchClass {
    pub shape: Shape,
    pub cluster: Cluster,
    pub lockstep_warps: bool,
    /// With none, nothing is pruned.
    pub plan: Option<SharedPlan>,
}

/// A plan that is compared by its address, which is quick. [`Proofs`] gives equal plans the same.
#[derive(Clone)]
pub(crate) struct SharedPlan(pub Arc<Proof>);

impl PartialEq for SharedPlan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for SharedPlan {}

impl Hash for SharedPlan {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// All that an instrumented kernel's PTX depends on. The class has the grid that it is made for.
#[derive(PartialEq, Eq, Hash)]
pub(crate) struct RewriteKey {
    pub class: LaunchClass,
    pub traces: bool,
    pub config: Config,
}

/// What all of a kernel's launch classes share.
pub(crate) struct Shared {
    pub policy: Policy,
    /// `None` stands for a kernel that needs no probe.
    pub rewrites: Recent<RewriteKey, Option<Arc<Rewritten>>, 8>,
    /// The emulator's ops that trials of other schedules may still take.
    pub credit: AtomicI64,
}

impl Shared {
    pub fn new(policy: Policy) -> Arc<Self> {
        Arc::new(Self {
            policy,
            rewrites: Recent::default(),
            credit: FIRST_CREDIT.into(),
        })
    }
}

/// One class of a kernel's launches.
pub struct Prepared<T> {
    /// Its analysis.
    pub subject: Arc<Subject>,
    /// The kernel as the backend runs it: compiled, or decoded. Only launches of this class wait
    /// while it is made.
    pub runnable: OnceLock<T>,
}

/// The proofs, analyses and instrumented forms of one kernel. Threads may share it.
///
/// A program needs one for each loaded copy of the kernel, since instrumented PTX holds the
/// addresses of that copy's variables.
pub struct KernelCache<T> {
    code: KernelCode,
    shared: Arc<Shared>,
    excerpts: Recent<Cluster, KernelCode, 4>,
    proofs: Recent<Setup, Arc<Mutex<Proofs<Proof>>>>,
    classes: Recent<LaunchClass, Arc<Prepared<T>>>,
}

impl<T> KernelCache<T> {
    /// An empty one.
    pub fn new(code: KernelCode, policy: Policy) -> Self {
        Self {
            code,
            shared: Shared::new(policy),
            excerpts: Recent::default(),
            proofs: Recent::default(),
            classes: Recent::default(),
        }
    }

    /// The kernel.
    pub fn code(&self) -> &KernelCode {
        &self.code
    }

    /// The class of a launch. The kernel is analysed only if no earlier proof holds for it.
    pub fn prepare(
        &self,
        shape: Shape,
        cluster: Cluster,
        arguments: Arguments<'_>,
        options: &Options,
    ) -> Result<Arc<Prepared<T>>> {
        let policy = self.shared.policy;
        let mut survey = None;
        let mut plan = None;
        if options.prune {
            let setup = (
                shape.block,
                shape.shared_bytes,
                cluster,
                options.lockstep_warps,
            );
            let proofs = (self.proofs).get_or_make(setup, |_| anyhow::Ok(Arc::default()))?;
            let looker = Looker::new(arguments);
            let given = Given {
                grid: shape.grid,
                params: &arguments.values(),
                answer: &|query| arguments.answer(query),
                look: &|look| looker.look(look),
            };
            let proofs = &mut *lock(&proofs);
            plan = proofs.find(given);
            if plan.is_none() {
                let code = self.code_for(cluster)?;
                arguments
                    .memory()
                    .inspect(|memory| memory.before_analysis());
                plan = Some(policy.run_pass(|| {
                    let survey = survey.insert(Survey::new(&code, shape, options));
                    proofs.prove(given, |inputs| {
                        let proof = Proof::new(&code, survey, shape, inputs, options);
                        Proof {
                            plan: proof.plan.without_reasons(),
                            ..proof
                        }
                    })
                })?);
            }
        }
        let class = LaunchClass {
            shape,
            cluster,
            lockstep_warps: options.lockstep_warps,
            plan: plan.map(SharedPlan),
        };
        self.classes.get_or_make(class, |class| {
            let (code, shared) = (self.code_for(cluster)?, self.shared.clone());
            let subject = policy.run_pass(|| {
                let survey = survey.unwrap_or_else(|| Survey::new(&code, shape, options));
                Subject::new(code, survey, class.clone(), shared)
            })?;
            Ok(Arc::new(Prepared {
                subject: Arc::new(subject),
                runnable: OnceLock::new(),
            }))
        })
    }

    fn code_for(&self, cluster: Cluster) -> Result<KernelCode> {
        let (code, policy) = (&self.code, self.shared.policy);
        if policy.is_module_prepared() {
            return Ok(code.clone());
        }
        (self.excerpts).get_or_make(cluster, |_| policy.run_pass(|| code.excerpt(cluster)))
    }
}
