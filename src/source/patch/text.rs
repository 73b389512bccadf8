//! Applies the text hunks of one file to its contents.

use anyhow::{Result, anyhow, ensure};

use super::line_index::LineIndex;
use super::locate::{GitLocator, GnuLocator, LocateError};
use super::model::{Dialect, Hunk, HunkAlreadyApplied, Line, LineKind};

const MAX_DISPLAYED_LINE_COUNT: usize = 20;

pub fn apply_hunks(hunks: &[Hunk], contents: &[u8], dialect: Dialect) -> Result<Vec<u8>> {
    let file = LineIndex::new(contents);
    match dialect {
        Dialect::Gnu => {
            let mut locator = GnuLocator::new(&file);
            splice_hunks(hunks, &file, |hunk| locator.locate_hunk(hunk))
        }
        Dialect::Git => {
            let mut locator = GitLocator::new(&file);
            splice_hunks(hunks, &file, |hunk| locator.locate_hunk(hunk))
        }
    }
}

/// Applies hunks that are reversed already. Fails unless `contents` shows that the original hunks were applied.
pub fn apply_reversed_hunks(hunks: &[Hunk], contents: &[u8]) -> Result<Vec<u8>> {
    let file = LineIndex::new(contents);
    let mut locator = GnuLocator::new(&file);
    splice_hunks(hunks, &file, |hunk| locator.locate_reversed_hunk(hunk))
}

/// Context lines come from the file, since fuzz lets them differ from those of the hunk.
fn splice_hunks(
    hunks: &[Hunk],
    file: &LineIndex,
    mut locate_hunk: impl FnMut(&Hunk) -> Result<isize, LocateError>,
) -> Result<Vec<u8>> {
    let line_count = file.lines.len();
    let mut output: Vec<Line> = Vec::with_capacity(line_count);
    let mut copied_end = 0;
    for (hunk, hunk_number) in hunks.iter().zip(1..) {
        let start = locate_hunk(hunk).map_err(|error| describe_error(&error, hunk, hunk_number, file))?;
        let end = start as usize + hunk.old.count as usize;
        let mut index = start as usize;
        for (kind, line) in &hunk.lines {
            if *kind != LineKind::Context {
                output.extend(&file.lines[copied_end.min(line_count)..index.min(line_count)]);
                copied_end = index + usize::from(*kind == LineKind::Removed);
            }
            if *kind == LineKind::Added {
                // GNU patch would join the two lines.
                ensure!(
                    index == end || output.last().is_none_or(|last| last.has_newline),
                    "hunk #{hunk_number} adds a line after one that has no newline"
                );
                output.push(*line);
            } else {
                index += 1;
            }
        }
    }
    output.extend(&file.lines[copied_end.min(line_count)..]);
    let mut bytes = Vec::new();
    for (line, line_number) in output.iter().zip(1..) {
        bytes.extend_from_slice(line.content);
        if line.has_newline || line_number < output.len() {
            bytes.push(b'\n');
        }
    }
    Ok(bytes)
}

fn describe_error(error: &LocateError, hunk: &Hunk, hunk_number: usize, file: &LineIndex) -> anyhow::Error {
    let is_crlf = |line: &Line| line.content.ends_with(b"\r");
    let is_file_crlf = file.lines.iter().any(is_crlf);
    let is_hunk_crlf = hunk.lines.iter().any(|(_, line)| is_crlf(line));
    let cause = match error {
        LocateError::AlreadyApplied => return HunkAlreadyApplied { hunk_number }.into(),
        LocateError::OutOfOrder => "it matches only before the end of the preceding hunk",
        LocateError::NoMatch if is_file_crlf && !is_hunk_crlf && !hunk.source.ends_with(b"\r\n") => {
            "the file has CRLF line endings and the hunk has LF"
        }
        LocateError::NoMatch if is_hunk_crlf && !is_file_crlf => "the file has LF line endings and the hunk has CRLF",
        LocateError::NoMatch => "could not find context in target file",
    };
    let source = String::from_utf8_lossy(hunk.source);
    let mut lines: Vec<_> = source.lines().take(MAX_DISPLAYED_LINE_COUNT + 1).collect();
    if let Some(excess) = lines.get_mut(MAX_DISPLAYED_LINE_COUNT) {
        *excess = "...";
    }
    anyhow!("error applying hunk #{hunk_number}: {cause}\nHunk content:\n{}", lines.join("\n"))
}
