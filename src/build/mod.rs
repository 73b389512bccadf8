//! Takes a unit and its installed environments; runs its steps, and provides the resulting workspace.

mod cross;
mod debug;
mod sdks;
mod shell;
mod substitute;
mod wheels;

use std::collections::BTreeMap;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fmt, iter};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, TempDirectory};
use crate::compiler_cache::{CompilerCache, CompilerStatistics};
use crate::environment::{Access, DebugShell, InstalledEnvironment, Manifest, RECIPE_DIRECTORY, WORK_DIRECTORY};
use crate::fs::{self, ConfinedReader};
use crate::model::{EARLIEST_EPOCH, HostEnvironment, Script, Unit, WheelStep};
use crate::resolve::ResolvedUnit;
use crate::sandbox::{Command, Sandbox, Workspace};
use crate::sdk::InstalledSdk;
use crate::source::SourceChanges;
use substitute::substitute_prefix;
pub use wheels::Wheels;

/// The file in which a script can list the files of its package, relative to the sandbox root.
const PACKAGE_FILES_PATH: &str = "scripts/package-files";

/// The inputs of a build besides its unit and its environments.
pub struct BuildContext<'a> {
    pub cache: &'a Cache,
    pub sandbox: &'a Sandbox,
    pub host_environment: &'a HostEnvironment,
    pub access: Access,
    pub core_count: usize,
    /// The layer that contains the copy of the recipe directory.
    pub recipe_layer: &'a Path,
    /// Variables that depend on more than the unit, such as `GIT_DESCRIBE_TAG`.
    pub variables: BTreeMap<String, String>,
}

/// A build that is ready to run, or has run.
pub struct Build<'a> {
    pub unit: &'a Unit,
    pub resolved: &'a ResolvedUnit,
    pub context: BuildContext<'a>,
    pub workspace: Workspace,
    pub host: InstalledEnvironment,
    /// `None` if the build and host environments are merged, or if the build environment is not needed.
    pub build_environment: Option<InstalledEnvironment>,
    pub base: Option<Arc<Stage>>,
    pub compiler_cache: Option<CompilerCache>,
    /// The SDKs that were detected when the script started.
    sdks: OnceLock<BTreeMap<String, InstalledSdk>>,
    /// Keeps a layer of `workspace` on disk.
    _cross_layer: Option<TempDirectory>,
}

/// What the later steps need from a script, besides its files.
#[derive(Serialize, Deserialize)]
pub struct ScriptResult {
    source_wheels: wheels::WheelFiles,
    sdks: BTreeMap<String, InstalledSdk>,
    has_copied_layers: bool,
}

/// The result of a finished build, for the outputs that inherit from it.
pub struct Stage {
    /// Contains the work directory, and `layer` with the files that the build added to the prefix.
    temp_directory: TempDirectory,
    pub base: Option<Arc<Stage>>,
    pub host_manifest: Manifest,
    pub sdks: BTreeMap<String, InstalledSdk>,
    /// Locked by the output that is using the work directory, if outputs share it.
    pub work_directory_lock: Mutex<()>,
}

impl Stage {
    /// This stage and those that it inherits from, the nearest first.
    pub fn iter_ancestors(&self) -> impl Iterator<Item = &Stage> {
        iter::successors(Some(self), |stage| stage.base.as_deref())
    }

    pub fn get_layer(&self) -> PathBuf {
        self.temp_directory.join("layer")
    }

    pub fn get_work_directory(&self) -> PathBuf {
        self.temp_directory.join(WORK_DIRECTORY)
    }
}

impl<'a> Build<'a> {
    pub fn new(
        unit: &'a Unit,
        resolved: &'a ResolvedUnit,
        context: BuildContext<'a>,
        host: InstalledEnvironment,
        build: Option<InstalledEnvironment>,
        base: Option<Arc<Stage>>,
    ) -> Result<Self> {
        let cross_layer = match &build {
            Some(build) if unit.platforms.is_cross() => {
                Some(cross::create_layer(context.cache, context.sandbox, unit.platforms.host, &host, build)?)
            }
            _ => None,
        };
        // The topmost layer comes first.
        let mut layers = Vec::new();
        if let Some(layer) = &cross_layer {
            layers.push(layer.to_path_buf());
        }
        if let Some(stage) = &base {
            layers.push(stage.get_layer());
        }
        for environment in iter::once(&host).chain(&build) {
            layers.extend_from_slice(&environment.layers);
        }
        layers.push(context.recipe_layer.to_owned());
        let workspace = Workspace::new(context.cache, layers)?;
        for environment in iter::once(&host).chain(&build) {
            let prefix = workspace.upper_directory().join(&environment.prefix_directory);
            fs_err::create_dir_all(&prefix)?;
            if environment.layers.is_empty() {
                // This file makes a directory a conda environment.
                fs::write(&prefix.join("conda-meta/history"), "", false)?;
                fs::set_mtime(&prefix.join("conda-meta/history"), EARLIEST_EPOCH)?;
            }
        }
        let sdks = OnceLock::new();
        Ok(Self {
            unit,
            resolved,
            context,
            workspace,
            host,
            build_environment: build,
            base,
            compiler_cache: None,
            sdks,
            _cross_layer: cross_layer,
        })
    }

