//! Graphs.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use super::context::ready;
use super::copy::{Fill, Transfer};
use super::kernel::Launch;
use super::launch::callee;
use super::queue::{self, HostFunction, Work};
use super::stream;
use super::table::Table;
use crate::abi::*;
use crate::embedder::{Refuser, embedder, enter};
use crate::error::{Error, Status};
use crate::order;
use crate::pointer::{In, Opaque, Out, fetch};
use crate::threads::lock;

/// Something that a stream or a graph does.
#[derive(Clone)]
pub enum Step {
    Kernel(Launch),
    Copy(Transfer),
    Fill(Fill),
    Host(Arc<dyn Fn() + Send + Sync>),
    /// A graph that the node owns.
    Child(Handle),
    Nothing,
}

impl Step {
    pub fn start(&self) -> Status {
        queue::give(match self {
            Self::Kernel(launch) => {
                Work::Kernel(launch.shape, embedder().prepare(&launch.revalidated()?)?)
            }
            Self::Copy(copy) => Work::Copy(*copy),
            Self::Fill(fill) => Work::Fill(*fill),
            Self::Host(function) => Work::Host(function.clone()),
            Self::Child(graph) => {
                return flatten(*graph)?
                    .iter()
                    .try_for_each(|(_, step)| step.start());
            }
            Self::Nothing => return Ok(()),
        })
    }

    fn kind(&self) -> c_int {
        match self {
            Self::Kernel(_) => node::KERNEL,
            Self::Copy(_) => node::COPY,
            Self::Fill(_) => node::SET,
            Self::Host(_) => node::HOST,
            Self::Child(_) => node::GRAPH,
            Self::Nothing => node::EMPTY,
        }
    }

    /// The same kernel step with other parameters.
    fn relaunch(&mut self, params: KernelNode<'_>) -> Status {
        let Self::Kernel(launch) = self else {
            return Err(Error::INVALID_VALUE);
        };
        let OldKernelNode {
            dimensions,
            arguments,
            ..
        } = params.launch;
        *launch = Launch::new(
            callee(params.callee())?,
            dimensions,
            launch.grouping,
            arguments,
        )?;
        Ok(())
    }
}

struct Node {
    step: Step,
    after: Vec<Handle>,
    /// The addresses of a kernel's arguments, as they were last handed out.
    pointers: Vec<usize>,
}

impl Node {
    fn params(&mut self) -> Status<OldKernelNode<'static>> {
        let Step::Kernel(launch) = &self.step else {
            return Err(Error::INVALID_VALUE);
        };
        self.pointers.clear();
        self.pointers
            .extend(launch.arguments.iter().map(|bytes| bytes.as_ptr() as usize));
        // SAFETY: these are pointers to the arguments. CUDA says that they last until the node is
        // changed or destroyed, and they do.
        let pointers = unsafe {
            std::slice::from_raw_parts(self.pointers.as_ptr().cast(), self.pointers.len())
        };
        Ok(OldKernelNode {
            function: launch.kernel.function,
            dimensions: launch.dimensions(),
            arguments: Arguments::new(In::array(pointers), In::default()),
        })
    }
}

/// Each step of a graph and of its children, in order, with its node.
type Steps = Vec<(Handle, Step)>;

static GRAPHS: Table<Mutex<Vec<Handle>>> = Table::new();
static NODES: Table<Mutex<Node>> = Table::new();
static EXECUTABLES: Table<Mutex<Steps>> = Table::new();

fn nodes_of(graph: Handle) -> Status<Vec<Handle>> {
    Ok(lock(&*GRAPHS.get(graph)?).clone())
}

fn with_node<T>(node: Handle, work: impl FnOnce(&mut Node) -> Status<T>) -> Status<T> {
    work(&mut lock(&*NODES.get(node)?))
}

pub fn add(graph: Handle, after: &[Handle], step: Step) -> Status<Handle> {
    let graph = GRAPHS.get(graph)?;
    let node = NODES.add(Mutex::new(Node {
        step,
        after: after.into(),
        pointers: Vec::new(),
    }));
    lock(&graph).push(node);
    Ok(node)
}

/// Adds a node, as each `cuGraphAdd` function does.
pub fn add_node(
    result: Out<'_, Handle>,
    graph: Handle,
    after: In<'_, Handle>,
    count: usize,
    step: Step,
) -> Status {
    // SAFETY: the count is the array's.
    result.set(add(graph, unsafe { after.items(count) }?, step)?)
}

