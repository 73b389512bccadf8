//! Reads the files of a project, any of which may be missing.

use std::path::Path;

use anyhow::{Context, Result};
use regex::bytes::regex;
use serde_json::Value;

use crate::diagnostic::{File, normalize_text};
use crate::fs;

/// The names of the entries directly in `directory`, sorted.
pub fn list_entry_names(directory: &Path) -> Result<Vec<String>> {
    let entries = fs::walk(directory, |path, _| path.parent() == Some(Path::new("")))?;
    Ok(entries.into_iter().map(|(path, _)| path.to_string_lossy().into_owned()).collect())
}

/// Empty if `path` is not a file. It is Latin-1 if it declares that, as a Python source or a `DESCRIPTION` does.
/// Otherwise invalid UTF-8, such as a comment in a legacy encoding, is replaced.
pub fn read_optional_text(path: &Path) -> Result<String> {
    if !path.is_file() {
        return Ok(String::new());
    }
    let bytes = fs_err::read(path)?;
    let latin1_declaration =
        regex!(r"(?i-u)(?:\A(?:.*\n)?[ \t]*#.*coding[:=]|(?m:^)Encoding:)[ \t]*(?:latin[-_]?1|iso[-_]?8859[-_]1)\b");
    if latin1_declaration.is_match(&bytes) && str::from_utf8(&bytes).is_err() {
        return Ok(normalize_text(&bytes.into_iter().map(char::from).collect::<String>()));
    }
    Ok(normalize_text(&String::from_utf8_lossy(&bytes)))
}

/// `Value::Null` if `path` is not a file.
pub fn read_optional_toml(path: &Path) -> Result<Value> {
    if !path.is_file() {
        return Ok(Value::Null);
    }
    let file = File::read(path)?;
    toml::from_str(&file.text)
        .map_err(|error: toml::de::Error| file.get_span(error.span().unwrap_or_default()).error(error.message()))
        .context("invalid TOML")
}

pub fn get_string(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

/// The strings in `array`. Empty for any other type of value.
pub fn get_strings(array: &Value) -> Vec<String> {
    array.as_array().into_iter().flatten().filter_map(get_string).collect()
}

/// The keys of `table`. Empty for any other type of value.
pub fn get_keys(table: &Value) -> Vec<String> {
    table.as_object().into_iter().flat_map(|table| table.keys().cloned()).collect()
}
