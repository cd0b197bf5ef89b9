//! Rewrites one function: its entry, accesses, barriers, calls and exits.

use grace_analyze::{SurveyedKernel, sync};
use grace_device::tables::Settings;
use grace_ir::{Control, Description, Hint, describe};
use grace_ptx::{
    Base, Function, FunctionId, Guard, Instruction, Label, Operand, Place, Reg, Space, Statement,
    Type, Variable,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::access::Access;
use crate::barriers;
use crate::calls::{self, Frame};
use crate::emit::{Emitter, at_symbol};
use crate::exits::{Exits, Group};
use crate::history::Histories;
use crate::polls::Polls;
use crate::probes::{Probe, Probes};
use crate::reserve::Reserves;
use crate::runtime::Linked;
use crate::trace::Tracer;
use crate::uniform::Keeper;

/// Everything that has been decided about a kernel's instrumentation.
pub(crate) struct Rewriter<'a> {
    pub kernel: &'a SurveyedKernel<'a>,
    pub probes: &'a Probes<'a>,
    pub reserves: &'a Reserves,
    pub stateful: &'a FxHashSet<FunctionId>,
    pub runtime: &'a Linked,
    pub polls: &'a Polls,
    pub settings: &'a Settings,
}

impl Rewriter<'_> {
    pub fn rewrite(&self, id: FunctionId) -> Function {
        let function = self.kernel.module.function(id);
        if !self.stateful.contains(&id) {
            return function.clone();
        }
        let mut out = Emitter::new(self.runtime, function);
        let frame = self.prologue(&mut out);
        let (kernel, probes) = (self.kernel, self.probes);
        let epochs = probes.epochs.as_ref().filter(|_| function.is_entry);
        let capacity = self.reserves.peak;
        let mut body = Body {
            rewriter: self,
            frame,
            keeper: epochs.map(|epochs| {
                Keeper::enter(&mut out, kernel, probes, epochs, self.settings, capacity)
            }),
            logged: out.compute(Type::B32, "mov.b32", 0),
            returning: out.label(),
            exits: match epochs {
                Some(epochs) => epochs.exits.clone(),
                None if probes.has_slots() => Exits::of(function),
                None => Exits::default(),
            },
            exit_labels: FxHashMap::default(),
            run_bases: FxHashMap::default(),
            out,
        };
        for (statement, item) in (0..).zip(&function.body) {
            if let Some(histories) = &probes.histories {
                histories.before(
                    &mut body.out,
                    Place {
                        function: id,
                        statement,
                    },
                );
            }
            match item {
                Statement::Instruction(i) => body.instruction(
                    Place {
                        function: id,
                        statement,
                    },
                    i,
                ),
                // Names are unique, and a probe's rare path must see labels in any scope.
                Statement::Open | Statement::Close => {}
                Statement::Prototype(prototype) => {
                    let mut prototype = prototype.clone();
                    prototype
                        .params
                        .push(Variable::new("_", Space::Param, Type::B64));
                    body.out.push(Statement::Prototype(prototype));
                }
                other => body.out.push(other.clone()),
            }
            if let Some(&group) = body.exits.falls.get(&(statement as usize)) {
                body.exit_early(None, group);
            }
        }
        body.epilogue()
    }

    /// The runtime's function for a traced thread's exit.
    fn trace_exit(&self) -> &'static str {
        match self.probes.histories {
            Some(_) => "grace_end_history",
            None => "grace_trace_exit",
        }
    }

    /// Sets up the runtime's state, and returns the frame if there is one.
    fn prologue(&self, out: &mut Emitter<'_>) -> Option<Frame> {
        if !out.function.is_entry {
            return Some(Frame::receive(out));
        }
        let name = format!("{}_grace_workspace", out.function.name);
        let parameter = Variable::new(&name, Space::Param, Type::U64);
        let generic = out.compute(
            Type::B64,
            "ld.param.u64",
            at_symbol(parameter.name.clone(), 0),
        );
        out.function.params.push(parameter);
        out.emit("cvta.to.global.u64", (out.workspace(), generic));
        if self.probes.has_slots() {
            out.inline("grace_enter", ());
            if self.probes.histories.is_some() {
                Histories::begin(out, self.kernel);
            }
            if !self.reserves.rows.is_empty() && !self.probes.traces {
                out.inline("grace_prepare_spills", ());
            }
        }
        let function = self.kernel.module.function(self.kernel.entry);
        let mut instructions = function.instructions();
        let calls = instructions.any(|(_, i)| calls::passes_state(self.kernel, self.stateful, i));
        calls.then(|| Frame::declare(out))
    }
}

struct Body<'a> {
    rewriter: &'a Rewriter<'a>,
    out: Emitter<'a>,
    frame: Option<Frame>,
    /// In the entry function of a uniform kernel.
    keeper: Option<Keeper<'a>>,
    /// The register in which invariant probes, or polls, note that they have logged.
    logged: Reg,
    /// Where every `ret` goes.
    returning: Label,
    exits: Exits,
    /// Where the code of each group of early exits is.
    exit_labels: FxHashMap<Group, Label>,
    /// The base register for each read whose run has been probed.
    run_bases: FxHashMap<Place, Reg>,
}

