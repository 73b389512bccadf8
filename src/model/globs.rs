//! Patterns for relative paths. A pattern that matches a directory matches everything below it.

use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use serde::{Serialize, Serializer};

#[derive(Debug, Clone, Default)]
pub struct Globs {
    patterns: Vec<String>,
    set: GlobSet,
    /// For each glob in `set`, the index in `patterns` of the pattern that it was compiled from.
    pattern_indices: Vec<usize>,
    star_matches_slash: bool,
}

impl Globs {
    /// Compiles rattler-build's patterns, in which `*` also matches `/`.
    pub fn new(patterns: Vec<String>) -> Result<Self> {
        Self::compile(patterns, true)
    }

    /// Compiles conda-build's shell patterns, in which only `**` matches `/`.
    pub fn from_shell_patterns(patterns: Vec<String>) -> Result<Self> {
        Self::compile(patterns, false)
    }

    pub fn match_all() -> Self {
        static ALL: LazyLock<Globs> =
            LazyLock::new(|| Globs::new(vec!["**".to_owned()]).expect("a literal pattern is valid"));
        ALL.clone()
    }

    fn compile(patterns: Vec<String>, star_matches_slash: bool) -> Result<Self> {
        let mut builder = GlobSetBuilder::new();
        let mut pattern_indices = Vec::new();
        for (index, pattern) in patterns.iter().enumerate() {
            let stem = pattern.strip_prefix("./").unwrap_or(pattern).trim_end_matches('/');
            let stem = if matches!(stem, "" | ".") { "**" } else { stem };
            for glob in [stem.to_owned(), format!("{stem}/**")] {
                let glob = GlobBuilder::new(&glob).literal_separator(!star_matches_slash).build();
                builder.add(glob.map_err(|error| anyhow!("`{pattern}` is not a valid pattern: {}", error.kind()))?);
                pattern_indices.push(index);
            }
        }
        Ok(Self { patterns, set: builder.build()?, pattern_indices, star_matches_slash })
    }

    pub fn patterns(&self) -> &[String] {
        &self.patterns
    }

    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        self.set.is_match(path)
    }

    /// Lists the patterns that match none of `paths`.
    pub fn list_unmatched<P: AsRef<Path>>(&self, paths: impl IntoIterator<Item = P>) -> Vec<&str> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut is_matched = vec![false; self.patterns.len()];
        for glob_index in paths.into_iter().flat_map(|path| self.set.matches(path)) {
            is_matched[self.pattern_indices[glob_index]] = true;
        }
        let unmatched = self.patterns.iter().zip(is_matched).filter(|(_, is_matched)| !is_matched);
        unmatched.map(|(pattern, _)| pattern.as_str()).collect()
    }

    /// Compiles the result of applying `transform` to each pattern, with the same syntax.
    pub fn map_patterns(&self, transform: impl Fn(&str) -> String) -> Result<Self> {
        Self::compile(self.patterns.iter().map(|pattern| transform(pattern)).collect(), self.star_matches_slash)
    }
}

impl Serialize for Globs {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.patterns.serialize(serializer)
    }
}

/// Paths that match `include` (or any, if that is empty) and not `exclude`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct PathFilter {
    pub include: Globs,
    pub exclude: Globs,
}

impl PathFilter {
    pub fn from_include(include: Globs) -> Self {
        Self { include, exclude: Globs::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn matches(&self, path: impl AsRef<Path>) -> bool {
        (self.include.is_empty() || self.include.matches(&path)) && !self.exclude.matches(&path)
    }
}
