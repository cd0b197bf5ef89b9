//! The structures of `cuda.h`.

/// How a structure is laid out here.
pub struct Layout {
    /// Its name here.
    pub name: &'static str,
    /// The header's type that it is, or `None` if it is a run of another structure's fields. The
    /// name ends in `..` if the header's type has more fields at its end.
    pub in_header: Option<&'static str>,
    /// Its size.
    pub size: usize,
    /// Its alignment.
    pub alignment: usize,
    /// The fields that the header has too.
    pub fields: &'static [Field],
}

/// A field of a [`Layout`].
pub struct Field {
    /// The header's field that it is, or with which it starts.
    pub in_header: &'static str,
    /// Its type here, as written.
    pub ty: &'static str,
    /// Its offset.
    pub offset: usize,
}

/// Every structure.
pub fn layouts() -> impl Iterator<Item = &'static Layout> {
    let lists = [
        types::LAYOUTS,
        graph::LAYOUTS,
        memory::LAYOUTS,
        runtime::LAYOUTS,
        texture::LAYOUTS,
    ];
    lists.into_iter().flatten()
}

/// After each `=` is the name that the header gives the structure or the field.
macro_rules! structures {
    ($(
        $(#[$meta:meta])*
        struct $name:ident $(<$life:lifetime>)? $(= $in_header:literal)? {
            $($visibility:vis $field:ident: $ty:ty $(= $field_in_header:literal)?,)*
        }
    )*) => {
        $(
            $(#[doc = concat!("`", $in_header, "`.")])?
            #[repr(C)]
            #[derive(Clone, Copy, Default)]
            $(#[$meta])*
            #[allow(missing_docs, reason = "the fields are the header's")]
            pub struct $name $(<$life>)? {
                $($visibility $field: $ty,)*
            }
        )*

        pub(super) const LAYOUTS: &[Layout] = &[$(Layout {
            name: stringify!($name),
            in_header: [$(Some($in_header),)? None][0],
            size: size_of::<$name>(),
            alignment: align_of::<$name>(),
            fields: &[$($(Field {
                in_header: $field_in_header,
                ty: stringify!($ty),
                offset: std::mem::offset_of!($name, $field),
            },)?)*],
        }),*];
    };
}

pub mod graph;
pub mod memory;
pub mod runtime;
pub mod texture;

pub mod types {
    use super::{Field, Layout};
    use crate::abi::*;

    /// `CUhostFn`.
    pub type HostFunction = Option<unsafe extern "C" fn(HostAddress)>;
    /// `CUstreamCallback`.
    pub type StreamCallback = Option<unsafe extern "C" fn(StreamHandle, c_int, HostAddress)>;
    /// `CUoccupancyB2DSize`: the dynamic shared memory that a block of so many threads needs.
    pub type SharedForBlock = Option<unsafe extern "C" fn(c_int) -> usize>;
    /// `kernelParams`: a pointer to each argument.
    pub type Pointers<'a> = InArray<'a, InArray<'a, u8>>;
    /// `extra`: keys and values, which give all arguments in one buffer.
    pub type Extra<'a> = InArray<'a, InArray<'a, u8>>;

    structures! {
        struct Uuid = "CUuuid" {
            pub bytes: [u8; 16] = "bytes",
        }

        struct Location = "CUmemLocation" {
            pub kind: c_int = "type",
            pub id: c_int = "id",
        }

        #[repr(align(128))]
        struct EncodedTensorMap = "CUtensorMap" {
            pub words: [u64; 16] = "opaque",
        }

        /// The seven numbers that every launch has, in the order of every structure that holds them.
        struct Dimensions {
            pub grid: [c_uint; 3] = "gridDimX",
            pub block: [c_uint; 3] = "blockDimX",
            pub shared_bytes: c_uint = "sharedMemBytes",
        }

        /// A kernel's arguments, in either form.
        struct Arguments<'a> {
            pub pointers: Pointers<'a> = "kernelParams",
            pub extra: Extra<'a> = "extra",
        }

        #[repr(align(8))]
        struct AttributeValue = "CUlaunchAttributeValue" {
            pub words: [u32; 16] = "pad",
        }

        /// The runtime's `cudaLaunchAttribute` is laid out alike.
        struct LaunchAttribute = "CUlaunchAttribute" {
            pub id: c_int = "id",
            pub value: AttributeValue = "value",
        }

        struct LaunchConfig<'a> = "CUlaunchConfig" {
            pub dimensions: Dimensions = "gridDimX",
            pub stream: StreamHandle = "hStream",
            pub(crate) attributes: InArray<'a, LaunchAttribute> = "attrs",
            pub(crate) attribute_count: c_uint = "numAttrs",
        }

        /// The runtime's `cudaKernelNodeParams` is laid out alike.
        struct OldKernelNode<'a> = "CUDA_KERNEL_NODE_PARAMS_v1" {
            pub function: FunctionHandle = "func",
            pub dimensions: Dimensions = "gridDimX",
            pub arguments: Arguments<'a> = "kernelParams",
        }

        /// The kernel is launched if there is no function.
        struct KernelNode<'a> = "CUDA_KERNEL_NODE_PARAMS_v2" {
            pub launch: OldKernelNode<'a> = "func",
            pub kernel: KernelHandle = "kern",
            pub context: ContextHandle = "ctx",
        }

        struct HostNode = "CUDA_HOST_NODE_PARAMS" {
            pub function: HostFunction = "fn",
            pub data: HostAddress = "userData",
        }

        struct FillNode = "CUDA_MEMSET_NODE_PARAMS" {
            pub address: DeviceAddress = "dst",
            pub pitch: usize = "pitch",
            pub value: c_uint = "value",
            pub size: c_uint = "elementSize",
            pub width: usize = "width",
            pub height: usize = "height",
        }

        struct InstantiateParams = "CUDA_GRAPH_INSTANTIATE_PARAMS" {
            pub flags: u64 = "flags",
            pub upload_stream: StreamHandle = "hUploadStream",
            pub error_node: NodeHandle = "hErrNode_out",
            pub result: c_int = "result_out",
        }

        struct UpdateResult = "CUgraphExecUpdateResultInfo" {
            pub result: c_int = "result",
            pub error_node: NodeHandle = "errorNode",
            pub error_from_node: NodeHandle = "errorFromNode",
        }

        /// One side of a two-dimensional copy. The header starts the other side's names with `dst`.
        struct Plane {
            pub x: usize = "srcXInBytes",
            pub y: usize = "srcY",
            pub kind: c_int = "srcMemoryType",
            pub host: HostAddress = "srcHost",
            pub device: DeviceAddress = "srcDevice",
            pub array: ArrayHandle = "srcArray",
            pub pitch: usize = "srcPitch",
        }

        struct Planes = "CUDA_MEMCPY2D" {
            pub from: Plane = "srcXInBytes",
            pub to: Plane = "dstXInBytes",
            pub width: usize = "WidthInBytes",
            pub height: usize = "Height",
        }
    }

    impl EncodedTensorMap {
        /// The map that these bytes are.
        pub fn from_bytes(bytes: [u8; 128]) -> Self {
            let words = std::array::from_fn(|word| u64::from_ne_bytes(bytes.as_chunks().0[word]));
            Self { words }
        }

        /// The bytes that a kernel takes.
        pub fn to_bytes(self) -> [u8; 128] {
            std::array::from_fn(|byte| self.words[byte / 8].to_ne_bytes()[byte % 8])
        }
    }
}
