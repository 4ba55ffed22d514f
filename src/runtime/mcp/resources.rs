//! A server's resources and prompts: listing, fetching, completing their arguments, and subscribing to changes.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::timeout;

use crate::config::{Peer, RuleOverrides};
use crate::engine::{AbandonReason, Approval, CallIndex};
use crate::journal::{AbandonRecord, Event, Note};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::resources::{Entry, ListKind, Paging};
use crate::protocol::mcp::{self, ProtocolGeneration, Update};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::exchange::Effect;
use crate::runtime::{Connection, Error, Link, Runtime};
use crate::session::CallLocator;
use crate::util::json::Object;

/// How long to wait for a subscription to be acknowledged, and to rest before one that has ended is made again.
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);

pub enum FetchRequest {
    Resource(String),
    Prompt(String, Object),
}

impl FetchRequest {
    pub fn into_spec(self, peer: &Peer, overrides: RuleOverrides, approval: Approval) -> Result<CallSpec, Error> {
        let rules = peer.setup_rules(&overrides);
        let spec = match self {
            FetchRequest::Resource(uri) => CallSpec::read(mcp::READ, &uri, json!({"uri": uri}), rules),
            FetchRequest::Prompt(name, arguments) => CallSpec::read(mcp::GET_PROMPT, &name, arguments.into(), rules),
        };
        crate::runtime::driver::arguments::check(&spec.arguments).map_err(Error::Refused)?;
        Ok(CallSpec { overrides, approval, ..spec })
    }
}

/// Dropping it ends the subscription.
pub struct Subscription {
    connection: Rc<Connection>,
    uri: String,
    link: Rc<Link>,
    /// In the modern protocol generation, the request that stays open.
    listening: Option<AttemptRef>,
    updates: broadcast::Receiver<Update>,
}

impl Runtime {
    /// All the entries of one kind that a server lists. One that has no such method lists nothing.
    pub async fn list_entries(&self, peer: Peer, kind: ListKind) -> Result<Vec<Entry>, Error> {
        let connection = self.connected_server(&peer).await?;
        let rules = peer.setup_rules(&RuleOverrides::default());
        let mut entries = Vec::new();
        let mut paging = Paging::default();
        let take = |page: Value| {
            entries.extend(kind.entries(&page));
            paging.next(&page)
        };
        match connection.paginate(kind.method(), &rules, take).await? {
            Err(call) if !connection.lacks_method(call)? => {
                return Err(connection.unreachable(&format!(
                    "listing its {}s failed: {}",
                    kind.noun(),
                    connection.describe_outcome(call)
                )));
            }
            _ => {}
        }
        if let Some(text) = paging.problem.map(|problem| format!("its list of {}s {problem}", kind.noun())) {
            connection.recorder.record(Event::Note(Note { peer: connection.address.identity, call: None, text }))?;
        }
        let mut addresses = std::collections::HashSet::new();
        entries.retain(|entry| addresses.insert(entry.address().to_owned()));
        Ok(entries)
    }

    /// Begins to read a resource or to get a prompt. Either is a read, and a call like any other.
    pub fn fetch(
        &self,
        peer: Peer,
        fetch: FetchRequest,
        mut overrides: RuleOverrides,
        approval: Approval,
    ) -> Result<CallLocator, Error> {
        overrides.is_attended |= self.is_attended.get();
        let spec = fetch.into_spec(&peer, overrides, approval)?;
        let connection = self.mcp_connection(&peer)?;
        let driver = CallDriver::begin(&connection, spec)?;
        Ok(CallLocator { path: connection.recorder.session().path().to_owned(), call: driver.id })
    }

    /// The values that a server offers for one argument of a prompt or a template, given the start of it and
    /// the `others`. A server that completes nothing offers none.
    pub async fn complete_argument(
        &self,
        peer: Peer,
        entry: &Entry,
        (name, start): (&str, &str),
        others: Object,
    ) -> Result<Vec<String>, Error> {
        let reference = match entry.kind {
            ListKind::Prompts => json!({"type": "ref/prompt", "name": entry.address()}),
            ListKind::Resources | ListKind::Templates => json!({"type": "ref/resource", "uri": entry.address()}),
        };
        let params =
            json!({"ref": reference, "argument": {"name": name, "value": start}, "context": {"arguments": others}});
        let connection = self.connected_server(&peer).await?;
        match connection
            .read(CallSpec::read(mcp::COMPLETE, "", params, peer.setup_rules(&RuleOverrides::default())))
            .await?
        {
            Ok(result) => {
                let values = result["completion"]["values"].as_array().into_iter().flatten();
                Ok(values.filter_map(Value::as_str).map(str::to_owned).collect())
            }
            Err(call) if connection.lacks_method(call)? => Ok(Vec::new()),
            Err(call) => {
                Err(connection
                    .unreachable(&format!("completing `{name}` failed: {}", connection.describe_outcome(call))))
            }
        }
    }

