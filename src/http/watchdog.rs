//! Cancels a transfer after an idle timeout. There is no overall deadline, because a large upload can take hours.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::BodyExt;
use reqwest::{Body, Response, ResponseBuilderExt};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
const CHUNK_SIZE: usize = 64 << 10;

tokio::task_local! {
    /// Set when a body of the current transfer sends or receives data, and cleared by [`watch_transfer`].
    static PROGRESS: Arc<AtomicBool>;
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {} s without data", .timeout.as_secs())]
pub struct TimeoutError {
    timeout: Duration,
}

fn get_progress_flag() -> Arc<AtomicBool> {
    PROGRESS.try_with(Arc::clone).unwrap_or_default()
}

/// A request body that reports its progress to the watchdog. The caller sets `Content-Length`.
pub fn create_request_body(bytes: Bytes) -> Body {
    let progress = get_progress_flag();
    let chunks = (0..bytes.len()).step_by(CHUNK_SIZE).map(move |start| {
        progress.store(true, Ordering::Relaxed);
        Ok::<_, Infallible>(bytes.slice(start..bytes.len().min(start + CHUNK_SIZE)))
    });
    Body::wrap_stream(futures::stream::iter(chunks))
}

/// The same response, with a body that reports its progress to the watchdog.
pub fn watch_response(response: Response) -> Response {
    let progress = get_progress_flag();
    let builder = ::http::Response::builder().url(response.url().clone());
    let (mut parts, body) = ::http::Response::from(response).into_parts();
    // reqwest stores the final URL in an extension, which the conversion drops.
    parts.extensions.extend(builder.extensions_ref().cloned().unwrap_or_default());
    let body = body.map_err(reqwest::Error::without_url).map_frame(move |frame| {
        progress.store(true, Ordering::Relaxed);
        frame
    });
    ::http::Response::from_parts(parts, Body::wrap(body)).into()
}

/// Runs `transfer` until it ends or has been idle for `timeout`, and returns how long it was idle at the end.
/// `on_idle` receives the idle time at each poll.
pub async fn watch_transfer<T>(
    transfer: impl Future<Output = Result<T>>,
    timeout: Duration,
    mut on_idle: impl FnMut(Duration),
) -> (Result<T>, Duration) {
    let progress = Arc::new(AtomicBool::new(false));
    let mut transfer = std::pin::pin!(PROGRESS.scope(progress.clone(), transfer));
    // Polls are counted, so that time in a blocking write or in a suspended process is not idle time.
    let mut idle_time = Duration::ZERO;
    while idle_time < timeout {
        if let Ok(result) = tokio::time::timeout(POLL_INTERVAL, &mut transfer).await {
            return (result, idle_time);
        }
        if progress.swap(false, Ordering::Relaxed) {
            idle_time = Duration::ZERO;
        } else {
            idle_time += POLL_INTERVAL;
            on_idle(idle_time);
        }
    }
    (Err(TimeoutError { timeout }.into()), idle_time)
}
