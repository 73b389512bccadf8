//! Compatibility tags (PEP 425): the Python versions, ABIs and platforms that a wheel supports.

use std::fmt;

use anyhow::{Result, bail, ensure};
use rattler::install::PythonInfo;
use regex::regex;

/// A compressed tag set: each field may list alternatives, separated by dots.
#[derive(Clone)]
pub struct Tags {
    pub python: String,
    pub abi: String,
    pub platform: String,
}

impl Tags {
    /// Fails unless one of the tags matches `python` on Linux with glibc, on one of `architectures`.
    pub fn check_compatible(&self, python: &PythonInfo, architectures: &[&str]) -> Result<()> {
        ensure!(
            self.platform.split('.').any(|tag| supports_platform(tag, architectures)),
            "its platform tag is `{}`, expected `any`, or `linux` or `manylinux` for {}",
            self.platform,
            architectures[0]
        );
        let is_supported =
            |python_tag| self.abi.split('.').any(|abi_tag| supports_interpreter(python_tag, abi_tag, python));
        let (major, minor) = python.short_version;
        ensure!(
            self.python.split('.').any(is_supported),
            "`{}-{}` is not for Python {major}.{minor} ({}), which the host environment has",
            self.python,
            self.abi,
            format_abi_tag(python)
        );
        Ok(())
    }
}

impl fmt::Display for Tags {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}-{}-{}", self.python, self.abi, self.platform)
    }
}

/// Splits a wheel's `file_name` into the part before its tags, and the tags.
pub fn parse_file_name(file_name: &str) -> Result<(String, Tags)> {
    let components: Vec<&str> = file_name.strip_suffix(".whl").unwrap_or_default().split('-').collect();
    let [ref stem @ .., python, abi, platform] = components[..] else {
        bail!("its file name is not of the form `NAME-VERSION-PYTHON-ABI-PLATFORM.whl`");
    };
    Ok((stem.join("-"), Tags { python: python.to_owned(), abi: abi.to_owned(), platform: platform.to_owned() }))
}

/// The Python tag of `python`, such as `cp312`.
pub fn format_python_tag(python: &PythonInfo) -> String {
    let (major, minor) = python.short_version;
    format!("cp{major}{minor}")
}

/// The ABI tag of `python`, such as `cp312` or `cp313t`.
pub fn format_abi_tag(python: &PythonInfo) -> String {
    let abi_flags = if python.short_version < (3, 8) {
        "m"
    } else if is_free_threaded(python) {
        "t"
    } else {
        ""
    };
    format_python_tag(python) + abi_flags
}

fn is_free_threaded(python: &PythonInfo) -> bool {
    python.site_packages_path.iter().any(|name| regex!(r"^python[\d.]+t$").is_match(&name.to_string_lossy()))
}

fn supports_interpreter(python_tag: &str, abi_tag: &str, python: &PythonInfo) -> bool {
    let Some(captures) = regex!(r"^(py|cp)(\d)(\d*)$").captures(python_tag) else { return false };
    let (_, [implementation, tag_major, tag_minor]) = captures.extract();
    let (major, minor) = python.short_version;
    let is_same_or_older = tag_major.parse() == Ok(major) && tag_minor.parse().unwrap_or(0) <= minor;
    let is_exact = python_tag == format_python_tag(python);
    match abi_tag {
        "none" => is_exact || (implementation == "py" && is_same_or_older),
        "abi3" => implementation == "cp" && is_same_or_older && !is_free_threaded(python),
        "abi3t" => implementation == "cp" && is_same_or_older && is_free_threaded(python),
        // Python 2.7 is built with wide Unicode, which adds the ABI flag `u`.
        _ => is_exact && abi_tag.trim_end_matches('u') == format_abi_tag(python),
    }
}

/// A wheel that was created from a directory has the tag `linux` until `Wheel::retag` adds the architecture.
fn supports_platform(platform_tag: &str, architectures: &[&str]) -> bool {
    if ["any", "linux"].contains(&platform_tag) {
        return true;
    }
    let captures = regex!(r"^(?:linux|manylinux(?:1|2010|2014|_\d+_\d+))_(\w+)$").captures(platform_tag);
    captures.is_some_and(|captures| architectures.contains(&&captures[1]))
}

#[cfg(test)]
mod tests {
    use rattler_conda_types::Subdir;

    use super::*;

    #[test]
    fn tags_are_compared_with_the_host_python() {
        let create_python = |site_packages| {
            PythonInfo::from_version(&"3.13.1".parse().unwrap(), site_packages, Subdir::Linux64).unwrap()
        };
        let pythons = [create_python(None), create_python(Some("lib/python3.13t/site-packages"))];
        for (text, expected) in [
            ("py3-none-any", [true, true]),
            ("py2.py3-none-any", [true, true]),
            ("py310-none-linux_x86_64", [true, true]),
            ("cp313-cp313-manylinux2014_x86_64.manylinux_2_17_x86_64", [true, false]),
            ("cp313-cp313t-linux_x86_64", [false, true]),
            ("cp39-abi3-manylinux_2_28_x86_64", [true, false]),
            ("cp314-abi3-linux_x86_64", [false, false]),
            ("cp312-none-any", [false, false]),
            ("py314-none-any", [false, false]),
            ("py2-none-any", [false, false]),
            ("pp310-pypy310_pp73-linux_x86_64", [false, false]),
            ("py3-none-musllinux_1_2_x86_64", [false, false]),
            ("py3-none-manylinux2014_aarch64", [false, false]),
            ("py3-none-macosx_11_0_x86_64", [false, false]),
        ] {
            let (_, tags) = parse_file_name(&format!("a-1.0-{text}.whl")).unwrap();
            let actual = pythons.each_ref().map(|python| tags.check_compatible(python, &["x86_64"]).is_ok());
            assert_eq!(actual, expected, "{text}");
        }
    }
}
