//! Runs a meta.yaml through selectors and Jinja, and parses the result so that every node points at
//! its line in the user's file.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, OutputSpan, OutputSpanKind, UndefinedBehavior, Value as JinjaValue};
use regex::{Captures, regex};

use super::globals::{FUNCTION_NAMES, Globals};
use super::identity::Identity;
use super::outputs::is_skipped;
use super::overlay::apply_overlays;
use super::selectors::create_selectors;
use super::{functions, source};
use crate::diagnostic::{File, MAX_BYTES, Span, list_line_offsets, suggest_spelling};
use crate::jinja::compat::{self, create_template_error};
use crate::jinja::preprocess::rewrite_template;
use crate::jinja::selector::{self, SelectorEvaluator};
use crate::model::format_late_variable;
use crate::recipe::TemplateQueryHandler;
use crate::recipe::errors::Limit;
use crate::recipe::scope::Scope;
use crate::recipe::sections::list_items;
use crate::yaml::{self, DuplicateKeys, Node, Value};

const MAIN_TEMPLATE_NAME: &str = "meta.yaml";

/// Text derived from a user's file.
struct MappedText {
    text: String,
    /// For each line of `text`, the zero-based index of its line in the file.
    original_lines: Vec<usize>,
}

impl MappedText {
    /// The original line for `line_index`, or the last one if the index is out of range.
    fn get_original_line(&self, line_index: usize) -> Option<usize> {
        self.original_lines.get(line_index).or(self.original_lines.last()).copied()
    }
}

pub struct Template {
    file: Arc<File>,
    selected_text: String,
    jinja_source: MappedText,
    scope: Arc<Scope>,
    query_handler: Arc<TemplateQueryHandler>,
}

impl Template {
    pub fn new(file: &Arc<File>, scope: &Arc<Scope>, query_handler: &Arc<TemplateQueryHandler>) -> Result<Self> {
        let selected_text = create_selectors(scope).apply_to_file(file)?;
        let jinja_source = preprocess_template(file, &selected_text)?;
        Ok(Self {
            file: file.clone(),
            selected_text,
            jinja_source,
            scope: scope.clone(),
            query_handler: query_handler.clone(),
        })
    }

    /// The text after the first round of selectors, with the line numbers of the file.
    pub fn selected_text(&self) -> &str {
        &self.selected_text
    }

    /// Runs the lenient passes that the template needs in order to read its own name, version and sources.
    pub fn compute_identity(&self) -> Result<Identity> {
        let may_read_sources =
            regex!(r"GIT_[A-Z]|load_(file|setup)|\{%-?\s*(include|import|from)").is_match(&self.selected_text);
        if !may_read_sources && !regex!(r"PKG_(NAME|VERSION|BUILDNUM)").is_match(&self.selected_text) {
            return Ok(Identity { sources: Some(Vec::new()), ..Identity::default() });
        }
        let root = self.render_leniently()?;
        // A source that is invalid at this point depends on its own contents; the strict pass reports it.
        let sources = list_items(root.get("source"))
            .filter_map(|node| source::read_source(node, &mut Vec::new()).ok().flatten())
            .collect();
        let identity = Identity::from_recipe(&root, Some(sources));
        if !may_read_sources || is_skipped(&root).unwrap_or(false) {
            return Ok(identity);
        }
        let root = self.render_pass(&identity, UndefinedBehavior::Chainable)?;
        Ok(Identity::from_recipe(&root, identity.sources))
    }

    pub fn render(&self, identity: &Identity) -> Result<Node> {
        self.render_pass(identity, UndefinedBehavior::Strict)
    }

    pub fn render_leniently(&self) -> Result<Node> {
        self.render_pass(&Identity::default(), UndefinedBehavior::Chainable)
    }

    fn render_pass(&self, identity: &Identity, undefined_behavior: UndefinedBehavior) -> Result<Node> {
        let expanded = self.expand_jinja(identity, undefined_behavior)?;
        let mut selectors = create_selectors(&self.scope);
        let mut root = self.parse_expanded(&expanded, &mut selectors)?;
        if root.is_null() {
            return Err(root.error("the recipe is empty").into());
        }
        root.expect_map()?;
        normalize_scalars(&mut root);
        apply_overlays(&mut root, &self.scope.directory, &mut selectors)?;
        Ok(root)
    }

