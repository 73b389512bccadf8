//! Takes one node from its environments to its package.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;

use super::build_cache::{Artifact, BuiltPackage, Origin, store_build};
use super::event::Event;
use super::log::Log;
use super::prepared::list_dependency_keys;
use super::script_task::run_with_script;
use super::stage_records::list_stages;
use super::task_results::{BuildOutput, InstalledLicenses, SourceReport, TaskResults};
use super::workspace::open_build;
use crate::build::{Build, Wheels};
use crate::packaging::{LibrarySource, LicenseDirectory, Packager};
use crate::plan::NodeId;
use crate::record::{BuildRecord, compute_variable_checksum};

/// Runs the script of `id` and writes its package, unless the package is reused and no other node needs the script.
/// The result of `format_debug_command` is suggested if the script fails.
pub fn run_build_task(
    results: &TaskResults,
    id: NodeId,
    format_debug_command: impl FnOnce() -> Option<String>,
) -> Result<()> {
    let prepared = results.prepared;
    let resolved = prepared.resolved;
    let label = resolved.plan().format_label(id);
    let reused = prepared.lookups[id].reused.as_ref();
    if !prepared.running.contains(&id) {
        if let Some(Artifact::Built(built)) = reused
            && resolved.is_requested(id)
        {
            for warning in &built.products.warnings {
                resolved.session().emit(Event::Warning(&format!("{label}: {warning}")));
            }
        }
        return Ok(());
    }
    let needs_package = resolved.plan().get_package(id).is_some() && reused.is_none() && resolved.is_requested(id);
    let mut log = Log::create(resolved.session(), label, prepared.get_log_path(id))?;
    let result = open_build(results, id, &mut log, |build, log| {
        let licenses = InstalledLicenses::from_build(&build);
        let (script, artifact) = run_with_script(results, id, build, log, |build, wheels, source_report, log| {
            if !needs_package {
                return Ok(None);
            }
            log.start_step("writing the package");
            Ok(Some(Artifact::Built(write_package(results, id, build, wheels, source_report, log)?)))
        })?;
        Ok(BuildOutput { script, licenses, artifact })
    });
    let result = result.map(|output| results.record_build(id, output));
    results.compilers.finish_script(id);
    release_base(results, id);
    if result.is_err() {
        log.debug_command = format_debug_command();
    }
    log.finish(result)
}

/// A stage can be large, so it is removed as soon as the last output that starts from it is built.
fn release_base(results: &TaskResults, id: NodeId) {
    let nodes = &results.prepared.resolved.plan().nodes;
    let Some(base) = nodes[id].base else { return };
    let is_pending = |other: &NodeId| {
        nodes[*other].base == Some(base) && results.get_build(*other).is_none_or(|output| output.artifact.is_none())
    };
    if !results.prepared.running.iter().any(is_pending) {
        results.stages.lock().remove(&base);
    }
}

/// `source_reports` are those of `id` and of the nodes that it inherits from.
fn create_record(
    results: &TaskResults,
    id: NodeId,
    build: &Build,
    source_reports: &[&SourceReport],
) -> Result<BuildRecord> {
    let prepared = results.prepared;
    let source_variables: BTreeMap<String, String> =
        source_reports.iter().flat_map(|report| report.variables.clone()).collect();
    let checksums = match &prepared.resolved.project.replayed {
        Some(record) => record.source_variables.clone(),
        None => source_variables
            .iter()
            .map(|(name, value)| (name.clone(), compute_variable_checksum(name, value)))
            .collect(),
    };
    let dependency_keys = list_dependency_keys(prepared.resolved, &prepared.lookups, id);
    let inputs = prepared.inputs.collect_inputs(id, dependency_keys, &source_variables)?;
    let vendored = source_reports.iter().flat_map(|report| report.vendored.lock_files.clone()).collect();
    let mut record = BuildRecord { vendored, ..inputs.into_record(build.list_detected_sdks(), checksums) };
    // The rebuild of an older record must not gain these fields.
    let replayed = prepared.resolved.project.replayed.as_ref();
    if replayed.is_none_or(|original| !original.vendored_components.is_empty()) {
        let components = source_reports.iter().flat_map(|report| report.vendored.components.clone());
        record.vendored_components = components.sorted().dedup().collect();
    }
    if replayed.is_none_or(|original| !original.stages.is_empty()) {
        record.stages = list_stages(results, id, &InstalledLicenses::from_build(build), &record)?;
    }
    Ok(record)
}