/// The nodes in an order in which they can run.
fn sorted(graph: Handle) -> Status<Vec<Handle>> {
    let nodes = nodes_of(graph)?;
    let position = |node: &Handle| nodes.binary_search(node).or(Err(Error::INVALID_VALUE));
    let dependencies = nodes
        .iter()
        .map(|&node| with_node(node, |node| node.after.iter().map(position).collect()));
    let order = order::topological(&dependencies.collect::<Status<Vec<_>>>()?);
    let order = order.ok_or(Error::INVALID_VALUE)?;
    Ok(order.into_iter().map(|index| nodes[index]).collect())
}

fn flatten(graph: Handle) -> Status<Steps> {
    let mut steps = Vec::new();
    for node in sorted(graph)? {
        match with_node(node, |node| Ok(node.step.clone()))? {
            Step::Child(child) => steps.extend(flatten(child)?),
            step => steps.push((node, step)),
        }
    }
    Ok(steps)
}

fn clone(original: Handle) -> Status<Handle> {
    let (copy, mut copies) = (fetch(cuGraphCreate)?, std::collections::BTreeMap::new());
    for node in sorted(original)? {
        let (step, after) = with_node(node, |node| Ok((node.step.clone(), node.after.clone())))?;
        let step = if let Step::Child(child) = step {
            Step::Child(clone(child)?)
        } else {
            step
        };
        let after: Vec<Handle> = after.iter().map(|earlier| copies[earlier]).collect();
        copies.insert(node, add(copy, &after, step)?);
    }
    Ok(copy)
}

/// Gives a list, or only its length.
fn give_list(list: &[Handle], items: Out<'_, Handle>, count: Out<'_, usize>) -> Status {
    let list = if items.is_null() {
        list
    } else {
        &list[..list.len().min(count.get()?)]
    };
    if !items.is_null() {
        // SAFETY: there is room for `count`.
        unsafe { items.set_all(list) }?;
    }
    count.set(list.len())
}

