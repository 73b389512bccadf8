//! The upload protocols of the hosted services. None replaces a file, except Artifactory's, and none changes the
//! visibility of an existing package.

use std::path::Path;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap};
use reqwest::multipart::{Form, Part};
use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::client::ServiceClient;
use super::service::{Service, ServiceChannel};
use crate::archive;
use crate::fs::map_file;
use crate::http::{create_request_body, get_status};
use crate::index::Entry;

const ANACONDA_API_VERSION: &str = "1.12.2";
/// A file of at least this size is uploaded to Cloudsmith in parts of this size.
const CLOUDSMITH_PART_SIZE: usize = 100 << 20;

/// The upload of one package.
pub struct Upload<'a> {
    client: &'a ServiceClient,
    channel: &'a ServiceChannel,
    /// The headers that authenticate an API request.
    auth_headers: HeaderMap,
    path: &'a Path,
    file_name: &'a str,
    entry: &'a Entry,
    bytes: Bytes,
}

#[derive(Deserialize)]
struct AnacondaStage {
    post_url: Url,
    form_data: Map<String, Value>,
    dist_id: Value,
}

#[derive(Deserialize)]
struct CloudsmithStage {
    identifier: String,
    upload_url: Url,
    #[serde(default)]
    upload_fields: Option<Map<String, Value>>,
}

fn attach_body(request: RequestBuilder, bytes: Bytes) -> RequestBuilder {
    request.header(CONTENT_LENGTH, bytes.len()).body(create_request_body(bytes))
}

impl<'a> Upload<'a> {
    /// Prepares the upload of the package at `path`, whose metadata is `entry`.
    pub fn new(client: &'a ServiceClient, path: &'a Path, entry: &'a Entry) -> Result<Self> {
        let file_name = path.file_name().and_then(|name| name.to_str()).context("the file name is not UTF-8")?;
        let auth_headers = client.build_upload_headers()?;
        let bytes = map_file(path)?;
        Ok(Self { client, channel: &client.channel, auth_headers, path, file_name, entry, bytes })
    }

    pub fn send(&self) -> Result<()> {
        match self.channel.service {
            Service::Anaconda => self.send_to_anaconda(),
            Service::Artifactory => self.send_to_artifactory(),
            Service::Cloudsmith => self.send_to_cloudsmith(),
            Service::Prefix => self.send_to_prefix(),
            Service::Quetz => self.send_to_quetz(),
        }
    }

    fn send_to_artifactory(&self) -> Result<()> {
        let url = self.build_api_url(&[&self.channel.segments[0], self.entry.get_string("subdir"), self.file_name]);
        self.call_api(Method::PUT, &url, |request| attach_body(request, self.bytes.clone()))?;
        Ok(())
    }

    fn send_to_quetz(&self) -> Result<()> {
        let url = self.build_api_url(&["api", "channels", &self.channel.segments[0], "upload", self.file_name]);
        let query = [("force", "false"), ("sha256", self.entry.sha256())];
        self.call_api(Method::POST, &url, |request| attach_body(request.query(&query), self.bytes.clone()))?;
        Ok(())
    }

    fn send_to_prefix(&self) -> Result<()> {
        let mut part_headers = HeaderMap::new();
        part_headers.insert(CONTENT_TYPE, "application/octet-stream".parse()?);
        part_headers.insert(CONTENT_LENGTH, self.bytes.len().into());
        part_headers.insert("x-file-name", self.file_name.parse()?);
        part_headers.insert("x-file-sha256", self.entry.sha256().parse()?);
        let url = self.build_api_url(&["api", "v1", "upload", &self.channel.segments[0]]);
        self.call_api(Method::POST, &url, |request| {
            let part = self.create_file_part().headers(part_headers.clone());
            request.multipart(Form::new().part("file", part))
        })?;
        Ok(())
    }

    fn send_to_anaconda(&self) -> Result<()> {
        let owner = self.channel.segments[0].as_str();
        let info_files = archive::read_info_files(self.path, &["info/about.json", "info/index.json"])?;
        let parse_info_file = |path: &str| -> Map<String, Value> {
            info_files.get(path).and_then(|bytes| serde_json::from_slice(bytes).ok()).unwrap_or_default()
        };
        let about = parse_info_file("info/about.json");
        self.upsert_anaconda_package(owner, &about)?;
        self.upsert_anaconda_release(owner, &about)?;
        self.upload_anaconda_file(owner, &parse_info_file("info/index.json"))
    }

    fn upsert_anaconda_package(&self, owner: &str, about: &Map<String, Value>) -> Result<()> {
        let name = self.entry.get_string("name");
        let mut attributes = about.clone();
        attributes.insert("name".to_owned(), name.into());
        attributes.insert("package_types".to_owned(), json!(["conda"]));
        let is_public = self.channel.creates_public_packages;
        let package = json!({ "public": is_public, "publish": false, "public_attrs": attributes });
        let url = self.build_api_url(&["package", owner, name]);
        self.upsert_anaconda_resource(&url, &package, &attributes).with_context(|| {
            let note = if is_public { "" } else { " (new packages are private without `?visibility=public`)" };
            format!("cannot create or update the package `{owner}/{name}`{note}")
        })
    }