/// The package that installed the library at `path`, which is relative to the sandbox root, for `build`.
fn locate_library(results: &TaskResults, id: NodeId, build: &Build, path: &Path) -> Result<Option<LibrarySource>> {
    let resolved = results.prepared.resolved;
    let tools = build.build_environment.iter().map(|installed| (installed, &build.resolved.build));
    for (installed, solved) in tools.chain([(&build.host, &build.resolved.host)]) {
        let relative_path = path.strip_prefix(&installed.prefix_directory).ok();
        let names = relative_path.and_then(|path| installed.manifest.libraries.get(path));
        let Some(package) = names.and_then(|names| solved.find_package(names.last()?)) else { continue };
        let directory = if package.is_sibling() {
            results.extract_sibling(package)?
        } else {
            resolved.session().channels.get_package_directory(package, &resolved.project.channels[id])?
        };
        return Ok(Some(LibrarySource { package: package.clone(), directory }));
    }
    Ok(None)
}

fn write_package(
    results: &TaskResults,
    id: NodeId,
    build: &Build,
    wheels: &Wheels,
    source_report: &SourceReport,
    log: &mut Log,
) -> Result<BuiltPackage> {
    let prepared = results.prepared;
    let options = prepared.options;
    let resolved = prepared.resolved;
    let project = resolved.project;
    let package_id = resolved.get_package_id(id)?;
    let package = project.plan.get_package(id).context("a node with a package id has no package")?;
    let secrets = project.session.copy_secrets();
    let inherited_reports =
        project.plan.list_ancestors(id).filter_map(|base| Some(&results.get_build(base)?.script.source_report));
    let source_reports = std::iter::once(source_report).chain(inherited_reports).collect_vec();
    let record = create_record(results, id, build, &source_reports)?;
    let recipe_entries = if options.include_recipe && package.include_recipe {
        let mut entries = project.get_recipe_files()?.list_entries(build.context.recipe_layer)?;
        entries.push(record.to_entry(&secrets)?);
        entries
    } else {
        vec![record.to_digest_entry(&secrets)?]
    };
    let recipe_directory = &project.plan.recipe.directory;
    let license_directory = match project.replayed {
        Some(_) => LicenseDirectory::Package(recipe_directory.with_file_name("")),
        None => LicenseDirectory::Recipe(recipe_directory.clone()),
    };
    let packager = Packager {
        build,
        package,
        id: package_id,
        dependencies: &resolved.resolver.compute_final_dependencies(id)?,
        exporters: resolved.resolver.list_exporters(id),
        tests: &resolved.list_tests(id)?,
        archive_options: options.archive_options,
        strictness: results.prepared.inputs.get_strictness(id),
        secrets: &secrets,
        extra_meta: &options.extra_meta,
        recipe: recipe_entries,
        license_directory,
        locate_library: &|path| locate_library(results, id, build, path),
    };
    let directory = project.session.cache().create_temp_directory()?;
    // An error in making a wheel portable must not fail the rebuild of a package whose wheel never was.
    let skips_wheels = project.replayed.as_ref().is_some_and(BuildRecord::is_from_early_builder);
    let without_wheels = Wheels { built: Vec::new(), entry_points: wheels.entry_points.clone() };
    let mut products = packager.write_products(if skips_wheels { &without_wheels } else { wheels }, &directory)?;
    for warning in &products.warnings {
        log.warn(warning);
    }
    products.warnings.extend(source_reports.iter().flat_map(|report| report.warnings.clone()));
    let built = BuiltPackage { directory, products, origin: Origin::Built };
    let lookup = &prepared.lookups[id];
    let lacks_dependency = source_report.vendored.is_incomplete || results.lacks_dependency(id);
    if lookup.is_cacheable && !lacks_dependency && !options.check_reproducible && project.replayed.is_none() {
        store_build(project.session.cache(), &lookup.key, &built, options.force)?;
    }
    Ok(built)
}
