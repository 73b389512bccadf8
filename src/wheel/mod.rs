//! Reads, installs and writes wheels, without pip. A wheel is handled as a directory of its files.

mod contents;
mod install;
mod metadata;
mod policy;
mod scheme;
mod tags;

use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use itertools::Itertools;
use rattler::install::PythonInfo;
use rattler_conda_types::package::EntryPoint;

pub use contents::WheelContents;
pub use metadata::{WheelRecord, parse_entry_points, remove_entry_points};
pub use policy::{Policy, is_glibc_library, is_system_library};
pub use scheme::InstallScheme;
use tags::Tags;

use crate::archive::{self, Entry};
use crate::fs;

/// `RECORD` and its signatures, which any change to a wheel invalidates.
const RECORD_FILES: [&str; 3] = ["RECORD", "RECORD.jws", "RECORD.p7s"];

/// An unpacked wheel.
pub struct Wheel {
    directory: PathBuf,
    /// Paths relative to `directory`, sorted, with those in `.dist-info` last.
    members: Vec<String>,
    /// The name of the `.dist-info` directory.
    dist_info: String,
    /// The start of the file name: `name-version`, and the build tag if there is one.
    stem: String,
    tags: Tags,
    /// The platform tag before [`Self::set_platform_tag`].
    pub original_platform_tag: String,
}

/// The values for the metadata files that a directory lacks when it becomes a wheel.
pub struct MetadataDefaults<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub python: &'a PythonInfo,
    pub entry_points: &'a [String],
}

impl Wheel {
    /// Unpacks the wheel `file` into the new directory `directory`.
    pub fn unpack(file: &Path, directory: &Path) -> Result<Self> {
        let file_name = file.file_name().unwrap_or_default().to_string_lossy();
        Self::unpack_as(file, &file_name, directory).with_context(|| format!("cannot read the wheel `{file_name}`"))
    }

    fn unpack_as(file: &Path, file_name: &str, directory: &Path) -> Result<Self> {
        let (stem, tags) = tags::parse_file_name(file_name)?;
        let paths = archive::unzip(file, directory)?;
        if let Some(symlink) = paths.iter().find(|path| directory.join(path).is_symlink()) {
            bail!("`{}` is a symlink, which a wheel cannot contain", symlink.display());
        }
        let (dist_info, members) = index_members(paths)?;
        Ok(Self {
            directory: directory.to_owned(),
            members,
            dist_info,
            stem,
            original_platform_tag: tags.platform.clone(),
            tags,
        })
    }

