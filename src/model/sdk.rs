//! Libraries and tools that diecast finds and describes for a script.

use serde::Serialize;

/// The SDKs that a recipe may name.
pub const SDK_NAMES: [&str; 6] = ["cuda", "cudnn", "mkl", "nccl", "tensorflow", "tensorrt"];

#[derive(Debug, Clone, Serialize)]
pub struct Sdk {
    pub name: String,
    /// A disabled SDK gets a stub.
    pub enabled: bool,
    /// A conda version range.
    pub version: Option<String>,
    /// Directories to search after the host prefix, as paths inside the sandbox.
    pub paths: Vec<String>,
    /// A prebuilt Bazel repository, which replaces the search.
    pub repository: Option<String>,
}

/// The variables that contain a test's metadata. They are stored with its script, which keeps
/// `tests.yaml` readable by rattler-build.
pub mod test_variables {
    pub const NAME: &str = "TEST_NAME";
    pub const BACKEND: &str = "TEST_BACKEND";
    /// Separated by spaces.
    pub const TAGS: &str = "TEST_TAGS";
    /// The tag of a test that runs on the wheels too.
    pub const WHEEL_TAG: &str = "wheel";
    /// Quoted as for a shell.
    pub const ARGUMENTS: &str = "TEST_ARGS";
    /// One path per line. The test runs only if one of them exists.
    pub const DEVICE: &str = "TEST_DEVICE";
    /// One disabled test case per line.
    pub const DISABLED: &str = "TEST_DISABLED";
}
