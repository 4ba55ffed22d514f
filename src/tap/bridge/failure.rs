//! Why a message got no answer from the server, and what the client is told instead.

use std::time::Duration;

use hyper::header::RETRY_AFTER;
use hyper::{Response, StatusCode};
use tokio::time::timeout;

use super::message::readable;
use super::open_request::OpenRequest;
use super::response::{MessageReader, ResumePoint};
use crate::net::server::Body;
use crate::protocol::jsonrpc::{self, Message, status_line};
use crate::protocol::mcp::{self, HEADER_MISMATCH, Id, SessionFate};
use crate::tap::http::{InProcessProxy, TapResponse};
use crate::tap::reply;
use crate::util::text::excerpt;

/// The SDKs take -32000 for a closed connection, so the bridge's own errors have this code.
const INTERNAL_ERROR: i64 = -32603;
/// The status has said what matters, so an error page is not waited for any longer.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);
/// A longer body is a page, and not a reason.
const MAX_QUOTED_BYTES: usize = 1_024;

/// A text may hold the server's URL, so it has to be masked before it is shown.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    NoCredentials(String),
    #[error("the server refused it with {}, and {advice}", status_line(status.as_u16()))]
    Unauthorized { status: StatusCode, advice: String },
    #[error("the server answered with {}{}", status_line(.0.status.as_u16()), .0.details)]
    Status(ErrorResponse),
    #[error("the connection to the server ended with no answer")]
    NoAnswer,
    #[error("the message is over the limit of 64 MiB")]
    RequestTooLarge,
    #[error("the server's answer is over the limit of 64 MiB")]
    AnswerTooLarge,
    #[error("too many requests are open")]
    TooManyRequests,
    #[error("the server's URL opens no HTTP+SSE stream; check the URL, which often ends in /sse, and --transport")]
    NoEndpoint,
    #[error("a server on HTTP+SSE takes no request before `initialize`")]
    NotInitialized,
    #[error("the server answered `initialize` with an error")]
    HandshakeRefused,
    #[error("no session could be begun: {0}")]
    NoSession(Box<Failure>),
    #[error("the client stopped waiting")]
    Abandoned,
}

/// A response whose status is no success.
#[derive(Debug)]
pub struct ErrorResponse {
    pub status: StatusCode,
    body: String,
    /// What follows the status in a text: the server's reason and its `Retry-After`, without secrets.
    details: String,
    is_injected: bool,
    /// The guard says that the request did not run, whatever the status.
    is_not_run: bool,
}

impl ErrorResponse {
    pub async fn read(response: Response<Body>, proxy: &InProcessProxy) -> ErrorResponse {
        let status = response.status();
        let mark = response.extensions().get::<TapResponse>().cloned();
        let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()).map(str::to_owned);
        let mut reader = MessageReader::new(response, ResumePoint::default());
        let body = timeout(ERROR_BODY_TIMEOUT, reader.next()).await.ok().flatten().unwrap_or_default();
        let quote =
            |text: &str| proxy.mask_servers_text(text).map(|text| excerpt(&text)).filter(|text| !text.is_empty());
        let is_reason =
            status.is_client_error() && body.len() <= MAX_QUOTED_BYTES && !body.trim_start().starts_with('<');
        let reason = is_reason.then(|| quote(&body)).flatten().map(|reason| format!(" ({reason})"));
        let pause = retry_after.and_then(|value| quote(&value)).map(|value| format!(" and `Retry-After: {value}`"));
        ErrorResponse {
            status,
            details: reason.into_iter().chain(pause).collect(),
            body: readable(body.as_bytes()),
            is_injected: mark == Some(TapResponse::Injected),
            is_not_run: mark == Some(TapResponse::NotRun),
        }
    }

    /// What the response shows about the session of the request with this id.
    pub fn session_fate(&self, id: Option<&Id>) -> SessionFate {
        match mcp::session_fate(self.status.as_u16(), &self.body, id) {
            _ if self.is_injected => SessionFate::Alive,
            SessionFate::Lost if self.is_not_run => SessionFate::Refused,
            // Some servers answer 400 for a session that they do not know, with no JSON-RPC error that says so.
            SessionFate::Alive if self.status == StatusCode::BAD_REQUEST && self.is_not_run => SessionFate::Refused,
            SessionFate::Alive if self.status == StatusCode::BAD_REQUEST && !self.is_json_rpc() => SessionFate::Lost,
            fate => fate,
        }
    }

    /// A gateway's `{"error": …}` is not JSON-RPC.
    fn is_json_rpc(&self) -> bool {
        self.body.contains(r#""jsonrpc""#)
    }

    /// Whether the response proves that its request did not run, as it does in the recording.
    fn is_refusal(&self) -> bool {
        !self.is_injected && (self.is_not_run || mcp::is_refused_before_dispatch(self.status.as_u16()))
    }

    pub fn is_header_mismatch(&self) -> bool {
        Message::parse(&self.body).iter().any(|message| jsonrpc::value(message.error)["code"] == HEADER_MISMATCH)
    }

    /// The JSON-RPC answer in the body, under this id. An HTTP error often has a null or an invented one.
    fn answer_for(&self, id: &Id) -> Option<String> {
        let messages = Message::parse(&self.body);
        let own = messages.iter().find(|message| message.id.is_some_and(|given| Id::of(given) == *id));
        if let Some(result) = own.and_then(|own| own.result) {
            return Some(reply::envelope(id, "result", result.get()));
        }
        let error = own.or(messages.first())?.error.filter(|_| self.is_json_rpc())?;
        let fields = jsonrpc::value(Some(error));
        let is_valid = fields["code"].is_i64() && fields["message"].is_string();
        is_valid.then(|| reply::envelope(id, "error", error.get()))
    }
}

impl Failure {
    /// The answer that the client gets for one id of a request. `cause` is this failure's text, masked.
    pub fn answer(&self, request: &OpenRequest, id: &Id, cause: &str) -> String {
        if let Failure::Status(response) = self
            && let Some(answer) = response.answer_for(id)
        {
            return answer;
        }
        let is_refused = matches!(self, Failure::Status(response) if response.is_refusal());
        let text = if (is_refused || !request.is_submitted.get()) && !request.is_in_doubt.get() {
            format!("This request did not run: {cause}.")
        } else if request.message.is_repeatable() {
            format!("This request failed: {cause}.")
        } else {
            format!("This request may or may not have run: {cause}. Check that before you send it again.")
        };
        reply::error(id, INTERNAL_ERROR, &text)
    }
}
