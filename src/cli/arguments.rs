//! The commands, as users type them.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use super::channel_arguments::ChannelCommand;
use super::options::{AccessArguments, BuildArguments, ChannelArguments, RecipeArguments, UpdateArguments};
use super::publish_arguments::{AttestationArguments, IndexArguments, PublishArguments, YankArguments};
use super::values::{parse_age, parse_size};

/// Builds conda packages from recipe.yaml and meta.yaml recipes: fast, and the same bytes every time
#[derive(Parser)]
#[command(name = "diecast", version, max_term_width = 110)]
#[command(after_help = "Example:\n  diecast new      # writes recipe/\n  diecast build    # builds it into output/")]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Show everything that scripts print; twice, also requests, solves and cache lookups
    #[arg(short, long, global = true, action = clap::ArgAction::Count, help_heading = "Output")]
    pub verbose: u8,
    /// Show only errors
    #[arg(short, long, global = true, conflicts_with = "verbose", help_heading = "Output")]
    pub quiet: bool,
    /// When to use color; `NO_COLOR` turns it off too
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", help_heading = "Output")]
    pub color: clap::ColorChoice,
    /// Show where the time went, step by step
    #[arg(long, global = true, help_heading = "Output")]
    pub timings: bool,
    #[command(flatten)]
    _ignored: IgnoredArguments,
}

/// Options of rattler-build and conda-build that ask for what diecast does anyway, or that change nothing here.
#[derive(Args)]
struct IgnoredArguments {
    #[arg(long, global = true, hide = true)]
    log_style: Option<String>,
    #[arg(long, global = true, hide = true)]
    wrap_log_lines: Option<String>,
    #[arg(long, global = true, hide = true, aliases = ["io-concurrency-limit"], overrides_with = "compression_threads")]
    compression_threads: Option<String>,
    #[arg(long, global = true, hide = true, overrides_with = "experimental")]
    #[arg(aliases = ["no-build-id", "no-anaconda-upload", "no-binstar-upload", "use-local", "suppress-variables"])]
    experimental: bool,
}

