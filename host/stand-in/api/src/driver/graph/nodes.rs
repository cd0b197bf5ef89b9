//! Adds nodes of each kind, and reads and changes their parameters.
//!
//! Every such function puts its parameters in an [`AnyNode`], which [`read`] makes a step of.

use grace_cuda::abi::*;
use grace_cuda::constants::node_type::*;
use grace_cuda::constants::{allocation_type, child_ownership, launch_attribute, location_type};
use grace_cuda::threads::lock;
use grace_cuda::{Error, Grouping, Status, export};

use super::{Conditional, Edge, GraphMemory, Node, STORE, Step};
use super::{add, check_nodes, collect, executable, read_edges, with_node};
use crate::driver::copy::{Fill, Transfer};
use crate::driver::event::EVENTS;
use crate::driver::kernel::QueuedLaunch;
use crate::driver::launch::note_refusal;
use crate::driver::lookup::uncovered;
use crate::driver::pool::{device_access, is_device};
use crate::driver::values;
use crate::embedder::{Refuser, enter};

/// The step that these parameters stand for, if it is of a kind that a node can be changed to. A
/// kernel keeps the cluster of `old`, and stays cooperative. A child graph is not cloned.
///
/// # Safety
/// The parameters must be those of their kind, as a program gives them.
unsafe fn read(any: &AnyNode, old: Option<&Step>) -> Status<Step> {
    // SAFETY: each arm reads the parameters of its own kind, and the program answers for what they
    // point to.
    unsafe {
        Ok(match any.kind {
            KERNEL => {
                let (params, grouping) = match old {
                    Some(Step::Kernel(old)) => (any.params(), old.accepted.grouping),
                    _ => (any.params::<KernelNode<'_>>(), Grouping::default()),
                };
                let (callee, node) = (params.callee(), params.launch);
                let launch = QueuedLaunch::read(callee, node.dimensions, grouping, node.arguments);
                Step::Kernel(launch.inspect_err(|&e| note_refusal(callee, e, Refuser::Graph))?)
            }
            MEMCPY => Transfer::new(any.params::<CopyNode>().copy)?.step()?,
            MEMSET => {
                let FillNode { address, pitch, value, size, width, height } = any.params();
                Step::Fill(Fill::new(address, pitch, value, size as usize, width, height)?)
            }
            HOST => Step::host(any.params())?,
            GRAPH => Step::Child(any.params()),
            EMPTY => Step::Nothing,
            EVENT_RECORD => Step::Record(any.params(), EVENTS.get(any.params())?),
            WAIT_EVENT => Step::Await(any.params(), EVENTS.get(any.params())?),
            BATCH_MEM_OP => {
                let ValuesNode { count, operations, .. } = any.params();
                values::step(operations.items(count as usize)?)?
            }
            MEM_ALLOC | MEM_FREE | CONDITIONAL => return Err(Error::INVALID_VALUE),
            kind => {
                uncovered(&format!("a function of graphs with a node of type {kind}"))?;
                Step::Nothing
            }
        })
    }
}

/// Gives a node its own copy of a child graph, unless the program hands the graph over.
fn own_child(ChildNode { graph, ownership }: ChildNode) -> Status<Step> {
    let mut store = lock(&STORE);
    Ok(Step::Child(match ownership {
        child_ownership::CLONE => store.clone_graph(graph)?,
        child_ownership::MOVE if !store.graph(graph)?.is_nested => graph,
        _ => return Err(Error::INVALID_VALUE),
    }))
}

/// Adds a node, and writes to its parameters what the program gets back in them.
///
/// # Safety
/// As for [`read`].
unsafe fn add_any(graph: GraphHandle, after: &[Edge], any: &mut AnyNode) -> Status<NodeHandle> {
    check_nodes(graph, after)?;
    // SAFETY: each arm reads the parameters of its own kind. CUDA says that the list of bodies
    // lasts as long as the node, and it does.
    let step = unsafe {
        match any.kind {
            GRAPH => own_child(any.params())?,
            MEM_FREE => Step::Free(GraphMemory::at(any.params())?),
            MEM_ALLOC => {
                let params: AllocationNode<'_> = any.params();
                device_access(params.grants.items(params.grant_count)?)?;
                Error::INVALID_VALUE.unless(is_device(params.pool.location)?)?;
                let memory = GraphMemory::new(params.bytes)?;
                let address = memory.address;
                any.set_params(AllocationNode { address, ..params });
                Step::Allocate(memory)
            }
            CONDITIONAL => {
                let params = any.params();
                let conditional = Conditional::new(graph, &params)?;
                let bodies = InArray::new(&conditional.bodies);
                any.set_params(ConditionalNode { bodies, ..params });
                Step::Conditional(conditional)
            }
            _ => read(any, None)?,
        }
    };
    add(graph, after, step)
}

/// Adds a node, as each `cuGraphAdd` function does.
///
/// # Safety
/// `count` must be the length of `after`, and the parameters must be as [`read`] needs them.
unsafe fn add_node(
    result: Out<'_, NodeHandle>,
    graph: GraphHandle,
    after: InArray<'_, NodeHandle>,
    count: usize,
    mut any: AnyNode,
) -> Status {
    // SAFETY: the caller answers for both.
    unsafe { cuGraphAddNode(result, graph, after, count, (&mut any).into()) }
}

fn step_of(node: NodeHandle) -> Status<Step> {
    with_node(node, |node| Ok(node.step.clone()))
}

impl Node {
    fn launch(&mut self) -> Status<&mut QueuedLaunch> {
        match &mut self.step {
            Step::Kernel(launch) => Ok(launch),
            _ => Err(Error::INVALID_VALUE),
        }
    }

    fn kernel_params(&mut self) -> Status<OldKernelNode<'static>> {
        let launch = self.launch()?.clone();
        let addresses = launch.arguments.iter().map(|bytes| bytes.as_ptr() as usize);
        self.pointers.clear();
        self.pointers.extend(addresses);
        // SAFETY: these are pointers to the arguments. CUDA says that they last until the node is
        // changed or destroyed, and they do.
        let pointers = unsafe {
            std::slice::from_raw_parts(self.pointers.as_ptr().cast(), self.pointers.len())
        };
        let shape = launch.shape;
        Ok(OldKernelNode {
            function: launch.kernel.as_function,
            dimensions: Dimensions::new(shape.grid, shape.block, shape.shared_bytes),
            arguments: Arguments::new(InArray::new(pointers), Extra::NULL),
        })
    }
}

