//! Publishes files that the user names, or what a channel has built.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use itertools::Itertools;

use super::graph::OutputId;
use super::plan::ChannelPlan;
use super::recipe_summary::DependencyKind;
use super::target::open_target;
use crate::diagnostic::create_hinted_error;
use crate::graph::find_reachable;
use crate::index::Patches;
use crate::parallel;
use crate::pipeline::{Event, Session};
use crate::publish::{PublishItem, PublishOptions, PublishReport};
use crate::record::artifact_metadata::{ArtifactMetadata, TestCoverage};

fn publish_items(
    session: &Session,
    items: Vec<PublishItem>,
    location: &str,
    base_directory: &Path,
    options: &PublishOptions,
) -> Result<PublishReport> {
    let task = "publish";
    let start_step = |step: &str| session.emit(Event::Step { task, step });
    start_step("comparing");
    let published = open_target(session, location, base_directory, !options.dry_run)
        .and_then(|target| target.publish(items, options, session.context.clock, &start_step));
    session.emit(Event::End { task });
    published
}

/// `paths` are packages, wheels and whole output directories.
pub fn publish_files(
    session: &Session,
    paths: &[PathBuf],
    location: &str,
    options: &PublishOptions,
) -> Result<PublishReport> {
    let items = parallel::try_map(session.context.core_count, paths.iter().collect(), |path| {
        PublishItem::collect_from_path(path)
    })?;
    publish_items(session, items.into_iter().flatten().collect(), location, &session.context.working_directory, options)
}

/// The outputs that are not built, and the unpublished ones that need one of those to run.
fn list_withheld_outputs(plan: &ChannelPlan) -> BTreeSet<OutputId> {
    let ids = 0..plan.states.len();
    let mut unpublished_dependents = vec![Vec::new(); ids.len()];
    for id in ids.clone().filter(|id| plan.states[*id].get_unpublished_package().is_some()) {
        for dependency in plan.graph.list_dependencies(id, DependencyKind::Run) {
            unpublished_dependents[dependency].push(id);
        }
    }
    let unbuilt = ids.filter(|id| plan.states[*id].get_current_package().is_none());
    find_reachable(unbuilt, |id| unpublished_dependents[id].iter().copied())
}

fn warn_about_untested(plan: &ChannelPlan) {
    for (state, planned) in plan.states.iter().zip(&plan.graph.outputs) {
        if !planned.tests_need_emulation
            && let Some(package) = state.get_unpublished_package()
            && ArtifactMetadata::read(&plan.selection.output_directory, package.sha256()).test_coverage
                == TestCoverage::None
        {
            plan.session.emit(Event::Warning(&format!("the tests of `{}` have not run", planned.label)));
        }
    }
}

fn explain_nothing_to_publish(plan: &ChannelPlan) -> anyhow::Error {
    for (state, planned) in plan.states.iter().zip(&plan.graph.outputs) {
        if let Some(reason) = &state.reason
            && state.same_name.is_some()
        {
            let hint = "run `diecast channel build`; list a log or report inside a `path` source in `.gitignore`";
            return create_hinted_error(format!("`{}` is out of date: {reason}", planned.label), hint);
        }
    }
    let mut outputs = plan.states.iter().zip(&plan.graph.outputs);
    match outputs.find_map(|(state, planned)| Some((state.reason.as_ref()?, &planned.label))) {
        Some((reason, label)) if !plan.built_packages.is_empty() => {
            create_hinted_error(format!("`{label}` is out of date: {reason}"), "run `diecast channel build`")
        }
        _ => anyhow!("nothing is built yet; run `diecast channel build` first"),
    }
}

/// Publishes each package that is built and up to date, if all that it needs to run is too. Also returns the labels of
/// the outputs that are left out. `create_options` receives the target and the channel's directory.
pub fn publish_channel(
    plan: &ChannelPlan,
    create_options: impl FnOnce(&str, &Path) -> Result<PublishOptions>,
) -> Result<(PublishReport, Vec<&str>)> {
    let Some(location) = &plan.config.publish_target else {
        let hint = "add `publish:` to `channel.yaml`, or pass `--to`";
        return Err(create_hinted_error("the channel has no target to publish to", hint));
    };
    if !plan.corrupt_packages.is_empty() {
        return Err(create_hinted_error(
            plan.corrupt_packages.join("\n"),
            "delete the file, and run `diecast channel build`",
        ));
    }
    plan.check_all_names()?;
    let withheld = list_withheld_outputs(plan);
    warn_about_untested(plan);
    let ready_digests: HashSet<&str> = (0..plan.states.len())
        .filter(|id| !withheld.contains(id))
        .filter_map(|id| Some(plan.states[id].get_current_package()?.sha256()))
        .collect();
    if ready_digests.is_empty() {
        return Err(explain_nothing_to_publish(plan));
    }
    let patches = match &plan.config.patches {
        Some(path) => Some(Patches::read(path, plan.session.cache())?),
        None => None,
    };
    // Published packages are included: an interrupted run may have sent a package but not its wheels.
    let mut items = Vec::new();
    for package in plan.built_packages.iter().filter(|package| ready_digests.contains(package.sha256())) {
        items.extend(PublishItem::collect_from_build(
            &plan.selection.output_directory,
            package.subdir,
            &package.file_name,
            &package.entry,
            plan.config.wheel_index_keys.as_deref(),
        )?);
    }
    let options = PublishOptions {
        write_page: plan.config.writes_page,
        patches,
        ..create_options(location, &plan.config.directory)?
    };
    let published = publish_items(&plan.session, items, location, &plan.config.directory, &options)?;
    Ok((published, withheld.into_iter().map(|id| plan.graph.outputs[id].label.as_str()).collect_vec()))
}
