//! Hides the options that a command gets from a shared group but has no use for. It still accepts them,
//! and names them in one line of its help.

use clap::{Arg, Command, CommandFactory};
use itertools::Itertools;

use super::arguments::Arguments;

/// What only build scripts and tests use.
const SCRIPT_OPTIONS: &[&str] = &["compiler_cache", "allow_network", "mount", "env"];
/// What only solves use.
const SOLVE_OPTIONS: &[&str] = &["channel_priority", "exclude_newer", "base_system"];
/// What a channel's plan uses only to run the `setup.py` of a template.
const TEMPLATE_OPTIONS: &[&str] = &["channel", "override_channels", "sandbox"];
const DEVICE_OPTIONS: &[&str] = &["require_devices"];

/// Each command, and the ids of the options that it does not list.
const HIDDEN_OPTIONS: &[(&[&str], &[&[&str]])] = &[
    (&["render"], &[SCRIPT_OPTIONS, DEVICE_OPTIONS, &["base_system"]]),
    (&["lock"], &[SCRIPT_OPTIONS, DEVICE_OPTIONS, &["locked"]]),
    (&["test"], &[&["compiler_cache"]]),
    (&["verify"], &[DEVICE_OPTIONS, &["channel_priority", "exclude_newer", "compiler_cache"]]),
    (&["debug"], &[&["recipe_dir"]]),
    (&["debug", "setup"], &[&["recipe_dir"]]),
    (&["channel", "plan"], &[SCRIPT_OPTIONS, SOLVE_OPTIONS, TEMPLATE_OPTIONS]),
    (&["channel", "bump"], &[SCRIPT_OPTIONS, SOLVE_OPTIONS, TEMPLATE_OPTIONS, DEVICE_OPTIONS]),
    (&["channel", "publish"], &[SCRIPT_OPTIONS, SOLVE_OPTIONS, TEMPLATE_OPTIONS, DEVICE_OPTIONS]),
    (&["channel", "lock"], &[SCRIPT_OPTIONS, DEVICE_OPTIONS]),
];

/// Hides `ids` in the subcommand of `command` at `path`.
fn hide_options(command: Command, path: &[&str], ids: &[&str]) -> Command {
    match path {
        [] => {
            let is_unused = |argument: &Arg| ids.contains(&argument.get_id().as_str());
            let names = command.get_arguments().filter(|argument| is_unused(argument)).filter_map(Arg::get_long);
            let notice = format!("Also accepted, but not needed here: --{}", names.format(", --"));
            let footer = [notice].into_iter().chain(command.get_after_help().map(ToString::to_string)).join("\n\n");
            command
                .after_help(footer)
                .mut_args(|argument| if is_unused(&argument) { argument.hide(true) } else { argument })
        }
        // `mut_subcommand` would move the subcommand to the end of the list.
        [name, rest @ ..] => command.mut_subcommands(|subcommand| {
            if subcommand.get_name() == *name { hide_options(subcommand, rest, ids) } else { subcommand }
        }),
    }
}

pub fn create_command() -> Command {
    HIDDEN_OPTIONS
        .iter()
        .fold(Arguments::command(), |command, (path, groups)| hide_options(command, path, &groups.concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hidden_option_exists() {
        let root = create_command();
        for (path, groups) in HIDDEN_OPTIONS {
            let command = path.iter().fold(&root, |command, name| command.find_subcommand(name).unwrap());
            for id in groups.concat() {
                let is_hidden =
                    command.get_arguments().any(|argument| argument.get_id() == id && argument.is_hide_set());
                assert!(is_hidden, "{path:?} has no hidden option `{id}`");
            }
        }
    }
}
