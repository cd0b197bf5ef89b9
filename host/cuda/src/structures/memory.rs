//! The structures of pools, of virtual memory, and of values that streams write and wait for.

use super::{Field, Layout};
use crate::abi::*;

structures! {
    struct PoolProperties = "CUmemPoolProps" {
        pub kind: c_int = "allocType",
        pub handle_types: c_int = "handleTypes",
        pub location: Location = "location",
        pub security: Opaque = "win32SecurityAttributes",
        pub max_bytes: usize = "maxSize",
        pub rest: [u64; 7],
    }

    struct AccessGrant = "CUmemAccessDesc" {
        pub location: Location = "location",
        pub flags: c_int = "flags",
    }

    struct PhysicalProperties = "CUmemAllocationProp" {
        pub kind: c_int = "type",
        pub handle_types: c_int = "requestedHandleTypes",
        pub location: Location = "location",
        pub metadata: Opaque = "win32HandleMetaData",
        pub compression: u8 = "allocFlags.compressionType",
        pub rest: [u8; 7],
    }

    /// A write or a wait. One of 32 bits has its value in the low half.
    struct ValueOperation = "CUstreamBatchMemOpParams" {
        pub kind: c_int = "operation",
        pub address: DeviceAddress = "waitValue.address",
        pub value: u64 = "waitValue.value64",
        pub flags: c_uint = "waitValue.flags",
        pub rest: [u64; 2],
    }
}
