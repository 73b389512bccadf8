//! Finds the positions in the text of a recipe at which an edit may raise a build number. Only rendering the edit
//! shows whether it does.

use std::ops::Range;

use itertools::Itertools;
use regex::regex;

use super::build_number::list_literals;

/// The text of `range` becomes `prefix`, the sum of `value` and an increment, and `suffix`.
pub struct NumberSite {
    pub range: Range<usize>,
    value: u64,
    prefix: String,
    suffix: String,
    pub kind: SiteKind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum SiteKind {
    /// A literal whose key or variable has the name of a build number.
    NamedLiteral,
    OtherLiteral,
    /// A key that the recipe lacks.
    Insertion,
}

impl NumberSite {
    fn from_literal(range: Range<usize>, value: u64, kind: SiteKind) -> Self {
        Self { range, value, prefix: String::new(), suffix: String::new(), kind }
    }

    fn from_insertion(range: Range<usize>, prefix: impl Into<String>, suffix: impl Into<String>) -> Self {
        Self { range, value: 0, prefix: prefix.into(), suffix: suffix.into(), kind: SiteKind::Insertion }
    }

    pub fn format_replacement(&self, increment: u64) -> String {
        format!("{}{}{}", self.prefix, self.value.saturating_add(increment), self.suffix)
    }
}

/// A line of the file. `text` has no line ending and no byte-order mark.
struct Line<'a> {
    start: usize,
    text: &'a str,
}

impl Line<'_> {
    fn get_indentation(&self) -> &str {
        &self.text[..self.text.len() - self.text.trim_start().len()]
    }

    fn has_key(&self) -> bool {
        regex!(r#"^\s*["']?\w"#).is_match(self.text)
    }

    /// The offset in the file of `range` of this line.
    fn locate_range(&self, range: Range<usize>) -> Range<usize> {
        self.start + range.start..self.start + range.end
    }
}

fn split_lines(text: &str) -> Vec<Line<'_>> {
    let lines = regex!("[^\r\n\u{feff}][^\r\n]*").find_iter(text);
    lines.map(|line| Line { start: line.start(), text: line.as_str() }).collect()
}

