//! Merges variant files into one configuration, and expands it into the combinations that a recipe distinguishes.

mod expand;
mod load;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::diagnostic::{create_hinted_error, suggest_spelling};
use crate::model::format_variant_value;
pub use expand::{MAX_BUILDS, check_build_count, expand_variants};
pub use load::{ConfigLayer, Dialect, VariantFileReader, normalize_key};

/// The keys of a variant file that are rules rather than axes. They apply only to `meta.yaml` recipes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// The pin arguments for each package, such as `min_pin` and `max_pin`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pin_run_as_build: BTreeMap<String, BTreeMap<String, String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_version: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore_build_only_deps: Vec<String>,
}

/// The merged variant files. A row of a zip group is the values of all its keys at one index.
#[derive(Debug, Clone, Default)]
pub struct VariantConfig {
    /// Every list has at least one value, and the lists of a zip group have equal lengths.
    values: BTreeMap<String, Vec<Value>>,
    zip_groups: Vec<Vec<String>>,
    pub policy: Policy,
}

impl VariantConfig {
    /// Merges `layers`. A later layer takes precedence.
    pub fn merge(layers: Vec<ConfigLayer>, dialect: Dialect) -> Result<Self> {
        let extend_keys: Vec<String> = layers.iter().flat_map(|layer| layer.extend_keys.clone()).collect();
        let mut config = Self::default();
        for layer in layers {
            config.add_zip_groups(&layer, dialect);
            config.extend_values(&layer, &extend_keys);
            config.apply_values(&layer, &extend_keys)?;
            config.check_zip_lengths(&layer)?;
            config.policy.pin_run_as_build.extend(layer.policy.pin_run_as_build);
            config.policy.ignore_version.extend(layer.policy.ignore_version);
            config.policy.ignore_build_only_deps.extend(layer.policy.ignore_build_only_deps);
        }
        Ok(config)
    }

    /// Adds the zip groups of `layer`. Groups with a common key are concatenated, in the order of their keys.
    fn add_zip_groups(&mut self, layer: &ConfigLayer, dialect: Dialect) {
        let Some(groups) = &layer.zip_groups else { return };
        if dialect == Dialect::Rattler {
            self.zip_groups.clear();
        }
        for group in &groups.items {
            let overlapping = self.zip_groups.extract_if(.., |other| other.iter().any(|key| group.contains(key)));
            let merged_group = overlapping.flatten().chain(group.iter().cloned()).unique().collect();
            self.zip_groups.push(merged_group);
        }
    }

    /// Appends the values that `layer` gives to `extend_keys`. Such a key has a single value, which is a list.
    fn extend_values(&mut self, layer: &ConfigLayer, extend_keys: &[String]) {
        for (key, values) in &layer.values {
            if extend_keys.contains(key) {
                let previous = self.values.get(key).and_then(|list| list[0].as_array()).into_iter().flatten();
                let combined = previous.chain(&values.items).cloned().unique().collect();
                self.values.insert(key.clone(), vec![combined]);
            }
        }
    }

    /// Applies the values of `layer` one zip group at a time, except those of `extend_keys`.
    fn apply_values(&mut self, layer: &ConfigLayer, extend_keys: &[String]) -> Result<()> {
        let mut applied_keys = extend_keys.to_vec();
        for key in layer.values.keys() {
            if !applied_keys.contains(key) {
                let group = self.list_zipped_keys(key);
                self.apply_group(&group, layer)?;
                applied_keys.extend(group);
            }
        }
        Ok(())
    }

    /// Applies the values that `layer` gives to the keys of `group`. Setting only some of the keys selects rows.
    fn apply_group(&mut self, group: &[String], layer: &ConfigLayer) -> Result<()> {
        let (set_keys, unset_keys): (Vec<_>, Vec<_>) = group.iter().partition(|key| layer.values.contains_key(*key));
        let row_count = unset_keys.iter().find_map(|key| self.values.get(*key)).map(Vec::len);
        for key in set_keys {
            let values = &layer.values[key].items;
            if row_count.is_none_or(|count| count == values.len()) || !self.values.contains_key(key) {
                self.values.insert(key.clone(), values.clone());
            } else if values.iter().all(|value| contains_value(self.get_values(key), value)) {
                self.retain_rows(key, |existing| contains_value(values, existing));
            } else {
                let other_keys = unset_keys.iter().map(|key| format!("`{key}`")).join(", ");
                let message = format!("`{key}` is zipped with {other_keys}, and this file gives it a new value");
                let hint = "set all keys of the group here".to_owned();
                return Err(layer.values[key].span.error(message).with_hint(hint).into());
            }
        }
        Ok(())
    }

    fn check_zip_lengths(&self, layer: &ConfigLayer) -> Result<()> {
        for group in &self.zip_groups {
            let lengths = group.iter().filter_map(|key| Some((key, self.values.get(key)?.len()))).collect_vec();
            if lengths.iter().map(|(_, length)| length).all_equal() {
                continue;
            }
            let counts = lengths.iter().map(|(key, length)| format!("`{key}` has {length}")).join(", ");
            let message = format!("zipped keys need the same number of values: {counts}");
            let key_span = group.iter().find_map(|key| layer.values.get(key)).map(|values| &values.span);
            let zip_keys_span = layer.zip_groups.as_ref().map(|groups| &groups.span);
            match key_span.or(zip_keys_span) {
                Some(span) => return Err(span.error(message).into()),
                None => bail!(message),
            }
        }
        Ok(())
    }

