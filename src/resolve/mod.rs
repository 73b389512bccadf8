//! Takes a plan. Returns the exact packages, the build string and the dependencies of each build.
//!
//! [`Resolver`] decides which environments a build needs; [`Solver`] solves one environment.

mod base_system;
mod candidates;
mod constraints;
mod cross;
mod glibc;
mod locking;
mod pip;
mod problem;
mod request;
mod resolved;
mod resolver;
mod run_exports;
mod simplify;
mod solution;
mod solver;
mod specs;
mod unsolvable;
mod virtuals;

pub use locking::LockMode;
pub use request::{LocalCandidate, SolveRequest};
pub use resolved::ResolvedUnit;
pub use resolver::Resolver;
pub use solver::Solver;
pub use specs::Dependencies;
pub use unsolvable::{Unsolvable, UnsolvableVariant, attach_requirement_span};
pub use virtuals::detect_x86_64_level;
