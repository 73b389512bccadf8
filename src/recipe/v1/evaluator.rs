//! Evaluates the `${{ }}` templates and `if` items of recipe.yaml (CEP 13 and 39).

use std::borrow::Cow;
use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;
use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value as JinjaValue};
use parking_lot::Mutex;
use regex::regex;

use super::dates::add_date_functions;
use super::functions::{FUNCTION_NAMES, add_functions};
use super::globals::{EvaluationMode, Globals};
use super::resource_usage::ResourceUsage;
use crate::diagnostic::{Span, find_similar_name, suggest_spelling};
use crate::jinja::compat;
use crate::jinja::preprocess::{check_expression, rewrite_template};
use crate::recipe::TemplateQueryHandler;
use crate::recipe::scope::Scope;
use crate::recipe::sections::read_entries;
use crate::recipe::template_data::to_jinja;
use crate::yaml::{self, Fields, Map, Node, Value};

/// The built-in variables that a spelling hint may suggest.
const SUGGESTED_VARIABLES: [&str; 7] =
    ["linux", "unix", "osx", "aarch64", "x86_64", "target_platform", "build_platform"];

/// Clones share their `context`, resource usage and warnings.
#[derive(Clone)]
pub struct Evaluator {
    environment: Arc<Environment<'static>>,
    globals: Arc<Globals>,
    usage: Arc<Mutex<ResourceUsage>>,
    warnings: Arc<Mutex<IndexSet<String>>>,
}

impl Evaluator {
    /// Without `query_handler`, templates have neither `now()` nor the date filters.
    pub fn new(scope: &Arc<Scope>, query_handler: Option<&Arc<TemplateQueryHandler>>) -> Self {
        let mut environment = create_environment();
        add_functions(&mut environment, scope);
        if let Some(query_handler) = query_handler {
            add_date_functions(&mut environment, query_handler);
        }
        let globals = Globals { scope: scope.clone(), context: Arc::default(), mode: EvaluationMode::Default };
        Self {
            environment: Arc::new(environment),
            globals: Arc::new(globals),
            usage: Arc::default(),
            warnings: Arc::default(),
        }
    }

    pub fn with_mode(&self, mode: EvaluationMode) -> Self {
        let globals = Globals { scope: self.globals.scope.clone(), context: self.globals.context.clone(), mode };
        Self { globals: Arc::new(globals), ..self.clone() }
    }

    /// Warns that `key` has no effect next to `sibling_key`. rattler-build ignores such keys, and some published
    /// recipes have them.
    pub fn warn_ignored_key(&self, key: &str, span: &Span, sibling_key: &str) {
        let warning = format!("{span}: `{key}` has no effect beside `{sibling_key}`; check its indentation");
        self.warnings.lock().insert(warning);
    }

    pub fn take_warnings(&self) -> IndexSet<String> {
        std::mem::take(&mut self.warnings.lock())
    }

    /// Evaluates the `context` section from top to bottom.
    pub fn load_context(&self, context: Option<&Node>) -> Result<()> {
        for (name, node) in read_entries(context)? {
            let value = self.evaluate_typed(node)?;
            self.globals.context.lock().insert(name.clone(), value);
        }
        Ok(())
    }

    /// The `context` entry `name` as a variant value: a boolean, an integer or a string.
    pub fn get_context_value(&self, name: &str) -> Option<serde_json::Value> {
        let value = self.globals.context.lock().get(name)?.clone();
        if value.kind() == ValueKind::Bool {
            return Some(value.is_true().into());
        }
        match value.as_i64() {
            Some(integer) if value.is_integer() => Some(integer.into()),
            _ => Some(value.to_string().into()),
        }
    }

    /// Evaluates `node` to a template value, which keeps booleans and numbers typed.
    fn evaluate_typed(&self, node: &Node) -> Result<JinjaValue> {
        match &node.value {
            Value::Null => Ok("".into()),
            Value::Scalar { text, quoted: true } => Ok(self.render_template(text, node)?.into()),
            Value::Scalar { text, quoted: false } => self.evaluate_unquoted(text, node),
            Value::List(_) => self.select_items(node)?.into_iter().map(|item| self.evaluate_typed(item)).collect(),
            Value::Map(_) if is_conditional(node) => match self.select_branch(node)? {
                Some(branch) => self.evaluate_typed(branch),
                None => Ok(JinjaValue::from(())),
            },
            Value::Map(map) => {
                let mut entries = Vec::new();
                for (key, (_, value)) in map {
                    entries.push((key.clone(), self.evaluate_typed(value)?));
                }
                Ok(JinjaValue::from_pairs(entries))
            }
        }
    }

