//! Runs the commands that write to a published channel, or read its state.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::format::{format_count, format_table};
use super::invocation::{Invocation, to_exit_status};
use super::options::AccessArguments;
use super::publish_arguments::{IndexArguments, LogArguments, PublishArguments, QueryArguments, YankArguments};
use super::reporter::Reporter;
use crate::attestation::{RunContext, Signer, SigningKey, identify_actor};
use crate::channel_build::{self, ChannelPlan, open_published_channel, open_target};
use crate::index::{Index, LogAction, LogEvent, Patches, is_package};
use crate::model::parse_spec;
use crate::pipeline::{Event, HostContext};
use crate::publish::{self, Action, Dependent, PublishOptions, PublishReport, Query, QueryMatch, Target, YankPlan};
use crate::redact::redact_channel_url;

fn read_patches(arguments: &IndexArguments, invocation: &Invocation) -> Result<Option<Patches>> {
    arguments.patches.as_ref().map(|path| Patches::read(path, &invocation.context.cache)).transpose()
}

fn create_publish_options(
    arguments: &PublishArguments,
    target: &str,
    base_directory: &Path,
    context: &HostContext,
) -> Result<PublishOptions> {
    let mut signing = None;
    if let Some(path) = &arguments.sign_key {
        let run_context = RunContext::detect(&context.host_environment, base_directory);
        let channel_url = arguments.channel_url.as_ref().map(|url| redact_channel_url(url.as_str()));
        let channel_url = channel_url.unwrap_or_else(|| publish::format_target_url(target, base_directory));
        signing = Some((Signer::new(SigningKey::read(path)?, run_context, context.clock), channel_url));
    }
    let actor = identify_actor(&context.host_environment);
    Ok(PublishOptions { dry_run: arguments.dry_run, write_page: false, patches: None, actor, signing })
}

pub fn run_index(directory: &Path, arguments: &IndexArguments, invocation: &Invocation) -> Result<i32> {
    let reporter = invocation.reporter;
    let patches = read_patches(arguments, invocation)?;
    let target = if let Some(url) = directory.to_str().filter(|text| text.contains("://")) {
        open_target(&*invocation.open_session(AccessArguments::default())?, url, Path::new(""), true)?
    } else {
        if fs_err::read_dir(directory)?.flatten().any(|entry| is_package(&entry.file_name().to_string_lossy())) {
            invocation.context.emit(Event::Warning(
                "packages count only in a platform's subdirectory; `diecast publish FILE... --to DIR` puts them there",
            ));
        }
        Target::Indexed(Index::lock_published(directory)?)
    };
    let index = target.require_index("`index`")?;
    index.evict_unverified_entries()?;
    if let Some(patches) = &patches {
        index.store_patches(patches)?;
    }
    let summary = index.update(invocation.context.clock)?;
    publish::refresh_all_pages(index)?;
    if arguments.page {
        index.write_page()?;
    }
    for error in &summary.errors {
        reporter.print_error(error);
    }
    let listed = format_count(summary.listed_count, "package");
    reporter.print_summary(&format!("`{}` lists {listed}; {} read", directory.display(), summary.read_count), true);
    Ok(to_exit_status(summary.errors.is_empty()))
}

pub fn run_publish(
    files: &[PathBuf],
    target: &str,
    arguments: &PublishArguments,
    index_arguments: &IndexArguments,
    invocation: &Invocation,
) -> Result<i32> {
    let session = invocation.open_session(AccessArguments::default())?;
    let options = PublishOptions {
        write_page: index_arguments.page,
        patches: read_patches(index_arguments, invocation)?,
        ..create_publish_options(arguments, target, &session.context.working_directory, &session.context)?
    };
    print_published(&channel_build::publish_files(&session, files, target, &options)?, arguments, invocation.reporter)?;
    Ok(0)
}

fn warn_about_omitted(errors: &[anyhow::Error], reporter: &Reporter) {
    for error in errors {
        reporter.handle_event(&Event::Warning(&format!("{error:#}; it is left out of the index")));
    }
}

fn print_published(published: &PublishReport, arguments: &PublishArguments, reporter: &Reporter) -> Result<()> {
    warn_about_omitted(&published.errors, reporter);
    if arguments.json {
        let files = published.files.iter().map(|(path, action)| json!({ "path": path, "action": action }));
        return reporter.print_json(&files.collect_vec());
    }
    let added = if arguments.dry_run { "to add" } else { "added" };
    let describe_action = |action: &Action| match action {
        Action::Add => added,
        Action::Keep => "there already",
        Action::Omit => "left out: the service takes no such file",
    };
    let rows = published.files.iter().map(|(path, action)| vec![path.clone(), describe_action(action).to_owned()]);
    let added_count = published.files.iter().filter(|(_, action)| *action == Action::Add).count();
    let text = format!("{}\n{} {added}", format_table(&rows.collect_vec()), format_count(added_count, "file"));
    if arguments.dry_run {
        return reporter.print_data(text);
    }
    reporter.print_summary(&text, true);
    Ok(())
}

pub fn run_channel_publish(plan: &ChannelPlan, arguments: &PublishArguments, invocation: &Invocation) -> Result<i32> {
    let (published, withheld) = channel_build::publish_channel(plan, |target, directory| {
        create_publish_options(arguments, target, directory, &invocation.context)
    })?;
    print_published(&published, arguments, invocation.reporter)?;
    ensure!(withheld.is_empty(), "these are not built, or need one that is not:\n  {}", withheld.join("\n  "));
    Ok(0)
}

