//! Starts the helper process of each command, and stops them all on request.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, bail};
use parking_lot::{Condvar, Mutex};

use super::HelperRequest;
use super::helper::HELPER_ARGUMENT;

pub struct Supervisor {
    /// An executable that calls `helper_main` if its first argument is [`HELPER_ARGUMENT`].
    helper_path: PathBuf,
    state: Mutex<State>,
    helper_exited: Condvar,
}

#[derive(Default)]
struct State {
    /// The socket to each running helper, by its process id.
    sockets: BTreeMap<u32, UnixStream>,
    is_stopped: bool,
}

impl Supervisor {
    pub fn new(helper_path: PathBuf) -> Self {
        Self { helper_path, state: Mutex::default(), helper_exited: Condvar::new() }
    }

    /// Kills every command and waits until its processes have exited. Threads that run a command block forever.
    pub fn stop_all(&self) {
        let mut state = self.state.lock();
        state.is_stopped = true;
        for socket in state.sockets.values() {
            let _ = socket.shutdown(Shutdown::Write);
        }
        self.helper_exited.wait_while(&mut state, |state| !state.sockets.is_empty());
    }

    /// Returns the exit status of the command. The helper's standard error is a socket, on which it receives `request`
    /// and sends any setup error. When the socket closes, for whatever reason, the helper kills the command.
    pub(super) fn run_helper(
        &self,
        request: &HelperRequest,
        read_output: impl FnOnce(ChildStdout) -> Result<()>,
    ) -> Result<i32> {
        let (mut socket, helper_socket) = UnixStream::pair()?;
        let mut command = Command::new(&self.helper_path);
        command.arg(HELPER_ARGUMENT).env_clear().stderr(OwnedFd::from(helper_socket));
        if !request.command.interactive {
            command.stdin(Stdio::null()).stdout(Stdio::piped());
        }
        let mut state = self.state.lock();
        self.helper_exited.wait_while(&mut state, |state| state.is_stopped);
        let mut helper = command
            .spawn()
            .with_context(|| format!("cannot start the sandbox helper `{}`", self.helper_path.display()))?;
        state.sockets.insert(helper.id(), socket.try_clone()?);
        drop(state);
        // `command` owns the helper's end of the socket.
        drop(command);

        let setup_error = communicate(&mut helper, &mut socket, request, read_output);
        let _ = socket.shutdown(Shutdown::Write);
        let status = helper.wait();

        let mut state = self.state.lock();
        state.sockets.remove(&helper.id());
        self.helper_exited.notify_all();
        self.helper_exited.wait_while(&mut state, |state| state.is_stopped);
        drop(state);
        match setup_error?.trim() {
            "" => status?.code().context("the sandbox was killed"),
            message => bail!("{message}"),
        }
    }
}

/// Sends `request` to `helper` and passes its standard output to `read_output`. Returns its setup error, if any.
fn communicate(
    helper: &mut Child,
    socket: &mut UnixStream,
    request: &HelperRequest,
    read_output: impl FnOnce(ChildStdout) -> Result<()>,
) -> Result<String> {
    let mut line = serde_json::to_vec(request)?;
    line.push(b'\n');
    socket.write_all(&line)?;
    if let Some(stdout) = helper.stdout.take() {
        read_output(stdout)?;
    }
    Ok(io::read_to_string(socket)?)
}
