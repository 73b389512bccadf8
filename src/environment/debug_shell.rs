//! Opens an interactive shell where a script would run.

use std::os::fd::AsRawFd;

use anyhow::Result;

use crate::sandbox::{Command, SYSTEM_PATH, Sandbox, Workspace};

#[derive(Clone, Copy)]
pub struct DebugShell<'a> {
    pub runs_script_first: bool,
    /// Unless empty: what runs instead of a shell.
    pub program: &'a [String],
}

impl DebugShell<'_> {
    /// Runs `debug.sh` on the terminal instead of `command`, which runs a script. Returns its exit status.
    pub fn run(self, sandbox: &Sandbox, workspace: &Workspace, mut command: Command) -> Result<i32> {
        // The sandbox merges a command's standard error into its output, so `debug.sh` inherits a copy of diecast's.
        let standard_error = rustix::io::dup(std::io::stderr())?;
        command.interactive = true;
        command.variables.insert("DIECAST_STDERR".to_owned(), standard_error.as_raw_fd().to_string());
        command.variables.insert("DIECAST_SCRIPT".to_owned(), command.arguments[1].clone());
        command.variables.insert("DIECAST_PATH".to_owned(), SYSTEM_PATH.to_owned());
        let mode = if self.runs_script_first { "after" } else { "before" };
        command.arguments = ["/bin/bash", "-c", include_str!("debug.sh"), "diecast", mode].map(str::to_owned).into();
        command.arguments.extend_from_slice(self.program);
        sandbox.run(workspace, command, &mut |_| {})
    }
}
