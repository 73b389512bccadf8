//! Finds the line at which each hunk applies, by the rules of GNU patch or of `git apply`.
//!
//! Positions are zero-based indexes into the unpatched file. They are signed, since an offset can move an expected
//! position before the start of the file.

use super::line_index::LineIndex;
use super::model::{Hunk, Line, LineKind};

/// How many context lines GNU patch ignores at most at each end of a hunk.
const MAX_FUZZ: isize = 2;

/// The lines that a hunk expects in the file.
struct Pattern<'a> {
    lines: Vec<Line<'a>>,
    leading_context: isize,
    trailing_context: isize,
    declared_start: isize,
    has_removed_lines: bool,
}

impl<'a> Pattern<'a> {
    fn new(hunk: &Hunk<'a>) -> Self {
        let is_context = |(kind, _): &&(LineKind, Line)| *kind == LineKind::Context;
        Self {
            lines: hunk.lines.iter().filter(|(kind, _)| *kind != LineKind::Added).map(|(_, line)| *line).collect(),
            leading_context: hunk.lines.iter().take_while(is_context).count() as isize,
            trailing_context: hunk.lines.iter().rev().take_while(is_context).count() as isize,
            declared_start: hunk.old.get_index(),
            has_removed_lines: hunk.lines.iter().any(|(kind, _)| *kind == LineKind::Removed),
        }
    }

    fn get_length(&self) -> isize {
        self.lines.len() as isize
    }

    fn get_context_length(&self) -> isize {
        self.leading_context.max(self.trailing_context)
    }
}

pub enum LocateError {
    NoMatch,
    /// The best match lies before the changes of the preceding hunk.
    OutOfOrder,
    AlreadyApplied,
}

#[derive(Clone, Copy)]
struct Match {
    start: isize,
    fuzz: isize,
}

/// Locates the hunks of one file in order, as GNU patch does.
pub struct GnuLocator<'a> {
    file: &'a LineIndex<'a>,
    /// How far the preceding hunk was from its declared position.
    offset: isize,
    /// The index after the last change of the preceding hunk.
    changed_end: isize,
    is_first_hunk: bool,
}

impl<'a> GnuLocator<'a> {
    pub fn new(file: &'a LineIndex<'a>) -> Self {
        Self { file, offset: 0, changed_end: 0, is_first_hunk: true }
    }

    pub fn locate_hunk(&mut self, hunk: &Hunk) -> Result<isize, LocateError> {
        let pattern = Pattern::new(hunk);
        let expected = pattern.declared_start + self.offset;
        let best_match = self.find_with_least_fuzz(&pattern, expected, MAX_FUZZ);
        let fuzz = best_match.map_or(MAX_FUZZ + 1, |best_match| best_match.fuzz);
        if fuzz > 0 {
            // GNU patch checks only the first hunk for reversal, and applies a later one twice if fuzz allows it.
            let reversed = Pattern::new(&hunk.to_reversed());
            let expected = if self.is_first_hunk { reversed.declared_start } else { expected };
            let is_reversed = if self.is_first_hunk && best_match.is_some() {
                self.find_with_least_fuzz(&reversed, expected, fuzz - 1).is_some()
            } else {
                self.find_applied(&reversed, expected).is_some_and(|applied| applied.fuzz < fuzz)
            };
            if is_reversed {
                return Err(LocateError::AlreadyApplied);
            }
        }
        self.advance(&pattern, best_match.ok_or(LocateError::NoMatch)?.start)
    }

    /// Locates a reversed hunk. A match must show that the hunk was applied, since the patch is then skipped.
    pub fn locate_reversed_hunk(&mut self, reversed: &Hunk) -> Result<isize, LocateError> {
        let pattern = Pattern::new(reversed);
        let expected = pattern.declared_start + self.offset;
        // With fuzz, a match at another position may be a similar block that is unrelated to the hunk.
        let applied =
            self.find_applied(&pattern, expected).filter(|applied| applied.fuzz == 0 || applied.start == expected);
        let applied = applied.ok_or(LocateError::NoMatch)?;
        let unapplied = self.find_with_least_fuzz(&Pattern::new(&reversed.to_reversed()), expected, applied.fuzz);
        let get_cost = |candidate: Match| (candidate.fuzz, candidate.start.abs_diff(expected));
        if unapplied.is_some_and(|unapplied| get_cost(unapplied) < get_cost(applied)) {
            return Err(LocateError::NoMatch);
        }
        self.advance(&pattern, applied.start)
    }

    fn advance(&mut self, pattern: &Pattern, start: isize) -> Result<isize, LocateError> {
        if start + pattern.leading_context < self.changed_end {
            return Err(LocateError::OutOfOrder);
        }
        self.offset = start - pattern.declared_start;
        self.changed_end = start + pattern.get_length() - pattern.trailing_context;
        self.is_first_hunk = false;
        Ok(start)
    }

    /// Finds the result of a hunk. Fuzz never discards all context, and needs lines that the hunk added. Without
    /// context only the expected position counts, and a deletion leaves no evidence unless it empties the file.
    fn find_applied(&self, reversed: &Pattern, expected: isize) -> Option<Match> {
        if reversed.get_context_length() == 0 {
            let has_evidence = !reversed.lines.is_empty() || self.file.lines.is_empty();
            let is_applied = has_evidence && self.file.matches_at(&reversed.lines, expected);
            return is_applied.then_some(Match { start: expected, fuzz: 0 });
        }
        let max_fuzz = if reversed.has_removed_lines { MAX_FUZZ.min(reversed.get_context_length() - 1) } else { 0 };
        self.find_with_least_fuzz(reversed, expected, max_fuzz)
    }

