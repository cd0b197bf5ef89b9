//! Tells `ptxas` how many registers an instrumented kernel may use.
//!
//! A budget is stated as the blocks that a multiprocessor must hold, and `ptxas` spills to meet it.
//! It cannot always: one `wgmma` needs all its operands in registers.

use grace_analyze::SurveyedKernel;
use grace_cuda::Usage;
use grace_ir::{Description, Hint, describe};
use grace_ptx::{Directive, Function};

use crate::Config;

/// About how many registers the runtime's state and a probe take.
const RUNTIME_REGISTERS: u32 = 6;
/// The directives by which a kernel states its own budget.
const BUDGETS: [&str; 2] = ["minnctapersm", "maxnreg"];

/// How few registers an instrumented kernel is held to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Budget {
    /// The kernel's own budget. If it has none, hardly more registers than the original uses, and
    /// no more than [`Budget::OneWave`] allows.
    Tight,
    /// As many as let a grid that fits the card at once still do so.
    OneWave,
    /// As many as one block can have.
    Unlimited,
}

/// Gives the kernel's `entry` its launch bounds. It is launched with `shared_bytes`.
pub(crate) fn bound_registers(
    entry: &mut Function,
    kernel: &SurveyedKernel<'_>,
    config: &Config,
    shared_bytes: u32,
) {
    let has_own_budget = BUDGETS.iter().any(|name| entry.directive(name).is_some());
    let keeps_own = (has_own_budget && config.budget == Budget::Tight) || trades_registers(kernel);
    // A budget is reckoned for the largest block that the bounds allow, so they name this one.
    if !keeps_own {
        let is_replaced = |name: &str| name == "maxntid" || BUDGETS.contains(&name);
        (entry.directives).retain(|directive| !is_replaced(&directive.name));
    }
    let directive = |name: &str, values: &[u32]| Directive {
        name: name.into(),
        values: values.into(),
    };
    // `ptxas` refuses `.maxntid` beside `.reqntid`.
    if entry.directive("maxntid").is_none() && entry.directive("reqntid").is_none() {
        (entry.directives).push(directive("maxntid", &kernel.shape.block));
    }
    if let Some(blocks) = resident_blocks(kernel, config, shared_bytes).filter(|_| !keeps_own) {
        entry.directives.push(directive("minnctapersm", &[blocks]));
    }
}

/// The blocks that a multiprocessor is to hold. With no count of the original's registers there is
/// nothing to go by.
fn resident_blocks(kernel: &SurveyedKernel<'_>, config: &Config, shared_bytes: u32) -> Option<u32> {
    let (card, registers, warps) = (&config.card, config.registers?, kernel.shape.warps());
    let original = Usage {
        registers: Some(registers),
        shared_bytes: kernel.layout.size,
    };
    let needed = card.blocks_to_keep(&kernel.shape, kernel.cluster_size(), original);
    let instrumented = Usage {
        registers: Some(registers.saturating_add(RUNTIME_REGISTERS)),
        shared_bytes,
    };
    let blocks = match config.budget {
        Budget::Tight => (card.occupancy(warps, instrumented)).max(needed.unwrap_or(1)),
        Budget::OneWave => needed?,
        Budget::Unlimited => return None,
    };
    Some(blocks.min(card.residency(warps, shared_bytes)))
}

/// Whether warps hand registers to each other with `setmaxnreg`. The counts that they name add up
/// only under the kernel's own bounds; under others, a warp could wait for registers for ever.
fn trades_registers(kernel: &SurveyedKernel<'_>) -> bool {
    let functions = (kernel.functions.iter()).map(|&id| kernel.module.function(id));
    let mut instructions = functions.flat_map(Function::instructions);
    instructions
        .any(|(_, instruction)| describe(instruction) == Description::Hint(Hint::SetRegisterCount))
}
