//! The outcome that a failure proves. A peer's own code can raise almost any error after it has acted, so very few
//! errors prove "not run".
//!
//! The Python SDK passes on the status of any `HTTPException` but 413, and answers a `JSONDecodeError` with -32700 and
//! a null id. The Go SDK turns a handler's errors into 401 and 403, and into their gRPC statuses.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{Dialect, Envelope};
use crate::config::Binding;
use crate::engine::{Cause, Outcome, Rejection, Retryability, Time};
use crate::journal::Response;
use crate::net::grpc;
use crate::protocol::error_text::{self, ErrorClass};
use crate::protocol::http::{asks_for_retry, retry_after, status_line};
use crate::protocol::jsonrpc;
use crate::util::text::excerpt;

const TASK_NOT_FOUND: i64 = -32001;
const UNSUPPORTED_OPERATION: i64 = -32004;
const EXTENSION_SUPPORT_REQUIRED: i64 = -32008;
const VERSION_NOT_SUPPORTED: i64 = -32009;
const METHOD_NOT_FOUND: i64 = -32601;
/// The reasons by which HTTP+JSON names JSON-RPC's codes, from -32001 down.
const REASONS: [&str; 9] = [
    "TASK_NOT_FOUND",
    "TASK_NOT_CANCELABLE",
    "PUSH_NOTIFICATION_NOT_SUPPORTED",
    "UNSUPPORTED_OPERATION",
    "CONTENT_TYPE_NOT_SUPPORTED",
    "INVALID_AGENT_RESPONSE",
    "EXTENDED_AGENT_CARD_NOT_CONFIGURED",
    "EXTENSION_SUPPORT_REQUIRED",
    "VERSION_NOT_SUPPORTED",
];

/// The status and the body by which HTTP+JSON gives one of JSON-RPC's errors.
pub fn rest_error(code: i64, message: &str) -> (u16, String) {
    let (status, name) = match code {
        TASK_NOT_FOUND => (404, "NOT_FOUND"),
        -32700 | -32602..=-32600 | -32005..=-32002 | -32009..=-32007 => (400, "INVALID_ARGUMENT"),
        _ => (500, "INTERNAL"),
    };
    let reason = usize::try_from(TASK_NOT_FOUND.saturating_sub(code)).ok().and_then(|at| REASONS.get(at));
    let info = |reason: &&str| json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "a2a-protocol.org"});
    let error =
        json!({"code": status, "status": name, "message": message, "details": Vec::from_iter(reason.map(info))});
    // 0.3's clients look for the code and the message at the top.
    (status, json!({"error": error, "code": code, "message": message}).to_string())
}

/// The head of a response.
#[derive(Clone, Copy, Debug)]
pub struct ResponseHead {
    pub status: u16,
    pub retry_after: Duration,
    asks_for_retry: bool,
    /// The code of an error in this response is a gRPC status.
    pub is_grpc: bool,
    /// The response has `WWW-Authenticate`, which the layer that checks credentials adds and no SDK does.
    is_challenge: bool,
}

impl ResponseHead {
    pub fn of(response: &Response, wall: Time) -> ResponseHead {
        let is_grpc = response.headers.get("content-type").is_some_and(|kind| kind.starts_with(grpc::CONTENT_TYPE))
            || response.headers.contains_key(grpc::STATUS_HEADER);
        ResponseHead {
            status: response.status,
            retry_after: retry_after(response, wall),
            asks_for_retry: asks_for_retry(response),
            is_grpc: is_grpc && response.status == 200,
            is_challenge: response.headers.contains_key("www-authenticate"),
        }
    }

    pub fn plain(status: u16) -> ResponseHead {
        ResponseHead {
            status,
            retry_after: Duration::ZERO,
            asks_for_retry: status == 429,
            is_grpc: false,
            is_challenge: false,
        }
    }

