//! A server's resources and prompts: listing, fetching, completing their arguments, and hearing of changes.

use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::broadcast::{self, error::RecvError};
use tokio::time::timeout;

use crate::config::{Layer, Peer};
use crate::engine::{Approval, Leave};
use crate::journal::{Event, Left, Note};
use crate::protocol::jsonrpc::Ticket;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::resources::{Entry, Paging, Shelf};
use crate::protocol::mcp::{self, Era, Update};
use crate::runtime::driver::{Job, Plan};
use crate::runtime::{Connection, Desk, Error, Link};
use crate::session::Handle;
use crate::util::json::Object;

/// How long to wait for a subscription to be acknowledged, and to rest before one that has ended is made again.
const ACKNOWLEDGEMENT_PATIENCE: Duration = Duration::from_secs(5);
const RESUBSCRIBE_PAUSE: Duration = Duration::from_secs(1);

pub enum Fetch {
    Resource(String),
    Prompt(String, Object),
}

impl Fetch {
    pub fn plan(self, peer: &Peer, overrides: Layer, approval: Approval) -> Result<Plan, Error> {
        let rules = peer.setup_rules(&overrides);
        let plan = match self {
            Fetch::Resource(uri) => Plan::read(mcp::READ, &uri, json!({"uri": uri}), rules),
            Fetch::Prompt(name, arguments) => Plan::read(mcp::GET_PROMPT, &name, arguments.into(), rules),
        };
        crate::runtime::driver::arguments::check(&plan.arguments).map_err(Error::Refused)?;
        Ok(Plan { overrides, approval, ..plan })
    }
}

/// Dropping it ends the subscription.
pub struct Subscription {
    connection: Rc<Connection>,
    uri: String,
    link: Rc<Link>,
    /// In the modern era, the request that stays open.
    listening: Option<Ticket>,
    updates: broadcast::Receiver<Update>,
}

impl Desk {
    /// All that a server lists on a shelf. One that has no such method lists nothing.
    pub async fn shelf(&self, peer: Peer, shelf: Shelf) -> Result<Vec<Entry>, Error> {
        let (connection, rules) = (self.server(&peer).await?, peer.setup_rules(&Layer::default()));
        let (mut entries, mut paging) = (Vec::new(), Paging::default());
        let take = |page: Value| {
            entries.extend(shelf.entries(&page));
            paging.next(&page)
        };
        match connection.turn_pages(shelf.method(), &rules, take).await? {
            Err(call) if !connection.lacks_method(call)? => {
                return Err(connection.unreachable(&format!(
                    "listing its {}s failed: {}",
                    shelf.noun(),
                    connection.fate(call)
                )));
            }
            _ => {}
        }
        if let Some(text) = paging.problem.map(|problem| format!("its list of {}s {problem}", shelf.noun())) {
            connection.recorder.record(Event::Note(Note { peer: connection.address.identity, call: None, text }))?;
        }
        let mut addresses = std::collections::HashSet::new();
        entries.retain(|entry| addresses.insert(entry.address().to_owned()));
        Ok(entries)
    }

    /// Begins to read a resource or to get a prompt. Either is a read, and a call like any other.
    pub fn fetch(&self, peer: Peer, fetch: Fetch, mut overrides: Layer, approval: Approval) -> Result<Handle, Error> {
        overrides.is_attended |= self.is_attended.get();
        let plan = fetch.plan(&peer, overrides, approval)?;
        let connection = self.mcp_connection(&peer)?;
        let job = Job::begin(&connection, plan)?;
        Ok(Handle { path: connection.recorder.session().path().to_owned(), call: job.id })
    }

