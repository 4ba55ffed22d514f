//! Finds out which protocol generation a server speaks, and performs the handshake for it.

use std::rc::Rc;
use std::time::Duration;

use reqwest::{Method, StatusCode};
use serde_json::Value;
use tokio::time::timeout;

use super::http::HttpTransport;
use super::link::Link;
use crate::engine::{AbandonReason, Cause, Outcome, Retryability};
use crate::journal::{self, AbandonRecord, Event};
use crate::protocol::jsonrpc::{AttemptRef, parse_or_null};
use crate::protocol::mcp::request::{self, Request};
use crate::protocol::mcp::{ProtocolGeneration, Server};
use crate::runtime::exchange::Effect;
use crate::session::{Answer, Session};
use crate::util::text::duration;

/// How long silence after `server/discover` may last before it is taken for an older server.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait for `notifications/initialized` to be taken before going on regardless.
const INITIALIZED_TIMEOUT: Duration = Duration::from_secs(2);
/// How long to wait for the stream on which an older server may put its questions.
const STREAM_OPEN_TIMEOUT: Duration = Duration::from_millis(250);
const MAX_REDIRECTS: usize = 3;

pub enum HandshakeFailure {
    Cause(Box<Cause>),
    /// The server died on being probed, as some older ones do on any method that they do not know.
    DiedOnProbe,
}

/// Performs the handshake within `time_limit`. With `may_probe` false, the server is taken for an older one.
/// Such a server is offered `revision`.
pub async fn handshake(
    link: &Rc<Link>,
    may_probe: bool,
    revision: &str,
    time_limit: Duration,
) -> Result<Result<(), HandshakeFailure>, journal::Error> {
    let mut handshake = Handshake { link, revision, sent: Vec::new() };
    let silent = || {
        let text = format!(
            "the server did not answer the handshake within {}; raise `timeout` if it is slow to start",
            duration(time_limit)
        );
        Ok(Err(HandshakeFailure::Cause(Cause::permanent(text))))
    };
    let server = timeout(time_limit, handshake.negotiate(may_probe)).await.unwrap_or_else(|_| silent());
    handshake.abandon_unanswered()?;
    let server = match server? {
        Ok(server) => server,
        Err(failure) => return Ok(Err(failure)),
    };
    if server.generation != ProtocolGeneration::Modern {
        if let Some(http) = link.http() {
            http.join_session();
        }
        link.notify(Method::POST, request::initialized(server.generation))?;
        // Each POST travels alone, and a server may refuse a request that overtakes this one.
        if let Some(http) = link.http() {
            _ = timeout(INITIALIZED_TIMEOUT, http.notifications_done()).await;
        }
        if let Some(http) = link.http().filter(|http| !http.has_stream()) {
            link.notify(Method::GET, request::without_body(server.generation))?;
            _ = timeout(STREAM_OPEN_TIMEOUT, http.streams_open()).await;
        }
    }
    tracing::debug!(link = link.id.0, generation = ?server.generation, "handshake done");
    link.server.set(Some(server));
    Ok(Ok(()))
}

struct Handshake<'a> {
    link: &'a Rc<Link>,
    revision: &'a str,
    sent: Vec<AttemptRef>,
}

