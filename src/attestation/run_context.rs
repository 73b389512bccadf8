//! Who runs diecast, and in which CI run and commit.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::fs::CHANNEL_STATE_DIRECTORY;
use crate::index::Actor;
use crate::model::HostEnvironment;
use crate::redact::redact_source_url;

/// The first of these that is set names the user.
const USER_VARIABLES: [&str; 5] = ["DIECAST_PUBLISHER", "GITHUB_ACTOR", "GITLAB_USER_LOGIN", "USER", "LOGNAME"];

fn get_variable<'a>(host_environment: &'a HostEnvironment, name: &str) -> Option<&'a str> {
    host_environment.get(name).filter(|value| !value.is_empty())
}

pub fn identify_actor(host_environment: &HostEnvironment) -> Actor {
    let get = |name: &str| get_variable(host_environment, name);
    let user = USER_VARIABLES.into_iter().find_map(get).map(str::to_owned);
    let find_github_run = || {
        let [server, repository, id] = ["GITHUB_SERVER_URL", "GITHUB_REPOSITORY", "GITHUB_RUN_ID"].map(get);
        Some(format!(
            "{}/{}/actions/runs/{}/attempts/{}",
            server?,
            repository?,
            id?,
            get("GITHUB_RUN_ATTEMPT").unwrap_or("1")
        ))
    };
    Actor {
        user: user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw())),
        run: find_github_run().or_else(|| get("CI_JOB_URL").or(get("BUILD_URL")).map(redact_source_url)),
    }
}

/// The revision of the recipes.
pub struct Commit {
    pub id: String,
    /// The URL of the repository, without credentials. `None` for a local one.
    pub repository: Option<String>,
    /// Tracked files differ from the commit, or it lacks a file that a build can have read.
    pub is_modified: bool,
}

pub struct RunContext {
    pub actor: Actor,
    /// The URI of the workflow or the runner.
    pub builder: Option<String>,
    pub commit: Option<Commit>,
}

fn run_git(directory: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command.args(["--no-optional-locks", "-c", "core.fsmonitor=false", "-C"]).arg(directory).args(arguments);
    let output = command.stdin(Stdio::null()).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8(output.stdout).ok()?.trim().to_owned())
}

/// Whether git neither tracks nor ignores a YAML file or a file of a recipe's directory. Output directories are exempt.
fn has_untracked_inputs(directory: &Path) -> bool {
    let Some(root) = run_git(directory, &["rev-parse", "--show-toplevel"]).map(PathBuf::from) else { return false };
    let paths = run_git(&root, &["ls-files", "-z", "--others", "--exclude-standard"]).unwrap_or_default();
    paths.split_terminator('\0').map(Path::new).any(|path| {
        let is_beside = |name: &str| path.ancestors().skip(1).any(|parent| root.join(parent).join(name).exists());
        let is_yaml = path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
        (is_yaml || is_beside("recipe.yaml") || is_beside("meta.yaml")) && !is_beside(CHANNEL_STATE_DIRECTORY)
    })
}

impl RunContext {
    /// The commit is that of the checkout that contains `directory`, or else the one that CI names.
    pub fn detect(host_environment: &HostEnvironment, directory: &Path) -> Self {
        let get = |name: &str| get_variable(host_environment, name);
        let join_with_server = |name| Some(format!("{}/{}", get("GITHUB_SERVER_URL")?, get(name)?));
        let id = run_git(directory, &["rev-parse", "--verify", "HEAD"]);
        let commit = id.or_else(|| get("GITHUB_SHA").or(get("CI_COMMIT_SHA")).map(str::to_owned)).map(|id| {
            let remote = run_git(directory, &["config", "--get", "remote.origin.url"]);
            let repository = join_with_server("GITHUB_REPOSITORY")
                .or(get("CI_PROJECT_URL").map(str::to_owned))
                .or(remote.filter(|url| url.contains("://") && !url.starts_with("file:")));
            let status = run_git(directory, &["status", "--porcelain", "--untracked-files=no"]);
            let is_modified = status.is_some_and(|status| !status.is_empty()) || has_untracked_inputs(directory);
            Commit { id, repository: repository.as_deref().map(redact_source_url), is_modified }
        });
        let find_gitlab_runner = || Some(format!("{}/-/runners/{}", get("CI_PROJECT_URL")?, get("CI_RUNNER_ID")?));
        let builder = join_with_server("GITHUB_WORKFLOW_REF").or_else(find_gitlab_runner);
        Self { actor: identify_actor(host_environment), builder, commit }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_untracked_files_that_a_build_can_read_are_changes() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path();
        let create_file = |path: &str| crate::fs::write(&root.join(path), "", false).unwrap();
        run_git(root, &["init"]).unwrap();
        for path in ["lib/recipe.yaml", "key.pem", "output/.diecast/state", "output/debug/meta.yaml"] {
            create_file(path);
        }
        assert!(has_untracked_inputs(root));
        run_git(root, &["add", "lib"]).unwrap();
        assert!(!has_untracked_inputs(root));
        create_file("lib/patches/fix.patch");
        assert!(has_untracked_inputs(root));
    }
}