/// What every command that reads a recipe takes.
#[derive(Args)]
pub struct CommonArguments {
    #[command(flatten)]
    pub recipe: RecipeArguments,
    #[command(flatten)]
    pub access: AccessArguments,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a first recipe for a Python, R, CMake or Cargo project
    #[command(
        after_help = "Examples:\n  diecast new path/to/project --matrix\n  diecast new --pypi six==1.17.0 -r six"
    )]
    New {
        /// A directory with a `pyproject.toml`, `setup.py`, `DESCRIPTION`, `Cargo.toml` or `CMakeLists.txt`
        #[arg(default_value = ".")]
        project: PathBuf,
        /// A published Python package, instead of a directory
        #[arg(long, value_name = "NAME[==VERSION]", conflicts_with = "project")]
        pypi: Option<String>,
        /// The directory to write the recipe to
        #[arg(short, long, value_name = "DIR", default_value = "recipe")]
        recipe: PathBuf,
        /// Add cpu, gpu and mkl variants
        #[arg(long)]
        matrix: bool,
        #[command(flatten)]
        channels: ChannelArguments,
    },
    /// Build, test and index the packages of a recipe
    #[command(
        after_help = "Example:\n  diecast build -r recipes/gemm --variant backend=mkl --target-platform linux-64"
    )]
    Build {
        #[command(flatten)]
        common: CommonArguments,
        #[command(flatten)]
        options: BuildArguments,
        /// Print a report as JSON
        #[arg(long)]
        json: bool,
        /// Print the paths that the packages would have, and build nothing
        #[arg(long)]
        output: bool,
        /// The same as `diecast render --json`
        #[arg(long)]
        render_only: bool,
        #[arg(long, requires = "render_only", hide = true)]
        with_solve: bool,
    },
    /// Show the packages that a recipe gives
    #[command(after_help = "Example:\n  diecast render -r recipes/gemm --json")]
    Render {
        #[command(flatten)]
        common: CommonArguments,
        /// Print an array with one object for each package
        #[arg(long)]
        json: bool,
        /// Solve the environments too, which needs the channels
        #[arg(long)]
        with_solve: bool,
    },
    /// Run the tests that a package contains
    #[command(after_help = "Example:\n  diecast test output/linux-64/gemm-1.0.0-cpu_py312h1234567_0.conda")]
    Test {
        #[arg(required_unless_present = "package_file")]
        package: Option<PathBuf>,
        #[arg(short, long, hide = true, conflicts_with = "package")]
        package_file: Option<PathBuf>,
        /// Run only the test at this index, counted from 0
        #[arg(long, value_name = "N")]
        test_index: Option<usize>,
        /// Run only the tests with one of these tags; each backend's name is a tag
        #[arg(long)]
        tag: Vec<String>,
        /// Write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
        #[command(flatten)]
        access: AccessArguments,
    },
    /// Pin the environments and sources of every variant in `diecast.lock`
    #[command(after_help = "Example:\n  diecast lock -r recipes/gemm --update python")]
    Lock {
        #[command(flatten)]
        common: CommonArguments,
        #[command(flatten)]
        update: UpdateArguments,
    },
    /// Set a recipe's version, update its checksums and reset its build number
    #[command(after_help = "Examples:\n  diecast bump\n  diecast bump 1.3.2 -r recipe -m .ci_support/linux_64_.yaml")]
    Bump(BumpArguments),
    /// Rebuild a package from its own record, and compare the bytes
    #[command(
        after_help = "Exits with 0 for the same bytes, 1 if they differ, and 3 if it cannot rebuild.\n\nExample:\n  diecast verify gemm-1.0.0-cpu_py312h1234567_0.conda"
    )]
    Verify {
        package: PathBuf,
        /// A wheel of the same build to compare too [default: those in the package's output directory]
        #[arg(long, value_name = "FILE")]
        wheel: Vec<PathBuf>,
        /// Look for sources by digest anywhere below this directory
        #[arg(long, value_name = "DIR")]
        sources: Option<PathBuf>,
        #[command(flatten)]
        access: AccessArguments,
        #[command(flatten)]
        attestations: AttestationArguments,
    },
    /// Explain how two packages or wheels differ
    #[command(
        after_help = "Exits with 0 for the same bytes, 1 if they differ, and 3 if it cannot read one.\n\nExample:\n  diecast diff old/gemm.conda new/gemm.conda"
    )]
    Diff {
        first: PathBuf,
        second: PathBuf,
        /// Compare only the files that are installed: not metadata, mtimes, order or compression
        #[arg(long)]
        payload: bool,
        /// Print the differences as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a package's metadata, files, links, RPATHs and build record
    #[command(after_help = "Example:\n  diecast inspect gemm-1.0.0-cpu_py312h1234567_0.conda --json")]
    Inspect {
        package: PathBuf,
        /// Print everything as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print all that went into a package, as CycloneDX
    #[command(after_help = "Example:\n  diecast sbom gemm-1.0.0-cpu_py312h1234567_0.conda > gemm.cdx.json")]
    Sbom(SbomArguments),
    /// Make a directory of packages a channel, or bring its index up to date
    #[command(after_help = "Example:\n  diecast index output --page")]
    Index {
        /// A directory, or `s3://BUCKET/PATH`
        directory: PathBuf,
        #[command(flatten)]
        index_options: IndexArguments,
    },
    /// Add packages and wheels to a channel in a directory, in S3 or at a hosted service
    #[command(after_help = "Example:\n  diecast publish output/linux-64/*.conda --to s3://bucket/channel")]
    Publish {
        /// Packages, wheels, or output directories with all that they contain
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// A directory, `s3://BUCKET/PATH`, `pypi`, `pypi+URL`, or a service such as `quetz+https://HOST/CHANNEL`
        #[arg(long, value_name = "TARGET")]
        to: String,
        #[command(flatten)]
        options: PublishArguments,
        #[command(flatten)]
        index_options: IndexArguments,
    },
    /// Withdraw published packages and their wheels; the files stay for those who locked them
    #[command(
        after_help = "Example:\n  diecast yank linux-64/gemm-1.0.0-cpu_py312h1234567_0.conda --from mirror --reason 'wrong results'"
    )]
    Yank(YankArguments),
    /// Plan, lock, bump, build or publish the recipes that a `channel.yaml` lists
    #[command(subcommand, after_help = "Example:\n  diecast channel build channels/demo")]
    Channel(Box<ChannelCommand>),
    /// Open a shell where a recipe's script runs
    #[command(
        after_help = "In the shell, `run-script` runs the script again.\n\nExamples:\n  diecast debug --after-script --save-patch recipe/fix.patch\n  diecast debug -r recipes/gemm --build 'gemm linux-64 backend=cpu' -- ls",
        args_conflicts_with_subcommands = true
    )]
    Debug {
        #[command(subcommand)]
        subcommand: Option<Box<DebugCommand>>,
        #[command(flatten)]
        target: DebugTargetArguments,
        #[command(flatten)]
        shell: DebugShellArguments,
    },
    /// Measure or shrink the cache
    #[command(subcommand, after_help = "Example:\n  diecast cache info")]
    Cache(CacheCommand),
    /// Print the script that completes diecast's commands in a shell
    #[command(after_help = "Example:\n  source <(diecast completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct BumpArguments {
    /// [default: the newest release on PyPI, or among the tags of a git source]
    #[arg(value_name = "VERSION")]
    pub new_version: Option<String>,
    /// A recipe's directory or file
    #[arg(short, long, default_value = ".")]
    pub recipe: PathBuf,
    /// A variant file that the recipe needs in order to render
    #[arg(short = 'm', long, value_name = "FILE")]
    pub variant_config: Vec<PathBuf>,
}