export! { "driver", enter;
    fn cuGraphCreate(graph: Out<Handle>) {
        graph.set(GRAPHS.add(Mutex::default()))
    }

    fn cuGraphClone(copy: Out<Handle>, original: Handle) {
        copy.set(clone(original)?)
    }

    fn cuGraphDestroy(graph: Handle) {
        lock(&*GRAPHS.remove(graph)?).iter().try_for_each(|&node| {
            match lock(&*NODES.remove(node)?).step {
                Step::Child(child) => cuGraphDestroy(child),
                _ => Ok(()),
            }
        })
    }

    fn cuGraphAddKernelNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        params: In<OldKernelNode>,
    ) {
        cuGraphAddKernelNode_v2(
            node,
            graph,
            after,
            count,
            (&KernelNode::from(params.get()?)).into(),
        )
    }

    fn cuGraphAddKernelNode_v2(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        params: In<KernelNode>,
    ) {
        let params = params.get()?;
        let OldKernelNode {
            dimensions,
            arguments,
            ..
        } = params.launch;
        let launch = Launch::new(
            callee(params.callee())?,
            dimensions,
            Grouping::default(),
            arguments,
        );
        let launch = launch.inspect_err(|&error| super::note_refusal(params.callee(), error, Refuser::Graph))?;
        add_node(node, graph, after, count, Step::Kernel(launch))
    }

    fn cuGraphAddEmptyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize) {
        add_node(node, graph, after, count, Step::Nothing)
    }

    fn cuGraphAddChildGraphNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        child: Handle,
    ) {
        add_node(node, graph, after, count, Step::Child(clone(child)?))
    }

    fn cuGraphAddHostNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        params: In<HostNode>,
    ) {
        let HostNode { function, data } = params.get()?;
        let function = function.ok_or(Error::INVALID_VALUE)?;
        add_node(
            node,
            graph,
            after,
            count,
            Step::Host(Arc::new(move || function(data))),
        )
    }

    fn cuGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        params: In<FillNode>,
    ) {
        let FillNode {
            address,
            pitch,
            value,
            size,
            width,
            height,
        } = params.get()?;
        add_node(
            node,
            graph,
            after,
            count,
            Step::Fill(Fill::new(
                address,
                pitch,
                value,
                size as usize,
                width,
                height,
            )?),
        )
    }

    fn cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>) {
        give_list(&nodes_of(graph)?, nodes, count)
    }

    fn cuGraphNodeGetType(node: Handle, kind: Out<c_int>) {
        with_node(node, |node| kind.set(node.step.kind()))
    }

    fn cuGraphNodeGetDependencies(node: Handle, nodes: Out<Handle>, count: Out<usize>) {
        with_node(node, |node| give_list(&node.after, nodes, count))
    }

    fn cuGraphChildGraphNodeGetGraph(node: Handle, graph: Out<Handle>) {
        with_node(node, |node| {
            if let Step::Child(child) = node.step {
                graph.set(child)
            } else {
                Err(Error::INVALID_VALUE)
            }
        })
    }

    fn cuGraphKernelNodeGetParams(node: Handle, params: Out<OldKernelNode<'static>>) {
        params.set(with_node(node, Node::params)?)
    }

    fn cuGraphKernelNodeGetParams_v2(node: Handle, params: Out<KernelNode<'static>>) {
        params.set(with_node(node, Node::params)?.into())
    }

    fn cuGraphKernelNodeSetParams(node: Handle, params: In<OldKernelNode>) {
        with_node(node, |node| node.step.relaunch(params.get()?.into()))
    }

    fn cuGraphKernelNodeSetParams_v2(node: Handle, params: In<KernelNode>) {
        with_node(node, |node| node.step.relaunch(params.get()?))
    }

    fn cuGraphKernelNodeGetAttribute(node: Handle, id: c_int, value: Out<AttributeValue>) {
        let Step::Kernel(Launch { grouping, .. }) = with_node(node, |node| Ok(node.step.clone()))?
        else {
            return Err(Error::INVALID_VALUE);
        };
        let mut words = AttributeValue::default();
        match id {
            Attribute::COOPERATIVE => words.0[0] = grouping.is_cooperative.into(),
            Attribute::CLUSTER => {
                words.0[..3].copy_from_slice(&grouping.cluster.unwrap_or_default())
            }
            _ => {}
        }
        value.set(words)
    }

    fn cuGraphInstantiate
    | cuGraphInstantiate_v2
    | cuGraphInstantiateWithFlags
    | cuGraphInstantiateWithParams(
        executable: Out<Handle>,
        graph: Handle,
    ) {
        ready().and_then(|()| executable.set(EXECUTABLES.add(flatten(graph)?.into())))
    }

    fn cuGraphExecKernelNodeSetParams(executable: Handle, node: Handle, params: In<OldKernelNode>) {
        cuGraphExecKernelNodeSetParams_v2(
            executable,
            node,
            (&KernelNode::from(params.get()?)).into(),
        )
    }

    fn cuGraphExecKernelNodeSetParams_v2(executable: Handle, node: Handle, params: In<KernelNode>) {
        let steps = EXECUTABLES.get(executable)?;
        let mut steps = lock(&steps);
        steps
            .iter_mut()
            .find(|(own, _)| *own == node)
            .ok_or(Error::INVALID_VALUE)?
            .1
            .relaunch(params.get()?)
    }

    /// The result starts with a `CUgraphExecUpdateResult`.
    fn cuGraphExecUpdate_v2(executable: Handle, graph: Handle, result: Out<[u64; 3]>) {
        const TOPOLOGY_CHANGED: u64 = 2;
        let (old, new) = (EXECUTABLES.get(executable)?, flatten(graph)?);
        let mut old = lock(&old);
        let kinds = |steps: &Steps| {
            steps
                .iter()
                .map(|(_, step)| step.kind())
                .collect::<Vec<_>>()
        };
        let is_alike = kinds(&old) == kinds(&new);
        result.offer([if is_alike { 0 } else { TOPOLOGY_CHANGED }, 0, 0]);
        Error::GRAPH_EXEC_UPDATE_FAILURE.unless(is_alike)?;
        old.iter_mut().zip(new).for_each(|(old, new)| old.1 = new.1);
        Ok(())
    }

    fn cuGraphUpload(executable: Handle, _stream: Opaque) {
        EXECUTABLES.get(executable).map(drop)
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let launch = || {
            ready().and_then(|()| stream::refuse_capture(stream, "cuGraphLaunch"))?;
            let steps = EXECUTABLES.get(executable)?;
            embedder().launching(&mut || lock(&steps).iter().try_for_each(|(_, step)| step.start()))
        };
        launch().inspect_err(|&error| embedder().refused(None, error, Refuser::Graph))
    }

    fn cuGraphExecDestroy(executable: Handle) {
        EXECUTABLES.remove(executable).map(drop)
    }
}

/// `CUDA_HOST_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct HostNode {
    function: Option<HostFunction>,
    data: usize,
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FillNode {
    address: Address,
    pitch: usize,
    value: u32,
    size: u32,
    width: usize,
    height: usize,
}
