//! Finds the files that a meta.yaml attaches to a package besides its licenses: a readme, messages for installers,
//! and documents.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use crate::archive::Entry;
use crate::build::Build;
use crate::diagnostic::create_hinted_error;
use crate::environment::{RECIPE_DIRECTORY, WORK_DIRECTORY};
use crate::fs::{self, ConfinedReader};
use crate::model::{Package, substitute_late_variables};

fn create_entry(path: &Path, location: &Path) -> Result<Entry> {
    Ok(Entry { executable: false, ..Entry::from_path(path, location)? })
}

pub(super) fn collect_attachments(package: &Package, build: &Build) -> Result<Vec<Entry>> {
    let about = &package.about;
    let mut entries = if package.is_from_meta_yaml() { convert_info_documents(build)? } else { Vec::new() };
    if let Some(readme) = &about.readme {
        let location = build
            .create_reader()
            .resolve_file(build.context.sandbox.get_sandbox_path(Path::new(WORK_DIRECTORY).join(readme)));
        let location = location.with_context(|| format!("the readme `{readme}` is not in the work directory"))?;
        entries.push(create_entry(
            &Path::new("info").join(fs::normalize_path(Path::new(readme)).unwrap_or_default()),
            &location,
        )?);
    }
    let mut numbered_count = 0;
    for path in &about.prelink_messages {
        entries.extend(collect_message(path, build, &mut numbered_count)?);
    }
    Ok(entries)
}

/// Converts each YAML file under the recipe's `info_yaml.d` to a JSON file under `info/info_json.d`.
fn convert_info_documents(build: &Build) -> Result<Vec<Entry>> {
    let recipe_directory = build.context.recipe_layer.join(RECIPE_DIRECTORY);
    let reader = ConfinedReader::from_directory(&recipe_directory);
    if reader.resolve_directory("info_yaml.d").is_none() {
        return Ok(Vec::new());
    }
    let mut documents = BTreeMap::new();
    for (path, location) in reader.list_files(Path::new("info_yaml.d"))? {
        if let Some(stem) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".yaml")) {
            let document: Value = yaml_serde::from_slice(&fs_err::read(location)?)
                .with_context(|| format!("`info_yaml.d/{}` is not valid YAML", path.display()))?;
            documents.insert(format!("info/info_json.d/{stem}.json"), format!("{document:#}"));
        }
    }
    Ok(documents.into_iter().map(|(path, text)| Entry::from_bytes(path, text)).collect())
}

/// The entries for `written_path`, a file or directory in the work directory or else in the recipe directory.
fn collect_message(written_path: &str, build: &Build, numbered_count: &mut usize) -> Result<Vec<Entry>> {
    let sandbox = build.context.sandbox;
    let reader = build.create_reader();
    let work_directory = sandbox.get_sandbox_path(WORK_DIRECTORY);
    let recipe_directory = sandbox.get_sandbox_path(RECIPE_DIRECTORY);
    let variables =
        [("SRC_DIR", work_directory.clone()), ("RECIPE_DIR", recipe_directory.clone()), ("PREFIX", build.get_prefix())];
    let path = substitute_late_variables(written_path, &variables.map(|(name, value)| (name.to_owned(), value)).into());
    let mut candidates =
        [work_directory, recipe_directory].into_iter().map(|directory| Path::new(&directory).join(&path));
    let Some(source) = candidates.find(|candidate| reader.resolve(candidate).is_some()) else {
        let hint = "it is looked for in the work directory, then in the recipe directory";
        return Err(create_hinted_error(format!("the `prelink_message` `{written_path}` does not exist"), hint));
    };
    let file = reader.resolve_file(&source);
    // conda-build numbers the paths that cannot serve as names.
    let name = match fs::normalize_path(Path::new(&path)) {
        Some(name) if !path.starts_with(['.', '/']) => name,
        _ => {
            *numbered_count += 1;
            PathBuf::from(format!("PRELINK_MESSAGE{}{}", *numbered_count - 1, if file.is_some() { ".txt" } else { "" }))
        }
    };
    let destination = Path::new("info/prelink_messages").join(name);
    match file {
        Some(location) => Ok(vec![create_entry(&destination, &location)?]),
        None => reader
            .list_files(&source)?
            .iter()
            .map(|(path, location)| create_entry(&destination.join(path), location))
            .collect(),
    }
}