    /// This head, with the HTTP status that proves as much as the named gRPC status does.
    pub fn after_grpc(self, name: &str) -> ResponseHead {
        let status = match name {
            "UNAUTHENTICATED" => 401,
            "PERMISSION_DENIED" => 403,
            "NOT_FOUND" => 404,
            "INVALID_ARGUMENT" | "FAILED_PRECONDITION" | "UNIMPLEMENTED" => 400,
            _ => 500,
        };
        ResponseHead { status, asks_for_retry: name == "RESOURCE_EXHAUSTED", ..self }
    }

    pub fn is_failure(self) -> bool {
        !(200..300).contains(&self.status)
    }
}

/// An error that normally comes before dispatch. If a read fails with the same error, the send was not dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DispatchError {
    Code(i64),
    Status(u16),
}

/// An error, or a status that is no success.
#[derive(Debug)]
pub struct PeerError {
    head: ResponseHead,
    code: Option<i64>,
    /// The message of an A2A error. An error page from another layer has no message.
    message: Option<String>,
    /// What the whole message says.
    class: ErrorClass,
    has_null_id: bool,
    /// The name of the error's gRPC status.
    grpc: Option<&'static str>,
}

/// The fields of an error that decide its meaning. They are parsed apart, so that one which is too large hides no other.
fn error_fields(error: &str) -> Value {
    let fields: HashMap<String, &RawValue> = jsonrpc::object(error).unwrap_or_default();
    let field = |name: &str| (name.to_owned(), jsonrpc::value(fields.get(name).copied()));
    ["code", "message", "details", "data"].into_iter().map(field).collect()
}

impl PeerError {
    /// The result in one body or event, or else its error. Returns `None` for text that is not JSON.
    pub fn classify(text: &str, head: ResponseHead) -> Option<Result<&str, PeerError>> {
        let (error, has_null_id) = match Envelope::open(text, head.is_failure()) {
            Some(Envelope::Result(result)) => return Some(Ok(result)),
            Some(Envelope::Error(error, has_null_id)) => (error_fields(error), has_null_id),
            None if head.is_failure() => (Value::Null, false),
            None => return None,
        };
        let details = error["details"].as_array().or(error["data"].as_array());
        let mut reasons = details
            .into_iter()
            .flatten()
            .filter_map(|detail| REASONS.iter().position(|name| detail["reason"] == *name));
        let code =
            error["code"].as_i64().filter(|code| *code < 0).or(reasons.next().map(|at| TASK_NOT_FOUND - at as i64));
        let grpc = if head.is_grpc {
            error["code"].as_u64().and_then(|code| code.try_into().ok()).map(grpc::name)
        } else {
            None
        };
        let head = grpc.map_or(head, |name| head.after_grpc(name));
        let message = error["message"].as_str();
        let data = error.get("data").unwrap_or(&error["details"]);
        let class = error_text::classify(&error_text::with_data(message.unwrap_or_default(), data));
        Some(Err(PeerError { head, code, message: message.map(excerpt), class, has_null_id, grpc }))
    }

    pub fn is_not_found(&self) -> bool {
        self.code.map_or(self.head.status == 404 && self.message.is_some(), |code| code == TASK_NOT_FOUND)
    }

    pub fn dispatch_error(&self, dialect: Dialect) -> Option<DispatchError> {
        let code = self.code.or((self.grpc == Some("UNIMPLEMENTED")).then_some(METHOD_NOT_FOUND));
        match (self.head.status, code) {
            (status @ (401 | 403 | 405), _) | (status @ 415, None) => Some(DispatchError::Status(status)),
            // Where a task's id is in the path, a 404 may only say that there is no such task.
            (404, None) if self.message.is_none() && dialect.binding == Binding::JsonRpc => {
                Some(DispatchError::Status(404))
            }
            (_, Some(code @ (-32600 | -32601 | -32008 | -32009))) => Some(DispatchError::Code(code)),
            (..500, Some(code)) if self.has_null_id && self.is_definite() => Some(DispatchError::Code(code)),
            _ => None,
        }
    }

