//! The recipe directory, as scripts see it and as packages store it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::regex;

use crate::archive::{Content, Entry};
use crate::cache::{Cache, TempDirectory};
use crate::diagnostic::{MAX_BYTES, normalize_text};
use crate::environment::RECIPE_DIRECTORY;
use crate::model::EARLIEST_EPOCH;
use crate::recipe::{CLOBBER_FILE_NAME, RECIPE_FILE_NAMES, Recipe};
use crate::record::GENERATED_RECIPE_FILES;
use crate::redact::Secrets;
use crate::source::{Tree, WalkRules, Walker};
use crate::{digest, fs};

/// The YAML files that diecast itself reads beside a recipe. Any other is the script's data.
const CONFIGURATION_FILES: [&str; 4] =
    ["conda_build_config.yaml", "variants.yaml", "recipe_append.yaml", CLOBBER_FILE_NAME];

pub struct RecipeFiles {
    tree: Tree,
    recipe_file: PathBuf,
    /// Its recipe, variant and shell files, with Unix line endings.
    texts: BTreeMap<PathBuf, String>,
    /// The other YAML files that contain one of `credentials`. Any of them can be a variant file.
    redacted: BTreeMap<PathBuf, String>,
    /// The files that git ignores because of an ignore file above the directory, and symlinks to hidden files.
    ignored: BTreeSet<PathBuf>,
    /// The credentials in the URLs of the recipe's sources and channels.
    credentials: Secrets,
    /// The names that its scripts and data files may use as variables.
    pub variable_names: BTreeSet<String>,
    /// The digest of the files that a package stores.
    pub digest: String,
    /// The same without the recipe file.
    pub other_files_digest: String,
    /// Whether a script in the directory may read the recipe file.
    pub has_recipe_file_reader: bool,
    /// The digest of all that a script sees.
    pub full_digest: String,
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|actual| extensions.iter().any(|extension| actual == *extension))
}

fn is_configuration(path: &Path) -> bool {
    CONFIGURATION_FILES.iter().chain(&RECIPE_FILE_NAMES).any(|name| path == Path::new(name))
}

fn is_hidden(path: &Path) -> bool {
    path.iter().any(|component| component.as_encoded_bytes().starts_with(b"."))
}

