//! Opens a shell inside one build of a recipe.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use globset::{Glob, GlobSet};
use itertools::Itertools;

use super::build_task::run_build_task;
use super::event::Event;
use super::failed_patch::FailedPatch;
use super::log::Log;
use super::options::{BuildOptions, TestMode};
use super::prepared::PreparedBuild;
use super::project::Project;
use super::resolved::ResolvedProject;
use super::saved_patches::{check_patch_path, save_patches};
use super::script_task::take_cached_script;
use super::task_results::TaskResults;
use super::test_task::open_package;
use super::workspace::{enable_compiler_cache, open_build, prepare_script};
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::environment::{DebugShell, quote_shell_word};
use crate::plan::{NodeId, Plan};
use crate::testing::create_test_runs;

/// Selects one build of a recipe.
pub enum BuildFilter {
    /// The only build with a script.
    Default,
    /// As in progress messages, such as `gemm linux-64 backend=cpu`.
    Name(String),
    OutputName(String),
    /// A glob for the file name or the path of its package.
    FileName(String),
}

pub struct DebugOptions {
    /// Run the script before the shell opens.
    pub after_script: bool,
    /// The new file that gets the edits to the source.
    pub patch_path: Option<PathBuf>,
    /// Unless empty: what runs instead of a shell.
    pub command: Vec<String>,
    /// Open the environment of the test with this number, as in `test 1 (script)`, instead of the build's.
    pub test_number: Option<usize>,
}

impl DebugOptions {
    fn get_shell(&self) -> DebugShell<'_> {
        DebugShell { runs_script_first: self.after_script, program: &self.command }
    }
}

/// Which script of a node is debugged.
#[derive(Clone, Copy)]
enum ScriptKind {
    Build,
    Test,
}

/// The label of `id`, with a number if an earlier node has the same.
fn format_build_name(plan: &Plan, id: NodeId) -> String {
    let label = plan.format_label(id);
    match (0..id).filter(|other| plan.format_label(*other) == label).count() {
        0 => label,
        earlier_count => format!("{label} #{}", earlier_count + 1),
    }
}

/// The nodes that satisfy `is_selected`: those with a script, if there are any.
fn list_candidates(plan: &Plan, kind: ScriptKind, is_selected: impl Fn(NodeId) -> bool) -> Vec<NodeId> {
    let selected = (0..plan.nodes.len()).filter(|id| is_selected(*id));
    let (with_script, others): (Vec<_>, Vec<_>) = selected.partition(|id| match kind {
        ScriptKind::Build => plan.nodes[*id].unit.steps.needs_sandbox(),
        ScriptKind::Test => plan.get_package(*id).is_some_and(|package| !package.tests.is_empty()),
    });
    if with_script.is_empty() { others } else { with_script }
}

/// The builds that are meant if none is named.
fn list_default_builds(project: &Project, kind: ScriptKind) -> Vec<NodeId> {
    let up_to = project.selection.up_to.as_ref();
    list_candidates(&project.plan, kind, |id| {
        up_to.is_none_or(|name| project.plan.nodes[id].unit.declared_name == *name)
    })
}

/// The packages that match a line of `pattern`. Each is a glob for a file name, or for a path that ends in a subdir and
/// a file name, as `build --output` prints. It is an error if none matches.
fn match_file_names(project: &Project, pattern: &str) -> Result<Vec<NodeId>> {
    let mut globs = GlobSet::builder();
    for line in pattern.lines() {
        let mut components = line.rsplit('/');
        let file_name = components.next().unwrap_or_default();
        let subdir = components.next().unwrap_or("*");
        globs.add(Glob::new(&format!("{subdir}/{file_name}")).context("`--output-id` is not a valid pattern")?);
    }
    let globs = globs.build()?;
    let resolved = ResolvedProject::resolve(project)?;
    let mut matching = Vec::new();
    let mut hint = "the recipe has:".to_owned();
    for id in resolved.list_requested_packages() {
        let package_id = resolved.get_package_id(id)?;
        let stem = format!("{}/{package_id}", project.plan.nodes[id].unit.subdir());
        if ["", ".conda", ".tar.bz2"].iter().any(|extension| globs.is_match(format!("{stem}{extension}"))) {
            matching.push(id);
        }
        hint += &format!("\n  {stem}.conda");
    }
    if matching.is_empty() {
        return Err(create_hinted_error(format!("`--output-id {pattern}` matches no package"), hint));
    }
    Ok(matching)
}

