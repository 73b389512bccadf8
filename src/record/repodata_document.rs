//! Repodata as untyped JSON, which preserves unknown keys: package records, their sections, and run exports.

use itertools::Itertools;
use rattler_conda_types::RepodataRevision;
use rattler_conda_types::package::RunExportsJson;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::parse_spec;

pub type Record = Map<String, Value>;

/// The record key for the time at which a package was first indexed, in Unix milliseconds (CEP 47).
pub const INDEXED_TIMESTAMP: &str = "indexed_timestamp";

/// The record key for the digest of a package's attestations (CEP 50).
pub const ATTESTATIONS_SHA256: &str = "attestations_sha256";

/// The JSON pointer of each section of a repodata document, and the extension that its keys omit (CEP 48).
pub const SECTIONS: [(&str, &str); 4] =
    [("/packages", ""), ("/packages.conda", ""), ("/v3/tar.bz2", ".tar.bz2"), ("/v3/conda", ".conda")];

/// The path of the run exports in a package.
pub const RUN_EXPORTS_PATH: &str = "info/run_exports.json";

/// A package's `info/run_exports.json`.
pub struct RunExportsFile {
    pub exports: RunExportsJson,
    /// The JSON object for an index, with unknown keys and empty lists preserved.
    pub object: Record,
}

/// Parses a package's `info/run_exports.json`.
pub fn parse_run_exports(bytes: &[u8]) -> serde_json::Result<RunExportsFile> {
    let value = match serde_json::from_slice(bytes)? {
        // CEP 34 allows a list of specs, which are weak exports.
        Value::Array(specs) if specs.iter().all(Value::is_string) => json!({ "weak": specs }),
        // rattler also accepts a list of lists, in the order of the fields of `RunExportsJson`.
        lists @ Value::Array(_) => serde_json::to_value(RunExportsJson::deserialize(lists)?)?,
        other => other,
    };
    Ok(RunExportsFile { exports: RunExportsJson::deserialize(&value)?, object: serde_json::from_value(value)? })
}

/// Parses a repodata document. An empty file equals `{}` (CEP 36).
pub fn parse_document(bytes: &[u8]) -> serde_json::Result<Value> {
    if bytes.trim_ascii().is_empty() {
        return Ok(Record::new().into());
    }
    serde_json::from_slice::<Record>(bytes).map(Value::Object)
}

/// The file name and the record of each conda package in `document`, those under `v3` last.
pub fn list_records(document: &Value) -> impl Iterator<Item = (String, &Record)> {
    SECTIONS.into_iter().flat_map(|(pointer, extension)| {
        let records = document.pointer(pointer).and_then(Value::as_object).into_iter().flatten();
        records.filter_map(move |(key, record)| Some((format!("{key}{extension}"), record.as_object()?)))
    })
}

/// The string at `key`, or `""` if `record` has none.
pub fn get_string<'a>(record: &'a Record, key: &str) -> &'a str {
    record.get(key).and_then(Value::as_str).unwrap_or_default()
}

pub fn get_integer(record: &Record, key: &str) -> Option<i64> {
    record.get(key).and_then(Value::as_i64)
}

/// Sets `key` to `value`. `None` and `null` remove `key`.
pub fn set_value(record: &mut Record, key: &str, value: Option<&Value>) {
    match value {
        None | Some(Value::Null) => record.shift_remove(key),
        Some(value) => record.insert(key.to_owned(), value.clone()),
    };
}

/// The keys whose values differ between two records, sorted.
pub fn list_differences(first: &Record, second: &Record) -> Vec<String> {
    let keys = first.keys().chain(second.keys());
    keys.filter(|key| first.get(*key) != second.get(*key)).sorted_unstable().dedup().cloned().collect()
}

fn is_v3_spec(spec: &str) -> bool {
    spec.contains('[') && parse_spec(spec).is_ok_and(|spec| spec.required_repodata_revision() == RepodataRevision::V3)
}

/// Whether a client without support for CEP 48 would misread `record`.
pub fn requires_v3(record: &Record) -> bool {
    let get_array = |key: &str| record.get(key).and_then(Value::as_array).into_iter().flatten();
    let has_extras = record.get("extra_depends").and_then(Value::as_object).is_some_and(|extras| !extras.is_empty());
    has_extras
        || get_array("flags").next().is_some()
        || ["schema_version", "repodata_revision"].iter().any(|key| get_integer(record, key) >= Some(3))
        || get_array("depends").chain(get_array("constrains")).filter_map(Value::as_str).any(is_v3_spec)
}

/// Sorts the keys, and writes the specs of a `v3` record in the bracket form that CEP 48 requires.
pub fn normalize_record(record: &mut Record) {
    record.sort_keys();
    if !requires_v3(record) {
        return;
    }
    for key in ["depends", "constrains", "extra_depends"] {
        if let Some(specs) = record.get_mut(key) {
            normalize_specs(specs);
        }
    }
}

fn normalize_specs(value: &mut Value) {
    match value {
        Value::Object(groups) => {
            for specs in groups.values_mut() {
                normalize_specs(specs);
            }
        }
        Value::Array(specs) => {
            for spec in specs {
                normalize_specs(spec);
            }
        }
        Value::String(spec) => {
            if let Some(canonical) = parse_spec(spec).ok().and_then(|parsed| parsed.to_canonical_string().ok()) {
                *spec = canonical;
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn run_exports_are_parsed_from_objects_and_lists() {
        let cases = [
            (r#"{"strong": ["a"], "other": 1}"#, json!({"strong": ["a"], "other": 1}), json!({"strong": ["a"]})),
            (r#"["a >=1"]"#, json!({"weak": ["a >=1"]}), json!({"weak": ["a >=1"]})),
            ("[]", json!({"weak": []}), json!({})),
            (r#"[[], ["a"]]"#, json!({"strong": ["a"]}), json!({"strong": ["a"]})),
        ];
        for (input, expected_object, expected_exports) in cases {
            let file = parse_run_exports(input.as_bytes()).unwrap();
            assert_eq!(Value::Object(file.object), expected_object, "{input}");
            assert_eq!(serde_json::to_value(file.exports).unwrap(), expected_exports, "{input}");
        }
    }

    #[test]
    fn invalid_run_exports_are_rejected() {
        for input in ["", "null", r#""a""#, "[1]", r#"{"weak": "a"}"#] {
            assert!(parse_run_exports(input.as_bytes()).is_err(), "{input}");
        }
    }
}
