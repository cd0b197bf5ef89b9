//! Finds the stores by which a kernel may copy a tensor map from its arguments to shared memory.

use grace_ptx::Space;

use super::{Draft, Operator};
use crate::prove::domain::Operation;
use crate::prove::program::{Action, Slot, Step};

/// The slot with the address of the parameter that `value` holds after `ops`, if they load it.
fn source(ops: &[Operator], mut value: Slot) -> Option<Slot> {
    for (index, Operator { step, .. }) in ops.iter().enumerate().rev() {
        match step.action {
            _ if step.to != Some(value) => {}
            Action::Compute(Operation::Copy) => value = step.from[0],
            Action::Load {
                space: Some(Space::Param),
                ..
            } => {
                let is_changed = ops[index..]
                    .iter()
                    .any(|op| op.step.to == Some(step.from[0]));
                return (!is_changed).then_some(step.from[0]);
            }
            _ => return None,
        }
    }
    None
}

impl Draft<'_> {
    /// Adds an [`Action::CopyArgument`] after each such store, in a kernel that publishes maps.
    pub(super) fn mark_copied_arguments(&mut self) {
        if !self.traced.publish_maps() {
            return;
        }
        for block in &mut self.blocks {
            for index in (0..block.ops.len()).rev() {
                let store = &block.ops[index];
                if let Action::Store {
                    space,
                    site: Some(_),
                } = store.step.action
                    && let [address, value] = store.step.from[..]
                    && let Some(source) = source(&block.ops[..index], value)
                {
                    let bits = self.widths[value.index()];
                    let step = Step {
                        action: Action::CopyArgument { space, bits },
                        from: vec![address, source],
                        ..store.step
                    };
                    block.ops.insert(
                        index + 1,
                        Operator {
                            step,
                            ..store.clone()
                        },
                    );
                }
            }
        }
    }
}
