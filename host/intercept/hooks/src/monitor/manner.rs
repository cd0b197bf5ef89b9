//! Sorts a kernel's launches into those that can be checked in the same way.

use std::hash::{Hash, Hasher};
use std::io;
use std::sync::{Arc, Mutex};

use grace_engine::parts::{Kernel, Plan, Proofs};
use grace_ptx::{FunctionId, Module, Shape};

use super::prepared::excerpt;
use crate::abi::Grouping;
use crate::recent::Recent;
use crate::threads::{lock, with_deep_stack};

/// All that the checking of a kernel's launch depends on. Arguments count only through the plan.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Manner {
    pub shape: Shape,
    pub grouping: Grouping,
    plan: Option<SharedPlan>,
}

impl Manner {
    /// That of a launch for which nothing is proved.
    pub fn unproved(shape: Shape, grouping: Grouping) -> Self {
        Self {
            shape,
            grouping,
            plan: None,
        }
    }

    pub fn plan(&self) -> Option<&Plan> {
        self.plan.as_ref().map(|shared| &*shared.0)
    }
}

/// Is compared by its address, which is quick. [`Proofs`] gives equal plans the same one.
#[derive(Clone, Eq)]
struct SharedPlan(Arc<Plan>);

impl PartialEq for SharedPlan {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Hash for SharedPlan {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

/// One kernel's proofs, by its block, its dynamic shared memory and its grouping.
#[derive(Default)]
pub struct Planner(Mutex<Recent<Setup, Arc<Mutex<Proofs>>>>);

type Setup = ([u32; 3], u32, Grouping);

impl Planner {
    /// Adds a plan that holds for these arguments, unless static analysis is off. The kernel is
    /// analysed only if no earlier proof holds.
    pub fn plan(
        &self,
        module: &Module,
        entry: FunctionId,
        manner: Manner,
        arguments: &[impl AsRef<[u8]>],
    ) -> io::Result<Manner> {
        if !super::get().options.prune {
            return Ok(manner);
        }
        let (shape, grouping) = (manner.shape, manner.grouping);
        let values: Vec<_> = arguments.iter().map(|a| value(a.as_ref())).collect();
        let shared = self.proofs((shape.block, shape.shared_bytes, grouping));
        let proofs = &mut *lock(&shared);
        let plan = match proofs.find(shape.grid, &values) {
            Some(plan) => plan,
            None => with_deep_stack(|| {
                let module = excerpt(module, entry, grouping);
                proofs.prove(&Kernel::survey(&module, entry, shape), &values)
            })?,
        };
        Ok(Manner {
            plan: Some(SharedPlan(plan)),
            ..manner
        })
    }

    fn proofs(&self, setup: Setup) -> Arc<Mutex<Proofs>> {
        let mut known = lock(&self.0);
        known.get(&setup).unwrap_or_else(|| {
            let proofs = Arc::<Mutex<Proofs>>::default();
            known.insert(setup, proofs.clone());
            proofs
        })
    }
}

/// An argument as the analyser takes it. One of eight bytes that is far from null is `None`: an
/// address, whose exact value is of no use to a proof.
fn value(bytes: &[u8]) -> Option<&[u8]> {
    let number = bytes.try_into().map_or(0, u64::from_le_bytes);
    (!(1 << 33..1 << 62).contains(&number)).then_some(bytes)
}
