//! Graphs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use grace_cuda::abi::*;
use grace_cuda::constants::{graph_update, launch_attribute, node_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Grouping, Status, export, fetch};
use grace_process::order;

use super::context::ready;
use super::copy::{Fill, Transfer};
use super::kernel::QueuedLaunch;
use super::launch::note_refusal;
use super::queue::{self, Work};
use super::stream;
use super::table::Table;
use crate::embedder::{Refuser, embedder, enter};

/// Something that a stream or a graph does.
#[derive(Clone)]
pub enum Step {
    Kernel(QueuedLaunch),
    Copy(Transfer),
    Fill(Fill),
    Host(Arc<dyn Fn() + Send + Sync>),
    /// A graph that the node owns.
    Child(GraphHandle),
    Nothing,
}

impl Step {
    pub fn start(&self) -> Status {
        queue::give(match self {
            Self::Kernel(launch) => Work::Kernel(launch.clone(), embedder().prepare(launch)?),
            Self::Copy(copy) => Work::Copy(*copy),
            Self::Fill(fill) => Work::Fill(*fill),
            Self::Host(function) => Work::Host(function.clone()),
            Self::Child(graph) => return replay(&flatten(*graph)?),
            Self::Nothing => return Ok(()),
        })
    }

    fn kind(&self) -> c_int {
        match self {
            Self::Kernel(_) => node_type::KERNEL,
            Self::Copy(_) => node_type::MEMCPY,
            Self::Fill(_) => node_type::MEMSET,
            Self::Host(_) => node_type::HOST,
            Self::Child(_) => node_type::GRAPH,
            Self::Nothing => node_type::EMPTY,
        }
    }

    /// # Safety
    /// The function must be fit to be called with the data.
    pub unsafe fn host(HostNode { function, data }: HostNode) -> Status<Self> {
        let function = function.ok_or(Error::INVALID_VALUE)?;
        // SAFETY: the caller answers for it.
        Ok(Self::Host(Arc::new(move || unsafe { function(data) })))
    }

    /// The same kernel step with other parameters.
    ///
    /// # Safety
    /// As for [`read_launch`].
    unsafe fn relaunch(&mut self, params: KernelNode<'_>) -> Status {
        let Self::Kernel(launch) = self else {
            return Err(Error::INVALID_VALUE);
        };
        // SAFETY: the caller answers for the arguments.
        *launch = unsafe { read_launch(params, launch.accepted.grouping) }?;
        Ok(())
    }
}

/// # Safety
/// The node's arguments must have been given for its kernel.
unsafe fn read_launch(params: KernelNode<'_>, grouping: Grouping) -> Status<QueuedLaunch> {
    let node = params.launch;
    // SAFETY: the caller answers for the arguments.
    unsafe { QueuedLaunch::read(params.callee(), node.dimensions, grouping, node.arguments) }
}

struct Node {
    step: Step,
    after: Vec<NodeHandle>,
    /// The addresses of a kernel's arguments, as they were last handed out.
    pointers: Vec<usize>,
}

/// Starts a graph's steps. The card may refuse a launch that it took when its node was made.
fn replay(steps: &[(NodeHandle, Step)]) -> Status {
    steps.iter().try_for_each(|(_, step)| match step {
        Step::Kernel(launch) => Step::Kernel(launch.accepted_again()?).start(),
        step => step.start(),
    })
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
            function: launch.kernel.as_function,
            dimensions: Dimensions::new(
                launch.shape.grid,
                launch.shape.block,
                launch.shape.shared_bytes,
            ),
            arguments: Arguments::new(InArray::new(pointers), Extra::NULL),
        })
    }
}

/// Each step of a graph and of its children, in order, with its node.
type Steps = Vec<(NodeHandle, Step)>;

struct Executable {
    /// A launch takes these as they are, so a change need not wait for it.
    steps: Mutex<Arc<Steps>>,
    /// Keeps the steps of two launches from mixing in the queue.
    turn: Mutex<()>,
}

static GRAPHS: Table<GraphHandle, Mutex<Vec<NodeHandle>>> = Table::new();
static NODES: Table<NodeHandle, Mutex<Node>> = Table::new();
static EXECUTABLES: Table<GraphExecHandle, Executable> = Table::new();

fn nodes_of(graph: GraphHandle) -> Status<Vec<NodeHandle>> {
    Ok(lock(&*GRAPHS.get(graph)?).clone())
}

fn with_node<T>(node: NodeHandle, work: impl FnOnce(&mut Node) -> Status<T>) -> Status<T> {
    work(&mut lock(&*NODES.get(node)?))
}

