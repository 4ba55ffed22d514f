//! The parts of the client that are specific to ACP: fetching manifests, encoding a send, and searching for a lost run.

use std::time::Duration;

use serde_json::Value;

use super::card::CREDENTIALS_ADVICE;
use super::client::A2aClient;
use super::error::SendError;
use super::exchange::{PeerResponse, RequestError};
use super::negotiated::Negotiated;
use crate::config::{Acp, Mode};
use crate::engine::{Cause, EffectCount};
use crate::journal;
use crate::protocol::a2a::{A2aRequest, Card, Interface, Outgoing, PeerError, message, task};
use crate::protocol::acp::request::{self, Route};
use crate::protocol::acp::{self, manifest};
use crate::runtime::driver::CallDriver;
use crate::runtime::error::CauseResult;
use crate::secrets::redact;

/// The official SDK forgets a session after an hour, and that must not read as "never started".
const SESSION_LIFETIME: Duration = Duration::from_secs(50 * 60);

impl A2aClient {
    pub(super) async fn negotiate_acp(
        &self,
        acp: &Acp,
        time_limit: Duration,
    ) -> Result<CauseResult<Negotiated>, journal::Error> {
        let place = Route::Agents(acp.agent.as_deref()).to_request_line(&self.url).1;
        let (url, PeerResponse { head, headers, body }) = match self.get(place, time_limit).await? {
            Ok(got) => got,
            Err(cause) => return Ok(Err(cause)),
        };
        let shown = redact::url(&url);
        if let Some(Err(error)) = PeerError::classify(&body, head) {
            let Cause { text, retryability, .. } = *error.cause();
            let advice = match head.status {
                401 | 403 => CREDENTIALS_ADVICE,
                404 if acp.agent.is_some() => "; check the peer's `url` and `agent`",
                404 => "; the peer's `url` has to be what comes before `/agents`",
                _ => "",
            };
            let text = format!("cannot fetch its manifests from {shown}: {text}{advice}");
            return Ok(Err(Cause::new(text, retryability)));
        }
        Ok(match Card::of_manifests(&body, &redact::url(&self.url)) {
            Ok(card) => Ok(Negotiated::from_manifests(card, Interface::of_acp(self.url.clone()), &headers)),
            Err(problem) => Err(Cause::permanent(format!("the list of agents at {shown} is malformed: {problem}"))),
        })
    }
}

/// The request that starts a run with a message, or resumes one, or why there can be none.
pub(super) fn encode(
    negotiated: &Negotiated,
    acp: &Acp,
    message: &Value,
    traceparent: Option<String>,
) -> Result<Outgoing, SendError> {
    let run = message::task(message);
    let (route, body) = match &run {
        Some(run) => (Route::Resume(run.as_str()), request::resume(message, acp.mode)),
        None if message::context(message).is_some_and(|context| uuid::Uuid::try_parse(context).is_err()) => {
            return Err(SendError::ContextNotUuid);
        }
        None => {
            let names = negotiated.card.as_ref().map(Card::agents).unwrap_or_default();
            (Route::Start, request::start(message, manifest::choose(&names, message[acp::AGENT].as_str())?, acp.mode))
        }
    };
    let mut outgoing = Outgoing::to_acp(&negotiated.interface, route, Some(body), acp.mode == Mode::Stream);
    if let Some(key) = message::key(message) {
        outgoing.headers.push(("idempotency-key", key.to_owned()));
    }
    if let Some(traceparent) = traceparent {
        outgoing.headers.push(("traceparent", traceparent));
    }
    Ok(outgoing)
}

/// Looks for the session whose id only this call can have chosen. The session proves a start, but gives no run id.
pub(super) async fn find_run(
    driver: &CallDriver,
    client: &A2aClient,
    negotiated: &Negotiated,
    time_limit: Duration,
) -> Result<EffectCount, journal::Error> {
    let message = driver.arguments()?.0;
    let call = driver.call().clone();
    let failed = |problem: &str| Ok(EffectCount::Failed(problem.into()));
    if let Some(run) = message::task(&message) {
        let asked =
            client.request(negotiated, A2aRequest::Get { task: &run, wants_history: false }, driver.id, time_limit);
        let now = asked.await?.ok().and_then(|result| task::whole(&result));
        let now = now.map_or("is out of reach", |now| task::phase_of(&now).predicate());
        return failed(&format!("ACP keeps no trace of who resumed a run, and this one {now}"));
    }
    let own = call.key.as_ref().map(|key| message::own_context(call.id, key));
    let Some(session) = message::context(&message).filter(|context| Some(*context) == own.as_deref()) else {
        return failed("ACP cannot list runs, and only a session of the send's own would show that it started");
    };
    let asked =
        client.request(negotiated, A2aRequest::List { context: Some(session), page: None }, driver.id, time_limit);
    let asked = asked.await?;
    let now = driver.recorder.now();
    let is_old = call
        .attempts
        .iter()
        .any(|attempt| !attempt.never_ran() && now.longest_since(attempt.started) > SESSION_LIFETIME);
    match asked.map(|result| serde_json::from_str::<Value>(&result).unwrap_or_default()) {
        Ok(found) if found["id"] == session => Ok(EffectCount::Signs(1)),
        Ok(_) => failed("the server's answer is not that session"),
        // A server that has no such route answers with a 404 too, and then does not name the session.
        Err(RequestError { is_not_found: true, cause }) if cause.text.contains(session) => match call.runs().min {
            0 if is_old => failed("the server has no such session, and may have forgotten it by now"),
            0 => Ok(EffectCount::Signs(0)),
            _ => failed("the server no longer knows its session"),
        },
        Err(error) => failed(&format!("asking for its session failed: {}", error.cause.text)),
    }
}
