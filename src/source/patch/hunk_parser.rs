//! Parses one hunk in unified, context or normal format. A body that contradicts its line counts is an error.

use anyhow::{Context, Result, bail, ensure};

use super::model::{Dialect, Hunk, Line, LineKind, LineRange};

/// How many blank context lines GNU patch assumes that an editor removed from the end of a patch file.
const MAX_ASSUMED_LINE_COUNT: u32 = 3;

/// A position in a patch file.
#[derive(Clone)]
pub struct Cursor<'a> {
    remainder: &'a [u8],
    /// The number of the next line, from 1.
    pub line_number: usize,
    pub strips_carriage_returns: bool,
}

impl<'a> Cursor<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { remainder: bytes, line_number: 1, strips_carriage_returns: false }
    }

    pub fn read_line(&mut self) -> Option<Line<'a>> {
        let length = memchr::memchr(b'\n', self.remainder).map_or(self.remainder.len(), |index| index + 1);
        if length == 0 {
            return None;
        }
        let line = Line::from_bytes(self.remainder.split_off(..length)?);
        self.line_number += 1;
        Some(if self.strips_carriage_returns { line.strip_carriage_return() } else { line })
    }

    /// The next line without its line ending. Empty at the end of the file.
    pub fn peek_header(&self) -> &'a [u8] {
        self.clone().read_header()
    }

    pub fn read_header(&mut self) -> &'a [u8] {
        self.read_line().map_or(b"", |line| line.strip_carriage_return().content)
    }

    pub fn is_at_end(&self) -> bool {
        self.remainder.is_empty()
    }

    /// Consumes a following `\ No newline at end of file`, whose wording depends on the locale.
    fn finish_line(&mut self, content: &'a [u8]) -> Line<'a> {
        let has_newline = !self.remainder.starts_with(b"\\");
        if !has_newline {
            self.read_line();
        }
        Line { content, has_newline }
    }

    fn get_bytes_since(&self, start: &Self) -> &'a [u8] {
        &start.remainder[..start.remainder.len() - self.remainder.len()]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HunkFormat {
    Unified,
    Context,
    Normal,
}

/// The format of the hunk that starts at `cursor`, if one does.
pub fn detect_hunk(start: &Cursor) -> Option<HunkFormat> {
    let mut cursor = start.clone();
    let first = cursor.read_header();
    if is_next_hunk(start, HunkFormat::Unified) {
        Some(HunkFormat::Unified)
    } else if first.starts_with(b"********") {
        matches!(cursor.read_header(), [b'*', b'*', b'*', b' ', b'0'..=b'9', ..]).then_some(HunkFormat::Context)
    } else {
        parse_command(first)?;
        matches!(cursor.read_header(), [b'<' | b'>'] | [b'<' | b'>', b' ' | b'\t', ..]).then_some(HunkFormat::Normal)
    }
}

/// Whether the line at `cursor` starts another hunk after one of `format`, even one that is truncated.
pub fn is_next_hunk(cursor: &Cursor, format: HunkFormat) -> bool {
    let header = cursor.peek_header();
    match format {
        HunkFormat::Unified => matches!(header, [b'@', b'@', b' ', b'-', _, ..]),
        HunkFormat::Context => header.starts_with(b"********"),
        HunkFormat::Normal => header.first().is_some_and(u8::is_ascii_digit),
    }
}

pub fn parse_hunk<'a>(cursor: &mut Cursor<'a>, format: HunkFormat, dialect: Dialect) -> Result<Hunk<'a>> {
    let start = cursor.clone();
    let hunk = match format {
        HunkFormat::Unified => parse_unified_hunk(cursor, dialect)?,
        HunkFormat::Context => parse_context_hunk(cursor)?,
        HunkFormat::Normal => parse_normal_hunk(cursor)?,
    };
    ensure!(hunk.lines.iter().any(|(kind, _)| *kind != LineKind::Context), "it neither adds nor removes a line");
    for other_side in [LineKind::Added, LineKind::Removed] {
        let mut before_last = hunk.lines.iter().rev().filter(|(kind, _)| *kind != other_side).skip(1);
        ensure!(before_last.all(|(_, line)| line.has_newline), "a line follows `\\ No newline at end of file`");
    }
    Ok(Hunk { source: cursor.get_bytes_since(&start), ..hunk })
}

