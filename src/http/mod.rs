//! An HTTP client with the user's credentials, mirrors and certificates. It is initialized by the first request.
//!
//! Every transfer runs under [`HttpClient::retry`], so it has a timeout, and no error contains a URL's credentials.

mod retry;
mod s3;
mod status;
mod watchdog;

use std::collections::{BTreeMap, HashMap};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use object_store::aws::AmazonS3;
use rattler_networking::mirror_middleware::Mirror;
use rattler_networking::{AuthenticationMiddleware, MirrorMiddleware};
use reqwest::header::{CONTENT_LENGTH, HeaderMap};
use reqwest::{Certificate, Identity, NoProxy, Proxy, Response, redirect};
use reqwest_middleware::ClientWithMiddleware;
use tokio::runtime::Runtime;
use tracing::debug;
use url::Url;

use retry::Retrier;
pub use retry::{Direction, is_timeout};
pub use s3::S3Settings;
use status::check_authorized_status;
pub use status::{check_status, get_status, is_missing};
pub use watchdog::{create_request_body, watch_response};

use crate::diagnostic::create_hinted_error;
use crate::fs;
use crate::parallel::OnceMap;
use crate::redact::redact_channel_url;

pub const MAX_REDIRECTS: usize = 10;
const WRITE_BUFFER_SIZE: usize = 256 << 10;

/// The PEM files with which the client authenticates in TLS.
#[derive(Debug, Clone)]
pub struct ClientCertificate {
    pub path: PathBuf,
    /// `None` if the file at `path` also contains the private key.
    pub key_path: Option<PathBuf>,
}

#[derive(Debug, Clone)]
pub struct HttpSettings {
    pub offline: bool,
    /// For a URL prefix, the URLs to request instead, in order.
    pub mirrors: BTreeMap<Url, Vec<Url>>,
    /// A PEM file, or a directory of them, with certificates to trust besides the system's.
    pub certificates: Option<PathBuf>,
    /// Whether invalid certificates are accepted.
    pub insecure: bool,
    pub client_certificate: Option<ClientCertificate>,
    /// The proxy URL for each pattern: `SCHEME` or `SCHEME://HOST`, where the scheme `all` matches both.
    pub proxies: BTreeMap<String, String>,
    pub connect_timeout: Duration,
    /// How long a download may receive no data.
    pub read_timeout: Duration,
    pub max_retries: u32,
    /// Each further retry doubles the delay.
    pub first_retry_delay: Duration,
    /// For `s3:` URLs.
    pub s3: S3Settings,
}

impl Default for HttpSettings {
    fn default() -> Self {
        Self {
            offline: false,
            mirrors: BTreeMap::new(),
            certificates: None,
            insecure: false,
            client_certificate: None,
            proxies: BTreeMap::new(),
            connect_timeout: Duration::from_secs(30),
            read_timeout: Duration::from_secs(60),
            max_retries: 4,
            first_retry_delay: Duration::from_millis(500),
            s3: S3Settings::default(),
        }
    }
}

/// Receives a progress message for the user.
pub type Notify = dyn Fn(&str) + Send + Sync;

pub struct HttpClient {
    settings: HttpSettings,
    runtime: OnceLock<Runtime>,
    download_client: OnceMap<(), ClientWithMiddleware>,
    api_client: OnceMap<(), reqwest::Client>,
    s3_clients: OnceMap<String, AmazonS3>,
    retrier: Retrier,
}

/// Formats `url` for a message, without credentials. The query is omitted, because any parameter can be a signature.
pub fn format_url(url: &Url) -> String {
    let mut url = url.clone();
    url.set_query(None);
    // These fail only for a URL that cannot have userinfo.
    let _ = url.set_password(None);
    let _ = url.set_username("");
    redact_channel_url(url.as_str())
}

