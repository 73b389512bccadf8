//! Resolves a recipe's sources to digests and commits, and stages them, patched, in a work directory.
//!
//! [`Sources::resolve_source`] fetches only what it needs to compute the digest or the commit. The mtimes and modes of staged
//! files do not depend on where or when they are staged.

mod attestation;
mod checkout;
mod content_hash;
mod create_patch;
mod download;
mod download_cache;
mod git;
mod locator;
pub mod patch;
mod pypi;
mod repository;
mod resolved;
mod stage;
mod tree;
mod urls;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use attestation::AttestationVerifier;
pub use checkout::describe_checkout;
pub use create_patch::SourceChanges;
use download::{Download, Downloader, check_digests};
use download_cache::DownloadCache;
use git::GitClient;
use locator::{Locator, SuppliedFileIndex};
pub use pypi::find_default_index_url;
use pypi::{PypiClient, ReleaseFile};
pub use resolved::ResolvedSource;
use resolved::SourceContents;
use stage::SourceFile;
pub use tree::Tree;
pub use urls::is_local_file;
pub use walk::{WalkRules, Walker};

use crate::cache::{Cache, CacheBucket};
use crate::diagnostic::{Diagnostic, create_hinted_error};
use crate::http::HttpClient;
use crate::model::{HostEnvironment, Origin, Source};
use crate::parallel::OnceMap;
use crate::sandbox::Supervisor;
use crate::{archive, digest, fs};

/// Resolves, fetches and stages the sources of one recipe.
pub struct Sources {
    cache: Arc<Cache>,
    http_client: Arc<HttpClient>,
    host_environment: Arc<HostEnvironment>,
    walker: Arc<Walker>,
    supervisor: Arc<Supervisor>,
    recipe_directory: PathBuf,
    /// A recipe from a package is untrusted: it can read only its own directory and that of `--sources`.
    pub is_trusted: bool,
    /// The directory of `--sources`, which is searched by digest before any download.
    pub supplied_directory: Option<PathBuf>,
    resolved_sources: OnceMap<String, Arc<ResolvedSource>>,
    supplied_files: SuppliedFileIndex,
}

/// The location of a fetched source's files.
enum FetchedSource<'a> {
    /// A local directory.
    Tree(&'a Tree),
    /// A cache entry with a checkout.
    Checkout(PathBuf),
    Archive {
        file: SourceFile,
        /// The unpacked files in the cache.
        directory: PathBuf,
    },
    File(SourceFile),
}

impl Sources {
    pub fn new(
        cache: Arc<Cache>,
        http_client: Arc<HttpClient>,
        host_environment: Arc<HostEnvironment>,
        walker: Arc<Walker>,
        supervisor: Arc<Supervisor>,
        recipe_directory: PathBuf,
    ) -> Self {
        Self {
            cache,
            http_client,
            host_environment,
            walker,
            supervisor,
            recipe_directory,
            is_trusted: true,
            supplied_directory: None,
            resolved_sources: OnceMap::default(),
            supplied_files: OnceMap::default(),
        }
    }

    /// Resolves `source` once per process. `locked` is its digest or commit in a lock file or a build record.
    pub fn resolve_source(&self, source: &Source, locked: Option<&str>) -> Result<Arc<ResolvedSource>> {
        // A serialized `Source` omits the credentials in its URLs, so the key includes the URLs again.
        let key = digest::compute_key(&(source, source.urls(), locked));
        self.resolved_sources
            .get_or_try_init(key, || self.resolve_uncached(source, locked).map(Arc::new))
            .map_err(|error| attach_span(source, error))
    }

    /// The SHA-256 of each patch of `source`. A patch below `SRC_DIR` counts as empty.
    pub fn compute_patch_digests(&self, source: &Source) -> Result<Vec<String>> {
        let patches = self.create_locator().read_patches(source)?;
        Ok(patches.iter().map(|patch| digest::compute_sha256(patch.contents.as_deref().unwrap_or_default())).collect())
    }

