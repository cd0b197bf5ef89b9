//! Streams, events and graphs. Their handles are the driver's.

use std::ffi::{c_int, c_uint};

use super::{enter, register};
use crate::abi::{Handle, KernelNode, OldKernelNode};
use crate::driver::{self, FillNode, HostFunction, HostNode};
use crate::error::Status;
use crate::pointer::{In, Opaque, Out};

/// A kernel node's parameters, with the driver's handle for its host stub.
fn for_driver<'a>(params: In<'_, OldKernelNode<'a>>) -> Status<KernelNode<'a>> {
    let launch = params.get()?;
    Ok(KernelNode {
        kernel: register::kernel(launch.function)?,
        ..OldKernelNode {
            function: 0,
            ..launch
        }
        .into()
    })
}

/// Functions that are the driver's under another name, with no hook.
macro_rules! renamed {
    ($($name:ident $(| $alias:ident)* = $function:ident($($argument:ident: $ty:ty),*);)*) => {
        export! { "runtime", enter; $(
            fn $name $(| $alias)*($($argument: $ty),*) {
                driver::$function($($argument),*)
            }
        )*}
    };
}

renamed! {
    cudaStreamCreateWithFlags | cudaStreamCreateWithPriority = cuStreamCreate(stream: Out<Handle>, flags: c_uint);
    cudaStreamDestroy = cuStreamDestroy_v2(stream: Handle);
    cudaStreamGetFlags = cuStreamGetFlags(stream: Handle, flags: Out<c_uint>);
    cudaStreamGetPriority | cudaStreamGetDevice = cuStreamGetPriority(stream: Handle, zero: Out<c_int>);
    cudaStreamGetId = cuStreamGetId(stream: Handle, id: Out<usize>);
    cudaStreamWaitEvent = cuStreamWaitEvent(stream: Handle, event: Handle);
    cudaStreamAddCallback = cuStreamAddCallback(stream: Handle, function: Option<extern "C" fn(Handle, c_int, usize)>, data: usize);
    cudaLaunchHostFunc = cuLaunchHostFunc(stream: Handle, function: Option<HostFunction>, data: usize);
    cudaStreamBeginCapture = cuStreamBeginCapture(stream: Handle);
    cudaStreamEndCapture = cuStreamEndCapture(stream: Handle, graph: Out<Handle>);
    cudaStreamIsCapturing = cuStreamIsCapturing(stream: Handle, status: Out<c_int>);
    cudaThreadExchangeStreamCaptureMode = cuThreadExchangeStreamCaptureMode(mode: Opaque);
    cudaEventCreateWithFlags = cuEventCreate(event: Out<Handle>, flags: c_uint);
    cudaEventDestroy = cuEventDestroy_v2(event: Handle);
    cudaEventRecord | cudaEventRecordWithFlags = cuEventRecord(event: Handle, stream: Handle);
    cudaEventElapsedTime | cudaEventElapsedTime_v2 = cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle);
    cudaGraphCreate = cuGraphCreate(graph: Out<Handle>);
    cudaGraphClone = cuGraphClone(copy: Out<Handle>, original: Handle);
    cudaGraphDestroy = cuGraphDestroy(graph: Handle);
    cudaGraphGetNodes = cuGraphGetNodes(graph: Handle, nodes: Out<Handle>, count: Out<usize>);
    cudaGraphNodeGetType = cuGraphNodeGetType(node: Handle, kind: Out<c_int>);
    cudaGraphUpload = cuGraphUpload(executable: Handle, stream: Opaque);
    cudaGraphAddEmptyNode = cuGraphAddEmptyNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize);
    cudaGraphAddChildGraphNode = cuGraphAddChildGraphNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle);
    cudaGraphAddHostNode = cuGraphAddHostNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: In<HostNode>);
    cudaGraphAddMemsetNode = cuGraphAddMemsetNode(node: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: In<FillNode>);
}

export! { "runtime", enter;
    fn cudaStreamCreate(stream: Out<Handle>) {
        driver::cuStreamCreate(stream, 0)
    }

    fn cudaEventCreate(event: Out<Handle>) {
        driver::cuEventCreate(event, 0)
    }

    fn cudaStreamSynchronize(stream: Handle) {
        public!(cuStreamSynchronize(stream))
    }

    fn cudaStreamQuery(stream: Handle) {
        public!(cuStreamQuery(stream))
    }

    fn cudaEventSynchronize(event: Handle) {
        public!(cuEventSynchronize(event))
    }

    fn cudaEventQuery(event: Handle) {
        public!(cuEventQuery(event))
    }

    fn cudaGraphAddKernelNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        params: In<OldKernelNode>,
    ) {
        driver::cuGraphAddKernelNode_v2(node, graph, after, count, (&for_driver(params)?).into())
    }

    fn cudaGraphKernelNodeSetParams(node: Handle, params: In<OldKernelNode>) {
        driver::cuGraphKernelNodeSetParams_v2(node, (&for_driver(params)?).into())
    }

    fn cudaGraphExecKernelNodeSetParams(
        executable: Handle,
        node: Handle,
        params: In<OldKernelNode>,
    ) {
        let params = for_driver(params)?;
        public!(cuGraphExecKernelNodeSetParams_v2(
            executable,
            node,
            &params
        ))
    }

    fn cudaGraphInstantiate | cudaGraphInstantiateWithFlags(
        executable: Out<Handle>,
        graph: Handle,
        flags: u64,
    ) {
        public!(cuGraphInstantiateWithFlags(executable, graph, flags))
    }

    fn cudaGraphExecUpdate(executable: Handle, graph: Handle, result: Out<[u64; 3]>) {
        public!(cuGraphExecUpdate_v2(executable, graph, result))
    }

    fn cudaGraphExecDestroy(executable: Handle) {
        public!(cuGraphExecDestroy(executable))
    }
}