/// Formats `url` for a trace. Its path can contain a secret that is not known to be one yet.
pub fn format_origin(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn read_certificates(path: &Path) -> Result<Vec<Certificate>> {
    let mut certificates = Vec::new();
    if path.is_dir() {
        for entry in fs_err::read_dir(path)? {
            // As in OpenSSL's `capath`, entries that are not certificates are ignored.
            let bytes = std::fs::read(entry?.path()).unwrap_or_default();
            certificates.extend(Certificate::from_pem_bundle(&bytes).unwrap_or_default());
        }
    } else {
        certificates = Certificate::from_pem_bundle(&fs_err::read(path)?)?;
    }
    ensure!(!certificates.is_empty(), "`ssl_verify` names `{}`, which contains no PEM certificate", path.display());
    Ok(certificates)
}

fn read_identity(certificate: &ClientCertificate) -> Result<Identity> {
    let mut pem = fs_err::read(&certificate.path)?;
    if let Some(key_path) = &certificate.key_path {
        pem.push(b'\n');
        pem.extend(fs_err::read(key_path)?);
    }
    Identity::from_pem(&pem).with_context(|| {
        let path = certificate.path.display();
        format!("`client_ssl_cert` names `{path}`: expected a PEM certificate and an unencrypted private key")
    })
}

/// The proxies of `patterns`, the most specific first, in the order in which conda selects one.
fn create_proxies(patterns: &BTreeMap<String, String>) -> Result<Vec<Proxy>> {
    let mut proxies = Vec::new();
    for (pattern, proxy_url) in
        patterns.iter().sorted_by_key(|(pattern, _)| (pattern.starts_with("all"), !pattern.contains("://")))
    {
        let describe_error = || format!("`proxy_servers` has an invalid URL for `{pattern}`");
        let proxy_url = if proxy_url.contains("://") { proxy_url.clone() } else { format!("http://{proxy_url}") };
        let proxy_url = Url::parse(&proxy_url).ok().with_context(describe_error)?;
        let pattern = pattern.clone();
        let proxy = Proxy::custom(move |url| matches_proxy_pattern(&pattern, url).then(|| proxy_url.clone()));
        proxies.push(proxy.no_proxy(NoProxy::from_env()));
    }
    Ok(proxies)
}

fn matches_proxy_pattern(pattern: &str, url: &Url) -> bool {
    let matches_scheme = |scheme: &str| scheme == "all" || scheme == url.scheme();
    match pattern.split_once("://") {
        Some((scheme, host)) => matches_scheme(scheme) && url.host_str() == Some(host),
        None => matches_scheme(pattern),
    }
}

fn start_runtime() -> Runtime {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().expect("cannot start the threads of the async runtime")
}

fn follow_same_origin_redirect(attempt: redirect::Attempt) -> redirect::Action {
    let is_same_origin = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if is_same_origin && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}

impl HttpClient {
    pub fn new(settings: HttpSettings, notify: Box<Notify>) -> Self {
        let retrier = Retrier::new(settings.read_timeout, settings.max_retries, settings.first_retry_delay, notify);
        Self {
            settings,
            runtime: OnceLock::new(),
            download_client: OnceMap::default(),
            api_client: OnceMap::default(),
            s3_clients: OnceMap::default(),
            retrier,
        }
    }

    /// A client for a service that is optional, so that one that is unreachable costs seconds.
    pub fn with_short_timeouts(&self, notify: Box<Notify>) -> Self {
        let connect_timeout = self.settings.connect_timeout.min(Duration::from_secs(5));
        let max_retries = self.settings.max_retries.min(1);
        Self::new(HttpSettings { connect_timeout, max_retries, ..self.settings.clone() }, notify)
    }

    /// Reports a slow or retried transfer to the user.
    pub fn notify(&self, message: &str) {
        self.retrier.notify(message);
    }

    pub fn get_read_timeout(&self) -> Duration {
        self.settings.read_timeout
    }

    pub fn is_offline(&self) -> bool {
        self.settings.offline
    }

    /// Runs `attempt` with an idle timeout, and again after a transient failure. A body counts as progress only if it
    /// comes from `create_request_body` or `watch_response`. `url` identifies the transfer in messages.
    pub fn retry<T>(&self, url: &Url, direction: Direction, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
        let runtime = self.runtime.get_or_init(start_runtime);
        self.retrier.run_transfer(runtime, url, direction, attempt)
    }

    fn configure_client(&self) -> Result<reqwest::ClientBuilder> {
        let settings = &self.settings;
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("diecast/", env!("CARGO_PKG_VERSION")))
            .no_gzip()
            // The `Referer` of a redirect would contain the token and the query of the original URL.
            .referer(false)
            .connect_timeout(settings.connect_timeout)
            .tls_danger_accept_invalid_certs(settings.insecure);
        if let Some(path) = &settings.certificates {
            builder = builder.tls_certs_merge(read_certificates(path)?);
        }
        if let Some(certificate) = &settings.client_certificate {
            builder = builder.identity(read_identity(certificate)?);
        }
        for proxy in create_proxies(&settings.proxies)? {
            builder = builder.proxy(proxy);
        }
        Ok(builder)
    }

    fn get_download_client(&self) -> Result<ClientWithMiddleware> {
        self.download_client.get_or_try_init((), || {
            let create_mirror =
                |url: &Url| Mirror { url: url.clone(), no_zstd: false, no_bz2: false, max_failures: None };
            let mut mirrors = HashMap::new();
            for (prefix, urls) in &self.settings.mirrors {
                mirrors.insert(prefix.clone(), urls.iter().map(create_mirror).collect());
            }
            // The client's own timeout passes through the mirror middleware, which then selects another mirror.
            let client = self.configure_client()?.read_timeout(self.settings.read_timeout).build()?;
            Ok(reqwest_middleware::ClientBuilder::new(client)
                .with(MirrorMiddleware::from_map(mirrors))
                .with(AuthenticationMiddleware::from_env_and_defaults()?)
                .build())
        })
    }

    /// A client for requests that carry their own credentials, to be used inside [`HttpClient::retry`]. It applies no
    /// mirrors and no stored credentials, and follows no redirect to another origin, which would receive API keys.
    pub fn get_api_client(&self) -> Result<reqwest::Client> {
        ensure!(!self.is_offline(), "the network is disabled by `--offline` or by conda's `offline` setting");
        self.api_client.get_or_try_init((), || {
            let policy = redirect::Policy::custom(follow_same_origin_redirect);
            Ok(self.configure_client()?.redirect(policy).build()?)
        })
    }

    /// The client that signs a download of the `s3:` URL `url`.
    fn get_s3_client(&self, url: &Url) -> Result<AmazonS3> {
        let settings = self.settings.s3.without_metadata_endpoint();
        let create_client = || settings.create_client(url.as_str(), self.get_api_client()?);
        self.s3_clients.get_or_try_init(settings.compute_client_key(url), create_client)
    }

    /// Sends a request and passes the response to `receive`. Both are repeated after a transient failure.
    pub fn get<T>(&self, url: &Url, headers: &HeaderMap, receive: impl AsyncFn(Response) -> Result<T>) -> Result<T> {
        let public_url = format_url(url);
        if self.is_offline() {
            return Err(create_hinted_error(
                format!("`{public_url}` is not in the cache"),
                "run once without `--offline`",
            ));
        }
        if !["http", "https", "s3"].contains(&url.scheme()) {
            bail!("cannot download `{public_url}`: only http, https, s3 and file URLs are supported");
        }
        // Mirrors and stored credentials must not change a signed request.
        let (client, s3_client) = match url.scheme() {
            "s3" => (self.get_api_client()?.into(), Some(self.get_s3_client(url)?)),
            _ => (self.get_download_client()?, None),
        };
        let attempt = async || {
            let request_url = match &s3_client {
                Some(s3_client) => s3::presign_download(s3_client, url).await?,
                None => url.clone(),
            };
            let response = client.get(request_url).headers(headers.clone()).send().await?;
            debug!("GET from `{}`: {}", format_origin(url), response.status());
            check_authorized_status(&response, url)?;
            receive(watch_response(response)).await
        };
        self.retry(url, Direction::Download, attempt).with_context(|| format!("cannot download `{public_url}`"))
    }

    /// Sends the file at `path` to `url` with a PUT request, and the stored credentials for `url`.
    pub fn upload(&self, url: &Url, path: &Path) -> Result<()> {
        let builder = reqwest_middleware::ClientBuilder::new(self.get_api_client()?);
        let client = builder.with(AuthenticationMiddleware::from_env_and_defaults()?).build();
        let bytes = fs::map_file(path)?;
        let attempt = async || {
            let request = client.put(url.clone()).header(CONTENT_LENGTH, bytes.len());
            Ok(check_authorized_status(&request.body(create_request_body(bytes.clone())).send().await?, url)?)
        };
        self.retry(url, Direction::Upload, attempt).with_context(|| format!("cannot upload `{}`", format_url(url)))
    }

    /// Writes the resource at `url`, which may be a `file:` URL, to `path`.
    pub fn download(&self, url: &Url, path: &Path) -> Result<()> {
        if url.scheme() == "file" {
            let source_path = url.to_file_path().map_err(|()| anyhow!("`{url}` is not a path"))?;
            fs_err::copy(source_path, path)?;
            fs::set_mode(path, 0o644)?;
            return Ok(());
        }
        self.get(url, &HeaderMap::new(), async |response| save_response(response, path).await)
    }
}

/// Writes the body of `response` to `path`.
pub async fn save_response(mut response: Response, path: &Path) -> Result<()> {
    let mut file = BufWriter::with_capacity(WRITE_BUFFER_SIZE, fs_err::File::create(path)?);
    while let Some(chunk) = response.chunk().await? {
        file.write_all(&chunk)?;
    }
    file.flush()?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatted_urls_have_no_credentials() {
        for (url, expected) in [
            ("https://user:secret@example.org/a.conda", "https://example.org/a.conda"),
            ("https://example.org/a.conda?anything=secret", "https://example.org/a.conda"),
            ("https://example.org/t/secret/channel/a.conda", "https://example.org/channel/a.conda"),
        ] {
            assert_eq!(format_url(&url.parse().unwrap()), expected);
        }
    }
}