    /// The values that a server offers for one argument of a prompt or a template, given the start of it and
    /// the `others`. A server that completes nothing offers none.
    pub async fn complete(
        &self,
        peer: Peer,
        entry: &Entry,
        (name, start): (&str, &str),
        others: Object,
    ) -> Result<Vec<String>, Error> {
        let reference = match entry.shelf {
            Shelf::Prompts => json!({"type": "ref/prompt", "name": entry.address()}),
            Shelf::Resources | Shelf::Templates => json!({"type": "ref/resource", "uri": entry.address()}),
        };
        let params =
            json!({"ref": reference, "argument": {"name": name, "value": start}, "context": {"arguments": others}});
        let connection = self.server(&peer).await?;
        match connection.ask(Plan::read(mcp::COMPLETE, "", params, peer.setup_rules(&Layer::default()))).await? {
            Ok(result) => {
                let values = result["completion"]["values"].as_array().into_iter().flatten();
                Ok(values.filter_map(Value::as_str).map(str::to_owned).collect())
            }
            Err(call) if connection.lacks_method(call)? => Ok(Vec::new()),
            Err(call) => Err(connection.unreachable(&format!("completing `{name}` failed: {}", connection.fate(call)))),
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
        self.own()?.connection(peer.clone())
    }

    async fn server(&self, peer: &Peer) -> Result<Rc<Connection>, Error> {
        let connection = self.mcp_connection(peer)?;
        connection.reached().await.map(|_| connection)
    }
}

impl Connection {
    async fn reached(self: &Rc<Connection>) -> Result<Rc<Link>, Error> {
        let link = self.connect(&Layer::default()).await;
        self.recorder.check()?;
        link.map_err(|cause| self.unreachable(&cause.text))
    }

    fn unreachable(&self, cause: &str) -> Error {
        Error::Unreachable { peer: self.peer.borrow().name.clone(), cause: cause.to_owned() }
    }

    fn lacks_method(&self, call: usize) -> Result<bool, Error> {
        let session = self.recorder.session();
        Ok(session.answer(&session.calls()[call])?.is_some_and(|answer| answer.code() == Some(-32601)))
    }

    fn plan_about(&self, method: &'static str, uri: &str) -> Plan {
        Plan::read(method, uri, json!({"uri": uri}), self.peer.borrow().setup_rules(&Layer::default()))
    }
}

impl Subscription {
    async fn open(connection: Rc<Connection>, uri: String) -> Result<Subscription, Error> {
        let link = connection.reached().await?;
        let refused = |why: &str| connection.unreachable(&format!("it does not tell of changes to {uri}: {why}"));
        let updates = link.updates();
        if link.era() != Era::Modern {
            let asked = connection.ask(connection.plan_about("resources/subscribe", &uri)).await?;
            asked.map_err(|call| refused(&connection.fate(call)))?;
            return Ok(Subscription { connection, uri, link, listening: None, updates });
        }
        let ticket = link.request(connection.recorder.new_id(), Request::listen_to(&uri), Era::Modern, false)?;
        let mut it =
            Subscription { connection: connection.clone(), uri: uri.clone(), link, listening: Some(ticket), updates };
        // The acknowledgement of a subscription to lists alone may come first, and names no resource.
        let mut was_turned_down = false;
        let acknowledged = timeout(ACKNOWLEDGEMENT_PATIENCE, async {
            loop {
                match it.next().await {
                    Some(Update::Acknowledged(0)) => was_turned_down = true,
                    next => return next.is_some(),
                }
            }
        });
        match acknowledged.await {
            Ok(false) => Err(refused(&connection.fate(ticket.call))),
            Err(_) if was_turned_down => Err(refused("it left that out of the subscription")),
            _ => Ok(it),
        }
    }

    /// Waits until the resource has changed, or may have. Nothing is replayed after a subscription has ended,
    /// so making it again counts as a change.
    pub async fn changed(&mut self) -> Result<(), Error> {
        loop {
            match self.next().await {
                // A server may name a part of the resource.
                Some(Update::Resource(uri)) if uri.starts_with(&self.uri) || crate::journal::placeholder::is(&uri) => {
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
        let (recorder, listening) = (&self.connection.recorder, self.listening);
        tokio::select! {
            biased;
            update = self.updates.recv() => match update {
                Err(RecvError::Lagged(_)) => Some(Update::Resource(self.uri.clone())),
                update => update.ok(),
            },
            () = self.link.closed() => None,
            _ = recorder.until(|session| listening.is_some_and(|it| !session.calls()[it.call].is_active())) => None,
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let recorder = &self.connection.recorder;
        match self.listening {
            _ if !self.link.is_usable() => {}
            None => _ = Job::begin(&self.connection, self.connection.plan_about("resources/unsubscribe", &self.uri)),
            Some(ticket) => {
                let call = recorder.call(ticket.call).id;
                _ = recorder.record(Event::Leave(Left { call, attempt: ticket.attempt, why: Leave::Cancel }));
                _ = self.link.cancel(ticket, Leave::Cancel);
            }
        }
    }
}
