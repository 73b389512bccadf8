//! Rebuilds a package from its own record, and compares the two.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::build_cache::{Artifact, BuiltPackage};
use super::context::HostContext;
use super::event::Event;
use super::executor::execute;
use super::options::{BuildOptions, RecipeSelection, Settings, TestMode};
use super::prepared::PreparedBuild;
use super::project::Project;
use super::resolved::ResolvedProject;
use super::session::Session;
use crate::diagnostic::create_hinted_error;
use crate::diff::{self, Difference};
use crate::record::artifact_metadata::ArtifactMetadata;
use crate::record::{
    BuildRecord, CONDA_BUILD_TESTS_DIRECTORY, CONTENTS_TESTS_PATH, GENERATED_RECIPE_FILES, describe_builder,
    is_displaced, restore_displaced_files,
};
use crate::sandbox::Isolation;
use crate::{archive, digest, fs};

/// The result of comparing a package with its rebuild.
pub struct Verification {
    /// The digest of the original package.
    pub sha256: String,
    /// How many wheels were compared too.
    pub wheel_count: usize,
    /// The diecast that built the package, if it is another version.
    pub other_builder: Option<String>,
    /// Empty if the rebuild gave the same bytes, apart from the files in which another version describes itself.
    pub differences: Vec<Difference>,
}

/// Emits a note for each variable and mount that the recorded build had and the rebuild lacks.
fn note_missing_inputs(session: &Session, record: &BuildRecord) {
    let emit_note =
        |input: String| session.emit(Event::Note(&format!("the rebuild runs without {input}, which the build had")));
    for name in record.conditions.env.iter().chain(&record.facts.secrets) {
        if !session.settings.access.variables.contains_key(name) {
            emit_note(format!("the variable `{name}`"));
        }
    }
    for path in &record.conditions.mounts {
        emit_note(format!("the mount at `{}`", path.display()));
    }
}

/// The record may come from anyone, so it cannot enable the network by itself.
fn check_network_access(project: &Project, record: &BuildRecord) -> Result<()> {
    let conditions = &record.conditions;
    if conditions.without_sandbox {
        let note = "the package was built without a sandbox, so its script could reach the network";
        project.session.emit(Event::Note(note));
    }
    let was_given_network = conditions.network && !conditions.without_sandbox;
    let needs_network = was_given_network || project.plan.nodes.iter().any(|node| node.unit.steps.network);
    if needs_network && !project.session.settings.access.allow_network {
        let hint = "pass `--allow-network` to rebuild it so";
        return Err(create_hinted_error("the package was built with the network enabled", hint));
    }
    Ok(())
}

/// The recipe directory of the package that is extracted in `package_directory`, without the builder's own files.
fn restore_recipe_directory(package_directory: &Path) -> Result<PathBuf> {
    let info_directory = package_directory.join("info");
    let directory = info_directory.join("recipe");
    ensure!(fs::is_directory(&info_directory) && fs::is_directory(&directory), "`info/recipe` is not a directory");
    for name in GENERATED_RECIPE_FILES {
        fs::remove(&directory.join(name))?;
    }
    restore_displaced_files(&directory)?;
    Ok(directory)
}

/// Also compares `wheels`, or else those that the output directory of `package` has of its build. An error means that
/// the package could not be rebuilt.
pub fn verify_package(
    context: &Arc<HostContext>,
    settings: Settings,
    package: &Path,
    wheels: &[PathBuf],
    sources_directory: Option<PathBuf>,
) -> Result<Verification> {
    let Some(record) = BuildRecord::from_package(package)? else {
        let hint = "only a package that diecast built with its recipe included can be verified";
        return Err(create_hinted_error("it has no build record", hint));
    };
    let conditions = &record.conditions;
    let platforms = record.renderings.first().context("the build record lists no build")?.platforms;
    let settings = Settings { sandbox_root: Some(conditions.root.clone()), debug_arguments: None, ..settings };
    let session = Session::new(context.clone(), settings)?;
    if !session.get_sandbox()?.is_isolated() && session.settings.isolation != Isolation::Off {
        let hint = "if you trust the package, pass `--sandbox off`";
        return Err(create_hinted_error("the host system has no sandbox to run the package's recipe in", hint));
    }
    note_missing_inputs(&session, &record);
    let temp_directory = session.cache().create_temp_directory()?;
    let package_directory = temp_directory.join("package");
    let sha256 = archive::extract_package(package, &package_directory)?;
    let recipe_directory = restore_recipe_directory(&package_directory)?;
    let selection = RecipeSelection {
        sources_directory,
        source_date_epoch: conditions.source_date_epoch,
        ..RecipeSelection::new(platforms.build, temp_directory.join("output"))
    };
    let project = Project::replay(&session, &recipe_directory, &selection, &record)?;
    check_network_access(&project, &record)?;
    let options = BuildOptions {
        archive_options: conditions.packaging,
        extra_meta: conditions.extra_meta.clone(),
        force: true,
        jobs: context.core_count,
        test_mode: TestMode::Skip,
        ..BuildOptions::new(context.core_count)
    };
    let resolved = ResolvedProject::resolve(&project)?;
    let prepared = PreparedBuild::new(&resolved, &options, None)?;
    let nodes = &project.plan.nodes;
    for source in (0..nodes.len()).flat_map(|id| &prepared.inputs.get_sources(id).sources) {
        if let Some(file) = &source.substitute {
            session.emit(Event::Note(&format!(
                "`{}` stands in for `{}`",
                session.display_path(file),
                source.format_label()
            )));
        }
    }
    let finished = execute(&prepared, |_| ())?;
    let id = nodes.iter().position(|node| node.produces(&record.output));
    let artifact = finished.results().get_artifact(id.context("the recipe does not give the package")?);
    let rebuilt = artifact.and_then(Artifact::as_built).context("its build failed")?;
    let mut verification = compare_with_rebuild(&session, package, &package_directory, sha256, &record, rebuilt)?;
    // Another version can bundle otherwise.
    let is_own_version = verification.other_builder.is_none();
    let wheels = if wheels.is_empty() && is_own_version {
        list_delivered_wheels(package, &verification.sha256)
    } else {
        wheels.to_vec()
    };
    for wheel in &wheels {
        verification.differences.extend(compare_wheel(wheel, rebuilt)?);
    }
    verification.wheel_count = wheels.len();
    Ok(verification)
}

