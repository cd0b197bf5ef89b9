//! The parameters of a graph's nodes and edges.

use std::mem::MaybeUninit;

use super::{Field, Layout};
use crate::abi::*;

structures! {
    /// All zeros is an ordinary dependency.
    #[derive(PartialEq, Eq)]
    struct EdgeData = "CUgraphEdgeData" {
        pub from_port: u8 = "from_port",
        pub to_port: u8 = "to_port",
        pub kind: u8 = "type",
        pub reserved: [u8; 5] = "reserved",
    }

    struct AllocationNode<'a> = "CUDA_MEM_ALLOC_NODE_PARAMS" {
        pub pool: PoolProperties = "poolProps",
        pub grants: InArray<'a, AccessGrant> = "accessDescs",
        pub grant_count: usize = "accessDescCount",
        pub bytes: usize = "bytesize",
        pub address: DeviceAddress = "dptr",
    }

    struct CopyNode = "CUDA_MEMCPY_NODE_PARAMS" {
        pub flags: c_int = "flags",
        pub reserved: c_int = "reserved",
        pub context: ContextHandle = "copyCtx",
        pub copy: Volumes = "copyParams",
    }

    struct RuntimeCopyNode = "cudaMemcpyNodeParams" {
        pub flags: c_int = "flags",
        pub reserved: [c_int; 3] = "reserved",
        pub copy: RuntimeVolumes = "copyParams",
    }

    struct ChildNode = "CUDA_CHILD_GRAPH_NODE_PARAMS" {
        pub graph: GraphHandle = "graph",
        pub ownership: c_int = "ownership",
    }

    struct ConditionalNode<'a> = "CUDA_CONDITIONAL_NODE_PARAMS" {
        pub condition: ConditionHandle = "handle",
        pub kind: c_int = "type",
        pub count: c_uint = "size",
        pub bodies: InArray<'a, GraphHandle> = "phGraph_out",
        pub context: ContextHandle = "ctx",
    }

    struct ValuesNode<'a> = "CUDA_BATCH_MEM_OP_NODE_PARAMS" {
        pub context: ContextHandle = "ctx",
        pub count: c_uint = "count",
        pub operations: InArray<'a, ValueOperation> = "paramArray",
        pub flags: c_uint = "flags",
    }

    /// The parameters of a node of any kind. The runtime's are in a union of the same shape.
    struct AnyNode = "CUgraphNodeParams" {
        pub kind: c_int = "type",
        pub reserved: [c_int; 3] = "reserved0",
        pub words: NodeUnion = "reserved1",
        pub last: u64,
    }
}

impl From<Volumes> for CopyNode {
    fn from(copy: Volumes) -> Self {
        Self {
            copy,
            ..Self::default()
        }
    }
}

/// The union in an [`AnyNode`]. Its members have padding, and most are shorter than it is.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct NodeUnion([MaybeUninit<u64>; 29]);

impl Default for NodeUnion {
    fn default() -> Self {
        Self([MaybeUninit::new(0); 29])
    }
}

impl AnyNode {
    /// A node of this kind with these parameters.
    pub fn new<T: Copy>(kind: c_int, params: T) -> Self {
        let mut node = Self {
            kind,
            ..Self::default()
        };
        node.set_params(params);
        node
    }

    /// The member of the union that has this type.
    ///
    /// # Safety
    /// `T` must be what the parameters of this kind of node are, or start with, and the pointers in
    /// it must be valid for as long as `T` says.
    pub unsafe fn params<T: Copy>(&self) -> T {
        const { assert!(size_of::<T>() <= size_of::<NodeUnion>()) };
        // SAFETY: it fits, and the caller answers for its type.
        unsafe { self.words.0.as_ptr().cast::<T>().read_unaligned() }
    }

    /// Sets the member of the union that has this type.
    pub fn set_params<T: Copy>(&mut self, params: T) {
        const { assert!(size_of::<T>() <= size_of::<NodeUnion>()) };
        // SAFETY: it fits, and the union may hold any bytes.
        unsafe { self.words.0.as_mut_ptr().cast::<T>().write_unaligned(params) }
    }
}
