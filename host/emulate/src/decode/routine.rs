//! Decodes one function.

use std::ops::Range;

use grace_ptx::{Function, FunctionId, Instruction, Place, Reg, Variable};
use rustc_hash::FxHashMap;

use super::allocate::{Allocation, allocate};
use super::flag_test::{Placed, add_flag_tests};
use super::order::{BasicBlock, basic_blocks};
use super::special::names_reserved_shared;
use super::symbols::Symbol;
use super::undefined::reductions::TablePointers;
use super::{Builder, DecodeError, Decoder, dependence, stack};
use crate::program::{Action, Control, Frame, Home, Op, Origin, Parcel, Routine};
use crate::registers::{Predicate, Slot};
use crate::undefined::marks::{Bank, Cell};

/// The function that is being decoded.
pub struct Scope<'a> {
    pub id: FunctionId,
    pub function: &'a Function,
    pub frame: Frame,
    pub registers: Vec<Allocation>,
    /// Each instruction's position among the spans of those, by its statement.
    pub positions: Vec<u32>,
    /// The index in [`Program::homes`](crate::Program) of its link row. Its registers follow.
    pub first_value: u32,
    pub names_reserved_shared: bool,
    /// By statement, the tag of each instruction that takes the address of an object on the stack.
    pub tags: FxHashMap<u32, u32>,
    pub table_pointers: TablePointers,
}

impl Scope<'_> {
    pub fn value_of(&self, reg: Reg) -> u32 {
        self.first_value + 1 + reg.0
    }

    pub fn parcel_of(&self, reg: Reg) -> Parcel {
        match &self.registers[reg.index()].home {
            Home::Predicate(predicate) => Parcel::Predicate(*predicate),
            Home::Rows(rows) => Parcel::Rows(rows.clone().map(Slot::own).collect()),
            Home::Nowhere => Parcel::Rows(Vec::new()),
        }
    }

    /// See [`Routine::lifetimes`].
    fn lifetimes(&self) -> Vec<(Cell, Range<u32>)> {
        let mut all = Vec::new();
        for Allocation { home, span, .. } in &self.registers {
            match home {
                Home::Rows(rows) => {
                    all.extend((rows.clone()).map(|row| (Bank::Rows.cell(row), span.clone())))
                }
                Home::Predicate(predicate) => all.push((predicate.cell(), span.clone())),
                Home::Nowhere => {}
            }
        }
        all.sort_unstable_by_key(|(cell, span)| (*cell, span.start));
        all
    }

    /// What `ret` does here.
    pub fn leave(&self) -> Action {
        Action::Control(Box::new(match self.function.is_entry {
            true => Control::Exit,
            false => Control::Return(self.id.index()),
        }))
    }
}

