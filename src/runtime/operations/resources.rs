//! An MCP server's resources and prompts: listing, fetching, completing their arguments, and subscribing.

use serde_json::{Value, json};

use crate::config::{Peer, RuleOverrides};
use crate::engine::Approval;
use crate::journal::{Event, Note};
use crate::protocol::mcp;
use crate::protocol::mcp::resources::{Entry, ListKind, Paging};
use crate::runtime::api::Runtime;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::mcp::client::McpClient;
use crate::runtime::mcp::driver::McpDriver;
use crate::runtime::mcp::resources::{FetchRequest, Subscription};
use crate::session::CallLocator;
use crate::util::json::Object;

/// All the entries of one kind that a server lists. A server without the list method has no entries.
pub async fn list_entries(runtime: &Runtime, peer: Peer, kind: ListKind) -> Result<Vec<Entry>, Error> {
    let client = connected_server(runtime, &peer).await?;
    let rules = peer.setup_rules(&RuleOverrides::default());
    let mut entries = Vec::new();
    let mut paging = Paging::default();
    let take = |page: Value| {
        entries.extend(kind.entries(&page));
        paging.next(&page)
    };
    match client.paginate(kind.method(), &rules, take).await? {
        Err(call) if !client.lacks_method(call)? => {
            return Err(client.unreachable(&format!(
                "listing its {}s failed: {}",
                kind.noun(),
                client.connection.describe_outcome(call)
            )));
        }
        _ => {}
    }
    if let Some(text) = paging.problem.map(|problem| format!("its list of {}s {problem}", kind.noun())) {
        client.connection.recorder.record(Event::Note(Note {
            peer: client.connection.address.identity,
            call: None,
            text,
        }))?;
    }
    let mut addresses = std::collections::HashSet::new();
    entries.retain(|entry| addresses.insert(entry.address().to_owned()));
    Ok(entries)
}

/// Begins to read a resource or to get a prompt. Either is a read, and a call like any other.
pub fn fetch(
    runtime: &Runtime,
    peer: Peer,
    fetch: FetchRequest,
    mut overrides: RuleOverrides,
    approval: Approval,
) -> Result<CallLocator, Error> {
    overrides.is_attended |= runtime.is_attended.get();
    let spec = fetch.into_spec(&peer, overrides, approval)?;
    let client = mcp_client(runtime, &peer)?;
    let driver = McpDriver::begin(&client.connection, spec)?;
    Ok(CallLocator { path: client.connection.recorder.session().path().to_owned(), call: driver.id })
}

/// The server's completions for one argument of a prompt or a template, given the start of its value and the `others`.
/// A server without the method offers no completions.
pub async fn complete_argument(
    runtime: &Runtime,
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
    let client = connected_server(runtime, &peer).await?;
    match client.read(CallSpec::read(mcp::COMPLETE, "", params, peer.setup_rules(&RuleOverrides::default()))).await? {
        Ok(result) => {
            let values = result["completion"]["values"].as_array().into_iter().flatten();
            Ok(values.filter_map(Value::as_str).map(str::to_owned).collect())
        }
        Err(call) if client.lacks_method(call)? => Ok(Vec::new()),
        Err(call) => {
            Err(client
                .unreachable(&format!("completing `{name}` failed: {}", client.connection.describe_outcome(call))))
        }
    }
}

pub async fn subscribe(runtime: &Runtime, peer: Peer, uri: &str) -> Result<Subscription, Error> {
    Subscription::open(mcp_client(runtime, &peer)?, uri.to_owned()).await
}

fn mcp_client(runtime: &Runtime, peer: &Peer) -> Result<McpClient, Error> {
    if peer.is_agent() {
        return Err(Error::Refused(format!("`{}` is an agent, and has no resources or prompts", peer.name)));
    }
    peer.address()?;
    Ok(McpClient::of(&runtime.own_session()?.connection(peer.clone())?))
}

async fn connected_server(runtime: &Runtime, peer: &Peer) -> Result<McpClient, Error> {
    let client = mcp_client(runtime, peer)?;
    client.connected_link().await.map(|_| client)
}