    /// Copies `tree` into the new directory `directory`, with each symlink replaced by its target, and generates the
    /// missing metadata files from `defaults`.
    pub fn from_tree(tree: &Path, directory: &Path, defaults: &MetadataDefaults) -> Result<Self> {
        let entries = fs::walk(tree, |path, _| !path.ends_with("__pycache__"))?;
        let canonical_tree = fs_err::canonicalize(tree)?;
        fs::mirror_entries(&entries, directory, |path, _| {
            let source = resolve_tree_file(&canonical_tree, path)?;
            Ok(fs_err::hard_link(source, directory.join(path))?)
        })?;

        let existing_dist_info = entries.iter().filter_map(|(path, _)| path.to_str()).find(|path| is_dist_info(path));
        let metadata_directory = match existing_dist_info {
            Some(name) => PathBuf::from(name),
            None => PathBuf::from(metadata::format_dist_info_name(defaults)?),
        };
        let files = entries.iter().filter(|(_, metadata)| !metadata.is_dir());
        let mut paths = files.map(|(path, _)| path.clone()).collect_vec();
        for (name, text) in metadata::generate_metadata_files(&paths, defaults) {
            let path = metadata_directory.join(name);
            if !paths.contains(&path) {
                fs::write(&directory.join(&path), text, false)?;
                paths.push(path);
            }
        }

        let (dist_info, members) = index_members(paths)?;
        let stem = dist_info.trim_end_matches(".dist-info").to_owned();
        let tags = metadata::parse_tags(&fs_err::read_to_string(directory.join(&dist_info).join("WHEEL"))?)?;
        Ok(Self {
            directory: directory.to_owned(),
            members,
            dist_info,
            stem,
            original_platform_tag: tags.platform.clone(),
            tags,
        })
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}.whl", self.stem, self.tags)
    }

    /// The project name, as the file name spells it.
    fn distribution(&self) -> &str {
        self.stem.split('-').next().unwrap_or_default()
    }

    fn dist_info_path(&self, file_name: &str) -> PathBuf {
        self.directory.join(&self.dist_info).join(file_name)
    }

    /// Fails unless pip would install the wheel with `python` on Linux with glibc, on one of `architectures`.
    pub fn check_compatible(&self, python: &PythonInfo, architectures: &[&str]) -> Result<()> {
        let text = fs_err::read_to_string(self.dist_info_path("WHEEL"))?;
        let format_context = || format!("cannot install the wheel `{}`", self.file_name());
        metadata::check_format_version(&text).with_context(format_context)?;
        self.tags.check_compatible(python, architectures).with_context(format_context)
    }

    /// Sets the platform tag of a platform-specific wheel to `linux_<architecture>`. Until its libraries are bundled, such a
    /// wheel needs a conda environment, which no manylinux tag allows.
    pub fn set_platform_tag(&mut self, architecture: &str) -> Result<()> {
        if self.tags.platform == "any" {
            return Ok(());
        }
        self.tags.platform = format!("linux_{architecture}");
        let path = self.dist_info_path("WHEEL");
        let text = metadata::replace_platform_tag(&fs_err::read_to_string(&path)?, &self.tags.platform);
        fs::write(&path, text, false)
    }

    /// Installs the wheel into the directory `prefix` on the host system, and returns its entry points.
    ///
    /// The installed `RECORD` lists only paths: packaging adds the digests.
    pub fn install(&self, prefix: &Path, scheme: &InstallScheme) -> Result<Vec<EntryPoint>> {
        install::install_wheel(self, prefix, scheme)
    }

    pub fn to_contents(&self) -> Result<WheelContents> {
        let read_entry = |member: &String| Entry::from_path(Path::new(member), &self.directory.join(member));
        Ok(WheelContents {
            entries: self.members.iter().map(read_entry).try_collect()?,
            dist_info: self.dist_info.clone(),
            stem: self.stem.clone(),
            tags: self.tags.clone(),
        })
    }
}

/// The `METADATA` file of the wheel at `path`.
pub fn read_metadata(path: &Path) -> Result<Vec<u8>> {
    const MAX_BYTES: u64 = 64 << 20;
    let mut zip = zip::ZipArchive::new(BufReader::new(fs_err::File::open(path)?))?;
    let is_metadata = |name: &str| name.strip_suffix("/METADATA").is_some_and(is_dist_info);
    let index = (0..zip.len())
        .find(|index| zip.name_for_index(*index).and_then(Result::ok).is_some_and(|name| is_metadata(&name)));
    let mut bytes = Vec::new();
    zip.by_index(index.context("the wheel has no `METADATA` file")?)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether `path`, relative to the root of a wheel, is a top-level `.dist-info` directory.
fn is_dist_info(path: &str) -> bool {
    path.ends_with(".dist-info") && !path.contains('/')
}

/// The canonical path of `path` in `canonical_tree`. Fails unless it is a regular file inside that tree.
fn resolve_tree_file(canonical_tree: &Path, path: &Path) -> Result<PathBuf> {
    match canonical_tree.join(path).canonicalize() {
        Ok(target) if target.starts_with(canonical_tree) && target.is_file() => Ok(target),
        _ => bail!("`{}` is not a file of the tree, and a wheel cannot contain symlinks", path.display()),
    }
}

/// The name of the `.dist-info` directory among `paths`, and the value of `Wheel::members`.
fn index_members(paths: Vec<PathBuf>) -> Result<(String, Vec<String>)> {
    let mut members = Vec::with_capacity(paths.len());
    for path in paths {
        let member = path.into_os_string().into_string().map_err(|name| anyhow!("the name {name:?} is not UTF-8"))?;
        members.push(member);
    }
    let candidates = members.iter().filter_map(|path| path.strip_suffix("/WHEEL")).filter(|path| is_dist_info(path));
    let Ok(dist_info) = candidates.exactly_one().map(str::to_owned) else {
        bail!("it needs exactly one `.dist-info` directory with a `WHEEL` file");
    };
    let path_prefix = format!("{dist_info}/");
    members.retain(|path| !path.strip_prefix(&path_prefix).is_some_and(|name| RECORD_FILES.contains(&name)));
    members.sort_by_cached_key(|path| (path.starts_with(&path_prefix), path.clone()));
    Ok((dist_info, members))
}
