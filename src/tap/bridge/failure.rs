//! Why a message got no answer from the server, and what the client is told instead.

use std::time::Duration;

use hyper::{Response, StatusCode};
use tokio::time::timeout;

use super::message::readable;
use super::open_request::OpenRequest;
use super::response::{MessageReader, ResumePoint};
use crate::net::server::Body;
use crate::protocol::jsonrpc::{self, Message, status_line};
use crate::protocol::mcp::{self, Id, SessionFate};
use crate::tap::http::TapResponse;
use crate::tap::reply;

/// The SDKs take -32000 for a closed connection, so the bridge's own errors have this code.
const INTERNAL_ERROR: i64 = -32603;
const HEADER_MISMATCH: i64 = -32020;
/// The status has said what matters, so an error page is not waited for any longer.
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(2);

/// No text quotes a server's body, which may repeat a credential.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    NoCredentials(String),
    #[error("the server refused it with {}, and {advice}", status_line(status.as_u16()))]
    Unauthorized { status: StatusCode, advice: String },
    #[error("the server answered with {}", status_line(.0.status.as_u16()))]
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
    is_injected: bool,
    /// The guard says that the request did not run, whatever the status.
    is_not_run: bool,
}

impl ErrorResponse {
    pub async fn read(response: Response<Body>) -> ErrorResponse {
        let status = response.status();
        let mark = response.extensions().get::<TapResponse>().cloned();
        let mut reader = MessageReader::new(response, ResumePoint::default());
        let body = timeout(ERROR_BODY_TIMEOUT, reader.next()).await.ok().flatten().unwrap_or_default();
        ErrorResponse {
            status,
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
            fate => fate,
        }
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
        // A gateway's `{"error": …}` is not JSON-RPC.
        let error = own.or(messages.first())?.error.filter(|_| self.body.contains(r#""jsonrpc""#))?;
        let fields = jsonrpc::value(Some(error));
        let is_valid = fields["code"].is_i64() && fields["message"].is_string();
        is_valid.then(|| reply::envelope(id, "error", error.get()))
    }
}

impl Failure {
    /// The answer that the client gets for one id of a request.
    pub fn answer(&self, request: &OpenRequest, id: &Id) -> String {
        if let Failure::Status(response) = self
            && let Some(answer) = response.answer_for(id)
        {
            return answer;
        }
        let text = if !request.is_submitted.get() && !request.is_in_doubt.get() {
            format!("This request did not run: {self}.")
        } else if request.message.is_repeatable() {
            format!("This request failed: {self}.")
        } else {
            format!("This request may or may not have run: {self}. Check that before you send it again.")
        };
        reply::error(id, INTERNAL_ERROR, &text)
    }
}