    /// Downloads and unpacks a source into the cache, so that [`Self::stage_sources`] only has to copy it.
    pub fn prefetch_source(&self, resolved_source: &ResolvedSource) -> Result<()> {
        self.fetch_source(resolved_source).map_err(|error| attach_span(&resolved_source.source, error))?;
        Ok(())
    }

    /// Copies `sources` into `work_directory` in order and applies their patches. Returns the warnings.
    pub fn stage_sources(&self, sources: &[Arc<ResolvedSource>], work_directory: &Path) -> Result<Vec<String>> {
        fs_err::create_dir_all(work_directory)?;
        let mut warnings = Vec::new();
        for resolved_source in sources {
            let source_warnings = self
                .stage_source(resolved_source, work_directory)
                .map_err(|error| attach_span(&resolved_source.source, error))?;
            warnings.extend(source_warnings);
        }
        stage::reset_directory_mtimes(work_directory)?;
        Ok(warnings)
    }

    /// Downloads the pure wheel, or else the sdist, of a release into `directory`, and returns it with its path.
    /// Without a `version`, the release is the newest final one.
    pub fn download_pypi_release(
        &self,
        name: &str,
        version: Option<&str>,
        directory: &Path,
    ) -> Result<(ReleaseFile, PathBuf)> {
        self.create_pypi_client().download_release(name, version, directory)
    }

