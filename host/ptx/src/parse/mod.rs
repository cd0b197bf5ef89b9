//! Reads PTX text, by recursive descent.
//!
//! The parser checks syntax and that every name resolves. It does not know which operands an
//! opcode takes.

mod body;
mod constant;
mod declaration;
mod dwarf;
mod limits;
mod locations;
mod operand;
mod scopes;
#[cfg(test)]
mod tests;
mod tokens;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Function, Initial, Module, Name, Opcode, Operand, Space, Statement};
use dwarf::Dwarf;
use limits::{MAX_MESSAGE, cost};
use locations::Locations;
use tokens::{Kind, Tokens};

/// Why a text is not PTX.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ParseError {
    /// The line, from 1.
    pub line: u32,
    /// The cause.
    pub message: String,
}

type Result<T> = std::result::Result<T, ParseError>;

/// Parses a module. Of the debug sections, only the inlined calls are kept.
pub fn parse(text: &str) -> Result<Module> {
    parse_module(text).map_err(ParseError::abridged)
}

impl ParseError {
    fn new(line: u32, message: String) -> Self {
        Self { line, message }
    }

    /// Cuts the middle out of a message that quotes a very long name.
    fn abridged(mut self) -> Self {
        let length = self.message.len();
        if length > MAX_MESSAGE {
            let start = self.message.floor_char_boundary(MAX_MESSAGE / 2);
            let end = self.message.floor_char_boundary(length - MAX_MESSAGE / 4);
            self.message.replace_range(start..end, "...");
        }
        self
    }
}

fn parse_module(text: &str) -> Result<Module> {
    let mut parser = Parser {
        tokens: Tokens::new(text),
        names: Names::default(),
        locations: Locations::default(),
        dwarf: None,
        opcodes: FxHashMap::default(),
        positions: FxHashMap::default(),
        variables: FxHashMap::default(),
        module: Module::default(),
    };
    parser.header()?;
    while parser.tokens.peek().kind != Kind::End {
        parser.item()?;
    }
    parser.finish()
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    names: Names<'a>,
    locations: Locations<'a>,
    /// Only a module with the target `debug` has it. Optimised code mixes the instructions of
    /// several calls, which two labels cannot describe.
    dwarf: Option<Dwarf<'a>>,
    opcodes: FxHashMap<&'a str, Opcode>,
    /// Where each function is in the module's list.
    positions: FxHashMap<Name, usize>,
    /// Where each variable is in the module's list.
    variables: FxHashMap<Name, usize>,
    module: Module,
}

/// The names of the module's own variables and functions.
#[derive(Default)]
struct Names<'a> {
    /// Each with the size of its element.
    declared: FxHashMap<Name, u32>,
    /// The shared variables of the functions so far.
    reserved: FxHashSet<Name>,
    /// Names that were used before they were declared, with the line.
    forward: Vec<(&'a str, u32)>,
    /// Above every suffix that was tried in vain to make a name unique.
    fresh_suffix: usize,
}

impl<'a> Names<'a> {
    fn is_declared(&self, name: &str) -> bool {
        self.declared.contains_key(name)
    }

    fn is_taken(&self, name: &str) -> bool {
        self.is_declared(name) || self.reserved.contains(name) || is_printer_name(name)
    }

    /// Notes a use, and returns the name with the size of its element.
    fn refer(&mut self, name: &'a str, line: u32) -> (Name, u32) {
        if let Some((known, &element)) = self.declared.get_key_value(name) {
            return (known.clone(), element);
        }
        self.forward.push((name, line));
        (name.into(), 1)
    }
}

