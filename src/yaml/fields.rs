//! Reads a YAML map key by key, then rejects the keys that were not read.

use std::str::FromStr;

use anyhow::{Result, bail};

use super::Node;
use crate::diagnostic::{Diagnostic, find_similar_name};

/// The maximum number of unknown keys that are reported for one map.
const MAX_UNKNOWN_KEY_COUNT: usize = 20;

pub struct Fields<'a> {
    node: Option<&'a Node>,
    section: &'static str,
    known_keys: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// An absent or null section reads as an empty one.
    pub fn new(node: impl Into<Option<&'a Node>>, section: &'static str) -> Result<Self> {
        let node = node.into().filter(|node| !node.is_null());
        if let Some(node) = node {
            node.expect_map()?;
        }
        Ok(Self { node, section, known_keys: Vec::new() })
    }

    /// Quotes `section` if it is a key, and not a phrase such as "an output".
    fn format_section_name(&self) -> String {
        if self.section.contains(' ') { self.section.to_owned() } else { format!("`{}`", self.section) }
    }

    pub fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        self.known_keys.push(key);
        self.node?.get(key)
    }

    /// Accepts `keys`, which have no effect on Linux or are read elsewhere.
    pub fn accept_keys(&mut self, keys: &[&'static str]) {
        self.known_keys.extend(keys);
    }

    /// Rejects `keys`, which belong to the format but are not implemented. The value `false` is accepted.
    pub fn reject_unsupported_keys(&mut self, keys: &[&'static str]) -> Result<()> {
        for key in keys {
            if let Some(node) = self.get(key).filter(|node| node.as_bool() != Some(false)) {
                return Err(node.error(format!("`{key}` in {} is not supported", self.format_section_name())).into());
            }
        }
        Ok(())
    }

    pub fn get_required(&mut self, key: &'static str) -> Result<&'a Node> {
        if let Some(node) = self.get(key) {
            return Ok(node);
        }
        let message = format!("{} has no `{key}`", self.format_section_name());
        let Some(node) = self.node else { bail!(message) };
        for (actual_key, (span, _)) in node.expect_map()? {
            if let Some(suggestion) = find_similar_name(actual_key, [key]) {
                return Err(span.error(message).with_suggested_key(suggestion).into());
            }
        }
        Err(node.error(message).with_hint(format!("add `{key}:` here")).into())
    }

    pub fn get_section(&mut self, key: &'static str) -> Result<Fields<'a>> {
        Fields::new(self.get(key), key)
    }

    pub fn get_string(&mut self, key: &'static str) -> Result<Option<String>> {
        self.get(key).map(|node| node.expect_str().map(str::to_owned)).transpose()
    }

    pub fn get_strings(&mut self, key: &'static str) -> Result<Vec<String>> {
        self.get(key).map_or(Ok(Vec::new()), Node::expect_strings)
    }

    pub fn iter_items(&mut self, key: &'static str) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.get(key).into_iter().flat_map(Node::iter_items)
    }

    pub fn get_bool_or(&mut self, key: &'static str, default: bool) -> Result<bool> {
        self.get(key).map_or(Ok(default), Node::expect_bool)
    }

    pub fn get_integer<T: FromStr>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.get(key).map(Node::expect_integer).transpose()
    }

    /// Returns an error for each of the first keys that were neither read nor accepted.
    pub fn list_unknown_key_errors(&self) -> Vec<Diagnostic> {
        let Some(map) = self.node.and_then(|node| node.expect_map().ok()) else { return Vec::new() };
        let unknown_entries = map.iter().filter(|(key, _)| !self.known_keys.contains(&key.as_str()));
        let mut errors = Vec::new();
        for (key, (span, _)) in unknown_entries.take(MAX_UNKNOWN_KEY_COUNT) {
            let error = span.error(format!("unknown key `{key}` in {}", self.format_section_name()));
            errors.push(match find_similar_name(key, &self.known_keys) {
                Some(suggestion) => error.with_suggested_key(suggestion),
                None => error.with_hint(format!("the keys here are {}", self.known_keys.join(", "))),
            });
        }
        errors
    }

    /// Fails if the map has a key that was neither read nor accepted.
    pub fn reject_unknown_keys(self) -> Result<()> {
        match self.list_unknown_key_errors().into_iter().next() {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }
}
