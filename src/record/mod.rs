//! What diecast stores and reads back: lock files, build records, repodata records, and where each of them is.
//!
//! These formats are released. A renamed field keeps its stored name with `#[serde(rename)]`.

pub mod artifact_metadata;
mod build_record;
mod components;
mod displaced;
mod inputs;
mod layout;
mod lock;
mod provenance;
pub mod repodata_document;

pub use build_record::*;
pub use components::*;
pub use displaced::*;
pub use inputs::*;
pub use layout::*;
pub use lock::*;
pub use provenance::{Provenance, compute_environment_digests, list_local_packages};