    fn create_locator(&self) -> Locator<'_> {
        Locator {
            recipe_directory: &self.recipe_directory,
            is_trusted: self.is_trusted,
            supplied_directory: self.supplied_directory.as_deref(),
            supplied_files: &self.supplied_files,
            cache_directory: self.cache.root(),
            home_directory: self.host_environment.get("HOME").map(Path::new),
        }
    }

    fn create_pypi_client(&self) -> PypiClient<'_> {
        PypiClient { http_client: &self.http_client, host_environment: &self.host_environment }
    }

    fn create_downloader(&self) -> Downloader<'_> {
        Downloader {
            cache: DownloadCache::new(&self.cache),
            http_client: &self.http_client,
            pypi_client: self.create_pypi_client(),
            locator: self.create_locator(),
        }
    }

    fn create_git_client(&self) -> GitClient<'_> {
        GitClient {
            cache: &self.cache,
            http_client: &self.http_client,
            host_environment: &self.host_environment,
            supervisor: &self.supervisor,
            locator: self.create_locator(),
        }
    }

    fn resolve_uncached(&self, source: &Source, locked: Option<&str>) -> Result<ResolvedSource> {
        ensure!(
            self.is_trusted || locked.is_some(),
            "the build record has no digest for the source `{}`",
            source.format_label()
        );
        let patches = self.create_locator().read_patches(source)?;
        let contents = match &source.origin {
            Origin::Git { .. } => SourceContents::Commit(self.create_git_client().resolve_commit(source, locked)?),
            Origin::Path { path, use_gitignore } => {
                let rules = WalkRules::for_source(&source.filter, *use_gitignore);
                match locked {
                    Some(digest) => self.resolve_locked_path(path, &rules, digest)?,
                    None => self.resolve_path(source, path, &rules)?,
                }
            }
            Origin::Url { .. } | Origin::Pypi { .. } => self.resolve_download(source, locked)?,
        };
        let resolved_source = ResolvedSource::new(source.clone(), contents, patches);
        // The pin is all that this needs, and every file is later verified against it.
        let verifier = AttestationVerifier {
            cache: &self.cache,
            http_client: &self.http_client,
            pypi_client: self.create_pypi_client(),
        };
        verifier.verify_source(source, &resolved_source.pin)?;
        Ok(resolved_source)
    }

    /// Hashes the file or directory `name`, which is relative to the recipe directory.
    fn resolve_path(&self, source: &Source, name: &str, rules: &WalkRules) -> Result<SourceContents> {
        let path = self.create_locator().resolve_trusted_path(name);
        if path.is_file() {
            let sha256 = digest::compute_file_sha256(&path)?;
            check_digests(source, &path, &sha256)?;
            return Ok(SourceContents::File { sha256 });
        }
        if !path.is_dir() {
            let absolute_path = fs::normalize_path(&path).unwrap_or_default();
            let hint =
                format!("`path` is relative to the recipe directory and resolves to `{}`", absolute_path.display());
            return Err(create_hinted_error(format!("the source `{name}` does not exist"), hint));
        }
        Ok(SourceContents::Tree(Tree::read(&path, rules, &self.walker)?))
    }

    /// Finds the file or directory that has `digest`, at `name` in the recipe directory or below `--sources`.
    fn resolve_locked_path(&self, name: &str, rules: &WalkRules, digest: &str) -> Result<SourceContents> {
        let locator = self.create_locator();
        if locator.find_recipe_file_with_digest(name, digest).is_some() {
            return Ok(SourceContents::File { sha256: digest.to_owned() });
        }
        if let Some(tree) = locator.find_tree(name, digest, rules, &self.walker)? {
            return Ok(SourceContents::Tree(tree));
        }
        if locator.find_supplied_file(digest)?.is_some() {
            return Ok(SourceContents::File { sha256: digest.to_owned() });
        }
        let message =
            format!("the source `{name}` is not in the package, and no supplied source has its digest {digest}");
        Err(create_hinted_error(message, locator::SOURCES_HINT))
    }

    /// Defers the download if the SHA-256 is known and only the source's remote locations can supply the file.
    fn resolve_download(&self, source: &Source, locked: Option<&str>) -> Result<SourceContents> {
        let downloader = self.create_downloader();
        let expected_sha256 = source.sha256().or(locked);
        if let Some(sha256) = expected_sha256
            && !is_local_file(source)
            && !downloader.may_use_substitute(source, sha256)
        {
            return Ok(SourceContents::File { sha256: sha256.to_owned() });
        }
        Ok(SourceContents::Download(downloader.download_source(source, expected_sha256)?))
    }

    /// Fetches a source into the cache, unless it is local.
    fn fetch_source<'a>(&self, resolved_source: &'a ResolvedSource) -> Result<FetchedSource<'a>> {
        if let Some(tree) = &resolved_source.tree {
            return Ok(FetchedSource::Tree(tree));
        }
        let source = &resolved_source.source;
        let pin = resolved_source.pin.as_str();
        let mut file = match &source.origin {
            Origin::Git { .. } => {
                let tags_digest = &resolved_source.repository.digest;
                return Ok(FetchedSource::Checkout(self.create_git_client().check_out(source, pin, tags_digest)?));
            }
            Origin::Path { path, .. } => self.find_local_file(path, pin)?,
            Origin::Url { .. } | Origin::Pypi { .. } => self.download_file(resolved_source)?,
        };
        if let Some(file_name) = &source.file_name {
            file.name.clone_from(file_name);
        }
        if !file.is_archive(source) {
            return Ok(FetchedSource::File(file));
        }
        let mut directory = self.unpack_archive(&file, pin)?;
        if source.strips_top_directory && !file.is_wheel() {
            directory = find_top_directory(directory)?;
        }
        Ok(FetchedSource::Archive { file, directory })
    }

    /// The file of a `path` source, in the recipe directory or below `--sources`.
    fn find_local_file(&self, path: &str, sha256: &str) -> Result<SourceFile> {
        let locator = self.create_locator();
        let file_path = match locator.find_recipe_file_with_digest(path, sha256) {
            Some(file_path) => file_path,
            None => {
                locator.find_supplied_file(sha256)?.with_context(|| format!("`{path}` changed during the build"))?
            }
        };
        let name = path.rsplit('/').next().unwrap_or(path);
        Ok(SourceFile { path: file_path, name: name.to_owned(), response_name: None })
    }

    /// The file of a `url` or `pypi` source. Its name is that in the first URL, whichever mirror supplied it.
    fn download_file(&self, resolved_source: &ResolvedSource) -> Result<SourceFile> {
        let source = &resolved_source.source;
        let Download { path, file_name, .. } = resolved_source
            .get_or_download(|| self.create_downloader().download_source(source, Some(&resolved_source.pin)))?;
        let name = match source.urls().first() {
            Some(url) => urls::extract_file_name(url),
            None => file_name.clone(),
        };
        Ok(SourceFile { path, name, response_name: source.uses_response_file_name.then_some(file_name) })
    }

    /// Unpacks `file` into the cache entry for `sha256`, and returns the directory with its contents.
    fn unpack_archive(&self, file: &SourceFile, sha256: &str) -> Result<PathBuf> {
        let entry = self.cache.get_or_insert_directory(CacheBucket::Sources, sha256, |directory| {
            archive::unpack(&file.path, &directory.join("files"))
                .with_context(|| format!("cannot unpack `{}`", file.name))?;
            // Every source with this digest shares the entry, so a file outside the cache is verified again.
            if !file.path.starts_with(self.cache.root()) && digest::compute_file_sha256(&file.path)? != sha256 {
                bail!("`{}` changed during the build", file.path.display());
            }
            Ok(())
        })?;
        Ok(entry.join("files"))
    }

    /// Copies one source to its target directory and applies its patches. Returns the warnings.
    fn stage_source(&self, resolved_source: &ResolvedSource, work_directory: &Path) -> Result<Vec<String>> {
        let source = &resolved_source.source;
        let relative_directory = Path::new(source.target_directory.as_deref().unwrap_or_default());
        let target_directory = fs::create_directory_confined(work_directory, relative_directory)?;
        let fetched_source = self.fetch_source(resolved_source)?;
        match &fetched_source {
            FetchedSource::Tree(tree) => tree.copy_to(&target_directory)?,
            FetchedSource::Checkout(directory) => stage::copy_directory(source, directory, &target_directory)?,
            FetchedSource::Archive { file, directory } => {
                stage::copy_directory(source, directory, &target_directory)?;
                // conda-build keeps a wheel beside its members, for `pip install`.
                if file.is_wheel() {
                    stage::copy_file(source, file, &target_directory)?;
                }
            }
            FetchedSource::File(file) => stage::copy_file(source, file, &target_directory)?,
        }
        content_hash::check_content_digests(source, &target_directory)?;
        let mut warnings = list_ineffective_options(source, &fetched_source);
        warnings.extend(stage::apply_patches(source, &resolved_source.patches, work_directory, &target_directory)?);
        Ok(warnings)
    }
}

