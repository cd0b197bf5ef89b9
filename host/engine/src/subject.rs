//! A class of launches of one kernel, analysed.

use std::sync::{Arc, OnceLock};

use grace_analyze::{
    Generic, Given, Inputs, Method, Plan, Site, SiteId, SurveyedKernel, Treatment, Unmodelled,
};
use grace_check::{Known, Rules};
use grace_instrument::Detail;
use grace_ir::Event;
use grace_launch::Launch;
use grace_ptx::{Function, FunctionId, Place, Shape, SharedLayout};
use grace_report::{Position, Stats, Unchecked};

use crate::cache::{LaunchClass, Shared, SharedPlan};
use crate::code::KernelCode;
use crate::evidence::Evidence;
use crate::global::GlobalSites;
use crate::pipeline::Proof;
use crate::places::Source;
use crate::{Arguments, Options, Policy};

/// What [`SurveyedKernel::survey`] finds, without its borrow of the module.
#[derive(Clone)]
pub(crate) struct Survey {
    functions: Vec<FunctionId>,
    pub layout: SharedLayout,
    pub sites: Vec<Site>,
    pub assumed_elsewhere: Vec<Place>,
    events: Vec<(Place, Event)>,
    unmodelled: Vec<Unmodelled>,
    may_order: Option<Unmodelled>,
}

impl Survey {
    pub fn new(code: &KernelCode, shape: Shape, options: &Options) -> Self {
        let generic = if options.prune {
            Generic::FromShared
        } else {
            Generic::All
        };
        let kernel = SurveyedKernel::survey(&code.module, code.entry, shape, generic);
        Self {
            functions: kernel.functions,
            layout: kernel.layout,
            sites: kernel.sites,
            assumed_elsewhere: kernel.assumed_elsewhere,
            events: kernel.events,
            unmodelled: kernel.unmodelled,
            may_order: kernel.may_order,
        }
    }

    /// The kernel as passes take it. `shape` may have another grid than the one surveyed.
    pub fn kernel<'m>(&self, code: &'m KernelCode, shape: Shape) -> SurveyedKernel<'m> {
        let survey = self.clone();
        SurveyedKernel {
            module: &code.module,
            entry: code.entry,
            shape,
            functions: survey.functions,
            layout: survey.layout,
            sites: survey.sites,
            assumed_elsewhere: survey.assumed_elsewhere,
            events: survey.events,
            unmodelled: survey.unmodelled,
            may_order: survey.may_order,
        }
    }

    /// The first site at `place`, if there is one.
    pub fn site_at(&self, place: Place) -> Option<SiteId> {
        let index = self.sites.partition_point(|site| site.place < place);
        (self.sites.get(index)?.place == place).then_some(SiteId(index as u32))
    }
}

/// A kernel in one shape, with its sites, the plan for them, and the way to watch them.
pub struct Subject {
    /// The kernel, with its cluster as a directive and its loads trimmed.
    pub code: KernelCode,
    /// The grid, the block and the dynamic shared memory.
    pub shape: Shape,
    pub(crate) survey: Survey,
    /// What the static analyser decided.
    pub(crate) plan: Plan,
    /// Whether it is traced or checked by epoch.
    pub(crate) method: Method,
    /// The least that its trace holds, if it is traced on a device.
    pub(crate) detail: Detail,
    pub(crate) class: LaunchClass,
    pub(crate) shared: Arc<Shared>,
    /// The races that the emulator has seen in its launches, if they are pooled.
    pub(crate) known: Known,
    /// Its sites in global memory, once a launch has been checked there.
    pub(crate) global: OnceLock<GlobalSites>,
    stats: Stats,
}

impl Subject {
    pub(crate) fn new(
        code: KernelCode,
        survey: Survey,
        class: LaunchClass,
        shared: Arc<Shared>,
    ) -> Self {
        let kernel = survey.kernel(&code, class.shape);
        let mut plan = match &class.plan {
            Some(SharedPlan(proof)) => proof.plan.clone(),
            None => Plan::log_everything(&kernel),
        };
        // In lock-step one lane's fence also releases what the others did, on any path.
        plan.fences_may_order |= class.lockstep_warps && kernel.may_order.is_some();
        let unpruned = kernel.sites.len() - plan.count(Treatment::Pruned);
        let is_checkable = kernel.unmodelled.is_empty();
        let subject = Self {
            stats: Stats {
                sites: kernel.sites.len() as u64,
                sites_instrumented: if is_checkable { unpruned as u64 } else { 0 },
                ..Stats::default()
            },
            method: Method::choose(&kernel, &plan),
            detail: match shared.policy.can_run_again() {
                true => Detail::Patterns,
                false => Detail::Values,
            },
            shape: class.shape,
            known: Known::default(),
            global: OnceLock::new(),
            code,
            survey,
            plan,
            class,
            shared,
        };
        let logs = is_checkable && subject.plan.count(Treatment::Logged) > 0;
        let may_need_trace = logs && subject.unfollowed_ordering().is_some();
        if may_need_trace && !subject.shared.policy.can_run_again() {
            return subject.traced();
        }
        subject
    }

