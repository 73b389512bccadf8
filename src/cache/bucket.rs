//! The subdirectories of the cache, one for each type of entry.

/// The type of a cache entry. Raise the version in a directory name when its contents change meaning.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum CacheBucket {
    Repodata,
    Solves,
    Packages,
    Bytecode,
    Environments,
    Downloads,
    Sources,
    Git,
    Builds,
    TestResults,
    Scripts,
    Objects,
    History,
}

impl CacheBucket {
    pub(super) const ALL: [Self; 13] = [
        Self::Repodata,
        Self::Solves,
        Self::Packages,
        Self::Bytecode,
        Self::Environments,
        Self::Downloads,
        Self::Sources,
        Self::Git,
        Self::Builds,
        Self::TestResults,
        Self::Scripts,
        Self::Objects,
        Self::History,
    ];

    pub(super) fn directory_name(self) -> &'static str {
        match self {
            Self::Repodata => "repodata-v1",
            Self::Solves => "solves-v1",
            Self::Packages => "packages-v1",
            Self::Bytecode => "bytecode-v1",
            Self::Environments => "environments-v1",
            Self::Downloads => "downloads-v1",
            Self::Sources => "sources-v1",
            Self::Git => "git-v1",
            Self::Builds => "builds-v1",
            Self::TestResults => "verdicts-v1",
            Self::Scripts => "scripts-v1",
            Self::Objects => "objects-v1",
            Self::History => "history-v1",
        }
    }
}
