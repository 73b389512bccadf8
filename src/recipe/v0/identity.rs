//! The values of a meta.yaml that its own template can read. A first, lenient pass computes them.

use crate::model::Source;
use crate::yaml::Node;

#[derive(Debug, Clone, Default)]
pub struct Identity {
    pub name: Option<String>,
    pub version: Option<String>,
    pub build_number: Option<String>,
    /// `None` during the first pass.
    pub sources: Option<Vec<Source>>,
}

impl Identity {
    /// The template variables that expose an identity.
    pub const VARIABLES: [&str; 3] = ["PKG_NAME", "PKG_VERSION", "PKG_BUILDNUM"];

    pub fn from_recipe(root: &Node, sources: Option<Vec<Source>>) -> Self {
        let get_text = |path: &[&str]| root.get_nested(path).and_then(Node::as_str).map(str::to_owned);
        Self {
            name: get_text(&["package", "name"]),
            version: get_text(&["package", "version"]),
            build_number: get_text(&["build", "number"]),
            sources,
        }
    }

    /// The value of `name`, which is one of [`Self::VARIABLES`].
    pub fn get_variable(&self, name: &str) -> Option<&str> {
        match name {
            "PKG_NAME" => self.name.as_deref(),
            "PKG_VERSION" => self.version.as_deref(),
            "PKG_BUILDNUM" => Some(self.build_number.as_deref().unwrap_or("0")),
            _ => None,
        }
    }
}
