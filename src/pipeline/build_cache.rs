//! Finished packages, and the cache that keeps them between runs.

use anyhow::{Result, ensure};

use crate::cache::{Cache, CacheBucket, TempDirectory};
use crate::digest;
use crate::model::LockedPackage;
use crate::packaging::Products;

/// The file in a cached build that lists the others.
const PRODUCTS_FILE: &str = "products.json";

/// A package and its wheels, in a directory that this run owns.
pub struct BuiltPackage {
    pub directory: TempDirectory,
    pub products: Products,
    pub origin: Origin,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Built,
    LocalCache,
    RemoteCache,
}

pub enum Artifact {
    Built(BuiltPackage),
    /// A package that a channel has already.
    Existing(LockedPackage),
}

impl Artifact {
    pub fn as_built(&self) -> Option<&BuiltPackage> {
        match self {
            Self::Built(built) => Some(built),
            Self::Existing(_) => None,
        }
    }

    pub fn get_sha256(&self) -> Option<&str> {
        match self {
            Self::Built(built) => Some(built.get_sha256()),
            Self::Existing(package) => package.sha256.as_deref(),
        }
    }
}

impl BuiltPackage {
    pub fn is_cached(&self) -> bool {
        self.origin != Origin::Built
    }

    pub fn get_file_name(&self) -> &str {
        &self.products.package.0
    }

    pub fn get_sha256(&self) -> &str {
        &self.products.package.1
    }

    /// The name and SHA-256 of the package, then those of its wheels.
    pub fn list_files(&self) -> impl Iterator<Item = &(String, String)> {
        std::iter::once(&self.products.package).chain(&self.products.wheels)
    }
}

/// The cached build of `key`, if every file of it has its digest. The result has hard links of its own to them.
pub fn find_cached_build(cache: &Cache, key: &str) -> Result<Option<BuiltPackage>> {
    let Some(entry) = cache.find_directory(CacheBucket::Builds, key)? else { return Ok(None) };
    let directory = cache.create_temp_directory()?;
    let link_files = || -> Result<BuiltPackage> {
        let products = serde_json::from_slice(&fs_err::read(entry.join(PRODUCTS_FILE))?)?;
        let built = BuiltPackage { directory, products, origin: Origin::LocalCache };
        for (file_name, expected) in built.list_files() {
            let path = built.directory.join(file_name);
            fs_err::hard_link(entry.join(file_name), &path)?;
            ensure!(digest::compute_file_sha256(&path)? == *expected, "checksum mismatch for `{file_name}`");
        }
        Ok(built)
    };
    match link_files() {
        Ok(built) => Ok(Some(built)),
        Err(error) => {
            tracing::debug!("discarding the cached build {key}: {error:#}");
            cache.discard_entry(CacheBucket::Builds, key)?;
            Ok(None)
        }
    }
}

/// The cache gets hard links, so that this run keeps its own bytes whatever another process has stored under `key`.
pub fn store_build(cache: &Cache, key: &str, built: &BuiltPackage, should_replace: bool) -> Result<()> {
    let entry = cache.create_temp_directory()?;
    for (file_name, _) in built.list_files() {
        fs_err::hard_link(built.directory.join(file_name), entry.join(file_name))?;
    }
    fs_err::write(entry.join(PRODUCTS_FILE), serde_json::to_vec(&built.products)?)?;
    if should_replace {
        cache.discard_entry(CacheBucket::Builds, key)?;
    }
    cache.insert_directory(CacheBucket::Builds, key, &entry)?;
    Ok(())
}