    fn find_zip_group(&self, key: &str) -> Option<&Vec<String>> {
        self.zip_groups.iter().find(|group| group.iter().any(|member| member == key))
    }

    /// The keys of the zip group of `key`, or only `key` if it is in no group.
    fn list_zipped_keys(&self, key: &str) -> Vec<String> {
        self.find_zip_group(key).cloned().unwrap_or_else(|| vec![key.to_owned()])
    }

    /// The name of the axis of `key`: the first key with values in its zip group, or else `key` itself.
    fn get_axis<'a>(&'a self, key: &'a str) -> &'a str {
        let mut members = self.find_zip_group(key).into_iter().flatten();
        members.find(|member| self.values.contains_key(*member)).map_or(key, String::as_str)
    }

    /// Retains the rows in which the value of `key` satisfies `predicate`.
    fn retain_rows(&mut self, key: &str, predicate: impl Fn(&Value) -> bool) {
        let row_mask: Vec<bool> = self.values[key].iter().map(predicate).collect();
        for member in self.list_zipped_keys(key) {
            if let Some(values) = self.values.get_mut(&member)
                && values.len() == row_mask.len()
            {
                let mut is_retained = row_mask.iter();
                values.retain(|_| is_retained.next() == Some(&true));
            }
        }
    }

    pub fn get_values(&self, key: &str) -> &[Value] {
        self.values.get(key).map_or(&[], Vec::as_slice)
    }

    pub fn has_several_values(&self, key: &str) -> bool {
        !self.get_values(key).iter().all_equal()
    }

    pub fn list_keys(&self) -> impl Iterator<Item = &String> {
        self.values.keys()
    }

    /// The first of `requested` that matches no value of `key`.
    fn find_unlisted_value<'a>(&self, key: &str, requested: &'a [Value]) -> Option<&'a Value> {
        requested.iter().find(|value| !self.get_values(key).iter().any(|listed| matches_argument(value, listed)))
    }

    /// Retains the rows in which `key` matches one of `requested`. A key without values is set to `requested`.
    pub fn select_values(&mut self, key: &str, requested: &[Value]) -> Result<()> {
        let listed = self.get_values(key).iter().map(format_variant_value).collect_vec();
        if !listed.is_empty()
            && let Some(unlisted) = self.find_unlisted_value(key, requested)
        {
            let unlisted = format_variant_value(unlisted);
            let hint = suggest_spelling(&unlisted, &listed).unwrap_or_else(|| {
                format!("its values are {}; a file given with `-m` can add others", listed.join(", "))
            });
            return Err(create_hinted_error(format!("the variant key `{key}` has no value `{unlisted}`"), hint));
        }
        self.override_values(key, requested);
        Ok(())
    }

    /// Like [`Self::select_values`], but if one of `requested` is unlisted, they replace the values of `key`, which
    /// leaves its zip group.
    pub fn override_values(&mut self, key: &str, requested: &[Value]) {
        if self.find_unlisted_value(key, requested).is_none() {
            self.retain_rows(key, |listed| requested.iter().any(|value| matches_argument(value, listed)));
            return;
        }
        for group in &mut self.zip_groups {
            group.retain(|member| member != key);
        }
        self.values.insert(key.to_owned(), requested.to_vec());
    }

    /// Sets `key` to `value` unless it already has values.
    pub fn set_default(&mut self, key: &str, value: &str) {
        self.values.entry(key.to_owned()).or_insert_with(|| vec![value.into()]);
    }
}

/// The version in a variant value, without wildcard and build string: `3.12.* *_cpython` gives `3.12`.
pub fn extract_version(value: &str) -> &str {
    value.split(' ').next().unwrap_or_default().trim_end_matches(".*")
}

/// Whether `values` contains `value`, compared as strings so that `1` equals `"1"`.
fn contains_value(values: &[Value], value: &Value) -> bool {
    values.iter().map(format_variant_value).contains(&format_variant_value(value))
}

/// Whether the command-line value `requested` selects `listed`: `3.12` selects `3.12.* *_cpython`.
pub fn matches_argument(requested: &Value, listed: &Value) -> bool {
    let requested = format_variant_value(requested);
    let listed = format_variant_value(listed);
    requested == listed || requested == extract_version(&listed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_argument_matches_the_whole_value_or_its_version() {
        for (requested, listed, expected) in [
            (json!("3.12"), json!("3.12.* *_cpython"), true),
            (json!("3.12.* *_cpython"), json!("3.12.* *_cpython"), true),
            (json!("3.1"), json!("3.12.* *_cpython"), false),
            (json!("3.12"), json!("3.12.1"), false),
            (json!("12"), json!(12), true),
        ] {
            assert_eq!(matches_argument(&requested, &listed), expected, "{requested} against {listed}");
        }
    }
}
