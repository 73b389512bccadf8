//! Parses and generates the files of a `.dist-info` directory.

use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use itertools::Itertools;
use pep508_rs::pep440_rs::Version;
use rattler::install::PythonInfo;
use rattler_conda_types::package::EntryPoint;

use super::MetadataDefaults;
use super::tags::{Tags, format_abi_tag, format_python_tag};

/// A `RECORD` file.
#[derive(Default)]
pub struct WheelRecord {
    /// The path, the digest and the size of each file.
    rows: Vec<[String; 3]>,
}

impl WheelRecord {
    /// The paths that the `RECORD` file `bytes` lists.
    pub fn parse_paths(bytes: &[u8]) -> Result<Vec<String>> {
        let rows = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(bytes).into_records();
        Ok(rows.map_ok(|row| row.get(0).unwrap_or_default().to_owned()).try_collect()?)
    }

    /// Without `sha256_and_size`, the row has only the path.
    pub fn add_row(&mut self, path: &str, sha256_and_size: Option<([u8; 32], u64)>) {
        let row = match sha256_and_size {
            Some((sha256, size)) => {
                [path.to_owned(), format!("sha256={}", BASE64_URL_SAFE_NO_PAD.encode(sha256)), size.to_string()]
            }
            None => [path.to_owned(), String::new(), String::new()],
        };
        self.rows.push(row);
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in &self.rows {
            writer.write_record(row)?;
        }
        Ok(writer.into_inner()?)
    }
}

/// A line of an `entry_points.txt`.
struct EntryPointLine<'a> {
    /// With its line terminator.
    text: &'a str,
    /// The name of the console or GUI script that the line declares.
    command: Option<&'a str>,
}

fn split_entry_point_lines(text: &str) -> Vec<EntryPointLine<'_>> {
    let mut lines = Vec::new();
    let mut is_script_section = false;
    for line in text.split_inclusive('\n') {
        if line.trim_start().starts_with('[') {
            is_script_section = ["[console_scripts]", "[gui_scripts]"].contains(&line.trim());
        }
        let is_comment = line.trim_start().starts_with(['#', ';']);
        let command = match line.split_once('=') {
            Some((name, _)) if is_script_section && !is_comment => Some(name.trim()),
            _ => None,
        };
        lines.push(EntryPointLine { text: line, command });
    }
    lines
}

/// The console and GUI scripts that the `entry_points.txt` file `text` declares.
pub fn parse_entry_points(text: &str) -> Result<Vec<EntryPoint>> {
    let mut entry_points = Vec::new();
    for line in split_entry_point_lines(text).iter().filter(|line| line.command.is_some()) {
        // A declaration may end with `[extras]`.
        let declaration = line.text.split('[').next().unwrap_or(line.text).trim();
        let entry_point =
            declaration.parse().map_err(|error| anyhow!("`{declaration}` is not a valid entry point: {error}"))?;
        entry_points.push(entry_point);
    }
    Ok(entry_points)
}

/// The `entry_points.txt` file `text` without the scripts named in `commands`.
pub fn remove_entry_points(text: &str, commands: &[String]) -> String {
    let is_removed = |command: &str| commands.iter().any(|removed| removed == command);
    split_entry_point_lines(text)
        .iter()
        .filter(|line| !line.command.is_some_and(is_removed))
        .map(|line| line.text)
        .collect()
}

/// The `Tag` lines of the `WHEEL` file `text`, as the compressed tag set of a file name.
pub fn parse_tags(text: &str) -> Result<Tags> {
    let tag_values = text.lines().filter_map(|line| line.strip_prefix("Tag:"));
    let triples: Vec<Vec<&str>> = tag_values.map(|value| value.trim().split('-').collect()).collect();
    let join_component =
        |index: usize| triples.iter().filter_map(|triple| triple.get(index)).sorted().dedup().join(".");
    let tags = Tags { python: join_component(0), abi: join_component(1), platform: join_component(2) };
    ensure!(
        !tags.python.is_empty() && !tags.abi.is_empty() && !tags.platform.is_empty(),
        "its `WHEEL` file has no `Tag`"
    );
    Ok(tags)
}

