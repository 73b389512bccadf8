//! conda-build's selectors: a Python expression in brackets at the end of a line decides whether the
//! line is kept. Undefined variables are false.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use minijinja::value::{Object, ValueKind};
use minijinja::{Environment, Value};
use rattler_conda_types::Subdir;
use regex::{Captures, regex};

use super::compat::{self, create_template_error};
use super::preprocess;
use crate::diagnostic::{File, Span};

/// The placeholder for a deselected line, which preserves the numbers of the other lines.
pub const DESELECTED: char = '\u{e000}';

static EVALUATOR: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut env = compat::create_environment();
    env.add_function("str", |value: &Value| value.to_string());
    env.add_function("bool", |value: &Value| value.is_true());
    env.add_function("len", |value: &Value| {
        value.len().ok_or_else(|| create_template_error(format!("`{value}` has no length")))
    });
    env.add_function("int", |value: &Value| match value.kind() {
        ValueKind::Bool => Ok(i64::from(value.is_true())),
        ValueKind::Number if !value.is_integer() => f64::try_from(value.clone()).map(|number| number as i64),
        _ => {
            value.to_string().trim().parse().map_err(|_| create_template_error(format!("`{value}` is not an integer")))
        }
    });
    env.add_function("float", |value: &Value| {
        value.to_string().trim().parse::<f64>().map_err(|_| create_template_error(format!("`{value}` is not a number")))
    });
    env
});

/// Returns the value of a variable in a selector.
pub type Lookup = dyn Fn(&str) -> Option<Value> + Send + Sync;

/// The variables of a selector, as a minijinja object.
struct LookupObject {
    lookup: Arc<Lookup>,
}

impl fmt::Debug for LookupObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("names")
    }
}

impl Object for LookupObject {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let name = key.as_str().filter(|name| !matches!(*name, "str" | "bool" | "len" | "int" | "float"))?;
        Some((self.lookup)(name).unwrap_or(Value::from(false)))
    }
}

/// Evaluates selectors, and caches the result of each distinct expression.
pub struct SelectorEvaluator {
    variables: Value,
    cached_results: HashMap<String, bool>,
    has_flow_lists: bool,
}

impl SelectorEvaluator {
    pub fn new(lookup: Arc<Lookup>) -> Self {
        Self {
            variables: Value::from_object(LookupObject { lookup }),
            cached_results: HashMap::new(),
            has_flow_lists: false,
        }
    }

    /// Reads `key: [linux]` as a flow list and not as a selector, as a variant file requires.
    pub fn with_flow_lists(self) -> Self {
        Self { has_flow_lists: true, ..self }
    }

    pub fn evaluate_expression(&mut self, expression: &str) -> Result<bool, minijinja::Error> {
        if let Some(result) = self.cached_results.get(expression) {
            return Ok(*result);
        }
        preprocess::check_expression(expression)?;
        let source = replace_bitwise_operators(expression);
        let result = EVALUATOR.compile_expression(&source)?.eval(self.variables.clone())?.is_true();
        self.cached_results.insert(expression.to_owned(), result);
        Ok(result)
    }

    /// Applies each selector in `text`. Comment lines and deselected lines become [`DESELECTED`].
    /// `locate_line` returns the span for a 0-based line index.
    pub fn apply_to_text(&mut self, text: &str, locate_line: &dyn Fn(usize) -> Span) -> Result<String> {
        let mut selected = String::with_capacity(text.len());
        for (index, line) in text.lines().enumerate() {
            if line.trim_start().starts_with('#') {
                selected.push(DESELECTED);
            } else if let Some((content, expression)) = self.find_selector(line) {
                let is_selected = self.evaluate_expression(expression).map_err(|error| {
                    let message = format!("invalid selector `{expression}`: {}", compat::format_template_error(&error));
                    locate_line(index).narrow_to_substring(expression).error(message)
                })?;
                if is_selected {
                    selected.push_str(&content);
                } else {
                    selected.push(DESELECTED);
                }
            } else {
                selected.push_str(line);
            }
            selected.push('\n');
        }
        Ok(selected)
    }

    /// Returns the content and the selector of `line`, unless its brackets are a flow list.
    fn find_selector<'a>(&self, line: &'a str) -> Option<(String, &'a str)> {
        let (content, expression) = split_selector(line)?;
        let is_flow_list = self.has_flow_lists && content.ends_with(':') && !line.contains('#');
        if is_flow_list { None } else { Some((content, expression)) }
    }

    pub fn apply_to_file(&mut self, file: &Arc<File>) -> Result<String> {
        self.apply_to_text(&file.text, &|index| file.get_line_span(index + 1))
    }
}

/// Replaces Python's `&` and `|` with `*` and `+`, which give the same truth value and precedence for booleans.
fn replace_bitwise_operators(expression: &str) -> Cow<'_, str> {
    if !expression.contains(['&', '|']) {
        return expression.into();
    }
    regex!(r#""[^"]*"|'[^']*'|[&|]"#).replace_all(expression, |captures: &Captures| match &captures[0] {
        "&" => "*".to_owned(),
        "|" => "+".to_owned(),
        text => text.to_owned(),
    })
}

/// Splits `line` into its content and its selector expression, if it has one.
fn split_selector(line: &str) -> Option<(String, &str)> {
    if !line.contains('[') {
        return None;
    }
    split_comment_selector(line).or_else(|| split_bare_selector(line))
}

