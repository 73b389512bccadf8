//! Opens the channel that packages are published to.

use std::path::Path;

use anyhow::{Result, ensure};

use super::config::ChannelConfig;
use crate::diagnostic::create_hinted_error;
use crate::pipeline::Session;
use crate::publish::{Target, list_secret_names};
use crate::redact::redact_channel_url;

/// Registers the target's credentials as secrets first. A `location` that is a relative path starts from `base_directory`.
pub fn open_target(session: &Session, location: &str, base_directory: &Path, is_writing: bool) -> Result<Target> {
    let host_environment = &session.context.host_environment;
    let mut secrets = session.context.secrets.write();
    for value in list_secret_names().filter_map(|name| host_environment.get(name)) {
        secrets.add_secret(value);
    }
    secrets.url_credentials.add_channel_url(location);
    drop(secrets);
    Target::open(location, base_directory, is_writing, host_environment, &session.channels)
}

/// Opens for reading the target of the `channel.yaml` at `channel`, or else `channel` itself, which must exist.
pub fn open_published_channel(session: &Session, channel: &str) -> Result<Target> {
    let working_directory = &session.context.working_directory;
    let path = working_directory.join(channel);
    let (location, base_directory) = if path.is_file() || path.join("channel.yaml").is_file() {
        let config = ChannelConfig::read(&path, working_directory)?;
        let hint = "add `publish:` to `channel.yaml`, or name the published channel";
        let location = config.publish_target.ok_or_else(|| create_hinted_error("the channel has no target", hint))?;
        (location, config.directory)
    } else {
        (channel.to_owned(), working_directory.clone())
    };
    let target = open_target(session, &location, &base_directory, false)?;
    ensure!(target.exists()?, "nothing is published at `{}`", redact_channel_url(&location));
    Ok(target)
}
