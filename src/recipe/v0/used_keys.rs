//! Determines which variant keys an output uses, as conda-build does.
//!
//! conda-build searches the recipe's text instead of recording reads, and the result is hashed, so this module
//! reproduces its false negatives and false positives: any other result would change file names. The one addition
//! is that an output also uses the keys in the YAML aliases and macros that it takes requirements from.
//!
//! All line indexes are zero-based.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use regex::{Regex, regex};

use super::key_patterns::{find_content_keys, find_script_keys, find_selector_keys, is_word_character};
use crate::diagnostic::{File, list_line_offsets};
use crate::recipe::scope::Scope;
use crate::recipe::sections::list_items;
use crate::variant::Policy;
use crate::yaml::Node;

/// The lines of the recipe that belong to one output.
///
/// conda-build splits the file into blocks, once before selectors and once after, and gives the n-th output
/// the n-th block. If selectors or Jinja drop an output, that is another output's block.
#[derive(Debug, Clone, Default)]
pub struct OutputLines {
    /// The lines that define the output.
    actual: Vec<usize>,
    /// The lines whose content conda-build searches.
    searched_for_content: Vec<usize>,
    /// The lines whose selectors conda-build searches.
    searched_for_selectors: Vec<usize>,
}

impl OutputLines {
    pub fn concatenate(mut self, other: Self) -> Self {
        self.actual.extend(other.actual);
        self.searched_for_content.extend(other.searched_for_content);
        self.searched_for_selectors.extend(other.searched_for_selectors);
        self
    }
}

/// The variant keys of one output.
pub struct UsedKeys {
    /// The keys that conda-build detects, which are hashed.
    pub detected: BTreeSet<String>,
    /// The keys that conda-build misses because it searches the wrong block.
    pub missed: BTreeSet<String>,
}

/// The `outputs` section and its blocks, as conda-build delimits them.
struct OutputBlocks {
    section: Range<usize>,
    blocks: Vec<Range<usize>>,
}

impl OutputBlocks {
    fn new(lines: &[&str]) -> Self {
        let start = find_line(lines, 0..lines.len(), |line| starts_with_key(line, &["outputs"]));
        let end = find_line(lines, start..lines.len(), |line| starts_with_key(line, &["test", "extra", "about"]));
        let block_starts = (start..end).filter(|index| is_block_start(lines[*index]));
        let blocks = block_starts.map(|first| first..find_line(lines, first + 1..end, is_block_boundary)).collect();
        Self { section: start..end, blocks }
    }
}

/// The keys that one line uses.
struct LineKeys<'a> {
    selector: Vec<&'a str>,
    /// Empty if the line is deselected.
    content: Vec<&'a str>,
}

/// The definition of a Jinja macro.
struct Macro<'a> {
    name: &'a str,
    lines: Range<usize>,
}

pub struct Scanner<'a> {
    file: &'a Arc<File>,
    raw_lines: Vec<&'a str>,
    selected_lines: Vec<&'a str>,
    line_offsets: Vec<usize>,
    line_keys: Vec<LineKeys<'a>>,
    raw_blocks: OutputBlocks,
    selected_blocks: OutputBlocks,
    /// The actual extent of `outputs`.
    outputs_section: Range<usize>,
    macros: Vec<Macro<'a>>,
    scope: &'a Scope,
    policy: &'a Policy,
    /// The keys that each script uses, by file name.
    script_key_cache: Mutex<HashMap<String, BTreeSet<String>>>,
}

impl<'a> Scanner<'a> {
    pub fn new(file: &'a Arc<File>, selected_text: &'a str, scope: &'a Scope, policy: &'a Policy) -> Self {
        let raw_lines: Vec<_> = file.text.lines().collect();
        let selected_lines: Vec<_> = selected_text.lines().collect();
        let raw_blocks = OutputBlocks::new(&raw_lines);
        let start = raw_blocks.section.start;
        let end = find_line(&raw_lines, start + 1..raw_lines.len(), |line| line.starts_with(is_word_character));
        let line_keys = raw_lines.iter().zip(&selected_lines).map(|(raw_line, selected_line)| LineKeys {
            selector: find_selector_keys(raw_line, &scope.variant),
            content: find_content_keys(selected_line, &scope.variant),
        });
        Self {
            line_keys: line_keys.collect(),
            line_offsets: list_line_offsets(&file.text),
            selected_blocks: OutputBlocks::new(&selected_lines),
            outputs_section: start..end,
            macros: find_macros(&selected_lines),
            script_key_cache: Mutex::default(),
            file,
            raw_lines,
            selected_lines,
            raw_blocks,
            scope,
            policy,
        }
    }