/// Defines the functions that add a node of one kind, change it, and change it in an executable.
macro_rules! kinds {
    ($($kind:ident($given:ident: $ty:ty) => $params:expr; $add:ident, $set:ident, $update:ident;)*) => {
        export! { "driver", enter; $(
            unsafe fn $add(
                node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>,
                count: usize, $given: $ty, ..
            ) {
                // SAFETY: the count is the array's, and the parameters are of this kind.
                unsafe { add_node(node, graph, after, count, AnyNode::new($kind, $params)) }
            }

            unsafe fn $set(node: NodeHandle, $given: $ty) {
                // SAFETY: the parameters are of this kind.
                unsafe { cuGraphNodeSetParams(node, (&AnyNode::new($kind, $params)).into()) }
            }

            unsafe fn $update(executable: GraphExecHandle, node: NodeHandle, $given: $ty, ..) {
                let any = AnyNode::new($kind, $params);
                // SAFETY: the parameters are of this kind.
                unsafe { cuGraphExecNodeSetParams(executable, node, (&any).into()) }
            }
        )* }
    };
}

kinds! {
    KERNEL(params: In<OldKernelNode>) => KernelNode::from(params.get()?);
    cuGraphAddKernelNode, cuGraphKernelNodeSetParams, cuGraphExecKernelNodeSetParams;
    KERNEL(params: In<KernelNode>) => params.get()?;
    cuGraphAddKernelNode_v2, cuGraphKernelNodeSetParams_v2, cuGraphExecKernelNodeSetParams_v2;
    MEMCPY(params: In<Volumes>) => CopyNode::from(params.get()?);
    cuGraphAddMemcpyNode, cuGraphMemcpyNodeSetParams, cuGraphExecMemcpyNodeSetParams;
    MEMSET(params: In<FillNode>) => params.get()?;
    cuGraphAddMemsetNode, cuGraphMemsetNodeSetParams, cuGraphExecMemsetNodeSetParams;
    HOST(params: In<HostNode>) => params.get()?;
    cuGraphAddHostNode, cuGraphHostNodeSetParams, cuGraphExecHostNodeSetParams;
    EVENT_RECORD(event: EventHandle) => event;
    cuGraphAddEventRecordNode, cuGraphEventRecordNodeSetEvent, cuGraphExecEventRecordNodeSetEvent;
    WAIT_EVENT(event: EventHandle) => event;
    cuGraphAddEventWaitNode, cuGraphEventWaitNodeSetEvent, cuGraphExecEventWaitNodeSetEvent;
    BATCH_MEM_OP(params: In<ValuesNode>) => params.get()?;
    cuGraphAddBatchMemOpNode, cuGraphBatchMemOpNodeSetParams, cuGraphExecBatchMemOpNodeSetParams;
}

