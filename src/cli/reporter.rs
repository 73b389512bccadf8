//! Prints spinners on a terminal, and plain lines anywhere else. It masks secrets in all that it prints.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use clap::ColorChoice;
use parking_lot::{Mutex, RwLock};
use serde::Serialize;

use super::arguments::Arguments;
use super::github::{Groups, format_annotation};
use super::progress::Progress;
use super::timings::Timings;
use crate::diagnostic::{Diagnostic, MultiError, format_error};
use crate::fs;
use crate::pipeline::{Event, Outcome, Status};
use crate::redact::{Secrets, redact_strings};
use crate::testing::{TestCase, TestCaseResult, format_junit};

/// ANSI color codes.
const YELLOW: u8 = 33;
const CYAN: u8 = 36;

pub struct Reporter {
    pub secrets: Arc<RwLock<Secrets>>,
    has_color: bool,
    is_quiet: bool,
    is_verbose: bool,
    /// Only on a terminal.
    progress: Option<Progress>,
    timings: Option<Mutex<Timings>>,
    /// Only on GitHub Actions.
    groups: Option<Mutex<Groups>>,
    has_ended: AtomicBool,
    /// The caller expects a build report, and none has been printed.
    is_report_pending: AtomicBool,
}

/// A reader that has closed its end, such as `head`, is no error.
fn write_to_stdout(text: &str) -> Result<()> {
    match writeln!(std::io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

impl Reporter {
    pub fn new(arguments: &Arguments, variables: &BTreeMap<String, String>) -> Self {
        let get_variable = |name: &str| variables.get(name).map_or("", String::as_str);
        let is_terminal = std::io::stderr().is_terminal() && get_variable("TERM") != "dumb";
        let has_color = match arguments.color {
            ColorChoice::Auto => is_terminal && get_variable("NO_COLOR").is_empty(),
            choice => choice == ColorChoice::Always,
        };
        let is_quiet = arguments.quiet;
        let is_verbose = arguments.verbose > 0;
        Self {
            secrets: Arc::default(),
            has_color,
            is_quiet,
            is_verbose,
            progress: (is_terminal && !is_quiet && !is_verbose).then(|| Progress::new(has_color)),
            timings: arguments.timings.then(|| Mutex::new(Timings::start())),
            groups: (get_variable("GITHUB_ACTIONS") == "true").then(Mutex::default),
            has_ended: AtomicBool::new(false),
            is_report_pending: AtomicBool::new(arguments.command.prints_build_report()),
        }
    }

    fn mask_secrets(&self, text: &str) -> String {
        self.secrets.read().mask_all(text)
    }

    /// Prints to standard error. If that is closed, there is nowhere to report it.
    pub fn print_message(&self, text: &str) {
        if self.has_ended.load(Ordering::Relaxed) {
            return;
        }
        let line = format!("{}\n", self.mask_secrets(text));
        let write = || drop(std::io::stderr().write_all(line.as_bytes()));
        match &self.progress {
            Some(progress) => progress.suspend(write),
            None => write(),
        }
    }

    fn print_labeled(&self, label: &str, color: u8, text: &str) {
        if self.has_color {
            self.print_message(&format!("\x1b[1;{color}m{label}\x1b[0m: {text}"));
        } else {
            self.print_message(&format!("{label}: {text}"));
        }
    }

    pub fn print_error(&self, error: &anyhow::Error) {
        self.print_message(&format_error(error, self.has_color));
        if self.groups.is_none() {
            return;
        }
        for error in MultiError::list_errors(error) {
            let diagnostic = Diagnostic::find_in_chain(error);
            let mut message = format!("{error:#}");
            if let Some(hint) = diagnostic.and_then(|diagnostic| diagnostic.hint.as_ref()) {
                message += &format!("\nhint: {hint}");
            }
            let span = diagnostic.and_then(|diagnostic| diagnostic.span.as_ref());
            self.print_message(&format_annotation("error", &self.mask_secrets(&message), span));
        }
    }

    /// `--quiet` hides only the summary of a success.
    pub fn print_summary(&self, text: &str, is_success: bool) {
        if !self.is_quiet || !is_success {
            self.print_message(text);
        }
    }

    /// Later messages are dropped: they would only say that other threads were stopped.
    pub fn print_final_message(&self, text: &str) {
        if let Some(progress) = &self.progress {
            progress.hide();
        }
        self.print_message(text);
        self.has_ended.store(true, Ordering::Relaxed);
    }

    pub fn print_data(&self, text: impl Display) -> Result<()> {
        write_to_stdout(&self.secrets.read().mask_long_secrets(&text.to_string()))
    }

    pub fn print_json(&self, value: &impl Serialize) -> Result<()> {
        self.is_report_pending.store(false, Ordering::Relaxed);
        write_to_stdout(&self.to_json(value)?)
    }

    /// Prints a build report with only `error`, if one is expected and the command has printed none.
    pub fn print_failure_report(&self, error: &anyhow::Error) {
        if self.is_report_pending.swap(false, Ordering::Relaxed) {
            let outcome = Outcome::new_unbuilt("diecast".to_owned(), Status::Failed, Some(format!("{error:#}")));
            // The exit status shows the failure in any case.
            let _ = self.print_json(&[outcome]);
        }
    }

    /// JSON without secrets. A report's messages may contain a short one, which other strings would only by chance.
    pub fn to_json(&self, value: &impl Serialize) -> Result<String> {
        let secrets = self.secrets.read();
        let mut value = serde_json::to_value(value)?;
        redact_strings(&mut value, &|text| secrets.mask_long_secrets(text));
        for outcome in value.as_array_mut().into_iter().flatten() {
            for pointer in ["/error", "/warnings", "/tests/reason"] {
                if let Some(messages) = outcome.pointer_mut(pointer) {
                    redact_strings(messages, &|text| secrets.mask_all(text));
                }
            }
        }
        Ok(format!("{value:#}"))
    }

    /// Writes test results as JUnit XML.
    pub fn write_junit(&self, path: &Path, suite: &str, mut cases: Vec<TestCase>) -> Result<()> {
        for case in &mut cases {
            if let TestCaseResult::Skipped(message) | TestCaseResult::Failed(message) = &mut case.result {
                *message = self.mask_secrets(message);
            }
        }
        fs::write_atomically(path, format_junit(suite, &cases).as_bytes())
    }

    /// Prints nothing without `--timings`.
    pub fn print_timings(&self) {
        if let Some(timings) = &self.timings {
            self.print_message(&timings.lock().to_table());
        }
    }

    /// Collects what scripts print for their groups, unless it is printed at once.
    fn update_groups(&self, event: &Event) {
        let Some(groups) = &self.groups else { return };
        match event {
            Event::Lines { task, lines } if !self.is_verbose => groups.lock().add_lines(task, lines),
            Event::End { task } if let Some(group) = groups.lock().take_group(task) => self.print_message(&group),
            _ => {}
        }
    }

    pub fn handle_event(&self, event: &Event) {
        if let Some(timings) = &self.timings {
            timings.lock().record_event(event);
        }
        if self.is_quiet && !matches!(event, Event::Error(_)) {
            return;
        }
        self.update_groups(event);
        match (event, &self.progress) {
            (Event::Error(error), _) => self.print_error(error),
            (Event::Note(text), _) => self.print_labeled("note", CYAN, text),
            (Event::Warning(text), _) if self.groups.is_some() => {
                self.print_message(&format_annotation("warning", &self.mask_secrets(text), None));
            }
            (Event::Warning(text), _) => self.print_labeled("warning", YELLOW, text),
            (Event::Step { task, step }, Some(progress)) => progress.start_step(task, step),
            (Event::Lines { task, lines }, Some(progress)) => progress.show_output(task, lines),
            (Event::End { task }, Some(progress)) => progress.finish_task(task),
            (Event::Step { task, step }, None) => self.print_message(&format!("{task}: {step}")),
            (Event::Lines { task, lines }, None) if self.is_verbose => {
                self.print_message(&format!("{task} | {}", lines.replace('\n', &format!("\n{task} | "))));
            }
            (Event::Lines { .. } | Event::End { .. }, None) => {}
        }
    }
}
