//! Splits PTX text into tokens, and steps through them.

use logos::{Lexer, Logos};
use rustc_hash::FxHashSet;

use super::limits::{MAX_BYTES, MAX_DEPTH, cost};
use super::{ParseError, Result};

#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\r\n\f]+")]
#[logos(skip(r"//[^\n]*", allow_greedy = true))]
#[logos(skip r"/\*[^*]*\*+([^/*][^*]*\*+)*/")]
pub(super) enum Kind {
    /// A name with any dotted parts: `ld.shared::cta.u32`, `%tid.x`, `$L__BB0_1`.
    #[regex(r"[a-zA-Z_$%][a-zA-Z0-9_$]*(\.[a-zA-Z0-9_]+(::[a-zA-Z0-9_]+)*)*")]
    Word,
    #[regex(r"\.[a-zA-Z_][a-zA-Z0-9_]*(::[a-zA-Z0-9_]+)*")]
    Directive,
    #[regex(r"(0[xX][0-9a-fA-F]+|0[bB][01]+|[0-9]+)U?")]
    Integer,
    #[regex(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")]
    FloatBits,
    #[regex(r"([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+")]
    Decimal,
    #[regex(r#""([^"\\\n]|\\[^\n])*""#)]
    Text,
    #[regex(r"<<|>>|<=|>=|==|!=|&&|\|\||[-+*/&|^~!?:;,=<>@(){}\[\]]")]
    Mark,
    /// What is no token, such as a comment with no end. Reading stops here.
    #[token("/*")]
    Unexpected,
    End,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub line: u32,
    start: usize,
}

/// A cursor over the tokens of a text. It holds only those around it.
pub(super) struct Tokens<'a> {
    lexer: Lexer<'a, Kind>,
    previous: Token<'a>,
    next: Token<'a>,
    second: Token<'a>,
    /// The source's own copy of each parameter's name.
    spellings: FxHashSet<&'a str>,
    depth: u32,
    /// The memory that the module takes so far.
    bytes: u64,
}

impl<'a> Tokens<'a> {
    pub fn new(source: &'a str) -> Self {
        let start = Token {
            kind: Kind::Mark,
            text: "",
            line: 1,
            start: 0,
        };
        let mut tokens = Self {
            lexer: Kind::lexer(source),
            previous: start,
            next: start,
            second: start,
            spellings: FxHashSet::default(),
            depth: 0,
            bytes: 0,
        };
        tokens.take();
        tokens.take();
        tokens
    }

