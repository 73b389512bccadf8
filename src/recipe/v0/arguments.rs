//! Binds the arguments of a template function to its parameters, as Python does.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use minijinja::value::{Kwargs, from_args};
use minijinja::{Error, ErrorKind, Value};

/// A call's arguments by name, whether they were given by name or by position.
pub struct Arguments(BTreeMap<&'static str, Value>);

impl Arguments {
    pub fn new(values: &[Value], parameters: &[&'static str]) -> Result<Self, Error> {
        let (positional, keywords): (&[Value], Kwargs) = from_args(values)?;
        if positional.len() > parameters.len() {
            return Err(ErrorKind::TooManyArguments.into());
        }
        let mut arguments: BTreeMap<_, _> = parameters.iter().copied().zip(positional.iter().cloned()).collect();
        for name in parameters.iter().filter(|name| keywords.has(name)) {
            arguments.insert(name, keywords.peek::<Value>(name)?);
            keywords.get::<Value>(name)?;
        }
        keywords.assert_all_used()?;
        Ok(Self(arguments))
    }

    /// Returns `None` if the argument `name` is missing, `None` or empty.
    pub fn get_text(&self, name: &str) -> Option<String> {
        self.0.get(name).filter(|value| value.is_true()).map(Value::to_string)
    }

    pub fn get_text_or(&self, name: &str, default: &str) -> Option<String> {
        if self.0.contains_key(name) { self.get_text(name) } else { Some(default.to_owned()) }
    }

    pub fn require_text(&self, name: &str) -> Result<String> {
        self.get_text(name).with_context(|| format!("the argument `{name}` is missing or undefined"))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(Value::is_true)
    }
}