impl Body<'_> {
    fn instruction(&mut self, place: Place, instruction: &Instruction) {
        let Rewriter {
            kernel,
            probes,
            reserves,
            stateful,
            ..
        } = *self.rewriter;
        self.out.origin = (instruction.line, instruction.location);
        if let Some(&group) = self.exits.jumps.get(&(place.statement as usize)) {
            return self.exit_early(instruction.guard, group);
        }
        if let Some(&rows) = reserves.rows.get(&place) {
            match &self.keeper {
                Some(keeper) => keeper.reserve(&mut self.out, rows),
                None if probes.histories.is_some() => self.out.inline("grace_reserve_values", rows),
                None => self.out.inline("grace_reserve", rows),
            }
        }
        if let Some((number, traced)) = probes.traced.at(place).filter(|_| probes.traces) {
            let (polls, polling, lockstep) = (self.rewriter.polls, self.logged, probes.lockstep);
            return Tracer {
                kernel,
                number,
                traced,
                layout: (probes.histories.as_ref()).map(|all| &all.layouts[number as usize]),
                polls,
                polling,
                lockstep,
            }
            .emit(&mut self.out, instruction);
        }
        if let Some(probe) = probes.at(place) {
            return self.probe(place, probe, instruction);
        }
        let description = describe(instruction);
        let returns = description.control().is_some_and(|to| {
            to == Control::Return || (to == Control::Exit && self.out.function.is_entry)
        });
        if let Some(sync) = sync(instruction, &kernel.shape) {
            barriers::emit(
                &mut self.out,
                probes,
                instruction,
                sync,
                probes.traced.at(place),
                self.keeper.as_ref().map(|keeper| (keeper, place.statement)),
            );
            self.forget_logged();
        } else if returns {
            self.out.branch(instruction.guard, self.returning);
        } else if let Some(frame) = self.frame
            && calls::passes_state(kernel, stateful, instruction)
        {
            self.call(frame, instruction);
        } else if description != Description::Hint(Hint::SetRegisterCount) {
            // That one is dropped, or the runtime could use registers that the warp has given up.
            self.copy(place, instruction);
        }
    }

    /// Emits an original instruction.
    fn copy(&mut self, place: Place, instruction: &Instruction) {
        let mut instruction = instruction.clone();
        if let Some(base) = self.run_bases.remove(&place)
            && let Some(Operand::Address(address)) = instruction.operands.get_mut(1)
        {
            address.base = Base::Reg(base);
        }
        self.out.push(instruction);
    }

    fn probe(&mut self, place: Place, probe: &Probe, original: &Instruction) {
        let Rewriter {
            kernel,
            probes,
            settings,
            ..
        } = *self.rewriter;
        let site = &kernel.sites[probe.sites[0].index()];
        let instruction = kernel.module.instruction(site.place).unwrap_or(original);
        let address = instruction.address().expect("a site has a memory operand");
        let (lockstep, logged) = (probes.lockstep, self.logged);
        let access = Access {
            probe,
            site,
            instruction,
            address,
            grain: settings.grain,
            lockstep,
            logged,
            keeper: self.keeper.as_ref().map(|keeper| (keeper, place.statement)),
        };
        if probe.sites.len() == 1 {
            access.guard_one(&mut self.out, |out| out.push(original.clone()));
        } else {
            let base = access.guard_run(&mut self.out);
            let members = probe
                .sites
                .iter()
                .map(|id| (kernel.sites[id.index()].place, base));
            self.run_bases.extend(members);
            self.copy(place, original);
        }
    }

    fn call(&mut self, frame: Frame, original: &Instruction) {
        frame.save(&mut self.out);
        let mut call = original.clone();
        frame.pass(&mut call);
        self.out.push(call);
        frame.load(&mut self.out);
        self.forget_logged();
    }

    fn forget_logged(&mut self) {
        let probes = self.rewriter.probes;
        if probes.traces || probes.all().iter().any(|probe| probe.once.is_some()) {
            self.out.emit("mov.b32", (self.logged, 0));
        }
    }

    fn exit_early(&mut self, guard: Option<Guard>, group: Group) {
        if self.keeper.is_some() {
            return self.out.guarded(guard, "exit", Vec::new());
        }
        let is_new = !self.exit_labels.contains_key(&group);
        let exit = match self.rewriter.probes.traces {
            true => self.rewriter.trace_exit(),
            false => "grace_exit_early",
        };
        let target = *self
            .exit_labels
            .entry(group)
            .or_insert_with(|| self.out.label());
        self.out.branch(guard, target);
        if !is_new {
            return;
        }
        self.out.rarely(|out| {
            out.place(target);
            out.inline(exit, ());
            out.emit("exit", ());
        });
    }

    fn epilogue(mut self) -> Function {
        self.out.place(self.returning);
        match self.frame {
            Some(frame) if !self.out.function.is_entry => frame.save(&mut self.out),
            _ if self.rewriter.probes.traces => self.out.inline(self.rewriter.trace_exit(), ()),
            _ if let Some(keeper) = &self.keeper => keeper.exit(&mut self.out),
            _ if self.rewriter.probes.has_tables() => self.out.inline("grace_exit", ()),
            _ => {}
        }
        self.out.emit("ret", ());
        self.out.finish()
    }
}
