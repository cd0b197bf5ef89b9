//! The syntax tree of a module.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Opcode, Space, Type};

/// The name of a variable, a function or a special register.
pub type Name = Arc<str>;

/// One PTX file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Module {
    /// `.version`, as major and minor.
    pub version: (u32, u32),
    /// The words of `.target`, such as `sm_80` and `debug`.
    pub target: Vec<String>,
    /// The variables declared outside any function.
    pub variables: Vec<Variable>,
    /// Kernels and device functions, each once: a prototype is merged into its definition.
    pub functions: Vec<Function>,
    /// `.alias` pairs: the alias, then the function that it stands for. Calls name the latter.
    pub aliases: Vec<(Name, Name)>,
    /// The paths of the `.file` directives, by number.
    pub files: BTreeMap<u32, String>,
    /// The source locations that instructions refer to.
    pub locations: Vec<Location>,
}

/// A position in the source, from a `.loc`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    /// A key of [`Module::files`].
    pub file: u32,
    /// The line, from 1. Compilers write 0 for code that belongs to no line.
    pub line: u32,
    /// The column, or 0.
    pub column: u32,
    /// The call that this code was inlined into.
    pub inlined_at: Option<LocationId>,
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The position in the table that this id belongs to.
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// An index into [`Module::locations`].
    LocationId,
    /// An index into [`Module::functions`].
    FunctionId,
    /// An index into [`Function::registers`].
    Reg,
    /// A branch target, below [`Function::labels`].
    Label,
}

/// The place of one statement in a module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// The function that holds it.
    pub function: FunctionId,
    /// Its index in [`Function::body`].
    pub statement: u32,
}

/// A variable or a parameter.
#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    /// Unique among everything its function can see. A `.shared` name is unique in the module.
    pub name: Name,
    /// `visible`, `extern`, `weak` or `common`.
    pub linkage: Option<String>,
    /// Where it lives.
    pub space: Space,
    /// The `.align` value, if one is written.
    pub align: Option<u32>,
    /// The type of one scalar.
    pub ty: Type,
    /// The `N` of `.vN`, or 1.
    pub vector: u32,
    /// Array extents, outermost first. 0 stands for `[]` with no initialiser to size it.
    pub dims: Vec<u64>,
    /// Text that is only printed again, such as `.ptr .global .align 1` or `.attribute(.managed)`.
    pub attributes: String,
    /// The initialiser's scalars, flattened, with short inner lists padded. The rest is zero.
    pub init: Vec<Initial>,
    /// For a `.reg` parameter of a defined function, the register that stands for it.
    pub register: Option<Reg>,
    /// The line of the declaration in the PTX text.
    pub line: u32,
}

impl Variable {
    /// A variable with no linkage, attributes or initialiser.
    pub fn new(name: &str, space: Space, ty: Type) -> Self {
        Self {
            name: name.into(),
            linkage: None,
            space,
            align: None,
            ty,
            vector: 1,
            dims: Vec::new(),
            attributes: String::new(),
            init: Vec::new(),
            register: None,
            line: 0,
        }
    }

    /// The size in bytes; 0 for an array declared with `[]`.
    pub fn size(&self) -> u64 {
        let element = u64::from(self.ty.bytes() * self.vector);
        self.dims.iter().fold(element, |n, &d| n.saturating_mul(d))
    }

    /// The alignment in bytes, written or natural.
    pub fn alignment(&self) -> u32 {
        self.align.unwrap_or(self.ty.bytes() * self.vector)
    }
}

/// One scalar of an initialiser.
#[derive(Clone, Debug, PartialEq)]
pub enum Initial {
    /// A number.
    Number(Immediate),
    /// The address of a variable or function.
    Address {
        /// Whose address.
        symbol: Name,
        /// Bytes added to it.
        offset: i64,
        /// Whether it is written `generic(symbol)`.
        generic: bool,
        /// From the form `0xFF00(symbol)`: only the byte that the mask selects, shifted down.
        mask: Option<u64>,
    },
}

/// A kernel or a device function.
#[derive(Clone, Debug, PartialEq)]
pub struct Function {
    /// The name, as mangled.
    pub name: Name,
    /// `visible`, `extern` or `weak`.
    pub linkage: Option<String>,
    /// Whether this is an `.entry`.
    pub is_entry: bool,
    /// Whether a body follows. Without one, the function is external, like `vprintf`.
    pub is_defined: bool,
    /// The return values.
    pub returns: Vec<Variable>,
    /// The parameters.
    pub params: Vec<Variable>,
    /// What stands between the parameters and the body, such as `.maxntid 256, 1, 1`.
    pub directives: Vec<Directive>,
    /// The type of each register that is used. A vector register is split into scalars.
    pub registers: Vec<Type>,
    /// How many labels there are.
    pub labels: u32,
    /// The statements.
    pub body: Vec<Statement>,
    /// The line of the declaration in the PTX text.
    pub line: u32,
}

