//! Parses YAML into a tree of nodes.
//!
//! Aliases and merge keys are resolved. The nesting depth and the size after alias expansion are limited.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use itertools::Itertools;
use regex::regex;
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, Span as ParserSpan, StrInput};

use super::node::{Map, Node, Value, find_no_break_space_hint};
use crate::diagnostic::{File, MAX_BYTES, MAX_DEPTH, Span};

/// The handling of a duplicate key in a map.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DuplicateKeys {
    Reject,
    /// PyYAML's behavior, on which conda-build's files rely.
    LastWins,
}

/// Maps a byte range of the parsed text to a span in the user's file.
type SpanLocator<'a> = dyn Fn(Range<usize>) -> Span + 'a;

pub fn parse(file: &Arc<File>, duplicate_keys: DuplicateKeys) -> Result<Node> {
    parse_generated(&file.text, duplicate_keys, &|range| file.get_span(range))
}

/// Parses `text` that was generated from a file. `locate` maps the byte ranges of `text` back to that file.
pub fn parse_generated(text: &str, duplicate_keys: DuplicateKeys, locate: &SpanLocator) -> Result<Node> {
    let mut builder = TreeBuilder::new(text, duplicate_keys, locate);
    let result = builder.read_document();
    if duplicate_keys == DuplicateKeys::LastWins
        && let Some(error) = builder.indentation_error
        && let Some(node) = parse_reindented(text, error, locate)
    {
        return Ok(node);
    }
    result
}

/// A quoted scalar or a flow collection that continues with less indentation than YAML 1.2 requires.
#[derive(Clone, Copy)]
enum IndentationError {
    QuotedScalar { offset: usize },
    FlowCollection { offset: usize },
}

impl IndentationError {
    /// Lists the byte offsets of the lines of `text` that need more indentation.
    fn list_line_offsets(self, text: &str) -> Option<Vec<usize>> {
        match self {
            Self::QuotedScalar { offset } => {
                let scalar = regex!(r#"^(?s:'(?:[^']|'')*'|"(?:[^"\\]|\\.)*")"#).find(&text[offset..])?;
                Some(scalar.as_str().match_indices('\n').map(|(index, _)| offset + index + 1).collect())
            }
            Self::FlowCollection { offset } => Some(vec![text[..offset].rfind('\n')? + 1]),
        }
    }
}

/// Indents the lines that cause `error` and parses again, because PyYAML accepts them and ignores their indentation.
/// Returns `None` if `text` has other errors too.
fn parse_reindented(text: &str, mut error: IndentationError, locate: &SpanLocator) -> Option<Node> {
    let measure_indentation = |line: &str| line.len() - line.trim_start_matches([' ', '-']).len();
    let padding = " ".repeat(text.lines().map(measure_indentation).max()? + 1);
    let mut text = text.to_owned();
    let mut padding_offsets = Vec::new();
    let mut remaining_cost = 2 * MAX_BYTES;
    loop {
        let line_offsets = error.list_line_offsets(&text)?;
        // Each iteration must advance past the previous one.
        if line_offsets.first() <= padding_offsets.last() {
            return None;
        }
        let cost = text.len() + line_offsets.len() * (padding.len() + text.len() / 64);
        remaining_cost = remaining_cost.checked_sub(cost)?;
        for (index, line_offset) in line_offsets.into_iter().enumerate() {
            let offset = line_offset + index * padding.len();
            text.insert_str(offset, &padding);
            padding_offsets.push(offset);
        }
        let to_original_offset = |offset: usize| {
            let padding_count = padding_offsets.partition_point(|padding_offset| *padding_offset < offset);
            offset.saturating_sub(padding_count * padding.len())
        };
        let locate_original =
            |range: Range<usize>| locate(to_original_offset(range.start)..to_original_offset(range.end));
        let mut builder = TreeBuilder::new(&text, DuplicateKeys::LastWins, &locate_original);
        match builder.read_document() {
            Ok(node) => return Some(node),
            Err(_) => error = builder.indentation_error?,
        }
    }
}

/// The node that an anchor names.
struct Anchor {
    node: Node,
    /// The size of `node` with its aliases expanded.
    size: usize,
    height: usize,
}

/// Builds nodes from the events of a strict YAML 1.2 parser.
struct TreeBuilder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text_length: usize,
    /// The byte offset of each character, since `parser` counts characters. Empty if the text is ASCII.
    character_offsets: Vec<usize>,
    locate: &'a SpanLocator<'a>,
    duplicate_keys: DuplicateKeys,
    anchors: HashMap<usize, Anchor>,
    /// The size of the nodes so far with their aliases expanded.
    expanded_size: usize,
    /// The syntax error that stopped `parser`, if it is one that PyYAML tolerates.
    indentation_error: Option<IndentationError>,
}

