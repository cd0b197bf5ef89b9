//! Translates control flow: branches, guards, barriers and calls.

use grace_ir::{Collective, Control, Dataflow, Description, control, describe};
use grace_ptx::{
    Call, Function, FunctionId, Instruction, Label, Operand, Place, Space, Statement, Type,
    Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::builder::Builder;
use super::frame::{Binding, Frame, Translator, width};
use super::{Action, BlockId, End, LANE_GROUPS, Op, Program};
use crate::prove::domain::{Operation, Origin, Relation};
use crate::prove::limits::{GaveUp, MAX_INLINED_SIZE, MAX_NESTING, MAX_PROGRAM_SIZE};
use crate::{Form, SiteId, SurveyedKernel, Sync, TracedInstructions, sync};

/// The kernel as one graph, with its calls inlined. With `traced`, it is taken as a pipeline.
pub fn translate(
    kernel: &SurveyedKernel<'_>,
    traced: Option<&TracedInstructions>,
) -> Result<Program, GaveUp> {
    let mut translator = Translator::new(kernel);
    translator.traced = traced;
    translator.code.reset_clocks();
    let entry = kernel.module.function(kernel.entry);
    for (index, param) in (0..u16::MAX).zip(&entry.params) {
        let binding = Binding::Address(Origin::Param(index));
        translator.frame.names.insert(&param.name, binding);
    }
    translator.body()?;
    translator.finish_passed();
    Ok(translator.code.program)
}

/// The same graph without its operations, and with a block for each instruction.
pub struct Outline {
    /// How each block ends.
    pub ends: Vec<End>,
    /// The blocks that hold an instruction which does not branch, call or exit.
    pub places: Vec<(BlockId, Place)>,
}

impl Outline {
    /// Gives `None` if some call cannot be inlined, or the kernel is too large.
    pub fn new(kernel: &SurveyedKernel<'_>) -> Option<Self> {
        let mut translator = Translator::new(kernel);
        translator.places = Some(Vec::new());
        translator.body().ok()?;
        let blocks = translator.code.program.blocks.iter();
        Some(Self {
            ends: blocks.map(|block| block.end).collect(),
            places: translator.places?,
        })
    }
}

fn new_frame<'m>(code: &mut Builder, id: FunctionId, function: &Function) -> Frame<'m> {
    let after = code.block();
    for _ in 0..function.labels {
        code.block();
    }
    code.size += function.registers.len();
    let types = function.registers.iter();
    Frame {
        function: id,
        registers: types.map(|&ty| code.slot(width(ty))).collect(),
        labels: after + 1,
        names: FxHashMap::default(),
        after,
    }
}

/// Where the shared variables lie, and how they are aligned wherever the hardware puts them.
fn shared_origins<'m>(kernel: &SurveyedKernel<'m>) -> FxHashMap<&'m str, Origin> {
    let module = kernel.module;
    let symbols: FxHashMap<&str, u16> = (kernel.layout.symbols.iter().map(|s| &*s.name))
        .zip(0..u16::MAX)
        .collect();
    let functions = kernel.functions.iter().map(|&id| module.function(id));
    let variables = (module.variables.iter()).chain(functions.flat_map(Function::variables));
    let origin = |variable: &'m Variable| {
        let origin = Origin::Shared {
            symbol: *symbols.get(&*variable.name)?,
            log2_alignment: variable.alignment().trailing_zeros().min(10) as u8,
            generic: false,
        };
        Some((&*variable.name, origin))
    };
    variables.filter_map(origin).collect()
}

impl<'k, 'm> Translator<'k, 'm> {
    fn new(kernel: &'k SurveyedKernel<'m>) -> Self {
        let module = kernel.module;
        let functions = || kernel.functions.iter().map(|&id| module.function(id));
        let mut code = Builder::default();
        code.block();
        code.has_copies = kernel.sites.iter().any(|site| site.form == Form::Copy);
        let mut instructions = kernel.instructions();
        if instructions.any(|(_, i)| matches!(sync(i, &kernel.shape), Some(Sync::Warp { .. }))) {
            code.program.clocks = LANE_GROUPS.map(|_| code.slot(64)).into();
        }
        let mut variables = functions().flat_map(Function::variables);
        Self {
            kernel,
            frame: new_frame(&mut code, kernel.entry, module.function(kernel.entry)),
            code,
            callers: Vec::new(),
            functions: (functions().map(|f| &*f.name))
                .zip(kernel.functions.iter().copied())
                .collect(),
            shared: shared_origins(kernel),
            passed: Vec::new(),
            has_locals: variables.any(|variable| variable.space == Space::Local),
            is_convergent: true,
            places: None,
            traced: None,
            names: FxHashMap::default(),
        }
    }

