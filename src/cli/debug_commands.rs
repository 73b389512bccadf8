//! `debug`, and rattler-build's two-step form of it: `debug setup` stores its arguments, and `debug shell` reads them.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::{Args, FromArgMatches};
use tempfile::NamedTempFile;

use super::arguments::{DebugCommand, DebugShellArguments, DebugTargetArguments};
use super::debug_arguments::list_debug_arguments;
use super::invocation::{Invocation, Recipes};
use crate::diagnostic::create_hinted_error;
use crate::pipeline::{self, BuildFilter, DebugOptions, HostContext, Project};
use crate::{digest, fs};

/// Returns the exit status. `target` and `shell` apply only without a `subcommand`.
pub fn run_debug_command(
    subcommand: Option<DebugCommand>,
    target: DebugTargetArguments,
    shell: DebugShellArguments,
    invocation: &Invocation,
) -> Result<i32> {
    match subcommand {
        None => run_debug(target, shell, invocation),
        Some(DebugCommand::Setup(target)) => run_setup(*target, invocation),
        Some(DebugCommand::Shell(shell)) => run_shell(shell, invocation),
    }
}

fn open_target(target: DebugTargetArguments, invocation: &Invocation) -> Result<(Project, BuildFilter)> {
    let recipes = Recipes::new(target.common, invocation)?;
    recipes.require_native()?;
    let [path] = recipes.paths.as_slice() else {
        bail!("`debug` takes one recipe, and got {}", recipes.paths.len());
    };
    let filter = match (target.build, target.output_name, target.output_id) {
        (Some(name), _, _) => BuildFilter::Name(name),
        (_, Some(name), _) => BuildFilter::OutputName(name),
        (_, _, Some(pattern)) => BuildFilter::FileName(pattern),
        (None, None, None) => BuildFilter::Default,
    };
    Ok((pipeline::open_for_build(&recipes.session, path, &recipes.selection)?, filter))
}

fn run_debug(target: DebugTargetArguments, shell: DebugShellArguments, invocation: &Invocation) -> Result<i32> {
    let (project, filter) = open_target(target, invocation)?;
    let options = DebugOptions {
        after_script: shell.after_script,
        patch_path: shell.save_patch,
        command: shell.command,
        test_number: shell.test,
    };
    pipeline::debug_recipe(project, &filter, &options)
}

/// The file with the arguments of the last `debug setup` in the working directory. They can contain credentials and
/// can disable the sandbox, so the file is in the cache, where a checkout can neither publish nor supply it.
fn locate_setup_file(context: &HostContext) -> PathBuf {
    let key = digest::compute_sha256(context.working_directory.as_os_str().as_encoded_bytes());
    context.cache.root().join("debug-setups").join(format!("{key}.json"))
}

/// Replaces `path` with a file that only its owner can read.
fn write_private_file(path: &Path, contents: &[u8]) -> Result<()> {
    fs::create_parent(path)?;
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(contents)?;
    file.persist(path)?;
    Ok(())
}

fn run_setup(target: DebugTargetArguments, invocation: &Invocation) -> Result<i32> {
    let path = locate_setup_file(&invocation.context);
    // After a failure, `debug shell` must not open an earlier build.
    fs::remove(&path)?;
    let (project, filter) = open_target(target, invocation)?;
    let arguments = pipeline::set_up_debugging(project, &filter)?;
    write_private_file(&path, &serde_json::to_vec(&arguments)?)
        .with_context(|| format!("cannot write `{}`", path.display()))?;
    invocation.reporter.print_summary("the build is set up\nnext: diecast debug shell", true);
    Ok(0)
}

fn run_shell(shell: DebugShellArguments, invocation: &Invocation) -> Result<i32> {
    let path = locate_setup_file(&invocation.context);
    let contents = std::fs::read(&path).ok();
    let Some(arguments) = contents.and_then(|bytes| serde_json::from_slice::<Vec<String>>(&bytes).ok()) else {
        let hint = "run `diecast debug setup` first, or `diecast debug` for both steps";
        return Err(create_hinted_error("no build is set up for the working directory", hint));
    };
    let matches = DebugTargetArguments::augment_args(clap::Command::default().no_binary_name(true))
        .try_get_matches_from(arguments)
        .context("the arguments of `debug setup` are invalid; run it again")?;
    let debug_arguments = list_debug_arguments(&matches);
    let invocation = Invocation { context: invocation.context.clone(), reporter: invocation.reporter, debug_arguments };
    run_debug(DebugTargetArguments::from_arg_matches(&matches)?, shell, &invocation)
}
