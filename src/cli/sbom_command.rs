//! Runs `sbom`.

use anyhow::Result;

use super::arguments::SbomArguments;
use super::invocation::Invocation;
use crate::pipeline::{Session, Settings};
use crate::sbom::{SbomOptions, create_sbom};

pub fn run_sbom(arguments: SbomArguments, invocation: &Invocation) -> Result<i32> {
    let SbomArguments { package, published_in, fetch_licenses, channels } = arguments;
    let options = SbomOptions { channel: published_in.as_deref(), locate_package: None };
    let document = if fetch_licenses {
        let session = Session::new(invocation.context.clone(), Settings { channels, ..Settings::default() })?;
        let channels = session.list_channels(&[])?;
        let locate_package = |package: &_| session.channels.get_package_directory(package, &channels);
        create_sbom(&package, &SbomOptions { locate_package: Some(&locate_package), ..options })?
    } else {
        create_sbom(&package, &options)?
    };
    invocation.reporter.print_json(&document)?;
    Ok(0)
}
