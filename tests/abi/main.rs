//! Holds grace-cuda's lists against the CUDA toolkit.
#![cfg(checks_programs)]

mod assertions;
mod names;
mod runtime;

use grace_cuda::{ERRORS, ErrorNames, Field, HANDLES, Layout, constants, layouts};
use grace_needs::needs;

use assertions::{constant, error, failures, function, handle, structure};

macro_rules! signatures {
    ($($name:ident($($argument:ident: $ty:ty),* $(,)?);)*) => {
        const FUNCTIONS: &[(&str, &[&str])] = &[$((stringify!($name), &[$(stringify!($ty)),*])),*];
    };
}

grace_cuda::functions!(signatures);

#[needs(nvcc)]
#[test]
fn every_row_agrees_with_the_headers() {
    let mut rows = Vec::new();
    rows.extend(FUNCTIONS.iter().map(|(name, types)| function(name, types)));
    rows.extend(constants::ALL.iter().map(|&(name, n)| constant(name, n)));
    rows.extend(ERRORS.iter().flat_map(error));
    rows.extend(HANDLES.iter().map(|&(name, c, size)| handle(name, c, size)));
    for layout in layouts() {
        rows.extend(
            layout
                .in_header
                .iter()
                .flat_map(|name| structure(layout, name)),
        );
    }
    assert_eq!(failures(&rows), [""; 0]);
}

#[needs(nvcc)]
#[test]
fn each_way_in_which_a_row_can_be_wrong_is_caught() {
    let wrong_layout = Layout {
        name: "HostNode",
        in_header: None,
        size: 16,
        alignment: 4,
        fields: &[
            Field {
                in_header: "fn",
                ty: "StreamCallback",
                offset: 0,
            },
            Field {
                in_header: "userData",
                ty: "HostAddress",
                offset: 4,
            },
        ],
    };
    let mut wrong = vec![
        function("cuInit", &[]),
        function("cuCtxSynchronize", &["ContextHandle"]),
        function("cuEventQuery", &["StreamHandle"]),
        function("cuEventRecord", &["StreamHandle", "EventHandle"]),
        function("cuMemFree_v2", &["HostAddress"]),
        function("cuMemAlloc_v2", &["Out<DeviceAddress>", "c_uint"]),
        function("cuMemGetInfo_v2", &["Out<usize>", "Out<c_int>"]),
        function("cuDriverGetVersion", &["c_int"]),
        function("cuCtxSetFlags", &["c_int"]),
        function("cuMemcpy2D_v2", &["Out<Planes>"]),
        function(
            "cuGraphKernelNodeSetParams",
            &["NodeHandle", "In<KernelNode>"],
        ),
        constant("CU_LIMIT_STACK_SIZE", 1),
        handle("DeviceHandle", "CUdevice", 8),
    ];
    wrong.extend(structure(&wrong_layout, "CUDA_HOST_NODE_PARAMS"));
    wrong.extend(error(&ErrorNames {
        code: 3,
        ..ERRORS[1]
    }));
    let names: Vec<_> = wrong.iter().map(|assertion| &assertion.0).collect();
    assert_eq!(failures(&wrong), names);
}
