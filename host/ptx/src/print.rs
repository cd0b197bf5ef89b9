//! Prints a module as PTX that `ptxas` assembles to the same code.
//!
//! Registers and labels are named by their ids. Debug sections and inlined frames are not printed.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter, Write};

use rustc_hash::FxHashSet;

use crate::{
    Address, Base, Directive, Function, Immediate, Initial, Instruction, Label, Module, Operand,
    Reg, Statement, Type, Variable,
};

/// Items with commas between them.
struct Commas<'a, T>(&'a [T]);

impl<T: Display> Display for Commas<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (i, item) in self.0.iter().enumerate() {
            f.write_str(if i == 0 { "" } else { ", " })?;
            item.fmt(f)?;
        }
        Ok(())
    }
}

/// `+n`, or nothing for zero.
struct Displacement(i64);

impl Display for Displacement {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            Ok(())
        } else {
            write!(f, "+{}", self.0)
        }
    }
}

impl Display for Module {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // `ptxas` refuses a `debug` target that has no debug sections.
        let target: Vec<&String> = self.target.iter().filter(|word| *word != "debug").collect();
        let (major, minor) = self.version;
        writeln!(
            f,
            ".version {major}.{minor}\n.target {}\n.address_size 64\n",
            Commas(&target)
        )?;
        let address_taken: FxHashSet<_> = self.address_taken().into_iter().collect();
        for function in &self.functions {
            if !function.is_entry || !function.is_defined || address_taken.contains(&function.name)
            {
                signature(f, function)?;
                f.write_str(";\n")?;
            }
        }
        for variable in &self.variables {
            writeln!(f, "{variable};")?;
        }
        for function in self.functions.iter().filter(|function| function.is_defined) {
            f.write_char('\n')?;
            signature(f, function)?;
            self.body(f, function)?;
        }
        for (alias, function) in &self.aliases {
            writeln!(f, ".alias {alias}, {function};")?;
        }
        for (number, path) in &self.files {
            writeln!(f, ".file {number} \"{}\"", escape(path))?;
        }
        Ok(())
    }
}

impl Module {
    fn body(&self, f: &mut Formatter<'_>, function: &Function) -> fmt::Result {
        f.write_str("\n{\n")?;
        declare_registers(f, function)?;
        let mut current = None;
        for (index, statement) in function.body.iter().enumerate() {
            match statement {
                Statement::Instruction(instruction) => {
                    if let Some(id) = instruction.location.filter(|&id| current != Some(id))
                        && let Some(at) = self.frames(id).last()
                        && self.files.contains_key(&at.file)
                    {
                        writeln!(f, "\t.loc {} {} {}", at.file, at.line, at.column)?;
                        current = Some(id);
                    }
                    if let [_, Operand::Targets(targets)] = instruction.operands.as_slice() {
                        writeln!(f, "$T{index}: .branchtargets {};", Commas(targets))?;
                        let mut named = instruction.clone();
                        named.operands[1] = Operand::Symbol(format!("$T{index}").into(), 0);
                        writeln!(f, "\t{named}")
                    } else {
                        writeln!(f, "\t{instruction}")
                    }
                }
                Statement::Label(label) => writeln!(f, "{label}:"),
                Statement::Variable(variable) => writeln!(f, "\t{variable};"),
                Statement::Prototype(prototype) => {
                    write!(f, "{}: .callprototype ", prototype.name)?;
                    heading(
                        f,
                        &prototype.returns,
                        "_",
                        &prototype.params,
                        &prototype.directives,
                    )?;
                    f.write_str(";\n")
                }
                Statement::CallTargets(name, targets) => {
                    writeln!(f, "{name}: .calltargets {};", Commas(targets))
                }
                Statement::Pragma(text) => writeln!(f, "\t.pragma {text};"),
                Statement::Open => f.write_str("\t{\n"),
                Statement::Close => f.write_str("\t}\n"),
            }?;
        }
        f.write_str("}\n")
    }
}

fn declare_registers(f: &mut Formatter<'_>, function: &Function) -> fmt::Result {
    let parameters = function.returns.iter().chain(&function.params);
    let declared: FxHashSet<Reg> = parameters
        .filter_map(|parameter| parameter.register)
        .collect();
    let mut by_type: BTreeMap<Type, Vec<Reg>> = BTreeMap::new();
    for (reg, &ty) in (0..).map(Reg).zip(&function.registers) {
        if !declared.contains(&reg) {
            by_type.entry(ty).or_default().push(reg);
        }
    }
    for (ty, registers) in by_type {
        for line in registers.chunks(16) {
            writeln!(f, "\t.reg .{} {};", ty.name(), Commas(line))?;
        }
    }
    Ok(())
}

