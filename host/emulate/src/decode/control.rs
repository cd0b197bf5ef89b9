//! Branches, calls and the stack.

use grace_ir::{self as ir, DeviceFunction, Stack};
use grace_ptx::{FunctionId, Name, Operand, Type, Variable};

use super::instruction::malformed;
use super::operands::{Fit, value};
use super::symbols::Symbol;
use super::{Decoded, Decoder, Refusal};
use crate::execute::Halt;
use crate::execute::access::{Access, Target};
use crate::execute::system::{Builtin, SystemCall};
use crate::lanes;
use crate::program::{Action, Call, Control, Parcel};
use crate::registers::{Slot, Value};
use crate::space::function_address;

impl Decoder<'_, '_> {
    pub fn control(&mut self, control: ir::Control) -> Decoded {
        self.ignore(&["uni"]);
        match control {
            ir::Control::Branch => return self.branch(),
            ir::Control::Switch => return self.switch(),
            ir::Control::Return => self.actions.push(self.scope.leave()),
            ir::Control::Exit => self.push_control(Control::Exit),
            ir::Control::Trap => return self.trap("trap"),
        }
        Ok(())
    }

    pub fn trap(&mut self, name: &str) -> Decoded {
        let message = format!("the kernel executed `{name}`");
        self.step(move |_, lanes| Err(Halt::trap(lanes::first(lanes), &message)));
        Ok(())
    }

    fn branch(&mut self) -> Decoded {
        let (Operand::Label(_), &[taken]) = (self.operand()?, &self.block.jumps[..]) else {
            return Err(malformed("needs a label"));
        };
        self.actions.push(Action::Branch {
            taken: taken as u32,
            otherwise: self.block.next.unwrap_or(taken) as u32,
        });
        Ok(())
    }

    fn switch(&mut self) -> Decoded {
        self.ignore(&["idx"]);
        let index = self.source(Type::U32)?.low;
        let Operand::Targets(_) = self.operand()? else {
            return Err(malformed("needs a list of targets"));
        };
        let targets = self.block.jumps.iter().map(|&block| block as u32).collect();
        self.push_control(Control::Switch { index, targets });
        Ok(())
    }

    pub fn stack(&mut self, stack: Stack) -> Decoded {
        self.ignore(&["local"]);
        let ty = self.ty(|ty| ty.is_integer() && ty.bytes() >= 4)?;
        let top = Value::narrow(self.scope.frame.top);
        let (d, from, bytes, alignment) = match stack {
            Stack::Save => {
                let d = self.destination(ty)?;
                self.copy(d, top);
                return Ok(());
            }
            Stack::Restore => (self.scratch(ty)?, self.source(ty)?, Value::ZERO, 4),
            Stack::Allocate => {
                let (d, [bytes]) = self.signature(ty, [ty])?;
                let alignment = match self.operands.split_off_first() {
                    None => 16,
                    Some(Operand::Immediate(n)) => n.bits(Type::U32).clamp(16, 1 << 23),
                    Some(_) => return Err(malformed("needs a number for its alignment")),
                };
                (d, top, bytes, alignment)
            }
        };
        self.lane_step(move |cx, lane| {
            let start = u64::from(cx.regs.row(from.low)[lane]).next_multiple_of(alignment);
            let end = start.saturating_add(cx.regs.get(bytes, lane));
            cx.regs.set(top, lane, cx.stack.grow(lane, end)?.into());
            cx.regs.set(d, lane, start);
            Ok(())
        });
        Ok(())
    }

    pub fn call(&mut self) -> Decoded {
        self.ignore(&["uni"]);
        let call = (self.instruction.call()).ok_or_else(|| malformed("names no function"))?;
        self.operands = &[];
        let id = match call.callee {
            Operand::Symbol(name, _) => match self.symbol(name)? {
                Symbol::Function(id) if !self.builder.module.function(id).is_entry => Some(id),
                _ => return Err(malformed(format!("names `{name}`, not a device function"))),
            },
            _ => None,
        };
        let function = id.map(|id| self.builder.module.function(id));
        let arguments = self.parcels(call.arguments, function.map(|f| &f.params[..]), false)?;
        let results = self.parcels(call.results, function.map(|f| &f.returns[..]), true)?;
        let callee = match id {
            Some(id) if function.is_some_and(|f| !f.is_defined) => {
                return self.system_call(id, &arguments, results.first());
            }
            Some(id) => self.constant(function_address(id.index())),
            None => self.read(call.callee, Type::B64, Fit::Exact)?,
        };
        self.push_control(Control::Call(Call {
            caller: self.scope.id.index(),
            callee,
            arguments,
            results,
        }));
        Ok(())
    }