#[derive(Subcommand)]
pub enum DebugCommand {
    /// Install the environments and fetch the sources of a build, for `debug shell`
    #[command(after_help = "Example:\n  diecast debug setup -r recipe --output-name libgemm")]
    Setup(Box<DebugTargetArguments>),
    /// Open a shell in the build of the last `debug setup` in this directory
    #[command(after_help = "Example:\n  diecast debug shell --after-script")]
    Shell(DebugShellArguments),
}

/// Selects the build to debug.
#[derive(Args)]
pub struct DebugTargetArguments {
    #[command(flatten)]
    pub common: CommonArguments,
    /// Which build, as diecast names it: `'gemm linux-64 backend=cpu'`
    #[arg(long, value_name = "NAME", help_heading = "Debugging", group = "build_filter")]
    pub build: Option<String>,
    /// Which build, by the name of its output
    #[arg(long, value_name = "NAME", help_heading = "Debugging", group = "build_filter")]
    pub output_name: Option<String>,
    /// Which build, by a pattern for its package's file name: `'gemm-*cpu*'`
    #[arg(long, value_name = "PATTERN", help_heading = "Debugging", group = "build_filter")]
    pub output_id: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Debugging")]
pub struct DebugShellArguments {
    /// Run the script first, and open the shell where it ends or fails
    #[arg(long)]
    pub after_script: bool,
    /// The new file that gets your edits to the source [default: logs/debug.patch in the output directory]
    #[arg(long, value_name = "FILE")]
    pub save_patch: Option<PathBuf>,
    /// Build the package, and open the environment of its test with this number
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "1", conflicts_with = "save_patch")]
    pub test: Option<usize>,
    /// Run this instead of a shell
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Show where the cache is and what it contains
    #[command(after_help = "Example:\n  diecast cache info --json")]
    Info {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove entries that have not been used lately; running builds keep theirs
    #[command(
        after_help = "With neither option, entries unused for 30 days go.\n\nExample:\n  diecast cache prune --max-size 20G"
    )]
    Prune {
        /// Remove what has not been used for this long, such as `12h` or `30d`
        #[arg(long, value_name = "AGE", value_parser = parse_age)]
        older_than: Option<Duration>,
        /// Remove the least recently used until the cache is no larger, such as `500M` or `20G`
        #[arg(long, value_name = "SIZE", value_parser = parse_size)]
        max_size: Option<u64>,
    },
}

impl Command {
    pub fn is_comparison(&self) -> bool {
        matches!(self, Self::Verify { .. } | Self::Diff { .. })
    }

    /// Whether its standard output is a list of outcomes, also if it fails before any build.
    pub fn prints_build_report(&self) -> bool {
        match self {
            Self::Build { json, output, render_only, .. } => *json && !output && !render_only,
            Self::Channel(command) => command.prints_build_report(),
            _ => false,
        }
    }

    pub fn is_interactive(&self) -> bool {
        matches!(self, Self::Debug { subcommand, .. } if !matches!(subcommand.as_deref(), Some(DebugCommand::Setup(_))))
    }
}

#[derive(Args)]
pub struct SbomArguments {
    /// A `.conda` or `.tar.bz2` file
    pub package: PathBuf,
    /// The name or URL of the channel that has the package, for its PURL
    #[arg(long, value_name = "CHANNEL")]
    pub published_in: Option<String>,
    /// Download the dependencies whose licenses the package does not record, and read them there
    #[arg(long)]
    pub fetch_licenses: bool,
    /// A further channel to download from, such as a local one that the build used
    #[arg(short = 'c', long = "channel", value_name = "CHANNEL", requires = "fetch_licenses")]
    pub channels: Vec<String>,
}
