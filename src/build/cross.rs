//! Makes `$PYTHON` run in a cross build and report the target's configuration, and gives Meson a cross file.
//!
//! The host prefix becomes a virtual environment of the build prefix's Python. All these files are in a
//! separate layer, so none of them is packaged.

use std::path::Path;

use anyhow::Result;
use fs_err::os::unix::fs::symlink;
use rattler::install::PythonInfo;
use rattler_conda_types::Subdir;
use serde_json::json;

use crate::cache::{Cache, TempDirectory};
use crate::elf::Architecture;
use crate::environment::{InstalledEnvironment, quote_shell_word};
use crate::fs;
use crate::sandbox::Sandbox;

/// The directory below the sandbox's root that contains the cross file and the wrapper scripts.
const CROSS_DIRECTORY: &str = "cross";

/// The target's architecture, and the paths of the prefixes in the sandbox.
struct CrossConfig {
    architecture: &'static str,
    host_prefix: String,
    build_prefix: String,
}

pub(super) fn create_layer(
    cache: &Cache,
    sandbox: &Sandbox,
    host_platform: Subdir,
    host: &InstalledEnvironment,
    build: &InstalledEnvironment,
) -> Result<TempDirectory> {
    let layer = cache.create_temp_directory()?;
    let config = CrossConfig {
        architecture: Architecture::from_subdir(host_platform)?.name,
        host_prefix: sandbox.get_sandbox_path(&host.prefix_directory),
        build_prefix: sandbox.get_sandbox_path(&build.prefix_directory),
    };
    let cross_directory = layer.join(CROSS_DIRECTORY);
    fs::write(&cross_directory.join("meson.ini"), format_meson_cross_file(&config), false)?;
    fs::write(&cross_directory.join("meson"), include_str!("meson.sh"), true)?;

    // conda-forge's `cross-python` has its own mechanism for the same purpose.
    let has_cross_python = build.manifest.versions.keys().any(|name| name.starts_with("cross-python"));
    if !has_cross_python && let Some(python) = host.manifest.find_python() {
        write_virtual_environment(&layer.join(&host.prefix_directory), &python, &config)?;
        let wrapper = format!("#!/bin/sh\nexec {}/bin/python \"$@\"\n", quote_shell_word(&config.host_prefix)?);
        for name in ["python", "python3"] {
            fs::write(&cross_directory.join("bin").join(name), &wrapper, true)?;
        }
    }
    Ok(layer)
}

/// Shell commands that run after activation and enable the wrapper scripts.
pub(super) fn format_activation(sandbox: &Sandbox) -> Result<String> {
    let directory = sandbox.get_sandbox_path(CROSS_DIRECTORY);
    Ok(format!("export PATH={}/bin:\"$PATH\" MESON=\"${{MESON:-{directory}/meson}}\"\n", quote_shell_word(&directory)?))
}

fn format_meson_cross_file(config: &CrossConfig) -> String {
    let CrossConfig { architecture, host_prefix, build_prefix } = config;
    let cpu_family = if *architecture == "ppc64le" { "ppc64" } else { architecture };
    let endian = if *architecture == "s390x" { "big" } else { "little" };
    let long_double_format = if *architecture == "aarch64" { "IEEE_QUAD_LE" } else { "UNKNOWN" };
    format!(
        "[host_machine]\n\
         system = 'linux'\n\
         cpu_family = '{cpu_family}'\n\
         cpu = '{architecture}'\n\
         endian = '{endian}'\n\
         [properties]\n\
         needs_exe_wrapper = true\n\
         longdouble_format = '{long_double_format}'\n\
         [binaries]\n\
         pkg-config = '{build_prefix}/bin/pkg-config'\n\
         python = '{host_prefix}/bin/python'\n"
    )
}

/// Makes `directory`, the host prefix in the cross layer, a virtual environment of the build prefix's Python.
fn write_virtual_environment(directory: &Path, python: &PythonInfo, config: &CrossConfig) -> Result<()> {
    let CrossConfig { architecture, host_prefix, build_prefix } = config;
    let venv_config = format!("home = {build_prefix}/bin\ninclude-system-site-packages = false\n");
    fs::write(&directory.join("pyvenv.cfg"), venv_config, false)?;
    let executable = directory.join(&python.path);
    fs::create_parent(&executable)?;
    symlink(Path::new(build_prefix).join(&python.path), executable)?;

    let site_packages = directory.join(&python.site_packages_path);
    let arguments = json!([architecture, host_prefix, Path::new(build_prefix).join(&python.site_packages_path)]);
    let startup_hook = format!("import _diecast_cross; _diecast_cross.configure_target(*{arguments})\n");
    fs::write(&site_packages.join("_diecast_cross.py"), include_str!("cross.py"), false)?;
    fs::write(&site_packages.join("_diecast_cross.pth"), startup_hook, false)
}
