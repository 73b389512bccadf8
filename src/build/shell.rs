//! Creates the shell of a build script: its variables, and the commands that run between activation and the script.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::Result;
use jiff::Timestamp;

use super::{Build, PACKAGE_FILES_PATH, cross};
use crate::environment::{Shell, quote_shell_word};
use crate::model::{HashRule, Package, PackageId};
use crate::resolve::ResolvedUnit;

/// The variables of diecast that a variant may override. The others describe the build, so they take precedence.
const OVERRIDABLE_VARIABLES: [&str; 6] =
    ["CPU_COUNT", "BUILD", "CMAKE_GENERATOR", "PKG_CONFIG_PATH", "LD_RUN_PATH", "SHLIB_EXT"];

pub(super) fn create_shell<'a>(build: &'a Build) -> Result<Shell<'a>> {
    let Build { unit, resolved, context, host, .. } = build;
    let build_environment = build.build_environment.as_ref().unwrap_or(host);
    let mut shell =
        Shell::new(context.sandbox, host, build_environment, unit.platforms, unit.subdir(), context.access.clone());
    shell.access.allow_network |= unit.steps.network;
    shell.access.mounts.extend(build.compiler_cache.iter().flat_map(|cache| cache.mounts.clone()));

    set_build_variables(&mut shell, build)?;
    shell.variables.extend(unit.steps.format_variables.clone());
    // A script that builds an interpreter installs it where its variables point.
    shell.set_interpreter_variables(&unit.declared_name);
    if unit.steps.always_sets_python {
        shell.set_interpreter_variables("python");
    }
    if let Some(package) = &unit.package
        && let Some(id) = &resolved.package_id
    {
        set_package_variables(&mut shell, package, id, resolved);
    }
    set_variant_variables(&mut shell, &unit.script_variables, &context.variables);
    if unit.script_variables.contains_key("PY_VER") {
        set_default_python_variables(&mut shell, &build.get_prefix());
    }

    for tool in &unit.steps.tool_links {
        shell.prologue += &format_tool_link_commands(tool)?;
    }
    if unit.platforms.is_cross() {
        shell.prologue += &cross::format_activation(context.sandbox)?;
    }
    if let Some(level @ 2..) = unit.steps.x86_64_level {
        for name in ["CFLAGS", "CXXFLAGS", "FFLAGS", "FORTRANFLAGS"] {
            writeln!(shell.prologue, "export {name}=\"${name} -march=x86-64-v{level}\"")?;
        }
    }
    Ok(shell)
}

fn set_build_variables(shell: &mut Shell, build: &Build) -> Result<()> {
    shell.set_variable("CONDA_BUILD_STATE", "BUILD");
    shell.set_variable("RATTLER_BUILD_PACKAGE_FILES", build.context.sandbox.get_sandbox_path(PACKAGE_FILES_PATH));
    shell.set_variable("CPU_COUNT", build.context.core_count);
    shell.set_variable("SOURCE_DATE_EPOCH", build.resolved.epoch);
    shell.set_variable("PYTHONHASHSEED", "0");
    // pip interprets `False` here as "no build isolation".
    shell.set_variable("PIP_NO_BUILD_ISOLATION", "False");
    shell.set_variable("PIP_NO_DEPENDENCIES", "True");
    shell.set_variable("PIP_IGNORE_INSTALLED", "True");
    shell.set_variable("PIP_NO_INDEX", "True");
    shell.set_variable("PIP_DISABLE_PIP_VERSION_CHECK", "1");
    shell.set_variable("PIP_CACHE_DIR", build.context.sandbox.get_sandbox_path("home/.cache/pip"));
    // Packaging compiles the bytecode of the files that it selects.
    shell.set_variable("PIP_COMPILE", "0");
    if build.host.manifest.versions.contains_key("r-base") {
        // R ignores `SOURCE_DATE_EPOCH`, but R recipes append `R_ARGS` to `R CMD INSTALL`.
        let date = Timestamp::from_second(build.resolved.epoch)?.strftime("%F");
        shell.set_variable("R_ARGS", format!("--built-timestamp={date}"));
    }
    Ok(())
}

fn set_package_variables(shell: &mut Shell, package: &Package, id: &PackageId, resolved: &ResolvedUnit) {
    let hash =
        package.naming.compute_hash(&resolved.hashed_variant).map(|digits| format!("h{digits}")).unwrap_or_default();
    let tags = if package.naming.hash_rule == HashRule::Declared { resolved.tags.as_str() } else { "" };
    shell.set_variable("PKG_NAME", &id.name);
    shell.set_variable("PKG_VERSION", &id.version);
    shell.set_variable("PKG_BUILD_STRING", &id.build);
    shell.set_variable("PKG_HASH", format!("{tags}{hash}"));
    shell.set_variable("PKG_BUILDNUM", package.naming.build_number);
    if package.is_python_independent() {
        set_default(shell, "PYTHONDONTWRITEBYTECODE", "1");
    }
}

/// Sets `exported`, which come from the recipe and its variant, and then `defaults`.
fn set_variant_variables(shell: &mut Shell, exported: &BTreeMap<String, String>, defaults: &BTreeMap<String, String>) {
    for name in OVERRIDABLE_VARIABLES {
        if let Some(value) = exported.get(name) {
            shell.set_variable(name, value);
        }
    }
    for (name, value) in exported.iter().chain(defaults) {
        if !name.contains('=') {
            set_default(shell, name, value);
        }
    }
}

/// conda-build sets these variables even if the host environment has no Python, or points them at its own
/// installation.
fn set_default_python_variables(shell: &mut Shell, prefix: &str) {
    if let Some(version) = shell.variables.get("PY_VER") {
        let standard_library = format!("{prefix}/lib/python{version}");
        set_default(shell, "SP_DIR", &format!("{standard_library}/site-packages"));
        set_default(shell, "STDLIB_DIR", &standard_library);
    }
    let build_prefix = shell.variables["BUILD_PREFIX"].clone();
    set_default(shell, "SYS_PYTHON", &format!("{build_prefix}/bin/python"));
    set_default(shell, "SYS_PREFIX", &build_prefix);
    set_default(shell, "ROOT", &build_prefix);
    set_default(shell, "PY3K", "1");
}

fn set_default(shell: &mut Shell, name: &str, value: &str) {
    shell.set_default_variables([(name.to_owned(), value.to_owned())]);
}

/// Shell commands that create `tool` in the build prefix as a symlink to `$HOST-{tool}`, unless it exists.
fn format_tool_link_commands(tool: &str) -> Result<String> {
    let message = quote_shell_word(&format!(
        "tool_links: the build environment has no `$HOST-{tool}`; add the compiler that provides it"
    ))?;
    let symlink = format!("\"$BUILD_PREFIX\"/bin/{tool}");
    let target = format!("\"$HOST\"-{tool}");
    Ok(format!(
        "[ -e {symlink} ] || [ -e \"$BUILD_PREFIX\"/bin/{target} ] || {{ echo {message}; exit 1; }}\n\
         [ -e {symlink} ] || ln -s {target} {symlink}\n"
    ))
}
