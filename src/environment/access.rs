//! The resources of the host system that the user grants to a script.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::model::HostEnvironment;
use crate::sandbox::{Command, Mount};

const PROXY_VARIABLES: [&str; 10] = [
    "http_proxy",
    "https_proxy",
    "ftp_proxy",
    "all_proxy",
    "no_proxy",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
];
const CERTIFICATE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
];

#[derive(Debug, Clone, Default)]
pub struct Access {
    pub allow_network: bool,
    pub mounts: Vec<Mount>,
    pub variables: BTreeMap<String, String>,
    /// The host system's proxy and certificate variables, which are passed only if `network` is enabled.
    network_variables: BTreeMap<String, String>,
}

impl Access {
    /// `variable_names` lists the variables of `host_environment` to pass to the script.
    pub fn new(
        host_environment: &HostEnvironment,
        allow_network: bool,
        mounts: Vec<Mount>,
        variable_names: &[String],
    ) -> Self {
        let variables = read_variables(host_environment, variable_names.iter().map(String::as_str));
        let network_variables =
            read_variables(host_environment, PROXY_VARIABLES.into_iter().chain(CERTIFICATE_VARIABLES));
        Self { allow_network, mounts, variables, network_variables }
    }

    /// A command with this access, and without arguments.
    pub fn to_command(&self) -> Command {
        let mut command = Command {
            network: self.allow_network,
            mounts: self.mounts.clone(),
            variables: self.variables.clone(),
            ..Command::default()
        };
        if !self.allow_network {
            return command;
        }
        for (name, value) in &self.network_variables {
            if CERTIFICATE_VARIABLES.contains(&name.as_str()) && needs_certificate_mount(Path::new(value)) {
                let path = PathBuf::from(value);
                command.mounts.push(Mount { host_path: path.clone(), mount_point: path, writable: false });
            }
            command.variables.insert(name.clone(), value.clone());
        }
        command
    }
}

/// The variables among `names` that are set in `host_environment`.
pub fn read_variables<'a>(
    host_environment: &HostEnvironment,
    names: impl Iterator<Item = &'a str>,
) -> BTreeMap<String, String> {
    names.filter_map(|name| Some((name.to_owned(), host_environment.get(name)?.to_owned()))).collect()
}

fn needs_certificate_mount(path: &Path) -> bool {
    path.is_absolute() && path.exists() && !path.starts_with("/etc/ssl/certs")
}
