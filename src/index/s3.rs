//! A channel in an S3 bucket. Conditional writes replace a lock, so a killed writer blocks no other writer.

use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::AmazonS3;
use object_store::path::Path as ObjectPath;
use object_store::{Attribute, Error, ObjectStore, ObjectStoreExt, PutMode, PutOptions, UpdateVersion};

use super::file_names::is_immutable;
use super::storage::{DirectoryListing, IfExists, LocalFile, Storage};
use crate::cache::Cache;
use crate::fs::map_file;
use crate::http::{Direction, HttpClient, S3Settings};
use crate::model::HostEnvironment;
use crate::redact::redact_source_url;

/// The size limit of a single PUT request. A multipart upload could not be conditional.
const MAX_UPLOAD_BYTES: u64 = 5 << 30;
const CONCURRENCY: usize = 8;

pub struct Bucket {
    client: AmazonS3,
    /// `s3://bucket/prefix`, without a trailing slash.
    url: String,
    prefix: String,
    http_client: Arc<HttpClient>,
    cache: Arc<Cache>,
}

fn ignore_not_found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

/// Always quotes `etag`, because listings and response headers differ in whether they do.
fn to_version_token(etag: Option<String>) -> Result<String> {
    let etag = etag.context("the server's response has no ETag")?;
    Ok(format!("\"{}\"", etag.trim_matches('"')))
}

fn get_file_name(object_path: &ObjectPath) -> String {
    object_path.filename().unwrap_or_default().to_owned()
}

impl Bucket {
    /// `url` is `s3://bucket/prefix`. The `AWS_*` variables of `host_environment` configure the client.
    pub fn open(
        url: &str,
        host_environment: &HostEnvironment,
        http_client: Arc<HttpClient>,
        cache: Arc<Cache>,
    ) -> Result<Self> {
        let public_url = redact_source_url(url);
        ensure!(!http_client.is_offline(), "`{public_url}` cannot be reached with `--offline`");
        let settings = S3Settings::from_variables(host_environment.variables());
        let client = settings.create_client(url, http_client.get_api_client()?)?;
        let path = url.trim_start_matches("s3://").trim_end_matches('/');
        let (_, prefix) = path.split_once('/').unwrap_or((path, ""));
        Ok(Self { client, url: format!("s3://{path}"), prefix: prefix.to_owned(), http_client, cache })
    }

    /// Runs `operation` on the object at `path`, with retries.
    fn run_operation<T>(
        &self,
        path: &str,
        direction: Direction,
        operation: impl AsyncFn(&ObjectPath) -> Result<T>,
    ) -> Result<T> {
        let object_path = ObjectPath::parse(format!("{}/{path}", self.prefix).trim_matches('/'))?;
        let url = format!("{}/{path}", self.url);
        let result = self.http_client.retry(&url.parse()?, direction, async || operation(&object_path).await);
        result.with_context(|| format!("cannot use `{url}`"))
    }

    /// Returns the new version token, or `None` if the precondition of `mode` failed.
    fn put_object(&self, path: &str, bytes: Bytes, mode: PutMode) -> Result<Option<String>> {
        let content_type = match path.rsplit('.').next() {
            Some("html") => "text/html; charset=utf-8",
            Some("json" | "sigs") => "application/json",
            Some("jsonl") => "text/plain; charset=utf-8",
            _ if path.contains(".sigs.") => "application/json",
            _ => "application/octet-stream",
        };
        let cache_control = if is_immutable(path) { "max-age=31536000" } else { "no-cache" };
        let attributes = [(Attribute::ContentType, content_type), (Attribute::CacheControl, cache_control)];
        let options = PutOptions { mode, attributes: attributes.into_iter().collect(), ..PutOptions::default() };
        self.run_operation(path, Direction::Upload, async |object_path| {
            match self.client.put_opts(object_path, bytes.clone().into(), options.clone()).await {
                Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
                result => Ok(Some(to_version_token(result?.e_tag)?)),
            }
        })
    }
}

impl Storage for Bucket {
    fn get_name(&self) -> String {
        self.url.rsplit('/').next().unwrap_or_default().to_owned()
    }

    fn get_concurrency(&self) -> usize {
        CONCURRENCY
    }

    fn list(&self, directory: &str) -> Result<DirectoryListing> {
        self.run_operation(directory, Direction::Download, async |object_path| {
            let response = self.client.list_with_delimiter(Some(object_path)).await?;
            let mut listing = DirectoryListing::default();
            for object in response.objects {
                let file_name = get_file_name(&object.location);
                listing.mtimes.insert(file_name.clone(), object.last_modified.timestamp_millis());
                listing.version_tokens.insert(file_name, to_version_token(object.e_tag)?);
            }
            listing.directories = response.common_prefixes.iter().map(get_file_name).collect();
            Ok(listing)
        })
    }

    fn get_version_token(&self, path: &str) -> Result<Option<String>> {
        self.run_operation(path, Direction::Download, async |object_path| {
            let Some(metadata) = ignore_not_found(self.client.head(object_path).await)? else { return Ok(None) };
            Ok(Some(to_version_token(metadata.e_tag)?))
        })
    }

    fn read(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.run_operation(path, Direction::Download, async |object_path| {
            let Some(object) = ignore_not_found(self.client.get(object_path).await)? else { return Ok(None) };
            Ok(Some(object.bytes().await?.into()))
        })
    }

    fn fetch_file(&self, path: &str) -> Result<LocalFile> {
        let temp_directory = self.cache.create_temp_directory()?;
        let local_path = temp_directory.join(path.rsplit('/').next().unwrap_or(path));
        tracing::debug!("downloading `{}/{path}`", self.url);
        self.run_operation(path, Direction::Download, async |object_path| {
            let mut chunks = self.client.get(object_path).await?.into_stream();
            let mut file = fs_err::File::create(&local_path)?;
            while let Some(chunk) = chunks.try_next().await? {
                file.write_all(&chunk)?;
            }
            Ok(())
        })?;
        Ok(LocalFile::from_download(local_path, temp_directory))
    }

    fn write(&self, path: &str, bytes: Vec<u8>, version_token: Option<&str>) -> Result<bool> {
        let mode = match version_token {
            Some(token) => PutMode::Update(UpdateVersion { e_tag: Some(token.to_owned()), version: None }),
            None => PutMode::Create,
        };
        Ok(self.put_object(path, bytes.into(), mode)?.is_some())
    }

    fn upload(&self, path: &str, source: &Path, if_exists: IfExists) -> Result<Option<String>> {
        let bytes = map_file(source)?;
        ensure!(bytes.len() as u64 <= MAX_UPLOAD_BYTES, "`{}` is over the limit of 5 GiB for S3", source.display());
        let mode = match if_exists {
            IfExists::Replace => PutMode::Overwrite,
            IfExists::Skip => PutMode::Create,
        };
        self.put_object(path, bytes, mode)
    }

    fn remove(&self, path: &str) -> Result<()> {
        self.run_operation(path, Direction::Download, async |object_path| {
            ignore_not_found(self.client.delete(object_path).await)?;
            Ok(())
        })
    }
}