    /// The outcome of a send once a read has failed with the same error, which confirms a refusal.
    pub fn confirmed_refusal(&self) -> Outcome {
        let retryability = if self.head.status == 401 { Retryability::WithCredentials } else { Retryability::Never };
        Outcome::Refused(Box::new(Cause {
            text: format!("{}, to a read as well", self.cause().text).into(),
            retryability,
            ..*self.cause()
        }))
    }

    /// Why a request that is safe to repeat failed.
    pub fn cause(&self) -> Box<Cause> {
        let what = match (self.code, self.head.status) {
            (Some(code), _) if let Some(name) = self.grpc => format!("gRPC {name}, error {code}"),
            (None, _) if let Some(name) = self.grpc => format!("gRPC {name}"),
            (Some(code), _) => format!("error {code}"),
            (None, 200) => "an error".into(),
            (None, status) => status_line(status),
        };
        let quoted = self
            .message
            .as_ref()
            .filter(|message| !message.is_empty())
            .map(|message| format!(" ({message})"))
            .unwrap_or_default();
        let is_transient = matches!(self.head.status, 408 | 424 | 425 | 429 | 500..)
            || (self.head.status < 300 && !self.is_definite());
        let retryability = if is_transient { Retryability::After(self.head.retry_after) } else { Retryability::Never };
        Box::new(Cause {
            text: format!("the agent answered with {what}{quoted}").into(),
            retryability,
            rejection: self.rejection(),
            is_lost_reply: false,
        })
    }

    fn rejection(&self) -> Option<Rejection> {
        // A2A has no error code for a context that the peer does not know, so only the peer's message shows that.
        let names_context = self.message.as_ref().is_some_and(|message| message.to_lowercase().contains("context"));
        if self.head.status == 401 && (self.code.is_none() || self.grpc.is_some()) {
            return Some(Rejection::Credentials);
        }
        if self.grpc == Some("UNIMPLEMENTED") {
            return Some(Rejection::Binding);
        }
        if names_context {
            return Some(Rejection::Context);
        }
        match self.code? {
            EXTENSION_SUPPORT_REQUIRED => Some(Rejection::MissingExtension),
            VERSION_NOT_SUPPORTED => Some(Rejection::Version),
            UNSUPPORTED_OPERATION => Some(Rejection::Operation),
            _ => None,
        }
    }

    /// Whether the error is about the request, rather than about something that broke.
    fn is_definite(&self) -> bool {
        match self.code {
            Some(code) => matches!(code, -32700 | -32602..=-32600 | -32005..=-32001 | -32009..=-32007),
            None => matches!(self.head.status, 400 | 404 | 422) && self.message.is_some(),
        }
    }

    /// The outcome of the send that this error answers.
    pub fn outcome_of_send(&self, dialect: Dialect) -> Outcome {
        // An agent may pass on whatever its own request failed with.
        let is_quoted_retry = self.class == ErrorClass::RetryRequested && self.head.status < 300 && !self.has_null_id;
        match self.outcome(dialect) {
            Outcome::Failure(cause) if self.class.is_lost_reply() => Outcome::lost_behind_peer(&cause.text),
            Outcome::Unclear(cause) | Outcome::Lost(cause) if self.head.asks_for_retry || is_quoted_retry => {
                Outcome::Failure(cause)
            }
            outcome => outcome,
        }
    }