/// Defines the functions that give a node's parameters, if its step matches the pattern.
macro_rules! getters {
    ($($name:ident: $ty:ty, $step:pat => $params:expr;)*) => {
        export! { "driver", enter; $(
            fn $name(node: NodeHandle, result: Out<$ty>) {
                match step_of(node)? {
                    $step => result.set($params),
                    _ => Err(Error::INVALID_VALUE),
                }
            }
        )* }
    };
}

getters! {
    cuGraphMemcpyNodeGetParams: Volumes, Step::Copy(copy) => copy.volumes;
    cuGraphMemsetNodeGetParams: FillNode, Step::Fill(fill) => fill.params();
    cuGraphHostNodeGetParams: HostNode, Step::Call(call) => call.params();
    cuGraphChildGraphNodeGetGraph: GraphHandle, Step::Child(child) => child;
    cuGraphEventRecordNodeGetEvent: EventHandle, Step::Record(event, _) => event;
    cuGraphEventWaitNodeGetEvent: EventHandle, Step::Await(event, _) => event;
    cuGraphMemFreeNodeGetParams: DeviceAddress, Step::Free(memory) => memory.address;
    cuGraphMemAllocNodeGetParams: AllocationNode<'static>, Step::Allocate(memory) => AllocationNode {
        pool: PoolProperties {
            kind: allocation_type::PINNED,
            location: Location { kind: location_type::DEVICE, id: 0 },
            ..PoolProperties::default()
        },
        bytes: memory.bytes,
        address: memory.address,
        ..AllocationNode::default()
    };
    cuGraphBatchMemOpNodeGetParams: ValuesNode<'static>, Step::Values(all) => ValuesNode {
        count: all.len() as c_uint,
        // SAFETY: CUDA says that they last until the node is changed or destroyed, and they do.
        operations: InArray::new(unsafe { &*std::ptr::from_ref(&*all) }),
        ..ValuesNode::default()
    };
}