fn signature(f: &mut Formatter<'_>, function: &Function) -> fmt::Result {
    if let Some(linkage) = &function.linkage {
        write!(f, ".{linkage} ")?;
    }
    let keyword = if function.is_entry { "entry" } else { "func" };
    write!(f, ".{keyword} ")?;
    heading(
        f,
        &function.returns,
        &function.name,
        &function.params,
        &function.directives,
    )
}

fn heading(
    f: &mut Formatter<'_>,
    returns: &[Variable],
    name: &str,
    params: &[Variable],
    directives: &[Directive],
) -> fmt::Result {
    if !returns.is_empty() {
        write!(f, "({}) ", Commas(returns))?;
    }
    write!(f, "{name} ({})", Commas(params))?;
    directives
        .iter()
        .try_for_each(|d| write!(f, "\n.{} {}", d.name, Commas(&d.values)))
}

/// PTX is ASCII, so any other byte of a path is written in octal.
fn escape(path: &str) -> String {
    let escaped = path.bytes().map(|byte| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    });
    escaped.collect()
}

impl Display for Variable {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(linkage) = &self.linkage {
            write!(f, ".{linkage} ")?;
        }
        write!(f, ".{} ", self.space.name())?;
        let is_pointer = self.attributes.starts_with(".ptr");
        if !is_pointer && !self.attributes.is_empty() {
            write!(f, "{} ", self.attributes)?;
        }
        // An initialiser is kept flat, so its variable is printed as a plain array.
        let flat = !self.init.is_empty() && (self.vector > 1 || !self.dims.is_empty());
        if self.align.is_some() || flat {
            write!(f, ".align {} ", self.alignment())?;
        }
        if self.vector > 1 && !flat {
            write!(f, ".v{} ", self.vector)?;
        }
        write!(f, ".{} ", self.ty.name())?;
        if is_pointer {
            write!(f, "{} ", self.attributes)?;
        }
        match self.register {
            Some(reg) => reg.fmt(f)?,
            None => f.write_str(&self.name)?,
        }
        if flat {
            let scalars = self.size() / u64::from(self.ty.bytes());
            return write!(f, "[{scalars}] = {{{}}}", Commas(&self.init));
        }
        for extent in &self.dims {
            if *extent == 0 {
                f.write_str("[]")
            } else {
                write!(f, "[{extent}]")
            }?;
        }
        self.init
            .first()
            .map_or(Ok(()), |initial| write!(f, " = {initial}"))
    }
}

impl Display for Initial {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Address {
                symbol,
                offset,
                generic,
                mask,
            } => {
                let base = if *generic {
                    format!("generic({symbol})")
                } else {
                    symbol.to_string()
                };
                match mask {
                    Some(mask) => write!(f, "0x{mask:X}({base}{})", Displacement(*offset)),
                    None => write!(f, "{base}{}", Displacement(*offset)),
                }
            }
        }
    }
}

impl Display for Instruction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(guard) = self.guard {
            write!(f, "@{}{} ", if guard.negated { "!" } else { "" }, guard.reg)?;
        }
        let gap = if self.operands.is_empty() { "" } else { " " };
        write!(f, "{}{gap}{};", self.opcode, Commas(&self.operands))
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reg(reg) => reg.fmt(f),
            Self::Not(reg) => write!(f, "!{reg}"),
            Self::Selected {
                reg,
                negated,
                selector,
            } => {
                let sign = if *negated { "-" } else { "" };
                let dot = if selector.is_empty() { "" } else { "." };
                write!(f, "{sign}{reg}{dot}{selector}")
            }
            Self::Special(name) => f.write_str(name),
            Self::Immediate(number) => number.fmt(f),
            Self::Symbol(name, offset) => write!(f, "{name}{}", Displacement(*offset)),
            Self::Label(label) => label.fmt(f),
            Self::Targets(labels) => write!(f, "{{{}}}", Commas(labels)),
            Self::Address(Address { base, offset }) => match base {
                Base::Reg(reg) => write!(f, "[{reg}{}]", Displacement(*offset)),
                Base::Symbol(name) => write!(f, "[{name}{}]", Displacement(*offset)),
                Base::Absolute => write!(f, "[{offset}]"),
            },
            Self::Indexed(parts) => write!(f, "[{}]", Commas(parts)),
            Self::Vector(elements) => write!(f, "{{{}}}", Commas(elements)),
            Self::List(items) => write!(f, "({})", Commas(items)),
            Self::Pair(first, second) => write!(f, "{first}|{second}"),
            Self::Sink => f.write_char('_'),
        }
    }
}

impl Display for Immediate {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Int(n) => n.fmt(f),
            Self::F32(bits) => write!(f, "0f{bits:08X}"),
            Self::F64(bits) => write!(f, "0d{bits:016X}"),
        }
    }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "%r{}", self.0)
    }
}

impl Display for Label {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}
