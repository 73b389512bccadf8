//! Reads the arguments of `setup()` from Python source, without running it.
//!
//! A value is known if it is a literal, or a variable that one top-level statement sets to a literal and no other
//! statement modifies. Every other value is `Value::Null`.

use itertools::Itertools;
use regex::{Captures, regex};
use serde_json::{Map, Value};

/// The key under which a call's `**arguments` appear if they are unknown.
pub const UNKNOWN_ARGUMENTS: &str = "**";

/// Bounds the recursion through nested literals and variables that refer to each other.
const MAX_DEPTH: usize = 8;

const MUTATING_METHODS: [&str; 8] = ["append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"];

struct Token<'a> {
    /// `\n` for the end of a statement.
    text: &'a str,
    /// The number of enclosing brackets. A bracket does not enclose itself.
    depth: usize,
    is_in_first_column: bool,
}

/// The keyword arguments of the call of `setup` in `source`. Unless there is exactly one call, all are unknown.
pub fn read_setup_arguments(source: &str) -> Map<String, Value> {
    let tokens = tokenize(source);
    let calls = tokens.array_windows().positions(|[previous, name, next]| {
        previous.text != "def" && name.text == "setup" && next.text == "(" && name.depth == 0
    });
    let Ok(index) = calls.exactly_one() else {
        return Map::from_iter([(UNKNOWN_ARGUMENTS.to_owned(), Value::Null)]);
    };
    let rest = &tokens[index + 3..];
    let length = rest.iter().take_while(|token| token.depth > 0).count();
    Evaluator { module: &tokens, depth: 0 }.evaluate_arguments(&rest[..length])
}

/// The tokens of `source` without comments. The first is the end of a statement.
fn tokenize(source: &str) -> Vec<Token<'_>> {
    let pattern = regex!(
        r#"(?xs) \#[^\n]* | \\\n
        | [A-Za-z]{0,2} (?: """(?:\\.|[^\\])*?""" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
        | \w+ | \*\* | [-+*|=!<>]= | \n | \S"#
    );
    let mut tokens = vec![Token { text: "\n", depth: 0, is_in_first_column: false }];
    let mut depth: usize = 0;
    for found in pattern.find_iter(source) {
        let text = found.as_str();
        if text.starts_with(['#', '\\']) || (text == "\n" && depth > 0) {
            continue;
        }
        if matches!(text, ")" | "]" | "}") {
            depth = depth.saturating_sub(1);
        }
        let is_in_first_column = found.start() == 0 || source[..found.start()].ends_with('\n');
        tokens.push(Token { text, depth, is_in_first_column });
        if matches!(text, "(" | "[" | "{") {
            depth += 1;
        }
    }
    tokens
}

struct Evaluator<'a> {
    module: &'a [Token<'a>],
    depth: usize,
}

impl Evaluator<'_> {
    fn evaluate_arguments(&self, tokens: &[Token]) -> Map<String, Value> {
        let mut arguments = Map::new();
        for argument in split_at_separator(tokens, ",") {
            match argument {
                [name, operator, value @ ..] if operator.text == "=" => {
                    arguments.insert(name.text.to_owned(), self.evaluate(value));
                }
                [operator, value @ ..] if operator.text == "**" && self.evaluate(value).is_object() => {
                    arguments.extend(self.evaluate(value).as_object().cloned().unwrap_or_default());
                }
                _ => {
                    arguments.insert(UNKNOWN_ARGUMENTS.to_owned(), Value::Null);
                }
            }
        }
        arguments
    }

    fn evaluate(&self, tokens: &[Token]) -> Value {
        if self.depth == MAX_DEPTH || tokens.is_empty() {
            return Value::Null;
        }
        Evaluator { module: self.module, depth: self.depth + 1 }.evaluate_expression(tokens).unwrap_or_default()
    }

    fn evaluate_expression(&self, tokens: &[Token]) -> Option<Value> {
        // Adjacent string literals are concatenated.
        if let Some(text) = tokens.iter().map(|token| parse_string(token.text)).collect::<Option<String>>() {
            return Some(text.into());
        }
        let depth = tokens[0].depth;
        let outer_texts = tokens.iter().filter(|token| token.depth == depth).map(|token| token.text).collect_vec();
        let inner_tokens = tokens.get(outer_texts.len() - 1..tokens.len() - 1).unwrap_or_default();
        match outer_texts[..] {
            [name] => Some(self.evaluate(self.find_constant(name)?)),
            ["(", ")"] if !inner_tokens.iter().any(|token| token.text == "," && token.depth == depth + 1) => {
                Some(self.evaluate(inner_tokens))
            }
            ["[", "]"] | ["(", ")"] => {
                let items = split_at_separator(inner_tokens, ",").map(|item| self.evaluate(item)).collect_vec();
                (!items.contains(&Value::Null)).then(|| items.into())
            }
            ["{", "}"] => self.evaluate_dictionary(inner_tokens),
            ["dict", "(", ")"] => Some(self.evaluate_arguments(inner_tokens).into()),
            _ => None,
        }
    }

    fn evaluate_dictionary(&self, tokens: &[Token]) -> Option<Value> {
        let mut dictionary = Map::new();
        for entry in split_at_separator(tokens, ",") {
            let (key, value) = split_at_separator(entry, ":").collect_tuple()?;
            dictionary.insert(self.evaluate(key).as_str()?.to_owned(), self.evaluate(value));
        }
        Some(dictionary.into())
    }

    /// The expression in the only statement that modifies the variable `name`, if that is a top-level assignment.
    fn find_constant(&self, name: &str) -> Option<&[Token<'_>]> {
        let occurrences = self.module.iter().positions(|token| token.text == name && token.depth == 0);
        let index = occurrences.filter(|index| is_modification(&self.module[index + 1..])).exactly_one().ok()?;
        if !self.module[index].is_in_first_column || self.module[index + 1].text != "=" {
            return None;
        }
        self.module[index + 2..].split(|token| token.text == "\n").next()
    }
}

