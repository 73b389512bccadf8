//! Finds the GPU driver of the host system, and gives it to a test.

use std::collections::BTreeMap;
use std::env::{self, consts::ARCH};
use std::path::{Path, PathBuf};

use anyhow::Result;
use regex::{Regex, regex};
use serde::Serialize;

use crate::environment::Shell;
use crate::fs;
use crate::model::HostEnvironment;
use crate::sandbox::{Mount, Workspace};

const LIBRARY_DIRECTORIES: [&str; 6] = [
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/lib64",
    "/usr/lib",
];
const COMMAND_DIRECTORIES: [&str; 3] = ["/usr/local/nvidia/bin", "/usr/lib/wsl/lib", "/usr/bin"];

/// The libraries and commands of a driver, by their paths below the directory where a test finds them.
#[derive(Default, Serialize)]
pub struct Driver {
    files: BTreeMap<PathBuf, PathBuf>,
}

impl Driver {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Searches the caller's `LD_LIBRARY_PATH` and `PATH`, and then the usual directories.
    pub fn find(host_environment: &HostEnvironment) -> Self {
        let list_directories = |variable| env::split_paths(host_environment.get(variable).unwrap_or_default());
        let multiarch = PathBuf::from(format!("/usr/lib/{ARCH}-linux-gnu"));
        let mut driver = Self::default();
        for directory in
            list_directories("LD_LIBRARY_PATH").chain(LIBRARY_DIRECTORIES.map(PathBuf::from)).chain([multiarch])
        {
            let pattern = regex!(r"^lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|dxcore)\.so(\.\d+)*$");
            driver.add_files(&directory, pattern, "lib");
        }
        for directory in list_directories("PATH").chain(COMMAND_DIRECTORIES.map(PathBuf::from)) {
            driver.add_files(&directory, regex!(r"^nvidia-(smi|debugdump|cuda-mps-\w+)$"), "bin");
        }
        driver
    }

    fn add_files(&mut self, directory: &Path, pattern: &Regex, destination: &str) {
        // A toolkit's `stubs` directory has libraries for the linker, which cannot run.
        if !directory.is_absolute() || directory.ends_with("stubs") {
            return;
        }
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            if pattern.is_match(&entry.file_name().to_string_lossy())
                && let Ok(location) = entry.path().canonicalize()
            {
                self.files.entry(Path::new(destination).join(entry.file_name())).or_insert(location);
            }
        }
    }

    /// Makes the files visible to the script of `shell`, in its `LD_LIBRARY_PATH` and `PATH`.
    pub(super) fn expose(&self, shell: &mut Shell, workspace: &Workspace) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let is_isolated = shell.sandbox.is_isolated();
        let directory = if is_isolated { "/run/driver".to_owned() } else { shell.sandbox.get_sandbox_path("driver") };
        for (path, location) in &self.files {
            if is_isolated {
                let mount_point = Path::new(&directory).join(path);
                shell.access.mounts.push(Mount { host_path: location.clone(), mount_point, writable: false });
            } else {
                let symlink = workspace.upper_directory().join("driver").join(path);
                fs::create_parent(&symlink)?;
                fs_err::os::unix::fs::symlink(location, symlink)?;
            }
        }
        let directory = crate::environment::quote_shell_word(&directory)?;
        shell.prologue += &format!(
            "export LD_LIBRARY_PATH=${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{directory}/lib PATH=$PATH:{directory}/bin\n"
        );
        Ok(())
    }
}
