//! Lists a local directory, without ignored files and without the files that diecast itself writes there.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rattler_conda_types::Subdir;
use rayon::prelude::*;
use regex::regex;

use super::checkout;
use crate::diagnostic::normalize_text;
use crate::index::{LOG_PATH, SIDECAR_SUFFIX, is_generated_page, is_package};
use crate::model::PathFilter;
use crate::parallel::OnceMap;
use crate::record::{LOCK_FILE, STATE_DIRECTORY};

const GITIGNORE: &str = ".gitignore";
const PACKAGE_IGNORE: &str = ".condapackageignore";
/// The name prefixes of the index files in a subdir of an output directory.
const INDEX_FILE_PREFIXES: [&str; 5] =
    ["repodata", "current_repodata", "run_exports.json", "patch_instructions.json", "shards"];

/// Selects the files of a directory.
#[derive(Clone)]
pub struct WalkRules {
    pub use_gitignore: bool,
    pub filter: PathFilter,
    /// Whether `.git` is copied, since build tools derive versions from it. It is not part of the digest.
    pub copy_repository: bool,
    /// Whether a symlink to a file outside the directory is treated as that file.
    pub follow_external_symlinks: bool,
}

impl WalkRules {
    /// The rules for a `path` source.
    pub fn for_source(filter: &PathFilter, use_gitignore: bool) -> Self {
        Self { use_gitignore, filter: filter.clone(), copy_repository: true, follow_external_symlinks: false }
    }

    /// The rules for a recipe directory. A recipe from a package is untrusted, so nothing outside it is read.
    pub fn for_recipe(is_trusted: bool) -> Self {
        Self {
            use_gitignore: is_trusted,
            filter: PathFilter::default(),
            copy_repository: false,
            follow_external_symlinks: is_trusted,
        }
    }
}

/// Sorted relative paths with their metadata.
pub(super) type Listing = Vec<(PathBuf, Metadata)>;

pub struct Walker {
    cache_directory: PathBuf,
    /// The device and inode of each file that diecast's own output is redirected to.
    log_files: Vec<(u64, u64)>,
    /// For each checkout, the absolute paths that it tracks.
    tracked_paths: OnceMap<PathBuf, Arc<BTreeSet<PathBuf>>>,
}

impl Walker {
    pub fn new(cache_directory: PathBuf, log_files: Vec<(u64, u64)>) -> Self {
        Self { cache_directory, log_files, tracked_paths: OnceMap::default() }
    }

    /// Lists the paths below `root`. The ignore files of its ancestors do not apply, so its location has no effect.
    pub(super) fn list_paths(&self, root: &Path, rules: &WalkRules) -> Result<Listing> {
        let traversal = Traversal { walker: self, root, rules };
        traversal
            .list_directory(root, DirectoryState::default())
            .with_context(|| format!("cannot read `{}`", root.display()))
    }

    /// The subset of `paths`, which are relative to the directory of `recipe_file`, that git ignores because of an
    /// ignore file in an ancestor of that directory.
    pub fn find_ignored_by_ancestors<'a>(
        &self,
        recipe_file: &Path,
        paths: impl Iterator<Item = &'a Path>,
    ) -> Result<BTreeSet<PathBuf>> {
        let recipe_directory = recipe_file.parent().unwrap_or(recipe_file);
        let Some(checkout) = checkout::find_checkout(recipe_directory) else { return Ok(BTreeSet::new()) };
        let matchers = self.read_ancestor_ignore_files(checkout, recipe_directory, recipe_file)?;
        let mut ignored_paths = BTreeSet::new();
        for path in paths {
            let absolute_path = recipe_directory.join(path);
            let is_ignored = absolute_path
                .ancestors()
                .take_while(|ancestor| *ancestor != recipe_directory)
                .any(|ancestor| match_innermost(&matchers, ancestor, ancestor != absolute_path).is_ignore());
            if is_ignored && !self.is_tracked(&absolute_path)? {
                ignored_paths.insert(path.to_owned());
            }
        }
        Ok(ignored_paths)
    }

    /// The ignore files of `checkout` that apply to `recipe_directory`, outermost first. A pattern that matches an
    /// untracked `recipe_file` is omitted, because it only means that the whole recipe is generated.
    fn read_ancestor_ignore_files(
        &self,
        checkout: &Path,
        recipe_directory: &Path,
        recipe_file: &Path,
    ) -> Result<Vec<Arc<Gitignore>>> {
        let mut ignore_files = vec![(checkout, checkout::find_exclude_file(checkout))];
        // This includes `recipe_directory`, whose own `.gitignore` can re-include a path.
        let ancestors: Vec<&Path> =
            recipe_directory.ancestors().take_while(|ancestor| ancestor.starts_with(checkout)).collect();
        for ancestor in ancestors.into_iter().rev() {
            ignore_files.push((ancestor, ancestor.join(GITIGNORE)));
        }

        let mut matchers = Vec::new();
        for (base_directory, ignore_file) in ignore_files {
            if !ignore_file.is_file() {
                continue;
            }
            let mut matcher = read_ignore_file(base_directory, &ignore_file)?;
            if matcher.matched(recipe_file, false).is_ignore() && !self.is_tracked(recipe_file)? {
                matcher = read_ignore_file_exempting(base_directory, &ignore_file, recipe_file)?;
            }
            matchers.push(Arc::new(matcher));
        }
        Ok(matchers)
    }

    /// Whether git tracks `path` or any file below it.
    fn is_tracked(&self, path: &Path) -> Result<bool> {
        let Some(checkout) = path.parent().and_then(checkout::find_checkout) else { return Ok(false) };
        let tracked_paths = self
            .tracked_paths
            .get_or_try_init(checkout.to_owned(), || checkout::list_tracked_paths(checkout).map(Arc::new))?;
        let successor = tracked_paths.range(path.to_owned()..).next();
        Ok(successor.is_some_and(|successor| successor.starts_with(path)))
    }
}