/// Parses `FIRST` or `FIRST,SECOND`.
fn parse_number_pair(text: &str) -> Option<(u32, Option<u32>)> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b',') {
        return None;
    }
    match text.split_once(',') {
        Some((first, second)) => Some((first.parse().ok()?, Some(second.parse().ok()?))),
        None => Some((text.parse().ok()?, None)),
    }
}

/// Parses `FIRST` or `FIRST,LAST`.
fn parse_inclusive_range(text: &str) -> Option<LineRange> {
    let (start, last) = parse_number_pair(text)?;
    let count = if start == 0 { 0 } else { last.unwrap_or(start).checked_add(1)?.checked_sub(start)? };
    Some(LineRange { start, count })
}

pub fn parse_unified_header(header: &[u8]) -> Option<(LineRange, LineRange)> {
    let header = String::from_utf8_lossy(header.strip_prefix(b"@@ -")?);
    let (ranges, _) = header.split_once('@')?;
    let (old, new) = ranges.split_once('+')?;
    let parse_range = |text: &str| {
        let (start, count) = parse_number_pair(text.trim_end())?;
        Some(LineRange { start, count: count.unwrap_or(1) })
    };
    Some((parse_range(old)?, parse_range(new)?))
}

fn parse_unified_hunk<'a>(cursor: &mut Cursor<'a>, dialect: Dialect) -> Result<Hunk<'a>> {
    let (old, new) = parse_unified_header(cursor.read_header()).context("its `@@` line is malformed")?;
    let mut hunk = Hunk { old, new, lines: Vec::new(), source: b"" };
    let mut old_count = old.count;
    let mut new_count = new.count;
    let is_gnu = dialect == Dialect::Gnu;
    while old_count > 0 || new_count > 0 {
        let line_number = cursor.line_number;
        let line = cursor.read_line();
        let Some(Line { content, has_newline: true }) = line else {
            // GNU patch treats an unterminated last line as missing. Fuzz may cover the assumed lines.
            let is_context = line.is_some_and(|line| line.content.starts_with(b" "));
            ensure!(
                line.is_none() || is_context,
                "the patch does not end with a newline: it is truncated, or an editor removed the newline"
            );
            ensure!(
                is_gnu && old_count == new_count && old_count <= MAX_ASSUMED_LINE_COUNT,
                "the patch is truncated: {old_count} old and {new_count} new lines are missing or unterminated"
            );
            hunk.lines.extend((0..old_count).map(|_| (LineKind::Context, Line::BLANK)));
            break;
        };
        let (kind, content) = match content {
            [b' ', content @ ..] => (LineKind::Context, content),
            [b'-', content @ ..] => (LineKind::Removed, content),
            [b'+', content @ ..] => (LineKind::Added, content),
            // An editor removed the leading space.
            [] => (LineKind::Context, content),
            [b'\t', ..] if is_gnu => (LineKind::Context, content),
            [b'#', ..] if is_gnu => continue,
            _ => {
                bail!("it ends at line {line_number}, {old_count} old and {new_count} new lines short of its `@@` line")
            }
        };
        let describe_excess = || format!("line {line_number} exceeds the line counts of its `@@` line");
        old_count = old_count.checked_sub(u32::from(kind != LineKind::Added)).with_context(describe_excess)?;
        new_count = new_count.checked_sub(u32::from(kind != LineKind::Removed)).with_context(describe_excess)?;
        hunk.lines.push((kind, cursor.finish_line(content)));
    }
    Ok(hunk)
}

/// Reads `count` lines that each start with one of `markers` and a separator. On failure `cursor` does not move.
fn read_marked_lines<'a>(cursor: &mut Cursor<'a>, count: u32, markers: &[u8]) -> Option<Vec<(u8, Line<'a>)>> {
    let mut lookahead = cursor.clone();
    let mut lines = Vec::new();
    for _ in 0..count {
        let (marker, content) = match lookahead.read_line().filter(|line| line.has_newline)?.content {
            [] => (b' ', &b""[..]),
            [marker] => (*marker, &b""[..]),
            [marker, b' ' | b'\t', content @ ..] => (*marker, content),
            _ => return None,
        };
        if !markers.contains(&marker) {
            return None;
        }
        lines.push((marker, lookahead.finish_line(content)));
    }
    *cursor = lookahead;
    Some(lines)
}

