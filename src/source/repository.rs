//! Runs git in one repository, with a fixed configuration.
//!
//! Every command names its repository, so git never searches parent directories or acts on an enclosing checkout.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Result, bail};
use tracing::debug;

use crate::diagnostic::create_hinted_error;

/// The user's git configuration supplies credentials, but must not alter a checkout or run a hook.
const CONFIG_OVERRIDES: [&str; 11] = [
    "core.autocrlf=false",
    "core.eol=lf",
    "core.symlinks=true",
    "core.hooksPath=/dev/null",
    "core.attributesFile=/dev/null",
    "core.logAllRefUpdates=false",
    "core.abbrev=7",
    "core.fsmonitor=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "protocol.ext.allow=never",
];

/// The variables that select a repository or a part of one. git sets them for its hooks, which may call diecast.
pub const REPOSITORY_VARIABLES: [&str; 11] = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_QUARANTINE_PATH",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_PREFIX",
];

/// The variables that every git command gets.
pub const FIXED_VARIABLES: [(&str, &str); 3] =
    [("GIT_LFS_SKIP_SMUDGE", "1"), ("GIT_LFS_FORCE_PROGRESS", "1"), ("LC_ALL", "C")];

/// The directory in which a git command runs.
#[derive(Clone, Copy)]
pub enum Repository<'a> {
    Bare(&'a Path),
    /// A directory with a `.git`.
    Checkout(&'a Path),
    /// The working directory of a command that needs no repository, such as `clone`.
    None(&'a Path),
}

impl<'a> Repository<'a> {
    pub fn get_directory(self) -> &'a Path {
        match self {
            Self::Bare(directory) | Self::Checkout(directory) | Self::None(directory) => directory,
        }
    }

    /// Prepends the global options to `arguments`, for a command that runs in [`Self::get_directory`].
    pub fn build_arguments(self, arguments: &[&str]) -> Vec<String> {
        let mut all_arguments = Vec::new();
        for setting in CONFIG_OVERRIDES {
            all_arguments.extend(["-c", setting]);
        }
        match self {
            Self::Bare(_) => all_arguments.push("--git-dir=."),
            Self::Checkout(_) => all_arguments.extend(["--git-dir=.git", "--work-tree=."]),
            Self::None(_) => {}
        }
        all_arguments.extend(arguments);
        all_arguments.into_iter().map(str::to_owned).collect()
    }

    /// Runs a short, local command and returns its standard output.
    pub fn run_git_raw(self, arguments: &[&str]) -> Result<Vec<u8>> {
        log_git_command(arguments);
        let mut command = Command::new("git");
        command.args(self.build_arguments(arguments)).current_dir(self.get_directory()).stdin(Stdio::null());
        command.envs(FIXED_VARIABLES);
        for name in REPOSITORY_VARIABLES {
            command.env_remove(name);
        }
        let output = command
            .output()
            .map_err(|error| create_hinted_error(format!("cannot run `git`: {error}"), "install git"))?;
        if !output.status.success() {
            bail!("git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        }
        Ok(output.stdout)
    }

    /// Runs a short, local command and returns its standard output as a trimmed string.
    pub fn run_git(self, arguments: &[&str]) -> Result<String> {
        let stdout = self.run_git_raw(arguments)?;
        Ok(String::from_utf8_lossy(&stdout).trim().to_owned())
    }

    /// The output of `git describe` for `commit`, from which build tools derive a version.
    pub fn describe_commit(self, commit: &str) -> Result<String> {
        self.run_git(&["describe", "--tags", "--long", "--always", commit])
    }

    /// The hash of the commit that `revision` names.
    pub fn find_commit(self, revision: &str) -> Option<String> {
        self.run_git(&["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{revision}^{{commit}}")]).ok()
    }
}

/// Logs only the subcommand, because the other `arguments` can contain credentials.
pub fn log_git_command(arguments: &[&str]) {
    debug!("running `git {}`", find_subcommand(arguments).unwrap_or_default());
}

/// The first of `arguments` after any `-c NAME=VALUE` options.
fn find_subcommand<'a>(mut arguments: &[&'a str]) -> Option<&'a str> {
    while let ["-c", _, remainder @ ..] = arguments {
        arguments = remainder;
    }
    arguments.first().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn subcommand_follows_the_configuration_options() {
        for (command_line, expected) in [
            ("fetch --force -- https://user:secret@example.org/a", Some("fetch")),
            ("-c a=b -c url.https://user:secret@example.org/.insteadOf=x lfs pull", Some("lfs")),
            ("-c a=b", None),
        ] {
            let arguments: Vec<&str> = command_line.split(' ').collect();
            assert_eq!(find_subcommand(&arguments), expected, "{command_line}");
        }
    }
}
