//! The only code that orders the stages of a recipe. It prints nothing: progress is reported as [`Event`]s.
//!
//! Each stage takes the result of the one before it: [`Project`], [`resolved::ResolvedProject`],
//! [`prepared::PreparedBuild`], [`executor::FinishedBuild`], and an [`Outcome`] for each package.

mod base_system;
mod build;
mod build_cache;
mod build_inputs;
mod build_task;
mod bump;
mod cargo_locks;
mod compiler_caching;
mod context;
mod debug;
mod declared_inputs;
mod event;
mod executor;
mod failed_patch;
mod history;
mod index_batch;
mod library_check;
mod lock;
mod lock_check;
mod log;
mod missing_files;
mod new;
mod options;
mod output_directory;
mod package_test;
mod prepared;
mod project;
mod recipe_files;
mod remote_cache;
mod render;
mod report;
mod reproducibility;
mod resolved;
mod saved_patches;
mod script_cache;
mod script_inputs;
mod script_task;
mod secrets;
mod session;
mod source_variables;
mod stage_records;
mod task_results;
mod template_queries;
mod test_runner;
mod test_task;
mod vendoring;
mod verify;
mod warm_up;
mod wheel_test;
mod workspace;

pub use build::{build_project, open_for_build};
pub use bump::{BumpReport, RecipeEdit, bump_recipe, raise_build_numbers, remove_staged_edit, write_edits};
pub use context::{HostContext, HostOptions};
pub use debug::{BuildFilter, DebugOptions, debug_recipe, set_up_debugging};
pub use declared_inputs::declare_inputs;
pub use event::{EVENT_TARGET, Event, Observer};
pub use index_batch::IndexBatch;
pub use lock::{LockReport, check_updated_names, lock_recipe, open_for_lock, solve_job_lock, write_lock};
pub use new::{ProjectSource, create_recipe};
pub use options::{
    BaseSystemMode, BuildOptions, ChannelPackages, CompilerCacheMode, OutputSubset, RecipeSelection,
    RemoteCacheOptions, Settings, SkipExisting, TestMode, read_cpu_count,
};
pub use package_test::{TestFilter, test_package};
pub use project::Project;
pub use render::{RenderedOutput, SolvedOutput, render_recipe};
pub use report::{Outcome, Status, Substitute, TestResult};
pub use session::Session;
pub use test_runner::select_test_platforms;
pub use verify::{Verification, verify_package};
