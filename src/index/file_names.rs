//! Classifies the files of a channel by name.

use regex::regex;

pub const PACKAGE_EXTENSIONS: [&str; 2] = ["conda", "tar.bz2"];

pub fn is_package(file_name: &str) -> bool {
    split_extension(file_name).is_some()
}

/// Whether `path` is a package, a wheel, a shard or a sidecar that is named by its digest, whose content in a published channel never changes.
pub fn is_immutable(path: &str) -> bool {
    is_package(path)
        || path.ends_with(".whl")
        || path.contains("/shards/")
        || regex!(r"\.sigs\.[0-9a-f]{64}$").is_match(path)
}

/// The stem and the extension of a conda package's `file_name`.
pub fn split_extension(file_name: &str) -> Option<(&str, &'static str)> {
    PACKAGE_EXTENSIONS.into_iter().find_map(|extension| {
        let stem = file_name.strip_suffix(extension)?.strip_suffix('.')?;
        Some((stem, extension))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_conda_extensions_are_split() {
        let cases = [
            ("demo-1.0-0.conda", Some(("demo-1.0-0", "conda"))),
            ("demo-1.0-0.tar.bz2", Some(("demo-1.0-0", "tar.bz2"))),
            ("anaconda", None),
            ("repodata.json.bz2", None),
        ];
        for (file_name, expected) in cases {
            assert_eq!(split_extension(file_name), expected, "{file_name}");
        }
    }
}
