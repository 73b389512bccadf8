//! Reads the parts of a meta.yaml package that depend only on their own keys.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::diagnostic::Diagnostic;
use crate::fs::normalize_path;
use crate::model::{About, App, Globs, PackagingOptions, PinDepends, PythonOptions, Severity};
use crate::recipe::sections::{self, read_globs, read_selection_or_bool};
use crate::yaml::{Fields, Node};

/// The keys of `about` that are copied to the package unchanged.
const ABOUT_KEYS: [&str; 14] = [
    "readme",
    "prelink_message",
    "home",
    "dev_url",
    "doc_url",
    "doc_source_url",
    "license_url",
    "license",
    "license_family",
    "summary",
    "description",
    "identifiers",
    "tags",
    "keywords",
];

/// `python` is the section `build.python`.
pub fn read_python_rules(build: &mut Fields, python: &mut Fields) -> Result<PythonOptions> {
    Ok(PythonOptions {
        entry_points: sections::read_entry_points(build.get("entry_points"))?,
        drop_entry_points: [python.get_strings("drop_entry_points")?, build.get_strings("drop_entry_points")?].concat(),
        skip_pyc_compilation: read_globs(build.get("skip_compile_pyc"), compile_normalized)?,
        version_independent: build.get_bool_or("python_version_independent", false)?,
        site_packages_path: sections::read_inner_path(build.get("python_site_packages_path"))?,
    })
}

fn compile_normalized(patterns: Vec<String>) -> Result<Globs> {
    let normalize =
        |pattern: String| normalize_path(Path::new(&pattern)).map_or(pattern, |path| path.display().to_string());
    Globs::new(patterns.into_iter().map(normalize).collect())
}

/// Each item of `track_features` may list several features, separated by spaces or commas.
pub fn read_track_features(build: &mut Fields) -> Result<Vec<String>> {
    let items = build.get_strings("track_features")?;
    let features = items.iter().flat_map(|item| item.split([' ', ',']));
    Ok(features.filter(|feature| !feature.is_empty()).map(str::to_owned).collect())
}

pub fn read_packaging_options(build: &mut Fields) -> Result<PackagingOptions> {
    let missing_dso_allowlist = read_allowlist(build, "missing_dso_allowlist", "missing_dso_whitelist")?;
    let rpath_allowlist = read_allowlist(build, "runpath_allowlist", "runpath_whitelist")?;
    let overlinking = read_severity(build, "error_overlinking")?;
    let overdepending = read_severity(build, "error_overdepending")?;
    let force_text = read_globs(build.get("has_prefix_files"), Globs::from_shell_patterns)?;
    let force_binary = read_globs(build.get("binary_has_prefix_files"), Globs::from_shell_patterns)?;
    Ok(PackagingOptions {
        rpaths: build.get("rpaths").map_or(Ok(vec!["lib".to_owned()]), Node::expect_strings)?,
        relocate: read_selection_or_bool(build.get("binary_relocation"), true, Globs::from_shell_patterns)?,
        rpath_allowlist,
        missing_dso_allowlist,
        skip_link_checks: read_globs(build.get("overlinking_ignore_patterns"), Globs::new)?,
        foreign_architecture_allowlist: read_globs(build.get("foreign_binaries"), Globs::new)?,
        overlinking,
        overdepending,
        ignore_text_prefix: !force_text.is_empty(),
        force_text,
        ignore_prefix: read_selection_or_bool(build.get("ignore_prefix_files"), false, Globs::from_shell_patterns)?,
        ignore_binary_prefix: !build.get_bool_or("detect_binary_files_with_prefix", force_binary.is_empty())?,
        force_binary,
        always_copy: match build.get("no_link") {
            Some(node) if node.as_bool() == Some(true) => Globs::match_all(),
            other => read_globs(other, Globs::new)?,
        },
        post_process: Vec::new(),
    })
}

fn read_allowlist(build: &mut Fields, key: &'static str, legacy_key: &'static str) -> Result<Globs> {
    // Both keys are read, so that neither is reported as unknown.
    let list = build.get(key);
    let legacy_list = build.get(legacy_key);
    read_globs(list.or(legacy_list), Globs::new)
}

fn read_severity(build: &mut Fields, key: &'static str) -> Result<Severity> {
    Ok(if build.get_bool_or(key, false)? { Severity::Error } else { Severity::Warn })
}

pub fn read_about(mut fields: Fields, extra: Option<&Node>, unknown_keys: &mut Vec<Diagnostic>) -> Result<About> {
    let extra = sections::read_extra(extra)?;
    let license_files = fields.get_strings("license_file")?;
    let mut about = About { extra, license_files, ..About::default() };
    for key in ABOUT_KEYS {
        if let Some(node) = fields.get(key) {
            about.fields.insert(key.to_owned(), node.to_json(false));
        }
    }
    for key in ["license_file", "readme", "prelink_message"] {
        if let Some(node) = fields.get(key) {
            about.path_fields.insert(key.to_owned(), node.to_json(false));
        }
    }
    about.readme = sections::read_inner_path(fields.get("readme"))?.filter(|path| !path.is_empty());
    about.prelink_messages = fields.get_strings("prelink_message")?;
    about.prelink_messages.retain(|path| !path.is_empty());
    unknown_keys.extend(fields.list_unknown_key_errors());
    Ok(about)
}

pub fn read_pin_depends(build: &mut Fields) -> Result<Option<PinDepends>> {
    let choices = [("", None), ("record", Some(PinDepends::Record)), ("strict", Some(PinDepends::Strict))];
    build.get("pin_depends").map_or(Ok(None), |node| node.expect_choice(&choices))
}

/// The keys of `build` that are copied to `index.json`.
pub fn read_index_fields(build: &mut Fields) -> BTreeMap<String, Value> {
    let keys = ["preferred_env", "provides_features", "requires_features"];
    keys.into_iter().filter_map(|key| Some((key.to_owned(), build.get(key)?.to_json(false)))).collect()
}

pub fn read_app(mut fields: Fields, unknown_keys: &mut Vec<Diagnostic>) -> Result<App> {
    let mut app = App { icon: sections::read_inner_path(fields.get("icon"))?, ..App::default() };
    let keys = [("entry", "app_entry"), ("type", "app_type"), ("cli_opts", "app_cli_opts"), ("summary", "summary")];
    for (key, index_key) in keys {
        if let Some(node) = fields.get(key).filter(|node| node.as_str() != Some("")) {
            app.fields.insert(index_key.to_owned(), node.to_json(false));
        }
    }
    if fields.get_bool_or("own_environment", false)? {
        app.fields.insert("app_own_environment".to_owned(), true.into());
    }
    if app.fields.contains_key("app_entry") {
        app.fields.insert("type".to_owned(), "app".into());
    } else {
        app.fields.clear();
    }
    unknown_keys.extend(fields.list_unknown_key_errors());
    Ok(app)
}
