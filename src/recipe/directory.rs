//! The files that a recipe names: scripts, included templates and data files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use parking_lot::Mutex;

use crate::diagnostic::File;
use crate::digest;
use crate::fs::ConfinedReader;

/// The overlay of a meta.yaml that `--clobber-file` replaces.
pub const CLOBBER_FILE_NAME: &str = "recipe_clobber.yaml";

#[derive(Debug)]
pub struct RecipeDirectory {
    path: PathBuf,
    /// A recipe from a package is untrusted, and cannot read files outside its directory.
    is_trusted: bool,
    /// Is read instead of [`CLOBBER_FILE_NAME`].
    clobber_file: Option<Arc<File>>,
    /// The digest of each file that was read, by the name that the recipe gave.
    digests: Mutex<BTreeMap<String, String>>,
}

impl RecipeDirectory {
    pub fn new(path: &Path, is_trusted: bool) -> Self {
        Self { path: path.to_owned(), is_trusted, clobber_file: None, digests: Mutex::default() }
    }

    pub fn with_clobber_file(self, clobber_file: Option<Arc<File>>) -> Self {
        Self { clobber_file, ..self }
    }

    fn find_replacement(&self, name: &str) -> Option<Arc<File>> {
        self.clobber_file.clone().filter(|_| name == CLOBBER_FILE_NAME)
    }

    fn find_file(&self, name: &str) -> Option<PathBuf> {
        if !self.is_trusted {
            return ConfinedReader::from_directory(&self.path).resolve_file(name);
        }
        let path = self.path.join(name);
        path.is_file().then_some(path)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.find_replacement(name).is_some() || self.find_file(name).is_some()
    }

    pub fn read(&self, name: &str) -> Result<Arc<File>> {
        let file = match (self.find_replacement(name), self.find_file(name)) {
            (Some(file), _) => file,
            (None, Some(path)) => File::read(&path)?,
            (None, None) if self.is_trusted => bail!("the file `{}` does not exist", self.path.join(name).display()),
            (None, None) => bail!("the file `{name}` is not in the package's copy of the recipe directory"),
        };
        self.digests.lock().insert(name.to_owned(), digest::compute_sha256(file.text.as_bytes()));
        Ok(file)
    }

    pub fn read_if_present(&self, name: &str) -> Result<Option<Arc<File>>> {
        if self.has_file(name) { self.read(name).map(Some) } else { Ok(None) }
    }

    pub fn list_names(&self) -> Result<Vec<String>> {
        let entries = fs_err::read_dir(&self.path)?.flatten();
        Ok(entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect())
    }

    pub fn take_digests(&self) -> BTreeMap<String, String> {
        std::mem::take(&mut self.digests.lock())
    }
}