export! { "driver", enter;
    unsafe fn cuGraphAddNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: Out<AnyNode>,
    ) {
        // SAFETY: the two functions have the same contract, and the data may be null.
        unsafe { cuGraphAddNode_v2(node, graph, after, InArray::NULL, count, params) }
    }

    unsafe fn cuGraphAddNode_v2(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>,
        data: InArray<EdgeData>, count: usize, params: Out<AnyNode>,
    ) {
        Error::INVALID_VALUE.unless(!node.is_null())?;
        // SAFETY: the count is that of both arrays, and the parameters are an input too.
        unsafe {
            let (after, mut any) = (read_edges(after, data, count)?, params.get()?);
            node.set(add_any(graph, &after, &mut any)?).and(params.set(any))
        }
    }

    unsafe fn cuGraphNodeSetParams(node: NodeHandle, params: In<AnyNode>) {
        let (any, old) = (params.get()?, step_of(node)?);
        Error::INVALID_VALUE.unless(any.kind == old.kind())?;
        // SAFETY: the program gives the parameters of their kind.
        let new = match unsafe { read(&any, Some(&old)) }? {
            Step::Child(graph) => own_child(ChildNode { graph, ownership: child_ownership::CLONE })?,
            step => step,
        };
        let mut store = lock(&STORE);
        for &graph in new.graphs() {
            store.graph(graph)?.is_nested = true;
        }
        store.node(node)?.step = new;
        old.graphs().iter().for_each(|&graph| store.destroy(graph));
        drop(store);
        collect()
    }

    unsafe fn cuGraphExecNodeSetParams(handle: GraphExecHandle, node: NodeHandle, params: In<AnyNode>) {
        let old = executable::step_in(handle, node)?;
        // SAFETY: the program gives the parameters of their kind.
        executable::set_step(handle, node, unsafe { read(&params.get()?, Some(&old)) }?)
    }

    unsafe fn cuGraphAddEmptyNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
    ) {
        // SAFETY: the count is the array's.
        unsafe { add_node(node, graph, after, count, AnyNode::new(EMPTY, ())) }
    }

    unsafe fn cuGraphAddChildGraphNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        child: GraphHandle,
    ) {
        let params = ChildNode { graph: child, ownership: child_ownership::CLONE };
        // SAFETY: the count is the array's, and the parameters are of this kind.
        unsafe { add_node(node, graph, after, count, AnyNode::new(GRAPH, params)) }
    }

    fn cuGraphExecChildGraphNodeSetParams(
        handle: GraphExecHandle, node: NodeHandle, graph: GraphHandle,
    ) {
        executable::set_step(handle, node, Step::Child(graph))
    }

    unsafe fn cuGraphAddMemAllocNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: Out<AllocationNode>,
    ) {
        // SAFETY: the count is the array's, and the parameters are an input too, and of this kind.
        unsafe {
            let mut any = AnyNode::new(MEM_ALLOC, params.get()?);
            cuGraphAddNode(node, graph, after, count, (&mut any).into())?;
            params.set(any.params())
        }
    }

    unsafe fn cuGraphAddMemFreeNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        address: DeviceAddress,
    ) {
        // SAFETY: the count is the array's, and the parameters are of this kind.
        unsafe { add_node(node, graph, after, count, AnyNode::new(MEM_FREE, address)) }
    }

    fn cuGraphKernelNodeGetParams(node: NodeHandle, params: Out<OldKernelNode<'static>>) {
        params.set(with_node(node, Node::kernel_params)?)
    }

    fn cuGraphKernelNodeGetParams_v2(node: NodeHandle, params: Out<KernelNode<'static>>) {
        params.set(with_node(node, Node::kernel_params)?.into())
    }

    fn cuGraphKernelNodeGetAttribute(node: NodeHandle, id: c_int, value: Out<AttributeValue>) {
        with_node(node, |node| {
            let grouping = node.launch()?.accepted.grouping;
            let mut result = node.attributes.get(&id).copied().unwrap_or_default();
            match id {
                launch_attribute::COOPERATIVE => result.words[0] = grouping.is_cooperative.into(),
                launch_attribute::CLUSTER_DIMENSION => {
                    result.words[..3].copy_from_slice(&grouping.cluster.unwrap_or_default());
                }
                _ => {}
            }
            value.set(result)
        })
    }

    fn cuGraphKernelNodeSetAttribute(node: NodeHandle, id: c_int, value: In<AttributeValue>) {
        let value = value.get()?;
        with_node(node, |node| {
            let (launch, asked) = (node.launch()?, Grouping::of(&[LaunchAttribute { id, value }]));
            let mut grouping = launch.accepted.grouping;
            match id {
                launch_attribute::COOPERATIVE => grouping.is_cooperative = asked.is_cooperative,
                launch_attribute::CLUSTER_DIMENSION => grouping.cluster = asked.cluster,
                _ => {}
            }
            launch.accepted = launch.kernel.compiled.accept(&launch.shape, grouping)?;
            node.attributes.insert(id, value);
            Ok(())
        })
    }

    fn cuGraphKernelNodeCopyAttributes(to: NodeHandle, from: NodeHandle) {
        let (grouping, attributes) =
            with_node(from, |from| Ok((from.launch()?.accepted.grouping, from.attributes.clone())))?;
        with_node(to, |node| {
            let launch = node.launch()?;
            launch.accepted = launch.kernel.compiled.accept(&launch.shape, grouping)?;
            node.attributes = attributes;
            Ok(())
        })
    }
}
