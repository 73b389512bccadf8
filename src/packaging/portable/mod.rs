//! Makes a wheel work without conda: bundles the libraries that it needs, and gives it the tag that its symbols allow.

mod attribution;
mod dependencies;
mod relocation;

use std::collections::BTreeSet;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

pub use self::attribution::LibrarySource;
use self::attribution::{BundledLibrary, create_attribution_entries};
use self::dependencies::{Binary, Dependencies, LibraryFinder, Provider};
use self::relocation::{RelocationOptions, relocate_binaries};
use crate::build::Build;
use crate::elf::{self, Architecture, Elf};
use crate::environment::{BUILD_ENV_DIRECTORY, Manifest};
use crate::model::{PackagingOptions, WheelRequirement};
use crate::wheel::{InstallScheme, Policy, WheelContents};

/// Returns the package that has the library at this path, which is relative to the sandbox root.
pub type LibraryLocator<'a> = &'a (dyn Fn(&Path) -> Result<Option<LibrarySource>> + Sync);

pub(super) struct Bundler<'a> {
    pub build: &'a Build<'a>,
    pub rules: &'a PackagingOptions,
    pub scheme: &'a InstallScheme<'a>,
    pub locate_library: LibraryLocator<'a>,
}

/// The directories, relative to `site-packages`, in which the distribution of `requirement` has its libraries.
fn list_library_directories(requirement: &WheelRequirement) -> Vec<String> {
    if let Some(directory) = &requirement.directory {
        return vec![directory.clone()];
    }
    let name = regex!(r"^[\w.-]*").find(&requirement.spec).map_or("", |name| name.as_str()).to_lowercase();
    let name = name.replace(['-', '.'], "_");
    match regex!(r"^nvidia_(\w+?)(?:_cu\d+)?$").captures(&name) {
        // Since CUDA 13, the toolkit's libraries share a directory.
        Some(captures) => vec![format!("nvidia/{}/lib", &captures[1]), "nvidia/cu13/lib".to_owned()],
        // The last is the prefix's `lib`, which Intel's wheels install into.
        None => vec![format!("{name}/lib"), name, "../..".to_owned()],
    }
}