    /// Translates the current frame's function, and goes on after it.
    fn body(&mut self) -> Result<(), GaveUp> {
        let function = self.kernel.module.function(self.frame.function);
        let targets = function.instructions().flat_map(|(_, i)| i.targets());
        let targets: FxHashSet<&Label> = targets.collect();
        for (index, statement) in (0..).zip(&function.body) {
            match statement {
                Statement::Instruction(instruction) => self.guarded(index, instruction)?,
                Statement::Label(label) => {
                    let block = self.frame.labels + label.index();
                    self.code.finish(End::Jump(block), block);
                    self.is_convergent = self.is_convergent && !targets.contains(label);
                }
                Statement::Variable(variable) => self.declare(variable),
                _ => {}
            }
            if self.code.size > MAX_PROGRAM_SIZE {
                return Err(GaveUp::TooLarge);
            }
        }
        let after = self.frame.after;
        self.code.finish(End::Jump(after), after);
        Ok(())
    }

    fn guarded(&mut self, statement: u32, instruction: &'m Instruction) -> Result<(), GaveUp> {
        let Some(guard) = instruction.guard else {
            return self.instruction(statement, instruction);
        };
        let condition = self.read(&Operand::Reg(guard.reg), Type::Pred);
        let after = self.code.block();
        self.mark(statement, Action::Decide);
        self.code.branch(condition, guard.negated, after);
        self.is_convergent &= !matches!(
            describe(instruction),
            Description::Collective(Collective::Shuffle)
                | Description::Call
                | Description::Barrier(_)
        );
        self.instruction(statement, instruction)?;
        self.code.finish(End::Jump(after), after);
        Ok(())
    }

    fn instruction(&mut self, statement: u32, instruction: &'m Instruction) -> Result<(), GaveUp> {
        let description = describe(instruction);
        if description == Description::Call {
            return self.call(instruction.call().ok_or(GaveUp::Malformed)?);
        }
        let Some(control) = description.control() else {
            self.step(statement, instruction, description);
            return Ok(());
        };
        let end = match (control, instruction.operands.as_slice()) {
            (Control::Branch, [Operand::Label(label)]) => {
                End::Jump(self.frame.labels + label.index())
            }
            (Control::Switch, [index, Operand::Targets(labels)]) => {
                self.mark(statement, Action::Decide);
                let labels = labels.iter().map(|label| self.frame.labels + label.index());
                self.switch(index, &labels.collect::<Vec<_>>())
            }
            (Control::Branch | Control::Switch, _) => return Err(GaveUp::Malformed),
            (Control::Return, _) => End::Jump(self.frame.after),
            (Control::Exit, _) => End::Exit,
            (Control::Trap, _) => {
                self.mark(statement, Action::Trap);
                // The whole kernel stops, so its copies outlive nothing.
                self.code.push(Op::Commit);
                self.code.push(Op::Wait { pending: 0 });
                End::Exit
            }
        };
        self.is_convergent = false;
        self.code.leave(end);
        Ok(())
    }

    fn switch(&mut self, index: &Operand, targets: &[BlockId]) -> End {
        let index = self.read(index, Type::U32);
        for (case, &target) in (0..).zip(targets) {
            let equal = Operation::Compare(Relation::EQUAL);
            let is_case = self.code.compute_with(equal, index, case);
            self.code.branch(is_case, true, target);
        }
        End::Exit
    }

    /// An instruction after which the next one runs.
    fn step(&mut self, statement: u32, instruction: &Instruction, description: Description<'_>) {
        let place = self.place(statement);
        if let Some(traced) = self.traced {
            return self.pipeline_step(traced, place, instruction, description);
        }
        if let Some(places) = &mut self.places {
            let block = self.code.block();
            self.code.finish(End::Jump(block), block);
            places.push((block, place));
        }
        match sync(instruction, &self.kernel.shape) {
            Some(Sync::Block { .. }) => {
                self.code.block_barrier();
                if let Some(Operand::Reg(reg)) = instruction.destination() {
                    let to = self.register(*reg);
                    return self.code.push(Op::Reduce { to });
                }
            }
            Some(Sync::Warp { mask }) => {
                let mask = self.read(&mask, Type::B32);
                self.code.warp_barrier(place, mask);
            }
            None => {
                let is_translated = self.memory(statement, instruction, description).is_some()
                    || self.integer(instruction, description).is_some();
                if is_translated {
                    return;
                }
            }
        }
        for result in instruction.results() {
            self.clobber(result);
        }
    }

