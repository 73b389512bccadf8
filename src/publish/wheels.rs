//! The layout of published wheels: one PEP 503 index for each variant, at `simple/<variant>/<project>/`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use itertools::Itertools;
use pep508_rs::PackageName;
use percent_encoding::percent_decode_str;
use rattler_conda_types::Subdir;
use regex::regex;

use crate::index::{Entry, GENERATOR_TAG, Index, YankState, encode_path_segment, escape_markup};
use crate::{digest, parallel, wheel};

/// The name of the index for wheels without a variant.
pub const DEFAULT_VARIANT: &str = "default";
const ROOT_DIRECTORY: &str = "simple";

/// The parts of a wheel's file name.
pub struct WheelName {
    /// Normalized.
    pub project: String,
    /// `NAME-VERSION`.
    pub stem: String,
    build_tag: Option<String>,
    pub python_tag: String,
    abi_tag: String,
    platform_tag: String,
}

impl WheelName {
    pub fn parse(file_name: &str) -> Result<Self> {
        let describe_error = || format!("`{file_name}` is not the name of a wheel");
        let captures =
            regex!(r"^((\w[\w.]*)-[\w.+!]+)(?:-(\d[\w.]*))?-([\w.]+)-([\w.]+)-([\w.]+)\.whl$").captures(file_name);
        let captures = captures.with_context(describe_error)?;
        Ok(Self {
            project: captures[2].parse::<PackageName>().with_context(describe_error)?.to_string(),
            stem: captures[1].to_owned(),
            build_tag: captures.get(3).map(|tag| tag.as_str().to_owned()),
            python_tag: captures[4].to_owned(),
            abi_tag: captures[5].to_owned(),
            platform_tag: captures[6].to_owned(),
        })
    }

    /// `build_tag` replaces its own.
    pub fn format_file_name(&self, build_tag: Option<&str>) -> String {
        let tags = [&self.python_tag, &self.abi_tag, &self.platform_tag].map(String::as_str);
        let stem = [self.stem.as_str()].into_iter().chain(build_tag.or(self.build_tag.as_deref()));
        format!("{}.whl", stem.chain(tags).join("-"))
    }

    /// Whether its tags are those that a wheel from the build of the package `entry` in `subdir` would have.
    pub fn matches_build(&self, entry: &Entry, subdir: Subdir) -> bool {
        let architecture = subdir.arch().map(|architecture| architecture.as_str()).unwrap_or_default();
        self.build_tag == Some(format_build_tag(entry.build_number(), entry.get_string("build")))
            && (self.platform_tag == "any" || self.platform_tag.ends_with(architecture))
    }

    fn get_build_number(&self) -> Option<u64> {
        regex!(r"^\d+").find(self.build_tag.as_ref()?)?.as_str().parse().ok()
    }

    /// Whether this is a later build of the release of `other`, with other tags that installers may rank lower. They
    /// compare tags before build tags.
    fn supersedes(&self, other: &Self) -> bool {
        let get_architecture = |name: &Self| {
            regex!(r"linux(_\d+_\d+|\d*)_([^.]+)$").captures(&name.platform_tag).map(|captures| captures[2].to_owned())
        };
        let get_minor = |name: &Self| name.python_tag.strip_prefix("cp3")?.parse::<u32>().ok();
        let serves_python = match self.abi_tag.as_str() {
            "none" if self.python_tag.split('.').contains(&"py3") => true,
            "abi3" => {
                !other.abi_tag.ends_with('t')
                    && get_minor(self).zip(get_minor(other)).is_some_and(|(own, other)| own <= other)
            }
            _ => self.python_tag == other.python_tag && self.abi_tag == other.abi_tag,
        };
        let serves_same_systems =
            serves_python && (self.platform_tag == "any" || get_architecture(self) == get_architecture(other));
        self.stem == other.stem
            && self.get_build_number() > other.get_build_number()
            && serves_same_systems
            && self.format_file_name(Some("0")) != other.format_file_name(Some("0"))
    }
}

/// All builds of one version produce wheels with the same file name, so a build tag distinguishes them.
pub fn format_build_tag(build_number: u64, build_string: &str) -> String {
    format!("{build_number}_{}", regex!("[^A-Za-z0-9]").replace_all(build_string, "_"))
}

/// The path in a channel of the wheel `file_name`. `build_tag` replaces the one in `file_name`.
pub fn build_channel_path(file_name: &str, variant: &str, build_tag: Option<&str>) -> Result<String> {
    let name = WheelName::parse(file_name)?;
    let variant = if variant.trim_matches('.').is_empty() { DEFAULT_VARIANT } else { variant };
    Ok(format!("{ROOT_DIRECTORY}/{variant}/{}/{}", name.project, name.format_file_name(build_tag)))
}

