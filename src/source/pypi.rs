//! Finds the files of a Python package with the simple repository API (PEP 503) of pip's package index.

mod provenance;
mod releases;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use pep508_rs::PackageName;
use pep508_rs::pep440_rs::Version;
use regex::{Regex, regex};
use reqwest::header::{ACCEPT, HeaderMap, HeaderValue};
use tracing::debug;
use url::Url;

pub use self::provenance::IndexFile;
use super::urls::extract_file_name;
use crate::diagnostic::create_hinted_error;
use crate::digest;
use crate::http::{HttpClient, format_origin, get_status};
use crate::model::HostEnvironment;

/// A downloaded file of a release.
pub struct ReleaseFile {
    file_name: String,
    pub version: String,
    pub sha256: String,
}

impl ReleaseFile {
    pub fn is_wheel(&self) -> bool {
        is_wheel_name(&self.file_name)
    }
}

/// A link to a file on the page of a package.
struct FileLink {
    url: Url,
    file_name: String,
    version: String,
    /// The API makes the hash optional, and allows other algorithms.
    sha256: Option<String>,
    is_yanked: bool,
    /// PEP 740.
    provenance_url: Option<Url>,
}

impl FileLink {
    /// Parses the attributes of an `<a>` element. `None` unless it links to an sdist or a wheel.
    fn parse(anchor: &str, base_url: &Url) -> Option<Self> {
        let link = regex!(r#"(?i)href=["']([^"'#]+)(?:#sha256=([0-9a-f]{64}))?"#).captures(anchor)?;
        let href = &link[1];
        let file_name = extract_file_name(href);
        Some(Self {
            url: base_url.join(&href.replace("&amp;", "&")).ok()?,
            version: extract_version(&file_name)?.to_owned(),
            sha256: link.get(2).map(|sha256| sha256.as_str().to_ascii_lowercase()),
            is_yanked: anchor.contains("data-yanked"),
            provenance_url: regex!(r#"(?i)data-provenance=["']([^"']+)"#)
                .captures(anchor)
                .and_then(|attribute| base_url.join(&attribute[1].replace("&amp;", "&")).ok()),
            file_name,
        })
    }

    fn is_wheel(&self) -> bool {
        is_wheel_name(&self.file_name)
    }

    /// `None` for a legacy version, which PEP 440 does not allow.
    fn parse_version(&self) -> Option<Version> {
        self.version.parse().ok()
    }

    /// Compares as PEP 440 does, so `1.0` equals `1.0.0`.
    fn has_version(&self, version: &str) -> bool {
        self.version == version
            || self.parse_version().is_some_and(|own| version.parse().is_ok_and(|other: Version| own == other))
    }

    /// Whether the file is an sdist or a pure Python 3 wheel.
    fn is_platform_independent(&self) -> bool {
        !self.is_wheel() || regex!(r"py3[\w.]*-none-any\.whl$").is_match(&self.file_name)
    }

    fn is_prerelease(&self) -> bool {
        self.parse_version().is_some_and(|version| version.any_prerelease())
    }
}

pub struct PypiClient<'a> {
    pub http_client: &'a HttpClient,
    pub host_environment: &'a HostEnvironment,
}

impl PypiClient<'_> {
    /// The URL of the file of `name` `version` that has `sha256`. If no link has that hash, the URLs of the files that
    /// have no SHA-256 in the index, with the sdist and pure wheels first.
    pub fn list_candidate_urls(&self, name: &str, version: &str, sha256: &str) -> Result<Vec<String>> {
        let mut files = self.list_files(name)?;
        files.retain(|file| file.has_version(version));
        if files.is_empty() {
            bail!("the index has no files of `{name}` {version}");
        }
        files.sort_by_key(|file| !file.is_platform_independent());
        let mut candidate_urls = Vec::new();
        let mut file_list = String::new();
        for file in files {
            match &file.sha256 {
                Some(listed_sha256) if listed_sha256 == sha256 => return Ok(vec![file.url.into()]),
                Some(listed_sha256) => file_list.push_str(&format!("\n  {listed_sha256}  {}", file.file_name)),
                None => candidate_urls.push(file.url.into()),
            }
        }
        if candidate_urls.is_empty() {
            let message = format!("no file of `{name}` {version} has the sha256 {sha256}");
            return Err(create_hinted_error(message, format!("the index has:{file_list}")));
        }
        Ok(candidate_urls)
    }