    /// What the status and the code mean for any request.
    pub fn outcome(&self, dialect: Dialect) -> Outcome {
        let cause = self.cause();
        let is_from_peer = self.code.is_some() || self.message.is_some();
        // ACP's SDK runs an agent apart from the request, and reports its errors in the run.
        let is_acp = dialect == Dialect::ACP;
        let is_access_check = is_acp || self.head.is_challenge;
        let is_refusal = match self.head.status {
            401 | 403 => is_access_check,
            413 => true,
            405 | 415 => is_acp,
            404 => is_acp && !is_from_peer,
            _ => false,
        };
        let is_transient = is_from_peer && cause.retryability != Retryability::Never;
        if is_refusal && self.head.status == 401 {
            Outcome::Refused(Box::new(Cause { retryability: Retryability::WithCredentials, ..*cause }))
        } else if is_refusal {
            Outcome::Refused(cause)
        } else if is_transient || self.has_null_id {
            Outcome::Unclear(cause)
        } else if self.is_definite() {
            Outcome::Failure(cause)
        } else if is_from_peer {
            Outcome::Unclear(cause)
        } else {
            Outcome::Lost(cause)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(status: u16, body: &str) -> &'static str {
        let error = PeerError::classify(body, ResponseHead::plain(status)).unwrap().unwrap_err();
        match error.outcome_of_send(Dialect::GRPC) {
            Outcome::Refused(_) => "not run",
            Outcome::Failure(_) => "failed",
            _ => "in doubt",
        }
    }

    #[test]
    fn an_error_names_the_part_of_the_request_that_was_rejected() {
        let error = |code: i64, message: &str| {
            json!({"id": 1, "jsonrpc": "2.0", "error": {"code": code, "message": message}}).to_string()
        };
        let cases = [
            (401, "<html>".to_owned(), Some(Rejection::Credentials)),
            (200, error(-32602, "unknown contextId"), Some(Rejection::Context)),
            (200, error(-32008, "no"), Some(Rejection::MissingExtension)),
            (200, error(-32009, "no"), Some(Rejection::Version)),
            (200, error(-32004, "no"), Some(Rejection::Operation)),
            (200, error(-32603, "the backend said HTTP 401"), None),
        ];
        for (status, body, rejection) in cases {
            let error = PeerError::classify(&body, ResponseHead::plain(status)).unwrap().unwrap_err();
            assert_eq!(error.cause().rejection, rejection, "{body}");
            assert_eq!(error.confirmed_refusal().cause().unwrap().rejection, rejection, "{body}");
        }
    }

    #[test]
    fn only_a_refusal_before_dispatch_proves_that_nothing_ran() {
        let error =
            |id: &str, code: i64| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{{"code":{code},"message":"no"}}}}"#);
        let rest =
            |reason: &str| format!(r#"{{"error":{{"code":400,"message":"no","details":[{{"reason":"{reason}"}}]}}}}"#);
        assert_eq!(verdict(413, "<html>"), "not run");
        for status in [307, 400, 401, 403, 404, 405, 408, 415, 500, 502, 503, 504] {
            assert_eq!(verdict(status, "<html>"), "in doubt", "{status}");
        }
        for code in [-32600, -32601, -32602, -32001, -32004, -32005, -32008, -32009] {
            assert_eq!(verdict(200, &error("1", code)), "failed", "{code}");
        }
        let saying =
            |code: i64, message: &str| json!({"id": 1, "error": {"code": code, "message": message}}).to_string();
        assert_eq!(verdict(429, "<html>"), "failed");
        assert_eq!(verdict(200, &saying(-32603, "the model answered 429 Too Many Requests")), "failed");
        assert_eq!(verdict(200, &saying(-32602, "Read timed out")), "in doubt");
        assert_eq!(verdict(200, &error("null", -32700)), "in doubt");
        assert_eq!(verdict(200, &error("null", -32603)), "in doubt");
        assert_eq!(verdict(502, &error("null", -32600)), "in doubt");
        assert_eq!(verdict(404, &rest("TASK_NOT_FOUND")), "failed");
        assert_eq!(verdict(415, &rest("CONTENT_TYPE_NOT_SUPPORTED")), "failed");
        assert_eq!(verdict(500, &rest("INVALID_AGENT_RESPONSE")), "in doubt");
    }
}
