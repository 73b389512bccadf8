//! Finds the credentials for a hosted service, and sends requests to it. No error contains a credential.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rattler_networking::oidc_exchange::OidcExchangeOptions;
use rattler_networking::trusted_publishing::{TrustedPublishResult, check_trusted_publishing};
use rattler_networking::{Authentication, AuthenticationStorage};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, LOCATION};
use reqwest::{Method, RequestBuilder, Response};
use url::Url;

use super::service::{Service, ServiceChannel};
use crate::diagnostic::create_hinted_error;
use crate::http::{self, Direction, HttpClient, get_status};
use crate::model::HostEnvironment;
use crate::parallel::OnceMap;

const API_KEY_HEADER: HeaderName = HeaderName::from_static("x-api-key");
/// How many characters of a response body an error contains.
const MAX_DETAIL_LENGTH: usize = 300;

#[derive(Clone)]
pub(super) enum Credential {
    ApiKey(String),
    /// The base64 encoding of a user name and a password.
    Basic(String),
}

impl Credential {
    fn from_password(username: &str, password: &str) -> Self {
        Self::Basic(BASE64_STANDARD.encode(format!("{username}:{password}")))
    }

    fn from_authentication(authentication: Authentication) -> Option<Self> {
        match authentication {
            Authentication::BearerToken(token)
            | Authentication::CondaToken(token)
            | Authentication::OAuth { access_token: token, .. } => Some(Self::ApiKey(token)),
            Authentication::BasicHTTP { username, password } => Some(Self::from_password(&username, &password)),
            _ => None,
        }
    }

    fn as_secret(&self) -> &str {
        let (Self::ApiKey(secret) | Self::Basic(secret)) = self;
        secret
    }

    fn as_api_key(&self) -> Option<&str> {
        match self {
            Self::ApiKey(key) => Some(key),
            Self::Basic(_) => None,
        }
    }

    fn build_headers(&self, service: Service) -> Result<HeaderMap> {
        let (name, value) = match (self, service) {
            (Self::Basic(encoded), _) => (AUTHORIZATION, format!("Basic {encoded}")),
            (Self::ApiKey(key), Service::Anaconda) => (AUTHORIZATION, format!("token {key}")),
            (Self::ApiKey(key), Service::Artifactory | Service::Prefix) => (AUTHORIZATION, format!("Bearer {key}")),
            (Self::ApiKey(key), Service::Cloudsmith | Service::Quetz) => (API_KEY_HEADER, key.clone()),
        };
        Ok(HeaderMap::from_iter([(name, value.parse()?)]))
    }
}

/// Whether `error` is an HTTP 401 or 403 response.
pub fn is_access_denied(error: &anyhow::Error) -> bool {
    matches!(get_status(error), Some(401 | 403))
}

/// The start of the error response `body` with `credential` masked, or `None` if it is empty, HTML or XML.
pub(super) fn extract_error_detail(mut body: String, credential: Option<&Credential>) -> Option<String> {
    if let Some(credential) = credential {
        body = body.replace(credential.as_secret(), "********");
    }
    let body = body.trim();
    // An object store's XML repeats the signed form, and an HTML page has no useful detail.
    if body.is_empty() || body.starts_with('<') {
        return None;
    }
    Some(body.chars().filter(|character| !character.is_control()).take(MAX_DETAIL_LENGTH).collect())
}

pub struct ServiceClient {
    pub channel: ServiceChannel,
    /// The value of the service's environment variable.
    api_key: Option<String>,
    stored_credential: OnceMap<(), Option<Credential>>,
    http_client: Arc<HttpClient>,
}

impl ServiceClient {
    pub fn new(
        channel: ServiceChannel,
        host_environment: &HostEnvironment,
        http_client: Arc<HttpClient>,
    ) -> Result<Self> {
        let variable = channel.service.get_key_variable();
        let api_key = host_environment.get(variable).filter(|key| !key.is_empty()).map(str::to_owned);
        if let Some(api_key) = &api_key {
            ensure!(
                HeaderValue::from_str(api_key).is_ok(),
                "`{variable}` contains a character that is not valid in an HTTP header"
            );
        }
        Ok(Self { channel, api_key, stored_credential: OnceMap::default(), http_client })
    }

    /// Whether an upload depends on a token that prefix issues to a CI job, because there is no other credential.
    pub fn requires_trusted_publishing(&self) -> Result<bool> {
        Ok(self.channel.service == Service::Prefix && self.get_credential()?.is_none())
    }

    /// The headers that authenticate an upload. Fails if there is no credential.
    pub fn build_upload_headers(&self) -> Result<HeaderMap> {
        self.get_upload_credential()?.build_headers(self.channel.service)
    }

    pub fn add_credential_hint(&self, error: anyhow::Error) -> anyhow::Error {
        if !is_access_denied(&error) {
            return error;
        }
        let variable = self.channel.service.get_key_variable();
        create_hinted_error(format!("{error:#}"), format!("set `{variable}` to a key that has access to the channel"))
    }

