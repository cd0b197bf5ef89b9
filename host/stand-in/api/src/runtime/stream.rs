//! Streams, events and graphs.

use grace_cuda::abi::*;
use grace_cuda::{Status, export};

use super::{DRIVER, enter, register};

/// A kernel node's parameters, with the driver's handle in the place of its host stub.
fn for_driver<'a>(params: In<'_, OldKernelNode<'a>>) -> Status<KernelNode<'a>> {
    let mut node = KernelNode::from(params.get()?);
    let stub = std::mem::take(&mut node.launch.function);
    node.kernel = register::kernel(HostAddress(stub.0))?;
    Ok(node)
}

renamed! {
    cudaStreamCreateWithFlags = cuStreamCreate;
    cudaStreamCreateWithPriority = cuStreamCreateWithPriority;
    cudaStreamDestroy = cuStreamDestroy_v2;
    cudaStreamGetFlags = cuStreamGetFlags;
    cudaStreamGetPriority = cuStreamGetPriority;
    cudaStreamGetDevice = cuStreamGetDevice;
    cudaStreamGetId = cuStreamGetId;
    cudaStreamSynchronize = cuStreamSynchronize;
    cudaStreamQuery = cuStreamQuery;
    cudaStreamWaitEvent = cuStreamWaitEvent;
    cudaStreamAddCallback = cuStreamAddCallback;
    cudaLaunchHostFunc = cuLaunchHostFunc;
    cudaStreamBeginCapture = cuStreamBeginCapture_v2;
    cudaStreamEndCapture = cuStreamEndCapture;
    cudaStreamIsCapturing = cuStreamIsCapturing;
    cudaThreadExchangeStreamCaptureMode = cuThreadExchangeStreamCaptureMode;
    cudaEventCreateWithFlags = cuEventCreate;
    cudaEventDestroy = cuEventDestroy_v2;
    cudaEventRecord = cuEventRecord;
    cudaEventRecordWithFlags = cuEventRecordWithFlags;
    cudaEventSynchronize = cuEventSynchronize;
    cudaEventQuery = cuEventQuery;
    cudaEventElapsedTime | cudaEventElapsedTime_v2 = cuEventElapsedTime;
    cudaGraphCreate = cuGraphCreate;
    cudaGraphClone = cuGraphClone;
    cudaGraphDestroy = cuGraphDestroy;
    cudaGraphGetNodes = cuGraphGetNodes;
    cudaGraphNodeGetType = cuGraphNodeGetType;
    cudaGraphAddEmptyNode = cuGraphAddEmptyNode;
    cudaGraphAddChildGraphNode = cuGraphAddChildGraphNode;
    cudaGraphAddHostNode = cuGraphAddHostNode;
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags = cuGraphInstantiateWithFlags;
    cudaGraphUpload = cuGraphUpload;
    cudaGraphExecUpdate = cuGraphExecUpdate_v2;
    cudaGraphExecDestroy = cuGraphExecDestroy;
}

export! { unlisted "runtime", enter;
    fn cudaStreamCreate(stream: Out<StreamHandle>) {
        // SAFETY: it takes no handle, count or address.
        unsafe { DRIVER.cuStreamCreate(stream, 0) }
    }

    fn cudaEventCreate(event: Out<EventHandle>) {
        // SAFETY: it takes no handle, count or address.
        unsafe { DRIVER.cuEventCreate(event, 0) }
    }

    unsafe fn cudaGraphAddMemsetNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<FillNode>,
    ) {
        let context = ContextHandle::NULL;
        // SAFETY: the two functions have the same contract, and the stand-in needs no context.
        unsafe { DRIVER.cuGraphAddMemsetNode(node, graph, after, count, params, context) }
    }

    unsafe fn cudaGraphAddKernelNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: In<OldKernelNode>,
    ) {
        let params = for_driver(params)?;
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphAddKernelNode_v2(node, graph, after, count, (&params).into()) }
    }

    unsafe fn cudaGraphKernelNodeSetParams(node: NodeHandle, params: In<OldKernelNode>) {
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphKernelNodeSetParams_v2(node, (&for_driver(params)?).into()) }
    }

    unsafe fn cudaGraphExecKernelNodeSetParams(
        executable: GraphExecHandle, node: NodeHandle, params: In<OldKernelNode>,
    ) {
        let params = for_driver(params)?;
        // SAFETY: the two functions have the same contract.
        unsafe { DRIVER.cuGraphExecKernelNodeSetParams_v2(executable, node, (&params).into()) }
    }
}
