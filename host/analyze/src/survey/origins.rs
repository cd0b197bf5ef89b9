//! Which shared variable each register's value may derive from.
//!
//! Values flow from every source of an instruction to its destination, through parameters, and
//! through memory, which is one node. Order of execution is ignored, so the answer errs towards
//! "several". But a value that only predicates or branches carry, or that the host passes in, is
//! not seen: see [`SurveyedKernel::assumed_elsewhere`](crate::SurveyedKernel::assumed_elsewhere).

use grace_ir::{Computation, Dataflow, Description, describe};
use grace_ptx::{
    Base, Call, FunctionId, Instruction, Module, Name, Operand, Reg, SharedLayout, Space, Type,
    Variable,
};
use rustc_hash::FxHashMap;

/// Where a value may come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Origin {
    /// From no shared address.
    #[default]
    Elsewhere,
    /// From the address of this symbol of the layout, and of no other.
    Symbol(usize),
    /// From several, or from a shared address that names none.
    Several,
}

impl Origin {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Elsewhere, origin) | (origin, Self::Elsewhere) => origin,
            (a, b) if a == b => a,
            _ => Self::Several,
        }
    }
}

type Node = usize;

/// All memory but parameters.
const MEMORY: Node = 0;

pub(super) struct Origins<'m> {
    module: &'m Module,
    symbols: FxHashMap<Name, Origin>,
    callees: FxHashMap<&'m str, FunctionId>,
    first_register: FxHashMap<FunctionId, Node>,
    parameters: FxHashMap<(FunctionId, &'m str), Node>,
    origins: Vec<Origin>,
    edges: Vec<(Node, Node)>,
    /// The results of `cvta.shared`, which are shared addresses whatever they came from.
    converted: Vec<Node>,
}

impl<'m> Origins<'m> {
    pub fn new(module: &'m Module, functions: &[FunctionId], layout: &SharedLayout) -> Self {
        // The dynamic arrays are all the same bytes, so the first stands for them all.
        let dynamic = layout.symbols.iter().position(|symbol| symbol.is_dynamic);
        let symbols = layout.symbols.iter().enumerate().map(|(index, symbol)| {
            let index = dynamic.filter(|_| symbol.is_dynamic).unwrap_or(index);
            (symbol.name.clone(), Origin::Symbol(index))
        });
        let mut this = Self {
            module,
            symbols: symbols.collect(),
            callees: FxHashMap::default(),
            first_register: FxHashMap::default(),
            parameters: FxHashMap::default(),
            origins: vec![Origin::Elsewhere],
            edges: Vec::new(),
            converted: Vec::new(),
        };
        functions.iter().for_each(|&id| this.declare(id));
        for name in module.address_taken() {
            if let Some(&id) = this.callees.get(&**name) {
                this.open_to_any_caller(id);
            }
        }
        for (place, instruction) in module.instructions(functions) {
            this.connect(place.function, instruction);
        }
        this.propagate();
        this
    }

    /// The origin of the address in an instruction's memory operand.
    pub fn of_address(&self, function: FunctionId, base: &Base) -> Origin {
        match base {
            Base::Reg(reg) => self.origins[self.register(function, *reg)],
            Base::Symbol(name) => self.symbols.get(name).copied().unwrap_or_default(),
            Base::Absolute => Origin::Elsewhere,
        }
    }

    fn declare(&mut self, id: FunctionId) {
        let function = self.module.function(id);
        if function.is_defined && !function.is_entry {
            self.callees.insert(&function.name, id);
        }
        let first = self.origins.len();
        self.first_register.insert(id, first);
        let mut next = first + function.registers.len();
        let signature = function.params.iter().chain(&function.returns);
        for variable in signature.chain(function.variables().filter(|v| v.space == Space::Param)) {
            let node = variable.register.map_or(next, |reg| first + reg.index());
            self.parameters.insert((id, &variable.name), node);
            next += 1;
        }
        self.origins.resize(next, Origin::Elsewhere);
    }

    fn register(&self, function: FunctionId, reg: Reg) -> Node {
        self.first_register[&function] + reg.index()
    }

    fn formal(&self, function: FunctionId, variable: &'m Variable) -> Node {
        self.parameters[&(function, &*variable.name)]
    }