    fn evaluate_unquoted(&self, text: &str, node: &Node) -> Result<JinjaValue> {
        if let Some(expression) = find_single_expression(text) {
            let value = self.evaluate_expression(expression, node)?;
            return Ok(if value.is_undefined() { "".into() } else { value });
        }
        let rendered = self.render_template(text, node)?;
        // rattler-build reads `007` as 7.
        match rendered.trim().parse::<i64>() {
            Ok(integer) => Ok(integer.into()),
            Err(_) => Ok(to_jinja(&yaml::infer_scalar_type(&rendered))),
        }
    }

    /// Resolves the conditionals and renders the templates in `node`. Empty results become null.
    pub fn evaluate(&self, node: &Node) -> Result<Node> {
        match &node.value {
            Value::Null => Ok(node.clone()),
            Value::Scalar { text, .. } => self.evaluate_scalar(text, node),
            Value::List(_) => self.evaluate_list(node),
            Value::Map(_) if is_conditional(node) => match self.select_branch(node)? {
                Some(branch) => self.evaluate(branch),
                None => Ok(node.with_value(Value::Null)),
            },
            Value::Map(map) => {
                let mut evaluated = Map::with_capacity(map.len());
                for (key, (span, value)) in map {
                    evaluated.insert(key.clone(), (span.clone(), self.evaluate(value)?));
                }
                Ok(node.with_value(Value::Map(evaluated)))
            }
        }
    }

    fn evaluate_scalar(&self, text: &str, node: &Node) -> Result<Node> {
        if !is_template(text) || (self.globals.mode == EvaluationMode::Prose && !text.contains("${{")) {
            return Ok(node.clone());
        }
        if let Some(expression) = find_single_expression(text) {
            return Ok(convert_to_node(&self.evaluate_expression(expression, node)?, node));
        }
        let rendered = self.render_template(text, node)?;
        Ok(if rendered.trim().is_empty() { node.with_value(Value::Null) } else { node.with_string(rendered) })
    }

    /// Drops null items, and splices in the list that an expression evaluates to.
    fn evaluate_list(&self, list: &Node) -> Result<Node> {
        let mut items = Vec::new();
        for item in self.select_items(list)? {
            match self.evaluate(item)? {
                Node { value: Value::List(nested_items), .. } if item.as_str().is_some() => items.extend(nested_items),
                Node { value: Value::Null, .. } => {}
                evaluated => items.push(evaluated),
            }
        }
        Ok(list.with_value(Value::List(items)))
    }

    /// Returns `None` if `node` is absent or evaluates to null.
    pub fn evaluate_optional(&self, node: Option<&Node>) -> Result<Option<Node>> {
        let Some(node) = node else { return Ok(None) };
        let evaluated = self.evaluate(node)?;
        Ok((!evaluated.is_null()).then_some(evaluated))
    }

