//! meta.yaml: selectors, Jinja, selectors again, YAML, then the append and clobber files.

mod arguments;
mod datetime;
mod functions;
mod globals;
mod identity;
mod key_patterns;
mod lower;
mod naming;
mod outputs;
mod overlay;
mod package_options;
mod regex_match;
mod requirements;
mod script;
mod selectors;
mod source;
mod specs;
mod template;
mod test_section;
mod used_keys;

use std::sync::Arc;

use anyhow::Result;

use self::identity::Identity;
use self::lower::Lowering;
use self::outputs::{Output, Role, is_skipped};
use self::template::Template;
use self::used_keys::Scanner;
use super::build_number::set_in_output;
use super::scope::Scope;
use super::{RenderInputs, RenderMetadata};
use crate::diagnostic::File;
use crate::model::{BaseUnit, Unit};
use crate::variant::VariantConfig;
use crate::yaml::Node;

/// conda-build's default variant.
const DEFAULT_VARIANT: [(&str, &str); 9] = [
    // conda-build takes the version of the Python that runs it. A fixed one keeps file names reproducible.
    ("python", "3.12"),
    ("numpy", "1.26"),
    ("perl", "5.26.2"),
    ("lua", "5"),
    ("r_base", "3.5"),
    ("c_compiler", "gcc"),
    ("cxx_compiler", "gxx"),
    ("fortran_compiler", "gfortran"),
    ("cpu_optimization_target", "nocona"),
];

pub fn add_defaults(config: &mut VariantConfig) {
    for (key, value) in DEFAULT_VARIANT {
        config.set_default(key, value);
    }
    for name in ["python", "r-base"] {
        let create_minor_pin = || ["min_pin", "max_pin"].map(|bound| (bound.to_owned(), "x.x".to_owned())).into();
        config.policy.pin_run_as_build.entry(name.to_owned()).or_insert_with(create_minor_pin);
    }
    config.policy.ignore_build_only_deps.extend(["python", "numpy"].map(str::to_owned));
}

pub fn render(
    file: &Arc<File>,
    scope: &Arc<Scope>,
    inputs: &RenderInputs,
    build_number: Option<u64>,
    metadata: &mut RenderMetadata,
) -> Result<Vec<Unit>> {
    let template = Template::new(file, scope, inputs.query_handler)?;
    let scanner = Scanner::new(file, template.selected_text(), scope, inputs.policy);
    // A skipped rendering must report its keys too, so they come from the text alone.
    metadata.matrix_keys = scanner.list_all_keys();
    let lowering = Lowering { scope, policy: inputs.policy, scanner: &scanner, metadata };
    let result = render_units(&template, lowering, build_number);
    metadata.other_read_keys = &scope.take_read_keys() - &metadata.matrix_keys;
    result
}

fn override_build_number(body: &mut Node, build_number: Option<u64>) {
    if let Some(number) = build_number {
        set_in_output(body, number);
    }
}

fn render_units(template: &Template, mut lowering: Lowering, build_number: Option<u64>) -> Result<Vec<Unit>> {
    let scanner = lowering.scanner;
    let mut identity = template.compute_identity()?;
    identity.build_number = build_number.map(|number| number.to_string()).or(identity.build_number);
    let mut root = match template.render(&identity) {
        Ok(root) => root,
        // A variant that is skipped may lack the names that the rest of the recipe needs.
        Err(_) if template.render_leniently().is_ok_and(|root| is_skipped(&root).unwrap_or(false)) => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(error),
    };
    override_build_number(&mut root, build_number);
    let is_set = |key| root.get_nested(&["build", key]).is_some_and(|node| node.as_bool() != Some(false));
    lowering.metadata.newest_python_only = is_set("noarch") || is_set("noarch_python");
    if is_skipped(&root)? {
        return Ok(Vec::new());
    }
    if root.get("outputs").is_none_or(|outputs| outputs.iter_items().next().is_none()) {
        return Ok(vec![lowering.lower_output(&outputs::create_single_output(&root, scanner), None)?]);
    }
    let outputs = render_outputs(template, &root, &identity, scanner, build_number, lowering.metadata)?;
    let step = lowering.lower_output(&outputs::create_top_level_step(&root, &outputs, scanner), None)?;
    let base = BaseUnit { name: step.name.clone(), inherits_run_exports: false, shares_work_directory: true };
    let mut units = vec![step];
    for output in &outputs {
        units.push(lowering.lower_output(output, Some(base.clone()))?);
    }
    outputs::exclude_consumed_files(&outputs, &mut units[1..]);
    Ok(units)
}

/// Returns the outputs of `root` that are not skipped, and records the versions of the others in `metadata`.
fn render_outputs(
    template: &Template,
    root: &Node,
    top_identity: &Identity,
    scanner: &Scanner,
    build_number: Option<u64>,
    metadata: &mut RenderMetadata,
) -> Result<Vec<Output>> {
    let mut outputs = Vec::new();
    for (index, mut output) in outputs::split_outputs(root, scanner)?.into_iter().enumerate() {
        override_build_number(&mut output.body, build_number);
        // Within an output's block, `PKG_NAME` and the other identity variables have that output's values.
        let identity = Identity::from_recipe(&output.body, top_identity.sources.clone());
        let reads_own_identity = Identity::VARIABLES.iter().any(|name| {
            identity.get_variable(name) != top_identity.get_variable(name) && scanner.contains_text(&output.lines, name)
        });
        if reads_own_identity
            && output.role != Role::MainPackage
            && let Some(rerendered) =
                outputs::find_rerendered_output(root, &template.render(&identity)?, index, scanner)?
        {
            output = rerendered;
            override_build_number(&mut output.body, build_number);
        }
        if !is_skipped(&output.body)? {
            outputs.push(output);
        } else if let (Some(name), Some(version)) = (identity.name, identity.version) {
            metadata.skipped_versions.insert(name.to_ascii_lowercase(), version);
        }
    }
    Ok(outputs)
}
