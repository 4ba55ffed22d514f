//! The request for a resource or a prompt, and a subscription to a resource's changes.

use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::timeout;

use super::client::McpClient;
use super::driver::McpDriver;
use super::link::Link;
use crate::config::{Peer, RuleOverrides};
use crate::engine::{AbandonReason, Approval};
use crate::journal::{AbandonRecord, Event};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::request::Request;
use crate::protocol::mcp::{self, ProtocolGeneration, Update};
use crate::runtime::arguments;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::exchange::Effect;
use crate::util::json::Object;

/// How long to wait for a subscription to be acknowledged.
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
        arguments::check(&spec.arguments)?;
        Ok(CallSpec { overrides, approval, ..spec })
    }
}

/// A subscription to one resource, which ends when it is dropped.
pub struct Subscription {
    client: McpClient,
    uri: String,
    link: Rc<Link>,
    /// In the modern protocol generation, the request that stays open.
    listening: Option<AttemptRef>,
    updates: broadcast::Receiver<Update>,
}

impl Subscription {
    pub async fn open(client: McpClient, uri: String) -> Result<Subscription, Error> {
        let link = client.connected_link().await?;
        let refused = |why: &str| client.unreachable(&format!("it does not tell of changes to {uri}: {why}"));
        let updates = link.updates();
        if link.era() != ProtocolGeneration::Modern {
            let asked = client.read(client.resource_spec("resources/subscribe", &uri)).await?;
            asked.map_err(|call| refused(&client.connection.describe_outcome(call)))?;
            return Ok(Subscription { client, uri, link, listening: None, updates });
        }
        let attempt_ref = link.request(
            client.connection.recorder.new_id(),
            Request::listen_to(&uri),
            ProtocolGeneration::Modern,
            Effect::Read,
        )?;
        let mut subscription =
            Subscription { client: client.clone(), uri: uri.clone(), link, listening: Some(attempt_ref), updates };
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
            Ok(false) => Err(refused(&client.connection.describe_outcome(attempt_ref.call))),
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
        *self = Subscription::open(self.client.clone(), self.uri.clone()).await?;
        Ok(())
    }

    /// The next announcement, or `None` once the subscription has ended.
    async fn next(&mut self) -> Option<Update> {
        let recorder = &self.client.connection.recorder;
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
        let recorder = &self.client.connection.recorder;
        if !self.link.is_usable() {
            return;
        }
        match self.listening {
            None => {
                let spec = self.client.resource_spec("resources/unsubscribe", &self.uri);
                _ = McpDriver::begin(&self.client.connection, spec);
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
