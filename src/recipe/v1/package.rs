//! Reads the parts of an evaluated recipe.yaml output that describe its package.

use std::collections::BTreeMap;

use anyhow::Result;

use super::specs::normalize_spec;
use super::test_section::read_tests;
use super::used_keys::VariantOptions;
use crate::model::{
    About, App, BuildStringConfig, BuildStringTag, Dependency, DependsStyle, FileRule, FileScope, Globs, HashRule,
    NoArch, Package, PackagingOptions, PostProcess, PythonOptions, Requirement, RunExports, Severity, Variant,
    format_variant_value, join_version_components, parse_spec, parse_spec_name,
};
use crate::recipe::scope::Scope;
use crate::recipe::sections::{self, read_entries, read_globs, read_selection, read_selection_or_bool};
use crate::yaml::{Fields, Node};

/// Each key of `about`, with its name in `about.json`.
const ABOUT_KEYS: [(&str, &str); 8] = [
    ("homepage", "home"),
    ("repository", "dev_url"),
    ("documentation", "doc_url"),
    ("license", "license"),
    ("license_family", "license_family"),
    ("license_url", "license_url"),
    ("summary", "summary"),
    ("description", "description"),
];

/// For each language: its variant key, the prefix of its tag, and the number of version components in the tag.
const LANGUAGE_TAGS: [(&str, &str, usize); 6] =
    [("numpy", "np", 2), ("python", "py", 2), ("perl", "pl", 3), ("lua", "lua", 2), ("r", "r", 2), ("r_base", "r", 2)];

/// The values that a package shares with the rest of its unit.
pub struct PackageInputs<'a> {
    pub body: &'a Node,
    pub noarch: Option<NoArch>,
    pub variant: &'a Variant,
    pub options: &'a VariantOptions,
    pub scope: &'a Scope,
}

pub fn read_package(inputs: &PackageInputs, build: &mut Fields, requirements: &mut Fields) -> Result<Package> {
    let PackageInputs { body, noarch, variant, options, scope } = *inputs;
    let mut header = Fields::new(body.get("package"), "package")?;
    let name = sections::read_package_name(header.get_required("name")?)?;
    let version = sections::read_version(header.get_required("version")?)?;
    header.reject_unknown_keys()?;
    let run = scope.read_requirements(requirements.get("run"), normalize_spec)?;
    let hashed_variant = add_virtual_requirements(variant.clone(), &run)?;
    let mut extras = BTreeMap::new();
    for (name, list) in read_entries(requirements.get("extras"))? {
        extras.insert(name.clone(), scope.read_requirements(Some(list), normalize_spec)?);
    }
    let python = read_python_rules(build.get_section("python")?)?;
    let file_patterns = build.get("files");
    let naming = BuildStringConfig {
        build_number: build.get_integer("number")?.unwrap_or(0),
        custom_build_string: build.get("string").map(sections::read_build_string).transpose()?,
        tags: list_language_tags(variant, noarch),
        features: Vec::new(),
        hashed_variant,
        hash_rule: HashRule::Declared,
        may_collide: options.may_collide(noarch),
    };
    let is_python_independent = noarch == Some(NoArch::Python) || python.version_independent;
    Ok(Package {
        include_recipe: true,
        target_subdir: None,
        pin_depends: None,
        default_run: Vec::new(),
        app: App::default(),
        index_fields: BTreeMap::new(),
        naming,
        files: read_file_rule(file_patterns, build.get("always_include_files"))?,
        constraints: scope.read_requirements(requirements.get("run_constraints"), normalize_spec)?,
        run_exports: read_run_exports(requirements.get("run_exports"), scope)?,
        flags: build.get_strings("flags")?,
        track_features: (0..options.priority_penalty).map(|index| format!("{name}-p-{index}")).collect(),
        depends_style: DependsStyle::Canonical,
        expects_spdx_license: true,
        sorts_source_urls: false,
        packaging: read_packaging_options(build)?,
        link_scripts: BTreeMap::new(),
        tests: read_tests(body.get("tests"), is_python_independent, scope)?,
        about: read_about(body)?,
        name,
        version,
        noarch,
        run,
        extras,
        python,
    })
}

/// rattler-build hashes each run requirement on a virtual package like a variant key.
fn add_virtual_requirements(mut variant: Variant, run: &[Requirement]) -> Result<Variant> {
    for requirement in run {
        if let Dependency::Spec(spec) = &requirement.dependency
            && spec.starts_with("__")
        {
            variant.insert(parse_spec_name(spec), parse_spec(spec)?.to_string().into());
        }
    }
    Ok(variant)
}

fn read_file_rule(files: Option<&Node>, always_included: Option<&Node>) -> Result<FileRule> {
    let is_empty_list = files.is_some_and(|list| !list.is_map() && list.iter_items().next().is_none());
    Ok(FileRule {
        scope: if is_empty_list { FileScope::Empty } else { FileScope::New },
        selection: read_selection(files, Globs::new)?,
        always_include: read_globs(always_included, Globs::new)?,
    })
}

