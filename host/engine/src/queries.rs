//! A launch's arguments, as proofs ask about them.

use grace_analyze::{Asked, Query, Value};
use grace_launch::{Argument, Launch};

use crate::DeviceMemory;
use crate::trace::{BoxShape, TensorMaps};

/// Gives the start of the allocation that holds an address, if that can be told.
pub type AllocationOf = fn(u64) -> Option<u64>;

/// The arguments of one launch.
#[derive(Clone, Copy)]
pub enum Arguments<'a> {
    /// Those of a launch file, whose buffers have no addresses yet.
    OfLaunch(&'a Launch),
    /// Those that a program gives.
    OfProgram {
        /// The bytes of each.
        bytes: &'a [&'a [u8]],
        /// The tensor maps that the program has encoded.
        maps: &'a TensorMaps,
        /// Tells which pointers lie apart.
        allocation_of: AllocationOf,
        /// What they point into, unless the launch is made later, as a graph's is.
        memory: Option<&'a dyn DeviceMemory>,
    },
}

/// Whether eight bytes of a program's are far enough from null to be taken for an address, whose
/// exact value is of no use to a proof.
fn is_address(number: u64) -> bool {
    (1 << 33..1 << 62).contains(&number)
}

pub(crate) fn field(bytes: &[u8], offset: usize, bits: u8) -> Option<u64> {
    let bytes = bytes.get(offset..)?.get(..usize::from(bits.div_ceil(8)))?;
    Some((bytes.iter()).rfold(0, |high, &byte| high << 8 | u64::from(byte)))
}

impl<'a> Arguments<'a> {
    /// The bytes of each argument, or `None` if it is an address or may hold one that is not known.
    pub(crate) fn values(self) -> Vec<Option<&'a [u8]>> {
        match self {
            Self::OfLaunch(launch) => {
                Vec::from_iter(launch.arguments.iter().map(|argument| match argument {
                    Argument::Value(bytes) => Some(bytes.as_slice()),
                    Argument::Buffer(_) | Argument::Tensor(_) | Argument::Struct { .. } => None,
                }))
            }
            Self::OfProgram { bytes, .. } => Vec::from_iter(bytes.iter().map(|&bytes| {
                (!is_address(bytes.try_into().map_or(0, u64::from_le_bytes))).then_some(bytes)
            })),
        }
    }

    pub(crate) fn memory(self) -> Option<&'a dyn DeviceMemory> {
        match self {
            Self::OfLaunch(_) => None,
            Self::OfProgram { memory, .. } => memory,
        }
    }

    /// The address in a field of a program's argument.
    pub(crate) fn pointer(self, index: u16, offset: u32) -> Option<u64> {
        match self {
            Self::OfLaunch(_) => None,
            Self::OfProgram { bytes, .. } => {
                field(bytes.get(usize::from(index))?, offset as usize, 64)
            }
        }
    }

    pub(crate) fn answer(
        self,
        Query {
            index,
            offset,
            subject,
        }: Query,
    ) -> Option<Value> {
        let (index, offset) = (usize::from(index), offset as usize);
        let (all, maps, allocation_of) = match self {
            Self::OfLaunch(launch) => return of_launch(&launch.arguments, index, offset, subject),
            Self::OfProgram {
                bytes,
                maps,
                allocation_of,
                ..
            } => (bytes, maps, allocation_of),
        };
        let bytes = *all.get(index)?;
        match subject {
            Asked::Field(bits) => {
                let number = field(bytes, offset, bits)?;
                Some(if is_address(number) {
                    Value::Address
                } else {
                    Value::Number(number)
                })
            }
            Asked::Box => maps
                .get(bytes.get(offset..)?.first_chunk()?)?
                .number()
                .map(Value::Number),
            // Work that has not run yet may write it.
            Asked::BoxBehind(_) => None,
            Asked::IsApartFrom(other, at) | Asked::Beyond(other, at) => {
                let ours = field(bytes, offset, 64)?;
                let theirs = field(all.get(usize::from(other))?, at as usize, 64)?;
                let are_apart = allocation_of(ours)? != allocation_of(theirs)?;
                let answer = match matches!(subject, Asked::IsApartFrom(..)) {
                    true => are_apart.then_some(1),
                    false => (!are_apart).then_some(ours.wrapping_sub(theirs)),
                };
                answer.map(Value::Number)
            }
        }
    }
}

fn of_launch(all: &[Argument], index: usize, offset: usize, subject: Asked) -> Option<Value> {
    let is_buffer =
        |index, offset| of_launch(all, index, offset, Asked::Field(64)) == Some(Value::Address);
    let shape =
        |tensor: &grace_launch::Tensor| BoxShape::of(&tensor.map).number().map(Value::Number);
    match (all.get(index)?, subject) {
        // Each buffer of a launch file is an allocation of its own.
        (_, Asked::IsApartFrom(other, at)) => {
            let theirs = (usize::from(other), at as usize);
            (theirs != (index, offset) && is_buffer(index, offset) && is_buffer(theirs.0, theirs.1))
                .then_some(Value::Number(1))
        }
        (Argument::Value(bytes), Asked::Field(bits)) => {
            field(bytes, offset, bits).map(Value::Number)
        }
        (Argument::Struct { bytes, buffers }, Asked::Field(bits)) => {
            let end = offset + usize::from(bits.div_ceil(8));
            match buffers
                .iter()
                .find(|&&(at, _)| at < end && offset < at + size_of::<u64>())
            {
                Some(&(at, _)) => (at == offset && bits == 64).then_some(Value::Address),
                None => field(bytes, offset, bits).map(Value::Number),
            }
        }
        _ if offset != 0 => None,
        (Argument::Tensor(tensor), Asked::Box) if tensor.by_value => shape(tensor),
        (Argument::Tensor(tensor), _) if tensor.by_value => None,
        (Argument::Tensor(tensor), Asked::BoxBehind(0)) => shape(tensor),
        (Argument::Buffer(_) | Argument::Tensor(_), Asked::Field(64)) => Some(Value::Address),
        _ => None,
    }
}
