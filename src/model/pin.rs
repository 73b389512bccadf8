//! Computes the match spec that a pin such as `x.x` gives for a package version.

use std::fmt;

use anyhow::{Context, Result};
use itertools::Itertools;
use rattler_conda_types::{Version, VersionBumpType};
use regex::regex;
use serde::{Serialize, Serializer};

/// The lower or upper bound of a pin.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Bound {
    /// A count of leading version components: the number of `x` in a pin expression such as `x.x`.
    ComponentCount(#[serde(serialize_with = "serialize_pin_expression")] usize),
    Version(String),
}

fn serialize_pin_expression<S: Serializer>(component_count: &usize, serializer: S) -> Result<S::Ok, S::Error> {
    vec!["x"; *component_count].join(".").serialize(serializer)
}

impl Bound {
    pub fn parse(text: &str) -> Result<Self> {
        if regex!(r"^x(\.x)*$").is_match(text) {
            return Ok(Self::ComponentCount(text.matches('x').count()));
        }
        text.parse::<Version>().ok().with_context(|| format!("`{text}` is neither a version nor a pin like `x.x`"))?;
        Ok(Self::Version(text.to_owned()))
    }
}

/// The rules for computing and formatting the bounds of a pin.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PinStyle {
    /// CEP 39: a version with fewer components than the pin is padded with zeros.
    Padded,
    /// conda-build: the pin is truncated to the length of the version, and letters count as components.
    Truncated,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Pin {
    pub name: String,
    pub lower_bound: Option<Bound>,
    pub upper_bound: Option<Bound>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exact: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build: Option<String>,
    #[serde(skip_serializing_if = "is_padded")]
    pub style: PinStyle,
}

fn is_padded(style: &PinStyle) -> bool {
    *style == PinStyle::Padded
}

#[derive(Clone, Copy, PartialEq)]
enum BoundSide {
    Lower,
    Upper,
}

impl Pin {
    /// Computes the match spec for a package with `version` and the build string `build`.
    pub fn compute_spec(&self, version: &str, build: &str) -> Result<String> {
        let name = &self.name;
        if self.exact {
            let operator = if self.style == PinStyle::Padded { "==" } else { "" };
            return Ok(format!("{name} {operator}{version} {build}"));
        }
        let parsed_version: Version = version.parse().with_context(|| format!("cannot pin `{name}` at `{version}`"))?;
        let compute_bound = |bound: &Bound, side: BoundSide| match (bound, self.style) {
            (Bound::Version(literal), _) => Ok(literal.clone()),
            (Bound::ComponentCount(count), PinStyle::Padded) => compute_padded_bound(&parsed_version, *count, side),
            (Bound::ComponentCount(count), PinStyle::Truncated) => {
                Ok(compute_truncated_bound(version, &parsed_version, *count, side))
            }
        };
        let mut constraints = Vec::new();
        if let Some(bound) = &self.lower_bound {
            constraints.push(format!(">={}", compute_bound(bound, BoundSide::Lower)?));
        }
        if let Some(bound) = &self.upper_bound {
            constraints.push(format!("<{}", compute_bound(bound, BoundSide::Upper)?));
        }
        let range = constraints.join(",");
        Ok(match &self.build {
            None if range.is_empty() => name.clone(),
            None => format!("{name} {range}"),
            Some(build) if range.is_empty() => format!("{name} * {build}"),
            Some(build) => format!("{name} {range} {build}"),
        })
    }
}

fn compute_padded_bound(version: &Version, segment_count: usize, side: BoundSide) -> Result<String> {
    let prefix = version.with_segments(..segment_count.min(version.segment_count())).context("the version is empty")?;
    if side == BoundSide::Lower {
        return Ok(prefix.to_string());
    }
    let bound = bump_segment(&prefix, segment_count)?;
    if bound > *version {
        return Ok(bound.to_string());
    }
    // Bumping `2.0rc1` gives `2.0a2`, which is lower, so the release is bumped instead.
    let pre_release = prefix.remove_local().to_string();
    let release: Version = regex!(r"(?i)(\d)[a-z][a-z\d]*$").replace(&pre_release, "$1").parse()?;
    Ok(bump_segment(&release, segment_count)?.to_string())
}

