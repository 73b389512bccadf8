//! Generates docs/commands.md from the definitions of the commands. `INSTA_UPDATE=always cargo test` rewrites it.

use std::collections::BTreeMap;

use clap::{Arg, Command};
use itertools::Itertools;

use super::hidden_options::create_command;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
const INTRODUCTION: &str = "# Commands\n\n\
    This page is generated from the same definitions as `--help`. An option that an earlier command has too is only named.\n";

fn escape_cell(text: &str) -> String {
    text.replace('|', "\\|").replace('\n', " ")
}

fn format_name(argument: &Arg) -> String {
    let default_name = argument.get_id().as_str().to_uppercase();
    let value = argument.get_value_names().map_or(default_name, |names| names.iter().join(" "));
    let Some(long) = argument.get_long() else { return value };
    let short = argument.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    match argument.get_num_args() {
        Some(range) if range.max_values() == 0 => format!("{short}--{long}"),
        Some(range) if range.min_values() == 0 => format!("{short}--{long} [{value}]"),
        _ => format!("{short}--{long} {value}"),
    }
}

fn format_description(argument: &Arg) -> String {
    let mut parts = Vec::from_iter(argument.get_help().map(ToString::to_string));
    if argument.get_action().takes_values() {
        let values = argument.get_possible_values();
        let names = values.iter().filter(|value| !value.is_hide_set()).map(|value| format!("`{}`", value.get_name()));
        parts.extend((!values.is_empty()).then(|| format!("[values: {}]", names.format(", "))));
        parts.extend(argument.get_default_values().iter().map(|value| format!("[default: `{}`]", value.display())));
    }
    parts.extend(argument.get_env().map(|name| format!("[variable: `{}`]", name.display())));
    parts.join(" ")
}

/// `first_commands` has the command under which each row of an option was first listed.
fn append_section(page: &mut String, command: &Command, path: &str, first_commands: &mut BTreeMap<String, String>) {
    *page += &format!("\n## {path}\n\n{}.\n", command.get_about().map(ToString::to_string).unwrap_or_default());
    let mut rows = Vec::new();
    let mut repeated = Vec::new();
    for argument in command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help") {
        let row =
            format!("| `{}` | {} |", escape_cell(&format_name(argument)), escape_cell(&format_description(argument)));
        match argument.get_long().zip(first_commands.get(&row)) {
            Some(_) if argument.is_global_set() => {}
            Some((long, first_command)) => repeated.push((first_command.clone(), format!("`--{long}`"))),
            None => {
                first_commands.insert(row.clone(), path.to_owned());
                rows.push(row);
            }
        }
    }
    if !rows.is_empty() {
        *page += &format!("\n| Argument | Meaning |\n|---|---|\n{}\n", rows.join("\n"));
    }
    for (first_command, options) in BTreeMap::from_iter(repeated.into_iter().into_group_map()) {
        *page +=
            &format!("\nAs for [{first_command}](#{}): {}.\n", first_command.replace(' ', "-"), options.join(", "));
    }
    if let Some(help) = command.get_after_help() {
        *page += &format!("\n```text\n{help}\n```\n");
    }
    for subcommand in command.get_subcommands().filter(|other| !other.is_hide_set() && other.get_name() != "help") {
        append_section(page, subcommand, &format!("{path} {}", subcommand.get_name()), first_commands);
    }
}

#[test]
#[expect(clippy::disallowed_methods, reason = "the developer asks for an update through a variable")]
fn the_command_reference_is_current() {
    let mut command = create_command();
    command.build();
    let mut expected = INTRODUCTION.to_owned();
    append_section(&mut expected, &command, "diecast", &mut BTreeMap::new());
    if std::env::var_os("INSTA_UPDATE").is_some_and(|mode| mode == "always") {
        std::fs::write(PATH, &expected).unwrap();
    }
    assert!(
        std::fs::read_to_string(PATH).unwrap() == expected,
        "docs/commands.md is out of date; see src/cli/reference.rs"
    );
}
