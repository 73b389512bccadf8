//! A channel that is read over HTTP: at a service that maintains the index itself and takes uploads, or at a plain URL.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use rattler_conda_types::Subdir;
use reqwest::Response;
use reqwest::header::HeaderMap;
use url::Url;

use super::catalog::CatalogPackage;
use super::client::{ServiceClient, is_access_denied};
use super::create_target_error;
use super::upload::Upload;
use crate::cache::{Cache, CacheBucket};
use crate::http::HttpClient;
use crate::index::{Entry, LocalFile, Packages, is_package, read_cached_entries};
use crate::parallel::{self, OnceMap};
use crate::record::repodata_document::{Record, get_string, list_records, parse_document};
use crate::{digest, http};

const DOWNLOAD_CONCURRENCY: usize = 8;
/// HTTP has no listing of a channel's subdirs. These are the ones that diecast builds for.
const SUBDIRS: [Subdir; 5] =
    [Subdir::NoArch, Subdir::Linux64, Subdir::LinuxAarch64, Subdir::LinuxPpc64le, Subdir::LinuxS390X];

/// The repodata of one subdir: the record of each file name, or `None` for one under `removed`.
type SubdirListing = BTreeMap<String, Option<Record>>;

enum Endpoint {
    Service(ServiceClient),
    /// Read-only.
    Plain {
        url: Url,
        http_client: Arc<HttpClient>,
    },
}

pub struct HostedTarget {
    endpoint: Endpoint,
    cache: Arc<Cache>,
    listings: OnceMap<String, Arc<SubdirListing>>,
}

fn get_listed_sha256(record: Option<&Record>) -> Option<&str> {
    Some(get_string(record?, "sha256")).filter(|sha256| !sha256.is_empty())
}

impl HostedTarget {
    pub fn new(client: ServiceClient, cache: Arc<Cache>) -> Self {
        Self { endpoint: Endpoint::Service(client), cache, listings: OnceMap::default() }
    }

    pub fn from_url(url: Url, http_client: Arc<HttpClient>, cache: Arc<Cache>) -> Self {
        Self { endpoint: Endpoint::Plain { url, http_client }, cache, listings: OnceMap::default() }
    }

    fn get_service(&self) -> Result<&ServiceClient> {
        match &self.endpoint {
            Endpoint::Service(client) => Ok(client),
            Endpoint::Plain { url, .. } => Err(create_target_error(url.as_str())),
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        self.get_service().map(drop)
    }

    fn add_credential_hint(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.endpoint {
            Endpoint::Service(client) => client.add_credential_hint(error),
            Endpoint::Plain { .. } => error,
        }
    }

    /// Requests the file at `path`, and passes the response to `receive`. `None` if there is no such file.
    fn get_file<T>(&self, path: &str, receive: impl AsyncFn(Response) -> Result<T>) -> Result<Option<T>> {
        match &self.endpoint {
            Endpoint::Service(client) => client.get_file(path, receive),
            Endpoint::Plain { url, http_client } => {
                let mut url = url.clone();
                url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path.split('/'));
                match http_client.get(&url, &HeaderMap::new(), receive) {
                    Err(error) if http::get_status(&error) == Some(404) => Ok(None),
                    result => result.map(Some),
                }
            }
        }
    }

    /// Empty if the channel has no file at `path`.
    pub fn read_file(&self, path: &str) -> Result<Bytes> {
        Ok(self.get_file(path, async |response| Ok(response.bytes().await?))?.unwrap_or_default())
    }

    /// Downloads the package at `path`, which the channel lists.
    pub fn fetch_file(&self, path: &str) -> Result<LocalFile> {
        self.download_file(path)?.with_context(|| format!("the channel lists `{path}`, but the file does not exist"))
    }

    /// The sha256 of the package at `path`, or `None` if it is not published.
    pub fn find_sha256(&self, path: &str) -> Result<Option<String>> {
        let (subdir, file_name) = path.split_once('/').with_context(|| format!("`{path}` is not in a subdir"))?;
        let requires_trusted_publishing = self.get_service()?.requires_trusted_publishing()?;
        match self.fetch_sha256(subdir, file_name) {
            // Such a job has no key for reading. The service itself rejects a file name that exists.
            Err(error) if requires_trusted_publishing && is_access_denied(&error) => Ok(None),
            result => result.map_err(|error| self.add_credential_hint(error)),
        }
    }

    /// The packages in `subdir` whose file names start with one of `file_name_prefixes`, removed ones included.
    pub fn list_packages(&self, subdir: Subdir, file_name_prefixes: &[String]) -> Result<Packages> {
        let listing = self.get_listing(subdir.as_str()).map_err(|error| self.add_credential_hint(error))?;
        let mut matching_files = Vec::new();
        for prefix in file_name_prefixes {
            let candidates = listing.range(prefix.clone()..);
            matching_files.extend(candidates.take_while(|(file_name, _)| file_name.starts_with(prefix)));
        }
        let mut indexed = Packages::new();
        if matches!(self.endpoint, Endpoint::Plain { .. }) && !matching_files.is_empty() {
            // A server need not serve diecast's own directory.
            indexed = read_cached_entries(subdir, |path| self.read_file(path).unwrap_or_default().into());
        }
        let packages = parallel::try_map(DOWNLOAD_CONCURRENCY, matching_files, |(file_name, record)| {
            let sha256 = get_listed_sha256(record.as_ref());
            let entry = match indexed.get(file_name) {
                Some(entry) if record.is_none() || sha256 == Some(entry.sha256()) => Some(entry.clone()),
                _ => self.load_entry(&format!("{subdir}/{file_name}"), sha256)?.map(Arc::new),
            };
            Ok(entry.map(|entry| (file_name.clone(), entry)))
        })?;
        Ok(packages.into_iter().flatten().collect())
    }

