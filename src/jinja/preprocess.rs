//! Prepares the source of a template for minijinja: rejects what would overflow its stack, and rewrites the Python
//! syntax that it lacks to the filters of [`compat`](super::compat). Line numbers are preserved.

use std::ops::Range;

use minijinja::Error;
use minijinja::machinery::{Span, Token, tokenize};
use minijinja::syntax::SyntaxConfig;
use regex::regex;

use super::error::create_limit_error;

/// minijinja nests each operation of `a + b + c` and each branch of an `elif` chain, and traverses them recursively.
const MAX_CHAIN_LENGTH: usize = 2_000;

/// Lists the tokens up to the first syntax error, which minijinja's parser reports later.
fn list_tokens<'a>(source: &'a str, is_expression: bool, syntax: &SyntaxConfig) -> Vec<(Token<'a>, Span)> {
    tokenize(source, is_expression, syntax.clone()).map_while(Result::ok).collect()
}

fn check_chain_lengths(tokens: &[(Token, Span)]) -> Result<(), Error> {
    let mut operator_count = 0;
    let mut branch_count = 0;
    for (token, span) in tokens {
        match token {
            Token::VariableStart | Token::BlockStart => operator_count = 0,
            Token::Ident("elif") => branch_count += 1,
            Token::Str(_) | Token::String(_) | Token::Int(_) | Token::Comma | Token::Colon => {}
            _ => operator_count += 1,
        }
        if operator_count.max(branch_count) > MAX_CHAIN_LENGTH {
            return Err(create_limit_error(format!(
                "line {} exceeds the limit of 2,000 chained operations",
                span.start_line
            )));
        }
    }
    Ok(())
}

/// Fails if the bare expression `source` is too long to compile.
pub fn check_expression(source: &str) -> Result<(), Error> {
    if source.len() <= MAX_CHAIN_LENGTH {
        return Ok(());
    }
    check_chain_lengths(&list_tokens(source, true, &SyntaxConfig::default()))
}

/// Rewrites `source` so that `text % values` formats, the lists and dicts that it mutates are mutable, and each
/// assigned value is checked against the limits.
pub fn rewrite_template(source: &str, syntax: &SyntaxConfig) -> Result<String, Error> {
    let spanned_tokens = list_tokens(source, false, syntax);
    check_chain_lengths(&spanned_tokens)?;
    let (tokens, spans): (Vec<_>, Vec<_>) = spanned_tokens.into_iter().unzip();
    let has_assignment = tokens.iter().any(|token| matches!(token, Token::Assign));
    let mutated_variables = if has_assignment { list_mutated_variables(source) } else { Vec::new() };
    let mut rewriter = Rewriter { tokens: &tokens, spans: &spans, mutated_variables, edits: Vec::new() };
    // The index of the `set` keyword of the current tag, until its `=`.
    let mut set_index = None;
    for index in 1..tokens.len() {
        match &tokens[index - 1..] {
            [_, Token::Mod, _, ..] => rewriter.rewrite_percent_operator(index),
            [Token::BlockStart, Token::Ident("set"), ..] => set_index = Some(index),
            [_, Token::Pipe | Token::BlockEnd, ..] => set_index = None,
            [_, Token::Assign, ..] => rewriter.rewrite_assignment(index, set_index.take()),
            _ => {}
        }
    }
    Ok(apply_edits(source, rewriter.edits))
}

/// Lists the variables and attributes on which `source` calls a mutating method.
fn list_mutated_variables(source: &str) -> Vec<&str> {
    let pattern = regex!(r"(\w+)\.(?:append|extend|insert|remove|pop|sort|reverse|update|setdefault|__setitem__)\(");
    pattern.captures_iter(source).filter_map(|captures| Some(captures.get(1)?.as_str())).collect()
}

/// A replacement for a byte range of the source.
struct Edit {
    range: Range<usize>,
    replacement: &'static str,
}

/// Collects the edits for one template.
struct Rewriter<'a> {
    tokens: &'a [Token<'a>],
    /// The span of each of `tokens`.
    spans: &'a [Span],
    mutated_variables: Vec<&'a str>,
    edits: Vec<Edit>,
}

