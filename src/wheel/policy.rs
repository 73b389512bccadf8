//! The manylinux policies (PEP 600): which libraries, in which versions, a wheel may expect of a system.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use regex::regex;

/// The policy of this glibc 2.x.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Policy(pub u32);

/// Each policy with the newest version that it has of [`VERSIONED_INTERFACES`].
const POLICIES: [(u32, [&str; 6]); 15] = [
    (5, ["3.4.8", "1.3.1", "4.2.0", "", "", ""]),
    (12, ["3.4.13", "1.3.3", "4.3.0", "", "1.2.2.4", ""]),
    (17, ["3.4.19", "1.3.7", "4.8.0", "4.7.0", "1.2.5.2", ""]),
    (24, ["3.4.22", "1.3.10", "4.8.0", "4.7.0", "1.2.5.2", "1.2"]),
    (26, ["3.4.22", "1.3.10", "4.8.0", "7.0.0", "1.2.5.2", "1.2"]),
    (27, ["3.4.24", "1.3.11", "7.0.0", "7.0.0", "1.2.9", "1.2"]),
    (28, ["3.4.24", "1.3.11", "7.0.0", "7.0.0", "1.2.9", "1.2"]),
    (31, ["3.4.28", "1.3.12", "7.0.0", "7.0.0", "1.2.9", "1.2"]),
    (34, ["3.4.29", "1.3.13", "7.0.0", "11.0", "1.2.9", "1.2"]),
    (35, ["3.4.30", "1.3.13", "12.0.0", "11.0", "1.2.9", "1.2"]),
    (36, ["3.4.30", "1.3.13", "12.0.0", "11.0", "1.2.9", "1.2"]),
    (37, ["3.4.30", "1.3.13", "12.0.0", "11.0", "1.2.12", "1.2"]),
    (38, ["3.4.30", "1.3.13", "12.0.0", "11.0", "1.2.12", "1.2"]),
    (39, ["3.4.33", "1.3.15", "14.0.0", "14.0.0", "1.2.12", "1.2"]),
    (41, ["3.4.33", "1.3.15", "14.0.0", "14.0.0", "1.2.12", "1.2"]),
];
/// The first `GCC` is that of x86, and the second that of other architectures.
const VERSIONED_INTERFACES: [&str; 6] = ["GLIBCXX", "CXXABI", "GCC", "GCC", "ZLIB", "LIBATOMIC"];

/// The policies also allow libexpat, which gains symbols without versions, so that no tag would be true.
const OTHER_SYSTEM_LIBRARIES: &str = "libatomic.so.1 libgcc_s.so.1 libstdc++.so.6 libz.so.1 libX11.so.6 \
    libXext.so.6 libXrender.so.1 libICE.so.6 libSM.so.6 libGL.so.1 libglib-2.0.so.0 libgobject-2.0.so.0 libgthread-2.0.so.0";

pub fn is_glibc_library(name: &str) -> bool {
    regex!(r"^(lib(c|m|mvec|dl|rt|anl|util|pthread|resolv)\.so\.\d|libnsl\.so\.1|ld(-linux[\w-]*|64)\.so\.\d)$")
        .is_match(name)
}

pub fn is_system_library(name: &str) -> bool {
    is_glibc_library(name) || OTHER_SYSTEM_LIBRARIES.split_whitespace().any(|allowed| allowed == name)
}

fn parse_numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|number| number.parse().ok()).collect()
}

fn is_x86(architecture: &str) -> bool {
    ["x86_64", "i686"].contains(&architecture)
}

impl Policy {
    /// A library that needs a newer policy than this one is bundled, unless the wheel's glibc symbols do too.
    pub const DEFAULT_LIMIT: Self = Self(28);

    pub fn get_oldest(architecture: &str) -> Self {
        match architecture {
            "riscv64" => Self(31),
            "loongarch64" => Self(36),
            _ if is_x86(architecture) => Self(5),
            _ => Self(17),
        }
    }

    /// The oldest policy that has the system library `name` at all.
    pub fn find_for_library(name: &str) -> Self {
        Self(if name == "libmvec.so.1" { 24 } else { 5 })
    }

    /// The oldest policy that has the symbol `version`, such as `GLIBCXX_3.4.21`. `None` if none does.
    pub fn find_for_version(version: &str, architecture: &str) -> Option<Self> {
        match version {
            "CXXABI_TM_1" => return Some(Self(17)),
            "CXXABI_FLOAT128" => return Some(Self(24)),
            "GLIBC_ABI_DT_RELR" => return Some(Self(36)),
            _ => {}
        }
        let (interface, number) = version.split_once('_')?;
        let required = parse_numbers(number)?;
        if interface == "GLIBC" {
            let minor = *required.get(1)?;
            return Some(Self(POLICIES.iter().map(|(own, _)| *own).find(|own| *own >= minor).unwrap_or(minor)));
        }
        let column = VERSIONED_INTERFACES.iter().position(|name| *name == interface)?;
        let column = column + usize::from(interface == "GCC" && !is_x86(architecture));
        let has_version = |newest: &str| parse_numbers(newest).is_some_and(|newest| newest >= required);
        POLICIES.iter().find(|(_, newest)| has_version(newest[column])).map(|(minor, _)| Self(*minor))
    }
}

impl FromStr for Policy {
    type Err = anyhow::Error;

    /// Takes a platform tag, with or without its architecture.
    fn from_str(tag: &str) -> Result<Self> {
        let captures = regex!(r"^manylinux(?:(1|2010|2014)|_2_(\d{1,3}))(?:_[a-z]\w*)?$").captures(tag);
        let captures = captures.with_context(|| format!("`{tag}` is not a tag such as `manylinux_2_28`"))?;
        Ok(Self(match captures.get(1).map(|alias| alias.as_str()) {
            Some("1") => 5,
            Some("2010") => 12,
            Some(_) => 17,
            None => captures[2].parse()?,
        }))
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "manylinux_2_{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_selects_the_oldest_policy_that_has_it() {
        for (version, architecture, expected) in [
            ("GLIBC_2.2.5", "x86_64", Some(5)),
            ("GLIBC_2.14", "x86_64", Some(17)),
            ("GLIBC_2.29", "x86_64", Some(31)),
            ("GLIBC_2.43", "x86_64", Some(43)),
            ("GLIBC_PRIVATE", "x86_64", None),
            ("GLIBCXX_3.4", "x86_64", Some(5)),
            ("GLIBCXX_3.4.21", "x86_64", Some(24)),
            ("GLIBCXX_3.4.32", "x86_64", Some(39)),
            ("GLIBCXX_3.4.34", "x86_64", None),
            ("GCC_4.8.0", "x86_64", Some(17)),
            ("GCC_11.0", "aarch64", Some(34)),
            ("ZLIB_1.2.0", "x86_64", Some(12)),
        ] {
            assert_eq!(Policy::find_for_version(version, architecture), expected.map(Policy), "{version}");
        }
    }
}
