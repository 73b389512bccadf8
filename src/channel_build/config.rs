//! Reads `channel.yaml`.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use globset::GlobBuilder;
use itertools::Itertools;
use rattler_conda_types::Subdir;

use super::discovery::list_recipes;
use super::filter::OutputFilter;
use crate::archive::ArchiveOptions;
use crate::diagnostic::{File, create_hinted_error};
use crate::fs;
use crate::model::Strictness;
use crate::pipeline::{BuildOptions, RemoteCacheOptions};
use crate::plan::check_platform;
use crate::yaml::{self, Fields, Node};

/// Where the build number of a rebuild comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum BuildNumbers {
    Recipe,
    /// The next that the published channel lacks.
    Auto,
}

/// The keys that correspond to options of `build`.
pub struct PackageSettings {
    archive_options: Option<ArchiveOptions>,
    extra_meta: BTreeMap<String, serde_json::Value>,
    include_recipe: bool,
    strictness: Strictness,
    check_reproducible: bool,
}

impl PackageSettings {
    fn read(fields: &mut Fields) -> Result<Self> {
        let read_format =
            |node: &Node| Ok::<_, anyhow::Error>(node.expect_str()?.parse().map_err(|error| node.error(error))?);
        Ok(Self {
            archive_options: fields.get("package_format").map(read_format).transpose()?,
            extra_meta: read_map(fields.get("extra_meta"), |node| Ok(node.expect_str()?.into()))?,
            include_recipe: fields.get_bool_or("include_recipe", true)?,
            strictness: Strictness {
                overlinking: fields.get("error_overlinking").map(Node::expect_bool).transpose()?,
                overdepending: fields.get("error_overdepending").map(Node::expect_bool).transpose()?,
                prefix_in_binary: fields.get_bool_or("error_prefix_in_binary", false)?,
            },
            check_reproducible: fields.get_bool_or("check_reproducible", false)?,
        })
    }

    /// `defaults` with these settings.
    pub fn apply_to(&self, defaults: BuildOptions) -> BuildOptions {
        BuildOptions {
            archive_options: self.archive_options.unwrap_or(defaults.archive_options),
            extra_meta: self.extra_meta.clone(),
            include_recipe: self.include_recipe,
            strictness: self.strictness,
            check_reproducible: self.check_reproducible,
            ..defaults
        }
    }
}

/// Its paths are absolute.
pub struct ChannelConfig {
    pub directory: PathBuf,
    pub recipes: Vec<PathBuf>,
    pub pins: Vec<PathBuf>,
    pub platforms: Vec<Subdir>,
    pub upstream: Vec<String>,
    pub publish_target: Option<String>,
    pub output_directory: PathBuf,
    pub patches: Option<PathBuf>,
    pub writes_page: bool,
    /// The variant keys whose values name the index of a wheel.
    pub wheel_index_keys: Option<Vec<String>>,
    pub remote_cache: Option<RemoteCacheOptions>,
    pub build_numbers: BuildNumbers,
    pub filter: OutputFilter,
    pub package_settings: PackageSettings,
}

fn read_map<T>(node: Option<&Node>, read_value: impl Fn(&Node) -> Result<T>) -> Result<BTreeMap<String, T>> {
    let entries = node.map(Node::expect_map).transpose()?.into_iter().flatten();
    entries.map(|(key, (_, value))| Ok((key.clone(), read_value(value)?))).collect()
}

fn read_variant_values(node: &Node) -> Result<Vec<String>> {
    let values = node.expect_strings()?;
    if values.is_empty() {
        return Err(node.error("expected at least one value of the variant key").into());
    }
    Ok(values)
}

fn read_build_numbers(fields: &mut Fields) -> Result<BuildNumbers> {
    let Some(node) = fields.get("build_numbers") else { return Ok(BuildNumbers::Recipe) };
    node.expect_choice(&[("recipe", BuildNumbers::Recipe), ("auto", BuildNumbers::Auto)])
}

fn resolve_path(directory: &Path, path: impl AsRef<Path>) -> PathBuf {
    fs::normalize_path(&directory.join(path)).unwrap_or_default()
}

