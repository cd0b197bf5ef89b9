//! Lookups in a parsed module: its functions, their names and the parts of their operands.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Address, Base, Function, FunctionId, Immediate, Initial, Instruction, Location, LocationId,
    Module, Name, Operand, Place, Reg, Statement, Type, Variable,
};

/// The parts of a `call`.
#[derive(Clone, Copy, Debug)]
pub struct Call<'a> {
    /// Where the results go.
    pub results: &'a [Operand],
    /// A function's symbol, or a register for an indirect call.
    pub callee: &'a Operand,
    /// The arguments.
    pub arguments: &'a [Operand],
}

impl Module {
    /// The function with this id.
    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    /// Finds a kernel or device function by its exact name.
    pub fn find_function(&self, name: &str) -> Option<FunctionId> {
        let index = self.functions.iter().position(|f| &*f.name == name)?;
        Some(FunctionId(index as u32))
    }

    /// The kernels.
    pub fn entries(&self) -> impl Iterator<Item = (FunctionId, &Function)> {
        let all = (0..).map(FunctionId).zip(&self.functions);
        all.filter(|(_, f)| f.is_entry && f.is_defined)
    }

    /// The instruction at `place`, if that statement is one.
    pub fn instruction(&self, place: Place) -> Option<&Instruction> {
        self.function(place.function).instruction(place.statement)
    }

    /// The instructions of these functions, each with its place.
    pub fn instructions(
        &self,
        functions: &[FunctionId],
    ) -> impl Iterator<Item = (Place, &Instruction)> {
        functions.iter().flat_map(|&function| {
            let all = self.function(function).instructions();
            all.map(move |(statement, instruction)| {
                (
                    Place {
                        function,
                        statement,
                    },
                    instruction,
                )
            })
        })
    }

    /// Whether its `.target` has `debug`, as that of a `-G` build does.
    pub fn is_debug(&self) -> bool {
        self.target.iter().any(|word| word == "debug")
    }

    /// The number in the `sm_NN` of `.target`.
    pub fn architecture(&self) -> Option<u32> {
        let name = self.target.iter().find_map(|t| t.strip_prefix("sm_"))?;
        name.trim_end_matches(char::is_alphabetic).parse().ok()
    }

    /// Whether a card of this architecture can compile it. A target such as `sm_90a` is for that
    /// card alone, and one such as `sm_100f` for the later ones of its generation too.
    pub fn runs_on(&self, card: u32) -> bool {
        let name = self.target.iter().find(|word| word.starts_with("sm_"));
        let own = self.architecture().unwrap_or(0);
        match name.and_then(|name| name.chars().last()) {
            Some('a') => own == card,
            Some('f') => own <= card && own / 10 == card / 10,
            _ => own <= card,
        }
    }

    /// A location, then each call that it was inlined into; the outermost comes last.
    pub fn frames(&self, innermost: LocationId) -> impl Iterator<Item = &Location> {
        let first = &self.locations[innermost.index()];
        std::iter::successors(Some(first), |frame| {
            Some(&self.locations[frame.inlined_at?.index()])
        })
    }

    /// `entry` and every device function that it may call, directly or through a pointer.
    pub fn reachable(&self, entry: FunctionId) -> Vec<FunctionId> {
        let ids: FxHashMap<&str, FunctionId> = (0..)
            .map(FunctionId)
            .zip(&self.functions)
            .filter(|(_, f)| !f.is_entry)
            .map(|(id, f)| (&*f.name, id))
            .collect();
        let mut found = vec![entry];
        let mut seen = FxHashSet::from_iter([entry]);
        let mut calls_pointers = false;
        let mut next = 0;
        while let Some(&id) = found.get(next) {
            next += 1;
            let mut names = Vec::new();
            for (_, instruction) in self.function(id).instructions() {
                instruction.visit_symbols(&mut |name| names.push(name));
                if !calls_pointers && instruction.is_indirect_call() {
                    calls_pointers = true;
                    names.extend(self.address_taken());
                }
            }
            let callees = names.into_iter().filter_map(|name| ids.get(&**name));
            found.extend(callees.filter(|&&callee| seen.insert(callee)));
        }
        found
    }

    /// The symbols whose address an initialiser holds, or that an instruction other than a call
    /// names. Every function that a pointer can reach is among them.
    pub fn address_taken(&self) -> Vec<&Name> {
        let mut names = Vec::new();
        let inner = self.functions.iter().flat_map(Function::variables);
        for initial in self.variables.iter().chain(inner).flat_map(|v| &v.init) {
            if let Initial::Address { symbol, .. } = initial {
                names.push(symbol);
            }
        }
        for (_, instruction) in self.functions.iter().flat_map(Function::instructions) {
            if instruction.call().is_none() {
                instruction.visit_symbols(&mut |name| names.push(name));
            }
        }
        names
    }
}

impl Function {
    /// The instructions, each with its index in the body.
    pub fn instructions(&self) -> impl Iterator<Item = (u32, &Instruction)> {
        (0..)
            .zip(&self.body)
            .filter_map(|(i, s)| Some((i, s.instruction()?)))
    }

    /// The statement at this index in the body, if there is one and it is an instruction.
    pub fn instruction(&self, statement: u32) -> Option<&Instruction> {
        self.body.get(statement as usize)?.instruction()
    }

    /// The variables declared in the body.
    pub fn variables(&self) -> impl Iterator<Item = &Variable> {
        self.body.iter().filter_map(|statement| match statement {
            Statement::Variable(variable) => Some(&**variable),
            _ => None,
        })
    }

