//! Many recipes at once: plans their outputs against the packages that exist, builds what is out of date with one of
//! the executors, and publishes it.
//!
//! The output directory and the published channel are the only state, so any run can be repeated or resumed.

mod bump;
mod config;
mod discovery;
mod existing;
mod filter;
mod freshness;
mod graph;
mod job_indexer;
mod local;
mod locking;
mod numbering;
mod plan;
mod publishing;
mod recipe_summary;
mod recipes;
mod slurm;
mod succession;
mod target;
mod workflow;

pub use bump::{BumpedRecipe, bump_channel};
pub use config::{BuildNumbers, ChannelConfig};
pub use discovery::find_recipes;
pub use local::{build_job, build_locally};
pub use locking::lock_channel;
pub use plan::{ChannelPlan, PlanEntry};
pub use publishing::{publish_channel, publish_files};
pub use recipes::build_recipes;
pub use slurm::{Slurm, build_on_slurm};
pub use target::{open_published_channel, open_target};
pub use workflow::generate_workflow;