impl Builder<'_> {
    pub fn add_routine(&mut self, id: FunctionId, is_recursive: bool) -> Result<(), DecodeError> {
        let function = self.module.function(id);
        let blocks = basic_blocks(function);
        let (bytes, alignment) = self.symbols.place_frame(id, function)?;
        let program = &mut self.program;
        let (first_row, first_predicate) = (program.rows, program.predicates);
        let frame = Frame {
            bytes,
            alignment,
            link: Slot::own(first_row),
            base: Slot::own(first_row + 1),
            top: Slot::own(first_row + 2),
        };
        program.rows += 3;
        let tags = stack::tags(
            function,
            (&self.symbols, id),
            frame,
            is_recursive,
            &mut program.stack_arrays,
        );
        let (registers, positions) = allocate(
            function,
            &blocks,
            &mut program.rows,
            &mut program.predicates,
        );
        let scope = Scope {
            id,
            function,
            frame,
            registers,
            positions,
            tags,
            table_pointers: TablePointers::of(function),
            first_value: program.homes.len() as u32,
            names_reserved_shared: names_reserved_shared(function),
        };
        program.homes.push(Home::Rows(first_row..first_row + 1));
        (program.homes).extend(scope.registers.iter().map(|reg| match reg.is_lasting {
            true => reg.home.clone(),
            false => Home::Nowhere,
        }));
        let unset = scope.registers.iter().filter(|reg| reg.is_unset);
        self.program.routines[id.index()] = Some(Routine {
            start: self.program.ops.len() as u32,
            params: self.formals(&scope, &function.params),
            returns: self.formals(&scope, &function.returns),
            frame,
            rows: first_row..self.program.rows,
            predicates: first_predicate..self.program.predicates,
            unset: unset.map(|reg| reg.home.clone()).collect(),
            is_recursive,
            lifetimes: scope.lifetimes(),
        });
        self.add_blocks(&scope, &blocks)
    }

    fn formals(&self, scope: &Scope, formals: &[Variable]) -> Vec<Parcel> {
        let parcel = |formal: &Variable| match formal.register {
            Some(reg) => Some(scope.parcel_of(reg)),
            None => self.frame_parcel(scope, &formal.name),
        };
        formals.iter().filter_map(parcel).collect()
    }

    /// The words of a variable in the frame.
    pub fn frame_parcel(&self, scope: &Scope, name: &str) -> Option<Parcel> {
        match self.symbols.find(Some(scope.id), name)? {
            Symbol::Frame { offset, bytes } => {
                Some(Parcel::Frame(offset / 4..(offset + bytes).div_ceil(4)))
            }
            _ => None,
        }
    }

    /// Jumps name blocks until all of them have been placed.
    fn add_blocks(&mut self, scope: &Scope, blocks: &[BasicBlock]) -> Result<(), DecodeError> {
        let mut starts = Vec::with_capacity(blocks.len());
        let mut place = Place {
            function: scope.id,
            statement: 0,
        };
        for (index, block) in blocks.iter().enumerate() {
            starts.push(self.program.ops.len() as u32);
            let (mut has_branch, mut last_start) = (false, 0);
            let mut placed = Vec::new();
            for (statement, instruction) in block.instructions(scope.function) {
                place.statement = statement as u32;
                last_start = self.program.ops.len();
                self.add_instruction(scope, block, place, instruction)?;
                placed.push(Placed {
                    instruction,
                    position: scope.positions[statement],
                    ops: last_start..self.program.ops.len(),
                });
                let last = self.program.ops.last();
                has_branch = last.is_some_and(|op| matches!(op.action, Action::Branch { .. }));
            }
            add_flag_tests(&mut self.program, scope, &placed);
            if has_branch {
                let origin = &mut self.program.origins[last_start];
                dependence::absorb_detour(origin, scope, blocks, index);
            }
            let action = match block.next.map(|next| next as u32) {
                _ if block.is_end => scope.leave(),
                Some(next) if !has_branch && next != index as u32 + 1 => Action::Branch {
                    taken: next,
                    otherwise: next,
                },
                _ => continue,
            };
            let origin = dependence::of_implied(scope, place, block.is_end);
            self.push(Predicate::TRUE, 0, action, origin);
        }
        for op in &mut self.program.ops[starts[0] as usize..] {
            let resolve = |target: &mut u32| *target = starts[*target as usize];
            match &mut op.action {
                Action::Branch { taken, otherwise } => {
                    [taken, otherwise].into_iter().for_each(resolve)
                }
                Action::Control(control) => {
                    if let Control::Switch { targets, .. } = &mut **control {
                        targets.iter_mut().for_each(resolve);
                    }
                }
                Action::Step(_) => {}
            }
        }
        Ok(())
    }

    fn add_instruction(
        &mut self,
        scope: &Scope,
        block: &BasicBlock,
        place: Place,
        instruction: &Instruction,
    ) -> Result<(), DecodeError> {
        let (guard, actions, origin) = Decoder::decode(self, scope, block, place, instruction)?;
        let mut origin = Some(origin);
        for action in actions {
            let instructions = origin.is_some().into();
            let origin = origin.take().unwrap_or_else(|| Origin::inert(place));
            self.push(guard, instructions, action, origin);
        }
        Ok(())
    }

    fn push(&mut self, guard: Predicate, instructions: u32, action: Action, origin: Origin) {
        self.program.origins.push(origin);
        self.program.ops.push(Op {
            guard,
            instructions,
            action,
        });
    }
}