/// The state that a directory inherits from its ancestors and passes to its entries.
#[derive(Clone, Default)]
struct DirectoryState {
    /// Outermost first.
    gitignores: Vec<Arc<Gitignore>>,
    /// Outermost first.
    package_ignores: Vec<Arc<Gitignore>>,
    /// An ignored directory is entered only for the files that git tracks.
    is_ignored: bool,
    /// The innermost enclosing output directory.
    output_directory: Option<PathBuf>,
}

impl DirectoryState {
    /// `path` relative to the output directory, if there is one.
    fn strip_output_directory<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(self.output_directory.as_ref()?).ok()
    }

    /// Whether diecast writes `path`. An output directory may also contain the user's sources.
    fn is_build_output(&self, path: &Path) -> bool {
        let Some(relative_path) = self.strip_output_directory(path) else { return false };
        is_output_path(relative_path)
            || (relative_path == "index.html" && is_generated_page(path))
            || (relative_path == "simple" && is_generated_page(&path.join("index.html")))
    }

    /// Whether `directory` exists to contain output: it has a marker file, or is a subdir, `logs` or the like.
    fn is_output_container(&self, directory: &Path) -> bool {
        if directory.join(STATE_DIRECTORY).exists() || directory.join(PACKAGE_IGNORE).exists() {
            return true;
        }
        let Some(name) = self.strip_output_directory(directory) else { return false };
        name.iter().count() == 1
            && (is_output_path(&name.join(Subdir::NoArch.as_str())) || is_output_path(&name.join("repodata.json")))
    }
}

/// One recursive listing of `root`.
struct Traversal<'a> {
    walker: &'a Walker,
    root: &'a Path,
    rules: &'a WalkRules,
}

impl Traversal<'_> {
    fn list_directory(&self, directory: &Path, mut state: DirectoryState) -> Result<Listing> {
        let mut entries = Vec::new();
        for entry in fs_err::read_dir(directory)? {
            let entry = entry?;
            let name = entry.file_name();
            let file_type = entry.file_type()?;
            if name == STATE_DIRECTORY && file_type.is_dir() {
                state.output_directory = Some(directory.to_owned());
            } else if name == GITIGNORE && self.rules.use_gitignore && file_type.is_file() {
                state.gitignores.push(Arc::new(read_ignore_file(directory, &entry.path())?));
            } else if name == PACKAGE_IGNORE && file_type.is_file() {
                state.package_ignores.push(Arc::new(read_ignore_file(directory, &entry.path())?));
            }
            if name != ".git" && name != LOCK_FILE {
                entries.push((entry.path(), file_type.is_dir()));
            }
        }
        entries.sort_unstable();
        let listings: Vec<Listing> = entries
            .into_par_iter()
            .map(|(path, is_directory)| self.list_entry(&path, is_directory, &state))
            .collect::<Result<_>>()?;
        Ok(listings.into_iter().flatten().collect())
    }

    /// Lists `path` and its descendants. `state` is that of its parent.
    fn list_entry(&self, path: &Path, is_directory: bool, state: &DirectoryState) -> Result<Listing> {
        if path == self.walker.cache_directory || state.is_build_output(path) {
            return Ok(Listing::new());
        }
        let matches_gitignore = match match_innermost(&state.package_ignores, path, is_directory) {
            Match::Ignore(()) => return Ok(Listing::new()),
            Match::Whitelist(()) => false,
            Match::None => match_innermost(&state.gitignores, path, is_directory).is_ignore(),
        };
        let is_ignored = state.is_ignored || matches_gitignore;
        if is_ignored && !self.walker.is_tracked(path)? {
            return Ok(Listing::new());
        }

        let relative_path = path.strip_prefix(self.root)?.to_owned();
        let metadata = fs_err::symlink_metadata(path)?;
        if !is_directory {
            return self.list_file(path, relative_path, metadata);
        }
        let mut listing = self.list_directory(path, DirectoryState { is_ignored, ..state.clone() })?;
        // A directory that contains only output would make the second build differ from the first.
        if !listing.is_empty()
            || (selects_directory(&self.rules.filter, self.root, &relative_path)? && !state.is_output_container(path))
        {
            listing.insert(0, (relative_path, metadata));
        }
        Ok(listing)
    }

    /// Returns one entry if `path` is a selected file or symlink, and otherwise none.
    fn list_file(&self, path: &Path, relative_path: PathBuf, mut metadata: Metadata) -> Result<Listing> {
        if self.rules.follow_external_symlinks && metadata.is_symlink() && self.resolves_to_external_file(path) {
            metadata = fs_err::metadata(path)?;
        }
        let is_special_file = !metadata.is_file() && !metadata.is_symlink();
        let is_log_file = self.walker.log_files.contains(&(metadata.dev(), metadata.ino()));
        if is_special_file || is_log_file || !self.rules.filter.matches(&relative_path) {
            return Ok(Listing::new());
        }
        Ok(vec![(relative_path, metadata)])
    }

    fn resolves_to_external_file(&self, symlink: &Path) -> bool {
        symlink.canonicalize().is_ok_and(|target| !target.starts_with(self.root) && target.is_file())
    }
}

