//! Converts each kind of item in an inventory to a CycloneDX component, without credentials and host paths.

use std::path::Path;

use regex::regex;
use url::Url;

use super::cyclonedx::Component;
use super::inventory::{CondaPackage, StoredSource};
use crate::model::{GitRef, Origin, format_conda_purl, format_purl, format_pypi_purl};
use crate::record::{Ecosystem, VendoredComponent};
use crate::redact::redact_source_url;

/// `None` for a location on the host system. git's `USER@HOST:PATH` is an `ssh` URL.
pub fn parse_remote_url(location: &str) -> Option<Url> {
    let location = redact_source_url(location);
    let location = regex!(r"^(?:[\w.-]+@)?([\w-]+\.[\w.-]+):/?([^/].*)$").replace(&location, "ssh://$1/$2");
    let mut url = Url::parse(&location).ok().filter(|url| url.has_host() && url.scheme() != "file")?;
    url.set_password(None).ok()?;
    url.set_username("").ok()?;
    Some(url)
}

fn get_last_segment(location: &str) -> &str {
    let path = location.split(['?', '#']).next().unwrap_or(location).trim_end_matches('/');
    path.rsplit('/').next().filter(|segment| !segment.is_empty()).unwrap_or("source")
}

/// `path` if it is relative to the recipe, and otherwise only its last segment.
pub fn strip_host_directories(path: &str) -> &str {
    if Path::new(path).is_absolute() || path.starts_with('~') { get_last_segment(path) } else { path }
}

pub fn convert_package(reference: String, package: &CondaPackage) -> Component {
    let CondaPackage { name, version, build, subdir, channel, .. } = package;
    let mut component = Component::new_library(reference, name);
    component.version.clone_from(version);
    component.purl = format_conda_purl(channel.as_deref(), name, version, build, subdir);
    component.set_license(&package.license);
    for (algorithm, digest) in &package.digests {
        component.add_digest(algorithm, digest);
    }
    component
}

pub fn convert_source(reference: String, source: &StoredSource) -> Component {
    let (mut component, pin_algorithm) = match &source.origin {
        Origin::Url { urls } => (convert_download(reference, urls), "sha256"),
        Origin::Git { url, reference: git_ref, .. } => {
            (convert_repository(reference, url, git_ref, source.pin.as_deref()), "git")
        }
        // The digest of a directory is diecast's own, and the record does not say whether the path was a file.
        Origin::Path { path, .. } => (Component::new_file(reference, strip_host_directories(path)), "path"),
        Origin::Pypi { name, version } => {
            let mut component = Component::new_library(reference, name);
            component.version.clone_from(version);
            component.purl = format_pypi_purl(name, version);
            (component, "sha256")
        }
    };
    if let Some(pin) = &source.pin {
        component.add_digest(pin_algorithm, pin);
    }
    for (algorithm, digest) in &source.digests {
        component.add_digest(algorithm, digest);
    }
    component
}

fn convert_download(reference: String, locations: &[String]) -> Component {
    let urls: Vec<Url> = locations.iter().filter_map(|location| parse_remote_url(location)).collect();
    let path = urls.first().map(Url::path).or(locations.first().map(String::as_str));
    let name = get_last_segment(path.unwrap_or_default());
    let mut component = Component::new_file(reference, name);
    if let Some(url) = urls.first() {
        component.purl = format_purl("generic", name, "", &[("download_url", url.as_str())]);
    }
    for url in &urls {
        component.add_url("distribution", url);
    }
    component
}

fn convert_repository(reference: String, location: &str, git_ref: &GitRef, commit: Option<&str>) -> Component {
    let url = parse_remote_url(location);
    let name = get_last_segment(url.as_ref().map_or(location, Url::path)).trim_end_matches(".git");
    let mut component = Component::new_library(reference, name);
    component.version = match (git_ref, commit) {
        (GitRef::Tag(tag), _) => tag,
        (_, Some(commit)) => commit,
        (GitRef::Branch(name) | GitRef::Rev(name), None) => name,
        (GitRef::Head, None) => "",
    }
    .to_owned();
    if let Some(url) = &url {
        let vcs_url = format_vcs_url(url.as_str(), commit.unwrap_or(&component.version));
        component.purl = format_purl("generic", name, &component.version, &[("vcs_url", &vcs_url)]);
        component.add_url("vcs", url);
    }
    component
}

fn format_vcs_url(url: &str, revision: &str) -> String {
    if revision.is_empty() { format!("git+{url}") } else { format!("git+{url}@{revision}") }
}

pub fn convert_vendored(vendored: &VendoredComponent) -> Component {
    let VendoredComponent { ecosystem, name, version, digest, license, url } = vendored;
    let (algorithm, value) = digest.split_once(':').unwrap_or(("unknown", digest));
    let url = url.as_deref().and_then(parse_remote_url).map(String::from).unwrap_or_default();
    let (purl_type, key, location) = match ecosystem {
        Ecosystem::Cargo if algorithm == "git" => ("cargo", "vcs_url", format_vcs_url(&url, value)),
        Ecosystem::Cargo => ("cargo", "repository_url", url),
        Ecosystem::Go => ("golang", "repository_url", url),
        Ecosystem::Npm => ("npm", "download_url", url),
    };
    // npm's lock file of version 1 has the URL of a tarball in place of its version.
    let version = if version.contains("://") { "" } else { version };
    let purl = format_purl(purl_type, name, version, &[(key, &location)]);
    let mut component = Component::new_library(format!("vendored:{purl}"), name);
    component.version = version.to_owned();
    component.purl = purl;
    component.set_license(license.as_deref().unwrap_or_default());
    component.add_digest(algorithm, value);
    component
}
