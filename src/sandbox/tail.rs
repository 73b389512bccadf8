//! The last lines that a command printed, for an error message.

use std::collections::VecDeque;
use std::fmt;

use regex::regex;

const MAX_LINE_COUNT: usize = 25;
const MAX_LINE_BYTES: usize = 500;

#[derive(Default)]
pub struct OutputTail {
    lines: VecDeque<String>,
}

impl OutputTail {
    /// Appends the lines of `output`, and drops the oldest beyond [`MAX_LINE_COUNT`].
    pub fn push_lines(&mut self, output: &str) {
        let last_lines: Vec<&str> = output.rsplit('\n').take(MAX_LINE_COUNT).collect();
        for line in last_lines.into_iter().rev() {
            self.lines.push_back(line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned());
        }
        self.lines.drain(..self.lines.len().saturating_sub(MAX_LINE_COUNT));
    }
}

/// Writes a newline before each line, and omits ANSI escape sequences and carriage returns.
impl fmt::Display for OutputTail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.lines {
            write!(f, "\n  | {}", regex!(r"\x1b\[[0-9;]*\w|\r").replace_all(line, ""))?;
        }
        Ok(())
    }
}
