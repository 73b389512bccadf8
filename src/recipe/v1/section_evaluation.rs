//! Evaluates the sections of an output, each in the mode that provides its variables.

use anyhow::Result;

use super::evaluator::Evaluator;
use super::globals::EvaluationMode;
use super::test_section::find_test_kind;
use crate::recipe::sections;
use crate::yaml::{Fields, Node, Value};

/// Evaluates the sections of `body` whose keys satisfy `is_requested`. Omits `build.skip` and `build.string`.
pub fn evaluate_sections(evaluator: &Evaluator, body: &Node, is_requested: impl Fn(&str) -> bool) -> Result<Node> {
    let mut evaluated = body.with_value(Value::Null);
    for (key, (_, node)) in body.expect_map()? {
        if !is_requested(key) || node.is_null() {
            continue;
        }
        let value = match key.as_str() {
            "package" | "requirements" => evaluator.evaluate(node)?,
            "about" | "extra" => evaluator.with_mode(EvaluationMode::Prose).evaluate(node)?,
            "build" => evaluate_script_section(evaluator, node)?,
            "tests" => evaluate_items(evaluator, node, evaluate_test)?,
            "source" => evaluate_items(evaluator, node, evaluate_source)?,
            _ => continue,
        };
        evaluated.set(key, value);
    }
    Ok(evaluated)
}

/// Sets `build.string` in `body` from the unevaluated `output`, or else from `root`. Call this last, because the
/// template can read the output's build number.
pub fn add_build_string(evaluator: &Evaluator, body: &mut Node, output: &Node, root: &Node) -> Result<()> {
    let candidates: &[&Node] = if body.get("package").is_some() { &[output, root] } else { &[output] };
    let Some(build) = body.get_mut("build") else { return Ok(()) };
    for template in candidates.iter().filter_map(|node| node.get_nested(&["build", "string"])) {
        let build_number = build.get("number").map_or(Ok(0), Node::expect_integer)?;
        let is_noarch = sections::read_noarch(build.get("noarch"))?.is_some();
        let build_string =
            evaluator.with_mode(EvaluationMode::BuildString { build_number, is_noarch }).evaluate(template)?;
        if !build_string.is_null() {
            build.set("string", build_string);
            break;
        }
    }
    Ok(())
}

fn evaluate_items(
    evaluator: &Evaluator,
    list: &Node,
    evaluate_item: fn(&Evaluator, &Node) -> Result<Node>,
) -> Result<Node> {
    let items = evaluator.select_items(list)?.into_iter().map(|item| evaluate_item(evaluator, item));
    Ok(list.with_value(Value::List(items.collect::<Result<_>>()?)))
}

/// A patch may come from an earlier source, as `${{ SRC_DIR }}/fix.patch`.
fn evaluate_source(evaluator: &Evaluator, source: &Node) -> Result<Node> {
    let mut source = source.clone();
    let patches = source.remove("patches");
    let patches = evaluator.with_mode(EvaluationMode::LateVariables).evaluate_optional(patches.as_ref())?;
    let mut evaluated = evaluator.evaluate(&source)?;
    if let Some(patches) = patches {
        evaluated.set("patches", patches);
    }
    Ok(evaluated)
}

/// Only a script test has keys besides its kind. In other tests they are not evaluated, so their reads are not hashed.
fn evaluate_test(evaluator: &Evaluator, test: &Node) -> Result<Node> {
    let Some(kind) = find_test_kind(test).filter(|kind| *kind != "script") else {
        return evaluate_script_section(evaluator, test);
    };
    let mut map = test.expect_map()?.clone();
    for (key, (span, _)) in map.iter().filter(|(key, _)| *key != kind) {
        evaluator.warn_ignored_key(key, span, kind);
    }
    map.retain(|key, _| key == kind);
    evaluate_script_section(evaluator, &test.with_value(Value::Map(map)))
}

/// Evaluates `build` or a test, whose templates can read the variables of a running script.
fn evaluate_script_section(evaluator: &Evaluator, section: &Node) -> Result<Node> {
    Fields::new(section, "build")?.reject_unsupported_keys(&["steps"])?;
    let late_evaluator = evaluator.with_mode(EvaluationMode::LateVariables);
    let mut map = section.expect_map()?.clone();
    map.shift_remove("skip");
    if let Some((_, build_string)) = map.shift_remove("string") {
        evaluator.read_all_branches(&build_string);
    }
    for (key, (_, node)) in &mut map {
        *node =
            if key == "script" { evaluate_script(&late_evaluator, node)? } else { late_evaluator.evaluate(node)? };
    }
    Ok(section.with_value(Value::Map(map)))
}

fn evaluate_script(late_evaluator: &Evaluator, script: &Node) -> Result<Node> {
    let env = late_evaluator.evaluate_optional(script.get("env"))?;
    let env_names = env.iter().flat_map(Node::expect_map).flat_map(|map| map.keys().cloned()).collect();
    let evaluator = late_evaluator.with_mode(EvaluationMode::Script { env_names });
    evaluator.read_all_branches(script);
    evaluator.evaluate(script)
}
