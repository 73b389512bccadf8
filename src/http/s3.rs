//! Creates S3 clients from the user's `AWS_*` variables or rattler's credentials file, and presigns downloads.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as ConfigKey};
use object_store::client::{
    HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpResponseBody, HttpService,
};
use object_store::path::Path as ObjectPath;
use object_store::signer::Signer;
use object_store::{ClientOptions, RetryConfig};
use rattler_networking::{Authentication, AuthenticationStorage};
use regex::regex;
use reqwest::Method;
use reqwest::header::{CONTENT_LENGTH, HeaderMap};
use url::Url;

use super::status::check_status;
use super::watchdog::{create_request_body, watch_response};
use crate::diagnostic::create_hinted_error;

/// Each attempt is signed anew, so this only has to cover clock skew.
const SIGNATURE_LIFETIME: Duration = Duration::from_mins(15);

/// The non-empty `AWS_*` variables that object_store knows. They contain secrets, so `Debug` omits them.
#[derive(Clone, Default)]
pub struct S3Settings(Vec<(ConfigKey, String)>);

impl std::fmt::Debug for S3Settings {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("S3Settings").finish_non_exhaustive()
    }
}

/// Sends object_store's requests with diecast's client, so that `HttpClient::retry` sees their progress and statuses.
#[derive(Debug, Clone)]
struct Transport(reqwest::Client);

fn convert_error(error: reqwest::Error) -> HttpError {
    HttpError::new(HttpErrorKind::Unknown, error.without_url())
}

impl HttpConnector for Transport {
    fn connect(&self, _options: &ClientOptions) -> object_store::Result<object_store::client::HttpClient> {
        Ok(object_store::client::HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (parts, body) = request.into_parts();
        let bytes = body.collect().await?.to_bytes();
        let mut request = self.0.request(parts.method, parts.uri.to_string()).headers(parts.headers);
        if !bytes.is_empty() {
            let length_header = HeaderMap::from_iter([(CONTENT_LENGTH, bytes.len().into())]);
            request = request.headers(length_header).body(create_request_body(bytes));
        }
        let response = request.send().await.map_err(convert_error)?;
        if let Err(error) = check_status(&response)
            && error.is_transient()
        {
            return Err(HttpError::new(HttpErrorKind::Unknown, error));
        }
        let response = ::http::Response::from(watch_response(response));
        Ok(response.map(|body| HttpResponseBody::new(body.map_err(convert_error))))
    }
}

impl S3Settings {
    pub fn from_variables(variables: &BTreeMap<String, String>) -> Self {
        let set_variables = variables.iter().filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty());
        Self(
            set_variables
                .filter_map(|(name, value)| Some((name.to_lowercase().parse().ok()?, value.clone())))
                .collect(),
        )
    }

    /// These settings without the one that enables the instance metadata service.
    pub(super) fn without_metadata_endpoint(&self) -> Self {
        Self(self.0.iter().filter(|(key, _)| *key != ConfigKey::MetadataEndpoint).cloned().collect())
    }

    fn has_credential_source(&self) -> bool {
        let is_set = |key: &ConfigKey| self.0.iter().any(|(own_key, _)| own_key == key);
        let has_pod_identity =
            is_set(&ConfigKey::ContainerCredentialsFullUri) && is_set(&ConfigKey::ContainerAuthorizationTokenFile);
        let has_web_identity = is_set(&ConfigKey::WebIdentityTokenFile) && is_set(&ConfigKey::RoleArn);
        let other_sources =
            [ConfigKey::AccessKeyId, ConfigKey::ContainerCredentialsRelativeUri, ConfigKey::MetadataEndpoint];
        has_pod_identity || has_web_identity || other_sources.iter().any(is_set)
    }

    /// A client for the bucket of `url`, which is `s3://BUCKET/PATH`. It sends with `client`, and does not retry.
    pub fn create_client(&self, url: &str, client: reqwest::Client) -> Result<AmazonS3> {
        // The message omits `url`, because an invalid URL may contain a key.
        let captures = regex!(r"^s3://([\w.-]+)(/[^@]*)?$")
            .captures(url)
            .context("an S3 URL has the form `s3://BUCKET/PATH`, without credentials")?;
        let mut builder = AmazonS3Builder::new()
            .with_http_connector(Transport(client))
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        for (key, value) in &self.0 {
            builder = builder.with_config(*key, value);
        }
        // Without a configured source of credentials, object_store would query the instance metadata service.
        if !self.has_credential_source() {
            builder = apply_stored_credentials(builder, url)?;
        }
        builder.with_bucket_name(&captures[1]).build().with_context(|| format!("cannot use `{url}`"))
    }
}

/// Applies the credentials that rattler's credentials file has for `url`. Fails if it has none.
fn apply_stored_credentials(mut builder: AmazonS3Builder, url: &str) -> Result<AmazonS3Builder> {
    let (_, stored) = AuthenticationStorage::from_env_and_defaults()?.get_by_url(url)?;
    let Some(Authentication::S3Credentials { access_key_id, secret_access_key, session_token }) = stored else {
        let hint = "set `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`";
        return Err(create_hinted_error(format!("there are no credentials for `{url}`"), hint));
    };
    builder = builder.with_access_key_id(access_key_id).with_secret_access_key(secret_access_key);
    if let Some(session_token) = session_token {
        builder = builder.with_token(session_token);
    }
    Ok(builder)
}

impl S3Settings {
    /// A key that is equal for the URLs that can share a client. Stored credentials can differ between the paths of one
    /// bucket, whereas those of the variables can cost a request for each client.
    pub(super) fn compute_client_key(&self, url: &Url) -> String {
        let end = if self.has_credential_source() { url::Position::BeforePath } else { url::Position::AfterPath };
        url[..end].to_owned()
    }
}

/// The HTTP URL that downloads the object at the `s3:` URL `url` without further credentials.
pub(super) async fn presign_download(client: &AmazonS3, url: &Url) -> Result<Url> {
    ensure!(url.query().is_none(), "an S3 URL cannot have a query");
    let path = ObjectPath::from_url_path(url.path())?;
    Ok(client.signed_url(Method::GET, &path, SIGNATURE_LIFETIME).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_download_needs_a_complete_credential_source() {
        for (names, expected) in [
            ("AWS_REGION", false),
            ("AWS_METADATA_ENDPOINT", false),
            ("AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY", true),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", false),
            ("AWS_WEB_IDENTITY_TOKEN_FILE AWS_ROLE_ARN", true),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI", false),
            ("AWS_CONTAINER_CREDENTIALS_FULL_URI AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", true),
        ] {
            let variables = names.split(' ').map(|name| (name.to_owned(), "value".to_owned())).collect();
            let settings = S3Settings::from_variables(&variables).without_metadata_endpoint();
            assert_eq!(settings.has_credential_source(), expected, "{names}");
        }
    }
}
