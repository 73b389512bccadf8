//! Infers the likely cause of a difference between two files.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use regex::{Regex, regex};
use serde::{Serialize, Serializer};

/// The maximum number of changed lines of one file that are searched for a cause.
const MAX_SEARCHED_LINES: usize = 200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Cause {
    Timestamp,
    Ordering,
    Path,
    CoreCount,
    RandomData,
    Compression,
}

/// These strings are also the values of `likely_cause` in the `--json` report.
impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Timestamp => "a time",
            Self::Ordering => "an order",
            Self::Path => "a path",
            Self::CoreCount => "the number of cores",
            Self::RandomData => "random data",
            Self::Compression => "the compression settings, or the builder",
        })
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Infers the cause from the words that occur in only one of `removed` and `added`.
pub(super) fn infer_from_lines(removed: &[&str], added: &[&str]) -> Option<Cause> {
    let removed_words = split_words(removed);
    let added_words = split_words(added);
    let changed_words = removed_words.symmetric_difference(&added_words).collect_vec();
    if changed_words.is_empty() {
        return if removed.is_empty() { None } else { Some(Cause::Ordering) };
    }
    let has_match = |pattern: &Regex| changed_words.iter().any(|word| pattern.is_match(word));
    if has_match(regex!(r"\d\d:\d\d|\b20\d\d[-/]?[01]\d[-/]?[0-3]\d|\b[12]\d{9}(\d{3}){0,3}\b")) {
        Some(Cause::Timestamp)
    } else if has_match(regex!(r"^\W?(/[\w.+-]+){2}")) {
        Some(Cause::Path)
    } else if has_match(regex!(r"^-j\d+$")) {
        Some(Cause::CoreCount)
    } else if has_match(regex!(r"^[\w+/-]{16,}\W*$")) && has_match(regex!(r"\d[a-zA-Z].*\d[a-zA-Z]")) {
        Some(Cause::RandomData)
    } else {
        None
    }
}

fn split_words<'a>(lines: &[&'a str]) -> BTreeSet<&'a str> {
    lines.iter().take(MAX_SEARCHED_LINES).flat_map(|line| line.split([' ', ',', '"', '\'', '=', '\t'])).collect()
}

/// Infers the cause from binary data. `offset` is the index of the first byte that differs.
pub(super) fn infer_from_bytes(first: &[u8], second: &[u8], offset: usize) -> Option<Cause> {
    if first.len() != second.len() {
        return None;
    }
    let differing_count = count_differing_bytes(first, second);
    if differing_count <= 4 && are_close_timestamps(&first[offset..], &second[offset..]) {
        Some(Cause::Timestamp)
    } else if first.iter().counts() == second.iter().counts() {
        Some(Cause::Ordering)
    } else if differing_count >= 8 && differing_count * 10 > first.len() * 9 {
        Some(Cause::RandomData)
    } else {
        None
    }
}

pub(super) fn count_differing_bytes(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).filter(|(left, right)| left != right).count()
}

/// Whether `first` and `second` start with plausible little-endian Unix times, at most about three years apart.
fn are_close_timestamps(first: &[u8], second: &[u8]) -> bool {
    let (Some(first), Some(second)) = (first.first_chunk(), second.first_chunk()) else { return false };
    let first = u32::from_le_bytes(*first);
    let second = u32::from_le_bytes(*second);
    (1_500_000_000..2_500_000_000).contains(&first) && first.abs_diff(second) < 100_000_000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changed_words_indicate_the_cause() {
        let cases = [
            ("built at 10:15", "built at 10:16", Some(Cause::Timestamp)),
            ("root=/tmp/one", "root=/tmp/two", Some(Cause::Path)),
            ("make -j2", "make -j16", Some(Cause::CoreCount)),
            ("id 1a2b3c4d5e6f7a8b", "id 8b7a6f5e4d3c2b1a", Some(Cause::RandomData)),
            ("left right", "right left", Some(Cause::Ordering)),
            ("red", "green", None),
        ];
        for (removed, added, expected) in cases {
            assert_eq!(infer_from_lines(&[removed], &[added]), expected, "{removed}");
        }
    }

    #[test]
    fn changed_bytes_indicate_the_cause() {
        let cases: [(&[u8], &[u8], _); 4] = [
            (&1_700_000_000_u32.to_le_bytes(), &1_700_000_001_u32.to_le_bytes(), Some(Cause::Timestamp)),
            (&[1, 2], &[2, 1], Some(Cause::Ordering)),
            (&[1; 8], &[2; 8], Some(Cause::RandomData)),
            (&[1; 8], &[2; 9], None),
        ];
        for (first, second, expected) in cases {
            assert_eq!(infer_from_bytes(first, second, 0), expected, "{first:?}");
        }
    }
}
