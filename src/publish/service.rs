//! The hosted services, and how a target names a channel at one of them.

use anyhow::{Context, Result, bail};
use rattler_conda_types::ChannelConfig;
use url::Url;

use crate::diagnostic::create_hinted_error;
use crate::index::encode_path_segment;
use crate::model::HostEnvironment;
use crate::redact::redact_channel_url;

/// The variable in which Cloudsmith's own client takes the URL of the API.
const CLOUDSMITH_HOST_VARIABLE: &str = "CLOUDSMITH_API_HOST";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Service {
    Anaconda,
    Artifactory,
    Cloudsmith,
    Prefix,
    Quetz,
}

impl Service {
    pub const ALL: [Self; 5] = [Self::Anaconda, Self::Artifactory, Self::Cloudsmith, Self::Prefix, Self::Quetz];

    /// The service of a `target` that starts with `SERVICE+` or `SERVICE:`.
    pub fn from_target(target: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|service| target.strip_prefix(service.as_str()).is_some_and(|suffix| suffix.starts_with(['+', ':'])))
    }

    fn as_str(self) -> &'static str {
        match self {
            Self::Anaconda => "anaconda",
            Self::Artifactory => "artifactory",
            Self::Cloudsmith => "cloudsmith",
            Self::Prefix => "prefix",
            Self::Quetz => "quetz",
        }
    }

    /// The name of the environment variable with the API key.
    pub fn get_key_variable(self) -> &'static str {
        match self {
            Self::Anaconda => "ANACONDA_API_KEY",
            Self::Artifactory => "ARTIFACTORY_TOKEN",
            Self::Cloudsmith => "CLOUDSMITH_API_KEY",
            Self::Prefix => "PREFIX_API_KEY",
            Self::Quetz => "QUETZ_API_KEY",
        }
    }

    /// The API URL of a target that names no host, with a trailing slash.
    fn find_default_api_url(self, host_environment: &HostEnvironment) -> Result<Option<String>> {
        match self {
            Self::Anaconda => {
                let alias = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
                Ok(Some(alias.as_str().replacen("://conda.", "://api.", 1)))
            }
            Self::Cloudsmith => {
                let Some(host) = host_environment.get(CLOUDSMITH_HOST_VARIABLE).filter(|host| !host.is_empty()) else {
                    let hint =
                        format!("set `{CLOUDSMITH_HOST_VARIABLE}`, or use `cloudsmith://HOST/v1/OWNER/REPOSITORY`");
                    return Err(create_hinted_error("the target names no host for Cloudsmith's API", hint));
                };
                let scheme = if host.contains("://") { "" } else { "https://" };
                Ok(Some(format!("{scheme}{}/v1/", host.trim_end_matches('/').trim_end_matches("/v1"))))
            }
            Self::Artifactory | Self::Prefix | Self::Quetz => Ok(None),
        }
    }

    /// The URL that `target`, which names this service, abbreviates: the API URL followed by the channel.
    fn expand_target(self, target: &str, host_environment: &HostEnvironment) -> Result<Option<Url>> {
        let suffix = &target[self.as_str().len()..];
        let url = if let Some(url) = suffix.strip_prefix('+') {
            Some(url.to_owned())
        } else if suffix.starts_with("://") {
            Some(format!("https{suffix}"))
        } else {
            self.find_default_api_url(host_environment)?.map(|api_url| api_url + &suffix[1..])
        };
        Ok(url.and_then(|url| Url::parse(&url).ok()).filter(Url::has_host))
    }
}

/// A channel at a hosted service.
pub struct ServiceChannel {
    pub service: Service,
    /// Ends in a slash.
    pub api_url: Url,
    /// The path segments that identify the channel: an owner and optionally a label for anaconda, an owner and a
    /// repository for cloudsmith, and otherwise a channel name.
    pub segments: Vec<String>,
    /// For anaconda, where visibility is a property of each package.
    pub creates_public_packages: bool,
}

