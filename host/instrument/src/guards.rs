//! Adds checks to the loads that the proof of a pipeline rests on.
//!
//! Nothing else changes: there is no call and no branch, and shared memory stays where it is. So
//! `ptxas` compiles the pipeline as it would have. A value that is not as expected fills in a record.

use std::collections::BTreeMap;
use std::mem::offset_of;

use grace_analyze::SurveyedKernel;
use grace_analyze::pipeline::{Expected, Guard, Guards};
use grace_device::tables::{Mailbox, Violation, Workspace};
use grace_ptx::{
    Address, Base, Function, FunctionId, Immediate, Initial, Instruction, Module, Operand, Reg,
    Space, Statement, Type, Variable,
};

use crate::module::unreachable;
use crate::probes::Probes;
use crate::{Config, Geometry, Instrumented};

/// The bytes of a key and its word.
const ROW_BYTES: u64 = 16;

/// `guards` are in the kernel's own body, and each has the record with its index.
pub(crate) fn instrument(
    kernel: &SurveyedKernel<'_>,
    guards: &Guards,
    probes: &Probes<'_>,
    config: &Config,
) -> Instrumented {
    let original = kernel.module;
    let address_taken = original.address_taken();
    let table = match &guards.expected {
        Expected::InRange => None,
        Expected::Words(words) => Some(table(original.function(kernel.entry), words)),
    };
    let copy = |(id, function): (FunctionId, &Function)| match id {
        _ if id == kernel.entry => Some(guarded(original, function, &guards.loads, table.as_ref())),
        _ if kernel.functions.contains(&id) => Some(function.clone()),
        _ => (address_taken.contains(&&function.name)).then(|| unreachable(function)),
    };
    let module = Module {
        version: original.version,
        target: original.target.clone(),
        variables: original.variables.iter().chain(&table).cloned().collect(),
        functions: ((0..).map(FunctionId).zip(&original.functions))
            .filter_map(copy)
            .collect(),
        aliases: Vec::new(),
        files: original.files.clone(),
        locations: original.locations.clone(),
    };
    Instrumented {
        module,
        geometry: Geometry {
            shared_bytes: kernel.shape.shared_bytes,
            ..Geometry::new(kernel, probes, guards.loads.len(), config, |_| 0)
        },
        probes: probes.by_number(),
        epochs: Vec::new(),
        bounds_checked_sites: Vec::new(),
        histories: None,
    }
}

/// The words in order of their keys, for a binary search. The last is repeated up to a power of two.
fn table(kernel: &Function, words: &BTreeMap<u64, u64>) -> Variable {
    let rows = words.len().next_power_of_two();
    let all = words
        .iter()
        .chain(words.last_key_value().into_iter().cycle());
    let number = |&number: &u64| Initial::Number(Immediate::Int(number.cast_signed()));
    Variable {
        dims: vec![2 * rows as u64],
        init: (all.take(rows).flat_map(|(key, word)| [key, word]))
            .map(number)
            .collect(),
        ..Variable::new(
            &format!("{}_grace_words", kernel.name),
            Space::Global,
            Type::U64,
        )
    }
}

fn at(base: Base, offset: u64) -> Operand {
    let offset = offset.cast_signed();
    Operand::Address(Address { base, offset })
}

fn when(reg: Reg) -> Option<grace_ptx::Guard> {
    Some(grace_ptx::Guard {
        reg,
        negated: false,
    })
}

/// The registers that all checks share.
struct Scratch {
    narrow: Reg,
    wide: Reg,
    key: Reg,
    /// The address of a row of the table.
    row: Reg,
    has_failed: Reg,
}

/// With a `table` the loads must give its words, and otherwise they must be in range.
fn guarded(
    module: &Module,
    kernel: &Function,
    guards: &[Guard],
    table: Option<&Variable>,
) -> Function {
    let mut function = kernel.clone();
    let workspace = Variable::new(
        &format!("{}_grace_workspace", kernel.name),
        Space::Param,
        Type::U64,
    );
    let mut register = |ty| {
        function.registers.push(ty);
        Reg(function.registers.len() as u32 - 1)
    };
    let scratch = Scratch {
        narrow: register(Type::B32),
        wide: register(Type::B64),
        key: register(Type::B64),
        row: register(Type::B64),
        has_failed: register(Type::Pred),
    };
    // The load may write over the register that has its address.
    let address = register(Type::B64);
    let numbered = Vec::from_iter(guards.iter().copied().enumerate());
    // From the last, so that the places of the others stay as they are.
    for of_load in numbered.chunk_by(|a, b| a.1.place == b.1.place).rev() {
        let place = of_load[0].1.place;
        let Some(load) = module.instruction(place) else {
            continue;
        };
        let (mut before, mut after) = (Vec::new(), Vec::new());
        if table.is_some() {
            let Some(&Address {
                base: Base::Reg(base),
                offset,
            }) = load.address()
            else {
                unreachable!("no other address is a number to a proof");
            };
            before.push(copy(kernel, address, base, 64));
            before.push(Instruction::new(
                "add.s64",
                [address.into(), address.into(), Operand::int(offset)],
            ));
        }
        for &(record, guard) in of_load {
            let Some(&Operand::Reg(value)) = guard.register(module) else {
                continue;
            };
            let moved = if guard.bits == 32 {
                scratch.narrow
            } else {
                scratch.wide
            };
            after.push(copy(kernel, moved, value, guard.bits));
            after.extend(match table {
                None => scratch.test_range(guard, moved),
                Some(table) => scratch.test_word(guard, address, table),
            });
            // A load that has not run has given no value.
            after.extend(load.guard.map(|has_run| {
                let has_not_run = grace_ptx::Guard {
                    negated: !has_run.negated,
                    ..has_run
                };
                Instruction::new("mov.pred", [scratch.has_failed.into(), Operand::int(0)])
                    .under(Some(has_not_run))
            }));
            after.extend(scratch.report(&workspace, record));
        }
        let at = place.statement as usize;
        for (at, code) in [(at + 1, after), (at, before)] {
            (function.body).splice(at..at, code.into_iter().map(Statement::from));
        }
    }
    function.params.push(workspace);
    function
}

