//! diecast builds conda packages from `recipe.yaml` and `meta.yaml` recipes.
//!
//! [`api`] is the library's interface. `docs/architecture.md` lists the private modules in layers.

pub mod api;
mod archive;
mod attestation;
mod build;
mod cache;
mod channel_build;
#[doc(hidden)]
pub mod cli;
mod compiler_cache;
mod diagnostic;
mod diff;
mod digest;
mod elf;
mod environment;
mod fs;
mod graph;
mod http;
mod index;
mod inspect;
mod jinja;
mod model;
mod packaging;
mod parallel;
mod pipeline;
mod plan;
mod publish;
mod recipe;
mod record;
mod redact;
mod repodata;
mod resolve;
mod sandbox;
mod sbom;
mod scaffold;
mod scheduler;
mod sdk;
mod source;
mod testing;
mod variant;
mod vendor;
mod wheel;
mod yaml;

/// What the project's own differential tests, property tests and fuzz targets call. It can change in any release.
#[doc(hidden)]
pub mod internals {
    pub use crate::archive::unpack;
    pub use crate::diagnostic::{Diagnostic, File, MultiError, format_error};
    pub use crate::elf::{Elf, MAGIC, list_sections};
    pub use crate::fs::{copy_tree, create_parent, is_executable, remove, set_mode, walk, write};
    pub use crate::http::{HttpClient, is_missing};
    pub use crate::jinja::selector;
    pub use crate::model::format_variant_value;
    pub use crate::parallel::try_map;
    pub use crate::plan::{MatrixOptions, Plan};
    pub use crate::recipe::{Recipe, TemplateQuery, TemplateQueryHandler};
    pub use crate::source::{SourceChanges, patch};
    pub use crate::yaml::{DuplicateKeys, Node, Value, parse as parse_yaml};
}
