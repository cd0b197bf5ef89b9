//! Swaps a graph's kernels for instrumented ones while the driver reads it, and then swaps back.
//!
//! So the program finds its graph as it left it, and its nodes' handles stay good. Nodes that may
//! run together must not share log buffers, so each chain of dependent nodes has its own.

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use grace_cuda::constants::{launch_attribute, node_type};
use grace_cuda::{Grouping, Status, abi::*, fetch};
use grace_process::order;
use rustc_hash::{FxHashMap, FxHashSet};

use super::conditional;
use crate::buffers::{Event, Lease};
use crate::context::Context;
use crate::handles::{Live, current_context};
use crate::kernels::Runnable;
use crate::monitor;
use crate::origin::{self, LaunchOrigin};
use crate::real::DRIVER;
use crate::registry::{self, KernelRecord};
use crate::without_ptx::NotChecked;

/// How many buffers are kept for kernels that updates have replaced.
const SPARE_BUFFERS: usize = 16;

/// One kernel node.
pub struct PlannedNode {
    /// The node of the outermost graph that it is, or is in.
    pub node: NodeHandle,
    pub kernel: Arc<KernelRecord>,
    /// The error is why it is not checked.
    pub runnable: Result<Arc<Runnable>, NotChecked>,
    pub buffers: Option<Arc<Lease>>,
}

/// The kernel nodes of a graph, and what else it holds that cannot be checked.
#[derive(Default)]
pub struct GraphPlan {
    pub kernels: Vec<PlannedNode>,
    pub gaps: Vec<String>,
    /// The nodes of the outermost graph, and the positions of those that each depends on.
    nodes: Vec<NodeHandle>,
    dependencies: Vec<Vec<usize>>,
}

impl GraphPlan {
    pub fn of_kernel(kernel: PlannedNode) -> Self {
        Self {
            kernels: vec![kernel],
            ..Self::default()
        }
    }

    /// After an update, calls still name the nodes of the graph that the executable was made from.
    ///
    /// If the two graphs list their nodes in different orders, the driver's pairing is not known.
    /// The kernels then belong to no node, so that no later change takes one out of the plan.
    pub fn take_nodes_of(&mut self, old: &Self) {
        let pairs = self.nodes.iter().copied().zip(old.nodes.iter().copied());
        let is_alike = self.dependencies == old.dependencies;
        let pairs: FxHashMap<NodeHandle, NodeHandle> = pairs.filter(|_| is_alike).collect();
        for planned in &mut self.kernels {
            planned.node = pairs.get(&planned.node).copied().unwrap_or_default();
        }
        self.nodes.clone_from(&old.nodes);
        self.dependencies.clone_from(&old.dependencies);
    }
}

/// A chain of nodes: the positions of its first node, and of the nodes that hold its graph.
/// A node that has been changed on its own has a chain of its own, which starts with its handle.
type Chain = Vec<usize>;

/// A node's own parameters, to be put back.
struct Saved {
    node: NodeHandle,
    params: KernelNode<'static>,
    arguments: Vec<Vec<u8>>,
}

pub struct Executable {
    pub context: Arc<Context>,
    /// Marks the end of its latest launch. The driver runs its launches one at a time.
    event: Arc<Event>,
    pub plan: GraphPlan,
    /// The nodes that the program has switched off. They stay so through updates.
    pub disabled: FxHashSet<NodeHandle>,
    buffers: Vec<(Chain, Arc<Lease>)>,
}

fn grouping(node: Live<NodeHandle>) -> Result<Grouping> {
    let updatable = node.attribute(launch_attribute::DEVICE_UPDATABLE_KERNEL_NODE);
    ensure!(
        updatable.value.words[0] == 0,
        "it is in a graph's node that kernels can change"
    );
    let ids = [
        launch_attribute::COOPERATIVE,
        launch_attribute::CLUSTER_DIMENSION,
    ];
    Ok(Grouping::of(&ids.map(|id| node.attribute(id))))
}

impl Executable {
    /// One for the current context, with no kernels yet.
    pub fn new() -> Status<Self> {
        let context = Context::of(current_context()?)?;
        Ok(Self {
            event: Event::new(&context.driver)?,
            context,
            plan: GraphPlan::default(),
            disabled: FxHashSet::default(),
            buffers: Vec::new(),
        })
    }

