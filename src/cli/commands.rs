//! Runs each command and prints its result. Data goes to standard output, everything else to standard error.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use indicatif::HumanBytes;
use itertools::Itertools;
use serde_json::json;

use super::arguments::{BumpArguments, CacheCommand, Command};
use super::channel_commands::run_channel_command;
use super::debug_commands::run_debug_command;
use super::format::{
    format_count, format_inspection, format_lock_report, format_outcomes, format_rendered, format_table,
    format_test_result,
};
use super::hidden_options::create_command;
use super::invocation::{Invocation, Recipes, to_exit_status};
use super::options::{AccessArguments, BuildArguments};
use super::publish_commands::{run_index, run_publish, run_yank};
use super::sbom_command::run_sbom;
use super::verify_command::run_verify;
use crate::cache::{PruneOptions, PruneSummary};
use crate::channel_build::build_recipes;
use crate::environment::quote_shell_word;
use crate::pipeline::{self, BumpReport, Event, Outcome, ProjectSource, TestFilter, TestResult};
use crate::{diff, inspect};

const DEFAULT_PRUNE_AGE: Duration = Duration::from_hours(30 * 24);

/// Returns the exit status, as each `run_` function does.
pub fn run_command(command: Command, invocation: &Invocation) -> Result<i32> {
    let open_recipes = |common| Recipes::new(common, invocation);
    match command {
        Command::New { project, pypi, recipe, matrix, channels } => {
            let source = pypi.map_or(ProjectSource::Directory(project), ProjectSource::Pypi);
            run_new(&source, &recipe, matrix, channels.into(), invocation)
        }
        Command::Build { common, render_only: true, with_solve, .. } => {
            run_render(&open_recipes(common)?, true, with_solve, invocation)
        }
        Command::Build { common, options, output: true, .. } => run_output(&open_recipes(common)?, options, invocation),
        Command::Build { common, options, json, .. } => run_build(&open_recipes(common)?, options, json, invocation),
        Command::Render { common, json, with_solve } => {
            run_render(&open_recipes(common)?, json, with_solve, invocation)
        }
        Command::Test { package, package_file, test_index, tag, junit, access } => {
            let filter = TestFilter { index: test_index, tags: tag };
            run_test(&package.or(package_file).unwrap_or_default(), &filter, junit, access, invocation)
        }
        Command::Lock { common, update } => run_lock(&open_recipes(common)?, update.names.as_deref(), invocation),
        Command::Bump(arguments) => run_bump(arguments, invocation),
        Command::Verify { package, wheel, sources, access, attestations } => {
            run_verify(&package, &wheel, sources, access, &attestations, invocation)
        }
        Command::Diff { first, second, payload, json } => run_diff(&first, &second, payload, json, invocation),
        Command::Inspect { package, json } => run_inspect(&package, json, invocation),
        Command::Index { directory, index_options } => run_index(&directory, &index_options, invocation),
        Command::Publish { files, to, options, index_options } => {
            run_publish(&files, &to, &options, &index_options, invocation)
        }
        Command::Sbom(arguments) => run_sbom(arguments, invocation),
        Command::Yank(arguments) => run_yank(&arguments, invocation),
        Command::Channel(command) => run_channel_command(*command, invocation),
        Command::Debug { subcommand, target, shell } => {
            run_debug_command(subcommand.map(|command| *command), target, shell, invocation)
        }
        Command::Cache(CacheCommand::Info { json }) => run_cache_info(json, invocation),
        Command::Cache(CacheCommand::Prune { older_than, max_size }) => run_prune(older_than, max_size, invocation),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut create_command(), "diecast", &mut script);
            invocation.reporter.print_data(String::from_utf8(script)?.trim_end())?;
            Ok(0)
        }
    }
}

fn run_new(
    source: &ProjectSource,
    recipe_directory: &Path,
    with_matrix: bool,
    access: AccessArguments,
    invocation: &Invocation,
) -> Result<i32> {
    let session = invocation.open_session(access)?;
    let paths = pipeline::create_recipe(&session, source, recipe_directory, with_matrix)?;
    let paths = paths.iter().map(|path| format!("`{}`", path.display())).join(" and ");
    let argument = quote_shell_word(&recipe_directory.to_string_lossy())?;
    invocation.reporter.print_summary(&format!("wrote {paths}\nnext: diecast build -r {argument}"), true);
    Ok(0)
}

/// Prints the paths that the packages would have.
fn run_output(recipes: &Recipes, arguments: BuildArguments, invocation: &Invocation) -> Result<i32> {
    let extension = arguments.into_options(&invocation.context)?.archive_options.extension();
    for path in &recipes.paths {
        for output in pipeline::render_recipe(&recipes.session, path, &recipes.selection, true)? {
            let package = output.package;
            let build_string = package.build_string.unwrap_or_default();
            let file_name = format!("{}-{}-{build_string}{extension}", package.name, package.version);
            let file = recipes.selection.output_directory.join(package.subdir).join(file_name);
            invocation.reporter.print_data(file.display())?;
        }
    }
    Ok(0)
}

fn run_build(recipes: &Recipes, arguments: BuildArguments, json: bool, invocation: &Invocation) -> Result<i32> {
    recipes.require_native()?;
    let options = arguments.into_options(&invocation.context)?;
    let outcomes = build_recipes(&recipes.session, &recipes.paths, &recipes.selection, &options)?;
    let is_success = outcomes.iter().all(Outcome::is_success);
    invocation.reporter.print_summary(&format_outcomes(&outcomes, &recipes.session), is_success);
    if json {
        invocation.reporter.print_json(&outcomes)?;
    }
    Ok(to_exit_status(is_success))
}

