//! Detects the SDKs that the recipe names and configures Bazel, before the script runs.

use std::collections::BTreeMap;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Build;
use crate::compiler_cache::CompilerCache;
use crate::diagnostic::create_hinted_error;
use crate::elf::Architecture;
use crate::environment::{Shell, WORK_DIRECTORY, quote_shell_word};
use crate::fs;
use crate::model::{Script, Sdk, substitute_late_variables};
use crate::sdk::{self, BazelVersion, InstalledSdk, bazel};

/// The directory below the sandbox's root that contains a Bazel repository for each SDK.
const SDK_DIRECTORY: &str = "sdk";

/// The directory below `SDK_DIRECTORY` that contains the repositories for `--config=offline`.
const OFFLINE_DIRECTORY: &str = "offline";

/// Adds the variables of each SDK to `shell` and writes `.bazelrc`. Returns the detected SDKs by name.
pub(super) fn set_up_sdks(build: &Build, shell: &mut Shell) -> Result<BTreeMap<String, InstalledSdk>> {
    let steps = &build.unit.steps;
    let mut detected_sdks = BTreeMap::new();
    let bazel_version = find_bazel_version(build)?;
    let mut bazelrc = String::new();
    for sdk in &steps.sdks {
        let name = &sdk.name;
        let sandbox_path = if let Some(repository) = &sdk.repository {
            resolve_repository(build, shell, name, repository)?
        } else {
            let sandbox_path = get_sandbox_path(build, name);
            let detected = if sdk.enabled { Some(detect_sdk(build, shell, sdk)?) } else { None };
            shell.variables.extend(sdk::write_repository(
                name,
                detected.as_ref(),
                &get_disk_path(build, name),
                &sandbox_path,
                bazel_version,
            )?);
            if let Some(detected) = detected {
                detected_sdks.insert(name.clone(), detected);
            }
            sandbox_path
        };
        shell.set_variable("PKG_CONFIG_PATH", format!("{sandbox_path}:{}", shell.variables["PKG_CONFIG_PATH"]));
        shell.set_variable(&format!("SDK_{}_REPOSITORY", name.to_uppercase()), &sandbox_path);
        bazelrc += &bazel::format_bazelrc_line("build", &bazel_version.format_repository_option(name, &sandbox_path))?;
    }
    if steps.bazel {
        bazel_version.ensure_supported()?;
        for option in write_bazel_toolchain(build, shell, &detected_sdks, bazel_version)? {
            bazelrc += &bazel::format_bazelrc_line("build", &option)?;
        }
        for directory in build.compiler_cache.iter().flat_map(CompilerCache::list_writable_directories) {
            bazelrc +=
                &bazel::format_bazelrc_line("build", &format!("--sandbox_writable_path={}", directory.display()))?;
        }
        for option in sdk::write_offline_repositories(
            bazel_version,
            Architecture::from_subdir(build.unit.platforms.build)?.name,
            &get_disk_path(build, OFFLINE_DIRECTORY),
            &get_sandbox_path(build, OFFLINE_DIRECTORY),
        )? {
            bazelrc += &bazel::format_bazelrc_line("build:offline", &option)?;
        }
    }
    if !bazelrc.is_empty() {
        fs::write(&build.workspace.upper_directory().join("home/.bazelrc"), bazelrc, false)?;
    }
    Ok(detected_sdks)
}

/// The version of the package `bazel` that comes first in the script's `PATH`.
fn find_bazel_version(build: &Build) -> Result<BazelVersion> {
    let mut environments = build.build_environment.iter().chain([&build.host]);
    let version = environments.find_map(|environment| environment.manifest.versions.get("bazel"));
    BazelVersion::from_package_version(version.map(String::as_str))
}

fn get_disk_path(build: &Build, repository_name: &str) -> PathBuf {
    build.workspace.upper_directory().join(SDK_DIRECTORY).join(repository_name)
}

fn get_sandbox_path(build: &Build, repository_name: &str) -> String {
    build.context.sandbox.get_sandbox_path(Path::new(SDK_DIRECTORY).join(repository_name))
}

/// Expands the variables in `path`, and resolves it against the work directory in the sandbox.
fn expand_path(shell: &Shell, path: &str) -> PathBuf {
    Path::new(&shell.sandbox.get_sandbox_path(WORK_DIRECTORY)).join(substitute_late_variables(path, &shell.variables))
}

