//! What an answer proves. Only an answer that a tool's handler cannot cause proves "not run".
//!
//! The official SDKs pass on any code that a handler fails with, under the request's own id, and in revision 2026-07-28
//! several map that code to HTTP 400 or 404. A handler chooses neither another id nor another status.

use std::collections::HashMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::task::Status;
use super::{Id, ToolResult};
use crate::engine::{Cause, Outcome, Retryability};
use crate::protocol::error_text::{self, ErrorClass};
use crate::protocol::http::status_line;
use crate::protocol::jsonrpc::{Message, object};
use crate::util::json::parse_bounded;
use crate::util::text::excerpt;

const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const METHOD_NOT_FOUND: i64 = -32601;
const INVALID_PARAMS: i64 = -32602;
pub const HEADER_MISMATCH: i64 = -32020;
const UNSUPPORTED_VERSION: i64 = -32022;
const URL_ELICITATION_REQUIRED: i64 = -32042;

/// How long to leave an earlier attempt with the same key to finish.
const IN_PROGRESS_PAUSE: Duration = Duration::from_secs(1);
/// How many of the pages that an error names are reported.
const MAX_PAGES: usize = 4;

/// The errors of a tool that asks questions in the legacy way, when it is called in the modern revision.
const LEGACY_ELICITATION_ERRORS: [&str; 2] = ["has no back-channel", "unavailable on 2026-07-28 connections"];

/// The id that ties an answer to its request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdMatch {
    Own,
    /// The answer is an error whose id is null, and no other request can be meant.
    Null,
    /// Only the HTTP exchange ties the answer to its request.
    Other,
}

/// The facts about a request, apart from its answer, that affect its outcome.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestContext {
    /// The request runs a handler of the server's author: a tool, a prompt or a resource.
    pub is_work: bool,
    /// The request calls a tool that the server has listed.
    pub is_listed: bool,
    /// The latest setup request was refused for its protocol version.
    pub is_version_rejected: bool,
    /// The server has made a request of its own meanwhile, which may have come from this request's handler.
    pub may_have_asked: bool,
    /// The request calls an agent's own tool, whose error may hold a file's content or a command's output.
    pub is_built_in: bool,
}

impl RequestContext {
    /// Whether one of the dispatcher's codes may have come from a handler here.
    fn may_be_handlers(self, code: i64, status: u16, id_match: IdMatch) -> bool {
        if id_match != IdMatch::Own {
            return self.may_have_asked && status < 300;
        }
        self.is_work && !(code == UNSUPPORTED_VERSION && self.is_version_rejected)
    }
}

/// The facts about the HTTP exchange that an answer came on.
#[derive(Debug, Default)]
pub struct HttpContext {
    /// `None` until the head of the response has arrived.
    pub status: Option<u16>,
    pub is_modern: bool,
    pub has_session: bool,
    pub retry_after: Duration,
    pub asks_for_retry: bool,
    pub lacks_scope: bool,
    pub is_json_or_events: bool,
}

impl HttpContext {
    pub fn is_session_lost(&self, error: Option<&RawValue>) -> bool {
        let names_session = error.is_some_and(|error| RpcError::parse(error).is_about_session());
        self.has_session && (self.status == Some(404) || (self.status == Some(400) && names_session))
    }

    fn transient(&self, text: String) -> Box<Cause> {
        Cause::new(text, Retryability::After(self.retry_after))
    }

    /// The outcome that the status settles whatever the body says, if it does.
    fn refusal(&self, body: &str) -> Option<Outcome> {
        let retryability = match self.status? {
            401 => Retryability::WithCredentials,
            403 if self.lacks_scope || body.contains("insufficient_scope") => Retryability::WithCredentials,
            status if is_refused_before_dispatch(status) => Retryability::Never,
            _ => return None,
        };
        let text = format!("the server refused it with {}", self.status_line());
        Some(Outcome::Refused(Cause::new(text, retryability)))
    }

    fn status_line(&self) -> String {
        status_line(self.status.unwrap_or_default())
    }

