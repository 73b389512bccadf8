//! Runs the commands that plan and build channels.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::channel_arguments::{ChannelCommand, ChannelDirectoryArguments, ExecutionArguments, ExecutorKind};
use super::format::{
    format_bumped_recipes, format_lock_report, format_mermaid_graph, format_outcomes, format_plan, format_recipe_diff,
};
use super::invocation::{Invocation, to_exit_status};
use super::options::resolve_directory;
use super::publish_commands::{run_channel_publish, run_log, run_query};
use super::reporter::Reporter;
use crate::channel_build::{self, BuildNumbers, ChannelConfig, ChannelPlan, Slurm};
use crate::diagnostic::create_hinted_error;
use crate::fs;
use crate::pipeline::{BuildOptions, Outcome, RecipeSelection, Session, SkipExisting, TestMode};

/// A `channel.yaml` with the command line applied to it.
struct OpenChannel {
    session: Arc<Session>,
    config: ChannelConfig,
    selection: RecipeSelection,
}

/// Restricts the channel to `platforms`. One that lists none is rendered for them, as by `build`, and for the build
/// platform, whose packages a cross build needs.
fn select_platforms(config: &mut ChannelConfig, selection: &mut RecipeSelection, platforms: Vec<Subdir>) -> Result<()> {
    let matrix = &mut selection.matrix;
    matrix.allowed_platforms = config.platforms.clone();
    let mut requested = platforms.iter().copied().filter(|platform| *platform != Subdir::NoArch);
    if config.platforms.is_empty() {
        if requested.any(|platform| platform != matrix.build_platform) {
            matrix.target_platforms = [vec![matrix.build_platform], platforms.clone()].concat();
        }
    } else if let Some(platform) = requested.find(|platform| !config.platforms.contains(platform)) {
        bail!(
            "`--target-platform` is `{platform}`, and the channel's `platforms` are {}",
            config.platforms.iter().join(", ")
        );
    }
    config.filter.platforms = platforms;
    Ok(())
}

fn open_channel(arguments: ChannelDirectoryArguments, invocation: &Invocation) -> Result<OpenChannel> {
    let context = &invocation.context;
    let mut config = ChannelConfig::read(&arguments.channel_directory, &context.working_directory)?;
    if let Some(target) = arguments.to {
        let is_path = !target.contains(':') && !target.is_empty() && !target.starts_with('~');
        config.publish_target =
            Some(if is_path { context.working_directory.join(target).display().to_string() } else { target });
    }
    let mut settings = arguments.access.into_settings(context)?;
    // `debug` does not read `channel.yaml`, so it gets what that adds as options.
    let pins = config.pins.iter().map(|path| format!("--variant-config={}", path.display()));
    // `debug` rejects a variant key that its recipe does not use.
    let forwarded = invocation.debug_arguments.iter().filter(|word| !word.starts_with("--variant=")).cloned();
    let mut debug_arguments: Vec<String> = pins.chain(forwarded).collect();
    if !config.upstream.is_empty() && !settings.override_channels {
        settings.override_channels = true;
        debug_arguments.push("--override-channels".to_owned());
    }
    // A channel may list the directory that it is published to before that exists.
    let target_path =
        config.publish_target.as_ref().and_then(|target| fs::normalize_path(&config.directory.join(target)));
    let missing_target = target_path.filter(|path| !path.exists());
    for channel in config.upstream.iter().filter(|channel| missing_target.as_deref() != Some(Path::new(channel))) {
        settings.channels.push(channel.clone());
        debug_arguments.push(format!("--channel={channel}"));
    }
    if arguments.output_dir.is_none() {
        debug_arguments.push(format!("--output-dir={}", config.output_directory.display()));
    }
    settings.debug_arguments = Some(debug_arguments);
    let mut selection = context.select_all_builds(arguments.output_dir.as_ref().unwrap_or(&config.output_directory))?;
    selection.sources_directory = resolve_directory(context, arguments.sources)?;
    selection.pins = config.pins.clone();
    config.filter.variant_values.extend(arguments.matrix.collect_variant_values());
    if !arguments.only.is_empty() {
        config.filter.names = arguments.only;
    }
    select_platforms(&mut config, &mut selection, arguments.matrix.target_platform)?;
    Ok(OpenChannel { session: Session::new(context.clone(), settings)?, config, selection })
}

fn plan_channel(
    arguments: ChannelDirectoryArguments,
    invocation: &Invocation,
    options: BuildOptions,
    execution: Option<&ExecutionArguments>,
) -> Result<ChannelPlan> {
    let skip_existing = if arguments.skip_existing { SkipExisting::All } else { SkipExisting::None };
    let OpenChannel { session, config, selection } = open_channel(arguments, invocation)?;
    let locked = execution.is_some_and(|execution| execution.locked);
    let caches = execution.map(|execution| execution.caches.clone()).unwrap_or_default();
    let remote_cache = caches.select_remote_cache(config.remote_cache.as_ref())?;
    let mut options = config.package_settings.apply_to(options);
    if let Some(execution) = execution {
        options = execution.package.apply_to(options);
    }
    ChannelPlan::new(
        session,
        config,
        RecipeSelection { locked, ..selection },
        BuildOptions { skip_existing, remote_cache, explain: caches.explain, ..options },
    )
}

