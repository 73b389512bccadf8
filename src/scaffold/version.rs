//! Versions, and the version ranges of Python and Poetry in conda's syntax.

use itertools::Itertools;
use pep508_rs::pep440_rs;
use rattler_conda_types::{ParseStrictness, Version, VersionSpec};
use regex::regex;

/// The first dotted number in `text`.
pub fn find_version(text: &str) -> Option<String> {
    Some(regex!(r"\d+(\.\d+)+").find(text)?.as_str().to_owned())
}

/// Whether `version` is in the conda version range `range`. True if either cannot be parsed.
pub fn matches_range(range: &str, version: &str) -> bool {
    match (VersionSpec::from_str(range, ParseStrictness::Lenient), version.parse::<Version>()) {
        (Ok(range), Ok(version)) => range.matches(&version),
        _ => true,
    }
}

/// PEP 440 `specifiers` as a conda version range. Their order and the spelling of each version are preserved.
/// `|` separates alternatives, as in the result of [`convert_poetry_constraint`].
pub fn to_conda_range(specifiers: &str) -> String {
    let compact = regex!(r"[\s()]").replace_all(specifiers, "").replace("===", "==");
    let convert_alternative = |alternative: &str| {
        alternative.split(',').filter(|specifier| !specifier.is_empty()).map(to_conda_specifier).join(",")
    };
    compact.split('|').map(convert_alternative).join("|")
}

/// conda writes a prefix match without an operator.
fn to_conda_specifier(specifier: &str) -> &str {
    match specifier.strip_prefix("==") {
        Some(pattern) if pattern.ends_with(".*") => pattern,
        _ => specifier,
    }
}

/// A Poetry version constraint, such as `^1.2` or `~1.2 || >=2 <3`, as PEP 440 specifiers. `|` separates alternatives.
pub fn convert_poetry_constraint(constraint: &str) -> String {
    let alternatives = parse_poetry_constraint(constraint);
    let format_alternative = |comparisons: &Vec<Comparison>| {
        comparisons.iter().map(|(operator, version)| format!("{operator}{version}")).join(",")
    };
    alternatives.iter().map(format_alternative).join("|")
}

/// A Poetry constraint on the version of Python as an environment marker. `None` if it allows every version.
pub fn convert_poetry_python_constraint(constraint: &str) -> Option<String> {
    let format_comparison = |(operator, version): &Comparison| {
        let variable = if version.split('.').count() > 2 { "python_full_version" } else { "python_version" };
        format!("{variable} {operator} '{version}'")
    };
    let alternatives = parse_poetry_constraint(constraint);
    let marker = alternatives.iter().map(|all| all.iter().map(format_comparison).join(" and ")).join(" or ");
    (!marker.is_empty()).then_some(marker)
}

/// A PEP 440 operator and a version.
type Comparison<'a> = (&'a str, String);

/// The alternatives of `constraint`, each a conjunction. Empty if it allows every version.
fn parse_poetry_constraint(constraint: &str) -> Vec<Vec<Comparison<'_>>> {
    let mut alternatives = Vec::new();
    for alternative in regex!(r"\|\|?").split(constraint) {
        let mut comparisons = Vec::new();
        for captures in regex!(r"([\^~<>=!]*)\s*v?(\d[^\s,]*)").captures_iter(alternative) {
            let (_, [operator, version]) = captures.extract();
            let version = normalize_hyphens(version);
            match operator {
                "^" | "~" => {
                    let upper_bound = compute_upper_bound(operator, &version);
                    comparisons.extend([(">=", version), ("<", upper_bound)]);
                }
                "" | "=" => comparisons.push(("==", version)),
                _ => comparisons.push((operator, version)),
            }
        }
        if comparisons.is_empty() {
            return Vec::new();
        }
        alternatives.push(comparisons);
    }
    alternatives
}

/// A conda version cannot contain the hyphen of `1.0.0-beta.1`.
fn normalize_hyphens(version: &str) -> String {
    match version.parse::<pep440_rs::Version>() {
        Ok(parsed) if version.contains('-') => parsed.to_string(),
        _ => version.to_owned(),
    }
}

/// The first version that `operator`, `^` or `~`, excludes above `version`. Suffixes such as `b1` do not affect it.
fn compute_upper_bound(operator: &str, version: &str) -> String {
    let release = regex!(r"^[0-9.]*[0-9]").find(version).map_or("0", |release| release.as_str());
    let mut components: Vec<u64> = release.split('.').map(|component| component.parse().unwrap_or(0)).collect();
    let last_index = components.len() - 1;
    let incremented_index = if operator == "^" {
        components.iter().position(|component| *component > 0).unwrap_or(last_index)
    } else {
        last_index.min(1)
    };
    components.truncate(incremented_index + 1);
    components[incremented_index] = components[incremented_index].saturating_add(1);
    components.iter().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn specifiers_keep_their_order_and_spelling() {
        for (specifiers, expected) in
            [("(< 6, >= 5.0)", "<6,>=5.0"), ("==2.*", "2.*"), ("!=2.*", "!=2.*"), ("===1.0RC1,", "==1.0RC1"), ("", "")]
        {
            assert_eq!(to_conda_range(specifiers), expected, "{specifiers}");
        }
    }

    #[test]
    fn poetry_constraints_become_specifiers() {
        for (constraint, expected) in [
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("^0.0.3", ">=0.0.3,<0.0.4"),
            ("^0.0", ">=0.0,<0.1"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("~1", ">=1,<2"),
            ("^1.0.0b1", ">=1.0.0b1,<2"),
            ("~0.3.0-beta.2", ">=0.3.0b2,<0.4"),
            ("^2.1.post1, != 2.3", ">=2.1.post1,<3,!=2.3"),
            ("^1.2 || >=3 <4", ">=1.2,<2|>=3,<4"),
            ("~=1.2", "~=1.2"),
            ("1.2", "==1.2"),
            (">=1.2", ">=1.2"),
            ("*", ""),
        ] {
            assert_eq!(convert_poetry_constraint(constraint), expected, "{constraint}");
        }
    }
}
