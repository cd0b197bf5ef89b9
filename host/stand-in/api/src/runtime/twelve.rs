//! The functions whose parameters CUDA 13 changed, as CUDA 12 has them.
//!
//! The facade of `libcudart.so.12` gives each of these its plain name.

use grace_cuda::abi::*;
use grace_cuda::export;

use super::graph::cudaGraphAddNode as add_node;
use super::{DRIVER, enter};

renamed! { "runtime12":
    cudaGraphAddDependencies = cuGraphAddDependencies;
    cudaGraphRemoveDependencies = cuGraphRemoveDependencies;
    cudaGraphGetEdges = cuGraphGetEdges;
    cudaGraphNodeGetDependencies = cuGraphNodeGetDependencies;
    cudaGraphNodeGetDependentNodes = cuGraphNodeGetDependentNodes;
    cudaStreamGetCaptureInfo = cuStreamGetCaptureInfo;
    cudaStreamUpdateCaptureDependencies = cuStreamUpdateCaptureDependencies;
    cudaMemAdvise = cuMemAdvise;
    cudaMemPrefetchAsync = cuMemPrefetchAsync;
    cudaMemcpyBatchAsync = cuMemcpyBatchAsync;
    cudaMemcpy3DBatchAsync = cuMemcpy3DBatchAsync;
}

export! { unlisted "runtime12", enter;
    unsafe fn cudaGraphAddNode(
        node: Out<NodeHandle>, graph: GraphHandle, after: InArray<NodeHandle>, count: usize,
        params: Out<AnyNode>,
    ) {
        // SAFETY: the two functions have the same contract, and the data may be null.
        unsafe { add_node(node, graph, after, InArray::NULL, count, params) }
    }
}