/// Gives `to` so many bits of one of the kernel's registers, which may have another width.
fn copy(kernel: &Function, to: Reg, from: Reg, bits: u8) -> Instruction {
    let opcode = match 8 * kernel.registers[from.index()].bytes() {
        held if held == u32::from(bits) => format!("mov.b{bits}"),
        held => format!("cvt.u{bits}.u{held}"),
    };
    Instruction::new(opcode.as_str(), [to.into(), from.into()])
}

impl Scratch {
    /// Fails unless `value` is in range.
    fn test_range(&self, Guard { bits, .. }: Guard, value: Reg) -> Vec<Instruction> {
        let range = [Guard::RANGE.start, Guard::RANGE.end - Guard::RANGE.start];
        let [start, length] = range.map(Operand::int);
        vec![
            Instruction::new(
                format!("sub.s{bits}").as_str(),
                [value.into(), value.into(), start],
            ),
            Instruction::new(
                format!("setp.ge.u{bits}").as_str(),
                [self.has_failed.into(), value.into(), length],
            ),
        ]
    }

    /// Fails if the table has a word for a load from `address`, and the value, which is in the
    /// register of its width, is another.
    fn test_word(&self, guard: Guard, address: Reg, table: &Variable) -> Vec<Instruction> {
        let &Self {
            narrow,
            wide,
            key,
            row,
            has_failed,
        } = self;
        let number = |number: u64| Operand::int(number.cast_signed());
        // The address stays for the load's other elements, so a key is compared by its distance from that.
        let fetch_key = |offset| {
            [
                Instruction::new("ld.global.nc.u64", [key.into(), at(Base::Reg(row), offset)]),
                Instruction::new("sub.s64", [key.into(), key.into(), address.into()]),
            ]
        };
        let compare = |opcode| {
            Instruction::new(
                opcode,
                [
                    has_failed.into(),
                    key.into(),
                    number(guard.key(guard.offset())),
                ],
            )
        };
        let mut code = vec![Instruction::new(
            "mov.u64",
            [row.into(), Operand::Symbol(table.name.clone(), 0)],
        )];
        let halves = std::iter::successors(Some(table.size() / 2), |step| Some(step / 2));
        for step in halves.take_while(|&step| step >= ROW_BYTES) {
            code.extend(fetch_key(step));
            code.push(compare("setp.le.s64"));
            code.push(
                Instruction::new("add.s64", [row.into(), row.into(), number(step)])
                    .under(when(has_failed)),
            );
        }
        code.extend(fetch_key(0));
        code.push(compare("setp.eq.s64"));
        code.push(Instruction::new(
            "ld.global.nc.u64",
            [key.into(), at(Base::Reg(row), ROW_BYTES / 2)],
        ));
        code.extend(
            (guard.bits == 32)
                .then(|| Instruction::new("cvt.u64.u32", [wide.into(), narrow.into()])),
        );
        code.push(Instruction::new(
            "setp.ne.and.u64",
            [has_failed, key, wide, has_failed].map(Operand::from),
        ));
        code
    }

    /// Fills in a record, if the test has failed.
    fn report(&self, workspace: &Variable, record: usize) -> [Instruction; 4] {
        let thread =
            size_of::<Mailbox>() + record * size_of::<Violation>() + offset_of!(Violation, thread);
        let (wide, pointer) = (Operand::Reg(self.wide), Base::Reg(self.wide));
        [
            Instruction::new(
                "ld.param.u64",
                [wide.clone(), at(Base::Symbol(workspace.name.clone()), 0)],
            ),
            Instruction::new(
                "ld.global.u64",
                [
                    wide,
                    at(pointer.clone(), offset_of!(Workspace, mailbox) as u64),
                ],
            ),
            Instruction::new(
                "st.volatile.global.u32",
                [at(pointer, thread as u64), Operand::int(1)],
            ),
            Instruction::new("membar.sys", []),
        ]
        .map(|instruction| instruction.under(when(self.has_failed)))
    }
}