fn parse_context_range(cursor: &mut Cursor, prefix: &str) -> Result<LineRange> {
    let line_number = cursor.line_number;
    let line = cursor.read_line().filter(|line| line.has_newline);
    let header = String::from_utf8_lossy(line.map_or(b"", |line| line.content));
    let words = header.strip_prefix(prefix).and_then(|text| text.split_once(' '));
    let range = words.and_then(|(range, _)| parse_inclusive_range(range));
    range.with_context(|| {
        format!("it is truncated or miscounted: expected `{prefix}` and a range at line {line_number}")
    })
}

fn parse_context_hunk<'a>(cursor: &mut Cursor<'a>) -> Result<Hunk<'a>> {
    cursor.read_line();
    let mut old = parse_context_range(cursor, "*** ")?;
    let old_lines = read_marked_lines(cursor, old.count, b" -!").unwrap_or_default();
    let mut new = parse_context_range(cursor, "--- ")?;
    let new_lines = read_marked_lines(cursor, new.count, b" +!").unwrap_or_default();
    let has_replacement = |lines: &[(u8, Line)]| lines.iter().any(|(marker, _)| *marker == b'!');
    let mismatch = "it is truncated or miscounted: its lines do not match its ranges";
    ensure!(has_replacement(&old_lines) == has_replacement(&new_lines), mismatch);

    // A side without changes is omitted, and consists of the context of the other side.
    let has_both_sides = !old_lines.is_empty() && !new_lines.is_empty();
    let mut old_lines = old_lines.into_iter().peekable();
    let mut new_lines = new_lines.into_iter().peekable();
    let mut lines = Vec::new();
    loop {
        while let Some((_, line)) = old_lines.next_if(|(marker, _)| *marker != b' ') {
            lines.push((LineKind::Removed, line));
        }
        while let Some((_, line)) = new_lines.next_if(|(marker, _)| *marker != b' ') {
            lines.push((LineKind::Added, line));
        }
        let old_context = old_lines.next();
        let new_context = new_lines.next();
        ensure!(!has_both_sides || old_context == new_context, "its two sides have different context lines");
        let Some((_, line)) = old_context.or(new_context) else { break };
        lines.push((LineKind::Context, line));
    }
    for (range, other_side) in [(&mut old, LineKind::Added), (&mut new, LineKind::Removed)] {
        let count = lines.iter().filter(|(kind, _)| *kind != other_side).count();
        // A single number is a range of one line or of none.
        if count == 0 && range.count == 1 {
            range.count = 0;
        }
        ensure!(count == range.count as usize, mismatch);
    }
    ensure!(new.count > 0 || new.start == 0, "GNU patch cannot apply a deletion in context format without context");
    Ok(Hunk { old, new, lines, source: b"" })
}

/// Parses a line such as `3,4c3`.
pub fn parse_command(header: &[u8]) -> Option<(LineRange, LineRange)> {
    let header = str::from_utf8(header).ok()?.trim_end();
    let (old, new) = header.split_once(['a', 'c', 'd'])?;
    let mut old = parse_inclusive_range(old)?;
    let mut new = parse_inclusive_range(new)?;
    if header.contains('a') {
        old.count = 0;
    } else if header.contains('d') {
        new.count = 0;
    }
    Some((old, new))
}

fn parse_normal_hunk<'a>(cursor: &mut Cursor<'a>) -> Result<Hunk<'a>> {
    let (old, new) = parse_command(cursor.read_header()).context("its command line is malformed")?;
    let mismatch = "it is truncated or miscounted: its lines do not match its ranges";
    let removed = read_marked_lines(cursor, old.count, b"<").context(mismatch)?;
    if old.count > 0 && new.count > 0 {
        ensure!(cursor.read_header() == b"---", mismatch);
    }
    let added = read_marked_lines(cursor, new.count, b">").context(mismatch)?;
    let removed = removed.into_iter().map(|(_, line)| (LineKind::Removed, line));
    let added = added.into_iter().map(|(_, line)| (LineKind::Added, line));
    Ok(Hunk { old, new, lines: removed.chain(added).collect(), source: b"" })
}