/// The names in `text` that stand where shells, make, CMake and other languages read a variable.
pub fn find_variable_names(text: &str) -> impl Iterator<Item = &str> {
    let pattern = regex!(r#"(?-u)(?:[$({"']|env\.|printenv )!?([A-Za-z_]\w*)"#);
    pattern.captures_iter(text).filter_map(|captures| Some(captures.get(1)?.as_str()))
}

/// Whether `text` names `recipe_file`, or uses `RECIPE_DIR` for anything but the literal path of a file of `tree`.
fn can_read_file(text: &str, recipe_file: &Path, tree: &Tree) -> bool {
    let is_other_file = |rest: &str| {
        // The text can be JSON, in which a backslash precedes a quote and starts a line break.
        let captures = regex!(r#"^(?: \}\}|\})?(?:\\?")?/([\w./+-]+)(?:\\?")?(?:$|[\s;)|&,\]}]|\\n)"#).captures(rest);
        captures.is_some_and(|captures| tree.has_regular_file(Path::new(&captures[1])))
    };
    text.contains(&*recipe_file.to_string_lossy()) || !text.split("RECIPE_DIR").skip(1).all(is_other_file)
}

impl RecipeFiles {
    pub fn read(recipe: &Recipe, walker: &Walker, credentials: Secrets) -> Result<Self> {
        let tree = Tree::read(&recipe.directory, &WalkRules::for_recipe(recipe.is_trusted), walker)?;
        let recipe_file = PathBuf::from(recipe.file_name());
        let mut texts = BTreeMap::new();
        let mut redacted = BTreeMap::new();
        let mut variable_names = BTreeSet::new();
        let mut has_recipe_file_reader = false;
        // A script can be a symlink to another file of the directory, which is read as the user's own.
        let is_readable = |path: &Path| recipe.is_trusted || tree.has_regular_file(path);
        for path in tree.iter_files().filter(|path| *path != recipe_file && is_readable(path)) {
            let size = recipe.directory.join(path).metadata().map_or(0, |metadata| metadata.len());
            let is_normalized = is_configuration(path) || (path.iter().count() == 1 && has_extension(path, &["sh"]));
            if size > MAX_BYTES as u64 && !is_normalized {
                continue;
            }
            let Ok(text) = std::fs::read_to_string(recipe.directory.join(path)) else { continue };
            if !is_configuration(path) && !is_hidden(path) {
                variable_names.extend(find_variable_names(&text).map(str::to_owned));
            }
            if !is_configuration(path) && !has_extension(path, &["md", "rst", "patch", "diff"]) {
                has_recipe_file_reader |= can_read_file(&text, &recipe_file, &tree);
            }
            if is_normalized {
                texts.insert(path.to_owned(), normalize_text(&text));
            } else if has_extension(path, &["yaml", "yml"]) && credentials.occur_in(&text) {
                redacted.insert(path.to_owned(), text);
            }
        }
        texts.insert(recipe_file.clone(), recipe.file.text.clone());
        let mut ignored = BTreeSet::new();
        if recipe.is_trusted {
            ignored = walker.find_ignored_by_ancestors(&recipe.directory.join(&recipe_file), tree.iter_files())?;
            // A symlink can be stored as the file that it names.
            let names_hidden_file = |path: &&Path| {
                let target = recipe.directory.join(path).read_link().unwrap_or_default();
                **path != recipe_file && target.file_name().is_some_and(|name| is_hidden(Path::new(name)))
            };
            ignored.extend(tree.iter_files().filter(names_hidden_file).map(Path::to_owned));
        }
        // A rebuild finds the file of `--clobber-file` as the directory's own.
        if let Some(file) = recipe.clobber_file() {
            texts.insert(CLOBBER_FILE_NAME.into(), file.text.clone());
            ignored.remove(Path::new(CLOBBER_FILE_NAME));
        }
        let full_digest = digest::compute_key(&(
            tree.compute_filtered_digest(|path| !texts.contains_key(path)),
            tree.compute_directory_digest(),
            &texts,
        ));
        let files = Self {
            tree,
            recipe_file,
            texts,
            redacted,
            ignored,
            credentials,
            variable_names,
            digest: String::new(),
            other_files_digest: String::new(),
            has_recipe_file_reader,
            full_digest,
        };
        let others = files.tree.compute_filtered_digest(|path| files.is_stored_unchanged(path));
        let mut stored_texts: Vec<_> = files.list_stored_texts().collect();
        let digest = digest::compute_key(&(&others, &stored_texts));
        stored_texts.retain(|(path, _)| **path != files.recipe_file);
        let other_files_digest = digest::compute_key(&(&others, &stored_texts));
        Ok(Self { digest, other_files_digest, ..files })
    }

    /// Whether a script in `text` may read the recipe file.
    pub fn can_read_recipe_file(&self, text: &str) -> bool {
        can_read_file(text, &self.recipe_file, &self.tree)
    }

    /// Hidden files such as `.env` stay out of packages, and so do ignored files and what a builder writes itself.
    fn is_stored(&self, path: &Path) -> bool {
        !is_hidden(path)
            && !self.ignored.contains(path)
            && !GENERATED_RECIPE_FILES.iter().any(|name| path == Path::new(name))
    }

    fn is_stored_unchanged(&self, path: &Path) -> bool {
        self.is_stored(path) && !self.texts.contains_key(path) && !self.redacted.contains_key(path)
    }

    /// Whether the digests cover the file that a recipe calls `name`.
    pub fn contains(&self, name: &str) -> bool {
        let Some(path) = fs::normalize_path(Path::new(name)) else { return false };
        let is_clobber_file = path == Path::new(CLOBBER_FILE_NAME) && self.texts.contains_key(&path);
        self.is_stored(&path) && (is_clobber_file || self.tree.has_regular_file(&path))
    }

    /// A digest of the files that a script sees and that are not stored. Ignored files differ between checkouts, so
    /// they count only if the recipe `reads_directory`.
    pub fn compute_unstored_digest(&self, reads_directory: bool) -> String {
        self.tree
            .compute_filtered_digest(|path| if self.ignored.contains(path) { reads_directory } else { is_hidden(path) })
    }

    fn list_stored_texts(&self) -> impl Iterator<Item = (&PathBuf, String)> {
        let stored = self.texts.iter().chain(&self.redacted).filter(|(path, _)| self.is_stored(path));
        stored.map(|(path, text)| (path, self.credentials.mask_long_secrets(text)))
    }

    /// A digest of the contents of each file and symlink, as a script sees it.
    pub fn compute_file_digests(&self) -> BTreeMap<PathBuf, String> {
        let others =
            self.tree.iter_fingerprints().map(|(path, _, fingerprint)| (path.to_owned(), fingerprint.to_owned()));
        others.chain(self.texts.iter().map(|(path, text)| (path.clone(), digest::compute_key(text)))).collect()
    }

    /// A digest of what a script can test without opening a file: names, types, execute bits, emptiness and link targets.
    pub fn compute_listing_digest(&self) -> String {
        let entries = self.tree.iter_fingerprints().map(|(path, metadata, fingerprint)| {
            let target = metadata.is_symlink().then_some(fingerprint);
            (path.to_string_lossy(), fs::is_executable(metadata), metadata.len() == 0, target)
        });
        digest::compute_key(&(
            Vec::from_iter(entries),
            Vec::from_iter(self.texts.keys()),
            self.tree.compute_directory_digest(),
        ))
    }

    /// A layer with a copy of the directory.
    pub fn create_layer(&self, cache: &Cache) -> Result<TempDirectory> {
        let layer = cache.create_temp_directory()?;
        let copy = layer.join(RECIPE_DIRECTORY);
        self.tree.copy_to(&copy)?;
        for (path, text) in &self.texts {
            // A rebuild has no record of the modes of these.
            fs::write(&copy.join(path), text, has_extension(path, &["sh"]))?;
            fs::set_mtime(&copy.join(path), EARLIEST_EPOCH)?;
        }
        Ok(layer)
    }

    /// The entries of `info/recipe`, from a layer.
    pub fn list_entries(&self, layer: &Path) -> Result<Vec<Entry>> {
        let read_entry = |path: &Path| {
            Entry::from_path(&Path::new("info/recipe").join(path), &layer.join(RECIPE_DIRECTORY).join(path))
        };
        let others = self.tree.iter_files().filter(|path| self.is_stored_unchanged(path));
        let texts = self
            .list_stored_texts()
            .map(|(path, text)| Ok(Entry { content: Content::Bytes(text.into()), ..read_entry(path)? }));
        others.map(read_entry).chain(texts).collect()
    }
}