impl Rewriter<'_> {
    fn replace_token(&mut self, index: usize, replacement: &'static str) {
        let span = &self.spans[index];
        self.edits.push(Edit { range: span.start_offset as usize..span.end_offset as usize, replacement });
    }

    fn insert_after_token(&mut self, index: usize, text: &'static str) {
        let offset = self.spans[index].end_offset as usize;
        self.edits.push(Edit { range: offset..offset, replacement: text });
    }

    /// Rewrites the `%` at `index` to a filter if it is next to a string literal or precedes a tuple.
    fn rewrite_percent_operator(&mut self, index: usize) {
        let is_string = |token: &Token| matches!(token, Token::Str(_) | Token::String(_));
        let operand = scan_operand(self.tokens, index + 1);
        if operand.is_tuple || is_string(&self.tokens[index - 1]) || is_string(&self.tokens[index + 1]) {
            self.replace_token(index, "|__format__(");
            self.insert_after_token(operand.end_index - 1, ")");
        }
    }

    /// Appends filters to the value after the `=` at `index`. `set_index` is `None` for a keyword argument.
    fn rewrite_assignment(&mut self, index: usize, set_index: Option<usize>) {
        let is_mutated = match &self.tokens[index - 1] {
            Token::Ident(name) => self.mutated_variables.iter().any(|variable| variable == name),
            _ => false,
        };
        let value_tokens = &self.tokens[index + 1..];
        let value_length = value_tokens.iter().position(|token| matches!(token, Token::BlockEnd | Token::VariableEnd));
        if let Some(set_index) = set_index
            && let Some(value_length @ 1..) = value_length
        {
            let is_attribute = self.tokens[set_index..index].iter().any(|token| matches!(token, Token::Dot));
            let suffix = match (is_attribute, is_mutated) {
                (true, true) => ")|__frozen__|__mutable__",
                (true, false) => ")|__frozen__",
                (false, true) => ")|__checked__|__mutable__",
                (false, false) => ")|__checked__",
            };
            self.replace_token(index, "=(");
            self.insert_after_token(index + value_length, suffix);
        } else if is_mutated && matches!(value_tokens, [Token::BracketOpen | Token::BraceOpen, ..]) {
            let operand = scan_operand(self.tokens, index + 1);
            self.insert_after_token(operand.end_index - 1, "|__mutable__");
        }
    }
}

fn apply_edits(source: &str, mut edits: Vec<Edit>) -> String {
    // At equal offsets, the inner edit, which was added last, must close first.
    edits.reverse();
    edits.sort_by_key(|edit| (edit.range.start, edit.range.end));
    let mut rewritten = String::new();
    let mut copied_length = 0;
    for Edit { range, replacement } in edits {
        rewritten.push_str(&source[copied_length..range.start.max(copied_length)]);
        rewritten.push_str(replacement);
        copied_length = range.end.max(copied_length);
    }
    rewritten + &source[copied_length..]
}

struct Operand {
    /// The index of the first token after the operand.
    end_index: usize,
    is_tuple: bool,
}

/// Scans the operand at `start_index`, including its attributes, calls and filters.
fn scan_operand(tokens: &[Token], start_index: usize) -> Operand {
    let mut depth = 0usize;
    let mut is_tuple = false;
    for (index, token) in tokens.iter().enumerate().skip(start_index) {
        let continues_operand = index == start_index || matches!(tokens[index - 1], Token::Dot | Token::Pipe);
        match token {
            Token::BlockEnd | Token::VariableEnd => return Operand { end_index: index, is_tuple },
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => depth -= 1,
            Token::Comma if depth == 1 => is_tuple |= matches!(tokens[start_index], Token::ParenOpen),
            Token::Dot | Token::Pipe => {}
            _ if depth > 0 || continues_operand => {}
            _ => return Operand { end_index: index, is_tuple },
        }
    }
    Operand { end_index: tokens.len(), is_tuple }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_syntax_is_rewritten_to_filters() {
        for (source, expected) in [
            ("{{ a % 2 }}", "{{ a % 2 }}"),
            ("{{ '%s' % a.b }}", "{{ '%s' |__format__( a.b) }}"),
            ("{{ a % (b, c) }}", "{{ a |__format__( (b, c)) }}"),
            ("{% set a = 1 %}", "{% set a =( 1)|__checked__ %}"),
            ("{% set a.b = c %}", "{% set a.b =( c)|__frozen__ %}"),
            ("{% set a = [] %}{{ a.pop() }}", "{% set a =( [])|__checked__|__mutable__ %}{{ a.pop() }}"),
            ("{{ f(a=[]) }}{{ a.pop() }}", "{{ f(a=[]|__mutable__) }}{{ a.pop() }}"),
        ] {
            assert_eq!(rewrite_template(source, &SyntaxConfig::default()).unwrap(), expected);
        }
    }
}
