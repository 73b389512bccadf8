//! Patches and source archives, compared with GNU patch, `git apply`, GNU tar and `unzip`.

mod archives;
mod differential;
mod formats;
mod generator;
mod refusals;
mod saved_patches;
mod tree;
