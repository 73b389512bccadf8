//! Normalizes the Python files of a package: installer metadata, entry points and shebangs.

use std::path::Path;
use std::slice;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use rattler_conda_types::package::EntryPoint;
use regex::regex;

use super::file_selection::SelectedFiles;
use super::{Payload, format_examples};
use crate::archive::{Content, Entry};
use crate::build::Build;
use crate::model::Package;
use crate::vendor;
use crate::wheel::{self, InstallScheme};

/// Files whose Python metadata, launchers and shebangs do not depend on the tool that installed them.
pub(super) struct NormalizedFiles {
    payload: Payload,
}

impl NormalizedFiles {
    pub(super) fn into_payload(self) -> Payload {
        self.payload
    }
}

/// Returns the files, and the entry points whose launchers the installer creates.
pub(super) fn normalize_python_files(
    files: SelectedFiles,
    build: &Build,
    package: &Package,
    wheel_entry_points: &[String],
    warnings: &mut Vec<String>,
) -> Result<(NormalizedFiles, Vec<EntryPoint>)> {
    let mut payload = files.into_payload();
    let dropped_names = &package.python.drop_entry_points;
    let is_python_independent = package.is_python_independent();
    normalize_installer_metadata(&mut payload);
    for entry in payload.values_mut() {
        normalize_generated_sbom(entry, build)?;
    }
    add_egg_path_files(&mut payload);
    let mut unmatched_names = remove_entry_points(&mut payload, dropped_names)?;

    let mut declared = parse_entry_points(&package.python.entry_points)?;
    if is_python_independent {
        declared.extend(parse_entry_points(wheel_entry_points)?);
    }
    unmatched_names.retain(|name| !declared.iter().any(|entry_point| entry_point.command == **name));
    if !unmatched_names.is_empty() {
        let names = format_examples(unmatched_names);
        warnings.push(format!("`drop_entry_points` names {names}, which the package does not have"));
    }
    let entry_points = declared
        .into_iter()
        .filter(|entry_point| !dropped_names.contains(&entry_point.command))
        .unique_by(|entry_point| entry_point.command.clone());

    let python = build.host.manifest.find_python();
    let prefix = build.get_prefix();
    let mut installer_entry_points = Vec::new();
    for entry_point in entry_points {
        let path = format!("bin/{}", entry_point.command);
        if is_python_independent {
            payload.remove(&path);
            installer_entry_points.push(entry_point);
        } else {
            let python = python.as_ref().context("`entry_points` needs `python` in the host requirements")?;
            let launcher = InstallScheme { python, prefix: &prefix }.format_launcher(&entry_point);
            payload.insert(path.clone(), Entry { executable: true, ..Entry::from_bytes(path, launcher) });
        }
    }
    let is_conda_build = package.is_from_meta_yaml();
    let runs_with_python = package.run.iter().any(|item| item.dependency.get_package_name() == "python");
    for (_, entry) in payload.iter_mut().filter(|(path, entry)| path.starts_with("bin/") && !entry.is_symlink()) {
        if python.is_some() || (is_conda_build && runs_with_python) {
            normalize_shebang(entry, &prefix, build.context.sandbox.root(), is_python_independent)?;
        }
        // conda-build makes every file there executable, unless it is empty or compiled.
        if is_conda_build && !entry.executable {
            entry.executable = !matches!(entry.read(4)?.as_slice(), b"" | b"\x7fELF");
        }
    }
    Ok((NormalizedFiles { payload }, installer_entry_points))
}

/// Whether `path` is the file `file_name` of a `.dist-info` directory.
pub(super) fn is_dist_info_file(path: &str, file_name: &str) -> bool {
    path.strip_suffix(file_name).is_some_and(|directory| directory.ends_with(".dist-info/"))
}

/// Only a build with cargo can have generated the SBOM. One from a downloaded wheel is already the same in every build.
pub(super) fn normalize_generated_sbom(entry: &mut Entry, build: &Build) -> Result<()> {
    let has_cargo = || vendor::has_cargo(build.build_environment.iter().chain([&build.host]));
    if entry.path.contains(".dist-info/sboms/") && has_cargo() {
        vendor::normalize_sbom(entry, build.resolved.epoch)?;
    }
    Ok(())
}