fn run_render(recipes: &Recipes, json: bool, should_solve: bool, invocation: &Invocation) -> Result<i32> {
    let mut outputs = Vec::new();
    for path in &recipes.paths {
        outputs.extend(pipeline::render_recipe(&recipes.session, path, &recipes.selection, should_solve)?);
    }
    if outputs.is_empty() {
        invocation.context.emit(Event::Warning("every variant is skipped"));
    }
    if json {
        invocation.reporter.print_json(&outputs)?;
    } else {
        invocation.reporter.print_data(format_rendered(&outputs))?;
    }
    Ok(0)
}

fn run_test(
    package: &Path,
    filter: &TestFilter,
    junit_path: Option<PathBuf>,
    access: AccessArguments,
    invocation: &Invocation,
) -> Result<i32> {
    let session = invocation.open_session(access)?;
    let (package_id, cases) = pipeline::test_package(&session, package, filter)?;
    let result = TestResult::from_cases(&cases);
    if let Some(path) = junit_path {
        let path = invocation.context.working_directory.join(path);
        invocation.reporter.write_junit(&path, &package_id.to_string(), cases)?;
    }
    let is_success = result != TestResult::Failed;
    invocation.reporter.print_summary(&format!("{}: {}", package.display(), format_test_result(&result)), is_success);
    Ok(to_exit_status(is_success))
}

fn run_lock(recipes: &Recipes, update: Option<&[String]>, invocation: &Invocation) -> Result<i32> {
    for path in &recipes.paths {
        let report = pipeline::lock_recipe(&recipes.session, path, &recipes.selection, update)?;
        invocation.reporter.print_summary(&format_lock_report(&report, &recipes.session), true);
    }
    Ok(0)
}

fn run_bump(arguments: BumpArguments, invocation: &Invocation) -> Result<i32> {
    let session = invocation.open_session(AccessArguments::default())?;
    let mut selection = invocation.context.select_all_builds(Path::new("output"))?;
    selection.matrix.variant_files = arguments.variant_config;
    let BumpReport { path, old_version, new_version } =
        pipeline::bump_recipe(&session, &arguments.recipe, &selection, arguments.new_version.as_deref())?;
    let path = session.display_path(&path);
    let summary = if old_version == new_version {
        format!("`{path}` is already at {old_version}")
    } else {
        format!("wrote `{path}`: {old_version} -> {new_version}")
    };
    invocation.reporter.print_summary(&summary, true);
    Ok(0)
}

fn run_diff(first: &Path, second: &Path, is_payload_only: bool, json: bool, invocation: &Invocation) -> Result<i32> {
    let compare = if is_payload_only { diff::compare_payloads } else { diff::compare_archives };
    let differences = compare(first, second)?;
    if json {
        invocation.reporter.print_json(&differences)?;
    } else if differences.is_empty() {
        invocation.reporter.print_data(if is_payload_only {
            "the payloads are identical"
        } else {
            "the two are identical"
        })?;
    } else {
        invocation.reporter.print_data(differences.iter().join("\n"))?;
    }
    Ok(to_exit_status(differences.is_empty()))
}

fn run_inspect(package: &Path, json: bool, invocation: &Invocation) -> Result<i32> {
    let inspection = inspect::inspect_package(package, &invocation.context.cache.create_temp_directory()?)?;
    if json {
        invocation.reporter.print_json(&inspection)?;
    } else {
        invocation.reporter.print_data(format_inspection(&inspection))?;
    }
    Ok(0)
}

fn run_cache_info(json: bool, invocation: &Invocation) -> Result<i32> {
    let cache = &invocation.context.cache;
    let buckets = cache.measure_usage();
    if json {
        invocation.reporter.print_json(&json!({ "directory": cache.root(), "kinds": buckets }))?;
        return Ok(0);
    }
    let create_row = |name: &str, entry_count: usize, size| {
        vec![name.to_owned(), entry_count.to_string(), HumanBytes(size).to_string()]
    };
    let mut rows =
        buckets.iter().map(|bucket| create_row(bucket.bucket_name, bucket.entry_count, bucket.bytes)).collect_vec();
    let entry_count = buckets.iter().map(|bucket| bucket.entry_count).sum();
    rows.push(create_row("total", entry_count, buckets.iter().map(|bucket| bucket.bytes).sum()));
    invocation.reporter.print_data(format!("{}\n{}", cache.root().display(), format_table(&rows)))?;
    Ok(0)
}

fn run_prune(older_than: Option<Duration>, max_bytes: Option<u64>, invocation: &Invocation) -> Result<i32> {
    let older_than = if max_bytes.is_none() { older_than.or(Some(DEFAULT_PRUNE_AGE)) } else { older_than };
    let now = SystemTime::UNIX_EPOCH + (invocation.context.clock)().as_duration().unsigned_abs();
    let PruneSummary { removed_count, freed_bytes, .. } =
        invocation.context.cache.prune_entries(&PruneOptions { older_than, max_bytes }, now)?;
    let summary = format!("removed {} and freed {}", format_count(removed_count, "item"), HumanBytes(freed_bytes));
    invocation.reporter.print_summary(&summary, true);
    Ok(0)
}