pub fn add(graph: GraphHandle, after: &[NodeHandle], step: Step) -> Status<NodeHandle> {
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
///
/// # Safety
/// `count` must be the length of `after`.
pub unsafe fn add_node(
    result: Out<'_, NodeHandle>,
    graph: GraphHandle,
    after: InArray<'_, NodeHandle>,
    count: usize,
    step: Step,
) -> Status {
    // SAFETY: the count is the array's.
    result.set(add(graph, unsafe { after.items(count) }?, step)?)
}

/// The nodes in an order in which they can run.
fn sorted(graph: GraphHandle) -> Status<Vec<NodeHandle>> {
    let nodes = nodes_of(graph)?;
    let position = |node: &NodeHandle| nodes.binary_search(node).or(Err(Error::INVALID_VALUE));
    let dependencies = nodes
        .iter()
        .map(|&node| with_node(node, |node| node.after.iter().map(position).collect()));
    let order = order::topological(&dependencies.collect::<Status<Vec<_>>>()?);
    let order = order.ok_or(Error::INVALID_VALUE)?;
    Ok(order.into_iter().map(|index| nodes[index]).collect())
}

fn flatten(graph: GraphHandle) -> Status<Steps> {
    let mut steps = Vec::new();
    for node in sorted(graph)? {
        match with_node(node, |node| Ok(node.step.clone()))? {
            Step::Child(child) => steps.extend(flatten(child)?),
            step => steps.push((node, step)),
        }
    }
    Ok(steps)
}

fn clone(original: GraphHandle) -> Status<GraphHandle> {
    let (copy, mut copies) = (fetch(cuGraphCreate)?, BTreeMap::new());
    for node in sorted(original)? {
        let (step, after) = with_node(node, |node| Ok((node.step.clone(), node.after.clone())))?;
        let step = if let Step::Child(child) = step {
            Step::Child(clone(child)?)
        } else {
            step
        };
        let after: Vec<NodeHandle> = after.iter().map(|earlier| copies[earlier]).collect();
        copies.insert(node, add(copy, &after, step)?);
    }
    Ok(copy)
}

/// Gives a list, or only its length.
///
/// # Safety
/// Unless `items` is null, `count` must hold how many it has room for.
unsafe fn give_list(
    list: &[NodeHandle],
    items: OutArray<'_, NodeHandle>,
    count: Out<'_, usize>,
) -> Status {
    if items.is_null() {
        return count.set(list.len());
    }
    // SAFETY: the count is set, and there is room for that many.
    unsafe {
        let list = &list[..list.len().min(count.get()?)];
        items.set_all(list).and_then(|()| count.set(list.len()))
    }
}

export! { "driver", enter;
    fn cuGraphCreate(graph: Out<GraphHandle>, ..) {
        graph.set(GRAPHS.add(Mutex::default()))
    }

    fn cuGraphClone(copy: Out<GraphHandle>, original: GraphHandle) {
        copy.set(clone(original)?)
    }

    fn cuGraphDestroy(graph: GraphHandle) {
        let nodes = nodes_of(graph)?;
        GRAPHS.remove(graph)?;
        nodes.into_iter().try_for_each(|node| {
            let step = lock(&*NODES.remove(node)?).step.clone();
            if let Step::Child(child) = step { cuGraphDestroy(child) } else { Ok(()) }
        })
    }

    unsafe fn cuGraphAddKernelNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<OldKernelNode>,
    ) {
        let params = KernelNode::from(params.get()?);
        // SAFETY: the two functions have the same contract.
        unsafe { cuGraphAddKernelNode_v2(node, graph, after, count, (&params).into()) }
    }

    unsafe fn cuGraphAddKernelNode_v2(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<KernelNode>,
    ) {
        let params = params.get()?;
        let refused = |&error: &Error| note_refusal(params.callee(), error, Refuser::Graph);
        // SAFETY: the program gives the kernel's arguments, and the array's length.
        unsafe {
            let launch = read_launch(params, Grouping::default()).inspect_err(refused)?;
            add_node(node, graph, after, count, Step::Kernel(launch))
        }
    }

    unsafe fn cuGraphAddEmptyNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
    ) {
        // SAFETY: the count is the array's.
        unsafe { add_node(node, graph, after, count, Step::Nothing) }
    }

    unsafe fn cuGraphAddChildGraphNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        child: GraphHandle,
    ) {
        // SAFETY: the count is the array's.
        unsafe { add_node(node, graph, after, count, Step::Child(clone(child)?)) }
    }

    unsafe fn cuGraphAddHostNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<HostNode>,
    ) {
        // SAFETY: the count is the array's, and the program gave the function to be called.
        unsafe { add_node(node, graph, after, count, Step::host(params.get()?)?) }
    }

    unsafe fn cuGraphAddMemsetNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<FillNode>, ..
    ) {
        let FillNode { address, pitch, value, size, width, height } = params.get()?;
        let fill = Fill::new(address, pitch, value, size as usize, width, height)?;
        // SAFETY: the count is the array's.
        unsafe { add_node(node, graph, after, count, Step::Fill(fill)) }
    }

    unsafe fn cuGraphGetNodes(graph: GraphHandle, nodes: OutArray<NodeHandle>, count: Out<usize>) {
        // SAFETY: the program says in `count` how much room it gives.
        unsafe { give_list(&nodes_of(graph)?, nodes, count) }
    }

    fn cuGraphNodeGetType(node: NodeHandle, kind: Out<c_int>) {
        with_node(node, |node| kind.set(node.step.kind()))
    }

    unsafe fn cuGraphNodeGetDependencies(
        node: NodeHandle, nodes: OutArray<NodeHandle>, count: Out<usize>,
    ) {
        // SAFETY: the program says in `count` how much room it gives.
        with_node(node, |node| unsafe { give_list(&node.after, nodes, count) })
    }

    fn cuGraphChildGraphNodeGetGraph(node: NodeHandle, graph: Out<GraphHandle>) {
        with_node(node, |node| {
            if let Step::Child(child) = node.step {
                graph.set(child)
            } else {
                Err(Error::INVALID_VALUE)
            }
        })
    }

    fn cuGraphKernelNodeGetParams(node: NodeHandle, params: Out<OldKernelNode<'static>>) {
        params.set(with_node(node, Node::params)?)
    }

    fn cuGraphKernelNodeGetParams_v2(node: NodeHandle, params: Out<KernelNode<'static>>) {
        params.set(with_node(node, Node::params)?.into())
    }

    unsafe fn cuGraphKernelNodeSetParams(node: NodeHandle, params: In<OldKernelNode>) {
        // SAFETY: the program gives the kernel's arguments.
        with_node(node, |node| unsafe { node.step.relaunch(params.get()?.into()) })
    }

    unsafe fn cuGraphKernelNodeSetParams_v2(node: NodeHandle, params: In<KernelNode>) {
        // SAFETY: the program gives the kernel's arguments.
        with_node(node, |node| unsafe { node.step.relaunch(params.get()?) })
    }

    fn cuGraphKernelNodeGetAttribute(node: NodeHandle, id: c_int, value: Out<AttributeValue>) {
        let Step::Kernel(launch) = with_node(node, |node| Ok(node.step.clone()))?
        else {
            return Err(Error::INVALID_VALUE);
        };
        let (grouping, mut result) = (launch.accepted.grouping, AttributeValue::default());
        match id {
            launch_attribute::COOPERATIVE => result.words[0] = grouping.is_cooperative.into(),
            launch_attribute::CLUSTER_DIMENSION => {
                result.words[..3].copy_from_slice(&grouping.cluster.unwrap_or_default());
            }
            _ => {}
        }
        value.set(result)
    }

    fn cuGraphInstantiate
    | cuGraphInstantiate_v2
    | cuGraphInstantiateWithFlags
    | cuGraphInstantiateWithParams(executable: Out<GraphExecHandle>, graph: GraphHandle, ..) {
        ready()?;
        let (steps, turn) = (Mutex::new(flatten(graph)?.into()), Mutex::default());
        executable.set(EXECUTABLES.add(Executable { steps, turn }))
    }

    unsafe fn cuGraphExecKernelNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<OldKernelNode>,
    ) {
        let params = KernelNode::from(params.get()?);
        // SAFETY: the two functions have the same contract.
        unsafe { cuGraphExecKernelNodeSetParams_v2(executable, node, (&params).into()) }
    }

    unsafe fn cuGraphExecKernelNodeSetParams_v2(
        executable: GraphExecHandle, node: NodeHandle, params: In<KernelNode>,
    ) {
        let executable = EXECUTABLES.get(executable)?;
        let mut steps = lock(&executable.steps);
        let found = Arc::make_mut(&mut steps).iter_mut().find(|(own, _)| *own == node);
        // SAFETY: the program gives the kernel's arguments.
        unsafe { found.ok_or(Error::INVALID_VALUE)?.1.relaunch(params.get()?) }
    }

    fn cuGraphExecUpdate_v2(
        executable: GraphExecHandle, graph: GraphHandle, info: Out<UpdateResult>,
    ) {
        let (executable, new) = (EXECUTABLES.get(executable)?, flatten(graph)?);
        let mut old = lock(&executable.steps);
        let kind = |(_, step): &(NodeHandle, Step)| step.kind();
        let is_alike = old.iter().map(kind).eq(new.iter().map(kind));
        let result = match is_alike {
            true => graph_update::SUCCESS,
            false => graph_update::ERROR_TOPOLOGY_CHANGED,
        };
        info.offer(UpdateResult { result, ..UpdateResult::default() });
        Error::GRAPH_EXEC_UPDATE_FAILURE.unless(is_alike)?;
        Arc::make_mut(&mut old).iter_mut().zip(new).for_each(|(old, new)| old.1 = new.1);
        Ok(())
    }

    fn cuGraphUpload(executable: GraphExecHandle, ..) {
        EXECUTABLES.get(executable).map(drop)
    }

    fn cuGraphLaunch(executable: GraphExecHandle, stream: StreamHandle) {
        let launch = || {
            ready().and_then(|()| stream::refuse_capture(stream, "cuGraphLaunch"))?;
            let executable = EXECUTABLES.get(executable)?;
            let steps = lock(&executable.steps).clone();
            embedder().launching(&mut || {
                let _turn = lock(&executable.turn);
                replay(&steps)
            })
        };
        launch().inspect_err(|&error| embedder().refused(None, error, Refuser::Graph))
    }

    fn cuGraphExecDestroy(executable: GraphExecHandle) {
        EXECUTABLES.remove(executable).map(drop)
    }
}
