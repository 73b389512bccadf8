//! Finds an SDK's headers and libraries, and reads its version.

use std::collections::HashMap;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;
use regex::regex;

use super::definitions::{SDK_DEFINITIONS, SdkDefinition, VersionedFiles};
use super::{InstalledSdk, matches_version};
use crate::diagnostic::create_hinted_error;
use crate::model::Sdk;

/// Maps a path inside the sandbox to the path of that file on the host system, or to `None` if there is no such file.
pub type FileResolver<'a> = &'a dyn Fn(&Path) -> Option<PathBuf>;

/// The result of probing one include directory.
enum Outcome {
    Accepted(InstalledSdk),
    Rejected { reason: String },
}

struct Probe<'a> {
    definition: &'a SdkDefinition,
    requested_range: Option<&'a str>,
    architecture: &'a str,
    resolve_file: FileResolver<'a>,
}

/// Searches `roots` in order for the first complete installation of `sdk` with a matching version.
pub fn probe_sdk(sdk: &Sdk, roots: &[PathBuf], architecture: &str, resolve_file: FileResolver) -> Result<InstalledSdk> {
    let definition = SDK_DEFINITIONS
        .iter()
        .find(|definition| definition.name == sdk.name)
        .with_context(|| format!("there is no probe for the SDK `{}`", sdk.name))?;
    let probe = Probe { definition, requested_range: sdk.version.as_deref(), architecture, resolve_file };
    let mut rejections = String::new();
    for root in roots {
        for include_directory in list_search_directories(root, "include", architecture) {
            match probe.check_directory(root, &include_directory)? {
                Outcome::Accepted(installation) => return Ok(installation),
                Outcome::Rejected { reason } => {
                    rejections.push_str(&format!("\n  {}: {reason}", include_directory.display()));
                }
            }
        }
    }
    let requested = match &sdk.version {
        Some(range) => format!("{} {range}", sdk.name),
        None => sdk.name.clone(),
    };
    let hint = "add it to the host requirements, or name its directory under `paths` and mount that with `--mount`";
    Err(create_hinted_error(format!("cannot find {requested}; searched in{rejections}"), hint))
}

impl Probe<'_> {
    /// Checks the headers in `include_directory`, and searches `root` for the libraries of their version.
    fn check_directory(&self, root: &Path, include_directory: &Path) -> Result<Outcome> {
        let reject = |reason: String| Ok(Outcome::Rejected { reason });
        let definition = self.definition;
        let headers = self.read_version_headers(include_directory)?;
        let header_names = definition.version_headers.join(" or ");
        if headers.is_empty() {
            return reject(format!("no {header_names}"));
        }
        let Some(components) = headers.iter().find_map(|header| parse_version(header, definition.version_macros))
        else {
            return reject(format!("{header_names} does not define {}", definition.version_macros[0]));
        };
        let version = components.iter().join(".");
        if !matches_version(&version, self.requested_range)? {
            return reject(format!("version {version}"));
        }
        let required_headers = select_files(definition.required_headers, &components);
        if let Some(missing) = required_headers.iter().find(|name| !self.has_file(include_directory, name)) {
            return reject(format!("version {version}, without {missing}"));
        }
        let libraries = select_files(definition.libraries, &components);
        let Some(library_directory) = self.find_library_directory(root, &libraries) else {
            let names = libraries.join(" and ");
            return reject(format!("version {version}, but no library directory of {} has {names}", root.display()));
        };
        Ok(Outcome::Accepted(InstalledSdk {
            version,
            include_directory: include_directory.display().to_string(),
            headers: definition.header_globs.iter().copied().map(str::to_owned).collect(),
            library_directory: library_directory.display().to_string(),
            libraries,
            ..InstalledSdk::default()
        }))
    }

    /// The text of each version header that exists in `include_directory`.
    fn read_version_headers(&self, include_directory: &Path) -> Result<Vec<String>> {
        let mut headers = Vec::new();
        for name in self.definition.version_headers {
            if let Some(path) = (self.resolve_file)(&include_directory.join(name)) {
                headers.push(String::from_utf8_lossy(&fs_err::read(path)?).into_owned());
            }
        }
        Ok(headers)
    }

    fn find_library_directory(&self, root: &Path, libraries: &[String]) -> Option<PathBuf> {
        let mut directories = list_search_directories(root, "lib", self.architecture).into_iter();
        directories.find(|directory| libraries.iter().all(|name| self.has_file(directory, name)))
    }

    fn has_file(&self, directory: &Path, name: &str) -> bool {
        (self.resolve_file)(&directory.join(name)).is_some()
    }
}

/// The directories of `root` in the layouts of conda, Debian, NVIDIA and Intel. `base_name` is `include` or `lib`.
fn list_search_directories(root: &Path, base_name: &str, architecture: &str) -> Vec<PathBuf> {
    let mut directories = vec![root.join(format!("targets/{architecture}-linux/{base_name}"))];
    if architecture == "aarch64" {
        directories.push(root.join(format!("targets/sbsa-linux/{base_name}")));
    }
    directories.extend([
        root.join(base_name),
        root.join(format!("{base_name}/{architecture}-linux-gnu")),
        root.join(format!("{base_name}64")),
        root.join(format!("{base_name}/intel64")),
        root.to_owned(),
    ]);
    directories
}

/// The names in `files` that apply to `version`, with their placeholders replaced. `version` has at least two components.
fn select_files(files: VersionedFiles, version: &[u64]) -> Vec<String> {
    let major = version[0];
    let minor = version[1];
    files
        .iter()
        .filter(|(major_versions, _)| major_versions.contains(&major))
        .flat_map(|(_, names)| *names)
        .map(|name| name.replace("{major}", &major.to_string()).replace("{minor}", &minor.to_string()))
        .collect()
}

/// The components of the version that `macros` define in the C source `header`.
fn parse_version(header: &str, macros: &[&str]) -> Option<Vec<u64>> {
    let comment_or_continuation = regex!(r"(?s)/\*.*?\*/|\\\r?\n");
    let code = comment_or_continuation.replace_all(header, " ");
    let mut definitions = HashMap::new();
    for captures in regex!(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+\(*[ \t]*(\w+)").captures_iter(&code) {
        let (_, [name, value]) = captures.extract();
        definitions.insert(name, value);
    }
    let values: Vec<u64> = macros.iter().map(|name| evaluate_macro(name, &definitions)).collect::<Option<_>>()?;
    if let [packed] = values[..] {
        return Some(vec![packed / 1000, packed % 1000 / 10]);
    }
    Some(values)
}

/// The integer that the macro `name` expands to, directly or through other macros in `definitions`.
fn evaluate_macro(name: &str, definitions: &HashMap<&str, &str>) -> Option<u64> {
    let expansions = iter::successors(Some(name), |name| definitions.get(name).copied());
    // A longer chain of expansions is a cycle.
    let max_length = definitions.len() + 1;
    expansions.take(max_length).find_map(|token| token.trim_end_matches(['u', 'U', 'l', 'L']).parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_macros() {
        for (header, macros, expected) in [
            ("#define V 12040", &["V"][..], Some(vec![12, 4])),
            ("#define A 9\n# define B (1UL)", &["A", "B"], Some(vec![9, 1])),
            ("#define A X\n#define X 10\n#define B /* 1 */ \\\n 2", &["A", "B"], Some(vec![10, 2])),
            ("#define A 9", &["A", "B"], None),
            ("#define A B\n#define B A", &["A", "B"], None),
        ] {
            assert_eq!(parse_version(header, macros), expected, "{header}");
        }
    }
}