/// A performance or cluster directive of a function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directive {
    /// The name, without its dot.
    pub name: String,
    /// The numbers that follow it.
    pub values: Vec<u32>,
}

/// One item of a function's body.
#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// An instruction.
    Instruction(Instruction),
    /// A branch target.
    Label(Label),
    /// A `.shared`, `.local`, `.param`, `.global` or `.const` variable.
    Variable(Box<Variable>),
    /// A `.callprototype`, which an indirect call names in its last operand.
    Prototype(Box<Prototype>),
    /// A `.calltargets` list, which an indirect call names in its last operand.
    CallTargets(Name, Vec<Name>),
    /// A `.pragma`, as the text between that word and the semicolon.
    Pragma(String),
    /// `{`. Names are already resolved, so scopes matter only to the printer.
    Open,
    /// `}`
    Close,
}

/// The signature of an indirect call.
#[derive(Clone, Debug, PartialEq)]
pub struct Prototype {
    /// Its label.
    pub name: Name,
    /// The return values.
    pub returns: Vec<Variable>,
    /// The parameters.
    pub params: Vec<Variable>,
    /// `.noreturn` and the like.
    pub directives: Vec<Directive>,
}

/// One instruction.
#[derive(Clone, Debug, PartialEq)]
pub struct Instruction {
    /// The `@p` or `@!p` before it.
    pub guard: Option<Guard>,
    /// Its name and modifiers.
    pub opcode: Opcode,
    /// Its operands, as written: a destination comes first.
    pub operands: Vec<Operand>,
    /// Its line in the PTX text, from 1; 0 if a pass made it.
    pub line: u32,
    /// The latest `.loc` before it that names a line.
    pub location: Option<LocationId>,
    /// Whether it is a load that only fetches a value: a pass has added other loads as its access.
    pub is_fetch: bool,
}

impl Instruction {
    /// An instruction that a pass makes: it has no guard, line or location.
    pub fn new(opcode: impl Into<Opcode>, operands: impl Into<Vec<Operand>>) -> Self {
        Self {
            guard: None,
            opcode: opcode.into(),
            operands: operands.into(),
            line: 0,
            location: None,
            is_fetch: false,
        }
    }

    /// The same with this guard, or with none.
    pub fn under(self, guard: Option<Guard>) -> Self {
        Self { guard, ..self }
    }

    /// The same with the line and the location of `origin`.
    pub fn at(self, origin: &Self) -> Self {
        Self {
            line: origin.line,
            location: origin.location,
            ..self
        }
    }
}

impl From<Instruction> for Statement {
    fn from(instruction: Instruction) -> Self {
        Self::Instruction(instruction)
    }
}

/// The predicate that guards an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Guard {
    /// The predicate register.
    pub reg: Reg,
    /// Whether the instruction runs when it is false.
    pub negated: bool,
}

/// A literal, or a constant expression after folding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Immediate {
    /// An integer, in two's complement.
    Int(i64),
    /// The bits of a `0f` literal.
    F32(u32),
    /// The bits of a `0d` or decimal literal.
    F64(u64),
}

/// One operand.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A register.
    Reg(Reg),
    /// `!p`
    Not(Reg),
    /// A register with a video instruction's decoration: a leading minus, and a selector like `b0`.
    Selected {
        /// The register.
        reg: Reg,
        /// Whether a minus precedes it.
        negated: bool,
        /// The selector without its dot; it may be empty.
        selector: Name,
    },
    /// A special register with its `%` and component, such as `%tid.x`.
    Special(Name),
    /// A number.
    Immediate(Immediate),
    /// The address of a variable or function plus a number of bytes, or a prototype's name.
    Symbol(Name, i64),
    /// A branch target.
    Label(Label),
    /// The labels of the `.branchtargets` that a `brx.idx` names.
    Targets(Vec<Label>),
    /// `[base + offset]`
    Address(Address),
    /// `[handle, coordinates]`, as textures, surfaces and tensor maps are addressed.
    Indexed(Vec<Operand>),
    /// `{a, b}`
    Vector(Vec<Operand>),
    /// `(a, b)`: the results or the arguments of a call.
    List(Vec<Operand>),
    /// `d|p`: two destinations.
    Pair(Box<Operand>, Box<Operand>),
    /// `_`
    Sink,
}

/// A memory operand.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// What the offset is added to.
    pub base: Base,
    /// Bytes.
    pub offset: i64,
}

/// The base of an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Base {
    /// A register of 32 or 64 bits.
    Reg(Reg),
    /// A variable or parameter.
    Symbol(Name),
    /// Nothing: the offset is the address.
    Absolute,
}
