//! Renders a recipe for each platform and each combination of the variant values that it uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use rattler_conda_types::{Subdir, Version};
use serde_json::Value;

use super::graph::RenderedRecipe;
use crate::diagnostic::{File, create_hinted_error, suggest_spelling};
use crate::model::{HostEnvironment, Platforms, Unit, Variant, format_variant_value};
use crate::recipe::{Recipe, RenderInputs, RenderMetadata, TemplateQueryHandler};
use crate::record::Rendering;
use crate::variant::{VariantConfig, expand_variants, extract_version};

const TARGET_PLATFORM_KEY: &str = "target_platform";

/// Variant keys that set defaults of solves and scripts without being read by a template.
const IMPLICIT_KEYS: [&str; 8] =
    ["c_stdlib", "c_stdlib_version", "channel_sources", "python", "numpy", "perl", "lua", "r_base"];

/// The user's selection of variants and platforms.
#[derive(Debug, Clone)]
pub struct MatrixOptions {
    /// Variant files, in order of increasing precedence.
    pub variant_files: Vec<PathBuf>,
    /// Values to select from those that the files list.
    pub selected_values: BTreeMap<String, Vec<String>>,
    /// Values that the files need not list, as with conda-build's `--python`.
    pub override_values: BTreeMap<String, Vec<String>>,
    pub target_platforms: Vec<Subdir>,
    /// Unless empty: the platforms for a recipe that lists none, and the only ones for a recipe that does.
    pub allowed_platforms: Vec<Subdir>,
    pub build_platform: Subdir,
}

pub fn check_platform(platform: Subdir) -> Result<()> {
    if !platform.is_linux() {
        return Err(create_hinted_error(
            format!("diecast cannot build for or on `{platform}`"),
            "it supports Linux only",
        ));
    }
    Ok(())
}

#[derive(Default)]
pub struct RenderedMatrix {
    pub renderings: Vec<RenderedRecipe>,
    pub warnings: Vec<String>,
    /// The variant keys that any template or script reads.
    read_keys: BTreeSet<String>,
    /// The variant keys that have a value on any platform.
    defined_keys: BTreeSet<String>,
}

/// Renders `recipe` for every platform and variant that `options` selects.
pub fn render_matrix(
    recipe: &Recipe,
    options: &MatrixOptions,
    host_environment: &Arc<HostEnvironment>,
    query_handler: &Arc<TemplateQueryHandler>,
) -> Result<RenderedMatrix> {
    let variant_files = options.variant_files.iter().map(|path| File::read(path)).try_collect()?;
    let renderer = MatrixRenderer { recipe, options, host_environment, query_handler, variant_files };
    let mut matrix = RenderedMatrix {
        warnings: recipe.list_warnings(),
        read_keys: BTreeSet::from([TARGET_PLATFORM_KEY.to_owned()]),
        ..RenderedMatrix::default()
    };
    for target in renderer.list_targets()? {
        renderer.render_target(target, &mut matrix)?;
    }
    renderer.check_selected_keys(&matrix)?;
    Ok(matrix)
}

/// Renders `recipe` with the inputs that `rendering` stores.
pub fn render_recipe(
    recipe: &Recipe,
    rendering: &Rendering,
    host_environment: &Arc<HostEnvironment>,
    query_handler: &Arc<TemplateQueryHandler>,
) -> (RenderMetadata, Result<Vec<Unit>>) {
    let Rendering { platforms, variant, policy, .. } = rendering;
    recipe.render(&RenderInputs { variant, policy, platforms: *platforms, host_environment, query_handler })
}

/// Like [`render_recipe`], with the result in the form that the plan's graph is built from.
pub fn replay_rendering(
    recipe: &Recipe,
    rendering: &Rendering,
    host_environment: &Arc<HostEnvironment>,
    query_handler: &Arc<TemplateQueryHandler>,
) -> Result<RenderedRecipe> {
    let (notes, units) = render_recipe(recipe, rendering, host_environment, query_handler);
    Ok(RenderedRecipe { rendering: rendering.clone(), units: units?, skipped_versions: notes.skipped_versions })
}

