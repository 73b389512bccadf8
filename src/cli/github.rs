//! The workflow commands of GitHub Actions: a folded group for what each task printed, and annotations.

use std::collections::{HashMap, VecDeque};

use crate::diagnostic::Span;

/// The log file has the rest.
const MAX_GROUP_LINES: usize = 10_000;

/// Groups cannot overlap and tasks do, so a task's lines wait for its end.
#[derive(Default)]
pub struct Groups(HashMap<String, VecDeque<String>>);

impl Groups {
    pub fn add_lines(&mut self, task: &str, lines: &str) {
        let buffered = self.0.entry(task.to_owned()).or_default();
        // The runner would obey a script's line that looks like a command, in the new syntax or the old.
        buffered.extend(lines.split(['\n', '\r']).map(|line| format!("| {}", line.replace("##[", "## ["))));
        buffered.drain(..buffered.len().saturating_sub(MAX_GROUP_LINES));
    }

    pub fn take_group(&mut self, task: &str) -> Option<String> {
        let lines = Vec::from(self.0.remove(task)?).join("\n");
        Some(format!("::group::{}\n{lines}\n::endgroup::", escape_data(task)))
    }
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

/// `level` is `error` or `warning`.
pub fn format_annotation(level: &str, message: &str, span: Option<&Span>) -> String {
    let properties = span.map(|span| {
        let path = span.file.path.strip_prefix(".").unwrap_or(&span.file.path);
        let path = escape_data(&path.to_string_lossy()).replace(':', "%3A").replace(',', "%2C");
        format!(" file={path},line={}", span.get_line_number())
    });
    format!("::{level}{}::{}", properties.unwrap_or_default(), escape_data(message))
}
