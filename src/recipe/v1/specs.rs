//! rattler-build's rules for writing match specs.

use rattler_conda_types::VersionSpec;
use regex::regex;

use crate::model::parse_spec;

/// Formats `spec` as rattler-build does: `2021.09` becomes `2021.9`, `*.*` becomes `*`, and `A>= 1` becomes `a >=1`.
pub fn normalize_spec(spec: &str) -> String {
    let may_change = regex!(r"[0*\[A-Z]|  |[<>=~,|] |^[^ ]*[<>=]").is_match(spec) && !spec.contains([':', '/']);
    if !may_change {
        return spec.to_owned();
    }
    let Ok(mut parsed) = parse_spec(spec) else { return spec.to_owned() };
    // `a[build=b]` becomes `a * b`.
    if parsed.build.is_some() {
        parsed.version.get_or_insert(VersionSpec::Any);
    }
    parsed.to_string()
}

/// A spec for the package `name` at the variant value `value`. A plain version is a prefix.
pub fn format_variant_spec(name: &str, value: &str) -> String {
    if value.is_empty() {
        name.to_owned()
    } else if value.chars().all(|character| character.is_alphanumeric() || character == '.') {
        format!("{name} ={value}")
    } else {
        format!("{name} {value}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_variant_version_becomes_a_prefix() {
        let cases = [
            ("", "python"),
            ("3.12", "python =3.12"),
            (">=3.12", "python >=3.12"),
            ("3.12.* *_cpython", "python 3.12.* *_cpython"),
        ];
        for (value, expected) in cases {
            assert_eq!(format_variant_spec("python", value), expected);
        }
    }
}
