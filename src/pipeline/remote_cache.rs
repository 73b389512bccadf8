//! Shares packages and test results between machines, through a directory, a bucket or a web server.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use super::build_cache::{BuiltPackage, Origin};
use super::context::HostContext;
use super::event::Event;
use super::options::RemoteCacheOptions;
use crate::digest;
use crate::fs::{self, SharedPermissions};
use crate::http::{self, HttpClient};
use crate::index::{Bucket, IfExists, Storage};
use crate::packaging::Products;

/// The directory of this format. A file in `files` is named by its SHA-256, and others by their keys.
const FORMAT_DIRECTORY: &str = "v1";
const MAX_DOCUMENT_BYTES: u64 = 64 << 20;

enum Store {
    Directory(PathBuf),
    Bucket(Bucket),
    /// The URL ends with a slash.
    Server(Url, Arc<HttpClient>),
}

impl Store {
    fn open(location: &str, context: &HostContext, http_client: Arc<HttpClient>) -> Result<Self> {
        match location.split_once("://") {
            None => Ok(Self::Directory(context.working_directory.join(location))),
            Some(("s3", _)) => {
                Bucket::open(location, &context.host_environment, http_client, context.cache.clone()).map(Self::Bucket)
            }
            Some(_) => {
                let mut url = Url::parse(location)?;
                url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
                Ok(Self::Server(url, http_client))
            }
        }
    }

    fn join_url(root: &Url, path: &str) -> Result<Url> {
        let mut url = root.join(path)?;
        url.set_query(root.query());
        Ok(url)
    }

    /// Returns false if there is no file at `path`.
    fn download(&self, path: &str, destination: &Path) -> Result<bool> {
        let result = match self {
            Self::Directory(root) => {
                // A file system that is not mounted must not count as an empty cache.
                fs_err::metadata(root).map_err(|error| anyhow::anyhow!("{error}"))?;
                fs_err::copy(root.join(path), destination).map(drop).map_err(Into::into)
            }
            Self::Bucket(bucket) if bucket.get_version_token(path)?.is_none() => return Ok(false),
            Self::Bucket(bucket) => fs::move_path(&bucket.fetch_file(path)?.path, destination),
            Self::Server(root, client) => client.download(&Self::join_url(root, path)?, destination),
        };
        match result {
            Err(error) if http::is_missing(&error) => Ok(false),
            result => result.map(|()| true),
        }
    }

    fn upload(&self, path: &str, source: &Path) -> Result<()> {
        match self {
            Self::Directory(root) => {
                let parent = Path::new(path).parent().unwrap_or(root);
                SharedPermissions::from_root(root)?.create_directories(root, parent)?;
                fs::write_atomically(&root.join(path), &fs::map_file(source)?)
            }
            Self::Bucket(bucket) => bucket.upload(path, source, IfExists::Replace).map(drop),
            Self::Server(root, client) => client.upload(&Self::join_url(root, path)?, source),
        }
    }
}

/// The file for one key.
#[derive(Serialize, Deserialize)]
struct Document<T> {
    /// A digest of the file's path and of `value`.
    checksum: String,
    value: T,
}

/// No method fails: a problem costs a warning, and the caller builds or tests locally.
pub struct RemoteCache {
    context: Arc<HostContext>,
    /// The location without credentials.
    name: String,
    /// `None` if it cannot be opened.
    store: Option<Store>,
    is_readable: AtomicBool,
    is_writable: AtomicBool,
}

impl RemoteCache {
    pub fn open(context: &Arc<HostContext>, options: &RemoteCacheOptions, http_client: HttpClient) -> Self {
        let location = options.location();
        context.secrets.write().url_credentials.add_channel_url(&format!("{location}/"));
        let name = Url::parse(location).map_or_else(|_| location.to_owned(), |url| http::format_url(&url));
        let is_available = !http_client.is_offline() || !location.contains("://");
        let open_store = || {
            let store = Store::open(location, context, Arc::new(http_client))?;
            if let Store::Directory(root) = &store
                && options.is_writable()
            {
                fs_err::create_dir_all(root)?;
            }
            Ok(store)
        };
        let mut cache = Self {
            context: context.clone(),
            name,
            store: None,
            is_readable: true.into(),
            is_writable: options.is_writable().into(),
        };
        if is_available {
            cache.store = open_store().inspect_err(|error| cache.warn("is not used", error)).ok();
        }
        cache
    }

    fn warn(&self, problem: &str, error: &anyhow::Error) {
        self.context.emit(Event::Warning(&format!("the remote cache `{}` {problem}: {error:#}", self.name)));
    }

