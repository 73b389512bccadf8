//! The user interface: `new`, `bump`, `debug`, messages, help, schemas and the manual.
//! The manual's commands need conda-forge and the Python package index; the rest use local channels.

mod bump;
mod debugging;
mod feedstocks;
mod manual;
mod messages;
#[path = "../it/project.rs"]
#[expect(dead_code, reason = "the `it` test binary uses the remaining items")]
mod project;
mod saved_files;
mod scaffolding;
mod schemas;
#[path = "../it/server.rs"]
#[expect(dead_code, reason = "the `it` test binary uses the remaining items")]
mod server;
mod terminal;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
