//! conda-build's rules for match specs and pins.

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

use crate::model::{Bound, Dependency, Pin, PinStyle};

/// Collapses white space, and appends `.*` to a bare version, which conda-build treats as a prefix.
pub fn normalize_spec(spec: &str) -> String {
    let spec = spec.split_whitespace().join(" ");
    if regex!(r"^[\w.-]+ [\w.+!]+$").is_match(&spec) && !spec.ends_with(" x.x") { format!("{spec}.*") } else { spec }
}

/// Creates a pin of the package `name` from conda-build's arguments.
///
/// `get_argument` takes a parameter's name and default, and returns `None` if the argument is empty or `None`.
pub fn create_pin(name: &str, exact: bool, get_argument: impl Fn(&str, &str) -> Option<String>) -> Result<Dependency> {
    // conda-build counts the dots and ignores the characters between them.
    let get_part_count =
        |key, default| get_argument(key, default).map(|pin| Bound::ComponentCount(pin.split('.').count()));
    let get_version = |key| get_argument(key, "").filter(|version| !version.is_empty());
    let mut pin = Pin {
        name: name.to_ascii_lowercase(),
        lower_bound: get_part_count("min_pin", "x.x.x.x.x.x"),
        upper_bound: get_part_count("max_pin", "x"),
        exact,
        build: None,
        style: PinStyle::Truncated,
    };
    if exact {
        return Ok(Dependency::Compatible(pin));
    }
    match (get_version("lower_bound"), get_version("upper_bound")) {
        (Some(lower), None) => return Ok(Dependency::Spec(pin.compute_spec(&lower, "")?)),
        (lower, Some(upper)) => {
            pin.lower_bound = lower.map(Bound::Version).or(pin.lower_bound.map(|_| Bound::ComponentCount(16)));
            pin.upper_bound = Some(Bound::Version(upper));
        }
        (None, None) => {}
    }
    Ok(Dependency::Compatible(pin))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_version_becomes_a_prefix() {
        let cases = [
            ("zlib", "zlib"),
            ("zlib   1.3", "zlib 1.3.*"),
            ("zlib >=1.3", "zlib >=1.3"),
            ("zlib 1.3 h0_0", "zlib 1.3 h0_0"),
            ("numpy x.x", "numpy x.x"),
        ];
        for (spec, expected) in cases {
            assert_eq!(normalize_spec(spec), expected);
        }
    }
}