    pub fn is_writable(&self) -> bool {
        self.is_writable.load(Ordering::Relaxed)
    }

    /// Returns whether `destination` has the file at `path`. After one failure, nothing more is requested.
    fn download(&self, path: &str, destination: &Path) -> bool {
        let Some(store) = self.store.as_ref().filter(|_| self.is_readable.load(Ordering::Relaxed)) else {
            return false;
        };
        store.download(&format!("{FORMAT_DIRECTORY}/{path}"), destination).unwrap_or_else(|error| {
            self.is_writable.store(false, Ordering::Relaxed);
            if self.is_readable.swap(false, Ordering::Relaxed) {
                self.warn("is not used", &error);
            }
            false
        })
    }

    fn read_document<T: Serialize + DeserializeOwned>(&self, path: &str) -> Result<Option<T>> {
        let directory = self.context.cache.create_temp_directory()?;
        let file = directory.join("document");
        if !self.download(path, &file) {
            return Ok(None);
        }
        ensure!(fs_err::metadata(&file)?.len() <= MAX_DOCUMENT_BYTES, "`{path}` is too large");
        let document: Document<T> =
            serde_json::from_slice(&fs_err::read(&file)?).with_context(|| format!("`{path}` is invalid"))?;
        ensure!(document.checksum == digest::compute_key(&(path, &document.value)), "checksum mismatch for `{path}`");
        Ok(Some(document.value))
    }

    /// Uploads `files`, which are paths in the store with their sources, and then `value` to `path`.
    fn write_document(&self, path: &str, value: &impl Serialize, files: Vec<(String, PathBuf)>) {
        let Some(store) = self.store.as_ref().filter(|_| self.is_writable()) else { return };
        let upload_files = || {
            let directory = self.context.cache.create_temp_directory()?;
            let file = directory.join("document");
            fs_err::write(
                &file,
                serde_json::to_vec(&Document { checksum: digest::compute_key(&(path, value)), value })?,
            )?;
            let mut uploads = files.into_iter().chain([(path.to_owned(), file)]);
            uploads.try_for_each(|(path, source)| store.upload(&format!("{FORMAT_DIRECTORY}/{path}"), &source))
        };
        if let Err(error) = upload_files()
            && self.is_writable.swap(false, Ordering::Relaxed)
        {
            self.warn("is not written to", &error);
        }
    }

    fn accept_entry<T>(&self, entry: Result<Option<T>>) -> Option<T> {
        entry.inspect_err(|error| self.warn("has a damaged entry", error)).ok().flatten()
    }

    fn download_build(&self, key: &str, package_file_name: &str) -> Result<Option<BuiltPackage>> {
        let Some(products) = self.read_document::<Products>(&format!("builds/{key}"))? else { return Ok(None) };
        let directory = self.context.cache.create_temp_directory()?;
        let built = BuiltPackage { directory, products, origin: Origin::RemoteCache };
        for (index, (file_name, sha256)) in built.list_files().enumerate() {
            let is_wheel = file_name.ends_with(".whl") && !file_name.contains('/');
            let is_expected = if index == 0 { file_name == package_file_name } else { is_wheel };
            ensure!(is_expected && hex::decode(sha256).is_ok(), "`builds/{key}` has the unexpected file `{file_name}`");
            let path = built.directory.join(file_name);
            if !self.download(&format!("files/{sha256}"), &path) {
                bail!("`{file_name}` is missing");
            }
            ensure!(digest::compute_file_sha256(&path)? == *sha256, "checksum mismatch for `{file_name}`");
            fs::set_mode(&path, 0o644)?;
        }
        Ok(Some(built))
    }

    pub fn find_build(&self, key: &str, package_file_name: &str) -> Option<BuiltPackage> {
        self.accept_entry(self.download_build(key, package_file_name))
    }

    pub fn store_build(&self, key: &str, built: &BuiltPackage) {
        let path = format!("builds/{key}");
        let is_present = || matches!(self.read_document::<Products>(&path), Ok(Some(_)));
        // A new build replaces the entry, which may be damaged.
        if built.origin == Origin::Built || (built.origin == Origin::LocalCache && !is_present()) {
            let files =
                built.list_files().map(|(name, sha256)| (format!("files/{sha256}"), built.directory.join(name)));
            self.write_document(&path, &built.products, files.collect());
        }
    }

    pub fn has_passed_tests(&self, key: &str) -> bool {
        self.accept_entry(self.read_document(&format!("tests/{key}"))) == Some(true)
    }

    pub fn store_passed_tests(&self, key: &str) {
        self.write_document(&format!("tests/{key}"), &true, Vec::new());
    }
}