/// The `WHEEL` file `text` with a `Tag` line for each tag in `platform_tag`, and without duplicate lines.
pub fn replace_platform_tag(text: &str, platform_tag: &str) -> String {
    let rewrite_line = |line: &str| match line.rsplit_once('-') {
        Some((start, _)) if line.starts_with("Tag:") => {
            platform_tag.split('.').map(|tag| format!("{start}-{tag}\n")).join("")
        }
        _ => format!("{line}\n"),
    };
    text.lines().map(rewrite_line).unique().collect()
}

/// An installer must reject a newer major version of the format. `text` is the `WHEEL` file.
pub fn check_format_version(text: &str) -> Result<()> {
    let version = text.lines().find_map(|line| line.strip_prefix("Wheel-Version:")).map_or("none", str::trim);
    ensure!(version.split('.').next() == Some("1"), "its `Wheel-Version` is {version}, expected 1.x");
    Ok(())
}

/// The name of the `.dist-info` directory for `defaults`.
pub fn format_dist_info_name(defaults: &MetadataDefaults) -> Result<String> {
    let version = defaults.version;
    ensure!(is_wheel_version(version), "the version `{version}` is not a valid version for a wheel (PEP 440)");
    // Not `PackageName`: a conda name may start or end with a separator, and a run of separators is kept.
    let escaped_name = defaults.name.to_ascii_lowercase().replace(['-', '.'], "_");
    Ok(format!("{escaped_name}-{version}.dist-info"))
}

/// PEP 440 also allows `-` and surrounding whitespace, but a wheel's file name cannot have them in its version.
fn is_wheel_version(version: &str) -> bool {
    !version.contains('-') && version.trim() == version && version.parse::<Version>().is_ok()
}

/// The name and the text of each metadata file for a wheel of `members`.
pub fn generate_metadata_files(members: &[PathBuf], defaults: &MetadataDefaults) -> Vec<(&'static str, String)> {
    let file_names = members.iter().filter_map(|path| path.file_name()?.to_str());
    let libraries = file_names.filter(|name| name.ends_with(".so") || name.contains(".so.")).collect_vec();
    let is_pure = libraries.is_empty();
    let tag = infer_tag(&libraries, defaults.python);
    let mut files = vec![
        ("METADATA", format!("Metadata-Version: 2.1\nName: {}\nVersion: {}\n", defaults.name, defaults.version)),
        ("WHEEL", format!("Wheel-Version: 1.0\nGenerator: diecast\nRoot-Is-Purelib: {is_pure}\nTag: {tag}\n")),
    ];
    if !defaults.entry_points.is_empty() {
        files.push(("entry_points.txt", format!("[console_scripts]\n{}\n", defaults.entry_points.join("\n"))));
    }
    files
}

/// The tag for a wheel with the shared `libraries`. `Wheel::retag` adds the architecture to its platform.
fn infer_tag(libraries: &[&str], python: &PythonInfo) -> String {
    if libraries.is_empty() {
        return "py3-none-any".to_owned();
    }
    let has_infix = |infix: &str| libraries.iter().any(|name| name.contains(infix));
    let uses_stable_abi = has_infix(".abi3.") && !has_infix(".cpython-");
    let abi_tag = if uses_stable_abi { "abi3".to_owned() } else { format_abi_tag(python) };
    format!("{}-{abi_tag}-linux", format_python_tag(python))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wheel_versions_follow_pep_440() {
        for (version, expected) in [
            ("1.0", true),
            ("2!1.0rc1.post2.dev3+local.1", true),
            ("1.0_rc_1", true),
            ("1.0-rc1", false),
            ("1.0_1", false),
            ("1.1.1w", false),
            ("", false),
        ] {
            assert_eq!(is_wheel_version(version), expected, "{version}");
        }
    }

    #[test]
    fn tag_lines_are_compressed() {
        let tags = parse_tags("Wheel-Version: 1.0\nTag: py3-none-any\nTag: py2-none-any\n").unwrap();
        assert_eq!(tags.to_string(), "py2.py3-none-any");
        assert!(parse_tags("Wheel-Version: 1.0\n").is_err());
    }

    #[test]
    fn only_scripts_are_removed_from_entry_points() {
        let text = "[console_scripts]\na = m:a\nb = m:b\n[plugins]\na = m:a\n";
        assert_eq!(remove_entry_points(text, &["a".to_owned()]), "[console_scripts]\nb = m:b\n[plugins]\na = m:a\n");
    }
}