    /// Analyses one launch with no cache, so that the plan keeps its reasons.
    pub(crate) fn of(launch: &Launch, options: &Options) -> Self {
        let (code, shape) = (KernelCode::of(launch), launch.shape);
        let survey = Survey::new(&code, shape, options);
        let arguments = Arguments::OfLaunch(launch);
        let given = Given {
            grid: shape.grid,
            params: &arguments.values(),
            answer: &|query| arguments.answer(query),
            look: &|_| None,
        };
        let plan = || {
            Proof::new(
                &code,
                &survey,
                shape,
                &Inputs::new(given, &|_| false),
                options,
            )
        };
        let class = LaunchClass {
            shape,
            cluster: None,
            lockstep_warps: options.lockstep_warps,
            plan: options.prune.then(|| SharedPlan(Arc::new(plan()))),
        };
        Self::new(code, survey, class, Shared::new(Policy::LaunchFile))
    }

    /// The same launches, watched by a trace.
    pub(crate) fn traced(&self) -> Self {
        Self {
            method: Method::tracing(&self.survey.kernel(&self.code, self.shape), &self.plan),
            known: Known::default(),
            global: OnceLock::new(),
            code: self.code.clone(),
            survey: self.survey.clone(),
            plan: self.plan.clone(),
            class: self.class.clone(),
            shared: self.shared.clone(),
            ..*self
        }
    }

    /// The same launches, watched by a trace that holds at least this.
    pub(crate) fn traced_in(&self, detail: Detail) -> Self {
        Self {
            detail,
            ..self.traced()
        }
    }

    /// Blocks in a cluster.
    pub(crate) fn cluster_size(&self) -> u32 {
        (self.code.kernel().cluster().into_iter()).fold(1, u32::saturating_mul)
    }

    /// The kernel, and every function that it may call.
    pub fn functions(&self) -> Vec<&Function> {
        let ids = self.survey.functions.iter();
        ids.map(|&id| self.code.module.function(id)).collect()
    }

    /// The kernel's name, as mangled.
    pub fn name(&self) -> String {
        self.code.kernel().name.to_string()
    }

    /// Whether the kernel's accesses can be judged at all.
    pub(crate) fn is_checkable(&self) -> bool {
        self.survey.unmodelled.is_empty()
    }

    /// Whether a run can show anything that the original code would not.
    pub fn needs_watching(&self) -> bool {
        let has_events = !self.method.traced.all.is_empty();
        self.stats().sites_instrumented > 0 || has_events || !self.guards().is_empty()
    }

    /// A fence or release that may order accesses in a way that this method does not see.
    pub(crate) fn unfollowed_ordering(&self) -> Option<&Unmodelled> {
        let is_unfollowed = self.plan.fences_may_order && !self.method.traces;
        self.survey.may_order.as_ref().filter(|_| is_unfollowed)
    }

    /// Whether `evidence` has conflicts that only a trace can judge. Until the kernel has run
    /// again as [`Subject::traced`], its report is incomplete.
    pub(crate) fn needs_trace(&self, evidence: &Evidence) -> bool {
        self.unfollowed_ordering().is_some() && !evidence.races.sorted().is_empty()
    }

    /// A site, as the checker sees it.
    pub(crate) fn checked_site(&self, id: SiteId) -> grace_check::Site {
        let site = &self.survey.sites[id.index()];
        let traced = self.method.traced.at(site.place);
        crate::trace::checked_site(site, traced.map(|(_, traced)| traced.event))
    }

    pub(crate) fn rules(&self, options: &Options) -> Rules {
        let sites = (0..self.survey.sites.len() as u32).map(|id| self.checked_site(SiteId(id)));
        let (threads, bytes) = (self.shape.threads(), self.survey.layout.size);
        let mut rules = Rules::new(sites.collect(), threads, bytes, options.lockstep_warps);
        rules.keeps_scenes = options.picture;
        let variables = self.survey.layout.symbols.iter();
        rules.variable_starts = variables.map(|symbol| symbol.bytes.start).collect();
        rules.variable_starts.dedup();
        rules
    }

    /// The counts of sites.
    pub fn stats(&self) -> Stats {
        self.stats
    }

    /// Something about this kernel that was not checked.
    pub(crate) fn unchecked(&self, reason: String, at: Option<Position>) -> Unchecked {
        Unchecked {
            kernel: self.name(),
            reason,
            at,
        }
    }

    /// What to report of a generic access that is not a site, and yet reached shared memory.
    pub(crate) fn missed(&self, place: Place) -> Option<Unchecked> {
        let opcode = &self.code.module.instruction(place)?.opcode;
        let mut reason = format!(
            "`{opcode}` reached shared memory by an address that was taken to lie elsewhere, so it was not checked"
        );
        if self.class.plan.is_some() {
            reason += "; `--no-static` checks it";
        }
        Some(self.unchecked(reason, Some(Source::at(self, place).at)))
    }

    /// The first use of each opcode that is not modelled.
    pub(crate) fn unmodelled(&self) -> Vec<Unchecked> {
        let mut named = Vec::new();
        let firsts = self.survey.unmodelled.iter().filter_map(|unmodelled| {
            let opcode = &self.code.module.instruction(unmodelled.place)?.opcode;
            (!named.contains(&opcode)).then(|| {
                named.push(opcode);
                let what = unmodelled.what;
                let reason = format!(
                    "`{opcode}` is {what}, which is not modelled, so races were not looked for"
                );
                self.unchecked(reason, Some(Source::at(self, unmodelled.place).at))
            })
        });
        firsts.collect()
    }
}