    /// Applies the second round of selectors to `expanded`, and parses the result as YAML.
    fn parse_expanded(&self, expanded: &MappedText, selectors: &mut SelectorEvaluator) -> Result<Node> {
        let get_line_span = |line_index: usize| {
            self.file.get_line_span(expanded.original_lines.get(line_index).map_or(usize::MAX, |line| line + 1))
        };
        let (text, kept_lines) =
            selector::remove_deselected_lines(&selectors.apply_to_text(&expanded.text, &get_line_span)?);
        let text_line_starts = list_line_offsets(&text);
        let file_line_starts = list_line_offsets(&self.file.text);
        let locate_range = |range: Range<usize>| -> Span {
            let line_index = find_line_index(&text_line_starts, range.start);
            let expanded_line = kept_lines.get(line_index).or(kept_lines.last());
            let original_line = expanded_line.and_then(|line| expanded.original_lines.get(*line));
            let start = original_line.and_then(|line| file_line_starts.get(*line)).copied().unwrap_or(0);
            self.file.get_line_span_at(start).narrow_to_substring(text.get(range).unwrap_or_default())
        };
        yaml::parse_generated(&text, DuplicateKeys::LastWins, &locate_range)
    }

    fn expand_jinja(&self, identity: &Identity, undefined_behavior: UndefinedBehavior) -> Result<MappedText> {
        let globals = Arc::new(Globals::new(self.scope.clone(), identity.clone(), self.query_handler.clone()));
        let environment = create_environment(&globals, undefined_behavior);
        let template = environment
            .template_from_named_str(MAIN_TEMPLATE_NAME, &self.jinja_source.text)
            .map_err(|error| self.convert_error(&error))?;
        let result = template.render_with_spans(JinjaValue::from_dyn_object(globals.clone()));
        if let Some(error) = globals.get_git_error() {
            bail!("cannot read the git history of the first source: {error:#}");
        }
        let (text, output_spans) = result.map_err(|error| self.convert_error(&error))?;
        if text.len() > MAX_BYTES {
            return Err(Limit::RenderedSize.create_error(&self.file.get_line_span(1)));
        }
        let main_spans: Vec<_> = output_spans.iter().filter(|span| span.name() == MAIN_TEMPLATE_NAME).collect();
        let original_lines = self.map_output_lines(&text, &main_spans);
        Ok(MappedText { text, original_lines })
    }

    /// For each line of `output`, the line of the file that produced its first character after the indentation.
    fn map_output_lines(&self, output: &str, spans: &[&OutputSpan]) -> Vec<usize> {
        let source_line_starts = list_line_offsets(&self.jinja_source.text);
        let find_original_line = |line_start: usize| {
            let indentation = output[line_start..].bytes().take_while(|byte| *byte == b' ').count();
            let source_offset = find_source_offset(spans, line_start + indentation)?;
            self.jinja_source.get_original_line(find_line_index(&source_line_starts, source_offset))
        };
        list_line_offsets(output).into_iter().map(|line_start| find_original_line(line_start).unwrap_or(0)).collect()
    }

    /// Converts a minijinja error to a diagnostic in the user's file.
    fn convert_error(&self, error: &minijinja::Error) -> anyhow::Error {
        let error = compat::find_innermost_error(error);
        let span = self.locate_error(error);
        let message = compat::format_template_error(error);
        let Some(name) = find_undefined_name(error.kind(), &message) else {
            return compat::create_diagnostic(error, &span).into();
        };
        span.narrow_to_substring(name)
            .error(format!("`{name}` is undefined"))
            .with_hint(self.create_undefined_hint(name))
            .into()
    }

    fn locate_error(&self, error: &minijinja::Error) -> Span {
        let line_index = error.line().unwrap_or(1).saturating_sub(1);
        let get_span = |file: &Arc<File>, source: &MappedText| {
            file.get_line_span(source.get_original_line(line_index).map_or(1, |line| line + 1))
        };
        if let Some(name) = error.name()
            && name != MAIN_TEMPLATE_NAME
            && let Ok((file, source)) = load_included(&self.scope, name)
        {
            return get_span(&file, &source);
        }
        get_span(&self.file, &self.jinja_source)
    }

