//! Graphs. Only the parameters of kernels and copies differ from the driver's.

use grace_cuda::abi::*;
use grace_cuda::constants::node_type;
use grace_cuda::{Error, Status, export, fetch};

use super::memory::within;
use super::volume::{memory_types, runtime_volumes, volumes};
use super::{DRIVER, enter, register};
use crate::driver::context::current;
use crate::driver::copy::{flat, in_memory};
use crate::driver::launch::callee;

/// A kernel node's parameters, with the driver's handle in the place of its host stub.
fn kernel_node(params: OldKernelNode<'_>) -> Status<KernelNode<'_>> {
    let mut node = KernelNode::from(params);
    let stub = std::mem::take(&mut node.launch.function);
    node.kernel = register::kernel(HostAddress(stub.0))?;
    Ok(node)
}

/// A node's parameters in the driver's terms.
///
/// # Safety
/// They must be those of their kind.
unsafe fn for_driver(mut any: AnyNode) -> Status<AnyNode> {
    // SAFETY: each arm reads the parameters of its own kind. The runtime's union is zero past a
    // conditional node's, where the driver has its context.
    unsafe {
        match any.kind {
            node_type::KERNEL => any.set_params(kernel_node(any.params())?),
            node_type::MEMCPY => {
                let copy = volumes(any.params::<RuntimeCopyNode>().copy)?;
                any.set_params(CopyNode::from(copy));
            }
            node_type::CONDITIONAL => {
                let context = current()?;
                any.set_params(ConditionalNode { context, ..any.params() });
            }
            _ => {}
        }
    }
    Ok(any)
}

fn linear(to: u64, from: u64, bytes: usize, kind: c_int) -> Status<Volumes> {
    let (source, destination) = memory_types(kind)?;
    let (to, from) = (in_memory(destination, to, bytes), in_memory(source, from, bytes));
    Ok(flat(to, from, bytes, 1))
}

renamed! {
    cudaGraphCreate = cuGraphCreate;
    cudaGraphClone = cuGraphClone;
    cudaGraphDestroy = cuGraphDestroy;
    cudaGraphDestroyNode = cuGraphDestroyNode;
    cudaGraphNodeFindInClone = cuGraphNodeFindInClone;
    cudaGraphGetNodes = cuGraphGetNodes;
    cudaGraphGetRootNodes = cuGraphGetRootNodes;
    cudaGraphNodeGetType = cuGraphNodeGetType;
    cudaGraphDebugDotPrint = cuGraphDebugDotPrint;

    cudaGraphAddDependencies | cudaGraphAddDependencies_v2 = cuGraphAddDependencies_v2;
    cudaGraphRemoveDependencies | cudaGraphRemoveDependencies_v2 = cuGraphRemoveDependencies_v2;
    cudaGraphGetEdges | cudaGraphGetEdges_v2 = cuGraphGetEdges_v2;
    cudaGraphNodeGetDependencies | cudaGraphNodeGetDependencies_v2 = cuGraphNodeGetDependencies_v2;
    cudaGraphNodeGetDependentNodes | cudaGraphNodeGetDependentNodes_v2 = cuGraphNodeGetDependentNodes_v2;

    cudaGraphAddEmptyNode = cuGraphAddEmptyNode;
    cudaGraphKernelNodeGetAttribute = cuGraphKernelNodeGetAttribute;
    cudaGraphKernelNodeSetAttribute = cuGraphKernelNodeSetAttribute;
    cudaGraphKernelNodeCopyAttributes = cuGraphKernelNodeCopyAttributes;
    cudaGraphMemsetNodeGetParams = cuGraphMemsetNodeGetParams;
    cudaGraphMemsetNodeSetParams = cuGraphMemsetNodeSetParams;
    cudaGraphAddHostNode = cuGraphAddHostNode;
    cudaGraphHostNodeGetParams = cuGraphHostNodeGetParams;
    cudaGraphHostNodeSetParams = cuGraphHostNodeSetParams;
    cudaGraphExecHostNodeSetParams = cuGraphExecHostNodeSetParams;
    cudaGraphAddChildGraphNode = cuGraphAddChildGraphNode;
    cudaGraphChildGraphNodeGetGraph = cuGraphChildGraphNodeGetGraph;
    cudaGraphExecChildGraphNodeSetParams = cuGraphExecChildGraphNodeSetParams;
    cudaGraphAddEventRecordNode = cuGraphAddEventRecordNode;
    cudaGraphEventRecordNodeGetEvent = cuGraphEventRecordNodeGetEvent;
    cudaGraphEventRecordNodeSetEvent = cuGraphEventRecordNodeSetEvent;
    cudaGraphExecEventRecordNodeSetEvent = cuGraphExecEventRecordNodeSetEvent;
    cudaGraphAddEventWaitNode = cuGraphAddEventWaitNode;
    cudaGraphEventWaitNodeGetEvent = cuGraphEventWaitNodeGetEvent;
    cudaGraphEventWaitNodeSetEvent = cuGraphEventWaitNodeSetEvent;
    cudaGraphExecEventWaitNodeSetEvent = cuGraphExecEventWaitNodeSetEvent;
    cudaGraphAddMemAllocNode = cuGraphAddMemAllocNode;
    cudaGraphMemAllocNodeGetParams = cuGraphMemAllocNodeGetParams;
    cudaGraphAddMemFreeNode = cuGraphAddMemFreeNode;
    cudaDeviceGraphMemTrim = cuDeviceGraphMemTrim;
    cudaDeviceGetGraphMemAttribute = cuDeviceGetGraphMemAttribute;
    cudaDeviceSetGraphMemAttribute = cuDeviceSetGraphMemAttribute;

    cudaGraphInstantiate | cudaGraphInstantiateWithFlags = cuGraphInstantiateWithFlags;
    cudaGraphInstantiateWithParams = cuGraphInstantiateWithParams;
    cudaGraphExecGetFlags = cuGraphExecGetFlags;
    cudaGraphUpload = cuGraphUpload;
    cudaGraphExecUpdate = cuGraphExecUpdate_v2;
    cudaGraphNodeSetEnabled = cuGraphNodeSetEnabled;
    cudaGraphNodeGetEnabled = cuGraphNodeGetEnabled;
    cudaGraphExecDestroy = cuGraphExecDestroy;

    cudaUserObjectCreate = cuUserObjectCreate;
    cudaUserObjectRetain = cuUserObjectRetain;
    cudaUserObjectRelease = cuUserObjectRelease;
    cudaGraphRetainUserObject = cuGraphRetainUserObject;
    cudaGraphReleaseUserObject = cuGraphReleaseUserObject;
}

/// Defines the functions that add a copy node, change it, and change it in an executable.
macro_rules! copies {
    ($($add:ident, $set:ident, $update:ident($($argument:ident: $ty:ty),*) => $copy:expr;)*) => {
        export! { unlisted "runtime", enter; $(
            unsafe fn $add(
                node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>,
                count: usize, $($argument: $ty),*
            ) {
                let (copy, context) = ($copy?, current()?);
                // SAFETY: the program answers for its own memory, and the count is the array's.
                unsafe {
                    DRIVER.cuGraphAddMemcpyNode(node, graph, after, count, (&copy).into(), context)
                }
            }

            unsafe fn $set(node: NodeHandle, $($argument: $ty),*) {
                // SAFETY: the program answers for its own memory.
                unsafe { DRIVER.cuGraphMemcpyNodeSetParams(node, (&$copy?).into()) }
            }

            unsafe fn $update(executable: GraphExecHandle, node: NodeHandle, $($argument: $ty),*) {
                let (copy, context) = ($copy?, current()?);
                // SAFETY: the program answers for its own memory.
                unsafe {
                    DRIVER.cuGraphExecMemcpyNodeSetParams(executable, node, (&copy).into(), context)
                }
            }
        )* }
    };
}

copies! {
    cudaGraphAddMemcpyNode, cudaGraphMemcpyNodeSetParams, cudaGraphExecMemcpyNodeSetParams
    (copy: In<RuntimeVolumes>) => copy.get().and_then(volumes);

    cudaGraphAddMemcpyNode1D, cudaGraphMemcpyNodeSetParams1D, cudaGraphExecMemcpyNodeSetParams1D
    (to: u64, from: u64, bytes: usize, kind: c_int) => linear(to, from, bytes, kind);

    cudaGraphAddMemcpyNodeToSymbol, cudaGraphMemcpyNodeSetParamsToSymbol,
    cudaGraphExecMemcpyNodeSetParamsToSymbol
    (symbol: HostAddress, from: u64, bytes: usize, offset: usize, kind: c_int)
        => linear(within(symbol, offset, bytes)?, from, bytes, kind);

    cudaGraphAddMemcpyNodeFromSymbol, cudaGraphMemcpyNodeSetParamsFromSymbol,
    cudaGraphExecMemcpyNodeSetParamsFromSymbol
    (to: u64, symbol: HostAddress, bytes: usize, offset: usize, kind: c_int)
        => linear(to, within(symbol, offset, bytes)?, bytes, kind);
}

export! { unlisted "runtime", enter;
    fn cudaGraphMemcpyNodeGetParams(node: NodeHandle, params: Out<RuntimeVolumes>) {
        // SAFETY: the stand-in checks the handle.
        let copy = fetch(|copy| unsafe { DRIVER.cuGraphMemcpyNodeGetParams(node, copy) })?;
        params.set(runtime_volumes(copy)?)
    }

    unsafe fn cudaGraphAddMemsetNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<FillNode>,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphAddMemsetNode(node, graph, after, count, params, current()?) }
    }

    unsafe fn cudaGraphExecMemsetNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<FillNode>,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphExecMemsetNodeSetParams(executable, node, params, current()?) }
    }

    unsafe fn cudaGraphMemFreeNodeGetParams(node: NodeHandle, result: OutArray<u8>) {
        // SAFETY: the stand-in checks the handle, and there is room for a pointer.
        unsafe {
            let address = fetch(|address| DRIVER.cuGraphMemFreeNodeGetParams(node, address))?;
            result.set_all(&address.0.to_le_bytes())
        }
    }

    unsafe fn cudaGraphAddKernelNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<OldKernelNode>,
    ) {
        let params = kernel_node(params.get()?)?;
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphAddKernelNode_v2(node, graph, after, count, (&params).into()) }
    }

    fn cudaGraphKernelNodeGetParams(node: NodeHandle, result: Out<OldKernelNode<'static>>) {
        // SAFETY: the stand-in checks the handle.
        let params = fetch(|params| unsafe { DRIVER.cuGraphKernelNodeGetParams(node, params) })?;
        let stub = register::stub(callee(params.function)?.as_kernel);
        result.set(OldKernelNode { function: FunctionHandle(stub.0), ..params })
    }

    unsafe fn cudaGraphKernelNodeSetParams(node: NodeHandle, params: In<OldKernelNode>) {
        let params = kernel_node(params.get()?)?;
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphKernelNodeSetParams_v2(node, (&params).into()) }
    }

    unsafe fn cudaGraphExecKernelNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<OldKernelNode>,
    ) {
        let params = kernel_node(params.get()?)?;
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphExecKernelNodeSetParams_v2(executable, node, (&params).into()) }
    }

    unsafe fn cudaGraphAddNode | cudaGraphAddNode_v2(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>,
        data: InArray<EdgeData>, count: usize, params: Out<AnyNode>,
    ) {
        // SAFETY: the two functions have the same contract, and the parameters are an input too.
        unsafe {
            let mut any = for_driver(params.get()?)?;
            DRIVER.cuGraphAddNode_v2(node, graph, after, data, count, (&mut any).into())?;
            match any.kind {
                node_type::MEM_ALLOC => params.set(any),
                node_type::CONDITIONAL => {
                    let context = ContextHandle::NULL;
                    params.set(AnyNode::new(any.kind, ConditionalNode { context, ..any.params() }))
                }
                _ => Ok(()),
            }
        }
    }

    unsafe fn cudaGraphNodeSetParams(node: NodeHandle, params: In<AnyNode>) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphNodeSetParams(node, (&for_driver(params.get()?)?).into()) }
    }

    unsafe fn cudaGraphExecNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<AnyNode>,
    ) {
        // SAFETY: the two functions have the same contract.
        unsafe {
            DRIVER.cuGraphExecNodeSetParams(executable, node, (&for_driver(params.get()?)?).into())
        }
    }

    fn cudaGraphConditionalHandleCreate(
        condition: Out<ConditionHandle>, graph: GraphHandle, value: c_uint, flags: c_uint,
    ) {
        Error::INVALID_VALUE.unless(!condition.is_null())?;
        // SAFETY: the stand-in checks the handle.
        unsafe { DRIVER.cuGraphConditionalHandleCreate(condition, graph, current()?, value, flags) }
    }
}
