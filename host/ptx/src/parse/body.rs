//! The statements of a function.

use rustc_hash::FxHashSet;

use super::limits::cost;
use super::operand::Operands;
use super::scopes::{Binding, Jump, Scopes};
use super::tokens::{Kind, Tokens};
use super::{Names, ParseError, Parser, Result};
use crate::{
    Function, Guard, Instruction, Label, LocationId, Name, Opcode, Operand, Prototype, Space,
    Statement, Variable,
};

struct Body<'p, 'a> {
    parser: &'p mut Parser<'a>,
    scopes: Scopes<'a>,
    /// The unique names that this function has used up.
    taken: FxHashSet<Name>,
    statements: Vec<Statement>,
    location: Option<LocationId>,
}

/// Reads a body, whose `{` has been taken, into `function`.
pub(super) fn parse(parser: &mut Parser<'_>, function: &mut Function) -> Result<()> {
    let mut body = Body {
        parser,
        scopes: Scopes::default(),
        taken: FxHashSet::default(),
        statements: Vec::new(),
        location: None,
    };
    for parameter in function.returns.iter_mut().chain(&mut function.params) {
        body.declare_parameter(parameter);
    }
    body.block()?;
    if let Some(jump) = body.scopes.unsettled() {
        let message = format!("the label `{}` is not defined", jump.label);
        return Err(ParseError::new(jump.line, message));
    }
    function.is_defined = true;
    function.registers = body.scopes.registers;
    function.labels = body.scopes.labels;
    function.body = body.statements;
    Ok(())
}

