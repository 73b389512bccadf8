//! Decides whether a script runs on a pinned base system or on the host system.

use std::sync::Arc;

use anyhow::{Result, bail};
use rattler_conda_types::Subdir;

use super::options::BaseSystemMode;
use super::session::Session;
use crate::diagnostic::{Diagnostic, create_hinted_error};
use crate::record::SolvedEnvironment;
use crate::repodata::Channel;
use crate::resolve::Solver;

/// A recipe with this file expects packages of the host system's distribution.
pub const YUM_REQUIREMENTS_FILE: &str = "yum_requirements.txt";
pub const RECORD_REASON: &str = "the package was built without one";
pub const YUM_REASON: &str = "the recipe has a `yum_requirements.txt`";

#[derive(Clone)]
pub struct BaseSystemSelector<'a> {
    pub session: &'a Session,
    pub solver: &'a Solver,
    /// The first is the output directory, which is not used.
    pub channels: &'a [Channel],
    pub platform: Subdir,
    /// Why [`BaseSystemMode::Auto`] selects the host system, whatever the channels have.
    pub host_reason: Option<&'static str>,
    /// The result is for a lock file, which must not depend on this kernel.
    pub is_for_lock: bool,
}

impl BaseSystemSelector<'_> {
    /// The base system for a script that has `environments`. `None` stands for the host system.
    pub fn select(&self, environments: &[&SolvedEnvironment]) -> Result<Option<Arc<SolvedEnvironment>>> {
        let mode = self.session.settings.base_system;
        if mode == BaseSystemMode::Host {
            return Ok(None);
        }
        let is_required = mode == BaseSystemMode::Pinned;
        if !self.is_for_lock && !self.session.get_sandbox()?.is_isolated() {
            if is_required {
                bail!("`--base-system pinned` needs a sandbox with namespaces");
            }
            // The sandbox has warned that scripts see the host system.
            return Ok(None);
        }
        if let Some(reason) = self.host_reason.filter(|_| !is_required) {
            return Ok(self.select_host_system(reason));
        }
        let lack = format!("no channel has its packages, such as `bash` and `sysroot_{}`", self.platform);
        match self.solver.solve_base_system(self.platform, environments, &self.channels[1..]) {
            Ok(None) if is_required => bail!("cannot resolve the base system: {lack}"),
            Ok(None) => Ok(self.select_host_system(&lack)),
            Ok(environment) => Ok(environment),
            Err(_) if self.session.is_offline() && !is_required && !self.is_for_lock && self.solver.lock.is_none() => {
                Ok(self.select_host_system("the cache lacks its packages, and diecast is offline"))
            }
            Err(error) if Diagnostic::find_in_chain(&error).is_some() => {
                Err(error.context("cannot resolve the base system"))
            }
            Err(error) => {
                let hint = "with `--base-system host`, scripts use the host system's `/usr`";
                Err(create_hinted_error(format!("cannot resolve the base system: {error:#}"), hint))
            }
        }
    }

    fn select_host_system(&self, reason: &str) -> Option<Arc<SolvedEnvironment>> {
        self.session
            .emit_note_once(format!("scripts use the host system's `/usr`, not a pinned base system: {reason}"));
        None
    }
}
