//! The arguments of the commands that write to a published channel, or read its state.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use url::Url;

#[derive(Args)]
pub struct IndexArguments {
    /// Also write `index.html`, to browse and search the channel; later updates keep it current
    #[arg(long)]
    pub page: bool,
    /// A directory or package with `<subdir>/patch_instructions.json`; later updates keep applying them
    #[arg(long, value_name = "PATH")]
    pub patches: Option<PathBuf>,
}

#[derive(Args)]
pub struct PublishArguments {
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the action for each file as JSON
    #[arg(long)]
    pub json: bool,
    /// Sign a publish attestation and SLSA provenance for each package with this P-256 private key
    #[arg(long, value_name = "KEY.pem")]
    pub sign_key: Option<PathBuf>,
    /// The URL that clients use, for attestations [default: the target's]
    #[arg(long, value_name = "URL", requires = "sign_key")]
    pub channel_url: Option<Url>,
}

#[derive(Args)]
pub struct YankArguments {
    /// Packages, as `SUBDIR/FILE`, as a file name, or as a path to a copy; or wheels
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<String>,
    /// The channel: a directory or `s3://BUCKET/PATH`
    #[arg(long, value_name = "TARGET")]
    pub from: String,
    /// Why the files are withdrawn; pip and the channel's page show it
    #[arg(long, value_name = "TEXT", required_unless_present = "undo")]
    pub reason: Option<String>,
    /// List the files in the channel again
    #[arg(long)]
    pub undo: bool,
    /// Show what would happen, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print the files and their dependents as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("condition").required(true).multiple(true)))]
pub struct QueryArguments {
    /// The directory with `channel.yaml`, or a published channel
    #[arg(value_name = "DIR", default_value = ".")]
    pub channel: String,
    /// Packages that had a match in their build or host environment, also if they link it statically
    #[arg(long, value_name = "SPEC", group = "condition")]
    pub built_with: Vec<String>,
    /// Packages whose run requirements admit a match
    #[arg(long, value_name = "SPEC", group = "condition")]
    pub depends_on: Vec<String>,
    /// Where the channel is published [default: as `channel.yaml` says]
    #[arg(long, value_name = "TARGET")]
    pub to: Option<String>,
    /// Print the packages as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct LogArguments {
    /// The directory with `channel.yaml`, or a published channel
    #[arg(value_name = "DIR", default_value = ".")]
    pub channel: String,
    /// Where the channel is published [default: as `channel.yaml` says]
    #[arg(long, value_name = "TARGET")]
    pub to: Option<String>,
    /// Print the events as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Attestations")]
pub struct AttestationArguments {
    /// First check the attestations in `PACKAGE.sigs` with this public key
    #[arg(long, value_name = "KEY.pub")]
    pub key: Option<PathBuf>,
    /// Only check the attestations
    #[arg(long, requires = "key", conflicts_with = "sign_key")]
    pub no_rebuild: bool,
    /// If the rebuild has the same bytes, add an attestation of that to `PACKAGE.sigs`, signed with this private key
    #[arg(long, value_name = "KEY.pem")]
    pub sign_key: Option<PathBuf>,
}
