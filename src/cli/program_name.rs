//! Translates the command line of an invocation through a symlink that has the name of a conda-build executable.
//! rattler-build's commands have the names of diecast's, so they need no translation.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

use super::arguments::Arguments;

/// Inserts the command that the program name in `words` implies, and the option for conda's `CONDA_SUBDIR`.
pub fn translate_command_line(mut words: Vec<OsString>, variables: &BTreeMap<String, String>) -> Vec<OsString> {
    let Some((program, arguments)) = words.split_first() else { return words };
    let command = match Path::new(program).file_name().and_then(|name| name.to_str()) {
        _ if matches!(arguments, [only] if only == "--version" || only == "-V") => return words,
        Some("conda-build") => "build",
        Some("conda-debug") => "debug",
        _ => return words,
    };
    // A usage message must display a command line that exists.
    words[0] = "diecast".into();
    if command == "build"
        && let Some(index) = words.iter().position(|word| word == "--test" || word == "-t")
    {
        words.remove(index);
        words.insert(1, "test".into());
        return remove_build_options(words);
    }
    let has_build_platform = words.iter().any(|word| word.as_encoded_bytes().starts_with(b"--build-platform"));
    if let Some(subdir) = variables.get("CONDA_SUBDIR").filter(|subdir| !subdir.is_empty() && !has_build_platform) {
        words.insert(1, format!("--build-platform={subdir}").into());
    }
    words.insert(1, command.into());
    words
}

/// The option of `command` that `word` names, and whether `word` contains its value too.
fn find_option<'a>(command: &'a Command, word: &str) -> Option<(&'a Arg, bool)> {
    if let Some(option) = word.strip_prefix("--") {
        let name = option.split('=').next()?;
        let has_name = |argument: &&Arg| {
            argument.get_long() == Some(name) || argument.get_all_aliases().unwrap_or_default().contains(&name)
        };
        return Some((command.get_arguments().find(has_name)?, name != option));
    }
    let letter = word.strip_prefix('-')?.chars().next()?;
    Some((command.get_arguments().find(|argument| argument.get_short() == Some(letter))?, word.len() > 2))
}

/// Removes the options that only `build` has, with their values. conda-build accepts them with `--test`.
fn remove_build_options(words: Vec<OsString>) -> Vec<OsString> {
    let root = Arguments::command();
    let (Some(build), Some(test)) = (root.find_subcommand("build"), root.find_subcommand("test")) else { return words };
    let mut kept_words = Vec::new();
    let mut words = words.into_iter().peekable();
    while let Some(word) = words.next() {
        let text = word.to_string_lossy();
        let Some((option, has_value)) = find_option(build, &text).filter(|_| find_option(test, &text).is_none()) else {
            kept_words.push(word);
            continue;
        };
        let default_count = usize::from(option.get_action().takes_values());
        let mut value_count = option.get_num_args().map_or(default_count, |range| range.max_values());
        while !has_value && value_count > 0 && words.next_if(is_option_value).is_some() {
            value_count -= 1;
        }
    }
    kept_words
}

fn is_option_value(word: &OsString) -> bool {
    let text = word.to_string_lossy();
    !text.starts_with('-') && !text.ends_with(".conda") && !text.ends_with(".tar.bz2")
}