    /// Every key that any output could use, except those in the outputs' own scripts.
    pub fn list_all_keys(&self) -> BTreeSet<String> {
        let recipe_keys = self.line_keys.iter().flat_map(|keys| keys.selector.iter().chain(&keys.content));
        recipe_keys.map(|key| (*key).to_owned()).chain(self.read_script_keys("build.sh")).collect()
    }

    pub fn list_top_level_lines(&self) -> OutputLines {
        let list_outside =
            |section: &Range<usize>| (0..section.start).chain(section.end..self.raw_lines.len()).collect();
        OutputLines {
            actual: list_outside(&self.outputs_section),
            searched_for_content: list_outside(&self.selected_blocks.section),
            searched_for_selectors: list_outside(&self.raw_blocks.section),
        }
    }

    /// The lines of `output`, which is the item at `index` in `outputs`.
    pub fn list_output_lines(&self, output: &Node, index: usize) -> OutputLines {
        let definition = self.find_definition(output);
        let referenced_lines = self.list_referenced_lines(output, &definition);
        let list_lines = |block: &Range<usize>| block.clone().chain(referenced_lines.iter().copied()).collect();
        // conda-build fails if it has no block for an output, so using the actual block changes no file name.
        OutputLines {
            actual: list_lines(&definition),
            searched_for_content: list_lines(self.selected_blocks.blocks.get(index).unwrap_or(&definition)),
            searched_for_selectors: list_lines(self.raw_blocks.blocks.get(index).unwrap_or(&definition)),
        }
    }

    /// Returns `None` if `node` comes from another file.
    fn find_node_line(&self, node: &Node) -> Option<usize> {
        let index = self.line_offsets.partition_point(|offset| *offset <= node.span.range.start) - 1;
        (Arc::ptr_eq(&node.span.file, self.file) && index < self.raw_lines.len()).then_some(index)
    }

    /// The lines that define `output`, starting at its first key.
    fn find_definition(&self, output: &Node) -> Range<usize> {
        let section = &self.outputs_section;
        let Some(first) = self.find_node_line(output).filter(|index| section.contains(index)) else { return 0..0 };
        let get_indentation = |index: usize| self.raw_lines[index].len() - self.raw_lines[index].trim_start().len();
        let is_next_output = |index: &usize| {
            get_indentation(*index) <= get_indentation(first)
                && regex!(r"^ *- +\w+:").is_match(self.selected_lines[*index])
        };
        first..(first + 1..section.end).find(is_next_output).unwrap_or(section.end)
    }

    /// The lines of the aliased requirements of `output`, and of the macros that its `definition` calls.
    fn list_referenced_lines(&self, output: &Node, definition: &Range<usize>) -> Vec<usize> {
        let lists = output.get("requirements").and_then(|node| node.expect_map().ok()).into_iter().flatten();
        let item_lines =
            lists.flat_map(|(_, (_, list))| list.iter_items()).filter_map(|item| self.find_node_line(item));
        let mut referenced_lines: Vec<usize> = item_lines.filter(|index| !definition.contains(index)).collect();
        for Macro { name, lines } in &self.macros {
            if definition.clone().any(|index| contains_word(self.selected_lines[index], name)) {
                referenced_lines.extend(lines.clone());
            }
        }
        referenced_lines
    }

    pub fn contains_text(&self, lines: &OutputLines, text: &str) -> bool {
        lines.actual.iter().any(|index| self.selected_lines[*index].contains(text))
    }

