//! Runs `verify`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use super::format::format_count;
use super::invocation::{Invocation, to_exit_status};
use super::options::{AccessArguments, resolve_directory};
use super::publish_arguments::AttestationArguments;
use crate::attestation::{PublicKey, RunContext, Signer, SigningKey, verify_attestations};
use crate::pipeline;

/// Prints the attestations that `key` has signed, or why they are not valid. Returns whether they are.
fn check_attestations(package: &Path, key: &PublicKey, invocation: &Invocation) -> Result<bool> {
    fs_err::File::open(package)?;
    match verify_attestations(package, key) {
        Ok(descriptions) => {
            for description in descriptions {
                invocation.reporter.print_data(format!("{}: signed: {description}", package.display()))?;
            }
            Ok(true)
        }
        Err(error) => {
            invocation.reporter.print_error(&error.context(format!("`{}` is not attested", package.display())));
            Ok(false)
        }
    }
}

pub fn run_verify(
    package: &Path,
    wheels: &[PathBuf],
    sources: Option<PathBuf>,
    access: AccessArguments,
    attestations: &AttestationArguments,
    invocation: &Invocation,
) -> Result<i32> {
    let context = &invocation.context;
    let create_signer = |path: &PathBuf| {
        // The package's recipe is rebuilt, so no checkout has a part in it.
        let run_context = RunContext { commit: None, ..RunContext::detect(&context.host_environment, Path::new("/")) };
        SigningKey::read(path).map(|key| Signer::new(key, run_context, context.clock))
    };
    let signer = attestations.sign_key.as_ref().map(create_signer).transpose()?;
    if let Some(path) = &attestations.key {
        let is_valid = check_attestations(package, &PublicKey::read(path)?, invocation)?;
        if !is_valid || attestations.no_rebuild {
            return Ok(to_exit_status(is_valid));
        }
    }
    let settings = access.into_settings(context)?;
    let sources_directory = resolve_directory(context, sources)?;
    let verification = pipeline::verify_package(context, settings, package, wheels, sources_directory)
        .with_context(|| format!("could not rebuild `{}`", package.display()))?;
    let result = if !verification.differences.is_empty() {
        format!("differs\n{}", verification.differences.iter().format("\n"))
    } else if let Some(builder) = &verification.other_builder {
        format!("has the same files, apart from the record of its builder, {builder}")
    } else {
        format!("has the same bytes, sha256 {}", verification.sha256)
    };
    invocation.reporter.print_data(format!("{}: the rebuild {result}", package.display()))?;
    if verification.wheel_count > 0 && verification.differences.is_empty() {
        invocation
            .reporter
            .print_data(format!("the same bytes too: {}", format_count(verification.wheel_count, "wheel")))?;
    }
    if let Some(signer) = signer.filter(|_| verification.differences.is_empty()) {
        ensure!(verification.other_builder.is_none(), "only a rebuild with the same bytes is signed");
        let path = signer.sign_rebuild(package, &verification.sha256)?;
        invocation.reporter.print_summary(&format!("`{}` attests the rebuild", path.display()), true);
    }
    Ok(to_exit_status(verification.differences.is_empty()))
}
