//! Enforces the limits on the steps and the output size of all templates of one rendering.

use anyhow::Result;
use minijinja::value::ValueKind;
use minijinja::{ErrorKind, Value};

use crate::diagnostic::{MAX_BYTES, MAX_DEPTH, Span};
use crate::jinja::{MAX_TEMPLATE_STEPS, compat};
use crate::recipe::errors::Limit;

#[derive(Default)]
pub struct ResourceUsage {
    step_count: u64,
    byte_count: usize,
}

impl ResourceUsage {
    /// Adds to the totals. Fails with an error at `span` if one exceeds its limit.
    pub fn add_usage(&mut self, step_count: u64, byte_count: usize, span: &Span) -> Result<()> {
        self.step_count += step_count;
        self.byte_count += byte_count;
        if self.step_count > MAX_TEMPLATE_STEPS {
            return Err(compat::create_diagnostic(&ErrorKind::OutOfFuel.into(), span).into());
        }
        if self.byte_count > MAX_BYTES {
            return Err(Limit::RenderedSize.create_error(span));
        }
        Ok(())
    }

    /// Adds the size of `value`, which is at nesting level `depth`. Also fails if it is nested too deeply.
    pub fn add_value(&mut self, value: &Value, depth: usize, span: &Span) -> Result<()> {
        if depth > MAX_DEPTH {
            return Err(Limit::ValueDepth.create_error(span));
        }
        self.add_usage(0, value.as_str().map_or(0, str::len) + 1, span)?;
        let is_map = value.kind() == ValueKind::Map;
        if is_map || matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable) {
            for item in value.try_iter().into_iter().flatten() {
                self.add_value(&item, depth + 1, span)?;
                if is_map {
                    self.add_value(&value.get_item(&item).unwrap_or_default(), depth + 1, span)?;
                }
            }
        }
        Ok(())
    }
}