    fn call(&mut self, call: Call<'m>) -> Result<(), GaveUp> {
        let module = self.kernel.module;
        let callee = match call.callee {
            Operand::Symbol(name, _) => self.functions.get(&**name).copied(),
            _ => None,
        };
        let can_inline = |id: FunctionId| {
            let function = module.function(id);
            function.is_defined
                && function.params.len() == call.arguments.len()
                && function.returns.len() == call.results.len()
                && id != self.frame.function
                && !self.callers.contains(&id)
                && self.callers.len() < MAX_NESTING
                && self.code.size < MAX_INLINED_SIZE
        };
        match callee {
            Some(id) if can_inline(id) => return self.inline(id, call),
            Some(id) if !module.function(id).is_defined => {}
            _ if self.traced.is_some() => return Err(GaveUp::NotInlined),
            Some(id) => self.anything_in(&module.reachable(id)),
            None => {
                let mut all = self.kernel.functions.clone();
                all.retain(|&id| id != self.kernel.entry);
                self.anything_in(&all);
            }
        }
        self.code.push(Op::Forget(None));
        for result in call.results {
            self.lose_result(result);
        }
        Ok(())
    }

    fn inline(&mut self, id: FunctionId, call: Call<'m>) -> Result<(), GaveUp> {
        let function = self.kernel.module.function(id);
        let mut frame = new_frame(&mut self.code, id, function);
        for &register in &frame.registers {
            self.code.forget(register);
        }
        for (param, argument) in function.params.iter().zip(call.arguments) {
            if let Some(reg) = param.register {
                let value = self.read(argument, function.registers[reg.index()]);
                let to = frame.registers[reg.index()];
                self.code.assign(to, Operation::Copy, &[value]);
            } else {
                let binding = self.pass(argument, false, call.results);
                frame.names.insert(&param.name, binding);
            }
        }
        for (variable, result) in function.returns.iter().zip(call.results) {
            if variable.register.is_none() {
                let binding = self.pass(result, true, &[]);
                frame.names.insert(&variable.name, binding);
            }
        }

        self.callers.push(self.frame.function);
        let caller = std::mem::replace(&mut self.frame, frame);
        self.body()?;
        let callee = std::mem::replace(&mut self.frame, caller);
        self.callers.pop();

        for binding in callee.names.values() {
            if let Binding::Address(Origin::Local { variable, .. }) = *binding {
                self.code.push(Op::Forget(Some(variable)));
            }
        }
        for (variable, result) in function.returns.iter().zip(call.results) {
            match variable.register {
                Some(reg) if matches!(result, Operand::Reg(_)) => {
                    self.write(result, callee.registers[reg.index()], false);
                }
                Some(_) => self.lose_result(result),
                None => self.clobber(result),
            }
        }
        Ok(())
    }

    /// Stands for a call that is not inlined: the sites, barriers and exits of `functions`, any
    /// number of times in any order, with unknown operands.
    fn anything_in(&mut self, functions: &[FunctionId]) {
        let (kernel, code) = (self.kernel, &mut self.code);
        self.is_convergent = false;
        self.places = None;
        let again = code.block();
        code.finish(End::Jump(again), again);
        let (maybe, mask, address) = (code.unknown(1), code.unknown(32), code.unknown(64));
        let (mut barriers, mut exits) = (0, false);
        for (place, instruction) in kernel.module.instructions(functions) {
            exits |= matches!(control(instruction), Some(Control::Exit | Control::Trap));
            match sync(instruction, &kernel.shape) {
                Some(Sync::Block { .. }) => barriers += 1,
                Some(Sync::Warp { .. }) => code.warp_barrier(place, mask),
                None => {}
            }
            code.size += 1;
        }
        for (id, site) in (0..).map(SiteId).zip(&kernel.sites) {
            if functions.contains(&site.place.function) {
                code.push(Op::Access {
                    site: id,
                    address,
                    offset: 0,
                });
            }
        }
        if exits {
            let exit = code.block();
            code.branch(maybe, true, exit);
        }
        code.branch(maybe, true, again);
        // Two barriers are enough to show that threads may wait at different ones.
        for _ in 0..barriers.min(2) {
            let after = code.block();
            code.branch(maybe, true, after);
            code.block_barrier();
            code.finish(End::Jump(again), after);
        }
    }
}
