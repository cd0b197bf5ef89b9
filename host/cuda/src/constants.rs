//! The constants of `cuda.h`. Each has the header's name, less the prefix that its module stands for.

use std::ffi::{c_int, c_uint};

macro_rules! constants {
    ($($module:ident: $ty:ty = $prefix:literal { $($name:ident = $value:literal),* $(,)? })*) => {
        $(
            #[doc = concat!("`", $prefix, "*`.")]
            pub mod $module {
                #[allow(unused_imports)]
                use super::*;
                $(
                    #[doc = concat!("`", $prefix, stringify!($name), "`.")]
                    pub const $name: $ty = $value;
                )*
            }
        )*

        /// Every constant, by its name in the header.
        pub const ALL: &[(&str, i64)] = &[$($((concat!($prefix, stringify!($name)), $value),)*)*];
    };
}

constants! {
    device_attribute: c_int = "CU_DEVICE_ATTRIBUTE_" {
        MAX_THREADS_PER_BLOCK = 1,
        MAX_BLOCK_DIM_X = 2, MAX_BLOCK_DIM_Y = 3, MAX_BLOCK_DIM_Z = 4,
        MAX_GRID_DIM_X = 5, MAX_GRID_DIM_Y = 6, MAX_GRID_DIM_Z = 7,
        MAX_SHARED_MEMORY_PER_BLOCK = 8,
        TOTAL_CONSTANT_MEMORY = 9,
        WARP_SIZE = 10,
        MAX_PITCH = 11,
        MAX_REGISTERS_PER_BLOCK = 12,
        CLOCK_RATE = 13,
        TEXTURE_ALIGNMENT = 14,
        MULTIPROCESSOR_COUNT = 16,
        CAN_MAP_HOST_MEMORY = 19,
        MEMORY_CLOCK_RATE = 36,
        GLOBAL_MEMORY_BUS_WIDTH = 37,
        L2_CACHE_SIZE = 38,
        MAX_THREADS_PER_MULTIPROCESSOR = 39,
        UNIFIED_ADDRESSING = 41,
        COMPUTE_CAPABILITY_MAJOR = 75, COMPUTE_CAPABILITY_MINOR = 76,
        MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
        MAX_REGISTERS_PER_MULTIPROCESSOR = 82,
        MANAGED_MEMORY = 83,
        CONCURRENT_MANAGED_ACCESS = 89,
        COOPERATIVE_LAUNCH = 95,
        MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97,
        HOST_REGISTER_SUPPORTED = 99,
        MAX_BLOCKS_PER_MULTIPROCESSOR = 106,
        RESERVED_SHARED_MEMORY_PER_BLOCK = 111,
        CLUSTER_LAUNCH = 120,
        TENSOR_MAP_ACCESS_SUPPORTED = 127,
    }
    function_attribute: c_int = "CU_FUNC_ATTRIBUTE_" {
        MAX_THREADS_PER_BLOCK = 0,
        SHARED_SIZE_BYTES = 1, CONST_SIZE_BYTES = 2, LOCAL_SIZE_BYTES = 3,
        NUM_REGS = 4,
        PTX_VERSION = 5, BINARY_VERSION = 6,
        MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
        PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
        REQUIRED_CLUSTER_WIDTH = 11, REQUIRED_CLUSTER_HEIGHT = 12, REQUIRED_CLUSTER_DEPTH = 13,
        NON_PORTABLE_CLUSTER_SIZE_ALLOWED = 14,
        MAX = 16,
    }
    launch_attribute: c_int = "CU_LAUNCH_ATTRIBUTE_" {
        COOPERATIVE = 2,
        CLUSTER_DIMENSION = 4,
        PROGRAMMATIC_STREAM_SERIALIZATION = 6,
        PRIORITY = 8,
        PREFERRED_CLUSTER_DIMENSION = 11,
        DEVICE_UPDATABLE_KERNEL_NODE = 13,
    }
    launch_parameter: usize = "CU_LAUNCH_PARAM_" {
        END_AS_INT = 0, BUFFER_POINTER_AS_INT = 1, BUFFER_SIZE_AS_INT = 2,
    }
    pointer_attribute: c_int = "CU_POINTER_ATTRIBUTE_" {
        CONTEXT = 1, MEMORY_TYPE = 2, DEVICE_POINTER = 3, HOST_POINTER = 4, SYNC_MEMOPS = 6,
        BUFFER_ID = 7, IS_MANAGED = 8, DEVICE_ORDINAL = 9, RANGE_START_ADDR = 11, RANGE_SIZE = 12,
        MAPPED = 13, ACCESS_FLAGS = 16, MEMPOOL_HANDLE = 17,
    }
    node_type: c_int = "CU_GRAPH_NODE_TYPE_" {
        KERNEL = 0, MEMCPY = 1, MEMSET = 2, HOST = 3, GRAPH = 4, EMPTY = 5,
        WAIT_EVENT = 6, EVENT_RECORD = 7, MEM_ALLOC = 10, MEM_FREE = 11,
        BATCH_MEM_OP = 12, CONDITIONAL = 13,
    }
    graph_update: c_int = "CU_GRAPH_EXEC_UPDATE_" {
        SUCCESS = 0, ERROR = 1, ERROR_TOPOLOGY_CHANGED = 2, ERROR_NODE_TYPE_CHANGED = 3,
    }
    condition_type: c_int = "CU_GRAPH_COND_TYPE_" { IF = 0, WHILE = 1, SWITCH = 2 }
    condition_flag: c_uint = "CU_GRAPH_COND_" { ASSIGN_DEFAULT = 1 }
    child_ownership: c_int = "CU_GRAPH_CHILD_GRAPH_OWNERSHIP_" { CLONE = 0, MOVE = 1 }
    user_object_flag: c_uint = "CU_GRAPH_USER_OBJECT_" { MOVE = 1 }
    graph_memory: c_int = "CU_GRAPH_MEM_ATTR_" {
        USED_MEM_CURRENT = 0, USED_MEM_HIGH = 1, RESERVED_MEM_CURRENT = 2, RESERVED_MEM_HIGH = 3,
    }
    pool_attribute: c_int = "CU_MEMPOOL_ATTR_" {
        REUSE_FOLLOW_EVENT_DEPENDENCIES = 1, REUSE_ALLOW_INTERNAL_DEPENDENCIES = 3,
        RELEASE_THRESHOLD = 4,
        RESERVED_MEM_CURRENT = 5, RESERVED_MEM_HIGH = 6, USED_MEM_CURRENT = 7, USED_MEM_HIGH = 8,
    }
    location_type: c_int = "CU_MEM_LOCATION_TYPE_" {
        NONE = 0, DEVICE = 1, HOST = 2, HOST_NUMA = 3, HOST_NUMA_CURRENT = 4,
    }
    allocation_type: c_int = "CU_MEM_ALLOCATION_TYPE_" { PINNED = 1, MANAGED = 2 }
    access_flag: c_int = "CU_MEM_ACCESS_FLAGS_PROT_" { NONE = 0, READ = 1, READWRITE = 3 }
    advice: c_int = "CU_MEM_ADVISE_" {
        SET_READ_MOSTLY = 1, UNSET_READ_MOSTLY = 2, SET_PREFERRED_LOCATION = 3,
        UNSET_PREFERRED_LOCATION = 4, SET_ACCESSED_BY = 5, UNSET_ACCESSED_BY = 6,
    }
    range_attribute: c_int = "CU_MEM_RANGE_ATTRIBUTE_" {
        READ_MOSTLY = 1, PREFERRED_LOCATION = 2, ACCESSED_BY = 3, LAST_PREFETCH_LOCATION = 4,
        PREFERRED_LOCATION_TYPE = 5, PREFERRED_LOCATION_ID = 6,
        LAST_PREFETCH_LOCATION_TYPE = 7, LAST_PREFETCH_LOCATION_ID = 8,
    }
    special_device: c_int = "CU_DEVICE_" { CPU = -1, INVALID = -2 }
    value_operation: c_int = "CU_STREAM_MEM_OP_" {
        WAIT_VALUE_32 = 1, WRITE_VALUE_32 = 2, FLUSH_REMOTE_WRITES = 3, WAIT_VALUE_64 = 4,
        WRITE_VALUE_64 = 5, BARRIER = 6,
    }
    wait_value: c_uint = "CU_STREAM_WAIT_VALUE_" { GEQ = 0, EQ = 1, AND = 2, NOR = 3, FLUSH = 0x4000_0000 }
    capture_update: c_uint = "CU_STREAM_" { ADD_CAPTURE_DEPENDENCIES = 0, SET_CAPTURE_DEPENDENCIES = 1 }
    event_record: c_uint = "CU_EVENT_RECORD_" { EXTERNAL = 1 }
    event_wait: c_uint = "CU_EVENT_WAIT_" { EXTERNAL = 1 }
    function_state: c_int = "CU_FUNCTION_LOADING_STATE_" { LOADED = 1 }
    instantiate_flag: u64 = "CUDA_GRAPH_INSTANTIATE_FLAG_" { AUTO_FREE_ON_LAUNCH = 1, UPLOAD = 2, DEVICE_LAUNCH = 4 }
    memory_type: c_int = "CU_MEMORYTYPE_" { HOST = 1, DEVICE = 2, ARRAY = 3, UNIFIED = 4 }
    host_alloc: c_uint = "CU_MEMHOSTALLOC_" { DEVICEMAP = 2 }
    host_register: c_uint = "CU_MEMHOSTREGISTER_" { DEVICEMAP = 2 }
    limit: c_int = "CU_LIMIT_" { STACK_SIZE = 0, PRINTF_FIFO_SIZE = 1, MALLOC_HEAP_SIZE = 2 }
    stream: usize = "CU_STREAM_" { LEGACY = 1, PER_THREAD = 2 }
    stream_flag: c_uint = "CU_STREAM_" { DEFAULT = 0, NON_BLOCKING = 1 }
    capture_mode: c_int = "CU_STREAM_CAPTURE_MODE_" { GLOBAL = 0, RELAXED = 2 }
    capture_status: c_int = "CU_STREAM_CAPTURE_STATUS_" { NONE = 0, ACTIVE = 1, INVALIDATED = 2 }
    event_flag: c_uint = "CU_EVENT_" { DISABLE_TIMING = 2 }
    jit_option: c_int = "CU_JIT_" { ERROR_LOG_BUFFER = 5, ERROR_LOG_BUFFER_SIZE_BYTES = 6 }
    jit_input: c_int = "CU_JIT_INPUT_" { CUBIN = 0, PTX = 1, FATBINARY = 2 }
    module_loading: c_int = "CU_MODULE_" { LAZY_LOADING = 2 }
    lookup_flag: u64 = "CU_GET_PROC_ADDRESS_" { PER_THREAD_DEFAULT_STREAM = 2 }
    operand_type: c_int = "CU_MEMCPY_OPERAND_TYPE_" { POINTER = 1, ARRAY = 2 }
    array_format: c_int = "CU_AD_FORMAT_" {
        UNSIGNED_INT8 = 1, UNSIGNED_INT16 = 2, UNSIGNED_INT32 = 3,
        SIGNED_INT8 = 8, SIGNED_INT16 = 9, SIGNED_INT32 = 10, HALF = 0x10, FLOAT = 0x20,
        UNORM_INT8X1 = 0xc0, UNORM_INT16X1 = 0xc3, SNORM_INT8X1 = 0xc6, SNORM_INT16X1 = 0xc9, SNORM_INT16X4 = 0xcb,
    }
    array_flag: c_uint = "CUDA_ARRAY3D_" { LAYERED = 1, CUBEMAP = 4, TEXTURE_GATHER = 8, SPARSE = 0x40, DEFERRED_MAPPING = 0x80 }
    resource_type: c_int = "CU_RESOURCE_TYPE_" { ARRAY = 0, MIPMAPPED_ARRAY = 1, LINEAR = 2, PITCH2D = 3 }
    view_format: c_int = "CU_RES_VIEW_FORMAT_" { NONE = 0, UINT_1X8 = 1, FLOAT_4X32 = 0x18, UNSIGNED_BC7 = 0x22 }
    address_mode: c_int = "CU_TR_ADDRESS_MODE_" { WRAP = 0, CLAMP = 1, MIRROR = 2, BORDER = 3 }
    filter_mode: c_int = "CU_TR_FILTER_MODE_" { POINT = 0, LINEAR = 1 }
    sampler_flag: c_uint = "CU_TRSF_" {
        READ_AS_INTEGER = 1, NORMALIZED_COORDINATES = 2, SRGB = 0x10,
        DISABLE_TRILINEAR_OPTIMIZATION = 0x20, SEAMLESS_CUBEMAP = 0x40,
    }
    tensor_element: c_int = "CU_TENSOR_MAP_DATA_TYPE_" {
        UINT8 = 0, UINT16 = 1, UINT32 = 2, INT32 = 3, UINT64 = 4, INT64 = 5,
        FLOAT16 = 6, FLOAT32 = 7, FLOAT64 = 8, BFLOAT16 = 9,
        FLOAT32_FTZ = 10, TFLOAT32 = 11, TFLOAT32_FTZ = 12,
    }
    tensor_map: c_int = "CU_TENSOR_MAP_" {
        INTERLEAVE_NONE = 0, L2_PROMOTION_NONE = 0,
        SWIZZLE_NONE = 0, SWIZZLE_32B = 1, SWIZZLE_64B = 2, SWIZZLE_128B = 3,
        FLOAT_OOB_FILL_NONE = 0, FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA = 1,
    }
}