struct MatrixRenderer<'a> {
    recipe: &'a Recipe,
    options: &'a MatrixOptions,
    host_environment: &'a Arc<HostEnvironment>,
    query_handler: &'a Arc<TemplateQueryHandler>,
    variant_files: Vec<Arc<File>>,
}

impl MatrixRenderer<'_> {
    fn get_platforms(&self, target: Subdir) -> Platforms {
        Platforms { build: self.options.build_platform, host: target }
    }

    fn read_config(&self, target: Subdir) -> Result<VariantConfig> {
        self.recipe.read_variant_config(&self.variant_files, self.get_platforms(target), self.host_environment)
    }

    /// The target platforms that the options request, or else those that the variant files list.
    fn list_requested_targets(&self) -> Result<Vec<Subdir>> {
        if !self.options.target_platforms.is_empty() {
            return Ok(self.options.target_platforms.clone());
        }
        let names = match self.options.selected_values.get(TARGET_PLATFORM_KEY) {
            Some(selected) => selected.clone(),
            None => {
                let config = self.read_config(self.options.build_platform)?;
                config.get_values(TARGET_PLATFORM_KEY).iter().map(format_variant_value).collect()
            }
        };
        names.iter().map(|name| name.parse().map_err(|_| anyhow!("`{name}` is not a platform"))).collect()
    }

    /// The platforms to render for. The native platform comes first, so that it builds the noarch packages.
    fn list_targets(&self) -> Result<Vec<Subdir>> {
        let native = self.options.build_platform;
        let allowed = &self.options.allowed_platforms;
        let mut requested = self.list_requested_targets()?;
        if requested.is_empty() {
            requested = if allowed.is_empty() { vec![native] } else { allowed.clone() };
        }
        let mut targets = requested
            .into_iter()
            .filter(|target| allowed.is_empty() || allowed.contains(target) || *target == Subdir::NoArch)
            .map(|target| if target == Subdir::NoArch { native } else { target })
            .unique()
            .collect_vec();
        targets.sort_by_key(|target| *target != native);
        // A build on another operating system can be rendered, although it cannot run.
        if native.is_linux() {
            for target in &targets {
                check_platform(*target)?;
            }
        }
        Ok(targets)
    }

    /// Returns the configuration for `target`, and the keys that have several values before or after the options apply.
    fn create_config(&self, target: Subdir) -> Result<(VariantConfig, BTreeSet<String>)> {
        let mut config = self.read_config(target)?;
        let mut axes = list_varying_keys(&config);
        config.override_values(TARGET_PLATFORM_KEY, &[target.as_str().into()]);
        let parse_values =
            |strings: &[String]| strings.iter().map(|string| self.recipe.parse_variant_value(string)).collect_vec();
        for (key, strings) in &self.options.selected_values {
            if key != TARGET_PLATFORM_KEY {
                config.select_values(&self.recipe.normalize_variant_key(key), &parse_values(strings))?;
            }
        }
        for (key, strings) in &self.options.override_values {
            config.override_values(&self.recipe.normalize_variant_key(key), &parse_values(strings));
        }
        self.recipe.add_defaults(&mut config);
        axes.extend(list_varying_keys(&config));
        Ok((config, axes))
    }

    /// Renders every variant for `target`, and adds the results to `matrix`.
    fn render_target(&self, target: Subdir, matrix: &mut RenderedMatrix) -> Result<()> {
        let Self { recipe, host_environment, query_handler, .. } = *self;
        let platforms = self.get_platforms(target);
        let (config, axes) = self.create_config(target)?;
        let results = expand_variants(&config, |variant| {
            let inputs = RenderInputs { variant, policy: &config.policy, platforms, host_environment, query_handler };
            let (notes, units) = recipe.render(&inputs);
            Ok((notes.matrix_keys.clone(), (notes, units?)))
        })?;
        let newest_python = find_newest_python(&config);
        for (variant, (notes, units)) in results {
            if notes.newest_python_only
                && notes.matrix_keys.contains("python")
                && variant.get("python") != newest_python
            {
                continue;
            }
            let read_keys = &notes.matrix_keys | &notes.other_read_keys;
            matrix.read_keys.extend(read_keys.iter().cloned());
            matrix.read_keys.extend(units.iter().flat_map(|unit| list_script_keys(unit, self.options)));
            matrix.warnings.extend(list_undetected_key_warnings(&notes, &config));
            matrix.warnings.extend(notes.warnings);
            let rendering = Rendering {
                platforms,
                variant: retain_visible_keys(variant, &read_keys, &units),
                policy: config.policy.clone(),
                axes: axes.clone(),
                read_keys,
                file_digests: notes.file_digests,
            };
            matrix.renderings.push(RenderedRecipe { rendering, units, skipped_versions: notes.skipped_versions });
        }
        matrix.defined_keys.extend(config.list_keys().cloned());
        Ok(())
    }

    /// Rejects a selected variant key that no rendering in `matrix` reads.
    fn check_selected_keys(&self, matrix: &RenderedMatrix) -> Result<()> {
        let RenderedMatrix { read_keys, defined_keys, .. } = matrix;
        let Some(key) = self
            .options
            .selected_values
            .keys()
            .find(|key| !read_keys.contains(&self.recipe.normalize_variant_key(key)))
        else {
            return Ok(());
        };
        let used_keys = read_keys.intersection(defined_keys).join(", ");
        let hint = suggest_spelling(key, read_keys.union(defined_keys))
            .unwrap_or_else(|| format!("the keys that it uses are: {used_keys}"));
        Err(create_hinted_error(format!("the recipe does not use the variant key `{key}`"), hint))
    }
}