/// Increments the 1-based segment `segment_number` of `version`, and returns the earliest alpha of the result.
fn bump_segment(version: &Version, segment_number: usize) -> Result<Version> {
    let bumped = version.bump(VersionBumpType::Segment(i32::try_from(segment_number)? - 1))?;
    Ok(bumped.with_alpha().remove_local().into_owned())
}

/// A run of digits or of letters in a version.
struct Component {
    text: String,
    follows_dot: bool,
}

impl Component {
    /// Turns this component into that of an exclusive upper bound.
    fn increment(&mut self, precedes_letters: bool) {
        self.text = match self.text.parse::<u64>() {
            Ok(number) => {
                let suffix = if precedes_letters { "a" } else { ".0a0" };
                format!("{}{suffix}", u128::from(number) + 1)
            }
            Err(_) => self.text.bytes().take(1).map(|byte| char::from(byte.saturating_add(1))).collect(),
        };
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.follows_dot {
            f.write_str(".")?;
        }
        f.write_str(&self.text)
    }
}

/// Splits `version`, which has no epoch or local part, and removes the leading zeros of its numbers.
fn split_components(version: &str) -> Vec<Component> {
    let mut components = Vec::new();
    for (segment_index, segment) in version.split(['.', '_']).enumerate() {
        let mut runs: Vec<&str> = regex!(r"\d+|\D+").find_iter(segment).map(|run| run.as_str()).collect();
        // conda reads a segment such as `rc1` as `0rc1`.
        if segment.starts_with(char::is_alphabetic) {
            runs.insert(0, "0");
        }
        for (run_index, run) in runs.into_iter().enumerate() {
            let text = run.parse::<u64>().map_or_else(|_| run.to_owned(), |number| number.to_string());
            components.push(Component { text, follows_dot: segment_index > 0 && run_index == 0 });
        }
    }
    components
}

fn compute_truncated_bound(version_text: &str, version: &Version, component_count: usize, side: BoundSide) -> String {
    let public_version = version_text.split('+').next().unwrap_or(version_text).to_ascii_lowercase();
    let epoch_length = public_version.find('!').map_or(0, |index| index + 1);
    let (epoch, release) = public_version.split_at(epoch_length);
    let mut components = split_components(release);
    let next_component = components.get(component_count).or(components.last());
    let precedes_letters = next_component.is_some_and(|component| component.text.starts_with(char::is_alphabetic));
    components.truncate(component_count);
    if side == BoundSide::Upper
        && let Some(last) = components.last_mut()
    {
        last.increment(precedes_letters);
    }
    let bound = format!("{epoch}{}", components.iter().join(""));
    // A pre-release is less than its own leading components.
    if side == BoundSide::Lower && bound.parse::<Version>().is_ok_and(|bound| *version < bound) {
        return version_text.to_owned();
    }
    bound
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_follow_the_pin_style() {
        use PinStyle::{Padded, Truncated};
        for (style, version, lower, upper, expected) in [
            (Padded, "1.2.3", "x.x", "x", "a >=1.2,<2.0a0"),
            (Padded, "1.2.3", "x.x.x.x", "x.x", "a >=1.2.3,<1.3.0a0"),
            (Padded, "1.2", "x.x", "x.x.x", "a >=1.2,<1.2.1.0a0"),
            (Padded, "1.2.3", "1.0", "4", "a >=1.0,<4"),
            (Padded, "2.0rc1", "x.x", "x.x", "a >=2.0rc1,<2.1.0a0"),
            (Padded, "1.2.3b2", "x.x.x", "x.x.x", "a >=1.2.3b2,<1.2.4.0a0"),
            (Truncated, "1.2", "x.x", "x.x.x", "a >=1.2,<1.3.0a0"),
            (Truncated, "1.1.1w", "x.x.x.x.x.x", "x.x.x", "a >=1.1.1w,<1.1.2a"),
            (Truncated, "9e", "x.x.x", "x", "a >=9e,<10a"),
            (Truncated, "2.0rc1", "x.x", "x", "a >=2.0rc1,<3.0a0"),
            (Truncated, "2024.01.2", "x.x.x", "x.x", "a >=2024.1.2,<2024.2.0a0"),
        ] {
            let lower_bound = Bound::parse(lower).ok();
            let upper_bound = Bound::parse(upper).ok();
            let pin = Pin { name: "a".into(), lower_bound, upper_bound, exact: false, build: None, style };
            assert_eq!(pin.compute_spec(version, "h0_0").unwrap(), expected);
        }
    }
}
