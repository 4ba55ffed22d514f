//! A peer's list of tools, read from the recording. An A2A peer's card is given as such a list too.

use serde_json::{Value, json};

use super::protocol;
use crate::engine::{Call, Digest};
use crate::journal;
use crate::protocol::a2a::{self, Card};
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{PeerState, Session};
use crate::util::json::Object;

/// A search through the calls that listed a peer's tools, from the latest call backwards.
pub(super) struct CatalogSearch<'a> {
    pub session: &'a Session,
    pub peer: &'a PeerState,
    /// The pages whose first page has not been reached yet, the latest first.
    pub pages: Vec<&'a Call>,
    /// Whether the search has passed a call that failed.
    pub is_stale: bool,
}

/// The latest whole list of a peer's tools, and whether a later attempt to list them failed.
pub fn latest_catalog(session: &Session, peer: &PeerState) -> Result<Option<(Catalog, bool)>, journal::Error> {
    let mut search = CatalogSearch { session, peer, pages: Vec::new(), is_stale: false };
    for &index in peer.list_calls.iter().rev().filter(|index| session.state.is_known(**index)) {
        let call = &session.calls()[index];
        if let Some(catalog) = protocol::reader_of(call).catalog(&mut search, call)? {
            return Ok(Some((catalog, search.is_stale)));
        }
    }
    Ok(None)
}

/// The latest whole list of the tools of the peer with this identity.
pub fn recorded_tools(session: &Session, peer: Digest) -> Result<Option<Catalog>, journal::Error> {
    let Some(peer) = session.state.peer(peer) else { return Ok(None) };
    Ok(latest_catalog(session, peer)?.map(|(catalog, _)| catalog))
}

/// The fields of a message to an A2A peer.
pub fn message_schema() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    json!({"type": "object", "properties": {
        "text": text("What to tell the agent."),
        "data": {"type": "object", "description": "JSON to send with it."},
        "file": text("The path or the URL of a file to send with it."),
        "task": text("The id of a task to answer, or to continue if it has ended."),
        "context": text("The id of a conversation to go on with."),
    }})
}

/// Like [`message_schema`], with the choice of an agent where the card is that of an ACP server with several.
pub fn message_schema_for(card: &Card) -> Value {
    let mut schema = message_schema();
    let agents = card.agents();
    if agents.len() > 1 {
        let description = "The agent to send it to. An answer to a task needs none.";
        schema["properties"]["agent"] = json!({"type": "string", "enum": agents, "description": description});
    }
    schema
}

/// An A2A peer's skills as tools. A2A cannot address a skill, so every tool takes the same message. ACP can address an
/// agent, so the message of each agent's tool names that agent.
pub fn catalog_of_card(card: &Card) -> Catalog {
    let has_several = card.agents().len() > 1;
    let tool = |name: &str, description: String| {
        let mut schema = message_schema();
        if has_several {
            schema["properties"]["agent"] = json!({"type": "string", "enum": [name], "default": name});
        }
        json!({"name": name, "description": description, "inputSchema": schema})
    };
    let mut tools: Vec<_> = card
        .skills()
        .into_iter()
        .map(|skill| {
            let examples = skill.examples.iter().map(|example| format!("\nFor example: {example}"));
            tool(skill.id, skill.description.to_owned() + &examples.collect::<String>())
        })
        .collect();
    if tools.is_empty() {
        tools.push(tool(a2a::SEND_NAME, card.text("description").to_owned()));
    }
    let mut catalog = Catalog::default();
    catalog.add_page(json!({"tools": tools}));
    let name = format!("{} {}", card.text("name"), card.text("version"));
    let title = format!("{}: {}", name.trim_end(), card.text("description"));
    catalog.card_summary = [("agent", title)].into_iter().chain(card.summary()).collect();
    catalog
}

/// The fields with which a message to a tool from [`catalog_of_card`] begins.
pub fn initial_message_fields(tool: &Tool) -> Object {
    let agent = tool.schema()["properties"]["agent"].get("default");
    agent.map(|name| ("agent".to_owned(), name.clone())).into_iter().collect()
}
