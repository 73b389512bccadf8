//! The clients and servers that `.ci/setup` installs, and a network namespace to run them in.

use std::path::Path;

use crate::project::{CommandOutput, Project};

const PRELUDE: &str = r#"
set -eo pipefail
diecast() { "$DIECAST" "$@"; }
retry() { for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done; "$@"; }
ip link set lo up
"#;

impl Project {
    pub fn with_tools(self) -> Self {
        let tools_directory = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/bin");
        assert!(Path::new(tools_directory).is_dir(), "`{tools_directory}` does not exist; run `.ci/setup`");
        self.with_env("TOOLS", tools_directory).with_env("TESTS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it"))
    }

    /// Runs `script` in new network and PID namespaces: only loopback is up, and all processes exit with the script.
    pub fn run_isolated(&self, script: &str) -> CommandOutput {
        let mut command = self.create_command("unshare");
        command.args(["--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]);
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        for name in ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"] {
            command.env_remove(name);
        }
        CommandOutput::from(command.args(["bash", "-c", &format!("{PRELUDE}{script}")]).output().unwrap())
    }
}
