//! Installs a wheel's files into a prefix.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::package::EntryPoint;
use rayon::prelude::*;

use super::Wheel;
use super::metadata::{WheelRecord, parse_entry_points};
use super::scheme::InstallScheme;
use crate::archive::Entry;
use crate::fs;

/// A file that the installer adds to those of the wheel.
struct GeneratedFile {
    /// Relative to the prefix.
    path: PathBuf,
    text: String,
    executable: bool,
}

/// Installs `wheel` into the directory `prefix` on the host system, and returns its entry points.
pub fn install_wheel(wheel: &Wheel, prefix: &Path, scheme: &InstallScheme) -> Result<Vec<EntryPoint>> {
    fs_err::create_dir_all(prefix)?;
    let destinations: Vec<PathBuf> =
        wheel.members.iter().map(|member| scheme.resolve_destination(member, wheel.distribution())).try_collect()?;
    let directories: BTreeSet<&Path> = destinations.iter().filter_map(|path| path.parent()).collect();
    for directory in directories {
        fs::create_directory_confined(prefix, directory)?;
    }
    wheel
        .members
        .par_iter()
        .zip(&destinations)
        .try_for_each(|(member, destination)| install_member(wheel, member, prefix, destination, scheme))?;

    let declarations = std::fs::read_to_string(wheel.dist_info_path("entry_points.txt")).unwrap_or_default();
    let entry_points = parse_entry_points(&declarations)?;
    let site_packages = &scheme.python.site_packages_path;
    let dist_info = site_packages.join(&wheel.dist_info);
    let generated_files = generate_files(&dist_info, &entry_points, scheme);

    let record_path = dist_info.join("RECORD");
    let mut record = WheelRecord::default();
    let generated_paths = generated_files.iter().map(|file| &file.path);
    for path in destinations.iter().chain(generated_paths).chain([&record_path]) {
        let relative_path = pathdiff::diff_paths(path, site_packages).unwrap_or_default();
        record.add_row(&relative_path.to_string_lossy(), None);
    }
    for file in generated_files {
        fs::write(&fs::join_confined(prefix, &file.path)?, file.text, file.executable)?;
    }
    fs::write(&prefix.join(record_path), record.to_bytes()?, false)?;
    Ok(entry_points)
}

/// `destination` is relative to `prefix`. A script is copied with its `#!python` replaced; other files are hard-linked.
fn install_member(
    wheel: &Wheel,
    member: &str,
    prefix: &Path,
    destination: &Path,
    scheme: &InstallScheme,
) -> Result<()> {
    let source = wheel.directory.join(member);
    let target = prefix.join(destination);
    fs::remove(&target)?;
    if !member.contains(".data/scripts/") {
        return Ok(fs_err::hard_link(source, target)?);
    }
    let mut script = Entry::from_path(destination, &source)?.read(u64::MAX)?;
    if let Some(body) = script.strip_prefix(b"#!pythonw").or(script.strip_prefix(b"#!python")) {
        script = [scheme.format_shebang().as_bytes(), body].concat();
    }
    fs::write(&target, script, true)
}

/// `INSTALLER` in the directory `dist_info`, and a launcher for each of `entry_points`.
fn generate_files(dist_info: &Path, entry_points: &[EntryPoint], scheme: &InstallScheme) -> Vec<GeneratedFile> {
    let mut files =
        vec![GeneratedFile { path: dist_info.join("INSTALLER"), text: "conda\n".to_owned(), executable: false }];
    for entry_point in entry_points {
        files.push(GeneratedFile {
            path: Path::new("bin").join(&entry_point.command),
            text: scheme.format_launcher(entry_point),
            executable: true,
        });
    }
    files
}
