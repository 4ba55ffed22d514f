//! A peer's list of tools, read from the recording. An A2A peer's card is given as such a list too.

use serde_json::{Value, json};

use super::answer::Answer;
use crate::engine::State;
use crate::journal;
use crate::protocol::a2a::{self, Card};
use crate::protocol::mcp::{Catalog, Tool};
use crate::session::{PeerState, Session};
use crate::util::json::{Object, exceeds_token_limit};

impl Session {
    /// The latest whole list of a peer's tools, and whether a later attempt to list them failed.
    pub fn catalog(&self, peer: &PeerState) -> Result<Option<(Catalog, bool)>, journal::Error> {
        let mut is_stale = false;
        let mut pages = Vec::new();
        for &index in peer.list_calls.iter().rev().filter(|index| self.state.is_known(**index)) {
            let call = &self.calls()[index];
            if a2a::has_method(&call.target.method) {
                let read = |answer: Answer| match &peer.record.url {
                    Some(url) if peer.speaks_acp() => Card::of_manifests(answer.json(), url).ok(),
                    _ => Card::parse(answer.json()).ok(),
                };
                match self.answer(call)?.and_then(read) {
                    Some(card) => {
                        let mut catalog = catalog_of_card(&card);
                        catalog.card_summary.splice(1..1, peer.card.iter().flat_map(journal::CardCheck::facts));
                        return Ok(Some((catalog, is_stale)));
                    }
                    None => is_stale |= call.state() != State::Running && &*call.target.method == a2a::Op::Card.name(),
                }
                continue;
            }
            pages.push(call);
            if self.arguments(call)?.0.contains(r#""cursor""#) {
                continue;
            }
            let mut catalog = Catalog::default();
            for page in pages.drain(..).rev() {
                let Some(answer @ Answer::Result(_)) =
                    self.answer(page)?.filter(|answer| !exceeds_token_limit(answer.json()))
                else {
                    is_stale |= page.state() != State::Running;
                    break;
                };
                if catalog.add_page(answer.value()).is_none() {
                    return Ok(Some((catalog, is_stale)));
                }
            }
        }
        Ok(None)
    }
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

/// The same, with the choice of an agent where the card is that of an ACP server with several.
pub fn message_schema_for(card: &Card) -> Value {
    let mut schema = message_schema();
    let agents = card.agents();
    if agents.len() > 1 {
        let description = "The agent to send it to. An answer to a task needs none.";
        schema["properties"]["agent"] = json!({"type": "string", "enum": agents, "description": description});
    }
    schema
}

/// An A2A peer's skills as tools. No skill can be addressed, so each takes the same message. An ACP
/// server's agents can, so the message of each names it.
pub fn catalog_of_card(card: &Card) -> Catalog {
    let has_several = card.agents().len() > 1;
    let tool = |name: &str, description: String| {
        let mut schema = message_schema();
        if has_several {
            schema["properties"]["agent"] = json!({"type": "string", "enum": [name], "default": name});
        }
        json!({"name": name, "description": description, "inputSchema": schema})
    };
    let mut tools = Vec::from_iter(card.skills().into_iter().map(|skill| {
        let examples = skill.examples.iter().map(|example| format!("\nFor example: {example}"));
        tool(skill.id, skill.description.to_owned() + &examples.collect::<String>())
    }));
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

/// The fields with which a message to one of those tools begins.
pub fn initial_message_fields(tool: &Tool) -> Object {
    let agent = tool.schema()["properties"]["agent"].get("default");
    agent.map(|name| ("agent".to_owned(), name.clone())).into_iter().collect()
}
