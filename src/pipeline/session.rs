//! The services that the stages of one command share.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Result, ensure};
use itertools::Itertools;
use parking_lot::Mutex;
use rattler_conda_types::Subdir;

use super::context::HostContext;
use super::event::Event;
use super::options::{RemoteCacheOptions, Settings};
use super::remote_cache::RemoteCache;
use crate::cache::Cache;
use crate::environment::{Access, Installer};
use crate::http::{HttpClient, S3Settings};
use crate::model::Strictness;
use crate::parallel::OnceMap;
use crate::record::SolvedEnvironment;
use crate::redact::Secrets;
use crate::repodata::{Channel, Channels, Condarc, DEFAULT_CHANNEL, Priority};
use crate::resolve::Solver;
use crate::sandbox::{Sandbox, compute_host_fingerprint};
use crate::source::Sources;
use crate::testing::Driver;

pub struct Session {
    pub context: Arc<HostContext>,
    pub settings: Settings,
    pub channels: Arc<Channels>,
    pub(super) conda_build_strictness: Strictness,
    pub(super) http_client: Arc<HttpClient>,
    condarc_channels: Vec<String>,
    priority: Priority,
    adds_pip: bool,
    virtual_overrides: BTreeMap<String, String>,
    sandbox: OnceMap<(), Arc<Sandbox>>,
    remote_cache: OnceMap<(String, bool), Arc<RemoteCache>>,
    host_fingerprint: OnceLock<String>,
    driver: OnceLock<Arc<Driver>>,
    emitted_notes: Mutex<BTreeSet<String>>,
}

impl Session {
    pub fn new(context: Arc<HostContext>, settings: Settings) -> Result<Arc<Self>> {
        for channel in &settings.channels {
            context.secrets.write().url_credentials.add_channel_url(&format!("{channel}/"));
        }
        let mut condarc = Condarc::load(&context.host_environment, &context.working_directory)?;
        ensure!(
            condarc.allows_channel_override || !settings.override_channels,
            "`--override-channels` is disabled by conda's setting `override_channels_enabled`"
        );
        for warning in &condarc.warnings {
            context.emit(Event::Warning(warning));
        }
        condarc.http_settings.offline |= settings.offline;
        condarc.http_settings.s3 = S3Settings::from_variables(context.host_environment.variables());
        let emit_note = {
            let context = context.clone();
            move |message: &str| context.emit(Event::Note(message))
        };
        let http_client = Arc::new(HttpClient::new(condarc.http_settings, Box::new(emit_note)));
        let channels =
            Channels::new(condarc.channel_resolver, context.cache.clone(), http_client.clone(), context.clock);
        Ok(Arc::new(Self {
            priority: settings.priority.or(condarc.priority).unwrap_or(Priority::Strict),
            context,
            settings,
            channels: Arc::new(channels),
            conda_build_strictness: condarc.strictness,
            http_client,
            condarc_channels: condarc.channels,
            adds_pip: condarc.adds_pip,
            virtual_overrides: condarc.virtual_overrides,
            sandbox: OnceMap::default(),
            remote_cache: OnceMap::default(),
            host_fingerprint: OnceLock::new(),
            driver: OnceLock::new(),
            emitted_notes: Mutex::default(),
        }))
    }

    pub fn emit(&self, event: Event) {
        self.context.emit(event);
    }

    pub(super) fn emit_note_once(&self, note: String) {
        if self.emitted_notes.lock().insert(note.clone()) {
            self.emit(Event::Note(&note));
        }
    }

    pub(super) fn is_offline(&self) -> bool {
        self.http_client.is_offline()
    }

    pub(super) fn get_host_fingerprint(&self) -> &str {
        self.host_fingerprint.get_or_init(compute_host_fingerprint)
    }

    pub(super) fn get_driver(&self) -> Arc<Driver> {
        self.driver.get_or_init(|| Arc::new(Driver::find(&self.context.host_environment))).clone()
    }

    pub fn cache(&self) -> &Arc<Cache> {
        &self.context.cache
    }

    /// A snapshot of the secrets that are known so far.
    pub(super) fn copy_secrets(&self) -> Secrets {
        self.context.secrets.read().clone()
    }

