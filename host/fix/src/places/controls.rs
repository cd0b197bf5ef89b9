//! Finds the instructions that decide whether a thread reaches a place, across calls.

use std::collections::{BTreeMap, BTreeSet};

use grace_ir::{Control, control};
use grace_ptx::{FunctionId, Module, Name, Operand, Place};

use super::Point;
use super::flow::Flow;

/// Who calls each function of a kernel.
pub struct Calls<'a> {
    module: &'a Module,
    entry: FunctionId,
    flows: &'a BTreeMap<FunctionId, Flow>,
    callers: BTreeMap<&'a Name, Vec<Place>>,
    /// Each `exit` of a device function. Its caller's flow does not show that it may not return.
    exits: Vec<Place>,
    address_taken: BTreeSet<&'a Name>,
}

impl<'a> Calls<'a> {
    pub fn new(
        module: &'a Module,
        entry: FunctionId,
        flows: &'a BTreeMap<FunctionId, Flow>,
    ) -> Self {
        let mut callers: BTreeMap<_, Vec<Place>> = BTreeMap::new();
        let mut exits = Vec::new();
        for &function in flows.keys() {
            for (statement, instruction) in module.function(function).instructions() {
                let place = Place {
                    function,
                    statement,
                };
                if let Some(Operand::Symbol(name, _)) = instruction.call().map(|call| call.callee) {
                    callers.entry(name).or_default().push(place);
                } else if function != entry && control(instruction) == Some(Control::Exit) {
                    exits.push(place);
                }
            }
        }
        Self {
            module,
            entry,
            flows,
            callers,
            exits,
            address_taken: module.address_taken().into_iter().collect(),
        }
    }

    /// The branches and guarded calls that control `points`; `None` if a call through a pointer may.
    pub fn controls(&self, points: &BTreeSet<(FunctionId, Point)>) -> Option<BTreeSet<Place>> {
        let mut controls = BTreeSet::new();
        let mut open = self.exits.clone();
        for &(function, ref point) in points {
            let branches = self.flows[&function].controls(point);
            controls.extend(branches.map(|statement| Place {
                function,
                statement,
            }));
            open.extend(self.calls_of(function)?);
        }
        let mut seen = BTreeSet::new();
        while let Some(place) = open.pop() {
            if !seen.insert(place) {
                continue;
            }
            let branches = self.flows[&place.function].branches.iter();
            let branches = branches.filter(|branch| branch.controls(place.statement));
            controls.extend(branches.map(|branch| Place {
                statement: branch.at,
                ..place
            }));
            controls.extend(self.module.instruction(place)?.guard.map(|_| place));
            open.extend(self.calls_of(place.function)?);
        }
        Some(controls)
    }

    fn calls_of(&self, function: FunctionId) -> Option<&[Place]> {
        let name = &self.module.function(function).name;
        let is_known = function == self.entry || !self.address_taken.contains(name);
        is_known.then(|| self.callers.get(name).map_or(&[][..], Vec::as_slice))
    }
}