fn select_build(project: &Project, filter: &BuildFilter, kind: ScriptKind) -> Result<NodeId> {
    let plan = &project.plan;
    let mut candidates = match filter {
        BuildFilter::Default => list_default_builds(project, kind),
        BuildFilter::Name(name) => list_candidates(plan, kind, |id| format_build_name(plan, id) == *name),
        BuildFilter::OutputName(name) => list_candidates(plan, kind, |id| plan.nodes[id].unit.declared_name == *name),
        BuildFilter::FileName(pattern) => match_file_names(project, pattern)?,
    };
    let message = match (filter, candidates.as_slice()) {
        (_, [id]) => return Ok(*id),
        (BuildFilter::Name(name) | BuildFilter::OutputName(name), []) => format!("the recipe has no build `{name}`"),
        _ => format!("the recipe has {} such builds", candidates.len()),
    };
    if candidates.is_empty() {
        candidates = list_default_builds(project, kind);
    }
    let options = candidates.iter().map(|id| format!("\n  --build '{}'", format_build_name(plan, *id))).join("");
    Err(create_hinted_error(
        message,
        format!("choose one, or narrow them down with `--up-to` and `--variant`:{options}"),
    ))
}

/// The arguments with which `diecast debug` opens `id` as this run did.
fn list_debug_arguments(project: &Project, id: NodeId, kind: ScriptKind) -> Option<Vec<String>> {
    let recipe_path = project.session.display_path(&project.plan.recipe.file.path).to_string();
    let mut arguments = vec!["-r".to_owned(), recipe_path];
    if list_default_builds(project, kind) != [id] {
        arguments.extend(["--build".to_owned(), format_build_name(&project.plan, id)]);
    }
    arguments.extend(project.session.settings.debug_arguments.clone()?);
    Some(arguments)
}

fn format_command(project: &Project, id: NodeId, kind: ScriptKind) -> Option<String> {
    // A credential is not recognized once it is quoted.
    let secrets = project.session.copy_secrets();
    let arguments = list_debug_arguments(project, id, kind)?;
    let words = arguments.iter().map(|word| quote_shell_word(&secrets.mask_all(word)).unwrap_or_default()).join(" ");
    Some(format!("diecast debug {words} --after-script"))
}

/// The command that runs the script of `id` as this run did, and opens a shell where it ends.
pub fn format_debug_command(project: &Project, id: NodeId) -> Option<String> {
    format_command(project, id, ScriptKind::Build)
}

/// The same for a test of `id`, once `--test` and its number are appended.
pub fn format_test_debug_command(project: &Project, id: NodeId) -> Option<String> {
    format_command(project, id, ScriptKind::Test)
}

/// Builds the package of `id` unless the cache has it, and opens `shell` where its test `number` would run.
fn debug_test(project: &Project, id: NodeId, number: usize, shell: DebugShell) -> Result<i32> {
    let session = &project.session;
    let label = project.plan.format_label(id);
    ensure!(project.plan.get_package(id).is_some(), "`{label}` is no package, so it has no tests");
    let resolved = ResolvedProject::resolve(project)?;
    let runs = create_test_runs(&resolved.list_tests(id)?)?;
    let Some(run) = runs.iter().find(|run| run.index + 1 == number) else {
        let names = if runs.is_empty() { "none".to_owned() } else { runs.iter().map(|run| &run.name).join(", ") };
        bail!("`{label}` has no test {number} that runs a script; it has {names}");
    };
    let options = BuildOptions::new(session.context.core_count);
    let needed = resolved.resolver.create_test_candidates(id)?.into_keys().collect_vec();
    let prepared = PreparedBuild::new(&resolved, &options, None)?.restrict_to_packages(&needed);
    let results = TaskResults::new(&prepared);
    for other in 0..project.plan.nodes.len() {
        run_build_task(&results, other, || format_debug_command(project, other))?;
    }
    let tester = resolved.create_tester(id)?;
    let environments = tester.solve_environments(run)?;
    open_package(&results, id, |subject| {
        let locate_sibling = |sibling: &_| results.extract_sibling(sibling);
        tester.enter_test(run, &environments, subject, &locate_sibling, |sandbox, workspace, command| {
            shell.run(sandbox, workspace, command)
        })
    })
}

