//! Normalizes a list of match specs as conda-build and rattler-build do.

use anyhow::Result;
use itertools::Itertools;
use rattler_conda_types::version_spec::EqualityOperator;
use rattler_conda_types::{MatchSpec, StringMatcher, VersionSpec};

use crate::model::{Bound, DependsStyle, Pin, parse_spec};

/// Deduplicates `specs`, in the order and the spelling of the builder that `style` represents.
pub fn normalize_specs(specs: Vec<String>, style: DependsStyle) -> Result<Vec<String>> {
    if style == DependsStyle::Sorted {
        return Ok(specs.into_iter().sorted().dedup().collect());
    }
    let parsed: Vec<MatchSpec> = specs.iter().map(|spec| parse_spec(spec)).try_collect()?;
    Ok(parsed.iter().map(MatchSpec::to_string).unique().collect())
}

/// Removes each of `specs` that another one implies. conda-build removes more: there, an exact pin replaces all other
/// specs of its package, and any spec replaces a bare name.
pub fn simplify_specs(specs: Vec<String>) -> Result<Vec<String>> {
    let parsed: Vec<MatchSpec> = specs.iter().map(|spec| parse_spec(spec)).try_collect()?;
    let is_redundant = |spec: &MatchSpec| parsed.iter().any(|other| other != spec && is_implied_by(spec, other));
    Ok(specs.into_iter().zip(&parsed).filter(|(_, spec)| !is_redundant(spec)).map(|(string, _)| string).collect())
}

/// Whether `weak` is the bare name of `strong`, or a range that contains the exact pin `strong`.
fn is_implied_by(weak: &MatchSpec, strong: &MatchSpec) -> bool {
    let bare_name = MatchSpec { name: weak.name.clone(), ..MatchSpec::default() };
    let has_other_fields = MatchSpec { version: None, build: None, ..weak.clone() } != bare_name;
    if strong.name != weak.name || strong.condition.is_some() || has_other_fields {
        return false;
    }
    match (&strong.version, &strong.build) {
        (Some(VersionSpec::Exact(EqualityOperator::Equals, version)), Some(StringMatcher::Exact(build))) => {
            weak.version.as_ref().is_none_or(|range| range.matches(version))
                && weak.build.as_ref().is_none_or(|pattern| pattern.matches(build))
        }
        _ => *weak == bare_name,
    }
}

/// Whether `pin`, applied to `version`, allows a version that the recipe's own `spec` excludes.
pub fn is_pin_looser(pin: &Pin, version: &str, spec: &str) -> Result<bool> {
    let Some(range) = parse_spec(spec)?.version else { return Ok(false) };
    let highest_allowed = if pin.exact {
        version.to_owned()
    } else {
        let fixed_part_count = match pin.upper_bound {
            Some(Bound::ComponentCount(count)) => count,
            _ => 0,
        };
        version.split('.').take(fixed_part_count).chain(["999999"]).join(".")
    };
    let mut endpoints = [version, &highest_allowed].into_iter().filter_map(|string| string.parse().ok());
    Ok(endpoints.any(|endpoint| !range.matches(&endpoint)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::PinStyle;

    fn to_strings(specs: &[&str]) -> Vec<String> {
        specs.iter().map(|spec| (*spec).to_owned()).collect()
    }

    #[test]
    fn only_implied_specs_are_removed() {
        for (specs, expected) in [
            (&["a<1.9", "a >=1.0,<2"][..], &["a<1.9", "a >=1.0,<2"][..]),
            (&["a", "a>=1", "b"], &["a>=1", "b"]),
            (&["a=1.2", "a >=1"], &["a=1.2", "a >=1"]),
            (&["a[version='<2']", "a >=1"], &["a[version='<2']", "a >=1"]),
            (&["main::a", "a >=1"], &["main::a", "a >=1"]),
            (&["a >=1", "a 1.2 h0_0", "a * h*"], &["a 1.2 h0_0"]),
            (&["a >=2", "a 1.2 h0_0", "a * mkl"], &["a >=2", "a 1.2 h0_0", "a * mkl"]),
            (&["a", "a[when='__linux']"], &["a", "a[when='__linux']"]),
            (&["a", "a"], &["a", "a"]),
            (&["a", "b 1.2 h0_0"], &["a", "b 1.2 h0_0"]),
        ] {
            assert_eq!(simplify_specs(to_strings(specs)).unwrap(), expected);
        }
    }

    #[test]
    fn each_style_has_its_own_order_and_spelling() {
        for (style, expected) in
            [(DependsStyle::Sorted, &["a >=1", "a>=1", "b"][..]), (DependsStyle::Canonical, &["b", "a >=1"])]
        {
            assert_eq!(normalize_specs(to_strings(&["b", "a>=1", "a >=1", "b"]), style).unwrap(), expected);
        }
    }

    #[test]
    fn a_pin_is_looser_if_it_allows_an_excluded_version() {
        for (upper_bound, exact, spec, expected) in [
            (Some(Bound::ComponentCount(1)), false, "a", false),
            (Some(Bound::ComponentCount(1)), false, "a <2", false),
            (Some(Bound::ComponentCount(1)), false, "a <1.5", true),
            (Some(Bound::ComponentCount(2)), false, "a <1.5", false),
            (None, false, "a <2", true),
            (None, true, "a <1.5", false),
            (None, true, "a >=1.5", true),
        ] {
            let name = "a".to_owned();
            let pin = Pin { name, lower_bound: None, upper_bound, exact, build: None, style: PinStyle::Truncated };
            assert_eq!(is_pin_looser(&pin, "1.2.3", spec).unwrap(), expected, "{pin:?} against {spec}");
        }
    }
}