/// The keys with several distinct values, except `target_platform`.
fn list_varying_keys(config: &VariantConfig) -> BTreeSet<String> {
    config.list_keys().filter(|key| *key != TARGET_PLATFORM_KEY && config.has_several_values(key)).cloned().collect()
}

fn find_newest_python(config: &VariantConfig) -> Option<&Value> {
    let parse_version = |value: &&Value| extract_version(&format_variant_value(value)).parse::<Version>().ok();
    config.get_values("python").iter().max_by_key(parse_version)
}

/// The selected variant keys that the script of `unit` receives as variables and references.
fn list_script_keys(unit: &Unit, options: &MatrixOptions) -> Vec<String> {
    let Some(script) = &unit.steps.script else { return Vec::new() };
    let is_referenced =
        |key: &&String| unit.script_variables.contains_key(*key) && script.content.contains(key.as_str());
    options.selected_values.keys().filter(is_referenced).cloned().collect()
}

/// The part of `variant` that is visible to `units`. [`Rendering::minimize`] finds the part that has an effect.
fn retain_visible_keys(mut variant: Variant, read_keys: &BTreeSet<String>, units: &[Unit]) -> Variant {
    variant.retain(|key, _| {
        read_keys.contains(key)
            || IMPLICIT_KEYS.contains(&key.as_str())
            || units.iter().any(|unit| unit.script_variables.contains_key(key))
    });
    variant
}

/// A warning for each key with several values that a template reads in a way that conda-build does not detect.
fn list_undetected_key_warnings(notes: &RenderMetadata, config: &VariantConfig) -> Vec<String> {
    let format_warning = |key| {
        format!(
            "`{key}` has several values, but conda-build's rules do not detect this use of it; \
             list it under `force_use_keys` to build them all"
        )
    };
    notes.other_read_keys.iter().filter(|key| config.has_several_values(key)).map(format_warning).collect()
}
