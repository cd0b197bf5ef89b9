//! The functions of CUDA's device runtime, which PTX declares and does not define.

use crate::named::named;

named! {
    /// One function, by its name in `cuda_device_runtime_api.h` without the leading `cuda`.
    pub enum DeviceFunction {
        GetParameterBuffer = "GetParameterBuffer",
        GetParameterBufferV2 = "GetParameterBufferV2",
        LaunchDevice = "LaunchDevice",
        LaunchDeviceV2 = "LaunchDeviceV2",
        GetLastError = "GetLastError",
        PeekAtLastError = "PeekAtLastError",
        GetErrorString = "GetErrorString",
        GetErrorName = "GetErrorName",
        GetDevice = "GetDevice",
        GetDeviceCount = "GetDeviceCount",
        DeviceGetAttribute = "DeviceGetAttribute",
        DeviceGetLimit = "DeviceGetLimit",
        DeviceGetConfig = "DeviceGetCacheConfig" | "DeviceGetSharedMemConfig",
        RuntimeGetVersion = "RuntimeGetVersion",
        FuncGetAttributes = "FuncGetAttributes",
        Occupancy = "OccupancyMaxActiveBlocksPerMultiprocessor"
            | "OccupancyMaxActiveBlocksPerMultiprocessorWithFlags",
        StreamCreate = "StreamCreateWithFlags",
        StreamDestroy = "StreamDestroy",
        StreamWaitEvent = "StreamWaitEvent",
        EventCreate = "EventCreateWithFlags",
        EventRecord = "EventRecord" | "EventRecordWithFlags",
        EventDestroy = "EventDestroy",
        Malloc = "Malloc",
        Free = "Free",
        Memcpy = "MemcpyAsync",
        Memcpy2D = "Memcpy2DAsync",
        Memcpy3D = "Memcpy3DAsync",
        Memset = "MemsetAsync",
        Memset2D = "Memset2DAsync",
        Memset3D = "Memset3DAsync",
        GraphSetConditional = "GraphSetConditional",
    }
}

impl DeviceFunction {
    /// The function that PTX declares under this name.
    pub fn from_symbol(symbol: &str) -> Option<Self> {
        let name = (symbol.strip_prefix("__cudaCDP2")).or_else(|| symbol.strip_prefix("cuda"))?;
        Self::from_name(name.strip_suffix("_ptsz").unwrap_or(name))
    }

    /// Whether its code is in `libcudadevrt`, which an instrumented kernel is not linked with.
    /// The driver provides the others to any module.
    pub fn is_in_library(self) -> bool {
        self != Self::GraphSetConditional
    }

    /// Whether it starts a kernel.
    pub fn launches(self) -> bool {
        matches!(self, Self::LaunchDevice | Self::LaunchDeviceV2)
    }

    /// How many bytes it writes where its first argument points, if it gives a result so.
    /// Of a structure, only the first word is counted.
    pub fn result_bytes(self) -> Option<u32> {
        use DeviceFunction::*;
        match self {
            GetDevice | GetDeviceCount | DeviceGetAttribute | DeviceGetConfig
            | RuntimeGetVersion | Occupancy => Some(4),
            DeviceGetLimit | FuncGetAttributes | StreamCreate | EventCreate | Malloc => Some(8),
            GetParameterBuffer | GetParameterBufferV2 | LaunchDevice | LaunchDeviceV2
            | GetLastError | PeekAtLastError | GetErrorString | GetErrorName | StreamDestroy
            | StreamWaitEvent | EventRecord | EventDestroy | Free | Memcpy | Memcpy2D
            | Memcpy3D | Memset | Memset2D | Memset3D | GraphSetConditional => None,
        }
    }
}
