//! Swaps a graph's kernels for their twins while the driver reads it, and then swaps them back.
//!
//! So the program finds its graph as it left it, and its nodes' handles stay good. Nodes that may
//! run together must not share a station, so each chain of dependent nodes has its own.

use std::ffi::c_int;
use std::sync::Arc;

use anyhow::{Result, anyhow, ensure};
use rustc_hash::FxHashMap;

use crate::abi::*;
use crate::error::Status;
use crate::hooks::context::{Context, Variant};
use crate::hooks::registry::{self, Kernel};
use crate::hooks::station::{Event, Station};
use crate::pointer::{In, Out, fetch};
use crate::threads::lock;
use crate::{monitor, order, real};

/// How many stations are kept for kernels that updates have replaced.
const SPARE_STATIONS: usize = 16;

/// One kernel node.
pub struct Planned {
    /// The node of the outermost graph that it is, or is in.
    pub node: Handle,
    pub kernel: Arc<Kernel>,
    /// The error is why it is not checked.
    pub variant: Result<Arc<Variant>, String>,
    pub station: Option<Arc<Station>>,
}

/// The kernel nodes of a graph, and what else it holds that cannot be checked.
#[derive(Default)]
pub struct Plan {
    pub kernels: Vec<Planned>,
    pub gaps: Vec<String>,
    /// The nodes of the outermost graph, and the positions of those that each depends on.
    nodes: Vec<Handle>,
    dependencies: Vec<Vec<usize>>,
}

impl Plan {
    pub fn of_kernel(kernel: Planned) -> Self {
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
        let pairs: FxHashMap<Handle, Handle> = pairs.filter(|_| is_alike).collect();
        for planned in &mut self.kernels {
            planned.node = pairs.get(&planned.node).copied().unwrap_or(0);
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
    node: Handle,
    params: KernelNode<'static>,
    arguments: Vec<Vec<u8>>,
}

pub struct Executable {
    pub context: Arc<Context>,
    /// Marks the end of its latest launch. The driver runs its launches one at a time.
    pub event: Arc<Event>,
    pub plan: Plan,
    stations: Vec<(Chain, Arc<Variant>, Arc<Station>)>,
}

/// Calls a function that gives a list of nodes, twice: first for its length.
fn list(get: impl Fn(Out<'_, Handle>, Out<'_, usize>) -> Status) -> Status<Vec<Handle>> {
    let mut count = fetch(|count| get(Out::NULL, count))?;
    let mut nodes = vec![0; count];
    if count > 0 {
        get(Out::array(&mut nodes), (&mut count).into())?;
    }
    Ok(nodes)
}

fn grouping(node: Handle) -> Result<Grouping> {
    let attribute = |id| Attribute {
        id,
        padding: 0,
        // A driver that does not know an attribute has not set it.
        value: fetch(|value| real::cuGraphKernelNodeGetAttribute(node, id, value))
            .unwrap_or_default(),
    };
    ensure!(
        attribute(Attribute::DEVICE_UPDATABLE).value.0[0] == 0,
        "it is in a graph's node that kernels can change"
    );
    Ok(Grouping::of(
        &[Attribute::COOPERATIVE, Attribute::CLUSTER].map(attribute),
    ))
}

impl Executable {
    /// One for the current context, with no kernels yet.
    pub fn new() -> Status<Self> {
        let context = Context::of(fetch(real::cuCtxGetCurrent)?)?;
        Ok(Self {
            event: context.place.with(|| Event::new(&context.place))?,
            context,
            plan: Plan::default(),
            stations: Vec::new(),
        })
    }

    /// Calls `read` while `graph` holds twins. `holder` is the node that it is to be the child of.
    pub fn with_twins(
        &mut self,
        graph: Handle,
        holder: Option<Handle>,
        read: impl FnOnce() -> Status,
    ) -> Status<Plan> {
        let (mut plan, mut saved) = (Plan::default(), Vec::new());
        let chain = holder.map_or(vec![0], |node| vec![node]);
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
            let pointers: Vec<_> = arguments.iter().map(|bytes| In::array(bytes)).collect();
            let mut params: KernelNode<'_> = params;
            params.launch.arguments = Arguments::new(In::array(&pointers), In::default());
            result = result.and(real::cuGraphKernelNodeSetParams_v2(node, (&params).into()));
        }
        result.map(|()| plan)
    }

    fn swap(
        &mut self,
        graph: Handle,
        holder: Option<Handle>,
        outer: &[usize],
        plan: &mut Plan,
        saved: &mut Vec<Saved>,
    ) -> Status {
        let nodes = list(|nodes, count| real::cuGraphGetNodes(graph, nodes, count))?;
        let positions: FxHashMap<Handle, usize> = nodes.iter().copied().zip(0..).collect();
        let dependencies = |&node: &Handle| {
            // This fails on an edge that lets a kernel start early, which then orders nothing here.
            let earlier = list(|nodes, count| real::cuGraphNodeGetDependencies(node, nodes, count));
            earlier
                .iter()
                .flatten()
                .filter_map(|node| positions.get(node).copied())
                .collect()
        };
        let dependencies: Vec<Vec<usize>> = nodes.iter().map(dependencies).collect();
        let heads = order::chains(&dependencies);
        if holder.is_none() {
            (plan.nodes, plan.dependencies) = (nodes.clone(), dependencies);
        }
        for (&node, head) in nodes.iter().zip(heads) {
            let (chain, outermost) = ([outer, &[head]].concat(), holder.unwrap_or(node));
            match fetch::<c_int>(|kind| real::cuGraphNodeGetType(node, kind))? {
                node::KERNEL => {
                    let params = fetch(|params| real::cuGraphKernelNodeGetParams_v2(node, params))?;
                    let set = |twin: &KernelNode<'_>, arguments| {
                        real::cuGraphKernelNodeSetParams_v2(node, twin.into())?;
                        saved.push(Saved { node, params, arguments });
                        Ok(())
                    };
                    let planned = self.substitute(node, &params, chain, set);
                    plan.kernels.push(Planned { node: outermost, ..planned });
                }
                node::GRAPH => {
                    let child = fetch(|child| real::cuGraphChildGraphNodeGetGraph(node, child))?;
                    self.swap(child, Some(outermost), &chain, plan, saved)?;
                }
                ..=node::LAST_WITHOUT_KERNELS => {}
                _ => plan.gaps.push("a graph has a conditional node, whose kernels cannot be reached; launch them on a stream".into()),
            }
        }
        Ok(())
    }