    /// Downloads the file that [`select_release_file`] selects into `directory`, and returns it with its path.
    pub fn download_release(
        &self,
        name: &str,
        version: Option<&str>,
        directory: &Path,
    ) -> Result<(ReleaseFile, PathBuf)> {
        let files = match self.list_files(name) {
            Err(error) if get_status(&error) == Some(404) => {
                let message = format!("the package index has no `{name}`");
                return Err(create_hinted_error(message, "check its spelling, and pip's `index-url`"));
            }
            result => result?,
        };
        let file = select_release_file(files, name, version)?;
        let path = directory.join(&file.file_name);
        debug!("downloading a source from `{}`", format_origin(&file.url));
        self.http_client.download(&file.url, &path)?;
        let sha256 = digest::compute_file_sha256(&path)?;
        if let Some(expected_sha256) = &file.sha256 {
            ensure!(
                sha256 == *expected_sha256,
                "checksum mismatch for `{}`: expected sha256 {expected_sha256} from the index, actual {sha256}",
                file.file_name
            );
        }
        Ok((ReleaseFile { file_name: file.file_name, version: file.version, sha256 }, path))
    }

    /// The provenance URL that the index lists for `file`. A mirror may list none, and still have the integrity API.
    pub fn find_provenance_url(&self, file: &IndexFile) -> Result<Url> {
        let link = self.list_files(&file.project)?.into_iter().find(|link| link.file_name == file.file_name);
        if let Some(url) = link.and_then(|link| link.provenance_url) {
            return Ok(url);
        }
        let index_url = Url::parse(&format!("{}/", self.find_index_url()?.trim_end_matches('/')))?;
        file.format_provenance_url(&index_url.join("../")?)
    }

    /// The files of all releases of the package `name`.
    fn list_files(&self, name: &str) -> Result<Vec<FileLink>> {
        let package_name = parse_package_name(name)?;
        let index_url = self.find_index_url()?;
        let page_url = Url::parse(&format!("{}/{package_name}/", index_url.trim_end_matches('/')))
            .context("pip's `index-url` is not a valid URL")?;
        let headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("text/html"))]);
        let (mut base_url, html) = self
            .http_client
            .get(&page_url, &headers, async |response| Ok((response.url().clone(), response.text().await?)))?;
        // The URL of a response has no user information, which relative links on the same origin need.
        if base_url.origin() == page_url.origin() {
            let _ = base_url.set_username(page_url.username());
            let _ = base_url.set_password(page_url.password());
        }
        let anchors = regex!(r"(?i)<a\s").split(&html);
        Ok(anchors.filter_map(|anchor| FileLink::parse(anchor, &base_url)).collect())
    }

    /// pip is used only to find its index URL, because `pip download` would run the code of an sdist.
    fn find_index_url(&self) -> Result<String> {
        if let Some(url) = self.host_environment.get("PIP_INDEX_URL") {
            return Ok(url.to_owned());
        }
        if let Some(url) =
            query_pip(&["config", "list"], &[], regex!(r"(?m)^(?:download|install|global)\.index-url='(.*)'$"))
        {
            return Ok(url);
        }
        query_default_index(&[]).ok_or_else(|| {
            create_hinted_error(
                "the URL of the Python package index is not known",
                "install pip, or set `PIP_INDEX_URL`",
            )
        })
    }
}

fn query_default_index(variables: &[(&str, &str)]) -> Option<String> {
    query_pip(&["download", "--help"], variables, regex!(r"Package\s+Index\s+\(default\s+(\S+)\)"))
}

/// The index that pip uses without any configuration, and so never a mirror.
pub fn find_default_index_url() -> Option<Url> {
    query_default_index(&[("PIP_CONFIG_FILE", "/dev/null"), ("PIP_INDEX_URL", ""), ("PIP_PYPI_URL", "")])?.parse().ok()
}

/// Runs pip with `arguments` and `variables`, and returns the first capture group of `pattern` in its standard output.
fn query_pip(arguments: &[&str], variables: &[(&str, &str)], pattern: &Regex) -> Option<String> {
    let output = ["pip", "pip3"].into_iter().find_map(|executable| {
        Command::new(executable)
            .args(arguments)
            .env("COLUMNS", "400")
            .envs(variables.iter().copied())
            .current_dir("/")
            .output()
            .ok()
    })?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    Some(pattern.captures(&stdout)?[1].to_owned())
}

