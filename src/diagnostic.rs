//! Errors that point into a user's file, and the formatting of any error for display.

use std::fmt;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, Result, bail};
use itertools::Itertools;

/// The maximum size of a recipe or variant file, also after templating and alias expansion.
pub const MAX_BYTES: usize = 4 << 20;
/// The maximum nesting depth of lists and maps.
pub const MAX_DEPTH: usize = 128;
/// The span of a line is computed for each node on it, so it is truncated to this length.
const MAX_LINE_SPAN_BYTES: usize = 1000;

/// Removes the byte-order mark from `text` and converts its line endings to `\n`.
pub fn normalize_text(text: &str) -> String {
    // A lone carriage return ends a line only if `text` has no other line endings.
    let line_end = if text.contains('\n') { "\r\n" } else { "\r" };
    text.strip_prefix('\u{feff}').unwrap_or(text).replace(line_end, "\n")
}

/// Returns the byte offset of each line of `text`.
pub fn list_line_offsets(text: &str) -> Vec<usize> {
    [0].into_iter().chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect()
}

/// A text file, without byte-order mark and with Unix line endings.
#[derive(Debug)]
pub struct File {
    pub path: PathBuf,
    pub text: String,
}

impl File {
    pub fn new(path: impl Into<PathBuf>, text: &str) -> Arc<Self> {
        Arc::new(Self { path: path.into(), text: normalize_text(text) })
    }

    pub fn read(path: &Path) -> Result<Arc<Self>> {
        let mut bytes = Vec::new();
        fs_err::File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > MAX_BYTES {
            bail!("`{}` is larger than the limit of 4 MiB", path.display());
        }
        let text = String::from_utf8(bytes).with_context(|| format!("`{}` is not UTF-8 text", path.display()))?;
        Ok(Self::new(path, &text))
    }

    /// Returns the span of `range`, clamped to the file and to character boundaries.
    pub fn get_span(self: &Arc<Self>, range: Range<usize>) -> Span {
        let clamp = |offset: usize| self.text.floor_char_boundary(offset);
        Span { file: self.clone(), range: clamp(range.start)..clamp(range.end.max(range.start)) }
    }

    /// Returns the span of the 1-based line `number`, without its indentation.
    pub fn get_line_span(self: &Arc<Self>, number: usize) -> Span {
        let start: usize = self.text.split_inclusive('\n').take(number.saturating_sub(1)).map(str::len).sum();
        self.get_line_span_at(start)
    }

    /// Returns the span of the line at the byte offset `start`, without its indentation.
    pub fn get_line_span_at(self: &Arc<Self>, start: usize) -> Span {
        let limit = self.text.floor_char_boundary(start + MAX_LINE_SPAN_BYTES);
        let line = self.text[start..limit].lines().next().unwrap_or_default();
        let indentation = line.len() - line.trim_start().len();
        self.get_span(start + indentation..start + line.len())
    }
}

/// A byte range in a file.
#[derive(Clone)]
pub struct Span {
    pub file: Arc<File>,
    pub range: Range<usize>,
}

impl Span {
    pub fn error(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic { message: message.to_string(), span: Some(self.clone()), hint: None, kind: DiagnosticKind::Other }
    }

    pub fn create_limit_error(&self, message: impl fmt::Display) -> Diagnostic {
        Diagnostic { kind: DiagnosticKind::LimitExceeded, ..self.error(message) }
    }

    /// Returns the 1-based number of the first line.
    pub fn get_line_number(&self) -> usize {
        self.file.text[..self.range.start].matches('\n').count() + 1
    }

    /// Returns the span of the first occurrence of `substring` in this span, or the whole span if there is none.
    pub fn narrow_to_substring(&self, substring: &str) -> Span {
        match self.file.text[self.range.clone()].find(substring) {
            Some(offset) if !substring.is_empty() => {
                let start = self.range.start + offset;
                self.file.get_span(start..start + substring.len())
            }
            _ => self.clone(),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.path.display(), self.get_line_number())
    }
}

/// An error with a span, a hint, or both.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    pub message: String,
    pub span: Option<Span>,
    pub hint: Option<String>,
    pub kind: DiagnosticKind,
}

/// What callers branch on. They never read the message.
#[derive(Debug, Clone, PartialEq)]
pub enum DiagnosticKind {
    /// The input is past a limit on its size, depth or steps.
    LimitExceeded,
    /// A key is unknown, and `suggestion` is a known one with a similar spelling.
    MisspelledKey {
        suggestion: String,
    },
    /// The channels have no packages that satisfy the requirements.
    Unsolvable,
    /// A channel has no repodata at all.
    MissingChannel,
    Other,
}

