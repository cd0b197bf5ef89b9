//! What is known of a launch before it runs.

use grace_analyze::{Kernel, Method, Plan, SiteId, Treatment, Unmodelled};
use grace_check::Rules;
use grace_launch::{Argument, Launch};
use grace_report::{Op, Position, Stats, Unchecked};

use crate::Options;
use crate::evidence::Evidence;
use crate::places::{self, Source};

/// The static analyser's view of a launch.
#[derive(Clone, Debug)]
pub struct Analysis {
    /// The kernel's name, as mangled.
    pub kernel: String,
    /// Each instruction that may access shared memory.
    pub sites: Vec<SiteSummary>,
    /// What a run would not be able to check.
    pub unchecked: Vec<Unchecked>,
    /// The counts of sites.
    pub stats: Stats,
}

/// One site, and what was decided for it.
#[derive(Clone, Debug)]
pub struct SiteSummary {
    /// Where it is in the source.
    pub at: Position,
    /// Its line in the PTX.
    pub ptx_line: u32,
    /// Whether it reads or writes.
    pub op: Op,
    /// Whether it is atomic.
    pub atomic: bool,
    /// The variable that it accesses, as mangled, if that is known.
    pub symbol: Option<String>,
    /// Bytes accessed.
    pub size: u32,
    /// How much checking it needs at run time.
    pub treatment: Treatment,
    /// The index of a site that it is predicted to race with.
    pub predicted_race: Option<usize>,
    /// Why.
    pub reason: String,
}

/// Analyses a launch without running it.
pub fn analyze(launch: &Launch) -> Analysis {
    let subject = Subject::new(launch, &Options::default());
    let Subject { kernel, plan, .. } = &subject;
    let sites = kernel
        .sites
        .iter()
        .zip(&plan.decisions)
        .map(|(site, decision)| {
            let source = Source::at(launch, site.place);
            SiteSummary {
                at: source.at,
                ptx_line: source.ptx_line,
                op: places::op(site.writes),
                atomic: site.atomic,
                symbol: site
                    .symbol
                    .map(|index| kernel.layout.symbols[index].name.to_string()),
                size: site.size,
                treatment: decision.treatment,
                predicted_race: decision.predicted_race.map(|other| other.index()),
                reason: decision.reason.clone(),
            }
        });
    Analysis {
        kernel: subject.name(),
        sites: sites.collect(),
        unchecked: subject.unmodelled(),
        stats: subject.stats(),
    }
}

/// A launch with its sites, the plan for them, and the way to watch them.
pub struct Subject<'l> {
    /// The launch.
    pub launch: &'l Launch,
    /// Its kernel, surveyed.
    pub kernel: Kernel<'l>,
    /// What the static analyser decided.
    pub plan: Plan,
    /// Whether it is traced or checked by epoch.
    pub method: Method,
}

impl<'l> Subject<'l> {
    /// Surveys a launch and, if `options` allow it, analyses it with its arguments' values.
    pub fn new(launch: &'l Launch, options: &Options) -> Self {
        let values = launch.arguments.iter().map(|argument| match argument {
            Argument::Value(bytes) => Some(bytes.as_slice()),
            _ => None,
        });
        let values: Vec<_> = values.collect();
        Self::planned(launch, options, |kernel| {
            options.prune.then(|| grace_analyze::plan(kernel, &values))
        })
    }

    /// Surveys a launch, and takes a plan that holds for it from `plan`. With none, nothing is pruned.
    pub fn planned(
        launch: &'l Launch,
        options: &Options,
        plan: impl FnOnce(&Kernel<'_>) -> Option<Plan>,
    ) -> Self {
        let kernel = Kernel::survey(&launch.module, launch.entry, launch.shape);
        let mut plan = plan(&kernel).unwrap_or_else(|| Plan::log_everything(&kernel));
        // In lock-step one lane's fence also releases what the others did, on any path.
        plan.fences_may_order |= options.lockstep_warps && kernel.may_order.is_some();
        let method = Method::choose(&kernel, &plan);
        Self {
            launch,
            kernel,
            plan,
            method,
        }
    }

    /// The kernel's name, as mangled.
    pub fn name(&self) -> String {
        self.launch.kernel().name.to_string()
    }

    /// Whether the kernel's accesses can be judged at all.
    pub fn is_checkable(&self) -> bool {
        self.kernel.unmodelled.is_empty()
    }

    /// Whether a run can show anything that the original code would not.
    pub fn needs_watching(&self) -> bool {
        self.stats().sites_instrumented > 0 || !self.method.script.steps.is_empty()
    }

    /// A fence or release that may order accesses in a way that this method does not see.
    pub(crate) fn unfollowed_ordering(&self) -> Option<&Unmodelled> {
        let is_unfollowed = self.plan.fences_may_order && !self.method.traces;
        self.kernel.may_order.as_ref().filter(|_| is_unfollowed)
    }

    /// Switches to tracing if `evidence` has conflicts that only a trace can judge, and says so.
    /// Until the kernel has run again, its report is incomplete.
    pub fn escalate(&mut self, evidence: &Evidence) -> bool {
        let is_needed = self.unfollowed_ordering().is_some() && !evidence.races.sorted().is_empty();
        if is_needed {
            self.method = Method::tracing(&self.kernel, &self.plan);
        }
        is_needed
    }

    /// A site, as the checker sees it.
    pub(crate) fn checked_site(&self, id: SiteId) -> grace_check::Site {
        let site = &self.kernel.sites[id.index()];
        let traced = self.method.script.at(site.place);
        crate::trace::checked_site(site, traced.map(|(_, traced)| traced.event))
    }

    pub(crate) fn rules(&self, options: &Options) -> Rules {
        let sites = (0..self.kernel.sites.len() as u32).map(|id| self.checked_site(SiteId(id)));
        let (threads, bytes) = (self.launch.shape.threads(), self.kernel.layout.size);
        let mut rules = Rules::new(sites.collect(), threads, bytes, options.lockstep_warps);
        rules.keeps_scenes = options.picture;
        let variables = self.kernel.layout.symbols.iter();
        rules.variable_starts = variables.map(|symbol| symbol.bytes.start).collect();
        rules.variable_starts.dedup();
        rules
    }

    /// The counts of sites.
    pub fn stats(&self) -> Stats {
        let sites = self.kernel.sites.len();
        let probed = if self.is_checkable() {
            sites - self.plan.count(Treatment::Pruned)
        } else {
            0
        };
        Stats {
            sites: sites as u64,
            sites_instrumented: probed as u64,
            ..Stats::default()
        }
    }

    /// Something about this kernel that was not checked.
    pub fn unchecked(&self, reason: String, at: Option<Position>) -> Unchecked {
        Unchecked {
            kernel: self.name(),
            reason,
            at,
        }
    }

    /// The first use of each opcode that is not modelled.
    pub fn unmodelled(&self) -> Vec<Unchecked> {
        let mut named = Vec::new();
        let firsts = self.kernel.unmodelled.iter().filter_map(|unmodelled| {
            let opcode = &self.launch.module.instruction(unmodelled.place)?.opcode;
            (!named.contains(&opcode)).then(|| {
                named.push(opcode);
                let what = unmodelled.what;
                let reason = format!(
                    "`{opcode}` is {what}, which is not modelled, so races were not looked for"
                );
                self.unchecked(reason, Some(Source::at(self.launch, unmodelled.place).at))
            })
        });
        firsts.collect()
    }
}
