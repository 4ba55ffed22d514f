//! Lists and makes the reads for one call, through whichever process owns its session.

use super::error::Error;
use super::reads::{Read, ranked};
use super::result::{LookupResult, call_arguments, describe_failure};
use crate::config::{Config, Peer, Target};
use crate::engine::{Call, CallId, CallKind, State};
use crate::protocol::mcp::{Catalog, Tool};
use crate::runtime::{self, Action, Limits, OperatorRead, Runtime, is_known_read};
use crate::session::{CallLocator, Session, check_peer_is_readable, recorded_tools};
use crate::util::json::Object;

/// The most pages of tools that are asked for, if the recording has no list.
const MAX_TOOL_PAGES: usize = 20;

/// The call to look for, and how to reach its peer.
pub struct Lookups<'a> {
    pub runtime: &'a Runtime,
    pub call: CallLocator,
    /// The peer that the operator has named in place of the call's own.
    pub against: Option<String>,
    pub limits: Limits,
}

pub struct Offer {
    /// The likeliest first.
    pub reads: Vec<Read>,
    /// Says which rules of an untrusted project's file are ignored. A verify rule may be among them.
    pub notice: Option<String>,
    peer: String,
}

impl Offer {
    /// What to do if there are no reads.
    pub fn advice(&self) -> String {
        format!(
            "No tool of `{0}` is known to be a read. If one is, declare it in your config, and verify again:\n\n\
             [peers.{1}.tools.TOOL]\ncontract = \"read\"",
            self.peer,
            toml_edit::Key::new(&self.peer)
        )
    }
}

impl Lookups<'_> {
    /// The peer's known reads. The peer is asked for its tools only if the recording has no list of them.
    pub async fn offer(&self) -> Result<Offer, Error> {
        let catalog = match self.inspect(|session, call| Ok(recorded_tools(session, call.target.identity)?))? {
            Some(catalog) => catalog,
            None => self.list_tools().await?,
        };
        let config = self.runtime.loader.load()?;
        self.inspect(|session, call| {
            let peer = self.peer_for_rules(&config, session, call)?;
            let is_read = |tool: &&Tool| {
                tool.name() != &*call.target.name
                    && is_known_read(session, call.target.identity, &peer, &catalog, tool.name(), None)
            };
            let arguments = call_arguments(session, call, &catalog)?;
            let reads = ranked(catalog.tools.iter().filter(is_read), &call.target.name, &arguments);
            Ok(Offer { reads, notice: peer.limits.notice, peer: peer.name })
        })
    }

    /// Makes a read, which is recorded under the call, and waits for its result.
    pub async fn read(&self, tool: &str, arguments: Object) -> Result<LookupResult, Error> {
        let read = self.send(OperatorRead::Tool { name: tool.to_owned(), arguments }).await?;
        let gone = || runtime::Error::Refused(format!("the read {} is not in its recording", read.call));
        self.inspect(|session, call| result_of(session, call, session.call(read.call).ok_or_else(gone)?))
    }

    /// The result of the latest read that the operator made for the call.
    pub fn latest(&self) -> Result<Option<LookupResult>, Error> {
        self.inspect(|session, call| {
            let is_by_rule = |read: &Call| call.verifications().iter().any(|record| record.run.by == Some(read.id));
            let is_operators = |read: &&Call| {
                read.parent == Some(call.id) && read.kind() == CallKind::Tool && !read.is_write() && !is_by_rule(read)
            };
            session.calls().iter().rfind(is_operators).map(|read| result_of(session, call, read)).transpose()
        })
    }

    /// Reads the call as it stands, if it has a peer to read.
    pub(super) fn inspect<T>(&self, read: impl FnOnce(&Session, &Call) -> Result<T, Error>) -> Result<T, Error> {
        self.runtime.read_call(&self.call, |session, call| {
            check_peer_is_readable(session, call).map_err(|reason| Error::NoPeer { call: call.id, reason })?;
            read(session, call)
        })?
    }

    async fn send(&self, read: OperatorRead) -> Result<CallLocator, Error> {
        let action = Action::Read { read: Box::new(read), limits: self.limits, against: self.against.clone() };
        let reply = self.runtime.act(&self.call, 0, action).await?;
        let id =
            CallId::try_from(reply.summary.as_str()).map_err(|problem| runtime::Error::Refused(problem.to_string()))?;
        let read = CallLocator { call: id, ..self.call.clone() };
        self.runtime.wait_until_idle(&read).await?;
        Ok(read)
    }

    async fn list_tools(&self) -> Result<Catalog, Error> {
        let mut catalog = Catalog::default();
        let mut cursor = None;
        for _ in 0..MAX_TOOL_PAGES {
            let list = self.send(OperatorRead::ToolList { cursor }).await?;
            let page = self.runtime.read_call(&list, |session, list| {
                let answer = session.payloads().answer(list)?.filter(|_| list.state() == State::Done);
                let failure = || Error::NotListed { peer: list.target.peer.to_string(), cause: describe_failure(list) };
                answer.and_then(|answer| answer.parse_bounded()).ok_or_else(failure)
            })??;
            cursor = catalog.add_page(page);
            if cursor.is_none() {
                break;
            }
        }
        Ok(catalog)
    }

    /// The peer whose rules say which tools are reads. The session's owner checks that again before it sends one.
    fn peer_for_rules(&self, config: &Config, session: &Session, call: &Call) -> Result<Peer, Error> {
        let name = &*call.target.peer;
        let no_address = Target::command(Vec::new(), None);
        let is_standalone = session.state.peer(call.target.identity).is_some_and(|peer| peer.record.standalone);
        Ok(match self.against.as_deref() {
            Some(other) if other != name => config.choose(other, &[])?,
            _ if session.state.is_tap => config.tapped(Some(name), no_address),
            _ => {
                let named = if is_standalone { config.find_trusted(name) } else { config.find(name) };
                named.cloned().unwrap_or_else(|| config.unnamed(name, no_address))
            }
        })
    }
}

fn result_of(session: &Session, call: &Call, read: &Call) -> Result<LookupResult, Error> {
    Ok(LookupResult::of(session, call, read, &recorded_tools(session, call.target.identity)?.unwrap_or_default())?)
}
