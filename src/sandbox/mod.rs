//! Runs a command at fixed paths, isolated from the host system as far as the kernel allows.
//!
//! A [`Workspace`] is a writable directory over read-only layers. In every mode, a command sees the same tree at
//! [`Sandbox::root`] and cannot modify a layer, and none of its processes outlives it.

mod helper;
mod host;
mod mounts;
mod supervisor;
mod system;
mod tail;
mod watch;
mod workspace;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use self::helper::{HELPER_ARGUMENT, helper_main};
pub use self::host::{HostCommand, IdleTimeoutError};
pub use self::supervisor::Supervisor;
pub use self::system::{BASE_PREFIX, BaseSystem, compute_host_fingerprint};
pub use self::tail::OutputTail;
pub use self::workspace::Workspace;
use crate::cache::Cache;
use crate::diagnostic::create_hinted_error;
use crate::fs::{self, ConfinedReader};

pub const ROOT: &str = "/diecast";
pub const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub const USER: &str = "builder";
/// Marks a directory of the host system as a build root, whose contents diecast may replace.
const ROOT_MARKER: &str = ".diecast-root";

/// The isolation level that the user requests.
#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub enum Isolation {
    /// The strongest isolation that the kernel allows
    #[default]
    Auto,
    /// Namespaces and an overlay, or an error
    Required,
    /// Namespaces with private copies, as on a kernel without overlays
    Copies,
    /// No namespaces: the script sees the whole host system
    Off,
}

/// The isolation mechanism in use.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    Overlay,
    Copies,
    Unisolated,
}

/// A path of the host system that is mounted into the sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mount {
    #[serde(rename = "host")]
    pub host_path: PathBuf,
    #[serde(rename = "inside")]
    pub mount_point: PathBuf,
    pub writable: bool,
}

/// An executable that runs the binaries of another architecture.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Emulator {
    #[serde(rename = "program")]
    pub executable: PathBuf,
    /// The first 20 bytes of the ELF files that it runs.
    pub magic: Vec<u8>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Command {
    pub arguments: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// The working directory, relative to the sandbox root.
    #[serde(rename = "directory")]
    pub working_directory: String,
    pub network: bool,
    pub mounts: Vec<Mount>,
    pub emulator: Option<Emulator>,
    /// Whether the command inherits diecast's terminal.
    pub interactive: bool,
    /// Whether the command stays in diecast's session, where it can prompt for a password on `/dev/tty`.
    pub may_prompt: bool,
    /// The directory that [`Workspace::read_accessed_paths`] reports on, relative to the sandbox root.
    pub watched_directory: Option<String>,
}

/// The input of the helper process.
#[derive(Serialize, Deserialize)]
struct HelperRequest {
    mode: Mode,
    root: PathBuf,
    /// Contains `upper` and the other directories that the mounts need.
    temp_directory: PathBuf,
    layers: Vec<PathBuf>,
    base_system: Option<BaseSystem>,
    command: Command,
}

#[derive(Clone)]
pub struct Sandbox {
    supervisor: Arc<Supervisor>,
    mode: Mode,
    root: PathBuf,
    /// `None` stands for the system directories of the host system.
    base_system: Option<BaseSystem>,
    /// A one-line warning about the features that the kernel denied, and the consequences.
    pub warning: Option<String>,
}

impl Sandbox {
    /// Selects the strongest mode that `isolation` and the kernel allow. `recorded_root` is the root of a recorded build.
    pub fn new(
        cache: &Cache,
        supervisor: &Arc<Supervisor>,
        isolation: Isolation,
        recorded_root: Option<&Path>,
    ) -> Result<Self> {
        if let Some(root) = recorded_root
            && !mounts::is_valid_root(root)
        {
            bail!("`{}` cannot be the directory of a build", root.display());
        }
        let sandbox = Self::select_mode(cache, supervisor, isolation, recorded_root.unwrap_or(Path::new(ROOT)))?;
        tracing::debug!(?isolation, mode = ?sandbox.mode, root = %sandbox.root.display(), "selected the sandbox mode");
        Ok(sandbox)
    }

    fn select_mode(cache: &Cache, supervisor: &Arc<Supervisor>, isolation: Isolation, root: &Path) -> Result<Self> {
        let probe_mode = |mode| Self::probe_mode(cache, supervisor, mode, root);
        match isolation {
            Isolation::Off => Self::new_unisolated(cache, supervisor, root, None),
            Isolation::Copies => probe_mode(Mode::Copies),
            Isolation::Required => probe_mode(Mode::Overlay).map_err(|error| {
                let hint = "allow unprivileged user namespaces and overlay mounts, or pass `--sandbox auto`";
                create_hinted_error(format!("the sandbox is required, but the kernel refuses it: {error:#}"), hint)
            }),
            Isolation::Auto => {
                let overlay_error = match probe_mode(Mode::Overlay) {
                    Ok(sandbox) => return Ok(sandbox),
                    Err(error) => error,
                };
                match probe_mode(Mode::Copies) {
                    Ok(sandbox) => {
                        let notice =
                            format!("environments are copied for each build, which is slower ({overlay_error:#})");
                        Ok(Self { warning: Some(notice), ..sandbox })
                    }
                    Err(namespace_error) => Self::new_unisolated(cache, supervisor, root, Some(namespace_error)),
                }
            }
        }
    }