    /// `formals` are known unless the call is indirect.
    fn parcels(
        &mut self,
        actuals: &[Operand],
        formals: Option<&[Variable]>,
        are_written: bool,
    ) -> Decoded<Vec<Parcel>> {
        let what = if are_written { "results" } else { "arguments" };
        if let Some(formals) = formals.filter(|formals| formals.len() != actuals.len()) {
            let (given, wanted) = (actuals.len(), formals.len());
            return Err(malformed(format!("has {given} {what}, not {wanted}")));
        }
        let parcel = |(index, actual): (usize, &Operand)| {
            let formal = formals.map(|formals| &formals[index]);
            let parcel = self.parcel(actual, formal.map_or(Type::B64, |f| f.ty), are_written)?;
            match formal.map(|formal| formal.size().div_ceil(4)) {
                Some(words @ 1..) if words != parcel.words() as u64 => {
                    Err(malformed(format!("has {what} of the wrong size")))
                }
                _ => Ok(parcel),
            }
        };
        actuals.iter().enumerate().map(parcel).collect()
    }

    fn parcel(&mut self, actual: &Operand, ty: Type, is_written: bool) -> Decoded<Parcel> {
        Ok(match actual {
            Operand::Reg(reg) => self.scope.parcel_of(*reg),
            Operand::Symbol(name, 0)
                if let Some(parcel) = self.builder.frame_parcel(self.scope, name) =>
            {
                parcel
            }
            _ if is_written => Parcel::Rows(self.written_rows(actual, ty, Fit::Exact)?),
            _ => Parcel::Rows(self.read_rows(actual, ty, Fit::Exact)?),
        })
    }

    fn system_call(
        &mut self,
        id: FunctionId,
        given: &[Parcel],
        result: Option<&Parcel>,
    ) -> Decoded {
        let name = &self.builder.module.function(id).name;
        if let Some(function) = DeviceFunction::from_symbol(name) {
            return self.runtime_call((function, name.clone()), given, result);
        }
        let is_scalar = |parcel: &Parcel| matches!(parcel.words(), 1 | 2);
        let builtin = Builtin::find(name)
            .filter(|&(_, count)| count == given.len() && given.iter().chain(result).all(is_scalar))
            .ok_or_else(|| Refusal::Unsupported(format!("a call to the external `{name}`")))?
            .0;
        self.builder.program.uses_heap |= builtin == Builtin::Malloc;
        let arguments = given.iter().map(|parcel| self.transfer(parcel, None));
        let arguments: Vec<_> = arguments.collect::<Decoded<_>>()?;
        let scratch = self.scratch(Type::B64)?;
        self.lane_step(move |cx, lane| {
            let arguments: Vec<_> = arguments.iter().map(|&a| cx.regs.get(a, lane)).collect();
            let returned = SystemCall { cx, lane, scratch }.call(builtin, &arguments)?;
            cx.regs.set(scratch, lane, returned);
            Ok(())
        });
        result.map_or(Ok(()), |result| {
            self.transfer(result, Some(scratch)).map(drop)
        })
    }

    fn runtime_call(
        &mut self,
        (function, name): (DeviceFunction, Name),
        given: &[Parcel],
        result: Option<&Parcel>,
    ) -> Decoded {
        if result.is_some_and(|result| result.words() > 2) {
            return Err(malformed("has a result of the wrong size"));
        }
        let arguments = given.iter().map(|parcel| self.words_of(parcel));
        let arguments: Vec<_> = arguments.collect::<Decoded<_>>()?;
        let scratch = self.scratch(Type::B64)?;
        self.lane_step(move |cx, lane| {
            let words = |rows: &Vec<Slot>| rows.iter().map(|&row| cx.regs.row(row)[lane]).collect();
            let arguments: Vec<_> = arguments.iter().map(words).collect();
            let call = SystemCall { cx, lane, scratch };
            let returned = call.call_runtime((function, &name), &arguments)?;
            cx.regs.set(scratch, lane, returned);
            Ok(())
        });
        result.map_or(Ok(()), |result| {
            self.transfer(result, Some(scratch)).map(drop)
        })
    }

    /// A row for each word of a parcel of any size.
    fn words_of(&mut self, parcel: &Parcel) -> Decoded<Vec<Slot>> {
        match parcel {
            Parcel::Rows(rows) => Ok(rows.clone()),
            Parcel::Predicate(_) => Err(self.unsupported()),
            Parcel::Frame(words) => (words.clone())
                .map(|word| Ok(self.transfer(&Parcel::Frame(word..word + 1), None)?.low))
                .collect(),
        }
    }

    /// Writes `new` to a parcel of one or two words, or else reads it.
    fn transfer(&mut self, parcel: &Parcel, new: Option<Value>) -> Decoded<Value> {
        let words = match parcel {
            Parcel::Frame(words) => words.clone(),
            Parcel::Predicate(_) => return Err(self.unsupported()),
            Parcel::Rows(rows) => {
                new.inspect(|new| self.copy_rows(rows, &[new.low, new.high]));
                return value(rows);
            }
        };
        let ty = match words.len() {
            1 => Type::B32,
            _ => Type::B64,
        };
        let rows = new.map_or_else(|| self.scratch(ty), Ok)?;
        let base = Value::narrow(self.scope.frame.base);
        for (word, row) in words.zip([rows.low, rows.high]) {
            let access = Access::plain(Target::Local, base, u64::from(word) * 4, 4);
            match new {
                Some(_) => self.store_words(access, vec![row]),
                None => self.load_words(access, vec![row]),
            }
        }
        Ok(rows)
    }
}
