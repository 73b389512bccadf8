//! The installation scheme of a Python prefix.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use rattler::install::{PythonInfo, python_entry_point_template};
use rattler_conda_types::package::EntryPoint;

/// The directories that a Python installs into, and the path of its interpreter.
pub struct InstallScheme<'a> {
    pub python: &'a PythonInfo,
    /// The path of the prefix inside the sandbox.
    pub prefix: &'a str,
}

impl InstallScheme<'_> {
    /// The script that calls `entry_point`.
    pub fn format_launcher(&self, entry_point: &EntryPoint) -> String {
        // For a long prefix the template wraps its shebang in `/bin/sh`, but packaging needs the plain form.
        let script = python_entry_point_template("/", false, entry_point, self.python);
        let (_shebang, body) = script.split_once('\n').unwrap_or_default();
        format!("{}\n{body}", self.format_shebang())
    }

    pub(super) fn format_shebang(&self) -> String {
        format!("#!{}/bin/python", self.prefix)
    }

    /// The path in the prefix at which `member` of a wheel of the project `distribution` is installed.
    pub fn resolve_destination(&self, member: &str, distribution: &str) -> Result<PathBuf> {
        let site_packages = &self.python.site_packages_path;
        let Some((key, path)) = split_data_member(member) else {
            return Ok(site_packages.join(member));
        };
        match key {
            "purelib" | "platlib" => Ok(site_packages.join(path)),
            "scripts" => Ok(Path::new("bin").join(path)),
            "data" => Ok(PathBuf::from(path)),
            "headers" => {
                let (major, minor) = self.python.short_version;
                Ok(PathBuf::from(format!("include/python{major}.{minor}/{distribution}/{path}")))
            }
            _ => {
                bail!("the wheel has files for `{key}`, expected `purelib`, `platlib`, `scripts`, `data` or `headers`")
            }
        }
    }
}

/// The `KEY` and the `PATH` of a member `NAME.data/KEY/PATH`.
fn split_data_member(member: &str) -> Option<(&str, &str)> {
    let (top_directory, rest) = member.split_once('/')?;
    if !top_directory.ends_with(".data") {
        return None;
    }
    rest.split_once('/')
}
