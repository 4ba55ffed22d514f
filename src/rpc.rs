//! What the adapters share: JSON-RPC messages, and the little that HTTP says about them.

use std::borrow::Cow;
use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::call::Time;
use crate::journal::Response;
pub use crate::mcp::{Message, Ticket, texts_of};

/// Reads a struct from an object only. Serde alone would fill it from an array too.
pub fn object<'a, T: Deserialize<'a>>(text: &'a str) -> Option<T> {
    text.starts_with('{').then(|| serde_json::from_str(text).ok()).flatten()
}

/// A member's text, if it is a string.
pub fn text(raw: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let json = raw?.get();
    serde_json::from_str::<&str>(json)
        .map(Cow::Borrowed)
        .or_else(|_| serde_json::from_str::<String>(json).map(Cow::Owned))
        .ok()
}

pub fn status_line(status: u16) -> String {
    let reason = reqwest::StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason());
    format!("HTTP {status} {}", reason.unwrap_or_default()).trim_end().to_owned()
}

/// Reads `Retry-After`, which is a number of seconds or a date.
pub fn retry_after(response: &Response, wall: Time) -> Duration {
    let Some(value) = response.headers.get("retry-after") else { return Duration::ZERO };
    let date = || jiff::fmt::rfc2822::parse(value).ok().map(|date| Time(date.timestamp().as_microsecond()).since(wall));
    let seconds = value.trim().parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.or_else(date).unwrap_or_default()
}