/// The recipes of which the pattern in `node` matches the file or any directory above it.
fn find_matching_recipes(directory: &Path, node: &Node) -> Result<Vec<PathBuf>> {
    let pattern = Path::new(node.expect_str()?);
    let is_literal = |component: &&OsStr| !component.as_encoded_bytes().iter().any(|byte| b"*?[{".contains(byte));
    let start = resolve_path(directory, pattern.iter().take_while(is_literal).collect::<PathBuf>());
    let rest: PathBuf = pattern.iter().skip_while(is_literal).collect();
    let glob = GlobBuilder::new(&rest.to_string_lossy()).literal_separator(true).build();
    let matcher = glob.map_err(|error| node.error(error))?.compile_matcher();
    let mut recipes = Vec::new();
    if start.is_dir() {
        recipes = list_recipes(&start)?;
    } else if start.is_file() {
        recipes.push(start.clone());
    }
    recipes
        .retain(|file| file.strip_prefix(&start).is_ok_and(|file| file.ancestors().any(|path| matcher.is_match(path))));
    if recipes.is_empty() {
        let hint =
            "a pattern starts from the channel's directory, and matches recipes or directories that contain them";
        return Err(node.error(format!("`{}` matches no recipe", pattern.display())).with_hint(hint.to_owned()).into());
    }
    Ok(recipes)
}

fn read_existing_path(directory: &Path, node: &Node) -> Result<PathBuf> {
    let text = node.expect_str()?;
    let path = resolve_path(directory, text);
    if !path.exists() {
        return Err(node.error(format!("`{text}` does not exist")).into());
    }
    Ok(path)
}

fn read_platform(node: &Node) -> Result<Subdir> {
    let platform = node.expect_str()?.parse::<Subdir>().map_err(|error| node.error(error))?;
    check_platform(platform).map_err(|error| node.error(error))?;
    Ok(platform)
}

/// Makes a channel that is a directory absolute, and leaves a name or URL as it is.
fn resolve_upstream(directory: &Path, channel: String) -> String {
    let path = resolve_path(directory, &channel);
    let is_directory = channel.starts_with('.') || (!channel.contains("://") && path.join("noarch").is_dir());
    if is_directory { path.display().to_string() } else { channel }
}

fn read_remote_cache(directory: &Path, fields: &mut Fields) -> Result<Option<RemoteCacheOptions>> {
    let is_writable = fields.get_bool_or("remote_cache_write", false)?;
    let Some(node) = fields.get("remote_cache") else {
        return match fields.get("remote_cache_write").filter(|_| is_writable) {
            Some(node) => Err(node.error("`remote_cache_write` needs `remote_cache`").into()),
            None => Ok(None),
        };
    };
    let text = node.expect_str()?;
    let is_path = !text.is_empty() && !text.contains("://");
    let location = if is_path { resolve_path(directory, text).display().to_string() } else { text.to_owned() };
    Ok(Some(RemoteCacheOptions::new(location, is_writable).map_err(|error| node.error(error))?))
}

impl ChannelConfig {
    /// `path` is the file or its directory.
    pub fn read(path: &Path, working_directory: &Path) -> Result<Self> {
        let path = if path.is_file() { path.to_owned() } else { path.join("channel.yaml") };
        if !path.is_file() {
            let hint = "a channel is a directory with a `channel.yaml` that says, for example, `recipes: recipes/*`";
            return Err(create_hinted_error(format!("`{}` does not exist", path.display()), hint));
        }
        let directory = fs_err::canonicalize(working_directory.join(&path).parent().unwrap_or(working_directory))?;
        let root = yaml::parse(&File::read(&path)?, yaml::DuplicateKeys::Reject)?;
        let mut fields = Fields::new(&root, "channel.yaml")?;
        let mut recipes = Vec::new();
        for node in fields.get_required("recipes")?.iter_items() {
            recipes.extend(find_matching_recipes(&directory, node)?);
        }
        let config = Self {
            recipes: recipes.into_iter().unique().collect(),
            pins: fields.iter_items("pins").map(|node| read_existing_path(&directory, node)).try_collect()?,
            platforms: fields.iter_items("platforms").map(read_platform).try_collect()?,
            upstream: fields
                .get_strings("upstream")?
                .into_iter()
                .map(|name| resolve_upstream(&directory, name))
                .collect(),
            publish_target: fields.get_string("publish")?,
            output_directory: resolve_path(&directory, fields.get_string("output")?.as_deref().unwrap_or("output")),
            patches: fields.get("patches").map(|node| read_existing_path(&directory, node)).transpose()?,
            writes_page: fields.get_bool_or("page", false)?,
            wheel_index_keys: fields.get("wheel_index").map(Node::expect_strings).transpose()?,
            remote_cache: read_remote_cache(&directory, &mut fields)?,
            build_numbers: read_build_numbers(&mut fields)?,
            filter: OutputFilter {
                variant_values: read_map(fields.get("variant"), read_variant_values)?,
                platforms: Vec::new(),
                names: fields.get_strings("only")?,
            },
            package_settings: PackageSettings::read(&mut fields)?,
            directory,
        };
        fields.reject_unknown_keys()?;
        Ok(config)
    }
}