/// The path in the sandbox of `repository`, an existing Bazel repository that the recipe gives for `sdk_name`.
fn resolve_repository(build: &Build, shell: &Shell, sdk_name: &str, repository: &str) -> Result<String> {
    let directory = expand_path(shell, repository);
    let reader = build.context.sandbox.create_reader(&build.workspace, &build.context.access.mounts);
    let has_build_file = ["BUILD", "BUILD.bazel"].iter().any(|name| reader.resolve(directory.join(name)).is_some());
    ensure!(has_build_file, "the repository `{repository}` for {sdk_name} has no `BUILD` file");
    Ok(directory.display().to_string())
}

fn detect_sdk(build: &Build, shell: &Shell, sdk: &Sdk) -> Result<InstalledSdk> {
    if sdk.name == "tensorflow" {
        return query_tensorflow(build, shell, sdk);
    }
    let mut roots = vec![PathBuf::from(build.get_prefix())];
    roots.extend(sdk.paths.iter().map(|path| expand_path(shell, path)));
    let reader = build.context.sandbox.create_reader(&build.workspace, &build.context.access.mounts);
    let resolve_file = |path: &Path| reader.resolve_file(path);
    sdk::probe_sdk(sdk, &roots, Architecture::from_subdir(build.unit.platforms.host)?.name, &resolve_file)
}

fn query_tensorflow(build: &Build, shell: &Shell, sdk: &Sdk) -> Result<InstalledSdk> {
    let platforms = build.unit.platforms;
    if platforms.is_cross() {
        let message =
            format!("the TensorFlow for {} cannot run on {} to report its flags", platforms.host, platforms.build);
        return Err(create_hinted_error(
            message,
            format!("build on {}, or name an existing `repository`", platforms.host),
        ));
    }
    // `-I` prevents a `tensorflow` directory among the sources from shadowing the installed package.
    let commands =
        format!("\"$PYTHON\" -I -B -c {} \"$QUERY_OUTPUT\"", quote_shell_word(sdk::TENSORFLOW_FLAGS_SCRIPT)?);
    let response =
        run_query(build, shell, commands).context("cannot query the host environment's TensorFlow for its flags")?;
    sdk::parse_tensorflow_flags(sdk, &response)
}

/// Writes the repository of the C++ toolchain. Returns the Bazel options that select it.
fn write_bazel_toolchain(
    build: &Build,
    shell: &Shell,
    sdks: &BTreeMap<String, InstalledSdk>,
    bazel_version: BazelVersion,
) -> Result<Vec<String>> {
    let listing =
        run_query(build, shell, "env -0 > \"$QUERY_OUTPUT\"".to_owned()).context("cannot activate the compilers")?;
    let variables = String::from_utf8_lossy(&listing)
        .split('\0')
        .filter_map(|assignment| assignment.split_once('='))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    let environments = iter::once(&build.host).chain(&build.build_environment);
    let prefixes =
        environments.map(|environment| build.context.sandbox.get_sandbox_path(&environment.prefix_directory));
    let toolchain = bazel::Toolchain {
        bazel_version,
        variables: &variables,
        target_architecture: Architecture::from_subdir(build.unit.platforms.host)?.name,
        build_architecture: Architecture::from_subdir(build.unit.platforms.build)?.name,
        include_roots: prefixes.chain(sdks.values().map(|sdk| sdk.include_directory.clone())).collect(),
    };
    let name = bazel::REPOSITORY_NAME;
    let mut options = toolchain.write_repository(&get_disk_path(build, name))?;
    options.push(bazel_version.format_repository_option(name, &get_sandbox_path(build, name)));
    Ok(options)
}

/// Runs `commands` in the script's environment, and returns what they write to the file `$QUERY_OUTPUT`.
fn run_query(build: &Build, shell: &Shell, commands: String) -> Result<Vec<u8>> {
    let sandbox = build.context.sandbox;
    let workspace = &build.workspace;
    let output_path = get_sandbox_path(build, "query-output");
    let build_script = build.unit.steps.script.clone().unwrap_or_default();
    let mut script = Script { content: commands, interpreter: None, cwd: None, ..build_script };
    script.env.insert("QUERY_OUTPUT".to_owned(), output_path.clone());
    // Repositories are written to this directory later. `commands` get an empty replacement, so that they cannot
    // leave symlinks in it.
    let directory = workspace.upper_directory().join(SDK_DIRECTORY);
    let backup = workspace.temp_directory().join(SDK_DIRECTORY);
    fs_err::create_dir_all(&directory)?;
    fs_err::rename(&directory, &backup)?;
    fs_err::create_dir(&directory)?;
    sandbox.run_quietly(workspace, shell.prepare_command(workspace, &script, build.context.host_environment)?)?;
    let output = sandbox.create_workspace_reader(workspace).read(output_path)?;
    fs::remove(&directory)?;
    fs_err::rename(backup, directory)?;
    Ok(output)
}
