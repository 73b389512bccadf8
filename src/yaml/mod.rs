//! YAML that keeps the span and the spelling of each scalar, and typed access to its maps.

mod fields;
mod node;
mod parser;

pub use self::fields::Fields;
pub use self::node::{Map, Node, Value, infer_scalar_type};
pub use self::parser::{DuplicateKeys, parse, parse_generated};
