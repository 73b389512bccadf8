//! What diecast and the launcher agree on: paths inside the sandbox, and the formats of the files there.

/// The cache of one recipe.
pub const CACHE_DIRECTORY: &str = "/run/diecast/cache";
/// The files of one script.
pub const JOB_DIRECTORY: &str = "/run/diecast/job";
/// One file for each core. It is absent unless scripts run concurrently.
pub const SLOTS_DIRECTORY: &str = "/run/diecast/slots";
/// The prefix of each of [`CCACHE`] and [`SCCACHE`] is below this directory.
pub const TOOLS_DIRECTORY: &str = "/run/diecast/tools";

pub const CCACHE: &str = "ccache";
pub const SCCACHE: &str = "sccache";

/// In [`JOB_DIRECTORY`]: a line with the digest of the compilers' packages, then the path of each of their files that
/// a script may edit.
pub const TOOLCHAIN_FILE: &str = "toolchain";
/// In [`JOB_DIRECTORY`]: one byte for each compilation, which is [`HIT`] if it came from the cache.
pub const RESULTS_FILE: &str = "results";
pub const HIT: u8 = b'h';

/// Each copy of the launcher ends with this many bytes: the path of the compiler that it replaces, padded with NUL.
pub const TRAILER_LENGTH: usize = 4096;