impl Parser<'_> {
    fn header(&mut self) -> Result<()> {
        let tokens = &mut self.tokens;
        if !tokens.eat(".version") {
            return Err(tokens.expected("`.version`, which starts a PTX module"));
        }
        let number = tokens
            .expect_kind(Kind::Decimal, "a version such as 8.0")?
            .text;
        let parts = number.split_once('.');
        let version = parts.and_then(|(major, minor)| major.parse().ok().zip(minor.parse().ok()));
        self.module.version =
            version.ok_or_else(|| tokens.reject(format!("`{number}` is not a version")))?;
        tokens.expect(".target")?;
        while self.module.target.is_empty() || tokens.eat(",") {
            let word = tokens.expect_kind(Kind::Word, "a target such as sm_80")?;
            tokens.charge(cost::STATEMENT)?;
            self.module.target.push(word.text.into());
            if word.text == "debug" {
                self.dwarf = Some(Dwarf::default());
            }
        }
        if !(tokens.eat(".address_size") && tokens.eat("64")) {
            return Err(tokens.error("only modules with `.address_size 64` are supported".into()));
        }
        Ok(())
    }

    fn item(&mut self) -> Result<()> {
        let tokens = &mut self.tokens;
        tokens.charge(cost::DECLARATION)?;
        let has_linkage = matches!(
            tokens.peek().text,
            ".visible" | ".extern" | ".weak" | ".common"
        );
        let linkage = has_linkage.then(|| tokens.take().text[1..].to_owned());
        if tokens.at_declaration() {
            self.variables(linkage)
        } else if matches!(tokens.peek().text, ".entry" | ".func") {
            self.function(linkage)
        } else if tokens.eat(".file") {
            self.locations.file(tokens)
        } else if tokens.eat(".section") {
            let name = tokens.take().text;
            tokens.expect("{")?;
            match &mut self.dwarf {
                Some(dwarf) => dwarf.section(name, tokens),
                None => tokens.skip_group("{", "}"),
            }
        } else if tokens.eat(".pragma") {
            tokens.pragma().map(drop)
        } else if tokens.eat(".alias") {
            let alias = tokens.expect_kind(Kind::Word, "a function")?.text.into();
            tokens.expect(",")?;
            let target = tokens.expect_kind(Kind::Word, "a function")?;
            self.module
                .aliases
                .push((alias, self.names.refer(target.text, target.line).0));
            tokens.end_statement()
        } else if tokens.eat(";") {
            Ok(())
        } else {
            Err(tokens.expected("a kernel, a function or a variable"))
        }
    }

    fn variables(&mut self, linkage: Option<String>) -> Result<()> {
        let mut head = self.tokens.variable_head()?;
        if matches!(head.space, Space::Reg | Space::Param) {
            let message = format!("a `.{}` must be inside a function", head.space.name());
            return Err(self.tokens.reject(message));
        }
        head.linkage = linkage;
        loop {
            let variable = self.tokens.declarator(&head)?;
            let name = variable.name.clone();
            refuse_printer_name(&self.tokens, &name)?;
            if self.names.reserved.contains(&name) {
                return Err(self.tokens.reject(format!("`{name}` is declared twice")));
            }
            let element = variable.ty.bytes() * variable.vector;
            self.names.declared.insert(name.clone(), element);
            let variables = &mut self.module.variables;
            let position = *self.variables.entry(name).or_insert(variables.len());
            match variables.get_mut(position) {
                None => variables.push(variable),
                Some(_) if variable.linkage.as_deref() == Some("extern") => {}
                Some(earlier) => *earlier = variable,
            }
            if !self.tokens.eat(",") {
                return self.tokens.end_statement();
            }
        }
    }

    fn function(&mut self, linkage: Option<String>) -> Result<()> {
        let tokens = &mut self.tokens;
        let keyword = tokens.take();
        if tokens.eat(".attribute") {
            tokens.expect("(")?;
            tokens.skip_group("(", ")")?;
        }
        let returns = tokens.parameters()?;
        let name: Name = tokens.new_name("the function's name")?.into();
        refuse_printer_name(tokens, &name)?;
        let mut function = Function {
            name: name.clone(),
            linkage,
            is_entry: keyword.text == ".entry",
            is_defined: false,
            returns,
            params: tokens.parameters()?,
            directives: tokens.function_directives()?,
            registers: Vec::new(),
            labels: 0,
            body: Vec::new(),
            line: keyword.line,
        };
        self.names.declared.insert(name.clone(), 1);
        if tokens.eat("{") {
            body::parse(self, &mut function)?;
        } else if !tokens.eat(";") {
            return Err(tokens.expected("`{` or `;`"));
        }

        let functions = &mut self.module.functions;
        let entry = self.positions.entry(name.clone());
        let position = *entry.or_insert(functions.len());
        match functions.get_mut(position) {
            None => functions.push(function),
            Some(earlier) if !earlier.is_defined => *earlier = function,
            Some(_) if !function.is_defined => {}
            Some(_) => {
                let message = format!("`{name}` is defined twice");
                return Err(ParseError::new(keyword.line, message));
            }
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Module> {
        let initialised = self.module.variables.iter().flat_map(|variable| {
            variable.init.iter().filter_map(|initial| match initial {
                Initial::Address { symbol, .. } => Some((&**symbol, variable.line)),
                Initial::Number(_) => None,
            })
        });
        let mut uses = self.names.forward.iter().copied().chain(initialised);
        if let Some((name, line)) = uses.find(|(name, _)| !self.names.is_declared(name)) {
            return Err(ParseError::new(line, format!("`{name}` is not declared")));
        }
        resolve_aliases(&mut self.module);
        if let Some(dwarf) = &self.dwarf {
            let calls = dwarf.calls(&mut self.tokens)?;
            self.locations
                .add_calls(&calls, &mut self.module.functions)?;
        }
        (self.module.files, self.module.locations) = self.locations.finish();
        Ok(self.module)
    }
}

/// Whether the printer may give this name to a register, a label or a list of targets.
fn is_printer_name(name: &str) -> bool {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    stem != name && matches!(stem, "%r" | "$L" | "$T")
}

/// A name inside a function can be changed, but the host may look one of the module's up.
fn refuse_printer_name(tokens: &Tokens<'_>, name: &str) -> Result<()> {
    if is_printer_name(name) {
        return Err(tokens.reject(format!("the name `{name}` is reserved; rename it")));
    }
    Ok(())
}

/// Makes every use of an alias name the function itself.
fn resolve_aliases(module: &mut Module) {
    let aliases: FxHashMap<Name, Name> = module.aliases.iter().cloned().collect();
    if aliases.is_empty() {
        return;
    }
    let resolve = |name: &mut Name| *name = aliases.get(name).unwrap_or(name).clone();
    for initial in module.variables.iter_mut().flat_map(|v| &mut v.init) {
        if let Initial::Address { symbol, .. } = initial {
            resolve(symbol);
        }
    }
    for statement in module.functions.iter_mut().flat_map(|f| &mut f.body) {
        if let Statement::Instruction(instruction) = statement {
            for operand in &mut instruction.operands {
                if let Operand::Symbol(name, _) = operand {
                    resolve(name);
                }
            }
        }
    }
}
