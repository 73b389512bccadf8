//! Jinja as the recipe formats use it: Python's methods and operators, and `# [selector]` comments.

pub mod compat;
mod error;
mod methods;
mod mutable;
pub mod preprocess;
pub mod selector;

/// The maximum number of instructions that one template may execute.
pub const MAX_TEMPLATE_STEPS: u64 = 10_000_000;