/// A `number` key in each `build` section, or the value of an empty one. The outermost sections come first.
fn list_key_insertions(lines: &[Line], line_ending: &str) -> Vec<NumberSite> {
    let mut sites = Vec::new();
    for (index, line) in lines.iter().enumerate().sorted_by_key(|(_, line)| line.get_indentation().len()) {
        if let Some(captures) = regex!(r"^\s*number\s*:(\s+(?:~|null)|)\s*(?:\s#.*)?$").captures(line.text)
            && let Some(value) = captures.get(1)
        {
            sites.push(NumberSite::from_insertion(line.locate_range(value.range()), " ", ""));
        }
        for opening in regex!(r#"\bbuild["']?\s*:\s*\{"#).find_iter(line.text) {
            let separator = if line.text[opening.end()..].trim_start().starts_with('}') { "" } else { ", " };
            let range = line.locate_range(opening.end()..opening.end());
            sites.push(NumberSite::from_insertion(range, "number: ", separator));
        }
        let header = regex!(r#"^([\s-]*)["']?build["']?\s*:(\s+(?:~|null))?\s*?(\s+#.*)?$"#).captures(line.text);
        let Some(header) = header else { continue };
        if let Some(null) = header.get(2) {
            sites.push(NumberSite::from_insertion(line.locate_range(null.range()), " {number: ", "}"));
            continue;
        }
        let depth = header[1].len();
        let child = lines[index + 1..].iter().find(|other| other.has_key()).map(Line::get_indentation);
        let indentation = child.filter(|child| child.len() > depth).map_or(" ".repeat(depth + 2), str::to_owned);
        // The new line must be deselected together with its section.
        let selector = header.get(3).map(|comment| comment.as_str()).filter(|comment| comment.contains('['));
        let end = line.locate_range(line.text.len()..line.text.len());
        let prefix = format!("{line_ending}{indentation}number: ");
        sites.push(NumberSite::from_insertion(end, prefix, selector.unwrap_or_default()));
    }
    sites
}

/// A top-level `build` section: before a section that usually follows it, at the end, or before any other.
fn list_section_insertions(text: &str, lines: &[Line], line_ending: &str) -> Vec<NumberSite> {
    let Some(first) = lines.iter().find(|line| line.has_key()) else { return Vec::new() };
    let root = first.get_indentation();
    let sections = lines.iter().filter(|line| line.has_key() && line.get_indentation() == root).collect_vec();
    if sections.iter().any(|line| regex!(r#"^\s*["']?build["']?\s*:"#).is_match(line.text)) {
        return Vec::new();
    }
    let prefix = format!("{root}build:{line_ending}{root}  number: ");
    let insert_before = |line: &Line| NumberSite::from_insertion(line.start..line.start, &prefix, line_ending);
    let (later, earlier): (Vec<&Line>, Vec<_>) = sections
        .into_iter()
        .partition(|line| regex!(r"^\s*(requirements|outputs|tests?|about|extra)\b").is_match(line.text));
    let end = text.len()..text.len();
    let at_end = if text.ends_with(line_ending) {
        NumberSite::from_insertion(end, &prefix, line_ending)
    } else {
        NumberSite::from_insertion(end, format!("{line_ending}{prefix}"), "")
    };
    later.into_iter().map(insert_before).chain([at_end]).chain(earlier.into_iter().map(insert_before)).collect()
}

/// A `build` section in a recipe that is one flow mapping.
fn find_flow_insertion(lines: &[Line]) -> Option<NumberSite> {
    let root = lines.iter().find(|line| regex!(r"^\{($|[^{%#])").is_match(line.text))?;
    Some(NumberSite::from_insertion(root.locate_range(1..1), "build: {number: ", "}, "))
}

/// Each integer that is the value of a key, or part of an expression for `number` or for a Jinja variable.
fn list_other_literals(lines: &[Line]) -> Vec<NumberSite> {
    let pattern = regex!(r#"\bnumber["']?\s*:|\bset\s+\w+\s*=|:\s*["']?[0-9]+["']?\s*($|[#,}])|:\s*["']?\$\{\{"#);
    let mut sites = Vec::new();
    for line in lines.iter().filter(|line| pattern.is_match(line.text)) {
        for word in regex!(r"[\w.]+").find_iter(line.text) {
            if let Ok(value) = word.as_str().parse() {
                sites.push(NumberSite::from_literal(line.locate_range(word.range()), value, SiteKind::OtherLiteral));
            }
        }
    }
    sites
}

/// The most likely site comes first.
pub fn list_number_sites(text: &str) -> impl Iterator<Item = NumberSite> {
    // In a sum such as `100 + build`, the literal is the offset of a variant.
    let is_operand = |range: &Range<usize>| text[range.end..].trim_start_matches(' ').starts_with(['+', '*']);
    let named = list_literals(text).into_iter().filter(move |literal| !is_operand(&literal.range));
    let named = named.sorted_by_key(|literal| literal.value);
    let list_others = move || {
        let lines = split_lines(text);
        let line_ending = ["\r\n", "\n", "\r"].into_iter().find(|ending| text.contains(ending)).unwrap_or("\n");
        let mut sites = list_other_literals(&lines);
        sites.extend(list_key_insertions(&lines, line_ending));
        sites.extend(find_flow_insertion(&lines));
        sites.extend(list_section_insertions(text, &lines, line_ending));
        if !text.contains("number") {
            sites.sort_by_key(|site| site.kind != SiteKind::Insertion);
        }
        sites
    };
    named
        .map(|literal| NumberSite::from_literal(literal.range, literal.value, SiteKind::NamedLiteral))
        .chain(std::iter::once_with(list_others).flatten())
}