    /// Resolves the conditionals in `list`, without evaluating the items that they select.
    pub fn select_items<'a>(&self, list: &'a Node) -> Result<Vec<&'a Node>> {
        let mut items = Vec::new();
        for item in list.iter_items() {
            if !is_conditional(item) {
                items.push(item);
            } else if let Some(branch) = self.select_branch(item)? {
                items.extend(self.select_items(branch)?);
            }
        }
        Ok(items)
    }

    /// The `then` or the `else` of the conditional `node`.
    fn select_branch<'a>(&self, node: &'a Node) -> Result<Option<&'a Node>> {
        let condition = Fields::new(node, "if")?.get_required("if")?;
        for (key, (span, _)) in
            node.expect_map()?.iter().filter(|(key, _)| !matches!(key.as_str(), "if" | "then" | "else"))
        {
            if let Some(suggestion) = find_similar_name(key, ["then", "else"]) {
                return Err(span.error(format!("unknown key `{key}` in `if`")).with_suggested_key(suggestion).into());
            }
            self.warn_ignored_key(key, span, "if");
        }
        if node.get_nullable("then").is_none() {
            return Err(node.error("this `if` has no `then`").into());
        }
        Ok(if self.evaluate_condition(condition)? { node.get("then") } else { node.get("else") })
    }

    pub fn evaluate_condition(&self, condition: &Node) -> Result<bool> {
        let text = condition.expect_str()?;
        let expression = match find_single_expression(text) {
            // If a template evaluates to a string, such as `'false'`, that string is the condition.
            Some(expression) => match self.evaluate_expression(expression, condition)? {
                value if value.kind() == ValueKind::String => value.to_string(),
                value => return Ok(value.is_true()),
            },
            None => self.render_template(text, condition)?,
        };
        Ok(!expression.trim().is_empty() && self.evaluate_expression(&expression, condition)?.is_true())
    }

    /// Records a read of every variable in every branch of `node`. This is how rattler-build hashes the strings that
    /// it renders late: build strings and the lines of scripts.
    pub fn read_all_branches(&self, node: &Node) {
        match &node.value {
            Value::Scalar { text, .. } if is_template(text) => self.read_variables(text),
            Value::List(items) => {
                for item in items {
                    self.read_all_branches(item);
                }
            }
            Value::Map(map) => {
                for (key, (_, value)) in map {
                    match (key.as_str(), value.as_str()) {
                        ("if", Some(condition)) => self.read_variables(&wrap_expression(condition)),
                        ("content" | "then" | "else", _) => self.read_all_branches(value),
                        _ => {}
                    }
                }
            }
            Value::Null | Value::Scalar { .. } => {}
        }
    }

    /// The global variables that `template` uses, or none if it is invalid.
    fn list_variables(&self, template: &str) -> Vec<String> {
        if rewrite_template(template, self.environment.syntax()).is_err() {
            return Vec::new();
        }
        let Ok(compiled) = self.environment.template_from_str(template) else { return Vec::new() };
        compiled.undeclared_variables(false).into_iter().collect()
    }

    fn read_variables(&self, template: &str) {
        for name in self.list_variables(template) {
            self.globals.read_variable(&name);
        }
    }

    /// Evaluates `expression` within the resource limits. An error points at `node`.
    fn evaluate_expression(&self, expression: &str, node: &Node) -> Result<JinjaValue> {
        let (value, step_count) = self
            .run_expression(expression)
            .map_err(|error| self.convert_error(&error, &wrap_expression(expression), node))?;
        let mut usage = self.usage.lock();
        usage.add_usage(step_count, 0, &node.span)?;
        usage.add_value(&value, 0, &node.span)?;
        Ok(value)
    }

    /// Returns the value of `expression` and the number of steps that it took.
    fn run_expression(&self, expression: &str) -> Result<(JinjaValue, u64), Error> {
        // Most expressions are a single variable, which needs no compilation.
        if let Some(value) = parse_variable_name(expression).and_then(|name| self.globals.read_variable(name)) {
            return Ok((value, 1));
        }
        check_expression(expression)?;
        // Only a template reports its step count. The list lets an undefined value be assigned.
        let source = format!("{{% set value = [({expression})] %}}");
        let template = self
            .environment
            .template_from_str(&source)
            .map_err(|error| self.environment.compile_expression(expression).err().unwrap_or(error))?;
        let captured = template.render_captured(JinjaValue::from_dyn_object(self.globals.clone()))?;
        let value = captured.state().lookup("value").unwrap_or_default().get_item_by_index(0)?;
        // Printing fails for an undefined variable, but not for `a if b` without `else`, which is allowed.
        if value.is_undefined() {
            self.environment.render_str("${{ value }}", minijinja::context! { value => value.clone() })?;
        }
        Ok((value, count_steps(captured.state())))
    }

    /// Renders `text` within the resource limits. An error points at `node`.
    fn render_template(&self, text: &str, node: &Node) -> Result<String> {
        if !is_template(text) {
            return Ok(text.to_owned());
        }
        let (mut rendered, step_count) =
            self.run_template(text).map_err(|error| self.convert_error(&error, text, node))?;
        // Jinja drops the line break that ends a template. A script's items are parts of one template.
        if text.ends_with('\n') && rendered.ends_with('\n') && !self.globals.is_in_script() {
            rendered.pop();
        }
        self.usage.lock().add_usage(step_count, rendered.len(), &node.span)?;
        Ok(rendered)
    }

    /// Returns the output of `template` and the number of steps that it took.
    fn run_template(&self, template: &str) -> Result<(String, u64), Error> {
        let source = rewrite_template(&strip_comments(template), self.environment.syntax())?;
        let compiled = self.environment.template_from_str(&source)?;
        let captured = compiled.render_captured(JinjaValue::from_dyn_object(self.globals.clone()))?;
        let step_count = count_steps(captured.state());
        Ok((captured.into_output(), step_count))
    }

    /// Converts a minijinja error in `template` to a diagnostic at `node`.
    fn convert_error(&self, error: &Error, template: &str, node: &Node) -> anyhow::Error {
        // minijinja reports an undefined operand as an invalid operation, and names the type only in its message.
        let is_about_undefined = matches!(error.kind(), ErrorKind::UndefinedError | ErrorKind::UnknownFunction)
            || error.to_string().contains("undefined");
        match self.find_undefined_variable(template) {
            Some(name) if is_about_undefined => {
                let hint = self.create_undefined_hint(&name);
                node.span.narrow_to_substring(&name).error(format!("`{name}` is undefined")).with_hint(hint).into()
            }
            _ => compat::create_diagnostic(error, &node.span).into(),
        }
    }

    /// The first undefined variable that `template` uses without a guard.
    fn find_undefined_variable(&self, template: &str) -> Option<String> {
        let is_undefined = |name: &str| {
            self.globals.read_variable(name).is_none() && self.environment.globals().all(|(global, _)| global != name)
        };
        let names = self.list_variables(template).into_iter();
        names
            .filter(|name| has_unguarded_use(template, name) && is_undefined(name))
            .min_by_key(|name| template.find(name))
    }

    fn create_undefined_hint(&self, name: &str) -> String {
        let context = self.globals.context.lock();
        let defined_names = context.keys().chain(self.globals.scope.variant.keys()).map(String::as_str);
        suggest_spelling(name, defined_names.chain(FUNCTION_NAMES).chain(SUGGESTED_VARIABLES))
            .unwrap_or("define it in `context` or in a variant file".to_owned())
    }
}

