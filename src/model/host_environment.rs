//! The environment variables of the diecast process. Reads by templates are tracked for the build record.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Replaces the value of a variable that templates have only tested for existence.
pub const SET_MARKER: &str = "(set)";

#[derive(Debug, Default)]
pub struct HostEnvironment {
    variables: BTreeMap<String, String>,
    template_reads: Mutex<BTreeMap<String, String>>,
}

impl HostEnvironment {
    pub fn new(variables: BTreeMap<String, String>) -> Self {
        Self { variables, template_reads: Mutex::default() }
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.variables
    }

    /// Returns the variable `name` for diecast's own use, without tracking the read.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    /// Returns the variable `name` for a template, and tracks the read.
    pub fn read_tracked(&self, name: &str) -> Option<&str> {
        let value = self.get(name)?;
        self.template_reads.lock().insert(name.to_owned(), value.to_owned());
        Some(value)
    }

    /// Returns whether `name` is set for a template, and tracks the check without the value.
    pub fn check_exists(&self, name: &str) -> bool {
        let is_set = self.get(name).is_some();
        if is_set {
            self.template_reads.lock().entry(name.to_owned()).or_insert_with(|| SET_MARKER.to_owned());
        }
        is_set
    }

    /// Returns the variables that templates have read, and that were set.
    pub fn list_tracked_reads(&self) -> BTreeMap<String, String> {
        self.template_reads.lock().clone()
    }
}
