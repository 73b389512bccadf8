//! What every command runs with.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::arguments::CommonArguments;
use super::options::AccessArguments;
use super::reporter::Reporter;
use crate::pipeline::{HostContext, RecipeSelection, Session, Settings};

/// The exit status after an error. An invalid argument gives 2, and a signal 128 plus its number.
pub const FAILED: i32 = 1;

pub fn to_exit_status(is_success: bool) -> i32 {
    if is_success { 0 } else { FAILED }
}

pub struct Invocation<'a> {
    pub context: Arc<HostContext>,
    pub reporter: &'a Reporter,
    /// The options of the command that `diecast debug` takes too.
    pub debug_arguments: Vec<String>,
}

impl Invocation<'_> {
    pub fn open_session(&self, access: AccessArguments) -> Result<Arc<Session>> {
        let settings = access.into_settings(&self.context)?;
        Session::new(self.context.clone(), Settings { debug_arguments: Some(self.debug_arguments.clone()), ..settings })
    }
}

/// The recipes that a command names, with what it needs to open them.
pub struct Recipes {
    pub session: Arc<Session>,
    pub paths: Vec<PathBuf>,
    pub selection: RecipeSelection,
}

impl Recipes {
    pub fn new(arguments: CommonArguments, invocation: &Invocation) -> Result<Self> {
        Ok(Self {
            session: invocation.open_session(arguments.access)?,
            paths: arguments.recipe.list_recipes()?,
            selection: arguments.recipe.into_selection(&invocation.context)?,
        })
    }

    pub fn require_native(&self) -> Result<()> {
        let requested = self.selection.matrix.build_platform;
        let native = self.session.context.detect_native_subdir()?;
        ensure!(
            requested == native,
            "the host system is {native}, so it cannot build on {requested}; `--target-platform` chooses what to build for"
        );
        Ok(())
    }
}