fn list_delivered_wheels(package: &Path, sha256: &str) -> Vec<PathBuf> {
    let Some(output_directory) = package.canonicalize().ok().and_then(|path| Some(path.ancestors().nth(2)?.to_owned()))
    else {
        return Vec::new();
    };
    let wheels = ArtifactMetadata::read(&output_directory, sha256).wheels;
    wheels.iter().map(|path| output_directory.join(path)).filter(|path| path.exists()).collect()
}

/// A published wheel has a build tag, so it is matched by its bytes, and then by its project.
fn compare_wheel(wheel: &Path, rebuilt: &BuiltPackage) -> Result<Vec<Difference>> {
    let sha256 = digest::compute_file_sha256(wheel)?;
    let rebuilt_wheels = &rebuilt.products.wheels;
    if rebuilt_wheels.iter().any(|(_, own)| *own == sha256) {
        return Ok(Vec::new());
    }
    let file_name = wheel.file_name().unwrap_or_default().to_string_lossy();
    let counterpart = rebuilt_wheels.iter().find(|(name, _)| name.split('-').next() == file_name.split('-').next());
    let (name, _) = counterpart.with_context(|| format!("its build gives no wheel such as `{file_name}`"))?;
    let mut differences = diff::compare_archives(wheel, &rebuilt.directory.join(name))?;
    for difference in &mut differences {
        difference.path = format!("{file_name}: {}", difference.path);
    }
    Ok(differences)
}

fn compare_with_rebuild(
    session: &Session,
    package: &Path,
    package_directory: &Path,
    sha256: String,
    record: &BuildRecord,
    rebuilt: &BuiltPackage,
) -> Result<Verification> {
    if rebuilt.get_sha256() == sha256 {
        return Ok(Verification { sha256, wheel_count: 0, other_builder: None, differences: Vec::new() });
    }
    let mut differences = diff::compare_archives(package, &rebuilt.directory.join(rebuilt.get_file_name()))?;
    let own_builder = describe_builder();
    if record.builder == own_builder {
        return Ok(Verification { sha256, wheel_count: 0, other_builder: None, differences });
    }
    session.emit(Event::Note(&format!("{} built the package, and this is {own_builder}", record.builder)));
    // Older versions store tests in one layout only.
    let has_conda_build_tests = fs::exists(&package_directory.join(CONDA_BUILD_TESTS_DIRECTORY));
    differences.retain(|difference| {
        let is_added_test =
            !has_conda_build_tests && Path::new(&difference.path).starts_with(CONDA_BUILD_TESTS_DIRECTORY);
        !is_added_test && !is_about_builder(&difference.path)
    });
    Ok(Verification { sha256, wheel_count: 0, other_builder: Some(record.builder.clone()), differences })
}

/// Whether a member of a package is the builder's description of the build, which no installer reads.
fn is_about_builder(path: &str) -> bool {
    let recipe_file = path.strip_prefix("info/recipe/");
    let is_generated = recipe_file.is_some_and(|name| GENERATED_RECIPE_FILES.contains(&name) || is_displaced(name));
    is_generated || ["info/used_build_tool.json", CONTENTS_TESTS_PATH].contains(&path)
}