    /// Calls `read` while `graph` holds instrumented kernels. `holder` is the node that it is to be
    /// the child of.
    pub fn with_instrumented(
        &mut self,
        graph: Live<GraphHandle>,
        holder: Option<NodeHandle>,
        read: impl FnOnce() -> Status,
    ) -> Status<GraphPlan> {
        let (mut plan, mut saved) = (GraphPlan::default(), Vec::new());
        let chain = holder.map_or(vec![0], |node| vec![node.0]);
        if let Err(error) = self.swap(graph, holder, &chain, &mut plan, &mut saved) {
            plan.gaps
                .push(format!("the driver does not describe a graph: {error}"));
        }
        let mut result = read();
        for Saved {
            node,
            params,
            arguments,
        } in saved
        {
            let pointers: Vec<_> = arguments.iter().map(|bytes| InArray::new(bytes)).collect();
            let mut params: KernelNode<'_> = params;
            params.launch.arguments = Arguments::new(InArray::new(&pointers), InArray::NULL);
            // SAFETY: the node is in `graph`, and gets its own function and arguments back.
            let restored = unsafe { DRIVER.cuGraphKernelNodeSetParams_v2(node, (&params).into()) };
            result = result.and(restored);
        }
        result.map(|()| plan)
    }

    fn swap(
        &mut self,
        graph: Live<GraphHandle>,
        holder: Option<NodeHandle>,
        outer: &[usize],
        plan: &mut GraphPlan,
        saved: &mut Vec<Saved>,
    ) -> Status {
        let nodes = graph.nodes()?;
        let handles = || nodes.iter().map(|node| node.handle());
        let positions: FxHashMap<NodeHandle, usize> = handles().zip(0..).collect();
        let dependencies = |node: &Live<NodeHandle>| {
            // This fails on an edge that lets a kernel start early, which then orders nothing here.
            let earlier = node.dependencies().unwrap_or_default().into_iter();
            Vec::from_iter(earlier.filter_map(|node| positions.get(&node.handle()).copied()))
        };
        let dependencies: Vec<Vec<usize>> = nodes.iter().map(dependencies).collect();
        let heads = order::chains(&dependencies);
        if holder.is_none() {
            (plan.nodes, plan.dependencies) = (handles().collect(), dependencies);
        }
        for (&live, head) in nodes.iter().zip(heads) {
            let node = live.handle();
            let (chain, outermost) = ([outer, &[head]].concat(), holder.unwrap_or(node));
            match live.kind()? {
                node_type::KERNEL => {
                    // SAFETY: the node is live, so the driver gives its true parameters.
                    // `substitute` gives ones that are whole.
                    let planned = unsafe {
                        let params = fetch(|own| DRIVER.cuGraphKernelNodeGetParams_v2(node, own))?;
                        self.substitute(live, &params, chain, |instrumented, arguments| {
                            DRIVER.cuGraphKernelNodeSetParams_v2(node, instrumented.into())?;
                            saved.push(Saved {
                                node,
                                params,
                                arguments,
                            });
                            Ok(())
                        })
                    };
                    plan.kernels.push(PlannedNode {
                        node: outermost,
                        ..planned
                    });
                }
                node_type::GRAPH => {
                    self.swap(live.child()?, Some(outermost), &chain, plan, saved)?
                }
                // Up to here, no other kind holds a kernel.
                ..=node_type::BATCH_MEM_OP => {}
                _ => match conditional::bodies(live) {
                    // A node's bodies never run together, so they can lie on one chain.
                    Some(bodies) => (bodies.into_iter()).try_for_each(|body| {
                        self.swap(body, Some(outermost), &chain, plan, saved)
                    })?,
                    None => {
                        let reason = "a graph has a node whose kernels cannot be reached; \
                                      launch them on a stream";
                        plan.gaps.push(reason.into());
                    }
                },
            }
        }
        Ok(())
    }