/// The tags of a build string, such as `py312`, for the languages in `variant`.
pub fn list_language_tags(variant: &Variant, noarch: Option<NoArch>) -> Vec<BuildStringTag> {
    if noarch == Some(NoArch::Python) {
        return vec![BuildStringTag { text: "py".to_owned(), required_package: None }];
    }
    let mut tags = Vec::new();
    for (key, prefix, component_count) in LANGUAGE_TAGS {
        if let Some(version) = variant.get(key) {
            let digits = join_version_components(&format_variant_value(version), component_count);
            tags.push(BuildStringTag { text: format!("{prefix}{digits}"), required_package: None });
        }
    }
    tags
}

/// Reads a map of run exports by kind, or a list of weak ones.
fn read_run_exports(node: Option<&Node>, scope: &Scope) -> Result<RunExports> {
    if !node.is_some_and(Node::is_map) {
        return Ok(RunExports { weak: scope.read_requirements(node, normalize_spec)?, ..RunExports::default() });
    }
    let mut fields = Fields::new(node, "run_exports")?;
    let mut read_list = |key| scope.read_requirements(fields.get(key), normalize_spec);
    let exports = RunExports {
        weak: read_list("weak")?,
        strong: read_list("strong")?,
        noarch: read_list("noarch")?,
        weak_constraints: read_list("weak_constraints")?,
        strong_constraints: read_list("strong_constraints")?,
    };
    fields.reject_unknown_keys()?;
    Ok(exports)
}

fn read_python_rules(mut fields: Fields) -> Result<PythonOptions> {
    let rules = PythonOptions {
        entry_points: sections::read_entry_points(fields.get("entry_points"))?,
        drop_entry_points: fields.get_strings("drop_entry_points")?,
        skip_pyc_compilation: read_globs(fields.get("skip_pyc_compilation"), Globs::new)?,
        version_independent: fields.get_bool_or("version_independent", false)?,
        site_packages_path: sections::read_inner_path(fields.get("site_packages_path"))?,
    };
    fields.accept_keys(&["use_python_app_entrypoint"]);
    fields.reject_unknown_keys()?;
    Ok(rules)
}

fn read_packaging_options(build: &mut Fields) -> Result<PackagingOptions> {
    let mut linking = build.get_section("dynamic_linking")?;
    let mut prefix_detection = build.get_section("prefix_detection")?;
    let mut forced_types = prefix_detection.get_section("force_file_type")?;
    let options = PackagingOptions {
        rpaths: linking.get("rpaths").map_or(Ok(vec!["lib/".to_owned()]), Node::expect_strings)?,
        relocate: read_selection_or_bool(linking.get("binary_relocation"), true, Globs::new)?,
        rpath_allowlist: read_globs(linking.get("rpath_allowlist"), Globs::new)?,
        missing_dso_allowlist: read_globs(linking.get("missing_dso_allowlist"), Globs::new)?,
        skip_link_checks: Globs::default(),
        foreign_architecture_allowlist: read_globs(build.get("foreign_binaries"), Globs::new)?,
        overlinking: read_severity(linking.get("overlinking_behavior"))?,
        overdepending: read_severity(linking.get("overdepending_behavior"))?,
        force_text: read_globs(forced_types.get("text"), Globs::new)?,
        force_binary: read_globs(forced_types.get("binary"), Globs::new)?,
        ignore_prefix: read_selection_or_bool(prefix_detection.get("ignore"), false, Globs::new)?,
        ignore_text_prefix: false,
        ignore_binary_prefix: prefix_detection.get_bool_or("ignore_binary_files", false)?,
        always_copy: read_globs(build.get("always_copy_files"), Globs::new)?,
        post_process: build.iter_items("post_process").map(read_post_process).collect::<Result<_>>()?,
    };
    linking.reject_unknown_keys()?;
    prefix_detection.reject_unknown_keys()?;
    forced_types.reject_unknown_keys()?;
    Ok(options)
}

fn read_severity(node: Option<&Node>) -> Result<Severity> {
    let Some(node) = node else { return Ok(Severity::Warn) };
    node.expect_choice(&[("ignore", Severity::Warn), ("error", Severity::Error)])
}

fn read_post_process(node: &Node) -> Result<PostProcess> {
    let mut fields = Fields::new(node, "post_process")?;
    let files = read_selection(Some(fields.get_required("files")?), Globs::new)?;
    let regex = fields.get_required("regex")?;
    regex::bytes::Regex::new(regex.expect_str()?).map_err(|error| regex.error(error))?;
    let replacement = fields.get_string("replacement")?.unwrap_or_default();
    fields.reject_unknown_keys()?;
    Ok(PostProcess { files, regex: regex.expect_str()?.to_owned(), replacement })
}

fn read_about(body: &Node) -> Result<About> {
    let mut fields = Fields::new(body.get("about"), "about")?;
    let mut about = About { extra: sections::read_extra(body.get("extra"))?, ..About::default() };
    for (recipe_key, json_key) in ABOUT_KEYS {
        if let Some(text) = fields.get_string(recipe_key)? {
            about.fields.insert(json_key.to_owned(), text.into());
        }
    }
    about.license_files = fields.get_strings("license_file")?;
    fields.reject_unknown_keys()?;
    Ok(about)
}