    fn find_with_least_fuzz(&self, pattern: &Pattern, expected: isize, max_fuzz: isize) -> Option<Match> {
        let mut levels = 0..=max_fuzz.min(pattern.get_context_length());
        levels.find_map(|fuzz| Some(Match { start: self.find_with_fuzz(pattern, expected, fuzz)?, fuzz }))
    }

    /// `diff` writes less context at one end of a hunk only at that end of the file. Such a hunk is anchored there
    /// until `fuzz` covers the difference.
    fn find_with_fuzz(&self, pattern: &Pattern, expected: isize, fuzz: isize) -> Option<isize> {
        if pattern.lines.is_empty() {
            return Some(expected);
        }
        let leading_fuzz = fuzz + pattern.leading_context - pattern.get_context_length();
        let trailing_fuzz = fuzz + pattern.trailing_context - pattern.get_context_length();
        let skipped = leading_fuzz.max(0);
        let required = &pattern.lines[skipped as usize..(pattern.get_length() - trailing_fuzz.max(0)) as usize];
        let matches_at = |start: &isize| *start >= 0 && self.file.matches_at(required, start + skipped);
        if leading_fuzz < 0 && pattern.declared_start <= 0 {
            let is_match = self.changed_end <= pattern.leading_context && matches_at(&0);
            return is_match.then_some(0);
        }
        let line_count = self.file.get_line_count();
        if trailing_fuzz < 0 {
            let start = line_count - pattern.get_length();
            let is_match = start >= self.changed_end && matches_at(&start);
            return is_match.then_some(start);
        }
        let find_matches = |first: isize, last: isize| {
            self.file.find_matches(required, first.max(0) + skipped..=last + skipped).map(|start| start - skipped)
        };
        if expected < self.changed_end {
            // In this case GNU patch searches forward, from as far before `expected` as `changed_end` is after it.
            if expected + skipped + required.len() as isize > line_count {
                return None;
            }
            let first = 2 * expected - self.changed_end;
            return [first, self.changed_end]
                .into_iter()
                .find(matches_at)
                .or_else(|| find_matches(first, line_count).next());
        }
        if matches_at(&expected) {
            return Some(expected);
        }
        let after = find_matches(expected, line_count).next();
        let before = find_matches(self.changed_end, expected).next_back();
        after.into_iter().chain(before).min_by_key(|start| start.abs_diff(expected))
    }
}

/// A range of the unpatched file that a hunk replaced, context included.
struct Replacement {
    start: isize,
    end: isize,
    /// The number of lines that the file has gained up to `end`.
    growth: isize,
}

/// Locates the hunks of one file as `git apply` does: without fuzz, nearest to the declared position in the patched
/// file, and never on lines of another hunk.
pub struct GitLocator<'a> {
    file: &'a LineIndex<'a>,
    replacements: Vec<Replacement>,
}

impl<'a> GitLocator<'a> {
    pub fn new(file: &'a LineIndex<'a>) -> Self {
        Self { file, replacements: Vec::new() }
    }

    pub fn locate_hunk(&mut self, hunk: &Hunk) -> Result<isize, LocateError> {
        let pattern = Pattern::new(hunk);
        let last_start = self.file.get_line_count() - pattern.get_length();
        let is_anchored_at_start = hunk.old.start <= 1;
        let is_anchored_at_end = pattern.trailing_context == 0;
        let start = match (is_anchored_at_start, is_anchored_at_end) {
            (true, true) => (last_start == 0).then_some(0),
            (true, false) => Some(0),
            (false, true) => Some(last_start),
            (false, false) => self.find_nearest(&pattern, hunk.new.start.saturating_sub(1) as isize),
        };
        let start = start.filter(|start| self.file.matches_at(&pattern.lines, *start)).ok_or(LocateError::NoMatch)?;
        let (previous_end, growth) = self.replacements.last().map_or((0, 0), |last| (last.end, last.growth));
        if start < previous_end {
            return Err(LocateError::OutOfOrder);
        }
        let growth = growth + hunk.new.count as isize - pattern.get_length();
        self.replacements.push(Replacement { start, end: start + pattern.get_length(), growth });
        Ok(start)
    }

    fn find_nearest(&self, pattern: &Pattern, patched_start: isize) -> Option<isize> {
        let get_growth = |count: usize| self.replacements[..count].last().map_or(0, |last| last.growth);
        let count_before = |start: isize| self.replacements.partition_point(|other| other.end <= start);
        let count = self.replacements.partition_point(|other| other.end + other.growth <= patched_start);
        let limit = self.replacements.get(count).map_or(isize::MAX, |next| next.end - 1);
        let expected = (patched_start - get_growth(count)).min(limit);

        // git treats an unterminated last line as a prefix of a line. The caller rejects such a match.
        let (last, preceding) = pattern.lines.split_last()?;
        let required = if last.has_newline { &pattern.lines } else { preceding };
        let is_candidate = |start: &isize| {
            let end = start + pattern.get_length();
            let is_unpatched = self.replacements.get(count_before(*start)).is_none_or(|next| next.start >= end);
            let actual = self.file.lines.get(end as usize - 1);
            let excess = actual.and_then(|line| line.content.strip_prefix(last.content));
            is_unpatched && excess.is_some_and(|excess| excess.trim_ascii().is_empty())
        };
        if self.file.matches_at(required, expected) && is_candidate(&expected) {
            return Some(expected);
        }
        let after = self.file.find_matches(required, expected..=isize::MAX).find(is_candidate);
        let before = self.file.find_matches(required, 0..=expected).rfind(is_candidate);
        after
            .into_iter()
            .chain(before)
            .min_by_key(|start| (start + get_growth(count_before(*start))).abs_diff(patched_start))
    }
}