/// Builds what `id` needs, installs its environments, stages its sources, and calls `work` before its script would run.
/// If `may_use_cache` and the cache has the script's result, the build has those files instead, and `work` gets true.
fn enter_build<T>(
    project: &Project,
    id: NodeId,
    may_use_cache: bool,
    work: impl FnOnce(&Build, bool) -> Result<T>,
) -> Result<T> {
    let session = &project.session;
    let options = BuildOptions { test_mode: TestMode::Skip, ..BuildOptions::new(session.context.core_count) };
    let resolved = ResolvedProject::resolve(project)?;
    let prepared = PreparedBuild::new(&resolved, &options, None)?.restrict_to_node(id);
    let results = TaskResults::new(&prepared);
    for earlier in 0..id {
        run_build_task(&results, earlier, || format_debug_command(project, earlier))?;
    }
    let label = project.plan.format_label(id);
    let mut log = Log::create(session, label.clone(), None)?;
    open_build(&results, id, &mut log, |mut build, log| {
        let cached = if may_use_cache { take_cached_script(&results, id, &build)? } else { None };
        if let Some((script, _)) = &cached {
            script.mount(&mut build)?;
            enable_compiler_cache(&results, id, &mut build)?;
            session.emit(Event::Note("the script's result is from the cache; `run-script` runs it again"));
        } else {
            prepare_script(&results, id, &mut build, log)?;
        }
        session.emit(Event::End { task: &label });
        let result = work(&build, cached.is_some());
        if let Some((script, key)) = cached {
            script.put_back(session.cache(), &key)?;
        }
        result
    })
}

/// Fills the cache with the environments and sources of a build. Returns the arguments with which `diecast debug`
/// opens that build.
pub fn set_up_debugging(mut project: Project, filter: &BuildFilter) -> Result<Vec<String>> {
    let id = select_build(&project, filter, ScriptKind::Build)?;
    let failed_patch = FailedPatch::remove_from_build(&mut project, id)?;
    enter_build(&project, failed_patch.map_or(id, |patch| patch.node_id), false, |_, _| Ok(()))?;
    list_debug_arguments(&project, id, ScriptKind::Build).context("the session has no command line")
}

/// Opens a shell, or runs a command, where a script of `project` would run. Returns its exit status.
pub fn debug_recipe(mut project: Project, filter: &BuildFilter, options: &DebugOptions) -> Result<i32> {
    if let Some(number) = options.test_number {
        return debug_test(&project, select_build(&project, filter, ScriptKind::Test)?, number, options.get_shell());
    }
    if let Some(path) = &options.patch_path {
        check_patch_path(&project.session.context.working_directory, path)?;
    }
    let id = select_build(&project, filter, ScriptKind::Build)?;
    let failed_patch = FailedPatch::remove_from_build(&mut project, id)?;
    let id = failed_patch.as_ref().map_or(id, |patch| patch.node_id);
    let (status, changes) =
        enter_build(&project, id, options.after_script && failed_patch.is_none(), |build, is_cached| {
            let partial = failed_patch.as_ref().map(|patch| patch.apply_partially(&project, build)).transpose()?;
            if !is_cached {
                build.substitute_prefix()?;
            }
            let shell = DebugShell { runs_script_first: options.after_script && !is_cached, ..options.get_shell() };
            let (status, edits) = build.run_debug_shell(shell)?;
            match partial {
                Some(partial) if !edits.is_empty() || options.patch_path.is_some() => {
                    Ok((status, partial.combine_with(edits)?))
                }
                _ => Ok((status, edits)),
            }
        })?;
    save_patches(&project, id, changes, failed_patch.as_ref(), options.patch_path.as_deref())?;
    Ok(status)
}