    /// The outcome of an exchange that is over, and held no JSON-RPC answer.
    pub fn without_answer(&self, body: &str, broke: Option<&str>, context: RequestContext) -> Outcome {
        if let Some(refusal) = self.refusal(body) {
            return refusal;
        }
        let status = self.status_line();
        if self.asks_for_retry && context.is_work {
            return Outcome::Failure(self.transient(format!("the server asked for a retry with {status}")));
        }
        Outcome::Lost(match (self.status, broke) {
            (None | Some(200..=299), Some(cause)) => {
                self.transient(format!("the connection broke with no answer ({cause})"))
            }
            (None, None) => self.transient("the connection closed with no answer".into()),
            (Some(200), None) if body.is_empty() => self.transient("the stream closed with no answer".into()),
            (Some(200..=299), None) => self.transient(format!("{status} came back without a JSON-RPC answer")),
            (Some(300..=399), _) => Cause::permanent(format!("{status} came back, and a call is never redirected")),
            (Some(400 | 404), _) if self.has_session => {
                self.transient(format!("{status} came back, most likely because the session has expired"))
            }
            (Some(408 | 425 | 429 | 500..), _) => self.transient(format!("{status} came back instead of an answer")),
            (Some(_), _) => Cause::permanent(format!("{status} came back instead of an answer")),
        })
    }
}

struct RpcError {
    code: Option<i64>,
    message: String,
    /// What the whole message says, and whether the data reports a lost reply.
    class: ErrorClass,
    is_key_in_progress: bool,
    is_key_conflict: bool,
    /// The pages that the server wants visited before another try.
    pages: Vec<String>,
}

impl RpcError {
    fn parse(error: &RawValue) -> RpcError {
        let error: Value = parse_bounded(error.get()).unwrap_or_default();
        let pages = error["data"]["elicitations"].as_array().into_iter().flatten();
        let message = error["message"].as_str().or(error.as_str()).unwrap_or_default();
        RpcError {
            code: error["code"].as_i64(),
            message: excerpt(message),
            class: error_text::classify(&error_text::with_data(message, &error["data"])),
            is_key_in_progress: error["data"]["type"] == "idempotency_key_in_progress",
            is_key_conflict: error["data"]["type"] == "idempotency_key_conflict",
            pages: pages
                .filter_map(|page| page["url"].as_str())
                .take(MAX_PAGES)
                .map(|url| crate::util::text::truncate(url, 2_048))
                .collect(),
        }
    }

    fn is_about_session(&self) -> bool {
        // An internal error or a code of the application's own may be about a checkout session.
        let is_protocols = self.code.is_some_and(|code| (-32768..=-32000).contains(&code) && code != -32603);
        is_protocols && self.message.to_ascii_lowercase().contains("session")
    }

    fn text(&self) -> String {
        let code = self.code.map_or("an error".into(), |code| format!("error {code}"));
        if self.message.is_empty() { code } else { format!("{code} ({})", self.message) }
    }
}

pub fn response(
    message: &Message<'_>,
    http: Option<&HttpContext>,
    id_match: IdMatch,
    context: RequestContext,
) -> Outcome {
    let unclear = |text: &str| Outcome::Unclear(Cause::transient(text));
    match (message.result, message.error) {
        (Some(_), Some(_)) => unclear("the peer answered with both a result and an error"),
        (None, None) => unclear("the peer answered with neither a result nor an error"),
        (Some(_), None) if id_match != IdMatch::Own => unclear("a result came back under another request's id"),
        (Some(result), None) => classify_result(result, context),
        (None, Some(error)) => classify_error(error, http.unwrap_or(&HttpContext::default()), id_match, context),
    }
}

/// Whether a status refuses a request for its form, which a server does before it runs anything.
pub fn is_refused_before_dispatch(status: u16) -> bool {
    matches!(status, 405 | 406 | 413 | 415)
}

/// What an HTTP error shows about the session that its request was in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionFate {
    Alive,
    /// The session is over, and the request may have run.
    Lost,
    /// The session is over, and the request was refused for that.
    Refused,
}

/// Reads an HTTP error in a session. `id` is that of the request, if it was one.
pub fn session_fate(status: u16, body: &str, id: Option<&Id>) -> SessionFate {
    let http = HttpContext { status: Some(status), has_session: true, ..HttpContext::default() };
    let messages = Message::parse(body);
    let message = messages.first();
    if !http.is_session_lost(message.and_then(|message| message.error)) {
        return SessionFate::Alive;
    }
    let is_refusal = |message: &Message<'_>| {
        let is_own = message.id.map(Id::of).zip(id).is_some_and(|(given, own)| given.untyped() == own.untyped());
        let id_match = if is_own { IdMatch::Own } else { IdMatch::Other };
        let context = RequestContext { is_work: true, ..RequestContext::default() };
        matches!(response(message, Some(&http), id_match, context), Outcome::Refused(_))
    };
    if message.is_some_and(is_refusal) { SessionFate::Refused } else { SessionFate::Lost }
}

