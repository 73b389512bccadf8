//! Takes a package's tests; runs each on the finished archive, installed at a prefix other than the build's.

mod contents;
mod driver;
mod junit;
mod libraries;
mod stored;
mod test_run;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, iter};

use anyhow::{Context, Result};
use rattler_conda_types::Subdir;
use serde::Serialize;

use crate::cache::Cache;
use crate::diagnostic::create_hinted_error;
use crate::elf::Architecture;
use crate::environment::{Access, InstalledEnvironment, PACKAGES_DIRECTORY, RECIPE_DIRECTORY, Shell, WORK_DIRECTORY};
use crate::fs::{self, ConfinedReader};
use crate::model::{HostEnvironment, PackageId, Platforms};
use crate::record::{TEST_FILES_DIRECTORY, TESTS_DIRECTORY, restore_displaced_files};
use crate::sandbox::{Command, Emulator, Sandbox, Workspace};
use crate::wheel::{InstallScheme, Wheel};
pub use contents::check_contents;
pub use driver::Driver;
pub use junit::format_junit;
pub use libraries::{RunEnvironment, check_libraries};
pub use stored::StoredTests;
pub use test_run::{TestRun, create_test_runs, create_wheel_runs, needs_device};

/// The name and the result of one test.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TestCase {
    pub name: String,
    pub result: TestCaseResult,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TestCaseResult {
    Passed,
    Skipped(String),
    Failed(String),
}

/// Finds the emulator for the executables of `platform` in the `PATH` of `host_environment`, or in `/usr/bin`.
pub fn find_emulator(platform: Subdir, host_environment: &HostEnvironment) -> Result<Emulator> {
    let architecture = Architecture::from_subdir(platform)?;
    let mut directories: Vec<PathBuf> = env::split_paths(host_environment.get("PATH").unwrap_or_default()).collect();
    directories.push("/usr/bin".into());
    let dynamic_name = format!("qemu-{}", architecture.name);
    let static_name = format!("{dynamic_name}-static");
    for name in [&static_name, &dynamic_name] {
        if let Some(program) = directories.iter().find_map(|directory| directory.join(name).canonicalize().ok()) {
            return Ok(Emulator { executable: program, magic: architecture.executable_magic() });
        }
    }
    let hint = "install it (`apt-get install qemu-user-static`), or pass `--test native`";
    Err(create_hinted_error(format!("tests for {platform} need `{static_name}`"), hint))
}

/// The inputs of a test run besides its script and its environments.
pub struct TestContext<'a> {
    pub cache: &'a Cache,
    pub sandbox: &'a Sandbox,
    pub host_environment: &'a HostEnvironment,
    pub access: Access,
    pub core_count: usize,
    pub platforms: Platforms,
    pub emulator: Option<Emulator>,
    pub driver: &'a Driver,
}

/// The package under test.
pub struct PackageUnderTest<'a> {
    pub id: &'a PackageId,
    pub build_number: u64,
    /// The directory of the unpacked archive.
    pub directory: &'a Path,
    pub variables: &'a BTreeMap<String, String>,
    /// Unless empty: the wheels that are installed instead of the package.
    pub wheels: &'a [PathBuf],
}

