//! Holds the stand-in's runtime against `cuda_runtime_api.h`.
//!
//! `export!` leaves each function's signature in the library, so there is no list to keep.

use grace_cuda::{SIGNATURES_SECTION, layouts};
use grace_needs::needs;
use object::{Object, ObjectSection};

use crate::assertions::{alike, failures, runtime_function};
use crate::names::DROPPED;

static LIBRARY: &[u8] = grace_embed::shared_library!(grace_emulated);

/// The structures that also stand for one of the runtime's: our name, the runtime's, and each
/// field that the runtime names otherwise, as `driver's=runtime's`. One that it lacks has no name.
pub const ALIKE: &[(&str, &str, &str)] = &[
    ("AccessGrant", "cudaMemAccessDesc", ""),
    ("AllocationNode", "cudaMemAllocNodeParams", ""),
    ("AnyNode", "cudaGraphNodeParams", ""),
    ("AttributeValue", "cudaLaunchAttributeValue", ""),
    ("BatchCopy", "cudaMemcpy3DBatchOp", ""),
    ("ChildNode", "cudaChildGraphNodeParams", ""),
    ("ConditionalNode", "cudaConditionalNodeParams", "ctx="),
    ("EdgeData", "cudaGraphEdgeData", ""),
    ("FillNode", "cudaMemsetParams", ""),
    ("HostNode", "cudaHostNodeParams", ""),
    (
        "InstantiateParams",
        "cudaGraphInstantiateParams",
        "hUploadStream=uploadStream hErrNode_out=errNode_out",
    ),
    ("LaunchAttribute", "cudaLaunchAttribute", "value=val"),
    ("Location", "cudaMemLocation", ""),
    (
        "OldKernelNode",
        "cudaKernelNodeParams",
        "gridDimX=gridDim.x blockDimX=blockDim.x",
    ),
    ("PoolProperties", "cudaMemPoolProps", ""),
    ("RuntimeResource", "cudaResourceDesc..", ""),
    ("UpdateResult", "cudaGraphExecUpdateResultInfo", ""),
    ("View", "cudaResourceViewDesc..", ""),
];

/// Each function of the runtime's documented API, with the types of its parameters.
fn signatures() -> Vec<(&'static str, Vec<&'static str>)> {
    let library = object::File::parse(LIBRARY).unwrap();
    let section = library.section_by_name(SIGNATURES_SECTION).unwrap();
    let rows = str::from_utf8(section.data().unwrap()).unwrap().split('\0');
    let signature = |row: &'static str| {
        let mut words = row.strip_prefix("runtime|")?.split('|');
        Some((words.next()?, words.collect()))
    };
    let is_declared = |name: &str| {
        !name.starts_with("__") && !DROPPED.split_whitespace().any(|dropped| dropped == name)
    };
    let all = rows.filter_map(signature);
    all.filter(|(name, _)| is_declared(name)).collect()
}

#[needs(nvcc)]
#[test]
fn every_function_of_the_runtime_agrees_with_the_headers() {
    let signatures = signatures();
    assert!(signatures.len() > 100, "{signatures:?}");
    let functions = signatures.iter();
    let mut rows = Vec::from_iter(functions.map(|(name, types)| runtime_function(name, types)));
    for (name, in_runtime, renamed) in ALIKE {
        let layout = layouts().find(|layout| layout.name == *name).unwrap();
        rows.extend(alike(layout, in_runtime, renamed));
    }
    assert_eq!(failures(&rows), [""; 0]);
}

#[needs(nvcc)]
#[test]
fn a_wrong_signature_of_the_runtime_is_caught() {
    let wrong = [
        runtime_function("cudaMalloc", &["Out<DeviceAddress>", "c_uint"]),
        runtime_function("cudaEventRecord", &["StreamHandle", "EventHandle"]),
        runtime_function("cudaSetDevice", &["DeviceHandle", "c_int"]),
        runtime_function(
            "cudaGraphHostNodeSetParams",
            &["NodeHandle", "In<FillNode>"],
        ),
    ];
    let names = Vec::from_iter(wrong.iter().map(|assertion| &assertion.0));
    assert_eq!(failures(&wrong), names);
}
