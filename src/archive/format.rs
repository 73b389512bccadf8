//! The archive format and the compression level of a package.

use std::ops::RangeInclusive;
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Conda,
    TarBz2,
}

impl Format {
    fn compression_levels(self) -> RangeInclusive<i32> {
        match self {
            Self::Conda => -7..=22,
            Self::TarBz2 => 1..=9,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ArchiveOptions {
    pub format: Format,
    /// The compression level. If `None`, it depends on the size of the payload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub level: Option<i32>,
}

impl ArchiveOptions {
    pub fn extension(self) -> &'static str {
        match self.format {
            Format::Conda => ".conda",
            Format::TarBz2 => ".tar.bz2",
        }
    }
}

/// `conda`, `tar-bz2` or either with `:LEVEL`, as rattler-build spells them; `2` and `1` are conda-build's names.
impl FromStr for ArchiveOptions {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, level) = text.split_once(':').unwrap_or((text, "default"));
        let format = match name.replace(['-', '_', '.'], "").to_ascii_lowercase().as_str() {
            "conda" | "2" => Format::Conda,
            "tarbz2" | "1" => Format::TarBz2,
            _ => bail!("unknown format `{name}`, expected `conda` or `tar-bz2`"),
        };
        let valid_levels = format.compression_levels();
        let level = match level {
            "default" => None,
            "min" | "lowest" => Some(*valid_levels.start()),
            "max" | "highest" => Some(*valid_levels.end()),
            _ => match level.parse() {
                Ok(number) if valid_levels.contains(&number) => Some(number),
                _ => bail!("invalid compression level `{level}`, expected one of {valid_levels:?}"),
            },
        };
        Ok(Self { format, level })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formats_and_levels_are_parsed() {
        for (text, format, level) in [
            ("conda", Format::Conda, None),
            ("2", Format::Conda, None),
            ("conda:max", Format::Conda, Some(22)),
            ("conda:-7", Format::Conda, Some(-7)),
            (".tar.bz2", Format::TarBz2, None),
            ("tar-bz2:min", Format::TarBz2, Some(1)),
        ] {
            assert_eq!(text.parse::<ArchiveOptions>().unwrap(), ArchiveOptions { format, level }, "{text}");
        }
        for text in ["zip", "conda:23", "tar-bz2:0", "conda:fast"] {
            assert!(text.parse::<ArchiveOptions>().is_err(), "{text}");
        }
    }
}
