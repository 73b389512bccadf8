//! What a recipe requires of the Sigstore attestations of a source.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::redact::redact_source_url;

/// One attestation document, and the publishers that must all have signed the source in it.
#[derive(Debug, Clone, Serialize)]
pub struct AttestationPolicy {
    /// As the recipe spells it. `None` if it is derived from the source's URL.
    #[serde(serialize_with = "serialize_redacted_url")]
    pub bundle_url: Option<String>,
    /// Never empty.
    pub publishers: Vec<Publisher>,
}

fn serialize_redacted_url<S: Serializer>(url: &Option<String>, serializer: S) -> Result<S::Ok, S::Error> {
    url.as_deref().map(redact_source_url).serialize(serializer)
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    GitHub,
    GitLab,
}

impl Forge {
    /// Each forge with its name in a recipe, in declaration order.
    pub const ALL: [(&str, Self); 2] = [("github", Self::GitHub), ("gitlab", Self::GitLab)];
}

/// A repository whose CI signs releases. A constraint that is `None` matches any value.
#[derive(Debug, Clone, Serialize)]
pub struct Publisher {
    pub forge: Forge,
    /// `OWNER/NAME`.
    pub repository: String,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub repository_id: Option<String>,
    pub owner_id: Option<String>,
    pub environment: Option<String>,
}

impl fmt::Display for Publisher {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (forge_name, _) = Forge::ALL[self.forge as usize];
        write!(formatter, "`{forge_name}:{}", self.repository)?;
        if let Some(git_ref) = &self.git_ref {
            write!(formatter, "@{git_ref}")?;
        }
        write!(formatter, "`")?;
        for (key, value) in
            [("repository_id", &self.repository_id), ("owner_id", &self.owner_id), ("environment", &self.environment)]
        {
            if let Some(value) = value {
                write!(formatter, ", {key} {value}")?;
            }
        }
        Ok(())
    }
}
