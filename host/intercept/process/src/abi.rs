//! The structures and constants of `cuda.h`.

use std::ffi::{c_int, c_uint};
use std::ops::Range;

use grace_ptx::{Function, Shape};

use crate::error::{Error, Status};
use crate::pointer::In;

/// Any of the driver's objects: a context, a module, a stream and so on.
pub type Handle = usize;
/// An address that a kernel can use.
pub type Address = u64;

/// `CU_STREAM_PER_THREAD`: what the null stream means to a function whose name ends in `_ptsz`.
pub const PER_THREAD_STREAM: Handle = 2;

/// The most blocks in a cluster, unless the kernel opts in with [`function::NON_PORTABLE_CLUSTER`].
pub const PORTABLE_CLUSTER: u32 = 8;

/// `CUdevice_attribute`.
pub mod device {
    pub const MULTIPROCESSORS: i32 = 16;
    pub const THREADS_PER_MULTIPROCESSOR: i32 = 39;
    pub const MAJOR: i32 = 75;
    pub const MINOR: i32 = 76;
    pub const SHARED_PER_MULTIPROCESSOR: i32 = 81;
    pub const SHARED_PER_BLOCK_OPTIN: i32 = 97;
    pub const BLOCKS_PER_MULTIPROCESSOR: i32 = 106;
}

/// `CUfunction_attribute`.
pub mod function {
    pub const MAX_THREADS: i32 = 0;
    pub const SHARED_BYTES: i32 = 1;
    pub const REGISTERS: i32 = 4;
    pub const PTX_VERSION: i32 = 5;
    pub const BINARY_VERSION: i32 = 6;
    pub const MAX_DYNAMIC_SHARED: i32 = 8;
    pub const CARVEOUT: i32 = 9;
    pub const CLUSTER: [i32; 3] = [11, 12, 13];
    pub const NON_PORTABLE_CLUSTER: i32 = 14;
    pub const COUNT: usize = 16;
}

/// `CUgraphNodeType`.
pub mod node {
    pub const KERNEL: i32 = 0;
    pub const COPY: i32 = 1;
    pub const SET: i32 = 2;
    pub const HOST: i32 = 3;
    pub const GRAPH: i32 = 4;
    pub const EMPTY: i32 = 5;
    /// Up to here, no other kind holds a kernel.
    pub const LAST_WITHOUT_KERNELS: i32 = 12;
}

/// `CUlaunchAttribute`, and `cudaLaunchAttribute`.
#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct Attribute {
    pub id: c_int,
    pub padding: c_int,
    pub value: AttributeValue,
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
pub struct AttributeValue(pub [u32; 16]);

impl Attribute {
    pub const COOPERATIVE: c_int = 2;
    pub const CLUSTER: c_int = 4;
    /// Lets a kernel start before the one ahead of it has ended.
    pub const EARLY_START: c_int = 6;
    pub const PREFERRED_CLUSTER: c_int = 11;
    pub const DEVICE_UPDATABLE: c_int = 13;
}

/// How the blocks of a launch work together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grouping {
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
}

impl Grouping {
    pub const COOPERATIVE: Self = Self {
        cluster: None,
        is_cooperative: true,
    };

    /// The blocks in a cluster.
    pub fn cluster_size(self) -> u32 {
        (self.cluster.into_iter().flatten()).fold(1, u32::saturating_mul)
    }

    pub fn of(attributes: &[Attribute]) -> Self {
        let mut grouping = Self::default();
        for attribute in attributes {
            let [x, y, z, ..] = attribute.value.0;
            match attribute.id {
                Attribute::COOPERATIVE => grouping.is_cooperative = x != 0,
                Attribute::CLUSTER => grouping.cluster = (x != 0).then_some([x, y, z]),
                _ => {}
            }
        }
        grouping
    }
}

/// The seven numbers that every launch has, in the order of every structure that holds them.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Dimensions {
    pub grid: [c_uint; 3],
    pub block: [c_uint; 3],
    pub shared_bytes: c_uint,
}

impl Dimensions {
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
        }
    }

    /// The shape, if some GPU could launch it.
    pub fn shape(self) -> Status<Shape> {
        let within =
            |size: [u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
        let is_possible = within(self.grid, [i32::MAX as u32, 65_535, 65_535])
            && within(self.block, [1024, 1024, 64])
            && self.block.iter().product::<u32>() <= 1024
            && self.shared_bytes <= 1 << 20;
        Error::INVALID_VALUE.unless(is_possible)?;
        Ok(Shape {
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
        })
    }
}