    /// Sends one request of an upload, with retries. `configure` adds its headers and body, and `receive` reads a
    /// successful response. An error from the API contains the start of the response body.
    pub fn send_request<T>(
        &self,
        method: Method,
        url: &Url,
        configure: impl Fn(RequestBuilder) -> RequestBuilder,
        receive: impl AsyncFn(Response) -> Result<T>,
    ) -> Result<T> {
        let client = self.http_client.get_api_client()?;
        let credential = self.get_credential()?;
        self.http_client.retry(url, Direction::Upload, async || {
            let request = configure(client.request(method.clone(), url.clone()));
            let response = http::watch_response(request.send().await?);
            let Err(mut error) = http::check_status(&response) else { return receive(response).await };
            let body = response.text().await.unwrap_or_default();
            if url.origin() == self.channel.api_url.origin()
                && let Some(detail) = extract_error_detail(body, credential.as_ref())
            {
                error.detail = Some(detail);
            }
            Err(error.into())
        })
    }

    /// Requests the channel's file at `path`, and passes the response to `receive`. `None` if there is no such file.
    pub fn get_file<T>(&self, path: &str, receive: impl AsyncFn(Response) -> Result<T>) -> Result<Option<T>> {
        let result = match self.get_credential()? {
            Some(credential) => self.get_private_file(path, &credential, receive),
            None => self.http_client.get(&self.channel.build_download_url(path, None)?, &HeaderMap::new(), receive),
        };
        match result {
            Err(error) if get_status(&error) == Some(404) => Ok(None),
            result => result.map(Some).with_context(|| format!("cannot read `{path}` from the service")),
        }
    }

    /// Requests the file at `path` with `credential`, which is not forwarded on a redirect to another origin.
    fn get_private_file<T>(
        &self,
        path: &str,
        credential: &Credential,
        receive: impl AsyncFn(Response) -> Result<T>,
    ) -> Result<T> {
        let service = self.channel.service;
        let client = self.http_client.get_api_client()?;
        let mut headers = credential.build_headers(service)?;
        // Cloudsmith's download host expects the key as a password.
        if service == Service::Cloudsmith
            && let Some(api_key) = credential.as_api_key()
        {
            headers.extend(Credential::from_password("token", api_key).build_headers(service)?);
        }
        let url = self.channel.build_download_url(path, credential.as_api_key())?;
        let public_url = self.channel.build_download_url(path, None)?;
        self.http_client.retry(&public_url, Direction::Download, async || {
            let mut response = client.get(url.clone()).headers(headers.clone()).send().await?;
            for _ in 0..http::MAX_REDIRECTS {
                if !response.status().is_redirection() {
                    break;
                }
                let Some(location) = response.headers().get(LOCATION) else { break };
                response = client.get(response.url().join(location.to_str()?)?).send().await?;
            }
            http::check_status(&response)?;
            receive(http::watch_response(response)).await
        })
    }

    /// The key from the service's variable, or else the entry for the API host in rattler's credentials file.
    fn get_credential(&self) -> Result<Option<Credential>> {
        if let Some(api_key) = &self.api_key {
            return Ok(Some(Credential::ApiKey(api_key.clone())));
        }
        self.stored_credential.get_or_try_init((), || self.load_stored_credential())
    }

    fn load_stored_credential(&self) -> Result<Option<Credential>> {
        let api_url = &self.channel.api_url;
        let storage = AuthenticationStorage::from_env_and_defaults()?;
        let (_, authentication) = self
            .http_client
            .retry(api_url, Direction::Download, async || Ok(storage.get_by_url_refreshed(api_url.clone()).await?))?;
        Ok(authentication.and_then(Credential::from_authentication))
    }

    fn get_upload_credential(&self) -> Result<Credential> {
        if self.channel.service == Service::Prefix
            && self.api_key.is_none()
            && let Some(credential) = self.request_trusted_publishing_token()?
        {
            return Ok(credential);
        }
        let hint = format!("set `{}`", self.channel.service.get_key_variable());
        self.get_credential()?.ok_or_else(|| create_hinted_error("there are no credentials for the service", hint))
    }

    /// `None` unless this is a CI job for which trusted publishing is configured.
    fn request_trusted_publishing_token(&self) -> Result<Option<Credential>> {
        let api_url = &self.channel.api_url;
        let client = self.http_client.get_api_client()?.into();
        let options = OidcExchangeOptions::prefix_dev(api_url);
        let exchange_token = async || Ok(check_trusted_publishing(&client, api_url, &options).await);
        match self.http_client.retry(api_url, Direction::Download, exchange_token)? {
            TrustedPublishResult::Configured(token) => Ok(Some(Credential::ApiKey(token.secret().to_owned()))),
            _ => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn error_detail_omits_credentials_and_markup() {
        let credential = Credential::ApiKey("s3cret".to_owned());
        let cases = [
            (" bad key s3cret\n", Some("bad key ********")),
            ("a\x1b[0m", Some("a[0m")),
            ("\n<Error>signed form</Error>", None),
            (" ", None),
        ];
        for (body, expected) in cases {
            assert_eq!(extract_error_detail(body.to_owned(), Some(&credential)).as_deref(), expected, "{body}");
        }
    }
}
