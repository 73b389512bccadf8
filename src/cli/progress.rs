//! One spinner on the terminal for each running task.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};
use parking_lot::Mutex;
use regex::regex;

use super::format::get_terminal_width;

/// The columns that a spinner needs besides the name of its task.
const MIN_MESSAGE_WIDTH: usize = 40;

struct Spinner {
    bar: ProgressBar,
    step: String,
}

pub struct Progress {
    has_color: bool,
    bars: MultiProgress,
    /// By task.
    spinners: Mutex<HashMap<String, Spinner>>,
}

impl Progress {
    pub fn new(has_color: bool) -> Self {
        Self { has_color, bars: MultiProgress::new(), spinners: Mutex::default() }
    }

    fn add_bar(&self, task: &str) -> ProgressBar {
        let head = if self.has_color {
            "{spinner:.cyan} {elapsed:>3} {prefix:.bold}"
        } else {
            "{spinner} {elapsed:>3} {prefix}"
        };
        // In a narrow terminal, a task's name leaves no space for its step.
        let is_narrow = get_terminal_width().is_some_and(|width| width < task.len() + MIN_MESSAGE_WIDTH);
        let separator = if is_narrow { "\n  " } else { " " };
        let style = ProgressStyle::with_template(&format!("{head}{separator}{{wide_msg}}"));
        let bar = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
        let bar = self.bars.add(bar.with_prefix(task.to_owned()));
        bar.enable_steady_tick(Duration::from_millis(100));
        bar
    }

    pub fn start_step(&self, task: &str, step: &str) {
        let mut spinners = self.spinners.lock();
        let spinner =
            spinners.entry(task.to_owned()).or_insert_with(|| Spinner { bar: self.add_bar(task), step: String::new() });
        spinner.step = step.to_owned();
        spinner.bar.set_message(step.to_owned());
    }

    /// Shows the last of `lines`, without its control sequences.
    pub fn show_output(&self, task: &str, lines: &str) {
        if let Some(Spinner { bar, step }) = self.spinners.lock().get(task) {
            let line = lines.rsplit('\n').next().unwrap_or_default();
            bar.set_message(format!("{step}: {}", regex!(r"\x1b\[[0-9;]*\w|\p{Cc}").replace_all(line, "")));
        }
    }

    pub fn finish_task(&self, task: &str) {
        if let Some(spinner) = self.spinners.lock().remove(task) {
            spinner.bar.finish_and_clear();
        }
    }

    /// Hides the spinners while `write` runs.
    pub fn suspend(&self, write: impl FnOnce()) {
        self.bars.suspend(write);
    }

    pub fn hide(&self) {
        let _ = self.bars.clear();
        self.bars.set_draw_target(ProgressDrawTarget::hidden());
    }
}