    /// Plans a kernel node. If it gets a twin, `set` is given that, and a copy of its arguments.
    pub fn substitute(
        &mut self,
        node: Handle,
        params: &KernelNode<'_>,
        chain: Chain,
        set: impl FnOnce(&KernelNode<'_>, Vec<Vec<u8>>) -> Status,
    ) -> Planned {
        let kernel = registry::resolve(params.callee());
        let mut station = None;
        let attempt = || {
            ensure!(kernel.named.is_admitted(), "the filters leave it out");
            let is_here = [0, self.context.place.handle].contains(&params.context);
            ensure!(is_here, "it is in a graph that spans several contexts");
            let OldKernelNode {
                dimensions,
                arguments,
                ..
            } = params.launch;
            let planned =
                self.context
                    .variant(&kernel, dimensions.shape()?, grouping(node)?, arguments);
            let (variant, arguments) = planned.map_err(|reason| anyhow!(reason))?;
            if let Some(own) = self.station(chain, &variant)? {
                // The node owns the bytes that `arguments` borrows, and frees them when it is set.
                let copies: Vec<Vec<u8>> = arguments.iter().map(|bytes| bytes.to_vec()).collect();
                let pointers = own.pointers(&copies.iter().map(Vec::as_slice).collect::<Vec<_>>());
                let twin = OldKernelNode {
                    function: own.compiled.function,
                    dimensions: Dimensions {
                        shared_bytes: own.shared_bytes,
                        ..dimensions
                    },
                    arguments: Arguments::new(In::array(&pointers), In::default()),
                };
                set(&twin.into(), copies.clone())
                    .map_err(|error| anyhow!("the driver refuses its twin in a graph: {error}"))?;
                station = Some(own);
            }
            Ok(variant)
        };
        let variant = attempt().map_err(|error: anyhow::Error| format!("{error:#}"));
        Planned {
            node,
            kernel,
            variant,
            station,
        }
    }

    fn station(&mut self, chain: Chain, variant: &Arc<Variant>) -> Result<Option<Arc<Station>>> {
        let Ok(Some(twin)) = &variant.twin else {
            return Ok(None);
        };
        let known = self
            .stations
            .iter()
            .find(|(own, owner, _)| Arc::ptr_eq(owner, variant) && *own == chain);
        if let Some((.., station)) = known {
            return Ok(Some(station.clone()));
        }
        let station = lock(&self.context.state).lend(&variant.prepared, twin, &self.event)?;
        self.stations
            .push((chain, variant.clone(), station.clone()));
        Ok(Some(station))
    }

    /// Takes a new plan for one node, or for all.
    pub fn adopt(&mut self, node: Option<Handle>, mut plan: Plan) {
        match node {
            Some(node) => {
                self.plan.kernels.retain(|planned| planned.node != node);
                self.plan.kernels.append(&mut plan.kernels);
                self.plan.gaps.append(&mut plan.gaps);
            }
            None => self.plan = plan,
        }
        let is_spare = |station: &Arc<Station>| Arc::strong_count(station) == 1;
        if self
            .stations
            .iter()
            .filter(|(.., station)| is_spare(station))
            .count()
            > SPARE_STATIONS
        {
            self.stations.retain(|(.., station)| !is_spare(station));
        }
    }

    /// Launches it with `launch`, which returns once it is on `stream`.
    pub fn launch(&self, stream: Handle, launch: impl FnOnce() -> Status) -> Status {
        let monitor = monitor::get();
        monitor.open()?;
        let stations = || {
            self.plan
                .kernels
                .iter()
                .flat_map(|planned| &planned.station)
        };
        // Nothing may settle a station between its being engaged and the event's record.
        let state = stations().next().map(|_| lock(&self.context.state));
        stations().for_each(|station| station.engage());
        launch()?;
        let recorded = state.map(|_held| real::cuEventRecord(self.event.handle, stream));
        if let Some(Err(error)) = recorded {
            monitor.gap(
                "",
                format!("the end of a graph cannot be waited for: {error}"),
            );
        }
        self.plan.gaps.iter().for_each(|gap| monitor.gap("", gap));
        for Planned {
            kernel, variant, ..
        } in &self.plan.kernels
        {
            match variant {
                _ if !kernel.named.is_admitted() => monitor.leave_out(1),
                Ok(variant) => variant.launched(kernel, &self.context.place, None),
                Err(reason) => monitor.unchecked(&kernel.named, reason),
            }
        }
        Ok(())
    }
}
