//! The inputs of one rendering, and a record of the variant keys that it read and the pins that it created.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use regex::regex;

use super::directory::RecipeDirectory;
use crate::model::{Dependency, HostEnvironment, Platforms, Requirement, Variant, format_variant_value, parse_spec};
use crate::yaml::Node;

/// The variant keys that may give the CUDA version, in order of precedence.
const CUDA_KEYS: [&str; 4] = ["cuda_compiler_version", "cuda_version", "cuda-version", "cudatoolkit"];

#[derive(Debug)]
pub struct Scope {
    pub directory: RecipeDirectory,
    pub variant: Variant,
    pub platforms: Platforms,
    pub host_environment: Arc<HostEnvironment>,
    read_keys: Mutex<BTreeSet<String>>,
    /// Dependencies that are known only after a solve. A template gets a token for each.
    pins: Mutex<Vec<Dependency>>,
}

impl Scope {
    pub fn new(
        directory: RecipeDirectory,
        variant: Variant,
        platforms: Platforms,
        host_environment: &Arc<HostEnvironment>,
    ) -> Arc<Self> {
        let host_environment = host_environment.clone();
        Arc::new(Self {
            directory,
            variant,
            platforms,
            host_environment,
            read_keys: Mutex::default(),
            pins: Mutex::default(),
        })
    }

    pub fn record_read(&self, key: &str) {
        self.read_keys.lock().insert(key.to_owned());
    }

    /// Looks up `key` in the variant, and records the read.
    pub fn read_value(&self, key: &str) -> Option<&serde_json::Value> {
        self.record_read(key);
        self.variant.get(key)
    }

    pub fn read_text(&self, key: &str) -> Option<String> {
        self.read_value(key).map(format_variant_value)
    }

    /// Like [`Self::read_text`], but does not record the read.
    pub fn peek_text(&self, key: &str) -> Option<String> {
        self.variant.get(key).map(format_variant_value)
    }

    /// The keys read since the last call.
    pub fn take_read_keys(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.read_keys.lock())
    }

    /// Stores `dependency`, and returns the token that represents it in a template's output.
    pub fn create_pin_token(&self, dependency: Dependency) -> String {
        let mut name = dependency.get_package_name();
        if name.is_empty() {
            name = "resolved".to_owned();
        }
        let mut pins = self.pins.lock();
        pins.push(dependency);
        format!("{name} __pin{}__", pins.len() - 1)
    }

    /// The dependency for `text`, which is a token and an optional build string.
    fn resolve_pin_token(&self, text: &str) -> Option<Dependency> {
        let captures = regex!(r"^\S+ __pin(\d+)__(?:\s+(\S+))?$").captures(text)?;
        let index: usize = captures[1].parse().ok()?;
        let mut dependency = self.pins.lock().get(index)?.clone();
        if let Dependency::Sibling(pin) | Dependency::Compatible(pin) = &mut dependency
            && let Some(build_string) = captures.get(2)
        {
            pin.build = Some(build_string.as_str().to_owned());
        }
        Some(dependency)
    }

    /// Reads a list of requirements, which may be nested once. `normalize` rewrites each spec that is not a pin.
    pub fn read_requirements(
        &self,
        list: Option<&Node>,
        normalize: impl Fn(&str) -> String,
    ) -> Result<Vec<Requirement>> {
        let mut requirements = Vec::new();
        for node in list.into_iter().flat_map(Node::iter_items).flat_map(Node::iter_items) {
            let text = node.expect_str()?.trim();
            if text.is_empty() {
                continue;
            }
            let dependency = if text.contains("__pin") || text.contains("__PIN") {
                self.resolve_pin_token(text).ok_or_else(|| {
                    let hint = "a pin is known only after the solve: only a build string may follow it".to_owned();
                    node.error("this changes the result of a pin function").with_hint(hint)
                })?
            } else {
                let spec = normalize(text);
                validate_spec(&spec, node)?;
                Dependency::Spec(spec)
            };
            requirements.push(Requirement { dependency, span: node.span.clone() });
        }
        Ok(requirements)
    }

    /// The virtual packages that the variant implies. A CUDA version counts only if it is in `used_variant`.
    pub fn list_virtual_packages(&self, used_variant: &Variant) -> BTreeMap<String, String> {
        let mut packages = BTreeMap::new();
        if self.peek_text("c_stdlib").is_none_or(|name| name == "sysroot")
            && let Some(version) = self.variant.get("c_stdlib_version").and_then(find_leading_version)
        {
            packages.insert("__glibc".to_owned(), version);
        }
        if let Some(version) = CUDA_KEYS.iter().find_map(|key| find_leading_version(used_variant.get(*key)?)) {
            packages.insert("__cuda".to_owned(), version);
        }
        packages
    }

    /// The channels in the variant's `channel_sources`.
    pub fn list_channels(&self) -> Vec<String> {
        let sources = self.peek_text("channel_sources").unwrap_or_default();
        sources.split(',').map(str::trim).filter(|name| !name.is_empty()).map(str::to_owned).collect()
    }

    /// The variant, restricted to `keys`.
    pub fn select_keys<'a>(&self, keys: impl IntoIterator<Item = &'a String>) -> Variant {
        keys.into_iter().filter_map(|key| Some((key.clone(), self.variant.get(key)?.clone()))).collect()
    }
}

fn validate_spec(spec: &str, node: &Node) -> Result<()> {
    // Most specs are a plain name, and parsing them all would take much of a rendering's time.
    let is_plain_name = spec.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_'));
    if is_plain_name {
        return Ok(());
    }
    let message = match parse_spec(spec) {
        Err(error) => error.to_string(),
        // The parser takes the remainder of a malformed range for a build string, which conda cannot read.
        Ok(parsed) if parsed.build.as_ref().is_some_and(|build| build.to_string().contains(['<', '>'])) => {
            format!("`{spec}` is not a valid requirement: its version range is malformed")
        }
        Ok(_) => return Ok(()),
    };
    let hint = "write it like `zlib`, `zlib 1.3.*` or `zlib >=1.2,<2`".to_owned();
    Err(node.error(message).with_hint(hint).into())
}

/// The dotted number at the start of `value`.
fn find_leading_version(value: &serde_json::Value) -> Option<String> {
    regex!(r"^\d+(\.\d+)*").find(&format_variant_value(value)).map(|version| version.as_str().to_owned())
}