    fn create_undefined_hint(&self, name: &str) -> String {
        if name == "cran_mirror" {
            return "diecast has no default mirror: set `cran_mirror` in `conda_build_config.yaml`".to_owned();
        }
        let assignments = regex!(r"\{%-?\s*set\s+(\w+)").captures_iter(&self.selected_text);
        let assigned_names = assignments.filter_map(|captures| captures.get(1)).map(|name| name.as_str());
        let variant_keys = self.scope.variant.keys().map(String::as_str);
        suggest_spelling(name, assigned_names.chain(variant_keys).chain(FUNCTION_NAMES))
            .unwrap_or("define it with `{% set %}` or in `conda_build_config.yaml`".to_owned())
    }
}

/// The undefined variable or function of an error. minijinja reports the name only in `message`.
fn find_undefined_name(kind: ErrorKind, message: &str) -> Option<&str> {
    if !matches!(kind, ErrorKind::UndefinedError | ErrorKind::UnknownFunction) {
        return None;
    }
    let captures = regex!(r"`([\w.]+)` is undefined|(\w+) is unknown").captures(message)?;
    Some(captures.get(1).or(captures.get(2))?.as_str())
}

/// The offset in the template that produced `output_offset`.
fn find_source_offset(spans: &[&OutputSpan], output_offset: usize) -> Option<usize> {
    let span = spans[..spans.partition_point(|span| span.output_range().start <= output_offset)].last()?;
    let offset_in_span = if span.kind() == OutputSpanKind::Raw { output_offset - span.output_range().start } else { 0 };
    Some((span.source_range().start + offset_in_span).min(span.source_range().end))
}

fn find_line_index(line_starts: &[usize], offset: usize) -> usize {
    line_starts.partition_point(|start| *start <= offset) - 1
}

/// Produces Jinja's input. Deselected lines are removed, not blanked, because one may be inside a tag or a
/// block scalar.
fn preprocess_template(file: &File, selected_text: &str) -> Result<MappedText> {
    let (text, original_lines) = selector::remove_deselected_lines(selected_text);
    let text = rewrite_template(&text, &SyntaxConfig::default())
        .map_err(|error| anyhow!("in `{}`, {}", file.path.display(), compat::format_template_error(&error)))?;
    Ok(MappedText { text, original_lines })
}

/// Loads the template `name`, which another template includes or imports.
fn load_included(scope: &Arc<Scope>, name: &str) -> Result<(Arc<File>, MappedText)> {
    let file = scope.directory.read(name)?;
    let source = preprocess_template(&file, &create_selectors(scope).apply_to_file(&file)?)?;
    Ok((file, source))
}

fn create_environment(globals: &Arc<Globals>, undefined_behavior: UndefinedBehavior) -> Environment<'static> {
    let mut environment = compat::create_environment();
    compat::add_jinja2_filters(&mut environment);
    environment.set_undefined_behavior(undefined_behavior);
    if matches!(undefined_behavior, UndefinedBehavior::Chainable) {
        compat::allow_undefined(&mut environment);
    }
    functions::add_functions(&mut environment, globals);
    let scope = globals.scope.clone();
    environment.set_loader(move |name| {
        if !scope.directory.has_file(name) {
            return Ok(None);
        }
        let (_, source) = load_included(&scope, name).map_err(create_template_error)?;
        Ok(Some(source.text))
    });
    environment
}

/// Replaces each `None` that Jinja printed with null, and each placeholder of a late variable with its usual syntax.
fn normalize_scalars(node: &mut Node) {
    match &mut node.value {
        Value::Scalar { text, quoted: false } if text == "None" => node.value = Value::Null,
        Value::Scalar { text, .. } if text.contains("__DIECAST_LATE_") => {
            *text = regex!(r"__DIECAST_LATE_([A-Z_]+?)__")
                .replace_all(text, |captures: &Captures| format_late_variable(&captures[1]))
                .into_owned();
        }
        Value::List(items) => {
            for item in items {
                normalize_scalars(item);
            }
        }
        Value::Map(map) => {
            for (_, value) in map.values_mut() {
                normalize_scalars(value);
            }
        }
        Value::Null | Value::Scalar { .. } => {}
    }
}
