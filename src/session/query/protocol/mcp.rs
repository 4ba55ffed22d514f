//! Reads the payloads of MCP calls.

use super::{CallProtocol, PayloadReader};
use crate::engine::{Call, MessageRef, State};
use crate::journal::{self, Frame};
use crate::protocol::jsonrpc::with_message;
use crate::protocol::mcp::{self, Catalog};
use crate::session::query::catalog::CatalogSearch;
use crate::session::{Answer, PeerProtocol, Session};
use crate::util::json::{ParseError, parse_bounded};

pub(super) struct McpReader;

impl PayloadReader for McpReader {
    fn handles(&self, _: &Call) -> bool {
        true
    }

    fn protocol(&self, peer: Option<PeerProtocol>) -> CallProtocol {
        match peer {
            Some(PeerProtocol::Acp) => CallProtocol::Acp,
            Some(PeerProtocol::BuiltIn) => CallProtocol::BuiltIn,
            _ => CallProtocol::Mcp,
        }
    }

    fn arguments(&self, call: &Call, frame: &Frame<'_>) -> Option<String> {
        with_message(frame, call.batch_index, |message| Some(message.arguments().to_owned()))
    }

    fn answer(&self, session: &Session, call: &Call, message: MessageRef) -> Result<Option<Answer>, journal::Error> {
        let answer = session.payloads().reply(message)?;
        if call.tasks().is_empty() {
            return Ok(answer);
        }
        Ok(match answer.as_ref().and_then(|answer| mcp::task::embedded(answer.json())) {
            Some(Ok(result)) => Some(Answer::Result(result.to_owned())),
            Some(Err(error)) => Some(Answer::Error(error.to_owned())),
            None => answer,
        })
    }

    fn catalog<'a>(&self, search: &mut CatalogSearch<'a>, call: &'a Call) -> Result<Option<Catalog>, journal::Error> {
        let payloads = search.session.payloads();
        search.pages.push(call);
        let is_first_page = !payloads.arguments(call)?.0.contains(r#""cursor""#);
        if !is_first_page {
            return Ok(None);
        }
        let mut catalog = Catalog::default();
        catalog.server_name = search.peer.server_name.clone();
        for page in search.pages.drain(..).rev() {
            let parsed = match payloads.answer(page)? {
                Some(Answer::Result(json)) => Some(parse_bounded(&json)),
                _ => None,
            };
            if matches!(parsed, None | Some(Err(ParseError::TooManyTokens))) {
                search.is_stale |= page.state() != State::Running;
                break;
            }
            if catalog.add_page(parsed.and_then(Result::ok).unwrap_or_default()).is_none() {
                return Ok(Some(catalog));
            }
        }
        Ok(None)
    }
}
