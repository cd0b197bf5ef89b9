//! A launch's arguments, placed in some device's memory.

use std::borrow::Cow;

use anyhow::{Context, Result};
use grace_emulate::{Memory, TensorMap};
use grace_gpu::ExclusiveDevice;
use grace_launch::{Argument, Launch, TENSOR_MAP_BYTES, Tensor};

use crate::trace::{BoxShape, TensorMaps};

/// Where arguments can be placed: a device, or the emulator's own memory.
pub(crate) trait Allocator {
    fn reserve(&mut self, bytes: usize) -> Result<u64>;
    fn encode(&self, map: &TensorMap) -> Result<[u8; TENSOR_MAP_BYTES]>;
}

impl Allocator for dyn ExclusiveDevice + '_ {
    fn reserve(&mut self, bytes: usize) -> Result<u64> {
        self.allocate(bytes)
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; TENSOR_MAP_BYTES]> {
        self.encode_tensor_map(map)
    }
}

impl Allocator for Memory {
    fn reserve(&mut self, bytes: usize) -> Result<u64> {
        Ok(self.allocate(bytes)?)
    }

    fn encode(&self, map: &TensorMap) -> Result<[u8; TENSOR_MAP_BYTES]> {
        Ok(map.encode()?)
    }
}

#[derive(Default)]
pub(crate) struct Bound<'l> {
    /// The bytes of each parameter.
    pub params: Vec<Vec<u8>>,
    /// Every allocation's address, with what it must hold when the kernel starts.
    pub inputs: Vec<(u64, Cow<'l, [u8]>)>,
    pub tensor_maps: TensorMaps,
    /// The address and size of each argument that is a buffer.
    buffers: Vec<Option<(u64, usize)>>,
}

impl<'l> Bound<'l> {
    /// Allocates the buffers. The caller fills them from `inputs`.
    pub fn new(launch: &'l Launch, memory: &mut (impl Allocator + ?Sized)) -> Result<Self> {
        let mut bound = Self::default();
        for argument in &launch.arguments {
            let mut address = 0;
            let mut param = argument.bind(|contents| {
                let added = bound.add(contents.into(), memory);
                added.inspect(|&at| address = at)
            })?;
            if let Argument::Tensor(tensor) = argument {
                param = bound.bind_map(tensor, address, memory)?;
            }
            bound.params.push(param);
            let buffer = argument.contents().map(|bytes| (address, bytes.len()));
            bound.buffers.push(buffer);
        }
        Ok(bound)
    }

    fn add(
        &mut self,
        contents: Cow<'l, [u8]>,
        memory: &mut (impl Allocator + ?Sized),
    ) -> Result<u64> {
        let address = memory.reserve(contents.len())?;
        self.inputs.push((address, contents));
        Ok(address)
    }

    /// The parameter for a tensor whose buffer is at `address`.
    fn bind_map(
        &mut self,
        tensor: &Tensor,
        address: u64,
        memory: &mut (impl Allocator + ?Sized),
    ) -> Result<Vec<u8>> {
        let encoded = memory.encode(&tensor.map_at(address))?;
        u32::try_from(tensor.map.box_bytes()).context("a tensor map's box is too large")?;
        self.tensor_maps.insert(&encoded, BoxShape::of(&tensor.map));
        if tensor.by_value {
            return Ok(encoded.into());
        }
        let pointer = self.add(encoded.to_vec().into(), memory)?;
        Ok(pointer.to_le_bytes().into())
    }

    /// How many arguments the launch has.
    pub fn argument_count(&self) -> usize {
        self.buffers.len()
    }

    /// What each argument that is a buffer now holds.
    pub fn read_back(
        &self,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<()>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let mut fetch = |(address, len)| {
            let mut contents = vec![0; len];
            read(address, &mut contents).map(|()| contents)
        };
        let buffers = self.buffers.iter();
        buffers.map(|b| b.map(&mut fetch).transpose()).collect()
    }
}

/// Puts a launch's buffers in the emulator's `memory`, and returns the bytes of each parameter.
pub fn bind_emulated(launch: &Launch, memory: &mut Memory) -> Result<Vec<Vec<u8>>> {
    let bound = Bound::new(launch, memory)?;
    for (address, contents) in &bound.inputs {
        memory.write(*address, contents)?;
    }
    Ok(bound.params)
}