    /// The part of `lines` from the first `requirements` key until just before the next line that satisfies `is_end`.
    fn find_requirement_lines<'b>(&self, lines: &'b [usize], is_end: fn(&str) -> bool) -> &'b [usize] {
        let is_start = |index: &usize| starts_with_key(self.selected_lines[*index].trim_start(), &["requirements"]);
        let Some(start) = lines.iter().position(is_start) else { return &[] };
        let body_length = lines[start + 1..].iter().take_while(|index| !is_end(self.selected_lines[**index])).count();
        &lines[start..=start + body_length]
    }

    /// Whether `pattern` matches a line of the `requirements` section in `lines`.
    pub fn has_matching_requirement(&self, lines: &OutputLines, pattern: &Regex) -> bool {
        let is_end =
            |line: &str| is_block_start(line) || starts_with_key(line.trim_start(), &["test", "extra", "about"]);
        self.find_requirement_lines(&lines.actual, is_end)
            .iter()
            .any(|index| pattern.is_match(self.selected_lines[*index]))
    }

    /// The keys that an output uses. `body` is the output after Jinja, and provides its lists of requirements.
    pub fn find_used_keys(&self, lines: &OutputLines, body: &Node, script_name: Option<&str>) -> UsedKeys {
        let mut detected = self.search_lines(&lines.searched_for_content, &lines.searched_for_selectors, body);
        if let Some(name) = script_name {
            detected.extend(self.read_script_keys(name));
        }
        let missed = if lines.actual == lines.searched_for_content && lines.actual == lines.searched_for_selectors {
            BTreeSet::new()
        } else {
            &self.search_lines(&lines.actual, &lines.actual, body) - &detected
        };
        UsedKeys { detected, missed }
    }

    fn search_lines(&self, content_lines: &[usize], selector_lines: &[usize], body: &Node) -> BTreeSet<String> {
        let content_keys = content_lines.iter().flat_map(|index| &self.line_keys[*index].content);
        let selector_keys = selector_lines.iter().flat_map(|index| &self.line_keys[*index].selector);
        let mut keys: BTreeSet<&str> = content_keys.chain(selector_keys).copied().collect();
        for index in self.find_requirement_lines(content_lines, is_block_boundary) {
            for key in &self.line_keys[*index].content {
                if self.is_ignored_requirement(key, body) {
                    keys.remove(key);
                }
            }
        }
        keys.into_iter().map(str::to_owned).collect()
    }

    /// Whether conda-build discards `key` because it is only a run requirement, or an ignored build-only requirement.
    fn is_ignored_requirement(&self, key: &str, body: &Node) -> bool {
        let list_specs =
            |section: &str| list_items(body.get_nested(&["requirements", section])).filter_map(Node::as_str);
        let is_required_in = |section: &str| {
            list_specs(section)
                .filter_map(|spec| spec.split_whitespace().next())
                .any(|name| name.replace('-', "_") == key)
        };
        if is_required_in("host") {
            return false;
        }
        // At this stage of conda-build, a pin is still a bare name.
        if list_specs("run").any(|spec| spec.split(" __pin").next().map(str::trim) == Some(key)) {
            return !is_required_in("build");
        }
        self.policy.ignore_build_only_deps.iter().any(|name| name == key) && is_required_in("build")
    }

    /// The keys that the script `name` uses, or none if it cannot be read.
    fn read_script_keys(&self, name: &str) -> BTreeSet<String> {
        let scan_script = || match self.scope.directory.read(name) {
            Ok(file) => find_script_keys(&file.text, &self.scope.variant),
            Err(_) => BTreeSet::new(),
        };
        self.script_key_cache.lock().entry(name.to_owned()).or_insert_with(scan_script).clone()
    }
}

/// The index of the first line in `range` that satisfies `predicate`, or else the end of `range`.
fn find_line(lines: &[&str], mut range: Range<usize>, predicate: impl Fn(&str) -> bool) -> usize {
    range.find(|index| predicate(lines[*index])).unwrap_or(range.end)
}

fn is_block_start(line: &str) -> bool {
    let item = line.strip_prefix(' ').and_then(|rest| rest.trim_start_matches(' ').strip_prefix("- "));
    item.is_some_and(|item| starts_with_key(item.trim_start_matches(' '), &["name", "type"]))
}

/// Whether `line` starts an output's block or a top-level section.
fn is_block_boundary(line: &str) -> bool {
    is_block_start(line) || line.starts_with(is_word_character)
}

fn starts_with_key(line: &str, keys: &[&str]) -> bool {
    keys.iter().any(|key| line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':')))
}

/// Whether `word` occurs in `text` with no letter, digit or `_` next to it.
fn contains_word(text: &str, word: &str) -> bool {
    text.match_indices(word).any(|(offset, _)| {
        !text[..offset].ends_with(is_word_character) && !text[offset + word.len()..].starts_with(is_word_character)
    })
}

fn find_macros<'a>(lines: &[&'a str]) -> Vec<Macro<'a>> {
    let mut macros = Vec::new();
    let mut open_macro = None;
    for (index, line) in lines.iter().enumerate().filter(|(_, line)| line.contains("macro")) {
        if open_macro.is_none()
            && let Some(name) = regex!(r"\{%-?\s*macro\s+(\w+)").captures(line).and_then(|captures| captures.get(1))
        {
            open_macro = Some((name.as_str(), index));
        }
        if line.contains("endmacro")
            && let Some((name, start)) = open_macro.take()
        {
            macros.push(Macro { name, lines: start..index + 1 });
        }
    }
    macros
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_ends_at_the_next_output_or_top_level_key() {
        let lines = ["package:", "outputs:", "  - name: a", "    script: a.sh", "  - type: conda", "build:", "about:"];
        let actual = OutputBlocks::new(&lines);
        assert_eq!(actual.section, 1..6);
        assert_eq!(actual.blocks, [2..4, 4..5]);
    }
}
