//! Uploads wheels to PyPI, or to any server with its upload API.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use itertools::Itertools;
use regex::regex;
use reqwest::multipart::{Form, Part};
use url::Url;

use super::client::{extract_error_detail, is_access_denied};
use super::item::PublishItem;
use super::wheels::{WheelName, parse_links};
use crate::diagnostic::create_hinted_error;
use crate::http::{self, Direction, HttpClient};
use crate::model::HostEnvironment;
use crate::parallel::OnceMap;
use crate::{fs, source, wheel};

pub const TOKEN_VARIABLE: &str = "PYPI_TOKEN";
/// For a server that takes a user name and a password.
pub const USER_VARIABLE: &str = "PYPI_USERNAME";

pub fn is_pypi_target(target: &str) -> bool {
    target == "pypi" || target.starts_with("pypi+")
}

pub struct PypiTarget {
    upload_url: Url,
    /// Ends with a slash.
    index_url: Url,
    user: String,
    token: Option<String>,
    http_client: Arc<HttpClient>,
    /// By project, the sha256 of each of its files.
    listings: OnceMap<String, Arc<BTreeMap<String, String>>>,
}

/// The URLs of the upload API and of the index. PyPI's own are `upload.HOST/legacy/` and `HOST/simple/`.
fn resolve_urls(target: &str) -> Result<(Url, Url)> {
    let Some(text) = target.strip_prefix("pypi+") else {
        let index_url =
            source::find_default_index_url().context("pip knows the URL of PyPI: install it, or use `pypi+URL`")?;
        let upload_url = format!("https://upload.{}/legacy/", index_url.host_str().unwrap_or_default());
        return Ok((upload_url.parse()?, index_url.join("/simple/")?));
    };
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.password().is_none());
    let mut upload_url =
        url.with_context(|| format!("expected `pypi+https://HOST/PATH`, with the token in `{TOKEN_VARIABLE}`"))?;
    let own_index = upload_url.query_pairs().find(|(name, _)| name == "index").map(|(_, url)| url.into_owned());
    upload_url.set_query(None);
    let base = upload_url.as_str().trim_end_matches('/');
    let index = match (own_index, base.strip_suffix("/legacy")) {
        (Some(index), _) => index,
        (None, Some(root)) => format!("{}/simple", root.replacen("://upload.", "://", 1)),
        (None, None) => format!("{base}/simple"),
    };
    let index_url = upload_url.join(&format!("{}/", index.trim_end_matches('/')))?;
    Ok((upload_url, index_url))
}

/// The fields of the upload form that come from the `METADATA` file `text`.
fn list_metadata_fields(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n");
    let (head, description) = text.split_once("\n\n").unwrap_or((&text, ""));
    let mut fields = Vec::new();
    for captures in regex!(r"(?m)^([\w-]+): ?(.*(?:\n[ \t].*)*)").captures_iter(head) {
        let name = match captures[1].to_lowercase().replace('-', "_") {
            name if name == "classifier" || name == "project_url" => name + "s",
            name => name,
        };
        fields.push((name, captures[2].to_owned()));
    }
    fields.extend((!description.is_empty()).then(|| ("description".to_owned(), description.to_owned())));
    fields
}

impl PypiTarget {
    pub fn open(target: &str, host_environment: &HostEnvironment, http_client: Arc<HttpClient>) -> Result<Self> {
        let (upload_url, index_url) = resolve_urls(target)?;
        let get_variable = |name| host_environment.get(name).filter(|value| !value.is_empty()).map(str::to_owned);
        let user = get_variable(USER_VARIABLE).unwrap_or_else(|| "__token__".to_owned());
        Ok(Self {
            upload_url,
            index_url,
            user,
            token: get_variable(TOKEN_VARIABLE),
            http_client,
            listings: OnceMap::default(),
        })
    }

    fn add_credential_hint(error: anyhow::Error) -> anyhow::Error {
        if !is_access_denied(&error) {
            return error;
        }
        create_hinted_error(format!("{error:#}"), format!("set `{TOKEN_VARIABLE}` to a token for the project"))
    }

