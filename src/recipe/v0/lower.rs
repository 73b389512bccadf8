//! Lowers one output of a meta.yaml to a unit.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::regex;

use super::naming::NamingInputs;
use super::outputs::{Output, Role};
use super::script::{self, ScriptVariables};
use super::test_section::TestRequirements;
use super::used_keys::{Scanner, UsedKeys};
use super::{package_options, requirements, source, test_section};
use crate::diagnostic::{Diagnostic, DiagnosticKind};
use crate::model::{
    BaseUnit, BuildStringConfig, Dependency, DependsStyle, EnvironmentSpecs, FileRule, Globs, NoArch, Package,
    Requirement, Script, Unit, Variant,
};
use crate::recipe::RenderMetadata;
use crate::recipe::scope::Scope;
use crate::recipe::sections::{self, read_globs, read_selection};
use crate::variant::Policy;
use crate::yaml::{Fields, Node};

/// Keys of `build` that are read elsewhere, or have no meaning here: environments are always activated, and an egg
/// always keeps its directory.
const ACCEPTED_BUILD_KEYS: [&str; 7] = [
    "skip",
    "osx_is_app",
    "preserve_egg_dir",
    "rpaths_patcher",
    "msvc_compiler",
    "preferred_env_executable_paths",
    "activate_in_script",
];

/// The sections of one output, which record the keys that are read.
struct Sections<'a> {
    root: Fields<'a>,
    package: Fields<'a>,
    build: Fields<'a>,
    requirements: Fields<'a>,
    /// The unknown keys of other sections, and in the end of these too.
    unknown_keys: Vec<Diagnostic>,
}

impl Sections<'_> {
    /// Call this after all keys of a package are read.
    fn collect_unknown_keys(&mut self, test: &Fields) {
        self.root.accept_keys(&["outputs"]);
        self.build.accept_keys(&ACCEPTED_BUILD_KEYS);
        self.requirements.accept_keys(&["conflicts"]);
        for fields in [&self.root, &self.package, &self.build, &self.requirements, test] {
            self.unknown_keys.extend(fields.list_unknown_key_errors());
        }
    }
}

/// The variant, restricted to the keys of one output.
struct OutputVariant {
    /// The keys that distinguish the output's builds.
    used: Variant,
    /// The subset that conda-build detects.
    detected: Variant,
}

/// The values that a package shares with the rest of its unit.
struct PackageInputs<'a> {
    output: &'a Output,
    name: &'a str,
    noarch: Option<NoArch>,
    detected_variant: &'a Variant,
    environments: &'a EnvironmentSpecs,
    script_variables: &'a ScriptVariables,
}

/// conda-build runs an output's Python script with its own interpreter, so that output needs no requirements.
fn add_script_interpreter(output: &Output, script: Option<&Script>, environments: &mut EnvironmentSpecs) {
    if let Some(node) = &output.script
        && script.is_some_and(|script| script.interpreter.as_deref() == Some("python"))
        && environments.build.is_empty()
        && environments.host.is_empty()
    {
        environments.is_merged = false;
        environments
            .build
            .push(Requirement { dependency: Dependency::Spec("python".to_owned()), span: node.span.clone() });
    }
}

pub struct Lowering<'a> {
    pub scope: &'a Scope,
    pub policy: &'a Policy,
    pub scanner: &'a Scanner<'a>,
    pub metadata: &'a mut RenderMetadata,
}

