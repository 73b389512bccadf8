//! Derives the arguments of `diecast debug` from those of the running command.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

use super::arguments::CommonArguments;

/// The ids of the options that select recipes. The suggested command names the one that failed instead.
const RECIPE_IDS: [&str; 3] = ["positional_recipes", "recipe", "recipe_dir"];

/// Each option that the user gave the running command and that `debug` takes too.
pub fn list_debug_arguments(mut matches: &ArgMatches) -> Vec<String> {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let mut words = Vec::new();
    for argument in CommonArguments::augment_args(Command::default()).get_arguments() {
        let id = argument.get_id().as_str();
        let Ok(Some(values)) = matches.try_get_raw(id) else { continue };
        let Some(name) = argument.get_long() else { continue };
        if RECIPE_IDS.contains(&id) || matches.value_source(id) == Some(ValueSource::DefaultValue) {
            continue;
        }
        if argument.get_action().takes_values() {
            words.extend(values.map(|value| format!("--{name}={}", value.display())));
        } else {
            words.push(format!("--{name}"));
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;
    use crate::cli::arguments::Arguments;

    #[test]
    fn only_the_options_that_debug_takes_are_forwarded() {
        let cases = [
            ("build a -r b --force -j 2", ""),
            ("build -c x -m a.yaml -c y --locked", "--variant-config=a.yaml --locked --channel=x --channel=y"),
            (
                "build --target-platform linux-64,linux-aarch64",
                "--target-platform=linux-64 --target-platform=linux-aarch64",
            ),
            ("build --variant a=1,2 --R 4.4", "--variant=a=1,2 --R=4.4"),
            ("channel build --keep-going --offline --env A", "--offline --env=A"),
        ];
        for (command_line, expected) in cases {
            let matches = Arguments::command().get_matches_from(["diecast"].into_iter().chain(command_line.split(' ')));
            assert_eq!(list_debug_arguments(&matches).join(" "), expected, "{command_line}");
        }
    }
}
