//! Reads diecast's own keys under `build`.

use std::collections::BTreeMap;

use anyhow::Result;
use regex::regex;

use super::files::{read_globs, read_inner_path};
use super::read_entries;
use crate::model::{BuildSteps, Globs, WheelOptions, WheelRequirement, WheelStep};
use crate::recipe::accelerators;
use crate::wheel::Policy;
use crate::yaml::{Fields, Node};

/// The keys of `build` that define what a build runs. An output inherits all of them or none.
pub const STEP_KEYS: [&str; 6] = ["script", "tool_links", "substitute", "wheel", "sdks", "bazel"];

/// The result has no `script`, whose syntax depends on the format.
pub fn read_steps(build: &mut Fields) -> Result<BuildSteps> {
    let substitute = read_globs(build.get("substitute"), Globs::from_shell_patterns)?.patterns().to_vec();
    let tool_links = build.iter_items("tool_links").map(read_tool_name).collect::<Result<_>>()?;
    let (wheel, wheel_options) = build.get("wheel").map(read_wheel_section).transpose()?.unzip();
    let sdks = accelerators::read_sdks(build.get_section("sdks")?)?;
    let bazel = build.get_bool_or("bazel", false)?;
    let x86_64_level = build.get("x86_64_level").map(accelerators::read_level).transpose()?;
    let network = build.get_bool_or("network", false)?;
    Ok(BuildSteps {
        sdks,
        bazel,
        x86_64_level,
        tool_links,
        substitute,
        script: None,
        git_variables: false,
        format_variables: BTreeMap::new(),
        always_sets_python: false,
        wheel,
        wheel_options: wheel_options.unwrap_or_default(),
        network,
    })
}

fn read_tool_name(node: &Node) -> Result<String> {
    let name = node.expect_str()?;
    if !regex!(r"^\w[\w.+-]*$").is_match(name) {
        return Err(node.error("expected the short name of a tool, such as `gcc`").into());
    }
    Ok(name.to_owned())
}

fn read_wheel_section(node: &Node) -> Result<(WheelStep, WheelOptions)> {
    let mut fields = Fields::new(node, "wheel")?;
    let options = read_wheel_options(&mut fields)?;
    Ok((read_wheel_step(node, fields)?, options))
}

/// `node` is a requirement, or a map of `spec` and `directory`.
fn read_wheel_requirement(node: &Node) -> Result<WheelRequirement> {
    let mut fields = Fields::new(node.is_map().then_some(node), "requires")?;
    let spec_node = if node.is_map() { fields.get_required("spec")? } else { node };
    let directory = fields.get_string("directory")?;
    fields.reject_unknown_keys()?;
    let spec = spec_node.expect_str()?.trim();
    if spec.contains(['\n', '\r']) || spec.parse::<pep508_rs::Requirement>().is_err() {
        return Err(spec_node.error("expected a Python requirement, such as `nvidia-cublas-cu12>=12.9`").into());
    }
    if directory.as_ref().is_some_and(|path| path.starts_with('/') || path.contains(':')) {
        return Err(node.error("`directory` must be relative to `site-packages`, and contain no `:`").into());
    }
    Ok(WheelRequirement { spec: spec.to_owned(), directory })
}

fn read_local_version(node: &Node) -> Result<String> {
    let label = node.expect_str()?.trim_start_matches('+').to_ascii_lowercase().replace(['-', '_'], ".");
    if !regex!(r"^[a-z0-9]+(\.[a-z0-9]+)*$").is_match(&label) {
        return Err(node.error("expected letters and digits, with dots between them, such as `cu129`").into());
    }
    Ok(label)
}

fn read_wheel_options(fields: &mut Fields) -> Result<WheelOptions> {
    let needs_conda = !fields.get_bool_or("portable", true)?;
    if let Some(node) =
        ["exclude", "requires", "platform"].into_iter().find_map(|key| fields.get(key)).filter(|_| needs_conda)
    {
        return Err(node.error("with `portable: false`, `exclude`, `requires` and `platform` have no effect").into());
    }
    let read_policy =
        |node: &Node| -> Result<u32> { Ok(node.expect_str()?.parse::<Policy>().map_err(|error| node.error(error))?.0) };
    Ok(WheelOptions {
        needs_conda,
        exclude: read_globs(fields.get("exclude"), Globs::from_shell_patterns)?,
        requires: fields.iter_items("requires").map(read_wheel_requirement).collect::<Result<_>>()?,
        local_version: fields.get("local_version").map(read_local_version).transpose()?,
        newest_glibc_minor: fields.get("platform").map(read_policy).transpose()?,
    })
}

fn read_wheel_step(node: &Node, mut fields: Fields) -> Result<WheelStep> {
    let file = fields.get("file");
    let project = fields.get("project");
    let tree = fields.get("tree");
    let mut config_settings = BTreeMap::new();
    for (name, values) in read_entries(fields.get("config_settings"))? {
        config_settings.insert(name.clone(), values.expect_strings()?);
    }
    fields.reject_unknown_keys()?;
    match (read_inner_path(file)?, read_inner_path(project)?, read_inner_path(tree)?) {
        (None, Some(directory), None) => Ok(WheelStep::Project { directory, config_settings }),
        _ if !config_settings.is_empty() => Err(node.error("`config_settings` needs `project`").into()),
        (Some(file), None, None) => Ok(WheelStep::File(file)),
        (None, None, Some(tree)) => Ok(WheelStep::Tree(tree)),
        _ => Err(node.error("`wheel` needs exactly one of `file`, `project` and `tree`").into()),
    }
}
