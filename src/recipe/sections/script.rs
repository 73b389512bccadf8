//! Reads script files, and validates the names of a script's variables.

use std::path::Path;

use anyhow::Result;
use regex::regex;

use crate::diagnostic::suggest_spelling;
use crate::recipe::directory::RecipeDirectory;
use crate::yaml::Node;

/// Reads the script `name`, relative to `directory`. The error for a missing file points at `node`.
pub fn read_script_file(directory: &RecipeDirectory, name: &str, node: &Node) -> Result<String> {
    let Some(file) = directory.read_if_present(name)? else {
        let message = format!("the script `{name}` does not exist in the recipe directory");
        return Err(node.error(message).with_hint(suggest_spelling(name, directory.list_names()?)).into());
    };
    Ok(file.text.clone())
}

/// The interpreter that the extension of the file `name` implies; `None` for bash.
pub fn infer_interpreter(name: &str) -> Option<String> {
    let interpreter = match Path::new(name).extension()?.to_str()? {
        "py" => "python",
        "pl" => "perl",
        "r" | "R" => "rscript",
        "rb" => "ruby",
        "js" => "nodejs",
        "nu" => "nu",
        "lua" => "lua",
        "ps1" => "powershell",
        _ => return None,
    };
    Some(interpreter.to_owned())
}

/// Returns `name` if it is an identifier, which a shell cannot interpret as code. The error points at `node`.
pub fn validate_variable_name(name: &str, node: &Node) -> Result<String> {
    if !regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(name) {
        return Err(node.error(format!("`{name}` is not a valid variable name")).into());
    }
    Ok(name.to_owned())
}