/// How a response is not JSON-RPC, if it is not.
pub fn framing_problem(message: &Message<'_>) -> Option<&'static str> {
    match (message.result, message.error) {
        (Some(_), Some(_)) => Some("the answer has both a result and an error"),
        (None, None) => Some("the answer has neither a result nor an error"),
        (Some(result), None) if !result.get().starts_with('{') => Some("the answer's result is not an object"),
        _ => None,
    }
}

/// How a tool call ended, if its task says so.
pub fn task_outcome(status: &Status) -> Option<Outcome> {
    Some(match status.ending.as_ref()? {
        Ok(result) => task_result(result),
        Err(error) => task_error(error),
    })
}

/// Classifies the result that a task ended with, which has to be final.
pub fn task_result(result: &RawValue) -> Outcome {
    // The Python SDK answers with an empty result for a task that has failed.
    let is_bare = || {
        let fields = object::<HashMap<String, &RawValue>>(result.get());
        fields.is_some_and(|fields| fields.keys().all(|name| name == "_meta" || name == "resultType"))
    };
    let outcome = classify_result(result, RequestContext::default());
    if matches!(outcome, Outcome::NeedsInput | Outcome::Deferred) || is_bare() {
        return Outcome::Unclear(Cause::permanent("its task ended without a result"));
    }
    outcome
}

/// Whether an answer refuses its request's protocol version.
pub fn rejects_version(message: &Message<'_>) -> bool {
    message.error.is_some_and(|error| RpcError::parse(error).code == Some(UNSUPPORTED_VERSION))
}

pub fn task_error(error: &RawValue) -> Outcome {
    let error = RpcError::parse(error);
    let text = format!("its task failed with {}", error.text());
    if error.class.is_lost_reply() {
        Outcome::lost_behind_peer(&text)
    } else {
        Outcome::Failure(Cause::permanent(text))
    }
}

/// The fields of a result that can make it anything but a success.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResultFlags<'a> {
    #[serde(borrow)]
    is_error: Option<&'a RawValue>,
    #[serde(borrow)]
    result_type: Option<&'a RawValue>,
    #[serde(borrow)]
    task: Option<&'a RawValue>,
}

impl ResultFlags<'_> {
    pub fn is_plain_success(&self) -> bool {
        let is = |flag: Option<&RawValue>, plain: &str| flag.is_none_or(|flag| flag.get() == plain);
        is(self.result_type, r#""complete""#) && is(self.is_error, "false") && self.task.is_none()
    }
}

fn classify_result(result: &RawValue, context: RequestContext) -> Outcome {
    let unclear = |text: String| Outcome::Unclear(Cause::permanent(text));
    let Some(flags) = object::<ResultFlags>(result.get()) else {
        return unclear("the peer answered with a malformed result".into());
    };
    let handle = || match Status::parse(result.get()) {
        Some(_) => Outcome::Deferred,
        None => unclear("the peer started a task, and did not give its id".into()),
    };
    match flags.result_type.map_or(r#""complete""#, RawValue::get) {
        r#""input_required""# => Outcome::NeedsInput,
        r#""complete""# if flags.is_error.is_some_and(|flag| flag.get() != "false") => {
            classify_failure(result.get(), context)
        }
        r#""complete""# if flags.task.is_some_and(|task| task.get().contains(r#""taskId""#)) => handle(),
        r#""task""# => handle(),
        r#""complete""# => Outcome::Success,
        other => unclear(format!("the peer answered with a result of type {}, which is not final", excerpt(other))),
    }
}

fn classify_failure(result: &str, context: RequestContext) -> Outcome {
    let text = ToolResult::parse(result).unwrap_or_default().error_text();
    let quoted = if text.is_empty() { String::new() } else { format!(" ({})", excerpt(&text)) };
    let reported = format!("the tool reported an error{quoted}");
    let is_lost_reply = if context.is_built_in {
        error_text::ends_with_lost_reply(&text)
    } else {
        error_text::classify(&text).is_lost_reply()
    };
    if is_lost_reply {
        return Outcome::lost_behind_peer(&reported);
    }
    Outcome::Failure(Cause::permanent(reported + advice(&text)))
}