/// Validates `name` and normalizes it as PEP 503 specifies.
fn parse_package_name(name: &str) -> Result<PackageName> {
    name.parse().map_err(|_| {
        let hint =
            "a name consists of ASCII letters, digits, `-`, `_` and `.`, and starts and ends with a letter or digit";
        create_hinted_error(format!("`{name}` is not a valid Python package name"), hint)
    })
}

fn is_wheel_name(file_name: &str) -> bool {
    file_name.ends_with(".whl")
}

/// The version in the file name of a wheel or an sdist.
fn extract_version(file_name: &str) -> Option<&str> {
    let captures =
        regex!(r"^[^-]+-([^-]+)-.*\.whl$|^.*?-(\d[^-]*(?:-(?:\d+|[a-z]+\d*))?)\.(?:tar|zip)").captures(file_name)?;
    Some(captures.get(1).or(captures.get(2))?.as_str())
}

/// Selects the pure wheel, or else the sdist, of `version`. Without a `version`, it uses the newest release, where
/// yanked files rank lowest and prereleases rank below final releases.
fn select_release_file(files: Vec<FileLink>, name: &str, version: Option<&str>) -> Result<FileLink> {
    let newest_file = files
        .iter()
        .max_by_key(|file| (!file.is_yanked, !file.is_prerelease(), file.parse_version()))
        .with_context(|| format!("the index lists no files of `{name}`"))?;
    let newest_version = newest_file.version.clone();
    let version = version.unwrap_or(&newest_version);
    let candidates = files.into_iter().filter(|file| file.has_version(version) && file.is_platform_independent());
    candidates.max_by_key(FileLink::is_wheel).ok_or_else(|| {
        let message = format!("the index has no sdist and no pure wheel of `{name}` {version}");
        create_hinted_error(
            message,
            format!("the newest release is {newest_version}; `diecast new DIR` accepts a checkout"),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn package_names_are_normalized_or_rejected() {
        for (name, expected) in [
            ("Friendly-Bard", Some("friendly-bard")),
            ("FrIeNdLy-._.-bArD", Some("friendly-bard")),
            ("zope.interface", Some("zope-interface")),
            ("demo-", None),
            ("../demo", None),
        ] {
            let actual = parse_package_name(name).ok().map(|name| name.to_string());
            assert_eq!(actual.as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn version_is_extracted_from_the_file_name() {
        for (file_name, expected) in [
            ("my_demo-1.0-py3-none-any.whl", Some("1.0")),
            ("demo-1.0.tar.gz", Some("1.0")),
            ("my-demo-2.0rc1.zip", Some("2.0rc1")),
            ("demo-1.0-1.tar.gz", Some("1.0-1")),
            ("demo-1.0.win32.exe", None),
        ] {
            assert_eq!(extract_version(file_name), expected, "{file_name}");
        }
    }

    #[test]
    fn the_newest_final_release_and_its_pure_wheel_are_preferred() {
        let base_url = Url::parse("https://example.org/simple/demo/").unwrap();
        let anchors = [
            ("demo-1.9.tar.gz", ""),
            ("demo-1.9-cp313-cp313-linux_x86_64.whl", ""),
            ("demo-1.10-py3-none-any.whl", ""),
            ("demo-1.10.tar.gz", ""),
            ("demo-2.0rc1.tar.gz", ""),
            ("demo-3.0.tar.gz", "data-yanked"),
        ]
        .map(|(file_name, attribute)| format!("href='{file_name}#sha256={}' {attribute}>", "0".repeat(64)));
        for (version, expected) in [
            (None, Some("demo-1.10-py3-none-any.whl")),
            (Some("1.9"), Some("demo-1.9.tar.gz")),
            (Some("1.9.0"), Some("demo-1.9.tar.gz")),
            (Some("3.0"), Some("demo-3.0.tar.gz")),
            (Some("4.0"), None),
        ] {
            let files = anchors.iter().map(|anchor| FileLink::parse(anchor, &base_url).unwrap()).collect();
            let actual = select_release_file(files, "demo", version).ok().map(|file| file.file_name);
            assert_eq!(actual.as_deref(), expected, "{version:?}");
        }
    }
}
