//! Describes how two files differ that are not archives.

use std::collections::BTreeSet;

use flickzeug::DiffOptions;
use itertools::Itertools;

use super::Difference;
use super::cause::{Cause, count_differing_bytes, infer_from_bytes, infer_from_lines};

const MAX_DETAIL_LINES: usize = 12;
/// A longer line is shortened to the part around the first change.
const MAX_LINE_LENGTH: usize = 200;
/// Texts of this combined size or more get no unified diff.
const UNIFIED_DIFF_SIZE_LIMIT: usize = 1 << 20;
/// The minimum length of a printable string in binary data.
const MIN_STRING_LENGTH: usize = 6;

pub(super) fn describe_difference(path: &str, first: &[u8], second: &[u8]) -> Difference {
    let is_text = [first, second].iter().all(|bytes| !bytes.contains(&0) && str::from_utf8(bytes).is_ok());
    let first_lines = split_lines(first, is_text);
    let second_lines = split_lines(second, is_text);
    let removed = subtract_lines(&first_lines, &second_lines);
    let added = subtract_lines(&second_lines, &first_lines);

    let details = if is_text && first.len() + second.len() < UNIFIED_DIFF_SIZE_LIMIT {
        let patch = DiffOptions::new().set_context_len(1).create_patch_bytes(first, second).to_bytes();
        String::from_utf8_lossy(&patch).lines().skip(2).map(str::to_owned).collect()
    } else {
        let removed_details = removed.iter().take(MAX_DETAIL_LINES / 2).map(|line| format!("-{line}"));
        let added_details = added.iter().take(MAX_DETAIL_LINES / 2).map(|line| format!("+{line}"));
        removed_details.chain(added_details).collect()
    };
    let change_column = match (removed.first(), added.first()) {
        (Some(removed), Some(added)) => measure_common_prefix(removed.as_bytes(), added.as_bytes()),
        _ => 0,
    };

    let offset = measure_common_prefix(first, second);
    let is_reordered = removed.is_empty()
        && added.is_empty()
        && first_lines != second_lines
        && first_lines.len() == second_lines.len();
    let likely_cause = if is_reordered {
        Some(Cause::Ordering)
    } else if !is_text {
        infer_from_lines(&removed, &added).or_else(|| infer_from_bytes(first, second, offset))
    } else if removed.len().abs_diff(added.len()) <= 2 {
        infer_from_lines(&removed, &added)
    } else {
        // Among many changes, any pattern matches by chance.
        None
    };
    let summary =
        if is_text { "the text differs".to_owned() } else { summarize_binary_difference(first, second, offset) };
    Difference { path: path.to_owned(), summary, details: truncate_details(details, change_column), likely_cause }
}

/// The lines of `bytes` if `is_text`, and otherwise their printable strings.
fn split_lines(bytes: &[u8], is_text: bool) -> Vec<&str> {
    let chunks = bytes.split(|byte| if is_text { *byte == b'\n' } else { !(b' '..=b'~').contains(byte) });
    chunks
        .filter(|chunk| is_text || chunk.len() >= MIN_STRING_LENGTH)
        .filter_map(|chunk| str::from_utf8(chunk).ok())
        .collect()
}

/// The items of `lines` that do not occur in `excluded`.
fn subtract_lines<'a>(lines: &[&'a str], excluded: &[&str]) -> Vec<&'a str> {
    let excluded: BTreeSet<&str> = excluded.iter().copied().collect();
    lines.iter().copied().filter(|line| !excluded.contains(line)).collect_vec()
}

fn measure_common_prefix(first: &[u8], second: &[u8]) -> usize {
    first.iter().zip(second).take_while(|(left, right)| left == right).count()
}

/// Limits the number of `details`, and shortens each long line to its marker and the part around `change_column`.
fn truncate_details(mut details: Vec<String>, change_column: usize) -> Vec<String> {
    let omitted_count = details.len().saturating_sub(MAX_DETAIL_LINES);
    details.truncate(MAX_DETAIL_LINES);
    let excerpt_start = change_column.saturating_sub(60);
    for line in &mut details {
        if line.len() > MAX_LINE_LENGTH {
            let marker = &line[..line.ceil_char_boundary(1)];
            let excerpt =
                &line[line.floor_char_boundary(excerpt_start + 1)..line.floor_char_boundary(excerpt_start + 180)];
            *line = format!("{marker}…{excerpt}…");
        }
    }
    if omitted_count > 0 {
        details.push(format!("({omitted_count} more lines)"));
    }
    details
}

/// `offset` is the index of the first byte that differs.
fn summarize_binary_difference(first: &[u8], second: &[u8], offset: usize) -> String {
    if first.len() != second.len() {
        return format!("{} and {} bytes, which differ from offset {offset}", first.len(), second.len());
    }
    format!("{} of {} bytes differ, the first at offset {offset}", count_differing_bytes(first, second), first.len())
}
