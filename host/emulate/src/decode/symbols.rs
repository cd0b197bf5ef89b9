//! What the names in a kernel stand for.

use grace_ptx::{
    Function, FunctionId, Immediate, Module, SharedLayout, Space, Statement, Type, Variable,
};
use rustc_hash::FxHashMap;

use super::DecodeError;
use super::variables::{Placed, Variables, defined};
use crate::float::{Format, Rounding};
use crate::memory::slot_address;
use crate::program::Program;
use crate::space::{CONST_WINDOW, KERNEL_PARAM_BASE, SHARED_BASE, STACK_BYTES, VARIABLE_SLOT};

/// CUDA's limit on a kernel's parameters is just under this.
const MAX_PARAM_BYTES: u64 = 32 << 10;

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Symbol {
    /// A variable with this address in its space.
    Fixed(Space, u64),
    /// A `.local` or `.param` variable in the function's frame.
    Frame {
        offset: u32,
        bytes: u32,
    },
    Function(FunctionId),
}

/// The names of a module, each with the function that it is private to, if any.
pub struct Symbols<'a>(FxHashMap<(Option<FunctionId>, &'a str), Symbol>);

impl<'a> Symbols<'a> {
    /// Places everything but frames, and fills in `program`'s parameters and images. What is not
    /// among the `loaded` variables lasts for one launch.
    pub fn place(
        module: &'a Module,
        entry: FunctionId,
        (layout, loaded): (&'a SharedLayout, Option<&Variables>),
        program: &mut Program,
    ) -> Result<Self, DecodeError> {
        let own = Variables::starting_at([slot_address(VARIABLE_SLOT), CONST_WINDOW]);
        let mut variables = loaded.unwrap_or(&own).clone();
        [program.global_image, program.const_image] = variables.add(module, own.starts[0]);
        program.const_window = variables.starts[1];
        program.variables = variables.all().into();
        if loaded.is_some() && program.const_image.size > 0 {
            let cause = "the module has `.const` variables that were not loaded";
            return Err(DecodeError::new(module.function(entry).line, cause));
        }
        let mut symbols = Self(FxHashMap::default());
        for (id, function) in (0..).map(FunctionId).zip(&module.functions) {
            (symbols.0).insert((None, &function.name), Symbol::Function(id));
        }
        for (owner, Variable { name, .. }) in defined(module) {
            let id = owner.and_then(|function| symbols.function(&function.name));
            let symbol =
                |placed: Placed| ((id, &**name), Symbol::Fixed(placed.space, placed.address));
            symbols.0.extend(variables.get(owner, name).map(symbol));
        }
        for shared in &layout.symbols {
            let symbol = Symbol::Fixed(Space::Shared, (SHARED_BASE + shared.bytes.start).into());
            symbols.0.insert((None, &shared.name), symbol);
        }
        symbols.place_params(module.function(entry), entry, program)?;
        Ok(symbols)
    }

    fn place_params(
        &mut self,
        kernel: &'a Function,
        entry: FunctionId,
        program: &mut Program,
    ) -> Result<(), DecodeError> {
        let mut size = 0;
        for param in &kernel.params {
            let offset = append(&mut size, param, 1);
            if size > MAX_PARAM_BYTES {
                let cause = format!("the parameters take more than {MAX_PARAM_BYTES} bytes");
                return Err(DecodeError::new(param.line, cause));
            }
            program.params.push(offset as usize..size as usize);
            let symbol = Symbol::Fixed(Space::Param, KERNEL_PARAM_BASE + offset);
            self.0.insert((Some(entry), &param.name), symbol);
        }
        Ok(())
    }

    /// Lays out a function's frame, and returns its size and alignment. The `.param` variables of
    /// one call share their bytes with those of the next.
    pub fn place_frame(
        &mut self,
        id: FunctionId,
        function: &'a Function,
    ) -> Result<(u32, u32), DecodeError> {
        let (mut size, mut largest, mut alignment) = (0, 0, 16);
        let mut place = |size: &mut u64, variable: &'a Variable| {
            let offset = append(size, variable, 4) as u32;
            let bytes = variable.size() as u32;
            largest = largest.max(*size);
            alignment = alignment.max(variable.alignment());
            (self.0).insert((Some(id), &variable.name), Symbol::Frame { offset, bytes });
        };
        let formals = function.returns.iter().chain(&function.params);
        let formals = formals.filter(|formal| formal.register.is_none() && !function.is_entry);
        let locals = function.variables().filter(|v| v.space == Space::Local);
        (locals.chain(formals)).for_each(|variable| place(&mut size, variable));
        let mut scopes = Vec::new();
        for statement in &function.body {
            match statement {
                Statement::Open => scopes.push(size),
                Statement::Close => size = scopes.pop().unwrap_or(size),
                Statement::Variable(v) if v.space == Space::Param => place(&mut size, v),
                _ => {}
            }
        }
        if largest > STACK_BYTES.into() {
            let cause = format!(
                "`{}` needs over {STACK_BYTES} bytes of stack",
                function.name
            );
            return Err(DecodeError::new(function.line, cause));
        }
        Ok((largest as u32, alignment.next_multiple_of(4)))
    }

    pub fn find(&self, owner: Option<FunctionId>, name: &str) -> Option<Symbol> {
        let find = |owner| self.0.get(&(owner, name)).copied();
        find(owner).or_else(|| find(None))
    }

    pub fn function(&self, name: &str) -> Option<FunctionId> {
        match self.find(None, name)? {
            Symbol::Function(id) => Some(id),
            _ => None,
        }
    }
}

/// The bits of a literal as an operand of type `ty`.
pub fn literal(number: Immediate, ty: Type) -> u64 {
    match (number, Format::of(ty)) {
        (Immediate::Int(_), _) => number.bits(ty),
        (_, Some((format, 1))) if ty.bytes() == 2 => format.round(
            f64::from_bits(number.bits(Type::F64)),
            Rounding::NearestEven,
        ),
        _ => number.bits(ty),
    }
}

/// Adds `variable` to a space of `size` bytes, in whole units, and returns its offset.
pub fn append(size: &mut u64, variable: &Variable, unit: u64) -> u64 {
    let round_up = |n: u64, to| n.checked_next_multiple_of(to).unwrap_or(u64::MAX);
    let offset = round_up(*size, u64::from(variable.alignment()).max(unit));
    *size = offset.saturating_add(round_up(variable.size(), unit));
    offset
}
