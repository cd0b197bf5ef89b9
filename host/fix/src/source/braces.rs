//! The statements of C++ and Rust.

use super::{Span, has_loop, words};

/// The words that begin a statement which ends with a block.
const CONTROL: [&str; 8] = [
    "if", "for", "while", "do", "switch", "loop", "match", "unsafe",
];

/// The most blocks that are open at once in a file that is read.
const MAX_DEPTH: usize = 64;

/// The white space that stands for an `#if`, an `#else` or an `#endif`.
const CONDITIONAL: char = '\x0c';

/// An open `{`, or the file itself.
#[derive(Default)]
struct Block {
    /// Where the statement that is being read began: its offset and its line.
    start: Option<(usize, u32)>,
    /// Open parentheses and square brackets.
    brackets: u32,
    in_function: bool,
    in_loop: bool,
}

/// Reads `code`, which has no comments or strings.
pub fn outline(code: &str) -> Vec<Span> {
    let code = without_directives(code);
    let mut spans = Vec::new();
    let mut outer = Vec::new();
    let mut block = Block::default();
    let mut line = 1;
    for (at, character) in code.char_indices() {
        line += u32::from(character == '\n');
        if character.is_whitespace() {
            continue;
        }
        let (start, _) = *block.start.get_or_insert((at, line));
        match character {
            '(' | '[' => block.brackets += 1,
            ')' | ']' => block.brackets = block.brackets.saturating_sub(1),
            '{' if outer.len() == MAX_DEPTH => return Vec::new(),
            '{' => {
                let head = &code[start..at];
                let inner = Block {
                    in_function: block.in_function || head.contains('('),
                    in_loop: block.in_loop || has_loop(head),
                    ..Block::default()
                };
                outer.push(std::mem::replace(&mut block, inner));
            }
            '}' => block = outer.pop().unwrap_or_default(),
            _ => {}
        }
        if let (';' | '}', 0, Some((start, first))) = (character, block.brackets, block.start) {
            let (text, after) = code[start..].split_at(at + 1 - start);
            if continues(text, after, block.in_function) {
                continue;
            }
            block.start = None;
            if block.in_function && is_plain(text) && has_own_lines(&code[..start], after) {
                let gap = &after[..after.len() - after.trim_start().len()];
                // What is added must not land on the other side of an `#if`.
                let gap = gap.split(CONDITIONAL).next().unwrap_or(gap);
                let next = line + gap.matches('\n').count() as u32;
                spans.push(Span::new(first..=line, Some(next), block.in_loop, text));
            }
        }
    }
    spans
}

/// Blanks the preprocessor's lines. A `#pragma` stays, since it belongs to the loop after it.
fn without_directives(code: &str) -> String {
    let mut continued = false;
    let lines = code.lines().map(|line| {
        let text = line.trim();
        let is_directive = continued || text.starts_with('#');
        continued = is_directive && text.ends_with('\\');
        match is_directive {
            true if text.contains("pragma") && text.contains("unroll") => "unroll\n".into(),
            true if is_conditional(text) => format!("{CONDITIONAL}\n"),
            true => "\n".into(),
            false => format!("{line}\n"),
        }
    });
    lines.collect()
}

fn is_conditional(directive: &str) -> bool {
    let name = directive.trim_start_matches('#').trim_start();
    ["if", "el", "endif"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn first_word(text: &str) -> &str {
    words(text).find(|&word| word != "unroll").unwrap_or("")
}

fn is_control(text: &str) -> bool {
    text.starts_with('{') || CONTROL.contains(&first_word(text))
}

/// Whether a statement goes on after `text`, which ends with `;` or `}`.
fn continues(text: &str, after: &str, in_function: bool) -> bool {
    let after = after.trim_start();
    let is_unfinished_do = first_word(text) == "do" && text.ends_with('}');
    let is_expression = in_function && text.ends_with('}') && !is_control(text);
    let has_else = after.starts_with("else") && first_word(after) == "else";
    is_unfinished_do || is_expression || has_else || after.starts_with(';') && text.ends_with('}')
}

/// Whether the code of a statement runs where it stands, unlike a closure's, and has no label.
fn is_plain(text: &str) -> bool {
    let head: String = text
        .split('{')
        .next()
        .unwrap_or(text)
        .split_whitespace()
        .collect();
    let defines = ["=[", "=|", "=move|", "=>"]
        .iter()
        .any(|mark| head.contains(mark));
    let is_item = words(text.split('(').next().unwrap_or(text))
        .any(|word| matches!(word, "fn" | "struct" | "class" | "case" | "default"));
    !defines && !is_item
}

fn has_own_lines(before: &str, after: &str) -> bool {
    let before = before.rsplit('\n').next().unwrap_or("");
    let after = after.split('\n').next().unwrap_or("");
    before.trim().is_empty() && after.trim().is_empty()
}
