//! Runs the pre-link and post-link scripts of packages in the sandbox.

use std::path::Path;

use anyhow::Result;

use super::InstalledEnvironment;
use super::access::Access;
use super::unpacked::UnpackedPackage;
use crate::cache::Cache;
use crate::sandbox::{Command, SYSTEM_PATH, Sandbox, Workspace};

struct LinkScript<'a> {
    /// Relative to the prefix.
    path: String,
    package: &'a UnpackedPackage,
}

pub struct LinkScriptRunner<'a> {
    pub cache: &'a Cache,
    pub sandbox: &'a Sandbox,
    pub access: &'a Access,
    /// Whether the executables of the environment run on the host system.
    pub is_native: bool,
}

impl LinkScriptRunner<'_> {
    /// Runs the scripts of `packages`, which are in the topmost layer of `env`, and writes their changes to it.
    pub fn run_scripts(&self, env: &InstalledEnvironment, packages: &[UnpackedPackage]) -> Result<()> {
        let scripts = list_scripts(&env.get_top_prefix(), packages);
        if scripts.is_empty() {
            return Ok(());
        }
        // The files of the layer are hard links into the package cache, so the scripts write to an overlay.
        let workspace = Workspace::new(self.cache, env.layers.clone())?;
        for script in scripts {
            let result = self.sandbox.run_quietly(&workspace, self.create_command(env, &script));
            // For another platform, a script fails as soon as it runs an executable of the environment.
            if self.is_native
                && let Err(error) = result
            {
                return Err(error.context(format!(
                    "cannot run `{}` of `{}`",
                    script.path,
                    script.package.locked.stem()
                )));
            }
        }
        workspace.merge_into_layer(Path::new(&env.prefix_directory), &env.layers[0])
    }

    fn create_command(&self, env: &InstalledEnvironment, script: &LinkScript) -> Command {
        let prefix = self.sandbox.get_sandbox_path(&env.prefix_directory);
        let package = script.package;
        let mut command = Command {
            arguments: vec!["/bin/bash".to_owned(), format!("{prefix}/{}", script.path)],
            working_directory: env.prefix_directory.clone(),
            ..self.access.to_command()
        };
        let variables = [
            ("PREFIX", prefix.clone()),
            ("CONDA_PREFIX", prefix.clone()),
            ("ROOT_PREFIX", prefix.clone()),
            ("SOURCE_DIR", prefix.clone()),
            ("PATH", format!("{prefix}/bin:{SYSTEM_PATH}")),
            ("PKG_NAME", package.locked.name().to_owned()),
            ("PKG_VERSION", package.locked.version().to_owned()),
            ("PKG_BUILDNUM", package.index.build_number.to_string()),
        ];
        command.variables.extend(variables.map(|(name, value)| (name.to_owned(), value)));
        command
    }
}

/// The pre-link scripts of `packages` that exist in `prefix`, then the post-link scripts.
fn list_scripts<'a>(prefix: &Path, packages: &'a [UnpackedPackage]) -> Vec<LinkScript<'a>> {
    let mut scripts = Vec::new();
    for phase in ["pre-link", "post-link"] {
        for package in packages {
            let path = format!("bin/.{}-{phase}.sh", package.locked.name());
            if prefix.join(&path).is_file() {
                scripts.push(LinkScript { path, package });
            }
        }
    }
    scripts
}
