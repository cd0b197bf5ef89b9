//! Puts the rewritten functions and the runtime's together as a module.

use grace_analyze::SurveyedKernel;
use grace_ir::{Operation, Operator, Variant, respell};
use grace_ptx::{
    Address, Base, Function, FunctionId, Initial, Instruction, Module, Name, Operand, Space,
    Statement, Type, Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Config;
use crate::budget::bound_registers;
use crate::rewrite::Rewriter;
use crate::runtime::{Linked, SHARED};

/// The oldest PTX version and architecture that have all the runtime's instructions.
const OLDEST_VERSION: (u32, u32) = (7, 0);
const OLDEST_ARCHITECTURE: u32 = 70;

pub(crate) fn assemble(rewriter: &Rewriter<'_>, config: &Config, shared_bytes: u32) -> Module {
    let kernel = rewriter.kernel;
    let original = kernel.module;
    let offsets = kernel
        .layout
        .symbols
        .iter()
        .map(|s| (s.name.clone(), i64::from(s.bytes.start)));
    let is_debug = original.is_debug();
    let adapter = Adapter {
        kernel,
        offsets: offsets.collect(),
        is_debug,
        config,
        shared_bytes,
    };

    let address_taken: FxHashSet<&Name> = original.address_taken().into_iter().collect();
    let mut functions = Vec::new();
    for (id, function) in (0..).map(FunctionId).zip(&original.functions) {
        if kernel.functions.contains(&id) {
            functions.push(adapter.adapt(rewriter.rewrite(id)));
        } else if address_taken.contains(&function.name) {
            functions.push(unreachable(function));
        }
    }
    let called = add_runtime(&mut functions, rewriter.runtime);

    let mut variables = original.variables.clone();
    variables.retain(|variable| variable.space != Space::Shared);
    variables.push(Variable {
        linkage: Some("extern".into()),
        align: Some(kernel.layout.alignment),
        dims: vec![0],
        ..Variable::new(SHARED, Space::Shared, Type::B8)
    });
    variables.push(address_table(called));
    let is_recent = original
        .architecture()
        .is_some_and(|sm| sm >= OLDEST_ARCHITECTURE);
    Module {
        version: original.version.max(OLDEST_VERSION),
        target: if is_recent {
            original.target.clone()
        } else {
            vec![format!("sm_{OLDEST_ARCHITECTURE}")]
        },
        variables,
        functions,
        aliases: Vec::new(),
        files: original.files.clone(),
        locations: original.locations.clone(),
    }
}

/// Stands in for a function that a table names but that this kernel cannot call.
pub(crate) fn unreachable(function: &Function) -> Function {
    Function {
        body: vec![Instruction::new("trap", []).into()],
        ..function.clone()
    }
}

/// Appends the runtime's functions that are called, and not inlined. Returns their names.
fn add_runtime(functions: &mut Vec<Function>, runtime: &Linked) -> Vec<Name> {
    let first = functions.len();
    let mut added = FxHashSet::default();
    let mut next = 0;
    while let Some(function) = functions.get(next) {
        next += 1;
        let callees = function
            .instructions()
            .filter_map(|(_, i)| match i.call()?.callee {
                Operand::Symbol(name, _) if added.insert(name.clone()) => runtime.callable(name),
                _ => None,
            });
        let callees: Vec<Function> = callees.collect();
        functions.extend(callees);
    }
    functions[first..]
        .iter()
        .map(|function| function.name.clone())
        .collect()
}

/// A table that nothing reads. `ptxas` makes a function whose address is taken save the registers
/// that it uses. Otherwise it adds them to the caller's, and the hot path pays for the rare one.
fn address_table(functions: Vec<Name>) -> Variable {
    let address = |symbol| Initial::Address {
        symbol,
        offset: 0,
        generic: false,
        mask: None,
    };
    Variable {
        linkage: Some("visible".into()),
        dims: vec![functions.len() as u64],
        init: functions.into_iter().map(address).collect(),
        ..Variable::new("grace_functions", Space::Global, Type::U64)
    }
}

/// Makes a function fit the new module, without changing what it computes.
struct Adapter<'a> {
    kernel: &'a SurveyedKernel<'a>,
    /// Where each shared variable is in the one array that replaces them.
    offsets: FxHashMap<Name, i64>,
    is_debug: bool,
    config: &'a Config,
    /// The shared memory that the instrumented kernel is launched with.
    shared_bytes: u32,
}

impl Adapter<'_> {
    fn adapt(&self, mut function: Function) -> Function {
        function
            .body
            .retain(|s| !matches!(s, Statement::Variable(v) if v.space == Space::Shared));
        for statement in &mut function.body {
            if let Statement::Instruction(instruction) = statement {
                instruction
                    .operands
                    .iter_mut()
                    .for_each(|o| o.rewrite_leaves(&mut |l| self.relocate(l)));
                if self.is_debug {
                    forbid_fusing(instruction);
                }
            }
        }
        if function.is_entry {
            bound_registers(&mut function, self.kernel, self.config, self.shared_bytes);
        }
        function
    }

    fn relocate(&self, leaf: &mut Operand) {
        match leaf {
            Operand::Symbol(name, offset)
            | Operand::Address(Address {
                base: Base::Symbol(name),
                offset,
            }) => {
                if let Some(start) = self.offsets.get(name) {
                    (*name, *offset) = (SHARED.into(), offset.wrapping_add(*start));
                }
            }
            Operand::Special(name) if &**name == "%dynamic_smem_size" => {
                *leaf = Operand::int(self.kernel.shape.shared_bytes);
            }
            Operand::Special(name) if &**name == "%total_smem_size" => {
                *leaf = Operand::int(self.kernel.layout.size);
            }
            _ => {}
        }
    }
}

/// `ptxas` does not optimise a debug module, but it does optimise the instrumented one. An explicit
/// rounding keeps it from fusing a product into a sum, which would change the result.
fn forbid_fusing(instruction: &mut Instruction) {
    let may_fuse = |operation: Operation| {
        let is_float =
            !operation.is_integer() && !matches!(operation.ty, Type::U16x2 | Type::S16x2);
        matches!(
            operation.operator,
            Operator::Add | Operator::Sub | Operator::Mul
        ) && is_float
            && operation.variant != Variant::Rounded
    };
    if Operation::of(instruction).is_some_and(may_fuse) {
        instruction.opcode = respell::rounded(&instruction.opcode);
    }
}
