//! Maps the package names of other ecosystems to those of the channels.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use pep508_rs::PackageName;

/// The name of each package in the channels, keyed by its normalized name.
type NameIndex = BTreeMap<String, String>;

/// Finds packages by their normalized name. The channels are read on first use.
pub struct PackageNames<'a> {
    index: LazyCell<NameIndex, Box<dyn FnOnce() -> NameIndex + 'a>>,
    /// Whether any build of the package with the given name depends on `python`.
    depends_on_python: &'a dyn Fn(&str) -> bool,
}

impl<'a> PackageNames<'a> {
    pub fn new<I: IntoIterator<Item = String>>(
        list_names: impl FnOnce() -> I + 'a,
        depends_on_python: &'a dyn Fn(&str) -> bool,
    ) -> Self {
        // If a channel has both `a-b` and `a_b`, one is an alias of the other, so either may win.
        let build_index = || list_names().into_iter().map(|name| (normalize_name(&name), name)).collect();
        Self { index: LazyCell::new(Box::new(build_index)), depends_on_python }
    }

    /// The channels' spelling of `name`, or `None` if they lack it. If they could not be read, the normalized name.
    pub(super) fn find_package(&self, name: &str) -> Option<String> {
        let normalized = normalize_name(name);
        if self.index.is_empty() {
            return Some(normalized);
        }
        self.index.get(&normalized).cloned()
    }

    /// The Python package `python-<name>` or `<name>-python`, if the channels have one and `name` itself is not a
    /// Python package there. conda-forge names a binding so when the library that it binds has the plain name.
    pub(super) fn find_python_binding(&self, name: &str) -> Option<String> {
        let library = self.index.get(name)?;
        let candidates = [format!("python-{name}"), format!("{name}-python")];
        let mut packages = candidates.iter().filter_map(|candidate| self.index.get(candidate));
        let binding = packages.find(|package| (self.depends_on_python)(package))?;
        (!(self.depends_on_python)(library)).then(|| binding.clone())
    }
}

/// The PEP 503 normalization of `name`, with whitespace as one more separator.
pub fn normalize_name(name: &str) -> String {
    let name = name.split_whitespace().join("-");
    match name.parse::<PackageName>() {
        Ok(normalized) => normalized.to_string(),
        // conda and CMake allow names that Python does not, such as `_openmp_mutex`.
        Err(_) => name.replace(['_', '.'], "-").to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_normalized() {
        for (name, expected) in [
            ("Friendly-Bard", "friendly-bard"),
            ("FrIeNdLy-._.-bArD", "friendly-bard"),
            (" My  Tool ", "my-tool"),
            ("_openmp_mutex", "-openmp-mutex"),
            ("Café", "café"),
        ] {
            assert_eq!(normalize_name(name), expected, "{name}");
        }
    }
}