    /// The nodes of an operand's registers and parameter variables, but not of an address's base.
    fn nodes(&self, function: FunctionId, operand: &'m Operand) -> Vec<Node> {
        let types = &self.module.function(function).registers;
        let mut nodes = Vec::new();
        operand.visit_leaves(&mut |leaf| match leaf {
            Operand::Reg(reg) | Operand::Selected { reg, .. }
                if types[reg.index()] != Type::Pred =>
            {
                nodes.push(self.register(function, *reg));
            }
            Operand::Symbol(name, _) => nodes.extend(self.parameters.get(&(function, &**name))),
            _ => {}
        });
        nodes
    }

    /// Lets the value of `source` reach each of `targets`.
    fn flow(&mut self, function: FunctionId, source: &'m Operand, targets: &[Node]) {
        for node in self.nodes(function, source) {
            self.edges
                .extend(targets.iter().map(|&target| (node, target)));
        }
        source.visit_leaves(&mut |leaf| {
            if let Operand::Symbol(name, _) = leaf
                && let Some(&origin) = self.symbols.get(name)
            {
                targets
                    .iter()
                    .for_each(|&t| self.origins[t] = self.origins[t].join(origin));
            }
        });
    }

    fn open_to_any_caller(&mut self, id: FunctionId) {
        let function = self.module.function(id);
        for variable in &function.params {
            self.edges.push((MEMORY, self.formal(id, variable)));
        }
        for variable in &function.returns {
            self.edges.push((self.formal(id, variable), MEMORY));
        }
    }

    fn connect(&mut self, function: FunctionId, instruction: &'m Instruction) {
        if let Some(call) = instruction.call() {
            return self.connect_call(function, call);
        }
        let written = instruction.destination().map(|d| self.nodes(function, d));
        let mut targets = written.unwrap_or_default();
        if let Some(address) = instruction.address() {
            let cell = match &address.base {
                Base::Symbol(name) => self.parameters.get(&(function, &**name)).copied(),
                _ => None,
            };
            let cell = cell.unwrap_or(MEMORY);
            self.edges
                .extend(targets.drain(..).map(|target| (cell, target)));
            targets.push(cell);
        } else if converts_shared_address(instruction) {
            self.converted.extend(&targets);
        }
        for source in instruction.sources() {
            self.flow(function, source, &targets);
            // A parameter whose address is taken can be reached as memory from then on.
            if let Operand::Symbol(name, _) = source
                && let Some(&node) = self.parameters.get(&(function, &**name))
            {
                self.edges.extend([(node, MEMORY), (MEMORY, node)]);
            }
        }
    }

    fn connect_call(&mut self, function: FunctionId, call: Call<'m>) {
        let callee = match call.callee {
            Operand::Symbol(name, _) => self.callees.get(&**name).copied(),
            _ => None,
        };
        let formal = |this: &Self, index: usize, is_result: bool| {
            let Some(id) = callee else { return MEMORY };
            let callee = this.module.function(id);
            let list = if is_result {
                &callee.returns
            } else {
                &callee.params
            };
            list.get(index).map_or(MEMORY, |v| this.formal(id, v))
        };
        for (index, argument) in call.arguments.iter().enumerate() {
            self.flow(function, argument, &[formal(self, index, false)]);
        }
        for (index, result) in call.results.iter().enumerate() {
            let source = formal(self, index, true);
            for node in self.nodes(function, result) {
                self.edges.push((source, node));
            }
        }
    }

    fn propagate(&mut self) {
        self.edges.sort_unstable();
        self.spread((0..self.origins.len()).collect());
        let mut nameless = std::mem::take(&mut self.converted);
        nameless.retain(|&node| self.origins[node] == Origin::Elsewhere);
        nameless
            .iter()
            .for_each(|&node| self.origins[node] = Origin::Several);
        self.spread(nameless);
    }

    fn spread(&mut self, mut changed: Vec<Node>) {
        while let Some(node) = changed.pop() {
            // What is loaded may be an index as well as an address, so it names no symbol.
            let origin = match self.origins[node] {
                Origin::Elsewhere => continue,
                _ if node == MEMORY => Origin::Several,
                origin => origin,
            };
            let first = self.edges.partition_point(|&(from, _)| from < node);
            for &(_, target) in self.edges[first..]
                .iter()
                .take_while(|&&(from, _)| from == node)
            {
                let joined = self.origins[target].join(origin);
                if std::mem::replace(&mut self.origins[target], joined) != joined {
                    changed.push(target);
                }
            }
        }
    }
}

fn converts_shared_address(instruction: &Instruction) -> bool {
    matches!(
        describe(instruction),
        Description::Compute(Computation::ConvertAddress {
            space: Space::Shared | Space::SharedCluster,
            ..
        })
    )
}