    /// Creates a sandbox in `mode`, and checks that it works by running an empty command.
    fn probe_mode(cache: &Cache, supervisor: &Arc<Supervisor>, mode: Mode, root: &Path) -> Result<Self> {
        let sandbox =
            Self { supervisor: supervisor.clone(), mode, root: root.to_owned(), base_system: None, warning: None };
        let layer = cache.create_temp_directory()?;
        let workspace = Workspace::new(cache, vec![layer.to_owned()])?;
        sandbox.run(&workspace, Command::default(), &mut |_| {})?;
        Ok(sandbox)
    }

    /// Creates a sandbox without namespaces. `namespace_error` is the reason, unless the user disabled them.
    fn new_unisolated(
        cache: &Cache,
        supervisor: &Arc<Supervisor>,
        requested_root: &Path,
        namespace_error: Option<anyhow::Error>,
    ) -> Result<Self> {
        let mut notice = "no sandbox".to_owned();
        if let Some(error) = &namespace_error {
            notice += &format!(" ({error:#})");
        }
        notice += ": scripts can access the host system's files and network, and run serially";
        // A build record is untrusted, so a recorded root other than `ROOT` is never created.
        let root = if try_claim_root(Path::new(ROOT)) && requested_root == Path::new(ROOT) {
            PathBuf::from(ROOT)
        } else {
            notice += &format!("; they cannot run in `{ROOT}`, so packages may differ from those built on other hosts");
            cache.root().join("root")
        };
        if namespace_error.is_some() {
            notice += "; for a sandbox, allow unprivileged user namespaces";
        }
        if !try_claim_root(&root) {
            bail!("cannot build in `{}`", root.display());
        }
        Ok(Self {
            supervisor: supervisor.clone(),
            mode: Mode::Unisolated,
            root,
            base_system: None,
            warning: Some(notice),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The same sandbox, which must be isolated, with other system directories.
    pub fn with_base_system(&self, base_system: Option<BaseSystem>) -> Self {
        Self { base_system, ..self.clone() }
    }

    pub fn base_system(&self) -> Option<&BaseSystem> {
        self.base_system.as_ref()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_isolated(&self) -> bool {
        self.mode != Mode::Unisolated
    }

    /// Returns the absolute path inside the sandbox for `relative_path`.
    pub fn get_sandbox_path(&self, relative_path: impl AsRef<Path>) -> String {
        self.root.join(relative_path).to_string_lossy().into_owned()
    }

    /// Returns the environment variables that every command gets, unless it overrides them.
    fn get_default_variables(&self) -> BTreeMap<String, String> {
        let constants = [
            ("PATH", SYSTEM_PATH),
            ("LANG", "C.UTF-8"),
            ("LC_ALL", "C.UTF-8"),
            ("TZ", "UTC"),
            ("TERM", "xterm"),
            ("SHELL", "/bin/bash"),
            ("USER", USER),
            ("LOGNAME", USER),
        ];
        let mut variables = BTreeMap::from(constants.map(|(name, value)| (name.to_owned(), value.to_owned())));
        variables.insert("HOME".to_owned(), self.get_sandbox_path("home"));
        if !self.is_isolated() {
            variables.insert("TMPDIR".to_owned(), self.get_sandbox_path("tmp"));
        }
        variables
    }

    /// Runs `command` and discards its output. If it fails, the error includes the last lines.
    pub fn run_quietly(&self, workspace: &Workspace, command: Command) -> Result<()> {
        let mut tail = OutputTail::default();
        match self.run(workspace, command, &mut |lines| tail.push_lines(lines))? {
            0 => Ok(()),
            status => bail!("the command failed with status {status}{tail}"),
        }
    }

    /// Creates a reader for `layers`, which start with the topmost, that takes paths inside the sandbox.
    pub fn create_layer_reader(&self, layers: Vec<PathBuf>) -> ConfinedReader<'_> {
        ConfinedReader::new(move |path| match path.strip_prefix(&self.root) {
            Ok(relative) => workspace::locate(layers.clone(), relative),
            Err(_) => Vec::new(),
        })
    }

    /// Creates a reader for the files of `workspace` only.
    pub fn create_workspace_reader(&self, workspace: &Workspace) -> ConfinedReader<'_> {
        self.create_layer_reader(workspace.list_layers())
    }

    /// Creates a reader for all that a command sees: `workspace`, `mounts` and the system directories.
    pub fn create_reader<'a>(&'a self, workspace: &'a Workspace, mounts: &'a [Mount]) -> ConfinedReader<'a> {
        ConfinedReader::new(move |path| {
            // A later mount hides an earlier one.
            for mount in mounts.iter().rev() {
                if let Ok(relative_path) = path.strip_prefix(&mount.mount_point) {
                    return vec![mount.host_path.join(relative_path)];
                }
            }
            if let Ok(relative_path) = path.strip_prefix(&self.root) {
                return workspace.list_locations(relative_path);
            }
            if let Some(system) = &self.base_system {
                return Vec::from_iter(path.strip_prefix("/").map(|relative_path| system.locate(relative_path)));
            }
            let is_shared_with_host = !self.is_isolated() || mounts::is_system_path(path);
            if is_shared_with_host { vec![path.to_owned()] } else { Vec::new() }
        })
    }

