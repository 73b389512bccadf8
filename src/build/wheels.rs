//! The `wheel` step: finds or creates the wheels, and installs them into the prefix.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rattler::install::PythonInfo;
use serde::{Deserialize, Serialize};

use super::Build;
use crate::diagnostic::create_hinted_error;
use crate::elf::Architecture;
use crate::environment::quote_shell_word;
use crate::fs;
use crate::model::{Globs, WheelStep};
use crate::sandbox::Sandbox;
use crate::wheel::{InstallScheme, MetadataDefaults, Wheel};

/// The directory below the sandbox's root that a PEP 517 backend writes to.
pub(super) const WHEEL_DIRECTORY: &str = "wheels";

/// The result of the `wheel` step.
#[derive(Default)]
pub struct Wheels {
    /// The wheels that the build produced, which are also artifacts.
    pub built: Vec<Wheel>,
    /// The entry points of all installed wheels.
    pub entry_points: Vec<String>,
}

/// The metadata that shows whether the script rewrote a file.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Fingerprint {
    size: u64,
    mtime: i64,
}

/// Wheel files, by their path below the directory that was searched.
pub(super) type WheelFiles = BTreeMap<PathBuf, Fingerprint>;

struct UnpackedWheel {
    wheel: Wheel,
    /// The build produced the wheel, which is otherwise one of its sources.
    is_built: bool,
}

/// Shell commands that call the project's PEP 517 backend, if `step` has one.
pub(super) fn format_backend_command(step: Option<&WheelStep>, sandbox: &Sandbox) -> Result<String> {
    let Some(WheelStep::Project { directory, config_settings }) = step else { return Ok(String::new()) };
    let output_directory = quote_shell_word(&sandbox.get_sandbox_path(WHEEL_DIRECTORY))?;
    let settings = quote_shell_word(&serde_json::to_string(config_settings)?)?;
    let directory = quote_shell_word(directory)?;
    let program = quote_shell_word(include_str!("backend.py"))?;
    Ok(format!(
        "{{ set +x; }} 19>/dev/null\n\
         cd \"$SRC_DIR\"/{directory}\n\
         \"$PYTHON\" -c {program} {output_directory} {settings}\n"
    ))
}

/// The wheel files that `step` names in `work_directory` before the script runs.
pub(super) fn find_source_wheels(step: Option<&WheelStep>, work_directory: &Path) -> Result<WheelFiles> {
    match step {
        Some(WheelStep::File(pattern)) => find_wheel_files(work_directory, pattern),
        _ => Ok(WheelFiles::new()),
    }
}

/// Installs the wheels of `build` into its host prefix. `source_wheels` is the result of [`find_source_wheels`].
pub(super) fn install_wheels(build: &Build, source_wheels: &WheelFiles) -> Result<Wheels> {
    let mut installed = Wheels::default();
    let Some(step) = &build.unit.steps.wheel else { return Ok(installed) };
    let Some(python) = build.host.manifest.find_python() else {
        return Err(create_hinted_error(
            "`wheel` needs a Python to install into",
            "add `python` to the host requirements",
        ));
    };
    let platforms = build.unit.platforms;
    let prefix_directory = build.workspace.upper_directory().join(&build.host.prefix_directory);
    let scheme = InstallScheme { python: &python, prefix: &build.get_prefix() };
    for UnpackedWheel { mut wheel, is_built } in collect_wheels(build, step, &python, source_wheels)? {
        let host_architecture = Architecture::from_subdir(platforms.host)?.name;
        if is_built {
            // In a cross build, a backend may tag a wheel for the build platform. Packaging checks its binaries.
            wheel.check_compatible(&python, &[host_architecture, Architecture::from_subdir(platforms.build)?.name])?;
            wheel.set_platform_tag(host_architecture)?;
        } else {
            wheel.check_compatible(&python, &[host_architecture])?;
        }
        let entry_points = wheel.install(&prefix_directory, &scheme)?;
        installed.entry_points.extend(entry_points.iter().map(ToString::to_string));
        if is_built {
            installed.built.push(wheel);
        }
    }
    Ok(installed)
}

fn collect_wheels(
    build: &Build,
    step: &WheelStep,
    python: &PythonInfo,
    source_wheels: &WheelFiles,
) -> Result<Vec<UnpackedWheel>> {
    let (files, directory) = match step {
        WheelStep::File(pattern) => {
            let directory = build.get_own_work_directory();
            let files = find_wheel_files(&directory, pattern)?;
            ensure!(!files.is_empty(), "`wheel` names `{pattern}`, which matches no wheel");
            (files, directory)
        }
        WheelStep::Project { .. } => {
            let directory = build.workspace.upper_directory().join(WHEEL_DIRECTORY);
            let files = find_wheel_files(&directory, "*")?;
            ensure!(!files.is_empty(), "no wheel was made: the script must not `exit` before the `wheel` step");
            (files, directory)
        }
        WheelStep::Tree(tree) => {
            return Ok(vec![UnpackedWheel { wheel: create_wheel_from_tree(build, tree, python)?, is_built: true }]);
        }
    };
    let mut wheels = Vec::new();
    for (index, (path, fingerprint)) in files.iter().enumerate() {
        let wheel = Wheel::unpack(&directory.join(path), &get_unpack_directory(build, index))?;
        wheels.push(UnpackedWheel { wheel, is_built: source_wheels.get(path) != Some(fingerprint) });
    }
    Ok(wheels)
}

/// Creates a wheel from the files in `tree`, a path relative to the work directory.
fn create_wheel_from_tree(build: &Build, tree: &str, python: &PythonInfo) -> Result<Wheel> {
    let directory = fs::join_confined(&build.get_own_work_directory(), &Path::new(tree).join("_"))?.with_file_name("");
    let package = match &build.unit.package {
        Some(package) if directory.is_dir() => package,
        _ => bail!("`wheel` names the tree `{tree}`, which is not a directory of a package's build"),
    };
    let defaults = MetadataDefaults {
        name: &package.name,
        version: &package.version,
        python,
        entry_points: &package.python.entry_points,
    };
    Wheel::from_tree(&directory, &get_unpack_directory(build, 0), &defaults)
        .with_context(|| format!("cannot make a wheel from `{tree}`"))
}

fn get_unpack_directory(build: &Build, wheel_index: usize) -> PathBuf {
    build.workspace.temp_directory().join(format!("wheel-{wheel_index}"))
}

fn find_wheel_files(directory: &Path, pattern: &str) -> Result<WheelFiles> {
    let mut files = WheelFiles::new();
    if !directory.exists() {
        return Ok(files);
    }
    let glob = Globs::from_shell_patterns(vec![pattern.to_owned()])?;
    let is_match = |path: &Path| path.extension().is_some_and(|extension| extension == "whl") && glob.matches(path);
    for (path, metadata) in fs::walk(directory, |path, metadata| metadata.is_dir() || is_match(path))? {
        if metadata.is_file() {
            files.insert(path, Fingerprint { size: metadata.len(), mtime: metadata.mtime() });
        }
    }
    Ok(files)
}
