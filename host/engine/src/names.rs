//! Names the global memory that findings are about.
//!
//! A check gives an access of global memory with its address for an offset, and no symbol. It is
//! named here by its variable; or else by the nearest pointer at or below it, in the same
//! allocation, among the kernel's arguments; or else by its allocation alone. So a tensor is told
//! from its neighbours in a caching allocator's block.

use std::sync::Arc;

use grace_emulate::{GlobalVariable, Region, region_of};
use grace_ptx::Function;
use grace_report::{Access, Allocation, Buffer, Kind, MemoryKind, PointerArgument, Report, Space};

/// What a program's host knows of the allocation that holds an address.
#[derive(Clone, Debug)]
pub struct Allocated {
    /// Its first address.
    pub start: u64,
    /// What kind of memory it is.
    pub memory: MemoryKind,
    /// The managed variable that it is, as mangled.
    pub variable: Option<String>,
    /// What a report says of it, but for the offset.
    pub allocation: Allocation,
}

/// What one launch's addresses can be named by.
#[derive(Clone, Debug, Default)]
pub struct BufferNames {
    variables: Arc<[GlobalVariable]>,
    /// Each aligned word of the arguments that may be a pointer, with its argument and its byte.
    pointers: Vec<(u64, u32, Option<u32>)>,
    /// In a program, finds the allocation that holds an address, or that it has run out of.
    pub allocations: Option<fn(u64) -> Option<Allocated>>,
}

impl BufferNames {
    /// For a launch with the bytes of these arguments, of a module that has these variables.
    pub fn new(variables: &Arc<[GlobalVariable]>, arguments: &[Vec<u8>]) -> Self {
        let mut pointers = Vec::new();
        for (index, bytes) in (0..).zip(arguments) {
            for (byte, &word) in (0..).step_by(8).zip(bytes.as_chunks().0) {
                let address = u64::from_le_bytes(word);
                if matches!(region_of(address), Region::Allocation(_)) {
                    pointers.push((address, index, (bytes.len() > 8).then_some(byte)));
                }
            }
        }
        Self {
            variables: variables.clone(),
            pointers,
            allocations: None,
        }
    }

    /// Names each access of global memory in a report on `kernel` that has no name yet.
    pub(crate) fn apply(&self, report: &mut Report, kernel: &Function) {
        for finding in &mut report.findings {
            // An access that has left its own variable is not to be named after the next.
            let by_variable = finding.kind != Kind::OutOfBounds;
            for access in &mut finding.accesses {
                self.name(access, Some(kernel), by_variable);
            }
        }
    }

    /// Names an access, if it is of global memory and has no name yet.
    pub fn name(&self, access: &mut Access, kernel: Option<&Function>, by_variable: bool) {
        let is_named = access.symbol.is_some() || access.buffer.is_some();
        if access.space != Some(Space::Global) || is_named {
            return;
        }
        let address = access.offset.cast_unsigned();
        let from = |start: u64| address.wrapping_sub(start).cast_signed();
        if let Some(variable) = self.variables.iter().find(|v| v.bytes.contains(&address)) {
            if by_variable {
                access.symbol = Some(variable.name.to_string());
                access.offset = from(variable.bytes.start);
            }
            return;
        }
        let known = self.allocations.and_then(|find| find(address));
        let mut buffer = Buffer::default();
        let extent = match (known, region_of(address)) {
            (Some(known), _) if known.variable.is_some() => {
                (access.symbol, access.offset) = (known.variable, from(known.start));
                return;
            }
            (Some(known), _) => {
                let (start, offset) = (known.start, from(known.start));
                let end = start + known.allocation.bytes;
                (buffer.memory, access.offset) = (known.memory, offset);
                buffer.allocation = Some(Allocation {
                    offset,
                    ..known.allocation
                });
                start..end
            }
            (None, Region::Heap(start)) => {
                (buffer.memory, access.offset) = (MemoryKind::Heap, from(start));
                0..0
            }
            (None, Region::Allocation(slot)) if self.allocations.is_none() => slot,
            (None, Region::Allocation(_) | Region::Other) => return,
        };
        let within = self.pointers.iter().filter(|(at, ..)| extent.contains(at));
        let nearest = within.min_by_key(|&&(at, index, byte)| {
            (at > address, at.abs_diff(address), byte.is_some(), index)
        });
        let is_cached = buffer.allocation.as_ref().is_some_and(|it| it.is_cached);
        // In a caching allocator's block, a pointer that lies above is another array's.
        if let Some(&(at, index, byte)) = nearest.filter(|(at, ..)| *at <= address || !is_cached) {
            let name = kernel.and_then(|kernel| given_name(kernel, index));
            buffer.argument = Some(PointerArgument { index, byte, name });
            access.offset = from(at);
        }
        access.buffer = (buffer != Buffer::default()).then(|| buffer.into());
    }
}

/// The name of a parameter, unless a compiler made it up, as `KERNEL_param_0`.
fn given_name(kernel: &Function, index: u32) -> Option<String> {
    let name = &kernel.params.get(index as usize)?.name;
    (!name.ends_with(&format!("param_{index}"))).then(|| name.to_string())
}