fn advice(error: &str) -> &'static str {
    if LEGACY_ELICITATION_ERRORS.iter().any(|phrase| error.contains(phrase)) {
        ", so the tool needs `--revision 2025-11-25`, or that `revision` in the config"
    } else {
        ""
    }
}

fn classify_error(raw: &RawValue, http: &HttpContext, id_match: IdMatch, context: RequestContext) -> Outcome {
    let error = RpcError::parse(raw);
    let status = http.status.unwrap_or(200);
    let text = error.text();
    let refused = || format!("the server refused it with {text}");
    let answered = || match status {
        200 => format!("the peer answered with {text}"),
        _ => format!("the peer answered with {} and {text}", http.status_line()),
    };
    // A gateway's error, or one that is meant for another request, speaks for no dispatcher.
    let is_dispatchers =
        matches!(status, 400..=499) && !matches!(status, 408 | 429) || (status < 300 && id_match != IdMatch::Other);
    // A handler's error about some session of its own has the request's id, and neither of these codes gets a 4xx.
    let is_about_transport_session =
        error.is_about_session() && (id_match != IdMatch::Own || matches!(error.code, Some(-32000 | -32001)));
    if let Some(refusal) = http.refusal(raw.get()) {
        return refusal;
    }
    if matches!(status, 400 | 404) && !http.is_modern && is_about_transport_session {
        return Outcome::Refused(http.transient(refused()));
    }
    if http.is_session_lost(None) {
        return Outcome::Unclear(http.transient(answered()));
    }
    if error.is_key_in_progress {
        let text = format!("{}: an earlier request with its key is still running", answered());
        let retryability = Retryability::After(IN_PROGRESS_PAUSE);
        return Outcome::Unclear(Cause::new(text, retryability));
    }
    if http.asks_for_retry && context.is_work {
        return Outcome::Failure(http.transient(answered()));
    }
    // A server may pass on whatever its tool's own request failed with, under any code.
    let is_from_tool = context.is_work && id_match == IdMatch::Own && status < 300;
    match error.code {
        Some(INVALID_PARAMS) if is_from_tool && error.class.is_lost_reply() => Outcome::lost_behind_peer(&answered()),
        Some(INVALID_PARAMS) if is_dispatchers && error.is_key_conflict => {
            Outcome::Failure(Cause::permanent(format!("{}, as it knows its key from another request", answered())))
        }
        Some(INVALID_PARAMS) if is_dispatchers => Outcome::Failure(Cause::permanent(answered())),
        Some(code @ (PARSE_ERROR | INVALID_REQUEST | METHOD_NOT_FOUND | HEADER_MISMATCH | UNSUPPORTED_VERSION))
            if is_dispatchers =>
        {
            // A new list that changes the request's headers shows that the dispatcher refused the old ones.
            let retryability =
                if code == HEADER_MISMATCH && http.is_modern { Retryability::WithNewList } else { Retryability::Never };
            if !context.may_be_handlers(code, status, id_match) {
                Outcome::Refused(Cause::new(refused(), retryability))
            } else if code == METHOD_NOT_FOUND && !context.is_listed && !context.may_have_asked {
                // Most likely there is no such tool, but a server may run tools that it does not list.
                Outcome::Failure(Cause::permanent(answered()))
            } else {
                let text = format!("{}, which the tool itself may have raised{}", answered(), advice(raw.get()));
                Outcome::Unclear(Cause::new(text, retryability))
            }
        }
        Some(URL_ELICITATION_REQUIRED) => {
            let visit = Some(error.pages.join(" and ")).filter(|pages| !pages.is_empty());
            let visit = visit.map(|pages| format!(", and wants a visit to {pages}")).unwrap_or_default();
            let cause = Cause::permanent(answered() + &visit);
            let is_about_call = context.is_work && id_match == IdMatch::Own;
            if is_about_call { Outcome::Failure(cause) } else { Outcome::Unclear(cause) }
        }
        Some(-32021) => Outcome::Unclear(Cause::permanent(answered())),
        _ if is_from_tool && matches!(error.class, ErrorClass::RetryRequested | ErrorClass::Rejected) => {
            Outcome::Failure(http.transient(answered()))
        }
        _ => Outcome::Unclear(if status == 403 { Cause::permanent(answered()) } else { http.transient(answered()) }),
    }
}
