//! Drafts the recipe of a Cargo package's executables.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::project_files::{get_string, get_strings, list_entry_names, read_optional_toml};
use super::{ContentsTest, RecipeDraft};
use crate::diagnostic::create_hinted_error;

struct Workspace {
    root: PathBuf,
    /// The `[workspace]` table, or `Value::Null` for a package outside any workspace.
    table: Value,
}

impl Workspace {
    /// The workspace of the package in `directory`. A package outside any workspace is its own root.
    fn discover(directory: &Path, manifest: &Value) -> Result<Self> {
        // A package with its own lock file is not a member of an enclosing workspace.
        let is_root = manifest["workspace"].is_object() || directory.join("Cargo.lock").exists();
        if !is_root {
            for ancestor in directory.ancestors().skip(1) {
                if let Some(table) = read_optional_toml(&ancestor.join("Cargo.toml"))?.get("workspace") {
                    return Ok(Self { root: ancestor.to_owned(), table: table.clone() });
                }
            }
        }
        Ok(Self { root: directory.to_owned(), table: manifest["workspace"].clone() })
    }

    /// The value of `key` in the table `package`, which may inherit it from this workspace.
    fn resolve_field(&self, package: &Value, key: &str) -> Option<String> {
        if package[key]["workspace"] == true {
            return get_string(&self.table["package"][key]);
        }
        get_string(&package[key])
    }
}

pub fn draft_project(directory: &Path) -> Result<RecipeDraft> {
    let manifest = read_optional_toml(&directory.join("Cargo.toml"))?;
    let package = &manifest["package"];
    let workspace = Workspace::discover(directory, &manifest)?;
    let Some(name) = get_string(&package["name"]) else {
        let message = format!("`{}` is a workspace with no package of its own", directory.display());
        let members = get_strings(&workspace.table["members"]).join(", ");
        return Err(create_hinted_error(message, format!("name one of its members: {members}")));
    };
    let edition = workspace.resolve_field(package, "edition");
    let executables = list_executables(directory, &manifest, &name, edition.as_deref())?;
    if executables.is_empty() {
        let hint = "a conda package cannot contain a Rust library; package an executable that uses it";
        return Err(create_hinted_error(format!("the crate `{name}` has no binary target"), hint));
    }
    let has_lock_file = workspace.root.join("Cargo.lock").is_file();
    let get_field = |key: &str| workspace.resolve_field(package, key);
    let mut draft = RecipeDraft {
        name,
        version: get_field("version").unwrap_or_default(),
        source_directory: workspace.root.clone(),
        script: vec![format_install_command(directory.strip_prefix(&workspace.root)?, has_lock_file)?],
        languages: vec!["rust", "c"],
        summary: get_field("description"),
        homepage: get_field("homepage").or_else(|| get_field("repository")),
        ..RecipeDraft::default()
    };
    draft.set_license(get_field("license").as_deref());
    // Without clap, an executable may interpret `--help` as a file name, or wait for input.
    if manifest["dependencies"].get("clap").is_some() {
        draft.test_commands.push(format!("{} --help", shlex::try_quote(&executables[0])?));
    }
    draft.contents_test = Some(ContentsTest::Executables(executables));
    if !has_lock_file {
        draft.notes.push("there is no `Cargo.lock`, so builds may differ until you run `diecast lock`".to_owned());
    }
    Ok(draft)
}

/// `member_path` is relative to the workspace root.
fn format_install_command(member_path: &Path, has_lock_file: bool) -> Result<String> {
    let member_path = member_path.to_string_lossy();
    let quoted_path = shlex::try_quote(if member_path.is_empty() { "." } else { &member_path })?;
    let locked_option = if has_lock_file { " --locked" } else { "" };
    Ok(format!("cargo install{locked_option} --no-track --root \"$PREFIX\" --path {quoted_path}"))
}

struct BinaryTarget {
    name: String,
    /// Relative to the package's directory. `None` if Cargo infers it from the name.
    path: Option<PathBuf>,
    requires_features: bool,
}

/// The names of the binary targets that require no feature, or of all if every target requires one.
fn list_executables(directory: &Path, manifest: &Value, name: &str, edition: Option<&str>) -> Result<Vec<String>> {
    let mut targets: Vec<_> = manifest["bin"].as_array().into_iter().flatten().filter_map(parse_target).collect();
    // In the 2015 edition, which is the default, any `[[bin]]` disables auto-discovery.
    let default_autobins = targets.is_empty() || edition.is_some_and(|edition| edition != "2015");
    if manifest["package"]["autobins"].as_bool().unwrap_or(default_autobins) {
        for discovered in discover_targets(directory, name)? {
            if !targets.iter().any(|target| target.name == discovered.name || target.path == discovered.path) {
                targets.push(discovered);
            }
        }
    }
    if targets.iter().any(|target| !target.requires_features) {
        targets.retain(|target| !target.requires_features);
    }
    Ok(targets.into_iter().map(|target| target.name).collect())
}

/// `table` is a `[[bin]]`.
fn parse_target(table: &Value) -> Option<BinaryTarget> {
    Some(BinaryTarget {
        name: get_string(&table["name"])?,
        path: table["path"].as_str().map(|path| PathBuf::from(path.trim_start_matches("./"))),
        requires_features: !get_strings(&table["required-features"]).is_empty(),
    })
}

/// The binary targets that Cargo infers from `src/main.rs` and `src/bin`.
fn discover_targets(directory: &Path, package_name: &str) -> Result<Vec<BinaryTarget>> {
    let mut candidates = vec![(package_name.to_owned(), "src/main.rs".to_owned())];
    let bin_directory = directory.join("src/bin");
    if bin_directory.is_dir() {
        for name in list_entry_names(&bin_directory)?.iter().filter(|name| !name.starts_with('.')) {
            candidates.push(match name.strip_suffix(".rs") {
                Some(stem) => (stem.to_owned(), format!("src/bin/{name}")),
                None => (name.clone(), format!("src/bin/{name}/main.rs")),
            });
        }
    }
    candidates.retain(|(_, path)| directory.join(path).is_file());
    let create_target =
        |(name, path): (String, String)| BinaryTarget { name, path: Some(path.into()), requires_features: false };
    Ok(candidates.into_iter().map(create_target).collect())
}
