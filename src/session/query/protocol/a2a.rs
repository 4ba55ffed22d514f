//! Reads the payloads of calls to A2A and ACP peers.

use super::{CallProtocol, Label, PayloadReader};
use crate::engine::{Call, MessageRef, State, Task};
use crate::journal::{self, Frame};
use crate::protocol::a2a::task::Assembly;
use crate::protocol::a2a::{self, Card, Envelope, ParsedRequest, ParsedResponse};
use crate::protocol::acp::request::Route;
use crate::protocol::acp::run::{self, RunResponse};
use crate::protocol::mcp::Catalog;
use crate::session::query::catalog::{CatalogSearch, catalog_of_card};
use crate::session::query::payloads::Payloads;
use crate::session::{Answer, PeerProtocol, Session};

/// The `type` of the event by which an ACP server reports an error.
const ACP_ERROR_EVENT: &str = "error";

pub(super) struct A2aReader;

impl PayloadReader for A2aReader {
    fn handles(&self, call: &Call) -> bool {
        a2a::has_method(&call.target.method)
    }

    fn protocol(&self, peer: Option<PeerProtocol>) -> CallProtocol {
        if peer == Some(PeerProtocol::Acp) { CallProtocol::Acp } else { CallProtocol::A2a }
    }

    fn arguments(&self, _: &Call, frame: &Frame<'_>) -> Option<String> {
        let text = frame.payload().lossy().0;
        // A guard records a send that it does not forward without the HTTP head.
        let request = match frame.http {
            Some(_) => ParsedRequest::of(frame, &text),
            None => ParsedRequest::new("POST", "/message:send", None, &text),
        };
        Some(request?.arguments().to_owned())
    }

    fn summarize(&self, call: &Call, arguments: &str) -> Option<String> {
        if call.is_send() { a2a::message::brief(arguments) } else { None }
    }

    fn answer(&self, session: &Session, call: &Call, message: MessageRef) -> Result<Option<Answer>, journal::Error> {
        let payloads = session.payloads();
        if let Some(task) = call.sent_task().filter(|task| !task.chunks.is_empty()) {
            return assemble_task(payloads, task).map(|json| Some(Answer::Result(json)));
        }
        // An inherited error has no body of its own.
        let Some(text) = payloads.text_of(message)? else { return payloads.reply(message) };
        let is_failure = !call.attempts.iter().any(|attempt| attempt.succeeded());
        Ok(Envelope::open(&text, is_failure).map(|envelope| match envelope {
            Envelope::Result(result) => {
                Answer::Result(ParsedResponse::parse(result).map_or(result, |response| response.json).to_owned())
            }
            Envelope::Error(error, _) => Answer::Error(error.to_owned()),
        }))
    }

    fn catalog<'a>(&self, search: &mut CatalogSearch<'a>, call: &'a Call) -> Result<Option<Catalog>, journal::Error> {
        let peer = search.peer;
        let read = |answer: Answer| match &peer.record.url {
            Some(url) if peer.speaks_acp() => Card::of_manifests(answer.json(), url).ok(),
            _ => Card::parse(answer.json()).ok(),
        };
        let Some(card) = search.session.payloads().answer(call)?.and_then(read) else {
            search.is_stale |= call.state() != State::Running && &*call.target.method == a2a::Op::Card.name();
            return Ok(None);
        };
        let mut catalog = catalog_of_card(&card);
        catalog.card_summary.splice(1..1, peer.card.iter().flat_map(journal::CardCheck::facts));
        Ok(Some(catalog))
    }

    fn label_sent(&self, session: &Session, row: usize, frame: &Frame<'_>) -> Option<Label> {
        let http = frame.http.as_ref()?;
        is_acp(session, row, frame).then(|| Route::of(&http.method, &http.url).label().into())
    }

    fn label_received(&self, session: &Session, row: usize, frame: &Frame<'_>, content: &str) -> Option<Label> {
        if !is_acp(session, row, frame) {
            return None;
        }
        let kind = run::label(content)?;
        Some(Label { is_failure: kind == ACP_ERROR_EVENT, text: kind.into() })
    }
}

/// The state forgets a link once it closes, so after that only the row's call shows the protocol.
fn is_acp(session: &Session, row: usize, frame: &Frame<'_>) -> bool {
    session.state.is_acp_link(frame.link)
        || session
            .rows()
            .call_at(row)
            .is_some_and(|call| CallProtocol::of(session, &session.calls()[call]) == CallProtocol::Acp)
}

pub(in crate::session::query) fn assemble_task(payloads: Payloads<'_>, task: &Task) -> Result<String, journal::Error> {
    let chunks = task.current_chunks();
    let mut assembly = Assembly::default();
    let mut of_run: Option<run::Assembly> = None;
    for (position, chunk) in chunks.iter().enumerate() {
        let Some(text) = payloads.text_of(chunk.message)? else { continue };
        if position == 0 {
            match RunResponse::parse(&text) {
                Ok(RunResponse::Run { json, .. }) if chunks.len() == 1 => return Ok(json.to_owned()),
                Ok(RunResponse::Run { .. } | RunResponse::Output) => of_run = Some(run::Assembly::default()),
                _ => {}
            }
        }
        if let Some(run) = &mut of_run {
            run.add(&text);
            continue;
        }
        let Some(Envelope::Result(result)) = Envelope::open(&text, false) else { continue };
        match ParsedResponse::parse(result) {
            Ok(response) if chunks.len() == 1 && response.is_whole() => return Ok(response.json.to_owned()),
            Ok(response) => assembly.add(&response),
            Err(_) => {}
        }
    }
    Ok(of_run.map_or_else(|| assembly.into_json(), run::Assembly::into_json))
}
