//! Finds the published packages that were built with a package, or that depend on it.

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::{MatchSpec, PackageName, Subdir, Version, VersionSpec};
use regex::regex;
use serde::Serialize;

use super::Target;
use super::catalog::{CatalogPackage, spec_matches};
use crate::cache::{Cache, CacheBucket};
use crate::index::Entry;
use crate::model::{parse_spec, parse_spec_name};
use crate::parallel;

const DOWNLOAD_CONCURRENCY: usize = 8;

/// A package matches if it matches any of the specs.
pub struct Query {
    pub built_with: Vec<MatchSpec>,
    pub depends_on: Vec<MatchSpec>,
}

#[derive(Serialize)]
pub struct QueryMatch {
    pub path: String,
    pub name: String,
    pub version: String,
    pub build: String,
    pub subdir: Subdir,
    pub sha256: String,
    pub yanked: bool,
    /// The matching inputs of its build, each as `NAME VERSION BUILD`, or `NAME VERSION ECOSYSTEM` if vendored.
    pub built_with: Vec<String>,
    /// Its matching run requirements.
    pub depends_on: Vec<String>,
}

/// Also accepts the name of a Go module or a scoped npm package, whose `/` no conda name has.
pub fn parse_input_spec(text: &str) -> Result<MatchSpec> {
    let Some(parts) = regex!(r"^([\w@.-]+/[\w./-]+)((?:[ <>=!~].*)?)$").captures(text.trim()) else {
        return parse_spec(text);
    };
    let constraints = regex!(r"\bv(\d)").replace_all(&parts[2], "$1");
    let spec = parse_spec(&format!("name{constraints}")).with_context(|| format!("cannot parse `{text}`"))?;
    Ok(MatchSpec { name: PackageName::new_unchecked(parts[1].to_lowercase()).into(), ..spec })
}

pub struct QueryResult {
    pub matches: Vec<QueryMatch>,
    /// The paths of the packages that do not say what they were built with.
    pub unrecorded_paths: Vec<String>,
}

/// Whether some version is in both ranges. If one is, so is a bound of either, or a version just beside that bound.
fn ranges_overlap(first: &VersionSpec, second: &VersionSpec) -> bool {
    let text = format!("{first} {second} 0");
    let bounds = regex!(r"\d[\w.!+]*\w|\d").find_iter(&text).map(|bound| bound.as_str());
    let probes = bounds.cartesian_product(["", ".0.0.0.0.0.1", ".0.0.0.0.0.0dev0"]);
    probes
        .filter_map(|(bound, suffix)| format!("{bound}{suffix}").parse::<Version>().ok())
        .any(|version| first.matches(&version) && second.matches(&version))
}

/// Whether one package can satisfy both `requirement` and `spec`.
fn admits_match(requirement: &str, spec: &MatchSpec) -> bool {
    if !spec.name.matches(&PackageName::new_unchecked(parse_spec_name(requirement))) {
        return false;
    }
    let Ok(requirement) = parse_spec(requirement) else { return true };
    let have_common_build = requirement.build.iter().zip(&spec.build).all(|(first, second)| {
        let [first_text, second_text] = [first, second].map(ToString::to_string);
        first.matches(&second_text)
            || second.matches(&first_text)
            || (first_text.contains('*') && second_text.contains('*'))
    });
    have_common_build
        && requirement.version.iter().zip(&spec.version).all(|(first, second)| ranges_overlap(first, second))
}

/// `None` for a package without a build record.
fn list_build_inputs(target: &Target, package: &CatalogPackage, cache: &Cache) -> Result<Option<Vec<String>>> {
    let entry = &package.entry;
    if entry.built_with.is_some() || entry.provenance.as_ref().is_none_or(|provenance| provenance.sources.is_none()) {
        return Ok(entry.built_with.clone());
    }
    // An earlier diecast has indexed the package.
    let key = format!("built-with-{}", crate::digest::compute_key(&entry.sha256()));
    if let Some(inputs) = cache.read_json(CacheBucket::Repodata, &key) {
        return Ok(inputs);
    }
    let inputs = Entry::read_metadata(&target.fetch_file(&package.path, entry.sha256())?.path)?.built_with;
    cache.write_json(CacheBucket::Repodata, &key, &inputs)?;
    Ok(inputs)
}

impl Query {
    pub fn run(&self, target: &Target, cache: &Cache) -> Result<QueryResult> {
        let catalog = target.list_catalog()?;
        let all_inputs = parallel::try_map(DOWNLOAD_CONCURRENCY, catalog.iter().collect(), |package| {
            if self.built_with.is_empty() { Ok(Some(Vec::new())) } else { list_build_inputs(target, package, cache) }
        })?;
        let mut result = QueryResult { matches: Vec::new(), unrecorded_paths: Vec::new() };
        for (package, inputs) in catalog.iter().zip(all_inputs) {
            if inputs.is_none() {
                result.unrecorded_paths.push(package.path.clone());
            }
            let mut built_with = inputs.unwrap_or_default();
            built_with.retain(|input| {
                let mut fields = input.split(' ');
                let [name, version, build] = [(); 3].map(|()| fields.next().unwrap_or_default());
                self.built_with.iter().any(|spec| spec_matches(spec, name, version, build))
            });
            let is_match = |requirement: &&str| self.depends_on.iter().any(|spec| admits_match(requirement, spec));
            let depends_on = package.iter_requirements().filter(is_match).map(str::to_owned).collect_vec();
            if !built_with.is_empty() || !depends_on.is_empty() {
                let [name, version, build, sha256] =
                    ["name", "version", "build", "sha256"].map(|key| package.entry.get_string(key).to_owned());
                let (path, subdir, yanked) = (package.path.clone(), package.subdir, !package.is_listed);
                result.matches.push(QueryMatch {
                    path,
                    name,
                    version,
                    build,
                    subdir,
                    sha256,
                    yanked,
                    built_with,
                    depends_on,
                });
            }
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_requirement_matches_if_the_ranges_overlap() {
        for (requirement, spec, expected) in [
            ("zlib", "zlib <1.3", true),
            ("libzlib", "zlib", false),
            ("zlib >=1.3.1,<2.0a0", "zlib <1.3", false),
            ("zlib >=1.2.13,<2.0a0", "zlib <1.3", true),
            ("zlib >1,<3", "zlib >2,<4", true),
            ("zlib >1,<2", "zlib >=2", false),
            ("zlib <=2", "zlib >=2", true),
            ("zlib <1", "zlib <2", true),
            ("zlib 1.2.*", "zlib 1.2.11", true),
            ("zlib 1.2.*", "zlib >1.2.5,!=1.2.6", true),
            ("zlib 1.2.*|1.4.*", "zlib 1.3.*", false),
            ("blas * mkl", "blas * openblas", false),
            ("python_abi 3.12.* *_cp312", "python_abi * 8_cp312", true),
        ] {
            assert_eq!(admits_match(requirement, &parse_spec(spec).unwrap()), expected, "{requirement} and {spec}");
        }
    }
}
