//! Builds a recipe through the library, and prints the digest and path of each package.
//!
//! ```sh
//! cargo run --example build_recipe -- RECIPE CACHE_DIRECTORY [CHANNEL...]
//! ```

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use diecast::api::{self, BuildOptions, Event, Session, SessionOptions, Timestamp};

fn print_event(event: Event) {
    match event {
        Event::StepStarted { task, step } => eprintln!("{task}: {step}"),
        Event::Warning(warning) => eprintln!("warning: {warning}"),
        Event::Error(error) => eprintln!("{}", error.report),
        _ => {}
    }
}

#[expect(clippy::disallowed_methods, reason = "the program supplies the environment and the clock")]
fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    api::initialize_process(std::env::args_os().nth(1));
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [recipe, cache_directory, channels @ ..] = arguments.as_slice() else {
        return Err("usage: build_recipe RECIPE CACHE_DIRECTORY [CHANNEL...]".into());
    };
    let mut options = SessionOptions::new(cache_directory.into(), std::env::current_dir()?, Timestamp::now);
    options.variables = std::env::vars().collect();
    options.channels = channels.to_vec();
    options.observer = Arc::new(print_event);
    let session = Session::open(options)?;

    let outcomes = match session.build_recipes(&[PathBuf::from(recipe)], &BuildOptions::default()) {
        Ok(outcomes) => outcomes,
        Err(error) => {
            eprintln!("{}", error.report);
            return Ok(ExitCode::FAILURE);
        }
    };
    let mut status = ExitCode::SUCCESS;
    for outcome in &outcomes {
        match (&outcome.sha256, &outcome.package) {
            (Some(sha256), Some(package)) if outcome.is_success() => println!("{sha256}  {}", package.display()),
            _ => status = ExitCode::FAILURE,
        }
    }
    Ok(status)
}
