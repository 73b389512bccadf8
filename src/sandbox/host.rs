//! Runs a trusted executable of the host system, such as git, so that none of its processes outlives diecast.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;
use std::path::Path;
use std::process::ChildStdout;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::{Command, HelperRequest, Mode, Supervisor};
use crate::digest::for_each_chunk;

/// The number of `on_idle` calls before the idle timeout expires.
const IDLE_NOTIFICATION_COUNT: u32 = 5;

pub struct HostCommand<'a> {
    pub arguments: Vec<String>,
    /// The complete environment of the command.
    pub variables: BTreeMap<String, String>,
    pub directory: &'a Path,
    /// The command is killed after producing no output for this duration.
    pub idle_timeout: Option<Duration>,
    /// Called at intervals with the time since the last output.
    pub on_idle: &'a dyn Fn(Duration),
}

/// A command was killed because its idle timeout expired.
#[derive(Debug)]
pub struct IdleTimeoutError(Duration);

impl fmt::Display for IdleTimeoutError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out: no data for {} s", self.0.as_secs())
    }
}

impl std::error::Error for IdleTimeoutError {}

impl HostCommand<'_> {
    /// Runs the command. Returns its exit status, and its standard output and standard error as one string.
    pub fn run(&self, supervisor: &Supervisor) -> Result<(i32, String)> {
        let command = Command {
            arguments: self.arguments.clone(),
            variables: self.variables.clone(),
            may_prompt: true,
            ..Command::default()
        };
        let root = self.directory.to_owned();
        let request = HelperRequest {
            mode: Mode::Unisolated,
            temp_directory: root.clone(),
            root,
            layers: Vec::new(),
            base_system: None,
            command,
        };
        let mut output = Vec::new();
        let status = supervisor.run_helper(&request, |stdout| self.read_output(stdout, &mut output))?;
        Ok((status, String::from_utf8_lossy(&output).into_owned()))
    }

    fn read_output(&self, mut stdout: ChildStdout, output: &mut Vec<u8>) -> Result<()> {
        let Some(timeout) = self.idle_timeout else {
            stdout.read_to_end(output)?;
            return Ok(());
        };
        let (sender, receiver) = mpsc::channel();
        // The thread ends when the command does.
        thread::spawn(move || for_each_chunk(stdout, |chunk| drop(sender.send(chunk.to_vec()))));
        let interval = timeout / (IDLE_NOTIFICATION_COUNT + 1);
        let mut idle_count = 0;
        loop {
            match receiver.recv_timeout(interval) {
                Ok(chunk) => {
                    idle_count = 0;
                    output.extend(chunk);
                }
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Err(RecvTimeoutError::Timeout) if idle_count == IDLE_NOTIFICATION_COUNT => {
                    return Err(IdleTimeoutError(timeout).into());
                }
                Err(RecvTimeoutError::Timeout) => {
                    idle_count += 1;
                    (self.on_idle)(interval * idle_count);
                }
            }
        }
    }
}
