//! Reads the arguments, the environment and the clock, runs a command, and prints.

mod arguments;
mod channel_arguments;
mod channel_commands;
mod commands;
mod debug_arguments;
mod debug_commands;
mod format;
mod github;
mod hidden_options;
mod invocation;
mod options;
mod program_name;
mod progress;
mod publish_arguments;
mod publish_commands;
#[cfg(test)]
mod reference;
mod reporter;
mod sbom_command;
mod signals;
mod timings;
mod trace;
mod values;
mod verify_command;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use arguments::Arguments;
use clap::{ArgMatches, FromArgMatches};
use invocation::{FAILED, Invocation};
use reporter::Reporter;
use signals::CleanupGuard;

use crate::api;
use crate::cache::DEFAULT_MAX_BYTES;
use crate::pipeline::HostOptions;

/// The exit status of `verify` and `diff` after an error. They keep [`FAILED`] for a difference.
const COULD_NOT_COMPARE: i32 = 3;

pub fn main() -> ! {
    api::initialize_process(std::env::args_os().nth(1));
    let variables = read_variables();
    let command_line = program_name::translate_command_line(std::env::args_os().collect(), &variables);
    let matches = hidden_options::create_command().get_matches_from(command_line);
    let arguments = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let reporter = Arc::new(Reporter::new(&arguments, &variables));
    if arguments.verbose > 1 {
        trace::install_subscriber(reporter.clone());
    }
    let error_status = if arguments.command.is_comparison() { COULD_NOT_COMPARE } else { FAILED };
    let status = run_command(arguments, &matches, variables, &reporter).unwrap_or_else(|error| {
        reporter.print_failure_report(&error);
        reporter.print_error(&error);
        error_status
    });
    reporter.print_timings();
    std::process::exit(status)
}

#[expect(clippy::disallowed_methods, reason = "this is where the environment is read")]
fn read_variables() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

fn locate_cache_directory(variables: &BTreeMap<String, String>) -> Result<PathBuf> {
    let get_path = |name: &str| variables.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(directory) = get_path("DIECAST_CACHE_DIR") {
        return Ok(directory);
    }
    let cache_home = get_path("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(cache_home.context("there is no cache directory: set `DIECAST_CACHE_DIR` or `HOME`")?.join("diecast"))
}

fn read_cache_limit(variables: &BTreeMap<String, String>) -> Result<u64> {
    let Some(text) = variables.get("DIECAST_CACHE_MAX_SIZE").filter(|text| !text.is_empty()) else {
        return Ok(DEFAULT_MAX_BYTES);
    };
    values::parse_size(text).with_context(|| format!("`DIECAST_CACHE_MAX_SIZE` is `{text}`"))
}

/// The device and inode of each file that standard output or standard error is redirected to.
fn list_log_files() -> Vec<(u64, u64)> {
    let streams = [rustix::fs::fstat(std::io::stdout()), rustix::fs::fstat(std::io::stderr())];
    streams.into_iter().flatten().map(|status| (status.st_dev, status.st_ino)).collect()
}

/// Returns the exit status.
#[expect(clippy::disallowed_methods, reason = "this is where the clock and the working directory are read")]
fn run_command(
    arguments: Arguments,
    matches: &ArgMatches,
    variables: BTreeMap<String, String>,
    reporter: &Arc<Reporter>,
) -> Result<i32> {
    let max_cache_bytes = read_cache_limit(&variables)?;
    let observer = reporter.clone();
    let context = Arc::new(api::create_host_context(HostOptions {
        cache_directory: locate_cache_directory(&variables)?,
        variables,
        working_directory: std::env::current_dir().context("cannot read the working directory")?,
        helper_path: api::OWN_EXECUTABLE.into(),
        clock: jiff::Timestamp::now,
        log_files: list_log_files(),
        observer: Arc::new(move |event| observer.handle_event(&event)),
        secrets: reporter.secrets.clone(),
    })?);
    let _cleanup = CleanupGuard::install(&context, reporter, arguments.command.is_interactive())?;
    let debug_arguments = debug_arguments::list_debug_arguments(matches);
    let invocation = Invocation { context, reporter, debug_arguments };
    let status = commands::run_command(arguments.command, &invocation);
    invocation.context.enforce_cache_limit(max_cache_bytes);
    status
}