pub fn run_channel_command(command: ChannelCommand, invocation: &Invocation) -> Result<i32> {
    let reporter = invocation.reporter;
    let defaults = BuildOptions::new(invocation.context.core_count);
    match command {
        ChannelCommand::Plan { channel_directory, github_actions: true, .. } => {
            let OpenChannel { session, config, selection } = open_channel(channel_directory, invocation)?;
            reporter.print_data(channel_build::generate_workflow(&session, &config, &selection)?.trim_end())?;
        }
        ChannelCommand::Plan { channel_directory, json, mermaid, .. } => {
            let plan = plan_channel(channel_directory, invocation, defaults, None)?;
            let entries = plan.list_entries();
            if json {
                reporter.print_json(&entries)?;
            } else if mermaid {
                reporter.print_data(format_mermaid_graph(&entries))?;
            } else {
                reporter.print_data(format_plan(&entries))?;
            }
            plan.check_all_names()?;
        }
        ChannelCommand::Build { mut channel_directory, execution } => {
            let jobs = execution.jobs.map_or(defaults.jobs, usize::from);
            let options = BuildOptions { jobs, test_mode: execution.test, force: execution.force, ..defaults };
            let mut only = channel_directory.only.clone();
            if execution.report.is_some() {
                // A Slurm job repeats the command that submitted it, followed by its own key.
                only = Vec::from_iter(channel_directory.only.pop());
            }
            let plan = plan_channel(channel_directory, invocation, options, Some(&execution))?;
            let outcomes = build_channel(&plan, &execution, &only)?;
            return print_channel_outcomes(&outcomes, &execution, &plan.session, reporter);
        }
        ChannelCommand::Bump { channel_directory, dry_run } => run_bump(channel_directory, dry_run, invocation)?,
        ChannelCommand::Lock { channel_directory, update } => {
            let plan = plan_channel(channel_directory, invocation, defaults, None)?;
            let reports = channel_build::lock_channel(&plan, update.names.as_deref())?;
            for report in &reports {
                reporter.print_summary(&format_lock_report(report, &plan.session), true);
            }
            if reports.is_empty() {
                reporter.print_summary("every lock file is up to date", true);
            }
        }
        ChannelCommand::Publish { channel_directory, options } => {
            let build_options = BuildOptions { test_mode: TestMode::Skip, ..defaults };
            let plan = plan_channel(channel_directory, invocation, build_options, None)?;
            return run_channel_publish(&plan, &options, invocation);
        }
        ChannelCommand::Query(arguments) => return run_query(&arguments, invocation),
        ChannelCommand::Log(arguments) => return run_log(&arguments, invocation),
    }
    Ok(0)
}

fn run_bump(arguments: ChannelDirectoryArguments, dry_run: bool, invocation: &Invocation) -> Result<()> {
    let reporter = invocation.reporter;
    let keeps_published = arguments.skip_existing;
    let OpenChannel { session, config, selection } = open_channel(arguments, invocation)?;
    if config.build_numbers == BuildNumbers::Auto {
        reporter.print_summary("no recipe needs an edit, because the channel has `build_numbers: auto`", true);
        return Ok(());
    }
    if config.publish_target.is_none() {
        let hint = "add `publish:` to `channel.yaml`, or pass `--to`";
        return Err(create_hinted_error("the channel has no published packages to compare build numbers with", hint));
    }
    let recipes = channel_build::bump_channel(&session, &config, &selection, keeps_published, dry_run)?;
    if dry_run && !recipes.is_empty() {
        reporter.print_data(recipes.iter().map(|recipe| format_recipe_diff(&recipe.edit)).join("\n"))?;
    }
    reporter.print_summary(&format_bumped_recipes(&recipes, dry_run), true);
    Ok(())
}

/// If `only` is the key of one job, another executor has run its dependencies.
fn build_channel(plan: &ChannelPlan, execution: &ExecutionArguments, only: &[String]) -> Result<Vec<Outcome>> {
    if let [key] = only
        && (plan.has_job(key) || execution.report.is_some())
    {
        return channel_build::build_job(plan, key);
    }
    let partition = execution.gpu_partition.iter().map(|name| format!("--partition={name}"));
    let gpu_options = partition.chain(execution.gpu_option.clone()).collect_vec();
    match execution.executor {
        ExecutorKind::Local => {
            let has_slurm_options = !execution.slurm_option.is_empty() || !gpu_options.is_empty();
            ensure!(!has_slurm_options, "the options for Slurm need `--executor slurm`");
            channel_build::build_locally(plan, execution.keep_going)
        }
        ExecutorKind::Slurm => {
            let words = std::iter::once(std::env::current_exe()?.into_os_string()).chain(std::env::args_os().skip(1));
            let command =
                words.map(|word| word.into_string().ok().context("an argument is not UTF-8")).try_collect()?;
            let slurm = Slurm { command, options: execution.slurm_option.clone(), gpu_options };
            channel_build::build_on_slurm(plan, &slurm, execution.keep_going)
        }
    }
}

/// Returns the exit status.
fn print_channel_outcomes(
    outcomes: &[Outcome],
    execution: &ExecutionArguments,
    session: &Session,
    reporter: &Reporter,
) -> Result<i32> {
    let working_directory = &session.context.working_directory;
    if let Some(path) = &execution.report {
        fs::write_atomically(&working_directory.join(path), reporter.to_json(&outcomes)?.as_bytes())?;
    } else if let Some(path) = &execution.junit {
        let cases = outcomes.iter().map(Outcome::to_test_case).collect();
        reporter.write_junit(&working_directory.join(path), "channel", cases)?;
    }
    let is_success = outcomes.iter().all(Outcome::is_success);
    if outcomes.is_empty() {
        reporter.print_summary("everything is up to date", true);
    } else {
        reporter.print_summary(&format_outcomes(outcomes, session), is_success);
    }
    if execution.json {
        reporter.print_json(&outcomes)?;
    }
    Ok(to_exit_status(is_success))
}
