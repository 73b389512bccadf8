//! Converts data files and JSON values to template values.

use anyhow::{Result, bail};
use minijinja::Value;
use minijinja::value::Serde;

pub fn to_jinja(value: &serde_json::Value) -> Value {
    Value::from(Serde(value))
}

/// Parses `text` as JSON, TOML or YAML. `format` is the format's file extension, in any case.
pub fn parse_data(text: &str, format: &str) -> Result<Value> {
    let data: serde_json::Value = match format.to_ascii_lowercase().as_str() {
        "json" => serde_json::from_str(text)?,
        "toml" => toml::from_str(text)?,
        "yaml" | "yml" => yaml_serde::from_str(text)?,
        other => bail!("`{other}` is not one of the formats json, toml and yaml"),
    };
    Ok(to_jinja(&data))
}