    /// Runs `command` to completion and returns its exit status. `on_output` receives its output in complete lines.
    pub fn run(&self, workspace: &Workspace, mut command: Command, on_output: &mut dyn FnMut(&str)) -> Result<i32> {
        let mut variables = self.get_default_variables();
        variables.append(&mut command.variables);
        command.variables = variables;
        let upper_directory = workspace.upper_directory();
        for directory in ["home", "tmp", &command.working_directory] {
            fs_err::create_dir_all(upper_directory.join(directory))?;
        }
        if self.mode != Mode::Overlay {
            workspace.copy_layers()?;
        }
        let request = HelperRequest {
            mode: self.mode,
            root: self.root.clone(),
            temp_directory: workspace.temp_directory().to_owned(),
            layers: workspace.layers().to_vec(),
            base_system: self.base_system.clone(),
            command,
        };
        let mut top_level_directories = list_root_entries(&upper_directory)?;
        top_level_directories.retain(|name| fs::is_directory(&upper_directory.join(name)));
        let status = if self.is_isolated() {
            self.run_helper(&request, on_output)
        } else {
            self.run_unisolated(&upper_directory, &request, on_output)
        };
        workspace.check_top_level(&top_level_directories)?;
        status
    }

    fn run_helper(&self, request: &HelperRequest, on_output: &mut dyn FnMut(&str)) -> Result<i32> {
        self.supervisor.run_helper(request, |stdout| Ok(forward_lines(stdout, on_output)?))
    }

    /// Moves the contents of `upper_directory` to the real root directory, runs the command, and moves them back.
    fn run_unisolated(
        &self,
        upper_directory: &Path,
        request: &HelperRequest,
        on_output: &mut dyn FnMut(&str),
    ) -> Result<i32> {
        if let Some(mount) = request.command.mounts.iter().find(|mount| mount.host_path != mount.mount_point) {
            bail!("without a sandbox, `{}` cannot be mounted at another path", mount.host_path.display());
        }
        let _root_lock = fs::lock_exclusive(&self.root)?;
        for name in list_root_entries(&self.root)? {
            fs::remove(&self.root.join(name))?;
        }
        let status = move_root_entries(upper_directory, &self.root).and_then(|()| self.run_helper(request, on_output));
        move_root_entries(&self.root, upper_directory)?;
        status
    }
}

/// Lists the names in `directory`, except [`ROOT_MARKER`].
fn list_root_entries(directory: &Path) -> Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs_err::read_dir(directory)? {
        let name = entry?.file_name();
        if name != ROOT_MARKER {
            names.push(name);
        }
    }
    Ok(names)
}

fn move_root_entries(source: &Path, destination: &Path) -> Result<()> {
    for name in list_root_entries(source)? {
        fs::move_path(&source.join(&name), &destination.join(&name))?;
    }
    Ok(())
}

/// Creates and marks `root` on the host system. Returns false if that fails, or if it contains files and no marker.
fn try_claim_root(root: &Path) -> bool {
    if std::fs::create_dir_all(root).is_err() {
        return false;
    }
    let marker_path = root.join(ROOT_MARKER);
    let is_available = marker_path.exists() || list_root_entries(root).is_ok_and(|names| names.is_empty());
    is_available && std::fs::write(marker_path, "").is_ok()
}

/// Calls `on_output` after each read from `reader` with all complete lines, without the final newline.
fn forward_lines(mut reader: impl Read, on_output: &mut dyn FnMut(&str)) -> io::Result<()> {
    // An unterminated line must not exhaust the memory.
    const MAX_LINE_BYTES: usize = 1 << 20;
    let mut pending = Vec::new();
    let mut buffer = vec![0; 1 << 16];
    loop {
        let byte_count = reader.read(&mut buffer)?;
        let is_eof = byte_count == 0;
        let chunk = &buffer[..byte_count];
        let complete_length = memchr::memrchr(b'\n', chunk).map_or(0, |index| pending.len() + index + 1);
        pending.extend(chunk);
        let is_line_too_long = pending.len() - complete_length > MAX_LINE_BYTES;
        let flush_length = if is_eof || is_line_too_long { pending.len() } else { complete_length };
        if flush_length > 0 {
            let text = String::from_utf8_lossy(&pending[..flush_length]);
            on_output(text.strip_suffix('\n').unwrap_or(&text));
            pending.drain(..flush_length);
        }
        if is_eof {
            return Ok(());
        }
    }
}
