//! What a server's error means: whether it is transient, and whether another request would do better.

use std::time::Duration;

use serde_json::Value;

use crate::engine::{Cause, Outcome, Retryability, Time};
use crate::journal::Response;
use crate::protocol::http;
use crate::util::json::parse_bounded;
use crate::util::text::{duration, truncate};

/// The shortest pause after a server has said that it is busy, and not for how long.
const BUSY_PAUSE: Duration = Duration::from_secs(1);
/// How much of an error is searched, and how much of its message is quoted.
const MAX_SEARCHED_BYTES: usize = 8 << 10;
const MAX_QUOTED: usize = 400;

/// These come with a 429 too, and no wait helps.
const QUOTA_ERRORS: [&str; 8] = [
    "insufficient_quota",
    "credit_balance",
    "credit balance",
    "spend_limit",
    "usage_limit",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
];
/// The phrases for an exceeded context length. Few servers have a code for that error, and each has its own words.
const CONTEXT_LENGTH_ERRORS: [&str; 16] = [
    "context_length",
    "context length",
    "context_size",
    "context size",
    "context window",
    "context limit",
    "prompt is too long",
    "input is too long",
    "prompt too long",
    "maximum prompt length",
    "maximum model length",
    "maximum number of tokens",
    "too many input tokens",
    "reduce the length",
    "request_too_large",
    "request too large",
];
/// The errors within a stream that another try would only repeat.
const PERMANENT_ERRORS: [&str; 5] =
    ["invalid_request_error", "authentication_error", "permission_error", "not_found_error", "invalid_api_key"];

/// A change to a request that its server turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Shorten,
    /// Thinking is bound to its model and to all that came before it, so a trim or a fork can void it.
    DropThinking,
    DropTokenCount,
}

/// The fields of a response's head that affect the outcome.
#[derive(Clone, Copy, Default)]
pub(super) struct ResponseHead {
    pub status: u16,
    retry_after: Duration,
    should_retry: Option<bool>,
}

impl ResponseHead {
    pub fn of(response: &Response, wall: Time) -> ResponseHead {
        let header = |name: &str| response.headers.get(name).map(|value| value.trim());
        let millis = header("retry-after-ms").and_then(|millis| millis.parse::<f64>().ok());
        let exact = millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1_000.0).ok());
        ResponseHead {
            status: response.status,
            retry_after: exact.unwrap_or_else(|| http::retry_after(response, wall)),
            should_retry: header("x-should-retry").and_then(|word| word.parse().ok()),
        }
    }

    pub fn is_success(self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// Whether a body or an event reports an error, in any of the shapes that servers have for that.
pub(super) fn is_error(message: &Value) -> bool {
    let is_set = |error: &Value| error.is_object() || error.as_str().is_some_and(|text| !text.is_empty());
    is_set(&message["error"])
        || is_set(&message["choices"][0]["error"])
        || message["type"] == "error"
        || message["object"] == "error"
}

/// Classifies an error: the body of a response that failed, or an event in one that began well.
pub(super) fn classify_error(head: ResponseHead, text: &str) -> (Outcome, Option<Remedy>) {
    let body: Value = parse_bounded(text).unwrap_or_default();
    let body = body.get(0).unwrap_or(&body);
    let error =
        [&body["error"], &body["choices"][0]["error"]].into_iter().find(|error| !error.is_null()).unwrap_or(body);
    let lowercase = text[..text.floor_char_boundary(MAX_SEARCHED_BYTES)].to_lowercase();
    let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| lowercase.contains(phrase));
    // Within a stream, a gateway gives the status that it would have sent as the code.
    let code = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
    let code = code.and_then(|code| u16::try_from(code).ok()).filter(|code| (400..600).contains(code));
    let status = if head.is_success() { code } else { Some(head.status) };

    let is_busy = matches!(status, Some(429 | 503 | 529)) || mentions(&["overloaded", "rate_limit"]);
    let remedy = match status {
        // A rate limit advises shorter prompts too. Only a request that is over the whole limit never passes.
        Some(429) => mentions(&["request too large"]).then_some(Remedy::Shorten),
        Some(300..=399 | 401..=404) => None,
        Some(413) => Some(Remedy::Shorten),
        Some(_) | None if mentions(&CONTEXT_LENGTH_ERRORS) => Some(Remedy::Shorten),
        Some(400 | 422) if mentions(&["stream_options", "include_usage"]) => Some(Remedy::DropTokenCount),
        Some(400 | 422) if mentions(&["thinking", "reasoning_", "signature"]) => Some(Remedy::DropThinking),
        _ => None,
    };
    let is_transient = if remedy.is_some() || mentions(&QUOTA_ERRORS) {
        false
    } else if !head.is_success()
        && let Some(should_retry) = head.should_retry
    {
        should_retry
    } else if let Some(status) = status {
        matches!(status, 408 | 409 | 425 | 429 | 500 | 502..)
    } else {
        !mentions(&PERMANENT_ERRORS)
    };
    let pause = if head.retry_after.is_zero() && is_busy { BUSY_PAUSE } else { head.retry_after };
    let retryability = if is_transient { Retryability::After(pause) } else { Retryability::Never };

    let message = [&error["message"], error, &body["detail"]].into_iter().find_map(Value::as_str).unwrap_or(text);
    let message = message[..message.floor_char_boundary(MAX_SEARCHED_BYTES)].split_whitespace();
    let quoted =
        Some(truncate(&message.collect::<Vec<&str>>().join(" "), MAX_QUOTED)).filter(|quoted| !quoted.is_empty());
    let quoted = quoted.map(|quoted| format!(" ({quoted})")).unwrap_or_default();
    let wait = (is_transient && !head.retry_after.is_zero()).then(|| format!(", to try again in {}", duration(pause)));
    let line = format!("{}{quoted}{}", http::status_line(head.status), wait.unwrap_or_default());
    let cause = |text: String| Cause::new(text, retryability);
    let outcome = match head.status {
        200..=299 if is_transient => Outcome::Unclear(cause(format!("the server reported an error{quoted}"))),
        200..=299 => Outcome::Failure(cause(format!("the server reported an error{quoted}"))),
        400..=407 | 409..=499 | 529 => Outcome::Refused(cause(format!("the server refused it with {line}"))),
        _ => Outcome::Unclear(cause(format!("the server answered with {line}"))),
    };
    (outcome, remedy)
}