    fn upsert_anaconda_release(&self, owner: &str, about: &Map<String, Value>) -> Result<()> {
        let mut release = about.clone();
        release.insert("requirements".to_owned(), json!([]));
        release.insert("announce".to_owned(), false.into());
        release.entry("description").or_insert(Value::Null);
        let url =
            self.build_api_url(&["release", owner, self.entry.get_string("name"), self.entry.get_string("version")]);
        self.upsert_anaconda_resource(&url, &release.into(), about)
    }

    /// Creates the package or release at `url` from `resource`. If it exists, updates only its `attributes`.
    fn upsert_anaconda_resource(&self, url: &Url, resource: &Value, attributes: &Map<String, Value>) -> Result<()> {
        let result = match self.call_api(Method::GET, url, |request| request) {
            Ok(_) => self.call_api(Method::PATCH, url, |request| request.json(&json!({ "public_attrs": attributes }))),
            Err(error) if get_status(&error) == Some(404) => self.post_json(url, resource),
            Err(error) => Err(error),
        };
        match result {
            Ok(_) => Ok(()),
            // Another publisher, or an attempt whose response was lost, has created the resource.
            Err(error) if get_status(&error) == Some(409) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Stages the file, uploads it to the object store, and commits it.
    fn upload_anaconda_file(&self, owner: &str, index_json: &Map<String, Value>) -> Result<()> {
        let label = self.channel.segments.get(1).map_or("main", String::as_str);
        let name = self.entry.get_string("name");
        let version = self.entry.get_string("version");
        let subdir = self.entry.get_string("subdir");
        let build_action_url = |action| self.build_api_url(&[action, owner, name, version, subdir, self.file_name]);
        let distribution = json!({
            "distribution_type": "conda",
            "description": null,
            "attrs": index_json,
            "channels": [label],
            "sha256": self.entry.sha256(),
        });
        let response = self.post_json(&build_action_url("stage"), &distribution)?;
        let mut stage: AnacondaStage = serde_json::from_slice(&response)?;
        let md5 = BASE64_STANDARD.encode(hex::decode(self.entry.get_string("md5"))?);
        stage.form_data.insert("Content-Length".to_owned(), self.bytes.len().into());
        stage.form_data.insert("Content-MD5".to_owned(), md5.into());
        self.post_to_object_store(&stage.post_url, &stage.form_data)?;
        self.post_json(&build_action_url("commit"), &json!({ "dist_id": stage.dist_id }))?;
        Ok(())
    }

    fn send_to_cloudsmith(&self) -> Result<()> {
        let owner = self.channel.segments[0].as_str();
        let repository = self.channel.segments[1].as_str();
        let is_multipart = self.bytes.len() >= CLOUDSMITH_PART_SIZE;
        let file = json!({
            "filename": self.file_name,
            "md5_checksum": self.entry.get_string("md5"),
            "method": if is_multipart { "put_parts" } else { "post" },
        });
        let response = self.post_json(&self.build_api_url(&["files", owner, repository, ""]), &file)?;
        let stage: CloudsmithStage = serde_json::from_slice(&response)?;
        if is_multipart {
            for (index, part) in self.bytes.chunks(CLOUDSMITH_PART_SIZE).enumerate() {
                let query = [("upload_id", stage.identifier.clone()), ("part_number", index.to_string())];
                self.call_api(Method::PUT, &stage.upload_url, |request| {
                    attach_body(request.query(&query), self.bytes.slice_ref(part))
                })?;
            }
            let completion = json!({ "upload_id": stage.identifier, "complete": true });
            self.post_json(&self.build_api_url(&["files", owner, repository, "complete", ""]), &completion)?;
        } else {
            self.post_to_object_store(&stage.upload_url, &stage.upload_fields.unwrap_or_default())?;
        }
        let package = json!({ "package_file": stage.identifier, "republish": false });
        self.post_json(&self.build_api_url(&["packages", owner, repository, "upload", "conda", ""]), &package)?;
        Ok(())
    }

    fn build_api_url(&self, segments: &[&str]) -> Url {
        let mut url = self.channel.api_url.clone();
        url.path_segments_mut().expect("the API URL has a host").pop_if_empty().extend(segments);
        url
    }

    fn create_file_part(&self) -> Part {
        let body = create_request_body(self.bytes.clone());
        Part::stream_with_length(body, self.bytes.len() as u64).file_name(self.file_name.to_owned())
    }

    /// Sends an authenticated request that `configure` completes, and returns the response body.
    fn call_api(
        &self,
        method: Method,
        url: &Url,
        configure: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Bytes> {
        let authenticate_and_configure = |request: RequestBuilder| {
            let mut request = request.headers(self.auth_headers.clone()).header("accept", "application/json");
            if self.channel.service == Service::Anaconda {
                request = request.header("x-binstar-api-version", ANACONDA_API_VERSION);
            }
            configure(request)
        };
        self.client.send_request(method, url, authenticate_and_configure, async |response| Ok(response.bytes().await?))
    }

    fn post_json(&self, url: &Url, body: &Value) -> Result<Bytes> {
        self.call_api(Method::POST, url, |request| request.json(body))
    }

    /// Sends the file to the service's object store. The form `fields` authorize it, so the API key is not sent.
    fn post_to_object_store(&self, url: &Url, fields: &Map<String, Value>) -> Result<()> {
        let attach_form = |request: RequestBuilder| {
            let mut form = Form::new();
            for (name, value) in fields {
                form = form.text(name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
            }
            request.multipart(form.part("file", self.create_file_part()))
        };
        self.client.send_request(Method::POST, url, attach_form, async |_| Ok(()))
    }
}