    /// Plans a kernel node. If it is instrumented, `set` is given its new parameters, and a copy of
    /// its own arguments.
    ///
    /// # Safety
    /// `params` must have a live function, and that function's arguments.
    pub unsafe fn substitute(
        &mut self,
        node: Live<NodeHandle>,
        params: &KernelNode<'_>,
        chain: Chain,
        set: impl FnOnce(&KernelNode<'_>, Vec<Vec<u8>>) -> Status,
    ) -> PlannedNode {
        // SAFETY: by this function's contract.
        let kernel = registry::resolve(unsafe { Live::new(params.callee()) });
        let mut buffers = None;
        let attempt = || {
            ensure!(kernel.name.is_admitted(), "the filters leave it out");
            let is_here = params.context.is_null() || params.context == self.context.driver.handle;
            ensure!(is_here, "it is in a graph that spans several contexts");
            let (dimensions, arguments) = (params.launch.dimensions, params.launch.arguments);
            let (shape, grouping) = (dimensions.shape()?, grouping(node)?);
            let in_context = self.context.kernel(&kernel)?;
            // SAFETY: by this function's contract.
            let (runnable, arguments) =
                unsafe { in_context.prepare(shape, grouping, arguments, None) }?;
            if let Some(lease) = self.lease(chain, &runnable)? {
                // The node owns the bytes that `arguments` borrows, and frees them when it is set.
                let copies: Vec<Vec<u8>> = arguments.iter().map(|bytes| bytes.to_vec()).collect();
                let pointers = lease
                    .0
                    .pointers(&Vec::from_iter(copies.iter().map(Vec::as_slice)));
                let instrumented = OldKernelNode {
                    function: lease.0.kernel.function.handle(),
                    dimensions: lease.0.dimensions(dimensions),
                    arguments: Arguments::new(InArray::new(&pointers), InArray::NULL),
                };
                set(&instrumented.into(), copies.clone())
                    .context("the driver refuses it in a graph with probes")?;
                buffers = Some(lease);
            }
            Ok(runnable)
        };
        let runnable = attempt().map_err(|error: anyhow::Error| error.into());
        PlannedNode {
            node: node.handle(),
            kernel,
            runnable,
            buffers,
        }
    }

    /// The buffers for launches of `runnable` on this chain, if it is instrumented.
    fn lease(&mut self, chain: Chain, runnable: &Arc<Runnable>) -> Result<Option<Arc<Lease>>> {
        let Ok(Some(substitute)) = &runnable.substitute else {
            return Ok(None);
        };
        let mut known = self.buffers.iter();
        if let Some((_, lease)) =
            known.find(|(own, lease)| Arc::ptr_eq(&lease.0.runnable, runnable) && *own == chain)
        {
            return Ok(Some(lease.clone()));
        }
        let lease =
            Arc::new((self.context.buffers).for_graph(runnable, substitute, &self.event)?);
        self.buffers.push((chain, lease.clone()));
        Ok(Some(lease))
    }

    /// Takes a new plan for one node, or for all.
    pub fn adopt(&mut self, node: Option<NodeHandle>, mut plan: GraphPlan) {
        match node {
            Some(node) => {
                self.plan.kernels.retain(|planned| planned.node != node);
                self.plan.kernels.append(&mut plan.kernels);
                self.plan.gaps.append(&mut plan.gaps);
            }
            None => self.plan = plan,
        }
        let is_spare = |(_, lease): &(Chain, Arc<Lease>)| Arc::strong_count(lease) == 1;
        if self.buffers.iter().filter(|own| is_spare(own)).count() > SPARE_BUFFERS {
            self.buffers.retain(|own| !is_spare(own));
        }
    }

    /// Launches it with `launch`, which returns once it is on `stream`.
    pub fn launch(&self, stream: Live<StreamHandle>, launch: impl FnOnce() -> Status) -> Status {
        let monitor = monitor::get();
        monitor.open()?;
        let is_enabled = |planned: &&PlannedNode| !self.disabled.contains(&planned.node);
        let kernels = || self.plan.kernels.iter().filter(is_enabled);
        let leases = || kernels().flat_map(|node| &node.buffers);
        let turn = leases().next().map(|_| self.event.take_turn());
        let is_lost = |lease: &&Arc<Lease>| turn.as_ref().is_some_and(|turn| !lease.0.engage(turn));
        let lost = leases().filter(is_lost).count();
        let begin = |node: &PlannedNode| {
            if node.kernel.name.is_admitted() {
                origin::count_launch();
            }
            let origin = LaunchOrigin::current();
            node.buffers.iter().for_each(|lease| lease.0.begin(&origin));
            origin
        };
        let origins = Vec::from_iter(kernels().map(begin));
        launch().inspect_err(|_| leases().for_each(|lease| lease.0.in_flight.cancel()))?;
        if let Some(Err(error)) = turn.map(|turn| turn.finish(stream)) {
            let reason = format!("the end of a graph cannot be waited for: {error}");
            monitor.gap("", reason);
        }
        if lost > 0 {
            monitor.gap("", "a graph was launched whose tables are no longer read");
        }
        self.plan.gaps.iter().for_each(|gap| monitor.gap("", gap));
        for (node, origin) in kernels().zip(&origins) {
            let kernel = &node.kernel;
            match &node.runnable {
                _ if !kernel.name.is_admitted() => monitor.leave_out(1),
                Ok(runnable) => runnable.launched(kernel, &self.context.driver, origin, None),
                Err(reason) => reason.record(&kernel.name),
            }
        }
        Ok(())
    }
}