impl Diagnostic {
    /// Finds the first diagnostic in the cause chain of `error`.
    pub fn find_in_chain(error: &anyhow::Error) -> Option<&Self> {
        error.chain().find_map(|cause| cause.downcast_ref())
    }

    pub fn with_hint(mut self, hint: impl Into<Option<String>>) -> Self {
        self.hint = hint.into();
        self
    }

    pub fn with_suggested_key(self, suggestion: String) -> Self {
        let hint = Some(format_suggestion(&suggestion));
        Self { hint, kind: DiagnosticKind::MisspelledKey { suggestion }, ..self }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Several errors of one recipe.
#[derive(Debug)]
pub struct MultiError(pub Vec<anyhow::Error>);

impl MultiError {
    /// Returns the errors in `error` if it is a `MultiError`, and otherwise only `error`.
    pub fn list_errors(error: &anyhow::Error) -> &[anyhow::Error] {
        match error.downcast_ref::<Self>() {
            Some(Self(errors)) => errors,
            None => std::slice::from_ref(error),
        }
    }
}

impl fmt::Display for MultiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.0.iter().format("; "))
    }
}

impl std::error::Error for MultiError {}

/// Creates an error with a hint and no span.
pub fn create_hinted_error(message: impl fmt::Display, hint: impl fmt::Display) -> anyhow::Error {
    Diagnostic { message: message.to_string(), span: None, hint: Some(hint.to_string()), kind: DiagnosticKind::Other }
        .into()
}

fn format_suggestion(name: &str) -> String {
    format!("did you mean `{name}`?")
}

/// Returns a hint that names the result of [`find_similar_name`].
pub fn suggest_spelling<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    find_similar_name(word, candidates).map(|name| format_suggestion(&name))
}

/// Returns the candidate with the least edit distance from `word`, if that distance is small.
pub fn find_similar_name<S: AsRef<str>>(word: &str, candidates: impl IntoIterator<Item = S>) -> Option<String> {
    let max_distance = (word.len() / 3).max(1);
    let (_, closest) = candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(word, candidate.as_ref()), candidate.as_ref().to_owned()))
        .filter(|(distance, _)| (1..=max_distance).contains(distance))
        .min()?;
    Some(closest)
}

/// Formats `error` for the user: its cause chain, the span in their file, and the hint.
pub fn format_error(error: &anyhow::Error, use_color: bool) -> String {
    MultiError::list_errors(error).iter().map(|error| format_single_error(error, use_color)).join("\n\n")
}

fn format_single_error(error: &anyhow::Error, use_color: bool) -> String {
    let title = format_cause_chain(error);
    let diagnostic = Diagnostic::find_in_chain(error);
    let mut output = match diagnostic.and_then(|diagnostic| diagnostic.span.as_ref()) {
        Some(span) => render_snippet(&title, span, use_color),
        None if use_color => format!("\x1b[1;91merror\x1b[0m: {title}"),
        None => format!("error: {title}"),
    };
    let hint = diagnostic.and_then(|diagnostic| diagnostic.hint.as_deref()).unwrap_or_default();
    let hint_label = if use_color { "\x1b[1;36mhint\x1b[0m: " } else { "hint: " };
    for line in hint.lines() {
        output.push('\n');
        // An indented line continues the preceding hint.
        if !line.starts_with(' ') {
            output.push_str(hint_label);
        }
        output.push_str(line);
    }
    output
}

fn format_cause_chain(error: &anyhow::Error) -> String {
    let mut output = String::new();
    for cause in error.chain() {
        let message = cause.to_string();
        // Some libraries repeat their cause in their own message.
        if output.contains(&message) {
            continue;
        }
        if !output.is_empty() {
            output.push_str(": ");
        }
        output.push_str(&message);
    }
    output
}

/// Renders `title` above the first line of `span`, with the span underlined.
fn render_snippet(title: &str, span: &Span, use_color: bool) -> String {
    let Span { file, range } = span;
    let line_end = file.text[range.start..].find('\n').map_or(file.text.len(), |offset| range.start + offset);
    let path = file.path.display().to_string();
    let annotation = AnnotationKind::Primary.span(range.start..range.end.min(line_end));
    let snippet = Snippet::source(file.text.as_str()).path(path.as_str()).annotation(annotation);
    let renderer = if use_color { Renderer::styled() } else { Renderer::plain() };
    renderer.render(&[Level::ERROR.primary_title(title).element(snippet)])
}
