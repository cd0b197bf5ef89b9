//! Reads a launch out of the driver's structures.

use std::ops::Range;

use grace_ptx::{Function, Shape, Variable};

use crate::abi::*;
use crate::constants::{launch_attribute, launch_parameter};
use crate::{Card, Error, Status};

/// How the blocks of a launch work together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grouping {
    /// The blocks of a cluster along each axis, if the launch gives them.
    pub cluster: Option<[u32; 3]>,
    /// Whether all blocks must be resident at once.
    pub is_cooperative: bool,
}

impl Grouping {
    /// That of `cuLaunchCooperativeKernel`.
    pub const COOPERATIVE: Self = Self {
        cluster: None,
        is_cooperative: true,
    };

    /// The blocks in a cluster.
    pub fn cluster_size(self) -> u32 {
        (self.cluster.into_iter().flatten()).fold(1, u32::saturating_mul)
    }

    /// What a launch's attributes ask for.
    pub fn of(attributes: &[LaunchAttribute]) -> Self {
        let mut grouping = Self::default();
        for attribute in attributes {
            let [x, y, z, ..] = attribute.value.words;
            match attribute.id {
                launch_attribute::COOPERATIVE => grouping.is_cooperative = x != 0,
                launch_attribute::CLUSTER_DIMENSION => {
                    grouping.cluster = (x != 0).then_some([x, y, z]);
                }
                _ => {}
            }
        }
        grouping
    }
}

impl Dimensions {
    /// From a launch's arguments.
    pub fn new(grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Self {
        Self {
            grid,
            block,
            shared_bytes,
        }
    }

    /// The shape, if some GPU could launch it.
    pub fn shape(self) -> Status<Shape> {
        let is_possible = Card::takes_grid(self.grid)
            && Card::takes_block(self.block)
            && self.shared_bytes <= 1 << 20;
        Error::INVALID_VALUE.unless(is_possible)?;
        Ok(Shape {
            grid: self.grid,
            block: self.block,
            shared_bytes: self.shared_bytes,
        })
    }
}

impl<'a> LaunchConfig<'a> {
    /// A launch with these attributes.
    pub fn new(
        dimensions: Dimensions,
        stream: StreamHandle,
        attributes: &'a [LaunchAttribute],
    ) -> Self {
        Self {
            dimensions,
            stream,
            attributes: InArray::new(attributes),
            attribute_count: attributes.len() as c_uint,
        }
    }

    /// Its attributes.
    pub fn attributes(&self) -> Status<&'a [LaunchAttribute]> {
        // SAFETY: the pointer and the count are private, and are only ever set together.
        unsafe { self.attributes.items(self.attribute_count as usize) }
    }
}

impl<'a> Arguments<'a> {
    /// From a launch's arguments.
    pub fn new(pointers: Pointers<'a>, extra: Extra<'a>) -> Self {
        Self { pointers, extra }
    }

    /// The bytes of each argument.
    ///
    /// # Safety
    /// They must have been given for `kernel`, in one of the forms that `cuLaunchKernel` takes.
    pub unsafe fn split(self, kernel: &Function) -> Status<Vec<&'a [u8]>> {
        if self.extra.is_null() || kernel.params.is_empty() {
            let mut arguments = Vec::with_capacity(kernel.params.len());
            // SAFETY: there is a pointer for each parameter, to as many bytes as it has.
            unsafe {
                let pointers = self.pointers.items(kernel.params.len())?;
                for (pointer, param) in pointers.iter().zip(&kernel.params) {
                    arguments.push(pointer.items(parameter_bytes(param))?);
                }
            }
            return Ok(arguments);
        }
        Error::INVALID_VALUE.unless(self.pointers.is_null())?;
        let (mut start, mut size) = (InArray::NULL, 0);
        // SAFETY: the list goes on until its end key, and each other key has a value: the buffer,
        // or a pointer to the buffer's size.
        let buffer = unsafe {
            for index in (0..).step_by(2) {
                let value = || self.extra.items(index + 2).map(|list| list[index + 1]);
                match self.extra.items(index + 1)?[index].address().0 {
                    launch_parameter::END_AS_INT => break,
                    launch_parameter::BUFFER_POINTER_AS_INT => start = value()?,
                    launch_parameter::BUFFER_SIZE_AS_INT => {
                        size = usize::from_ne_bytes(
                            value()?.items(size_of::<usize>())?.as_chunks().0[0],
                        );
                    }
                    _ => return Err(Error::INVALID_VALUE),
                }
            }
            start.items(size)?
        };
        parameter_ranges(kernel)
            .map(|range| buffer.get(range).ok_or(Error::INVALID_VALUE))
            .collect()
    }
}

fn parameter_bytes(param: &Variable) -> usize {
    param.size().min(u32::MAX.into()) as usize
}

/// Where each of a kernel's parameters lies among them all.
pub fn parameter_ranges(kernel: &Function) -> impl Iterator<Item = Range<usize>> {
    kernel.params.iter().scan(0_usize, |end, param| {
        let start = end.next_multiple_of(param.alignment().max(1) as usize);
        *end = start + parameter_bytes(param);
        Some(start..*end)
    })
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
    pub fn callee(&self) -> FunctionHandle {
        match self.launch.function {
            FunctionHandle::NULL => self.kernel.into(),
            function => function,
        }
    }
}
