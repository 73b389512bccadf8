//! Generates the shell code that activates environments, as `conda activate` does.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::{InstalledEnvironment, quote_shell_word};
use crate::fs::ConfinedReader;
use crate::sandbox::Sandbox;

/// Shell code that activates `envs` in order. Files that an earlier build stage installed into a prefix are ignored.
pub fn generate_activation_script(sandbox: &Sandbox, envs: &[&InstalledEnvironment]) -> Result<String> {
    let reader = sandbox.create_layer_reader(envs.iter().flat_map(|env| env.layers.clone()).collect());
    let mut script = String::new();
    for (index, env) in envs.iter().enumerate() {
        let prefix = PathBuf::from(sandbox.get_sandbox_path(&env.prefix_directory));
        let quoted = quote_shell_word(&prefix.to_string_lossy())?;
        writeln!(script, "export PATH={quoted}/bin:\"$PATH\" CONDA_PREFIX={quoted} CONDA_SHLVL={}", index + 1)?;
        let documents = read_variable_documents(&reader, &prefix)?;
        for (name, value) in documents.iter().filter_map(Value::as_object).flatten() {
            if let Some(value) = value.as_str() {
                writeln!(script, "export {}", quote_shell_word(&format!("{name}={value}"))?)?;
            }
        }
        for path in list_files(&reader, &prefix.join("etc/conda/activate.d"))? {
            if path.extension().is_some_and(|extension| extension == "sh") {
                writeln!(script, ". {}", quote_shell_word(&path.to_string_lossy())?)?;
            }
        }
    }
    Ok(script)
}

/// The JSON documents in `prefix` that define environment variables, in order of increasing precedence.
fn read_variable_documents(reader: &ConfinedReader, prefix: &Path) -> Result<Vec<Value>> {
    let mut documents = Vec::new();
    for path in list_files(reader, &prefix.join("etc/conda/env_vars.d"))? {
        documents.push(read_json(reader, &path)?);
    }
    let state_path = prefix.join("conda-meta/state");
    if reader.resolve_file(&state_path).is_some()
        && let Some(variables) = read_json(reader, &state_path)?.get("env_vars")
    {
        documents.push(variables.clone());
    }
    Ok(documents)
}

/// The files directly in `directory`, sorted by name.
fn list_files(reader: &ConfinedReader, directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = reader.list_directory(directory)?.into_iter().map(|name| directory.join(name));
    Ok(paths.filter(|path| reader.resolve_file(path).is_some()).collect())
}

fn read_json(reader: &ConfinedReader, path: &Path) -> Result<Value> {
    serde_json::from_slice(&reader.read(path)?).with_context(|| format!("`{}` is not valid JSON", path.display()))
}
