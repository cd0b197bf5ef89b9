//! The structures that only the runtime has, from `driver_types.h`.

use super::{Field, Layout};
use crate::abi::*;

structures! {
    struct Dim3 = "dim3" {
        pub x: c_uint = "x",
        pub y: c_uint = "y",
        pub z: c_uint = "z",
    }

    struct RuntimeLaunchConfig<'a> = "cudaLaunchConfig_t" {
        pub grid: Dim3 = "gridDim",
        pub block: Dim3 = "blockDim",
        pub shared: usize = "dynamicSmemBytes",
        pub stream: StreamHandle = "stream",
        pub attributes: InArray<'a, LaunchAttribute> = "attrs",
        pub attribute_count: c_uint = "numAttrs",
    }

    /// It ends where CUDA 12's and 13's stop agreeing.
    struct FunctionAttributes = "cudaFuncAttributes.." {
        pub shared_bytes: usize = "sharedSizeBytes",
        pub constant_bytes: usize = "constSizeBytes",
        pub local_bytes: usize = "localSizeBytes",
        pub counts: [c_int; 12] = "maxThreadsPerBlock",
        pub allows_large_clusters: c_int = "nonPortableClusterSizeAllowed",
    }

    /// It lacks what CUDA 13 reserves at its end.
    struct PointerAttributes = "cudaPointerAttributes.." {
        pub kind: c_int = "type",
        pub device: c_int = "device",
        pub on_device: DeviceAddress = "devicePointer",
        pub on_host: HostAddress = "hostPointer",
    }
}