fn format_dependents(dependents: &[Dependent]) -> String {
    let create_row = |dependent: &Dependent| {
        let relation = match &dependent.requirement {
            Some(spec) if dependent.is_unsatisfied => format!("needs `{spec}`, which no other package here satisfies"),
            Some(spec) => format!("needs `{spec}`"),
            None => format!("was built with {}", dependent.yanked_path),
        };
        vec![dependent.path.clone(), relation]
    };
    if dependents.is_empty() {
        return "no package of the channel depends on it".to_owned();
    }
    format!("these depend on it:\n{}", format_table(&dependents.iter().map(create_row).dedup().collect_vec()))
}

pub fn run_yank(arguments: &YankArguments, invocation: &Invocation) -> Result<i32> {
    let Invocation { context, reporter, .. } = invocation;
    let session = invocation.open_session(AccessArguments::default())?;
    let reason = arguments.reason.as_deref().map(str::trim);
    ensure!(reason != Some(""), "`--reason` is empty");
    let open = |is_writing| open_target(&session, &arguments.from, &context.working_directory, is_writing);
    let mut plan = {
        let target = open(false)?;
        let index = target.require_index("`yank`")?;
        ensure!(target.exists()?, "nothing is published at `{}`", redact_channel_url(&arguments.from));
        YankPlan::new(index, &arguments.files)?
    };
    if arguments.undo {
        plan.dependents.clear();
    } else {
        reporter.print_summary(&format_dependents(&plan.dependents), true);
    }
    if !arguments.dry_run {
        let action = if arguments.undo { LogAction::Unyank } else { LogAction::Yank };
        let mut event = LogEvent::new(action, identify_actor(&context.host_environment), (context.clock)(), Vec::new());
        event.reason = reason.map(str::to_owned);
        warn_about_omitted(&plan.apply(open(true)?.require_index("`yank`")?, event, context.clock)?, reporter);
    }
    let result = match (arguments.undo, arguments.dry_run) {
        (false, false) => "yanked",
        (false, true) => "to yank",
        (true, false) => "restored",
        (true, true) => "to restore",
    };
    let rows = plan.files.iter().map(|file| vec![file.path.clone(), result.to_owned()]).collect_vec();
    let text = format!("{}\n{} {result}", format_table(&rows), format_count(rows.len(), "file"));
    if arguments.json {
        reporter.print_json(&plan)?;
    } else if arguments.dry_run {
        reporter.print_data(text)?;
    } else {
        reporter.print_summary(&text, true);
    }
    Ok(0)
}

pub fn run_query(arguments: &QueryArguments, invocation: &Invocation) -> Result<i32> {
    let reporter = invocation.reporter;
    let query = Query {
        built_with: arguments.built_with.iter().map(|spec| publish::parse_input_spec(spec)).try_collect()?,
        depends_on: arguments.depends_on.iter().map(|spec| parse_spec(spec)).try_collect()?,
    };
    let session = invocation.open_session(AccessArguments::default())?;
    let target = open_published_channel(&session, arguments.to.as_ref().unwrap_or(&arguments.channel))?;
    let result = query.run(&target, session.cache())?;
    if !result.unrecorded_paths.is_empty() {
        let paths = result.unrecorded_paths.join("\n  ");
        reporter
            .handle_event(&Event::Warning(&format!("these have no build record, so they may match too:\n  {paths}")));
    }
    let create_row = |found: &QueryMatch| {
        let built_with = found.built_with.iter().map(|input| format!("built with {input}"));
        let depends_on = found.depends_on.iter().map(|spec| format!("depends on {spec}"));
        let notes = built_with.chain(depends_on).chain(found.yanked.then(|| "yanked".to_owned()));
        vec![found.path.clone(), notes.format("; ").to_string()]
    };
    if arguments.json {
        reporter.print_json(&result.matches)?;
    } else if !result.matches.is_empty() {
        reporter.print_data(format_table(&result.matches.iter().map(create_row).collect_vec()))?;
    }
    reporter.print_summary(&format!("{} found", format_count(result.matches.len(), "package")), true);
    Ok(0)
}

fn format_log_event(event: &LogEvent) -> String {
    let action = match event.action {
        LogAction::Publish => "published",
        LogAction::Yank => "yanked",
        LogAction::Unyank => "restored",
    };
    let run = event.actor.run.as_ref().map(|run| format!(" in {run}")).unwrap_or_default();
    let reason = event.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let heading = format!("{} {action} by {}{run}{reason}", event.time, event.actor.user);
    let rows = event.files.iter().map(|file| {
        vec![file.path.clone(), file.sha256.clone(), if file.was_present { "was there already" } else { "" }.to_owned()]
    });
    format!("{}\n{}", heading.replace(char::is_control, " "), format_table(&rows.collect_vec()))
}

pub fn run_log(arguments: &LogArguments, invocation: &Invocation) -> Result<i32> {
    let session = invocation.open_session(AccessArguments::default())?;
    let log = open_published_channel(&session, arguments.to.as_ref().unwrap_or(&arguments.channel))?.read_log()?;
    if arguments.json {
        invocation.reporter.print_json(&log.events)?;
    } else if log.events.is_empty() {
        invocation.reporter.print_summary("the channel has no publish log", true);
    } else {
        invocation.reporter.print_data(log.events.iter().map(format_log_event).format("\n"))?;
    }
    Ok(0)
}