impl<'a> TreeBuilder<'a> {
    fn new(text: &'a str, duplicate_keys: DuplicateKeys, locate: &'a SpanLocator<'a>) -> Self {
        let character_offsets =
            if text.is_ascii() { Vec::new() } else { text.char_indices().map(|(offset, _)| offset).collect() };
        Self {
            parser: Parser::new_from_str(text),
            text_length: text.len(),
            character_offsets,
            locate,
            duplicate_keys,
            anchors: HashMap::new(),
            expanded_size: 0,
            indentation_error: None,
        }
    }

    fn read_document(&mut self) -> Result<Node> {
        let mut document = None;
        loop {
            let (event, span) = self.read_event()?;
            match event {
                Event::StreamEnd => return Ok(document.unwrap_or(Node { span, value: Value::Null })),
                Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing => {}
                _ => {
                    let (node, _) = self.read_node(event, span, 0)?;
                    if document.is_none() {
                        document = Some(node);
                    } else if !node.is_null() {
                        return Err(node.error("a second YAML document is not allowed").into());
                    }
                }
            }
        }
    }

    fn to_byte_offset(&self, character_index: usize) -> usize {
        if self.character_offsets.is_empty() {
            return character_index.min(self.text_length);
        }
        self.character_offsets.get(character_index).copied().unwrap_or(self.text_length)
    }

    fn to_span(&self, parser_span: ParserSpan) -> Span {
        (self.locate)(self.to_byte_offset(parser_span.start.index())..self.to_byte_offset(parser_span.end.index()))
    }

    fn read_event(&mut self) -> Result<(Event<'a>, Span)> {
        match self.parser.next_event() {
            Some(Ok((event, parser_span))) => Ok((event, self.to_span(parser_span))),
            Some(Err(error)) => Err(self.handle_syntax_error(&error)),
            None => Ok((Event::StreamEnd, (self.locate)(0..0))),
        }
    }

    /// Converts `error` to a diagnostic, and sets `indentation_error`. The parser identifies errors only by message.
    fn handle_syntax_error(&mut self, error: &ScanError) -> anyhow::Error {
        let span = self.to_span(ParserSpan::empty(*error.marker()));
        let offset = self.to_byte_offset(error.marker().index());
        self.indentation_error = match error.info() {
            "invalid indentation in quoted scalar" => Some(IndentationError::QuotedScalar { offset }),
            "invalid indentation" | "invalid indentation in flow construct" => {
                Some(IndentationError::FlowCollection { offset })
            }
            "recursion limit exceeded" => return create_depth_error(&span),
            _ => None,
        };
        let whole_file = span.file.get_span(0..usize::MAX);
        let hint = find_no_break_space_hint(&whole_file).or_else(|| find_syntax_hint(error.info()));
        span.error(format!("invalid YAML: {}", error.info())).with_hint(hint).into()
    }

    /// Adds `size` to the expanded size. Fails at `span` if that size or `depth` exceeds its limit.
    fn check_limits(&mut self, size: usize, depth: usize, span: &Span) -> Result<()> {
        self.expanded_size += size;
        if self.expanded_size > MAX_BYTES {
            return Err(span
                .create_limit_error("with its aliases expanded, this file is larger than the limit of 4 MiB")
                .into());
        }
        if depth > MAX_DEPTH {
            return Err(create_depth_error(span));
        }
        Ok(())
    }