fn create_environment() -> Environment<'static> {
    let mut environment = compat::create_environment();
    let mut syntax = SyntaxConfig::builder();
    // With Jinja's own comment delimiters, a shell's `${#list[@]}` would open a comment.
    syntax.variable_delimiters("${{", "}}").comment_delimiters("#{{", "}}").keep_trailing_newline(true);
    environment.set_syntax(syntax.build().expect("the delimiters differ"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_formatter(|output, state, value| match value.kind() {
        ValueKind::Bool => Ok(output.write_str(if value.is_true() { "true" } else { "false" })?),
        ValueKind::None => Ok(output.write_str("none")?),
        _ => minijinja::escape_formatter(output, state, value),
    });
    environment
}

fn is_conditional(node: &Node) -> bool {
    node.get_nullable("if").is_some()
}

fn is_template(text: &str) -> bool {
    text.contains("${{") || (text.contains("{%") && text.contains("%}"))
}

/// The expression in `text`, if `text` is exactly one `${{ }}`.
fn find_single_expression(text: &str) -> Option<&str> {
    let expression = text.trim().strip_prefix("${{")?.strip_suffix("}}")?;
    (!expression.contains("}}") && !expression.starts_with('-') && !expression.ends_with('-')).then_some(expression)
}

fn wrap_expression(expression: &str) -> String {
    format!("${{{{ {expression} }}}}")
}

/// Removes Jinja's `{# comments #}`, but not a shell's `${#list[@]}`.
fn strip_comments(text: &str) -> Cow<'_, str> {
    if text.contains("#}") { regex!(r"(?s)(^|[^$])\{#.*?#\}").replace_all(text, "$1") } else { text.into() }
}

/// The variable's name, if `expression` is only a variable.
fn parse_variable_name(expression: &str) -> Option<&str> {
    let name = expression.trim();
    let is_literal = matches!(name, "true" | "false" | "none" | "True" | "False" | "None");
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_word && !is_literal && name.starts_with(char::is_alphabetic)).then_some(name)
}

/// Whether `name` occurs in `template` without a `default` filter or a `defined` test after it.
fn has_unguarded_use(template: &str, name: &str) -> bool {
    let guard = regex!(r"^\s*(\|\s*d(efault)?\b|is\s+(not\s+)?(un)?defined)");
    template.match_indices(name).any(|(offset, _)| !guard.is_match(&template[offset + name.len()..]))
}

fn count_steps(state: &State) -> u64 {
    state.fuel_levels().map_or(0, |(consumed, _)| consumed)
}

/// Converts `value` to a scalar or a flat list, with the span of `original`.
fn convert_to_node(value: &JinjaValue, original: &Node) -> Node {
    if !matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
        return original.with_value(convert_to_scalar(value));
    }
    let items = value.try_iter().into_iter().flatten();
    original.with_value(Value::List(items.map(|item| original.with_value(convert_to_scalar(&item))).collect()))
}

fn convert_to_scalar(value: &JinjaValue) -> Value {
    match value.kind() {
        ValueKind::Undefined | ValueKind::None => Value::Null,
        ValueKind::String if value.as_str() == Some("") => Value::Null,
        ValueKind::Bool => Value::Scalar { text: value.is_true().to_string(), quoted: false },
        kind => Value::Scalar { text: value.to_string(), quoted: kind != ValueKind::Number },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_single_expression_has_no_surrounding_text() {
        let cases =
            [(" ${{ a }} ", Some(" a ")), ("${{ a }}-${{ b }}", None), ("v${{ a }}", None), ("${{- a }}", None)];
        for (text, expected) in cases {
            assert_eq!(find_single_expression(text), expected, "{text}");
        }
    }

    #[test]
    fn comments_are_stripped_but_shell_array_lengths_are_not() {
        let cases = [("a {# b #} c", "a  c"), ("${#list[@]} {# b #}", "${#list[@]} ")];
        for (text, expected) in cases {
            assert_eq!(strip_comments(text), expected);
        }
    }
}
