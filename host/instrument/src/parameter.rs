//! Finds reads that the parameter for the workspace would turn from faults into valid ones.

use grace_cuda::parameter_ranges;
use grace_ir::describe;
use grace_ptx::{Address, Base, Function, Instruction};

/// The line of a load that names a parameter, and ends past the last one but within the added one.
/// An address that is computed is not followed.
pub(crate) fn read_past_last(kernel: &Function) -> Option<u32> {
    let ranges: Vec<_> = parameter_ranges(kernel).collect();
    let size = ranges.last()?.end;
    let added = size + 1..=size.next_multiple_of(size_of::<u64>()) + size_of::<u64>();
    let end_of = |load: &Instruction| {
        let Address {
            base: Base::Symbol(name),
            offset,
        } = load.address()?
        else {
            return None;
        };
        let index = kernel.params.iter().position(|param| param.name == *name)?;
        let end = ranges[index].start + describe(load).access()?.bytes()? as usize;
        end.checked_add_signed(*offset as isize)
    };
    let mut instructions = kernel.instructions().map(|(_, instruction)| instruction);
    let found = instructions.find(|load| end_of(load).is_some_and(|end| added.contains(&end)));
    Some(found?.line)
}
