//! Repeats a transfer after a transient failure. With the default settings, a transfer from a stalled server fails
//! in about two minutes, and later transfers from that server fail in a few seconds.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use rattler_networking::retry_policies::{ExponentialBackoff, Jitter, RetryDecision, RetryPolicy};
use tokio::runtime::Runtime;
use tracing::debug;
use url::Url;

use super::status::{find_status_error, get_time_until};
use super::watchdog::{TimeoutError, watch_transfer};
use super::{Notify, format_origin, format_url};

/// The cap on the backoff and on `Retry-After`.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// No attempt starts once delays and idle time add up to this.
const RETRY_BUDGET: Duration = Duration::from_secs(90);
const MAX_CONNECT_RETRIES: u32 = 3;
/// The idle time before the first notice about a transfer, and between later notices.
const FIRST_NOTICE_DELAY: Duration = Duration::from_secs(10);
const NOTICE_INTERVAL: Duration = Duration::from_secs(30);
/// A transfer that fails after waiting this long counts as stalled.
const STALL_THRESHOLD: Duration = Duration::from_secs(30);
/// How long a stall affects later transfers.
const STALL_EXPIRY: Duration = Duration::from_secs(180);
/// How long any other failure affects later transfers.
const FAILURE_EXPIRY: Duration = Duration::from_secs(5);
/// The timeout for a server on which another transfer has timed out.
const SHORT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    Download,
    /// Has twice the timeout, because a server can process a package before it responds.
    Upload,
}

/// A transfer whose retries are exhausted.
struct Failure {
    time: Instant,
    message: String,
    is_stall: bool,
}

impl Failure {
    fn is_expired(&self) -> bool {
        let expiry = if self.is_stall { STALL_EXPIRY } else { FAILURE_EXPIRY };
        self.time.elapsed() >= expiry
    }
}

/// A message to the user about a transfer.
struct Notice {
    url: Url,
    time: Instant,
}

/// The retry policy, and the state that the transfers of one process share.
pub(super) struct Retrier {
    read_timeout: Duration,
    max_retries: u32,
    first_delay: Duration,
    notify: Box<Notify>,
    /// The recent failures. Without them, each variant of a build would repeat the same retries.
    failures: Mutex<HashMap<(Url, Direction), Failure>>,
    /// The last notice for each host.
    notices: Mutex<HashMap<String, Notice>>,
}

fn is_same_server(first: &Url, second: &Url) -> bool {
    first.host() == second.host() && first.port() == second.port()
}

fn has_client_error(error: &anyhow::Error, predicate: impl Fn(&reqwest::Error) -> bool) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref()).any(predicate)
}

/// Whether a transfer failed because its idle timeout expired.
pub fn is_timeout(error: &anyhow::Error) -> bool {
    error.is::<TimeoutError>() || has_client_error(error, reqwest::Error::is_timeout)
}

fn is_transient(error: &anyhow::Error) -> bool {
    if let Some(status_error) = find_status_error(error) {
        return status_error.is_transient();
    }
    is_timeout(error) || has_client_error(error, |error| !error.is_builder() && !error.is_redirect())
}

/// Removes the request URL from a reqwest error, since it can contain a stored token or the signature of a redirect.
fn remove_url(error: anyhow::Error) -> anyhow::Error {
    let error = match error.downcast::<reqwest_middleware::Error>() {
        Ok(reqwest_middleware::Error::Reqwest(error)) => error.into(),
        Ok(reqwest_middleware::Error::Middleware(error)) | Err(error) => error,
    };
    match error.downcast::<reqwest::Error>() {
        Ok(error) => error.without_url().into(),
        Err(error) => error,
    }
}

/// The delay before the next attempt, or `None` if `error` is final.
fn compute_delay(
    error: &anyhow::Error,
    retry_count: u32,
    mut max_retries: u32,
    first_delay: Duration,
) -> Option<Duration> {
    if !is_transient(error) {
        return None;
    }
    if has_client_error(error, reqwest::Error::is_connect) {
        max_retries = max_retries.min(MAX_CONNECT_RETRIES);
    }
    let policy = ExponentialBackoff::builder()
        .retry_bounds(first_delay.min(MAX_DELAY), MAX_DELAY)
        .jitter(Jitter::None)
        .build_with_max_retries(max_retries);
    // This policy does not use the start time.
    let RetryDecision::Retry { execute_after } = policy.should_retry(SystemTime::UNIX_EPOCH, retry_count) else {
        return None;
    };
    let retry_after = find_status_error(error).and_then(|error| error.retry_after).unwrap_or_default();
    Some(get_time_until(execute_after).max(retry_after).min(MAX_DELAY))
}