impl ServiceChannel {
    /// Parses `SERVICE+URL`, `SERVICE://HOST/…`, `anaconda:OWNER[/LABEL]` or `cloudsmith:OWNER/REPOSITORY`. The result
    /// is `None` if `target` names no service.
    pub fn parse(target: &str, host_environment: &HostEnvironment) -> Result<Option<Self>> {
        let Some(service) = Service::from_target(target) else { return Ok(None) };
        let describe_error = || {
            format!("`{}` is not of the form `{}+https://HOST/CHANNEL`", redact_channel_url(target), service.as_str())
        };
        let mut api_url = service.expand_target(target, host_environment)?.with_context(describe_error)?;

        let mut api_segments: Vec<_> =
            api_url.path().split('/').filter(|segment| !segment.is_empty()).map(str::to_owned).collect();
        let channel_segment_count = match service {
            Service::Anaconda => api_segments.len().clamp(1, 2),
            Service::Cloudsmith => 2,
            Service::Artifactory | Service::Prefix | Service::Quetz => 1,
        };
        let channel_start = api_segments.len().checked_sub(channel_segment_count).with_context(describe_error)?;
        let segments = api_segments.split_off(channel_start);
        let api_path: String = api_segments.iter().map(|segment| format!("{segment}/")).collect();
        api_url.set_path(&api_path);

        let creates_public_packages = match (service, api_url.query()) {
            (_, None) | (Service::Anaconda, Some("visibility=private")) => false,
            (Service::Anaconda, Some("visibility=public")) => true,
            _ => bail!("a target takes no query, except `?visibility=public` or `?visibility=private` for anaconda"),
        };
        api_url.set_query(None);
        Ok(Some(Self { service, api_url, segments, creates_public_packages }))
    }

    /// The URL from which clients download the file at `path`. For anaconda, it contains `api_key`.
    pub fn build_download_url(&self, path: &str, api_key: Option<&str>) -> Result<Url> {
        let mut channel_path = match (self.service, self.segments.as_slice()) {
            (Service::Quetz, [channel]) => format!("get/{channel}"),
            (Service::Anaconda, [owner, label]) => format!("{owner}/label/{label}"),
            (_, segments) => segments.join("/"),
        };
        if self.service == Service::Anaconda
            && let Some(api_key) = api_key
        {
            channel_path = format!("t/{}/{channel_path}", encode_path_segment(api_key));
        }
        Ok(self.build_download_base_url()?.join(&format!("./{channel_path}/{path}"))?)
    }

    /// anaconda and cloudsmith serve downloads from `conda.DOMAIN` if their API is at `api.DOMAIN`.
    fn build_download_base_url(&self) -> Result<Url> {
        if !matches!(self.service, Service::Anaconda | Service::Cloudsmith) {
            return Ok(self.api_url.clone());
        }
        match self.api_url.host_str().and_then(|host| host.strip_prefix("api.")) {
            Some(domain) => Ok(format!("https://conda.{domain}/").parse()?),
            None => Ok(self.api_url.join("/conda/")?),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_target(target: &str) -> Result<Option<ServiceChannel>> {
        let variables = [(CLOUDSMITH_HOST_VARIABLE.to_owned(), "api.example".to_owned())];
        ServiceChannel::parse(target, &HostEnvironment::new(variables.into()))
    }

    #[test]
    fn a_short_anaconda_target_downloads_from_the_default_channel_alias() {
        let channel = parse_target("anaconda:me").unwrap().unwrap();
        let alias = ChannelConfig::default_with_root_dir("/".into()).channel_alias;
        assert!(channel.api_url.as_str().starts_with("https://api."));
        assert_eq!(channel.build_download_url("a", None).unwrap(), alias.join("me/a").unwrap());
    }

    #[test]
    fn targets_determine_the_api_url_and_the_download_url() {
        let cases = [
            (
                "quetz+http://host.example/base/tools",
                "http://host.example/base/",
                "http://host.example/base/get/tools/a",
            ),
            ("cloudsmith:me/tools", "https://api.example/v1/", "https://conda.example/me/tools/a"),
            ("prefix://host.example/tools", "https://host.example/", "https://host.example/tools/a"),
            ("anaconda://api.example/me/dev", "https://api.example/", "https://conda.example/me/label/dev/a"),
            (
                "cloudsmith://host.example/v1/me/tools",
                "https://host.example/v1/",
                "https://host.example/conda/me/tools/a",
            ),
        ];
        for (target, expected_api_url, expected_download_url) in cases {
            let channel = parse_target(target).unwrap().unwrap();
            assert_eq!(channel.api_url.as_str(), expected_api_url);
            assert_eq!(channel.build_download_url("a", None).unwrap().as_str(), expected_download_url);
        }
    }

    #[test]
    fn incomplete_targets_are_rejected() {
        for target in ["quetz:tools", "quetz+https://host.example", "cloudsmith://host.example/me"] {
            assert!(parse_target(target).is_err(), "{target}");
        }
    }

    #[test]
    fn directories_name_no_service() {
        for target in ["prefix", "prefix/channel", "./quetz:tools"] {
            assert_eq!(Service::from_target(target), None, "{target}");
        }
    }
}