impl<'a> Body<'_, 'a> {
    fn tokens(&mut self) -> &mut Tokens<'a> {
        &mut self.parser.tokens
    }

    fn declare_parameter(&mut self, parameter: &mut Variable) {
        let name = self.parser.tokens.spelling(&parameter.name);
        if parameter.space == Space::Reg {
            self.scopes.declare_register(name, parameter.ty, 1, None);
            if let Some(Operand::Reg(reg)) = self.scopes.register(name) {
                parameter.register = Some(reg);
            }
        } else {
            self.declare_variable(name, parameter);
        }
    }

    fn declare_variable(&mut self, name: &'a str, variable: &mut Variable) {
        let element = variable.ty.bytes() * variable.vector;
        variable.name = self.bind(name, element, variable.space == Space::Shared);
    }

    /// Makes `name` visible, under a name that nothing else in its reach has.
    fn bind(&mut self, name: &'a str, element: u32, module_wide: bool) -> Name {
        let names: &mut Names<'a> = &mut self.parser.names;
        let mut unique = Name::from(name);
        let mut suffix = self.taken.len();
        while self.taken.contains(&unique) || names.is_taken(&unique) {
            unique = format!("{name}${suffix}").into();
            suffix = names.fresh_suffix.max(suffix + 1);
            names.fresh_suffix = suffix + 1;
        }
        self.taken.insert(unique.clone());
        if module_wide {
            names.reserved.insert(unique.clone());
        }
        self.scopes
            .bind(name, Binding::Symbol(unique.clone(), element));
        unique
    }

    /// Reads up to and including the `}` that closes the current block.
    fn block(&mut self) -> Result<()> {
        self.tokens().descend()?;
        self.scopes.open();
        while !self.tokens().eat("}") {
            self.statement()?;
        }
        for (jump, label) in self.scopes.close() {
            if let Statement::Instruction(instruction) = &mut self.statements[jump.statement] {
                match instruction.operands.last_mut() {
                    Some(Operand::Targets(targets)) => targets[jump.position] = label,
                    Some(operand) => *operand = Operand::Label(label),
                    None => {}
                }
            }
        }
        self.tokens().ascend();
        Ok(())
    }

    fn statement(&mut self) -> Result<()> {
        self.tokens().charge(cost::STATEMENT)?;
        let next = self.tokens().peek();
        if next.kind == Kind::Word && self.tokens().peek_second().text == ":" {
            self.labelled()
        } else if next.kind == Kind::Word || next.text == "@" {
            self.instruction()
        } else if self.tokens().eat(".loc") {
            let named = self.parser.locations.loc(&mut self.parser.tokens)?;
            self.location = named.or(self.location);
            Ok(())
        } else if self.tokens().at_declaration() {
            self.declaration()
        } else if self.tokens().eat("{") {
            self.statements.push(Statement::Open);
            self.block()?;
            self.statements.push(Statement::Close);
            Ok(())
        } else if self.tokens().eat(".pragma") {
            let text = self.tokens().pragma()?;
            self.statements.push(Statement::Pragma(text));
            Ok(())
        } else if self.tokens().eat(".file") {
            self.parser.locations.file(&mut self.parser.tokens)
        } else if self.tokens().eat(";") {
            Ok(())
        } else {
            Err(self
                .tokens()
                .expected("an instruction, a declaration or `}`"))
        }
    }

    fn declaration(&mut self) -> Result<()> {
        let head = self.tokens().variable_head()?;
        loop {
            let name = self.tokens().peek().text;
            let mut variable = self.tokens().declarator(&head)?;
            if head.space == Space::Reg {
                let mut count = None;
                if self.tokens().eat("<") {
                    count = Some(self.tokens().literal("a number of registers")?);
                    self.tokens().expect(">")?;
                }
                self.scopes
                    .declare_register(name, head.ty, head.vector, count);
            } else {
                self.declare_variable(name, &mut variable);
                self.statements.push(Statement::Variable(variable.into()));
            }
            if !self.tokens().eat(",") {
                return self.tokens().end_statement();
            }
        }
    }

    fn labelled(&mut self) -> Result<()> {
        let name = self.tokens().new_name("a label")?;
        let line = self.tokens().take().line;
        let words = |t: &mut Tokens<'a>| t.list(";", |t| t.expect_kind(Kind::Word, "a name"));
        if self.tokens().eat(".branchtargets") {
            let labels = words(self.tokens())?.iter().map(|word| word.text).collect();
            self.scopes.bind(name, Binding::Targets(labels));
        } else if self.tokens().eat(".calltargets") {
            let targets = words(self.tokens())?;
            let targets = targets
                .iter()
                .map(|word| self.parser.names.refer(word.text, word.line).0);
            let targets = targets.collect();
            let name = self.bind(name, 0, false);
            self.statements.push(Statement::CallTargets(name, targets));
        } else if self.tokens().eat(".callprototype") {
            let returns = self.tokens().parameters()?;
            self.tokens().expect("_")?;
            let params = self.tokens().parameters()?;
            let directives = self.tokens().function_directives()?;
            self.tokens().end_statement()?;
            let prototype = Prototype {
                name: self.bind(name, 0, false),
                returns,
                params,
                directives,
            };
            self.statements.push(Statement::Prototype(prototype.into()));
        } else if let Some(label) = self.scopes.define_label(name) {
            self.statements.push(Statement::Label(label));
            if let Some(dwarf) = &mut self.parser.dwarf {
                dwarf.label(name, line);
            }
        } else {
            let message = format!("the label `{name}` is defined twice");
            return Err(self.tokens().reject(message));
        }
        Ok(())
    }

    fn instruction(&mut self) -> Result<()> {
        let tokens = &mut self.parser.tokens;
        let line = tokens.peek().line;
        let mut reader = Operands {
            scopes: &mut self.scopes,
            names: &mut self.parser.names,
            instruction: "",
        };
        let mut guard = None;
        if tokens.eat("@") {
            let negated = tokens.eat("!");
            guard = Some(Guard {
                reg: reader.register(tokens)?,
                negated,
            });
        }
        let word = tokens.expect_kind(Kind::Word, "an instruction")?.text;
        let known = self.parser.opcodes.entry(word);
        let mut opcode = known.or_insert_with(|| Opcode::new(word)).clone();
        let mut detached = String::new();
        while tokens.peek().kind == Kind::Directive && tokens.peek().line == line {
            detached += tokens.take().text;
        }
        if !detached.is_empty() {
            opcode = Opcode::new(&format!("{word}{detached}"));
        }
        reader.instruction = word.split_once('.').map_or(word, |(name, _)| name);

        let mut operands = Vec::new();
        if reader.instruction == "brx" {
            operands.push(reader.operand(tokens)?);
            tokens.expect(",")?;
        }
        if matches!(reader.instruction, "bra" | "brx") {
            let is_table = !operands.is_empty();
            operands.push(self.target(is_table)?);
        } else if tokens.peek().text != ";" {
            operands.push(reader.operand(tokens)?);
            while tokens.eat(",") {
                operands.push(reader.operand(tokens)?);
            }
        }
        self.tokens().end_statement()?;
        operands.shrink_to_fit();
        let instruction = Instruction {
            guard,
            opcode,
            operands,
            line,
            location: self.location,
            is_fetch: false,
        };
        self.statements.push(Statement::Instruction(instruction));
        Ok(())
    }

    /// Reads where a branch goes. The labels are filled in when their scope closes.
    fn target(&mut self, is_table: bool) -> Result<Operand> {
        let word = self.tokens().expect_kind(Kind::Word, "a label")?;
        let labels = match self.scopes.binding(word.text) {
            _ if !is_table => vec![word.text],
            Some(Binding::Targets(labels)) => labels.clone(),
            _ => {
                let message = format!("`{}` lists no targets", word.text);
                return Err(self.tokens().reject(message));
            }
        };
        self.tokens()
            .charge(labels.len() as u64 * cost::STATEMENT)?;
        let statement = self.statements.len();
        for (position, &label) in labels.iter().enumerate() {
            self.scopes.jump(Jump {
                label,
                line: word.line,
                statement,
                position,
            });
        }
        Ok(if is_table {
            Operand::Targets(vec![Label(0); labels.len()])
        } else {
            Operand::Sink
        })
    }
}
