//! Reads the options of a setuptools project from `setup.py` and `setup.cfg`, without running any code.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::regex;
use serde_json::{Map, Value};

use super::marker::parse_marker;
use super::project_files::{get_strings, read_optional_text};
use super::python_literals::{UNKNOWN_ARGUMENTS, read_setup_arguments};

/// Modules that a `setup.py` commonly imports, and the PyPI names of their packages.
const BUILD_MODULES: [(&str, &str); 4] =
    [("Cython", "cython"), ("numpy", "numpy"), ("pybind11", "pybind11"), ("setuptools_rust", "setuptools-rust")];

/// The keyword arguments of `setup()`, and the equivalent options in `setup.cfg`.
pub struct SetupOptions {
    directory: PathBuf,
    /// The text of `setup.py`. Empty if there is none.
    source: String,
    /// `Value::Null` for an option that only running code would determine.
    values: Map<String, Value>,
}

impl SetupOptions {
    pub fn read(directory: &Path) -> Result<Self> {
        let source = read_optional_text(&directory.join("setup.py"))?;
        let mut values = read_config_options(directory)?;
        if !source.is_empty() {
            values.extend(read_setup_arguments(&source));
        }
        Ok(Self { directory: directory.to_owned(), source, values })
    }

    /// Whether only running code would determine the option `key`.
    pub fn is_dynamic(&self, key: &str) -> bool {
        self.values.get(key).map_or(self.values.contains_key(UNKNOWN_ARGUMENTS), Value::is_null)
    }

    pub fn get_string(&self, key: &str) -> Option<String> {
        Some(self.values.get(key)?.as_str()?.trim().to_owned())
    }

    pub fn has_extension_modules(&self) -> bool {
        regex!(r"\b(ext_modules|cffi_modules)\b").is_match(&self.source)
    }

    /// In PEP 508 syntax. `None` if they are dynamic, or if the project has no options for setuptools.
    pub fn list_run_requirements(&self) -> Option<Vec<String>> {
        if self.values.is_empty() || self.is_dynamic("install_requires") {
            return None;
        }
        let mut requirements = self.list_lines("install_requires");
        // An extra with only a marker in its name is always enabled.
        for (extra, value) in self.values.get("extras_require").and_then(Value::as_object).into_iter().flatten() {
            if let Some(marker) = extra.strip_prefix(':') {
                requirements.extend(split_lines(value).iter().map(|requirement| format!("{requirement}; {marker}")));
            }
        }
        Some(requirements)
    }

    /// The requirements in `requirements.txt`, if `setup.py` names that file and it contains no options for pip.
    pub fn read_requirements_file(&self) -> Result<Option<Vec<String>>> {
        let path = self.directory.join("requirements.txt");
        if !regex!(r#"["']requirements\.txt["']"#).is_match(&self.source) || !path.is_file() {
            return Ok(None);
        }
        let lines = split_lines(&read_optional_text(&path)?.into());
        let is_requirement = |line: &String| regex!(r"^\w[\w.-]*\s*($|[\[(<>=!~;@])").is_match(line);
        Ok(lines.iter().all(is_requirement).then_some(lines))
    }

    /// In PEP 508 syntax: `setup_requires`, and the well-known packages that `setup.py` imports.
    pub fn list_build_requirements(&self) -> Vec<String> {
        let mut requirements = self.list_lines("setup_requires");
        for captures in regex!(r"(?m)^[ \t]*(?:from|import)[ \t]+(\w+)").captures_iter(&self.source) {
            let Some((_, name)) = BUILD_MODULES.iter().find(|(module, _)| *module == &captures[1]) else { continue };
            if !requirements.iter().any(|requirement| requirement.to_lowercase().starts_with(name)) {
                requirements.push((*name).to_owned());
            }
        }
        requirements
    }

    /// The names of the console and GUI scripts.
    pub fn list_commands(&self) -> Vec<String> {
        let Some(entry_points) = self.values.get("entry_points") else { return Vec::new() };
        let declarations = ["console_scripts", "gui_scripts"].iter().flat_map(|key| split_lines(&entry_points[key]));
        declarations.filter_map(|declaration| Some(declaration.split_once('=')?.0.trim().to_owned())).collect()
    }

    /// The top-level modules in `py_modules`.
    pub fn list_modules(&self) -> Vec<String> {
        let mut modules = self.list_lines("py_modules");
        modules.retain(|module| regex!(r"^[A-Za-z]\w*$").is_match(module));
        modules
    }

    fn list_lines(&self, key: &str) -> Vec<String> {
        self.values.get(key).map(split_lines).unwrap_or_default()
    }
}

/// The non-empty lines of `value`, a string or a list of strings, without comments.
fn split_lines(value: &Value) -> Vec<String> {
    let text = value.as_str().map_or_else(|| get_strings(value).join("\n"), str::to_owned);
    let code = regex!(r"(?m)(^|[ \t])#.*").replace_all(&text, "");
    code.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

/// The options in the `setup.cfg` of `directory`, keyed like the arguments of `setup()`.
fn read_config_options(directory: &Path) -> Result<Map<String, Value>> {
    let mut options = Map::new();
    for ((section, key), text) in parse_ini(&read_optional_text(&directory.join("setup.cfg"))?) {
        match section.as_str() {
            "metadata" | "options" => {
                let key = key.replace('-', "_");
                let value = expand_directive(directory, expand_inline_list(&key, &text).trim())?;
                options.insert(key, value);
            }
            "options.entry_points" => {
                if let Value::Object(groups) = options.entry("entry_points").or_insert(Map::new().into()) {
                    groups.insert(key, text.into());
                }
            }
            _ => {}
        }
    }
    Ok(options)
}

/// Puts each item of the list option `key` on a line of its own, if `text` is a single line as setuptools permits.
fn expand_inline_list(key: &str, text: &str) -> String {
    if text.trim_end().contains('\n') || regex!(r"^\s*(file|attr):").is_match(text) {
        return text.to_owned();
    }
    match key {
        "py_modules" => text.replace(',', "\n"),
        "install_requires" | "setup_requires" => {
            // setuptools splits at each `;`, but a marker is never a requirement.
            let get_separator = |item: &str| if parse_marker(item.trim()).is_ok() { ";" } else { "\n" };
            text.split(';').flat_map(|item| [get_separator(item), item]).collect()
        }
        _ => text.to_owned(),
    }
}

/// The value of the `setup.cfg` option `text`, which may be a `file:` or `attr:` directive.
fn expand_directive(directory: &Path, text: &str) -> Result<Value> {
    if text.starts_with("attr:") {
        return Ok(Value::Null);
    }
    let Some(paths) = text.strip_prefix("file:") else { return Ok(text.into()) };
    let mut contents = Vec::new();
    for path in paths.split(',') {
        contents.push(read_optional_text(&directory.join(path.trim()))?);
    }
    Ok(contents.join("\n").into())
}

/// The value of each option in `text`, by section and key. An indented line continues the preceding value.
fn parse_ini(text: &str) -> BTreeMap<(String, String), String> {
    let code = regex!(r"(?m)^[ \t]*[#;].*").replace_all(text, "");
    let section_or_option = regex!(r"(?m)^\[(.+)\]|^([\w.-]+)[ \t]*[=:](.*(?:\n+[ \t].*)*)");
    let mut options = BTreeMap::new();
    let mut section = String::new();
    for captures in section_or_option.captures_iter(&code) {
        if let Some(name) = captures.get(1) {
            section = name.as_str().to_owned();
        } else {
            options.insert((section.clone(), captures[2].to_lowercase()), captures[3].to_owned());
        }
    }
    options
}
