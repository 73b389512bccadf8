//! Tests through the real program. Those in `toolchain` and `recipes` need conda-forge; the rest use local
//! channels and servers, and the machine's `gcc`, `git` and `python3`.

mod accelerators;
mod cache;
mod channel_state;
mod channels;
mod cluster;
mod condarc;
mod damaged_packages;
mod elf;
mod explaining;
mod faults;
mod finishing;
mod http;
mod indexing;
mod layers;
mod locking;
mod outputs;
mod planning;
mod project;
mod publishing;
mod recipes;
mod render_meta;
mod render_v1;
mod reproducible;
mod sandbox;
mod server;
mod sources;
mod testing;
mod toolchain;
mod tools;