impl Lowering<'_> {
    pub fn lower_output(&mut self, output: &Output, base: Option<BaseUnit>) -> Result<Unit> {
        let scope = self.scope;
        let mut root = Fields::new(&output.body, "the recipe")?;
        let mut package = Fields::new(root.get_required("package")?, "package")?;
        let name = sections::read_package_name(package.get_required("name")?)?;
        let build = root.get_section("build")?;
        let requirements = root.get_section("requirements")?;
        let mut fields = Sections { root, package, build, requirements, unknown_keys: output.unknown_keys.clone() };

        let noarch = read_noarch(&mut fields.build)?;
        let variant = self.select_variant(output, &mut fields.build, noarch)?;
        let script_variables = ScriptVariables::read(&mut fields.build)?;
        let mut steps = sections::read_steps(&mut fields.build)?;
        steps.git_variables = true;
        steps.script = script::read_build_script(output, &mut fields.build, &script_variables, &scope.directory)?;
        let mut environments = self.read_environments(output, &name, &variant.used, &mut fields)?;
        add_script_interpreter(output, steps.script.as_ref(), &mut environments);
        let mut sources = Vec::new();
        for item in fields.root.iter_items("source") {
            sources.extend(source::read_source(item, &mut fields.unknown_keys)?);
        }

        let mut exported = script::list_exported_variables(scope);
        let package = if output.role == Role::TopLevelStep {
            export_identity(&name, &mut fields, &mut exported)?;
            if steps.script.is_none() && steps.wheel.is_none() {
                environments = EnvironmentSpecs::default();
            }
            None
        } else {
            let inputs = PackageInputs {
                output,
                name: &name,
                noarch,
                detected_variant: &variant.detected,
                environments: &environments,
                script_variables: &script_variables,
            };
            Some(self.read_package(&inputs, &mut fields)?)
        };
        if steps.needs_sandbox() {
            steps.format_variables = script::list_format_variables(scope, output.role, package.as_ref());
        }
        // conda-build builds a recipe that has unknown keys, so they are not errors.
        self.metadata.warnings.extend(fields.unknown_keys.iter().filter_map(format_unknown_key_warning));
        Ok(Unit {
            name: if package.is_some() { name.clone() } else { format!("{name} (top level)") },
            declared_name: name,
            platforms: scope.platforms,
            variant: variant.used,
            script_variables: exported,
            base,
            sources,
            environments,
            steps,
            package,
        })
    }

    fn select_variant(&mut self, output: &Output, build: &mut Fields, noarch: Option<NoArch>) -> Result<OutputVariant> {
        let script_name = if output.role == Role::Subpackage {
            output.script.as_ref().and_then(Node::as_str).filter(|name| name.ends_with(".sh"))
        } else {
            Some("build.sh")
        };
        let UsedKeys { mut detected, mut missed } =
            self.scanner.find_used_keys(&output.lines, &output.body, script_name);
        detected.insert("channel_targets".to_owned());
        if noarch.is_none() || output.role == Role::TopLevelStep {
            detected.insert("target_platform".to_owned());
        }
        for key in build.get_strings("force_ignore_keys")? {
            detected.remove(&key);
            missed.remove(&key);
        }
        detected.extend(build.get_strings("force_use_keys")?);
        let used_keys = &detected | &missed;
        let variant =
            OutputVariant { used: self.scope.select_keys(&used_keys), detected: self.scope.select_keys(&detected) };
        self.metadata.matrix_keys.extend(used_keys);
        Ok(variant)
    }

    fn read_environments(
        &self,
        output: &Output,
        name: &str,
        variant: &Variant,
        fields: &mut Sections,
    ) -> Result<EnvironmentSpecs> {
        let scope = self.scope;
        let has_host = output.body.get("requirements").is_some_and(|node| node.get_nullable("host").is_some());
        let uses_compiler = self.scanner.has_matching_requirement(&output.lines, regex!(r"\{\{\s*compiler\("));
        let merge_requested = fields.build.get_bool_or("merge_build_host", !has_host && !uses_compiler)?;
        // With pip installed, the files of a new pip would be attributed to a dependency.
        let is_part_of_pip = ["pip", "setuptools", "wheel"].contains(&name);
        Ok(EnvironmentSpecs {
            build: requirements::read_build_requirements(fields.requirements.get("build"), scope)?,
            host: requirements::read_build_requirements(fields.requirements.get("host"), scope)?,
            is_merged: merge_requested && !scope.platforms.is_cross(),
            ignore_run_exports_by_name: sections::read_spec_names(fields.build.get("ignore_run_exports"))?,
            ignore_run_exports_from: sections::read_spec_names(fields.build.get("ignore_run_exports_from"))?,
            channels: scope.list_channels(),
            has_conda_build_exports: true,
            python_implies_pip: !fields.build.get_bool_or("disable_pip", false)? && !is_part_of_pip,
            virtual_packages: scope.list_virtual_packages(variant),
        })
    }

    fn read_package(&mut self, inputs: &PackageInputs, fields: &mut Sections) -> Result<Package> {
        let scope = self.scope;
        let PackageInputs { output, name, noarch, .. } = *inputs;
        let version = sections::read_version(fields.package.get_required("version")?)?;
        let mut test = fields.root.get_section("test")?;
        let build = &mut fields.build;
        let mut python_fields = build.get_section("python")?;
        let files = FileRule {
            scope: output.file_scope,
            selection: read_selection(output.files.as_ref(), Globs::from_shell_patterns)?,
            always_include: read_globs(build.get("always_include_files"), Globs::new)?,
        };
        let mut constraints = requirements::read_constraints(fields.requirements.get("run_constrained"), scope)?;
        let exports = requirements::read_run_exports(build.get("run_exports"), scope)?;
        let track_features = package_options::read_track_features(build)?;
        let python = package_options::read_python_rules(build, &mut python_fields)?;
        let packaging_options = package_options::read_packaging_options(build)?;
        let link_scripts = script::read_link_scripts(output.role, name, build, &scope.directory)?;
        let include_recipe = build.get_bool_or("include_recipe", true)?;
        let pin_depends = package_options::read_pin_depends(build)?;
        let index_fields = package_options::read_index_fields(build);
        python_fields.reject_unknown_keys()?;

        let is_python_independent = noarch == Some(NoArch::Python) || python.version_independent;
        let read_run_requirements =
            |list| requirements::read_run_requirements(list, is_python_independent, scope, self.policy);
        let mut run = read_run_requirements(fields.requirements.get("run"))?;
        let default_run = if run.is_empty() { requirements::read_requirements_file(scope)? } else { Vec::new() };
        let naming = self.read_naming(inputs, build)?;
        if !inputs.environments.host.is_empty() {
            for requirement in run.iter_mut().chain(&mut constraints) {
                requirements::make_pin_optional(requirement);
            }
        }
        let requirements = TestRequirements { declared: read_run_requirements(test.get("requires"))?, run: &run };
        let warnings = &mut self.metadata.warnings;
        let variables = inputs.script_variables;
        let tests = test_section::read_tests(&mut test, output, name, requirements, variables, scope, warnings)?;
        let app = package_options::read_app(fields.root.get_section("app")?, &mut fields.unknown_keys)?;
        let about = package_options::read_about(
            fields.root.get_section("about")?,
            fields.root.get("extra"),
            &mut fields.unknown_keys,
        )?;
        fields.collect_unknown_keys(&test);
        Ok(Package {
            name: name.to_owned(),
            version,
            noarch,
            naming,
            files,
            run,
            default_run,
            constraints,
            extras: BTreeMap::new(),
            run_exports: exports,
            flags: Vec::new(),
            track_features,
            depends_style: DependsStyle::Sorted,
            expects_spdx_license: false,
            sorts_source_urls: true,
            python,
            packaging: packaging_options,
            link_scripts,
            tests,
            about,
            include_recipe,
            target_subdir: output.target_subdir,
            pin_depends,
            app,
            index_fields,
        })
    }

    fn read_naming(&self, inputs: &PackageInputs, build: &mut Fields) -> Result<BuildStringConfig> {
        let numpy_minor_pin = regex!(r#"numpy\s*x\.x|pin_compatible\(['"]numpy.*max_pin=['"]x\.x['"]"#);
        let naming_inputs = NamingInputs {
            scope: self.scope,
            policy: self.policy,
            detected_variant: inputs.detected_variant,
            environments: inputs.environments,
            noarch: inputs.noarch,
            pins_numpy_minor: self.scanner.has_matching_requirement(&inputs.output.lines, numpy_minor_pin),
        };
        naming_inputs.read_naming(build)
    }
}

