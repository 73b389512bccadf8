//! Classifies the URLs of file sources, and derives file names and cache locations from them.

use percent_encoding::percent_decode_str;
use regex::regex;
use url::Url;

use crate::model::{Origin, Source};

/// The last path segment of `url`, percent-decoded and usable as a file name.
pub fn extract_file_name(url: &str) -> String {
    let without_query = url.split(['?', '#']).next().unwrap_or(url);
    let last_segment = without_query.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    let file_name = percent_decode_str(last_segment).decode_utf8_lossy().replace(['/', '\0'], "_");
    match file_name.as_str() {
        "" | "." | ".." => "source".to_owned(),
        _ => file_name,
    }
}

/// The `filename` parameter of a `Content-Disposition` header, without its directory.
pub fn parse_content_disposition(header: &str) -> Option<String> {
    let captures = regex!(r#"(?i)(?:^|;)\s*filename=(?:"([^"]*)"|([^;]*))"#).captures(header)?;
    let value = captures.get(1).or(captures.get(2))?.as_str().trim().trim_matches('\'');
    let file_name = value.rsplit('/').next()?;
    (!matches!(file_name, "" | "." | "..")).then(|| file_name.to_owned())
}

/// Whether `url` is a `file:` URL or a path, which conda-build also accepts as a URL.
pub fn is_local_url(url: &str) -> bool {
    Url::parse(url).ok().is_none_or(|url| url.scheme() == "file")
}

/// Whether `source` is a `url` source on the host system, which is read again on every run.
pub fn is_local_file(source: &Source) -> bool {
    matches!(&source.origin, Origin::Url { urls } if urls.iter().all(|url| is_local_url(url)))
}

/// The name of a remote URL in the download cache: `url` without user information. `None` for a local URL.
pub fn convert_to_location(url: &str) -> Option<String> {
    if is_local_url(url) {
        return None;
    }
    let mut url = Url::parse(url).ok()?;
    // These fail only for a URL that cannot have user information.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    Some(url.into())
}

/// The remote locations of `source`: those of its URLs, or its release in the package index.
pub fn list_locations(source: &Source) -> Vec<String> {
    match &source.origin {
        Origin::Pypi { .. } => vec![source.format_label()],
        _ => source.urls().iter().filter_map(|url| convert_to_location(url)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn file_name_is_the_last_path_segment() {
        for (url, expected) in [
            ("https://example.org/a/demo-1.0.tar.gz", "demo-1.0.tar.gz"),
            ("https://example.org/demo.zip?from=a/b#c", "demo.zip"),
            ("https://example.org/demo/", "demo"),
            ("https://example.org/demo%2B1.zip", "demo+1.zip"),
            ("https://example.org/..%2Fdemo", ".._demo"),
            ("https://example.org/%2E%2E", "source"),
        ] {
            assert_eq!(extract_file_name(url), expected, "{url}");
        }
    }

    #[test]
    fn content_disposition_gives_a_file_name_without_a_directory() {
        for (header, expected) in [
            (r#"attachment; filename="a; b.tar.gz"; size=1"#, Some("a; b.tar.gz")),
            ("attachment;FileName=demo.zip ; size=1", Some("demo.zip")),
            ("attachment; filename='../../demo.zip'", Some("demo.zip")),
            ("attachment; filename=..", None),
            ("inline", None),
        ] {
            assert_eq!(parse_content_disposition(header).as_deref(), expected, "{header}");
        }
    }

    #[test]
    fn location_is_a_remote_url_without_user_information() {
        for (url, expected) in [
            ("https://user:secret@example.org/demo.zip?v=1", Some("https://example.org/demo.zip?v=1")),
            ("file:///data/demo.zip", None),
            ("../demo.zip", None),
        ] {
            assert_eq!(convert_to_location(url).as_deref(), expected, "{url}");
        }
    }
}