impl Handshake<'_> {
    async fn negotiate(&mut self, may_probe: bool) -> Result<Result<Server, HandshakeFailure>, journal::Error> {
        let probe = if may_probe { Some(self.probe().await?) } else { None };
        if let Some(probe) = probe {
            match (self.modern_server(probe)?, self.outcome(probe)) {
                (Some(server), _) => return Ok(Ok(server)),
                (_, Some(Outcome::NotSent(cause))) if self.link.http().is_some() => {
                    return Ok(Err(HandshakeFailure::Cause(cause)));
                }
                // A refusal of the credentials says nothing about the protocol generation.
                (_, Some(Outcome::Refused(cause))) if cause.retryability == Retryability::WithCredentials => {
                    return Ok(Err(HandshakeFailure::Cause(cause)));
                }
                _ => {}
            }
            if let Err(failure) = self.parsed_answer(probe)? {
                return Ok(Err(failure));
            }
            if !self.link.is_usable() {
                return Ok(Err(HandshakeFailure::DiedOnProbe));
            }
        }

        // A slow starter may still answer the probe, and that answer comes first.
        let mut initialize = self.initialize(probe).await?;
        if let Some(server) = probe.map(|probe| self.modern_server(probe)).transpose()?.flatten() {
            return Ok(Ok(server));
        }
        if self.find_stream().await? {
            if !self.link.http().is_some_and(|http| http.is_endpoint_same_origin()) {
                let text =
                    "its stream says to POST to another origin, which gets nothing; name the server by that origin";
                return Ok(Err(HandshakeFailure::Cause(Cause::permanent(text))));
            }
            initialize = self.initialize(None).await?;
        }
        let answer = match self.parsed_answer(initialize)? {
            Ok(answer) => answer,
            Err(failure) => return Ok(Err(failure)),
        };
        Ok(match (self.outcome(initialize), answer) {
            (Some(Outcome::Success), Some(result)) => Server::initialized(&result)
                .map_err(|problem| HandshakeFailure::Cause(Cause::permanent(problem.to_string()))),
            (_, Some(error)) if Server::is_modern_error(&error) => {
                Ok(Server::new(ProtocolGeneration::Modern, &Value::Null))
            }
            (outcome, _) => {
                if may_probe && !self.link.is_usable() {
                    return Ok(Err(HandshakeFailure::DiedOnProbe));
                }
                let cause = outcome.as_ref().and_then(Outcome::cause);
                let problem = cause.map_or("it got no result", |cause| &cause.text);
                let hint = if self.suggests_wrong_url(outcome.as_ref()) {
                    "; check that the URL is an MCP endpoint, which often ends in /mcp or /sse"
                } else {
                    ""
                };
                let text = format!("the handshake failed: {problem}{hint}");
                // If it was the probe that met a transient error, a modern server has just refused
                // an `initialize` that it should never have been sent.
                let probed =
                    probe.and_then(|probe| self.outcome(probe)).filter(|outcome| matches!(outcome, Outcome::Lost(_)));
                let mut retryabilities =
                    cause.into_iter().chain(probed.as_ref().and_then(Outcome::cause)).map(|cause| cause.retryability);
                let retryability = retryabilities
                    .find(|retryability| *retryability != Retryability::Never)
                    .unwrap_or(Retryability::Never);
                Err(HandshakeFailure::Cause(Cause::new(text, retryability)))
            }
        })
    }

    /// Whether the response to `initialize` says that the URL is no MCP endpoint.
    fn suggests_wrong_url(&self, outcome: Option<&Outcome>) -> bool {
        match self.link.http().and_then(|http| http.status.get()) {
            Some(StatusCode::METHOD_NOT_ALLOWED) => true,
            // A refusal with this status is a JSON-RPC error, so an MCP server did answer.
            Some(StatusCode::NOT_FOUND) => !matches!(outcome, Some(Outcome::Refused(_))),
            _ => false,
        }
    }

    /// Sends `initialize`, and waits for its outcome or for a late answer to the probe.
    async fn initialize(&mut self, probe: Option<AttemptRef>) -> Result<AttemptRef, journal::Error> {
        // The status of the probe must not be taken for that of this request.
        if let Some(http) = self.link.http() {
            http.status.set(None);
        }
        let initialize = self.send(Request::initialize(self.revision), ProtocolGeneration::Legacy(None))?;
        let is_decided = |_: &Session| {
            self.outcome(initialize).is_some()
                || probe.is_some_and(|probe| matches!(self.modern_server(probe), Ok(Some(_))))
        };
        self.link.recorder.until(is_decided).await?;
        Ok(initialize)
    }

    /// Whether a URL that has just refused a POST opens a stream of the HTTP+SSE transport.
    async fn find_stream(&self) -> Result<bool, journal::Error> {
        let is_refused = |http: &&Rc<HttpTransport>| {
            http.refusal.borrow().as_ref().is_some_and(|refusal| matches!(refusal.0.as_u16(), 400 | 404 | 405))
        };
        let Some(http) = self.link.http().filter(is_refused) else { return Ok(false) };
        self.link.notify(Method::GET, request::without_body(ProtocolGeneration::Legacy(None)))?;
        _ = timeout(PROBE_TIMEOUT, http.stream_found()).await;
        Ok(http.has_stream())
    }

    /// Sends `server/discover`, and waits a little for its outcome.
    async fn probe(&mut self) -> Result<AttemptRef, journal::Error> {
        let mut redirects = 0..MAX_REDIRECTS;
        let mut second_try = 0..1;
        loop {
            let probe = self.send(Request::discover(), ProtocolGeneration::Modern)?;
            let concluded = self.link.recorder.until(|_| self.outcome(probe).is_some());
            timeout(PROBE_TIMEOUT, concluded).await.unwrap_or(Ok(()))?;
            // A refusal that lists our own revision shows the protocol generation, but not the server's capabilities.
            let is_unsupported = |answer: Answer| answer.code() == Some(-32022);
            if self.answer(probe)?.is_some_and(is_unsupported)
                && self.modern_server(probe)?.is_some()
                && second_try.next().is_some()
            {
                continue;
            }
            if redirects.next().is_none() || !self.link.http().is_some_and(|http| http.follow_redirect()) {
                return Ok(probe);
            }
        }
    }

    /// The server, if its answer to the probe shows it to be modern.
    fn modern_server(&self, probe: AttemptRef) -> Result<Option<Server>, journal::Error> {
        Ok(self.answer(probe)?.and_then(|answer| match answer {
            Answer::Result(_) => Server::discovered(&answer.parse_bounded()?),
            Answer::Error(_) => Server::is_modern_error(&answer.parse_bounded()?)
                .then(|| Server::new(ProtocolGeneration::Modern, &Value::Null)),
        }))
    }

    fn send(&mut self, request: Request<'_>, generation: ProtocolGeneration) -> Result<AttemptRef, journal::Error> {
        let attempt_ref = self.link.request(self.link.recorder.new_id(), request, generation, Effect::Read)?;
        self.sent.push(attempt_ref);
        Ok(attempt_ref)
    }

    fn outcome(&self, attempt_ref: AttemptRef) -> Option<Outcome> {
        self.link.recorder.call(attempt_ref.call).attempts[attempt_ref.attempt].result().cloned()
    }

    fn answer(&self, attempt_ref: AttemptRef) -> Result<Option<Answer>, journal::Error> {
        let session = self.link.recorder.session();
        session.payloads().answer(&session.calls()[attempt_ref.call])
    }

    /// The answer's JSON, if there is an answer. An answer over the token limit fails the handshake.
    fn parsed_answer(
        &self,
        attempt_ref: AttemptRef,
    ) -> Result<Result<Option<Value>, HandshakeFailure>, journal::Error> {
        let parsed = self.answer(attempt_ref)?.map(|answer| parse_or_null(answer.json())).transpose();
        Ok(parsed.map_err(|problem| {
            HandshakeFailure::Cause(Cause::permanent(format!("its answer to the handshake is refused: {problem}")))
        }))
    }

    /// Stops waiting for what is still unanswered. A handshake is never cancelled.
    fn abandon_unanswered(&self) -> Result<(), journal::Error> {
        for attempt_ref in self.sent.iter().filter(|attempt_ref| self.outcome(**attempt_ref).is_none()) {
            let call = self.link.recorder.call(attempt_ref.call).id;
            self.link.recorder.record(Event::Leave(AbandonRecord {
                call,
                attempt: attempt_ref.attempt,
                why: AbandonReason::Timeout,
            }))?;
        }
        Ok(())
    }
}