    /// Reads the node that starts with `event`. Returns it with the height of its subtree.
    fn read_node(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<(Node, usize)> {
        let size_before = self.expanded_size;
        self.check_limits(1, depth, &span)?;
        let mut height = 0;
        let (value, anchor_id) = match event {
            Event::Alias(anchor_id) => return self.expand_alias(anchor_id, &span, depth),
            Event::Scalar(text, style, anchor_id, tag) => {
                self.check_limits(text.len(), depth, &span)?;
                let quoted = style != ScalarStyle::Plain || tag.is_some_and(|tag| tag.suffix == "str");
                let is_null = !quoted && matches!(&*text, "" | "~" | "null" | "Null" | "NULL");
                let value = if is_null { Value::Null } else { Value::Scalar { text: text.into_owned(), quoted } };
                (value, anchor_id)
            }
            Event::SequenceStart(anchor_id, _) => {
                let (children, list_height) = self.read_children(depth)?;
                height = list_height;
                (Value::List(children), anchor_id)
            }
            Event::MappingStart(anchor_id, _) => {
                let (children, map_height) = self.read_children(depth)?;
                height = map_height;
                (Value::Map(self.build_map(children)?), anchor_id)
            }
            _ => return Err(span.error("invalid YAML: a value is missing").into()),
        };
        let node = Node { span, value };
        // The parser numbers anchors from 1.
        if anchor_id != 0 {
            let size = self.expanded_size - size_before;
            self.anchors.insert(anchor_id, Anchor { node: node.clone(), size, height });
        }
        Ok((node, height))
    }

    /// Copies the node of `anchor_id`, after checking the limits. Returns it with the height of its subtree.
    fn expand_alias(&mut self, anchor_id: usize, span: &Span, depth: usize) -> Result<(Node, usize)> {
        let Some(&Anchor { size, height, .. }) = self.anchors.get(&anchor_id) else {
            return Err(span.error("an alias cannot refer to itself").into());
        };
        self.check_limits(size, depth + height, span)?;
        Ok((self.anchors[&anchor_id].node.clone(), height))
    }

    /// Reads the nodes up to the end of the current collection. Returns them with the height of that collection.
    fn read_children(&mut self, depth: usize) -> Result<(Vec<Node>, usize)> {
        let mut children = Vec::new();
        let mut height = 1;
        loop {
            let (event, span) = self.read_event()?;
            if matches!(event, Event::SequenceEnd | Event::MappingEnd) {
                return Ok((children, height));
            }
            let (child, child_height) = self.read_node(event, span, depth + 1)?;
            height = height.max(child_height + 1);
            children.push(child);
        }
    }

    /// Builds a map from `children`, in which keys and values alternate, and resolves merge keys.
    fn build_map(&self, children: Vec<Node>) -> Result<Map> {
        let mut map = Map::new();
        let mut merge_values = Vec::new();
        for (key, value) in children.into_iter().tuples() {
            let name = match key.value {
                Value::Scalar { text, quoted: false } if text == "<<" => {
                    merge_values.push(value);
                    continue;
                }
                Value::Scalar { text, .. } => text,
                Value::Null => "null".to_owned(),
                _ => {
                    let hint = "if this is a template, recipe.yaml writes it as `${{ name }}`".to_owned();
                    return Err(key.error("a key must be a string").with_hint(hint).into());
                }
            };
            if self.duplicate_keys == DuplicateKeys::Reject
                && let Some((first_span, _)) = map.get(&name)
            {
                let hint = format!("merge it with the one in line {}", first_span.get_line_number());
                return Err(key.span.error(format!("the key `{name}` is given twice")).with_hint(hint).into());
            }
            map.insert(name, (key.span, value));
        }
        for merged_map in merge_values.iter().flat_map(Node::iter_items) {
            for (name, entry) in merged_map.expect_map()? {
                map.entry(name.clone()).or_insert_with(|| entry.clone());
            }
        }
        Ok(map)
    }
}

/// Returns a hint about the most common cause of `parser_message`.
fn find_syntax_hint(parser_message: &str) -> Option<String> {
    const HINTS: [(&str, &str); 5] = [
        ("tabs", "indent with spaces"),
        ("mapping values are not allowed", "quote a value that contains `: `, and indent the keys of one map equally"),
        ("while parsing a block", "indent this line like the others of its map or list"),
        ("indentation", "indent this line like the others of its map or list"),
        ("quoted scalar", "close the quotes"),
    ];
    HINTS.iter().find(|(fragment, _)| parser_message.contains(fragment)).map(|(_, hint)| (*hint).to_owned())
}

fn create_depth_error(span: &Span) -> anyhow::Error {
    span.create_limit_error(format!("this is nested deeper than the limit of {MAX_DEPTH} levels")).into()
}