    fn list_files(&self, project: &str) -> Result<BTreeMap<String, String>> {
        let url = self.index_url.join(&format!("{project}/"))?;
        // It follows no redirect to another server, as a private index gives for a project that it lacks.
        let client = self.http_client.get_api_client()?;
        let page = self.http_client.retry(&url, Direction::Download, async || {
            let mut request = client.get(url.clone()).header("accept", "text/html");
            if self.token.is_some() && url.origin() == self.upload_url.origin() {
                request = request.basic_auth(&self.user, self.token.as_ref());
            }
            let response = http::watch_response(request.send().await?);
            if response.status() == 404 || response.status().is_redirection() {
                return Ok(String::new());
            }
            http::check_status(&response)?;
            Ok(response.text().await?)
        });
        let page = page
            .with_context(|| format!("cannot read `{}`", http::format_url(&url)))
            .map_err(Self::add_credential_hint)?;
        Ok(parse_links(&page).into_iter().map(|link| (link.file_name, link.sha256)).collect())
    }

    pub fn find_sha256(&self, file_name: &str) -> Result<Option<String>> {
        let project = WheelName::parse(file_name)?.project;
        let files = self.listings.get_or_try_init(project.clone(), || self.list_files(&project).map(Arc::new))?;
        let sha256 = files.get(file_name).cloned();
        ensure!(sha256.as_deref() != Some(""), "the index has `{file_name}`, but lists no sha256 to compare it by");
        Ok(sha256)
    }

    pub fn upload_wheel(&self, item: &PublishItem) -> Result<()> {
        let token = self.token.as_ref().ok_or_else(|| anyhow!("`{TOKEN_VARIABLE}` is not set"))?;
        let mut fields = list_metadata_fields(&String::from_utf8_lossy(&wheel::read_metadata(&item.source)?));
        ensure!(
            ["name", "version"].iter().all(|name| fields.iter().map(|(own, _)| own).contains(&(*name).to_owned())),
            "its metadata has no name or version"
        );
        let python_tag = WheelName::parse(&item.path)?.python_tag;
        let protocol = [
            (":action", "file_upload"),
            ("protocol_version", "1"),
            ("filetype", "bdist_wheel"),
            ("pyversion", &python_tag),
            ("sha256_digest", &item.sha256),
        ];
        fields.extend(protocol.map(|(name, value)| (name.to_owned(), value.to_owned())));
        let bytes = fs::map_file(&item.source)?;
        let client = self.http_client.get_api_client()?;
        let result = self.http_client.retry(&self.upload_url, Direction::Upload, async || {
            let content = Part::stream_with_length(http::create_request_body(bytes.clone()), bytes.len() as u64);
            let form = fields
                .iter()
                .cloned()
                .fold(Form::new().percent_encode_noop(), |form, (name, value)| form.text(name, value));
            let form = form.part("content", content.file_name(item.path.clone()));
            let request = client.post(self.upload_url.clone()).basic_auth(&self.user, Some(token)).multipart(form);
            let response = http::watch_response(request.send().await?);
            let Err(mut error) = http::check_status(&response) else { return Ok(()) };
            // PyPI gives its reason in the title of a page.
            let body = response.text().await.unwrap_or_default().replace(token, "********");
            let title = regex!(r"(?s)<title>(.*?)</title>").captures(&body).map(|captures| captures[1].to_owned());
            error.detail = extract_error_detail(title.unwrap_or(body), None);
            Err(error.into())
        });
        // The next lookup must see whether a failed upload arrived.
        self.listings.remove_matching(|_| true);
        result.map_err(Self::add_credential_hint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_index_follows_from_the_upload_url() {
        for (target, expected) in [
            ("pypi+https://upload.example.org/legacy/", "https://example.org/simple/"),
            ("pypi+https://test.example.org/legacy/", "https://test.example.org/simple/"),
            ("pypi+http://localhost:8080", "http://localhost:8080/simple/"),
            ("pypi+https://example.org/user/dev/?index=%2Bsimple", "https://example.org/user/dev/+simple/"),
        ] {
            assert_eq!(resolve_urls(target).unwrap().1.as_str(), expected);
        }
    }

    #[test]
    fn metadata_becomes_form_fields() {
        let fields = list_metadata_fields("Name: a\r\nClassifier: b\r\nLicense: c\r\n d\r\n\r\nKey: text");
        let expected = [("name", "a"), ("classifiers", "b"), ("license", "c\n d"), ("description", "Key: text")];
        assert_eq!(fields, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