    /// The sandbox, which the first call probes the kernel for.
    pub(super) fn get_sandbox(&self) -> Result<Arc<Sandbox>> {
        self.sandbox.get_or_try_init((), || {
            let root = self.settings.sandbox_root.as_deref();
            let sandbox = Sandbox::new(self.cache(), &self.context.supervisor, self.settings.isolation, root)?;
            if let Some(notice) = &sandbox.warning {
                self.emit(Event::Warning(notice));
            }
            Ok(Arc::new(sandbox))
        })
    }

    pub(super) fn open_remote_cache(&self, options: Option<&RemoteCacheOptions>) -> Result<Option<Arc<RemoteCache>>> {
        let Some(options) = options else { return Ok(None) };
        let open_cache = || {
            let http_client = self.http_client.with_short_timeouts(Box::new(|_| ()));
            Ok(Arc::new(RemoteCache::open(&self.context, options, http_client)))
        };
        self.remote_cache.get_or_try_init((options.location().to_owned(), options.is_writable()), open_cache).map(Some)
    }

    pub(super) fn create_installer(&self, native: Subdir) -> Result<Installer> {
        // The mounts and variables of the user are for the recipe's scripts, and must stay out of cached environments.
        let access = Access::new(&self.context.host_environment, self.settings.access.allow_network, Vec::new(), &[]);
        Ok(Installer {
            cache: self.cache().clone(),
            channels: self.channels.clone(),
            sandbox: self.get_sandbox()?,
            native_platform: native,
            access,
        })
    }

    /// An installer whose sandbox has `base_system`, which it installs from `channels`.
    pub(super) fn create_installer_on(
        &self,
        native: Subdir,
        base_system: Option<&SolvedEnvironment>,
        channels: &[Channel],
    ) -> Result<Installer> {
        let installer = self.create_installer(native)?;
        let Some(environment) = base_system else { return Ok(installer) };
        let installed = installer.install_base_system(environment, channels)?;
        Ok(Installer { sandbox: Arc::new(installer.sandbox.with_base_system(Some(installed))), ..installer })
    }

    pub(super) fn create_solver(&self) -> Solver {
        let mut solver = Solver::new(
            self.channels.clone(),
            self.cache().clone(),
            &self.context.host_environment,
            &self.virtual_overrides,
        );
        solver.priority = self.priority;
        solver.adds_pip = self.adds_pip;
        solver.exclude_newer = self.settings.exclude_newer;
        solver
    }

    /// `directory` is what the paths of sources are relative to.
    pub(super) fn create_sources(&self, directory: PathBuf) -> Sources {
        let context = &self.context;
        Sources::new(
            context.cache.clone(),
            self.http_client.clone(),
            context.host_environment.clone(),
            context.walker.clone(),
            context.supervisor.clone(),
            directory,
        )
    }

    /// The channels of the settings, then `variant_channels` or else those of `.condarc`. If none, the default one.
    pub fn list_channels(&self, variant_channels: &[String]) -> Result<Vec<Channel>> {
        let uses_condarc = variant_channels.is_empty() && !self.settings.override_channels;
        let configured = if uses_condarc { &self.condarc_channels } else { variant_channels };
        // conda has the URLs of `defaults` built in; here they must be configured.
        let is_known = |name: &&String| {
            *name != "nodefaults" && (*name != "defaults" || self.channels.resolver.multichannels.contains_key(*name))
        };
        let mut names = self.settings.channels.iter().chain(configured.iter().filter(is_known)).cloned().collect_vec();
        if names.is_empty() {
            names.push(DEFAULT_CHANNEL.to_owned());
        }
        let channels = self.channels.resolver.resolve_channels(&names)?;
        let mut secrets = self.context.secrets.write();
        for channel in &channels {
            secrets.url_credentials.add_channel_url(channel.build_file_url(Subdir::NoArch, "").as_str());
        }
        Ok(channels)
    }

    /// `path` relative to the working directory, if it is below that.
    pub fn display_path<'a>(&self, path: &'a Path) -> std::path::Display<'a> {
        path.strip_prefix(&self.context.working_directory).unwrap_or(path).display()
    }
}