/// Reads `noarch`, or else the legacy key `noarch_python`.
fn read_noarch(build: &mut Fields) -> Result<Option<NoArch>> {
    let legacy_noarch = build.get_bool_or("noarch_python", false)?.then_some(NoArch::Python);
    Ok(sections::read_noarch(build.get("noarch"))?.or(legacy_noarch))
}

/// Passes the top level's name, version and build number to the top-level script, although it produces no package.
fn export_identity(name: &str, fields: &mut Sections, exported: &mut BTreeMap<String, String>) -> Result<()> {
    exported.insert("PKG_NAME".to_owned(), name.to_owned());
    if let Some(version) = fields.package.get_string("version")? {
        exported.insert("PKG_VERSION".to_owned(), version);
    }
    exported.insert("PKG_BUILDNUM".to_owned(), fields.build.get_string("number")?.unwrap_or("0".to_owned()));
    Ok(())
}

/// A one-line warning. It includes the hint only if that suggests a spelling, since the list of valid keys is long.
fn format_unknown_key_warning(diagnostic: &Diagnostic) -> Option<String> {
    let span = diagnostic.span.as_ref()?;
    match &diagnostic.hint {
        Some(hint) if matches!(diagnostic.kind, DiagnosticKind::MisspelledKey { .. }) => {
            Some(format!("{span}: {diagnostic}; {hint}"))
        }
        _ => Some(format!("{span}: {diagnostic}")),
    }
}
