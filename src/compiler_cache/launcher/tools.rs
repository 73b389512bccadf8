//! The commands that run ccache and sccache. They take no configuration from the script.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, io};

use super::protocol::{CACHE_DIRECTORY, CCACHE, JOB_DIRECTORY, SCCACHE, TOOLCHAIN_FILE, TOOLS_DIRECTORY};

/// The size of each tool's cache for one recipe.
const MAX_SIZE: &str = "5G";

fn create_command(tool: &str) -> Command {
    let mut command = Command::new(format!("{TOOLS_DIRECTORY}/{tool}/bin/{tool}"));
    let prefix = format!("{}_", tool.to_uppercase());
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix)) {
        command.env_remove(name);
    }
    command.env(format!("{prefix}DIR"), Path::new(CACHE_DIRECTORY).join(tool));
    command
}

/// Identifies the compilers, with any edits of the script, and the name that selects the mode of a driver.
fn compute_toolchain_digest(invoked_name: &str) -> io::Result<u64> {
    let text = fs::read_to_string(Path::new(JOB_DIRECTORY).join(TOOLCHAIN_FILE))?;
    let mut hasher = DefaultHasher::new();
    (&text, Path::new(invoked_name).file_name()).hash(&mut hasher);
    for path in text.lines().skip(1) {
        fs::metadata(path).and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).ok().hash(&mut hasher);
    }
    Ok(hasher.finish())
}

pub fn create_ccache_command(compiler_type: &str, invoked_name: &str) -> io::Result<Command> {
    let mut command = create_command(CCACHE);
    command.envs([
        ("CCACHE_CONFIGPATH", "/dev/null"),
        ("CCACHE_COMPILERTYPE", compiler_type),
        ("CCACHE_COMPILERCHECK", &format!("string:{:x}", compute_toolchain_digest(invoked_name)?)),
        ("CCACHE_MAXSIZE", MAX_SIZE),
        ("CCACHE_TEMPDIR", JOB_DIRECTORY),
        // The direct mode misses a new header that precedes the one that was included, or that `__has_include` finds.
        ("CCACHE_NODIRECT", "1"),
        ("CCACHE_NOINODECACHE", "1"),
    ]);
    Ok(command)
}

/// Starts the server of this script if it is not running. It ends with the sandbox.
pub fn create_sccache_command() -> io::Result<Command> {
    let socket = PathBuf::from(JOB_DIRECTORY).join("sccache.socket");
    let configure = || {
        let mut command = create_command(SCCACHE);
        command.env("SCCACHE_SERVER_UDS", &socket).envs([
            ("SCCACHE_CONF", "/dev/null"),
            ("SCCACHE_CACHE_SIZE", MAX_SIZE),
            ("SCCACHE_IDLE_TIMEOUT", "0"),
        ]);
        command
    };
    let start_lock = File::open(JOB_DIRECTORY)?;
    start_lock.lock()?;
    if !socket.exists() {
        configure().arg("--start-server").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status()?;
    }
    Ok(configure())
}