    /// Blocks in a cluster along x, y and z.
    pub fn cluster(&self) -> [u32; 3] {
        let extents = self.directive("reqnctapercluster").unwrap_or(&[]);
        std::array::from_fn(|axis| extents.get(axis).map_or(1, |&extent| extent.max(1)))
    }

    /// The numbers of a directive such as `reqntid`, if it is present.
    pub fn directive(&self, name: &str) -> Option<&[u32]> {
        let directive = self.directives.iter().find(|d| d.name == name)?;
        Some(&directive.values)
    }
}

impl Statement {
    /// The instruction, if this is one.
    pub fn instruction(&self) -> Option<&Instruction> {
        match self {
            Self::Instruction(instruction) => Some(instruction),
            _ => None,
        }
    }
}

impl Instruction {
    /// The first memory operand.
    pub fn address(&self) -> Option<&Address> {
        self.operands.iter().find_map(Operand::address)
    }

    /// The parts of this instruction, if it is a `call`.
    pub fn call(&self) -> Option<Call<'_>> {
        if self.opcode.name() != "call" {
            return None;
        }
        let (results, rest) = match self.operands.as_slice() {
            [Operand::List(results), rest @ ..] => (results.as_slice(), rest),
            rest => (&[][..], rest),
        };
        let arguments = match rest.get(1) {
            Some(Operand::List(arguments)) => arguments.as_slice(),
            _ => &[],
        };
        Some(Call {
            results,
            callee: rest.first()?,
            arguments,
        })
    }

    /// The labels that this instruction may branch to.
    pub fn targets(&self) -> &[crate::Label] {
        match self.operands.last() {
            Some(Operand::Label(label)) => std::slice::from_ref(label),
            Some(Operand::Targets(labels)) => labels,
            _ => &[],
        }
    }

    /// Whether this is a call through a register.
    pub fn is_indirect_call(&self) -> bool {
        self.call()
            .is_some_and(|call| matches!(call.callee, Operand::Reg(_)))
    }

    /// Calls `visit` with each symbol among the operands.
    pub fn visit_symbols<'a>(&'a self, visit: &mut impl FnMut(&'a Name)) {
        for operand in &self.operands {
            operand.visit_leaves(&mut |leaf| match leaf {
                Operand::Symbol(name, _)
                | Operand::Address(Address {
                    base: Base::Symbol(name),
                    ..
                }) => visit(name),
                _ => {}
            });
        }
    }
}

impl Operand {
    /// An integer literal.
    pub fn int(value: impl Into<i64>) -> Self {
        Self::Immediate(Immediate::Int(value.into()))
    }

    /// The address, if this is a memory operand.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::Address(address) => Some(address),
            _ => None,
        }
    }

    /// The elements of a vector, or this operand alone.
    pub fn elements(&self) -> &[Operand] {
        match self {
            Self::Vector(elements) => elements,
            _ => std::slice::from_ref(self),
        }
    }

    /// Calls `visit` with each operand in this one that holds no other.
    pub fn visit_leaves<'a>(&'a self, visit: &mut impl FnMut(&'a Operand)) {
        match self {
            Self::Vector(inner) | Self::List(inner) | Self::Indexed(inner) => {
                inner.iter().for_each(|operand| operand.visit_leaves(visit));
            }
            Self::Pair(first, second) => {
                first.visit_leaves(visit);
                second.visit_leaves(visit);
            }
            _ => visit(self),
        }
    }

    /// Like [`Operand::visit_leaves`], for rewriting.
    pub fn rewrite_leaves(&mut self, rewrite: &mut impl FnMut(&mut Operand)) {
        match self {
            Self::Vector(inner) | Self::List(inner) | Self::Indexed(inner) => {
                inner
                    .iter_mut()
                    .for_each(|operand| operand.rewrite_leaves(rewrite));
            }
            Self::Pair(first, second) => {
                first.rewrite_leaves(rewrite);
                second.rewrite_leaves(rewrite);
            }
            _ => rewrite(self),
        }
    }

    /// Calls `visit` with each register in this operand, an address's base included.
    pub fn visit_registers(&self, visit: &mut impl FnMut(Reg)) {
        self.visit_leaves(&mut |leaf| match *leaf {
            Self::Reg(reg)
            | Self::Not(reg)
            | Self::Selected { reg, .. }
            | Self::Address(Address {
                base: Base::Reg(reg),
                ..
            }) => visit(reg),
            _ => {}
        });
    }
}

impl Immediate {
    /// The bits that this literal has as an operand of type `ty`. A floating-point literal is
    /// rounded or widened to `.f32` or `.f64`; an integer is not cut to the type's width.
    pub fn bits(self, ty: Type) -> u64 {
        match (self, ty) {
            (Self::Int(n), Type::F32) => (n as f32).to_bits().into(),
            (Self::Int(n), Type::F64) => (n as f64).to_bits(),
            (Self::Int(n), Type::Pred) => (n != 0).into(),
            (Self::Int(n), _) => n as u64,
            (Self::F32(bits), Type::F64) => f64::from(f32::from_bits(bits)).to_bits(),
            (Self::F32(bits), _) => bits.into(),
            (Self::F64(bits), _) if ty.bytes() == 8 => bits,
            (Self::F64(bits), _) => (f64::from_bits(bits) as f32).to_bits().into(),
        }
    }
}

impl From<Reg> for Operand {
    fn from(reg: Reg) -> Self {
        Self::Reg(reg)
    }
}
