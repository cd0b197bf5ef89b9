//! A type for each kind of the driver's objects, and for addresses.
//!
//! These are plain numbers. Anyone can make one, so whatever trusts one is `unsafe`.

use std::ffi::c_int;

macro_rules! handles {
    ($($name:ident($inner:ty) = $in_header:literal,)*) => {
        $(
            #[doc = concat!("`", $in_header, "`.")]
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
            pub struct $name(pub $inner);

            impl $name {
                /// Zero.
                pub const NULL: Self = Self(0);

                /// Whether it is zero.
                pub fn is_null(self) -> bool {
                    self == Self::NULL
                }
            }

            impl From<$inner> for $name {
                fn from(number: $inner) -> Self {
                    Self(number)
                }
            }

            impl From<$name> for $inner {
                fn from(handle: $name) -> Self {
                    handle.0
                }
            }
        )*

        /// Each of these types: its name here, its name in `cuda.h`, and its size.
        pub const HANDLES: &[(&str, &str, usize)] =
            &[$((stringify!($name), $in_header, size_of::<$name>())),*];
    };
}

handles! {
    DeviceHandle(c_int) = "CUdevice",
    ContextHandle(usize) = "CUcontext",
    StreamHandle(usize) = "CUstream",
    EventHandle(usize) = "CUevent",
    ModuleHandle(usize) = "CUmodule",
    LibraryHandle(usize) = "CUlibrary",
    FunctionHandle(usize) = "CUfunction",
    KernelHandle(usize) = "CUkernel",
    LinkHandle(usize) = "CUlinkState",
    GraphHandle(usize) = "CUgraph",
    NodeHandle(usize) = "CUgraphNode",
    GraphExecHandle(usize) = "CUgraphExec",
    ConditionHandle(u64) = "CUgraphConditionalHandle",
    UserObjectHandle(usize) = "CUuserObject",
    PoolHandle(usize) = "CUmemoryPool",
    PhysicalHandle(usize) = "CUmemGenericAllocationHandle",
    ArrayHandle(usize) = "CUarray",
    MipmapHandle(usize) = "CUmipmappedArray",
    TextureHandle(u64) = "CUtexObject",
    SurfaceHandle(u64) = "CUsurfObject",
    DeviceAddress(u64) = "CUdeviceptr",
    HostAddress(usize) = "void *",
}

impl StreamHandle {
    /// `CU_STREAM_LEGACY`: what the null stream means to most functions.
    pub const LEGACY: Self = Self(crate::constants::stream::LEGACY);
    /// `CU_STREAM_PER_THREAD`: what it means to those whose names end in `_ptsz`.
    pub const PER_THREAD: Self = Self(crate::constants::stream::PER_THREAD);
}

/// Launches and occupancy queries take a kernel in a function's place.
impl From<KernelHandle> for FunctionHandle {
    fn from(kernel: KernelHandle) -> Self {
        Self(kernel.0)
    }
}

impl HostAddress {
    /// Where the driver can read `items`.
    pub fn of<T>(items: &[T]) -> Self {
        Self(items.as_ptr().expose_provenance())
    }

    /// Where the driver can write `items`.
    pub fn of_mut<T>(items: &mut [T]) -> Self {
        Self(items.as_mut_ptr().expose_provenance())
    }

    /// The address as a pointer.
    pub fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}
