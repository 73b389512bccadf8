//! Determines the glibc that a set of packages needs.

use rattler_conda_types::{PackageRecord, Version};

use crate::model::{parse_spec, parse_spec_name};

/// The versions that conda-forge has a sysroot for. An older glibc has no `C.UTF-8` locale.
pub(super) const GLIBC_VERSIONS: [&str; 3] = ["2.28", "2.34", "2.39"];

/// The oldest glibc that satisfies `records`, unless that is the first of [`GLIBC_VERSIONS`].
pub(super) fn find_required_glibc<'a>(records: impl Iterator<Item = &'a PackageRecord>) -> Option<String> {
    let specs = records.flat_map(|record| &record.depends).filter(|spec| spec.starts_with("__glibc"));
    let mut required: Option<Version> = None;
    for spec in specs.filter(|spec| parse_spec_name(spec) == "__glibc") {
        let Some(range) = parse_spec(spec).ok().and_then(|spec| spec.version) else { continue };
        let lower_bound = regex::regex!(r">=(\d+\.\d+)").captures(spec).and_then(|captures| captures.get(1));
        let candidates = GLIBC_VERSIONS.into_iter().chain(lower_bound.map(|bound| bound.as_str()));
        let oldest = candidates.filter_map(|text| text.parse().ok()).find(|version| range.matches(version));
        required = required.max(oldest);
    }
    required.map(|version| version.to_string()).filter(|version| version != GLIBC_VERSIONS[0])
}

#[cfg(test)]
mod tests {
    use rattler_conda_types::package::BuildString;
    use rattler_conda_types::{PackageName, VersionWithSource};

    use super::*;

    #[test]
    fn the_required_glibc_is_the_oldest_sysroot_that_every_bound_allows() {
        let cases: [(&[&str], Option<&str>); 6] = [
            (&[], None),
            (&["__glibc >=2.17,<3.0.a0", "__glibc", "__glibcxx >=9"], None),
            (&["__glibc >=2.28", "__glibc >=2.30,<3.0.a0"], Some("2.34")),
            (&["__glibc >=2.39", "__glibc >=2.34"], Some("2.39")),
            (&["__glibc >2.34"], Some("2.39")),
            (&["__glibc >=2.42"], Some("2.42")),
        ];
        for (depends, expected) in cases {
            let version: VersionWithSource = "1".parse().unwrap();
            let mut record =
                PackageRecord::new(PackageName::new_unchecked("a"), version, BuildString::new_unchecked("0"));
            record.depends = depends.iter().map(|spec| (*spec).to_owned()).collect();
            assert_eq!(find_required_glibc([&record].into_iter()).as_deref(), expected, "{depends:?}");
        }
    }
}