/// `CUlaunchConfig`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LaunchConfig<'a> {
    pub dimensions: Dimensions,
    pub stream: Handle,
    pub attributes: In<'a, Attribute>,
    pub attribute_count: c_uint,
}

impl<'a> LaunchConfig<'a> {
    pub fn attributes(&self) -> Status<&'a [Attribute]> {
        // SAFETY: the count is the array's.
        unsafe { self.attributes.items(self.attribute_count as usize) }
    }
}

/// `kernelParams`: a pointer to each argument.
pub type Pointers<'a> = In<'a, In<'a, u8>>;
/// `extra`: keys and values, which give all arguments in one buffer.
pub type Extra<'a> = In<'a, In<'a, u8>>;

/// A kernel's arguments, in either form.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Arguments<'a> {
    pub pointers: Pointers<'a>,
    pub extra: Extra<'a>,
}

impl<'a> Arguments<'a> {
    pub fn new(pointers: Pointers<'a>, extra: Extra<'a>) -> Self {
        Self { pointers, extra }
    }

    /// The bytes of each argument of `kernel`, which must be the one that they were given for.
    pub fn split(self, kernel: &Function) -> Status<Vec<&'a [u8]>> {
        let places = parameter_places(kernel);
        if self.extra.is_null() || kernel.params.is_empty() {
            // SAFETY: there is a pointer for each parameter, to as many bytes as it has.
            return unsafe {
                let pointers = self.pointers.items(kernel.params.len())?.iter();
                pointers
                    .zip(places)
                    .map(|(p, place)| p.items(place.len()))
                    .collect()
            };
        }
        Error::INVALID_VALUE.unless(self.pointers.is_null())?;
        let buffer = self.buffer()?;
        places
            .map(|place| buffer.get(place).ok_or(Error::INVALID_VALUE))
            .collect()
    }

    fn buffer(self) -> Status<&'a [u8]> {
        let (mut start, mut size) = (In::default(), 0);
        // SAFETY: the list goes on until a null key, and each other key has a value. Key 1 gives
        // the buffer, and key 2 points to its size.
        unsafe {
            for index in (0..).step_by(2) {
                let value = || self.extra.items(index + 2).map(|list| list[index + 1]);
                match self.extra.items(index + 1)?[index].address() {
                    0 => break,
                    1 => start = value()?,
                    2 => size = u64::from_le_bytes(value()?.items(8)?.as_chunks().0[0]),
                    _ => return Err(Error::INVALID_VALUE),
                }
            }
            start.items(size as usize)
        }
    }
}

/// Where each of a kernel's parameters lies among them all.
pub fn parameter_places(kernel: &Function) -> impl Iterator<Item = Range<usize>> {
    kernel.params.iter().scan(0_usize, |end, param| {
        let start = end.next_multiple_of(param.alignment().max(1) as usize);
        *end = start + param.size().min(u32::MAX.into()) as usize;
        Some(start..*end)
    })
}

/// `CUDA_KERNEL_NODE_PARAMS_v1`, and `cudaKernelNodeParams`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct OldKernelNode<'a> {
    pub function: Handle,
    pub dimensions: Dimensions,
    pub arguments: Arguments<'a>,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2` and `_v3`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct KernelNode<'a> {
    pub launch: OldKernelNode<'a>,
    /// What is launched if there is no function.
    pub kernel: Handle,
    pub context: Handle,
}

impl<'a> From<OldKernelNode<'a>> for KernelNode<'a> {
    fn from(launch: OldKernelNode<'a>) -> Self {
        Self {
            launch,
            ..Self::default()
        }
    }
}

impl KernelNode<'_> {
    /// The function, or else the kernel.
    pub fn callee(&self) -> Handle {
        match self.launch.function {
            0 => self.kernel,
            function => function,
        }
    }
}

/// `CUgraphNodeParams`, seen as a kernel's. A child graph's handle is where the function is.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AnyNode<'a> {
    pub kind: c_int,
    pub reserved: [c_int; 3],
    pub kernel: KernelNode<'a>,
    pub rest: [u64; 21],
}

/// `CUtensorMap`.
pub type TensorMap = [u8; 128];

const _: () = assert!(size_of::<Attribute>() == 72 && size_of::<LaunchConfig<'_>>() == 56);
const _: () = assert!(size_of::<KernelNode<'_>>() == 72 && size_of::<AnyNode<'_>>() == 256);
