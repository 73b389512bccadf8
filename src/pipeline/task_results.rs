//! What the tasks of a running build have produced so far. Each result is written once, by its task.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::build_cache::Artifact;
use super::compiler_caching::SharedCompilerState;
use super::prepared::PreparedBuild;
use super::report::TestResult;
use crate::archive;
use crate::build::{Build, Stage};
use crate::cache::TempDirectory;
use crate::compiler_cache::CompilerStatistics;
use crate::model::LockedPackage;
use crate::parallel::OnceMap;
use crate::plan::NodeId;
use crate::vendor::VendorReport;

/// What putting a node's sources into its work directory found.
#[derive(Serialize, Deserialize)]
pub struct SourceReport {
    /// The variant keys that only its sources read, with their values.
    pub variables: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    pub vendored: VendorReport,
}

pub struct ScriptReport {
    pub source_report: SourceReport,
    pub is_cached: bool,
    pub compiler_statistics: Option<CompilerStatistics>,
}

/// The license of each package in a node's environments, by its name.
pub struct InstalledLicenses {
    pub build: BTreeMap<String, String>,
    pub host: BTreeMap<String, String>,
}

impl InstalledLicenses {
    pub fn from_build(build: &Build) -> Self {
        let build_licenses = build.build_environment.as_ref().map(|installed| installed.manifest.licenses.clone());
        Self { build: build_licenses.unwrap_or_default(), host: build.host.manifest.licenses.clone() }
    }
}

/// The result of a node's script.
pub struct BuildOutput {
    pub script: ScriptReport,
    pub licenses: InstalledLicenses,
    /// `None` if the script ran only for the outputs that start from its files.
    pub artifact: Option<Artifact>,
}

pub struct TestOutput {
    pub result: TestResult,
    /// From the check of the package's libraries against its run environment.
    pub library_warnings: Vec<String>,
}

/// The first error of a node.
#[derive(Clone)]
pub struct Failure {
    pub message: String,
    /// False if only a test failed, and true if the script or a check of the package itself did.
    pub is_build_failure: bool,
}

pub struct TaskResults<'a> {
    pub prepared: &'a PreparedBuild<'a>,
    /// By node, as is `tests`.
    builds: Vec<OnceLock<BuildOutput>>,
    tests: Vec<OnceLock<TestOutput>>,
    /// Identifies the files of each script that a later run can get from the cache.
    script_ids: Vec<OnceLock<String>>,
    failures: Mutex<BTreeMap<NodeId, Failure>>,
    pub compilers: SharedCompilerState,
    /// The files of each finished node that a pending one starts from.
    pub stages: Mutex<BTreeMap<NodeId, Arc<Stage>>>,
    recipe_layer: OnceMap<(), Arc<TempDirectory>>,
    extracted_packages: OnceMap<NodeId, Arc<TempDirectory>>,
}

impl<'a> TaskResults<'a> {
    pub fn new(prepared: &'a PreparedBuild<'a>) -> Self {
        Self {
            prepared,
            builds: prepared.lookups.iter().map(|_| OnceLock::new()).collect(),
            tests: prepared.lookups.iter().map(|_| OnceLock::new()).collect(),
            script_ids: prepared.lookups.iter().map(|_| OnceLock::new()).collect(),
            failures: Mutex::default(),
            compilers: SharedCompilerState::default(),
            stages: Mutex::default(),
            recipe_layer: OnceMap::default(),
            extracted_packages: OnceMap::default(),
        }
    }

    pub fn record_build(&self, id: NodeId, output: BuildOutput) {
        self.builds[id].get_or_init(|| output);
    }

    pub fn record_script_id(&self, id: NodeId, script_id: String) {
        self.script_ids[id].get_or_init(|| script_id);
    }

    pub fn get_script_id(&self, id: NodeId) -> Option<&String> {
        self.script_ids[id].get()
    }

    /// Whether a finished script that goes into the package of `id` lacked a dependency which another run may get.
    pub fn lacks_dependency(&self, id: NodeId) -> bool {
        let resolved = self.prepared.resolved;
        let inputs = resolved.list_transitive_inputs(id).into_iter();
        let mut outputs = inputs.filter_map(|other| self.get_build(resolved.get_producer(other)));
        outputs.any(|output| output.script.source_report.vendored.is_incomplete)
    }

    pub fn record_test(&self, id: NodeId, output: TestOutput) {
        self.tests[id].get_or_init(|| output);
    }

    pub fn record_failure(&self, id: NodeId, error: &anyhow::Error, is_build_failure: bool) {
        let mut failures = self.failures.lock();
        let failure = failures.entry(id).or_insert_with(|| Failure { message: format!("{error:#}"), is_build_failure });
        failure.is_build_failure |= is_build_failure;
    }

    pub fn get_build(&self, id: NodeId) -> Option<&BuildOutput> {
        self.builds[id].get()
    }

    pub fn get_test(&self, id: NodeId) -> Option<&TestOutput> {
        self.tests[id].get()
    }

    pub fn get_failure(&self, id: NodeId) -> Option<Failure> {
        self.failures.lock().get(&id).cloned()
    }

    /// The package of `id`, if it was reused or has been built.
    pub fn get_artifact(&self, id: NodeId) -> Option<&Artifact> {
        self.prepared.lookups[id].reused.as_ref().or_else(|| self.get_build(id)?.artifact.as_ref())
    }

    /// The layer with the copy of the recipe directory, which all builds share.
    pub fn get_recipe_layer(&self) -> Result<Arc<TempDirectory>> {
        let project = self.prepared.resolved.project;
        self.recipe_layer
            .get_or_try_init((), || Ok(Arc::new(project.get_recipe_files()?.create_layer(project.session.cache())?)))
    }

    /// The directory with the files of the finished package of `id`.
    pub fn extract_package(&self, id: NodeId) -> Result<PathBuf> {
        let resolved = self.prepared.resolved;
        let id = resolved.get_producer(id);
        let artifact = self
            .get_artifact(id)
            .with_context(|| format!("`{}` has not been built", resolved.plan().format_label(id)))?;
        let built = match artifact {
            Artifact::Built(built) => built,
            Artifact::Existing(package) => {
                return resolved.session().channels.get_package_directory(package, &resolved.project.channels[id]);
            }
        };
        let directory = self.extracted_packages.get_or_try_init(id, || {
            let directory = resolved.session().cache().create_temp_directory()?;
            let file_name = built.get_file_name();
            let actual = archive::extract_package(&built.directory.join(file_name), &directory)?;
            let expected = built.get_sha256();
            ensure!(
                actual == expected,
                "`{file_name}` changed after it was written: expected sha256 {expected}, actual {actual}"
            );
            Ok(Arc::new(directory))
        })?;
        Ok(directory.to_path_buf())
    }

    /// The directory with the files of an output of the same recipe.
    pub fn extract_sibling(&self, package: &LockedPackage) -> Result<PathBuf> {
        let resolved = self.prepared.resolved;
        let is_match = |id: &NodeId| {
            let package_id = resolved.resolver.get(*id).package_id.as_ref();
            package_id.is_some_and(|own| own.subdir == package.subdir && own.to_string() == package.stem())
        };
        let id = (0..self.builds.len()).find(is_match);
        self.extract_package(id.with_context(|| format!("the recipe has no output `{}`", package.stem()))?)
    }

    pub fn remove_extracted_package(&self, id: NodeId) {
        self.extracted_packages.remove_matching(|other| *other == id);
    }
}
