//! The arguments of the commands that index, plan, build and publish channels.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};

use super::options::{AccessArguments, CacheArguments, MatrixArguments, PackageArguments, UpdateArguments};
use super::publish_arguments::{LogArguments, PublishArguments, QueryArguments};
use super::values::{TESTING, create_parser};
use crate::pipeline::TestMode;

#[derive(Subcommand)]
pub enum ChannelCommand {
    /// Show what must be built, and why
    #[command(after_help = "Example:\n  diecast channel plan channels/demo --mermaid")]
    Plan {
        #[command(flatten)]
        channel_directory: ChannelDirectoryArguments,
        /// Print every output as JSON
        #[arg(long, group = "form")]
        json: bool,
        /// Print the graph for Mermaid
        #[arg(long, group = "form")]
        mermaid: bool,
        /// Print a GitHub Actions workflow that runs the graph
        #[arg(long, group = "form", conflicts_with_all = ["to", "skip_existing", "channel", "variant", "target_platform", "only"])]
        github_actions: bool,
    },
    /// Build what is out of date, each package after those that it needs
    #[command(after_help = "Example:\n  diecast channel build channels/demo --keep-going --junit report.xml")]
    Build {
        #[command(flatten)]
        channel_directory: ChannelDirectoryArguments,
        #[command(flatten)]
        execution: Box<ExecutionArguments>,
    },
    /// Raise the build number of each recipe whose rebuild needs it, and of its dependents
    #[command(after_help = "Example:\n  diecast channel bump channels/demo --dry-run")]
    Bump {
        #[command(flatten)]
        channel_directory: ChannelDirectoryArguments,
        /// Print the edits as a unified diff, and change nothing
        #[arg(long, help_heading = None::<&str>)]
        dry_run: bool,
    },
    /// Pin the environments and sources of every recipe in its `diecast.lock`
    #[command(after_help = "Example:\n  diecast channel lock channels/demo --update zlib")]
    Lock {
        #[command(flatten)]
        channel_directory: ChannelDirectoryArguments,
        #[command(flatten)]
        update: UpdateArguments,
    },
    /// Publish what is built
    #[command(after_help = "Example:\n  diecast channel publish channels/demo --dry-run")]
    Publish {
        #[command(flatten)]
        channel_directory: ChannelDirectoryArguments,
        #[command(flatten)]
        options: PublishArguments,
    },
    /// List the published packages that were built with a package, or depend on it
    #[command(after_help = "Example:\n  diecast channel query channels/demo --built-with 'zlib <1.3'")]
    Query(QueryArguments),
    /// Show who published and yanked which files, and when
    #[command(after_help = "Example:\n  diecast channel log channels/demo")]
    Log(LogArguments),
}

#[derive(Args)]
pub struct ChannelDirectoryArguments {
    /// The directory with `channel.yaml`
    #[arg(value_name = "DIR", default_value = ".")]
    pub channel_directory: PathBuf,
    /// Where packages are built to [default: as `channel.yaml` says, or `output` beside it]
    #[arg(long, value_name = "DIR")]
    pub output_dir: Option<PathBuf>,
    /// Where the channel is published [default: as `channel.yaml` says]
    #[arg(long, value_name = "TARGET")]
    pub to: Option<String>,
    /// Leave each published package as it is, whatever has changed, unless it is yanked
    #[arg(long)]
    pub skip_existing: bool,
    /// Look for sources by digest anywhere below this directory before downloading
    #[arg(long, value_name = "DIR")]
    pub sources: Option<PathBuf>,
    /// Only this package, with those that it needs; or only this job of `channel plan --json`
    #[arg(long, value_name = "NAME|JOB")]
    pub only: Vec<String>,
    #[command(flatten)]
    pub matrix: MatrixArguments,
    #[command(flatten)]
    pub access: AccessArguments,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ExecutorKind {
    Local,
    Slurm,
}

#[derive(Args)]
#[command(next_help_heading = "Building")]
pub struct ExecutionArguments {
    /// After a failure, go on with all that does not need it
    #[arg(short, long, alias = "continue-on-failure")]
    pub keep_going: bool,
    /// How many builds run side by side on one machine [default: the number of cores, at most 4]
    #[arg(short, long, value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
    /// Which tests to run
    #[arg(long, value_name = "WHICH", default_value = "native", value_parser = create_parser(TESTING))]
    pub test: TestMode,
    /// Build and test again all that is not published
    #[arg(long)]
    pub force: bool,
    /// Fail if a recipe's `diecast.lock` is missing or out of date
    #[arg(long)]
    pub locked: bool,
    /// Write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Print a report as JSON
    #[arg(long)]
    pub json: bool,
    /// What runs the builds
    #[arg(long, default_value = "local")]
    pub executor: ExecutorKind,
    /// An option for `sbatch`, such as `--slurm-option=--cpus-per-task=8`
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub slurm_option: Vec<String>,
    /// Run the tests that need a device in a further Slurm job on this partition
    #[arg(long, value_name = "NAME")]
    pub gpu_partition: Option<String>,
    /// An option for `sbatch` for those jobs, such as `--gpu-option=--gpus=1`
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true)]
    pub gpu_option: Vec<String>,
    /// Where a Slurm job writes its outcomes for the run that submitted it.
    #[arg(long, hide = true, requires = "only")]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub package: PackageArguments,
    #[command(flatten)]
    pub caches: CacheArguments,
}

impl ChannelCommand {
    pub fn prints_build_report(&self) -> bool {
        matches!(self, Self::Build { execution, .. } if execution.json)
    }
}