/// A file on a project's page.
#[derive(Clone)]
pub struct FileLink {
    pub file_name: String,
    /// Empty if the page has none.
    pub sha256: String,
    /// The HTML attributes about its metadata, each after a space.
    attributes: String,
    /// Its `data-yanked` attribute after a space, or nothing.
    yank_attribute: String,
}

pub fn parse_links(page: &str) -> Vec<FileLink> {
    let parse_anchor = |anchor: &str| {
        let captures = regex!(r#"(?i)href=["'](?:[^"'#]*/)?([^"'#/]+)(?:#sha256=(\w+))?"#).captures(anchor)?;
        Some(FileLink {
            file_name: percent_decode_str(&captures[1]).decode_utf8_lossy().into_owned(),
            sha256: captures.get(2).map_or_else(String::new, |digest| digest.as_str().to_ascii_lowercase()),
            attributes: regex!(r#" data-(requires-python|core-metadata|dist-info-metadata)="[^"]*""#)
                .find_iter(anchor)
                .map(|found| found.as_str())
                .collect(),
            yank_attribute: regex!(r#" data-yanked="[^"]*""#)
                .find(anchor)
                .map_or("", |found| found.as_str())
                .to_owned(),
        })
    };
    regex!(r"(?i)<a\s").split(page).filter_map(parse_anchor).collect()
}

/// Writes the PEP 658 file for the wheel at `path`, which `local_file` is a copy of, and returns its link.
fn describe_wheel(index: &Index, path: &str, local_file: &Path) -> Result<FileLink> {
    let mut attributes = String::new();
    // A wheel that another tool put there may be unreadable, and is listed all the same.
    if let Ok(metadata) = wheel::read_metadata(local_file) {
        let text = String::from_utf8_lossy(&metadata).replace("\r\n", "\n");
        let head = text.split("\n\n").next().unwrap_or_default();
        if let Some(captures) = regex!(r"(?mi)^Requires-Python:(.+)$").captures(head) {
            attributes += &format!(" data-requires-python=\"{}\"", escape_markup(captures[1].trim()));
        }
        // The second is the name before PEP 714.
        for name in ["core-metadata", "dist-info-metadata"] {
            attributes += &format!(" data-{name}=\"sha256={}\"", digest::compute_sha256(&metadata));
        }
        index.rewrite_file(&format!("{path}.metadata"), |_| Ok(metadata.clone()))?;
    }
    let file_name = path.rsplit('/').next().unwrap_or(path).to_owned();
    Ok(FileLink {
        file_name,
        sha256: digest::compute_file_sha256(local_file)?,
        attributes,
        yank_attribute: String::new(),
    })
}

struct PageWriter<'a> {
    index: &'a Index,
    /// The local copy of each wheel that is published now, by its path.
    local_files: &'a BTreeMap<&'a str, &'a Path>,
}

impl PageWriter<'_> {
    /// Writes `index.html` in `directory`. `format_links` receives the current page.
    fn write_page(&self, directory: &str, format_links: impl Fn(&str) -> Result<String>) -> Result<()> {
        self.index.rewrite_file(&format!("{directory}/index.html"), |old_page| {
            let body = format_links(&String::from_utf8_lossy(old_page.unwrap_or_default()))?;
            let page = format!(
                "<!DOCTYPE html>\n<html><head>{GENERATOR_TAG}<title>Links</title></head><body>\n{body}</body></html>\n"
            );
            Ok(page.into_bytes())
        })
    }

    /// Writes `links.html` in `directory`: its `index.html` without the yanked wheels. It is the page for
    /// `--find-links`, with which uv ignores `data-yanked`.
    fn write_flat_page(&self, directory: &str) -> Result<()> {
        self.index.rewrite_file(&format!("{directory}/links.html"), |_| {
            let page = self.index.storage.read(&format!("{directory}/index.html"))?.unwrap_or_default();
            let page = String::from_utf8_lossy(&page);
            Ok(regex!(r#"<a [^>]* data-yanked="[^>]*>[^<]*</a><br>\n"#).replace_all(&page, "").as_bytes().to_vec())
        })
    }

    fn list_wheels(&self, variant: &str, project: &str) -> Result<Vec<(String, WheelName)>> {
        let file_names =
            self.index.storage.list(&format!("{ROOT_DIRECTORY}/{variant}/{project}"))?.version_tokens.into_keys();
        Ok(file_names.filter_map(|file_name| WheelName::parse(&file_name).ok().map(|name| (file_name, name))).collect())
    }

    /// Links to the wheels of `project` in `variant`. Those without a variant are added if they are pure, or if it
    /// has none. A wheel is read only if `old_page` does not describe it.
    fn format_wheel_links(&self, variant: &str, project: &str, old_page: &str) -> Result<String> {
        let mut wheels = self.list_wheels(variant, project)?.into_iter().map(|wheel| (variant, wheel)).collect_vec();
        if variant != DEFAULT_VARIANT {
            let shared = self.list_wheels(DEFAULT_VARIANT, project)?.into_iter();
            let is_added = |(_, name): &(String, WheelName)| {
                wheels.is_empty()
                    || (name.platform_tag == "any" && !wheels.iter().any(|(_, (_, own))| own.stem == name.stem))
            };
            let added = shared.filter(is_added).map(|wheel| (DEFAULT_VARIANT, wheel)).collect_vec();
            wheels.extend(added);
        }
        let old_links: BTreeMap<_, _> =
            parse_links(old_page).into_iter().map(|link| (link.file_name.clone(), link)).collect();
        let log = self.index.read_log()?;
        let format_yank_attribute = |(owner, (file_name, _)): &(&str, (String, WheelName))| match log
            .get_yank_state(&format!("{ROOT_DIRECTORY}/{owner}/{project}/{file_name}"))
        {
            YankState::Yanked { reason } => format!(" data-yanked=\"{}\"", escape_markup(reason)),
            YankState::Restored => String::new(),
            YankState::Unknown => old_links.get(file_name).map(|link| link.yank_attribute.clone()).unwrap_or_default(),
        };
        let yank_attributes = wheels.iter().map(format_yank_attribute).collect_vec();
        let available = wheels.iter().zip(&yank_attributes).filter(|(_, attribute)| attribute.is_empty());
        let releases = available.map(|((_, (_, name)), _)| (&name.stem, name)).into_group_map();
        let mut markup = String::new();
        for ((owner, (file_name, name)), yank_attribute) in wheels.iter().zip(&yank_attributes) {
            if releases.get(&name.stem).into_iter().flatten().any(|other| other.supersedes(name)) {
                continue;
            }
            let path = format!("{ROOT_DIRECTORY}/{owner}/{project}/{file_name}");
            let link = match (self.local_files.get(path.as_str()), old_links.get(file_name)) {
                (Some(file), _) => describe_wheel(self.index, &path, file)?,
                (None, Some(link)) if !link.attributes.is_empty() => link.clone(),
                (None, _) => describe_wheel(self.index, &path, &self.index.storage.fetch_file(&path)?.path)?,
            };
            let directory = if *owner == variant { String::new() } else { format!("../../{owner}/{project}/") };
            let href = format!("{directory}{}#sha256={}", encode_path_segment(file_name), link.sha256);
            markup += &format!(
                "<a href=\"{href}\"{}{yank_attribute}>{}</a><br>\n",
                link.attributes,
                escape_markup(file_name)
            );
        }
        Ok(markup)
    }

    /// Updates the pages of the `changed` projects of each variant, and those that other variants derive from them.
    fn update_pages(&self, changed: &BTreeMap<String, BTreeSet<String>>) -> Result<()> {
        if changed.is_empty() {
            return Ok(());
        }
        let index = self.index;
        let shared_projects = list_subdirectories(index, &format!("{ROOT_DIRECTORY}/{DEFAULT_VARIANT}"))?;
        for variant in list_subdirectories(index, ROOT_DIRECTORY)? {
            let directory = format!("{ROOT_DIRECTORY}/{variant}");
            let existing = list_subdirectories(index, &directory)?;
            let updated =
                [variant.as_str(), DEFAULT_VARIANT].into_iter().filter_map(|name| changed.get(name)).flatten();
            let projects: BTreeSet<_> = updated.chain(shared_projects.difference(&existing)).collect();
            parallel::try_map(index.storage.get_concurrency(), projects.iter().collect(), |project| {
                let directory = format!("{directory}/{project}");
                self.write_page(&directory, |old_page| self.format_wheel_links(&variant, project, old_page))?;
                self.write_flat_page(&directory)
            })?;
            if !projects.is_empty() || changed.contains_key(&variant) {
                let format_link = |project: &String| {
                    format!("<a href=\"{}/\">{}</a><br>\n", encode_path_segment(project), escape_markup(project))
                };
                self.write_page(&directory, |_| {
                    Ok(list_subdirectories(index, &directory)?.iter().map(format_link).collect())
                })?;
            }
        }
        Ok(())
    }
}

fn list_subdirectories(index: &Index, directory: &str) -> Result<BTreeSet<String>> {
    Ok(index.storage.list(directory)?.directories.into_iter().collect())
}

/// The projects of each variant that the wheels among `paths` belong to.
fn group_projects<'a>(paths: impl Iterator<Item = &'a &'a str>) -> BTreeMap<String, BTreeSet<String>> {
    let mut projects: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (_, variant, project) in paths.filter_map(|path| path.split('/').next_tuple()) {
        projects.entry(variant.to_owned()).or_default().insert(project.to_owned());
    }
    projects
}

pub fn list_wheel_paths(index: &Index) -> Result<Vec<String>> {
    let mut directories = Vec::new();
    for variant in list_subdirectories(index, ROOT_DIRECTORY)? {
        let directory = format!("{ROOT_DIRECTORY}/{variant}");
        directories
            .extend(list_subdirectories(index, &directory)?.iter().map(|project| format!("{directory}/{project}")));
    }
    let paths = parallel::try_map(index.storage.get_concurrency(), directories, |directory| {
        let file_names = index.storage.list(&directory)?.version_tokens.into_keys();
        let wheel_names = file_names.filter(|file_name| WheelName::parse(file_name).is_ok());
        Ok(wheel_names.map(|file_name| format!("{directory}/{file_name}")).collect_vec())
    })?;
    Ok(paths.concat())
}

/// Updates the pages that list the wheels in `local_files`, which has a local copy for each path in the channel.
pub fn update_pages(index: &Index, local_files: &BTreeMap<&str, &Path>) -> Result<()> {
    PageWriter { index, local_files }.update_pages(&group_projects(local_files.keys()))
}

/// Updates the pages that list the wheels among `paths`.
pub fn refresh_pages(index: &Index, paths: &[&str]) -> Result<()> {
    PageWriter { index, local_files: &BTreeMap::new() }.update_pages(&group_projects(paths.iter()))
}

/// Updates every page, unless another tool maintains one of the indexes.
pub fn refresh_all_pages(index: &Index) -> Result<()> {
    let mut projects = BTreeMap::new();
    let mut has_own_page = false;
    for variant in list_subdirectories(index, ROOT_DIRECTORY)? {
        let directory = format!("{ROOT_DIRECTORY}/{variant}");
        if let Some(page) = index.storage.read(&format!("{directory}/index.html"))? {
            // diecast 0.1 wrote no generator tag.
            let page = String::from_utf8_lossy(&page).replacen(GENERATOR_TAG, "", 1);
            if !page.starts_with("<!DOCTYPE html>\n<html><head><title>Links</title>") {
                return Ok(());
            }
            has_own_page = true;
        }
        projects.insert(variant, list_subdirectories(index, &directory)?);
    }
    if !has_own_page {
        return Ok(());
    }
    PageWriter { index, local_files: &BTreeMap::new() }.update_pages(&projects)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn channel_path_has_the_normalized_project_name_and_the_build_tag() {
        let cases = [
            ("My_.Lib-1.0-py3-none-any.whl", "", None, "simple/default/my-lib/My_.Lib-1.0-py3-none-any.whl"),
            ("lib-1.0-7-py3-none-any.whl", "..", None, "simple/default/lib/lib-1.0-7-py3-none-any.whl"),
            ("lib-1.0-7-py3-none-any.whl", "cu12", Some("2_h0"), "simple/cu12/lib/lib-1.0-2_h0-py3-none-any.whl"),
        ];
        for (file_name, variant, build_tag, expected) in cases {
            assert_eq!(build_channel_path(file_name, variant, build_tag).unwrap(), expected);
        }
    }

    #[test]
    fn a_later_build_supersedes_one_whose_installers_it_serves() {
        let parse = |rest: &str| WheelName::parse(&format!("a-1-{rest}.whl")).unwrap();
        let old = parse("1-cp312-cp312-manylinux_2_28_x86_64");
        for (rest, expected) in [
            ("2-cp312-cp312-manylinux_2_17_x86_64", true),
            ("2-cp39-abi3-manylinux_2_28_x86_64", true),
            ("2-py3-none-any", true),
            ("2-cp312-cp312-manylinux_2_28_x86_64", false),
            ("2-cp313-abi3-manylinux_2_28_x86_64", false),
            ("2-py3-none-manylinux_2_17_aarch64", false),
            ("1-py3-none-any", false),
        ] {
            assert_eq!(parse(rest).supersedes(&old), expected, "{rest}");
        }
    }

    #[test]
    fn invalid_wheel_names_are_rejected() {
        for file_name in ["lib.whl", "lib-1.0-none-any.whl", "_lib-1.0-py3-none-any.whl"] {
            assert!(build_channel_path(file_name, "", None).is_err(), "{file_name}");
        }
    }
}