impl Bundler<'_> {
    fn list_host_manifests(&self) -> impl Iterator<Item = &Manifest> {
        let stages = self.build.base.iter().flat_map(|stage| stage.iter_ancestors());
        iter::once(&self.build.host.manifest).chain(stages.map(|stage| &stage.host_manifest))
    }

    fn list_own_binaries(&self, contents: &WheelContents, architecture: &str) -> Result<Vec<Binary>> {
        let mut binaries = Vec::new();
        for (index, entry) in contents.entries.iter().enumerate() {
            let Some(bytes) = entry.map_if_starts_with(elf::MAGIC)? else { continue };
            let path = Path::new(self.scheme.prefix)
                .join(self.scheme.resolve_destination(&entry.path, contents.distribution())?);
            binaries.extend(Binary::new(bytes, path, Some(index), architecture));
        }
        Ok(binaries)
    }

    /// Whether `contents` has binaries, and all of them are for the host platform. A backend tags a wheel as pure if
    /// its libraries are only data to it, as those for ctypes are.
    pub fn has_only_native_binaries(&self, contents: &WheelContents) -> Result<bool> {
        let architecture = Architecture::from_subdir(self.build.unit.platforms.host)?.name;
        let mut are_native = Vec::new();
        for entry in &contents.entries {
            let Some(bytes) = entry.map_if_starts_with(elf::MAGIC)? else { continue };
            let own = Elf::parse(&bytes).ok().flatten().and_then(|elf| elf.architecture());
            are_native.extend(own.map(|own| own.name == architecture));
        }
        Ok(!are_native.is_empty() && !are_native.contains(&false))
    }

    /// The recipe's requirements, and MKL if the wheel needs it and they lack it.
    fn list_requirements(&self, found: &Dependencies) -> Vec<WheelRequirement> {
        let mut requirements = self.build.unit.steps.wheel_options.requires.clone();
        let is_mkl =
            |(name, provider): (&String, &Provider)| name.starts_with("libmkl_") && *provider == Provider::Excluded;
        if found.providers.iter().flatten().any(is_mkl)
            && !requirements.iter().any(|requirement| regex!(r"(?i)^mkl($|[^\w.-])").is_match(&requirement.spec))
            && let Some(version) = self.list_host_manifests().find_map(|manifest| manifest.versions.get("mkl"))
        {
            let major = version.split('.').next().unwrap_or_default();
            requirements.push(WheelRequirement { spec: format!("mkl=={major}.*"), directory: None });
        }
        requirements
    }

    /// The host packages with the libraries that the wheel needs and does not contain.
    fn list_external_packages(&self, found: &Dependencies) -> BTreeSet<String> {
        let is_external = |provider: &Provider| matches!(provider, Provider::System | Provider::Excluded);
        let names: BTreeSet<_> = found
            .providers
            .iter()
            .flatten()
            .filter(|(_, provider)| is_external(provider))
            .map(|(name, _)| name.as_str())
            .collect();
        let is_needed = |path: &PathBuf| path.file_name().is_some_and(|name| names.contains(&*name.to_string_lossy()));
        let libraries = self.list_host_manifests().flat_map(|manifest| &manifest.libraries);
        libraries.filter(|(path, _)| is_needed(path)).flat_map(|(_, packages)| packages.clone()).collect()
    }

    /// `original_tag` is the platform tag that the build gave the wheel. Returns the names of the conda packages that
    /// can stand in for the system and for the wheel's requirements in a test.
    pub fn make_portable(&self, contents: &mut WheelContents, original_tag: &str) -> Result<BTreeSet<String>> {
        let build = self.build;
        let options = &build.unit.steps.wheel_options;
        let architecture = Architecture::from_subdir(build.unit.platforms.host)?.name;
        let prefix = Path::new(self.scheme.prefix);
        let root = build.context.sandbox.root();
        let build_prefix = root.join(BUILD_ENV_DIRECTORY);
        let directories = self.rules.rpaths.iter().map(String::as_str).chain(["lib"]).map(|path| prefix.join(path));
        let finder = LibraryFinder {
            reader: build.create_reader(),
            architecture,
            default_directories: directories.chain([build_prefix.join("lib")]).collect(),
            build_prefix,
            excluded: &options.exclude,
        };
        let own_binaries = self.list_own_binaries(contents, architecture)?;
        let newest_policy = options.newest_glibc_minor.map(Policy);
        // A tag that the script chose stays, if it is true.
        let claimed_policy = original_tag
            .split('.')
            .map(|tag| tag.parse::<Policy>().ok().filter(|_| tag.ends_with(architecture)))
            .min()
            .flatten();
        let claimed_policy = claimed_policy.filter(|claimed| newest_policy.is_none_or(|newest| *claimed <= newest));
        let found = finder.resolve_dependencies(
            &own_binaries,
            newest_policy.or(claimed_policy.map(|claimed| claimed.max(Policy::DEFAULT_LIMIT))),
        )?;
        let policy = found.select_policy(architecture, newest_policy)?;
        let is_tag_true = claimed_policy.is_some_and(|claimed| policy <= claimed);
        contents.set_platform_tag(&if is_tag_true {
            original_tag.to_owned()
        } else {
            format!("{policy}_{architecture}")
        })?;

        let requirements = self.list_requirements(&found);
        contents.add_requirements(&requirements.iter().map(|requirement| requirement.spec.clone()).collect_vec())?;
        let site_packages = prefix.join(&self.scheme.python.site_packages_path);
        let directories = requirements.iter().flat_map(list_library_directories);
        let relocation = RelocationOptions {
            site_packages: &site_packages,
            external_directories: &directories
                .filter_map(|path| crate::fs::normalize_path(&site_packages.join(path)))
                .collect_vec(),
            rpath_allowlist: &self.rules.rpath_allowlist,
            is_for_one_python: contents.is_for_one_python(),
        };
        let mut libraries = Vec::new();
        for (binary, destination) in found.binaries.iter().zip(relocate_binaries(contents, &found, &relocation)?) {
            let Some((path, sha256)) = destination.new_member.zip(destination.sha256) else { continue };
            let source = (self.locate_library)(binary.path.strip_prefix(root).unwrap_or(&binary.path))?;
            libraries.push(BundledLibrary { path, sha256, source });
        }
        if !libraries.is_empty() {
            let added = create_attribution_entries(contents, &libraries)?;
            contents.entries.retain(|entry| !added.iter().any(|new| new.path == entry.path));
            contents.entries.extend(added);
        }
        Ok(self.list_external_packages(&found))
    }
}
