//! The log of one task: a file, the last lines for an error message, and events for the observer.

use std::io::{LineWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use regex::regex;

use super::event::Event;
use super::missing_files::MissingFile;
use super::session::Session;
use crate::build::ScriptFailed;
use crate::diagnostic::{Diagnostic, DiagnosticKind, format_error};
use crate::environment::compute_host_directory;
use crate::fs::SharedPermissions;
use crate::redact::Secrets;
use crate::sandbox::OutputTail;

/// The exit status with which a shell reports an unknown command.
const COMMAND_NOT_FOUND: i32 = 127;

pub struct Log<'a> {
    session: &'a Session,
    task: String,
    file: Option<LineWriter<fs_err::File>>,
    tail: OutputTail,
    /// The output of the current step has shown a failed name lookup or connection.
    has_network_error: bool,
    secrets: Secrets,
    write_error: Option<std::io::Error>,
    /// The command that opens a shell where the script failed.
    pub debug_command: Option<String>,
}

/// Whether `output` has the message with which libc or a common download tool reports an unreachable host, or
/// with which npm, cargo or go reports a dependency that is not vendored.
fn contains_network_error(output: &str) -> bool {
    regex!(
        "(?i-u)network is unreachable|connection refused|failure in name resolution|name or service not known\
         |(could not|couldn't|unable to) resolve host|no such host|unknown ?host|failed to lookup address\
         |failed to establish a new connection|cannot open url|getaddrinfo e|connect e(connrefused|netunreach)\
         |code enotcached|location searched: directory source|reading file://[!-~]*/vendor/go/"
    )
    .is_match(output)
}

/// `path` is `logs/SUBDIR/FILE` below an output directory, which a group may share.
fn open_file(path: &Path, should_append: bool) -> Result<fs_err::File> {
    let output_directory = path.ancestors().nth(3).unwrap_or(path);
    let sharing = SharedPermissions::from_root(output_directory)?;
    let log_directory = path.strip_prefix(output_directory)?.parent().unwrap_or(output_directory);
    sharing.create_directories(output_directory, log_directory)?;
    let file = fs_err::OpenOptions::new()
        .create(true)
        .write(true)
        .append(should_append)
        .truncate(!should_append)
        .open(path)?;
    sharing.apply_to_path(path)?;
    Ok(file)
}

impl<'a> Log<'a> {
    /// Replaces the file at `path`. Without a path, the log only emits events.
    pub fn create(session: &'a Session, task: String, path: Option<PathBuf>) -> Result<Self> {
        Self::open(session, task, path, false)
    }

    pub fn append(session: &'a Session, task: String, path: Option<PathBuf>) -> Result<Self> {
        Self::open(session, task, path, true)
    }

    fn open(session: &'a Session, task: String, path: Option<PathBuf>, should_append: bool) -> Result<Self> {
        let file = match path {
            Some(path) => Some(LineWriter::new(open_file(&path, should_append)?)),
            None => None,
        };
        let secrets = session.copy_secrets();
        Ok(Self {
            session,
            task,
            file,
            tail: OutputTail::default(),
            has_network_error: false,
            secrets,
            write_error: None,
            debug_command: None,
        })
    }

    fn write_to_file(&mut self, text: &str) {
        if let Some(file) = &mut self.file
            && let Err(error) = writeln!(file, "{text}")
        {
            self.write_error.get_or_insert(error);
        }
    }

    pub fn start_step(&mut self, step: &str) {
        self.tail = OutputTail::default();
        self.has_network_error = false;
        self.write_to_file(&format!("==> {step}"));
        self.session.emit(Event::Step { task: &self.task, step });
    }

    /// Takes one line or several.
    pub fn write_lines(&mut self, lines: &str) {
        let mut lines = self.secrets.mask_all(lines);
        if lines.contains("_placehold")
            && let Ok(sandbox) = self.session.get_sandbox()
            && let Ok(host_directory) = compute_host_directory(&sandbox)
        {
            lines = lines.replace(&sandbox.get_sandbox_path(host_directory), "$PREFIX");
        }
        self.write_to_file(&lines);
        self.session.emit(Event::Lines { task: &self.task, lines: &lines });
        self.tail.push_lines(&lines);
        self.has_network_error = self.has_network_error || contains_network_error(&lines);
    }

    pub fn warn(&mut self, warning: &str) {
        self.write_to_file(&self.secrets.mask_all(&format!("warning: {warning}")));
        self.session.emit(Event::Warning(&format!("{}: {warning}", self.task)));
    }

    /// Ends the task. An error is returned with the task's name, and with the last lines if a script failed.
    pub fn finish<T>(&mut self, result: Result<T>) -> Result<T> {
        self.session.emit(Event::End { task: &self.task });
        let error = match (result, self.write_error.take()) {
            (Ok(value), None) => return Ok(value),
            (Ok(_), Some(write_error)) => anyhow!(write_error).context("cannot write the log"),
            (Err(error), _) => error,
        };
        self.write_to_file(&self.secrets.mask_all(&format_error(&error, false)));
        let Some(script_failure) = error.downcast_ref() else {
            return Err(error.context(self.task.clone()));
        };
        let mut message = format!("{}: {error:#}{}", self.task, self.tail);
        if let Some(file) = &self.file {
            message += &format!("\n  the whole log is `{}`", self.session.display_path(file.get_ref().path()));
        }
        Err(Diagnostic { message, span: None, hint: self.format_hint(script_failure), kind: DiagnosticKind::Other }
            .into())
    }

    fn format_hint(&self, failure: &ScriptFailed) -> Option<String> {
        let mut hints = Vec::new();
        // A configure script reports many commands that it can do without, so only the last lines are evidence.
        if let Some(file) = MissingFile::find(&self.tail.to_string()) {
            hints.push(file.format_hint());
        } else if failure.status == COMMAND_NOT_FOUND {
            hints.push("list the package that has the command among the requirements".to_owned());
        }
        if failure.has_base_system && !hints.is_empty() {
            hints.push("with `--base-system host`, scripts use the host system's `/usr`".to_owned());
        }
        if failure.is_network_disabled && self.has_network_error {
            hints.push("the network was disabled; `--allow-network` enables it".to_owned());
        }
        if let Some(command) = &self.debug_command {
            hints.push(format!("for a shell where it failed, run:\n  {command}"));
        }
        if hints.is_empty() { None } else { Some(hints.join("\n")) }
    }
}