impl TestContext<'_> {
    /// Returns the command that runs the script of `run` in `environment`, which contains `package`.
    pub fn prepare_test(
        &self,
        run: &TestRun,
        package: &PackageUnderTest,
        environment: &InstalledEnvironment,
        build_environment: Option<&InstalledEnvironment>,
    ) -> Result<(Workspace, Command)> {
        let environments = iter::once(environment).chain(build_environment);
        let layers = environments.flat_map(|environment| environment.layers.clone()).collect();
        let workspace = Workspace::new(self.cache, layers)?;
        copy_test_files(run, package.directory, &workspace)?;
        self.install_wheels(package.wheels, environment, &workspace)?;
        let mut shell = self.create_shell(package, environment, build_environment)?;
        self.driver.expose(&mut shell, &workspace)?;
        let info_directory = format!("{PACKAGES_DIRECTORY}/{}/info", package.id);
        copy_metadata(package.directory, &workspace.upper_directory().join(&info_directory))?;
        for (name, file_name) in [("PATHS_JSON", "paths.json"), ("INDEX_JSON", "index.json")] {
            shell.set_variable(name, self.sandbox.get_sandbox_path(format!("{info_directory}/{file_name}")));
        }
        let mut script = run.script.clone();
        // rattler-build's layout installs the files of a test with the package.
        let installed_directory =
            run.files_directory.replace(TESTS_DIRECTORY, &format!("{TEST_FILES_DIRECTORY}/{}", package.id.name));
        if installed_directory.starts_with(TEST_FILES_DIRECTORY) && environment.contains_path(&installed_directory) {
            script.cwd = Some(installed_directory.clone());
        }
        let test_files = ConfinedReader::from_directory(package.directory).resolve_directory(&installed_directory);
        if let Some(directory) = test_files.filter(|_| !package.wheels.is_empty()) {
            fs::copy_tree(&directory, &workspace.upper_directory().join(WORK_DIRECTORY))?;
        }
        let command = shell.prepare_command(&workspace, &script, self.host_environment)?;
        Ok((workspace, command))
    }

    fn install_wheels(
        &self,
        paths: &[PathBuf],
        environment: &InstalledEnvironment,
        workspace: &Workspace,
    ) -> Result<()> {
        for (index, path) in paths.iter().enumerate() {
            let python =
                environment.manifest.find_python().context("a wheel's test needs `python` in the run requirements")?;
            let wheel = Wheel::unpack(path, &workspace.temp_directory().join(format!("wheel-{index}")))?;
            wheel.check_compatible(&python, &[Architecture::from_subdir(self.platforms.host)?.name])?;
            let prefix = self.sandbox.get_sandbox_path(&environment.prefix_directory);
            let directory = workspace.upper_directory().join(&environment.prefix_directory);
            wheel.install(&directory, &InstallScheme { python: &python, prefix: &prefix })?;
        }
        Ok(())
    }

    fn create_shell<'a>(
        &'a self,
        package: &PackageUnderTest,
        environment: &'a InstalledEnvironment,
        build_environment: Option<&'a InstalledEnvironment>,
    ) -> Result<Shell<'a>> {
        let id = package.id;
        let mut shell = Shell::new(
            self.sandbox,
            environment,
            build_environment.unwrap_or(environment),
            self.platforms,
            id.subdir,
            self.access.clone(),
        );
        shell.set_interpreter_variables("python");
        // The package's own executables come first in `PATH`.
        shell.envs.reverse();
        shell.set_variable("PKG_NAME", &id.name);
        shell.set_variable("PKG_VERSION", &id.version);
        shell.set_variable("PKG_BUILD_STRING", &id.build);
        shell.set_variable("PKG_BUILDNUM", package.build_number);
        shell.set_variable("PKG_BUILD_NUMBER", package.build_number);
        shell.set_variable("CPU_COUNT", self.core_count);
        shell.set_variable("CONDA_BUILD_STATE", "TEST");
        shell.set_default_variables(package.variables.clone());
        if let Some(emulator) = &self.emulator
            && let Some(build_environment) = build_environment
        {
            let architecture = Architecture::from_subdir(self.platforms.host)?.name;
            let sysroot = format!("{}/{architecture}-conda-linux-gnu/sysroot", build_environment.prefix_directory);
            shell.set_variable("QEMU_LD_PREFIX", self.sandbox.get_sandbox_path(sysroot));
            shell.emulator = Some(emulator.clone());
        }
        Ok(shell)
    }
}

/// Copies the files that describe the package in `package_directory` to `destination`.
fn copy_metadata(package_directory: &Path, destination: &Path) -> Result<()> {
    let reader = ConfinedReader::from_directory(package_directory);
    for name in ["index.json", "paths.json", "about.json", "run_exports.json", "recipe/meta.yaml"] {
        let path = Path::new("info").join(name);
        if reader.resolve_file(&path).is_some() {
            fs::write(&destination.join(name), reader.read(path)?, false)?;
        }
    }
    Ok(())
}

/// Copies the files of `run` from `package_directory` into `workspace`, and the recipe if the test may read it.
fn copy_test_files(run: &TestRun, package_directory: &Path, workspace: &Workspace) -> Result<()> {
    let reader = ConfinedReader::from_directory(package_directory);
    if let Some(directory) = reader.resolve_directory(&run.files_directory) {
        fs::copy_tree(&directory, &workspace.upper_directory().join(WORK_DIRECTORY))?;
    }
    let may_read_recipe = run.script.content.contains("RECIPE_DIR") || reader.resolve(&run.files_directory).is_some();
    if may_read_recipe && let Some(directory) = reader.resolve_directory("info/recipe") {
        let copy = workspace.upper_directory().join(RECIPE_DIRECTORY);
        fs::copy_tree(&directory, &copy)?;
        restore_displaced_files(&copy)?;
    }
    Ok(())
}
