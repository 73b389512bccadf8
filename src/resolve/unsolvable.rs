//! The errors of a solve without a solution.

use std::fmt;

use itertools::Itertools;
use regex::regex;

use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::model::Requirement;
use crate::redact::redact_channel_url;

const DEFAULT_HINT: &str = "loosen the requirement, or add a channel that meets it with `-c`";

/// The solver's explanation of why there is no solution.
#[derive(Debug)]
pub struct Unsolvable {
    explanation: String,
    hint: Option<String>,
}

impl Unsolvable {
    pub(super) fn new(reasons: &[String], hint: Option<String>) -> Self {
        Self { explanation: redact_channel_url(&shorten_explanation(&reasons.join("\n"))), hint }
    }
}

impl fmt::Display for Unsolvable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.explanation.trim())
    }
}

impl std::error::Error for Unsolvable {}

/// The context of an error that concerns only the requirements of one variant, so other variants can still be built.
#[derive(Debug)]
pub struct UnsolvableVariant(pub(super) String);

impl fmt::Display for UnsolvableVariant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// The solver prints one line per conflicting version. Reduces four or more such lines to the first and the last.
fn shorten_explanation(explanation: &str) -> String {
    let strip_versions = |line: &&str| regex!(r"[├└]|\d[\w.+!]*").replace_all(line, "").into_owned();
    let shorten_group = |lines: Vec<&str>| match lines[..] {
        [first, _, _, .., last] => format!("{first} (and {} similar)\n{last}", lines.len() - 2),
        _ => lines.join("\n"),
    };
    let groups = explanation.lines().chunk_by(strip_versions);
    groups.into_iter().map(|(_, lines)| shorten_group(lines.collect())).join("\n")
}

/// Converts an [`Unsolvable`] `error` to a diagnostic at the first of `requirements` that its explanation names.
/// Any other error is returned unchanged.
pub fn attach_requirement_span(error: anyhow::Error, requirements: &[Requirement]) -> anyhow::Error {
    let Some(unsolvable) = error.downcast_ref::<Unsolvable>() else { return error };
    let is_separator = |character: char| !(character.is_alphanumeric() || "-_.".contains(character));
    let mut words = unsolvable.explanation.split(is_separator).map(|word| word.trim_end_matches('.'));
    let requirement = words
        .find_map(|word| requirements.iter().find(|requirement| requirement.dependency.get_package_name() == word));
    let hint = unsolvable.hint.as_deref().unwrap_or(DEFAULT_HINT);
    Diagnostic {
        message: unsolvable.to_string(),
        span: requirement.map(|requirement| requirement.span.clone()),
        hint: Some(hint.to_owned()),
        kind: DiagnosticKind::Unsolvable,
    }
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_or_more_lines_that_differ_only_in_versions_are_shortened() {
        for (explanation, expected) in [
            ("├ a 1\n├ a 2\n└ a 3", "├ a 1\n├ a 2\n└ a 3"),
            ("├ a 1\n├ a 2\n├ a 3\n└ a 4.0", "├ a 1 (and 2 similar)\n└ a 4.0"),
            ("├ a 1\n├ a 2\n├ b 3\n└ b 4", "├ a 1\n├ a 2\n├ b 3\n└ b 4"),
        ] {
            assert_eq!(shorten_explanation(explanation), expected);
        }
    }
}