    fn source(&self) -> &'a str {
        self.lexer.source()
    }

    /// The token after `self.second`.
    fn lex(&mut self) -> Token<'a> {
        let last = self.second;
        if matches!(last.kind, Kind::End | Kind::Unexpected) {
            return last;
        }
        let Some(kind) = self.lexer.next() else {
            return Token {
                kind: Kind::End,
                text: "",
                line: last.line,
                start: self.source().len(),
            };
        };
        let start = self.lexer.span().start;
        let gap = &self.source().as_bytes()[last.start + last.text.len()..start];
        let kind = kind.unwrap_or(Kind::Unexpected);
        Token {
            kind,
            text: if kind == Kind::Unexpected {
                ""
            } else {
                self.lexer.slice()
            },
            line: last.line + gap.iter().filter(|&&byte| byte == b'\n').count() as u32,
            start,
        }
    }

    pub fn peek(&self) -> Token<'a> {
        self.next
    }

    pub fn peek_second(&self) -> Token<'a> {
        self.second
    }

    pub fn take(&mut self) -> Token<'a> {
        let third = self.lex();
        (self.previous, self.next, self.second) = (self.next, self.second, third);
        self.previous
    }

    /// Takes the next token if its text is `text`.
    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.next.text == text;
        if found {
            self.take();
        }
        found
    }

    /// Accounts for memory that the module is about to take.
    pub fn charge(&mut self, bytes: u64) -> Result<()> {
        self.bytes = self.bytes.saturating_add(bytes);
        if self.bytes > MAX_BYTES {
            return Err(self.reject(format!(
                "the module is too large: it would take more than {} MiB once parsed",
                MAX_BYTES >> 20
            )));
        }
        Ok(())
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{text}`")))
        }
    }

    /// Takes a token of this kind, or says that `what` was expected.
    pub fn expect_kind(&mut self, kind: Kind, what: &str) -> Result<Token<'a>> {
        if self.peek().kind == kind {
            Ok(self.take())
        } else {
            Err(self.expected(what))
        }
    }

    /// Takes the `;` that ends a statement. A missing one is blamed on the statement's own line.
    pub fn end_statement(&mut self) -> Result<()> {
        let line = match self.next.kind {
            Kind::Unexpected => self.next.line,
            _ => self.previous.line,
        };
        self.expect(";")
            .map_err(|error| ParseError { line, ..error })
    }

    pub fn expected(&self, what: &str) -> ParseError {
        self.error(match self.next.kind {
            Kind::End => format!("expected {what}, but the file ends here"),
            _ => format!("expected {what}, found `{}`", self.next.text),
        })
    }

    /// An error at the next token. If that is no token at all, the error says so instead.
    pub fn error(&self, message: String) -> ParseError {
        let message = match self.next.kind {
            Kind::Unexpected => describe_unexpected(&self.source()[self.next.start..]),
            _ => message,
        };
        ParseError::new(self.next.line, message)
    }

    /// An error at the token just taken.
    pub fn reject(&self, message: String) -> ParseError {
        ParseError::new(self.previous.line, message)
    }

    /// The text from `first` to the token just taken.
    pub fn text_since(&self, first: Token<'a>) -> &'a str {
        let last = self.previous;
        self.source()
            .get(first.start..last.start + last.text.len())
            .unwrap_or("")
    }

    /// Notes that a parameter's name comes next, for [`Self::spelling`].
    pub fn remember_spelling(&mut self) {
        self.spellings.insert(self.next.text);
    }

    /// The source's own copy of a parameter's name.
    pub fn spelling(&self, name: &str) -> &'a str {
        self.spellings.get(name).copied().unwrap_or("")
    }

    /// The `//` comment that directly follows the token just taken, on its line.
    pub fn trailing_comment(&self) -> Option<&'a str> {
        let last = self.previous;
        let gap = &self.source()[last.start + last.text.len()..self.peek().start];
        gap.lines().next()?.trim_start().strip_prefix("//")
    }

    /// Goes one level deeper. Every recursive rule calls this, so no input overflows the stack.
    pub fn descend(&mut self) -> Result<()> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.error(format!("nested more than {MAX_DEPTH} levels deep")));
        }
        Ok(())
    }

    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    /// Reads `item, item, ...` up to `close`, after an opening bracket has been taken.
    pub fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.descend()?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            self.charge(cost::ITEM)?;
            items.push(item(self)?);
        }
        self.ascend();
        Ok(items)
    }

    /// Skips to just after the `close` that matches an `open` already taken.
    pub fn skip_group(&mut self, open: &str, close: &str) -> Result<()> {
        self.visit_group(open, close, drop)
    }

    /// The same, and shows `visit` each token on the way.
    pub fn visit_group(
        &mut self,
        open: &str,
        close: &str,
        mut visit: impl FnMut(Token<'a>),
    ) -> Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            if matches!(self.next.kind, Kind::End | Kind::Unexpected) {
                return Err(self.expected(&format!("`{close}`")));
            }
            visit(self.next);
            let text = self.take().text;
            depth = depth + usize::from(text == open) - usize::from(text == close);
        }
        Ok(())
    }
}

fn describe_unexpected(rest: &str) -> String {
    match rest.chars().next() {
        Some('"') => "this string has no closing quote".into(),
        Some('/') => "this comment has no closing `*/`".into(),
        Some('#') => "preprocessor lines are not PTX; run the preprocessor first".into(),
        other => format!("unexpected character {:?}", other.unwrap_or_default()),
    }
}
