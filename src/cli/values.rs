//! Parses the values of options.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use regex::regex;

use crate::pipeline::{BaseSystemMode, CompilerCacheMode, SkipExisting, TestMode};
use crate::repodata::Priority;
use crate::sandbox::Isolation;

/// A value, its name on the command line, and its help text.
type Choice<T> = (T, &'static str, Option<&'static str>);

pub const ISOLATION: &[Choice<Isolation>] = &[
    (Isolation::Auto, "auto", Some("The best that the kernel allows")),
    (Isolation::Required, "required", Some("Namespaces and an overlay, or an error")),
    (Isolation::Copies, "copies", Some("Namespaces with private copies, as on a kernel without overlays")),
    (Isolation::Off, "off", Some("No namespaces: the script sees the whole host system")),
];

pub const BASE_SYSTEM: &[Choice<BaseSystemMode>] = &[
    (BaseSystemMode::Auto, "auto", Some("Pinned where that is possible")),
    (BaseSystemMode::Pinned, "pinned", Some("Assembled from conda packages, or an error")),
    (BaseSystemMode::Host, "host", Some("The host system's")),
];

pub const COMPILER_CACHE: &[Choice<CompilerCacheMode>] = &[
    (CompilerCacheMode::Auto, "auto", Some("ccache and sccache, if the channels have them")),
    (CompilerCacheMode::Off, "off", Some("Compile every file")),
];

pub const PRIORITY: &[Choice<Priority>] = &[
    (Priority::Strict, "strict", Some("A package comes from the first channel that has its name")),
    (
        Priority::Flexible,
        "flexible",
        Some("Later channels count too, where the first does not satisfy the requirements"),
    ),
    (Priority::Disabled, "disabled", Some("The newest version wins, whatever its channel")),
];

pub const TESTING: &[Choice<TestMode>] = &[
    (TestMode::Skip, "skip", Some("Run no tests")),
    (TestMode::Native, "native", Some("Test the packages that run on the host system")),
    (TestMode::NativeAndEmulated, "native-and-emulated", Some("Test the others too, under qemu")),
];

pub const SKIP_EXISTING: &[Choice<SkipExisting>] = &[
    (SkipExisting::None, "none", None),
    (SkipExisting::Local, "local", Some("Those in the output directory")),
    (SkipExisting::All, "all", Some("Those in any channel too")),
];

pub fn create_parser<T: Copy + Send + Sync>(choices: &'static [Choice<T>]) -> impl TypedValueParser<Value = T> {
    let possible_values = choices.iter().map(|(_, name, help)| match help {
        Some(help) => PossibleValue::new(name).help(help),
        None => PossibleValue::new(name),
    });
    PossibleValuesParser::new(possible_values).map(|actual| {
        let choice = choices.iter().find(|(_, name, _)| *name == actual);
        choice.expect("clap accepts only the possible values").0
    })
}

pub fn parse_pair(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).context("expected `KEY=VALUE`")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Splits at each comma, except before a comparison operator, where it is part of a version range.
pub fn split_variant_values(text: &str) -> Vec<String> {
    let mut values: Vec<String> = Vec::new();
    for part in text.split(',') {
        match values.last_mut() {
            Some(range) if part.starts_with(['<', '>', '=', '!', '~']) => *range += &format!(",{part}"),
            _ => values.push(part.to_owned()),
        }
    }
    values
}

/// Returns seconds since 1970.
pub fn parse_time(text: &str) -> Result<i64> {
    let timestamp = text.parse::<Timestamp>().or_else(|_| format!("{text}T00:00:00Z").parse()).ok();
    let timestamp =
        timestamp.context("expected a date such as `2026-03-15`, or a time such as `2026-03-15T12:00:00Z`")?;
    Ok(timestamp.as_second())
}

/// A number times the factor that `get_factor` returns for the unit after it, which is in lowercase.
fn parse_scaled(text: &str, get_factor: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let captures = regex!(r"^(\d+(?:\.\d+)?) ?([A-Za-z]*)$").captures(text)?;
    let number: f64 = captures[1].parse().ok()?;
    Some((number * get_factor(&captures[2].to_lowercase())? as f64) as u64)
}

pub fn parse_age(text: &str) -> Result<Duration> {
    let get_seconds = |unit: &str| match unit {
        "s" => Some(1),
        "m" => Some(60),
        "h" => Some(3600),
        "d" => Some(86_400),
        "w" => Some(604_800),
        _ => None,
    };
    parse_scaled(text, get_seconds).map(Duration::from_secs).context("expected a number and one of s, m, h, d and w")
}

/// Returns bytes. Every unit is a power of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let get_bytes = |unit: &str| {
        let power = ["", "k", "m", "g", "t"].iter().position(|prefix| *prefix == unit.trim_end_matches(['b', 'i']))?;
        Some(1 << (10 * power))
    };
    parse_scaled(text, get_bytes).context("expected a number, and one of K, M, G and T or none")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comma_in_a_version_range_separates_no_values() {
        let cases: [(&str, &[&str]); 4] = [
            ("cpu", &["cpu"]),
            ("cpu,gpu", &["cpu", "gpu"]),
            (">=1,<2,3", &[">=1,<2", "3"]),
            ("1,,2", &["1", "", "2"]),
        ];
        for (text, expected) in cases {
            assert_eq!(split_variant_values(text), expected);
        }
    }

    #[test]
    fn sizes_and_ages_have_units() {
        for (text, expected) in
            [("7", Some(7)), ("1.5K", Some(1536)), ("2 MiB", Some(2 << 20)), ("1P", None), ("G", None)]
        {
            assert_eq!(parse_size(text).ok(), expected, "{text}");
        }
        for (text, expected) in [("90s", Some(90)), ("0.5h", Some(1800)), ("2W", Some(1_209_600)), ("3", None)] {
            assert_eq!(parse_age(text).ok(), expected.map(Duration::from_secs), "{text}");
        }
    }
}