    /// The path of the host prefix in the sandbox.
    pub fn get_prefix(&self) -> String {
        self.context.sandbox.get_sandbox_path(&self.host.prefix_directory)
    }

    pub fn get_own_work_directory(&self) -> PathBuf {
        self.workspace.upper_directory().join(WORK_DIRECTORY)
    }

    /// The work directory on disk: the build's own, or that of its base if the build needed none.
    pub fn get_work_directory(&self) -> PathBuf {
        let own_directory = self.get_own_work_directory();
        match &self.base {
            Some(stage) if !own_directory.exists() => stage.get_work_directory(),
            _ => own_directory,
        }
    }

    /// Creates a reader that resolves paths as the script does.
    pub fn create_reader(&self) -> ConfinedReader<'_> {
        let sandbox = self.context.sandbox;
        let reader = sandbox.create_reader(&self.workspace, &self.context.access.mounts);
        reader.with_mount(sandbox.get_sandbox_path(WORK_DIRECTORY).into(), self.get_work_directory())
    }

    /// Call it before the script runs.
    pub fn enable_compiler_cache(&mut self, compiler_cache: CompilerCache) {
        self.workspace.add_top_layer(compiler_cache.layer.to_path_buf());
        self.compiler_cache = Some(compiler_cache);
    }

    pub fn read_compiler_statistics(&self) -> Option<CompilerStatistics> {
        self.compiler_cache.as_ref()?.read_statistics()
    }

    /// The variables that diecast and the variant give the script, except `CPU_COUNT` unless the variant sets it.
    pub fn list_variables(&self) -> Result<BTreeMap<String, String>> {
        let mut variables = shell::create_shell(self)?.variables;
        variables.retain(|name, _| name != "CPU_COUNT" || self.unit.script_variables.contains_key(name));
        Ok(variables)
    }

    /// The step before the script.
    pub fn substitute_prefix(&self) -> Result<()> {
        substitute_prefix(&self.unit.steps.substitute, &self.get_own_work_directory(), &self.get_prefix())
    }

    pub fn run_script(&self, output: &mut dyn FnMut(&str)) -> Result<ScriptResult> {
        let steps = &self.unit.steps;
        let sandbox = self.context.sandbox;
        let work_directory = self.get_own_work_directory();
        let source_wheels = wheels::find_source_wheels(steps.wheel.as_ref(), &work_directory)?;
        self.substitute_prefix()?;
        let needs_shell = steps.script.is_some() || matches!(steps.wheel, Some(WheelStep::Project { .. }));
        if steps.needs_sandbox() && needs_shell {
            let command = Command { watched_directory: Some(RECIPE_DIRECTORY.to_owned()), ..self.prepare_command()? };
            let has_network = command.network;
            let status = sandbox.run(&self.workspace, command, output)?;
            if status != 0 {
                return Err(ScriptFailed::new(status, sandbox, has_network).into());
            }
            if let Some(compiler_cache) = &self.compiler_cache {
                compiler_cache
                    .restore_copied_drivers(&self.workspace.upper_directory().join(&self.host.prefix_directory))?;
            }
        }
        let sdks = self.sdks.get().cloned().unwrap_or_default();
        Ok(ScriptResult { source_wheels, sdks, has_copied_layers: self.workspace.has_copied_layers() })
    }

    /// Takes `upper_directory` and `result` from an earlier run of the script, instead of running it.
    pub fn restore_script(&mut self, upper_directory: &Path, result: &ScriptResult) -> Result<()> {
        self.sdks = result.sdks.clone().into();
        self.workspace.replace_upper_directory(upper_directory, result.has_copied_layers)
    }

    /// The step after the script. It may be repeated on the same files.
    pub fn install_wheels(&self, result: &ScriptResult) -> Result<Wheels> {
        wheels::install_wheels(self, &result.source_wheels)
    }

    /// Opens `shell` in the script's environment. Returns the exit status, and the changes to the sources that the
    /// script did not make.
    pub fn run_debug_shell(&self, shell: DebugShell) -> Result<(i32, SourceChanges)> {
        debug::run_session(self.context.cache, self.context.sandbox, &self.workspace, self.prepare_command()?, shell)
    }

    /// Sets up the SDKs and the wheel directory, and returns the command that runs the script.
    fn prepare_command(&self) -> Result<Command> {
        let steps = &self.unit.steps;
        let mut shell = shell::create_shell(self)?;
        let sdks = sdks::set_up_sdks(self, &mut shell)?;
        self.sdks.get_or_init(|| sdks);
        fs_err::create_dir_all(self.workspace.upper_directory().join(wheels::WHEEL_DIRECTORY))?;
        shell.epilogue = wheels::format_backend_command(steps.wheel.as_ref(), self.context.sandbox)?;
        shell.prepare_command(
            &self.workspace,
            steps.script.as_ref().unwrap_or(&Script::default()),
            self.context.host_environment,
        )
    }

    /// The locations on disk of the files that the build added, by path in the prefix.
    pub fn list_added_files(&self) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let prefix_directory = Path::new(&self.host.prefix_directory);
        let mut files =
            self.workspace.list_created_files(prefix_directory).context("cannot read what the script installed")?;
        // With merged environments, the symlinks for `tool_links` are in the host prefix.
        if self.build_environment.is_none() {
            for tool in &self.unit.steps.tool_links {
                files.remove(&Path::new("bin").join(tool));
            }
        }
        Ok(files)
    }

    /// The paths that the script wrote to `$RATTLER_BUILD_PACKAGE_FILES`, as it wrote them.
    pub fn read_listed_paths(&self) -> Result<Vec<PathBuf>> {
        let sandbox = self.context.sandbox;
        let reader = sandbox.create_workspace_reader(&self.workspace);
        let Some(location) = reader.resolve_file(sandbox.get_sandbox_path(PACKAGE_FILES_PATH)) else {
            return Ok(Vec::new());
        };
        let text = fs_err::read_to_string(location).context("cannot read `$RATTLER_BUILD_PACKAGE_FILES`")?;
        Ok(text.lines().map(str::trim).filter(|line| !line.is_empty()).map(PathBuf::from).collect())
    }

    /// The current locations on disk of the base's files that still exist, by path in the prefix.
    pub fn list_inherited_files(&self) -> Result<BTreeMap<PathBuf, PathBuf>> {
        let Some(stage) = &self.base else { return Ok(BTreeMap::new()) };
        let prefix_directory = Path::new(&self.host.prefix_directory);
        let listing = fs::walk(&stage.get_layer().join(prefix_directory), |_, _| true)?;
        let paths = listing.into_iter().filter(|(_, metadata)| !metadata.is_dir()).map(|(path, _)| path);
        Ok(self.workspace.locate_files(prefix_directory, paths))
    }

    /// The SDKs that this build and its base used, by name.
    pub fn list_detected_sdks(&self) -> BTreeMap<String, InstalledSdk> {
        let mut sdks = self.base.as_ref().map(|stage| stage.sdks.clone()).unwrap_or_default();
        if let Some(own_sdks) = self.sdks.get() {
            sdks.extend(own_sdks.clone());
        }
        sdks
    }

    /// Moves the work directory into the result.
    pub fn create_stage(&self) -> Result<Stage> {
        let stage = Stage {
            temp_directory: self.context.cache.create_temp_directory()?,
            base: self.base.clone(),
            host_manifest: self.host.manifest.clone(),
            sdks: self.list_detected_sdks(),
            work_directory_lock: Mutex::default(),
        };
        let prefix = stage.get_layer().join(&self.host.prefix_directory);
        fs_err::create_dir_all(&prefix)?;
        for (path, location) in self.list_inherited_files()?.into_iter().chain(self.list_added_files()?) {
            let destination = prefix.join(path);
            fs::create_parent(&destination)?;
            fs_err::hard_link(location, destination)?;
        }
        fs_err::create_dir_all(self.get_own_work_directory())?;
        fs::move_path(&self.get_own_work_directory(), &stage.get_work_directory())?;
        Ok(stage)
    }
}

#[derive(Debug)]
pub struct ScriptFailed {
    pub status: i32,
    /// The script ran with the network disabled.
    pub is_network_disabled: bool,
    pub has_base_system: bool,
}

impl ScriptFailed {
    pub fn new(status: i32, sandbox: &Sandbox, has_network: bool) -> Self {
        let is_network_disabled = !has_network && sandbox.is_isolated();
        Self { status, is_network_disabled, has_base_system: sandbox.base_system().is_some() }
    }
}

impl fmt::Display for ScriptFailed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the script failed with status {}", self.status)
    }
}

impl Error for ScriptFailed {}
