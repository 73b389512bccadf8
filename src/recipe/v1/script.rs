//! Reads a recipe.yaml script, of a build or of a test.

use anyhow::Result;
use itertools::Itertools;
use regex::regex;

use crate::model::Script;
use crate::recipe::directory::RecipeDirectory;
use crate::recipe::sections::{self, read_entries, validate_variable_name};
use crate::yaml::{Fields, Node};

/// Reads a script given as a string, a list of lines, a file name, or a map.
pub fn read_script(node: Option<&Node>, directory: &RecipeDirectory) -> Result<Option<Script>> {
    let Some(node) = node else { return Ok(None) };
    let script = if node.is_map() {
        read_script_map(node, directory)?
    } else if node.as_str().is_some_and(|text| is_file_name(text, directory)) {
        load_script(node, directory)?
    } else if let Ok(item) = node.iter_items().flat_map(Node::iter_items).exactly_one()
        && item.as_str().is_some_and(|text| is_existing_file(text, directory))
    {
        load_script(item, directory)?
    } else {
        Script { content: join_lines(node)?, ..Script::default() }
    };
    Ok(Some(script))
}

/// Whether `text` has the form of a script's path, or names an existing file.
fn is_file_name(text: &str, directory: &RecipeDirectory) -> bool {
    regex!(r"^[\w/-][\w./-]*\.(sh|py|pl|nu|rb|js|r|R)$").is_match(text) || is_existing_file(text, directory)
}

/// Whether `text` names a file in `directory`, with or without `.sh`.
fn is_existing_file(text: &str, directory: &RecipeDirectory) -> bool {
    text.len() < 255 && (directory.has_file(text) || directory.has_file(&format!("{text}.sh")))
}

/// Loads the file that `node` names, preferring that name plus `.sh`. The extension implies the interpreter.
fn load_script(node: &Node, directory: &RecipeDirectory) -> Result<Script> {
    let name = node.expect_str()?;
    let shell_name = format!("{name}.sh");
    let name = if directory.has_file(&shell_name) { &shell_name } else { name };
    let content = sections::read_script_file(directory, name, node)?;
    Ok(Script { content, interpreter: sections::infer_interpreter(name), ..Script::default() })
}

fn join_lines(list: &Node) -> Result<String> {
    let mut lines = Vec::new();
    for item in list.iter_items() {
        lines.extend(item.expect_strings()?);
    }
    Ok(lines.join("\n"))
}

fn read_script_map(node: &Node, directory: &RecipeDirectory) -> Result<Script> {
    let mut fields = Fields::new(node, "script")?;
    let mut script =
        Script { interpreter: fields.get_string("interpreter")?, cwd: fields.get_string("cwd")?, ..Script::default() };
    for name in fields.iter_items("secrets") {
        script.secrets.push(validate_variable_name(name.expect_str()?, name)?);
    }
    for (name, value) in read_entries(fields.get("env"))? {
        if !value.is_null() {
            script.env.insert(validate_variable_name(name, value)?, value.expect_str()?.to_owned());
        }
    }
    match (fields.get("content"), fields.get("file")) {
        (Some(_), Some(file)) => return Err(file.error("a script has `content` or `file`, not both").into()),
        (Some(content), None) => script.content = join_lines(content)?,
        (None, Some(file)) => {
            let loaded = load_script(file, directory)?;
            script.content = loaded.content;
            script.interpreter = script.interpreter.or(loaded.interpreter);
        }
        (None, None) => {}
    }
    fields.reject_unknown_keys()?;
    Ok(script)
}
