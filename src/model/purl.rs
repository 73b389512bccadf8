//! Formats package URLs (ECMA-427), and those of conda packages as CEP 49 specifies.

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// `path` is the namespace and the name, separated by slashes. An empty `version` or qualifier value is omitted.
pub fn format_purl(purl_type: &str, path: &str, version: &str, qualifiers: &[(&str, &str)]) -> String {
    let encode = |text| utf8_percent_encode(text, RESERVED);
    let mut purl = format!("pkg:{purl_type}/{}", path.split('/').map(encode).join("/"));
    if !version.is_empty() {
        purl += &format!("@{}", encode(version));
    }
    for (index, (key, value)) in qualifiers.iter().filter(|(_, value)| !value.is_empty()).sorted().enumerate() {
        purl += &format!("{}{key}={}", if index == 0 { '?' } else { '&' }, encode(value));
    }
    purl
}

pub fn format_pypi_purl(name: &str, version: &str) -> String {
    format_purl("pypi", &name.to_lowercase().replace(['_', '.'], "-"), version, &[])
}

/// `channel` is a name or a base URL. Without one, the PURL identifies the package only within an unknown channel.
pub fn format_conda_purl(channel: Option<&str>, name: &str, version: &str, build: &str, subdir: &str) -> String {
    let (path, repository_url) = match channel {
        Some(url) if url.contains("://") => (name.to_owned(), url),
        Some(namespace) => (format!("{namespace}/{name}"), ""),
        None => (name.to_owned(), ""),
    };
    format_purl("conda", &path, version, &[("build", build), ("repository_url", repository_url), ("subdir", subdir)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_the_namespace_or_the_repository_url() {
        for (channel, expected) in [
            (Some("tools/label/dev"), "pkg:conda/tools/label/dev/a@1%212%2B3?build=0&subdir=noarch"),
            (Some("s3://b/c"), "pkg:conda/a@1%212%2B3?build=0&repository_url=s3%3A%2F%2Fb%2Fc&subdir=noarch"),
            (None, "pkg:conda/a@1%212%2B3?build=0&subdir=noarch"),
        ] {
            assert_eq!(format_conda_purl(channel, "a", "1!2+3", "0", "noarch"), expected);
        }
    }
}
