//! The helper process between diecast and a command. It is a second instance of diecast, because only a
//! single-threaded process may enter a user namespace.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::{process, thread};

use anyhow::{Context, Result};
use rustix::fs::{Mode as FileMode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use rustix::thread::UnshareFlags;

use super::watch::{REPORT_FILE, Watch};
use super::{HelperRequest, Mode, mounts};

pub const HELPER_ARGUMENT: &str = "__sandbox";
/// The exit status of the helper if it cannot run the command.
const SETUP_FAILURE_STATUS: i32 = 125;

pub fn helper_main() -> ! {
    let status = handle_request().unwrap_or_else(|error| {
        eprintln!("{error:#}");
        SETUP_FAILURE_STATUS
    });
    process::exit(status)
}

/// Reads one request from the socket on standard error, runs its command, and returns the exit status.
fn handle_request() -> Result<i32> {
    let mut socket = BufReader::new(File::from(io::stderr().as_fd().try_clone_to_owned()?));
    let mut json = String::new();
    socket.read_line(&mut json)?;
    let request: HelperRequest = serde_json::from_str(&json)?;
    rustix::process::umask(FileMode::from_raw_mode(0o022));
    if !request.command.interactive && !request.command.may_prompt {
        rustix::process::setsid()?;
    }
    let watched_directory = request.command.watched_directory.as_ref().map(|directory| request.root.join(directory));
    // The new root has no path to this file.
    let report =
        watched_directory.as_ref().map(|_| File::create(request.temp_directory.join(REPORT_FILE))).transpose()?;
    if request.mode == Mode::Unisolated {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    } else {
        enter_namespaces_as_root(request.command.network).context("no user namespaces")?;
        // Only a child enters the new PID namespace, as its init process.
        // SAFETY: this process has one thread, so the child may call any function.
        match unsafe { libc::fork() } {
            -1 => return Err(io::Error::last_os_error().into()),
            0 => mounts::enter_root(&request)?,
            init_pid => return wait_for_child(Pid::from_raw(init_pid)),
        }
    }
    let watch = watched_directory.and_then(|directory| Watch::start(&directory).ok());
    let status = run_command(&request, socket)?;
    if let Some((watch, report)) = watch.zip(report) {
        watch.write_report(report)?;
    }
    Ok(status)
}

/// Runs the command of `request`, and kills it when `socket` closes. An empty command succeeds.
fn run_command(request: &HelperRequest, mut socket: BufReader<File>) -> Result<i32> {
    let Some((executable, arguments)) = request.command.arguments.split_first() else { return Ok(0) };
    let mut command = process::Command::new(executable);
    command
        .args(arguments)
        .env_clear()
        .envs(&request.command.variables)
        .current_dir(request.root.join(&request.command.working_directory))
        .stderr(io::stdout());
    if request.mode != Mode::Unisolated {
        // A second user namespace makes the command an unprivileged user, who cannot undo the mounts.
        // SAFETY: the closure makes system calls only.
        unsafe { command.pre_exec(|| Ok(enter_user_namespace(UnshareFlags::empty(), b"1000 0 1", b"1000 0 1")?)) };
    }
    let child_pid = Pid::from_child(&command.spawn().with_context(|| format!("cannot run `{executable}`"))?);
    thread::spawn(move || {
        let _ = socket.read(&mut [0]);
        let _ = rustix::process::kill_process(child_pid, Signal::KILL);
    });
    let status = wait_for_child(Some(child_pid))?;
    if request.mode == Mode::Unisolated {
        kill_descendants()?;
    }
    Ok(status)
}

/// Enters new namespaces in which the current user is root.
fn enter_namespaces_as_root(is_network_enabled: bool) -> rustix::io::Result<()> {
    let mut namespaces = UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWUTS | UnshareFlags::NEWIPC;
    namespaces.set(UnshareFlags::NEWNET, !is_network_enabled);
    let uid_map = format!("0 {} 1", rustix::process::geteuid().as_raw());
    let gid_map = format!("0 {} 1", rustix::process::getegid().as_raw());
    enter_user_namespace(namespaces, uid_map.as_bytes(), gid_map.as_bytes())
}

/// Enters a new user namespace and `other_namespaces`. It does not allocate, so it may run between fork and exec.
fn enter_user_namespace(other_namespaces: UnshareFlags, uid_map: &[u8], gid_map: &[u8]) -> rustix::io::Result<()> {
    // SAFETY: the file descriptor table is not unshared.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | other_namespaces) }?;
    for (path, contents) in
        [(c"/proc/self/setgroups", &b"deny"[..]), (c"/proc/self/uid_map", uid_map), (c"/proc/self/gid_map", gid_map)]
    {
        let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, FileMode::empty())?;
        rustix::io::write(file, contents)?;
    }
    Ok(())
}

/// Waits for `child_pid` and returns its exit status. Reaps the orphans that exit in the meantime.
fn wait_for_child(child_pid: Option<Pid>) -> Result<i32> {
    // SAFETY: ignoring a signal runs no code. Ctrl-C in a terminal must interrupt only the command.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    loop {
        match rustix::process::wait(WaitOptions::empty()) {
            Ok(Some((pid, status))) if Some(pid) == child_pid => return Ok(to_exit_status(status)),
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// Converts `status` as a shell does: termination by a signal gives 128 plus its number.
fn to_exit_status(status: WaitStatus) -> i32 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(1)
}

/// Kills children until none is left. Without a PID namespace, orphaned daemons are reparented to this process.
fn kill_descendants() -> Result<()> {
    let own_pid = process::id().to_string();
    while rustix::process::wait(WaitOptions::NOHANG).is_ok() {
        for entry in fs_err::read_dir("/proc")?.flatten() {
            let stat = std::fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            let parent_pid = stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(1));
            if parent_pid == Some(&own_pid)
                && let Some(pid) = entry.file_name().to_str().and_then(|name| Pid::from_raw(name.parse().ok()?))
            {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
                let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
            }
        }
    }
    Ok(())
}
