//! The error for an unsuccessful HTTP status.

use std::time::{Duration, SystemTime};
use std::{fmt, io};

use jiff::fmt::rfc2822::DateTimeParser;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};
use reqwest::{Response, StatusCode};
use url::Url;

#[derive(Debug)]
pub struct HttpStatusError {
    pub status: StatusCode,
    pub(super) retry_after: Option<Duration>,
    /// The server's explanation, if the caller has read it from the body, or where credentials go.
    pub detail: Option<String>,
}

impl HttpStatusError {
    /// Whether the same request can succeed later.
    pub fn is_transient(&self) -> bool {
        self.status.is_server_error() || matches!(self.status.as_u16(), 408 | 429)
    }
}

impl fmt::Display for HttpStatusError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the server responded with {}", self.status)?;
        if let Some(detail) = &self.detail {
            write!(formatter, ": {detail}")?;
        }
        Ok(())
    }
}

impl std::error::Error for HttpStatusError {}

/// Accepts a 2xx status and 304.
pub fn check_status(response: &Response) -> Result<(), HttpStatusError> {
    let status = response.status();
    if status.is_success() || status == StatusCode::NOT_MODIFIED {
        return Ok(());
    }
    Err(HttpStatusError { status, retry_after: parse_retry_after(response.headers()), detail: None })
}

/// Like [`check_status`], for a request to `url` with the user's stored credentials. A 401 or 403 says where those go.
/// That is part of the message rather than a hint, so that a warning has it too.
pub(super) fn check_authorized_status(response: &Response, url: &Url) -> Result<(), HttpStatusError> {
    check_status(response).map_err(|error| {
        let is_refusal = matches!(error.status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        HttpStatusError { detail: is_refusal.then(|| describe_credential_locations(url)), ..error }
    })
}

fn describe_credential_locations(url: &Url) -> String {
    let host = url.host_str().unwrap_or_default();
    let files = "`~/.rattler/credentials.json` or the file that `RATTLER_AUTH_FILE` names";
    match url.scheme() {
        "s3" => format!(
            "credentials for `s3://{host}` go in `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`, or in {files}"
        ),
        _ => format!("credentials for `{host}` go in {files}, in `~/.netrc`, or in the URL"),
    }
}

pub(super) fn find_status_error(error: &anyhow::Error) -> Option<&HttpStatusError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

/// The HTTP status that caused `error`, if one did.
pub fn get_status(error: &anyhow::Error) -> Option<u16> {
    find_status_error(error).map(|error| error.status.as_u16())
}

/// Whether `error` can mean that the file does not exist, which object stores report with 403. Use it only to try
/// another location of the same content or to select a hint, never to continue without the file.
pub fn is_missing(error: &anyhow::Error) -> bool {
    let io_kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
    matches!(get_status(error), Some(403 | 404 | 410)) || io_kind == Some(io::ErrorKind::NotFound)
}

/// The time until `deadline`; zero if it has passed.
pub(super) fn get_time_until(deadline: SystemTime) -> Duration {
    match deadline.elapsed() {
        Ok(_) => Duration::ZERO,
        Err(error) => error.duration(),
    }
}

fn parse_date(value: &str) -> Option<SystemTime> {
    let seconds = DateTimeParser::new().parse_timestamp(value).ok()?.as_second();
    SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds.try_into().ok()?))
}

fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = value.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let deadline = parse_date(value)?;
    // The server's `Date` makes the delay independent of clock skew.
    match headers.get(DATE).and_then(|date| parse_date(date.to_str().ok()?)) {
        Some(server_time) => Some(deadline.duration_since(server_time).unwrap_or_default()),
        None => Some(get_time_until(deadline)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for (value, expected_seconds) in [
            ("7", Some(7)),
            ("Sun, 06 Nov 1994 08:49:47 GMT", Some(10)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", Some(0)),
            ("-1", None),
            ("soon", None),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert(DATE, "Sun, 06 Nov 1994 08:49:37 GMT".parse().unwrap());
            headers.insert(RETRY_AFTER, value.parse().unwrap());
            assert_eq!(parse_retry_after(&headers), expected_seconds.map(Duration::from_secs), "{value}");
        }
    }
}