/// Whether a variable that `tokens` follow may be modified by them.
fn is_modification(tokens: &[Token]) -> bool {
    match tokens {
        [dot, method, ..] if dot.text == "." => MUTATING_METHODS.contains(&method.text),
        [operator, ..] => matches!(operator.text, "=" | "+=" | "|=" | "["),
        [] => false,
    }
}

/// The non-empty parts of `tokens` between each `separator` that is in no nested brackets.
fn split_at_separator<'a>(tokens: &'a [Token<'a>], separator: &'a str) -> impl Iterator<Item = &'a [Token<'a>]> {
    let depth = tokens.first().map(|token| token.depth);
    tokens.split(move |token| token.text == separator && Some(token.depth) == depth).filter(|part| !part.is_empty())
}

/// The value of `literal`. `None` if it is not a string, is formatted, or has an uncommon escape sequence.
fn parse_string(literal: &str) -> Option<String> {
    let captures = regex!(r#"(?s)^([rRuU]?)(?:"""(.*)"""|'''(.*)'''|"(.*)"|'(.*)')$"#).captures(literal)?;
    let (_, [prefix, body]) = captures.extract();
    if prefix.eq_ignore_ascii_case("r") {
        return Some(body.to_owned());
    }
    let mut is_supported = true;
    let value = regex!(r"(?s)\\(.)").replace_all(body, |escape: &Captures| match &escape[1] {
        "\n" => String::new(),
        "n" => "\n".to_owned(),
        "t" => "\t".to_owned(),
        character => {
            is_supported &= matches!(character, "\\" | "'" | "\"");
            character.to_owned()
        }
    });
    is_supported.then(|| value.into_owned())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_constants_are_known() {
        for (source, expected) in [
            ("setup(a='x' \"y\", # b='z'\n c=('p', '''q\n'''),)", json!({"a": "xy", "c": ["p", "q\n"]})),
            ("setuptools.setup(a=('it\\'s'), b={'k': [r'\\n']})", json!({"a": "it's", "b": {"k": ["\\n"]}})),
            ("A = 'x'\nb = [A]\nif main:\n  setup(b=b)", json!({"b": ["x"]})),
            ("options = dict(a='x')\nsetup(**options, b=f'{y}')", json!({"a": "x", "b": null})),
            ("options = {'a': 'x'}\noptions['b'] = 'y'\nsetup(**options)", json!({"**": null})),
            ("a = []\nif c:\n  a.append('x')\nsetup(a=a)", json!({"a": null})),
            ("a = []\nif c: a += ['x']\nsetup(a=a)", json!({"a": null})),
            ("if c:\n  a = 'x'\nsetup(a=a)", json!({"a": null})),
            ("setup(a=['x'] + b, c=['x' if d else 'y'], e=read('f'))", json!({"a": null, "c": null, "e": null})),
            ("a = [a]\nsetup(a=a, b=, c=[", json!({"a": null, "b": null, "c": null})),
            ("setup(a='x')\nsetup(a='y')", json!({"**": null})),
            ("'setup(a=1)'", json!({"**": null})),
        ] {
            assert_eq!(Value::from(read_setup_arguments(source)), expected, "{source}");
        }
    }
}