fn normalize_installer_metadata(payload: &mut Payload) {
    payload.retain(|path, _| !is_dist_info_file(path, "direct_url.json"));
    for (path, entry) in payload {
        if is_dist_info_file(path, "INSTALLER") {
            entry.content = Content::Bytes(b"conda\n".into());
        }
    }
}

/// Gives each egg a `.pth` file. `setup.py install` lists eggs in `easy-install.pth`, which no package can own.
fn add_egg_path_files(payload: &mut Payload) {
    let mut entries = Vec::new();
    for path in payload.keys().filter(|path| path.contains(".egg")) {
        if let Some(captures) = regex!(r"^(lib/python[^/]*/site-packages/([^/]+-py[^/]*\.egg))(/|$)").captures(path) {
            entries.push(Entry::from_bytes(format!("{}.pth", &captures[1]), format!("./{}\n", &captures[2])));
        }
    }
    for entry in entries {
        payload.entry(entry.path.clone()).or_insert(entry);
    }
}

/// Removes `names` from `bin/` and from each `entry_points.txt`. Returns the names that occur in neither.
fn remove_entry_points<'a>(payload: &mut Payload, names: &'a [String]) -> Result<Vec<&'a String>> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let mut unmatched_names = Vec::new();
    for name in names {
        if payload.remove(&format!("bin/{name}")).is_none() {
            unmatched_names.push(name);
        }
    }
    for (path, entry) in payload {
        if path.ends_with("-info/entry_points.txt") {
            let text = String::from_utf8_lossy(&entry.read(u64::MAX)?).into_owned();
            unmatched_names.retain(|name| wheel::remove_entry_points(&text, slice::from_ref(*name)) == text);
            entry.content = Content::Bytes(wheel::remove_entry_points(&text, names).into());
        }
    }
    Ok(unmatched_names)
}

fn parse_entry_points(declarations: &[String]) -> Result<Vec<EntryPoint>> {
    declarations.iter().map(|text| text.parse().map_err(|error| anyhow!("`{text}`: {error}"))).collect()
}

/// Replaces another `python` in the shebang of `entry` with the one in `prefix`. If `is_python_independent`, the
/// shebang also loses the Python version.
fn normalize_shebang(entry: &mut Entry, prefix: &str, build_root: &Path, is_python_independent: bool) -> Result<()> {
    let header = String::from_utf8_lossy(&entry.read(1024)?).into_owned();
    let Some(captures) = regex!(r"^#! ?(/\S*)/python(w|[0-9.]*)(\s|$)").captures(&header) else { return Ok(()) };
    let directory = &captures[1];
    let suffix = &captures[2];
    let is_normalized = directory == format!("{prefix}/bin") && (suffix.is_empty() || !is_python_independent);
    let is_replaceable = Path::new(directory).starts_with(build_root) || matches!(suffix, "" | "w");
    if !is_normalized && is_replaceable {
        let interpreter_end = captures.get(2).map_or(0, |suffix| suffix.end());
        let remainder = entry.read(u64::MAX)?.split_off(interpreter_end);
        entry.content = Content::Bytes([format!("#!{prefix}/bin/python").into_bytes(), remainder].concat());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_shebangs_name_the_interpreter_in_the_prefix() {
        let cases = [
            ("#!/usr/bin/python -u\npass", false, "#!/build/host/bin/python -u\npass"),
            ("#!/usr/bin/python3\n", false, "#!/usr/bin/python3\n"),
            ("#!/build/tools/bin/python3.12\n", false, "#!/build/host/bin/python\n"),
            ("#!/build/host/bin/python3.12\n", false, "#!/build/host/bin/python3.12\n"),
            ("#!/build/host/bin/python3.12\n", true, "#!/build/host/bin/python\n"),
        ];
        for (script, is_python_independent, expected) in cases {
            let mut entry = Entry::from_bytes("bin/demo", script);
            normalize_shebang(&mut entry, "/build/host", Path::new("/build"), is_python_independent).unwrap();
            assert_eq!(entry.read(u64::MAX).unwrap(), expected.as_bytes(), "{script}");
        }
    }
}
