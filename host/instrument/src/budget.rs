//! Tells `ptxas` how many registers an instrumented kernel may use.

use grace_analyze::Kernel;
use grace_ptx::{Directive, Function, WARP_SIZE};

use crate::Config;

/// Registers in a multiprocessor, on every architecture since then.
const REGISTER_FILE: u32 = 1 << 16;
/// About how many registers the runtime's state and a probe take.
const RUNTIME_REGISTERS: u32 = 6;

/// Makes `ptxas` use no more registers than the block can have, and if the original's are known,
/// hardly more than those. The kernel's own launch bounds are kept.
pub(crate) fn bound_registers(
    function: &mut Function,
    kernel: &Kernel<'_>,
    config: &Config,
    shared_bytes: u32,
) {
    let directive = |name: &str, values: &[u32]| Directive {
        name: name.into(),
        values: values.into(),
    };
    let own = function
        .directive("maxntid")
        .or(function.directive("reqntid"));
    let extents = own.unwrap_or(&kernel.shape.block).to_vec();
    if own.is_none() {
        function.directives.push(directive("maxntid", &extents));
    }
    let has_budget = function
        .directive("minnctapersm")
        .or(function.directive("maxnreg"))
        .is_some();
    if let Some(registers) = config.registers.filter(|_| !has_budget) {
        let warps = extents
            .iter()
            .fold(1_u32, |n, &e| n.saturating_mul(e))
            .div_ceil(WARP_SIZE)
            .max(1);
        let (machine, warps) = (&config.machine, warps.min(32));
        let fitting = |registers: u32| {
            REGISTER_FILE / (registers.max(1).next_multiple_of(8) * WARP_SIZE * warps)
        };
        let needed = machine
            .one_wave(&kernel.shape, fitting(registers))
            .unwrap_or(1);
        let blocks = fitting(registers.saturating_add(RUNTIME_REGISTERS)).max(needed);
        let blocks = blocks.clamp(1, machine.residency(warps, shared_bytes));
        function
            .directives
            .push(directive("minnctapersm", &[blocks]));
    }
}
