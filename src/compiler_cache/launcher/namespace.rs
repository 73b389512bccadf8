//! Makes nvcc deterministic. It names its temporary files after its process id, and writes such a name into each object.

use std::ffi::{CString, c_char, c_int, c_ulong, c_void};
use std::process::Command;
use std::{fs, io, ptr};

use super::protocol::JOB_DIRECTORY;

const CLONE_NEWNS: c_int = 0x0002_0000;
const CLONE_NEWUSER: c_int = 0x1000_0000;
const CLONE_NEWPID: c_int = 0x2000_0000;

unsafe extern "C" {
    safe fn geteuid() -> u32;
    safe fn getegid() -> u32;
    safe fn unshare(flags: c_int) -> c_int;
    fn mount(
        source: *const c_char,
        target: *const c_char,
        kind: *const c_char,
        flags: c_ulong,
        data: *const c_void,
    ) -> c_int;
}

/// Gives `command`, which must be the next child of this process, the process id 1 and a temporary directory of its own
/// at a fixed path. Where the kernel allows no further namespace, it changes nothing.
pub fn isolate_command(command: &mut Command) -> io::Result<()> {
    let directory = format!("{JOB_DIRECTORY}/tmp");
    let (user, group) = (geteuid(), getegid());
    if fs::create_dir_all(&directory).is_err() || unshare(CLONE_NEWUSER | CLONE_NEWPID | CLONE_NEWNS) != 0 {
        return Ok(());
    }
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    let target = CString::new(directory.as_str())?;
    // SAFETY: each pointer is a C string that outlives the call, or null.
    if unsafe { mount(c"tmpfs".as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), 0, ptr::null()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    command.env("TMPDIR", directory);
    Ok(())
}
