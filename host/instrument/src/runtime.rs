//! The device runtime's PTX: reading it, and linking a launch's settings into it.

use grace_device::tables::Settings;
use grace_ir::{Control, control};
use grace_ptx::{
    Function, Instruction, Label, Module, Name, Opcode, Operand, ParseError, Reg, Statement, Type,
    parse,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The dynamic array that holds all of an instrumented kernel's shared memory.
pub(crate) const SHARED: &str = "grace_shared";

/// The symbols that stand for a thread's state, which lives in registers of the kernel.
pub(crate) const STATE: [(&str, Type); 8] = [
    ("grace_workspace", Type::B64),
    ("grace_cursor", Type::B64),
    ("grace_board", Type::B64),
    ("grace_map", Type::B64),
    ("grace_owner", Type::B32),
    ("grace_flags", Type::B32),
    ("grace_nearest", Type::B32),
    ("grace_top", Type::B32),
];

/// The compiled device runtime.
#[derive(Clone, Debug)]
pub struct Runtime(Module);

impl Runtime {
    /// Reads the PTX that `grace-device` compiles to with its `runtime` feature.
    pub fn parse(ptx: &str) -> Result<Self, ParseError> {
        let settings = Settings::default();
        let names = settings
            .symbols()
            .map(|(name, _)| name)
            .chain(STATE.map(|(name, _)| name));
        let placeholders: String = names
            .chain([SHARED])
            .map(|n| format!(".global .b8 {n};"))
            .collect();
        parse(&format!("{ptx}\n{placeholders}")).map(Self)
    }

    /// The runtime's functions, with numbers for settings, and real spaces for the board and map.
    pub(crate) fn link(&self, settings: &Settings) -> Linked {
        let numbers: FxHashMap<&str, u32> = settings.symbols().collect();
        let space = |in_slot| if in_slot == 0 { "shared" } else { "global" };
        let column_space = ["global", "local"][settings.uniform as usize];
        let link = |instruction: &mut Instruction| {
            instruction.opcode = (instruction.opcode.replace("grace_column", column_space))
                .replace("grace_board", space(settings.board_in_slot))
                .replace("grace_map", space(settings.map_in_slot));
            for operand in &mut instruction.operands {
                if let Operand::Symbol(name, _) = operand
                    && let Some(&number) = numbers.get(&**name)
                {
                    *operand = Operand::int(number);
                }
            }
            (instruction.line, instruction.location) = (0, None);
        };
        let functions = self.0.functions.iter().map(|function| {
            let mut function = Function {
                linkage: None,
                ..function.clone()
            };
            for statement in &mut function.body {
                if let Statement::Instruction(instruction) = statement {
                    link(instruction);
                }
            }
            forbid_unrolling(&mut function);
            (function.name.clone(), function)
        });
        Linked(functions.collect())
    }
}

/// The runtime's loops are all off the hot path. Unrolled, they would cost every kernel registers.
fn forbid_unrolling(function: &mut Function) {
    let mut jumped_to_later = FxHashSet::default();
    let mut reversed = Vec::new();
    for statement in function.body.drain(..).rev() {
        match &statement {
            Statement::Label(label) if jumped_to_later.contains(label) => {
                reversed.push(Statement::Pragma("\"nounroll\"".into()));
            }
            Statement::Instruction(instruction) => {
                jumped_to_later.extend(instruction.targets().iter().copied())
            }
            _ => {}
        }
        reversed.push(statement);
    }
    function.body.extend(reversed.into_iter().rev());
}

/// Makes the lanes that enter `function` together return together.
///
/// Lanes come apart where some of them wait, as for the host. `ptxas` guards the next barrier or
/// shuffle after such a call, but not always: in straight-line code it takes a warp that was whole
/// before the call to be whole after it. This makes that true. The warp barrier is not logged, so
/// it orders nothing in the kernel that is being checked.
///
/// A function in which a lane waits for what another does only after returning would deadlock. It
/// must be inlined, as the lock is; `ptxas` then sees the loop, and guards what follows.
fn reconverge(function: &mut Function) {
    let may_split = |i: &Instruction| !i.targets().is_empty() || i.call().is_some();
    if !function.instructions().any(|(_, i)| may_split(i)) {
        return;
    }
    let (entered, end) = (Reg(function.registers.len() as u32), Label(function.labels));
    function.registers.push(Type::B32);
    function.labels += 1;
    // Lanes that synchronised at different instructions would still return apart, so there is one `ret`.
    for statement in &mut function.body {
        if let Statement::Instruction(instruction) = statement
            && control(instruction) == Some(Control::Return)
        {
            instruction.opcode = Opcode::new("bra");
            instruction.operands = vec![Operand::Label(end)];
        }
    }
    let body = &mut function.body;
    body.insert(
        0,
        Instruction::new("activemask.b32", [entered.into()]).into(),
    );
    body.extend([
        Statement::Label(end),
        Instruction::new("bar.warp.sync", [entered.into()]).into(),
        Instruction::new("ret", []).into(),
    ]);
}

/// The runtime's functions for one launch, by name.
pub(crate) struct Linked(FxHashMap<Name, Function>);

impl Linked {
    /// The definition that a module needs if it calls `name`, or `None` if that is not the runtime's.
    pub fn callable(&self, name: &str) -> Option<Function> {
        let mut function = self.0.get(name)?.clone();
        reconverge(&mut function);
        Some(function)
    }

    /// A function that the runtime is known to export, for inlining or for its signature.
    pub fn function(&self, name: &str) -> &Function {
        &self.0[name]
    }
}