/// A warning for each option of `source` that does not apply to its kind of contents.
fn list_ineffective_options(source: &Source, fetched_source: &FetchedSource) -> Vec<String> {
    let label = source.format_label();
    let mut warnings = Vec::new();
    match fetched_source {
        FetchedSource::Tree(_) | FetchedSource::Checkout(_) => {
            for digest in &source.digests {
                warnings.push(format!("`{}` is not verified: `{label}` is not a file", digest.algorithm.name()));
            }
            if let Some(file_name) = &source.file_name {
                warnings.push(format!("the file name `{file_name}` has no effect: `{label}` is not a file"));
            }
        }
        FetchedSource::File(_) if !source.filter.is_empty() => {
            warnings.push(format!("`filter` has no effect: `{label}` is not unpacked"));
        }
        FetchedSource::File(_) | FetchedSource::Archive { .. } => {}
    }
    warnings
}

/// The only entry of `directory` if that entry is a directory, and otherwise `directory`.
pub fn find_top_directory(directory: PathBuf) -> Result<PathBuf> {
    let entries: Vec<_> = fs_err::read_dir(&directory)?.collect::<Result<_, _>>()?;
    match entries.as_slice() {
        [entry] if entry.file_type()?.is_dir() => Ok(entry.path()),
        _ => Ok(directory),
    }
}

/// Gives `error` the span of `source` in the recipe, unless it already has a span.
fn attach_span(source: &Source, error: anyhow::Error) -> anyhow::Error {
    let diagnostic = error.downcast_ref::<Diagnostic>();
    if diagnostic.is_some_and(|diagnostic| diagnostic.span.is_some()) {
        return error;
    }
    let hint = diagnostic.and_then(|diagnostic| diagnostic.hint.clone());
    source.span.error(format!("{error:#}")).with_hint(hint).into()
}