    pub async fn subscribe(&self, peer: Peer, uri: &str) -> Result<Subscription, Error> {
        Subscription::open(self.mcp_connection(&peer)?, uri.to_owned()).await
    }

    fn mcp_connection(&self, peer: &Peer) -> Result<Rc<Connection>, Error> {
        if peer.is_agent() {
            return Err(Error::Refused(format!("`{}` is an agent, and has no resources or prompts", peer.name)));
        }
        peer.address()?;
        self.own_session()?.connection(peer.clone())
    }

    async fn connected_server(&self, peer: &Peer) -> Result<Rc<Connection>, Error> {
        let connection = self.mcp_connection(peer)?;
        connection.connected_link().await.map(|_| connection)
    }
}

impl Connection {
    async fn connected_link(self: &Rc<Connection>) -> Result<Rc<Link>, Error> {
        let link = self.connect(&RuleOverrides::default()).await;
        self.recorder.check()?;
        link.map_err(|cause| self.unreachable(&cause.text))
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable { peer: self.peer.borrow().name.clone(), cause: cause.to_owned() }
    }

    fn lacks_method(&self, call: CallIndex) -> Result<bool, Error> {
        let session = self.recorder.session();
        Ok(session.answer(&session.calls()[call])?.is_some_and(|answer| answer.code() == Some(-32601)))
    }

    fn resource_spec(&self, method: &'static str, uri: &str) -> CallSpec {
        CallSpec::read(method, uri, json!({"uri": uri}), self.peer.borrow().setup_rules(&RuleOverrides::default()))
    }
}

impl Subscription {
    async fn open(connection: Rc<Connection>, uri: String) -> Result<Subscription, Error> {
        let link = connection.connected_link().await?;
        let refused = |why: &str| connection.unreachable(&format!("it does not tell of changes to {uri}: {why}"));
        let updates = link.updates();
        if link.era() != ProtocolGeneration::Modern {
            let asked = connection.read(connection.resource_spec("resources/subscribe", &uri)).await?;
            asked.map_err(|call| refused(&connection.describe_outcome(call)))?;
            return Ok(Subscription { connection, uri, link, listening: None, updates });
        }
        let attempt_ref = link.request(
            connection.recorder.new_id(),
            Request::listen_to(&uri),
            ProtocolGeneration::Modern,
            Effect::Read,
        )?;
        let mut subscription = Subscription {
            connection: connection.clone(),
            uri: uri.clone(),
            link,
            listening: Some(attempt_ref),
            updates,
        };
        // The acknowledgement of a subscription to lists alone may come first, and names no resource.
        let mut was_refused = false;
        let acknowledged = timeout(ACKNOWLEDGEMENT_TIMEOUT, async {
            loop {
                match subscription.next().await {
                    Some(Update::Acknowledged(0)) => was_refused = true,
                    next => return next.is_some(),
                }
            }
        });
        match acknowledged.await {
            Ok(false) => Err(refused(&connection.describe_outcome(attempt_ref.call))),
            Err(_) if was_refused => Err(refused("it left that out of the subscription")),
            _ => Ok(subscription),
        }
    }

    /// Waits until the resource has changed, or may have. Nothing is replayed after a subscription has ended,
    /// so making it again counts as a change.
    pub async fn changed(&mut self) -> Result<(), Error> {
        loop {
            match self.next().await {
                // A server may name a part of the resource.
                Some(Update::Resource(uri))
                    if uri.starts_with(&self.uri) || crate::journal::placeholder::is_placeholder(&uri) =>
                {
                    return Ok(());
                }
                Some(_) => {}
                None => break,
            }
        }
        tokio::time::sleep(RESUBSCRIBE_PAUSE).await;
        *self = Subscription::open(self.connection.clone(), self.uri.clone()).await?;
        Ok(())
    }

    /// The next announcement, until it has ended.
    async fn next(&mut self) -> Option<Update> {
        let recorder = &self.connection.recorder;
        let listening = self.listening;
        tokio::select! {
            biased;
            update = self.updates.recv() => match update {
                Err(RecvError::Lagged(_)) => Some(Update::Resource(self.uri.clone())),
                update => update.ok(),
            },
            () = self.link.closed() => None,
            _ = recorder.until(|session| listening.is_some_and(|request| !session.calls()[request.call].is_active())) => None,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let recorder = &self.connection.recorder;
        if !self.link.is_usable() {
            return;
        }
        match self.listening {
            None => {
                let spec = self.connection.resource_spec("resources/unsubscribe", &self.uri);
                _ = CallDriver::begin(&self.connection, spec);
            }
            Some(attempt_ref) => {
                let call = recorder.call(attempt_ref.call).id;
                _ = recorder.record(Event::Leave(AbandonRecord {
                    call,
                    attempt: attempt_ref.attempt,
                    why: AbandonReason::Cancel,
                }));
                _ = self.link.cancel(attempt_ref, AbandonReason::Cancel);
            }
        }
    }
}
