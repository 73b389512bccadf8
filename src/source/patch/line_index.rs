//! Finds sequences of lines in a file without a scan per search, so that many displaced hunks take near-linear time.

use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use super::model::Line;

/// Windows have 1, 2, 4, 8, 16 or 32 lines. Wide ones are selective even in a file with few distinct lines.
const WINDOW_SIZE_COUNT: usize = 6;

pub struct LineIndex<'a> {
    pub lines: Vec<Line<'a>>,
    line_hashes: OnceCell<Vec<u64>>,
    /// For each window size, the hash and the start of every window, sorted. Built on first use.
    windows: [OnceCell<Vec<(u64, isize)>>; WINDOW_SIZE_COUNT],
}

impl<'a> LineIndex<'a> {
    pub fn new(contents: &'a [u8]) -> Self {
        let lines = contents.split_inclusive(|byte| *byte == b'\n').map(Line::from_bytes).collect();
        Self { lines, line_hashes: OnceCell::new(), windows: Default::default() }
    }

    pub fn get_line_count(&self) -> isize {
        self.lines.len() as isize
    }

    pub fn matches_at(&self, pattern: &[Line], start: isize) -> bool {
        start >= 0 && self.lines.get(start as usize..).is_some_and(|lines| lines.starts_with(pattern))
    }

    /// The indexes in `starts` at which `pattern` occurs, in ascending order.
    pub fn find_matches<'s>(
        &'s self,
        pattern: &'s [Line],
        starts: RangeInclusive<isize>,
    ) -> Box<dyn DoubleEndedIterator<Item = isize> + 's> {
        let first = *starts.start().max(&0);
        let last = *starts.end().min(&(self.get_line_count() - pattern.len() as isize));
        if pattern.is_empty() || first > last {
            return Box::new(first..=last);
        }
        let exponent = (pattern.len().ilog2() as usize).min(WINDOW_SIZE_COUNT - 1);
        let windows = self.windows[exponent].get_or_init(|| {
            let hashes = self.line_hashes.get_or_init(|| hash_lines(&self.lines));
            let mut windows: Vec<_> = hashes.windows(1 << exponent).map(hash_window).zip(0..).collect();
            windows.sort_unstable();
            windows
        });
        // Every match contains each window of the pattern, so the rarest one gives the fewest candidates.
        let pattern_hashes = hash_lines(pattern);
        let occurrences = pattern_hashes.windows(1 << exponent).map(hash_window).zip(0..).map(|(hash, offset)| {
            let begin = windows.partition_point(|window| *window < (hash, first + offset));
            let end = windows.partition_point(|window| *window <= (hash, last + offset));
            (&windows[begin..end], offset)
        });
        let (rarest, offset) = occurrences.min_by_key(|(windows, _)| windows.len()).unwrap_or_default();
        Box::new(rarest.iter().map(move |(_, start)| start - offset).filter(|start| self.matches_at(pattern, *start)))
    }
}

fn hash_lines(lines: &[Line]) -> Vec<u64> {
    let hash_line = |line: &Line| {
        let mut hasher = DefaultHasher::new();
        line.hash(&mut hasher);
        hasher.finish()
    };
    lines.iter().map(hash_line).collect()
}

fn hash_window(line_hashes: &[u64]) -> u64 {
    line_hashes.iter().fold(0, |hash: u64, line| hash.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(5) ^ line)
}