/// Whether `filter` selects the directory `relative_path` below `root`, even if it selects none of its entries. As in
/// rattler-build, a filter selects only empty directories, and none if it has `include` patterns.
pub(super) fn selects_directory(filter: &PathFilter, root: &Path, relative_path: &Path) -> Result<bool> {
    if filter.is_empty() {
        return Ok(true);
    }
    if !filter.include.is_empty() || !filter.matches(relative_path) {
        return Ok(false);
    }
    Ok(fs_err::read_dir(root.join(relative_path))?.next().is_none())
}

/// The result of the innermost of `matchers` that has a pattern for `path`.
fn match_innermost(matchers: &[Arc<Gitignore>], path: &Path, is_directory: bool) -> Match<()> {
    for matcher in matchers.iter().rev() {
        let result = matcher.matched(path, is_directory);
        if !result.is_none() {
            return result.map(|_| ());
        }
    }
    Match::None
}

/// Whether `relative_path` in an output directory has a name that diecast writes.
fn is_output_path(relative_path: &Path) -> bool {
    let components: Vec<&str> = relative_path.iter().map(|component| component.to_str().unwrap_or_default()).collect();
    let is_subdir = |name: &str| name.parse::<Subdir>().is_ok();
    match components[..] {
        [STATE_DIRECTORY | LOG_PATH] | ["logs", "slurm"] => true,
        ["logs", name] if name.starts_with("debug") && name.ends_with(".patch") => true,
        ["logs" | "broken" | "superseded" | "wheels", subdir] => is_subdir(subdir),
        [subdir, name] if is_subdir(subdir) => {
            let package_name = name.split_once(SIDECAR_SUFFIX).map_or(name, |(package_name, _)| package_name);
            is_package(name)
                || is_package(package_name)
                || INDEX_FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        }
        _ => false,
    }
}

/// Reads `ignore_file`, whose patterns are relative to `base_directory`.
fn read_ignore_file(base_directory: &Path, ignore_file: &Path) -> Result<Gitignore> {
    build_matcher(base_directory, &read_patterns(ignore_file)?)
}

/// As [`read_ignore_file`], without the patterns that ignore `exempt_file`.
fn read_ignore_file_exempting(base_directory: &Path, ignore_file: &Path, exempt_file: &Path) -> Result<Gitignore> {
    let mut patterns = read_patterns(ignore_file)?;
    loop {
        let matcher = build_matcher(base_directory, &patterns)?;
        let pattern_count = patterns.len();
        if let Match::Ignore(glob) = matcher.matched(exempt_file, false) {
            patterns.retain(|pattern| pattern.trim_end() != glob.original().trim_end());
        }
        if patterns.len() == pattern_count {
            return Ok(matcher);
        }
    }
}

fn read_patterns(ignore_file: &Path) -> Result<Vec<String>> {
    let contents = normalize_text(&String::from_utf8_lossy(&fs_err::read(ignore_file)?));
    // Braces are literal in git, but delimit alternatives in the `ignore` crate.
    let escaped = regex!(r"\\?([{}])").replace_all(&contents, r"\$1");
    Ok(escaped.lines().map(str::to_owned).collect())
}

fn build_matcher(base_directory: &Path, patterns: &[String]) -> Result<Gitignore> {
    let mut builder = GitignoreBuilder::new(base_directory);
    for pattern in patterns {
        // git also skips an invalid pattern.
        let _ = builder.add_line(None, pattern);
    }
    Ok(builder.build()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_that_diecast_writes_are_output_paths() {
        for (path, expected) in [
            (".diecast", true),
            ("linux-64/demo-1.0-0.conda", true),
            ("noarch/repodata.json.zst", true),
            ("logs/linux-64", true),
            ("logs/debug.patch", true),
            ("logs/notes.txt", false),
            ("linux-64/main.c", false),
            ("vendor/demo-1.0-0.conda", false),
        ] {
            assert_eq!(is_output_path(Path::new(path)), expected, "{path}");
        }
    }
}
