//! What the head of an HTTP response says, in any protocol.

use std::time::Duration;

use crate::engine::Time;
use crate::journal::Response;

pub fn status_line(status: u16) -> String {
    let reason = reqwest::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    format!("HTTP {status} {}", reason.unwrap_or_default()).trim_end().to_owned()
}

/// Whether a response asks its client to send the request again later.
pub fn asks_for_retry(response: &Response) -> bool {
    response.status == 429 || (response.status == 503 && response.headers.contains_key("retry-after"))
}

/// Reads `Retry-After`, which is a number of seconds or a date.
pub fn retry_after(response: &Response, wall: Time) -> Duration {
    let Some(value) = response.headers.get("retry-after") else { return Duration::ZERO };
    let date = || jiff::fmt::rfc2822::parse(value).ok().map(|date| Time(date.timestamp().as_microsecond()).since(wall));
    let seconds = value.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(date).unwrap_or_default()
}
