//! What went into a package, whichever builder recorded it.

use crate::model::{LockedPackage, Origin};
use crate::record::VendoredComponent;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Host,
    Build,
    BaseSystem,
    /// An old record does not say whether it belongs to this output or to another of its recipe.
    Unattributed,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Build => "build",
            Self::BaseSystem => "base-system",
            Self::Unattributed => "unattributed",
        }
    }
}

#[derive(Default)]
pub struct CondaPackage {
    pub name: String,
    pub version: String,
    pub build: String,
    /// Empty if unknown, as is `license`.
    pub subdir: String,
    /// A name or a URL without credentials. `None` for a local or unknown channel.
    pub channel: Option<String>,
    /// Each algorithm with its digest.
    pub digests: Vec<(String, String)>,
    pub license: String,
    /// `Some` if diecast recorded it.
    pub locked: Option<LockedPackage>,
}

impl CondaPackage {
    pub fn from_locked(package: &LockedPackage, license: Option<&String>) -> Self {
        Self {
            name: package.name().to_owned(),
            version: package.version().to_owned(),
            build: package.build().to_owned(),
            subdir: package.subdir.to_string(),
            channel: package.get_public_channel().map(str::to_owned),
            digests: package.sha256.iter().map(|sha256| ("sha256".to_owned(), sha256.clone())).collect(),
            license: license.cloned().unwrap_or_default(),
            locked: Some(package.clone()),
        }
    }
}

pub struct StoredSource {
    pub origin: Origin,
    /// Each algorithm with the digest that the recipe declares.
    pub digests: Vec<(String, String)>,
    /// The SHA-256, commit or directory digest that the build used.
    pub pin: Option<String>,
    pub patches: Vec<String>,
}

/// The build of the output itself, or of an output that it inherits files from.
#[derive(Default)]
pub struct Stage {
    /// `None` for the output itself.
    pub name: Option<String>,
    pub sources: Vec<StoredSource>,
    pub packages: Vec<(Role, CondaPackage)>,
}

#[derive(Default)]
pub struct Inventory {
    pub stages: Vec<Stage>,
    /// The sources of an old record that may belong to another output.
    pub unattributed_sources: Vec<StoredSource>,
    pub vendored: Vec<VendoredComponent>,
    /// The reasons why the inventory is incomplete.
    pub gaps: Vec<&'static str>,
}