/// Splits a `line` of the form `content  # [expression]`.
fn split_comment_selector(line: &str) -> Option<(String, &str)> {
    let captures = regex!(r"^(.*?\S)\s*#[^#]*\[([^\[\]]+)\][^()\[\]]*$").captures(line)?;
    let (_, [content, expression]) = captures.extract();
    let comment = &line[content.len()..];
    // `${#list[@]}` and `url#part[1]` contain no comment.
    if !comment.starts_with(char::is_whitespace) && !regex!(r"^#\s*\[").is_match(comment) {
        return None;
    }
    let mut content = content.to_owned();
    // A selector inside a quoted line keeps the closing quote, as in conda-build.
    if let Some(quote @ ('"' | '\'')) = line.trim_end().chars().last() {
        content.push(quote);
    }
    Some((content, expression))
}

/// Splits a `line` of the form `content  [expression]`.
///
/// conda-build treats any trailing brackets as a selector. Here they must follow whitespace and start with a known
/// variable, so `pip install a[extra]` and `[ -f x ]` remain commands.
fn split_bare_selector(line: &str) -> Option<(String, &str)> {
    let captures = regex!(r#"^(.*[^\s:-]|.*\w:|.*\S-)\s+\[([A-Za-z(][\w\s().<>=!'"-]*)\]\s*$"#).captures(line)?;
    let (_, [content, expression]) = captures.extract();
    let known_variable = regex!(
        r"^(?:\(|not\s)*(?:linux|unix|osx|win|py|np|x86|aarch64|arm|ppc64le|s390x|nomkl|\w+_platform)(?:\d\w*|_64)?\b"
    );
    if known_variable.is_match(expression) { Some((content.to_owned(), expression)) } else { None }
}

/// Removes the deselected lines from `text`. Also returns the original 0-based index of each remaining line.
pub fn remove_deselected_lines(text: &str) -> (String, Vec<usize>) {
    let mut remaining_text = String::with_capacity(text.len());
    let mut line_indices = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if !line.starts_with(DESELECTED) {
            remaining_text.extend([line, "\n"]);
            line_indices.push(index);
        }
    }
    (remaining_text, line_indices)
}

/// Evaluates a variable such as `linux`, `aarch64` or `win64` for `platform`. Returns `None` for any other `name`.
pub fn evaluate_platform_variable(name: &str, platform: Subdir) -> Option<bool> {
    let (system, architecture) = platform.as_str().split_once('-').unwrap_or(("noarch", ""));
    Some(match name {
        "unix" => platform.is_unix(),
        "linux" | "osx" | "win" | "emscripten" | "wasi" | "freebsd" | "zos" | "ios" | "iossimulator" | "android" => {
            name == system
        }
        "x86_64" => architecture == "64",
        "x86" => architecture == "32",
        "arm" => system == "linux" && architecture.starts_with("arm"),
        "aarch64" | "arm64" | "armv6l" | "armv7l" | "ppc" | "ppc64" | "ppc64le" | "s390x" | "riscv32" | "riscv64"
        | "loongarch64" | "wasm32" | "z" => name == architecture,
        // A platform's name without its `-`, such as `linux64` or `osxarm64`.
        _ => {
            let matches_name = |other: &Subdir| {
                other
                    .as_str()
                    .split_once('-')
                    .is_some_and(|(system, architecture)| name.strip_prefix(system) == Some(architecture))
            };
            Subdir::all().find(matches_name)? == platform
        }
    })
}

/// Evaluates a platform variable as conda-build does, where `x86` also covers 64 bits.
pub fn evaluate_v0_platform_variable(name: &str, platform: Subdir) -> Option<bool> {
    let is_match = evaluate_platform_variable(name, platform)?;
    Some(is_match || (name == "x86" && platform.as_str().ends_with("-64")))
}

#[derive(Debug)]
struct Environ(LookupObject);

impl Object for Environ {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let Self(variables) = &**self;
        // `get` is always the method, even if a variable has that name.
        let name = key.as_str().filter(|name| *name != "get")?;
        (variables.lookup)(name)
    }

    fn is_true(self: &Arc<Self>) -> bool {
        true
    }
}

/// Creates Python's `os.environ` with the variables that `lookup` returns.
pub fn create_environ_object(lookup: Arc<Lookup>) -> Value {
    Value::from_object(Environ(LookupObject { lookup }))
}

/// Creates the subset of Python's `os` module that selectors and templates use.
pub fn create_os_module(environ: Value) -> Value {
    let variables = environ.clone();
    let getenv = Value::from_function(move |name: &str, default: Option<Value>| {
        variables.get_attr(name).ok().filter(|value| !value.is_undefined()).or(default).unwrap_or(Value::from(()))
    });
    let constants = [("sep", "/"), ("pathsep", ":"), ("name", "posix")].map(|(name, text)| (name, text.into()));
    Value::from_pairs([("environ", environ), ("getenv", getenv)].into_iter().chain(constants))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_are_distinguished_from_other_brackets() {
        for (line, expected) in [
            ("- gcc  # [linux]", Some(("- gcc", "linux"))),
            ("- gcc#[not win]", Some(("- gcc", "not win"))),
            ("- gcc  [unix]", Some(("- gcc", "unix"))),
            ("- \"make  # [osx]\"", Some(("- \"make\"", "osx"))),
            ("- gcc  # comment", None),
            ("- pip install a[extra]", None),
            ("- test -d x && [ -f x ]", None),
            ("- echo ${#list[@]}", None),
        ] {
            let actual = split_selector(line);
            assert_eq!(
                actual.as_ref().map(|(content, expression)| (content.as_str(), *expression)),
                expected,
                "{line}"
            );
        }
    }
}