    /// The listings of those of [`SUBDIRS`] that a server does not deny. S3 answers 403 for a missing file.
    fn list_subdirs(&self) -> Result<Vec<(Subdir, Arc<SubdirListing>)>> {
        let listings = parallel::try_map(DOWNLOAD_CONCURRENCY, SUBDIRS.to_vec(), |subdir| {
            match self.get_listing(subdir.as_str()) {
                Err(error) if subdir != Subdir::NoArch && http::get_status(&error) == Some(403) => Ok(None),
                result => Ok(Some((subdir, result.map_err(|error| self.add_credential_hint(error))?))),
            }
        })?;
        Ok(listings.into_iter().flatten().collect())
    }

    pub fn has_packages(&self) -> Result<bool> {
        Ok(self.list_subdirs()?.iter().any(|(_, listing)| !listing.is_empty()))
    }

    pub fn list_withdrawn_paths(&self) -> Result<BTreeSet<String>> {
        let mut paths = BTreeSet::new();
        for (subdir, listing) in self.list_subdirs()? {
            let removed = listing.iter().filter(|(_, record)| record.is_none());
            paths.extend(removed.map(|(file_name, _)| format!("{subdir}/{file_name}")));
        }
        Ok(paths)
    }

    pub fn list_catalog(&self) -> Result<Vec<CatalogPackage>> {
        let mut catalog = Vec::new();
        for (subdir, listing) in self.list_subdirs()? {
            for (file_name, entry) in self.list_packages(subdir, &[String::new()])? {
                let published_record = listing[&file_name].clone();
                let path = format!("{subdir}/{file_name}");
                catalog.push(CatalogPackage {
                    subdir,
                    path,
                    entry,
                    is_listed: published_record.is_some(),
                    published_record,
                });
            }
        }
        Ok(catalog)
    }

    pub fn upload_package(&self, path: &Path, entry: &Entry) -> Result<()> {
        let upload = Upload::new(self.get_service()?, path, entry)?;
        upload.send().map_err(|error| self.add_credential_hint(error))
    }

    /// `None` if the channel has no file at `path`.
    fn download_file(&self, path: &str) -> Result<Option<LocalFile>> {
        let temp_directory = self.cache.create_temp_directory()?;
        let file_name = Path::new(path).file_name().with_context(|| format!("`{path}` has no file name"))?;
        let local_path = temp_directory.join(file_name);
        tracing::debug!("downloading `{path}` from the publish target");
        if self.get_file(path, async |response| http::save_response(response, &local_path).await)?.is_none() {
            return Ok(None);
        }
        Ok(Some(LocalFile::from_download(local_path, temp_directory)))
    }

    fn get_listing(&self, subdir: &str) -> Result<Arc<SubdirListing>> {
        self.listings.get_or_try_init(subdir.to_owned(), || self.fetch_listing(subdir).map(Arc::new))
    }

    fn fetch_listing(&self, subdir: &str) -> Result<SubdirListing> {
        let path = format!("{subdir}/repodata.json");
        let repodata =
            parse_document(&self.read_file(&path)?).with_context(|| format!("the channel's `{path}` is not valid"))?;
        let listed = list_records(&repodata).map(|(file_name, record)| (file_name, Some(record.clone())));
        let removed = repodata["removed"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|name| Some((name.as_str()?.to_owned(), None)));
        Ok(listed.chain(removed).filter(|(file_name, _)| is_package(file_name) && !file_name.contains('/')).collect())
    }

    /// The index of a service can lag, so a file that it does not list is requested too.
    fn fetch_sha256(&self, subdir: &str, file_name: &str) -> Result<Option<String>> {
        if let Some(sha256) = get_listed_sha256(self.get_listing(subdir)?.get(file_name).and_then(Option::as_ref)) {
            return Ok(Some(sha256.to_owned()));
        }
        let Some(file) = self.download_file(&format!("{subdir}/{file_name}"))? else { return Ok(None) };
        Ok(Some(digest::compute_file_sha256(&file.path)?))
    }

    /// Only the archive has the build record, so each package is downloaded once and its entry is cached. The result is
    /// `None` if the repodata has no `sha256` for the file at `path`, and it does not exist.
    fn load_entry(&self, path: &str, sha256: Option<&str>) -> Result<Option<Entry>> {
        let Some(sha256) = sha256 else {
            return self.download_file(path)?.map(|file| Entry::read_metadata(&file.path)).transpose();
        };
        let key = format!("entry-{}", digest::compute_key(&sha256));
        if let Some(entry) = self.cache.read_json::<Entry>(CacheBucket::Repodata, &key)
            && entry.sha256() == sha256
        {
            return Ok(Some(entry));
        }
        let entry = Entry::read_metadata(&self.fetch_file(path)?.path)?;
        let actual = entry.sha256();
        ensure!(actual == sha256, "checksum mismatch for `{path}`: expected sha256 {sha256}, actual {actual}");
        self.cache.write_json(CacheBucket::Repodata, &key, &entry)?;
        Ok(Some(entry))
    }
}