impl Retrier {
    pub fn new(read_timeout: Duration, max_retries: u32, first_delay: Duration, notify: Box<Notify>) -> Self {
        Self { read_timeout, max_retries, first_delay, notify, failures: Mutex::default(), notices: Mutex::default() }
    }

    pub fn notify(&self, message: &str) {
        (self.notify)(message);
    }

    /// Runs `attempt` on `runtime` with an idle timeout, and again after each transient failure.
    pub fn run_transfer<T>(
        &self,
        runtime: &Runtime,
        url: &Url,
        direction: Direction,
        attempt: impl AsyncFn() -> Result<T>,
    ) -> Result<T> {
        let is_server_stalled = self.check_recent_failures(url, direction)?;
        let timeout = self.select_timeout(direction, is_server_stalled);
        let mut wait_time = Duration::ZERO;
        let mut retry_count = 0;
        loop {
            debug!("request to `{}` (attempt {})", format_origin(url), retry_count + 1);
            let (result, idle_time) = runtime.block_on(self.watch_attempt(url, attempt(), timeout));
            let error = match result {
                Ok(value) => return Ok(value),
                Err(error) => remove_url(error),
            };
            wait_time += idle_time;

            let is_repeated_stall = is_server_stalled && is_timeout(&error);
            let delay = match compute_delay(&error, retry_count, self.max_retries, self.first_delay) {
                Some(delay) if wait_time + delay <= RETRY_BUDGET && !is_repeated_stall => delay,
                _ => {
                    self.record_failure(url, direction, &error, wait_time);
                    return Err(error);
                }
            };
            let message = format!("{}; retrying in {:.1} s", error.root_cause(), delay.as_secs_f32());
            debug!("request to `{}` failed: {message}", format_origin(url));
            self.report_transfer(url, &message);
            std::thread::sleep(delay);
            wait_time += delay;
            retry_count += 1;
        }
    }

    fn select_timeout(&self, direction: Direction, is_server_stalled: bool) -> Duration {
        match direction {
            Direction::Download if is_server_stalled => self.read_timeout.min(SHORT_TIMEOUT),
            // The read timeout of the reqwest client must expire first.
            Direction::Download => self.read_timeout + Duration::from_secs(1),
            Direction::Upload => self.read_timeout * 2,
        }
    }

    /// As [`watch_transfer`], and notifies the user at intervals while `attempt` is idle.
    async fn watch_attempt<T>(
        &self,
        url: &Url,
        attempt: impl Future<Output = Result<T>>,
        timeout: Duration,
    ) -> (Result<T>, Duration) {
        let mut next_notice_time = FIRST_NOTICE_DELAY.min(timeout / 4);
        let on_idle = |idle_time: Duration| {
            if idle_time >= next_notice_time {
                next_notice_time += NOTICE_INTERVAL;
                self.report_transfer(url, &format!("no data for {} s; still waiting", idle_time.as_secs()));
            }
        };
        watch_transfer(attempt, timeout, on_idle).await
    }

    /// Records the final `error` of a transfer if it is transient. `wait_time` is the sum of its delays and idle times.
    fn record_failure(&self, url: &Url, direction: Direction, error: &anyhow::Error, wait_time: Duration) {
        if !is_transient(error) {
            return;
        }
        let is_stall = is_timeout(error) || wait_time >= STALL_THRESHOLD;
        let failure = Failure { time: Instant::now(), message: format!("{error:#}"), is_stall };
        self.failures.lock().insert((url.clone(), direction), failure);
    }

    /// Fails if the same transfer has failed recently. Returns whether another transfer on its server has stalled.
    fn check_recent_failures(&self, url: &Url, direction: Direction) -> Result<bool> {
        let mut failures = self.failures.lock();
        failures.retain(|_, failure| !failure.is_expired());
        if let Some(failure) = failures.get(&(url.clone(), direction)) {
            bail!("{} (in an earlier request for this URL)", failure.message);
        }
        Ok(failures.iter().any(|((failed_url, _), failure)| failure.is_stall && is_same_server(url, failed_url)))
    }

    /// Notifies the user about `url`. Of the parallel transfers on one host, only one is reported.
    fn report_transfer(&self, url: &Url, message: &str) {
        let host = url.host_str().unwrap_or_default();
        let mut notices = self.notices.lock();
        if let Some(notice) = notices.get(host)
            && notice.url != *url
            && notice.time.elapsed() < FIRST_NOTICE_DELAY
        {
            return;
        }
        notices.insert(host.to_owned(), Notice { url: url.clone(), time: Instant::now() });
        drop(notices);
        self.notify(&format!("`{}`: {message}", format_url(url)));
    }
}
